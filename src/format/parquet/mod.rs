//! Writes a Parquet file. The parquet crate writes the file's structure, and encodes the rarer types. Text and numbers
//! are encoded here, straight from the chosen rows of a batch, because they take most of a load's time.

mod compressor;
mod hybrid;
mod leaf;
mod levels;
mod nan;
mod number;
mod pages;
mod row_group;
mod text;

use std::io;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, SchemaRef};
use object_store::{PutPayload, PutPayloadMut};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::Compression;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use self::leaf::Leaf;
use self::row_group::ColumnChunk;
pub use self::row_group::RowGroup;
use crate::definition::Codec;
use crate::error::Result;

const ROWS_PER_GROUP: usize = 1 << 20;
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
    Own(Vec<Leaf>),
    /// A column that the parquet crate encodes. It has one writer for each leaf while a row group is open.
    Library { writers: Vec<ArrowColumnWriter>, has_nan: bool },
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
            .set_write_batch_size(8192)
            .set_key_value_metadata(Some(vec![KeyValue::new(SPARK_VERSION.0.to_owned(), SPARK_VERSION.1.to_owned())]));
        let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let (file, factory) = ArrowWriter::try_new_with_options(Output::default(), Arc::clone(&schema), options)?
            .into_serialized_writer()?;
        let column = |field: &Arc<Field>| {
            Leaf::all_of(field.data_type(), compression)
                .map_or(Column::Library { writers: Vec::new(), has_nan: false }, Column::Own)
        };
        Ok(Self { columns: schema.fields().iter().map(column).collect(), file, factory, schema, rows: 0 })
    }

    /// Whether the row groups of another file can be appended as they are. Either all row groups of a file have a page
    /// index, or none has.
    pub fn can_copy_from(&self, other: &ParquetMetaData) -> bool {
        other.offset_index().is_some()
            && self.file.schema_descr().root_schema().get_fields() == other.file_metadata().schema().get_fields()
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
        for ((column, array), field) in self.columns.iter_mut().zip(batch.columns()).zip(self.schema.fields()) {
            match column {
                Column::Own(leaves) => leaf::encode(leaves, field, array, rows)?,
                Column::Library { writers, has_nan } => {
                    *has_nan |= nan::is_among(array, rows);
                    let chosen = match array.null_count() {
                        nulls if nulls == array.len() || rows.len() == array.len() => array.slice(0, rows.len()),
                        _ => take(array, &UInt32Array::from(rows.to_vec()), None)?,
                    };
                    let parts = compute_leaves(field, &chosen)?;
                    writers.iter_mut().zip(&parts).try_for_each(|(writer, part)| writer.write(part))?;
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
            if let Column::Library { writers, .. } = column {
                writers.clear();
            }
        }
        for (leaf, writer) in
            self.factory.create_column_writers(self.file.flushed_row_groups().len())?.into_iter().enumerate()
        {
            if let Column::Library { writers, .. } =
                &mut self.columns[self.file.schema_descr().get_column_root_idx(leaf)]
            {
                writers.push(writer);
            }
        }
        Ok(())
    }

    /// The memory that ending the row group would free.
    pub fn held(&self) -> usize {
        let held = |column: &Column| match column {
            Column::Own(leaves) => leaves.iter().map(Leaf::held).sum::<usize>(),
            Column::Library { writers, .. } => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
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
        let descriptors = self.file.schema_descr().columns();
        let mut chunks = Vec::new();
        for column in &mut self.columns {
            match column {
                Column::Own(leaves) => {
                    for leaf in leaves {
                        chunks.push(leaf.take_chunk(Arc::clone(&descriptors[chunks.len()]))?);
                    }
                }
                Column::Library { writers, has_nan } => {
                    let has_nan = std::mem::take(has_nan);
                    for writer in writers.drain(..) {
                        let mut chunk = writer.close()?;
                        if has_nan {
                            *chunk.close_mut() = nan::without_bounds(chunk.close().clone())?;
                        }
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
