//! The `sinks` of a definition.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::{List, Scalar};
use super::{FileCompression, KafkaSink, TableCatalog};
use crate::error::{Error, Result};

/// Where rows go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sink {
    Delta(DeltaSink),
    Files(FilesSink),
    Kafka(KafkaSink),
    Http(HttpSink),
    Console(ConsoleSink),
    Custom(CustomSink),
}

impl Sink {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Delta(_) => "delta",
            Self::Files(_) => "files",
            Self::Kafka(_) => "kafka",
            Self::Http(_) => "http",
            Self::Console(_) => "console",
            Self::Custom(_) => "custom",
        }
    }

    /// Returns the field by which an error names this sink, such as `sinks[0].delta`.
    pub fn field(&self, position: usize) -> String {
        format!("sinks[{position}].{}", self.kind())
    }

    /// Describes where the sink writes, without revealing any secret.
    pub fn description(&self) -> String {
        match self {
            Self::Delta(DeltaSink { path, .. }) | Self::Files(FilesSink { path, .. }) => path.clone(),
            Self::Kafka(kafka) => format!("kafka://{}/{}", kafka.bootstrap_servers.items().join(","), kafka.topic),
            Self::Http(http) => http.origin(),
            Self::Console(_) => "console".to_owned(),
            Self::Custom(custom) => custom.name.clone(),
        }
    }

    /// The path and the storage profile of a sink that writes into a folder.
    pub fn folder(&self) -> Option<(&str, Option<&str>)> {
        match self {
            Self::Delta(DeltaSink { path, storage, .. }) | Self::Files(FilesSink { path, storage, .. }) => {
                Some((path, storage.as_deref()))
            }
            Self::Kafka(_) | Self::Http(_) | Self::Console(_) | Self::Custom(_) => None,
        }
    }

    /// Whether the sink would keep an earlier row beside the one that replaces it.
    pub fn only_appends(&self) -> bool {
        !matches!(self, Self::Delta(_) | Self::Console(_))
    }

    pub fn takes_messages(&self) -> bool {
        matches!(self, Self::Kafka(_) | Self::Http(_) | Self::Custom(_))
    }

    pub fn condition(&self) -> Option<&str> {
        match self {
            Self::Delta(DeltaSink { condition, .. })
            | Self::Files(FilesSink { condition, .. })
            | Self::Kafka(KafkaSink { condition, .. })
            | Self::Http(HttpSink { condition, .. })
            | Self::Console(ConsoleSink { condition, .. })
            | Self::Custom(CustomSink { condition, .. }) => condition.as_deref(),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Delta(DeltaSink { path, catalog: None, .. }) if path.is_empty() => {
                Err(Error::invalid("needs a `path`, or a `catalog` that has the table"))
            }
            Self::Delta(DeltaSink { path, catalog: Some(TableCatalog::Unity(_)), .. }) if path.starts_with("az://") => {
                let spelling = "abfss://container@account.dfs.core.windows.net/path";
                Err(Error::invalid(format!("Unity Catalog needs the account's name; write it like {spelling}"))
                    .at("path"))
            }
            Self::Kafka(kafka) => kafka.validate(),
            Self::Http(http) => http.parsed_url().map(drop),
            Self::Files(files) if files.format == FileFormat::Parquet => files.codec().map(drop),
            Self::Files(files) if matches!(files.compression, Some(FileCompression::Zip | FileCompression::Tar)) => {
                Err(Error::invalid("choose from none, bzip2, gzip, lz4, snappy, deflate, zstd").at("compression"))
            }
            _ => Ok(()),
        }
    }
}

/// A folder of plain files, written exactly once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FilesSink {
    pub path: String,
    #[serde(default)]
    pub format: FileFormat,
    #[serde(default, alias = "partitionBy")]
    pub partition_by: List,
    /// Default: none; for Parquet, snappy.
    pub compression: Option<FileCompression>,
    /// Only rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// A storage profile from the settings.
    pub storage: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileFormat {
    #[default]
    Parquet,
    Csv,
    Json,
    Text,
}

impl FilesSink {
    pub fn codec(&self) -> Result<Codec> {
        match self.compression {
            None | Some(FileCompression::Snappy) => Ok(Codec::Snappy),
            Some(FileCompression::None) => Ok(Codec::None),
            Some(FileCompression::Gzip) => Ok(Codec::Gzip),
            Some(FileCompression::Zstd) => Ok(Codec::Zstd),
            Some(FileCompression::Lz4) => Ok(Codec::Lz4),
            Some(_) => {
                Err(Error::invalid("Parquet has none, gzip, lz4, snappy and zstd; or set `format`").at("compression"))
            }
        }
    }
}

/// A URL that gets the rows as JSON Lines, at least once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSink {
    pub url: String,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub headers: BTreeMap<String, String>,
    /// Statuses, such as 422, that blame a row and not the request. 413 always does.
    #[serde(default)]
    pub quarantine_on: Vec<u16>,
    /// Only rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub condition: Option<String>,
}

impl HttpSink {
    pub fn parsed_url(&self) -> Result<url::Url> {
        crate::http::parse_url(&self.url).map_err(|error| error.at("url"))
    }

    /// Returns the URL's scheme, host and port, which are the only parts that cannot be secret.
    pub fn origin(&self) -> String {
        self.parsed_url().map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }
}

/// A sink of the program that embeds the stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomSink {
    /// As given to `Stream::sink`.
    pub name: String,
    /// Only rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub condition: Option<String>,
}

/// A Delta table, written exactly once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeltaSink {
    /// Default: where `catalog` says that the table is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    pub catalog: Option<TableCatalog>,
    /// Default: none, or those of a table that exists.
    #[serde(default, alias = "partitionBy")]
    pub partition_by: List,
    /// Default: `zstd`, or the codec of a table that exists.
    pub compression: Option<Codec>,
    /// Table properties, such as `delta.checkpointInterval`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub properties: BTreeMap<String, String>,
    /// Whether the stream's small files are joined into larger ones. Default: true.
    pub compact: Option<bool>,
    /// Whether files are deleted once the table has not needed them for `delta.deletedFileRetentionDuration`.
    /// Default: false.
    pub vacuum: Option<bool>,
    /// Only rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// A storage profile from the settings.
    pub storage: Option<String>,
}

/// Prints the first rows of each batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsoleSink {
    /// Default: 20.
    #[serde(alias = "numRows")]
    pub rows: Option<usize>,
    /// Whether long values are cut to 20 characters. Default: true.
    pub truncate: Option<bool>,
    /// Only rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub condition: Option<String>,
}

impl ConsoleSink {
    pub fn row_limit(&self) -> usize {
        self.rows.unwrap_or(20)
    }
}

/// The compression of a table's Parquet files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    #[serde(alias = "SNAPPY")]
    Snappy,
    #[default]
    #[serde(alias = "ZSTD")]
    Zstd,
    #[serde(alias = "GZIP")]
    Gzip,
    #[serde(alias = "LZ4", alias = "lz4_raw")]
    Lz4,
    #[serde(alias = "uncompressed", alias = "UNCOMPRESSED")]
    None,
}
