//! Builds the pages of one flat, optional column in one row group. Pages hold dictionary indices for as long as the
//! dictionary saves space, and plain values after that.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::compressor::PageCompressor;
use crate::cpu::tuned;
use crate::error::Result;
use crate::safeguard::scaled;
use crate::varint;

const PAGE_ROWS: usize = scaled(16_384, 100) as usize;
const PAGE_BYTES: usize = 256 << 10;
const DICTIONARY_BYTES: usize = scaled(1 << 20, 4000) as usize;
/// A dictionary is abandoned if, after this many values, hardly any value has been repeated.
const TRIAL_VALUES: u64 = scaled(2048, 200);
/// A dictionary that overflowed is tried again in the next row group if its entries were used this often on average.
const MIN_USES_PER_ENTRY: u64 = 4;

#[derive(Default)]
pub struct Pages {
    /// The dictionary's values, in plain encoding.
    pub dictionary: Vec<u8>,
    pub entries: u32,
    pub is_plain: bool,
    stays_plain: bool,
    /// The values of the current page, which are either all in `indices` or all in `plain`.
    pub indices: Vec<u32>,
    pub plain: Vec<u8>,
    page_rows: usize,
    /// `None` until the page has a null.
    validity: Option<BooleanBufferBuilder>,
    done: Vec<CompressedPage>,
    done_bytes: usize,
    rows: u64,
    pub nulls: u64,
}

impl Pages {
    /// Records which of `rows` are null, and returns the others.
    pub fn note_nulls<'a>(
        &mut self,
        nulls: Option<&NullBuffer>,
        rows: &'a [u32],
        present: &'a mut Vec<u32>,
    ) -> &'a [u32] {
        let before = self.page_rows;
        self.page_rows += rows.len();
        self.rows += rows.len() as u64;
        let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else {
            if let Some(validity) = &mut self.validity {
                validity.append_n(rows.len(), true);
            }
            return rows;
        };
        let validity = self.validity.get_or_insert_with(|| BooleanBufferBuilder::new(PAGE_ROWS));
        validity.append_n(self.page_rows - validity.len(), true);
        present.clear();
        present.reserve(rows.len());
        for (at, &row) in rows.iter().enumerate() {
            if nulls.is_valid(row as usize) { present.push(row) } else { validity.set_bit(before + at, false) }
        }
        self.nulls += (rows.len() - present.len()) as u64;
        present
    }

    /// Ends the page or abandons the dictionary if either has reached its limit. Returns true if the dictionary was
    /// abandoned by this call.
    pub fn keep_within_limits(&mut self, compressor: &mut PageCompressor) -> Result<bool> {
        let values = self.rows - self.nulls;
        let entries = u64::from(self.entries);
        let is_mostly_distinct = values >= TRIAL_VALUES && entries * 100 > values * 98;
        let gives_up = !self.is_plain && (is_mostly_distinct || self.dictionary.len() > DICTIONARY_BYTES);
        if gives_up || self.page_rows >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES {
            self.end_page(compressor)?;
        }
        if gives_up {
            self.is_plain = true;
            self.stays_plain = values < MIN_USES_PER_ENTRY * entries;
            self.indices = Vec::new();
        }
        Ok(gives_up)
    }

    pub fn held(&self) -> usize {
        self.done_bytes + self.dictionary.capacity() + self.plain.capacity() + 4 * self.indices.capacity()
    }

    fn end_page(&mut self, compressor: &mut PageCompressor) -> Result<()> {
        let rows = std::mem::take(&mut self.page_rows);
        if rows == 0 {
            return Ok(());
        }
        let mut page = vec![0; 4];
        match self.validity.take() {
            None => push_run(rows, 1, 1, &mut page),
            // Arrow's validity bitmap has the same layout as Parquet's bit packing at a width of one bit.
            Some(validity) => {
                varint::push((rows.div_ceil(8) << 1 | 1) as u64, &mut page);
                page.extend_from_slice(validity.as_slice());
            }
        }
        let levels = page.len() as u32 - 4;
        page[..4].copy_from_slice(&levels.to_le_bytes());
        let encoding = if self.indices.is_empty() { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
        if !self.indices.is_empty() {
            tuned(
                #[inline(always)]
                || push_indices(&self.indices, self.entries, &mut page),
            );
        }
        let size = page.len() + self.plain.len();
        let buf = compressor.compress(&page, &self.plain)?;
        self.indices.clear();
        self.plain.clear();
        self.done_bytes += buf.len();
        let def_level_encoding = Encoding::RLE;
        let rep_level_encoding = Encoding::RLE;
        let num_values = rows as u32;
        let page =
            Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None };
        self.done.push(CompressedPage::new(page, size));
        Ok(())
    }

    /// Returns the finished column chunk, and resets the pages for the next row group.
    pub fn take_chunk(
        &mut self,
        column: ColumnDescPtr,
        statistics: Statistics,
        compressor: &mut PageCompressor,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.end_page(compressor)?;
        let next = Self { is_plain: self.stays_plain, stays_plain: self.stays_plain, ..Self::default() };
        let Self { dictionary, entries, done, done_bytes, rows, .. } = std::mem::replace(self, next);
        let mut sink = TrackedWrite::new(Vec::with_capacity(done_bytes + dictionary.len() + 64 * (done.len() + 1)));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let mut first_data_page = 0;
        let mut uncompressed = 0;
        if entries > 0 {
            let size = dictionary.len();
            let buf = compressor.compress(&dictionary, &[])?;
            let page = Page::DictionaryPage { buf, num_values: entries, encoding: Encoding::PLAIN, is_sorted: false };
            let written = writer.write_page(CompressedPage::new(page, size))?;
            (first_data_page, uncompressed) = (written.bytes_written as i64, written.uncompressed_size);
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        for page in done {
            uncompressed += writer.write_page(page)?.uncompressed_size;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(compressor.compression())
            .set_encodings(encodings)
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_dictionary_page_offset((entries > 0).then_some(0))
            .set_data_page_offset(first_data_page)
            .set_statistics(statistics)
            .build()?;
        Ok((bytes, super::row_group::closed(metadata, rows)))
    }
}

fn push_run(count: usize, value: u32, width: u32, out: &mut Vec<u8>) {
    varint::push((count << 1) as u64, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// Appends dictionary indices in Parquet's hybrid of run-length encoding and bit packing. Runs are looked for at every
/// eighth index.
#[inline(always)]
fn push_indices(indices: &[u32], entries: u32, out: &mut Vec<u8>) {
    /// Some readers unpack a whole run into a buffer of this many groups.
    const GROUPS_PER_RUN: usize = 63;
    let width = (u32::BITS - (entries - 1).leading_zeros()).max(1);
    out.reserve(indices.len() * width as usize / 8 + 1024);
    out.push(width as u8);
    let mut rest = indices;
    let is_run = |start: &[u32]| start.len() >= 16 && start[..16] == [start[0]; 16];
    while let Some(&first) = rest.first() {
        let count = if is_run(rest) {
            let count = rest.iter().take_while(|index| **index == first).count();
            push_run(count, first, width, out);
            count
        } else {
            let most = rest.len().div_ceil(8).min(GROUPS_PER_RUN);
            let groups = (1..most).find(|group| is_run(&rest[8 * group..])).unwrap_or(most);
            let count = rest.len().min(8 * groups);
            let end = out.len() + 1 + groups * width as usize;
            varint::push((groups << 1 | 1) as u64, out);
            let mut bits = 0_u64;
            let mut filled = 0;
            for &index in &rest[..count] {
                bits |= u64::from(index) << filled;
                filled += width;
                if filled >= 32 {
                    out.extend_from_slice(&(bits as u32).to_le_bytes());
                    (bits, filled) = (bits >> 32, filled - 32);
                }
            }
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            out.resize(end, 0);
            count
        };
        rest = &rest[count..];
    }
}
