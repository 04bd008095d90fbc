//! Finds the header among titles, and tells a header from a record.

use std::collections::HashSet;

use super::fields::{Fields, Kind};
use super::tokenize::Record;
use crate::schema::loose_name;

/// A header is looked for among this many lines that hold anything.
const MAX_TITLES: usize = 50;
/// This many records below a line show what kind of values its columns hold.
const WITNESSES: usize = 20;

/// The top of a file, without its blank lines.
pub struct Head<'a> {
    pub fields: Fields<'a>,
    pub records: Vec<&'a Record>,
}

impl Head<'_> {
    /// The first line that holds at least half of the names that the stream knows.
    pub fn line_with_names(&self, known: &HashSet<String>, wanted: usize) -> Option<usize> {
        let matches = |record: &Record| {
            let names = (0..record.fields as usize).map(|field| loose_name(&self.fields.bare(record, field)));
            names.filter(|name| known.contains(name)).count()
        };
        let holds_names = |record: &&Record| wanted > 0 && matches(record) * 2 > wanted;
        self.records.iter().take(MAX_TITLES).position(holds_names)
    }

    /// The first line that is no title.
    pub fn line_after_titles(&self) -> usize {
        let width = self.usual_width(0);
        let full_width = self.records.iter().filter(|record| record.fields as usize == width);
        let used = full_width.map(|record| self.fields.used(record)).max().unwrap_or(0);
        let mut lines = 0..self.records.len().min(MAX_TITLES);
        let first = lines.clone().find(|&line| !self.is_sparse(line, width, used)).unwrap_or(0);
        // A title with commas in it is not sparse. It shows only by a proper header further down.
        let could_be_title = |line: usize| {
            let record = self.records[line];
            self.fields.used(record) < used || self.has_gap_after(line) || self.fields.bare(record, 0).ends_with(':')
        };
        let is_proper = |line: usize| {
            let is_name = |field| self.fields.kind(self.records[line], field) == Kind::Text;
            self.fields.used(self.records[line]) == used && (0..used).all(is_name) && self.stands_out(line)
        };
        let stop = lines.find(|&line| line >= first && (is_proper(line) || !could_be_title(line)));
        stop.filter(|&line| is_proper(line) && !self.stands_above_data(first, line)).unwrap_or(first)
    }

    /// The most common number of fields from `line` on; the earliest wins a tie.
    pub fn usual_width(&self, line: usize) -> usize {
        let sound = self.records[line..].iter().filter(|record| record.fault.is_none());
        let mut widths: Vec<(usize, usize)> = Vec::new();
        for width in sound.map(|record| record.fields as usize) {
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
        let record = self.records[line];
        let (mut periods, mut alike) = (0, 0);
        for field in 0..record.fields as usize {
            let below = self.records[line + 1..].iter().take(WITNESSES).map(|other| self.fields.kind(other, field));
            let below: Vec<Kind> = below.filter(|kind| *kind != Kind::Missing).collect();
            let mostly =
                |wanted: fn(Kind) -> bool| below.iter().filter(|kind| wanted(**kind)).count() * 2 > below.len();
            match self.fields.kind(record, field) {
                Kind::Text if mostly(Kind::is_data) => return true,
                Kind::Year | Kind::Date if mostly(|kind| kind == Kind::Number) => periods += 1,
                kind => alike += usize::from(kind.is_data() && !below.is_empty()),
            }
        }
        periods > alike
    }

    fn stands_above_data(&self, line: usize, rival: usize) -> bool {
        line + 1 < rival && !self.has_gap_after(line) && self.looks_like_data(line + 1) && self.stands_out(line)
    }

    fn is_sparse(&self, line: usize, width: usize, used: usize) -> bool {
        let record = self.records[line];
        let filled = (0..record.fields as usize).filter(|&field| !self.fields.bare(record, field).is_empty()).count();
        // pandas leaves the name of its index empty.
        let is_indexed = record.fields as usize == width && filled + 1 == used && self.fields.used(record) == used;
        (filled * 2 <= used && !is_indexed) || record.fault.is_some()
    }

    fn has_gap_after(&self, line: usize) -> bool {
        let gap = |pair: &[&Record]| pair[1].first > pair[0].first + pair[0].fields;
        let mut pairs = self.records[line..].windows(2);
        // In a double-spaced file, a gap says nothing.
        pairs.next().is_some_and(gap) && !pairs.next().is_some_and(gap)
    }
}
