//! Applies the last record to every table and folder, and tidies up after it.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};

use super::Stream;
use super::dispatch::receipts;
use super::failpoint::{Step, crash_if_asked};

use crate::error::{Error, Result};
use crate::record::{Intent, TableWrite};
use crate::storage::{Folder, Location};
use crate::table::{Publication, Table};
use crate::telemetry::best_effort;

impl Stream {
    /// `is_recovering` means that the record may be old, or another process's.
    pub(super) async fn publish(&mut self, is_recovering: bool) -> Result<()> {
        let Some(record) = self.checkpoint.last() else { return Ok(()) };
        let (batch, position) = (record.summary.batch, &record.position);
        for write in &record.writes {
            let mut open =
                self.places.destinations.iter_mut().flatten().filter_map(|destination| destination.table.as_mut());
            let mut former = None;
            let table = match open.find(|table| table.id() == write.table_id) {
                Some(table) => table,
                // The definition has dropped this sink since. If the table is gone too, nothing is owed to it.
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
            if is_recovering {
                require_files(&table.folder, write, batch).await?;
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

    /// None of it can fail a batch.
    pub(super) async fn tidy(&mut self) {
        best_effort("compact the checkpoint", self.checkpoint.compact().await);
        best_effort("remove outdated state", self.sweep().await);
    }

    /// Removes what settled batches wrote to the checkpoint and the last record does not need.
    async fn sweep(&self) -> Result<()> {
        let Some(record) = self.checkpoint.last() else { return Ok(()) };
        let needed: HashSet<&str> =
            record.position.state.values().flat_map(|chain| &chain.files).map(|file| file.path.as_str()).collect();
        let has_staged = record.writes.iter().any(|write| matches!(write.intent, Intent::Replace { .. }))
            || record.dispatches.iter().any(|dispatch| !dispatch.files.is_empty());
        for (subfolder, _) in [("state", !record.position.state.is_empty()), ("staged", has_staged)]
            .iter()
            .filter(|(_, is_used)| *is_used)
        {
            for name in self.places.checkpoint.names(subfolder).await? {
                let is_settled = name
                    .split('-')
                    .next()
                    .and_then(|batch| batch.parse().ok())
                    .is_some_and(|batch: u64| batch <= record.summary.batch);
                let path = format!("{subfolder}/{name}");
                if is_settled && !needed.contains(path.as_str()) && !path.starts_with(&receipts(record.summary.batch)) {
                    self.places.checkpoint.delete(&path).await?;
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
                "batch {batch} is committed, but its file {}/{path} is gone; restore it, or rebuild into a new table",
                table.location
            ))
        })
    };
    let paths: Vec<String> = write.files.iter().map(|file| file.path.clone()).collect();
    futures::stream::iter(paths).map(require).buffer_unordered(16).try_collect().await
}
