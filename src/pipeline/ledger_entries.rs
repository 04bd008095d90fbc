//! What the ledger is to say of the files that a stream has met.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::Stream;
use super::process::Processed;
use super::scan::Fate;
use crate::definition::CleanSource;
use crate::record::{Counts, Departure, FileEntry, FileStatus, FileVersion, RecordSample};
use crate::source::files::Change;

/// Changes to the ledger that come with no rows. The next record takes them along.
#[derive(Default)]
pub struct Amendments {
    entries: BTreeMap<String, FileEntry>,
    /// One of them is worth a record of its own. A file that was only touched is not.
    pub is_record_due: bool,
}

impl Amendments {
    pub fn entries(&self) -> impl Iterator<Item = FileEntry> {
        self.entries.values().cloned()
    }
}

impl Stream {
    pub(super) fn amend(&mut self, entry: FileEntry, is_record_due: bool) {
        self.checkpoint.ledger().enter(&entry);
        self.amendments.entries.insert(entry.version.path.clone(), entry);
        self.amendments.is_record_due |= is_record_due;
    }

    /// The entries of a batch's files, and of the paths from which they were renamed.
    pub(super) fn entries(&self, files: &[FileVersion], processed: &Processed) -> Vec<FileEntry> {
        let mut entries = IndexMap::<&str, FileEntry>::new();
        for predecessor in processed.fates.values().filter_map(Fate::predecessor) {
            let Some(known) = self.checkpoint.ledger().get(&predecessor.path) else { continue };
            let entry = entries.entry(&predecessor.path).or_insert(known);
            entry.give_up_version(&predecessor.consumed.content);
            if self.definition.replaces_files() && predecessor.is_only_version {
                (entry.batch, entry.earlier) = (self.checkpoint.next_batch(), Vec::new());
            }
        }
        for (file, fate) in processed.fates.iter().filter(|(_, fate)| !matches!(fate, Fate::Deferred)) {
            let version = &files[*file];
            let tally = &processed.tally;
            let mut entry = entries.swap_remove(version.path.as_str()).unwrap_or_else(|| self.known_entry(version));
            entry.counts += tally.files.get(file).copied().unwrap_or_default();
            let sample = Some(tally.samples.of_file(*file)).filter(|_| !processed.is_adopted);
            self.note_fate(&mut entry, version, fate, sample);
            entries.insert(&version.path, entry);
        }
        entries.into_values().collect()
    }

    pub(super) fn known_entry(&self, version: &FileVersion) -> FileEntry {
        self.checkpoint.ledger().get(&version.path).unwrap_or_else(|| FileEntry {
            version: version.clone(),
            status: FileStatus::Loaded,
            error: None,
            failed_under: None,
            batch: self.checkpoint.next_batch(),
            counts: Counts::default(),
            consumed: None,
            sample: None,
            earlier: Vec::new(),
            departure: None,
        })
    }

    /// `sample` is of the records that this batch has read from the file.
    fn note_fate(&self, entry: &mut FileEntry, version: &FileVersion, fate: &Fate, sample: Option<RecordSample>) {
        entry.version = version.clone();
        if matches!(fate, Fate::Touched) && entry.status != FileStatus::Failed {
            return;
        }
        (entry.status, entry.error, entry.failed_under) = (FileStatus::Loaded, None, None);
        entry.batch = self.checkpoint.next_batch();
        if let Some(predecessor) = fate.predecessor() {
            entry.retire_version();
            (entry.consumed, entry.sample) = (Some(predecessor.consumed), predecessor.sample.clone());
        }
        match fate {
            Fate::Read { consumed, change: Change::Grown(_), .. } => {
                entry.consumed = *consumed;
                entry.sample = entry.sample.take().zip(sample).map(|(earlier, later)| earlier.followed_by(&later));
            }
            Fate::Read { consumed, .. } => {
                entry.retire_version();
                // Under `replace` the rows of earlier versions are gone, and a snapshot never repeats them.
                if self.definition.replaces_files() || self.definition.is_snapshot() {
                    entry.earlier.clear();
                }
                (entry.consumed, entry.sample) = (*consumed, sample);
            }
            Fate::Skipped { reason, consumed } => {
                (entry.status, entry.error) = (FileStatus::Skipped, Some(reason.clone()));
                if consumed.is_some() && entry.consumed.is_none() && *consumed == self.known_entry(version).consumed {
                    // The file was taken for a rewrite, but a later file of the batch proved to be its old version.
                    entry.version.tag.clear();
                } else if consumed.is_some() {
                    entry.consumed = *consumed;
                    entry.departure.take_if(|departure| *departure == Departure::Renamed);
                }
            }
            Fate::Failed(cause) => {
                (entry.status, entry.error) = (FileStatus::Failed, Some(cause.clone()));
                entry.failed_under = Some(self.definition.fingerprint());
            }
            Fate::Touched | Fate::Renamed(_) | Fate::Deferred => {}
        }
        if entry.status == FileStatus::Loaded {
            let cleans = self.definition.files().is_some_and(|files| files.clean_source != CleanSource::Off);
            entry.departure = (cleans && !version.is_prefix()).then_some(Departure::Cleaned);
        }
    }

    /// A failed file that has left the source is no longer a failure. It is tried again if it comes back.
    pub(super) fn clear_failure(&mut self, gone: &FileVersion) {
        let mut entry = self.known_entry(gone);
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
        (entry.failed_under, entry.version.tag) = (None, String::new());
        self.amend(entry, true);
    }
}
