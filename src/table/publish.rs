//! Publishes a committed batch to a table, exactly once and in the order of the batches.

use std::sync::Arc;
use std::time::Instant;

use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, MetadataExt, StructField, StructType, Transaction};
use deltalake::protocol::{DeltaOperation, OutputMode};

use super::conflicts::ConflictedCommit;
use super::spelling::PathSpellings;
use super::{RESTORE_ALL, Table, delta_fields, nonce};
use crate::error::{Error, Result};
use crate::record::{DataFile, TableWrite, WriteMode};
use crate::safeguard::Safeguard;
use crate::schema::{Column, merged, same_name, type_name};
use crate::storage::Folder;

pub struct Publication<'a> {
    pub write: &'a TableWrite,
    pub batch: u64,
    pub checkpoint_id: i64,
    /// The checkpoint's folder, which holds the file of keys that the write replaces.
    pub checkpoint: &'a Folder,
}

impl Table {
    /// Commits the batch to the table, unless the table already has it.
    pub async fn publish(&mut self, publication: &Publication<'_>) -> Result<()> {
        let commit_lock = Arc::clone(&self.commit_lock);
        let _guard = commit_lock.lock().await;
        let mut earlier = None;
        let mut spellings = PathSpellings::default();
        loop {
            let seen = Instant::now();
            self.refresh().await?;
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
            let commit = match earlier.take() {
                Some(conflicted) => self.rebase(conflicted, &publication.write.mode).await?,
                None => None,
            };
            let commit = if let Some(commit) = commit { Ok(commit) } else { self.commit_for(publication).await };
            match commit {
                Ok(commit) if self.append(&commit, &mut spellings).await? => {
                    let changes_metadata = commit.actions.iter().any(super::log::changes_metadata_or_protocol);
                    return if changes_metadata { self.reopen().await } else { Ok(()) };
                }
                Ok(commit) => earlier = Some(ConflictedCommit { commit, version, seen }),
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
        Ok(self.checkpoint_id().is_none() || self.evolved_metadata(write)?.is_some())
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
        let write = publication.write;
        let mut actions = Vec::from_iter(self.evolved_metadata(write)?);
        let (output_mode, rows_removed) = match &write.mode {
            WriteMode::Append => (OutputMode::Append, self.rows_removed()),
            WriteMode::Overwrite | WriteMode::Rebuild { .. } => {
                actions.extend(self.files().await?.iter().map(|file| Action::Remove(file.remove_action(true))));
                (OutputMode::Complete, 0)
            }
            WriteMode::Replace { keys, window } => {
                let rows = self.delete_keys(publication, keys, window.as_ref(), &mut actions).await?;
                (OutputMode::Update, self.rows_removed() + rows as i64)
            }
        };
        let removes = actions.iter().any(|action| matches!(action, Action::Remove(_)));
        if removes && self.is_append_only() {
            return Err(Error::conflict(format!(
                "the table {} is append-only, and this stream replaces rows; unset `delta.appendOnly`",
                self.folder.location
            )));
        }
        actions.extend(write.files.iter().map(add).map(Action::Add));

        let app_id = self.app_id("");
        let batch = publication.batch as i64;
        let mut transactions = vec![Transaction::new(&app_id, batch)];
        if self.checkpoint_id().is_none() {
            transactions.push(Transaction::new(self.app_id("-checkpoint"), publication.checkpoint_id));
        }
        if rows_removed != self.rows_removed() {
            transactions.push(Transaction::new(self.app_id("-removed"), rows_removed));
        }
        let operation = DeltaOperation::StreamingUpdate { output_mode, query_id: app_id, epoch_id: batch };
        Ok(CommitData::new(actions, operation, nonce(), transactions))
    }

    fn evolved_metadata(&self, write: &TableWrite) -> Result<Option<Action>> {
        let mut stored = self.columns();
        let mut metadata = self.metadata.clone();
        let mut fields: Vec<StructField> = metadata.parse_schema().map_err(Error::fatal)?.fields().cloned().collect();
        let mut has_grown = false;
        if let WriteMode::Rebuild { partition_by } = &write.mode {
            // A column that does not change keeps its comment and its NOT NULL constraint.
            let kept = |column: &Column| stored.iter().position(|other| other == column).map(|at| fields[at].clone());
            let new = write.columns.iter().zip(delta_fields(&write.columns)?);
            fields = new.map(|(column, field)| kept(column).unwrap_or(field)).collect();
            let mut json = serde_json::to_value(&metadata)?;
            json["partitionColumns"] = partition_by.clone().into();
            (metadata, stored, has_grown) = (serde_json::from_value(json)?, write.columns.clone(), true);
        }
        for column in &write.columns {
            let Some(at) = stored.iter().position(|other| same_name(&other.name, &column.name)) else {
                fields.extend(delta_fields(std::slice::from_ref(column))?);
                has_grown = true;
                continue;
            };
            let data_type = merged(&stored[at].data_type, &column.data_type).ok_or_else(|| {
                Error::conflict(format!(
                    "another writer has made `{}` of {} a {}, and a committed batch has it as {}; restore the table",
                    column.name,
                    self.folder.location,
                    type_name(&stored[at].data_type),
                    type_name(&column.data_type)
                ))
            })?;
            if data_type != stored[at].data_type {
                fields[at].data_type = (&data_type).try_into_kernel()?;
                has_grown = true;
            }
        }
        if has_grown {
            metadata =
                metadata.with_schema(&StructType::try_new(fields).map_err(Error::fatal)?).map_err(Error::fatal)?;
        }
        for (key, value) in write.properties.iter().filter(|(key, value)| self.property(key) != Some(value)) {
            metadata = metadata.add_config_key(key.clone(), value.clone()).map_err(Error::fatal)?;
        }
        Ok((metadata != self.metadata).then_some(Action::Metadata(metadata)))
    }

    pub fn is_append_only(&self) -> bool {
        self.property("delta.appendOnly").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.configuration().get(key).map(String::as_str)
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
