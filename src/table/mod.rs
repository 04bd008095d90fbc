//! Writes and maintains a Delta table. `Table` keeps only the latest version's metadata, and no list of files, so a
//! commit costs the same however many files the table has.

mod audit;
mod commit_time;
mod compact;
mod configuration;
mod conflicts;
mod conform;
mod convert;
mod enforcer;
mod evolution;
mod feed;
mod file;
mod followed;
mod identity;
mod keys;
mod layout;
mod locate;
mod log;
mod log_store;
mod mapping;
mod name;
mod overwritten;
mod partition;
mod partition_numbers;
mod properties;
mod protocol;
mod provider;
mod publish;
mod reading;
mod refit;
mod replace;
mod retention;
mod rewrite;
mod row_groups;
mod row_tracking;
mod rules;
mod small_files;
mod spelling;
mod stats;
mod stored;
mod sweep;
mod updates;
mod upkeep;
mod vectors;
mod widen;
mod writer;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use delta_kernel::{Engine, SnapshotRef};
use deltalake::DeltaTableError;
use deltalake::kernel::LogicalFileView;
use deltalake::kernel::{Action, CommitInfo};
use deltalake::logstore::LogStoreRef;

pub use self::audit::{Audit, Origin, Rows};
use self::configuration::Configuration;
pub use self::conform::{conform_column, fitted};
pub use self::convert::describe_spark_files;
pub use self::enforcer::{BadRow, Enforcer};
pub use self::file::Encoding;
pub use self::followed::FollowedTable;
pub use self::identity::IdentityValues;
pub use self::keys::KeyFile;
pub use self::layout::{Fit, Layout, Request};
use self::log::{is_by_alluvium, read_commit};
pub use self::name::{Author, BatchRange, Siblings, Tag, visible_name};
use self::overwritten::RecentCommits;
pub use self::overwritten::Watched;
pub use self::partition::fits_folder;
pub use self::properties::check_properties;
pub use self::provider::provider;
pub use self::publish::Publication;
pub use self::reading::load;
use self::reading::{despite_cleanup, load_once};
use self::small_files::{is_joinable, is_sparse};
pub use self::stored::StoredFile;
pub use self::upkeep::{DueTasks, TableUpkeep};
pub use self::writer::{TableWriter, Written};
use crate::definition::Codec;
use crate::error::{Error, ErrorKind, Result};
use crate::schema::Column;
use crate::storage::Folder;

const ENGINE: &str = concat!("Alluvium/", env!("CARGO_PKG_VERSION"));

/// The key under which a table's first commit names the stream that made it.
const CREATOR: &str = "alluviumStream";

pub const RESTORE_TABLE: &str =
    "restore it or, to load everything again, delete the checkpoint, the quarantine and the stream's other tables";
pub const RESTORE_ALL: &str =
    "restore the checkpoint and all its tables from the same backup, or delete them all to load everything again";

#[derive(Clone)]
pub struct Table {
    pub folder: Folder,
    log: LogStoreRef,
    version: u64,
    configuration: Arc<Configuration>,
    /// The greatest row id that the table has given out, or -1.
    greatest_row_id: i64,
    /// The physical names of the columns by which the table was clustered when it was opened.
    clustering_columns: Vec<String>,
    /// The in-commit timestamp of `version`, if it has been seen.
    commit_time: Option<i64>,
    stream: String,
    siblings: Siblings,
    /// The latest transaction version for each appId.
    transactions: HashMap<String, i64>,

    compaction: CompactionStats,
    /// The number of rows that other programs' files held when the table was opened.
    pub rows_of_others: u64,
    /// The codec of the newest data file when the table was opened for writing, or else the default one.
    pub codec: Codec,
    is_untouched: bool,
    /// When the batch that is about to be committed found that `version` is the newest.
    refreshed_for_batch: Option<Instant>,
    /// All clones of a table share this lock, so that upkeep never takes a batch's version and makes it redo its work.
    commit_lock: Arc<tokio::sync::Mutex<()>>,
    pub recent_commits: Arc<RecentCommits>,
}

#[derive(Clone, Copy, Default)]
struct CompactionStats {
    /// How many small files the stream had when the table was opened, plus those that batches have added since.
    small_files: u64,
    /// The same count for the files that deletion vectors have made worth rewriting.
    sparse_files: u64,
    removed_by_others: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Write,
    /// The table is only read, at the given version or else at the newest.
    Audit(Option<u64>),
}

/// A damaged or missing data file must not keep its table from opening. Reporting it is left to `verify`.
async fn unless_damaged<T: Default>(folder: &Folder, file: &LogicalFileView, read: Result<T>) -> Result<T> {
    match read {
        Err(error) if error.kind == ErrorKind::Transient && folder.head(&file.path()).await?.is_some() => Err(error),
        read => Ok(read.unwrap_or_default()),
    }
}

impl Table {
    /// Opens the table for `stream` to write to. Returns `None` if the folder holds no table.
    pub async fn open(folder: &Folder, stream: &str) -> Result<Option<Self>> {
        despite_cleanup(folder, None, || Self::open_once(folder, stream, Purpose::Write)).await
    }

    /// Opens the table for reading only, and so accepts features that `open` refuses.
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
        let protocol = serde_json::from_value(serde_json::to_value(snapshot.protocol())?)?;
        let configuration = Configuration::new(protocol, snapshot.metadata().clone())?;
        if let Some(feature) = configuration.protocol.unsupported().filter(|_| purpose == Purpose::Write) {
            return Err(Error::conflict(format!(
                "cannot write to the table {}: Alluvium does not support {feature}. Drop that from the table, or load into another",
                folder.location
            )));
        }
        let mut transactions = HashMap::new();
        for app_id in ["", "-checkpoint", "-removed", "-refused"].map(|kind| app_id(kind, stream)) {
            let version = snapshot.transaction_version(&*log, &app_id).await.map_err(explain)?;
            if let Some(version) = version {
                transactions.insert(app_id, version);
            }
        }

        let mut compaction = CompactionStats::default();
        let mut rows_of_others = 0;
        for file in Vec::from_iter(snapshot.log_data()) {
            compaction.small_files += u64::from(is_joinable(&file.path(), file.size(), Tag::of(stream)));
            if file.deletion_vector_descriptor().is_some() {
                compaction.sparse_files += u64::from(is_sparse(&stored::add_of(&file), Tag::of(stream)));
            }
            if Author::of(&file.path()).is_none() {
                rows_of_others += unless_damaged(folder, &file, stored::rows_in(folder, &file).await).await?;
            }
        }
        let newest = snapshot.log_data().into_iter().max_by_key(LogicalFileView::modification_time);
        let codec = match newest.filter(|_| purpose == Purpose::Write) {
            Some(file) => unless_damaged(folder, &file, stored::codec_of(folder, &file).await).await?,
            None => Codec::default(),
        };
        let mut table = Self {
            codec,
            configuration: Arc::new(configuration),
            greatest_row_id: -1,
            clustering_columns: Vec::new(),
            commit_time: None,
            recent_commits: Arc::new(RecentCommits::new(folder)),
            commit_lock: Arc::default(),
            compaction,
            rows_of_others,
            is_untouched: false,
            refreshed_for_batch: None,
            folder: folder.clone(),
            version: snapshot.version(),

            stream: stream.to_owned(),
            siblings: Siblings::default(),
            transactions,
            log,
        };
        if purpose == Purpose::Write && table.transactions.is_empty() && snapshot.log_data().num_files() == 0 {
            let names_stream = |action: &Action| matches!(action, Action::CommitInfo(info) if info.info.get(CREATOR).is_some_and(|name| name == stream));
            table.is_untouched = read_commit(folder, 0).await?.is_some_and(|first| first.iter().any(names_stream));
        }
        if purpose == Purpose::Write && table.configuration.protocol.has("domainMetadata") {
            table.read_domains().await?;
        }
        Ok(Some(table))
    }

    async fn read_domains(&mut self) -> Result<()> {
        let read = |snapshot: SnapshotRef, engine: &dyn Engine| {
            let row_tracking = snapshot.get_domain_metadata_internal(row_tracking::DOMAIN, engine)?;
            Ok((row_tracking, snapshot.get_physical_clustering_columns(engine)?))
        };
        let (row_tracking, clustering) = self.with_kernel(self.version, read).await?;
        self.greatest_row_id = row_tracking.as_deref().and_then(row_tracking::high_water_mark).unwrap_or(-1);
        self.clustering_columns =
            clustering.iter().flatten().filter_map(|column| column.path().first().cloned()).collect();
        Ok(())
    }

    /// Creates an empty table. If another process creates it first, this opens that process's table.
    pub async fn create(
        folder: &Folder,
        stream: &str,
        layout: &Layout,
        properties: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let configuration = Configuration::of_new_table(&layout.columns, &layout.partition_by, properties)?;
        let info = CommitInfo {
            timestamp: Some(chrono::Utc::now().timestamp_millis()),
            operation: Some("CREATE TABLE".to_owned()),
            operation_parameters: Some(HashMap::new()),
            engine_info: Some(ENGINE.to_owned()),
            info: nonce().into_iter().chain([(CREATOR.to_owned(), stream.into())]).collect(),
            ..CommitInfo::default()
        };
        let mut actions = [vec![Action::CommitInfo(info)], configuration.actions_since(None)?].concat();
        commit_time::set_first_commit_time(&mut actions, &configuration.metadata);
        let commit = actions.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?.join("\n");
        // A log that has been cleaned lacks its first version, which must not be written a second time.
        let created = match folder.is_empty("_delta_log").await? || Self::open(folder, stream).await?.is_none() {
            true => folder.create(&commit_name(0), commit.into()).await.map(drop),
            false => Ok(()),
        };
        match (Self::open(folder, stream).await?, created) {
            (Some(table), _) => Ok(table),
            (None, Err(error)) => Err(error),
            (None, Ok(())) => Err(Error::transient(format!("{} was deleted as it was made", folder.location))),
        }
    }

    pub fn among(self, siblings: &Siblings) -> Self {
        Self { siblings: Arc::clone(siblings), ..self }
    }

    pub fn id(&self) -> &str {
        self.configuration.metadata.id()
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

    pub fn columns(&self) -> &[Column] {
        &self.configuration.columns
    }

    /// Whether this stream made the table, and nobody has written to it since.
    pub fn is_untouched(&self) -> bool {
        self.is_untouched
    }

    pub fn is_append_only(&self) -> bool {
        self.configuration.is_enabled("delta.appendOnly")
    }

    pub fn partition_by(&self) -> &[String] {
        self.configuration.partition_by()
    }

    /// The table's schema in Delta's JSON.
    pub fn schema_json(&self) -> &str {
        self.configuration.metadata.schema_string()
    }

    /// Catches up with the commits that other writers have made.
    pub async fn refresh(&mut self) -> Result<()> {
        self.catch_up(None).await
    }

    /// Like `refresh`, just before a batch is committed. Publishing an append then needs no second look.
    pub async fn refresh_for_batch(&mut self) -> Result<()> {
        let began = Instant::now();
        self.catch_up(self.recent_commits.just_read()).await?;
        self.refreshed_for_batch = Some(began);
        Ok(())
    }

    /// `existing` is a version whose commit is known to be there.
    async fn catch_up(&mut self, existing: Option<u64>) -> Result<()> {
        while let Some(actions) = read_commit(&self.folder, self.version + 1).await? {
            if self.is_reconfigured_by(&actions) {
                return self.reopen().await;
            }
            self.advance(&actions)?;
        }
        // Finding no next commit proves nothing if ours is gone too: the log was then cleaned past our
        // version, or deleted.
        if existing != Some(self.version) && self.folder.head(&commit_name(self.version)).await?.is_none() {
            return self.reopen().await;
        }
        Ok(())
    }

    fn is_reconfigured_by(&self, actions: &[Action]) -> bool {
        actions.iter().any(|action| self.configuration.is_changed_by(action))
    }

    /// Applies the next commit, which must not reconfigure the table.
    fn advance(&mut self, actions: &[Action]) -> Result<()> {
        self.commit_time = commit_time::commit_time(actions);
        self.version += 1;
        self.is_untouched = false;
        let is_ours = is_by_alluvium(actions);
        let tag = self.tag();
        for action in actions {
            match action {
                Action::Txn(txn) => {
                    self.transactions.insert(txn.app_id.clone(), txn.version);
                }
                Action::Add(add) if add.deletion_vector.is_some() => {
                    self.compaction.sparse_files += u64::from(is_sparse(add, tag))
                }
                Action::Add(add) if add.data_change && is_joinable(&add.path, add.size, tag) => {
                    self.compaction.small_files += 1;
                }
                Action::Remove(_) if !is_ours => self.compaction.removed_by_others = Some(Instant::now()),
                Action::Metadata(metadata) => {
                    self.configuration =
                        Arc::new(Configuration::new(self.configuration.protocol.clone(), metadata.clone())?);
                }
                Action::DomainMetadata(domain) if domain.domain == row_tracking::DOMAIN => {
                    self.greatest_row_id =
                        row_tracking::high_water_mark(&domain.configuration).unwrap_or(self.greatest_row_id);
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn reopen(&mut self) -> Result<()> {
        let reopened = Self::open(&self.folder, &self.stream).await?.filter(|table| table.id() == self.id());
        let reopened = reopened.ok_or_else(|| {
            Error::conflict(format!(
                "the table {} was deleted or replaced while the stream ran; {RESTORE_TABLE}",
                self.folder.location
            ))
        })?;
        *self = Self {
            commit_lock: Arc::clone(&self.commit_lock),
            recent_commits: Arc::clone(&self.recent_commits),
            compaction: self.compaction,
            siblings: Arc::clone(&self.siblings),
            ..reopened
        };
        Ok(())
    }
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
