//! The `alluvium` program: parses the command line, runs the command, and chooses the exit status.

mod args;
mod client;
mod flags;
mod load;
mod memory;
mod repair;
mod serve;
mod signals;
mod sql;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Cli, Command};
use self::terminal::print;
use crate::definition::Definition;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::operation::{check, infer, sandbox};
use crate::pipeline::{Context, RepairJob};
use crate::settings::Settings;

/// Runs the `alluvium` command with the arguments of the process.
pub fn main() -> ExitCode {
    memory::disable_huge_pages();
    let cli = Cli::parse();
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
        eprintln!("error: {}", printable(&error.to_string()));
        ExitCode::from(if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Conflict) { 2 } else { 1 })
    })
}

async fn dispatch(cli: Cli) -> Result<ExitCode> {
    if matches!(cli.command, Command::QuerySandbox) {
        return sandbox::serve_one().await.map(|()| ExitCode::SUCCESS);
    }
    let settings = Settings::load(cli.config.as_deref())?;
    let has_times = matches!(cli.command, Command::Serve(_) | Command::Run { .. })
        || matches!(&cli.command, Command::Ingest(ingest) if ingest.watch);
    crate::telemetry::start_logging(cli.log_format.unwrap_or(settings.log_format), has_times, || terminal::Log);
    match cli.command {
        Command::Ingest(ingest) => {
            return load::load(&ingest.definition(&settings).await?, &settings, ingest.json).await;
        }
        Command::Run { definition, trigger, json } => {
            let definition = Definition::load(&definition)?;
            return load::load(
                &Definition { trigger: trigger.unwrap_or(definition.trigger), ..definition },
                &settings,
                json,
            )
            .await;
        }
        Command::Check { definition, json } => {
            let report = check::check(&Definition::load(&definition)?, &Context::new(&settings)).await?;
            print(if json { serde_json::to_string(&report)? + "\n" } else { report.to_string() })?;
            if report.files_failed > 0 {
                return Ok(load::SOME_FILES_FAILED.into());
            }
        }
        Command::Infer(input) => {
            print(infer::infer(&input.definition(&settings).await?, &Context::new(&settings)).await?)?
        }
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
        Command::Streams { action, url, json } => client::streams(action, &url, json, &settings).await?,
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
