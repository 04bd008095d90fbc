//! The `alluvium` program: parses the command line, runs the command, and chooses the exit status.

mod args;
mod authoring;
mod client;
mod exit;
mod flags;
mod load;
mod memory;
mod progress;
mod repair;
mod serve;
mod signals;
mod sql;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Cli, Command};
use self::exit::JsonLine;
use self::terminal::print;
use crate::definition::Definition;
use crate::error::{Error, ErrorKind, Result};
use crate::operation::sandbox;
use crate::pipeline::RepairJob;
use crate::settings::Settings;

/// Runs the `alluvium` command with the arguments of the process.
pub fn main() -> ExitCode {
    memory::disable_huge_pages();
    let cli = Cli::parse();
    let prints_json = cli.command.prints_json();
    let totals = matches!(cli.command, Command::Ingest(_) | Command::Run(_)).then(Default::default);
    let file = cli.command.definition_file();
    let runtime = crate::resources::runtime();
    let outcome = runtime.map_err(Error::fatal).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        if error.kind == ErrorKind::Abandoned {
            return ExitCode::SUCCESS;
        }
        let error = exit::located(error, file.as_deref());
        if prints_json {
            // The error is printed below in any case.
            print(JsonLine::new(None, totals.as_ref(), Some(&error)).text()).ok();
        }
        exit::report(&error, None, file.as_deref()).into()
    })
}

async fn dispatch(cli: Cli) -> Result<ExitCode> {
    if matches!(cli.command, Command::QuerySandbox) {
        return sandbox::serve_one().await.map(|()| ExitCode::SUCCESS);
    }
    let settings = Settings::load(cli.config.as_deref())?;
    let has_times = matches!(cli.command, Command::Serve(_) | Command::Run(_))
        || matches!(&cli.command, Command::Ingest(ingest) if ingest.watch);
    crate::telemetry::start_logging(cli.log_format.unwrap_or(settings.log_format), has_times, || terminal::Log);
    match cli.command {
        Command::Ingest(flags) => {
            return load::ingest(flags.definition(&settings).await?, flags.reporting, &settings).await;
        }
        Command::Run(flags) => return load::run(&flags, &settings).await,
        Command::Check { definition, json, strict } => {
            return authoring::check(&definition, json, strict, &settings).await;
        }
        Command::Test(flags) => return authoring::test(&flags, &settings).await,
        Command::Infer(flags) => return authoring::infer(&flags, &settings).await,
        Command::Unload { stream, paths } => return repair::job(RepairJob::Unload(&paths), &stream, &settings).await,
        Command::Sql { target, query, tables, format } => sql::sql(&target, &tables, &query, format, &settings).await?,
        Command::Verify { target, json } => return repair::verify(&target, json, &settings).await,
        Command::Replay { stream, condition } => {
            return repair::job(RepairJob::Replay(condition.as_deref()), &stream, &settings).await;
        }
        Command::Rebuild(stream) => return repair::job(RepairJob::Rebuild, &stream, &settings).await,
        Command::Adopt { stream, spark_checkpoint } => {
            return repair::job(RepairJob::Adopt(&spark_checkpoint), &stream, &settings).await;
        }
        Command::Probe => serve::probe(&settings).await?,
        Command::Serve(flags) => serve::serve(flags, settings, cli.config.as_deref()).await?,
        Command::Streams { action, url, json } => return client::streams(action, &url, json, &settings).await,
        Command::Schema => print(format!("{:#}\n", Definition::json_schema("/$defs")))?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "alluvium", &mut script);
            print(script)?;
        }
        Command::QuerySandbox => {}
    }
    Ok(ExitCode::SUCCESS)
}
