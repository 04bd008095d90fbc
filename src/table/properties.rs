//! The table properties that a sink may set, and the features that they need.

use std::collections::BTreeMap;

use deltalake::kernel::MetadataExt;

use super::configuration::Configuration;
use crate::error::{Error, Result, excerpt};

/// A table whose protocol lists its features cannot be opened by Spark if it has one of these values without the
/// feature.
const NEEDING_A_FEATURE: [(&str, &str, &str); 6] = [
    ("delta.appendOnly", "true", "appendOnly"),
    ("delta.enableChangeDataFeed", "true", "changeDataFeed"),
    ("delta.enableDeletionVectors", "true", "deletionVectors"),
    ("delta.enableInCommitTimestamps", "true", "inCommitTimestamp"),
    ("delta.enableTypeWidening", "true", "typeWidening"),
    ("delta.checkpointPolicy", "v2", "v2Checkpoint"),
];

/// Properties that start like this take more than a commit to turn on or off, such as a check of every row.
const LEFT_TO_SPARK: [&str; 9] = [
    "delta.columnMapping.",
    "delta.constraints.",
    "delta.enableRowTracking",
    "delta.rowTracking",
    "delta.enableIcebergCompat",
    "delta.enableIcebergWriterCompat",
    "delta.universalFormat.",
    "delta.enableVariantShredding",
    "delta.enableMaterializePartitionColumnsFeature",
];

const READER_VERSION: &str = "delta.minReaderVersion";
const WRITER_VERSION: &str = "delta.minWriterVersion";

/// Finds the mistakes that do not depend on the table.
pub fn check_properties(properties: &BTreeMap<String, String>) -> Result<()> {
    for (key, most) in [("delta.checkpointInterval", i32::MAX), (READER_VERSION, 3), (WRITER_VERSION, 7)] {
        if properties.get(key).is_some_and(|value| !value.parse().is_ok_and(|number| (1..=most).contains(&number))) {
            let limit = if most == i32::MAX { String::new() } else { format!(", and at most {most}") };
            return Err(Error::invalid(format!("`{key}` is a whole number above 0{limit}")).at("properties"));
        }
    }
    Ok(())
}

impl Configuration {
    /// Sets the properties, and raises the protocol to the features that they need.
    pub fn set_properties(&mut self, properties: &BTreeMap<String, String>) -> Result<()> {
        for (key, value) in properties {
            let needing =
                NEEDING_A_FEATURE.iter().find(|(known, on, _)| known == key && on.eq_ignore_ascii_case(value));
            if let Some((.., feature)) = needing {
                self.protocol.add(feature);
            }
            let is_off_already = self.property(key).is_none() && ["false", "none"].contains(&value.as_str());
            let is_left_to_spark =
                LEFT_TO_SPARK.iter().any(|start| key.to_lowercase().starts_with(&start.to_lowercase()));
            match key.strip_prefix("delta.feature.") {
                _ if self.property(key) == Some(value) || (is_left_to_spark && is_off_already) => {}
                Some(feature) if self.protocol.has(feature) => {}
                None if key == READER_VERSION => self.protocol.raise_to(value.parse().unwrap_or(1), 1),
                None if key == WRITER_VERSION => self.protocol.raise_to(1, value.parse().unwrap_or(1)),
                None if !is_left_to_spark => {
                    self.metadata =
                        self.metadata.clone().add_config_key(key.clone(), value.clone()).map_err(Error::fatal)?;
                }
                _ => {
                    let message = format!("Alluvium cannot set `{}`; set it on the table with Spark", excerpt(key));
                    return Err(Error::invalid(message).at("properties"));
                }
            }
        }
        Ok(())
    }
}
