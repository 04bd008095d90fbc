//! A stream's progress: a log of batch records, and snapshots that stand for its start.

mod ledger;

use std::collections::VecDeque;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::ledger::Ledger;
use crate::error::{Error, Result};
use crate::record::{FORMAT, Position, Record, Summary};
use crate::storage::{Created, Folder};

const BATCHES_PER_SNAPSHOT: u64 = 100;
const SUMMARIES_KEPT: usize = 1000;

pub struct Checkpoint {
    pub folder: Folder,
    known: Snapshot,
    /// The batch of the newest stored snapshot.
    covered: Option<u64>,
}

/// Everything that the records up to `last` say.
#[derive(Default, Serialize, Deserialize)]
struct Snapshot {
    format: u32,
    last: Option<Record>,
    history: VecDeque<Summary>,
    ledger: Ledger,
}

impl Checkpoint {
    /// Only reads. A folder that is not there is an empty checkpoint.
    pub async fn open(folder: Folder) -> Result<Self> {
        loop {
            let covered = newest(&folder, "snapshots").await?;
            let mut checkpoint = Self { folder: folder.clone(), known: Snapshot::default(), covered };
            let is_whole = checkpoint.read().await?;
            // A newer snapshot lets its writer delete what we were reading.
            if newest(&folder, "snapshots").await? != covered {
                continue;
            }
            if !is_whole {
                return Err(Error::fatal(format!(
                    "the checkpoint {} lacks batch {}; restore it from a backup, or load into a new table",
                    folder.location,
                    checkpoint.next_batch()
                )));
            }
            return Ok(checkpoint);
        }
    }

    /// Returns false if there is a gap.
    async fn read(&mut self) -> Result<bool> {
        let listed = newest(&self.folder, "log").await?;
        if let Some(batch) = self.covered {
            let name = snapshot_name(batch);
            let Some(packed) = self.folder.read(&name).await? else { return Ok(false) };
            let json = zstd::decode_all(&packed[..]).map_err(|cause| self.damaged(&name, &cause))?;
            self.known = self.decode(&name, &json)?;
        }
        while let Some(json) = self.folder.read(&record_name(self.next_batch())).await? {
            let name = record_name(self.next_batch());
            let record: Record = self.decode(&name, &json)?;
            if record.summary.batch != self.next_batch() {
                return Err(self.damaged(&name, &"it holds another batch"));
            }
            self.apply(record);
        }
        Ok(listed.is_none_or(|batch| batch < self.next_batch()))
    }

    fn decode<T: DeserializeOwned>(&self, name: &str, json: &[u8]) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } = serde_json::from_slice(json).map_err(|cause| self.damaged(name, &cause))?;
        if format > FORMAT {
            return Err(Error::fatal(format!(
                "the checkpoint {} has format {format}, and this release reads up to {FORMAT}; upgrade Alluvium",
                self.folder.location
            )));
        }
        serde_json::from_slice(json).map_err(|cause| self.damaged(name, &cause))
    }

    fn damaged(&self, name: &str, cause: &dyn std::fmt::Display) -> Error {
        Error::fatal(format!("{}/{name} is damaged ({cause}); restore it from a backup", self.folder.location))
    }

    fn apply(&mut self, record: Record) {
        let known = &mut self.known;
        record.files.iter().for_each(|entry| known.ledger.enter(entry.clone()));
        if known.history.len() == SUMMARIES_KEPT {
            known.history.pop_front();
        }
        known.history.push_back(record.summary.clone());
        known.last = Some(record);
    }

    pub fn last(&self) -> Option<&Record> {
        self.known.last.as_ref()
    }

    pub fn position(&self) -> Option<&Position> {
        self.last().map(|record| &record.position)
    }

    pub fn next_batch(&self) -> u64 {
        self.last().map_or(0, |record| record.summary.batch + 1)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.known.ledger
    }

    pub fn ledger_mut(&mut self) -> &mut Ledger {
        &mut self.known.ledger
    }

    /// The most recent batches, oldest first.
    pub fn history(&self) -> &VecDeque<Summary> {
        &self.known.history
    }

    /// Whether another writer has gone on since this was read.
    pub async fn is_outdated(&self) -> Result<bool> {
        Ok(self.folder.head(&record_name(self.next_batch())).await?.is_some()
            || newest(&self.folder, "snapshots").await? >= Some(self.next_batch()))
    }

    /// Makes the last record durable before anything is built on it: its writer may have died too soon.
    pub async fn secure(&self) -> Result<()> {
        if self.covered < self.next_batch().checked_sub(1) { self.folder.sync("log").await } else { Ok(()) }
    }

    /// The commit point. After `Taken`, act on nothing and open the checkpoint again.
    pub async fn commit(&mut self, record: Record) -> Result<Created> {
        let batch = record.summary.batch;
        if let Some(previous) = batch.checked_sub(1)
            && self.folder.head(&record_name(previous)).await?.is_none()
            && newest(&self.folder, "snapshots").await? < Some(previous)
        {
            // The checkpoint was deleted under us; opening it again says what to do.
            return Ok(Created::Taken);
        }
        let created = self.folder.create(&record_name(batch), serde_json::to_vec(&record)?.into()).await?;
        // The name may have been free only because a snapshot covers it.
        if created == Created::Taken || newest(&self.folder, "snapshots").await? >= Some(batch) {
            return Ok(Created::Taken);
        }
        self.apply(record);
        Ok(Created::Ours)
    }

    /// Now and then, stores a snapshot and deletes what it covers. Call it once the last record is published.
    pub async fn compact(&mut self) -> Result<()> {
        if self.next_batch() < self.covered.map_or(0, |batch| batch + 1) + BATCHES_PER_SNAPSHOT {
            return Ok(());
        }
        let batch = self.next_batch() - 1;
        self.known.format = FORMAT;
        let json = serde_json::to_vec(&self.known)?;
        let packed = zstd::encode_all(&json[..], 1).map_err(Error::fatal)?;
        self.folder.write(&snapshot_name(batch), packed.into()).await?;
        self.covered = Some(batch);
        for subfolder in ["log", "snapshots"] {
            for name in self.folder.names(subfolder).await? {
                if batch_of(&name).is_some_and(|other| other < batch) {
                    self.folder.delete(&format!("{subfolder}/{name}")).await?;
                }
            }
        }
        Ok(())
    }
}

async fn newest(folder: &Folder, subfolder: &str) -> Result<Option<u64>> {
    Ok(folder.names(subfolder).await?.iter().filter_map(|name| batch_of(name)).max())
}

fn batch_of(name: &str) -> Option<u64> {
    name.trim_end_matches(".zst").strip_suffix(".json")?.parse().ok()
}

fn record_name(batch: u64) -> String {
    format!("log/{batch:020}.json")
}

fn snapshot_name(batch: u64) -> String {
    format!("snapshots/{batch:020}.json.zst")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{Location, Storage};

    fn record(batch: u64, nonce: &str) -> Record {
        let summary = Summary { batch, ..Summary::default() };
        let (definition, position, files, writes, moves, dispatches) = Default::default();
        Record { format: FORMAT, nonce: nonce.into(), definition, summary, files, writes, moves, dispatches, position }
    }

    async fn open(path: &std::path::Path) -> Result<Checkpoint> {
        Checkpoint::open(Storage::default().folder(Location::Local(path.into()), None)?).await
    }

    #[tokio::test]
    async fn a_paused_writer_loses_even_when_its_record_name_is_free_again() {
        let folder = tempfile::tempdir().unwrap();
        let (mut paused, mut active) = (open(folder.path()).await.unwrap(), open(folder.path()).await.unwrap());
        for batch in 0..BATCHES_PER_SNAPSHOT + 2 {
            assert_eq!(active.commit(record(batch, "active")).await.unwrap(), Created::Ours);
            active.compact().await.unwrap();
        }
        assert!(!folder.path().join(record_name(0)).exists());
        assert_eq!(paused.commit(record(0, "paused")).await.unwrap(), Created::Taken);
        let recovered = open(folder.path()).await.unwrap();
        assert_eq!(recovered.next_batch(), BATCHES_PER_SNAPSHOT + 2);
        assert_eq!(recovered.history().len() as u64, BATCHES_PER_SNAPSHOT + 2);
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
