//! A definition's format, checked and made ready to use.

use arrow::datatypes::{DataType, Field};
use encoding_rs::Encoding;

use super::spelling::{self, Times};
use super::{columnar, csv};
use crate::definition::{Definition, FileCompression, Format, Mode, OnNewColumns, Tombstones};
use crate::error::{Error, Result};
use crate::schema::{parse_columns, type_name};

pub struct Options {
    pub mode: Mode,
    pub new_columns: OnNewColumns,
    /// The columns that are known without reading the source.
    pub declared: Vec<Field>,
    pub(super) kind: Kind,
    pub(super) compression: Option<FileCompression>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) times: Times,
    pub(super) keeps_tombstones: bool,
    /// Whether to warn of ignored columns. That is done unless the user has set `on_new_columns`.
    pub(super) warns_of_new_columns: bool,
}

pub(super) enum Kind {
    Csv(Box<csv::Options>),
    Json { multi_line: Option<bool> },
    Text,
    Columnar(columnar::Kind),
}

impl Options {
    pub fn new(definition: &Definition) -> Result<Self> {
        let declared = declared(definition).map_err(|error| error.at("schema"))?;
        Self::check(definition, declared).map_err(|error| error.at(definition.format.label()).at("format"))
    }

    fn check(definition: &Definition, declared: Vec<Field>) -> Result<Self> {
        let mut times = Times::default();
        let (kind, encoding) = match &definition.format {
            Format::Csv(given) => {
                (Kind::Csv(Box::new(csv::Options::new(given, definition)?)), given.encoding.as_deref())
            }
            Format::Json(given) => {
                times = Times::new(
                    given.time_zone.as_deref(),
                    given.date_format.as_ref(),
                    given.timestamp_format.as_ref(),
                )?;
                times.epoch_unit = given.epoch_unit.unwrap_or_default();
                (Kind::Json { multi_line: given.multi_line }, given.encoding.as_deref())
            }
            Format::Text(given) => (Kind::Text, given.encoding.as_deref()),
            Format::Parquet(_) => (Kind::Columnar(columnar::Kind::Parquet), None),
            Format::Orc(_) => (Kind::Columnar(columnar::Kind::Orc), None),
        };
        let encoding = spelling::encoding(encoding)?;
        let compression = definition.compression();
        if definition.kafka().is_some()
            && (matches!(kind, Kind::Columnar(_)) || encoding.is_some() || compression.is_some())
        {
            return Err(Error::invalid(
                "a Kafka message is JSON, CSV or text in UTF-8, with no compression of its own",
            ));
        }
        Ok(Self {
            mode: definition.format.mode(),
            new_columns: definition.new_columns(),
            keeps_tombstones: definition.kafka().is_some_and(|kafka| kafka.tombstones == Tombstones::Keep),
            warns_of_new_columns: definition.on_new_columns.is_none(),
            declared,
            kind,
            compression,
            encoding,
            times,
        })
    }

    pub fn is_columnar(&self) -> bool {
        matches!(self.kind, Kind::Columnar(_))
    }

    pub fn is_csv(&self) -> bool {
        matches!(self.kind, Kind::Csv(_))
    }

    /// Every column that an option names, with that option.
    pub fn named_columns(&self) -> Vec<(&'static str, &String)> {
        if let Kind::Csv(csv) = &self.kind { csv.named_columns() } else { Vec::new() }
    }
}

fn declared(definition: &Definition) -> Result<Vec<Field>> {
    let fields = definition.schema.as_deref().map(parse_columns).transpose()?.unwrap_or_default();
    match (&definition.format, &fields[..]) {
        (Format::Text(_), []) => Ok(vec![Field::new("value", DataType::Utf8, true)]),
        (Format::Text(_), [only]) if *only.data_type() == DataType::Utf8 => Ok(fields),
        (Format::Text(_), _) => Err(Error::invalid("text has one column, a string")),
        (Format::Csv(_), _) if let Some(field) = fields.iter().find(|field| field.data_type().is_nested()) => {
            let name = field.name();
            let data_type = type_name(field.data_type());
            Err(Error::invalid(format!(
                "CSV cannot hold `{name}`, a {data_type}; read it as a string, or set `format`"
            )))
        }
        _ => Ok(fields),
    }
}
