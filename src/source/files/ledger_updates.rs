//! What the ledger is to say of the files that a stream has met.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::SourceFolder;
use super::batch::{FileBatch, FileResult, FileResults};
use super::change::Change;
use super::sampling::SamplingQueue;
use crate::checkpoint::Ledger;
use crate::definition::{CleanSource, OnChange};
use crate::record::{Counts, Departure, FileEntry, FileStatus, FileVersion, RecordSample};

pub struct LedgerUpdates {
    cleans_source: bool,
    replaces_files: bool,
    is_snapshot: bool,
    /// A file that has failed is tried again under a definition with any other fingerprint.
    pub fingerprint: u64,
    /// These changes came without rows. They are already in the ledger in memory, and the next record stores them.
    amendments: BTreeMap<String, FileEntry>,
    /// One of the amendments is worth a record of its own. A file that was only touched is not.
    pub is_record_due: bool,
    pub unsampled: SamplingQueue,
}

impl LedgerUpdates {
    pub fn new(SourceFolder { options, replaces_table, .. }: &SourceFolder, fingerprint: u64) -> Self {
        Self {
            cleans_source: options.clean_source != CleanSource::Off,
            replaces_files: options.on_change == Some(OnChange::Replace),
            is_snapshot: *replaces_table,
            fingerprint,
            amendments: BTreeMap::new(),
            is_record_due: false,
            unsampled: SamplingQueue::default(),
        }
    }

    pub fn amend(&mut self, ledger: &Ledger, entry: FileEntry, is_record_due: bool) {
        ledger.enter(&entry);
        self.amendments.insert(entry.version.path.clone(), entry);
        self.is_record_due |= is_record_due;
    }

    /// Takes the amendments for a record. If that record is not committed, the stream is opened again without them.
    pub fn take_amendments(&mut self) -> Vec<FileEntry> {
        self.is_record_due = false;
        std::mem::take(&mut self.amendments).into_values().collect()
    }

    /// A failed file that has left the source is no longer a failure. It is tried again if it comes back.
    pub fn clear_failure(&mut self, ledger: &Ledger, gone: &FileVersion) {
        let Some(mut entry) = ledger.get(&gone.path) else { return };
        if entry.status != FileStatus::Failed || entry.version != *gone {
            return;
        }
        (entry.status, entry.error) = match entry.consumed {
            Some(_) => (FileStatus::Loaded, None),
            None => (
                FileStatus::Skipped,
                Some(format!("has left the source; it had failed: {}", entry.error.unwrap_or_default())),
            ),
        };
        entry.failed_under = None;
        entry.version.tag.clear();
        self.amend(ledger, entry, true);
    }

    /// The entries of a batch's files, and of the paths from which they were renamed.
    pub fn entries(
        &self,
        batch: &FileBatch,
        number: u64,
        results: &FileResults,
        counts: &BTreeMap<usize, Counts>,
    ) -> Vec<FileEntry> {
        let mut entries = IndexMap::<&str, FileEntry>::new();
        for predecessor in results.values().filter_map(FileResult::predecessor) {
            let Some(known) = batch.ledger.get(&predecessor.path) else { continue };
            let entry = entries.entry(&predecessor.path).or_insert(known);
            entry.give_up_version(&predecessor.consumed.content);
            if self.replaces_files && predecessor.is_only_version {
                entry.batch = number;
                entry.earlier.clear();
            }
        }
        for (&file, result) in results {
            let version = &batch.files[file];
            let known = batch.ledger.get(&version.path);
            let mut entry =
                entries.swap_remove(version.path.as_str()).or(known.clone()).unwrap_or_else(|| blank_entry(version));
            if entry.status == FileStatus::Unloaded && !matches!(result, FileResult::Touched) {
                entry = blank_entry(version);
            }
            if entry.counts.rows_read == 0 {
                entry.first_batch = number;
            }
            entry.version = version.clone();
            entry.counts += counts.get(&file).copied().unwrap_or_default();
            if !matches!(result, FileResult::Touched) || entry.status == FileStatus::Failed {
                entry.batch = number;
                self.apply(&mut entry, result, batch.sample_of(file), known);
            }
            entries.insert(&version.path, entry);
        }
        entries.into_values().collect()
    }

    /// `sample` is of the records that this batch has read from the file, and `known` is its entry before the batch.
    fn apply(&self, entry: &mut FileEntry, result: &FileResult, sample: RecordSample, known: Option<FileEntry>) {
        entry.status = FileStatus::Loaded;
        entry.error = None;
        entry.failed_under = None;
        if let Some(predecessor) = result.predecessor() {
            entry.retire_version();
            entry.consumed = Some(predecessor.consumed);
            entry.sample.clone_from(&predecessor.sample);
        }
        match result {
            FileResult::Read { consumed, change: Change::Grown(_), .. } => {
                entry.consumed = *consumed;
                entry.sample = entry.sample.take().map(|earlier| earlier.followed_by(&sample));
            }
            FileResult::Read { consumed, .. } => {
                entry.retire_version();
                // Under `replace` the rows of earlier versions are gone, and a snapshot never repeats them.
                if self.replaces_files || self.is_snapshot {
                    entry.earlier.clear();
                }
                entry.consumed = *consumed;
                entry.sample = Some(sample);
            }
            FileResult::Skipped { reason, consumed } => {
                entry.status = FileStatus::Skipped;
                entry.error = Some(reason.clone());
                if consumed.is_some() && entry.consumed.is_none() && *consumed == known.and_then(|known| known.consumed)
                {
                    // The file was taken for a rewrite, but a later file of the batch proved to be its old version.
                    // Without its tag it is judged again.
                    entry.version.tag.clear();
                } else if consumed.is_some() {
                    entry.consumed = *consumed;
                    entry.departure.take_if(|departure| *departure == Departure::Renamed);
                }
            }
            FileResult::Failed(cause) => {
                entry.status = FileStatus::Failed;
                entry.error = Some(cause.clone());
                entry.failed_under = Some(self.fingerprint);
            }
            FileResult::Touched | FileResult::Renamed(_) | FileResult::Deferred => {}
        }
        if entry.status == FileStatus::Loaded {
            entry.departure = (self.cleans_source && !entry.version.is_prefix()).then_some(Departure::Cleaned);
        }
    }
}

pub fn blank_entry(version: &FileVersion) -> FileEntry {
    FileEntry {
        version: version.clone(),
        status: FileStatus::Loaded,
        error: None,
        failed_under: None,
        batch: 0,
        first_batch: 0,
        counts: Counts::default(),
        consumed: None,
        sample: None,
        earlier: Vec::new(),
        departure: None,
    }
}
