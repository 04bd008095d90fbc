//! The CSV options of a definition, checked and made ready to use.

use encoding_rs::Encoding;

use super::dialect::Dialect;
use crate::definition::{CsvOptions, Definition, FileCompression, OnNewColumns, Patterns};
use crate::error::{Error, Result};
use crate::format::excel::Sheet;
use crate::format::spelling::{self, Times};
use crate::format::type_hints::TypeHints;
use crate::schema::names_column;
use crate::value::is_null_marker;
use crate::value::number::Notation;

const MAX_SKIP_FOOTER: usize = 1000;

pub struct Options {
    pub given: CsvOptions,
    /// If no separator is given, this dialect has a comma until a file's own separator is detected.
    pub dialect: Dialect,
    pub encoding: Option<&'static Encoding>,
    pub compression: Option<FileCompression>,
    pub times: Times,
    pub notation: Option<Notation>,
    pub is_declared: bool,
    pub on_new_columns: Option<OnNewColumns>,
    pub hints: TypeHints,
    /// This is set if the text is made from a workbook.
    pub sheet: Option<Sheet>,
}

impl Options {
    pub fn new(given: &CsvOptions, definition: &Definition, hints: &TypeHints) -> Result<Self> {
        let mut given = given.clone();
        if definition.has_trailer() {
            given.skip_footer.get_or_insert(1);
        }
        if definition.kafka().is_some() {
            if given.header.replace(false) == Some(true) {
                return Err(
                    Error::invalid("a message is one record, with no header; `schema` names its columns").at("header")
                );
            }
            if definition.schema.is_none() {
                return Err(Error::invalid(
                    "CSV in Kafka has no header, so it needs a `schema`; for JSON, set `format: {json: {}}`",
                ));
            }
        }
        if given.sampling_ratio.is_some_and(|ratio| !(ratio > 0.0 && ratio <= 1.0)) {
            return Err(Error::invalid("must be above 0 and at most 1").at("sampling_ratio"));
        }
        if given.skip_footer.is_some_and(|records| records > MAX_SKIP_FOOTER) {
            return Err(Error::invalid(format!("must be at most {MAX_SKIP_FOOTER}")).at("skip_footer"));
        }
        Ok(Self {
            dialect: dialect(&given)?,
            encoding: spelling::encoding(given.encoding.as_deref())?,
            compression: definition.compression(),
            times: Times::new(given.time_zone.as_deref(), given.date_format.as_ref(), given.timestamp_format.as_ref())?,
            notation: notation(&given)?,
            is_declared: definition.schema.is_some(),
            on_new_columns: definition.on_new_columns,
            hints: hints.clone(),
            sheet: None,
            given,
        })
    }

    pub fn new_columns(&self) -> OnNewColumns {
        self.on_new_columns.unwrap_or(if self.is_declared { OnNewColumns::Ignore } else { OnNewColumns::Add })
    }

    /// The format's name in a definition.
    pub fn label(&self) -> &'static str {
        if self.sheet.is_some() { "excel" } else { "csv" }
    }

    /// Whether the text is null in a column that is not text.
    pub fn is_null(&self, text: &str) -> bool {
        text.is_empty()
            || match &self.given.null_values {
                Some(markers) => markers.iter().any(|marker| marker == text),
                // Of the markers, only MySQL's dates end in a digit.
                None => {
                    (!text.ends_with(|last: char| last.is_ascii_digit()) || text.starts_with("0000-"))
                        && is_null_marker(text)
                }
            }
    }

    pub fn has_header(&self) -> bool {
        self.given.header != Some(false)
    }

    pub fn by_position(&self) -> bool {
        self.given.enforce_schema == Some(true) || !self.has_header()
    }

    pub fn aliases_of(&self, column: &str) -> impl Iterator<Item = &String> {
        let aliases = self.given.aliases.iter().flatten();
        aliases.filter(move |(name, _)| names_column(name, column)).flat_map(|(_, names)| names.iter())
    }

    pub fn column_for_alias(&self, name: &str) -> Option<&String> {
        let is_it = |alias: &String| names_column(alias, name);
        self.given.aliases.iter().flatten().find(|(_, names)| names.iter().any(is_it)).map(|(column, _)| column)
    }

    /// Parses NaN or an infinity, by its usual name or by the name that the options give it.
    pub fn special_float(&self, text: &str) -> Option<f64> {
        let given = [
            (&self.given.nan_value, f64::NAN),
            (&self.given.positive_inf, f64::INFINITY),
            (&self.given.negative_inf, f64::NEG_INFINITY),
        ];
        let named = given.iter().find(|(name, _)| name.as_deref() == Some(text)).map(|(_, value)| *value);
        named.or_else(|| if text.ends_with(char::is_alphabetic) { text.parse().ok() } else { None })
    }

    /// Every column that an option names, with that option.
    pub fn named_columns(&self) -> Vec<(&'static str, &String)> {
        let mut named: Vec<_> = self.given.aliases.iter().flatten().map(|(name, _)| ("aliases", name)).collect();
        for (option, patterns) in
            [("date_format", &self.given.date_format), ("timestamp_format", &self.given.timestamp_format)]
        {
            if let Some(Patterns::ByColumn(columns)) = patterns {
                named.extend(columns.keys().map(|name| (option, name)));
            }
        }
        named
    }
}

fn dialect(given: &CsvOptions) -> Result<Dialect> {
    // Shells and single-quoted YAML pass `\t`, `\n` and `\r` on as two characters each.
    let unescaped = |text: &String| text.replace("\\t", "\t").replace("\\n", "\n").replace("\\r", "\r");
    let byte = |option: &str, text: Option<&str>| match text.map(str::as_bytes) {
        None | Some([] | [0]) => Ok(None),
        Some(&[byte]) => Ok(Some(byte)),
        Some(_) => Err(Error::invalid("must be one ASCII character").at(option)),
    };
    let sep = given.sep.as_ref().map_or(",".into(), |sep| if sep == "tab" { "\t".into() } else { unescaped(sep) });
    let quote = byte("quote", Some(given.quote.as_deref().unwrap_or("\"")))?;
    let line_sep = given.line_sep.as_ref().map(unescaped).filter(|text| !matches!(text.as_str(), "\n" | "\r\n" | "\r"));
    let holds_quote = |text: &str| text.bytes().any(|byte| Some(byte) == quote);
    if sep.is_empty() || sep.contains(['\n', '\r']) || holds_quote(&sep) {
        return Err(Error::invalid("cannot be empty, or hold a line break or the quote").at("sep"));
    }
    if line_sep.as_ref().is_some_and(|text| text.starts_with(&sep) || sep.starts_with(text) || holds_quote(text)) {
        return Err(Error::invalid("cannot be empty, hold the quote, or start like `sep`").at("line_sep"));
    }
    if matches!(quote, Some(b' ' | b'\n' | b'\r')) {
        return Err(Error::invalid("cannot be a space or a line break").at("quote"));
    }
    Ok(Dialect {
        sep,
        quote,
        escape: byte("escape", given.escape.as_deref())?.filter(|&escape| Some(escape) != quote),
        comment: given.comment.clone().filter(|comment| !comment.is_empty()),
        line_sep,
        multi_line: given.multi_line != Some(false),
    })
}

fn notation(given: &CsvOptions) -> Result<Option<Notation>> {
    let group = given.thousands_separator.as_deref().map(|text| {
        let mark = text.parse::<char>().ok().filter(|mark| !mark.is_alphanumeric());
        mark.ok_or_else(|| Error::invalid("must be one character, such as `,` or `.`").at("thousands_separator"))
    });
    let group = group.transpose()?;
    let decimal = match (given.decimal_separator.as_deref(), group) {
        (Some("."), _) | (None, Some(',' | '_')) => '.',
        (Some(","), _) | (None, Some('.')) => ',',
        (Some(_), _) => return Err(Error::invalid("must be `.` or `,`").at("decimal_separator")),
        (None, _) => return Ok(None),
    };
    if group == Some(decimal) {
        return Err(Error::invalid("must differ from `decimal_separator`").at("thousands_separator"));
    }
    Ok(Some(Notation { decimal, group }))
}
