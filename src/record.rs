//! What a batch did, as the checkpoint stores it. These types are a stored format: see docs/guarantees.md.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, RangeInclusive};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::schema::Column;

/// Raise this with any change that an older release would misread.
pub const FORMAT: u32 = 3;
/// The format of the first release.
pub const OLDEST_FORMAT: u32 = 2;

/// Where records went. `rows_read` is the sum of the five counts after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_duplicate: u64,
    pub rows_filtered: u64,
    pub rows_quarantined: u64,
    pub rows_aggregated: u64,
}

impl Counts {
    pub fn outcomes(&self) -> [(&'static str, u64); 5] {
        [
            ("written", self.rows_written),
            ("duplicate", self.rows_duplicate),
            ("filtered", self.rows_filtered),
            ("quarantined", self.rows_quarantined),
            ("aggregated", self.rows_aggregated),
        ]
    }

    /// Moves records out of the quarantine, to where a replay put them.
    pub fn add_replayed(&mut self, replayed: Self) {
        *self += Self { rows_read: 0, ..replayed };
        self.rows_quarantined = self.rows_quarantined.saturating_sub(replayed.rows_read);
    }

    pub fn is_balanced(&self) -> bool {
        self.rows_read == self.outcomes().iter().map(|(_, rows)| rows).sum::<u64>()
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.rows_read += other.rows_read;
        self.rows_written += other.rows_written;
        self.rows_duplicate += other.rows_duplicate;
        self.rows_filtered += other.rows_filtered;
        self.rows_quarantined += other.rows_quarantined;
        self.rows_aggregated += other.rows_aggregated;
    }
}

/// The work of one batch or of many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub batches: u64,
    pub files: u64,
    pub files_failed: u64,
    #[serde(flatten)]
    pub counts: Counts,
    pub rows_emitted: u64,
    /// Of the results that a fold emitted, those that a later step or a table's constraint sent to the quarantine.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub results_quarantined: u64,
    /// Of those results, the ones that a later step dropped.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub results_filtered: u64,
    /// Rows that count as written, and that a sink then refused. They are in the quarantine.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rows_refused: u64,
    /// Failures by code.
    pub checks: BTreeMap<String, u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Totals {
    pub fn results(&self) -> [(&'static str, u64); 3] {
        [("emitted", self.rows_emitted), ("quarantined", self.results_quarantined), ("filtered", self.results_filtered)]
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        self.batches += other.batches;
        self.files += other.files;
        self.files_failed += other.files_failed;
        self.counts += other.counts;
        self.rows_emitted += other.rows_emitted;
        self.results_quarantined += other.results_quarantined;
        self.results_filtered += other.results_filtered;
        self.rows_refused += other.rows_refused;
        for (code, failures) in &other.checks {
            *self.checks.entry(code.clone()).or_default() += failures;
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.files > 0 || self.counts.rows_read == 0 {
            write!(formatter, "{} file(s), ", self.files)?;
        }
        write!(formatter, "{} rows read", self.counts.rows_read)?;
        let others = [
            ("emitted", self.rows_emitted),
            ("result(s) quarantined", self.results_quarantined),
            ("result(s) filtered", self.results_filtered),
            ("refused by a sink", self.rows_refused),
            ("file(s) failed", self.files_failed),
        ];
        let mut parts = self.counts.outcomes().into_iter().chain(others).filter(|(_, count)| *count > 0);
        parts.try_for_each(|(outcome, count)| write!(formatter, ", {count} {outcome}"))
    }
}

/// One row of the `batches` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub batch: u64,
    pub started_at: DateTime<Utc>,
    pub duration_ms: u64,
    pub bytes: u64,
    pub totals: Totals,
    /// The watermark after this batch, in microseconds since the epoch.
    pub watermark: Option<i64>,
    pub state_keys: u64,
    /// The timestamp of the batch's oldest Kafka message, in milliseconds since the epoch.
    pub oldest_message: Option<i64>,
}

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
    /// A short description of each sink, for the status.
    pub sinks: Vec<String>,
    /// The plan that stored data depends on. It is `None` until a record has loaded, and until then any edit to the
    /// definition is allowed.
    pub shape: Option<StoredPlan>,
    pub tables: Vec<TableProgress>,
    pub watermark: Option<i64>,
    pub state: BTreeMap<String, StateChain>,
    /// With `snapshot`, the modification time and path of the file that the table shows.
    pub snapshot: Option<(i64, String)>,
    pub totals: Totals,
    /// The batch before which the ledger was last repacked. Ledger pages from earlier epochs can be deleted.
    pub ledger_epoch: u64,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredShard {
    pub index: u32,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredOutputMode {
    #[default]
    Append,
    Update,
    Complete,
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

/// Kafka offsets, by topic and partition.
pub type Offsets = BTreeMap<String, BTreeMap<i32, i64>>;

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

/// The parts of a plan that stored data depends on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredPlan {
    pub input: InputSchema,
    pub output: Vec<Column>,
    pub output_mode: StoredOutputMode,
    /// The columns by which a table's rows are found.
    pub upsert_keys: Option<Vec<String>>,
    pub is_snapshot: bool,
    pub states: Vec<StoredState>,
    #[serde(default)]
    pub literals: LiteralTypes,
}

/// The type that an expression's result takes from a literal such as `0.175`. The arithmetic is exact either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiteralTypes {
    /// A stream that began in format 2 keeps doubles, because its tables and state hold such results as doubles.
    #[default]
    Double,
    Decimal,
}

/// The columns that files are read into.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputSchema {
    pub columns: Vec<InputColumn>,
    #[serde(rename = "habits")]
    pub hints: FormatHints,
}

/// What earlier files have shown about their formats. It decides how to read a file whose own values are ambiguous.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FormatHints {
    pub date_order: HintCounts,
    /// The evidence for each decimal mark. It is kept by separator, which tells one kind of sender from another.
    pub decimal_mark: BTreeMap<String, HintCounts>,
    /// The only currency sign that each column's numbers may have, by the column's name in lower case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub currencies: BTreeMap<String, char>,
}

impl AddAssign<&Self> for FormatHints {
    fn add_assign(&mut self, other: &Self) {
        self.date_order += other.date_order;
        for (column, sign) in &other.currencies {
            self.currencies.entry(column.clone()).or_insert(*sign);
        }
        for (sep, counts) in &other.decimal_mark {
            *self.decimal_mark.entry(sep.clone()).or_default() += *counts;
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputColumn {
    #[serde(flatten)]
    pub column: Column,
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Declared,
    /// The column was in the first file of a stream with no declared schema.
    Inferred,
    /// A later file added the column.
    Added,
    /// The column comes from a `key=value` folder.
    Folder,
}

/// How many values fitted only the first, or only the second, of two readings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HintCounts(pub u64, pub u64);

impl AddAssign for HintCounts {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
        self.1 += other.1;
    }
}

/// A description of the state that one step stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredState {
    /// The step's keys, windows and functions in words. State belongs to the step with the same signature.
    pub signature: String,
    /// Whether an edit may add or remove this state, as it may for the state of a rule.
    pub optional: bool,
    /// The columns of stored rows. New ones join at the end, so older rows stay readable.
    pub columns: Vec<Column>,
}

/// The files that rebuild one step's state, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StateChain {
    pub files: Vec<StateFile>,
    pub keys: u64,
    /// Whether the state covers the rows that the tables held before the step's first batch. In format 2 it did not.
    #[serde(default)]
    pub is_seeded: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateFile {
    pub path: String,
    pub entries: u64,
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
}

impl FileStatus {
    pub const ALL: [Self; 3] = [Self::Loaded, Self::Failed, Self::Skipped];

    pub fn label(self) -> &'static str {
        match self {
            Self::Loaded => "loaded",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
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

/// Why a record is in the quarantine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Malformed,
    Check,
    Late,
}

impl Reason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Check => "check",
            Self::Late => "late",
        }
    }
}
