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

/// What one step of a commit has learned of the table serves the next step for this long.
pub(super) const MOMENT: Duration = Duration::from_secs(1);

/// The commits of batches to one table that are still being watched.
pub struct RecentCommits {
    table: Folder,
    /// The oldest commit comes first.
    commits: Mutex<VecDeque<Arc<RecentCommit>>>,
    /// The last version that was read back and found to be ours, and when.
    last_read: Mutex<Option<(u64, Instant)>>,
}

pub struct RecentCommit {
    version: u64,
    start: Bytes,
    made: Instant,
    batch: u64,
    write: TableWrite,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watched {
    /// The newest commit, on which the next batch builds, and those whose time of being watched is over.
    Due,
    All,
}

impl RecentCommits {
    pub(super) fn new(table: &Folder) -> Self {
        Self { table: table.clone(), commits: Mutex::default(), last_read: Mutex::default() }
    }

    pub(super) fn add(&self, version: u64, commit: &[u8], publication: &Publication) {
        let Publication { write, batch, .. } = *publication;
        let start = Bytes::copy_from_slice(&commit[..commit.len().min(IDENTIFYING_BYTES)]);
        let mut commits = self.commits.lock();
        // Nothing of the earlier commits outlasts one that replaces all rows.
        if matches!(write.mode, WriteMode::Overwrite | WriteMode::Rebuild { .. }) {
            commits.clear();
        }
        commits.push_back(Arc::new(RecentCommit { version, start, made: Instant::now(), batch, write: write.clone() }));
    }

    /// The version of ours that was found in the log a moment ago, if any.
    pub(super) fn just_read(&self) -> Option<u64> {
        self.last_read.lock().take().filter(|(_, at)| at.elapsed() < MOMENT).map(|(version, _)| version)
    }

    pub fn is_empty(&self) -> bool {
        self.commits.lock().is_empty()
    }

    /// The keys of the files that it would take to make the commits again.
    pub(super) fn files(&self) -> HashSet<u128> {
        self.commits.lock().iter().flat_map(|commit| &commit.write.files).map(|file| key_of(&file.path)).collect()
    }

    /// Returns those of the commits that were overwritten, and stops watching those whose time is over.
    pub async fn overwritten(&self, which: Watched) -> Result<Vec<Arc<RecentCommit>>> {
        let mut chosen = Vec::from_iter(self.commits.lock().iter().cloned());
        let now = Instant::now();
        let newest = chosen.last().map(|commit| commit.version);
        let last_surplus = chosen.iter().rev().nth(MOST_WATCHED).map(|commit| commit.version);
        let is_over = |commit: &RecentCommit| {
            now.saturating_duration_since(commit.made) >= WATCHED_FOR || Some(commit.version) <= last_surplus
        };
        chosen.retain(|commit| which == Watched::All || is_over(commit) || Some(commit.version) == newest);
        let reads = Vec::from_iter(
            chosen.iter().map(|commit| self.table.read_start(commit_name(commit.version), commit.start.len())),
        );
        let starts: Vec<_> = futures::stream::iter(reads).buffered(COMMITS_READ_AT_ONCE.get()).try_collect().await?;
        let mut overwritten = Vec::new();
        for (commit, start) in chosen.into_iter().zip(starts) {
            *self.last_read.lock() = (start.as_ref() == Some(&commit.start)).then_some((commit.version, now));
            // A commit that is gone was cleaned away, so a checkpoint of the log has its actions.
            if start.is_some_and(|start| start != commit.start) {
                overwritten.push(commit);
            } else if is_over(&commit) {
                self.commits.lock().retain(|other| !Arc::ptr_eq(other, &commit));
            }
        }
        Ok(overwritten)
    }
}

impl Table {
    /// Makes an overwritten commit again, unless it was the stream's last batch. The stream has to be opened again
    /// afterwards, and its recovery then publishes that one.
    pub async fn restore(&mut self, commit: &RecentCommit) -> Result<()> {
        let RecentCommit { version, write, batch, made, .. } = commit;
        let location = self.folder.location.clone();
        loop {
            self.reopen().await?;

            if self.batch() < Some(*batch) {
                tracing::warn!(
                    "another program overwrote version {version} of {location}, so batch {batch} is published again"
                );
                return Ok(());
            }
            // An old commit cannot be judged: the log may have forgotten that its files were removed, and a paused writer
            // may have filled its version after a cleanup.
            if !self.keeps_commits_since(*made) || made.elapsed() >= self.configuration.retention().files / 2 {
                return Ok(());
            }
            let missing = self.never_added(&write.files).await?;
            // An append whose files a later commit has joined or rewritten has lost nothing.
            if write.mode == WriteMode::Append && missing.is_empty() {
                return Ok(());
            }
            if write.mode != WriteMode::Append || !write.terms.identities.is_empty() || !self.takes_as_written(write)? {
                return Err(Error::fatal(format!(
                    "another program overwrote version {version} of {location}, which held batch {batch}, and later batches \
                     build on that; use `rebuild`"
                )));
            }
            tracing::warn!("another program overwrote version {version} of {location}, so its files are added again");
            let mut actions = self.fit_write(write)?.1.actions_since(Some(&self.configuration))?;
            actions.extend(missing.iter().map(add).map(Action::Add));
            let operation = DeltaOperation::StreamingUpdate {
                output_mode: OutputMode::Append,
                query_id: self.app_id(""),
                epoch_id: *batch as i64,
            };
            let adds_one = |action: &Action| matches!(action, Action::Add(add) if missing.iter().any(|file| file.path == add.path));
            if self.append_unless(actions, operation, adds_one).await? {
                return Ok(());
            }
        }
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
