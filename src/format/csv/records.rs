//! Sorts a chunk's lines into rows, faults and things that are no records at all, before any value is read.

use super::Text;
use super::fields::{Fields, Kind};
use super::layout::Layout;
use super::options::Options;
use super::tokenize::{QuoteFault, Record};
use crate::definition::ShortRows;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Row,
    /// A blank line, or one that `skip_footer` covers.
    Nothing,
    WrongWidth,
    Quote(QuoteFault),
    /// Two stray quotes, with what look like whole records between them.
    Swallowing,
    RepeatedHeader,
    Note,
    Totals,
}

impl Class {
    pub fn cause(self, record: &Record, layout: &Layout) -> String {
        let cause = match self {
            Self::Row | Self::Nothing => "",
            Self::WrongWidth => {
                let (found, wanted) = (record.fields as usize, layout.names.len());
                let advice =
                    if found < wanted { "`short_rows: pad` fills in nulls" } else { "a value may lack its quotes" };
                return format!("expected {wanted} fields, found {found}; {advice}");
            }
            Self::Quote(QuoteFault::Unclosed) if layout.dialect.multi_line => {
                "a quote opens here and is never closed; if quotes are plain text in this file, set `quote: ''`"
            }
            Self::Quote(QuoteFault::Unclosed) => "a quote is not closed on its line, and `multi_line` is false",
            Self::Quote(QuoteFault::Unescaped) => "a quote inside a quoted value is not doubled",
            Self::Quote(QuoteFault::Backslash) => "a quote follows a backslash; if that escapes it, set `escape: \\`",
            Self::Swallowing => {
                "a quoted value spans lines that all look like records; set `multi_line: false` if the quote is a \
                 stray, or `multi_line: true` if it is meant"
            }
            Self::RepeatedHeader => "the line repeats the header",
            Self::Note => "the line looks like a note below the data; `skip_footer` says how many lines to pass over",
            Self::Totals => {
                "the line looks like a row of totals; `skip_footer: 1` passes over it, and `skip_footer: 0` loads it"
            }
        };
        cause.to_owned()
    }
}

pub fn classify(text: &Text, options: &Options) -> Vec<Class> {
    let (fields, layout) = (text.fields(), &text.part.layout);
    let width = layout.names.len();
    let pads = options.given.short_rows == Some(ShortRows::Pad);
    let header = layout.header.as_deref().filter(|_| width > 1);
    let doubts_line_breaks = options.given.multi_line.is_none() && width > 1 && text.has_quotes;
    let keeps_empty = options.given.keep_empty_strings == Some(true);
    let class = |record: &Record| {
        let count = record.fields as usize;
        if let Some(fault) = record.fault {
            Class::Quote(fault)
        } else if fields.is_blank(record)
            && !(keeps_empty && layout.dialect.has_quotes(fields.whole(record).as_bytes()))
        {
            Class::Nothing
        } else if header.is_some_and(|header| header == fields.whole(record).trim_start_matches('\u{feff}')) {
            Class::RepeatedHeader
        } else if doubts_line_breaks && swallows_records(fields, record) {
            Class::Swallowing
        } else if count == width
            || (count < width && pads)
            || (count > width && count <= layout.max_fields && fields.used(record) <= width)
        {
            Class::Row
        } else {
            Class::WrongWidth
        }
    };
    let mut classes: Vec<Class> = text.index.records.iter().map(class).collect();
    match options.given.skip_footer {
        _ if !text.is_last => {}
        Some(lines) => classes
            .iter_mut()
            .rev()
            .filter(|class| **class != Class::Nothing)
            .take(lines)
            .for_each(|class| *class = Class::Nothing),
        None if width > 1 => mark_footer(fields, &mut classes),
        None => {}
    }
    classes
}

fn swallows_records(fields: Fields, record: &Record) -> bool {
    const LEAST_LINES: usize = 4;
    let whole = fields.whole(record);
    let is_record = |line: &str| line.matches(&fields.dialect.sep).count() + 1 == record.fields as usize;
    memchr::memchr(b'\n', whole.as_bytes()).is_some()
        && whole.lines().all(is_record)
        && whole.lines().count() >= LEAST_LINES
}

/// A spreadsheet pads its notes with separators, so their width does not give them away.
fn mark_footer(fields: Fields, classes: &mut [Class]) {
    let records = &fields.index.records;
    let filled: Vec<usize> = (0..records.len()).filter(|&at| classes[at] != Class::Nothing).collect();
    let is_lone_text = |&at: &usize| fields.used(&records[at]) == 1 && fields.kind(&records[at], 0) == Kind::Text;
    let Some(last) = filled.iter().rposition(|at| !is_lone_text(at)) else { return };
    let last_row = &records[filled[last]];
    let has_gap_before = |place: usize| place > 0 && filled.get(place).is_some_and(|&at| at > filled[place - 1] + 1);
    let is_set_apart = has_gap_before(last + 1) && !has_gap_before(last);
    let first_column_is_data = fields.kind(last_row, 0).is_data();
    let first_column_is_words = !first_column_is_data && fields.bare(last_row, 0).contains(' ');
    for &at in &filled[last + 1..] {
        let text = fields.bare(&records[at], 0);
        let is_sentence = text.contains(": ") || text.matches(' ').count() >= if first_column_is_data { 1 } else { 3 };
        if is_set_apart || (is_sentence && !first_column_is_words) {
            classes[at] = Class::Note;
        }
    }
    let label = fields.bare(last_row, 0);
    let is_totals = matches!(label.to_lowercase().trim_end_matches(':'), "total" | "totals" | "grand total")
        && (1..last_row.fields as usize).all(|field| fields.kind(last_row, field) != Kind::Text)
        && last > 0
        && !filled[..last].iter().any(|&at| fields.bare(&records[at], 0) == label);
    if is_totals {
        classes[filled[last]] = Class::Totals;
    }
}
