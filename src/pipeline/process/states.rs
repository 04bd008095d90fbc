//! The life of the working copy of a stream's state: it is loaded for a batch, staged with that batch's record, and
//! brought up to date once the record is committed.

use super::{Batch, Processed, Processor};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::pipeline::plan::Plan;
use crate::record::StreamProgress;
use crate::safeguard::Safeguard;
use crate::state::State;

impl Processor {
    /// Gives the plan's states by slot, without the changes of any earlier attempt. `held` are those in memory.
    pub(super) fn states_for(&self, plan: &Plan, batch: Batch, mut held: Vec<(String, State)>) -> Result<Vec<State>> {
        if batch.sample.is_some() || self.definition.is_snapshot() {
            return Ok(plan.steps.states.iter().map(|_| State::new(&self.resources)).collect());
        }
        let mut states = Vec::new();
        for (wanted, seed) in plan.steps.states.iter().zip(&plan.steps.seeds) {
            if let Some(at) = held.iter().position(|(signature, _)| *signature == wanted.signature) {
                let mut state = held.swap_remove(at).1;
                if Safeguard::StateOverlay.holds() {
                    state.discard_changes();
                }
                states.push(state);
                continue;
            }
            let chain = batch.checkpoint.progress().and_then(|progress| progress.state.get(&wanted.signature));
            let mut state = match chain {
                Some(chain) => State::load(&batch.checkpoint.folder, chain, batch.context.watermark, &self.resources)?,
                None => State::new(&self.resources),
            };
            if chain.is_none_or(|chain| !chain.is_seeded) {
                self.seed(&mut state, seed, chain.is_some(), plan, batch)?;
            }
            states.push(state);
        }
        Ok(states)
    }

    /// Stores the batch's changes in the checkpoint, and names their files in `progress`. It blocks.
    pub fn stage_states(&self, checkpoint: &Checkpoint, progress: &mut StreamProgress) -> Result<()> {
        let mut earlier = std::mem::take(&mut progress.state);
        if self.definition.is_snapshot() {
            return Ok(());
        }
        for (signature, state) in &self.states {
            let chain = earlier.remove(signature).unwrap_or_default();
            let staged = state.stage(&checkpoint.folder, &chain, checkpoint.next_batch(), progress.watermark)?;
            progress.state.insert(signature.clone(), staged);
        }
        Ok(())
    }

    /// Takes a committed batch's changes into the working copy. After a run's last batch, that work is saved: the copy
    /// is marked as one that no later batch may use.
    pub fn end_batch(&mut self, processed: &Processed, watermark: Option<i64>, is_last: bool) -> Result<()> {
        if processed.plan.is_none() {
            return Ok(());
        }
        for (signature, state) in &mut self.states {
            if is_last { signature.clear() } else { state.commit(watermark)? }
        }
        Ok(())
    }

    pub fn state_bytes(&self) -> usize {
        self.states.iter().map(|(_, state)| state.bytes()).sum()
    }
}
