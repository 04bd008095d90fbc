//! The `format` of a definition.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CsvOptions, ExcelOptions, FileCompression, Mode, Patterns};

/// How the source's bytes are read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Csv(Box<CsvOptions>),
    Json(Box<JsonOptions>),
    Parquet(NoOptions),
    Orc(NoOptions),
    Text(TextOptions),
    Excel(Box<ExcelOptions>),
    Avro(AvroOptions),
}

impl Default for Format {
    fn default() -> Self {
        Self::Csv(Box::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JsonOptions {
    /// True for an array or a document of several lines, false for a record a line. Default: found from the file.
    #[serde(alias = "multiLine", alias = "multiline")]
    pub multi_line: Option<bool>,
    /// Default: UTF-8, or what a byte order mark says.
    pub encoding: Option<String>,
    #[serde(alias = "dateFormat")]
    pub date_format: Option<Patterns>,
    #[serde(alias = "timestampFormat")]
    pub timestamp_format: Option<Patterns>,
    /// The zone of times that name none. Default: UTC.
    #[serde(alias = "timeZone", alias = "timezone")]
    pub time_zone: Option<String>,
    /// What a number in a timestamp column counts since 1970. Default: `seconds`.
    pub epoch_unit: Option<EpochUnit>,
    pub mode: Option<Mode>,
    /// Default: by each file's extension.
    pub compression: Option<FileCompression>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EpochUnit {
    #[default]
    Seconds,
    #[serde(alias = "ms", alias = "milliseconds")]
    Millis,
    #[serde(alias = "microseconds")]
    Micros,
    #[serde(alias = "nanoseconds")]
    Nanos,
}

impl EpochUnit {
    /// Returns the power of ten that converts this unit to microseconds.
    pub fn micros_exponent(self) -> i8 {
        match self {
            Self::Seconds => 6,
            Self::Millis => 3,
            Self::Micros => 0,
            Self::Nanos => -3,
        }
    }
}

/// Avro files, or Kafka messages in the framing of Confluent's Schema Registry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AvroOptions {
    /// The URL of the Schema Registry, which a Kafka source needs.
    pub registry: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub mode: Option<Mode>,
}

/// Each line is a row, with the one column `value`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TextOptions {
    /// Default: UTF-8, or what a byte order mark says.
    pub encoding: Option<String>,
    /// Default: by each file's extension.
    pub compression: Option<FileCompression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}

impl Format {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Csv(_) => "csv",
            Self::Json(_) => "json",
            Self::Parquet(_) => "parquet",
            Self::Orc(_) => "orc",
            Self::Text(_) => "text",
            Self::Excel(_) => "excel",
            Self::Avro(_) => "avro",
        }
    }

    pub fn mode(&self) -> Mode {
        match self {
            Self::Csv(csv) => csv.mode.unwrap_or_default(),
            Self::Json(json) => json.mode.unwrap_or_default(),
            Self::Excel(excel) => excel.mode.unwrap_or_default(),
            Self::Avro(avro) => avro.mode.unwrap_or_default(),
            _ => Mode::default(),
        }
    }

    pub(super) fn compression(&self) -> Option<FileCompression> {
        match self {
            Self::Csv(csv) => csv.compression,
            Self::Json(json) => json.compression,
            Self::Text(text) => text.compression,
            // These formats compress internally: `a.snappy.parquet` is not itself a Snappy file.
            Self::Parquet(_) | Self::Orc(_) | Self::Excel(_) | Self::Avro(_) => None,
        }
    }

    /// Whether a file must be complete before it is read, because its start could pass for the whole file or be read
    /// differently.
    pub fn needs_whole_files(&self) -> bool {
        match self {
            Self::Csv(csv) => csv.skip_footer.is_some_and(|lines| lines > 0),
            Self::Json(json) => json.multi_line == Some(true),
            Self::Parquet(_) | Self::Orc(_) | Self::Excel(_) | Self::Avro(_) => true,
            Self::Text(_) => false,
        }
    }
}
