//! The `ingest` and `run` commands, which run one stream in the foreground.

use std::process::ExitCode;
use std::sync::Arc;

use indicatif::{ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use super::signals::Signals;
use super::terminal::{BAR, print};
use crate::checkpoint::Checkpoint;
use crate::definition::{Definition, Level, Sink};
use crate::error::{Error, Result};
use crate::pipeline::{self, Context};
use crate::record::{CommitRecord, Totals};
use crate::run::{Control, Observer};
use crate::settings::Settings;

/// The exit status of a command that finished, but could not read some file.
pub const SOME_FILES_FAILED: u8 = 3;

/// Drives the progress bar, and adds up the totals of this run.
#[derive(Default)]
struct Foreground {
    totals: Mutex<Totals>,
    /// How many bytes of the backlog earlier batches have loaded.
    done: Mutex<u64>,
    /// How many files of the source have failed, in this run or an earlier one.
    failed_files: Mutex<u64>,
}

impl Observer for Foreground {
    fn backlog(&self, files: usize, bytes: u64) {
        let mut done = self.done.lock();
        if files == 0 {
            BAR.finish_and_clear();
            return;
        }
        if BAR.is_finished() {
            BAR.reset();
            BAR.unset_length();
        }
        *done = BAR.length().unwrap_or(0).saturating_sub(bytes);
        BAR.set_length(*done + bytes);
        BAR.set_message(format!("{files} file(s) to go"));
        BAR.set_position(*done);
    }

    fn reading(&self, bytes: u64) {
        BAR.set_position(*self.done.lock() + bytes);
    }

    fn published(&self, checkpoint: &Checkpoint, _: usize) {
        *self.failed_files.lock() = checkpoint.ledger().failed();
    }

    fn committed(&self, record: &CommitRecord, _: &[(Arc<str>, Level, u64)]) {
        *self.totals.lock() += &record.summary.totals;
    }
}

pub async fn load(definition: &Definition, settings: &Settings, as_json: bool) -> Result<ExitCode> {
    // There is no progress bar with a console sink, whose rows would be printed over it.
    if definition.files().is_some() && !definition.sinks.iter().any(|sink| matches!(sink, Sink::Console(_))) {
        BAR.set_style(
            ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}")
                .map_err(Error::fatal)?,
        );
        BAR.set_draw_target(ProgressDrawTarget::stderr());
    }
    let control = Control::default();
    let observer = Foreground::default();
    let mut signals = Signals::new()?;
    let signal_control = control.clone();
    let shutdown_timeout = settings.shutdown_timeout.0;
    tokio::spawn(async move {
        let is_interrupt = signals.next().await;
        signal_control.stop.cancel();
        // After SIGTERM the batch in flight gets time to finish. Ctrl-C abandons it at once.
        if !is_interrupt {
            let _ = tokio::time::timeout(shutdown_timeout.mul_f64(0.8), signals.next()).await;
        }
        signal_control.abandon.cancel();
        // If the stream still does not end, the process exits. The commit protocol makes that safe at any point.
        let _ = tokio::time::timeout(shutdown_timeout.mul_f64(0.2), signals.next()).await;
        std::process::exit(1);
    });
    let context = Context::new(settings);
    if !definition.trigger.ends() {
        super::memory::trim_when_idle(Arc::clone(&context.resources));
    }
    let outcome = pipeline::run(definition, &context, &control, &observer).await;
    BAR.finish_and_clear();
    let totals = observer.totals.into_inner();
    if outcome.is_ok() || totals.batches > 0 {
        print(match totals.batches {
            _ if as_json => serde_json::to_string(&totals)? + "\n",
            0 => "Nothing new to load.\n".to_owned(),
            _ if outcome.is_err() => format!("Committed {totals} before the error.\n"),
            _ => format!("Loaded {totals}.\n"),
        })?;
    }
    outcome?;
    if definition.trigger.ends() && control.stop.is_cancelled() {
        return Err(Error::fatal("interrupted; run it again to load the rest"));
    }
    let failed_files = if definition.trigger.ends() { observer.failed_files.into_inner() } else { totals.files_failed };
    Ok(if failed_files > 0 { SOME_FILES_FAILED.into() } else { ExitCode::SUCCESS })
}
