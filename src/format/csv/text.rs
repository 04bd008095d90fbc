//! Turns one field of many records into an Arrow array of text.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, NullBufferBuilder, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::fields::Fields;
use super::tokenize::Record;
use crate::cpu::tuned;
use crate::definition::CsvOptions;

/// Short values are copied in blocks of this size. A fixed-size copy takes an instruction or two, whereas a
/// variable-size copy is a function call.
const STRIDE: usize = 32;

pub struct TextColumn<'a> {
    pub fields: Fields<'a>,
    pub rows: &'a [Record],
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
    fn copied(&self) -> Option<(Vec<i32>, Vec<u8>, Option<NullBuffer>)> {
        let bytes = self.fields.text.as_bytes();
        let dialect = self.fields.dialect;
        let quote = if self.has_quotes { dialect.quote } else { None };
        let mut starts = vec![0_u32; self.rows.len()];
        let mut offsets = vec![0_i32; self.rows.len() + 1];
        let mut total = 0;
        let mut has_nulls = false;
        let mut was_quoted = false;
        for ((record, start), offset) in self.rows.iter().zip(&mut starts).zip(&mut offsets[1..]) {
            let mut span = self.fields.span(record, self.field).unwrap_or(0..0);
            if let Some(quote) = quote {
                match bytes[span.clone()] {
                    [first, .., last] if first == quote && last == quote => {
                        (span, was_quoted) = (span.start + 1..span.end - 1, true);
                    }
                    [b' ', ..] | [.., b' '] if bytes[span.clone()].contains(&quote) => return None,
                    [b'\\', b'N'] => span = 0..0,
                    _ => {}
                }
            } else if span.len() == 2 && bytes[span.clone()] == *b"\\N" {
                span = 0..0;
            }
            total += span.len();
            has_nulls |= span.is_empty();
            (*start, *offset) = (span.start as u32, total as i32);
        }
        let mut values = vec![0; total + STRIDE];
        for (&start, ends) in starts.iter().zip(offsets.windows(2)) {
            let from = &bytes[start as usize..];
            let to = &mut values[ends[0] as usize..];
            let length = (ends[1] - ends[0]) as usize;
            match from.first_chunk::<STRIDE>() {
                Some(stride) if length <= STRIDE => to[..STRIDE].copy_from_slice(stride),
                _ => copy_exactly(&from[..length], to),
            }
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

    /// The general path, which unescapes and trims each value and recognises null markers.
    fn edited(&self, trims_left: Option<bool>, trims_right: Option<bool>) -> (Vec<i32>, Vec<u8>, Option<NullBuffer>) {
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

/// If this were inlined, LLVM would merge it with the copy of a whole stride, and call `memcpy` for every value.
#[inline(never)]
fn copy_exactly(from: &[u8], to: &mut [u8]) {
    to[..from.len()].copy_from_slice(from);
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
            let column = TextColumn { fields, rows: &index.records, field, has_quotes, is_padded: false, given: &CsvOptions::default() };
            if let Some(copied) = column.copied() {
                prop_assert_eq!(copied, column.edited(None, None));
            }
        }
    }
}
