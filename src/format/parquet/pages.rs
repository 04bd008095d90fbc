//! Builds the pages of one leaf column in one row group. Pages hold dictionary indices for as long as the
//! dictionary saves space, and plain values after that.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::compressor::PageCompressor;
use super::hybrid::{bit_width, push_hybrid, push_run};
use super::leaf::Values;
use super::levels::{Entries, Levels};
use crate::error::Result;
use crate::safeguard::scaled;
use crate::varint;

const PAGE_ROWS: usize = scaled(16_384, 100) as usize;
/// A page ends a little past this size, and so stays under 256 KiB. Up to there, zstd looks for shorter matches.
const PAGE_BYTES: usize = 128 << 10;
const DICTIONARY_BYTES: usize = scaled(1 << 20, 4000) as usize;
/// A dictionary is abandoned if, after this many values, hardly any value has been repeated.
const TRIAL_VALUES: u64 = scaled(2048, 200);
/// The rate at which a dictionary grows is measured over this many values.
const WINDOW_VALUES: u64 = scaled(4096, 300);
/// A dictionary that was abandoned is tried again in the next row group if its entries were used this often on average.
const MIN_USES_PER_ENTRY: u64 = 4;

#[derive(Default)]
pub struct Pages {
    /// The dictionary's values, in plain encoding.
    pub dictionary: Vec<u8>,
    pub entries: u32,
    pub is_plain: bool,
    stays_plain: bool,
    growth: Growth,
    /// The values of the current page, which are either all in `indices` or all in `plain`.
    pub indices: Vec<u32>,
    pub plain: Vec<u8>,
    page_rows: usize,
    /// A row of a nested column may have several entries.
    page_entries: usize,
    /// The repetition and definition levels of the page, unless the column is flat and optional.
    levels: Option<[Levels; 2]>,
    /// The nulls of a flat, optional column. This is `None` until the page has one.
    validity: Option<BooleanBufferBuilder>,
    page_nulls: usize,
    done: Vec<FinishedPage>,
    done_bytes: usize,
    rows: u64,
    values: u64,
    nulls: u64,
}

/// How the dictionary stood at the end of the last window.
#[derive(Default)]
struct Growth {
    values: u64,
    entries: u64,
    /// The share of that window's values that were new.
    rate: f64,
}

impl Growth {
    /// Whether new values keep coming, as times and serial numbers do. Such a dictionary is bound to overflow.
    fn is_steady(&mut self, values: u64, entries: u64) -> bool {
        if values - self.values < WINDOW_VALUES {
            return false;
        }
        let rate = (entries - self.entries) as f64 / (values - self.values) as f64;
        let earlier = std::mem::replace(self, Self { values, entries, rate }).rate;
        rate.min(earlier) * MIN_USES_PER_ENTRY as f64 > 1.0 && rate > 0.95 * earlier
    }
}

struct FinishedPage {
    page: CompressedPage,
    rows: usize,
    nulls: usize,
    bounds: Option<[Vec<u8>; 2]>,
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
        let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else {
            if let Some(validity) = &mut self.validity {
                validity.append_n(rows.len(), true);
            }
            self.count(rows.len(), rows.len(), rows.len());
            return rows;
        };
        let validity = self.validity.get_or_insert_with(|| BooleanBufferBuilder::new(PAGE_ROWS));
        validity.append_n(before + rows.len() - validity.len(), true);
        present.clear();
        present.reserve(rows.len());
        for (at, &row) in rows.iter().enumerate() {
            if nulls.is_valid(row as usize) { present.push(row) } else { validity.set_bit(before + at, false) }
        }
        self.count(rows.len(), rows.len(), present.len());
        present
    }

    /// Records the levels of the entries that this many rows have.
    pub fn note_levels(&mut self, rows: usize, entries: &Entries) {
        for (levels, more) in
            self.levels.get_or_insert_default().iter_mut().zip([&entries.repetition, &entries.definition])
        {
            levels.max = more.max;
            levels.values.extend_from_slice(if more.max > 0 { &more.values } else { &[] });
        }
        self.count(rows, entries.definition.values.len(), entries.present.len());
    }

    fn count(&mut self, rows: usize, entries: usize, values: usize) {
        self.page_rows += rows;
        self.page_entries += entries;
        self.page_nulls += entries - values;
        self.rows += rows as u64;
        self.values += values as u64;
        self.nulls += (entries - values) as u64;
    }

    /// Ends the page or abandons the dictionary if either has reached its limit.
    pub fn keep_within_limits(&mut self, values: &mut dyn Values, compressor: &mut PageCompressor) -> Result<()> {
        let count = self.values;
        let entries = u64::from(self.entries);
        let is_mostly_distinct = count >= TRIAL_VALUES && entries * 100 > count * 98;
        let is_full = self.dictionary.len() > DICTIONARY_BYTES;
        let gives_up = !self.is_plain && (is_mostly_distinct || is_full || self.growth.is_steady(count, entries));
        if gives_up || self.page_entries >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES {
            self.end_page(values, compressor)?;
        }
        if gives_up {
            self.is_plain = true;
            self.stays_plain = count < MIN_USES_PER_ENTRY * entries;
            values.forget_dictionary();
            self.indices = Vec::new();
        }
        Ok(())
    }

    pub fn held(&self) -> usize {
        let levels: usize = self.levels.iter().flatten().map(|levels| levels.values.capacity()).sum();
        self.done_bytes + self.dictionary.capacity() + self.plain.capacity() + 4 * (self.indices.capacity() + levels)
    }

    fn end_page(&mut self, values: &mut dyn Values, compressor: &mut PageCompressor) -> Result<()> {
        let rows = std::mem::take(&mut self.page_rows);
        if rows == 0 {
            return Ok(());
        }
        let mut page = self.take_levels(rows);
        let encoding = if self.indices.is_empty() { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
        if !self.indices.is_empty() {
            let width = bit_width(self.entries - 1).max(1);
            page.push(width as u8);
            push_hybrid(&self.indices, width, &mut page);
        }
        let (plain_bytes, size) = (self.plain.len(), page.len() + self.plain.len());
        // Moving the values within their buffer, which is in the cache, is faster than copying them to a new one.
        self.plain.splice(..0, page);
        let buf = compressor.compress(&self.plain, plain_bytes)?;
        let bounds = values.end_page(&self.indices);
        self.indices.clear();
        self.plain.clear();
        self.done_bytes += buf.len();
        let def_level_encoding = Encoding::RLE;
        let rep_level_encoding = Encoding::RLE;
        let num_values = std::mem::take(&mut self.page_entries) as u32;
        let page =
            Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None };
        let nulls = std::mem::take(&mut self.page_nulls);
        self.done.push(FinishedPage { page: CompressedPage::new(page, size), rows, nulls, bounds });
        Ok(())
    }

    /// Returns the start of the page: its levels, each kind after its length.
    fn take_levels(&mut self, rows: usize) -> Vec<u8> {
        let mut page = Vec::new();
        match (self.levels.take(), self.validity.take()) {
            (Some(levels), _) => {
                for Levels { values, max } in levels.into_iter().filter(|levels| levels.max > 0) {
                    with_length(&mut page, |page| push_hybrid(&values, bit_width(max), page));
                }
            }
            (None, None) => with_length(&mut page, |page| push_run(rows, 1, 1, page)),
            // Arrow's validity bitmap has the same layout as Parquet's bit packing at a width of one bit.
            (None, Some(validity)) => with_length(&mut page, |page| {
                varint::push((rows.div_ceil(8) << 1 | 1) as u64, page);
                page.extend_from_slice(validity.as_slice());
            }),
        }
        page
    }

    /// Returns the finished column chunk, and resets the pages for the next row group.
    pub fn take_chunk(
        &mut self,
        column: ColumnDescPtr,
        values: &mut dyn Values,
        compressor: &mut PageCompressor,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        self.end_page(values, compressor)?;
        let statistics = values.take_statistics(self.nulls);
        values.forget_dictionary();
        let next = Self { is_plain: self.stays_plain, stays_plain: self.stays_plain, ..Self::default() };
        let Self { dictionary, entries, done, done_bytes, rows, values, nulls, .. } = std::mem::replace(self, next);
        let mut sink = TrackedWrite::new(Vec::with_capacity(done_bytes + dictionary.len() + 64 * (done.len() + 1)));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        let mut first_data_page = 0;
        let mut uncompressed = 0;
        if entries > 0 {
            let size = dictionary.len();
            let buf = compressor.compress(&dictionary, 0)?;
            let page = Page::DictionaryPage { buf, num_values: entries, encoding: Encoding::PLAIN, is_sorted: false };
            let written = writer.write_page(CompressedPage::new(page, size))?;
            (first_data_page, uncompressed) = (written.bytes_written as i64, written.uncompressed_size);
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        let mut column_index = ColumnIndexBuilder::new(column.physical_type());
        let mut offset_index = OffsetIndexBuilder::new();
        for FinishedPage { page, rows, nulls, bounds } in done {
            offset_index.append_row_count(rows as i64);
            let written = writer.write_page(page)?;
            offset_index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            uncompressed += written.uncompressed_size;
            // A page of NaNs has no bounds either, but a column with a NaN loses its whole index.
            let is_all_null = bounds.is_none();
            let [min, max] = bounds.unwrap_or_default();
            column_index.append(is_all_null, min, max, nulls as i64);
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(compressor.compression())
            .set_encodings(encodings)
            .set_num_values((values + nulls) as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_dictionary_page_offset((entries > 0).then_some(0))
            .set_data_page_offset(first_data_page)
            .set_statistics(statistics)
            .build()?;
        let (column_index, offset_index) = (Some(column_index.build()?), Some(offset_index.build()));
        Ok((bytes, ColumnCloseResult { column_index, offset_index, ..super::row_group::closed(metadata, rows) }))
    }
}

fn with_length(page: &mut Vec<u8>, push: impl FnOnce(&mut Vec<u8>)) {
    let start = page.len() + 4;
    page.resize(start, 0);
    push(page);
    let length = (page.len() - start) as u32;
    page[start - 4..start].copy_from_slice(&length.to_le_bytes());
}
