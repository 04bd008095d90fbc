//! How far a stream has come in its source, its state and its tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Counts, StoredPlan, Totals};
use crate::schema::{Column, find_stored, type_name};

/// The stream's progress and identity, which each batch passes on to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StreamProgress {
    /// A random id that each table stores too, so that a table can be matched with its checkpoint.
    pub checkpoint_id: i64,
    pub name: String,
    pub source: String,
    pub glob: Option<String>,
    /// The next offsets to read from Kafka.
    pub offsets: Offsets,
    /// The offsets at which reading began, which a rebuild needs.
    pub first_offsets: Offsets,
    /// The identity of each topic that the offsets belong to, by the topic's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub topics: BTreeMap<String, TopicIdentity>,
    pub shard: Option<StoredShard>,
    /// A short description of each sink, for the status. `verify` also finds a table by the location given here.
    pub sinks: Vec<String>,
    /// The plan that stored data depends on. It is `None` until a record has loaded, and until then any edit to the
    /// definition is allowed.
    pub shape: Option<StoredPlan>,
    pub tables: Vec<TableProgress>,
    pub watermark: Option<i64>,
    pub state: BTreeMap<String, StateManifest>,
    /// With `snapshot`, the modification time and path of the file that the table shows.
    pub snapshot: Option<(i64, String)>,
    pub totals: Totals,
    /// The batch before which the ledger was last repacked. Ledger pages from earlier epochs can be deleted.
    pub ledger_epoch: u64,
    /// When the stream first ran, in microseconds since the epoch. Format 2 did not store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_start: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_delivery: Option<Delivery>,
    /// The last batch that was a replay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_replay: Option<u64>,
    /// Tells the key under which `mask` has hashed values from other keys, without revealing it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask_key: Option<String>,
    /// The last changes of the output's types, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub widened: Vec<WidenedColumn>,
}

/// A column that has got a wider type. The types are in Spark DDL.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct WidenedColumn {
    pub column: String,
    pub from: String,
    pub to: String,
    pub batch: u64,
}

/// The arrival of a file that loaded, or of messages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// In microseconds since the epoch.
    pub at: i64,
    pub was_late: bool,
}

impl StreamProgress {
    /// Adds a batch to the totals. The records of a replay were already counted as read when they were quarantined.
    pub fn add_totals(&mut self, totals: &Totals, is_replay: bool) {
        if is_replay {
            self.totals.counts.add_replayed(totals.counts);
            self.totals += &Totals { counts: Counts::default(), checks: BTreeMap::new(), ..*totals };
        } else {
            self.totals += totals;
        }
    }

    /// Notes that a batch widens the columns with these names to the types that they have in `now`.
    pub fn note_widening(&mut self, names: &[String], now: &[Column], batch: u64) {
        const KEPT: usize = 100;
        let earlier = self.shape.as_ref().map_or(&[][..], |shape| &shape.output);
        let type_in =
            |columns: &[Column], name: &str| find_stored(columns, name).map(|at| type_name(&columns[at].data_type));
        let widening = |name: &String| {
            Some(WidenedColumn { column: name.clone(), from: type_in(earlier, name)?, to: type_in(now, name)?, batch })
        };
        self.widened.extend(names.iter().filter_map(widening));
        self.widened.drain(..self.widened.len().saturating_sub(KEPT));
    }

    /// Notes that Kafka was read from `starts` up to `ends`.
    pub fn advance_offsets(&mut self, starts: Offsets, ends: Offsets) {
        for (topic, mut starts) in starts {
            starts.retain(|id, _| self.offsets.get(&topic).is_none_or(|known| !known.contains_key(id)));
            self.first_offsets.entry(topic).or_default().extend(starts);
        }
        self.offsets.extend(ends);
    }

    /// Whether the stream has made any progress in its source.
    pub fn has_begun(&self) -> bool {
        self.totals.files > 0 || !self.offsets.is_empty()
    }
}

/// Tells a topic from a later one of the same name. An older broker gives neither id, or only the cluster's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicIdentity {
    pub cluster_id: Option<String>,
    pub topic_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredShard {
    pub index: u32,
    pub count: u32,
    /// The columns by which records are shared out, in lower case. There are none if files or partitions are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<String>,
}

impl StoredShard {
    /// Whether the two take different shares of one way to split a source.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.count == other.count && self.by == other.by && self.index != other.index
    }
}

/// Kafka offsets, by topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

/// The files that hold one step's state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StateManifest {
    /// The sorted runs, oldest first. The files of a run are in the order of their keys.
    #[serde(default)]
    pub runs: Vec<Vec<StateFile>>,
    /// The start of the paths that a merge is writing. They are no orphans, since a later record may name them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merging: Option<String>,
    /// The state as format 2 stored it, oldest file first. The next batch that has records turns it into runs.
    #[serde(default, rename = "files", skip_serializing_if = "Vec::is_empty")]
    pub format_2_files: Vec<Format2StateFile>,
    pub keys: u64,
    /// Whether the state covers the rows that the tables held before the step's first batch. In format 2 it did not.
    #[serde(default)]
    pub is_seeded: bool,
}

impl StateManifest {
    /// The path and the size of each file.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let old = self.format_2_files.iter().map(|file| (&*file.path, file.bytes));
        self.runs.iter().flatten().map(|file| (&*file.path, file.outline.bytes)).chain(old)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateFile {
    pub path: String,
    #[serde(flatten)]
    pub outline: StateFileOutline,
}

/// What a reader has to know of a state file before it reads any of it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StateFileOutline {
    pub bytes: u64,
    pub index_offset: u64,
    pub filter_offset: u64,
    /// The high and low halves of the least key.
    pub first_key: (u64, u64),
    /// The earliest and the latest watermark at which an entry closes, if any does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiries: Option<(i64, i64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Format2StateFile {
    pub path: String,
    pub bytes: u64,
    pub checksum: u64,
}

/// A table that the stream writes, and how far the stream has written it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableProgress {
    pub id: String,
    pub location: String,
    pub storage: Option<String>,
    pub is_quarantine: bool,
    /// The last batch that changed the table.
    pub batch: Option<u64>,
    /// The rows that the stream has added since it last overwrote the table.
    pub rows_added: u64,
    /// The rows that other programs had put in the table before the stream's first row.
    pub rows_before: u64,
}
