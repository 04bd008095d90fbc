//! Writes a Parquet file. The parquet crate writes the file's structure, and encodes nested and rare types. Flat text
//! and numbers are encoded here, straight from the chosen rows of a batch, because they take most of a load's time.

mod compressor;
mod nan;
mod number;
mod pages;
mod row_group;
mod text;

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, SchemaRef};
use object_store::{PutPayload, PutPayloadMut};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

use self::compressor::PageCompressor;
use self::number::Numbers;
use self::pages::Pages;
use self::row_group::ColumnChunk;
pub use self::row_group::RowGroup;
use self::text::Texts;
use crate::definition::Codec;
use crate::error::Result;

const ROWS_PER_GROUP: usize = 1 << 20;
/// The limits on pages and dictionaries are checked after every this many rows.
const ROWS_PER_STEP: usize = 2048;
const BLOCK_BYTES: usize = 256 << 10;

/// Spark 3 refuses dates before 1582 and timestamps before 1900, unless a file says that it was written by a version
/// that uses today's calendar for them.
const SPARK_VERSION: (&str, &str) = ("org.apache.spark.version", "3.1.0");

pub struct ParquetWriter {
    file: SerializedFileWriter<Output>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    columns: Vec<Column>,
    rows: usize,
    /// For each column, whether the open row group has a NaN in it.
    has_nan: Vec<bool>,
}

/// The output is kept in blocks, so that uploaded bytes are freed even while the end of their row group waits for the
/// next part of the upload.
struct Output(PutPayloadMut);

impl Default for Output {
    fn default() -> Self {
        Self(PutPayloadMut::new().with_block_size(BLOCK_BYTES))
    }
}

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Column {
    /// A column that this module encodes.
    Own(Box<dyn Values>, Box<Pages>, PageCompressor),
    /// A column that the parquet crate encodes. It has one writer for each leaf while a row group is open.
    Library(Vec<ArrowColumnWriter>),
}

/// The part of encoding a column that depends on its type.
trait Values: Send {
    /// Encodes the given rows of `array`, none of which may be null.
    fn push(&mut self, array: &ArrayRef, rows: &[u32], pages: &mut Pages);

    fn forget_dictionary(&mut self);

    fn held(&self) -> usize;

    /// Returns the statistics of the values that were pushed since the last call.
    fn take_statistics(&mut self, nulls: u64) -> Statistics;
}

fn values_for(field: &Field) -> Option<Box<dyn Values>> {
    Some(match field.data_type() {
        _ if !field.is_nullable() => return None,
        DataType::Utf8 => Box::new(Texts::default()),
        DataType::Int32 | DataType::Date32 => Box::new(Numbers::<i32>::default()),
        DataType::Int64 | DataType::Timestamp(..) => Box::new(Numbers::<i64>::default()),
        DataType::Float32 => Box::new(Numbers::<f32>::default()),
        DataType::Float64 => Box::new(Numbers::<f64>::default()),
        _ => return None,
    })
}

impl ParquetWriter {
    pub fn new(schema: SchemaRef, codec: Codec) -> Result<Self> {
        let compression = match codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Zstd => Compression::ZSTD(Default::default()),
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Lz4 => Compression::LZ4_RAW,
            Codec::None => Compression::UNCOMPRESSED,
        };
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_write_batch_size(8192)
            .set_key_value_metadata(Some(vec![KeyValue::new(SPARK_VERSION.0.to_owned(), SPARK_VERSION.1.to_owned())]));
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let (file, factory) = ArrowWriter::try_new_with_options(Output::default(), Arc::clone(&schema), options)?
            .into_serialized_writer()?;
        let column = |field: &Arc<Field>| match values_for(field).zip(PageCompressor::of(compression)) {
            Some((values, compressor)) => Column::Own(values, Box::default(), compressor),
            None => Column::Library(Vec::new()),
        };
        Ok(Self {
            has_nan: vec![false; schema.fields().len()],
            columns: schema.fields().iter().map(column).collect(),
            file,
            factory,
            schema,
            rows: 0,
        })
    }

    pub fn has_schema_of(&self, other: &ParquetMetaData) -> bool {
        self.file.schema_descr().root_schema().get_fields() == other.file_metadata().schema().get_fields()
    }

    /// Whether a column of text may be given as a dictionary with 32-bit keys.
    pub fn takes_dictionary(&self, column: usize) -> bool {
        matches!(self.columns[column], Column::Own(..)) && *self.schema.field(column).data_type() == DataType::Utf8
    }

    /// Writes the given rows of `batch`. `rows` must ascend.
    pub fn write(&mut self, batch: &RecordBatch, rows: &[u32]) -> Result<()> {
        self.encode(batch, rows)?;
        if self.rows >= ROWS_PER_GROUP { self.end_row_group() } else { Ok(()) }
    }

    /// Like `write`, but never ends the row group.
    pub fn encode(&mut self, batch: &RecordBatch, rows: &[u32]) -> Result<()> {
        if self.rows == 0 {
            self.start_row_group()?;
        }
        self.has_nan
            .iter_mut()
            .zip(batch.columns())
            .for_each(|(has_nan, array)| *has_nan |= nan::is_among(array, rows));
        let mut present = Vec::new();
        for ((column, array), field) in self.columns.iter_mut().zip(batch.columns()).zip(self.schema.fields()) {
            match column {
                Column::Own(values, pages, compressor) => {
                    for rows in rows.chunks(ROWS_PER_STEP) {
                        values.push(array, pages.note_nulls(array.nulls(), rows, &mut present), pages);
                        if pages.keep_within_limits(compressor)? {
                            values.forget_dictionary();
                        }
                    }
                }
                Column::Library(leaves) => {
                    let chosen = match array.null_count() {
                        nulls if nulls == array.len() || rows.len() == array.len() => array.slice(0, rows.len()),
                        _ => take(array, &UInt32Array::from(rows.to_vec()), None)?,
                    };
                    let parts = compute_leaves(field, &chosen)?;
                    leaves.iter_mut().zip(&parts).try_for_each(|(leaf, part)| leaf.write(part))?;
                }
            }
        }
        self.rows += rows.len();
        Ok(())
    }

    fn start_row_group(&mut self) -> Result<()> {
        if self.columns.iter().all(|column| matches!(column, Column::Own(..))) {
            return Ok(());
        }
        for column in &mut self.columns {
            if let Column::Library(leaves) = column {
                leaves.clear();
            }
        }
        for (leaf, writer) in
            self.factory.create_column_writers(self.file.flushed_row_groups().len())?.into_iter().enumerate()
        {
            if let Column::Library(leaves) = &mut self.columns[self.file.schema_descr().get_column_root_idx(leaf)] {
                leaves.push(writer);
            }
        }
        Ok(())
    }

    /// The memory that ending the row group would free.
    pub fn held(&self) -> usize {
        let held = |column: &Column| match column {
            Column::Own(values, pages, _) => values.held() + pages.held(),
            Column::Library(leaves) => leaves.iter().map(ArrowColumnWriter::memory_size).sum(),
        };
        self.columns.iter().map(held).sum()
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let group = self.take_row_group()?;
        self.append(group)
    }

    pub fn append(&mut self, group: RowGroup) -> Result<()> {
        group.append_to(&mut self.file)
    }

    /// Ends the open row group, which must have rows, without writing it to the file.
    pub fn take_row_group(&mut self) -> Result<RowGroup> {
        let leaves = self.file.schema_descr().columns();
        let mut chunks = Vec::new();
        for (column, has_nan) in self.columns.iter_mut().zip(self.has_nan.iter_mut().map(std::mem::take)) {
            let without_bounds_if_nan = |chunk| if has_nan { nan::without_bounds(chunk) } else { Ok(chunk) };
            match column {
                Column::Own(values, pages, compressor) => {
                    let statistics = values.take_statistics(pages.nulls);
                    let (bytes, chunk) = pages.take_chunk(Arc::clone(&leaves[chunks.len()]), statistics, compressor)?;
                    values.forget_dictionary();
                    chunks.push(ColumnChunk::Bytes(bytes, without_bounds_if_nan(chunk)?));
                }
                Column::Library(writers) => {
                    for writer in writers.drain(..) {
                        let mut chunk = writer.close()?;
                        *chunk.close_mut() = without_bounds_if_nan(chunk.close().clone())?;
                        chunks.push(ColumnChunk::Library(chunk));
                    }
                }
            }
        }
        Ok(RowGroup { rows: std::mem::take(&mut self.rows) as u64, chunks })
    }

    /// Returns the bytes of the file that were written since the last call.
    pub fn take_output(&mut self) -> PutPayload {
        std::mem::take(self.file.inner_mut()).0.freeze()
    }

    pub fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_row_group()?;
        Ok(self.file.finish()?)
    }
}

#[cfg(test)]
mod tests;
