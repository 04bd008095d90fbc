//! Lands a batch's write in a table, once and in order.

use std::collections::HashMap;

use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, MetadataExt, StructField, StructType, Transaction};
use deltalake::protocol::{DeltaOperation, OutputMode};
use deltalake::{DeltaTableError, checkpoints};

use super::{Table, batch_app_id, checkpoint_app_id, commit_name, delta_fields, load};
use crate::error::{Error, Result};
use crate::record::{DataFile, Intent, TableWrite};
use crate::schema::{merged, same_name, type_name};
use crate::storage::{Created, Folder};
use crate::telemetry::best_effort;

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

pub struct Publication<'a> {
    pub write: &'a TableWrite,
    pub batch: u64,
    pub checkpoint_id: i64,
    /// Holds the write's file of keys.
    pub checkpoint: &'a Folder,
}

impl Table {
    /// Does nothing if the table has the batch.
    pub async fn publish(&mut self, publication: &Publication<'_>) -> Result<()> {
        loop {
            self.refresh().await?;
            self.require_fed_by(Some(publication.checkpoint_id), publication.checkpoint)?;
            if self.batch() >= Some(publication.batch) {
                return Ok(());
            }
            if self.batch() != publication.write.previous {
                return Err(Error::conflict(format!(
                    "the table {} lacks batches that its checkpoint has published; restore both from the same \
                     backup, or delete both to load everything again",
                    self.folder.location
                )));
            }
            let actions = self.actions(publication).await?;
            let changes_metadata = actions.iter().any(|action| matches!(action, Action::Metadata(_)));
            let commit = self.commit_data(actions, publication);
            let bytes = commit.get_bytes().map_err(Error::fatal)?;
            if self.folder.create(&commit_name(self.version + 1), bytes).await? == Created::Ours {
                self.advance(&commit.actions);
                if changes_metadata {
                    self.reopen().await?;
                }
                best_effort("write a Delta checkpoint", self.checkpoint_log().await);
                return Ok(());
            }
        }
    }

    /// Whether a write with no rows would still change the table.
    pub fn lacks_any_of(&self, write: &TableWrite) -> Result<bool> {
        Ok(self.checkpoint_id().is_none() || self.evolved_metadata(write)?.is_some())
    }

    /// `checkpoint_id` is `None` for a checkpoint that is empty.
    pub fn require_fed_by(&self, checkpoint_id: Option<i64>, checkpoint: &Folder) -> Result<()> {
        if self.checkpoint_id().is_none() || self.checkpoint_id() == checkpoint_id {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "the table {} has rows from the stream {:?}, but {} is not the checkpoint that loaded them, so they \
             would load twice. Restore that checkpoint or point `checkpoint` at it; to start over, delete the table too",
            self.folder.location, self.stream, checkpoint.location
        )))
    }

    async fn actions(&self, publication: &Publication<'_>) -> Result<Vec<Action>> {
        let write = publication.write;
        let mut actions = Vec::from_iter(self.evolved_metadata(write)?);
        match &write.intent {
            Intent::Append => {}
            Intent::Overwrite => {
                let snapshot = self.snapshot().await?;
                actions.extend(snapshot.log_data().into_iter().map(|file| Action::Remove(file.remove_action(true))));
            }
            Intent::Replace { keys, window } => {
                actions.extend(self.delete_keys(publication, keys, window.as_ref()).await?)
            }
        }
        let removes = actions.iter().any(|action| matches!(action, Action::Remove(_)));
        if removes && self.property("delta.appendOnly") == Some("true") {
            return Err(Error::conflict(format!(
                "the table {} is append-only, and this stream replaces rows; unset `delta.appendOnly`",
                self.folder.location
            )));
        }
        actions.extend(write.files.iter().map(add_action));
        Ok(actions)
    }

    fn evolved_metadata(&self, write: &TableWrite) -> Result<Option<Action>> {
        let stored = self.columns();
        let mut fields: Vec<StructField> =
            self.metadata.parse_schema().map_err(Error::fatal)?.fields().cloned().collect();
        let mut has_grown = false;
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
        let mut metadata = self.metadata.clone();
        if has_grown {
            metadata =
                metadata.with_schema(&StructType::try_new(fields).map_err(Error::fatal)?).map_err(Error::fatal)?;
        }
        for (key, value) in write.properties.iter().filter(|(key, value)| self.property(key) != Some(value)) {
            metadata = metadata.add_config_key(key.clone(), value.clone()).map_err(Error::fatal)?;
        }
        Ok((metadata != self.metadata).then_some(Action::Metadata(metadata)))
    }

    fn commit_data(&self, actions: Vec<Action>, publication: &Publication) -> CommitData {
        let output_mode = match publication.write.intent {
            Intent::Append => OutputMode::Append,
            Intent::Overwrite => OutputMode::Complete,
            Intent::Replace { .. } => OutputMode::Update,
        };
        let (app_id, batch) = (batch_app_id(&self.stream), publication.batch as i64);
        let mut transactions = vec![Transaction::new(&app_id, batch)];
        if self.checkpoint_id().is_none() {
            transactions.push(Transaction::new(checkpoint_app_id(&self.stream), publication.checkpoint_id));
        }
        let operation = DeltaOperation::StreamingUpdate { output_mode, query_id: app_id, epoch_id: batch };
        let nonce = HashMap::from([("txnId".to_owned(), uuid::Uuid::new_v4().to_string().into())]);
        CommitData::new(actions, operation, nonce, transactions)
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.configuration().get(key).map(String::as_str)
    }

    async fn checkpoint_log(&self) -> Result<()> {
        let interval = self.property("delta.checkpointInterval").and_then(|commits| commits.parse().ok());
        if !self.version.is_multiple_of(interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL)) {
            return Ok(());
        }
        let Some(table) = load(&self.folder).await? else { return Ok(()) };
        let explain = |error: DeltaTableError| self.folder.explain(&error);
        checkpoints::create_checkpoint(&table, None).await.map_err(explain)
    }
}

pub(super) fn add_action(file: &DataFile) -> Action {
    Action::Add(Add {
        path: file.path.clone(),
        partition_values: file.partition.clone().into_iter().collect(),
        size: file.size as i64,
        modification_time: chrono::Utc::now().timestamp_millis(),
        data_change: true,
        stats: Some(file.stats.clone()),
        ..Add::default()
    })
}
