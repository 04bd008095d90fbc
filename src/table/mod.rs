//! A Delta table. Only the head of its log is kept, so a commit costs the same however many files it has.

mod file;
mod layout;
mod partition;
mod publish;
mod replace;
mod stats;
mod stored;
mod writer;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::Schema;
use deltalake::kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use deltalake::kernel::transaction::{CommitProperties, PROTOCOL};
use deltalake::kernel::{Action, EagerSnapshot, Metadata, StructField, StructType};
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore, get_actions};
use deltalake::operations::create::CreateBuilder;
use deltalake::{DeltaTable, DeltaTableError};
use object_store::prefix::PrefixStore;

pub use self::file::{Encoding, visible_name};
pub use self::layout::{Layout, check_properties};
pub use self::partition::fits_folder;
pub use self::publish::Publication;
pub use self::replace::KeyFile;
pub use self::writer::{TableWriter, Written};
use crate::error::{Error, Result};
use crate::schema::{Column, arrow_schema};
use crate::storage::Folder;

pub struct Table {
    pub folder: Folder,
    log: LogStoreRef,
    version: u64,
    metadata: Metadata,
    schema: Schema,
    has_local_timestamps: bool,
    stream: String,
    /// By appId.
    transactions: HashMap<String, i64>,
}

impl Table {
    /// Opens it for `stream` to write. Gives `None` if the folder holds no table.
    pub async fn open(folder: &Folder, stream: &str) -> Result<Option<Self>> {
        let Some(table) = load(folder).await? else { return Ok(None) };
        let explain = |error: DeltaTableError| folder.explain(&error);
        let (log, snapshot) = (table.log_store(), table.snapshot().map_err(explain)?.snapshot());
        PROTOCOL.can_write_to(snapshot).map_err(|cause| unsupported(folder, &cause))?;
        let mut transactions = HashMap::new();
        for app_id in [batch_app_id(stream), checkpoint_app_id(stream)] {
            let version = snapshot.transaction_version(&*log, &app_id).await.map_err(explain)?;
            transactions.extend(version.map(|version| (app_id, version)));
        }
        let schema = snapshot.schema();
        layout::refuse_unenforced(&schema, snapshot.metadata()).map_err(|cause| unsupported(folder, &cause))?;
        let features = snapshot.protocol().writer_features().unwrap_or_default();
        Ok(Some(Self {
            folder: folder.clone(),
            version: snapshot.version(),
            metadata: snapshot.metadata().clone(),
            schema: schema.as_ref().try_into_arrow()?,
            has_local_timestamps: features.iter().any(|feature| feature.to_string() == "timestampNtz"),
            stream: stream.to_owned(),
            transactions,
            log,
        }))
    }

    /// Creates it empty. If another process is quicker, this opens that one's table.
    pub async fn create(
        folder: &Folder,
        stream: &str,
        layout: &Layout,
        properties: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let created = CreateBuilder::new()
            .with_log_store(log_store(folder)?)
            .with_columns(delta_fields(&layout.columns)?)
            .with_partition_columns(&layout.partition_by)
            .with_configuration(properties.iter().map(|(key, value)| (key, Some(value))))
            .with_raise_if_key_not_exists(false)
            // With a retry, the loser of a race would overwrite the winner's metadata.
            .with_commit_properties(
                CommitProperties::default().with_max_retries(0).with_cleanup_expired_logs(Some(false)),
            )
            .await;
        match (Self::open(folder, stream).await?, created) {
            (Some(table), _) => Ok(table),
            (None, Err(error)) => Err(folder.explain(&error)),
            (None, Ok(_)) => Err(Error::transient(format!("{} was deleted as it was made", folder.location))),
        }
    }

    pub fn id(&self) -> &str {
        self.metadata.id()
    }

    /// The last batch of this stream that the table holds.
    pub fn batch(&self) -> Option<u64> {
        self.transactions.get(&batch_app_id(&self.stream)).map(|&batch| batch as u64)
    }

    /// The checkpoint that feeds it under this stream's name.
    fn checkpoint_id(&self) -> Option<i64> {
        self.transactions.get(&checkpoint_app_id(&self.stream)).copied()
    }

    pub fn columns(&self) -> Vec<Column> {
        layout::columns_of(&self.schema)
    }

    /// Reads what other writers have committed.
    pub async fn refresh(&mut self) -> Result<()> {
        while let Some(commit) = self.folder.read(&commit_name(self.version + 1)).await? {
            let actions = get_actions(self.version + 1, &commit).map_err(|error| self.folder.explain(&error))?;
            if actions.iter().any(|action| matches!(action, Action::Metadata(_) | Action::Protocol(_))) {
                return self.reopen().await;
            }
            self.advance(&actions);
        }
        // The next name is also free when the log was cleaned past us, or deleted.
        if self.folder.head(&commit_name(self.version)).await?.is_none() {
            return self.reopen().await;
        }
        Ok(())
    }

    fn advance(&mut self, actions: &[Action]) {
        self.version += 1;
        for action in actions {
            if let Action::Txn(transaction) = action {
                self.transactions.insert(transaction.app_id.clone(), transaction.version);
            }
        }
    }

    async fn reopen(&mut self) -> Result<()> {
        let reopened = Self::open(&self.folder, &self.stream).await?.filter(|table| table.id() == self.id());
        *self = reopened.ok_or_else(|| {
            Error::conflict(format!(
                "the table {} was deleted or replaced while the stream ran; restore it, or delete the checkpoint \
                 too to load everything again",
                self.folder.location
            ))
        })?;
        Ok(())
    }

    async fn snapshot(&self) -> Result<EagerSnapshot> {
        EagerSnapshot::try_new(&*self.log, Some(self.version)).await.map_err(|error| self.folder.explain(&error))
    }
}

/// The whole table, to read. Gives `None` if the folder holds no table.
pub async fn load(folder: &Folder) -> Result<Option<DeltaTable>> {
    // Asked of the store directly, for an error that tells a missing bucket from a missing table.
    if folder.is_empty("_delta_log").await? {
        return Ok(None);
    }
    let mut table = DeltaTable::new(log_store(folder)?);
    match table.load().await {
        Ok(()) => Ok(Some(table)),
        Err(DeltaTableError::NotATable(_)) => Ok(None),
        Err(error) => Err(folder.explain(&error)),
    }
}

fn log_store(folder: &Folder) -> Result<LogStoreRef> {
    let within = Arc::new(PrefixStore::new(Arc::clone(&folder.store), folder.prefix.clone()));
    Ok(default_logstore(within, Arc::clone(&folder.store), &folder.url()?, &StorageConfig::default()))
}

fn delta_fields(columns: &[Column]) -> Result<Vec<StructField>> {
    let schema: StructType = arrow_schema(columns).as_ref().try_into_kernel()?;
    Ok(schema.fields().cloned().collect())
}

fn unsupported(folder: &Folder, cause: &dyn std::fmt::Display) -> Error {
    Error::conflict(format!("cannot write to the table {}: {cause}; load into another table", folder.location))
}

fn commit_name(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

fn batch_app_id(stream: &str) -> String {
    format!("alluvium:{stream}")
}

fn checkpoint_app_id(stream: &str) -> String {
    format!("alluvium-checkpoint:{stream}")
}
