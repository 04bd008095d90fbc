//! Creates, starts, stops and deletes the daemon's streams. Changes to one stream run one at a time, while changes to
//! different streams may run at once.

mod boot;
mod confine;
mod jobs;
mod repair;
mod replica;
mod slot;
mod status;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::jobs::{Job, JobKind, JobState};
use self::replica::Replica;
pub use self::slot::Slot;
pub use self::status::{Progress, Status};
use crate::catalog::{Catalog, LEASE, Row, Stored, Submitted};
use crate::checkpoint::Checkpoint;
use crate::definition::{Definition, Sink};
use crate::error::{Error, ErrorKind, Result};
use crate::metastore::resolve_paths;
use crate::pipeline::{Context, Stream};
use crate::run::Observer;
use crate::sink::StreamPaths;
use crate::source::SampleSize;

use crate::storage::{Allowlist, Location};
use crate::telemetry::{Metrics, best_effort};

/// The sample that validates a definition. It is just large enough to find the columns of an inferred schema.
const FIRST_LOOK: SampleSize = SampleSize { files: 20, chunks_per_file: 1, inferred_chunks_per_file: 1, rows_kept: 0 };
/// How long validation waits for storage. After that the definition is accepted, and the stream reports any fault.
const VALIDATION_TIME: Duration = Duration::from_secs(10);

/// How long a request waits for another replica to start a stream.
const START_TIME: Duration = Duration::from_secs(3);

pub struct Supervisor {
    catalog: Catalog,
    /// The name under which this process holds leases and runs jobs.
    id: String,
    jobs: TaskTracker,
    /// This is `None` if the catalog is not shared.
    replica: Option<Replica>,
    pub context: Context,
    allowlist: Arc<Allowlist>,
    streams_folder: Option<Location>,
    pub metrics: Arc<Metrics>,
    /// How long a batch in flight may take to finish when its stream is stopped.
    grace_period: Duration,
    pub shutdown: CancellationToken,
    slots: Mutex<BTreeMap<String, Arc<Slot>>>,
    stream_locks: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Supervisor {
    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.slots.lock().values().cloned().collect()
    }

    pub fn slot(&self, name: &str) -> Option<Arc<Slot>> {
        self.slots.lock().get(name).cloned()
    }

    fn slot_or_new(&self, name: &str) -> Arc<Slot> {
        Arc::clone(
            self.slots
                .lock()
                .entry(name.to_owned())
                .or_insert_with(|| Slot::new(name, &self.metrics, self.replica.is_some())),
        )
    }

    /// Waits for the lock that every change to this stream holds. The stream need not exist yet, and its lock is
    /// dropped from the map once nobody holds or awaits it.
    async fn lock_stream(&self, name: &str) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut stream_locks = self.stream_locks.lock();
            stream_locks.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = stream_locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
            stream_locks.insert(name.to_owned(), Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }

    /// Creates or updates a stream. Returns whether the stream is new, and its status. A definition that is refused
    /// changes nothing.
    pub async fn apply(&self, submitted: Submitted, start: bool) -> Result<(bool, Status)> {
        let context = self.confine(&submitted.definition)?;
        self.refuse_during_rebuild(&submitted.definition.name).await?;
        let _guard = self.lock_stream(&submitted.definition.name).await;
        let known = self.slot(&submitted.definition.name);
        let earlier = known.as_ref().and_then(|slot| slot.stored());
        let stored = submitted.stored(start || earlier.as_ref().is_some_and(|earlier| earlier.is_wanted));
        if let Some(slot) = &known
            && earlier.as_ref() == Some(&stored)
            && slot.state().is_active()
        {
            return Ok((false, slot.status()));
        }
        let effective = match &known {
            Some(slot) => slot.effective(stored.definition.clone())?,
            None => stored.definition.clone(),
        };
        validate(&effective, &context).await?;
        let revision = self.catalog.save(&stored).await?;
        let slot = self.slot_or_new(&stored.definition.name);
        let was_running_or_due = slot.is_running_or_due();
        self.act_on(&slot, stored, revision).await?;
        if was_running_or_due && let Some(earlier) = earlier {
            // The batch that was in flight may have stored columns that the new definition does not fit. So the
            // definition is validated again, and the earlier one is restored if that fails.
            if self.replica.is_some() {
                self.await_holder(&slot, revision, self.grace_period).await?;
            }
            if let Err(refusal) = validate(&effective, &context).await {
                return self.change(&slot, earlier).await.and(Err(refusal));
            }
        }
        Ok((known.is_none(), slot.status()))
    }

    /// Completes a definition that came over HTTP with the secrets that it hides and the paths that it leaves to a catalog.
    pub async fn complete(&self, definition: &mut Definition) -> Result<()> {
        if let Some(stored) = self.slot(&definition.name).and_then(|slot| slot.stored()) {
            definition.restore_secrets(stored.definition);
        }
        definition.validate()?;
        self.resolve_paths(definition, Some(&self.allowlist)).await
    }

    /// While a table's catalog is down, the path that it gave before serves.
    async fn resolve_paths(&self, definition: &mut Definition, allowlist: Option<&Allowlist>) -> Result<()> {
        let outcome = resolve_paths(definition, &self.context.storage, allowlist).await;
        let earlier = self.slot(&definition.name).and_then(|slot| slot.stored());
        let (Err(Error { kind: ErrorKind::Transient, .. }), Some(earlier)) = (&outcome, earlier) else {
            return outcome;
        };
        for sink in &mut definition.sinks {
            if let Sink::Delta(sink) = sink
                && sink.path.is_empty()
            {
                let Some(known) = earlier.definition.delta_sinks().find(|known| known.catalog == sink.catalog) else {
                    return outcome;
                };
                sink.path.clone_from(&known.path);
            }
        }
        Ok(())
    }

    /// Saves a change in the catalog, and then restarts the stream from its checkpoint, or stops it.
    async fn change(&self, slot: &Arc<Slot>, stored: Stored) -> Result<()> {
        let revision = self.catalog.save(&stored).await?;
        self.act_on(slot, stored, revision).await
    }

    /// Saves a change in the catalog that a running stream need not act on.
    async fn save(&self, slot: &Slot, stored: Stored) -> Result<()> {
        let revision = self.catalog.save(&stored).await?;
        // With a shared catalog, `mirror` updates the slot instead.
        if self.replica.is_none() {
            slot.store(Row { name: slot.name.clone(), revision, stored: Ok(stored) });
        }
        Ok(())
    }

    /// Puts a saved change into effect. With a shared catalog the lease holder does that, and this only waits for it.
    async fn act_on(&self, slot: &Arc<Slot>, stored: Stored, revision: i64) -> Result<()> {
        if self.replica.is_none() {
            slot.store(Row { name: slot.name.clone(), revision, stored: Ok(stored) });
            self.restart(slot).await;
        } else if stored.is_wanted {
            self.await_holder(slot, revision, START_TIME).await?;
        } else if !self.await_holder(slot, revision, self.grace_period + LEASE + VALIDATION_TIME).await? {
            return Err(Error::transient("the stream is to stop, and the replica that runs it has not yet said so"));
        }
        Ok(())
    }

    async fn restart(&self, slot: &Arc<Slot>) {
        // A stream whose definition cannot be read is not stopped, so that it keeps its failed state.
        if slot.stored().is_some() {
            slot.stop(self.grace_period).await;
        }
        let revision = slot.revision();
        slot.hold();
        self.launch(slot).await;
        slot.mark_applied(revision);
    }

    /// Starts or stops a stream. Returns `None` if no stream has that name.
    pub async fn set_wanted(&self, name: &str, is_wanted: bool) -> Result<Option<Status>> {
        self.refuse_during_rebuild(name).await?;
        let _guard = self.lock_stream(name).await;
        let Some(slot) = self.slot(name) else { return Ok(None) };
        let is_running = |stored: &Stored| stored.is_wanted && slot.state().is_active();
        if let Some(stored) = slot.stored().filter(|stored| !(is_wanted && is_running(stored))) {
            self.change(&slot, Stored { is_wanted, ..stored }).await?;
        }
        Ok(Some(slot.status()))
    }

    /// Stops a stream and deletes its definition, but keeps its data. Returns false if there is no such stream.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        self.refuse_during_rebuild(name).await?;
        let _guard = self.lock_stream(name).await;
        let Some(slot) = self.slot(name) else { return Ok(false) };
        if self.replica.is_some()
            && let Some(stored) = slot.stored()
        {
            self.change(&slot, Stored { is_wanted: false, ..stored }).await?;
        }
        self.catalog.delete(name).await?;
        slot.release(self.grace_period).await;
        self.slots.lock().remove(name);
        Ok(true)
    }

    /// Returns the definition and context to run a stream with. An untrusted definition is checked against
    /// `allowed_locations` again, because the settings may have changed since it was accepted.
    pub fn permitted(&self, slot: &Slot) -> Result<(Definition, Context)> {
        let stored = slot.stored().ok_or_else(|| Error::conflict("the stream has no valid definition; apply one"))?;
        let context = if stored.is_trusted { self.context.clone() } else { self.confine(&stored.definition)? };
        Ok((slot.effective(stored.definition)?, context))
    }

    pub async fn checkpoint(&self, slot: &Slot) -> Result<Checkpoint> {
        Checkpoint::open(StreamPaths::new(&self.permitted(slot)?.0, &self.context.storage).await?.checkpoint).await
    }

    pub async fn progress(&self, slot: &Slot) -> Result<Vec<Progress>> {
        Ok(if slot.is_held() { slot.progress() } else { Progress::recent(&self.checkpoint(slot).await?) })
    }

    pub async fn retry(&self, slot: &Slot, paths: &[String]) -> Result<()> {
        if !slot.is_held() {
            return self.catalog.ask_to_retry(&slot.name, paths).await;
        }
        slot.retry(paths.to_vec());
        Ok(())
    }

    /// Fills in the slot's totals and progress from the checkpoint, if the checkpoint can be read in time.
    async fn show_progress(&self, slot: &Slot) {
        if let Ok(Ok(checkpoint)) = tokio::time::timeout(VALIDATION_TIME, self.checkpoint(slot)).await {
            slot.published(&checkpoint, 0);
        }
    }

    /// Starts the stream if it is wanted, and otherwise only loads its progress for the status. Either way, a pending
    /// definition whose rebuild was committed takes effect first.
    async fn launch(&self, slot: &Arc<Slot>) {
        if self.shutdown.is_cancelled() {
            return;
        }
        let Some(stored) = slot.stored() else { return };
        match self.as_rebuilt(slot, &stored).await {
            Ok(None) => {}
            Ok(Some(rebuilt)) => match self.save(slot, rebuilt).await {
                // A replica launches the stream again when it sees the new revision.
                Ok(()) if self.replica.is_some() => return,
                Ok(()) => {}
                Err(error) => return slot.fail(&error),
            },
            Err(error) => return slot.fail(&error),
        }
        if !stored.is_wanted {
            return self.show_progress(slot).await;
        }
        match self.permitted(slot) {
            Ok((definition, context)) => slot.start(definition, context),
            Err(error) => slot.fail(&error),
        }
    }

    /// Stops every stream for a shutdown. The catalog still says which ones are wanted, so those run again later.
    pub async fn drain(&self) {
        self.shutdown.cancel();
        let slots = self.slots();
        futures::future::join_all(slots.iter().map(|slot| slot.stop(self.grace_period))).await;
        self.jobs.close();
        self.jobs.wait().await;
        if self.replica.is_some() {
            best_effort("hand the streams over", self.catalog.leave(&self.id).await);
        }
    }
}

/// Refuses a definition that is invalid, or that conflicts with what the stream has stored. A fault of the storage is
/// no reason to refuse it: that shows later, in the stream's status.
async fn validate(definition: &Definition, context: &Context) -> Result<()> {
    let look = async {
        let stream = Stream::open(definition, context).await?;
        stream.require_own_entries().await?;
        if stream.is_planned() { Ok(()) } else { stream.dry_run(FIRST_LOOK).await.map(drop) }
    };
    match tokio::time::timeout(VALIDATION_TIME, look).await {
        Ok(Err(error)) if matches!(error.kind, ErrorKind::Invalid | ErrorKind::Conflict | ErrorKind::Forbidden) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
