//! The entries of the file ledger, which say what has been loaded of each source file.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Counts;

/// One version of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    /// The file's path, relative to the source.
    pub path: String,
    pub size: u64,
    /// The modification time, in nanoseconds since the epoch.
    pub modified: i64,
    /// A value that changes whenever the content may have changed: an ETag, or `<inode>@<change time>`.
    pub tag: String,
}

impl FileVersion {
    /// This character starts the tag of a prefix: a version that covers only the whole lines of a growing file.
    pub const PREFIX_MARK: char = '+';

    pub fn is_prefix(&self) -> bool {
        self.tag.starts_with(Self::PREFIX_MARK)
    }

    /// When the file arrived, in seconds since the epoch. The change time is preferred, because a copy may keep an old
    /// modification time.
    pub fn arrived(&self) -> f64 {
        let changed = self.tag.split_once('@').and_then(|(_, seconds)| seconds.parse().ok());
        changed.unwrap_or(self.modified as f64 / 1e9)
    }
}

/// One row of the ledger: the last thing that happened to a file, and the counts of all its loads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEntry {
    #[serde(flatten)]
    pub version: FileVersion,
    pub status: FileStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A hash of the definition under which the file failed. Under any other definition the file is tried again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_under: Option<u64>,
    pub batch: u64,
    /// No record was read from this path before this batch. Format 2 did not store it, and so has 0.
    #[serde(default)]
    pub first_batch: u64,
    pub counts: Counts,
    /// The part of the file that was loaded. It is kept after a later failure, so that nothing loads twice.
    pub consumed: Option<Consumed>,
    /// A sample of the records in `consumed`. It is `None` until the file has been sampled, which format 2 did not do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<RecordSample>,
    /// The last few versions that were loaded under this path before `consumed`, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<EarlierVersion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departure: Option<Departure>,
}

impl FileEntry {
    /// The hash of the bytes that were last loaded, in hexadecimal.
    pub fn hash(&self) -> Option<String> {
        self.consumed
            .map(|Consumed { content: Content { hash: [high, low], .. }, .. }| format!("{high:016x}{low:016x}"))
    }
}

/// How the bytes that were last loaded under a path have left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    /// `clean_source` removes the bytes, so the same bytes under another name count as a new delivery.
    Cleaned,
    Renamed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlierVersion {
    /// The bytes that were loaded. They are kept as long as they may still appear under another name.
    pub consumed: Option<Consumed>,
    pub sample: Option<RecordSample>,
}

/// The hashes of a few records that are spread evenly over a file, from its first to its last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordSample {
    /// How many records the file has.
    pub count: u64,
    pub records: Vec<SampledRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
pub struct SampledRecord {
    /// The record's number in its file, counted from 0.
    pub number: u64,
    /// How many of the stream's columns the hash covers. The stream may gain more later.
    pub columns: u64,
    pub hash: u64,
}

impl From<[u64; 3]> for SampledRecord {
    fn from([number, columns, hash]: [u64; 3]) -> Self {
        Self { number, columns, hash }
    }
}

impl From<SampledRecord> for [u64; 3] {
    fn from(record: SampledRecord) -> Self {
        [record.number, record.columns, record.hash]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileStatus {
    Loaded,
    Failed,
    Skipped,
    /// Its rows were taken out again, and it stays out until it changes or is retried.
    Unloaded,
}

impl FileStatus {
    pub const ALL: [Self; 4] = [Self::Loaded, Self::Failed, Self::Skipped, Self::Unloaded];

    pub fn label(self) -> &'static str {
        match self {
            Self::Loaded => "loaded",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Unloaded => "unloaded",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumed {
    pub content: Content,
    /// Where reading continues if the file grows. It is `None` for a file that never counts as grown.
    pub resume: Option<Resume>,
    /// A hash of the start of the content, by which a file that starts with the content is found. Format 2 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<u64>,
}

/// The first `bytes` of a file, by their XXH3-128 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Content {
    pub bytes: u64,
    pub hash: [u64; 2],
}

impl Content {
    pub fn all_of_size(bytes: u64) -> RangeInclusive<Self> {
        Self { bytes, hash: [0; 2] }..=Self { bytes, hash: [u64::MAX; 2] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    /// The offset at which reading continues, in bytes of decoded text.
    pub offset: u64,
    /// Whether the last record had no line break after it.
    pub unterminated: bool,
    /// If a quote was still open at the end of the file, the line on which it opened.
    pub open_quote: Option<u64>,
}
