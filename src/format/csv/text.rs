//! Turns one field of many records into an Arrow array of text.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, NullBufferBuilder, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::fields::Fields;
use super::tokenize::Record;
use crate::cpu::tuned;
use crate::definition::CsvOptions;
use crate::text_slice::{BLOCK_BYTES, TextSlice};

/// The size of a column is estimated from this many rows.
const SAMPLE_ROWS: usize = 8;

/// The offsets, the values and the nulls of an array.
type Buffers = (Vec<i32>, Vec<u8>, Option<NullBuffer>);

pub struct TextColumn<'a> {
    pub fields: Fields<'a>,
    pub rows: &'a [Record],
    /// How many fields each row has, if all have as many and the chunk has no other record.
    pub width: Option<usize>,
    pub field: usize,
    pub has_quotes: bool,
    pub is_padded: bool,
    pub given: &'a CsvOptions,
}

impl TextColumn<'_> {
    pub fn array(&self, data_type: &DataType) -> ArrayRef {
        let given = self.given;
        let side = |spark: Option<bool>| spark.or(given.trim);
        let left = side(given.ignore_leading_white_space);
        let right = side(given.ignore_trailing_white_space);
        let trims = left.unwrap_or(self.is_padded) || right.unwrap_or(self.is_padded);
        let is_plain = !trims && given.keep_empty_strings != Some(true) && given.null_values.is_none();
        let copied = if is_plain {
            tuned(
                #[inline(always)]
                || self.copied(),
            )
        } else {
            None
        };
        let (offsets, values, nulls) = copied.unwrap_or_else(|| self.edited(left, right));
        // SAFETY: the offsets ascend, and every value is a piece of checked UTF-8, cut at a separator, quote or
        // line break. Those are whole characters, so no cut falls inside one.
        let strings =
            unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), values.into(), nulls) };
        if *data_type == DataType::Binary { Arc::new(BinaryArray::from(strings)) } else { Arc::new(strings) }
    }

    /// The fast path, which copies the values unchanged. Returns `None` if any field needs more than the removal of its
    /// enclosing quotes.
    #[inline(always)]
    fn copied(&self) -> Option<Buffers> {
        let (fields, field) = (self.fields, self.field);
        let quote = if self.has_quotes { fields.dialect.quote } else { None };
        // If all rows are equally wide and none has quotes, a value lies between two field ends at fixed positions.
        if let Some(width) = self.width.filter(|&width| quote.is_none() && (1..width).contains(&field)) {
            let sep = fields.dialect.sep.len();
            let rows = fields.index.ends.chunks_exact(width);
            return self.copy(rows.map(|ends| ends[field - 1] as usize + sep..ends[field] as usize), None);
        }
        self.copy(self.rows.iter().map(|record| fields.span(record, field).unwrap_or(0..0)), quote)
    }

    #[inline(always)]
    fn copy(&self, spans: impl Iterator<Item = Range<usize>>, quote: Option<u8>) -> Option<Buffers> {
        let bytes = self.fields.text.as_bytes();
        let dialect = self.fields.dialect;
        let mut values = vec![0; self.likely_bytes() + BLOCK_BYTES];
        let mut offsets = vec![0_i32; self.rows.len() + 1];
        let mut total = 0;
        let mut has_nulls = false;
        let mut was_quoted = false;
        for (mut span, offset) in spans.zip(&mut offsets[1..]) {
            if let Some(quote) = quote {
                match bytes[span.clone()] {
                    [first, .., last] if first == quote && last == quote => {
                        (span, was_quoted) = (span.start + 1..span.end - 1, true);
                    }
                    [b' ', ..] | [.., b' '] if bytes[span.clone()].contains(&quote) => return None,
                    [b'\\', b'N'] => span = 0..0,
                    _ => {}
                }
            } else if span.end - span.start == 2 && bytes[span.clone()] == *b"\\N" {
                span = 0..0;
            }
            let length = span.end - span.start;
            TextSlice { rest: &bytes[span.start..], length }.write_at(total, &mut values);
            total += length;
            has_nulls |= length == 0;
            *offset = total as i32;
        }
        values.truncate(total);
        if was_quoted
            && let Some(quote) = quote
            && memchr::memchr2(quote, dialect.escape.unwrap_or(quote), &values).is_some()
        {
            return None;
        }
        let valid = || BooleanBuffer::collect_bool(self.rows.len(), |row| offsets[row] < offsets[row + 1]);
        let nulls = has_nulls.then(valid).map(NullBuffer::new);
        Some((offsets, values, nulls))
    }

    /// Estimates the column's size by its share of the first rows, so that all estimates together hardly exceed the text.
    fn likely_bytes(&self) -> usize {
        let sample = &self.rows[..self.rows.len().min(SAMPLE_ROWS)];
        let own: usize = sample.iter().filter_map(|row| self.fields.span(row, self.field)).map(|span| span.len()).sum();
        let all = sample.first().zip(sample.last()).map_or(0, |(first, last)| last.end - first.start);
        self.fields.text.len() * own / (all as usize + 1) * 9 / 8
    }

    /// The general path, which unescapes and trims each value and recognises null markers.
    fn edited(&self, trims_left: Option<bool>, trims_right: Option<bool>) -> Buffers {
        let given = self.given;
        let raws = || self.rows.iter().map(|record| self.fields.raw(record, self.field));
        let mut values = Vec::with_capacity(raws().flatten().map(str::len).sum());
        let mut offsets = Vec::with_capacity(self.rows.len() + 1);
        let mut nulls = NullBufferBuilder::new(self.rows.len());
        offsets.push(0);
        for raw in raws() {
            let quoted = raw.and_then(|raw| self.fields.dialect.unquote(raw));
            // Spaces inside quotes are kept, unless the options ask for trimming.
            let by_default = self.is_padded && quoted.is_none();
            let text = quoted.as_deref().or(raw);
            let text = text.map(|text| if trims_left.unwrap_or(by_default) { text.trim_start() } else { text });
            let text = text.map(|text| if trims_right.unwrap_or(by_default) { text.trim_end() } else { text });
            let is_marker = |text: &str| match &given.null_values {
                Some(markers) => markers.iter().any(|marker| marker == text),
                None => quoted.is_none() && text == "\\N",
            };
            let text =
                text.filter(|text| (given.keep_empty_strings == Some(true) || !text.is_empty()) && !is_marker(text));
            values.extend_from_slice(text.unwrap_or("").as_bytes());
            offsets.push(values.len() as i32);
            nulls.append(text.is_some());
        }
        (offsets, values, nulls.finish())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::dialect::Dialect;
    use super::super::tokenize::tokenize;
    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn copying_gives_what_editing_does(
            text in r#"(a|é|bcdefghijklmnopqr|,|,|,"x",|,"",|\\N|\n|\n| |"){0,30}"#,
            has_escape: bool,
            field in 0..3_usize,
        ) {
            let escape = has_escape.then_some(b'\\');
            let dialect = &Dialect { sep: ",".into(), quote: Some(b'"'), escape, comment: None, line_sep: None, multi_line: true };
            let index = tokenize(text.as_bytes(), dialect, usize::MAX, true);
            let fields = Fields { text: &text, index: &index, dialect };
            let has_quotes = dialect.has_quotes(text.as_bytes());
            let (rows, width) = (&index.records, index.uniform_width(&index.records));
            let column = TextColumn { fields, rows, width, field, has_quotes, is_padded: false, given: &CsvOptions::default() };
            if let Some(copied) = column.copied() {
                prop_assert_eq!(copied, column.edited(None, None));
            }
        }
    }
}
