//! The checkpoint stores a stream's progress: a log with one record for each batch, and snapshots that replace the
//! older part of that log.

mod hold;
mod ledger;
mod packed;
mod seal;
mod snapshot;
mod versions;

use std::collections::VecDeque;
use std::sync::Arc;

pub use self::hold::Hold;
pub use self::ledger::Ledger;
use self::seal::{damaged, seal, unseal};
pub use self::snapshot::Snapshot;
use crate::error::{Error, Result};
use crate::record::{CommitRecord, StreamProgress, Summary};
use crate::safeguard::{Safeguard, scaled};
use crate::storage::{Created, Folder};

/// A snapshot is due after this many batches or `FILES_PER_SNAPSHOT` files, whichever comes first. The two limits bound
/// how much JSON a restart has to read.
const BATCHES_PER_SNAPSHOT: u64 = scaled(100, 3);
const FILES_PER_SNAPSHOT: usize = 5000;
const SUMMARIES_KEPT: usize = 1000;

pub struct Checkpoint {
    pub folder: Folder,
    last: Option<Arc<CommitRecord>>,
    history: VecDeque<Summary>,
    ledger: Ledger,
    /// How many batches, and how many files in those batches, were committed since the newest snapshot.
    uncovered: (u64, usize),
    /// Whether a [`Hold`] was in force when the snapshots were last listed, as they are on opening and at each commit.
    pub is_held: bool,
}

impl Checkpoint {
    /// Reads the checkpoint without writing anything. A folder that does not exist is an empty checkpoint.
    pub async fn open(folder: Folder) -> Result<Self> {
        loop {
            let covered = newest(&folder, "snapshots").await?;
            let (last, history, ledger, uncovered) = Default::default();
            let mut checkpoint = Self { folder: folder.clone(), last, history, ledger, uncovered, is_held: false };
            let is_whole = checkpoint.read(covered).await?;
            // If a newer snapshot has appeared, its writer may have deleted what we were reading, so start again.
            if checkpoint.list_snapshots().await? != covered && Safeguard::ListAfterRecovery.holds() {
                continue;
            }
            if !is_whole {
                let part = match covered {
                    Some(batch) if checkpoint.last.is_none() => {
                        format!("a page in ledger/ that the snapshot of batch {batch} names")
                    }
                    _ => format!("batch {}", checkpoint.next_batch()),
                };
                return Err(Error::fatal(format!(
                    "the checkpoint {} lacks {part}; restore it from a backup, or load into a new table and checkpoint",
                    folder.location
                )));
            }
            return Ok(checkpoint);
        }
    }

    /// Reads the snapshot and the records after it. Returns false if any part of them is missing.
    async fn read(&mut self, snapshot: Option<u64>) -> Result<bool> {
        let listed = newest(&self.folder, "log").await?;
        if let Some(batch) = snapshot
            && !self.read_snapshot(batch).await?
        {
            return Ok(false);
        }
        while let Some(json) = self.folder.read(&record_name(self.next_batch())).await? {
            let name = record_name(self.next_batch());
            let record: CommitRecord = unseal(&self.folder, &name, &json)?;
            if record.summary.batch != self.next_batch() {
                return Err(damaged(&self.folder, &name, "it holds another batch"));
            }
            self.apply(record);
        }
        Ok(listed.is_none_or(|batch| batch < self.next_batch()))
    }

    fn apply(&mut self, record: CommitRecord) {
        if record.starts_over {
            self.ledger.clear();
        } else if self.progress().is_some_and(|position| position.ledger_epoch != record.progress.ledger_epoch) {
            self.ledger.repack();
        }
        record.files.iter().for_each(|entry| self.ledger.enter(entry));
        if self.history.len() == SUMMARIES_KEPT {
            self.history.pop_front();
        }
        self.history.push_back(record.summary.clone());
        self.uncovered = (self.uncovered.0 + 1, self.uncovered.1 + record.files.len());
        self.last = Some(Arc::new(record));
    }

    pub fn last(&self) -> Option<&Arc<CommitRecord>> {
        self.last.as_ref()
    }

    pub fn progress(&self) -> Option<&StreamProgress> {
        self.last().map(|record| &record.progress)
    }

    pub fn next_batch(&self) -> u64 {
        self.last().map_or(0, |record| record.summary.batch + 1)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Returns the summaries of the most recent batches, oldest first.
    pub fn history(&self) -> &VecDeque<Summary> {
        &self.history
    }

    /// Whether another writer has committed a batch that this copy of the checkpoint does not have.
    pub async fn is_outdated(&self) -> Result<bool> {
        Ok(self.folder.head(&record_name(self.next_batch())).await?.is_some()
            || newest(&self.folder, "snapshots").await? >= Some(self.next_batch()))
    }

    /// Makes the last record durable before anything is built on it, since its writer may have died before syncing.
    pub async fn secure(&self) -> Result<()> {
        if self.uncovered.0 > 0 { self.folder.sync("log").await } else { Ok(()) }
    }

    /// Creates the batch's record, which is the stream's only commit point. If this returns `Taken`, the caller must
    /// not act on the batch, and must open the checkpoint again.
    pub async fn commit(&mut self, record: CommitRecord) -> Result<Created> {
        let batch = record.summary.batch;
        if let Some(previous) = batch.checked_sub(1)
            && self.folder.head(&record_name(previous)).await?.is_none()
            && newest(&self.folder, "snapshots").await? < Some(previous)
        {
            // The checkpoint was deleted while the stream ran. Opening it again tells the user what to do.
            return Ok(Created::Taken);
        }
        let name = record_name(batch);
        let json = seal(&record)?.into();
        let created = self.folder.create(&name, json).await?;
        // The record's name may have been free only because a snapshot covers this batch and the real
        // record was deleted.
        if created == Created::Taken
            || (self.list_snapshots().await? >= Some(batch) && Safeguard::ListAfterCommit.holds())
        {
            return Ok(Created::Taken);
        }
        self.apply(record);
        Ok(Created::Ours)
    }

    /// Returns the batch of the newest snapshot, and updates `is_held` from the same listing.
    pub async fn list_snapshots(&mut self) -> Result<Option<u64>> {
        let names = self.folder.names("snapshots").await?;
        self.is_held = names.iter().any(|name| hold::is_in_force(name));
        Ok(names.iter().filter_map(|name| batch_of(name)).max())
    }

    /// Forgets everything that was loaded, in memory only. The next record must have `starts_over` set.
    pub fn start_over(&mut self) {
        self.ledger = Ledger::default();
        let ledger_epoch = self.next_batch();
        if let Some(position) = self.last.as_mut().map(|last| &mut Arc::make_mut(last).progress) {
            let StreamProgress { checkpoint_id, tables, first_start, last_delivery, .. } = std::mem::take(position);
            *position = StreamProgress {
                checkpoint_id,
                tables,
                ledger_epoch,
                first_start,
                last_delivery,
                ..StreamProgress::default()
            };
        }
    }

    /// Returns a snapshot for the caller to store, if enough has been committed since the last one.
    pub fn snapshot_if_due(&mut self) -> Option<Snapshot> {
        let (batches, files) = self.uncovered;
        if batches < BATCHES_PER_SNAPSHOT && files < FILES_PER_SNAPSHOT {
            return None;
        }
        let last = self.last.clone()?;
        self.uncovered = (0, 0);
        Some(Snapshot { last, history: self.history.clone(), pages: self.ledger.pages(), files: self.ledger.count() })
    }
}

async fn newest(folder: &Folder, subfolder: &str) -> Result<Option<u64>> {
    Ok(folder.names(subfolder).await?.iter().filter_map(|name| batch_of(name)).max())
}

/// Parses the batch number with which the names of a checkpoint's files begin.
pub fn batch_of(name: &str) -> Option<u64> {
    name.get(..20)?.parse().ok()
}

fn record_name(batch: u64) -> String {
    format!("log/{batch:020}.json")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::FORMAT;
    use crate::storage::{Location, Storage};

    fn record(batch: u64, nonce: &str) -> CommitRecord {
        let summary = Summary { batch, ..Summary::default() };
        let (definition, position, files, writes, moves, dispatches) = Default::default();
        CommitRecord {
            format: FORMAT,
            nonce: nonce.into(),
            definition,
            summary,
            files,
            writes,
            moves,
            dispatches,
            progress: position,
            starts_over: false,
        }
    }

    async fn open(path: &std::path::Path) -> Result<Checkpoint> {
        Checkpoint::open(Storage::default().folder(Location::Local(path.into()), None)?).await
    }

    #[tokio::test]
    async fn a_paused_writer_loses_even_when_its_record_name_is_free_again() {
        let folder = tempfile::tempdir().unwrap();
        let mut paused = open(folder.path()).await.unwrap();
        let mut active = open(folder.path()).await.unwrap();
        for batch in 0..BATCHES_PER_SNAPSHOT + 2 {
            assert_eq!(active.commit(record(batch, "active")).await.unwrap(), Created::Ours);
            if let Some(snapshot) = active.snapshot_if_due() {
                snapshot.store(&active.folder).await.unwrap();
            }
        }
        assert!(!folder.path().join(record_name(0)).exists());
        assert_eq!(paused.commit(record(0, "paused")).await.unwrap(), Created::Taken);
        let recovered = open(folder.path()).await.unwrap();
        assert_eq!(recovered.next_batch(), BATCHES_PER_SNAPSHOT + 2);
        assert_eq!(recovered.history().len() as u64, BATCHES_PER_SNAPSHOT + 2);
    }

    #[tokio::test]
    async fn no_changed_byte_of_a_record_is_read_as_progress() {
        let folder = tempfile::tempdir().unwrap();
        open(folder.path()).await.unwrap().commit(record(0, "a")).await.unwrap();
        let path = folder.path().join(record_name(0));
        let whole = std::fs::read(&path).unwrap();
        for (at, bit) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 3)]) {
            let mut changed = whole.clone();
            changed[at] ^= bit;
            std::fs::write(&path, changed).unwrap();
            assert!(open(folder.path()).await.is_err(), "byte {at}");
        }
    }

    #[tokio::test]
    async fn a_gap_or_a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let mut checkpoint = open(folder.path()).await.unwrap();
        for batch in 0..3 {
            checkpoint.commit(record(batch, "a")).await.unwrap();
        }
        let middle = folder.path().join(record_name(1));
        std::fs::remove_file(&middle).unwrap();
        assert!(open(folder.path()).await.err().unwrap().message.contains("lacks batch 1"));
        std::fs::write(&middle, r#"{"format": 999}"#).unwrap();
        assert!(open(folder.path()).await.err().unwrap().message.contains("upgrade Alluvium"));
    }
}
