//! A table's log: adding to it, and keeping it short.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::{Engine, SnapshotRef};
use deltalake::checkpoints::cleanup_expired_logs_for;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Transaction};
use deltalake::logstore::get_actions;
use deltalake::protocol::DeltaOperation;
use serde::Deserialize;

use super::retention::respelled_for_kernel;
use super::spelling::PathSpellings;
use super::{Table, commit_name};
use crate::error::Result;
use crate::safeguard::scaled;
use crate::storage::{Created, Folder};

const DEFAULT_CHECKPOINT_INTERVAL: u64 = scaled(10, 3);
/// Unless the table sets an interval, a checkpoint writes at most this many actions for each commit that it covers.
const ACTIONS_PER_COMMIT: u64 = 50;

#[derive(Default, Deserialize)]
pub(super) struct LastCheckpoint {
    pub version: u64,
    /// In actions.
    size: u64,
}

/// It is only a hint, so one that cannot be read is none.
pub(super) async fn last_checkpoint(folder: &Folder) -> Result<LastCheckpoint> {
    let json = folder.read("_delta_log/_last_checkpoint").await?;
    Ok(json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default())
}

pub async fn read_commit(folder: &Folder, version: u64) -> Result<Option<Vec<Action>>> {
    let Some(commit) = folder.read(&commit_name(version)).await? else { return Ok(None) };
    get_actions(version, &commit).map(Some).map_err(|error| folder.explain(&error))
}

/// Every commit of ours that changes files has such a transaction.
pub fn is_by_alluvium(commit: &[Action]) -> bool {
    commit.iter().any(|action| matches!(action, Action::Txn(txn) if txn.app_id.starts_with("alluvium")))
}

pub(super) fn changes_the_rules(action: &Action) -> bool {
    matches!(action, Action::Metadata(_) | Action::Protocol(_))
}

impl Table {
    /// Makes it the next version. After false, it may have landed or not: refresh, and look.
    pub(super) async fn append(&mut self, commit: &CommitData, spellings: &mut PathSpellings) -> Result<bool> {
        let bytes = spellings.encode(commit, self).await?;
        if self.folder.create(&commit_name(self.version + 1), bytes).await? == Created::Taken {
            return Ok(false);
        }
        // The name may have been free only because the log was cleaned while we were paused.
        if last_checkpoint(&self.folder).await?.version > self.version {
            return self.reopen().await.map(|()| false);
        }
        self.advance(&commit.actions);
        Ok(true)
    }

    /// Commits what upkeep has made of our version, unless an action since `conflicts`. False is as for `append`.
    pub(super) async fn append_unless(
        &mut self,
        actions: Vec<Action>,
        operation: DeltaOperation,
        conflicts: impl Fn(&Action) -> bool,
    ) -> Result<bool> {
        let mark = Transaction::new(self.app_id("-upkeep"), self.version as i64);
        let commit = CommitData::new(actions, operation, super::nonce(), vec![mark]);
        let gate = Arc::clone(&self.gate);
        let mut turn = None;
        loop {
            while let Some(actions) = read_commit(&self.folder, self.version + 1).await? {
                if actions.iter().any(|action| changes_the_rules(action) || conflicts(action)) {
                    return Ok(false);
                }
                self.advance(&actions);
            }
            // Batches wait only for the last few commits to be read.
            if turn.is_none() {
                turn = Some(gate.lock().await);
                continue;
            }
            let version = self.version;
            if self.folder.head(&commit_name(version)).await?.is_none() {
                return Ok(false);
            }
            let has_landed = self.append(&commit, &mut PathSpellings::default()).await?;
            if has_landed || self.version != version {
                return Ok(has_landed);
            }
        }
    }

    /// Once a commit is cleaned away, a writer that wakes may put one in its place that never counted.
    pub(super) fn keeps_commits_since(&self, when: Instant) -> bool {
        self.retention.log.is_none_or(|retention| when.elapsed() < retention / 2)
    }

    fn given_interval(&self) -> Option<u64> {
        self.property("delta.checkpointInterval")?.parse().ok().filter(|commits| *commits > 0)
    }

    /// The newest version that is due a checkpoint by its number.
    pub fn milestone(&self) -> u64 {
        self.version - self.version % self.given_interval().unwrap_or(DEFAULT_CHECKPOINT_INTERVAL)
    }

    pub async fn checkpoint_log(&self) -> Result<()> {
        let last = last_checkpoint(&self.folder).await?;
        let version = self.milestone();
        let spacing = if self.given_interval().is_some() { 0 } else { last.size / ACTIONS_PER_COMMIT };
        if version <= last.version + spacing {
            return Ok(());
        }
        self.with_kernel(version, |snapshot, engine| {
            respelled_for_kernel(&snapshot)?.checkpoint(engine, None).map(drop)
        })
        .await
    }

    /// Deletes what is older than the log's retention, and is covered by a checkpoint.
    pub async fn clean_log(&self) -> Result<()> {
        let Some(retention) = self.retention.log else { return Ok(()) };
        let cutoff = chrono::Utc::now().timestamp_millis() - retention.as_millis() as i64;
        let cleaned =
            cleanup_expired_logs_for(last_checkpoint(&self.folder).await?.version, &*self.log, cutoff, None).await;
        cleaned.map(drop).map_err(|error| self.folder.explain(&error))
    }

    /// The files that the log remembers removing, each with when, in milliseconds. delta-rs keeps these private.
    pub(super) async fn tombstones(&self) -> Result<Vec<(u128, i64)>> {
        let read = |snapshot: SnapshotRef, engine: &dyn Engine| {
            let members = [("path", DataType::STRING), ("deletionTimestamp", DataType::LONG)];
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
            }
            Ok(found)
        };
        self.with_kernel(self.version, read).await
    }
}
