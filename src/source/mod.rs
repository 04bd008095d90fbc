//! Where records come from. A [`Source`] decides when a batch is due and what it reads, and hands that to the batch
//! loop as a [`BatchInput`]. A new kind of source is a folder here, its type in `definition`, and one line in [`open`].

mod chunks;
mod files;
mod input;
pub mod kafka;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::ArrayRef;
use async_trait::async_trait;

pub use self::chunks::{ChunkReceiver, ChunkSender, ReadErrors, ReadLimits};
pub use self::files::{PathColumns, file_names, folder_columns, glob_matcher, split_pattern};
pub use self::input::{
    BatchInput, DecodedChunk, FirstArrival, Handling, ProcessedSplits, SourceProgress, Split, SplitResult, SplitResults,
};
use crate::checkpoint::{Checkpoint, Ledger};
use crate::definition::{self, Definition};
use crate::error::{Error, Result};
use crate::format::{FolderColumn, Originals};
use crate::record::StreamProgress;
use crate::run::RunContext;
use crate::schema::Column;
use crate::spark;
use crate::storage::{Allowlist, Location, Storage};

/// An input may borrow its source, so a source has one batch in flight at a time.
pub type Input<'a> = Box<dyn BatchInput + 'a>;

#[async_trait]
pub trait Source: Send + Sync {
    /// The text by which a checkpoint knows this source.
    fn name(&self) -> String;

    /// Whether the stored progress holds for this source: it is the same one, or the definition says that it has moved.
    fn continues(&self, stored: &StreamProgress) -> bool;

    /// Whether another stream reads some of the same records.
    fn overlaps(&self, other: &StreamProgress) -> bool;

    fn metadata(&self) -> Arc<dyn RecordMetadata>;

    /// Waits until the trigger says that a batch is due. Gives `None` when the run is over or has been stopped.
    async fn next<'a>(&'a mut self, context: SourceContext<'_>) -> Result<Option<Input<'a>>>;

    /// Gives everything that the source holds, for a rebuild. It fails if something that was loaded is gone.
    async fn all<'a>(&'a mut self, loaded: &Loaded, context: SourceContext<'_>) -> Result<Input<'a>>;

    /// Gives a small part of the source for a dry run, whatever has been loaded.
    async fn sample<'a>(&'a mut self, size: SampleSize, context: SourceContext<'_>) -> Result<Input<'a>>;

    /// Gives an input without rows, whose progress is that of a Spark job.
    async fn adopt<'a>(&'a mut self, done: spark::Progress, context: SourceContext<'_>) -> Result<Input<'a>>;
}

/// What a source knows about a record beside its bytes. It also serves records that are replayed from the quarantine.
pub trait RecordMetadata: Send + Sync {
    fn addressing(&self) -> Addressing;

    /// The columns that `metadata: true` adds, or none.
    fn columns(&self) -> Vec<Column>;

    /// The values of those columns for some records of a chunk. `now` is in microseconds since the epoch.
    fn values(&self, split: &str, originals: &Originals, origins: &[u32], now: i64) -> Vec<ArrayRef>;

    /// The columns that a split's name gives to its records, or `None` if records stand alone, as messages do.
    fn folder_columns(&self, split: &str) -> Option<Vec<FolderColumn>>;

    /// Whether a record that was quarantined in `batch` still belongs to its split.
    fn is_current(&self, split: &str, batch: u64, ledger: &Ledger) -> bool;
}

/// What the number of a record within its split means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addressing {
    Line,
    /// An offset names one record for ever, whichever batch reads it.
    Offset,
}

/// What a source may consult as it prepares an input.
#[derive(Clone, Copy)]
pub struct SourceContext<'a> {
    pub checkpoint: &'a Checkpoint,
    pub run: RunContext<'a>,
    pub health: &'a Health,
    /// The stream's columns are known, so a batch need not infer them first.
    pub has_columns: bool,
}

/// How far a run has got since it last opened its stream, which decides whether an error is worth another try.
#[derive(Default)]
pub struct Health {
    has_source_answered: AtomicBool,
    has_worked: AtomicBool,
}

impl Health {
    pub fn has_source_answered(&self) -> bool {
        self.has_source_answered.load(Relaxed)
    }

    /// Whether the run has committed a batch or found nothing to do, so that any earlier trouble is over.
    pub fn has_worked(&self) -> bool {
        self.has_worked.load(Relaxed)
    }

    pub fn note_work(&self) {
        self.has_worked.store(true, Relaxed);
    }
}

impl SourceContext<'_> {
    /// A source calls this whenever it has learned how much is waiting.
    fn note_answer(self, is_caught_up: bool) {
        if is_caught_up {
            self.health.note_work();
        }
        if !self.health.has_source_answered.swap(true, Relaxed) {
            self.run.observer.running();
        }
    }
}

/// What a stream had loaded before a rebuild.
pub struct Loaded {
    pub progress: StreamProgress,
    pub ledger: Ledger,
    /// The rebuild must fail if it would leave out any row of a file that has not been unloaded.
    pub keeps_all_rows: bool,
}

/// How much a dry run reads.
#[derive(Clone, Copy)]
pub struct SampleSize {
    pub files: usize,
    pub chunks_per_file: u64,
    /// Inference may read more of each file than the run itself does.
    pub inferred_chunks_per_file: u64,
    /// How many rows of the result are kept to be shown.
    pub rows_kept: usize,
}

pub struct SourceSetup<'a> {
    pub definition: &'a Definition,
    pub storage: &'a Storage,
    pub allowlist: Option<Arc<Allowlist>>,
    /// The folders that the stream writes, which are never its input.
    pub own_folders: &'a [Location],
    pub stored: Option<&'a StreamProgress>,
    /// If set, this stands in for the Kafka brokers that the definition names.
    pub cluster: Option<Arc<dyn kafka::Cluster>>,
}

pub async fn open(setup: SourceSetup<'_>) -> Result<Box<dyn Source>> {
    Ok(match &setup.definition.source {
        definition::Source::Files(options) => Box::new(files::FileSource::open(options, &setup).await?),
        definition::Source::Kafka(options) => Box::new(kafka::KafkaSource::open(options, &setup)?),
    })
}

pub fn cannot_rebuild(cause: impl std::fmt::Display) -> Error {
    Error::conflict(format!("cannot rebuild, and nothing was changed: {cause}"))
}
