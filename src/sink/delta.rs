//! The `delta` sink. The quarantine is one too.

use std::sync::OnceLock;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};

use super::{BadRow, Effects, Message, Refusal, Sink, SinkOutput, SinkPlan, SinkWriter, WriterContext};
use crate::definition::Codec;
use crate::definition::{Definition, DeltaSink, Quarantine};
use crate::error::{Error, Result};
use crate::failpoint::{Step, crash_if_asked};
use crate::record::{CommitRecord, DataFile, StreamProgress, TableProgress, TableWrite, WriteMode, WriteTerms};
use crate::resources::Resources;
use crate::safeguard::Safeguard;
use crate::schema::Column;
use crate::storage::{Folder, Location, Storage};
use crate::table::{
    BatchRange, Encoding, Enforcer, Fit, IdentityValues, Publication, Request, Siblings, Table, TableWriter, Tag,
    Written, check_properties,
};

pub struct TableSink {
    pub folder: Folder,
    pub options: DeltaSink,
    pub is_quarantine: bool,
    /// The next batch replaces the table's rows, columns and partitioning.
    pub is_rebuilt: bool,
    /// This is `None` until the table has been opened, and as long as it does not exist.
    pub table: Option<Table>,
    /// Files that another program wrote into the folder, which the next batch adds to the table.
    pub adopted: Vec<DataFile>,
    /// The values of identity columns that the current batch has taken.
    identities: OnceLock<IdentityValues>,
    /// The name by which the table knows the stream.
    stream: String,
    siblings: Siblings,
    /// Whether the names of data files say which batches' rows they hold, so that upserts and other shards can skip them.
    labels_files: bool,
    /// Whether a batch depends on the rows that the table already holds.
    depends_on_rows: bool,
    /// Whether the table holds values that `mask` hides. Its statistics would copy them into the checkpoint.
    is_confidential: bool,
}

impl TableSink {
    pub fn new(folder: Folder, options: &DeltaSink, definition: &Definition) -> Result<Self> {
        check_properties(&options.properties)?;
        let siblings = definition.sibling_ids().map(|id| Tag::of(&id)).collect();
        let labels_files = definition.upserts() || definition.key_shard().is_some();
        Ok(Self {
            options: options.clone(),
            is_quarantine: false,
            is_confidential: false,
            siblings,
            labels_files,
            depends_on_rows: definition.keeps_state(),
            ..Self::quarantine(folder, definition)
        })
    }

    /// The quarantine is vacuumed if any sink is.
    pub fn quarantine(folder: Folder, definition: &Definition) -> Self {
        let vacuum = Some(definition.delta_sinks().any(|sink| sink.vacuum == Some(true)));
        let catalog = definition.quarantine.as_ref().and_then(Quarantine::catalog).cloned();
        let options = DeltaSink { vacuum, catalog, ..DeltaSink::default() };
        Self {
            folder,
            options,
            is_quarantine: true,
            is_rebuilt: false,
            table: None,
            adopted: Vec::new(),
            identities: OnceLock::new(),
            stream: definition.stream_id(),
            siblings: Siblings::default(),
            labels_files: false,
            depends_on_rows: false,
            is_confidential: definition.masks(),
        }
    }

    pub async fn open(&mut self) -> Result<()> {
        self.table = Table::open(&self.folder, &self.stream).await?.map(|table| table.among(&self.siblings));
        Ok(())
    }

    /// The table, unless the next batch is going to replace all that it holds.
    pub fn lasting_table(&self) -> Option<&Table> {
        if self.is_rebuilt { None } else { self.table.as_ref() }
    }

    fn codec(&self) -> Codec {
        self.options.compression.or(self.table.as_ref().map(|table| table.codec)).unwrap_or_default()
    }

    fn is_append_only(&self) -> bool {
        let given = self.options.properties.get("delta.appendOnly");
        given.is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || self.table.as_ref().is_some_and(Table::is_append_only)
    }

    fn request<'a>(&'a self, columns: &'a [Column], widened: &'a [String]) -> Request<'a> {
        let DeltaSink { partition_by, properties, .. } = &self.options;
        Request { columns, partition_by, properties, widened, is_rebuild: self.is_rebuilt }
    }

    /// Makes sure that the table's rows survive the wider types of the columns that are named.
    pub async fn check_widening(&self, rows: &SchemaRef, widened: &[String]) -> Result<()> {
        let Some(table) = self.lasting_table() else { return Ok(()) };
        table.check_widening(self.request(&Column::all_of(rows), widened)).await
    }

    /// The types of a table that an uncommitted attempt has left bind nothing.
    fn changeable_columns(&self, rows: &SchemaRef, widened: &[String]) -> Vec<String> {
        match self.lasting_table() {
            Some(table) if table.is_untouched() && !self.is_quarantine => {
                let differs = |column: &Column| !table.columns().contains(column);
                Column::all_of(rows).into_iter().filter(differs).map(|column| column.name).collect()
            }
            _ => widened.to_vec(),
        }
    }

    fn fit(&self, rows: &SchemaRef, widened: &[String]) -> Result<Fit> {
        let columns = Column::all_of(rows);
        let request = self.request(&columns, widened);
        self.table.as_ref().map_or_else(|| Fit::of_new_table(request), |table| table.fit(request))
    }

    /// Takes the table's entry out of the stream's progress, to be put back once it is up to date.
    fn take_progress(&self, table: &Table, progress: &mut StreamProgress) -> Option<TableProgress> {
        if let Some(at) = progress.tables.iter().position(|known| known.id == table.id()) {
            return Some(progress.tables.remove(at));
        }
        let location = self.folder.location.to_string();
        if progress.tables.iter().any(|known| known.is_quarantine && known.location == location) {
            tracing::warn!("the quarantine {} was deleted, and starts again empty", crate::error::printable(&location));
        }
        None
    }
}

fn planned(plan: &SinkPlan) -> (&Fit, &Enforcer) {
    plan.table.as_ref().map(|(fit, enforcer)| (fit, enforcer)).expect("the plan is a table's")
}

/// Fills the columns that the table computes, and writes the rows.
struct FillingWriter<'a> {
    enforcer: &'a Enforcer,
    identities: &'a IdentityValues,
    files: Box<dyn SinkWriter>,
}

impl SinkWriter for FillingWriter<'_> {
    fn write(&mut self, rows: &RecordBatch, chunk: u64) -> Result<Vec<Message>> {
        self.files.write(&self.enforcer.fill(rows, self.identities)?, chunk)
    }

    fn buffered(&self) -> usize {
        self.files.buffered()
    }

    fn finish(self: Box<Self>) -> Result<SinkOutput> {
        self.files.finish()
    }
}

#[async_trait]
impl Sink for TableSink {
    fn plan(&self, rows: &SchemaRef, effects: Effects) -> Result<SinkPlan> {
        if (effects.replaces_rows || self.is_rebuilt) && !self.is_quarantine && self.is_append_only() {
            let table = &self.folder.location;
            return Err(Error::conflict(format!(
                "this stream replaces rows, and {table} is append-only; unset `delta.appendOnly`"
            )));
        }
        let widened = self.changeable_columns(rows, effects.widened);
        let fit = self.fit(rows, &widened)?;
        let enforcer = Enforcer::new(&fit)?;
        if self.is_quarantine && enforcer.checks_or_fills() {
            return Err(Error::conflict(format!(
                "{} has to take every row, so drop its constraints and computed columns",
                self.folder.location
            )));
        }
        Ok(SinkPlan {
            reads_clock: enforcer.reads_clock(),
            table: Some((fit, enforcer)),
            widened,
            ..SinkPlan::default()
        })
    }

    fn bad_rows(&self, plan: &SinkPlan, rows: &RecordBatch) -> Result<Vec<BadRow>> {
        planned(plan).1.bad_rows(rows)
    }

    fn writer<'a>(&'a self, plan: &'a SinkPlan, context: WriterContext<'a>) -> Result<Box<dyn SinkWriter + 'a>> {
        let rows_of = self.labels_files.then_some(BatchRange { first: context.batch, last: context.batch });
        let author = Tag::of(&self.stream).at(Some(context.batch)).holding(rows_of);
        let (fit, enforcer) = planned(plan);
        let files = TableWriter::new(&self.folder, &fit.layout, Encoding::Delta(self.codec()), author)?;
        let identities =
            self.identities.get_or_init(|| self.table.as_ref().map(IdentityValues::new).unwrap_or_default());
        Ok(Box::new(FillingWriter { enforcer, identities, files: Box::new(files) }))
    }

    async fn check(&mut self, rows: &SchemaRef, plan: &SinkPlan, output: &SinkOutput) -> Result<()> {
        let Some(table) = &mut self.table else { return Ok(()) };
        if output.files.iter().all(Written::is_empty) {
            return Ok(());
        }
        match table.refresh_for_batch().await {
            // Deleting the quarantine is how people empty it, also while the stream runs.
            Err(_) if self.is_quarantine => self.open().await?,
            refreshed => refreshed?,
        }
        if self.fit(rows, &plan.widened)? != *planned(plan).0 {
            return Err(Error::transient(format!(
                "another program has changed the table {}, so the batch is made again",
                self.folder.location
            )));
        }
        Ok(())
    }

    async fn create(&mut self, rows: &SchemaRef, plan: &SinkPlan) -> Result<()> {
        if self.table.is_some() {
            return Ok(());
        }
        let table =
            Table::create(&self.folder, &self.stream, &planned(plan).0.layout, &self.options.properties).await?;
        let table = self.table.insert(table.among(&self.siblings));
        if self.depends_on_rows && table.has_rows().await? {
            return Err(Error::transient(
                "another writer made the table first, and the stream has to start from its rows",
            ));
        }
        self.folder.require_conditional_writes().await?;
        if self.fit(rows, &plan.widened)? != *planned(plan).0 {
            return Err(Error::transient("another writer made the table first, with other columns"));
        }
        Ok(())
    }

    fn prepare(
        &mut self,
        rows: &SchemaRef,
        plan: &SinkPlan,
        output: &mut SinkOutput,
        mode: &WriteMode,
        record: &mut CommitRecord,
    ) -> Result<()> {
        let mut files = Vec::from_iter(output.files.drain(..).flat_map(Written::keep).chain(self.adopted.drain(..)));
        for file in files.iter_mut().filter(|_| self.is_confidential) {
            file.stats = serde_json::json!({ "numRecords": file.rows }).to_string();
        }
        let identities = self.identities.take().unwrap_or_default().ranges();
        let table = self.table.as_ref().expect("a table is created before it is prepared");
        let (fit, _) = planned(plan);
        let layout = &fit.layout;
        let terms =
            WriteTerms { identities, ..table.terms_of(self.request(&Column::all_of(rows), &plan.widened), fit)? };
        let earlier = self.take_progress(table, &mut record.progress);
        let write = TableWrite {
            table_id: table.id().to_owned(),
            previous: earlier.as_ref().and_then(|earlier| earlier.batch),
            columns: layout.columns.clone(),
            properties: self.options.properties.clone(),
            compression: self.codec().into(),
            mode: if self.is_rebuilt {
                WriteMode::Rebuild { partition_by: layout.partition_by.clone() }
            } else {
                mode.clone()
            },
            files,
            terms,
        };
        let changes_table = !write.files.is_empty()
            || write.mode != WriteMode::Append
            || (!self.is_quarantine && table.lacks_any_of(&write)?);
        let (rows_added, rows_before) = match (&write.mode, earlier) {
            (WriteMode::Overwrite | WriteMode::Rebuild { .. }, _) => (0, 0),
            (_, Some(earlier)) => (earlier.rows_added, earlier.rows_before),
            (_, None) => (0, table.rows_of_others),
        };
        record.progress.tables.push(TableProgress {
            id: write.table_id.clone(),
            location: self.folder.location.to_string(),
            storage: self.folder.profile.clone(),
            is_quarantine: self.is_quarantine,
            batch: if changes_table { Some(record.summary.batch) } else { write.previous },
            rows_added: rows_added + write.files.iter().map(|file| file.rows).sum::<u64>(),
            rows_before,
        });
        if changes_table {
            record.writes.push(write);
        }
        Ok(())
    }

    fn as_table(&self) -> Option<&TableSink> {
        Some(self)
    }

    fn as_table_mut(&mut self) -> Option<&mut TableSink> {
        Some(self)
    }
}

/// Lands each of a record's writes in its table. `open` are the tables of today's definition. Gives the rows that a
/// table has refused, because it gained a constraint after the commit.
pub async fn publish(
    record: &CommitRecord,
    mut open: Vec<&mut Table>,
    storage: &Storage,
    checkpoint: &Folder,
    is_recovering: bool,
    resources: &Resources,
) -> Result<Vec<Refusal>> {
    let batch = record.summary.batch;
    let mut refused = Vec::new();
    for write in &record.writes {
        let mut dropped;
        let table = match open.iter_mut().find(|table| table.id() == write.table_id) {
            Some(table) => &mut **table,
            None => {
                dropped = open_dropped_table(write, &record.progress, storage).await?;
                let Some(table) = &mut dropped else { continue };
                table
            }
        };
        let publication =
            Publication { write, batch, checkpoint_id: record.progress.checkpoint_id, checkpoint, resources };
        if !is_recovering || table.batch() < Some(batch) {
            if is_recovering { recover(table, &publication).await } else { table.publish(&publication).await }?;
            crash_if_asked(Step::PublishedFirst, batch);
        }
        refused.extend(table.refusals(&publication).await?.into_iter().map(|row| Refusal {
            sink: format!("the table {}", table.folder.location),
            row: row.json,
            origin: None,
            cause: format!("since {}", row.cause),
        }));
    }
    Ok(refused)
}

async fn recover(table: &mut Table, publication: &Publication<'_>) -> Result<()> {
    let Publication { write, batch, .. } = *publication;
    if Safeguard::RequireFiles.holds()
        && let Err(error) = require_files(&table.folder, write, batch).await
    {
        // Another process may have published the files, and compacted them away.
        table.refresh().await?;
        if table.batch() < Some(batch) {
            return Err(error);
        }
    }
    table.publish_again(publication).await
}

/// A sink that the definition has dropped since the commit is still owed its write, unless its table is gone too.
async fn open_dropped_table(write: &TableWrite, progress: &StreamProgress, storage: &Storage) -> Result<Option<Table>> {
    match progress.tables.iter().find(|known| known.id == write.table_id) {
        Some(known) if Safeguard::PublishAsRecorded.holds() => {
            let folder = storage.folder(Location::parse(&known.location)?, known.storage.as_deref())?;
            Ok(Table::open(&folder, &progress.name).await?.filter(|table| table.id() == known.id))
        }
        _ => Ok(None),
    }
}

async fn require_files(table: &Folder, write: &TableWrite, batch: u64) -> Result<()> {
    let require =
        |path: String| async move {
            table.head(&path).await?.map(drop).ok_or_else(|| Error::fatal(format!(
"batch {batch} is committed, but its file {}/{path} is gone; restore it, or load into a new table and \
                 checkpoint",
table.location
)))
        };
    let paths: Vec<String> = write.files.iter().map(|file| file.path.clone()).collect();
    futures::stream::iter(paths).map(require).buffer_unordered(16).try_collect().await
}
