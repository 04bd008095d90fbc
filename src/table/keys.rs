//! The keys whose rows a batch replaces.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, SchemaRef, TimestampMicrosecondType};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;
use deltalake::kernel::LogicalFileView;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Layout;
use super::conform::{conform, conform_in_order};
use super::mapping::Mapping;
use crate::error::{Error, Result};
use crate::record::KeyWindow;
use crate::schema::{Column, arrow_schema, find_stored, same_name};
use crate::storage::{Folder, Upload};

/// Collects the keys whose rows a batch replaces, in a Parquet file that is stored in the checkpoint.
#[derive(Default)]
pub struct KeyFile(Option<ArrowWriter<Vec<u8>>>);

impl KeyFile {
    pub fn add(&mut self, keys: &RecordBatch) -> Result<()> {
        if self.0.is_none() && keys.num_rows() > 0 {
            self.0 = Some(ArrowWriter::try_new(Vec::new(), keys.schema(), None)?);
        }
        if let Some(writer) = &mut self.0 {
            writer.write(keys)?;
        }
        Ok(())
    }

    /// Stores the file. If there are no keys, this stores nothing and returns false.
    pub fn store(self, folder: &Folder, name: &str) -> Result<bool> {
        let Some(writer) = self.0 else { return Ok(false) };
        let mut upload = Upload::new(folder, name)?;
        upload.send(writer.into_inner()?)?;
        upload.finish_and_wait().map(|()| true)
    }
}

pub(super) struct KeySet {
    /// The key columns, under the table's names and types.
    pub schema: SchemaRef,
    window: Option<KeyWindow>,
    partition_by: Vec<String>,
    converter: RowConverter,
    keys: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    /// The name, least value and greatest value of each key column by which files can be skipped. A column with a null
    /// among the keys has no bounds.
    bounds: Vec<(String, ScalarValue, ScalarValue)>,
}

impl KeySet {
    /// `written` are the columns as the batch wrote them. `table` starts with the same ones, as the table has them now.
    pub fn read(parquet: bytes::Bytes, written: &[Column], table: &Layout, window: Option<&KeyWindow>) -> Result<Self> {
        let reader = ParquetRecordBatchReaderBuilder::try_new(parquet)?;
        let column = |name: &str| {
            let column = find_stored(written, name).map(|at| &table.columns[at]);
            column.ok_or_else(|| Error::fatal(format!("a batch lacks its key column `{name}`")))
        };
        let schema = arrow_schema(
            reader.schema().fields().iter().map(|field| column(field.name())).collect::<Result<Vec<_>>>()?,
        );
        let window = window
            .map(|window| column(&window.column).map(|column| KeyWindow { column: column.name.clone(), ..*window }))
            .transpose()?;
        let batches = reader.build()?.collect::<Result<Vec<_>, _>>()?;
        let converter =
            RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
        let batches = batches.iter().map(|batch| conform_in_order(batch, &schema)).collect::<Result<Vec<_>>>()?;
        let mut set = Self {
            schema,
            window,
            partition_by: table.partition_by.clone(),
            converter,
            keys: HashSet::default(),
            bounds: Vec::new(),
        };
        for batch in &batches {
            let rows = set.encode(batch)?;
            set.keys.extend(rows.iter().map(|row| row.as_ref().into()));
        }
        for (position, field) in set.schema.fields().iter().enumerate() {
            let arrays: Vec<ArrayRef> = batches.iter().map(|batch| Arc::clone(batch.column(position))).collect();
            if let Some((least, greatest)) = bounds(field, &arrays, set.window.as_ref()) {
                set.bounds.push((field.name().clone(), least, greatest));
            }
        }
        Ok(set)
    }

    /// Leaves the keys of these rows out of the set.
    pub fn remove(&mut self, rows: &RecordBatch) -> Result<()> {
        for key in &self.encode(rows)? {
            self.keys.remove(key.as_ref());
        }
        Ok(())
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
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
        Ok(self.converter.convert_columns(&columns)?)
    }

    pub fn rows_to_keep(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        Ok(self.encode(batch)?.iter().map(|row| Some(!self.keys.contains(row.as_ref()))).collect())
    }

    /// Whether the file may hold one of the keys. This is false only if its statistics or partition rule them all out.
    pub fn may_be_in(&self, file: &LogicalFileView, mapping: &Mapping) -> bool {
        let stats: serde_json::Value =
            file.stats().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        let partition = file.partition_values_map();
        let overlaps = |(name, least, greatest): &(String, ScalarValue, ScalarValue)| {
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
        };
        !self.keys.is_empty() && self.bounds.iter().all(overlaps)
    }
}

fn bounds(field: &Field, arrays: &[ArrayRef], window: Option<&KeyWindow>) -> Option<(ScalarValue, ScalarValue)> {
    let data_type = field.data_type();
    let has_exact_stats = data_type.is_integer() || data_type.is_temporal() || *data_type == DataType::Utf8;
    if !has_exact_stats || arrays.iter().any(|array| array.null_count() > 0) {
        return None;
    }
    let mut min = MinAccumulator::try_new(data_type).ok()?;
    let mut max = MaxAccumulator::try_new(data_type).ok()?;
    for array in arrays.chunks(1) {
        min.update_batch(array).and(max.update_batch(array)).ok()?;
    }
    // The bounds are widened by a millisecond, because other writers truncate timestamps in their statistics.
    let slack = 1000 + window.map_or(0, |window| window.micros);
    let widened = |value, by: i64| match value {
        ScalarValue::TimestampMicrosecond(time, zone) => {
            ScalarValue::TimestampMicrosecond(time.map(|time| time.saturating_add(by)), zone)
        }
        other => other,
    };
    Some((widened(min.evaluate().ok()?, -slack), widened(max.evaluate().ok()?, slack)))
}
