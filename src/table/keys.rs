//! The keys whose rows a batch replaces.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, SchemaRef, TimestampMicrosecondType};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;
use deltalake::kernel::LogicalFileView;
use hashbrown::HashMap;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tempfile::SpooledTempFile;

use super::conform::conform;
use super::mapping::Mapping;
use super::{BatchRange, Layout};
use crate::error::{Error, Result};
use crate::record::{KeyWindow, RowHint};
use crate::schema::{Column, arrow_schema, find_stored, same_name};
use crate::scratch;
use crate::state::Key;
use crate::storage::{Folder, Upload};

/// A larger file of keys waits on the temporary disk, and is uploaded in parts of this size.
const MEMORY_BYTES: usize = 8 << 20;

/// Collects the keys whose rows a batch replaces, in a Parquet file that is stored in the checkpoint.
#[derive(Default)]
pub struct KeyFile(Option<ArrowWriter<SpooledTempFile>>);

impl KeyFile {
    pub fn add(&mut self, keys: &RecordBatch) -> Result<()> {
        if self.0.is_none() && keys.num_rows() > 0 {
            let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
            self.0 = Some(ArrowWriter::try_new(SpooledTempFile::new(MEMORY_BYTES), keys.schema(), Some(properties))?);
        }
        self.0.as_mut().map_or(Ok(()), |writer| writer.write(keys).map_err(scratch::failed))
    }

    /// Stores the file. If there are no keys, this stores nothing and returns false.
    pub fn store(self, folder: &Folder, name: &str) -> Result<bool> {
        let Some(writer) = self.0 else { return Ok(false) };
        let mut file = writer.into_inner().map_err(scratch::failed)?;
        file.rewind().map_err(scratch::failed)?;
        let mut upload = Upload::new(folder, name)?;
        loop {
            let mut part = Vec::new();
            if file.by_ref().take(MEMORY_BYTES as u64).read_to_end(&mut part).map_err(scratch::failed)? == 0 {
                return upload.finish_and_wait().map(|()| true);
            }
            upload.send(part)?;
        }
    }
}

/// The columns by which a table's rows are found.
pub(super) struct KeyColumns {
    /// The columns have the table's names and types.
    pub schema: SchemaRef,
    window: Option<KeyWindow>,
    partition_by: Vec<String>,
    seed: u64,
}

impl KeyColumns {
    /// `written` are the columns as the batch wrote them. `table` starts with the same ones, as the table has them now.
    pub fn new<'a>(
        names: impl Iterator<Item = &'a str>,
        written: &[Column],
        table: &Layout,
        window: Option<&KeyWindow>,
    ) -> Result<Self> {
        let column = |name: &str| {
            let column = find_stored(written, name).map(|at| &table.columns[at]);
            column.ok_or_else(|| Error::fatal(format!("a batch lacks its key column `{name}`")))
        };
        let window = window
            .map(|window| column(&window.column).map(|column| KeyWindow { column: column.name.clone(), ..*window }));
        Ok(Self {
            schema: arrow_schema(names.map(column).collect::<Result<Vec<_>>>()?),
            window: window.transpose()?,
            partition_by: table.partition_by.clone(),
            seed: fastrand::u64(..),
        })
    }

    pub fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<Key>> {
        let mut columns = conform(batch, &self.schema)?.columns().to_vec();
        for (column, field) in columns.iter_mut().zip(self.schema.fields()) {
            // The table reads an empty partition value back as null.
            if self.partition_by.contains(field.name())
                && let Some(text) = column.as_string_opt::<i32>()
            {
                *column =
                    Arc::new(text.iter().map(|value| value.filter(|value| !value.is_empty())).collect::<StringArray>());
            }
            if let Some(window) = self.window.as_ref().filter(|window| same_name(&window.column, field.name())) {
                let times = column.as_primitive::<TimestampMicrosecondType>();
                let starts = times.unary::<_, TimestampMicrosecondType>(|time| time - time.rem_euclid(window.micros));
                *column = Arc::new(starts.with_data_type(field.data_type().clone()));
            }
        }
        Ok(Key::of_rows(&columns, batch.num_rows(), self.seed))
    }
}

/// Keys to look for in a table's files, and what is known of where their rows are.
pub(super) struct KeySet<'a> {
    columns: &'a KeyColumns,
    /// A key's flag is set while the row that its hint promises has not been found.
    keys: HashMap<Key, AtomicBool>,
    hinted_batches: BTreeSet<u64>,
    /// Some key has had a row, and its hint does not say where.
    has_unhinted: bool,
    /// The least and the greatest value of each key column by which files can be skipped. A column with a null among the
    /// keys has none.
    bounds: Vec<Option<(MinAccumulator, MaxAccumulator)>>,
}

impl<'a> KeySet<'a> {
    pub fn new(columns: &'a KeyColumns) -> Self {
        let bounds = |data_type: &DataType| {
            let has_exact_stats = data_type.is_integer() || data_type.is_temporal() || *data_type == DataType::Utf8;
            MinAccumulator::try_new(data_type)
                .ok()
                .zip(MaxAccumulator::try_new(data_type).ok())
                .filter(|_| has_exact_stats)
        };
        let bounds = columns.schema.fields().iter().map(|field| bounds(field.data_type())).collect();
        Self { columns, keys: HashMap::new(), hinted_batches: BTreeSet::new(), has_unhinted: false, bounds }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// `keys` must have the schema of the key columns.
    pub fn add(&mut self, keys: &RecordBatch, hints: impl Iterator<Item = RowHint>) -> Result<()> {
        for (key, hint) in self.columns.keys_of(keys)?.into_iter().zip(hints) {
            self.keys.insert(key, hint.has_row().into());
            match hint {
                RowHint::WrittenBy(batch) => drop(self.hinted_batches.insert(batch)),
                RowHint::Removed => self.has_unhinted = true,
                RowHint::Never => {}
            }
        }
        for (bounds, column) in self.bounds.iter_mut().zip(keys.columns().chunks(1)) {
            bounds.take_if(|(min, max)| {
                column[0].null_count() > 0 || min.update_batch(column).and(max.update_batch(column)).is_err()
            });
        }
        Ok(())
    }

    /// Leaves the keys of these rows out of the set.
    pub fn remove(&mut self, rows: &RecordBatch) -> Result<()> {
        self.columns.keys_of(rows)?.iter().for_each(|key| _ = self.keys.remove(key));
        Ok(())
    }

    /// Returns the positions of the rows that have one of the keys, and notes those keys as found.
    pub fn find(&self, rows: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.columns.keys_of(rows)?;
        let is_found =
            |&row: &usize| self.keys.get(&keys[row]).inspect(|is_awaited| is_awaited.store(false, Relaxed)).is_some();
        Ok((0..keys.len()).filter(is_found).collect())
    }

    /// Whether the hints point to a file that has only the stream's rows of these batches.
    pub fn points_to(&self, batches: BatchRange) -> bool {
        self.has_unhinted || self.hinted_batches.range(batches.first..=batches.last).next().is_some()
    }

    pub fn has_wrong_hint(&self) -> bool {
        self.keys.values().any(|is_awaited| is_awaited.load(Relaxed))
    }

    /// Returns the ranges of values in which the keys lie.
    pub fn ranges(&mut self) -> KeyRanges {
        // The bounds are widened by a millisecond, because other writers truncate timestamps in their statistics.
        let slack = 1000 + self.columns.window.as_ref().map_or(0, |window| window.micros);
        let widened = |value, by: i64| match value {
            ScalarValue::TimestampMicrosecond(time, zone) => {
                ScalarValue::TimestampMicrosecond(time.map(|time| time.saturating_add(by)), zone)
            }
            other => other,
        };
        let ranges = self.bounds.iter_mut().zip(self.columns.schema.fields()).filter_map(|(bounds, field)| {
            let (min, max) = bounds.as_mut()?;
            Some((field.name().clone(), widened(min.evaluate().ok()?, -slack), widened(max.evaluate().ok()?, slack)))
        });
        KeyRanges(ranges.collect())
    }
}

/// The name, least value and greatest value of some key columns.
pub(super) struct KeyRanges(Vec<(String, ScalarValue, ScalarValue)>);

impl KeyRanges {
    /// Whether the file may hold one of the keys. This is false only if its statistics or partition rule them all out.
    pub fn overlap(&self, file: &LogicalFileView, mapping: &Mapping) -> bool {
        let stats: serde_json::Value =
            file.stats().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        let partition = file.partition_values_map();
        self.0.iter().all(|(name, least, greatest)| {
            let name = mapping.physical_name(name);
            let limit = |side: &str| {
                let text = match &stats[side][name] {
                    serde_json::Value::String(text) => text.clone(),
                    serde_json::Value::Number(number) => number.to_string(),
                    _ => partition.get(name)?.clone()?,
                };
                ScalarValue::try_from_string(text, &least.data_type()).ok()
            };
            !limit("minValues").is_some_and(|min| min > *greatest)
                && !limit("maxValues").is_some_and(|max| max < *least)
        })
    }
}
