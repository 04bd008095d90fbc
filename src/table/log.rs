//! Reads and appends commits in a table's log, and keeps the log short by checkpointing and cleaning it.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::{Engine, SnapshotRef};
use deltalake::checkpoints::cleanup_expired_logs_for;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Transaction};
use deltalake::logstore::get_actions;
use deltalake::protocol::{DeltaOperation, OutputMode};
use serde::Deserialize;

use super::retention::respelled_for_kernel;
use super::spelling::PathSpellings;
use super::{Table, commit_name};
use crate::error::Result;
use crate::safeguard::scaled;
use crate::storage::{Created, Folder};

const DEFAULT_CHECKPOINT_INTERVAL: u64 = scaled(10, 3);
/// Unless the table sets an interval, checkpoints are spaced so that each writes at most this many actions for each
/// commit that it covers.
const ACTIONS_PER_COMMIT: u64 = 50;

#[derive(Default, Deserialize)]
pub(super) struct LastCheckpoint {
    pub version: u64,
    /// The number of actions in the checkpoint.
    size: u64,
}

/// Reads `_last_checkpoint`. That file is only a hint, so one that cannot be parsed is treated as absent.
pub(super) async fn last_checkpoint(folder: &Folder) -> Result<LastCheckpoint> {
    let json = folder.read("_delta_log/_last_checkpoint").await?;
    Ok(json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default())
}

pub async fn read_commit(folder: &Folder, version: u64) -> Result<Option<Vec<Action>>> {
    let Some(commit) = folder.read(&commit_name(version)).await? else { return Ok(None) };
    get_actions(version, &commit).map(Some).map_err(|error| folder.explain(&error))
}

/// Every commit in which Alluvium changes files carries a transaction whose appId starts with `alluvium`.
pub fn is_by_alluvium(commit: &[Action]) -> bool {
    commit.iter().any(|action| matches!(action, Action::Txn(txn) if txn.app_id.starts_with("alluvium")))
}

pub(super) fn new_commit(
    actions: Vec<Action>,
    operation: DeltaOperation,
    transactions: Vec<Transaction>,
) -> CommitData {
    let is_append = matches!(operation, DeltaOperation::StreamingUpdate { output_mode: OutputMode::Append, .. });
    let mut commit = CommitData::new(actions, operation, super::nonce(), transactions);
    if let Some(Action::CommitInfo(info)) = commit.actions.first_mut() {
        // Databricks lets a merge or a delete commit beside an append only if the append says that it read nothing.
        info.is_blind_append = Some(is_append);
        info.engine_info = Some(super::ENGINE.to_owned());
    }
    commit
}

impl Table {
    /// Writes the commit as the table's next version, and returns its bytes. If this returns `None`, the commit may or
    /// may not have landed, and the caller must refresh the table to find out.
    pub(super) async fn append(
        &mut self,
        commit: &mut CommitData,
        spellings: &mut PathSpellings,
    ) -> Result<Option<Bytes>> {
        self.assign_row_ids(&mut commit.actions)?;
        self.set_commit_time(&mut commit.actions).await?;
        let bytes = spellings.encode(commit, self).await?;
        if self.folder.create(&commit_name(self.version + 1), bytes.clone()).await? == Created::Taken {
            return Ok(None);
        }
        // The version's name may have been free only because the log was cleaned while this process was paused.
        if last_checkpoint(&self.folder).await?.version > self.version {
            return self.reopen().await.map(|()| None);
        }
        if self.is_reconfigured_by(&commit.actions) {
            self.reopen().await?;
        } else {
            self.advance(&commit.actions)?;
        }
        Ok(Some(bytes))
    }

    /// Commits actions that upkeep prepared from our version, unless a newer commit has an action for which `conflicts`
    /// is true. False does not prove that the commit did not land.
    pub(super) async fn append_unless(
        &mut self,
        actions: Vec<Action>,
        operation: DeltaOperation,
        conflicts: impl Fn(&Action) -> bool,
    ) -> Result<bool> {
        let mark = Transaction::new(self.app_id("-upkeep"), self.version as i64);
        let mut commit = new_commit(actions, operation, vec![mark]);
        let commit_lock = Arc::clone(&self.commit_lock);
        let mut guard = None;
        loop {
            while let Some(actions) = read_commit(&self.folder, self.version + 1).await? {
                if self.is_reconfigured_by(&actions) || actions.iter().any(&conflicts) {
                    return Ok(false);
                }
                self.advance(&actions)?;
            }
            // The lock is taken only after catching up once, so that batches wait for just the last few
            // commits to be read.
            if guard.is_none() {
                guard = Some(commit_lock.lock().await);
                continue;
            }
            let version = self.version;
            if self.folder.head(&commit_name(version)).await?.is_none() {
                return Ok(false);
            }
            let has_landed = self.append(&mut commit, &mut PathSpellings::default()).await?.is_some();
            if has_landed || self.version != version {
                return Ok(has_landed);
            }
        }
    }

    /// Whether the commits made since `when` are too young to have been cleaned away. Older ones cannot be trusted: a
    /// paused writer may resume and fill a cleaned version with a commit that never counted.
    pub(super) fn keeps_commits_since(&self, when: Instant) -> bool {
        self.configuration.retention().log.is_none_or(|retention| when.elapsed() < retention / 2)
    }

    fn given_interval(&self) -> Option<u64> {
        self.configuration.property("delta.checkpointInterval")?.parse().ok().filter(|commits| *commits > 0)
    }

    /// Returns the newest version that is a multiple of the checkpoint interval.
    pub fn checkpoint_version(&self) -> u64 {
        self.version - self.version % self.given_interval().unwrap_or(DEFAULT_CHECKPOINT_INTERVAL)
    }

    pub async fn checkpoint_log(&self) -> Result<()> {
        let last = last_checkpoint(&self.folder).await?;
        let version = self.checkpoint_version();
        let spacing = if self.given_interval().is_some() { 0 } else { last.size / ACTIONS_PER_COMMIT };
        if version <= last.version + spacing {
            return Ok(());
        }
        self.with_kernel(version, |snapshot, engine| {
            respelled_for_kernel(&snapshot)?.checkpoint(engine, None).map(drop)
        })
        .await
    }

    /// Deletes the log files that are older than the log's retention and are covered by a checkpoint.
    pub async fn clean_log(&self) -> Result<()> {
        let Some(retention) = self.configuration.retention().log else { return Ok(()) };
        let cutoff = chrono::Utc::now().timestamp_millis() - retention.as_millis() as i64;
        let cleaned =
            cleanup_expired_logs_for(last_checkpoint(&self.folder).await?.version, &*self.log, cutoff, None).await;
        cleaned.map(drop).map_err(|error| self.folder.explain(&error))
    }

    /// Returns the key of each file of data or of deletion vectors whose removal the log still records, and the time of
    /// removal in milliseconds. They are read through the kernel, because delta-rs keeps its tombstones private.
    pub(super) async fn tombstones(&self) -> Result<Vec<(u128, i64)>> {
        let read = |snapshot: SnapshotRef, engine: &dyn Engine| {
            let vector = StructType::try_new(
                ["storageType", "pathOrInlineDv"].map(|name| StructField::nullable(name, DataType::STRING)),
            )?;
            let members =
                [("path", DataType::STRING), ("deletionTimestamp", DataType::LONG), ("deletionVector", vector.into())];
            let remove = StructType::try_new(members.map(|(name, kind)| StructField::nullable(name, kind)))?;
            let schema = StructType::try_new([StructField::nullable("remove", remove)])?;
            let mut found = Vec::new();
            for batch in snapshot.log_segment().read_actions(engine, Arc::new(schema))? {
                let rows = RecordBatch::from(ArrowEngineData::try_from_engine_data(batch?.actions)?);
                let removes = rows.column(0).as_struct();
                let paths = removes.column(0).as_string::<i32>();
                let times = removes.column(1).as_primitive::<Int64Type>();
                found.extend(paths.iter().zip(times).filter_map(|(path, time)| {
                    let path = percent_encoding::percent_decode_str(path?).decode_utf8_lossy();
                    Some((super::sweep::key_of(&path), time.unwrap_or(i64::MAX)))
                }));
                let vectors = removes.column(2).as_struct();
                let [kinds, places] = [0, 1].map(|at| vectors.column(at).as_string::<i32>());
                found.extend(kinds.iter().zip(places).zip(times).filter_map(|((kind, place), time)| {
                    Some((super::sweep::key_of(&super::vectors::file_name(kind?, place?)?), time.unwrap_or(i64::MAX)))
                }));
            }
            Ok(found)
        };
        self.with_kernel(self.version, read).await
    }
}
