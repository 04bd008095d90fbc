//! Encodes one data file, and uploads it while it is being written.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use tokio::task::JoinHandle;

use super::{Author, partition, stats};
use crate::definition::{Codec, FileCompression, FileFormat};
use crate::error::{Error, Result};
use crate::format::write::{CsvWriter, Packer, json_lines, texts};
use crate::format::{ParquetWriter, RowGroup};
use crate::record::DataFile;
use crate::storage::{Folder, Upload};

const CSV: CsvWriter = CsvWriter { for_spreadsheets: false };

/// How the files of a sink are written.
#[derive(Clone, Copy)]
pub enum Encoding {
    Delta(Codec),
    /// Plain Parquet files. Like text files, they are written under hidden names, since no log says which files count.
    Parquet(Codec),
    Text(FileFormat, FileCompression),
}

pub struct OpenFile {
    entry: DataFile,
    encoder: Encoder,
    upload: Upload,
}

enum Encoder {
    Parquet { writer: Box<ParquetWriter>, schema: SchemaRef, indexes_everything: bool },
    Text(FileFormat, Box<Packer>),
}

impl OpenFile {
    /// `partition` has the name and the value of each partition column, in the order of their folders.
    pub fn new(
        folder: &Folder,
        partition: &[(String, Option<String>)],
        author: Author,
        schema: SchemaRef,
        encoding: Encoding,
        indexes_everything: bool,
    ) -> Result<Self> {
        let subfolder = if let Encoding::Delta(_) = encoding { partition::folder } else { partition::whole_folder };
        let path = partition.iter().map(|(name, value)| subfolder(name, value.as_deref()) + "/").collect();
        let mut entry =
            DataFile { path, size: 0, rows: 0, partition: partition.iter().cloned().collect(), stats: String::new() };
        let mut start = Vec::new();
        let name = author.new_name();
        let (encoder, name) = match encoding {
            Encoding::Text(format, compression) => {
                let (packer, packed) = Packer::new(compression).map_err(Error::fatal)?;
                let extension = match format {
                    FileFormat::Csv => CSV.header(&schema, &mut start).map(|()| "csv")?,
                    FileFormat::Json => "json",
                    _ => "txt",
                };
                (Encoder::Text(format, Box::new(packer)), format!("{name}.{extension}{packed}"))
            }
            Encoding::Delta(codec) | Encoding::Parquet(codec) => {
                let writer = Box::new(ParquetWriter::new(schema.clone(), codec)?);
                (Encoder::Parquet { writer, schema, indexes_everything }, format!("{name}.parquet"))
            }
        };
        entry.path += &if matches!(encoding, Encoding::Delta(_)) { name } else { format!(".{name}.tmp") };
        let mut file = Self { upload: Upload::new(folder, &entry.path)?, entry, encoder };
        file.send(&start).map(|()| file)
    }

    /// Writes the given rows of `batch`. Their positions must ascend.
    pub fn write(&mut self, batch: &RecordBatch, rows: &[u32]) -> Result<()> {
        let mut text = Vec::new();
        let chosen = || take_record_batch(batch, &UInt32Array::from(rows.to_vec()));
        match &mut self.encoder {
            Encoder::Parquet { writer, .. } => writer.write(batch, rows)?,
            Encoder::Text(FileFormat::Csv, _) => CSV.rows(&chosen()?, &mut text)?,
            Encoder::Text(FileFormat::Json, _) => text = json_lines(&chosen()?)?.into_bytes(),
            Encoder::Text(..) => text
                .extend(texts(chosen()?.column(0))?.iter().flat_map(|line| line.unwrap_or("").bytes().chain([b'\n']))),
        }
        self.entry.rows += rows.len() as u64;
        self.send(&text)
    }

    /// Adds a row group that was encoded elsewhere to a Parquet file.
    pub fn append(&mut self, group: RowGroup) -> Result<()> {
        let Encoder::Parquet { writer, .. } = &mut self.encoder else { unreachable!("text files have no row groups") };
        self.entry.rows += group.rows;
        writer.append(group)?;
        self.send(&[])
    }

    /// Returns the bytes of memory that ending the row group would free.
    pub fn held(&self) -> usize {
        if let Encoder::Parquet { writer, .. } = &self.encoder { writer.held() } else { 0 }
    }

    pub fn length(&self) -> u64 {
        self.upload.length
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        if let Encoder::Parquet { writer, .. } = &mut self.encoder {
            writer.end_row_group()?;
        }
        self.send(&[])
    }

    fn send(&mut self, text: &[u8]) -> Result<()> {
        let encoded = match &mut self.encoder {
            Encoder::Parquet { writer, .. } => writer.take_output(),
            Encoder::Text(_, packer) => packer.pack(text).map_err(Error::fatal)?.into(),
        };
        encoded.into_iter().filter(|block| !block.is_empty()).try_for_each(|block| self.upload.send(block))
    }

    /// Finishes the file. It exists in the store only once the returned task has ended.
    pub fn close(mut self) -> Result<(DataFile, JoinHandle<Result<()>>)> {
        let (rest, stats) = match self.encoder {
            Encoder::Parquet { mut writer, schema, indexes_everything } => {
                let stats = stats::json(&schema, &writer.finish()?, indexes_everything)?;
                (writer.take_output(), stats)
            }
            Encoder::Text(_, packer) => (packer.finish().map_err(Error::fatal)?.into(), String::new()),
        };
        rest.into_iter().try_for_each(|block| self.upload.send(block))?;
        Ok((DataFile { size: self.upload.length, stats, ..self.entry }, self.upload.finish()))
    }
}
