//! A temporary store on disk, for state that outgrows the memory budget.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use fjall::config::{CompressionPolicy, PartitioningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions};

use crate::error::{Error, Result};
use crate::resources::Resources;

const PREFIX: &str = "alluvium-state-";
/// The process that owns a store's folder locks this file. The system releases the lock when that process dies.
const OWNER: &str = "owner";
/// A folder without an `OWNER` file is spared for this long, since it may be in the middle of being created. An older
/// one was left by the release that wrote format 2.
const GRACE: Duration = Duration::from_secs(60);

pub struct Disk {
    pub keyspace: Keyspace,
    _database: Database,
    _folder: tempfile::TempDir,
    _lock: File,
}

impl Disk {
    pub fn new(resources: &Resources) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .map_err(failed)?;
        let lock = tempfile::NamedTempFile::new_in(&folder).map_err(failed)?;
        lock.as_file().lock().map_err(failed)?;
        let lock = lock.persist(folder.path().join(OWNER)).map_err(failed)?;

        let cache = (resources.budget() as u64 / 32).clamp(2 << 20, 64 << 20);
        let builder = Database::builder(folder.path()).cache_size(cache).worker_threads(1);
        let database = builder.manual_journal_persist(true).open().map_err(failed)?;
        // Filters and indexes are partitioned, because a whole one would outgrow the cache and be read
        // again for each lookup.
        let options = || {
            KeyspaceCreateOptions::default()
                .filter_block_partitioning_policy(PartitioningPolicy::all(true))
                .index_block_partitioning_policy(PartitioningPolicy::all(true))
                .data_block_compression_policy(CompressionPolicy::disabled())
                .max_memtable_size(cache.min(16 << 20))
        };
        Ok(Self {
            keyspace: database.keyspace("state", options).map_err(failed)?,
            _database: database,
            _folder: folder,
            _lock: lock,
        })
    }

    /// Bulk-loads entries, which must be in ascending order of their keys.
    pub fn ingest<const N: usize>(&self, sorted: impl Iterator<Item = ([u8; N], Vec<u8>)>) -> Result<()> {
        let mut sorted = sorted.peekable();
        if sorted.peek().is_none() {
            return Ok(());
        }
        let mut run = self.keyspace.start_ingestion().map_err(failed)?;
        sorted.try_for_each(|(key, value)| run.write(key, value.as_slice())).map_err(failed)?;
        run.finish().map_err(failed)
    }
}

/// Removes the stores that killed processes have left in the temporary folder.
pub fn remove_abandoned_stores() {
    let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let is_free = |name| File::open(entry.path().join(name)).map(|file| file.try_lock().is_ok());
        let is_old = || {
            entry
                .metadata()
                .and_then(|folder| folder.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > GRACE))
        };
        // The store itself keeps the file `lock` locked while it is open.
        if is_free(OWNER).unwrap_or_else(|_| is_old() && is_free("lock").unwrap_or(true)) {
            // A failure is ignored, because the folder may belong to another user.
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}

pub fn failed(cause: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    Error::transient(format!("cannot keep state in {}: {cause}; make room there, or set TMPDIR", folder.display()))
}

pub fn damaged() -> Error {
    failed("the working copy is damaged")
}
