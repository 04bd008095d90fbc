//! Reads Parquet, ORC and Avro files. A column whose type matches the schema is used directly. Any other column is written as JSON
//! and decoded again, so that the conversion rules of JSON apply to it.

mod calendar;
mod open;

pub use self::calendar::LegacyCalendar;
pub use self::open::parquet_metadata;

use std::io::{self, Read};

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, SchemaRef};

use super::context::DecodeContext;
use super::decoded::Decoded;
use super::json::{Builder, Names, widens_for};
use super::{FolderColumn, Input, ReadError, catching_panics, write};
use crate::definition::OnNewColumns;
use crate::error::Error;
use crate::record::InputSchema;
use crate::schema::{has_leaf, storable};

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Parquet,
    Orc,
    Avro,
}

pub struct Chunk {
    pub file: usize,
    pub folders: Vec<FolderColumn>,
    pub rows: RecordBatch,
    /// The number of the chunk's first row within its file, counted from 1.
    pub first_row: u64,
}

impl Kind {
    /// Emits the file's rows in chunks. With `columns_only`, emits a single chunk that has the columns but no rows.
    pub fn read(
        self,
        raw: &mut dyn Read,
        input: &Input,
        schema: &InputSchema,
        columns_only: bool,
        emit: &mut dyn FnMut(Chunk) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        // Parquet and ORC keep their metadata at the end, so a stream must first be copied to a seekable file.
        let file = match &input.on_disk {
            Some(file) => file.try_clone(),
            None => tempfile::tempfile().and_then(|mut spool| io::copy(raw, &mut spool).map(|_| spool)),
        };
        let file = file.map_err(super::archive::no_room)?;
        let names = Names::new(schema.columns.iter().map(|input| input.column.name.as_str()));
        let takes_bytes = |name: &str| {
            names.find(name).is_some_and(|found| {
                has_leaf(&schema.columns[found.at()].column.data_type, &|leaf| *leaf == DataType::Binary)
            })
        };
        let format = format!("{self:?}");
        let mut batches = catching_panics(&format, || match self {
            Self::Parquet => open::parquet(file, takes_bytes),
            Self::Orc => open::orc(file),
            Self::Avro => super::avro::open_file(file),
        })?;
        let mut first_row = 1;
        let chunk = |rows, first_row| Chunk { file: input.file, folders: input.folders.clone(), rows, first_row };
        while !columns_only && let Some(rows) = catching_panics(&format, || Ok(batches.next().transpose()?))? {
            let count = rows.num_rows() as u64;
            emit(chunk(rows, first_row))?;
            first_row += count;
        }
        if first_row == 1 { emit(chunk(RecordBatch::new_empty(batches.schema()), 1)) } else { Ok(()) }
    }
}

impl Chunk {
    pub fn in_parts(self, most: usize) -> Vec<Self> {
        let count = self.rows.num_rows();
        let part = |first: usize| Self {
            file: self.file,
            folders: self.folders.clone(),
            rows: self.rows.slice(first, most.min(count - first)),
            first_row: self.first_row + first as u64,
        };
        (0..count.max(1)).step_by(most).map(part).collect()
    }

    pub fn decode(&self, context: DecodeContext, schema: &SchemaRef) -> Result<Decoded, ReadError> {
        let names = Names::new(context.schema.columns.iter().map(|input| input.column.name.as_str()));
        let mut builder = Builder::new(context, &self.folders)?;
        let mut ready = Vec::<(usize, ArrayRef)>::new();
        let mut others = Vec::new();
        let mut is_related = false;
        for (position, (field, values)) in self.rows.schema_ref().fields().iter().zip(self.rows.columns()).enumerate() {
            let found = names.find(field.name());
            is_related |= found.is_some();
            match found.map(|found| found.at()).filter(|at| ready.iter().all(|(taken, _)| taken != at)) {
                Some(at) if let Some(values) = cast_directly(values, schema.field(at).data_type()) => {
                    ready.push((at, values))
                }
                Some(at)
                    if !context.is_inferred
                        && context.schema.columns[at].may_widen()
                        && widens_for(context.schema.columns[at].observed_type(), field.data_type()) =>
                {
                    return Err(ReadError::NeedsInference);
                }
                Some(at) if is_text_as_bytes(values, schema.field(at).data_type()) => {
                    return Err(ReadError::Unreadable(format!(
                        "`{}` holds bytes that are not UTF-8; declare it binary",
                        schema.field(at).name()
                    )));
                }
                None if context.options.new_columns == OnNewColumns::Ignore => builder.note_ignored(field.name()),
                _ if open::holds_interval(field) => {
                    return Err(ReadError::Unreadable(format!(
                        "`{}` is an interval, which a Delta table cannot hold; export it as text, or declare a `schema` without it",
                        field.name()
                    )));
                }
                _ => others.push(position),
            }
        }
        if !is_related && context.options.new_columns == OnNewColumns::Ignore {
            return Err(ReadError::Unreadable(
                "has none of the schema's columns; correct `schema`, or set `glob`".to_owned(),
            ));
        }
        let others = self.rows.project(&others).map_err(Error::from)?;
        let lines = write::json_lines(&others).map_err(|error| ReadError::Unreadable(error.message))?;
        builder.is_partial = true;
        for (origin, json) in (0..).zip(lines.lines()) {
            builder.push_json(origin, json)?;
        }
        let mut decoded = builder.finish(schema)?;
        let mut columns = decoded.batch.columns().to_vec();
        let valid_rows = UInt32Array::from(decoded.origins.clone());
        for (at, values) in ready {
            columns[at] = if valid_rows.len() == values.len() {
                values
            } else {
                take(&values, &valid_rows, None).map_err(Error::from)?
            };
        }
        decoded.batch = RecordBatch::try_new(Arc::clone(schema), columns).map_err(Error::from)?;
        Ok(decoded)
    }
}

/// Returns `None` if the values cannot simply be cast to the type `to`.
fn cast_directly(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let from = storable(values.data_type())?;
    let is_exact = from == *to
        || is_text_as_bytes(values, to)
        || (from.is_integer() && matches!(to, DataType::Decimal128(..)))
        || (from.is_integer() && to.is_integer())
        || (from.is_floating() && *to == DataType::Float64);
    if !is_exact {
        return None;
    }
    cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}

/// Whether a string column is stored as plain bytes, as old versions of Hive and Impala wrote it.
fn is_text_as_bytes(values: &ArrayRef, to: &DataType) -> bool {
    (values.data_type(), to) == (&DataType::Binary, &DataType::Utf8)
}
