//! Samples the records of files that are loaded and have no sample: those of format 2, and those that were adopted.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::batch::{FileBatch, FileResult, read_through_batch};
use super::{LedgerUpdates, SourceFolder};
use crate::checkpoint::Ledger;
use crate::error::Result;
use crate::record::{Consumed, FileEntry, FileStatus, FileVersion, RecordSample, StreamProgress};
use crate::source::{BatchInput, Handling, ProcessedSplits, SourceContext, SourceProgress};

/// A turn is short, so that a new file does not wait long for it.
const BYTES_PER_TURN: u64 = 256 << 20;
const FILES_PER_TURN: usize = 1000;
/// Later listings find the files for which the queue had no room.
const MAX_QUEUED: usize = 20_000;

/// The files that wait to be sampled, by path. Clones share them.
#[derive(Clone, Default)]
pub struct SamplingQueue(Arc<Mutex<BTreeMap<String, FileVersion>>>);

impl SamplingQueue {
    /// Queues the file if it is loaded to its end, and has no sample.
    pub fn note(&self, entry: FileEntry) {
        let is_all_loaded = entry.consumed.is_some_and(|consumed| consumed.content.bytes == entry.version.size);
        if entry.sample.is_none()
            && is_all_loaded
            && !matches!(entry.status, FileStatus::Failed | FileStatus::Unloaded)
            && self.0.lock().len() < MAX_QUEUED
        {
            self.0.lock().insert(entry.version.path.clone(), entry.version);
        }
    }

    pub fn take_turn(&self) -> Vec<FileVersion> {
        let mut queued = self.0.lock();
        let mut files = Vec::new();
        let mut bytes = 0;
        while bytes < BYTES_PER_TURN
            && files.len() < FILES_PER_TURN
            && let Some((_, file)) = queued.pop_first()
        {
            bytes += file.size;
            files.push(file);
        }
        files
    }
}

/// An input that loads nothing: its files are decoded only for their samples.
pub struct UnsampledFiles<'a> {
    batch: FileBatch<'a>,
    ledger: Ledger,
    updates: &'a mut LedgerUpdates,
}

impl<'a> UnsampledFiles<'a> {
    pub fn new(
        folder: &'a SourceFolder,
        files: Vec<FileVersion>,
        updates: &'a mut LedgerUpdates,
        context: SourceContext,
    ) -> Self {
        // With an empty ledger, the batch reads each file whole.
        Self {
            batch: FileBatch::new(folder, Ledger::default(), files),
            ledger: context.checkpoint.ledger().clone(),
            updates,
        }
    }
}

impl BatchInput for UnsampledFiles<'_> {
    read_through_batch!();

    fn handling(&self) -> Handling {
        Handling::Decode
    }

    fn finish(&mut self, done: ProcessedSplits, _: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        for (file, result) in self.batch.results(done.results) {
            let version = &self.batch.files[file];
            let Some(mut entry) = self.ledger.get(&version.path) else { continue };
            let Some(loaded) = entry.consumed else { continue };
            match result {
                _ if entry.version != *version || entry.sample.is_some() => continue,
                FileResult::Read { consumed: Some(read), .. } if read.content == loaded.content => {
                    entry.consumed = Some(Consumed { head: read.head, ..loaded });
                    entry.sample = Some(self.batch.sample_of(file));
                }
                // An empty sample keeps a file that today's definition cannot read, or skips, from being tried for ever.
                FileResult::Read { .. } | FileResult::Failed(_) | FileResult::Skipped { .. } => {
                    entry.sample = Some(RecordSample { count: entry.counts.rows_read, records: Vec::new() })
                }
                _ => continue,
            }
            self.updates.amend(&self.ledger, entry, true);
        }
        if !self.updates.is_record_due {
            return Ok(None);
        }
        Ok(Some(SourceProgress { ledger_entries: self.updates.take_amendments(), ..SourceProgress::default() }))
    }
}
