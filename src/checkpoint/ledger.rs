//! Every source file that a stream has met.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::record::{Consumed, Content, FileEntry, FileStatus};

#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<String, FileEntry>,
    /// A path that was loaded with these bytes.
    by_content: BTreeMap<Content, String>,
    failed: u64,
}

impl Ledger {
    pub fn enter(&mut self, entry: FileEntry) {
        let path = entry.version.path.clone();
        if let Some(old) = self.entries.get(&path) {
            self.failed -= u64::from(old.status == FileStatus::Failed);
            if let Some(old) = old.consumed.filter(|old| self.by_content.get(&old.content) == Some(&path)) {
                self.by_content.remove(&old.content);
            }
        }
        self.failed += u64::from(entry.status == FileStatus::Failed);
        if let Some(consumed) = entry.consumed {
            self.by_content.entry(consumed.content).or_insert_with(|| path.clone());
        }
        self.entries.insert(path, entry);
    }

    pub fn get(&self, path: &str) -> Option<&FileEntry> {
        self.entries.get(path)
    }

    /// In the order of their paths.
    pub fn entries(&self) -> impl Iterator<Item = &FileEntry> {
        self.entries.values()
    }

    pub fn failed(&self) -> u64 {
        self.failed
    }

    pub fn has_loaded_size(&self, bytes: u64) -> bool {
        self.by_content.range(Content::all_of_size(bytes)).next().is_some()
    }

    pub fn loaded_as(&self, content: &Content) -> Option<(&str, Consumed)> {
        let path = self.by_content.get(content)?;
        Some((path, self.entries[path].consumed?))
    }
}

impl Serialize for Ledger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.entries())
    }
}

impl<'de> Deserialize<'de> for Ledger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut ledger = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|entry| ledger.enter(entry));
        Ok(ledger)
    }
}
