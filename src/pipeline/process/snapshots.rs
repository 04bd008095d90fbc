//! Reads the files of a stream that keeps the history of snapshots. Each file is applied before the next is read, and
//! every state but that of the history starts afresh for it.

use super::Processor;
use super::attempt::Reading;
use super::scan::Scanned;
use super::worker::Work;
use crate::error::{Result, printable};
use crate::format::CHUNK_BYTES;
use crate::source::{SplitResult, SplitResults};
use crate::state::State;
use crate::step::{History, SnapshotFacts};

impl Processor {
    pub(super) fn read_snapshots(
        &self,
        reading: Reading,
        history: &History,
        skipped: &SplitResults,
        state: &mut State,
    ) -> Result<Scanned<Work>> {
        let Reading { batch, plan, .. } = reading;
        let splits = batch.input.splits();
        let mut all = Scanned {
            results: skipped.clone(),
            failed: SplitResults::new(),
            needs_inference: false,
            outputs: Vec::new(),
        };
        for (at, split) in splits.iter().enumerate().filter(|(at, _)| !skipped.contains_key(at)) {
            let others =
                (0..splits.len()).filter(|other| *other != at).map(|other| (other, SplitResult::Unread)).collect();
            let mut states = Vec::from_iter(plan.steps.states.iter().map(|_| State::new(&self.resources)));
            // Replayed records are no whole snapshot, so they go straight into the history.
            let is_replay = split.first_arrival.is_some();
            if is_replay {
                std::mem::swap(state, &mut states[history.slot]);
            }
            let (mut scanned, spool) = self.read(reading, &others, &mut states)?;
            if scanned.needs_inference || !scanned.failed.is_empty() {
                (all.needs_inference, all.failed) = (scanned.needs_inference, scanned.failed);
            }
            all.results.extend(scanned.results.remove_entry(&at));
            let seen = states.swap_remove(history.slot);
            if is_replay {
                *state = seen;
            } else {
                let mut facts = SnapshotFacts::default();
                scanned.outputs.iter().for_each(|work| facts.merge(&work.stats.snapshot));
                if facts.has_unreadable_key && batch.sample.is_none() {
                    self.warned.once(format!(
                        "{} has a record whose key cannot be read, so it closes no key",
                        printable(&split.name)
                    ));
                }
                // A dry run may have read only the start of the file.
                facts.has_unreadable_key |= batch.sample.is_some() && split.bytes > CHUNK_BYTES as u64;
                let applied = history.apply_snapshot((seen, spool), &facts, state, batch.context, &self.resources)?;
                all.failed.extend(applied.err().map(|cause| (at, SplitResult::Failed(cause))));
            }
            if all.needs_inference || !all.failed.is_empty() {
                break;
            }
            all.outputs.append(&mut scanned.outputs);
        }
        Ok(all)
    }
}
