//! Replay and rebuild, for a stream of the daemon.

use std::sync::Arc;

use super::{Slot, Supervisor};
use crate::catalog::Stored;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::Hold;
use crate::definition::Definition;
use crate::error::Result;
use crate::pipeline::{Control, Places, RepairJob};
use crate::record::Totals;

impl Supervisor {
    pub async fn replay(&self, slot: &Arc<Slot>, condition: Option<&str>) -> Result<Totals> {
        let (definition, context) = self.permitted(slot)?;
        let totals = RepairJob::Replay(condition).run(&definition, &context, &self.until_shutdown()).await?;
        let _guard = self.lock_stream(&slot.name).await;
        self.mirror().await?;
        if totals.batches > 0
            && self.slot(&slot.name).is_some()
            && let Some(stored) = slot.stored()
        {
            self.refresh(slot, stored).await?;
        }
        Ok(totals)
    }

    /// A new definition takes effect only once the table has been rebuilt under it. Gives `None` if the stream was
    /// deleted while the rebuild waited for its turn.
    pub async fn rebuild(&self, slot: &Arc<Slot>, edited: Option<Definition>) -> Result<Option<Totals>> {
        let _guard = self.lock_stream(&slot.name).await;
        self.mirror().await?;
        let Some(slot) = &self.slot(&slot.name).filter(|now| Arc::ptr_eq(now, slot)) else { return Ok(None) };
        let (definition, context) = match &edited {
            Some(edited) => (slot.effective(edited.clone())?, self.confine(edited)?),
            None => self.permitted(slot)?,
        };
        // So that no batch runs under the old definition afterwards, on whichever replica.
        let hold = Hold::place(&Places::new(&definition, &context.storage).await?.checkpoint).await?;
        let rebuilt = async {
            if edited.is_some()
                && let Some(stored) = slot.stored()
            {
                self.save(slot, Stored { pending: edited.clone(), ..stored }).await?;
            }
            let totals = RepairJob::Rebuild.run(&definition, &context, &self.until_shutdown()).await;
            self.mirror().await?;
            let totals = match totals {
                Ok(totals) => totals,
                Err(error) => return self.recover_from_rebuild(slot).await.and(Err(error)),
            };
            match (edited, slot.stored()) {
                (Some(definition), earlier) => {
                    let is_wanted = earlier.is_none_or(|earlier| earlier.is_wanted);
                    self.change(slot, Stored { definition, is_wanted, is_trusted: false, pending: None }).await?;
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

    /// A rebuild that fails may have been committed all the same.
    async fn recover_from_rebuild(&self, slot: &Arc<Slot>) -> Result<()> {
        let Some(stored) = slot.stored().filter(|stored| stored.pending.is_some()) else { return Ok(()) };
        match self.as_rebuilt(slot, &stored).await? {
            Some(rebuilt) => self.change(slot, rebuilt).await,
            None => self.save(slot, Stored { pending: None, ..stored }).await,
        }
    }

    /// The stream under its pending definition, if the rebuild under that has been committed.
    pub(super) async fn as_rebuilt(&self, slot: &Slot, stored: &Stored) -> Result<Option<Stored>> {
        let Some(pending) = &stored.pending else { return Ok(None) };
        let definition = slot.effective(pending.clone())?;
        let checkpoint = Checkpoint::open(Places::new(&definition, &self.context.storage).await?.checkpoint).await?;
        let is_committed = checkpoint.last().is_some_and(|last| last.starts_over && last.is_by(&definition));
        Ok(is_committed.then(|| Stored { definition: pending.clone(), is_trusted: false, pending: None, ..*stored }))
    }

    /// Has the stream, and its status, take in a batch that was committed beside it.
    async fn refresh(&self, slot: &Arc<Slot>, stored: Stored) -> Result<()> {
        // One that has ended would load again.
        if self.replica.is_some() || slot.state().is_active() {
            return self.change(slot, stored).await;
        }
        self.show_progress(slot).await;
        Ok(())
    }

    fn until_shutdown(&self) -> Control {
        Control { stop: self.shutdown.child_token(), abandon: self.shutdown.child_token(), ..Control::default() }
    }
}
