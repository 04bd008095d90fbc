//! The CSV options of a definition, checked and made ready to use.

use arrow::array::timezone::Tz;
use encoding_rs::Encoding;

use super::dialect::Dialect;
use crate::definition::{CsvOptions, Definition, FileCompression, OnNewColumns, Patterns};
use crate::error::{Error, Result, excerpt};
use crate::schema::loose_name;
use crate::value::number::Notation;
use crate::value::pattern::DatePatterns;

const MAX_SKIP_FOOTER: usize = 1000;

pub struct Options {
    pub given: CsvOptions,
    /// With a comma where no separator is given.
    pub dialect: Dialect,
    pub encoding: Option<&'static Encoding>,
    pub compression: Option<FileCompression>,
    pub zone: Option<Tz>,
    pub notation: Option<Notation>,
    pub is_declared: bool,
    pub on_new_columns: Option<OnNewColumns>,
    dates: ColumnPatterns,
    timestamps: ColumnPatterns,
}

/// Patterns by loose column name; `None` stands for every column.
type ColumnPatterns = Vec<(Option<String>, DatePatterns)>;

impl Options {
    pub fn new(definition: &Definition) -> Result<Self> {
        Self::check(definition).map_err(|error| error.at("format.csv"))
    }

    fn check(definition: &Definition) -> Result<Self> {
        let given = definition.csv();
        if given.sampling_ratio.is_some_and(|ratio| !(ratio > 0.0 && ratio <= 1.0)) {
            return Err(Error::invalid("must be above 0 and at most 1").at("sampling_ratio"));
        }
        if given.skip_footer.is_some_and(|records| records > MAX_SKIP_FOOTER) {
            return Err(Error::invalid(format!("must be at most {MAX_SKIP_FOOTER}")).at("skip_footer"));
        }
        let zone = given.time_zone.as_deref().map(|name| {
            let advice = format!("unknown zone `{}`; write it like Europe/London or +01:00", excerpt(name));
            name.parse::<Tz>().map_err(|_| Error::invalid(advice).at("time_zone"))
        });
        Ok(Self {
            given: given.clone(),
            dialect: dialect(given)?,
            encoding: given.encoding.as_deref().map(encoding).transpose()?.filter(|&found| found != encoding_rs::UTF_8),
            compression: given.compression.or(definition.files().compression),
            zone: zone.transpose()?,
            notation: notation(given)?,
            is_declared: definition.schema.is_some(),
            on_new_columns: definition.on_new_columns,
            dates: patterns(given.date_format.as_ref()).map_err(|error| error.at("date_format"))?,
            timestamps: patterns(given.timestamp_format.as_ref()).map_err(|error| error.at("timestamp_format"))?,
        })
    }

    pub fn new_columns(&self) -> OnNewColumns {
        self.on_new_columns.unwrap_or(if self.is_declared { OnNewColumns::Ignore } else { OnNewColumns::Add })
    }

    pub fn has_header(&self) -> bool {
        self.given.header != Some(false)
    }

    pub fn by_position(&self) -> bool {
        self.given.enforce_schema == Some(true) || !self.has_header()
    }

    /// The patterns for a column's dates and timestamps. Either kind of column takes both.
    pub fn patterns_for(&self, column: &str) -> Vec<&DatePatterns> {
        let applies = |name: &Option<String>| name.as_ref().is_none_or(|name| *name == loose_name(column));
        self.timestamps.iter().chain(&self.dates).filter(|(name, _)| applies(name)).map(|(_, found)| found).collect()
    }

    pub fn aliases_of(&self, column: &str) -> impl Iterator<Item = &String> {
        let aliases = self.given.aliases.iter().flatten();
        aliases.filter(move |(name, _)| loose_name(name) == loose_name(column)).flat_map(|(_, names)| names.iter())
    }

    pub fn column_for_alias(&self, name: &str) -> Option<&String> {
        let is_it = |alias: &String| loose_name(alias) == loose_name(name);
        self.given.aliases.iter().flatten().find(|(_, names)| names.iter().any(is_it)).map(|(column, _)| column)
    }

    /// NaN or an infinity, by its usual name or the one given.
    pub fn special_float(&self, text: &str) -> Option<f64> {
        let given = [
            (&self.given.nan_value, f64::NAN),
            (&self.given.positive_inf, f64::INFINITY),
            (&self.given.negative_inf, f64::NEG_INFINITY),
        ];
        let named = given.iter().find(|(name, _)| name.as_deref() == Some(text)).map(|(_, value)| *value);
        named.or_else(|| text.ends_with(char::is_alphabetic).then(|| text.parse().ok())?)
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
    // Shells and single-quoted YAML hand these over as two characters.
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

fn encoding(label: &str) -> Result<&'static Encoding> {
    let lookup = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    let lower = label.to_lowercase();
    // Python spells them `latin-1` and `utf-8-sig`.
    lookup(&lower).or_else(|| lookup(&lower.trim_end_matches("-sig").replace(['-', '_'], ""))).ok_or_else(|| {
        let advice = "write it like utf-8, utf-16le, windows-1252 or shift_jis";
        Error::invalid(format!("unknown encoding `{}`; {advice}", excerpt(label))).at("encoding")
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

fn patterns(given: Option<&Patterns>) -> Result<ColumnPatterns> {
    match given {
        None => Ok(Vec::new()),
        Some(Patterns::Everywhere(list)) => Ok(vec![(None, DatePatterns::compile(list)?)]),
        Some(Patterns::ByColumn(columns)) => {
            columns.iter().map(|(name, list)| Ok((Some(loose_name(name)), DatePatterns::compile(list)?))).collect()
        }
    }
}
