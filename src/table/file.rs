//! One Parquet file on its way to the store.

use std::collections::HashSet;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type, Float64Type, SchemaRef};
use arrow::row::{RowConverter, SortField};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use tokio::task::JoinHandle;

use super::stats;
use crate::definition::Codec;
use crate::error::Result;
use crate::record::DataFile;
use crate::storage::{Folder, Upload};

pub struct OpenFile {
    entry: DataFile,
    schema: SchemaRef,
    encoder: ArrowWriter<Vec<u8>>,
    upload: Upload,
    /// For each column with statistics.
    has_nan: Vec<bool>,
}

impl OpenFile {
    pub fn new(folder: &Folder, entry: DataFile, schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        Ok(Self {
            encoder: ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?,
            upload: Upload::new(folder, &entry.path)?,
            has_nan: vec![false; schema.fields().len().min(stats::INDEXED_COLUMNS)],
            entry,
            schema,
        })
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for (has_nan, column) in self.has_nan.iter_mut().zip(rows.columns()) {
            *has_nan |= match column.data_type() {
                DataType::Float64 => column.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan()),
                DataType::Float32 => column.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan()),
                _ => false,
            };
        }
        self.entry.rows += rows.num_rows() as u64;
        self.encoder.write(rows)?;
        self.send()
    }

    /// The memory that ending the row group would free.
    pub fn held(&self) -> usize {
        self.encoder.memory_size()
    }

    pub fn length(&self) -> u64 {
        self.upload.length
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        self.encoder.flush()?;
        self.send()
    }

    fn send(&mut self) -> Result<()> {
        let encoded = std::mem::take(self.encoder.inner_mut());
        if encoded.is_empty() { Ok(()) } else { self.upload.send(encoded) }
    }

    /// The file exists once the task ends.
    pub fn close(mut self) -> Result<(DataFile, JoinHandle<Result<()>>)> {
        let footer = self.encoder.finish()?;
        self.send()?;
        let stats = stats::json(&self.schema, &footer, &self.has_nan)?;
        Ok((DataFile { size: self.upload.length, stats, ..self.entry }, self.upload.finish()))
    }
}

/// Encoding is most of a load's time, and much of that goes to dictionaries of values that never repeat.
pub fn properties(codec: Codec, sample: &RecordBatch) -> WriterProperties {
    let compression = match codec {
        Codec::Snappy => Compression::SNAPPY,
        Codec::Zstd => Compression::ZSTD(Default::default()),
        Codec::Gzip => Compression::GZIP(Default::default()),
        Codec::Lz4 => Compression::LZ4_RAW,
        Codec::None => Compression::UNCOMPRESSED,
    };
    let mut builder = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(8192);
    for (field, column) in sample.schema().fields().iter().zip(sample.columns()) {
        if rarely_repeats(column) {
            builder = builder.set_column_dictionary_enabled(ColumnPath::new(vec![field.name().clone()]), false);
        }
    }
    builder.build()
}

fn rarely_repeats(column: &ArrayRef) -> bool {
    let sample = column.slice(0, column.len().min(2048));
    let converter = RowConverter::new(vec![SortField::new(sample.data_type().clone())]);
    let Ok(rows) = converter.and_then(|converter| converter.convert_columns(&[sample])) else { return false };
    rows.num_rows() >= 256 && rows.iter().collect::<HashSet<_>>().len() * 10 > rows.num_rows() * 9
}
