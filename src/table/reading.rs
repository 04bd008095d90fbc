//! Reads a table's whole log, and retries if some program cleans the log during the read.

use delta_kernel::{DeltaResult, Engine, Snapshot, SnapshotRef};
use deltalake::kernel::{EagerSnapshot, LogicalFileView};
use deltalake::{DeltaTable, DeltaTableError};

use super::Table;
use super::log::last_checkpoint;
use super::log_store::log_store;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Folder;

const TRIES: usize = 5;

/// Loads the table with its list of files, for reading. Returns `None` if the folder holds no table.
pub async fn load(folder: &Folder) -> Result<Option<DeltaTable>> {
    despite_cleanup(folder, None, || load_once(folder, None)).await
}

pub(super) async fn load_once(folder: &Folder, version: Option<u64>) -> Result<Option<DeltaTable>> {
    // The store is asked directly first, because its error tells a missing bucket from a missing table.
    if folder.is_empty("_delta_log").await? {
        return Ok(None);
    }
    let mut table = DeltaTable::new(log_store(folder)?);
    match if let Some(version) = version { table.load_version(version).await } else { table.load().await } {
        Ok(()) => Ok(Some(table)),
        Err(DeltaTableError::NotATable(_)) if version.is_none() => Ok(None),
        // The kernel has no error type for a gap in the log, and its message is a dump of two structs.
        Err(error) if error.to_string().contains("Expected contiguous commit files") => Err(Error::fatal(format!(
            "the log of the table {} lacks a commit; restore it, or load into a new table and checkpoint",
            folder.location
        ))),
        Err(error) if error.to_string().contains("when loading a catalog-managed table") => {
            Err(Error::conflict(format!(
                "the table {} commits through its catalog, and Alluvium does not support the table feature `catalogManaged`; load into another",
                folder.location
            )))
        }
        Err(error) => Err(folder.explain(&error)),
    }
}

/// Runs `read`, and retries failures that log cleanup may have caused. Cleanup deletes only what a checkpoint covers,
/// so it can be the cause only if a checkpoint is new since the read began, or is past the `version` being read.
pub(super) async fn despite_cleanup<T, F: Future<Output = Result<T>>>(
    folder: &Folder,
    version: Option<u64>,
    read: impl Fn() -> F,
) -> Result<T> {
    let mut seen = None;
    for _ in 0..TRIES {
        let error = match read().await {
            Err(error) if matches!(error.kind, ErrorKind::Fatal | ErrorKind::Transient) => error,
            read => return read,
        };
        let checkpoint = last_checkpoint(folder).await?.version;
        if seen.replace(checkpoint) != Some(checkpoint) {
            continue;
        }
        if version.is_some_and(|version| version < checkpoint) {
            break;
        }
        return Err(error);
    }
    Err(Error::transient(format!("the log of {} was cleaned while it was read; try again", folder.location)))
}

impl Table {
    pub(super) async fn files(&self) -> Result<Vec<LogicalFileView>> {
        let read = || async {
            let snapshot = EagerSnapshot::try_new(&*self.log, Some(self.version)).await;
            Ok(Vec::from_iter(snapshot.map_err(|error| self.folder.explain(&error))?.log_data()))
        };
        despite_cleanup(&self.folder, Some(self.version), read).await
    }

    /// Runs `work` on the kernel's snapshot of `version`. This blocks the thread.
    pub(super) async fn with_kernel<T>(
        &self,
        version: u64,
        work: impl Fn(SnapshotRef, &dyn Engine) -> DeltaResult<T>,
    ) -> Result<T> {
        let engine = self.log.engine(None);
        let url = self.folder.url()?;
        let run = || work(Snapshot::builder_for(url.clone()).at_version(version).build(&*engine)?, &*engine);
        let read = || async { tokio::task::block_in_place(run).map_err(|error| self.folder.explain(&error)) };
        despite_cleanup(&self.folder, Some(version), read).await
    }
}
