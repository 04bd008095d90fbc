//! The `ingest` and `run` commands, which run streams in the foreground.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tracing::Instrument;

use super::args::{Reporting, Run};
use super::exit::{self, JsonLine, Shortfalls};
use super::progress::ProgressBar;
use super::terminal::print;
use crate::checkpoint::Checkpoint;
use crate::definition::{Definition, Expect, Level, Sink, definition_files, name_in};
use crate::error::{Error, Result, printable};
use crate::pipeline::{self, Context};
use crate::record::{CommitRecord, Totals};
use crate::run::{Control, Observer};
use crate::settings::Settings;

/// Drives the progress bar, and notes what the exit status depends on.
struct Foreground {
    expect: Option<Expect>,
    bar: Option<ProgressBar>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    totals: Totals,
    /// How many files of the source have failed, in this run or an earlier one.
    failed_files: u64,
    delivery_due: Option<DateTime<Utc>>,
    shortfalls: Shortfalls,
}

impl Observer for Foreground {
    fn matched_nothing(&self) {
        self.seen.lock().shortfalls.matches_nothing = true;
    }

    fn backlog(&self, files: usize, bytes: u64) {
        self.bar.iter().for_each(|bar| bar.backlog(files, bytes));
    }

    fn reading(&self, bytes: u64) {
        self.bar.iter().for_each(|bar| bar.reading(bytes));
    }

    fn published(&self, checkpoint: &Checkpoint, _: usize) {
        let mut seen = self.seen.lock();
        seen.failed_files = checkpoint.ledger().failed();
        seen.delivery_due = checkpoint.progress().and_then(|progress| self.expect.as_ref()?.due(progress));
    }

    fn committed(&self, record: &CommitRecord, _: &[(Arc<str>, Level, u64)]) {
        self.seen.lock().totals += &record.summary.totals;
    }
}

/// What the streams of one command share.
#[derive(Clone)]
struct Command {
    context: Context,
    /// Each stream's own signals follow these.
    control: Control,
    reporting: Reporting,
    /// There are several streams, so each line names its own.
    names_streams: bool,
}

/// A stream that the command is to run.
struct Given {
    name: String,
    file: Option<PathBuf>,
    definition: Result<Definition>,
}

pub async fn ingest(definition: Definition, reporting: Reporting, settings: &Settings) -> Result<ExitCode> {
    let stream = Given { name: definition.name.clone(), file: None, definition: Ok(definition) };
    Command::new(reporting, false, settings)?.run_all(vec![stream], &[]).await
}

pub async fn run(flags: &Run, settings: &Settings) -> Result<ExitCode> {
    let is_folder = flags.definition.is_dir();
    let paths = if is_folder { definition_files(&flags.definition)? } else { vec![flags.definition.clone()] };
    if paths.is_empty() {
        return Err(Error::invalid(format!("{} has no .yaml, .yml or .json file", flags.definition.display())));
    }
    let command = Command::new(flags.reporting, is_folder, settings)?;
    let mut streams = Vec::new();
    for path in paths {
        let name =
            name_in(&path).unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        let with_trigger = |given: Definition| Definition { trigger: flags.trigger.unwrap_or(given.trigger), ..given };
        let definition = command.context.load_definition(&path).await.map(with_trigger);
        streams.push(Given { name, file: Some(path), definition });
    }
    command.run_all(streams, &flags.retries).await
}

impl Command {
    fn new(reporting: Reporting, names_streams: bool, settings: &Settings) -> Result<Self> {
        let control = Control::default();
        super::signals::stop_on_signal(control.clone(), settings.shutdown_timeout.0)?;
        Ok(Self { context: Context::new(settings), control, reporting, names_streams })
    }

    /// Runs the streams at once. One that fails does not stop the others.
    async fn run_all(self, streams: Vec<Given>, retries: &[String]) -> Result<ExitCode> {
        if streams.iter().any(|stream| stream.definition.as_ref().is_ok_and(|definition| !definition.trigger.ends())) {
            super::memory::trim_when_idle(Arc::clone(&self.context.resources));
        }
        let Control { asked_at, ref stop, ref abandon, .. } = self.control;
        let mut tasks = Vec::new();
        for Given { name, file, definition } in streams {
            let command = self.clone();
            let control = Control { asked_at, stop: stop.clone(), abandon: abandon.clone(), ..Control::default() };
            control.retries.lock().extend(retries.iter().cloned());
            let span = if self.names_streams { tracing::info_span!("stream", name) } else { tracing::Span::none() };
            let run = async move {
                let status = match definition {
                    Ok(definition) => command.run_one(&definition, file.as_deref(), &control).await,
                    Err(error) => return command.finish(&name, file.as_deref(), &Totals::default(), Some(error)),
                };
                for path in control.retries.lock().iter() {
                    tracing::warn!(
                        "{} was not retried: the source has no failed or unloaded file of that name",
                        crate::error::printable(path)
                    );
                }
                status
            };
            tasks.push(tokio::spawn(run.instrument(span)));
        }
        let statuses = futures::future::try_join_all(tasks).await?;
        Ok(exit::worst(statuses.into_iter().collect::<Result<Vec<_>>>()?).into())
    }

    async fn run_one(&self, definition: &Definition, file: Option<&Path>, control: &Control) -> Result<u8> {
        // There is no progress bar with a console sink, whose rows would be printed over it.
        let prints_rows = definition.sinks.iter().any(|sink| matches!(sink, Sink::Console(_)));
        let bar = (definition.files().is_some() && !prints_rows && !self.names_streams).then(ProgressBar::show);
        let observer = Foreground { expect: definition.expect.clone(), bar, seen: Mutex::default() };
        let mut error = pipeline::run(definition, &self.context, control, &observer).await.err();
        drop(observer.bar);

        let Seen { totals, failed_files, delivery_due, mut shortfalls } = observer.seen.into_inner();
        let ends = definition.trigger.ends();
        if ends && control.stop.is_cancelled() {
            error.get_or_insert_with(|| Error::fatal("interrupted; run it again to load the rest"));
        }
        let status = self.finish(&definition.name, file, &totals, error)?;
        if status != 0 {
            return Ok(status);
        }
        shortfalls.quarantined = totals.counts.rows_quarantined + totals.results_quarantined + totals.rows_refused;
        shortfalls.is_unregistered = control.registrations.failed() > 0;
        shortfalls.matches_nothing &= totals.batches == 0;
        shortfalls.is_overdue = delivery_due.is_some_and(|due| due < Utc::now());
        if let Some(due) = delivery_due.filter(|_| shortfalls.is_overdue) {
            tracing::warn!("a delivery has been overdue since {}", due.format("%F %T UTC"));
        }
        let falls_short = self.reporting.strict && shortfalls.report(&definition.name);
        let failed_files = if ends { failed_files } else { totals.files_failed };
        Ok(if falls_short || failed_files > 0 { exit::INCOMPLETE } else { 0 })
    }

    /// Prints how a stream has ended, and returns the exit status for its error, or else 0.
    fn finish(&self, name: &str, file: Option<&Path>, totals: &Totals, error: Option<Error>) -> Result<u8> {
        let error = error.map(|error| exit::located(error, file));
        let error = error.as_ref();
        let name = self.names_streams.then_some(name);
        let prefix = name.map(|name| printable(name) + ": ").unwrap_or_default();
        print(match (totals.batches, error) {
            _ if self.reporting.json => JsonLine::new(name, Some(totals), error).text(),
            (0, Some(_)) => String::new(),
            (0, None) => format!("{prefix}Nothing new to load.\n"),
            (_, Some(_)) => format!("{prefix}Committed {totals} before the error.\n"),
            (_, None) => format!("{prefix}Loaded {totals}.\n"),
        })?;
        Ok(error.map_or(0, |error| exit::report(error, name, file)))
    }
}
