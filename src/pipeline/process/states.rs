//! The life of a stream's state: it is opened for a batch, staged with that batch's record, and kept for the next.

use super::{Batch, Processor};
use crate::error::Result;
use crate::pipeline::plan::Plan;
use crate::record::StreamProgress;
use crate::safeguard::Safeguard;
use crate::state::{Staging, State};

impl Processor {
    /// Gives the plan's states by slot, without the changes of any earlier attempt. `held` are those that are open.
    pub(super) fn states_for(&self, plan: &Plan, batch: Batch, mut held: Vec<(String, State)>) -> Result<Vec<State>> {
        if batch.sample.is_some() || self.definition.is_snapshot() {
            return Ok(plan.steps.states.iter().map(|_| State::new(&self.resources)).collect());
        }
        let folder = &batch.checkpoint.folder;
        let mut states = Vec::new();
        for (wanted, seed) in plan.steps.states.iter().zip(&plan.steps.seeds) {
            if !batch.withdrawn.is_empty() {
                let mut state = State::open(folder, &Default::default(), batch.context.watermark, &self.resources)?;
                // Without `_file`, a batch can only take out all rows.
                if plan.file_column.is_some() {
                    self.seed(&mut state, seed, false, plan, batch)?;
                }
                states.push(state);
                continue;
            }
            if let Some(at) = held.iter().position(|(signature, _)| *signature == wanted.signature) {
                let mut state = held.swap_remove(at).1;
                if Safeguard::StateOverlay.holds() {
                    state.discard_changes();
                }
                states.push(state);
                continue;
            }
            let stored = batch.checkpoint.progress().and_then(|progress| progress.state.get(&wanted.signature));
            let manifest = stored.cloned().unwrap_or_default();
            let mut state = State::open(folder, &manifest, batch.context.watermark, &self.resources)?;
            state.convert(folder, &manifest.format_2_files, |cells| seed.payload_of_format_2(cells))?;
            if !manifest.is_seeded {
                self.seed(&mut state, seed, stored.is_some(), plan, batch)?;
            }
            states.push(state);
        }
        Ok(states)
    }

    /// Stores the batch's changes in the checkpoint, and names their files in `progress`. It blocks. The stream has to be
    /// opened again unless the batch is then committed.
    pub fn stage_states(&mut self, staging: Staging, progress: &mut StreamProgress) -> Result<()> {
        progress.state.clear();
        if self.definition.is_snapshot() {
            return Ok(());
        }
        for (signature, state) in &mut self.states {
            progress.state.insert(signature.clone(), state.stage(staging)?);
        }
        Ok(())
    }

    pub fn state_bytes(&self) -> usize {
        self.states.iter().map(|(_, state)| state.bytes()).sum()
    }
}
