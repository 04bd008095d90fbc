//! Classifies a chunk's lines as rows, malformed records or lines without data, before any value is parsed.

use std::borrow::Cow;

use super::Text;
use super::fields::{Fields, Kind};
use super::layout::Layout;
use super::options::Options;
use super::tokenize::{QuoteFault, Record};
use crate::definition::{Mode, ShortRows};
use crate::value::number::Notation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Row,
    /// A blank line, or one that `skip_footer` covers.
    Nothing,
    WrongWidth,
    Quote(QuoteFault),
    /// Two stray quotes enclose what look like several whole records.
    MergedRecords,
    RepeatedHeader,
    /// Dashes under the header, as database consoles print them.
    Underline,
    Note,
    Totals,
    Units,
}

impl Class {
    pub fn is_loaded(self, options: &Options) -> bool {
        self == Self::Row || (self == Self::WrongWidth && options.given.mode == Some(Mode::Permissive))
    }

    pub fn cause(self, record: &Record, layout: &Layout) -> String {
        let cause = match self {
            Self::Row | Self::Nothing => "",
            Self::WrongWidth => {
                let found = record.fields as usize;
                let wanted = layout.names.len();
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
            Self::MergedRecords => {
                "a quoted value spans lines that all look like records; set `quote: ''` or `multi_line: false` if the \
                 quote is a stray, or `multi_line: true` if it is meant"
            }
            Self::Underline => "the line is a rule of dashes",
            Self::Units => {
                "the line looks like units, or a second line of the header; `header: true` takes it for a record"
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
    let fields = text.fields();
    let layout = &text.part.layout;
    let width = layout.names.len();
    let pads = options.given.short_rows == Some(ShortRows::Pad);
    let repeats_header = |record: &Record| {
        let is_name = |(field, name): (usize, &String)| {
            fields.bare(record, field).trim_start_matches('\u{feff}').eq_ignore_ascii_case(name)
        };
        layout.header.is_some() && width > 1 && layout.spelled.iter().enumerate().all(is_name)
    };
    let is_underline = |line: &str| {
        let is_drawn = |character| "-=+".contains(character) || layout.dialect.sep.contains(character);
        line.starts_with(['-', '='])
            && width > 1
            && options.given.null_values.is_none()
            && line.chars().all(is_drawn)
            && (line.contains("---") || line.contains("==="))
    };
    let doubts_line_breaks = options.given.multi_line.is_none() && width > 1 && text.has_quotes;
    // A file of one column writes a null as `""` to tell it from a blank line, so such a line is kept as a row.
    let keeps_empty = options.given.keep_empty_strings == Some(true) || width == 1;
    let first_of_header = layout.spelled.first().and_then(|name| name.bytes().next()).unwrap_or(0);
    // This quick test rules out a blank line, a repeated header and an underline from the first character alone.
    let starts_like_a_row = |record: &Record| {
        fields.first_character(record).is_some_and(|first| !first.eq_ignore_ascii_case(&first_of_header))
    };
    let class = |record: &Record| {
        let count = record.fields as usize;
        if let Some(fault) = record.fault {
            Class::Quote(fault)
        } else if count == width && !doubts_line_breaks && starts_like_a_row(record) {
            Class::Row
        } else if fields.is_blank(record)
            && !(keeps_empty && layout.dialect.has_quotes(fields.whole(record).as_bytes()))
        {
            Class::Nothing
        } else if repeats_header(record) {
            Class::RepeatedHeader
        } else if is_underline(fields.whole(record)) {
            Class::Underline
        } else if doubts_line_breaks && merges_records(fields, record, layout) {
            Class::MergedRecords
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
    if text.is_first
        && layout.has_units
        && let Some(class) = classes.iter_mut().find(|class| **class != Class::Nothing)
    {
        *class = Class::Units;
    }
    match options.given.skip_footer {
        _ if !text.is_last => {}
        Some(lines) => {
            for class in classes.iter_mut().rev().filter(|class| **class != Class::Nothing).take(lines) {
                *class = Class::Nothing;
            }
        }
        None if width > 1 => mark_footer(fields, &mut classes, text.is_first),
        None => {}
    }
    classes
}

/// Whether a record spans lines that each have all its fields.
pub fn joins_whole_lines(fields: Fields, record: &Record) -> bool {
    let whole = fields.whole(record);
    memchr::memchr(b'\n', whole.as_bytes()).is_some()
        && record.fields > 1
        && whole.lines().all(|line| line.split(&fields.dialect.sep).count() == record.fields as usize)
}

fn merges_records(fields: Fields, record: &Record, layout: &Layout) -> bool {
    /// Fewer lines than this could have the right number of separators by chance.
    const MANY_LINES: usize = 4;
    let whole = fields.whole(record);
    let sep = fields.dialect.sep.as_str();
    if !joins_whole_lines(fields, record) || (!layout.padded.contains(&true) && quotes_prose(fields, record)) {
        return false;
    }
    let is_data = |value: Option<&str>| value.is_some_and(|value| Kind::of(value).is_data());
    sep == "\t"
        || whole.lines().count() >= MANY_LINES
        || whole.lines().all(|line| is_data(line.split(sep).next()))
        || whole.lines().all(|line| is_data(line.rsplit(sep).next()))
}

/// Whether a space follows most separators in the values that span lines, as in sentences and addresses.
fn quotes_prose(fields: Fields, record: &Record) -> bool {
    let values = (0..record.fields as usize).filter_map(|field| fields.raw(record, field));
    let after_separators =
        values.filter(|raw| raw.contains('\n')).flat_map(|raw| raw.split(fields.dialect.sep.as_str()).skip(1));
    after_separators.map(|text| if text.starts_with(' ') { 1 } else { -1 }).sum::<i64>() > 0
}

fn is_end_mark(text: &str) -> bool {
    ["trailer", "eof", "end"].iter().any(|mark| text.eq_ignore_ascii_case(mark))
}

/// Whether any number in `last` could be the sum of its column in the rows `above`, or `last` has none. Unless
/// `has_all_rows`, more rows come before those.
fn may_be_sums(fields: Fields, last: &Record, above: &[&Record], has_all_rows: bool) -> bool {
    let may_be_sum = |field: usize, point: bool| {
        let plain =
            |record: &Record| Notation::with_point(point).plain(&fields.bare(record, field)).map(Cow::into_owned);
        let total = plain(last)?;
        let last_place = 0.1_f64.powi(total.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32));
        let total: f64 = total.parse().ok()?;
        let values = Vec::from_iter(above.iter().filter_map(|record| plain(record)?.parse::<f64>().ok()));
        let (sum, rounding) = (values.iter().sum::<f64>(), last_place * values.len() as f64 / 2.0 + total.abs() * 1e-9);
        // With subtotals among the rows, everything has been counted twice.
        let is_sum = [sum, sum / 2.0].iter().any(|sum| (total - sum).abs() <= rounding);
        Some(is_sum || (!has_all_rows && (total >= sum || values.iter().any(|value| *value < 0.0))))
    };
    let verdicts = Vec::from_iter(
        (0..last.fields as usize).flat_map(|field| [true, false].map(|point| may_be_sum(field, point))).flatten(),
    );
    verdicts.is_empty() || verdicts.contains(&true)
}

/// Marks notes and a row of totals at the end of a file. They are recognised by their content, because a spreadsheet
/// pads them with separators to the width of the table.
fn mark_footer(fields: Fields, classes: &mut [Class], has_all_rows: bool) {
    const TOTALS: [&str; 9] =
        ["total", "totals", "grand total", "sum", "summe", "gesamt", "gesamtsumme", "totaal", "totale"];
    let records = &fields.index.records;
    let filled: Vec<usize> = (0..records.len()).filter(|&at| classes[at] != Class::Nothing).collect();
    let first_used = |at: usize| {
        (0..records[at].fields as usize).find(|&field| !fields.bare(&records[at], field).is_empty()).unwrap_or(0)
    };
    let Some(margin) = filled.iter().rev().take(50).map(|&at| first_used(at)).min() else { return };
    let is_lone_text =
        |&at: &usize| fields.used(&records[at]) == margin + 1 && fields.kind(&records[at], margin) == Kind::Text;
    let Some(last) = filled.iter().rposition(|at| !is_lone_text(at)) else { return };
    let last_row = &records[filled[last]];
    let label_field = first_used(filled[last]);

    let label = fields.bare(last_row, label_field);
    let is_under_data = last > 0 && fields.kind(&records[filled[last - 1]], margin).is_data();
    // Among other names, such as those of firms, a plain `Total` has to prove itself.
    let is_a_name = || {
        let above = Vec::from_iter(filled[..last].iter().map(|&at| &records[at]));
        !is_under_data && label.chars().all(char::is_alphabetic) && !may_be_sums(fields, last_row, &above, has_all_rows)
    };
    let is_totals = TOTALS.contains(&label.to_lowercase().trim_end_matches(':'))
        && (is_under_data
            || (label_field + 1..last_row.fields as usize).all(|field| fields.kind(last_row, field) != Kind::Text))
        && last > 0
        && !filled[..last].iter().any(|&at| fields.bare(&records[at], label_field) == label)
        && !is_a_name();
    let has_gap_before = |place: usize| place > 0 && filled.get(place).is_some_and(|&at| at > filled[place - 1] + 1);
    let is_trailer = is_end_mark(&label) || (has_gap_before(last) && label.contains(' '));
    if is_totals {
        classes[filled[last]] = Class::Totals;
    } else if is_trailer && is_under_data && fields.kind(last_row, margin) == Kind::Text {
        classes[filled[last]] = Class::Note;
    }

    let is_set_apart = has_gap_before(last + 1) && !has_gap_before(last);
    let first_column_is_data = fields.kind(last_row, margin).is_data();
    let usual_spaces = filled[..=last]
        .iter()
        .rev()
        .take(50)
        .map(|&at| fields.bare(&records[at], margin).matches(' ').count())
        .max()
        .unwrap_or(0);
    for &at in &filled[last + 1..] {
        let text = fields.bare(&records[at], margin);
        let spaces = text.matches(' ').count();
        let is_labelled =
            text.starts_with("* ") || (text.contains(": ") && !fields.bare(last_row, margin).contains(": "));
        let is_last_word = first_column_is_data && Some(&at) == filled.last() && is_end_mark(&text);
        let is_sentence = if first_column_is_data { spaces > usual_spaces } else { spaces > 2 * usual_spaces + 3 };
        // A row of totals has no numbers if its formulas were never calculated.
        let is_empty_totals = first_column_is_data && TOTALS.contains(&text.to_lowercase().trim_end_matches(':'));
        if is_totals
            || is_empty_totals
            || is_labelled
            || is_last_word
            || is_sentence
            || (is_set_apart && (first_column_is_data || spaces > usual_spaces))
        {
            classes[at] = Class::Note;
        }
    }
}
