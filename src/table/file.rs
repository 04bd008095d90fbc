//! One data file on its way to the store.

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
use crate::definition::{Codec, FileCompression, FileFormat};
use crate::error::{Error, Result};
use crate::format::write::{CsvWriter, Packer, json_lines, texts};
use crate::record::DataFile;
use crate::storage::{Folder, Upload};

const CSV: CsvWriter = CsvWriter { for_spreadsheets: false };

/// How the files of a sink are written.
#[derive(Clone, Copy)]
pub enum Encoding {
    Delta(Codec),
    /// These get hidden names, since no log says which files count.
    Parquet(Codec),
    Text(FileFormat, FileCompression),
}

pub struct OpenFile {
    entry: DataFile,
    encoder: Encoder,
    upload: Upload,
}

enum Encoder {
    Parquet {
        writer: Box<ArrowWriter<Vec<u8>>>,
        schema: SchemaRef,
        /// For each column with statistics.
        has_nan: Vec<bool>,
    },
    Text(FileFormat, Box<Packer>),
}

/// The name that a file with a hidden one is to get.
pub fn visible_name(hidden: &str) -> String {
    let (folders, name) = hidden.split_at(hidden.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folders}{}", name.trim_start_matches('.').trim_end_matches(".tmp"))
}

impl OpenFile {
    /// `entry` has the partition's folders for its path.
    pub fn new(
        folder: &Folder,
        mut entry: DataFile,
        batch: u64,
        schema: SchemaRef,
        encoding: Encoding,
        properties: WriterProperties,
    ) -> Result<Self> {
        let (mut start, name) = (Vec::new(), format!("part-{batch:05}-{}", uuid::Uuid::new_v4()));
        let (encoder, name) = if let Encoding::Text(format, compression) = encoding {
            let (packer, packed) = Packer::new(compression).map_err(Error::fatal)?;
            let extension = match format {
                FileFormat::Csv => CSV.header(&schema, &mut start).map(|()| "csv")?,
                FileFormat::Json => "json",
                _ => "txt",
            };
            (Encoder::Text(format, Box::new(packer)), format!("{name}.{extension}{packed}"))
        } else {
            let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
            let writer = Box::new(ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?);
            let has_nan = vec![false; schema.fields().len().min(stats::INDEXED_COLUMNS)];
            (Encoder::Parquet { writer, schema, has_nan }, format!("{name}.parquet"))
        };
        entry.path += &if matches!(encoding, Encoding::Delta(_)) { name } else { format!(".{name}.tmp") };
        let mut file = Self { upload: Upload::new(folder, &entry.path)?, entry, encoder };
        file.send(&start).map(|()| file)
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let mut text = Vec::new();
        match &mut self.encoder {
            Encoder::Parquet { writer, has_nan, .. } => {
                has_nan.iter_mut().zip(rows.columns()).for_each(|(has_nan, column)| *has_nan |= holds_nan(column));
                writer.write(rows)?;
            }
            Encoder::Text(FileFormat::Csv, _) => CSV.rows(rows, &mut text)?,
            Encoder::Text(FileFormat::Json, _) => text = json_lines(rows)?.into_bytes(),
            Encoder::Text(..) => {
                text.extend(texts(rows.column(0))?.iter().flat_map(|line| line.unwrap_or("").bytes().chain([b'\n'])))
            }
        }
        self.entry.rows += rows.num_rows() as u64;
        self.send(&text)
    }

    /// The memory that ending the row group would free.
    pub fn held(&self) -> usize {
        if let Encoder::Parquet { writer, .. } = &self.encoder { writer.memory_size() } else { 0 }
    }

    pub fn length(&self) -> u64 {
        self.upload.length
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        if let Encoder::Parquet { writer, .. } = &mut self.encoder {
            writer.flush()?;
        }
        self.send(&[])
    }

    fn send(&mut self, text: &[u8]) -> Result<()> {
        let encoded = match &mut self.encoder {
            Encoder::Parquet { writer, .. } => std::mem::take(writer.inner_mut()),
            Encoder::Text(_, packer) => packer.pack(text).map_err(Error::fatal)?,
        };
        if encoded.is_empty() { Ok(()) } else { self.upload.send(encoded) }
    }

    /// The file exists once the task ends.
    pub fn close(mut self) -> Result<(DataFile, JoinHandle<Result<()>>)> {
        let (rest, stats) = match self.encoder {
            Encoder::Parquet { mut writer, schema, has_nan } => {
                let stats = stats::json(&schema, &writer.finish()?, &has_nan)?;
                (std::mem::take(writer.inner_mut()), stats)
            }
            Encoder::Text(_, packer) => (packer.finish().map_err(Error::fatal)?, String::new()),
        };
        self.upload.send(rest)?;
        Ok((DataFile { size: self.upload.length, stats, ..self.entry }, self.upload.finish()))
    }
}

fn holds_nan(column: &ArrayRef) -> bool {
    match column.data_type() {
        DataType::Float64 => column.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan()),
        DataType::Float32 => column.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan()),
        _ => false,
    }
}

/// Encoding is most of a load's time, and much of that goes to dictionaries of values that never repeat.
pub fn properties(encoding: Encoding, sample: &RecordBatch) -> WriterProperties {
    let (Encoding::Delta(codec) | Encoding::Parquet(codec)) = encoding else { return WriterProperties::default() };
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
    // A time repeats among its neighbours at most, where other values may come again later.
    let tenths = if matches!(column.data_type(), DataType::Timestamp(..)) { 5 } else { 9 };
    rows.num_rows() >= 256 && rows.iter().collect::<HashSet<_>>().len() * 10 > rows.num_rows() * tenths
}
