//! Every file of the source, as the input of a rebuild.

use std::collections::{HashMap, HashSet};

use super::batch::{FileBatch, FileResult, read_through_batch};
use super::order::{Rank, sort_for_loading};
use super::{LedgerUpdates, SourceFolder, archive};
use crate::definition::CleanSource;
use crate::error::{Result, printable};
use crate::record::{Departure, FileEntry, FileStatus, FileVersion, StreamProgress};
use crate::source::{BatchInput, Loaded, ProcessedSplits, SourceContext, SourceProgress, SplitResults, cannot_rebuild};

pub struct AllFiles<'a> {
    batch: FileBatch<'a>,
    number: u64,
    updates: &'a LedgerUpdates,
    /// The paths whose rows the tables hold now. The rebuild must not lose any of them.
    required: HashSet<String>,
    /// If the rebuild has to keep all rows, this says for each path how many of its records may stay out of the tables.
    allowed_losses: HashMap<String, u64>,
}

impl<'a> AllFiles<'a> {
    pub async fn list(
        folder: &'a SourceFolder,
        updates: &'a LedgerUpdates,
        loaded: &Loaded,
        context: SourceContext<'_>,
    ) -> Result<Self> {
        refuse_lost_deliveries(folder, loaded)?;
        let required = entries_with_rows(loaded);
        let paths: HashSet<String> = required.iter().map(|entry| entry.version.path.clone()).collect();

        // The new ledger starts with the files that were unloaded, so that they stay out.
        let ledger = context.checkpoint.ledger().clone();
        loaded
            .ledger
            .entries()
            .filter(|entry| entry.status == FileStatus::Unloaded)
            .for_each(|entry| ledger.enter(&entry));
        let mut files = Vec::new();
        for file in folder.list_in_order().await? {
            if !ledger.get(&file.path).map_or(Ok(false), |unloaded| is_unchanged(folder, &file, &unloaded))? {
                files.push(file);
            }
        }
        let unmarked = folder.hold_unmarked(&mut files).await?;
        files.extend(unmarked.into_iter().filter(|file| paths.contains(&file.path)));

        let archived = find_required(folder, &required, &files, loaded.keeps_all_rows).await?;
        files.extend(archived.keys().filter_map(|path| Some(loaded.ledger.get(path)?.version)));
        sort_for_loading(&mut files, folder);
        if folder.replaces_table
            && let Some((newest, others)) = files.split_first()
        {
            if let Some(cause) =
                others.iter().find_map(|other| Rank::of(newest).conflict(Rank::of(other), &folder.options))
            {
                return Err(cannot_rebuild(format!("{} {cause}", printable(&newest.path))));
            }
            files.truncate(1);
        }
        let allowed_loss = |file: &FileVersion| {
            let FileEntry { version, counts, sample, .. } = loaded.ledger.get(&file.path)?;
            // A file that was renamed has some of its records counted under its old name.
            (version == *file && counts.rows_read >= sample?.count)
                .then(|| (version.path, counts.rows_filtered + counts.rows_quarantined + counts.rows_duplicate))
        };
        let allowed_losses = files.iter().filter(|_| loaded.keeps_all_rows).filter_map(allowed_loss).collect();
        let mut batch = FileBatch::new(folder, ledger, files);
        batch.archived = archived;
        Ok(Self { batch, number: context.checkpoint.next_batch(), updates, required: paths, allowed_losses })
    }
}

fn is_unchanged(folder: &SourceFolder, file: &FileVersion, entry: &FileEntry) -> Result<bool> {
    match entry.consumed {
        _ if entry.version == *file => Ok(true),
        Some(read) if read.content.bytes == file.size => archive::starts_with(&folder.folder, file, read.content),
        _ => Ok(false),
    }
}

/// A path gives only its last delivery. Unless `on_change` says that this is meant, the earlier ones must not be lost.
fn refuse_lost_deliveries(folder: &SourceFolder, loaded: &Loaded) -> Result<()> {
    let is_unset = folder.options.on_change.is_none();
    let were_cleaned = |entry: &FileEntry| folder.options.clean_source != CleanSource::Off && !entry.earlier.is_empty();
    let counts_overwritten = loaded.keeps_all_rows || folder.refuses_overlap || (folder.keeps_history && is_unset);
    let is_lost = |entry: &FileEntry| {
        (counts_overwritten && entry.has_overwritten_delivery())
            || ((is_unset || loaded.keeps_all_rows) && were_cleaned(entry))
    };
    let Some(entry) = loaded.ledger.entries().find(is_lost) else { return Ok(()) };
    let remedy = if loaded.keeps_all_rows { "" } else { "; to rebuild from the present files alone, set `on_change`" };
    let path = printable(&entry.version.path);
    Err(cannot_rebuild(format!("{path} has overwritten an earlier delivery, whose rows would be lost{remedy}")))
}

/// The entries of the files whose rows the tables are to keep.
fn entries_with_rows(loaded: &Loaded) -> Vec<FileEntry> {
    let has_rows = |entry: &FileEntry| {
        let was_renamed = entry.departure == Some(Departure::Renamed);
        !was_renamed && (entry.status == FileStatus::Loaded || entry.counts.rows_read > 0)
    };
    let entries = loaded.ledger.entries().filter(has_rows);
    match &loaded.progress.snapshot {
        // If the snapshot that is shown has been unloaded, the one before it takes its place.
        Some((_, shown)) => Vec::from_iter(entries.max_by_key(|entry| (entry.version.path == *shown, entry.batch))),
        None => entries.collect(),
    }
}

/// Makes sure that every required file can be had, and returns the archived copies of those that have left the source.
async fn find_required(
    folder: &SourceFolder,
    required: &[FileEntry],
    listed: &[FileVersion],
    keeps_all_rows: bool,
) -> Result<HashMap<String, FileVersion>> {
    let listed: HashMap<&str, &FileVersion> = listed.iter().map(|file| (file.path.as_str(), file)).collect();
    let mut gone = Vec::new();
    for entry in required {
        let path = &entry.version.path;
        let lacks_rows = match (listed.get(path.as_str()), entry.consumed) {
            (Some(&file), Some(loaded)) => {
                let may_differ = *file != entry.version || entry.status != FileStatus::Loaded;
                let must_not_differ = keeps_all_rows && !folder.replaces_files();
                must_not_differ && may_differ && !archive::starts_with(&folder.folder, file, loaded.content)?
            }
            (Some(_), None) => false,
            // A file that exists but is not listed was left out on purpose, by a new `glob` or `modified_after`.
            (None, _) if folder.version_at(path).await?.is_some() => keeps_all_rows,
            (None, _) => {
                gone.push(entry);
                false
            }
        };
        if lacks_rows {
            return Err(cannot_rebuild(format!(
                "{} would no longer give the rows that were loaded from it",
                printable(path)
            )));
        }
    }
    let mut archived = match &folder.archive {
        Some(archive) => archive::find(archive, &gone, folder.allowlist.as_deref()).await?,
        None => HashMap::new(),
    };
    gone.retain(|entry| !archived.contains_key(&entry.version.path) && (keeps_all_rows || !folder.replaces_table));
    if let Some(first) = gone.first() {
        let archive = folder.archive.as_ref().map(|archive| format!(" and {}", archive.location)).unwrap_or_default();
        return Err(cannot_rebuild(format!(
            "{} loaded file(s) are gone from {}{archive}, such as {}; put them back",
            gone.len(),
            folder.name(),
            printable(&first.version.path)
        )));
    }
    if !keeps_all_rows {
        archived.retain(|path, _| folder.scope.takes(path.as_ref()));
    }
    Ok(archived)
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
        for (&file, counts) in done.counts {
            let path = &self.batch.files[file].path;
            if self.allowed_losses.get(path).is_some_and(|&most| counts.rows_filtered + counts.rows_quarantined > most)
            {
                return Err(cannot_rebuild(format!(
                    "{} would now give fewer rows than were loaded from it; if that is meant, run `rebuild` first",
                    printable(path)
                )));
            }
        }
        results.retain(|_, result| !matches!(result, FileResult::Deferred));
        let loaded = self.batch.loaded(&results, done, progress)?;
        if !done.has_columns || done.total().rows_read == 0 {
            return Err(cannot_rebuild("the source has no records"));
        }
        let mut ledger_entries = Vec::from_iter(self.batch.ledger.entries());
        ledger_entries.extend(self.updates.entries(&self.batch, self.number, &results, done.counts));
        Ok(Some(SourceProgress { ledger_entries, is_last: true, ..loaded }))
    }
}
