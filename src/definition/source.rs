//! The `source` of a definition.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::{Size, Span, Time};
use crate::error::{Error, Result};

/// Where records come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Files(FilesSource),
    Kafka(super::KafkaSource),
}

impl Source {
    /// How an error names the source.
    pub fn field(&self) -> &'static str {
        match self {
            Self::Files(_) => "source.files",
            Self::Kafka(_) => "source.kafka",
        }
    }

    /// Whether the source is worth waiting for if it is out of reach at the start. A broker often starts beside its
    /// clients, while a store that cannot be reached is more likely a typo.
    pub fn may_start_late(&self) -> bool {
        matches!(self, Self::Kafka(_))
    }
}

/// A local folder, or one in a bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FilesSource {
    /// A folder, a file or a glob; local, `s3://`, `az://` or `gs://`.
    pub path: String,
    /// Only files whose name matches, such as `*.csv`. With a `/`, it matches the path below the source.
    #[serde(alias = "pathGlobFilter")]
    pub glob: Option<String>,
    /// Whether subfolders are read. Default: true.
    #[serde(alias = "recursiveFileLookup")]
    pub recursive: Option<bool>,
    /// Default: 20,000.
    #[serde(alias = "maxFilesPerTrigger")]
    pub max_files_per_trigger: Option<usize>,
    /// A soft limit: a file is never split between batches. Default: 4 GiB.
    #[serde(alias = "maxBytesPerTrigger")]
    pub max_bytes_per_trigger: Option<Size>,
    #[serde(default, alias = "latestFirst")]
    pub latest_first: bool,
    /// What says which file is older. Default: `modified`, but a snapshot fails if the dates in the names disagree.
    pub order: Option<FileOrder>,
    pub notifications: Option<Notifications>,
    /// How often the source is listed. Default: 5s, or with `notifications` 1 day.
    #[serde(alias = "pollInterval")]
    pub poll_interval: Option<Span>,
    /// How long a file that may be half written must stay unchanged. Default: 5s.
    pub settle: Option<Span>,
    /// A file waits until this name exists beside it, such as `{file}.done`, `{stem}.ok` or `_SUCCESS`.
    pub marker: Option<String>,
    #[serde(alias = "rowCount")]
    pub row_count: Option<RowCount>,
    /// Only files that were modified after this date or time. `start` takes those that arrive after the first start.
    #[serde(alias = "modifiedAfter")]
    pub modified_after: Option<ModifiedAfter>,
    /// Default: a rewritten file loads if it shares no record with what was loaded, and fails if it does.
    #[serde(alias = "onChange")]
    pub on_change: Option<OnChange>,
    #[serde(default, alias = "onRepeat")]
    pub on_repeat: OnRepeat,
    #[serde(default, alias = "onFileError")]
    pub on_file_error: OnFileError,
    #[serde(default, alias = "cleanSource")]
    pub clean_source: CleanSource,
    #[serde(alias = "sourceArchiveDir", alias = "archivePath")]
    pub archive_path: Option<String>,
    /// A regular expression that is sought in each file's path. Its named groups become columns.
    #[serde(alias = "pathColumns")]
    pub path_columns: Option<String>,
    /// Each file is the whole data set. The newest replaces the table's contents, unless a `history` step compares them.
    #[serde(default)]
    pub snapshot: bool,
    /// Says that the checkpoint's files now live at this path.
    #[serde(default)]
    pub moved: bool,
    pub shard: Option<Shard>,
    /// Adds the columns `_file`, `_line` and `_ingested_at`.
    #[serde(default)]
    pub metadata: bool,
    /// Default: by each file's extension.
    pub compression: Option<FileCompression>,
    /// A storage profile from the settings.
    pub storage: Option<String>,
}

/// Where a bucket announces new objects, so that it need not be listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notifications {
    /// The URL of an SQS queue that only this stream reads.
    pub sqs: String,
}

/// Fails a file that does not have as many records as its sender says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RowCount {
    pub from: CountSource,
    /// A regular expression whose first group is the number. Default: the last number.
    pub pattern: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CountSource {
    Marker,
    /// The file's last line, which is not loaded.
    Trailer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum ModifiedAfter {
    Start,
    Time(Time),
}

impl TryFrom<String> for ModifiedAfter {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("start") {
            return Ok(Self::Start);
        }
        text.try_into().map(Self::Time).map_err(|advice| format!("{advice}, or `start`"))
    }
}

impl From<ModifiedAfter> for String {
    fn from(given: ModifiedAfter) -> Self {
        match given {
            ModifiedAfter::Start => "start".to_owned(),
            ModifiedAfter::Time(time) => time.into(),
        }
    }
}

/// Makes the stream one of several that each load a fixed share of the source into one table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shard {
    /// From 0.
    pub index: u32,
    pub count: u32,
    /// Shares out records by the values of these columns, and not whole files or partitions.
    pub by: Option<super::List>,
}

impl Shard {
    /// Whether this shard reads a file or a partition. A file is given as its path and 0, and a partition as its topic
    /// and its number. Existing checkpoints depend on this assignment, so it must never change.
    pub fn takes(&self, name: &[u8], number: u32) -> bool {
        let count = u64::from(self.count);
        self.by.is_some()
            || (xxhash_rust::xxh3::xxh3_64(name) % count + u64::from(number)) % count == u64::from(self.index)
    }
}

/// The order in which files load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileOrder {
    Modified,
    Name,
}

/// What happens when a loaded file is rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    Reload,
    Replace,
    Ignore,
}

/// What happens when bytes that were loaded arrive under a new name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnRepeat {
    #[default]
    Load,
    Skip,
}

/// Whether the stream goes on after a file that cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFileError {
    #[default]
    Continue,
    Fail,
}

/// What is done with a file once every sink has its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CleanSource {
    #[default]
    Off,
    Delete,
    Archive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileCompression {
    #[serde(alias = "uncompressed")]
    None,
    #[serde(alias = "gz")]
    Gzip,
    #[serde(alias = "bz2")]
    Bzip2,
    #[serde(alias = "zst")]
    Zstd,
    Lz4,
    Snappy,
    Deflate,
    Zip,
    Tar,
}

impl FilesSource {
    pub(super) fn validate(&self) -> Result<()> {
        let refuse = |field: &str, message: &str| Err(Error::invalid(message).at(field));
        if self.max_files_per_trigger == Some(0) {
            return refuse("max_files_per_trigger", "must be at least 1");
        }
        if self.max_bytes_per_trigger == Some(Size(0)) {
            return refuse("max_bytes_per_trigger", "must be at least 1");
        }
        if self.poll_interval.is_some_and(|span| span.0.as_millis() == 0) {
            return refuse("poll_interval", "must be at least 1ms");
        }
        if self.clean_source == CleanSource::Archive && self.archive_path.is_none() {
            return refuse("clean_source", "`archive` needs `archive_path`");
        }
        if let Some(Notifications { sqs }) = &self.notifications {
            crate::http::parse_url(sqs).map_err(|error| error.at("notifications.sqs"))?;
            if !["s3://", "s3a://", "s3n://"].iter().any(|scheme| self.path.starts_with(scheme)) {
                return refuse("notifications", "needs a `path` in S3");
            }
        }
        if self.marker.is_none() && self.row_count.as_ref().is_some_and(|count| count.from == CountSource::Marker) {
            return refuse("row_count.from", "`marker` needs the source's `marker`, such as \"{file}.done\"");
        }
        if self.on_change == Some(OnChange::Replace) && !self.metadata {
            return refuse("on_change", "`replace` finds a file's rows by `_file`; set `metadata: true`");
        }
        Ok(())
    }
}
