//! Encodes the leaves of a column, which hold its text and numbers. A flat column is its own only leaf.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use parquet::basic::Compression;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::compressor::PageCompressor;
use super::levels::Entries;
use super::nan;
use super::number::Numbers;
use super::pages::Pages;
use super::row_group::ColumnChunk;
use super::text::Texts;
use crate::error::Result;

/// The limits on pages and dictionaries are checked after every this many rows.
const ROWS_PER_STEP: usize = 2048;

/// The part of encoding a column that depends on its type.
pub trait Values: Send {
    /// Encodes the given rows of `array`, none of which may be null.
    fn push(&mut self, array: &ArrayRef, rows: &[u32], pages: &mut Pages);

    fn forget_dictionary(&mut self);

    fn held(&self) -> usize;

    /// Returns bounds of the values that were pushed since the last call, as the page index stores them. `indices` are
    /// those values, unless they are plain.
    fn end_page(&mut self, indices: &[u32]) -> Option<[Vec<u8>; 2]>;

    /// Returns the statistics of the pages that were ended since the last call.
    fn take_statistics(&mut self, nulls: u64) -> Statistics;
}

pub struct Leaf {
    values: Box<dyn Values>,
    pages: Pages,
    compressor: PageCompressor,
    /// Whether the open row group has a NaN.
    has_nan: bool,
}

impl Leaf {
    /// Returns `None` if the type of any leaf, or the compression, is left to the parquet crate.
    pub fn all_of(data_type: &DataType, compression: Compression) -> Option<Vec<Self>> {
        let values: Box<dyn Values> = match data_type {
            DataType::Struct(fields) => {
                let leaves = fields.iter().map(|field| Self::all_of(field.data_type(), compression));
                return Some(leaves.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect());
            }
            DataType::List(item) | DataType::Map(item, _) => return Self::all_of(item.data_type(), compression),
            DataType::Utf8 => Box::new(Texts::default()),
            DataType::Int32 | DataType::Date32 => Box::new(Numbers::<i32>::default()),
            DataType::Int64 | DataType::Timestamp(..) => Box::new(Numbers::<i64>::default()),
            DataType::Float32 => Box::new(Numbers::<f32>::default()),
            DataType::Float64 => Box::new(Numbers::<f64>::default()),
            _ => return None,
        };
        Some(vec![Self {
            values,
            pages: Pages::default(),
            compressor: PageCompressor::of(compression)?,
            has_nan: false,
        }])
    }

    fn push(&mut self, array: &ArrayRef, present: &[u32]) -> Result<()> {
        self.has_nan |= nan::is_among(array, present);
        self.values.push(array, present, &mut self.pages);
        self.pages.keep_within_limits(&mut *self.values, &mut self.compressor)
    }

    pub fn held(&self) -> usize {
        self.values.held() + self.pages.held()
    }

    pub fn take_chunk(&mut self, column: ColumnDescPtr) -> Result<ColumnChunk> {
        let (bytes, chunk) = self.pages.take_chunk(column, &mut *self.values, &mut self.compressor)?;
        Ok(ColumnChunk::Bytes(
            bytes,
            if std::mem::take(&mut self.has_nan) { nan::without_bounds(chunk)? } else { chunk },
        ))
    }
}

/// Encodes the given rows of a column into its leaves.
pub fn encode(leaves: &mut [Leaf], field: &Field, array: &ArrayRef, rows: &[u32]) -> Result<()> {
    let mut buffer = Vec::new();
    for rows in rows.chunks(ROWS_PER_STEP) {
        // The levels of a flat, optional column are its validity bits, so they need not be worked out.
        if field.is_nullable() && !field.data_type().is_nested() {
            let present = leaves[0].pages.note_nulls(array.nulls(), rows, &mut buffer);
            leaves[0].push(array, present)?;
            continue;
        }
        let mut leaves = leaves.iter_mut();
        Entries::of_rows(rows).for_each_leaf(field, array, &mut |array, entries| {
            let leaf = leaves.next().expect("the leaves were made from the same field");
            leaf.pages.note_levels(rows.len(), entries);
            leaf.push(array, &entries.present)
        })?;
    }
    Ok(())
}
