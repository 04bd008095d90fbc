//! Lets several daemons share a catalog. Each replica mirrors the definition and status of every stream, and runs the
//! streams whose lease it holds.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{Slot, Supervisor};
use crate::catalog::{LEASE, Lease};
use crate::error::{Error, Result};
use crate::telemetry::best_effort;

const ROUND: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Replica {
    /// When a `mirror` call last failed, and why. The lock also lets one call run at a time, so that an older reading
    /// never overwrites a newer one.
    last_failure: tokio::sync::Mutex<Option<(Instant, Error)>>,
    /// Notifying this starts the next round of lease work at once.
    pub(super) wake: Notify,
}

impl Supervisor {
    /// Updates the slots from the shared catalog, and returns each with its lease. Without a shared catalog it does
    /// nothing.
    pub async fn mirror(&self) -> Result<Vec<(Arc<Slot>, Lease)>> {
        let Some(replica) = &self.replica else { return Ok(Vec::new()) };
        let called_at = Instant::now();
        let mut last_failure = replica.last_failure.lock().await;
        match &*last_failure {
            // Callers that have waited for a failed reading share its error. If each tried in turn, a silent server
            // would hold up the last one for all their timeouts together.
            Some((failed_at, error)) if *failed_at > called_at => Err(error.clone()),
            _ => self.update_slots().await.inspect_err(|error| *last_failure = Some((Instant::now(), error.clone()))),
        }
    }

    async fn update_slots(&self) -> Result<Vec<(Arc<Slot>, Lease)>> {
        let mut mirrored = Vec::new();
        for lease in self.catalog.leases().await? {
            let slot = self.slot_or_new(&lease.stream);
            if slot.revision() != Some(lease.revision) {
                for row in self.catalog.streams(Some(&lease.stream)).await? {
                    slot.store(row);
                }
            }
            slot.set_remote(lease.holder.clone(), serde_json::from_str(&lease.report).ok());
            mirrored.push((slot, lease));
        }
        let names: HashSet<&str> = mirrored.iter().map(|(_, lease)| lease.stream.as_str()).collect();
        // A slot with no revision was not deleted: it comes from a `--streams` file that was never saved in the
        // catalog.
        let is_deleted =
            |name: &String, slot: &mut Arc<Slot>| !names.contains(name.as_str()) && slot.revision().is_some();
        for (_, slot) in self.slots.lock().extract_if(.., is_deleted) {
            tokio::spawn(async move { slot.release(Duration::ZERO).await });
        }
        Ok(mirrored)
    }

    /// Repeats `round` until the daemon shuts down. If the catalog is unreachable for longer than a lease lasts, this
    /// replica releases its streams.
    pub(super) async fn maintain_leases(self: Arc<Self>) {
        let Some(replica) = &self.replica else { return };
        let mut renewed_at = Instant::now();
        let mut reported = HashMap::new();
        let mut is_up = true;
        // Leases are not renewed during a shutdown. One may expire before the batch in flight ends, which is safe.
        while !self.shutdown.is_cancelled() {
            let started = Instant::now();
            match self.round(&mut reported).await {
                Ok(()) => {
                    renewed_at = started;
                    is_up = true;
                }
                Err(error) => {
                    if is_up {
                        tracing::warn!("{error}; streams stop when their leases end");
                    }
                    is_up = false;
                }
            }
            self.metrics.catalog_up.set(is_up.into());
            if !is_up && renewed_at.elapsed() > LEASE {
                for slot in self.slots() {
                    if slot.is_held() {
                        self.spawn_release(slot, Duration::ZERO);
                    }
                }
            }
            let _ = tokio::time::timeout(ROUND, replica.wake.notified()).await;
        }
    }

    /// Renews this replica's leases, claims or releases streams until it has its fair share, reports their status, and
    /// passes on retry requests. `reported` holds the last report of each stream, so that only changes are written.
    async fn round(self: &Arc<Self>, reported: &mut HashMap<String, String>) -> Result<()> {
        let replicas = self.catalog.renew(&self.id).await?;
        let streams = self.mirror().await?;
        let is_own = |lease: &Lease| lease.holder.as_ref() == Some(&self.id);
        // A stream that is stopped or has ended costs nothing, so any replica may hold it.
        let share = streams.iter().filter(|(slot, _)| slot.is_running_or_due()).count().div_ceil(replicas);
        let mut load = streams
            .iter()
            .filter(|(slot, lease)| is_own(lease) && slot.is_running_or_due() && !slot.is_leaving())
            .count();
        reported.retain(|name, _| streams.iter().any(|(_, lease)| lease.stream == *name && is_own(lease)));
        for (slot, lease) in streams {
            if self.shutdown.is_cancelled() {
                break;
            }
            let has_room = load < share || !slot.is_running_or_due();
            if lease.holder.is_none() && has_room && self.catalog.claim(&lease.stream, &self.id).await? {
                load += usize::from(slot.is_running_or_due());
                slot.set_remote(Some(self.id.clone()), None);
                self.spawn_restart(Arc::clone(&slot));
            } else if !is_own(&lease) && slot.is_held() {
                self.spawn_release(slot, Duration::ZERO);
            } else if is_own(&lease) && load > share && slot.is_running_or_due() && !slot.is_leaving() {
                load -= 1;
                self.spawn_release(slot, self.grace_period);
            } else if is_own(&lease) {
                let report = slot.report().map(|report| serde_json::to_string(&report)).transpose()?;
                if let Some(report) = report.filter(|report| reported.get(&lease.stream) != Some(report)) {
                    self.catalog.report(&lease.stream, &self.id, &report).await?;
                    reported.insert(lease.stream, report);
                }
                self.spawn_restart(slot);
            }
        }
        for (stream, paths) in self.catalog.take_retries(&self.id).await? {
            if let Some(slot) = self.slot(&stream) {
                slot.retry(paths);
            }
        }
        Ok(())
    }

    /// Restarts the stream in the background, unless this replica has already acted on its newest revision.
    fn spawn_restart(self: &Arc<Self>, slot: Arc<Slot>) {
        let Some(change) = slot.begin_change() else { return };
        if slot.is_current() {
            return;
        }
        let supervisor = Arc::clone(self);
        tokio::spawn(async move {
            supervisor.restart(&slot).await;
            drop(change);
            if let Some(replica) = &supervisor.replica {
                replica.wake.notify_one();
            }
        });
    }

    /// Stops the stream in the background, and then releases its lease.
    fn spawn_release(self: &Arc<Self>, slot: Arc<Slot>, grace_period: Duration) {
        let Some(change) = slot.begin_change() else { return };
        slot.mark_leaving(true);
        let supervisor = Arc::clone(self);
        tokio::spawn(async move {
            slot.release(grace_period).await;
            best_effort("hand a stream over", supervisor.catalog.release(&slot.name, &supervisor.id).await);
            slot.mark_leaving(false);
            drop(change);
        });
    }

    /// Waits until the stream's holder has acted on `revision`, or a later revision has replaced it. Returns false if
    /// time runs out or the daemon shuts down.
    pub(super) async fn await_holder(&self, slot: &Slot, revision: i64, timeout: Duration) -> Result<bool> {
        let deadline = Instant::now() + timeout;
        if let Some(replica) = &self.replica {
            replica.wake.notify_one();
        }
        loop {
            self.mirror().await?;
            if slot.revision() != Some(revision) || slot.is_current() || slot.is_current_elsewhere() {
                return Ok(true);
            }
            if Instant::now() > deadline || self.shutdown.is_cancelled() {
                return Ok(false);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
