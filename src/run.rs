//! How the owner of a stream steers it, and what it hears from it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::checkpoint::Checkpoint;
use crate::definition::Level;
use crate::error::{Error, Result};
use crate::metastore::Registrations;
use crate::meter::Meter;
use crate::record::{CommitRecord, Totals};

/// The signals that the owner of a stream can send to it, and the gauges that it can read at any time. Clones share them.
#[derive(Clone)]
pub struct Control {
    /// When the run was asked for. It loads what the source had by then.
    pub asked_at: Instant,
    /// This ends the stream after the batch in flight.
    pub stop: CancellationToken,
    /// This gives up the batch in flight, unless it is already being committed.
    pub abandon: CancellationToken,
    /// This is set for a run that another process can cancel.
    pub remote_cancellation: Option<Arc<dyn RemoteCancellation>>,
    /// This makes a waiting stream look at its source at once.
    pub wake: Arc<Notify>,
    /// The paths of failed or unloaded files that the stream is to try again.
    pub retries: Arc<Mutex<HashSet<String>>>,
    /// A patient stream never gives up on a transient error, even one at its start.
    pub is_patient: bool,
    /// The stream's background tasks note here how its tables stand with their catalogs.
    pub registrations: Registrations,
    /// The stream counts here how far it has got with the batch in flight.
    pub meter: Arc<Meter>,
}

impl Default for Control {
    fn default() -> Self {
        let (stop, abandon, wake, retries, registrations, meter) = Default::default();
        let (asked_at, remote_cancellation) = (Instant::now(), None);
        Self { asked_at, stop, abandon, remote_cancellation, wake, retries, registrations, meter, is_patient: false }
    }
}

impl Control {
    /// Fails if the run has been abandoned, or cancelled elsewhere. It is the last check before a result takes effect.
    pub async fn confirm(&self) -> Result<()> {
        if let Some(cancellation) = &self.remote_cancellation
            && cancellation.is_requested().await
        {
            self.abandon.cancel();
        }
        if self.abandon.is_cancelled() { Err(Error::abandoned()) } else { Ok(()) }
    }
}

/// A place where other processes can ask for a run to be cancelled.
#[async_trait]
pub trait RemoteCancellation: Send + Sync {
    async fn is_requested(&self) -> bool;
}

/// The callbacks by which a stream reports its state and its progress.
pub trait Observer: Send + Sync {
    /// The source has answered for the first time, or for the first time since an error.
    fn running(&self) {}
    fn retrying(&self, _error: &Error) {}
    /// The stream has been planned, and its rules can give these codes.
    fn planned(&self, _codes: &[(Arc<str>, Level)]) {}
    /// A listing of the whole source has found no file that is input.
    fn matched_nothing(&self) {}
    fn backlog(&self, _files: usize, _bytes: u64) {}
    /// This many of a queue's messages have had this outcome.
    fn notified(&self, _outcome: &str, _messages: u64) {}
    /// This many Kafka offsets are still to be read.
    fn lag(&self, _messages: u64) {}
    /// Reading has got this far into the batch's bytes. The count starts over when a batch is read again.
    fn reading(&self, _bytes: u64) {}
    /// This process has committed a batch.
    fn committed(&self, _record: &CommitRecord, _checks: &[(Arc<str>, Level, u64)]) {}
    /// Every sink now has all that the checkpoint has.
    fn published(&self, _checkpoint: &Checkpoint, _state_bytes: usize) {}
}

pub struct Unobserved;

impl Observer for Unobserved {}

/// Adds up the batches that a run commits.
#[derive(Default)]
pub struct TotalsCounter(Mutex<Totals>);

impl TotalsCounter {
    pub fn into_totals(self) -> Totals {
        self.0.into_inner()
    }
}

impl Observer for TotalsCounter {
    fn committed(&self, record: &CommitRecord, _: &[(Arc<str>, Level, u64)]) {
        *self.0.lock() += &record.summary.totals;
    }
}

/// A run's stop signals and callbacks.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub control: &'a Control,
    pub observer: &'a dyn Observer,
    /// The run ends by itself once it has loaded what is there.
    pub ends: bool,
}

impl RunContext<'_> {
    pub fn is_stopped(self) -> bool {
        self.control.stop.is_cancelled()
    }

    /// Sleeps, and returns false if the stream was stopped meanwhile.
    pub async fn pause(self, duration: Duration) -> bool {
        self.control.stop.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
    }

    pub fn retrying(self, error: &Error) {
        tracing::warn!("{error}; trying again");
        self.observer.retrying(error);
    }
}

/// The ticks of an interval trigger are aligned to the epoch, as Spark's are.
pub fn until_next_tick(interval: Duration) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    interval - Duration::from_nanos_u128(now.as_nanos() % interval.as_nanos())
}
