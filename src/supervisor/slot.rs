//! One stream of the daemon: its task, and what it has told us.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::status::{Progress, Status, StreamState};
use crate::catalog::Stored;
use crate::checkpoint::Checkpoint;
use crate::definition::{Definition, Level};
use crate::error::{Error, Result};
use crate::pipeline::{self, Context, Control, Observer};
use crate::record::{Record, Totals};
use crate::telemetry::{Metrics, StreamMetrics};

const BATCHES_SHOWN: usize = 100;

pub struct Slot {
    name: String,
    pub metrics: StreamMetrics,
    view: Mutex<View>,
    /// Those of the latest run.
    run: Mutex<(Control, TaskTracker)>,
    retries: Arc<Mutex<HashSet<String>>>,
    throwaway: OnceLock<std::io::Result<tempfile::TempDir>>,
}

#[derive(Default)]
struct View {
    stored: Option<Stored>,
    state: StreamState,
    error: Option<String>,
    totals: Totals,
    progress: Vec<Progress>,
    rows_per_byte: f64,
}

impl Slot {
    pub fn new(name: &str, metrics: &Arc<Metrics>) -> Arc<Self> {
        let metrics = StreamMetrics::new(metrics, name, &StreamState::LABELS);
        metrics.set_state(StreamState::default().label());
        let (view, run, retries, throwaway) = Default::default();
        Arc::new(Self { name: name.to_owned(), metrics, view, run, retries, throwaway })
    }

    pub fn stored(&self) -> Option<Stored> {
        self.view.lock().stored.clone()
    }

    pub fn store(&self, stored: Stored) {
        self.view.lock().stored = Some(stored);
    }

    /// As it runs. A stream with nowhere to keep a checkpoint gets one that lasts as long as the daemon.
    pub fn effective(&self, mut definition: Definition) -> Result<Definition> {
        if definition.checkpoint.is_none() && definition.delta_sinks().next().is_none() {
            let folder = self.throwaway.get_or_init(|| tempfile::Builder::new().prefix("alluvium-").tempdir());
            definition.checkpoint = Some(folder.as_ref().map_err(Error::fatal)?.path().to_string_lossy().into_owned());
        }
        Ok(definition)
    }

    pub fn state(&self) -> StreamState {
        self.view.lock().state
    }

    pub fn status(&self) -> Status {
        let view = self.view.lock();
        Status {
            name: self.name.clone(),
            state: view.state,
            error: view.error.clone(),
            totals: view.totals.clone(),
            last_progress: view.progress.last().cloned(),
            definition: view.stored.as_ref().map(|stored| stored.definition.redacted().to_json()),
        }
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.view.lock().progress.clone()
    }

    /// Only if `applies` to the state that it is in.
    fn change(&self, applies: impl Fn(StreamState) -> bool, state: StreamState, error: Option<&Error>) {
        let mut view = self.view.lock();
        if applies(view.state) {
            (view.state, view.error) = (state, error.map(Error::to_string));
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
        let (control, tracker) = (
            Control { retries: Arc::clone(&self.retries), is_patient: true, ..Control::default() },
            TaskTracker::new(),
        );
        *self.run.lock() = (control.clone(), tracker.clone());
        self.change(|_| true, StreamState::Starting, None);
        let (slot, span) = (Arc::clone(self), tracing::info_span!("stream", name = self.name));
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
    pub async fn stop(&self, patience: Duration) {
        let (control, tracker) = self.run.lock().clone();
        self.change(StreamState::is_active, StreamState::Stopping, None);
        control.stop.cancel();
        tracker.close();
        if tokio::time::timeout(patience, tracker.wait()).await.is_err() {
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
    }

    fn backlog(&self, files: usize, bytes: u64) {
        let (metrics, records) = (&self.metrics, (bytes as f64 * self.view.lock().rows_per_byte).round());
        metrics.set(&metrics.all.backlog_files, files as f64);
        metrics.set(&metrics.all.backlog_bytes, bytes as f64);
        metrics.set(&metrics.all.backlog_records, records);
    }

    fn lag(&self, messages: u64) {
        self.metrics.set(&self.metrics.all.backlog_records, messages as f64);
    }

    fn committed(&self, record: &Record, checks: &[(Arc<str>, Level, u64)]) {
        self.metrics.count_batch(record);
        checks.iter().for_each(|(code, level, failures)| self.metrics.count_failures(code, *level, *failures));
    }

    fn published(&self, checkpoint: &Checkpoint, state_bytes: usize) {
        let (metrics, last) = (&self.metrics, checkpoint.history().back());
        let committed_at = last.map_or(0, |last| last.started_at.timestamp_millis() + last.duration_ms as i64);
        metrics.set(&metrics.all.failed_files, checkpoint.ledger().failed() as f64);
        metrics.set(&metrics.all.watermark, last.and_then(|last| last.watermark).unwrap_or(0) as f64 / 1e6);
        metrics.set(&metrics.all.last_commit, committed_at as f64 / 1e3);
        metrics.set(&metrics.all.state_keys, last.map_or(0, |last| last.state_keys) as f64);
        metrics.set(&metrics.all.state_bytes, state_bytes as f64);
        let (history, position) = (checkpoint.history(), checkpoint.position().cloned().unwrap_or_default());
        let shown = history.len().saturating_sub(BATCHES_SHOWN)..history.len();
        let progress = shown
            .map(|at| Progress::new(&history[at], at.checked_sub(1).map(|before| &history[before]), &position))
            .collect();
        let mut view = self.view.lock();
        (view.totals, view.progress) = (position.totals, progress);
        if let Some(last) = last.filter(|last| last.bytes > 0) {
            view.rows_per_byte = last.totals.counts.rows_read as f64 / last.bytes as f64;
        }
    }
}
