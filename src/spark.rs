//! Reads what Spark Structured Streaming keeps: a query's checkpoint, and the log of its file sink.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::record::Offsets;
use crate::storage::Folder;

pub const SINK_LOG: &str = "_spark_metadata";

pub struct Query {
    folder: Folder,
    /// The query's id, which is also the appId of its transactions in a Delta table.
    pub id: String,
    pub last_commit: Option<u64>,
    pub has_state: bool,
}

/// How far a query had read.
pub enum Progress {
    Files(Vec<LoggedFile>),
    /// The next offset to read in each partition.
    Kafka(Offsets),
}

#[derive(Deserialize)]
pub struct LoggedFile {
    path: String,
    /// When the file was modified, in milliseconds since the epoch. Only a source's log has this.
    pub timestamp: Option<i64>,
    #[serde(rename = "batchId")]
    batch: Option<u64>,
}

impl LoggedFile {
    /// Returns the file's location in Alluvium's notation, which differs from Spark's for local files and Azure.
    pub fn location(&self) -> String {
        let path = percent_decode_str(&self.path).decode_utf8_lossy();
        match path.split_once(':') {
            Some(("file", rest)) => format!("/{}", rest.trim_start_matches('/')),
            Some(("abfs" | "abfss" | "wasb" | "wasbs", rest)) if let Some((container, rest)) = rest.split_once('@') => {
                format!("az:{container}/{}", rest.split_once('/').map_or("", |(_, key)| key))
            }
            _ => path.into_owned(),
        }
    }
}

impl Query {
    pub async fn open(folder: Folder) -> Result<Self> {
        #[derive(Deserialize)]
        struct Metadata {
            id: String,
        }
        let metadata = folder
            .read("metadata")
            .await
            .or_else(|error| if error.kind.is_retried(false) { Err(error) } else { Ok(None) })?;
        let Some(Metadata { id }) = metadata.and_then(|json| serde_json::from_slice(&json).ok()) else {
            return Err(Error::invalid(format!(
                "{} is no Spark checkpoint, which has `metadata`, `offsets` and `commits`; give the job's checkpointLocation",
                folder.location
            )));
        };
        let last_commit = batches_in(&folder, "commits").await?.into_keys().next_back();
        Ok(Self { id, last_commit, has_state: !folder.is_empty("state").await?, folder })
    }

    /// Returns how far the query had read at the end of `batch`.
    pub async fn progress(&self, batch: u64) -> Result<Progress> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct FileOffset {
            log_offset: u64,
        }
        let lines: Vec<serde_json::Value> = read_log(&self.folder, &format!("offsets/{batch}")).await?;
        let refuse = |cause: &str| Err(Error::conflict(format!("the Spark job of {} {cause}", self.folder.location)));
        // The first line holds the batch's settings, and each further line holds the offset of one source.
        let [_, offset] = &lines[..] else { return refuse("reads several sources, and a stream has one") };
        if let Ok(FileOffset { log_offset }) = FileOffset::deserialize(offset) {
            return logged_files(&self.folder, "sources/0", log_offset).await.map(Progress::Files);
        }
        match serde_json::from_str(&offset.to_string()) {
            Ok(offsets) => Ok(Progress::Kafka(offsets)),
            Err(_) => refuse("reads neither files nor Kafka; Auto Loader's own checkpoints cannot be read"),
        }
    }
}

/// Maps each batch in one of Spark's logs to the name of its file.
pub async fn batches_in(folder: &Folder, log: &str) -> Result<BTreeMap<u64, String>> {
    let numbered = |name: String| Some((name.trim_end_matches(".compact").parse().ok()?, name));
    Ok(folder.names(log).await?.into_iter().filter_map(numbered).collect())
}

/// Returns the files that a log lists for the batches up to `last`. A `.compact` file holds the entries of its own
/// batch and of all batches before it.
pub async fn logged_files(folder: &Folder, log: &str, last: u64) -> Result<Vec<LoggedFile>> {
    let names = batches_in(folder, log).await?;
    let mut files = Vec::new();
    for batch in (0..=last).rev() {
        // Spark may have deleted this batch's file after compacting a batch beyond `last`. The entries are then taken
        // from that `.compact` file.
        let later = || names.range(batch..).map(|(_, name)| name).find(|name| name.ends_with(".compact"));
        let name = names.get(&batch).or_else(later).cloned().unwrap_or_else(|| batch.to_string());
        let logged: Vec<LoggedFile> = read_log(folder, &format!("{log}/{name}")).await?;
        files.splice(..0, logged.into_iter().filter(|file| file.batch.is_none_or(|own| own <= batch)));
        if name.ends_with(".compact") {
            break;
        }
    }
    Ok(files)
}

async fn read_log<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<Vec<T>> {
    let refusal = |cause: &dyn std::fmt::Display| Error::invalid(format!("Spark's {}/{name} {cause}", folder.location));
    let bytes = folder.read(name).await?.ok_or_else(|| refusal(&"is missing"))?;
    let lines =
        bytes.strip_prefix(b"v1").ok_or_else(|| refusal(&"is not of version 1, the only one that can be read"))?;
    let entries = serde_json::Deserializer::from_slice(lines).into_iter().collect::<Result<_, _>>();
    entries.map_err(|cause| refusal(&format!("is damaged: {cause}")))
}
