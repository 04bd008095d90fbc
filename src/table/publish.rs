//! Publishes a committed batch to a table, exactly once and in the order of the batches.

use std::sync::Arc;
use std::time::Instant;

use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, Transaction};
use deltalake::protocol::{DeltaOperation, OutputMode};

use super::conflicts::ConflictedCommit;
use super::log::new_commit;
use super::overwritten::MOMENT;
use super::spelling::PathSpellings;
use super::stored::StoredFile;
use super::{RESTORE_ALL, Table};
use crate::error::{Error, Result};
use crate::record::{DataFile, TableWrite, WriteMode};
use crate::resources::Resources;
use crate::safeguard::Safeguard;

use crate::storage::Folder;

#[derive(Clone, Copy)]
pub struct Publication<'a> {
    pub write: &'a TableWrite,
    pub batch: u64,
    pub checkpoint_id: i64,
    /// The checkpoint's folder, which holds the file of keys that the write replaces.
    pub checkpoint: &'a Folder,
    pub resources: &'a Resources,
}

impl Table {
    /// Commits the batch to the table, unless the table already has it.
    pub async fn publish(&mut self, publication: &Publication<'_>) -> Result<()> {
        let commit_lock = Arc::clone(&self.commit_lock);
        let _guard = commit_lock.lock().await;
        let mut earlier = None;
        let mut spellings = PathSpellings::default();
        loop {
            // An append that meets a newer commit has wasted only one request, so it does not look for one first.
            let recent = self.refreshed_for_batch.take().filter(|_| publication.write.mode == WriteMode::Append);
            let recent = recent.filter(|at| at.elapsed() < MOMENT && self.batch() == publication.write.previous);
            let seen = recent.unwrap_or_else(Instant::now);
            if recent.is_none() {
                self.refresh().await?;
            }
            self.require_fed_by(Some(publication.checkpoint_id), publication.checkpoint)?;
            let has_it = self.batch() >= Some(publication.batch);
            if has_it && Safeguard::SkipPublished.holds() {
                return Ok(());
            }
            if !has_it && self.batch() != publication.write.previous && Safeguard::PublishInOrder.holds() {
                return Err(Error::conflict(format!(
                    "the table {} lacks batches that its checkpoint has published; {RESTORE_ALL}",
                    self.folder.location
                )));
            }
            let version = self.version;
            // A commit that widens has rewritten just the files that the table had, so it is never rebased.
            let commit = match earlier.take().filter(|_| publication.write.terms.widened.is_empty()) {
                Some(conflicted) => self.rebase(conflicted, &publication.write.mode).await?,
                None => None,
            };
            let commit = if let Some(commit) = commit { Ok(commit) } else { self.commit_for(publication).await };
            match commit {
                Ok(mut commit) => match self.append(&mut commit, &mut spellings).await? {
                    Some(bytes) => {
                        self.recent_commits.add(version + 1, &bytes, publication);
                        return Ok(());
                    }
                    None => earlier = Some(ConflictedCommit { commit, version, seen }),
                },
                // If another writer has committed meanwhile, it may have deleted what we were reading, so try again.
                Err(error) => {
                    self.refresh().await?;
                    if self.version == version {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Whether the write would change the table even without rows, by adding the checkpoint's id or new metadata.
    pub fn lacks_any_of(&self, write: &TableWrite) -> Result<bool> {
        Ok(self.checkpoint_id().is_none()
            || !self.fit_write(write)?.1.actions_since(Some(&self.configuration))?.is_empty())
    }

    /// Fails if another checkpoint loaded this stream's rows into the table. An empty checkpoint has `None` as its id.
    pub fn require_fed_by(&self, checkpoint_id: Option<i64>, checkpoint: &Folder) -> Result<()> {
        if self.checkpoint_id().is_none() || self.checkpoint_id() == checkpoint_id || !Safeguard::MatchIds.holds() {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "the table {} has rows from the stream {:?}, but {} is not the checkpoint that loaded them, so they \
             would load twice. Restore that checkpoint or point `checkpoint` at it; to start over, delete the table too",
            self.folder.location, self.stream, checkpoint.location
        )))
    }

    async fn commit_for(&self, publication: &Publication<'_>) -> Result<CommitData> {
        let write = self.refit(publication).await?;
        let mut actions = write.configuration.actions_since(Some(&self.configuration))?;
        let new_files = write.files.iter().map(add).map(Action::Add);
        let evolved = Self { configuration: Arc::new(write.configuration.clone()), ..self.clone() };
        let rewrites_all =
            !publication.write.terms.widened.is_empty() && self.configuration.is_rewritten_for(&write.configuration);
        let (output_mode, rows_removed) = match &publication.write.mode {
            WriteMode::Append => {
                actions.extend(new_files);
                (OutputMode::Append, self.rows_removed())
            }
            WriteMode::Overwrite | WriteMode::Rebuild { .. } => {
                actions.extend(
                    self.files().await?.iter().map(|file| Action::Remove(StoredFile::from(file).removal(true))),
                );
                actions.extend(new_files);
                (OutputMode::Complete, 0)
            }
            WriteMode::Replace(keys) => {
                let replacement = evolved.replace_rows(publication, keys, &write, !rewrites_all).await?;
                actions.extend(replacement.actions);
                (OutputMode::Update, self.rows_removed() + replacement.rows_removed as i64)
            }
        };
        if rewrites_all {
            actions.extend(evolved.rewrite_all_but(&actions, publication).await?);
        }
        // The checkpoint has counted the refused rows as added, so they count as removed.
        let rows_removed = rows_removed + write.refusals.len() as i64;
        let removes = actions.iter().any(|action| matches!(action, Action::Remove(remove) if remove.data_change));
        if removes && self.is_append_only() {
            return Err(Error::conflict(format!(
                "the table {} is append-only, and this stream replaces rows; unset `delta.appendOnly`",
                self.folder.location
            )));
        }

        let app_id = self.app_id("");
        let batch = publication.batch as i64;
        let mut transactions = vec![Transaction::new(&app_id, batch)];
        if self.checkpoint_id().is_none() {
            transactions.push(Transaction::new(self.app_id("-checkpoint"), publication.checkpoint_id));
        }
        if rows_removed != self.rows_removed() {
            transactions.push(Transaction::new(self.app_id("-removed"), rows_removed));
        }
        if !write.refusals.is_empty() {
            let number = self.store_refusals(publication, &write.refusals).await?;
            transactions.push(Transaction::new(self.app_id("-refused"), number));
        }
        let operation = DeltaOperation::StreamingUpdate { output_mode, query_id: app_id, epoch_id: batch };
        Ok(new_commit(actions, operation, transactions))
    }
}

pub(super) fn add(file: &DataFile) -> Add {
    Add {
        path: file.path.clone(),
        partition_values: file.partition.clone().into_iter().collect(),
        size: file.size as i64,
        modification_time: chrono::Utc::now().timestamp_millis(),
        data_change: true,
        stats: Some(file.stats.clone()),
        ..Add::default()
    }
}
