//! Runs a replay, an unload or a rebuild for one of the daemon's streams.

use std::sync::Arc;

use super::{Slot, Supervisor};
use crate::catalog::{Stored, Submitted};
use crate::checkpoint::Checkpoint;
use crate::checkpoint::Hold;

use crate::error::{Error, Result};
use crate::pipeline::{Repair, RepairJob};
use crate::run::{Control, Unobserved};
use crate::sink::StreamPaths;

impl Supervisor {
    /// Runs a job under the stream's present definition.
    pub async fn repair(&self, slot: &Arc<Slot>, job: RepairJob<'_>, control: &Control) -> Result<Repair> {
        let (definition, context) = self.permitted(slot)?;
        let repair = job.run(&definition, &context, control, &Unobserved).await?;
        let _guard = self.lock_stream(&slot.name).await;
        self.mirror().await?;
        if !matches!(&repair, Repair::Loaded(totals) if totals.batches == 0)
            && self.slot(&slot.name).is_some()
            && let Some(stored) = slot.stored()
        {
            self.refresh(slot, stored).await?;
        }
        Ok(repair)
    }

    /// Rebuilds the stream's tables. An `edited` definition takes effect only once the tables have been rebuilt under
    /// it. Returns `None` if the stream was deleted while the rebuild waited for the stream's lock.
    pub async fn rebuild(
        &self,
        slot: &Arc<Slot>,
        edited: Option<Submitted>,
        control: &Control,
    ) -> Result<Option<Repair>> {
        let _guard =
            control.abandon.run_until_cancelled(self.lock_stream(&slot.name)).await.ok_or_else(Error::abandoned)?;
        self.mirror().await?;
        let Some(slot) = &self.slot(&slot.name).filter(|now| Arc::ptr_eq(now, slot)) else { return Ok(None) };
        let (definition, context) = match &edited {
            Some(edited) => (slot.effective(edited.definition.clone())?, self.confine(&edited.definition)?),
            None => self.permitted(slot)?,
        };
        // The hold pauses the stream on whichever replica runs it, so that no batch runs under the old definition after
        // the rebuild.
        let hold = Hold::place(&StreamPaths::new(&definition, &context.storage).await?.checkpoint).await?;
        let rebuilt = async {
            if edited.is_some()
                && let Some(stored) = slot.stored()
            {
                self.save(slot, Stored { pending: edited.clone(), ..stored }).await?;
            }
            let totals = RepairJob::Rebuild.run(&definition, &context, control, &Unobserved).await;
            self.mirror().await?;
            let totals = match totals {
                Ok(totals) => totals,
                Err(error) => return self.recover_from_rebuild(slot).await.and(Err(error)),
            };
            match (edited, slot.stored()) {
                (Some(edited), earlier) => {
                    self.change(slot, edited.stored(earlier.is_none_or(|earlier| earlier.is_wanted))).await?
                }
                (None, Some(stored)) => self.refresh(slot, stored).await?,
                (None, None) => {}
            }
            Ok(Some(totals))
        };
        let rebuilt = rebuilt.await;
        hold.lift().await;
        rebuilt
    }

    /// Settles the pending definition after a failed rebuild. The rebuild may have been committed in spite of the
    /// error, in which case the definition takes effect. Otherwise it is dropped.
    async fn recover_from_rebuild(&self, slot: &Arc<Slot>) -> Result<()> {
        let Some(stored) = slot.stored().filter(|stored| stored.pending.is_some()) else { return Ok(()) };
        match self.as_rebuilt(slot, &stored).await? {
            Some(rebuilt) => self.change(slot, rebuilt).await,
            None => self.save(slot, Stored { pending: None, ..stored }).await,
        }
    }

    /// Returns the stream with its pending definition in effect, if the rebuild under that definition has been
    /// committed.
    pub(super) async fn as_rebuilt(&self, slot: &Slot, stored: &Stored) -> Result<Option<Stored>> {
        let Some(pending) = &stored.pending else { return Ok(None) };
        let definition = slot.effective(pending.definition.clone())?;
        let checkpoint =
            Checkpoint::open(StreamPaths::new(&definition, &self.context.storage).await?.checkpoint).await?;
        let is_committed =
            checkpoint.last().is_some_and(|last| last.starts_over && definition.is_stored_as(&last.definition));
        Ok(is_committed.then(|| pending.clone().stored(stored.is_wanted)))
    }

    /// Brings the stream and its status up to date with a batch that a replay or a rebuild has committed.
    async fn refresh(&self, slot: &Arc<Slot>, stored: Stored) -> Result<()> {
        // On a single daemon, a stream that has ended is not restarted, because it would start loading again.
        if self.replica.is_some() || slot.state().is_active() {
            self.change(slot, stored).await?;
        }
        if slot.is_held() {
            self.show_progress(slot).await;
        }
        Ok(())
    }
}
