//! The four tables that SQL can query for a stream: `output`, `quarantine`, `files` and `batches`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionContext, ident, lit};
use datafusion::scalar::ScalarValue;

use crate::checkpoint::Checkpoint;
use crate::definition::Definition;
use crate::error::{Error, Result, excerpt, suggest};
use crate::record::{Counts, FileEntry, Summary};
use crate::sink::{CHECKPOINTS, StreamPaths, quarantine};
use crate::storage::{Folder, Location, Storage};
use crate::{schema, table};

const NAMES: [&str; 4] = ["output", "quarantine", "files", "batches"];
const FILES_PER_PART: usize = 65_536;

pub struct Tables<'a> {
    pub(super) storage: &'a Storage,
    pub(super) output: Option<Folder>,
    pub(super) checkpoints: Vec<Folder>,
    /// The quarantine that the definition names. Without a definition, each checkpoint says where its quarantine is.
    quarantine: Option<Folder>,
    /// Whether the tables were opened from a definition, and not from a table's path.
    is_defined: bool,
    /// The quarantine is shown without the columns that hold a record's values.
    hides_records: bool,
    /// Further Delta tables that a query may name, by their names in lower case.
    others: BTreeMap<String, Folder>,
}

impl<'a> Tables<'a> {
    pub async fn of_stream(definition: &Definition, storage: &'a Storage) -> Result<Self> {
        let paths = StreamPaths::new(definition, storage).await?;
        Ok(Self {
            output: paths.tables.first().cloned(),
            quarantine: Some(paths.quarantine.clone()),
            checkpoints: vec![paths.checkpoint.clone()],
            is_defined: true,
            hides_records: false,
            others: BTreeMap::new(),
            storage,
        })
    }

    /// Opens a Delta table by its path, together with every stream whose checkpoint is in the table's folder.
    pub async fn of_table(path: &str, storage: &'a Storage) -> Result<Self> {
        let output = storage.folder(Location::parse(path)?, None)?;
        let names = output.subfolders(CHECKPOINTS).await?;
        let checkpoints =
            names.iter().map(|name| output.child(&format!("{CHECKPOINTS}/{name}"))).collect::<Result<Vec<_>>>()?;
        if checkpoints.is_empty() && output.is_empty("_delta_log").await? {
            return Err(Error::missing(format!("{} is not a Delta table", output.location)));
        }
        Ok(Self {
            storage,
            output: Some(output),
            checkpoints,
            quarantine: None,
            is_defined: false,
            hides_records: false,
            others: BTreeMap::new(),
        })
    }

    pub fn hiding_records(self, hides_records: bool) -> Self {
        Self { hides_records, ..self }
    }

    /// Lets queries read the Delta table at `path` as `name`.
    pub fn add(&mut self, name: &str, path: &str) -> Result<()> {
        let name = name.to_lowercase();
        if NAMES.contains(&name.as_str()) || self.others.contains_key(&name) {
            return Err(Error::invalid(format!("there is a table `{}` already; choose another name", excerpt(&name))));
        }
        self.others.insert(name, self.storage.folder(Location::parse(path)?, None)?);
        Ok(())
    }

    pub async fn provider(&self, name: &str, session: &SessionContext) -> Result<Arc<dyn TableProvider>> {
        if let Some(folder) = self.others.get(&name.to_lowercase()) {
            let missing = || Error::missing(format!("{} is not a Delta table", folder.location));
            return table::provider(folder, session).await?.ok_or_else(missing);
        }
        let mut checkpoints = Vec::new();
        let needs_checkpoints = name != "output" && (name != "quarantine" || !self.is_defined);
        if needs_checkpoints {
            for folder in &self.checkpoints {
                checkpoints.push(Checkpoint::open(folder.clone()).await?);
            }
        }
        let rows = match name {
            "output" => return self.output(session).await,
            "quarantine" => return self.quarantine(&checkpoints, session).await,
            "files" => {
                let mut parts = vec![files(&[])?];
                for checkpoint in &checkpoints {
                    let mut entries = checkpoint.ledger().entries().peekable();
                    while entries.peek().is_some() {
                        let mut part: Vec<FileEntry> = entries.by_ref().take(FILES_PER_PART).collect();
                        part.sort_by(|a, b| a.version.path.cmp(&b.version.path));
                        parts.push(files(&named(checkpoint, &part).collect::<Vec<_>>())?);
                    }
                }
                return in_memory(parts);
            }
            "batches" => batches(
                &checkpoints.iter().flat_map(|checkpoint| named(checkpoint, checkpoint.history())).collect::<Vec<_>>(),
            )?,
            _ => {
                let known = NAMES.into_iter().chain(self.others.keys().map(String::as_str));
                return Err(Error::invalid(format!("unknown table `{}`{}", excerpt(name), suggest(name, known))));
            }
        };
        in_memory(vec![rows])
    }

    async fn output(&self, session: &SessionContext) -> Result<Arc<dyn TableProvider>> {
        let folder =
            self.output.as_ref().ok_or_else(|| Error::invalid("the stream has no Delta sink, and so no `output`"))?;
        let missing = || {
            Error::missing(format!(
                "{} has no table yet, since no rows have loaded; `files` may say why",
                folder.location
            ))
        };
        table::provider(folder, session).await?.ok_or_else(missing)
    }

    async fn quarantine(&self, checkpoints: &[Checkpoint], session: &SessionContext) -> Result<Arc<dyn TableProvider>> {
        let mut folders = Vec::from_iter(self.quarantine.clone());
        for checkpoint in checkpoints {
            let named = checkpoint.last().and_then(|record| {
                let quarantine = &record.definition["quarantine"];
                quarantine.as_str().or(quarantine["path"].as_str())
            });
            let folder = named.map_or_else(
                || checkpoint.folder.child("quarantine"),
                |path| self.storage.folder(Location::parse(path)?, None),
            )?;
            if folders.iter().all(|other| other.location != folder.location) {
                folders.push(folder);
            }
        }
        let mut all =
            session.read_table(in_memory(vec![RecordBatch::new_empty(quarantine::schema())])?).map_err(Error::fatal)?;
        for folder in &folders {
            if let Some(table) = table::provider(folder, session).await? {
                all = session.read_table(table).and_then(|rows| all.union_by_name(rows)).map_err(Error::fatal)?;
            }
        }
        if self.hides_records {
            let shown = |field: &FieldRef| match quarantine::RECORD_COLUMNS.contains(&field.name().as_str()) {
                true => Ok(lit(ScalarValue::try_from(field.data_type())?).alias(field.name())),
                false => Ok(ident(field.name())),
            };
            let columns: datafusion::error::Result<Vec<_>> = quarantine::schema().fields().iter().map(shown).collect();
            all = columns.and_then(|columns| all.select(columns)).map_err(Error::fatal)?;
        }
        Ok(all.into_view())
    }
}

fn in_memory(parts: Vec<RecordBatch>) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(parts[0].schema(), vec![parts]).map_err(Error::fatal)?))
}

/// Pairs each row with the name of the checkpoint's stream.
fn named<'a, T: 'a>(
    checkpoint: &'a Checkpoint,
    rows: impl IntoIterator<Item = &'a T>,
) -> impl Iterator<Item = (&'a str, &'a T)> {
    let stream = checkpoint.progress().map_or("", |position| &position.name);
    rows.into_iter().map(move |row| (stream, row))
}

/// Builds a record batch column by column. Each row comes with its stream's name.
struct Columns<'a, T> {
    rows: &'a [(&'a str, &'a T)],
    columns: Vec<(String, ArrayRef, bool)>,
}

impl<T> Columns<'_, T> {
    fn with(mut self, name: &str, values: impl arrow::array::Array + 'static) -> Self {
        self.columns.push((name.to_owned(), Arc::new(values), true));
        self
    }

    fn text(self, name: &str, value: impl Fn(&T) -> Option<String>) -> Self {
        let values: StringArray = self.rows.iter().map(|(_, row)| value(row)).collect();
        self.with(name, values)
    }

    fn count(self, name: &str, value: impl Fn(&T) -> u64) -> Self {
        let values = Int64Array::from_iter_values(self.rows.iter().map(|(_, row)| value(row) as i64));
        self.with(name, values)
    }

    fn time(self, name: &str, micros: impl Fn(&T) -> Option<i64>) -> Self {
        let values: TimestampMicrosecondArray = self.rows.iter().map(|(_, row)| micros(row)).collect();
        self.with(name, values.with_data_type(schema::timestamp()))
    }

    fn row_counts(self, counts: impl Fn(&T) -> Counts) -> Self {
        let outcomes = Counts::default().outcomes().into_iter().enumerate();
        outcomes.fold(self.count("rows_read", |row| counts(row).rows_read), |columns, (at, (outcome, _))| {
            columns.count(&format!("rows_{outcome}"), |row| counts(row).outcomes()[at].1)
        })
    }

    fn streams(self) -> Self {
        let streams = StringArray::from_iter_values(self.rows.iter().map(|(stream, _)| stream));
        self.with("stream", streams)
    }

    fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}

fn files(rows: &[(&str, &FileEntry)]) -> Result<RecordBatch> {
    Columns { rows, columns: Vec::new() }
        .text("path", |file| Some(file.version.path.clone()))
        .count("size", |file| file.version.size)
        .time("modified", |file| Some(file.version.modified / 1000))
        .text("status", |file| Some(file.status.label().to_owned()))
        .text("error", |file| file.error.clone())
        .count("batch", |file| file.batch)
        .row_counts(|file| file.counts)
        .streams()
        .text("hash", FileEntry::hash)
        .finish()
}

fn batches(rows: &[(&str, &Summary)]) -> Result<RecordBatch> {
    Columns { rows, columns: Vec::new() }
        .count("batch", |summary| summary.batch)
        .time("started_at", |summary| Some(summary.started_at.timestamp_micros()))
        .count("duration_ms", |summary| summary.duration_ms)
        .count("files", |summary| summary.totals.files)
        .count("files_failed", |summary| summary.totals.files_failed)
        .count("bytes", |summary| summary.bytes)
        .row_counts(|summary| summary.totals.counts)
        .count("rows_emitted", |summary| summary.totals.rows_emitted)
        .text("checks", |summary| serde_json::to_string(&summary.totals.checks).ok())
        .time("watermark", |summary| summary.watermark)
        .count("state_keys", |summary| summary.state_keys)
        .count("results_quarantined", |summary| summary.totals.results_quarantined)
        .count("results_filtered", |summary| summary.totals.results_filtered)
        .count("rows_refused", |summary| summary.totals.rows_refused)
        .count("rows_inserted", |summary| summary.totals.changes.rows_inserted)
        .count("rows_updated", |summary| summary.totals.changes.rows_updated)
        .count("rows_deleted", |summary| summary.totals.changes.rows_deleted)
        .text("lookups", |summary| serde_json::to_string(&summary.lookups).ok())
        .streams()
        .finish()
}
