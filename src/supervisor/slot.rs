//! One stream of the daemon: its task, and what it has told us.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::status::{Progress, Report, Status, StreamState};
use crate::catalog::{Row, Stored};
use crate::checkpoint::Checkpoint;
use crate::definition::{Definition, Level};
use crate::error::{Error, Result};
use crate::pipeline::{self, Context, Control, Observer};
use crate::record::{CommitRecord, Totals};
use crate::telemetry::{Metrics, StreamMetrics};

pub struct Slot {
    pub name: String,
    pub metrics: StreamMetrics,
    view: Mutex<View>,
    /// Those of the latest run.
    run: Mutex<(Control, TaskTracker)>,
    retries: Arc<Mutex<HashSet<String>>>,
    temporary_checkpoint: OnceLock<std::io::Result<tempfile::TempDir>>,
    /// Held while a replica takes the stream up or gives it up.
    changing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct View {
    stored: Option<Stored>,
    state: StreamState,
    error: Option<String>,
    totals: Totals,
    progress: Vec<Progress>,
    rows_per_byte: f64,
    /// The catalog's, and the one that this daemon has acted on.
    revision: Option<i64>,
    applied: Option<i64>,
    /// Another replica runs it, or none does. Then the report stands for the view.
    is_elsewhere: bool,
    is_leaving: bool,
    has_run: bool,
    holder: Option<String>,
    remote_report: Report,
}

impl Slot {
    pub fn new(name: &str, metrics: &Arc<Metrics>, is_shared: bool) -> Arc<Self> {
        let metrics = StreamMetrics::new(metrics, name, &StreamState::LABELS);
        let view = Mutex::default();
        let (run, retries, temporary_checkpoint, changing) = Default::default();
        let slot = Self { name: name.to_owned(), metrics, view, run, retries, temporary_checkpoint, changing };
        slot.view.lock().is_elsewhere = true;
        if !is_shared {
            slot.hold();
        }
        Arc::new(slot)
    }

    /// From now on this daemon speaks for the stream.
    pub fn hold(&self) {
        let mut view = self.view.lock();
        if std::mem::take(&mut view.is_elsewhere) {
            view.totals = view.remote_report.totals.clone();
            view.progress = Vec::from_iter(view.remote_report.last_progress.clone());
            self.metrics.export();
            self.metrics.set_state(view.state.label());
        }
    }

    pub async fn release(&self, grace_period: Duration) {
        let last_report = self.report();
        self.stop(grace_period).await;
        let mut view = self.view.lock();
        view.is_elsewhere = true;
        view.applied = None;
        view.has_run = false;
        if let Some(report) = last_report {
            view.remote_report = report;
        }
        self.metrics.remove();
    }

    /// Whether its view is kept up by a run of this daemon.
    pub fn has_run(&self) -> bool {
        self.view.lock().has_run
    }

    pub fn is_held(&self) -> bool {
        !self.view.lock().is_elsewhere
    }

    pub fn begin_change(&self) -> Option<OwnedMutexGuard<()>> {
        Arc::clone(&self.changing).try_lock_owned().ok()
    }

    pub fn mark_leaving(&self, is_leaving: bool) {
        self.view.lock().is_leaving = is_leaving;
    }

    pub fn is_leaving(&self) -> bool {
        self.view.lock().is_leaving
    }

    pub fn revision(&self) -> Option<i64> {
        self.view.lock().revision
    }

    pub fn mark_applied(&self, revision: Option<i64>) {
        self.view.lock().applied = revision;
    }

    /// Whether this daemon has acted on the catalog's revision.
    pub fn is_current(&self) -> bool {
        let view = self.view.lock();
        !view.is_elsewhere && view.applied == view.revision
    }

    pub fn is_current_elsewhere(&self) -> bool {
        let view = self.view.lock();
        view.is_elsewhere && view.remote_report.revision == view.revision
    }

    /// Whether it is running, or is about to.
    pub fn is_running_or_due(&self) -> bool {
        self.stored().is_some_and(|stored| stored.is_wanted)
            && (self.state().is_active() || self.is_held() && !self.is_current())
    }

    pub fn set_remote(&self, holder: Option<String>, report: Option<Report>) {
        let mut view = self.view.lock();
        view.holder = holder;
        if let Some(report) = report {
            view.remote_report = report;
        }
    }

    pub fn stored(&self) -> Option<Stored> {
        self.view.lock().stored.clone()
    }

    pub fn store(&self, row: Row) {
        self.view.lock().revision = Some(row.revision);
        match row.stored {
            Ok(stored) => self.view.lock().stored = Some(stored),
            Err(error) => self.fail(&error),
        }
    }

    /// As it runs. A stream with nowhere to keep a checkpoint gets one that lasts as long as the daemon.
    pub fn effective(&self, mut definition: Definition) -> Result<Definition> {
        if definition.checkpoint.is_none() && definition.delta_sinks().next().is_none() {
            let folder =
                self.temporary_checkpoint.get_or_init(|| tempfile::Builder::new().prefix("alluvium-").tempdir());
            definition.checkpoint = Some(folder.as_ref().map_err(Error::fatal)?.path().to_string_lossy().into_owned());
        }
        Ok(definition)
    }

    pub fn state(&self) -> StreamState {
        self.view.lock().state()
    }

    pub fn status(&self) -> Status {
        let view = self.view.lock();
        let Report { error, totals, last_progress, .. } =
            if view.is_elsewhere { view.remote_report.clone() } else { view.report() };
        let state = view.state();
        let definition = view.stored.as_ref().map(|stored| stored.definition.redacted().to_json());
        let error = if matches!(state, StreamState::Failed | StreamState::Retrying) { error } else { None };
        Status {
            name: self.name.clone(),
            state,
            error,
            totals,
            last_progress,
            definition,
            replica: view.holder.clone(),
        }
    }

    /// `None` unless this daemon speaks for the stream.
    pub fn report(&self) -> Option<Report> {
        let view = self.view.lock();
        (!view.is_elsewhere && !view.is_leaving && view.applied.is_some()).then(|| view.report())
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.view.lock().progress.clone()
    }

    /// Only if `applies` to the state that it is in.
    fn change(&self, applies: impl Fn(StreamState) -> bool, state: StreamState, error: Option<&Error>) {
        let mut view = self.view.lock();
        if applies(view.state) {
            view.state = state;
            view.error = error.map(Error::to_string);
            self.metrics.set_state(state.label());
        }
    }

    pub fn fail(&self, error: &Error) {
        tracing::error!(stream = self.name, "failed: {error}");
        self.metrics.count_error(error.kind);
        self.change(|_| true, StreamState::Failed, Some(error));
    }

    /// Shows a stream as starting while the daemon still looks at its definition.
    pub fn await_start(&self) {
        let is_wanted = self.stored().is_none_or(|stored| stored.is_wanted);
        self.change(|state| is_wanted && state == StreamState::Stopped, StreamState::Starting, None);
    }

    /// No earlier run may still be going.
    pub fn start(self: &Arc<Self>, definition: Definition, context: Context) {
        let control = Control { retries: Arc::clone(&self.retries), is_patient: true, ..Control::default() };
        let tracker = TaskTracker::new();
        *self.run.lock() = (control.clone(), tracker.clone());
        self.change(|_| true, StreamState::Starting, None);
        let slot = Arc::clone(self);
        let span = tracing::info_span!("stream", name = self.name);
        tracker.spawn(async move {
            let run = pipeline::run(&definition, &context, &control, &*slot).instrument(span);
            match AssertUnwindSafe(run).catch_unwind().await {
                Ok(Ok(())) => slot.change(StreamState::is_active, StreamState::Finished, None),
                Ok(Err(error)) => slot.fail(&error),
                Err(_) => slot.fail(&Error::fatal("the stream panicked, which is a bug; the log says where")),
            }
        });
    }

    /// Returns once the batch in flight has ended. After `patience` it is abandoned.
    pub async fn stop(&self, grace_period: Duration) {
        let (control, tracker) = self.run.lock().clone();
        self.change(StreamState::is_active, StreamState::Stopping, None);
        control.stop.cancel();
        tracker.close();
        if tokio::time::timeout(grace_period, tracker.wait()).await.is_err() {
            control.abandon.cancel();
            tracker.wait().await;
        }
        self.change(|_| true, StreamState::Stopped, None);
    }

    pub fn retry(&self, paths: impl IntoIterator<Item = String>) {
        self.retries.lock().extend(paths);
        self.run.lock().0.wake.notify_one();
    }
}

impl View {
    fn report(&self) -> Report {
        let error = self.error.clone();
        let totals = self.totals.clone();
        let last_progress = self.progress.last().cloned();
        Report { revision: self.applied, state: self.state, error, totals, last_progress }
    }

    fn state(&self) -> StreamState {
        let is_wanted = self.stored.as_ref().is_some_and(|stored| stored.is_wanted);
        match self.holder {
            _ if !self.is_elsewhere => self.state,
            Some(_) if self.remote_report.revision == self.revision => self.remote_report.state,
            _ if is_wanted => StreamState::Starting,
            Some(_) if self.remote_report.state.is_active() => StreamState::Stopping,
            _ => StreamState::Stopped,
        }
    }
}

impl Observer for Slot {
    fn running(&self) {
        self.view.lock().has_run = true;
        self.change(StreamState::is_active, StreamState::Running, None);
    }

    fn retrying(&self, error: &Error) {
        self.metrics.count_error(error.kind);
        self.change(StreamState::is_active, StreamState::Retrying, Some(error));
    }

    fn planned(&self, codes: &[(Arc<str>, Level)]) {
        self.metrics.set_codes(codes);
    }

    fn backlog(&self, files: usize, bytes: u64) {
        let metrics = &self.metrics;
        let records = (bytes as f64 * self.view.lock().rows_per_byte).round();
        metrics.set(&metrics.all.backlog_files, files as f64);
        metrics.set(&metrics.all.backlog_bytes, bytes as f64);
        metrics.set(&metrics.all.backlog_records, records);
    }

    fn lag(&self, messages: u64) {
        self.metrics.set(&self.metrics.all.backlog_records, messages as f64);
    }

    fn committed(&self, record: &CommitRecord, checks: &[(Arc<str>, Level, u64)]) {
        self.metrics.count_batch(record);
        checks.iter().for_each(|(code, level, failures)| self.metrics.count_failures(code, *level, *failures));
    }

    fn published(&self, checkpoint: &Checkpoint, state_bytes: usize) {
        let metrics = &self.metrics;
        let last = checkpoint.history().back();
        let committed_at = last.map_or(0, |last| last.started_at.timestamp_millis() + last.duration_ms as i64);
        metrics.set(&metrics.all.failed_files, checkpoint.ledger().failed() as f64);
        metrics.set(&metrics.all.watermark, last.and_then(|last| last.watermark).unwrap_or(0) as f64 / 1e6);
        metrics.set(&metrics.all.last_commit, committed_at as f64 / 1e3);
        metrics.set(&metrics.all.state_keys, last.map_or(0, |last| last.state_keys) as f64);
        metrics.set(&metrics.all.state_bytes, state_bytes as f64);
        let totals = checkpoint.progress().map(|position| position.totals.clone()).unwrap_or_default();
        let progress = Progress::recent(checkpoint);
        let mut view = self.view.lock();
        view.totals = totals;
        view.progress = progress;
        if let Some(last) = last.filter(|last| last.bytes > 0) {
            view.rows_per_byte = last.totals.counts.rows_read as f64 / last.bytes as f64;
        }
    }
}
