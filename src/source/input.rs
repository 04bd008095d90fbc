//! The input of one batch, as the batch loop sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ChunkSender;
use crate::error::Result;
use crate::format::{Decoded, Originals, Outcome, ReadError};
use crate::record::{Counts, FileEntry, StreamProgress};
use crate::run::RunContext;
use crate::table::KeyFile;

pub trait BatchInput: Send + Sync {
    fn splits(&self) -> &[Split];

    fn handling(&self) -> Handling {
        Handling::Load
    }

    /// Whether a split that fails can be left out while the others load. A file can, but a Kafka partition cannot.
    fn splits_fail_alone(&self) -> bool;

    /// The splits whose results are known without reading them.
    fn known_results(&self) -> SplitResults {
        SplitResults::new()
    }

    /// Sends the chunks of every split that is not `skipped`, in order. A batch may be read several times, and every
    /// reading must give the same records.
    fn read(&self, skipped: &SplitResults, out: &mut ChunkSender);

    /// Sees each chunk once it is decoded, on a worker's thread. An error fails the chunk's split.
    fn inspect(&self, _chunk: DecodedChunk) -> Result<(), ReadError> {
        Ok(())
    }

    /// The splits that have been read and lack some of their records, each with the cause.
    fn incomplete_splits(&self, _skipped: &SplitResults) -> Vec<(usize, String)> {
        Vec::new()
    }

    /// The names under which earlier rows are taken out, as far as reading has shown, each with the split that takes
    /// them out. The `failed` splits take out none.
    fn withdrawn(&self, _failed: &SplitResults) -> BTreeMap<String, usize> {
        BTreeMap::new()
    }

    /// Forgets what reading has found, so that the input can be processed again. The `failed` splits stay so.
    fn start_again(&mut self, _failed: &SplitResults) {}

    /// What people should be told about the splits.
    fn warnings(&self, _results: &SplitResults) -> Vec<String> {
        Vec::new()
    }

    /// Moves `progress` past this input, and says what else the commit record is to hold. Gives `None` if nothing is
    /// worth a record.
    fn finish(&mut self, done: ProcessedSplits, progress: &mut StreamProgress) -> Result<Option<SourceProgress>>;

    /// Is called once every sink has all that the checkpoint has. `has_committed` is false if `finish` gave `None`.
    fn acknowledge(&mut self, _has_committed: bool, _run: RunContext) {}
}

/// A part of an input that is read in order: a file, a Kafka partition, or a run of quarantined records.
pub struct Split {
    pub name: String,
    /// The size, or a guess at it, from which the number of workers is chosen.
    pub bytes: u64,
    /// This is set if the records come from the quarantine.
    pub first_arrival: Option<FirstArrival>,
}

/// When replayed records were first read, and what they had got past by then.
pub struct FirstArrival {
    pub batch: u64,
    pub quarantined_at: i64,
    /// The signatures of the states in which the records already hold their keys.
    pub claimed: String,
}

/// How far the batch loop takes an input's records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handling {
    /// The records go through the steps to the sinks.
    Load,
    /// The records are only decoded, for `BatchInput::inspect`.
    Decode,
    /// The splits are only read through.
    Skim,
}

#[derive(Clone)]
pub enum SplitResult {
    Read(Arc<Outcome>),
    /// The split holds nothing to load.
    Unread,
    Failed(String),
    /// The split is being written, or has changed since it was listed. A later batch tries it again.
    Deferred,
}

/// Results by the split's place in its input. A split that cannot fail alone needs none.
pub type SplitResults = BTreeMap<usize, SplitResult>;

impl From<ReadError> for SplitResult {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unreadable(cause) => Self::Failed(cause),
            ReadError::Changed | ReadError::NeedsInference | ReadError::Batch(_) => Self::Deferred,
        }
    }
}

#[derive(Clone, Copy)]
pub struct DecodedChunk<'a> {
    pub split: usize,
    /// The chunk's place among all chunks of the batch.
    pub place: u64,
    pub decoded: &'a Decoded,
    pub originals: &'a Originals,
}

/// What processing made of an input.
#[derive(Clone, Copy)]
pub struct ProcessedSplits<'a> {
    pub results: &'a SplitResults,
    /// Where the records of each split went.
    pub counts: &'a BTreeMap<usize, Counts>,
    /// This is false as long as no record has shown a column.
    pub has_columns: bool,
}

impl ProcessedSplits<'_> {
    pub fn total(self) -> Counts {
        self.counts.values().copied().sum()
    }
}

/// What a batch's commit record says about its source.
#[derive(Default)]
pub struct SourceProgress {
    pub ledger_entries: Vec<FileEntry>,
    /// How many files the batch read, how many failed, and how many it dealt with in any way.
    pub files_read: u64,
    pub files_failed: u64,
    pub files_examined: u64,
    pub bytes: u64,
    /// The timestamp of the oldest message, in milliseconds since the epoch.
    pub oldest_message: Option<i64>,
    /// The input is a whole data set, which replaces the tables' rows.
    pub overwrites: bool,
    /// The names of the splits whose earlier rows this batch replaces.
    pub replaced_splits: Vec<String>,
    /// The names of the splits whose records leave the quarantine too.
    pub unloaded_splits: Vec<String>,
    /// The batch takes out all that the stream has loaded.
    pub empties: bool,
    /// When the newest of the input arrived, in microseconds since the epoch.
    pub delivered_at: Option<i64>,
    /// This is set for a replay, and holds the keys of the rows that leave the quarantine.
    pub replayed: Option<KeyFile>,
    /// No batch with rows follows in this run, so work on the state cannot be left to one.
    pub is_last: bool,
}
