//! How the owner of a stream steers it, and hears from it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::checkpoint::Checkpoint;
use crate::definition::Level;
use crate::error::Error;
use crate::record::CommitRecord;
use crate::resources::Resources;
use crate::settings::Settings;
use crate::sink::{MessageClient, RetryPolicy};
use crate::storage::{Allowlist, Storage};

/// What the streams of a process share.
#[derive(Clone)]
pub struct Context {
    pub storage: Arc<Storage>,
    pub resources: Arc<Resources>,
    /// Set for definitions that came over HTTP.
    pub allowlist: Option<Arc<Allowlist>>,
    /// Those of the program that embeds the stream, by name.
    pub custom_sinks: HashMap<String, Arc<dyn MessageClient>>,
}

impl Context {
    pub fn new(settings: &Settings) -> Self {
        crate::state::remove_abandoned_stores();
        Self {
            storage: Arc::new(Storage::new(settings.storage.clone())),
            resources: Resources::new(settings.threads.max(1), settings.memory_budget.0 as usize),
            allowlist: None,
            custom_sinks: HashMap::new(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Control {
    /// Ends the stream after the batch in flight.
    pub stop: CancellationToken,
    /// Gives that batch up, unless it is being committed.
    pub abandon: CancellationToken,
    /// Has the source listed now.
    pub wake: Arc<Notify>,
    /// Failed files to try again.
    pub retries: Arc<Mutex<HashSet<String>>>,
    /// Never gives up on a passing fault, even at the start.
    pub is_patient: bool,
}

pub trait Observer: Send + Sync {
    /// The source has been listed for the first time, or for the first time after a fault.
    fn running(&self) {}

    fn retrying(&self, _error: &Error) {}

    fn planned(&self, _codes: &[(Arc<str>, Level)]) {}

    fn backlog(&self, _files: usize, _bytes: u64) {}

    /// Kafka's offsets that are still to be read.
    fn lag(&self, _messages: u64) {}
    /// How far into the batch's bytes reading is. It starts over when a batch is read again.
    fn reading(&self, _bytes: u64) {}

    /// This process has committed a batch.
    fn committed(&self, _record: &CommitRecord, _checks: &[(Arc<str>, Level, u64)]) {}

    /// Every sink has all that the checkpoint has.
    fn published(&self, _checkpoint: &Checkpoint, _state_bytes: usize) {}
}

pub struct Unobserved;

impl Observer for Unobserved {}

/// The two together, as a batch needs them.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub control: &'a Control,
    pub observer: &'a dyn Observer,
    /// The stream's trigger ends it.
    pub ends: bool,
}

impl<'a> RunContext<'a> {
    pub fn patience(self) -> RetryPolicy<'a> {
        let span = tracing::Span::current();
        let report = move |fault: Option<&Error>| match fault {
            Some(fault) => span.in_scope(|| self.retrying(fault)),
            None => self.observer.running(),
        };
        let Control { stop, abandon, is_patient, .. } = self.control;
        RetryPolicy { stop, abandon, is_endless: *is_patient || !self.ends, report: Box::new(report) }
    }

    pub fn retrying(self, fault: &Error) {
        tracing::warn!("{fault}; trying again");
        self.observer.retrying(fault);
    }
}
