//! Applies the last record to every table and folder.

use futures::{StreamExt, TryStreamExt};

use super::Stream;
use super::failpoint::{Step, crash_if_asked};

use crate::error::{Error, Result};
use crate::record::TableWrite;
use crate::safeguard::Safeguard;
use crate::storage::{Folder, Location};
use crate::table::{Publication, Table};

impl Stream {
    /// `is_recovering` means that the record may be old, or another process's.
    pub(super) async fn publish(&mut self, is_recovering: bool) -> Result<()> {
        let Some(record) = self.checkpoint.last() else { return Ok(()) };
        let batch = record.summary.batch;
        let position = &record.progress;
        for write in &record.writes {
            let mut open =
                self.places.destinations.iter_mut().flatten().filter_map(|destination| destination.table.as_mut());
            let mut former = None;
            let table = match open.find(|table| table.id() == write.table_id) {
                Some(table) => table,
                // The definition has dropped this sink since. If the table is gone too, nothing is owed to it.
                None if !Safeguard::PublishAsRecorded.holds() => continue,
                None => {
                    for mark in position.tables.iter().filter(|mark| mark.id == write.table_id) {
                        let folder =
                            self.context.storage.folder(Location::parse(&mark.location)?, mark.storage.as_deref())?;
                        former = Table::open(&folder, &position.name).await?.filter(|table| table.id() == mark.id);
                    }
                    let Some(table) = &mut former else { continue };
                    table
                }
            };
            if is_recovering && table.batch() >= Some(batch) {
                continue;
            }
            if is_recovering
                && Safeguard::RequireFiles.holds()
                && let Err(error) = require_files(&table.folder, write, batch).await
            {
                // Another process may have published them, and compacted them away.
                table.refresh().await?;
                if table.batch() < Some(batch) {
                    return Err(error);
                }
            }
            table
                .publish(&Publication {
                    write,
                    batch,
                    checkpoint_id: position.checkpoint_id,
                    checkpoint: &self.places.checkpoint,
                })
                .await?;
            crash_if_asked(Step::PublishedFirst, batch);
        }
        for moves in &record.moves {
            let folder = self.context.storage.folder(Location::parse(&moves.location)?, moves.storage.as_deref())?;
            for (hidden, visible) in &moves.names {
                // One that is gone was moved before, and a reader may have taken it away since.
                if folder.rename(hidden, visible).await? {
                    crash_if_asked(Step::PublishedFirst, batch);
                }
            }
        }
        Ok(())
    }
}

async fn require_files(table: &Folder, write: &TableWrite, batch: u64) -> Result<()> {
    let require = |path: String| async move {
        table.head(&path).await?.map(drop).ok_or_else(|| {
            Error::fatal(format!(
                "batch {batch} is committed, but its file {}/{path} is gone; restore it, or load into a new table and \
                 checkpoint",
                table.location
            ))
        })
    };
    let paths: Vec<String> = write.files.iter().map(|file| file.path.clone()).collect();
    futures::stream::iter(paths).map(require).buffer_unordered(16).try_collect().await
}
