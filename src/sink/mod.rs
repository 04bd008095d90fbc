//! Where rows go. A [`Sink`] gives each worker thread a [`SinkWriter`], and then says in the batch's commit record what
//! those have written. A new kind of sink is a module here, its type in `definition`, and one line in `set::build`. One
//! that takes rows as messages needs only a [`MessageClient`].

mod console;
mod delta;
mod files;
mod message;
mod paths;
mod preview;
pub mod quarantine;
mod set;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

pub use self::console::render;
pub use self::delta::TableSink;
use self::message::MessageSink;
pub use self::message::{Answer, Message, MessageClient, RetryPolicy, RowId};
pub use self::paths::{CHECKPOINTS, StreamPaths, default_checkpoint};
pub use self::preview::Preview;
pub use self::set::{CustomSinks, Sinks};
use crate::error::Result;
use crate::record::{CommitRecord, WriteMode};
use crate::table::{Enforcer, Fit, Layout, TableWriter, Written};

#[async_trait]
pub trait Sink: Send + Sync {
    /// Checks that the sink can take rows of this schema.
    fn plan(&self, rows: &SchemaRef, effects: Effects) -> Result<SinkPlan>;

    /// Finds the rows that the sink can never store. Such a row goes to the quarantine, and no sink gets it.
    fn bad_rows(&self, _plan: &SinkPlan, _rows: &RecordBatch) -> Result<Vec<BadRow>> {
        Ok(Vec::new())
    }

    fn writer<'a>(&'a self, plan: &'a SinkPlan, context: WriterContext<'a>) -> Result<Box<dyn SinkWriter + 'a>>;

    /// Makes sure that the sink can still take the output, since a batch that is committed is owed to it. Every sink is
    /// checked before any is created.
    async fn check(&mut self, _rows: &SchemaRef, _plan: &SinkPlan, _output: &SinkOutput) -> Result<()> {
        Ok(())
    }

    /// Makes whatever the sink writes into, if that does not exist yet. Every sink is created before any is prepared.
    async fn create(&mut self, _rows: &SchemaRef, _plan: &SinkPlan) -> Result<()> {
        Ok(())
    }

    /// Says in the record what the sink is to get. From here on, the output's files are kept whatever happens.
    fn prepare(
        &mut self,
        _rows: &SchemaRef,
        _plan: &SinkPlan,
        _output: &mut SinkOutput,
        _mode: &WriteMode,
        _record: &mut CommitRecord,
    ) -> Result<()> {
        Ok(())
    }

    /// Shows people a batch that has been published.
    fn show(&self, _output: &SinkOutput, _rows: &SchemaRef, _batch: u64) -> Result<()> {
        Ok(())
    }

    /// Gives the task that removes what failed attempts have left in the sink, if the sink needs one.
    fn cleanup(&self) -> Option<Arc<dyn SinkCleanup>> {
        None
    }

    fn as_table(&self) -> Option<&TableSink> {
        None
    }

    fn as_table_mut(&mut self) -> Option<&mut TableSink> {
        None
    }

    fn as_messages(&self) -> Option<&MessageSink> {
        None
    }
}

/// One worker's way to one sink. Chunks come in the order of the input.
pub trait SinkWriter {
    /// Shows the writer the rows that `write` will bring, unless some sink finds a bad one among them.
    fn stage(&mut self, _rows: &RecordBatch, _ids: &dyn Fn() -> Vec<RowId>) -> Result<Vec<BadRow>> {
        Ok(Vec::new())
    }

    /// Writes the rows that were staged last. A sink that gets its rows ahead of the commit may refuse some.
    fn write(&mut self, rows: &RecordBatch, chunk: u64) -> Result<Vec<Message>>;

    /// Tells the sink of rows that are gone. A table has no need of this, since it replaces rows by their keys.
    fn delete(&mut self, _rows: &RecordBatch, _ids: Vec<RowId>, _chunk: u64) -> Result<()> {
        Ok(())
    }

    /// How many bytes the writer holds in memory.
    fn buffered(&self) -> usize {
        0
    }

    fn finish(self: Box<Self>) -> Result<SinkOutput>;
}

#[async_trait]
pub trait SinkCleanup: Send + Sync {
    /// `published` is a batch that every sink has.
    async fn run(&self, published: u64) -> Result<()>;
}

/// What a stream does to the rows that a sink already has.
#[derive(Clone, Copy, Default)]
pub struct Effects<'a> {
    /// The stream upserts or overwrites.
    pub replaces_rows: bool,
    /// These columns have a wider type than in the last batch.
    pub widened: &'a [String],
}

/// How a sink takes the rows of one schema.
#[derive(Default)]
pub struct SinkPlan {
    /// This is set for a folder of files.
    pub layout: Option<Layout>,
    /// This is set for a table.
    pub table: Option<(Fit, Enforcer)>,
    /// The columns of a table that take the stream's type if their own does not hold it.
    pub widened: Vec<String>,
    /// Whether the plan has the time of planning built in, and so is valid for one batch only.
    pub reads_clock: bool,
    /// The column that is the key of a message.
    pub key: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct WriterContext<'a> {
    pub batch: u64,
    pub retry: &'a RetryPolicy<'a>,
}

/// A row that a sink would not take after its batch was committed, or after it was sent ahead of that.
pub struct Refusal {
    /// How an error names the sink.
    pub sink: String,
    /// The row as JSON.
    pub row: String,
    /// The source and the line of the row's record, if they are known.
    pub origin: Option<(String, u64)>,
    pub cause: String,
}

impl Refusal {
    pub fn of_message(sink: &str, message: Message) -> Self {
        let cause = format!("as too large ({} bytes) or by `quarantine_on`", message.size());
        Self { sink: sink.to_owned(), row: message.value, origin: message.origin, cause }
    }
}

/// What the writers of one sink have made of a batch.
#[derive(Default)]
pub struct SinkOutput {
    /// These data files are deleted when they are dropped, unless `Sink::prepare` has taken them.
    pub files: Vec<Written>,
    pub preview: Preview,
    /// The names of files of messages in the checkpoint.
    pub staged: Vec<String>,
}

impl SinkOutput {
    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.preview.merge(other.preview);
        self.staged.extend(other.staged);
    }
}

impl SinkWriter for TableWriter {
    fn write(&mut self, rows: &RecordBatch, _: u64) -> Result<Vec<Message>> {
        TableWriter::write(self, rows).map(|()| Vec::new())
    }

    fn buffered(&self) -> usize {
        self.held()
    }

    fn finish(self: Box<Self>) -> Result<SinkOutput> {
        Ok(SinkOutput { files: vec![TableWriter::finish(*self)?], ..SinkOutput::default() })
    }
}

pub use crate::table::BadRow;
