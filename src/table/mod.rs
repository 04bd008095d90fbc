//! Writes and maintains a Delta table. `Table` keeps only the latest version's metadata, and no list of files, so a
//! commit costs the same however many files the table has.

mod audit;
mod compact;
mod conflicts;
mod convert;
mod feed;
mod file;
mod layout;
mod log;
mod log_store;
mod name;
mod partition;
mod publish;
mod reading;
mod replace;
mod retention;
mod small_files;
mod spelling;
mod stats;
mod stored;
mod sweep;
mod upkeep;
mod writer;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::Schema;
use deltalake::DeltaTableError;
use deltalake::kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use deltalake::kernel::transaction::{CommitProperties, PROTOCOL};
use deltalake::kernel::{Action, Metadata, StructField, StructType};
use deltalake::logstore::LogStoreRef;
use deltalake::operations::create::CreateBuilder;
use deltalake::table::config::TablePropertiesExt;

pub use self::audit::{Audit, Origin, Rows};
pub use self::convert::describe_spark_files;
pub use self::file::Encoding;
pub use self::layout::{Layout, check_properties, conform_column};
use self::log::{is_by_alluvium, read_commit};
use self::log_store::log_store;
pub use self::name::{Author, Tag, visible_name};
pub use self::partition::fits_folder;
pub use self::publish::Publication;
pub use self::reading::load;
use self::reading::{despite_cleanup, load_once};
pub use self::replace::KeyFile;
use self::retention::Retention;
use self::small_files::is_joinable;
pub use self::upkeep::{DueTasks, TableUpkeep};
pub use self::writer::{TableWriter, Written};
use crate::error::{Error, ErrorKind, Result};
use crate::schema::{Column, arrow_schema};
use crate::storage::Folder;

pub const RESTORE_TABLE: &str =
    "restore it or, to load everything again, delete the checkpoint, the quarantine and the stream's other tables";
pub const RESTORE_ALL: &str =
    "restore the checkpoint and all its tables from the same backup, or delete them all to load everything again";

#[derive(Clone)]
pub struct Table {
    pub folder: Folder,
    log: LogStoreRef,
    version: u64,
    metadata: Metadata,
    schema: Schema,
    has_local_timestamps: bool,
    stream: String,
    /// The latest transaction version for each appId.
    transactions: HashMap<String, i64>,
    retention: Retention,
    compaction: CompactionStats,
    /// The number of rows that other programs' files held when the table was opened.
    pub rows_of_others: u64,
    /// All clones of a table share this lock, so that upkeep never takes a batch's version and makes it redo its work.
    commit_lock: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Copy, Default)]
struct CompactionStats {
    /// How many small files the stream had when the table was opened, plus those that batches have added since.
    small_files: u64,
    removed_by_others: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Write,
    /// The table is only read, at the given version or else at the newest.
    Audit(Option<u64>),
}

impl Table {
    /// Opens the table for `stream` to write to. Returns `None` if the folder holds no table.
    pub async fn open(folder: &Folder, stream: &str) -> Result<Option<Self>> {
        despite_cleanup(folder, None, || Self::open_once(folder, stream, Purpose::Write)).await
    }

    /// Opens the table for reading only, and so accepts constraints and features that `open` refuses.
    pub async fn open_to_audit(folder: &Folder, stream: &str) -> Result<Option<Self>> {
        despite_cleanup(folder, None, || Self::open_once(folder, stream, Purpose::Audit(None))).await
    }

    /// Opens the table at `version`, to audit it on behalf of `stream`.
    pub async fn as_of(&self, stream: &str, version: u64) -> Result<Self> {
        if (stream, version) == (&self.stream, self.version) {
            return Ok(self.clone());
        }
        let open = || Self::open_once(&self.folder, stream, Purpose::Audit(Some(version)));
        let opened = despite_cleanup(&self.folder, Some(version), open).await?;
        opened.ok_or_else(|| Error::missing(format!("the table {} was deleted", self.folder.location)))
    }

    async fn open_once(folder: &Folder, stream: &str, purpose: Purpose) -> Result<Option<Self>> {
        let version = if let Purpose::Audit(version) = purpose { version } else { None };
        let Some(table) = load_once(folder, version).await? else { return Ok(None) };
        let explain = |error: DeltaTableError| folder.explain(&error);
        let log = table.log_store();
        let snapshot = table.snapshot().map_err(explain)?.snapshot();
        let schema = snapshot.schema();
        if purpose == Purpose::Write {
            PROTOCOL.can_write_to(snapshot).map_err(|cause| unsupported(folder, &cause))?;
            layout::refuse_unenforced(&schema, snapshot.metadata()).map_err(|cause| unsupported(folder, &cause))?;
        }
        let mut transactions = HashMap::new();
        for app_id in ["", "-checkpoint", "-removed"].map(|kind| app_id(kind, stream)) {
            let version = snapshot.transaction_version(&*log, &app_id).await.map_err(explain)?;
            if let Some(version) = version {
                transactions.insert(app_id, version);
            }
        }
        let features = snapshot.protocol().writer_features().unwrap_or_default();
        let mut compaction = CompactionStats::default();
        let mut rows_of_others = 0;
        for file in Vec::from_iter(snapshot.log_data()) {
            compaction.small_files += u64::from(is_joinable(&file.path(), file.size(), Tag::of(stream)));
            if Author::of(&file.path()).is_none() {
                // A damaged or missing file counts as empty here. Reporting it is left to `verify`.
                let rows = stored::rows_in(folder, &file).await;
                rows_of_others +=
                    rows.or_else(|error| if error.kind == ErrorKind::Transient { Err(error) } else { Ok(0) })?;
            }
        }
        let cleans_log = snapshot.table_properties().enable_expired_log_cleanup();
        Ok(Some(Self {
            retention: Retention::new(snapshot.metadata().configuration(), cleans_log),
            commit_lock: Arc::default(),
            compaction,
            rows_of_others,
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

    /// Creates an empty table. If another process creates it first, this opens that process's table.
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
            // Retries are off, because a process that lost the race would overwrite the first one's metadata.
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

    pub fn version(&self) -> u64 {
        self.version
    }

    /// Returns the last transaction version of any writer, such as a Spark job, that commits under `app_id`.
    pub async fn transaction_of(&self, app_id: &str) -> Result<Option<u64>> {
        let found =
            self.with_kernel(self.version, |snapshot, engine| snapshot.get_app_id_version(app_id, engine)).await?;
        Ok(found.map(|batch| batch as u64))
    }

    /// Returns the last batch of this stream that the table holds.
    pub fn batch(&self) -> Option<u64> {
        self.transactions.get(&self.app_id("")).map(|&batch| batch as u64)
    }

    /// Returns the id of the checkpoint that has written to the table under this stream's name.
    fn checkpoint_id(&self) -> Option<i64> {
        self.transactions.get(&self.app_id("-checkpoint")).copied()
    }

    /// Returns how many rows this stream has removed since it last overwrote the table.
    pub fn rows_removed(&self) -> i64 {
        self.transactions.get(&self.app_id("-removed")).copied().unwrap_or(0)
    }

    fn app_id(&self, kind: &str) -> String {
        app_id(kind, &self.stream)
    }

    pub fn tag(&self) -> Tag {
        Tag::of(&self.stream)
    }

    fn layout(&self) -> Layout {
        Layout { columns: self.columns(), partition_by: self.metadata.partition_columns().to_vec(), required: vec![] }
    }

    pub fn columns(&self) -> Vec<Column> {
        layout::columns_of(&self.schema)
    }

    /// Catches up with the commits that other writers have made.
    pub async fn refresh(&mut self) -> Result<()> {
        while let Some(actions) = read_commit(&self.folder, self.version + 1).await? {
            if actions.iter().any(log::changes_metadata_or_protocol) {
                return self.reopen().await;
            }
            self.advance(&actions);
        }
        // Finding no next commit proves nothing if ours is gone too: the log was then cleaned past our
        // version, or deleted.
        if self.folder.head(&commit_name(self.version)).await?.is_none() {
            return self.reopen().await;
        }
        Ok(())
    }

    fn advance(&mut self, actions: &[Action]) {
        self.version += 1;
        let is_ours = is_by_alluvium(actions);
        let tag = self.tag();
        for action in actions {
            match action {
                Action::Txn(txn) => {
                    self.transactions.insert(txn.app_id.clone(), txn.version);
                }
                Action::Add(add) if add.data_change && is_joinable(&add.path, add.size, tag) => {
                    self.compaction.small_files += 1;
                }
                Action::Remove(_) if !is_ours => self.compaction.removed_by_others = Some(Instant::now()),
                _ => {}
            }
        }
    }

    async fn reopen(&mut self) -> Result<()> {
        let reopened = Self::open(&self.folder, &self.stream).await?.filter(|table| table.id() == self.id());
        let reopened = reopened.ok_or_else(|| {
            Error::conflict(format!(
                "the table {} was deleted or replaced while the stream ran; {RESTORE_TABLE}",
                self.folder.location
            ))
        })?;
        *self = Self { commit_lock: Arc::clone(&self.commit_lock), compaction: self.compaction, ..reopened };
        Ok(())
    }
}

fn delta_fields(columns: &[Column]) -> Result<Vec<StructField>> {
    let schema: StructType = arrow_schema(columns).as_ref().try_into_kernel()?;
    Ok(schema.fields().cloned().collect())
}

fn unsupported(folder: &Folder, cause: &dyn std::fmt::Display) -> Error {
    Error::conflict(format!(
        "cannot write to the table {}: {cause}. Drop that from the table, or load into another",
        folder.location
    ))
}

fn commit_name(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

/// Builds the appId of one of a stream's transactions. docs/guarantees.md lists the kinds.
fn app_id(kind: &str, stream: &str) -> String {
    format!("alluvium{kind}:{stream}")
}

/// Returns a random id for a commit's metadata, so that reading the commit back tells it from any other writer's.
fn nonce() -> HashMap<String, serde_json::Value> {
    HashMap::from([("txnId".to_owned(), uuid::Uuid::new_v4().to_string().into())])
}
