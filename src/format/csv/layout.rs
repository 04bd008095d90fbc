//! Works out a file's separator, header and width from its first lines. This is decided once, so that the records can
//! then be read at full speed.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::dialect::Dialect;
use super::fields::Fields;
use super::header::Head;
use super::options::Options;
use super::tokenize::{Record, sample};
use super::{quoting, separator};
use crate::error::excerpt;
use crate::record::{InputSchema, Origin};
use crate::schema::{DistinctNames, MAX_COLUMNS, loose_name, safe_name};

/// The name that a first column without one gets.
const ROW_NAMES: &str = "_c0";

#[derive(Debug)]
pub struct Layout {
    pub dialect: Dialect,
    /// The header line as it is written.
    pub header: Option<String>,
    /// The header's names, one per field that is read.
    pub spelled: Vec<String>,
    /// The names in `spelled`, made distinct and safe for Delta.
    pub names: Vec<String>,
    /// A record may have up to this many fields, provided that the extra ones are empty.
    pub max_fields: usize,
    /// For each field, whether its values are padded with spaces throughout the file.
    pub padded: Vec<bool>,
    /// Whether the supposed header holds values like those below it, and so may be a record.
    pub header_is_data: bool,
    /// How many lines above the header were skipped without `skip_rows` asking for it.
    pub titles: usize,
    /// Whether each record starts with a name for its row, for which the header has no field. R writes files so.
    pub has_row_names: bool,
    /// Whether the line below the header holds units, or the rest of the columns' names.
    pub has_units: bool,
    /// In a file that is read as one column, a character that splits every line equally and so may be the real
    /// separator.
    pub missed_sep: Option<char>,
    pub data_start: usize,
}

impl Layout {
    /// Returns `None` if the text holds no whole record.
    pub fn find(text: &str, is_final: bool, options: &Options, schema: &InputSchema) -> Result<Option<Self>, String> {
        let mut dialect = options.dialect.clone();
        let announced = separator::announced(text, &dialect);
        let mut start = announced.as_ref().map_or(0, |(_, length)| *length);
        if let Some(lines) = options.given.skip_rows {
            let next_line = |at: usize| dialect.line_length(&text.as_bytes()[at..]).map(|length| at + length);
            let Some(skipped) = (0..lines).try_fold(0, |at, _| next_line(at)) else { return Ok(None) };
            start = start.max(skipped);
        }
        let text = &text[start..];
        if options.given.sep.is_none() {
            dialect.sep = announced.map_or_else(|| separator::find(text, &dialect, is_final), |(sep, _)| sep);
        }
        quoting::adjust(&mut dialect, text, is_final, &options.given);
        let expected =
            || schema.columns.iter().filter(|input| matches!(input.origin, Origin::Declared | Origin::Inferred));
        let names = expected().flat_map(|input| options.aliases_of(&input.column.name).chain([&input.column.name]));
        let known = LazyCell::new(|| {
            names.map(|name| loose_name(name)).filter(|name| !name.is_empty()).collect::<HashSet<_>>()
        });
        loop {
            let index = sample(text, &dialect, is_final);
            let fields = Fields { text, index: &index, dialect: &dialect };
            if index.records.first().is_some_and(|record| record.fields as usize > MAX_COLUMNS) {
                return Err(too_wide());
            }
            let head =
                Head { fields, records: index.records.iter().filter(|record| !fields.is_blank(record)).collect() };
            if head.records.is_empty() {
                return Ok(None);
            }
            // Most files start with exactly the stream's columns, and then their header need not be searched for.
            let starts_with_names = head.starts_with(expected().map(|input| input.column.name.as_str()));
            if options.has_header()
                && !starts_with_names
                && options.given.sep.is_none()
                && dialect.sep != separator::NONE
                && head.is_one_column(&known)
            {
                dialect.sep = separator::NONE.to_owned();
                continue;
            }
            let mut layout = match options.has_header() {
                true if starts_with_names => Self::with_header(&head, options, Some(0), schema)?,
                true => Self::with_header(&head, options, head.line_with_names(&known, expected().count()), schema)?,
                false => Self::bare(&head, schema)?,
            };
            layout.data_start += start;
            return Ok(Some(layout));
        }
    }

    /// `named` is the line that holds the schema's column names, if one was found.
    fn with_header(head: &Head, options: &Options, named: Option<usize>, schema: &InputSchema) -> Result<Self, String> {
        let line =
            if options.given.skip_rows.is_some() { 0 } else { named.unwrap_or_else(|| head.line_after_titles()) };
        let record = head.records[line];
        let below = &head.records[line + 1..];
        if record.fault.is_some() {
            return Err(
                "the header has a stray quote; set `quote` or `escape`, or `skip_rows` if that line is a title".into(),
            );
        }
        let is_wider = |other: &&Record| head.fields.used(other) > record.fields as usize;
        let takes_row_names = schema.columns.first().is_none_or(|input| input.column.name == ROW_NAMES);
        let has_row_names = takes_row_names && options.given.mode.is_none() && head.lacks_only_row_names(line);
        if named.is_none()
            && options.given.mode.is_none()
            && !has_row_names
            && below.len() > 1
            && below.iter().all(is_wider)
        {
            return Err(format!(
                "every record has more fields than the header, `{}`; set `skip_rows` if that is a title, `sep` if it is \
                 split wrongly, or `header: false` with `skip_rows: 1` and a `schema`",
                excerpt(head.fields.whole(record))
            ));
        }
        // An unnamed last column that holds nothing is only a trailing separator.
        let alike = head.records[line..].iter().filter(|other| other.fields == record.fields);
        let width = alike.map(|other| head.fields.used(other)).max().unwrap_or(0);
        let spelled = (0..width).map(|field| head.fields.bare(record, field).into_owned());
        let spelled = has_row_names.then(String::new).into_iter().chain(spelled).collect();
        let mut layout = Self::new(head, line + 1, spelled, schema)?;
        layout.max_fields = layout.max_fields.max(record.fields as usize);
        layout.header = Some(head.fields.whole(record).to_owned());
        layout.header_is_data = named != Some(line) && !has_row_names && head.looks_like_data(line);
        layout.has_row_names = has_row_names;
        layout.has_units = options.given.header.is_none() && !has_row_names && head.has_units_below(line);
        layout.titles = line;
        let count =
            |record: &Record, mark: char| head.fields.whole(record).split(mark).filter(|part| !part.is_empty()).count();
        let splits_all = |&mark: &char| {
            count(record, mark) > 1 && below.iter().all(|other| count(other, mark) == count(record, mark))
        };
        if width == 1 && !below.is_empty() && options.given.sep.is_none() {
            layout.missed_sep = ",;|~^: ".chars().find(splits_all);
        }
        let after = &head.fields.text.as_bytes()[record.end as usize..];
        layout.data_start = record.end as usize + layout.dialect.line_break(after).unwrap_or(0);
        Ok(layout)
    }

    /// What the user should know about how the file was understood.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.titles > 0 {
            warnings.push(format!("passed over {} line(s) above the header; `skip_rows` sets how many", self.titles));
        }
        if let Some(mark) = self.missed_sep {
            warnings.push(format!(
                "loads as one column, though {mark:?} parts every line alike; see `sep`, and `quote` if whole lines are quoted"
            ));
        }
        if self.has_row_names {
            warnings.push(format!(
                "the header is one field short, so each record's first is taken for its name, in `{ROW_NAMES}`"
            ));
        }
        if self.has_units && self.spelled.iter().skip(1).any(String::is_empty) {
            warnings.push("the header seems to take two lines, and only the first names the columns; `skip_rows: 1` takes the second".to_owned());
        }
        warnings
    }

    /// The layout of a file that has no header.
    fn bare(head: &Head, schema: &InputSchema) -> Result<Self, String> {
        let declared = schema.columns.iter().filter(|input| input.origin == Origin::Declared).count();
        Self::new(head, 0, vec![String::new(); if declared > 0 { declared } else { head.usual_width(0) }], schema)
    }

    fn new(head: &Head, first_record: usize, spelled: Vec<String>, schema: &InputSchema) -> Result<Self, String> {
        if spelled.len() > MAX_COLUMNS {
            return Err(too_wide());
        }
        let fields = head.fields;
        let records = &head.records[first_record..];
        let usual = head.usual_width(first_record);
        let ends_early =
            records.iter().filter(|record| record.fields as usize == usual && fields.used(record) <= spelled.len());
        let has_trailing_seps = usual > spelled.len() && ends_early.count() * 2 > records.len();
        let is_padded = |field: usize| {
            let values = records.iter().filter_map(|record| fields.raw(record, field)).filter(|raw| !raw.is_empty());
            let (all, padded) = values.fold((0, 0), |(all, padded), raw| {
                (all + 1, padded + usize::from(raw.starts_with(' ') || raw.ends_with(' ')))
            });
            let name = first_record.checked_sub(1).and_then(|line| fields.raw(head.records[line], field));
            (padded * 2 > all && padded > 1) || (padded > 0 && name.is_some_and(|name| name != name.trim()))
        };
        let are_column_names = spelled.iter().eq(schema.columns.iter().map(|input| &input.column.name));
        Ok(Self {
            dialect: fields.dialect.clone(),
            header: None,
            names: if are_column_names { spelled.clone() } else { column_names(&spelled) },
            max_fields: if has_trailing_seps { usual } else { spelled.len() },
            padded: (0..spelled.len()).map(is_padded).collect(),
            header_is_data: false,
            titles: 0,
            has_row_names: false,
            has_units: false,
            missed_sep: None,
            data_start: 0,
            spelled,
        })
    }
}

/// Makes a header's names distinct, and safe for Delta.
fn column_names(spelled: &[String]) -> Vec<String> {
    let mut distinct = DistinctNames::default();
    let name = |(field, spelled): (usize, &String)| match spelled.as_str() {
        "" => distinct.claim_like(&format!("_c{field}"), field),
        spelled => distinct.claim_like(&safe_name(spelled), field),
    };
    spelled.iter().enumerate().map(name).collect()
}

fn too_wide() -> String {
    format!("has over {MAX_COLUMNS} columns, the limit; if its lines end in something unusual, set `line_sep`")
}
