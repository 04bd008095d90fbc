//! Notices a commit of ours that another program has overwritten, and makes it again. On S3, Spark checks that a
//! version is free and then writes it without a condition, so it replaces any commit that lands in between.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use deltalake::kernel::Action;
use deltalake::protocol::{DeltaOperation, OutputMode};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::log_store::COMMITS_READ_AT_ONCE;
use super::publish::add;
use super::sweep::key_of;
use super::{Publication, Table, commit_name};
use crate::error::{Error, Result};
use crate::record::{DataFile, TableWrite, WriteMode};
use crate::storage::Folder;

/// A commit that is still ours after this long is taken to be safe, since no upload of a commit takes so long.
const WATCHED_FOR: Duration = Duration::from_secs(30);
/// This limits the memory of a stream that commits many times a second, which only a local disk allows.
const MOST_WATCHED: usize = 300;
/// The start of a commit has its `commitInfo`, with an id that no other commit has.
const IDENTIFYING_BYTES: usize = 1024;

/// The commits of batches that are still being watched, oldest first.
#[derive(Default)]
pub(super) struct RecentCommits(Mutex<VecDeque<Arc<RecentCommit>>>);

struct RecentCommit {
    version: u64,
    start: Bytes,
    made: Instant,
    write: TableWrite,
    batch: u64,
    checkpoint_id: i64,
    checkpoint: Folder,
}

impl RecentCommits {
    pub fn add(&self, version: u64, commit: &[u8], publication: &Publication) {
        let Publication { write, batch, checkpoint_id, checkpoint } = *publication;
        let start = Bytes::copy_from_slice(&commit[..commit.len().min(IDENTIFYING_BYTES)]);
        let mut commits = self.0.lock();
        // Nothing of the earlier commits outlasts an overwrite.
        let overwrites = matches!(write.mode, WriteMode::Overwrite | WriteMode::Rebuild { .. });
        commits.retain(|earlier| !overwrites && earlier.batch != batch);
        commits.push_back(Arc::new(RecentCommit {
            version,
            start,
            made: Instant::now(),
            write: write.clone(),
            batch,
            checkpoint_id,
            checkpoint: checkpoint.clone(),
        }));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Confirming {
    /// The newest commit, on which the next batch builds, and those whose time of being watched is over.
    Due,
    All,
}

impl Table {
    /// Makes sure that recent commits are still ours, and makes those again that are not.
    pub async fn confirm_commits(&mut self, which: Confirming) -> Result<()> {
        let recent = Arc::clone(&self.recent_commits);
        let mut chosen = Vec::from_iter(recent.0.lock().iter().cloned());
        let newest = chosen.last().map(|commit| commit.version);
        let now = Instant::now();
        let last_surplus = chosen.iter().rev().nth(MOST_WATCHED).map(|commit| commit.version);
        let is_over = |commit: &RecentCommit| now.saturating_duration_since(commit.made) >= WATCHED_FOR || Some(commit.version) <= last_surplus;
        chosen.retain(|commit| which == Confirming::All || is_over(commit) || Some(commit.version) == newest);
        let reads = Vec::from_iter(
            chosen.iter().map(|commit| self.folder.read_start(commit_name(commit.version), commit.start.len())),
        );
        let starts: Vec<_> = futures::stream::iter(reads).buffered(COMMITS_READ_AT_ONCE.get()).try_collect().await?;
        for (commit, start) in chosen.iter().zip(starts) {
            // A commit that is gone was cleaned away, so a checkpoint of the log has its actions.
            let is_overwritten = start.is_some_and(|start| start != commit.start);
            let is_settled = if is_overwritten { self.make_again(commit).await? } else { is_over(commit) };
            if is_settled {
                recent.0.lock().retain(|other| !Arc::ptr_eq(other, commit));
            }
        }
        Ok(())
    }

    /// Returns false if that has to be tried again.
    async fn make_again(&mut self, commit: &RecentCommit) -> Result<bool> {
        let RecentCommit { version, write, batch, checkpoint_id, checkpoint, made, .. } = commit;
        self.reopen().await?;
        let location = self.folder.location.clone();
        let warn = || {
            tracing::warn!(
                "another program overwrote version {version} of {location}, so batch {batch} is published again"
            )
        };
        if self.batch() < Some(*batch) {
            warn();
            let publication = Publication { write, batch: *batch, checkpoint_id: *checkpoint_id, checkpoint };
            return self.publish_again(&publication).await.map(|()| true);
        }
        // After longer, the log may have forgotten that the files were removed, or a paused writer may have filled a
        // version that was cleaned away.
        if !self.keeps_commits_since(*made) || made.elapsed() > self.configuration.retention().files / 2 {
            return Ok(true);
        }
        let missing = self.never_added(&write.files).await?;
        if missing.is_empty() {
            return Ok(true);
        }
        if write.mode != WriteMode::Append || !write.terms.identities.is_empty() || !self.takes_as_written(write)? {
            return Err(Error::fatal(format!(
                "another program overwrote version {version} of {location}, which held batch {batch}, and later batches build on it; \
                 use `rebuild`, and see docs/upkeep.md on other writers"
            )));
        }
        warn();
        let mut actions = self.fit_write(write)?.1.actions_since(Some(&self.configuration))?;
        actions.extend(missing.iter().map(add).map(Action::Add));
        let operation = DeltaOperation::StreamingUpdate {
            output_mode: OutputMode::Append,
            query_id: self.app_id(""),
            epoch_id: *batch as i64,
        };
        let adds_one =
            |action: &Action| matches!(action, Action::Add(add) if missing.iter().any(|file| file.path == add.path));
        self.append_unless(actions, operation, adds_one).await
    }

    /// Publishes a batch that the table may have held before. Compaction may have joined its files meanwhile.
    pub async fn publish_again(&mut self, publication: &Publication<'_>) -> Result<()> {
        let mut write = publication.write.clone();
        if write.mode == WriteMode::Append {
            write.files = self.never_added(&write.files).await?;
        }
        self.publish(&Publication { write: &write, ..*publication }).await
    }

    async fn never_added(&self, files: &[DataFile]) -> Result<Vec<DataFile>> {
        let mut known: HashSet<u128> = self.files().await?.iter().map(|file| key_of(&file.path())).collect();
        known.extend(self.tombstones().await?.into_iter().map(|(key, _)| key));
        Ok(files.iter().filter(|file| !known.contains(&key_of(&file.path))).cloned().collect())
    }
}
