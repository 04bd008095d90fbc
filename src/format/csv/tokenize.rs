//! Finds the boundaries of records and fields. Regular text is scanned 64 bytes at a time. A record with irregular
//! quotes, and any record of an unusual dialect, is scanned byte by byte.

use memchr::memchr2;
use wide::u8x16;

use super::MAX_RECORD_BYTES;
use super::dialect::Dialect;
use crate::cpu::tuned;

pub const SAMPLE_RECORDS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub start: u32,
    /// Where the record ends, not counting its line break.
    pub end: u32,
    /// The position of the record's first field in `Index::ends`.
    pub first: u32,
    pub fields: u32,
    pub fault: Option<QuoteFault>,
}

/// A misuse of quotes. The faulty record ends with the line that holds the quote, so that later lines are not lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuoteFault {
    Unclosed,
    Unescaped,
    Backslash,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Index {
    pub records: Vec<Record>,
    /// Where each field ends, quotes included.
    pub ends: Vec<u32>,
    /// How many bytes of the text these records take.
    pub length: usize,
}

impl Index {
    /// Returns how many fields each of `rows` has, if that is the same for all and the index has no other record.
    pub fn uniform_width(&self, rows: &[Record]) -> Option<usize> {
        let width = rows.first()?.fields;
        (rows.len() == self.records.len() && rows.iter().all(|row| row.fields == width)).then_some(width as usize)
    }
}

/// Indexes the whole records that start before `target`. Unless `is_final`, more text may follow `bytes`.
pub fn tokenize(bytes: &[u8], dialect: &Dialect, target: usize, is_final: bool) -> Index {
    let is_usual = dialect.escape.is_none() && dialect.comment.is_none() && dialect.line_sep.is_none();
    let vector_sep = match dialect.sep.as_bytes() {
        [sep] if is_usual => Some(*sep),
        _ => None,
    };
    Tokenizer { bytes, dialect, is_final, index: Index::default() }.run(target.min(bytes.len()), vector_sep)
}

/// Indexes the first records of a text, up to `SAMPLE_RECORDS`.
pub fn sample(text: &str, dialect: &Dialect, is_final: bool) -> Index {
    let mut target = 32 << 10;
    loop {
        let mut index = tokenize(text.as_bytes(), dialect, target, is_final);
        if index.records.len() >= SAMPLE_RECORDS / 4 || index.length < target || target >= text.len() {
            index.records.truncate(SAMPLE_RECORDS);
            return index;
        }
        target *= 4;
    }
}

struct Tokenizer<'a> {
    bytes: &'a [u8],
    dialect: &'a Dialect,
    is_final: bool,
    index: Index,
}

enum Closing {
    /// The field ends here.
    At(usize),
    /// The quotes are part of the text, as in `"Weird Al" Yankovic`.
    Literal,
    Broken(QuoteFault),
}

impl Tokenizer<'_> {
    fn run(mut self, target: usize, vector_sep: Option<u8>) -> Index {
        self.index.ends.reserve(target / 8);
        while self.index.length < target {
            if let Some(sep) = vector_sep {
                tuned(
                    #[inline(always)]
                    || self.regular_records(sep, target),
                );
            }
            if self.index.length < target && self.any_record().is_none() {
                self.drop_unfinished();
                break;
            }
        }
        self.index
    }

    /// The vectorised path. It stops at `target`, near the end of the text, or before a record with irregular quotes.
    #[inline(always)]
    fn regular_records(&mut self, sep: u8, target: usize) {
        let quote = self.dialect.quote;
        let mut base = self.index.length;
        let mut was_quoted = 0_u64;
        let mut was_boundary = 1_u64;
        while let Some((block, [after, ..])) = self.bytes[base..].split_first_chunk::<64>() {
            let block = Block::new(block);
            let seps = block.find(sep);
            let feeds = block.find(b'\n');
            let returns = block.find(b'\r');
            let quotes = quote.map_or(0, |quote| block.find(quote));
            let breaks = feeds | returns & !(feeds >> 1 | u64::from(*after == b'\n') << 63);
            let boundaries = seps | feeds | returns | quotes;
            let mut quoted = 0;
            let mut irregular = 0;
            if quotes | was_quoted != 0 {
                quoted = prefix_xor(quotes) ^ was_quoted;
                let boundary_after = [sep, b'\n', b'\r'].contains(after) || quote == Some(*after);
                irregular = quotes & quoted & !(boundaries << 1 | was_boundary)
                    | quotes & !quoted & !(boundaries >> 1 | u64::from(boundary_after) << 63)
                    | if self.dialect.multi_line { 0 } else { (feeds | returns) & quoted };
                was_quoted = 0_u64.wrapping_sub(quoted >> 63);
            }
            was_boundary = boundaries >> 63;

            let before_irregular = !irregular & irregular.wrapping_sub(1);
            let delimiters = (seps | breaks) & !quoted & before_irregular;
            let known = self.index.ends.len();
            push_positions(&mut self.index.ends, base as u32, delimiters);
            let mut line_ends = breaks & delimiters;
            while line_ends != 0 {
                let bit = line_ends.trailing_zeros();
                let last = known + (delimiters & ((1 << bit) - 1)).count_ones() as usize;
                let at = base + bit as usize;
                if at > self.index.length && self.bytes[at - 1] == b'\r' {
                    self.index.ends[last] -= 1;
                }
                self.finish_record(last + 1, at + 1, None);
                if at + 1 >= target {
                    return self.drop_unfinished();
                }
                line_ends &= line_ends - 1;
            }
            if irregular != 0 {
                break;
            }
            base += 64;
        }
        self.drop_unfinished();
    }

    /// Scans one record byte by byte. Returns `None` if the record does not end within the text.
    fn any_record(&mut self) -> Option<()> {
        let mut at = self.index.length;
        if self.dialect.comment.as_ref().is_some_and(|comment| self.bytes[at..].starts_with(comment.as_bytes())) {
            self.index.length = self.line_end(at)?.1;
            return Some(());
        }
        loop {
            let opening = self.skip_spaces(at);
            let is_quoted = self.dialect.quote.is_some() && self.bytes.get(opening).copied() == self.dialect.quote;
            let end = match if is_quoted { self.closing(opening)? } else { Closing::Literal } {
                Closing::At(end) => end,
                Closing::Literal => self.field_end(at),
                Closing::Broken(fault) => return self.finish_line(opening, Some(fault)),
            };
            if !self.bytes[end..].starts_with(self.dialect.sep.as_bytes()) {
                return self.finish_line(end, None);
            }
            self.index.ends.push(end as u32);
            at = end + self.dialect.sep.len();
        }
    }

    fn closing(&self, opening: usize) -> Option<Closing> {
        let bytes = self.bytes;
        let quote = self.bytes[opening];
        let escape = self.dialect.escape.unwrap_or(quote);
        let mut limit = bytes.len().min(opening + MAX_RECORD_BYTES);
        if !self.dialect.multi_line {
            limit = self.line_end(opening)?.0;
        }
        let mut at = opening + 1;
        let closing = loop {
            let Some(found) = bytes.get(at..limit).and_then(|rest| memchr2(quote, escape, rest)) else {
                return (self.is_final || limit < bytes.len()).then_some(Closing::Broken(QuoteFault::Unclosed));
            };
            let (found, next) = (at + found, bytes.get(at + found + 1).copied());
            if next == Some(quote) || next == Some(bytes[found]) {
                at = found + 2;
            } else if bytes[found] == quote {
                break found;
            } else {
                at = found + 1;
            }
        };
        let end = self.field_end(closing + 1);
        if end == bytes.len() && !self.is_final {
            return None;
        }
        let inside = &bytes[opening..closing];
        let tail = bytes[closing + 1..end].trim_ascii_end();
        Some(if self.skip_spaces(closing + 1) >= end {
            Closing::At(end)
        } else if self.dialect.find_line_break(inside).is_some() {
            Closing::Broken(QuoteFault::Unclosed)
        } else if inside.ends_with(b"\\") {
            Closing::Broken(QuoteFault::Backslash)
        } else if self.field_end(opening) < closing || tail.is_empty() || tail.contains(&quote) {
            Closing::Broken(QuoteFault::Unescaped)
        } else {
            Closing::Literal
        })
    }

    fn field_end(&self, from: usize) -> usize {
        let sep = self.dialect.sep.as_bytes();
        let line_start = self.dialect.line_sep.as_ref().map_or(b'\n', |line_sep| line_sep.as_bytes()[0]);
        let is_end = |&at: &usize| {
            (self.bytes[at] == sep[0] || self.bytes[at] == line_start || self.bytes[at] == b'\r')
                && (self.bytes[at..].starts_with(sep) || self.dialect.line_break(&self.bytes[at..]).is_some())
        };
        (from..self.bytes.len()).find(is_end).unwrap_or(self.bytes.len())
    }

    fn skip_spaces(&self, from: usize) -> usize {
        let is_padding =
            |&at: &usize| self.bytes[at] == b' ' && !self.bytes[at..].starts_with(self.dialect.sep.as_bytes());
        from + (from..self.bytes.len()).take_while(is_padding).count()
    }

    /// Where the line around `from` ends, and where the next starts.
    fn line_end(&self, from: usize) -> Option<(usize, usize)> {
        let end = self.dialect.find_line_break(&self.bytes[from..]).map_or(self.bytes.len(), |at| from + at);
        let next = end + self.dialect.line_break(&self.bytes[end..]).unwrap_or(0);
        // A CR at the very end may be half of a CRLF.
        (self.is_final || next < self.bytes.len()).then_some((end, next))
    }

    fn finish_line(&mut self, from: usize, fault: Option<QuoteFault>) -> Option<()> {
        let (end, next) = self.line_end(from)?;
        self.index.ends.push(end as u32);
        self.finish_record(self.index.ends.len(), next, fault);
        Some(())
    }

    #[inline]
    fn finish_record(&mut self, ends: usize, next: usize, fault: Option<QuoteFault>) {
        let start = self.index.length as u32;
        let first = self.finished_ends();
        let record = Record { start, end: self.index.ends[ends - 1], first, fields: ends as u32 - first, fault };
        self.index.records.push(record);
        self.index.length = next;
    }

    fn finished_ends(&self) -> u32 {
        self.index.records.last().map_or(0, |record| record.first + record.fields)
    }

    fn drop_unfinished(&mut self) {
        self.index.ends.truncate(self.finished_ends() as usize);
    }
}

struct Block([u8x16; 4]);

impl Block {
    #[inline]
    fn new(bytes: &[u8; 64]) -> Self {
        let (lanes, _) = bytes.as_chunks::<16>();
        Self(std::array::from_fn(|lane| u8x16::from_array(lanes[lane])))
    }

    /// Returns a mask with a bit set for each position that holds `byte`.
    #[inline]
    fn find(&self, byte: u8) -> u64 {
        let lane = |lane: usize| u64::from(self.0[lane].simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * lane);
        lane(0) | lane(1) | lane(2) | lane(3)
    }
}

/// Sets the bits from each opening quote up to its closing one.
#[inline]
fn prefix_xor(quotes: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ (bits << shift))
}

/// Appends the position of each set bit. It writes eight at a time and truncates the surplus, which avoids a
/// hard-to-predict branch for each field.
#[inline(always)]
fn push_positions(positions: &mut Vec<u32>, base: u32, mut bits: u64) {
    let length = positions.len() + bits.count_ones() as usize;
    while positions.len() < length {
        positions.extend_from_slice(&std::array::from_fn::<u32, 8, _>(|_| {
            let position = base + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
            position
        }));
    }
    positions.truncate(length);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn dialect(multi_line: bool) -> Dialect {
        Dialect { sep: ",".into(), quote: Some(b'"'), escape: None, comment: None, line_sep: None, multi_line }
    }

    fn values(text: &str, dialect: &Dialect) -> Vec<Vec<String>> {
        let index = tokenize(text.as_bytes(), dialect, usize::MAX, true);
        let fields = |record: &Record| {
            let mut start = record.start as usize;
            let field = |&end: &u32| {
                let raw = &text[std::mem::replace(&mut start, end as usize + dialect.sep.len())..end as usize];
                dialect.unquote(raw).unwrap_or(raw.into()).into_owned()
            };
            index.ends[record.first as usize..][..record.fields as usize].iter().map(field).collect()
        };
        index.records.iter().map(fields).collect()
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn records_are_those_that_the_csv_crate_reads(
            rows in prop::collection::vec(prop::collection::vec("[a-c,\"\r\n é]{0,12}|[a-z]{0,90}", 1..6), 0..30),
            quote_all: bool,
            terminator in prop::sample::select(vec![csv::Terminator::CRLF, csv::Terminator::Any(b'\n'), csv::Terminator::Any(b'\r')]),
        ) {
            let style = if quote_all { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
            let mut writer = csv::WriterBuilder::new().flexible(true).quote_style(style).terminator(terminator).from_writer(vec![]);
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            let mut reference = csv::ReaderBuilder::new().flexible(true).has_headers(false).from_reader(text.as_bytes());
            let expected: Vec<Vec<String>> = reference.deserialize().map(Result::unwrap).collect();
            prop_assert_eq!(values(&text, &dialect(true)), expected);
        }

        #[test]
        fn both_paths_agree_on_any_text_wherever_it_is_cut(
            text in "(a|bcdefghijklm|,|,|\"|\"x\"|\n|\r|\r\n| ){0,150}",
            multi_line: bool,
            cut: prop::sample::Index,
        ) {
            let bytes = text.as_bytes();
            let dialect = dialect(multi_line);
            let scalar = Tokenizer { bytes, dialect: &dialect, is_final: true, index: Index::default() }.run(bytes.len(), None);
            prop_assert_eq!(&tokenize(bytes, &dialect, usize::MAX, true), &scalar);
            let part = tokenize(&bytes[..cut.index(bytes.len() + 1)], &dialect, usize::MAX, false);
            prop_assert_eq!(&part.records[..], &scalar.records[..part.records.len()]);
            let next_start = scalar.records.get(part.records.len()).map_or(bytes.len(), |record| record.start as usize);
            prop_assert_eq!(part.length, next_start);
        }
    }

    #[test]
    fn unusual_dialects_are_read() {
        let unusual = Dialect {
            sep: "||".into(),
            escape: Some(b'\\'),
            comment: Some("#".into()),
            line_sep: Some(";;".into()),
            ..dialect(true)
        };
        let text = r##"#note";;a|b||"c\"||\\";; "d" ||"e\f";;"##;
        assert_eq!(values(text, &unusual), [["a|b", r#"c"||\"#], ["d", r"e\f"]]);
    }
}
