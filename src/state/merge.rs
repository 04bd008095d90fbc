//! Merges runs as they pile up, so that a lookup has few to search, and outdated entries go.

use std::ops::Range;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Staging;
use super::entry::Entry;
use super::run::{Destination, Run, RunWriter, new_prefix};
use super::scan::EntryScan;
use crate::error::{Error, Result};
use crate::resources::Resources;
use crate::safeguard::scaled;

/// A run is merged once the newer runs together are this many times as large, so an entry is written again only when
/// its run has grown fourfold.
const SIZE_RATIO: u64 = 3;
/// Smaller runs count as this large, since merging them costs next to nothing.
const LEAST_RUN_BYTES: u64 = scaled(64 << 10, 100);
/// A run up to this size is written in memory, and a batch merges it without delay.
pub const SMALL_RUN_BYTES: u64 = scaled(4 << 20, 400);

/// Returns the position from which the newest runs are due to be merged, among the merges of at most `limit` bytes.
pub fn due(runs: &[Run], limit: u64) -> Option<usize> {
    let mut newer = 0;
    let mut start = None;
    for (at, bytes) in runs.iter().map(|run| run.bytes().max(LEAST_RUN_BYTES)).enumerate().rev() {
        if newer + bytes > limit {
            break;
        }
        if newer >= SIZE_RATIO * bytes {
            start = Some(at);
        }
        newer += bytes;
    }
    start
}

/// Merges those of the newest runs that are due and within `limit`, without writing to the checkpoint.
pub fn merge_locally(runs: &mut Vec<Run>, first: usize, limit: u64, watermark: Option<i64>) -> Result<()> {
    if let Some(start) = due(&runs[first..], limit).map(|start| first + start) {
        let destination = local_destination(runs[start..].iter().map(Run::bytes).sum());
        let merged = merge(&runs[start..], destination, watermark, &CancellationToken::new())?;
        runs.splice(start.., [merged]);
    }
    Ok(())
}

pub fn local_destination(bytes: u64) -> Destination {
    if bytes <= SMALL_RUN_BYTES { Destination::Memory } else { Destination::Scratch }
}

/// Entries that the watermark closes are left out. That brings back no older entry, since a key gets a new expiry only
/// after its earlier one has passed.
fn merge(runs: &[Run], destination: Destination, watermark: Option<i64>, cancel: &CancellationToken) -> Result<Run> {
    const ENTRIES_PER_LOOK: u64 = 1 << 16;
    let mut entries = EntryScan::new(runs);
    let mut writer = RunWriter::new(destination);
    let mut count = 0_u64;
    while let Some((key, value, _)) = entries.next()? {
        if count.is_multiple_of(ENTRIES_PER_LOOK) && cancel.is_cancelled() {
            return Err(Error::abandoned());
        }
        count += 1;
        if Entry::decode(value).is_open(watermark) {
            writer.add(key, value)?;
        }
    }
    writer.finish()
}

/// A merge into the checkpoint that runs beside the stream's batches. Dropping it cancels it.
pub struct BackgroundMerge {
    /// The positions of the runs that the result replaces.
    pub runs: Range<usize>,
    pub prefix: String,
    task: JoinHandle<Result<Run>>,
    _cancels_on_drop: DropGuard,
}

impl BackgroundMerge {
    /// Starts to merge the runs that are due, if any are. Unless the batch is going to wait for it, the merge takes its turn
    /// with the upkeep of tables.
    pub fn start(runs: &[Run], staging: Staging, resources: &Arc<Resources>) -> Option<Self> {
        let Staging { folder, batch, watermark, is_last, .. } = staging;
        let start = due(runs, u64::MAX)?;
        let (prefix, cancel) = (new_prefix(batch), CancellationToken::new());
        let destination = Destination::Checkpoint(folder.clone(), prefix.clone());
        let (inputs, resources, token) = (runs[start..].to_vec(), Arc::clone(resources), cancel.clone());
        let task = tokio::task::spawn_blocking(move || {
            let _permit =
                (!is_last).then(|| Handle::current().block_on(token.run_until_cancelled(resources.upkeep.acquire())));
            merge(&inputs, destination, watermark, &token)
        });
        Some(Self { runs: start..runs.len(), prefix, task, _cancels_on_drop: cancel.drop_guard() })
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// Waits for the merged run, unless `abandon` comes first.
    pub fn join(self, abandon: &CancellationToken) -> Result<Run> {
        Handle::current().block_on(abandon.run_until_cancelled(self.task)).ok_or_else(Error::abandoned)??
    }
}
