//! How text is encoded and how times are written: the options that CSV and JSON share.

use std::io::Read;

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::ReadError;
use crate::definition::{EpochUnit, Patterns};
use crate::error::{Error, Result, excerpt};
use crate::schema::loose_name;
use crate::value::pattern::DatePatterns;
use crate::value::time_parser::TimeParser;

/// Looks up an encoding by its label. Returns `None` for UTF-8, which needs no transcoding.
pub fn encoding(label: Option<&str>) -> Result<Option<&'static Encoding>> {
    Ok(label.map(named).transpose()?.filter(|&found| found != encoding_rs::UTF_8))
}

fn named(label: &str) -> Result<&'static Encoding> {
    let lookup = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    let lower = label.to_lowercase();
    // The second lookup accepts Python's spellings, such as `latin-1` and `utf-8-sig`.
    lookup(&lower).or_else(|| lookup(&lower.trim_end_matches("-sig").replace(['-', '_'], ""))).ok_or_else(|| {
        let advice = "write it like utf-8, utf-16le, windows-1252 or shift_jis";
        Error::invalid(format!("unknown encoding `{}`; {advice}", excerpt(label))).at("encoding")
    })
}

pub fn decoded(bytes: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .strip_bom(true)
        .utf8_passthru(true)
        .build(bytes)
}

/// Returns the output of `decoded` as text, or an error if the file was not in the expected encoding. `line_at` gives
/// the line number of a byte offset.
pub fn checked<'a>(
    bytes: &'a [u8],
    encoding: Option<&'static Encoding>,
    line_at: impl Fn(usize) -> u64,
) -> Result<&'a str, ReadError> {
    let (at, encoding) = match (simdutf8::compat::from_utf8(bytes), encoding) {
        (Err(error), _) => (error.valid_up_to(), "UTF-8"),
        // The decoder writes U+FFFD in place of bytes that are invalid in its encoding.
        (Ok(text), Some(encoding)) if let Some(at) = text.find('\u{fffd}') => (at, encoding.name()),
        (Ok(text), _) => return Ok(text),
    };
    Err(ReadError::Unreadable(format!(
        "line {} is not valid {encoding}; set `encoding` to what the file was saved in, such as windows-1252",
        line_at(at)
    )))
}

#[derive(Default)]
pub struct Times {
    pub zone: Option<Tz>,
    pub epoch_unit: EpochUnit,
    patterns: ColumnPatterns,
}

/// Patterns by loose column name; `None` stands for every column.
type ColumnPatterns = Vec<(Option<String>, DatePatterns)>;

impl Times {
    pub fn new(zone: Option<&str>, dates: Option<&Patterns>, timestamps: Option<&Patterns>) -> Result<Self> {
        let zone = zone.map(|name| {
            let advice = format!("unknown zone `{}`; write it like Europe/London or +01:00", excerpt(name));
            name.parse::<Tz>().map_err(|_| Error::invalid(advice).at("time_zone"))
        });
        let mut all = patterns(timestamps).map_err(|error| error.at("timestamp_format"))?;
        all.extend(patterns(dates).map_err(|error| error.at("date_format"))?);
        Ok(Self { zone: zone.transpose()?, epoch_unit: EpochUnit::default(), patterns: all })
    }

    pub fn parser_for(&self, column: &str, data_type: &DataType) -> TimeParser<'_> {
        TimeParser::new(data_type, self.patterns_for(column), self.zone.as_ref())
    }

    /// Returns the patterns that apply to a column. Date and timestamp columns each accept both kinds of pattern.
    pub fn patterns_for(&self, column: &str) -> Vec<&DatePatterns> {
        let applies = |name: &Option<String>| name.as_ref().is_none_or(|name| *name == loose_name(column));
        self.patterns.iter().filter(|(name, _)| applies(name)).map(|(_, found)| found).collect()
    }
}

fn patterns(given: Option<&Patterns>) -> Result<ColumnPatterns> {
    match given {
        None => Ok(Vec::new()),
        Some(Patterns::Everywhere(list)) => Ok(vec![(None, DatePatterns::compile(list)?)]),
        Some(Patterns::ByColumn(columns)) => {
            columns.iter().map(|(name, list)| Ok((Some(loose_name(name)), DatePatterns::compile(list)?))).collect()
        }
    }
}
