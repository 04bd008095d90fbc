//! Reads an Avro container file block by block. arrow-avro's own reader takes a file that is cut short for a whole one,
//! and never returns from a block that holds more records than it says.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow_avro::reader::{ReaderBuilder, read_header_info};

use super::types::storable_rows;
use crate::format::{CHUNK_BYTES, LegacyCalendar};
use crate::varint;

const MAX_BLOCK_BYTES: u64 = 256 << 20;
const MAX_BLOCK_RECORDS: u64 = 1 << 24;
const ROWS_PER_CHUNK: usize = 8192;

struct Blocks {
    file: BufReader<File>,
    header: Vec<u8>,
    sync: [u8; 16],
    schema: SchemaRef,
    calendar: Option<LegacyCalendar>,
}

pub fn open_file(mut file: File) -> Result<Box<dyn RecordBatchReader>, Box<dyn Error>> {
    file.rewind()?;
    let mut file = BufReader::new(file);
    let info = read_header_info(&mut file)?;
    let mut header = vec![0; info.header_len() as usize];
    file.rewind()?;
    file.read_exact(&mut header)?;
    let reader = ReaderBuilder::new().build(&header[..])?;
    let note = |key: &str| std::str::from_utf8(reader.avro_header().get(format!("org.apache.spark.{key}"))?).ok();
    let (schema, calendar) = (reader.schema(), LegacyCalendar::of_notes(note));
    let storable = storable_rows(&RecordBatch::new_empty(schema.clone()))?.schema();
    let mut blocks = Blocks { file, header, sync: info.sync(), schema, calendar };
    Ok(Box::new(RecordBatchIterator::new(std::iter::from_fn(move || blocks.next_chunk().transpose()), storable)))
}

impl Blocks {
    fn next_chunk(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let mut parts = Vec::new();
        let (mut rows, mut bytes) = (0, 0);
        while rows < ROWS_PER_CHUNK && bytes < CHUNK_BYTES && !self.file.fill_buf()?.is_empty() {
            let (count, size) = (self.number(MAX_BLOCK_RECORDS)?, self.number(MAX_BLOCK_BYTES)?);
            parts.extend(self.block(count, size)?);
            (rows, bytes) = (rows + count as usize, bytes + size as usize);
        }
        if rows + bytes == 0 {
            return Ok(None);
        }
        let parts = parts.iter().map(storable_rows).collect::<Result<Vec<_>, _>>()?;
        let rows = concat_batches(&storable_rows(&RecordBatch::new_empty(self.schema.clone()))?.schema(), &parts)?;
        self.calendar.as_ref().map_or(Ok(rows.clone()), |calendar| calendar.rebase(&rows)).map(Some)
    }

    /// Reads a number that must lie between 0 and `most`.
    fn number(&mut self, most: u64) -> Result<u64, ArrowError> {
        let mut bytes = Vec::new();
        while bytes.last().is_none_or(|last| last & 0x80 != 0) && bytes.len() < 10 {
            let mut byte = [0];
            self.file.read_exact(&mut byte).map_err(|_| damaged("it is cut short"))?;
            bytes.extend(byte);
        }
        let doubled = varint::take(&mut &bytes[..]).filter(|doubled| doubled % 2 == 0 && doubled / 2 <= most);
        doubled.map(|doubled| doubled / 2).ok_or_else(|| damaged("a block is damaged, or is over 256 MiB"))
    }

    /// Decodes a block as a file of its own that claims to have more records, so that any surplus comes to light.
    fn block(&mut self, count: u64, size: u64) -> Result<Option<RecordBatch>, ArrowError> {
        let mut block = Vec::new();
        varint::push(4 * MAX_BLOCK_RECORDS, &mut block);
        varint::push(2 * size, &mut block);
        let length = size + self.sync.len() as u64;
        if self.file.by_ref().take(length).read_to_end(&mut block)? as u64 != length {
            return Err(damaged("it is cut short"));
        }
        if !block.ends_with(&self.sync) {
            return Err(damaged("a block is damaged"));
        }
        let mut reader =
            ReaderBuilder::new().with_batch_size(count.max(1) as usize).build(self.header.chain(&block[..]))?;
        let rows = reader.next().transpose()?;
        if rows.as_ref().map_or(0, RecordBatch::num_rows) as u64 != count || reader.next().is_some() {
            return Err(damaged("a block does not have as many records as it says"));
        }
        Ok(rows)
    }
}

fn damaged(cause: &str) -> ArrowError {
    ArrowError::AvroError(cause.to_owned())
}
