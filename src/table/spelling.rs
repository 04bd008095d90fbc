//! Preserves the way that other programs spell their files' paths in the log. Readers match a `remove` to its `add` by
//! the exact text, but delta-rs decodes a path on reading, and escapes it in its own way on writing.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use bytes::Bytes;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::{Engine, SnapshotRef};
use deltalake::kernel::Action;
use deltalake::kernel::transaction::CommitData;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Author, Table, commit_name};
use crate::error::Result;

#[derive(Default)]
pub(super) struct PathSpellings {
    /// The table version up to which `by_path` is complete, or `None` if the log has not been read.
    version: Option<u64>,
    by_path: HashMap<String, String>,
}

impl PathSpellings {
    /// Serializes the commit, spelling each known path as its first `add` did. The log is read only if the commit removes
    /// another program's files. This blocks the thread.
    pub async fn encode(&mut self, commit: &CommitData, table: &Table) -> Result<Bytes> {
        let is_foreign =
            |action: &Action| matches!(action, Action::Remove(remove) if is_spelled_by_others(&remove.path));
        if commit.actions.iter().any(is_foreign) && !self.catch_up(table).await? {
            self.read_all(table).await?;
        }
        let mut lines = Vec::new();
        for action in &commit.actions {
            let named = match action {
                Action::Remove(remove) => self.by_path.get(&remove.path).zip(Some("remove")),
                Action::Add(add) if add.deletion_vector.is_some() => self.by_path.get(&add.path).zip(Some("add")),
                _ => None,
            };
            lines.push(match named {
                Some((spelled, kind)) => {
                    let mut json = serde_json::to_value(action)?;
                    json[kind]["path"] = spelled.as_str().into();
                    json.to_string()
                }
                None => serde_json::to_string(action)?,
            });
        }
        Ok(lines.join("\n").into())
    }

    /// Reads the commits since `self.version`. Returns false if one is gone, or if the log was never read.
    async fn catch_up(&mut self, table: &Table) -> Result<bool> {
        let Some(known) = self.version else { return Ok(false) };
        for version in known + 1..=table.version {
            let Some(commit) = table.folder.read(&commit_name(version)).await? else { return Ok(false) };
            for action in serde_json::Deserializer::from_slice(&commit).into_iter::<Value>() {
                if let Some((path, spelled)) = action?["add"]["path"].as_str().and_then(foreign) {
                    self.by_path.insert(path, spelled);
                }
            }
        }
        self.version = Some(table.version);
        Ok(true)
    }

    async fn read_all(&mut self, table: &Table) -> Result<()> {
        let read = |snapshot: SnapshotRef, engine: &dyn Engine| {
            let add = StructType::try_new([StructField::nullable("path", DataType::STRING)])?;
            let schema = StructType::try_new([StructField::nullable("add", add)])?;
            let mut found = HashMap::new();
            // The newest actions come first, so the first spelling of a path is the one to keep.
            for batch in snapshot.log_segment().read_actions(engine, Arc::new(schema))? {
                let rows = RecordBatch::from(ArrowEngineData::try_from_engine_data(batch?.actions)?);
                for (path, spelled) in
                    rows.column(0).as_struct().column(0).as_string::<i32>().iter().flatten().filter_map(foreign)
                {
                    found.entry(path).or_insert(spelled);
                }
            }
            Ok(found)
        };
        *self = Self { version: Some(table.version), by_path: table.with_kernel(table.version, read).await? };
        Ok(())
    }
}

/// Returns the decoded path and its spelling in the log, or `None` for a file that Alluvium wrote.
fn foreign(spelled: &str) -> Option<(String, String)> {
    let path = percent_decode_str(spelled).decode_utf8_lossy();
    is_spelled_by_others(&path).then(|| (path.into_owned(), spelled.to_owned()))
}

/// Our own paths are all ASCII, so one that is not has been moved or added again by another program.
fn is_spelled_by_others(path: &str) -> bool {
    Author::of(path).is_none() || !path.is_ascii()
}
