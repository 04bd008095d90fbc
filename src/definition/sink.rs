//! The `sinks` of a definition.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::{List, Scalar};

/// Where rows go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sink {
    Delta(DeltaSink),
    Console(ConsoleSink),
}

/// A Delta table, written exactly once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeltaSink {
    pub path: String,
    /// Default: none, or those of a table that exists.
    #[serde(default, alias = "partitionBy")]
    pub partition_by: List,
    #[serde(default)]
    pub compression: Codec,
    /// Table properties, such as `delta.checkpointInterval`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub properties: BTreeMap<String, String>,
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

/// The compression of a table's Parquet files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    #[default]
    #[serde(alias = "SNAPPY")]
    Snappy,
    #[serde(alias = "ZSTD")]
    Zstd,
    #[serde(alias = "GZIP")]
    Gzip,
    #[serde(alias = "LZ4", alias = "lz4_raw")]
    Lz4,
    #[serde(alias = "uncompressed", alias = "UNCOMPRESSED")]
    None,
}
