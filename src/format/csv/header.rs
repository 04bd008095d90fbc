//! Finds the header line, which may have titles above it, and tells a header from a record.

use std::collections::HashSet;

use super::fields::{Fields, Kind};
use super::tokenize::Record;
use crate::schema::loose_name;

/// The header is looked for among this many non-blank lines.
const MAX_TITLES: usize = 50;
/// This many records below a line show what kind of values its columns hold.
const RECORDS_COMPARED: usize = 20;

/// The top of a file, without its blank lines.
pub struct Head<'a> {
    pub fields: Fields<'a>,
    pub records: Vec<&'a Record>,
}

impl Head<'_> {
    /// Whether the first line has several fields, and they are exactly these names.
    pub fn starts_with<'n>(&self, names: impl Iterator<Item = &'n str>) -> bool {
        let first = self.records[0];
        first.fields > 1 && (0..first.fields as usize).map(|field| self.fields.bare(first, field)).eq(names)
    }

    /// The first line that holds more than half of the `wanted` columns, judged by the `known` loose names.
    pub fn line_with_names(&self, known: &HashSet<String>, wanted: usize) -> Option<usize> {
        let matches = |record: &Record| {
            let names = (0..record.fields as usize).map(|field| loose_name(&self.fields.bare(record, field)));
            names.filter(|name| known.contains(name)).count()
        };
        let holds_names = |record: &&Record| wanted > 0 && matches(record) * 2 > wanted;
        self.records.iter().take(MAX_TITLES).position(holds_names)
    }

    /// The header is the first line, unless a later one looks like a header and all above it look like titles.
    pub fn line_after_titles(&self) -> usize {
        let lines = || 0..self.records.len().min(MAX_TITLES);
        if self.filled(0) > 2
            && self.stands_out_of(0, self.block_end(0))
            && self.fields.used(self.records[0]) >= self.width_below(0)
        {
            return 0;
        }
        let proved = lines().skip(1).find(|&line| self.heads_typed_table(line));
        let likely = || lines().skip(1).find(|&line| self.heads_text_table(line));
        // Below a plain title, even a line that looks like a record is the best guess, because the error that it causes
        // names the options to set.
        let after_sparse = || lines().find(|&line| !self.is_sparse(line, self.width_below(line)));
        proved.or_else(likely).or_else(after_sparse).unwrap_or(0)
    }

    /// Whether the first line names the only column, whose values happen to hold the separator.
    pub fn is_one_column(&self, known: &HashSet<String>) -> bool {
        let name = self.fields.bare(self.records[0], 0);
        let below = &self.records[1..];
        let split: Vec<usize> = (1..self.records.len()).filter(|&line| self.records[line].fields > 1).collect();
        // If only a few lines hold the separator, they are more likely malformed, unless they read like `Acme, Inc.`.
        let is_prose = !split.is_empty() && split.iter().all(|&line| self.is_prose(line));
        if self.records[0].fields > 1 || !(is_prose || split.len() * 2 > below.len().max(2)) || self.has_gap_after(0) {
            return false;
        }
        if !known.is_empty() {
            return known.len() == 1 && known.contains(&loose_name(&name));
        }
        let is_identifier = name.chars().all(|character| character.is_lowercase() || character == '_');
        let is_prose = is_prose && (!name.contains(' ') || split.len() < below.len());
        (is_identifier || is_prose) && !(1..self.records.len().min(MAX_TITLES)).any(|line| self.heads_typed_table(line))
    }

    /// Whether a line holds names above numbers or dates, with only titles above it.
    fn heads_typed_table(&self, line: usize) -> bool {
        let record = self.records[line];
        let width = self.width_below(line);
        let is_named = (0..record.fields as usize).all(|field| self.fields.kind(record, field) != Kind::Number);
        let is_set_apart = |above: usize| self.block_end(above) <= line && !self.stands_out_of(0, self.block_end(0));
        let is_title =
            |above: usize| self.is_narrow(above, width) || self.is_remark(above, line) || is_set_apart(above);
        is_named
            && !self.is_narrow(line, width)
            && (0..line).all(is_title)
            && self.stands_out(line)
            && !self.is_remark(line, line + 1)
    }

    /// Whether a line is the header of a table of text. Such a header looks like any record, so the lines above it must
    /// be clearly narrower than the table.
    fn heads_text_table(&self, line: usize) -> bool {
        let record = self.records[line];
        let width = self.width_below(line);
        let is_title = |above: usize| {
            let has_evidence = self.filled(above) == 1 || self.is_remark(above, line) || self.block_end(above) <= line;
            self.is_narrow(above, width) && has_evidence
        };
        (0..width).all(|field| self.fields.kind(record, field) == Kind::Text) && (0..line).all(is_title)
    }

    /// Whether every record below a line has one field more, of which the first tells it from the others.
    pub fn lacks_only_row_names(&self, line: usize) -> bool {
        let (header, below) = (self.records[line], &self.records[line + 1..]);
        let width = header.fields as usize + 1;
        let mut names = HashSet::new();
        let is_named_row = |record: &&Record| {
            let name = self.fields.bare(record, 0);
            let is_cut = self.fields.raw(record, 1).is_some_and(|raw| raw.starts_with(' '));
            record.fields as usize == width && !name.is_empty() && !is_cut && names.insert(name)
        };
        // An amount with a decimal comma, or with grouped digits, also makes one field more.
        let is_digits = |record: &Record, field| {
            self.fields.raw(record, field).is_some_and(|raw| {
                raw.ends_with(|last: char| last.is_ascii_digit())
                    && !raw.contains('.')
                    && self.fields.kind(record, field).is_data()
            })
        };
        let may_be_cut_number =
            |field: usize| below.iter().all(|record| is_digits(record, field) && is_digits(record, field + 1));
        let has_quoted_names = || below.iter().all(|record| self.fields.whole(record).starts_with('"'));
        width > 2
            && self.filled(line) + 1 == width
            && below.iter().all(is_named_row)
            && below.iter().any(|record| self.fields.used(record) == width)
            && (self.fields.dialect.sep != ","
                || (has_quoted_names() && self.fields.whole(header).starts_with('"'))
                || !(0..width - 1).any(may_be_cut_number))
    }

    /// Whether the line after the header has text just where the records below it have numbers or dates.
    pub fn has_units_below(&self, header: usize) -> bool {
        let [line, below @ ..] = &self.records[header + 1..] else { return false };
        let below = &below[..below.len().min(RECORDS_COMPARED)];
        let mut units = 0;
        for field in 0..line.fields as usize {
            let text = self.fields.bare(line, field);
            let is_above_data = || {
                let mut kinds = below
                    .iter()
                    .map(|record| self.fields.kind(record, field))
                    .filter(|kind| *kind != Kind::Missing)
                    .peekable();
                kinds.peek().is_some() && kinds.all(Kind::is_data)
            };
            match Kind::of(&text) {
                Kind::Missing => {}
                Kind::Text if is_above_data() => units += 1,
                Kind::Text
                    if text.starts_with(['(', '[']) || self.fields.bare(self.records[header], field).is_empty() => {}
                _ => return false,
            }
        }
        units > 0
            && line.fields > 1
            && line.fields == self.records[header].fields
            && below.iter().any(|record| record.fields == line.fields)
    }

    /// How many fields the records below a line usually use.
    fn width_below(&self, line: usize) -> usize {
        let below = self.records[line + 1..self.block_end((line + 1).min(self.records.len() - 1)).max(line + 1)]
            .iter()
            .take(RECORDS_COMPARED);
        let mut widths: Vec<usize> = below.map(|record| self.fields.used(record)).collect();
        widths.sort_unstable();
        widths.get(widths.len() / 2).copied().unwrap_or_else(|| self.fields.used(self.records[line]))
    }

    /// The most common number of fields from `line` on; the earliest wins a tie.
    pub fn usual_width(&self, line: usize) -> usize {
        let well_formed = self.records[line..].iter().filter(|record| record.fault.is_none());
        let mut widths: Vec<(usize, usize)> = Vec::new();
        for width in well_formed.map(|record| record.fields as usize) {
            match widths.iter_mut().find(|(known, _)| *known == width) {
                Some((_, count)) => *count += 1,
                None => widths.push((width, 1)),
            }
        }
        // Titles and notes are single fields, and in a short file they can outnumber the records.
        let has_table = widths.iter().any(|&(width, count)| width > 1 && count > 1 && count * 3 >= self.records.len());
        let widths = widths.iter().rev().filter(|(width, _)| *width > 1 || !has_table);
        widths.max_by_key(|(_, count)| count).map_or(1, |(width, _)| *width)
    }

    /// Whether a line holds values like those below it, where a header would hold names.
    pub fn looks_like_data(&self, line: usize) -> bool {
        let record = self.records[line];
        (0..record.fields as usize).any(|field| self.fields.kind(record, field).is_data()) && !self.stands_out(line)
    }

    /// Whether a line differs in kind from the records below: names above numbers, or years above amounts.
    fn stands_out(&self, line: usize) -> bool {
        self.stands_out_of(line, self.records.len())
    }

    /// Like `stands_out`, but compares the line only with those before `end`.
    fn stands_out_of(&self, line: usize, end: usize) -> bool {
        let record = self.records[line];
        let mut names = 0;
        let mut alike = 0;
        for field in 0..record.fields as usize {
            let below =
                self.records[line + 1..end].iter().take(RECORDS_COMPARED).map(|other| self.fields.kind(other, field));
            let below: Vec<Kind> = below.filter(|kind| *kind != Kind::Missing).collect();
            let mostly =
                |wanted: fn(Kind) -> bool| below.iter().filter(|kind| wanted(**kind)).count() * 2 > below.len();
            match self.fields.kind(record, field) {
                Kind::Text if mostly(Kind::is_data) => names += 1,
                Kind::Year | Kind::Date if mostly(|kind| kind == Kind::Number) => names += 1,
                kind => alike += usize::from(kind.is_data() && !below.is_empty()),
            }
        }
        names > alike
    }

    fn filled(&self, line: usize) -> usize {
        let record = self.records[line];
        (0..record.fields as usize).filter(|&field| !self.fields.bare(record, field).is_empty()).count()
    }

    fn is_sparse(&self, line: usize, width: usize) -> bool {
        let record = self.records[line];
        let filled = self.filled(line);
        // pandas leaves the name of its index empty.
        let is_indexed = filled + 1 == width && self.fields.used(record) == width;
        (filled == 1 && width > 1 && !is_indexed) || record.fault.is_some()
    }

    fn is_narrow(&self, line: usize, width: usize) -> bool {
        let used = self.fields.used(self.records[line]);
        used < width
            || (self.filled(line) * 2 <= width && self.filled(line) + 1 < used)
            || self.records[line].fault.is_some()
    }

    /// Whether a line is a comment, a label, or a sentence that was split at its commas while the line `other` was not.
    fn is_remark(&self, line: usize, other: usize) -> bool {
        let first = self.fields.bare(self.records[line], 0);
        let is_cut = self.is_prose(line)
            && other < self.records.len()
            && self.records[other].fields > 1
            && !self.is_prose(other);
        first.starts_with("# ") || first.ends_with(':') || is_cut
    }

    fn is_prose(&self, line: usize) -> bool {
        self.fields.is_prose(self.records[line])
    }

    /// The first line after the next run of blank lines, or the number of lines if there is no such gap.
    fn block_end(&self, line: usize) -> usize {
        (line..self.records.len()).find(|&at| self.has_gap_after(at)).map_or(self.records.len(), |at| at + 1)
    }

    fn has_gap_after(&self, line: usize) -> bool {
        let gap = |pair: &[&Record]| pair[1].first > pair[0].first + pair[0].fields;
        let mut pairs = self.records[line..].windows(2);
        // In a double-spaced file every line is followed by a gap, so two gaps in a row do not count.
        pairs.next().is_some_and(gap) && !pairs.next().is_some_and(gap)
    }
}
