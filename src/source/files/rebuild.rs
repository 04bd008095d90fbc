//! Every file of the source, as the input of a rebuild.

use std::collections::HashSet;

use super::batch::{FileBatch, FileResult, read_through_batch};
use super::order::Rank;
use super::{LedgerUpdates, SourceFolder};
use crate::error::{Result, printable};
use crate::record::{Departure, FileEntry, FileStatus, StreamProgress};
use crate::source::{BatchInput, Loaded, ProcessedSplits, SourceContext, SourceProgress, SplitResults, cannot_rebuild};

pub struct AllFiles<'a> {
    batch: FileBatch<'a>,
    number: u64,
    updates: &'a LedgerUpdates,
    /// The paths whose rows the tables hold now. The rebuild must not lose any of them.
    required: HashSet<String>,
}

impl<'a> AllFiles<'a> {
    pub async fn list(
        folder: &'a SourceFolder,
        updates: &'a LedgerUpdates,
        loaded: &Loaded,
        context: SourceContext<'_>,
    ) -> Result<Self> {
        if (folder.refuses_overlap || (folder.keeps_history && folder.options.on_change.is_none()))
            && let Some(entry) = loaded.ledger.entries().find(FileEntry::has_overwritten_delivery)
        {
            return Err(cannot_rebuild(format!(
                "{} has overwritten an earlier delivery, whose rows would be lost; to rebuild from the present files \
                 alone, set `on_change`",
                printable(&entry.version.path)
            )));
        }
        let has_rows = |entry: &FileEntry| match &loaded.progress.snapshot {
            Some((_, shown)) => entry.version.path == *shown,
            None if entry.departure == Some(Departure::Renamed) => false,
            None => entry.status == FileStatus::Loaded || entry.counts.rows_read > 0,
        };
        let required: Vec<String> = loaded.ledger.entries().filter(has_rows).map(|entry| entry.version.path).collect();

        let mut files = folder.list_in_order().await?;
        if !folder.replaces_table {
            let listed: HashSet<&str> = files.iter().map(|file| file.path.as_str()).collect();
            let unlisted: Vec<&String> = required.iter().filter(|path| !listed.contains(path.as_str())).collect();
            require_present(folder, &unlisted).await?;
        } else if let Some((newest, others)) = files.split_first() {
            if let Some(cause) =
                others.iter().find_map(|other| Rank::of(newest).conflict(Rank::of(other), &folder.options))
            {
                return Err(cannot_rebuild(format!("{} {cause}", printable(&newest.path))));
            }
            files.truncate(1);
        }
        let batch = FileBatch::new(folder, context.checkpoint.ledger().clone(), files);
        Ok(Self { batch, number: context.checkpoint.next_batch(), updates, required: required.into_iter().collect() })
    }
}

/// A file that exists but is not listed was left out on purpose, by a new `glob`.
async fn require_present(folder: &SourceFolder, unlisted: &[&String]) -> Result<()> {
    let mut gone = Vec::new();
    for path in unlisted {
        if folder.version_at(path).await?.is_none() {
            gone.push(path);
        }
    }
    let Some(first) = gone.first() else { return Ok(()) };
    Err(cannot_rebuild(format!(
        "{} loaded file(s) are gone from {}, such as {}; put them back",
        gone.len(),
        folder.name(),
        printable(first)
    )))
}

impl BatchInput for AllFiles<'_> {
    read_through_batch!();

    fn warnings(&self, results: &SplitResults) -> Vec<String> {
        self.batch.warnings(results)
    }

    fn finish(&mut self, done: ProcessedSplits, progress: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        let mut results = self.batch.results(done.results);
        for (&file, result) in results.iter().filter(|&(&file, _)| self.required.contains(&self.batch.files[file].path))
        {
            let path = printable(&self.batch.files[file].path);
            match result {
                FileResult::Failed(cause) => {
                    return Err(cannot_rebuild(format!("{path} was loaded, and would now fail: {cause}")));
                }
                FileResult::Deferred => {
                    return Err(cannot_rebuild(format!("{path} is being written; try again when it is whole")));
                }
                _ => {}
            }
        }
        results.retain(|_, result| !matches!(result, FileResult::Deferred));
        let loaded = self.batch.loaded(&results, done, progress)?;
        if !done.has_columns || done.total().rows_read == 0 {
            return Err(cannot_rebuild("the source has no records"));
        }
        let ledger_entries = self.updates.entries(&self.batch, self.number, &results, done.counts);
        Ok(Some(SourceProgress { ledger_entries, is_last: true, ..loaded }))
    }
}
