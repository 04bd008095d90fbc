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
    #[serde(default, skip_serializing_if = "WriteTerms::is_plain")]
    pub terms: WriteTerms,
}

impl TableWrite {
    /// The columns that the stream gave, without those that the table's rules filled.
    pub fn given_columns(&self) -> &[Column] {
        &self.columns[..self.columns.len() - self.terms.filled]
    }
}

/// What the table's features asked of a write's files. If the table asks something else by the time that the write is
/// published, the files are written again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WriteTerms {
    /// A hash of the rules that the rows were held to, and of the files' physical schema.
    pub fingerprint: u64,
    /// How many of the write's last columns are generated, default or identity columns that the stream did not give.
    pub filled: usize,
    pub mapping: Option<StoredMapping>,
    pub identities: BTreeMap<String, IdentityRange>,
    /// The columns to which the write may give a wider type than the table has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub widened: Vec<String>,
}

impl WriteTerms {
    fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// The schema of a table with column mapping, in Delta's JSON, from which the physical names in its files follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredMapping(pub serde_json::Value);

/// The values that a write has taken from an identity column.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdentityRange {
    pub first: i64,
    pub last: i64,
}

/// The prefix of a batch's receipts: the files in the checkpoint that say what a sink has taken or refused. They are kept
/// as long as the batch is the last one.
pub fn receipts(batch: u64) -> String {
    format!("staged/{batch:020}-sent-")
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
    /// Delete the rows that have these keys, then append.
    Replace(ReplacedKeys),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplacedKeys {
    /// The name of a Parquet file in the checkpoint.
    pub keys: String,
    pub window: Option<KeyWindow>,
    /// Whether a key has one row, so that a new row is an update of the old one.
    #[serde(default)]
    pub is_upsert: bool,
    /// Whether the file's last column holds a [`RowHint`] for each key.
    #[serde(default)]
    pub has_hints: bool,
}

/// Where the stream has put a key's row. It is only a hint, since other programs move, add and remove rows too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowHint {
    /// The stream has never written a row for the key.
    Never,
    /// The stream has removed the key's row.
    Removed,
    WrittenBy(u64),
}

impl RowHint {
    pub fn encode(self) -> u64 {
        match self {
            Self::Never => 0,
            Self::Removed => 1,
            Self::WrittenBy(batch) => batch + 2,
        }
    }

    pub fn decode(number: u64) -> Self {
        match number {
            0 => Self::Never,
            1 => Self::Removed,
            _ => Self::WrittenBy(number - 2),
        }
    }

    pub fn has_row(self) -> bool {
        matches!(self, Self::WrittenBy(_))
    }

    /// The hint for a key that is left without a row.
    pub fn without_row(self) -> Self {
        if self == Self::Never { self } else { Self::Removed }
    }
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
