//! A table's protocol: the features that its readers and writers must know, and those that Alluvium does.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::error::excerpt;

/// The writer version from which a table lists its features by name.
const LISTS_FEATURES: u32 = 7;
const READER_LISTS_FEATURES: u32 = 3;

/// The features that each earlier writer version brought. A version implies those of the versions before it too.
const BY_WRITER_VERSION: [(&str, u32); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];

/// The later features that Alluvium can write under, each with whether readers have to know it too.
const NAMED: [(&str, bool); 15] = [
    ("allowColumnDefaults", false),
    ("checkpointProtection", false),
    ("clustering", false),
    ("deletionVectors", true),
    ("domainMetadata", false),
    ("inCommitTimestamp", false),
    ("materializePartitionColumns", false),
    ("rowTracking", false),
    ("timestampNtz", true),
    ("typeWidening", true),
    ("typeWidening-preview", true),
    ("v2Checkpoint", true),
    ("vacuumProtocolCheck", true),
    ("variantType", true),
    ("variantType-preview", true),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<BTreeSet<String>>,
}

impl Protocol {
    /// Every Delta reader opens a table of this protocol.
    pub const LOWEST: Self =
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None };

    pub fn has(&self, feature: &str) -> bool {
        match &self.writer_features {
            Some(listed) => listed.contains(feature),
            None => self.implied_features().any(|implied| implied == feature),
        }
    }

    fn implied_features(&self) -> impl Iterator<Item = &'static str> {
        let for_writers = BY_WRITER_VERSION.iter().filter(|(_, version)| *version <= self.min_writer_version);
        // Column mapping also takes reader version 2.
        for_writers
            .map(|(feature, _)| *feature)
            .filter(|feature| *feature != "columnMapping" || self.min_reader_version >= 2)
    }

    /// Names what Alluvium would have to know in order to write to the table, and does not.
    pub fn unsupported(&self) -> Option<String> {
        if self.min_writer_version > LISTS_FEATURES {
            return Some(format!("writer version {}", self.min_writer_version));
        }
        let listed = self.writer_features.iter().chain(&self.reader_features).flatten();
        let unknown: BTreeSet<String> =
            listed.filter(|feature| !is_supported(feature)).map(|feature| excerpt(feature)).collect();
        (!unknown.is_empty()).then(|| format!("the table feature `{}`", Vec::from_iter(unknown).join("` and `")))
    }

    /// Raises the protocol as little as it takes to have the feature.
    pub fn add(&mut self, feature: &str) {
        match BY_WRITER_VERSION.iter().find(|(name, _)| *name == feature) {
            _ if self.has(feature) => {}
            Some((_, version)) if self.writer_features.is_none() => self.min_writer_version = *version,
            _ => {
                self.raise_to(if NAMED.contains(&(feature, true)) { READER_LISTS_FEATURES } else { 1 }, LISTS_FEATURES);
                self.writer_features.get_or_insert_default().insert(feature.to_owned());
                if NAMED.contains(&(feature, true)) {
                    self.reader_features.get_or_insert_default().insert(feature.to_owned());
                }
            }
        }
    }

    /// A protocol that begins to list its features lists those that its versions implied.
    pub fn raise_to(&mut self, reader: u32, writer: u32) {
        let writer = if reader >= READER_LISTS_FEATURES { LISTS_FEATURES } else { writer };
        if writer >= LISTS_FEATURES && self.writer_features.is_none() {
            self.writer_features = Some(self.implied_features().map(String::from).collect());
        }
        if reader >= READER_LISTS_FEATURES && self.reader_features.is_none() {
            self.reader_features =
                Some(self.has("columnMapping").then(|| "columnMapping".to_owned()).into_iter().collect());
        }
        self.min_reader_version = self.min_reader_version.max(reader);
        // Reader version 2 stands for column mapping, which a list of features then has to name.
        if let Some(listed) = self.writer_features.as_mut().filter(|_| self.min_reader_version == 2) {
            listed.insert("columnMapping".to_owned());
        }
        self.min_writer_version = self.min_writer_version.max(writer);
    }
}

fn is_supported(feature: &str) -> bool {
    BY_WRITER_VERSION.iter().any(|(name, _)| *name == feature) || NAMED.iter().any(|(name, _)| *name == feature)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_feature_raises_the_protocol_no_further_than_it_needs_and_keeps_what_was_implied() {
        let mut protocol = Protocol::LOWEST;
        protocol.add("changeDataFeed");
        assert_eq!(json!(protocol), json!({"minReaderVersion": 1, "minWriterVersion": 4}));
        protocol.add("inCommitTimestamp");
        assert_eq!((protocol.min_reader_version, protocol.min_writer_version), (1, 7));
        protocol.add("deletionVectors");
        assert_eq!(json!(protocol)["readerFeatures"], json!(["deletionVectors"]));
        assert!(["invariants", "changeDataFeed", "inCommitTimestamp"].iter().all(|feature| protocol.has(feature)));
        assert!(!protocol.has("columnMapping") && protocol.unsupported().is_none());
    }

    #[test]
    fn column_mapping_is_listed_only_for_a_table_whose_readers_know_it() {
        for reader in [1, 2] {
            let mut protocol = Protocol { min_reader_version: reader, min_writer_version: 6, ..Protocol::LOWEST };
            protocol.add("inCommitTimestamp");
            assert_eq!(protocol.has("columnMapping"), reader == 2);
            serde_json::from_value::<deltalake::kernel::Protocol>(json!(protocol)).unwrap();
        }
    }
}
