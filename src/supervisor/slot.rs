//! A `Slot` is the daemon's handle on one stream. It owns the task that runs the stream, and keeps the latest status.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::status::{Progress, Report, RuleCode, Status, StatusDetails, StreamState};
use crate::catalog::{Row, Stored};
use crate::checkpoint::Checkpoint;
use crate::definition::{Definition, Level};
use crate::error::{Error, Result};
use crate::metastore::Registrations;
use crate::pipeline::{self, Context};
use crate::record::{CommitRecord, Totals};
use crate::run::{Control, Observer};
use crate::telemetry::{Metrics, StreamMetrics};

pub struct Slot {
    pub name: String,
    pub metrics: StreamMetrics,
    view: Mutex<View>,
    /// The stop signals and the task of the latest run.
    run: Mutex<(Control, TaskTracker)>,
    /// The failed files to try again. The set is shared with every run, so a request outlives a restart.
    retries: Arc<Mutex<HashSet<String>>>,
    /// The checkpoint folder of a stream whose definition has no place for one.
    temporary_checkpoint: OnceLock<std::io::Result<tempfile::TempDir>>,
    /// This lock is held while a replica restarts or releases the stream, so that only one of those runs at a time.
    changing: Arc<tokio::sync::Mutex<()>>,
}

/// What this daemon currently knows about the stream.
#[derive(Default)]
struct View {
    stored: Option<Stored>,
    state: StreamState,
    error: Option<String>,
    totals: Totals,
    progress: Vec<Progress>,
    details: StatusDetails,
    registrations: Registrations,
    /// The ratio in the latest batch that read any bytes, from which the number of waiting records is estimated.
    rows_per_byte: f64,
    /// The stream's revision in the catalog, or `None` if the stream has not been saved there.
    revision: Option<i64>,
    /// The revision that this daemon last acted on, by starting or stopping the stream.
    applied: Option<i64>,
    /// Whether the stream is held by another replica, or by none. If so, its status comes from `remote_report`.
    is_elsewhere: bool,
    /// Whether this replica is in the middle of releasing the stream.
    is_leaving: bool,

    /// The replica that holds the stream's lease.
    holder: Option<String>,
    /// The status that the stream's holder last reported.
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

    /// Makes this daemon responsible for the stream: from now on the status and the metrics come from here.
    pub fn hold(&self) {
        let mut view = self.view.lock();
        if std::mem::take(&mut view.is_elsewhere) {
            view.totals = view.remote_report.totals.clone();
            view.details = view.remote_report.details.clone();
            view.progress = Vec::from_iter(view.remote_report.last_progress.clone());
            self.metrics.export();
            self.metrics.set_state(view.state.label());
        }
    }

    /// Undoes `hold`: stops the stream and removes its metrics. The last status is kept until a new holder reports.
    pub async fn release(&self, grace_period: Duration) {
        let last_report = self.report();
        self.stop(grace_period).await;
        let mut view = self.view.lock();
        view.is_elsewhere = true;
        view.applied = None;

        if let Some(report) = last_report {
            view.remote_report = report;
        }
        self.metrics.remove();
    }

    pub fn is_held(&self) -> bool {
        !self.view.lock().is_elsewhere
    }

    /// Takes the lock for a restart or a release. Returns `None` if one of those is already under way.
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

    /// Whether another replica has reported that it acted on the catalog's revision.
    pub fn is_current_elsewhere(&self) -> bool {
        let view = self.view.lock();
        view.is_elsewhere && view.remote_report.revision == view.revision
    }

    /// Whether the stream is running, or is about to be started.
    pub fn is_running_or_due(&self) -> bool {
        self.stored().is_some_and(|stored| stored.is_wanted)
            && (self.state().is_active() || self.is_held() && !self.is_current())
    }

    /// Records the lease holder and its report, as read from the shared catalog.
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

    /// Returns the definition as it is run. A stream with nowhere to keep a checkpoint is given a temporary folder,
    /// which lasts as long as the daemon.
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
        let report = if view.is_elsewhere { view.remote_report.clone() } else { view.report() };
        let Report { error, totals, last_progress, mut details, .. } = report;
        let state = view.state();
        let definition = view.stored.as_ref().map(|stored| stored.definition.redacted().to_json());
        let error = if matches!(state, StreamState::Failed | StreamState::Retrying) { error } else { None };
        details.halt.take_if(|_| error.is_none());
        Status {
            name: self.name.clone(),
            state,
            error,
            totals,
            last_progress,
            overdue: details.is_overdue(),
            details,
            job: None,
            text: view.stored.as_ref().and_then(|stored| stored.text.clone()),
            definition,
            replica: view.holder.clone(),
        }
    }

    /// Returns the status to share with the other replicas. It is `None` unless this daemon holds the stream, has acted
    /// on a revision of it, and is not releasing it.
    pub fn report(&self) -> Option<Report> {
        let view = self.view.lock();
        (!view.is_elsewhere && !view.is_leaving && view.applied.is_some()).then(|| view.report())
    }

    /// Sets the gauges that change without a batch.
    pub fn update_timed_metrics(&self) {
        let view = self.view.lock();
        if !view.is_elsewhere {
            self.metrics.set(&self.metrics.all.delivery_overdue, view.details.is_overdue().into());
            self.metrics.set(&self.metrics.all.unregistered_tables, view.registrations.failed() as f64);
        }
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.view.lock().progress.clone()
    }

    /// Sets the state and the error, but only if `applies` is true of the current state.
    fn change(&self, applies: impl Fn(StreamState) -> bool, state: StreamState, error: Option<&Error>) {
        let mut view = self.view.lock();
        if applies(view.state) {
            view.state = state;
            view.error = error.map(Error::to_string);
            view.details.halt = error.and_then(|error| error.halt.as_deref().cloned());
            self.metrics.set_state(state.label());
        }
    }

    pub fn fail(&self, error: &Error) {
        tracing::error!(stream = self.name, "failed: {error}");
        self.metrics.count_error(error.kind);
        self.change(|_| true, StreamState::Failed, Some(error));
    }

    /// Shows a wanted stream as starting while the daemon is still validating its definition.
    pub fn await_start(&self) {
        let is_wanted = self.stored().is_none_or(|stored| stored.is_wanted);
        self.change(|state| is_wanted && state == StreamState::Stopped, StreamState::Starting, None);
    }

    /// Runs the stream in a new task. The caller must have stopped any earlier run.
    pub fn start(self: &Arc<Self>, definition: Definition, context: Context) {
        let registrations = self.view.lock().registrations.clone();
        let control =
            Control { retries: Arc::clone(&self.retries), registrations, is_patient: true, ..Control::default() };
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

    /// Stops the stream, and returns once the batch in flight has ended. That batch is abandoned after `grace_period`.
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
        let details = StatusDetails { catalogs: self.registrations.all(), ..self.details.clone() };
        Report { revision: self.applied, state: self.state, error, totals, last_progress, details }
    }

    /// Returns the state to show. For a stream that is held elsewhere, the holder's report counts only if it is about
    /// the current revision. Until then, the state is derived from whether the stream is wanted.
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
        self.change(StreamState::is_active, StreamState::Running, None);
    }

    fn retrying(&self, error: &Error) {
        self.metrics.count_error(error.kind);
        self.change(StreamState::is_active, StreamState::Retrying, Some(error));
    }

    fn planned(&self, codes: &[(Arc<str>, Level)]) {
        self.metrics.set_codes(codes);
        let rule =
            |(code, level): &(Arc<str>, Level)| RuleCode { code: code.to_string(), level: level.label().to_owned() };
        self.view.lock().details.rules = codes.iter().map(rule).collect();
    }

    fn backlog(&self, files: usize, bytes: u64) {
        let metrics = &self.metrics;
        let records = (bytes as f64 * self.view.lock().rows_per_byte).round();
        metrics.set(&metrics.all.backlog_files, files as f64);
        metrics.set(&metrics.all.backlog_bytes, bytes as f64);
        self.lag(records as u64);
    }

    fn notified(&self, outcome: &str, messages: u64) {
        self.metrics.count_notifications(outcome, messages);
    }

    fn lag(&self, messages: u64) {
        self.metrics.set(&self.metrics.all.backlog_records, messages as f64);
        self.view.lock().details.backlog = messages;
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
        let expect = view.stored.as_ref().and_then(|stored| stored.definition.expect.as_ref());
        let stored = checkpoint.progress();
        view.details.delivery_due = stored.and_then(|stored| expect?.due(stored));
        view.details.failed_files = checkpoint.ledger().failed();
        view.details.widened = stored.map(|stored| stored.widened.clone()).unwrap_or_default();
        let columns = stored.iter().flat_map(|stored| &stored.shape).flat_map(|shape| &shape.input.columns);
        view.details.columns = columns.map(|input| (&input.column).into()).collect();
        if let Some(last) = last.filter(|last| last.bytes > 0) {
            view.rows_per_byte = last.totals.counts.rows_read as f64 / last.bytes as f64;
        }
    }
}
