//! The record that commits a batch, and the writes that it promises to each sink.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FileEntry, StreamProgress, Summary};
use crate::schema::Column;

/// The record that commits a batch. The last record and the file ledger together describe the whole stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitRecord {
    pub format: u32,
    /// A random value that tells this process's write from another's when the store's answer was lost.
    pub nonce: String,
    pub definition: serde_json::Value,
    pub summary: Summary,
    pub files: Vec<FileEntry>,
    pub writes: Vec<TableWrite>,
    pub moves: Vec<FileMoves>,
    pub dispatches: Vec<StagedMessages>,
    #[serde(rename = "position")]
    pub progress: StreamProgress,
    /// Whether the batch is a rebuild, in which case `files` is the whole ledger.
    pub starts_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredCodec {
    Snappy,
    Zstd,
    Gzip,
    Lz4,
    None,
}

/// The files that a batch has written for a `files` sink, under hidden names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileMoves {
    pub location: String,
    pub storage: Option<String>,
    /// Each file's hidden name, and the final name that it gets when the batch is published.
    pub names: Vec<(String, String)>,
}

/// The messages that a batch has staged in the checkpoint for one sink.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedMessages {
    pub kind: String,
    pub condition: Option<String>,
    /// A hash of the sink's destination, by which the sink is found after an edit to the definition.
    pub target: u64,
    pub files: Vec<String>,
}

/// What a batch means to do to one table. It names no files to remove, since compaction would outdate them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableWrite {
    pub table_id: String,
    /// The batch that the table must hold before this one can be published to it.
    pub previous: Option<u64>,
    pub columns: Vec<Column>,
    pub properties: BTreeMap<String, String>,
    pub compression: StoredCodec,
    #[serde(rename = "intent")]
    pub mode: WriteMode,
    pub files: Vec<DataFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    Append,
    Overwrite,
    /// Overwrite the table, and replace its columns with those of the write.
    Rebuild {
        partition_by: Vec<String>,
    },
    /// Delete the rows whose keys are in `keys`, a Parquet file in the checkpoint, then append.
    Replace {
        keys: String,
        window: Option<KeyWindow>,
    },
}

/// Makes a timestamp key match by its window, not its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyWindow {
    pub column: String,
    pub micros: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    pub path: String,
    pub size: u64,
    pub rows: u64,
    pub partition: BTreeMap<String, Option<String>>,
    pub stats: String,
}
