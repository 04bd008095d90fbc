//! Opens a state from the checkpoint, and stores each batch's changes there. These methods block on the store.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::State;
use super::merge::{BackgroundMerge, SMALL_RUN_BYTES, merge_locally};
use super::run::{self, Destination, Run};
use super::scan::ExpiryScan;
use crate::error::Result;
use crate::record::StateManifest;
use crate::resources::Resources;
use crate::storage::Folder;
use crate::telemetry::best_effort;

const UPLOADS_AT_ONCE: usize = 2;

/// The batch with which a state is stored.
#[derive(Clone, Copy)]
pub struct Staging<'a> {
    pub folder: &'a Folder,
    pub batch: u64,
    /// The watermark after the batch.
    pub watermark: Option<i64>,
    /// No later batch of this process could take in the result of a merge, so this one waits for it.
    pub is_last: bool,
    pub abandon: &'a CancellationToken,
}

impl State {
    /// Reads nothing: files are read as keys are sought in them.
    pub fn open(
        folder: &Folder,
        manifest: &StateManifest,
        watermark: Option<i64>,
        resources: &Arc<Resources>,
    ) -> Result<Self> {
        let committed = manifest.runs.iter().map(|files| Run::in_checkpoint(folder, files)).collect();
        let mut state = Self { committed, committed_keys: manifest.keys, watermark, ..Self::new(resources) };
        state.keep_within_budget().map(|()| state)
    }

    /// Makes the changes so far a part of the state that outlasts a discarded attempt, and closes entries up to the
    /// watermark.
    pub fn accept_changes(&mut self, watermark: Option<i64>) -> Result<()> {
        self.flush()?;
        self.committed_keys += std::mem::take(&mut self.new_keys);
        let mut closing = ExpiryScan::new(self.runs(), watermark);
        while closing.next()?.is_some() {
            self.committed_keys -= 1;
        }
        self.committed.append(&mut self.pending);
        self.watermark = watermark;
        Ok(())
    }

    /// Stores the batch's changes, and returns what the batch's record has to say of the state. The state already counts
    /// them as committed, so it must be dropped unless that record is.
    pub fn stage(&mut self, staging: Staging) -> Result<StateManifest> {
        let Staging { folder, batch, watermark, .. } = staging;
        if self.memtable.bytes() as u64 > SMALL_RUN_BYTES {
            self.flush_to(|| Destination::Checkpoint(folder.clone(), run::new_prefix(batch)))?;
        }
        self.accept_changes(watermark)?;
        if self.merge.as_ref().is_some_and(|merge| merge.is_finished() || staging.is_last) {
            self.end_merge(staging);
        }
        let first_idle = self.merge.as_ref().map_or(0, |merge| merge.runs.end);
        merge_locally(&mut self.committed, first_idle, SMALL_RUN_BYTES, watermark)?;
        self.drop_closed_runs();
        if self.merge.is_none() {
            self.merge = BackgroundMerge::start(&self.committed, staging, &self.reservation.resources);
            if staging.is_last {
                self.end_merge(staging);
            }
        }
        self.upload(folder, batch)?;
        self.keep_within_budget()?;
        Ok(StateManifest {
            runs: self
                .committed
                .iter()
                .map(|run| run.files.iter().filter_map(|file| file.descriptor()).collect())
                .collect(),
            merging: self.merge.as_ref().map(|merge| merge.prefix.clone()),
            format_2_files: Vec::new(),
            keys: self.committed_keys,
            is_seeded: true,
        })
    }

    /// A merge that has failed leaves its runs as they are, so a later one tries again.
    fn end_merge(&mut self, staging: Staging) {
        let Some(merge) = self.merge.take() else { return };
        let replaced = merge.runs.clone();
        let merged = merge.join(staging.abandon).map(|merged| drop(self.committed.splice(replaced, [merged])));
        best_effort("merge the state", merged);
    }

    fn drop_closed_runs(&mut self) {
        let first_idle = self.merge.as_ref().map_or(0, |merge| merge.runs.end);
        self.committed.extract_if(first_idle.., |run| run.is_closed_by(self.watermark)).for_each(drop);
    }

    fn upload(&self, folder: &Folder, batch: u64) -> Result<()> {
        let prefix = run::new_prefix(batch);
        let local = self.committed.iter().flat_map(|run| &run.files).filter(|file| file.descriptor().is_none());
        let uploads = futures::stream::iter(local.enumerate())
            .map(|(number, file)| file.store(folder, run::path(&prefix, number)));
        Handle::current().block_on(uploads.buffer_unordered(UPLOADS_AT_ONCE).try_collect())
    }
}
