//! The options of the CSV format. An option that is left out is found from each file where it can be.

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::source::FileCompression;
use super::units::{List, ListVisitor};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CsvOptions {
    /// One or more characters between fields. Default: found from the file.
    #[serde(alias = "delimiter", alias = "separator")]
    pub sep: Option<String>,
    /// Whether the file has a line of column names. Default: true.
    pub header: Option<bool>,
    /// Lines to pass over at the top. Default: titles above the header are found.
    #[serde(alias = "skipRows")]
    pub skip_rows: Option<usize>,
    /// Records to pass over at the end. Default: notes and totals there are quarantined.
    #[serde(alias = "skipFooter")]
    pub skip_footer: Option<usize>,
    /// Default: `"`. Empty turns quoting off.
    pub quote: Option<String>,
    /// The character before a quote inside quotes. Default: quotes are doubled.
    pub escape: Option<String>,
    /// Lines that start with this are passed over.
    pub comment: Option<String>,
    /// Default: LF, CRLF or CR.
    #[serde(alias = "lineSep")]
    pub line_sep: Option<String>,
    /// Whether a quoted field may hold line breaks. Default: true.
    #[serde(alias = "multiLine", alias = "multiline")]
    pub multi_line: Option<bool>,
    /// Default: UTF-8, or what a byte order mark says.
    #[serde(alias = "charset")]
    pub encoding: Option<String>,
    /// Values that are null in every column. They replace the usual markers.
    #[serde(alias = "nullValue", alias = "nullValues", alias = "null_value")]
    pub null_values: Option<List>,
    /// An empty field in a text column is an empty string, not null.
    #[serde(alias = "keepEmptyStrings")]
    pub keep_empty_strings: Option<bool>,
    /// Whether spaces around text are removed. Default: only in columns that are padded.
    pub trim: Option<bool>,
    /// Spark's option: removes spaces before text.
    #[serde(alias = "ignoreLeadingWhiteSpace")]
    pub ignore_leading_white_space: Option<bool>,
    /// Spark's option: removes spaces after text.
    #[serde(alias = "ignoreTrailingWhiteSpace")]
    pub ignore_trailing_white_space: Option<bool>,
    #[serde(alias = "dateFormat")]
    pub date_format: Option<Patterns>,
    #[serde(alias = "timestampFormat")]
    pub timestamp_format: Option<Patterns>,
    /// The zone of times that name none. Default: UTC.
    #[serde(alias = "timeZone", alias = "timezone")]
    pub time_zone: Option<String>,
    /// `.` or `,`. Default: found from the file.
    #[serde(alias = "decimalSeparator")]
    pub decimal_separator: Option<String>,
    #[serde(alias = "thousandsSeparator")]
    pub thousands_separator: Option<String>,
    /// How the file spells a floating-point NaN.
    #[serde(alias = "nanValue")]
    pub nan_value: Option<String>,
    /// How the file spells infinity.
    #[serde(alias = "positiveInf")]
    pub positive_inf: Option<String>,
    /// How the file spells minus infinity.
    #[serde(alias = "negativeInf")]
    pub negative_inf: Option<String>,
    /// True matches columns by position; false (the default) by header name.
    #[serde(alias = "enforceSchema")]
    pub enforce_schema: Option<bool>,
    /// Other header names of a column.
    pub aliases: Option<IndexMap<String, List>>,
    /// False makes every inferred column text. Default: true.
    #[serde(alias = "inferSchema")]
    pub infer_schema: Option<bool>,
    /// The share of each large file that inference looks at. Default: 1.
    #[serde(alias = "samplingRatio")]
    pub sampling_ratio: Option<f64>,
    #[serde(alias = "shortRows")]
    pub short_rows: Option<ShortRows>,
    pub mode: Option<Mode>,
    /// Default: by each file's extension.
    pub compression: Option<FileCompression>,
}

/// What happens to a record with too few fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShortRows {
    #[default]
    Quarantine,
    Pad,
}

/// What happens to a malformed record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    #[serde(alias = "QUARANTINE")]
    Quarantine,
    #[serde(alias = "PERMISSIVE")]
    Permissive,
    #[serde(alias = "DROPMALFORMED", alias = "dropMalformed", alias = "dropmalformed")]
    DropMalformed,
    #[serde(alias = "FAILFAST", alias = "failFast", alias = "failfast")]
    FailFast,
}

/// Spark's date patterns: one, a list tried in order, or a map by column.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Patterns {
    Everywhere(List),
    ByColumn(IndexMap<String, List>),
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PatternsVisitor)
    }
}

struct PatternsVisitor;

impl<'de> Visitor<'de> for PatternsVisitor {
    type Value = Patterns;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a pattern, a list of patterns, or a map from column to patterns")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Patterns, E> {
        ListVisitor.visit_str(text).map(Patterns::Everywhere)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Patterns, A::Error> {
        ListVisitor.visit_seq(items).map(Patterns::Everywhere)
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Patterns, A::Error> {
        IndexMap::deserialize(MapAccessDeserializer::new(members)).map(Patterns::ByColumn)
    }
}
