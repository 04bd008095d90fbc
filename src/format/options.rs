//! A definition's format, checked and made ready to use.

use arrow::datatypes::{DataType, Field};
use encoding_rs::Encoding;

use super::spelling::{self, Times};
use super::type_hints::TypeHints;
use super::{avro, columnar, csv, excel};
use crate::definition::{Definition, FileCompression, Format, Mode, OnNewColumns, Tombstones};
use crate::error::{Error, Result};
use crate::schema::{parse_columns, type_name};

pub struct Options {
    pub mode: Mode,
    pub new_columns: OnNewColumns,
    /// The columns that are known without reading the source.
    pub declared: Vec<Field>,
    pub hints: TypeHints,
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
    AvroMessages(Box<avro::Registry>),
}

impl Options {
    pub fn new(definition: &Definition) -> Result<Self> {
        let declared = declared(definition).map_err(|error| error.at("schema"))?;
        let hints = hints(definition).map_err(|error| error.at("schema_hints"))?;
        Self::check(definition, declared, hints).map_err(|error| error.at(definition.format.label()).at("format"))
    }

    fn check(definition: &Definition, declared: Vec<Field>, hints: TypeHints) -> Result<Self> {
        let mut times = Times::default();
        let (kind, encoding) = match &definition.format {
            Format::Csv(given) => {
                (Kind::Csv(Box::new(csv::Options::new(given, definition, &hints)?)), given.encoding.as_deref())
            }
            Format::Excel(_) if definition.kafka().is_some() => return Err(not_for_messages()),
            Format::Excel(given) => {
                let mut options = csv::Options::new(&excel::csv_options(given), definition, &hints)?;
                options.sheet = Some(excel::Sheet(given.sheet.clone()));
                (Kind::Csv(Box::new(options)), None)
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
            Format::Avro(given) if definition.kafka().is_some() => {
                (Kind::AvroMessages(Box::new(avro::Registry::new(given)?)), None)
            }
            Format::Avro(given) if given.registry.is_some() => {
                return Err(Error::invalid("an Avro file holds its own schema; leave this out").at("registry"));
            }
            Format::Avro(_) => (Kind::Columnar(columnar::Kind::Avro), None),
            Format::Orc(_) => (Kind::Columnar(columnar::Kind::Orc), None),
        };
        let encoding = spelling::encoding(encoding)?;
        let compression = definition.compression();
        if definition.kafka().is_some()
            && (matches!(kind, Kind::Columnar(_)) || encoding.is_some() || compression.is_some())
        {
            return Err(not_for_messages());
        }
        Ok(Self {
            mode: definition.format.mode(),
            new_columns: definition.new_columns(),
            keeps_tombstones: definition.kafka().is_some_and(|kafka| kafka.tombstones == Tombstones::Keep),
            warns_of_new_columns: definition.on_new_columns.is_none(),
            declared,
            hints,
            kind,
            compression,
            encoding,
            times,
        })
    }

    /// Whether a file is read from start to end, with only a little of it in memory at once.
    pub fn is_streamed(&self) -> bool {
        !self.is_columnar() && !matches!(&self.kind, Kind::Csv(csv) if csv.sheet.is_some())
    }

    pub fn is_columnar(&self) -> bool {
        matches!(self.kind, Kind::Columnar(_))
    }

    pub fn is_csv(&self) -> bool {
        matches!(self.kind, Kind::Csv(_))
    }

    /// Whether times that name no zone are in another one than UTC.
    pub fn has_time_zone(&self) -> bool {
        let times = if let Kind::Csv(csv) = &self.kind { &csv.times } else { &self.times };
        times.zone.is_some_and(|zone| !["UTC", "Etc/UTC", "+00:00"].contains(&zone.to_string().as_str()))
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
        _ => require_fit(&definition.format, &fields).map(|()| fields),
    }
}

fn hints(definition: &Definition) -> Result<TypeHints> {
    let Some(text) = &definition.schema_hints else { return Ok(TypeHints::default()) };
    let fields = parse_columns(text)?;
    if matches!(definition.format, Format::Text(_)) {
        return Err(Error::invalid("text has one column, a string"));
    }
    if definition.schema.is_some() {
        return Err(Error::invalid("hints are for a schema that is inferred; put these types into `schema`"));
    }
    if let Some(field) = fields.iter().find(|field| !field.is_nullable()) {
        return Err(Error::invalid(format!("a hint gives only a type; hold `{}` to a `not_null` rule", field.name())));
    }
    require_fit(&definition.format, &fields).map(|()| TypeHints(fields))
}

fn require_fit(format: &Format, fields: &[Field]) -> Result<()> {
    let what = match format {
        Format::Csv(_) => "CSV",
        Format::Excel(_) => "a sheet",
        _ => return Ok(()),
    };
    let Some(field) = fields.iter().find(|field| field.data_type().is_nested()) else { return Ok(()) };
    let (name, data_type) = (field.name(), type_name(field.data_type()));
    Err(Error::invalid(format!("{what} cannot hold `{name}`, a {data_type}; read it as a string, or set `format`")))
}

fn not_for_messages() -> Error {
    Error::invalid("a Kafka message is Avro, or JSON, CSV or text in UTF-8, with no compression of its own")
}
