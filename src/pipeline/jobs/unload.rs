//! Takes loaded files out again, so that the result is that of a stream that never saw them.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::rebuild;
use crate::definition::CleanSource;
use crate::error::{Error, Result, excerpt, printable, suggest};
use crate::pipeline::{BatchResult, Loader, Stream};
use crate::record::{Counts, Departure, FileEntry, FileStatus, StreamProgress};
use crate::run::RunContext;
use crate::source::{BatchInput, ChunkSender, ProcessedSplits, SourceProgress, Split, SplitResults};

/// What `unload` has done.
#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Unloaded {
    /// The files that were taken out, without those that already were.
    pub paths: Vec<String>,
    pub method: UnloadMethod,
    /// Why it took a rebuild.
    pub reason: Option<String>,
    /// What the files had counted for.
    pub removed: Counts,
}

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnloadMethod {
    #[default]
    Delete,
    Rebuild,
}

/// Fills in `report` before it commits, since another process may be the one to publish the batch.
pub async fn run(
    stream: &mut Stream,
    paths: &[String],
    report: &mut Unloaded,
    run: RunContext<'_>,
) -> Result<BatchResult> {
    let loader = &mut stream.loader;
    let batch = loader.checkpoint.next_batch();
    let files = entries_of(loader, paths)?;
    *report = Unloaded { paths: files.iter().map(|file| file.version.path.clone()).collect(), ..Unloaded::default() };
    if files.is_empty() {
        return Ok(BatchResult::Done);
    }
    let mut input = UnloadInput::default();
    files.into_iter().for_each(|file| input.add(file, batch));
    report.removed = input.removed;
    let Some(reason) = obstacle(loader, &input).await? else { return loader.load(&mut input, run).await };

    let cannot = |error: Error| match error.message.split_once("changed: ") {
        Some((_, cause)) if error.is_refusal() => {
            cannot_unload(format!("it takes a rebuild, since {reason}, but {cause}"))
        }
        _ => error,
    };
    rebuild::require_replaceable_sinks(loader).await.map_err(cannot)?;
    rebuild::require_only_own_rows(loader).await.map_err(cannot)?;
    let stays = |other: FileEntry| {
        let may_have_rows =
            other.counts.rows_read > 0 || (loader.definition.is_snapshot() && other.status == FileStatus::Skipped);
        may_have_rows && !input.paths.contains(&other.version.path)
    };
    if !input.has_other_names && !loader.checkpoint.ledger().entries().any(stays) {
        return loader.load(&mut UnloadInput { empties: true, ..input }, run).await;
    }
    tracing::info!("rebuilding, since {reason}");
    (report.method, report.reason) = (UnloadMethod::Rebuild, Some(reason.clone()));
    for entry in &input.entries {
        loader.checkpoint.ledger().enter(entry);
    }
    rebuild::load_all(stream, true, run).await.map_err(cannot)
}

/// Finds the ledger's entries, in the order of their paths, and refuses those that cannot be unloaded.
fn entries_of(loader: &Loader, paths: &[String]) -> Result<Vec<FileEntry>> {
    let definition = &loader.definition;
    let Some(source) = definition.files() else { return Err(cannot_unload("the stream reads no files")) };
    let ledger = loader.checkpoint.ledger();
    let mut files = BTreeMap::new();
    for path in paths {
        let Some(file) = ledger.get(path) else {
            let nearest = suggest(path, ledger.entries().rev().take(10_000).map(|entry| entry.version.path));
            return Err(cannot_unload(format!("`files` does not list `{}`{nearest}", excerpt(path))));
        };
        let path = printable(path);
        if file.departure == Some(Departure::Renamed) {
            return Err(cannot_unload(format!("{path} was renamed; give the name that it has now")));
        }
        let were_cleaned = source.clean_source != CleanSource::Off && !file.earlier.is_empty();
        if definition.refuses_overlap()
            && file.status != FileStatus::Failed
            && (file.has_overwritten_delivery() || were_cleaned)
        {
            return Err(cannot_unload(format!(
                "earlier deliveries had the name {path} too, and their rows would go with it; to take them all out, set `on_change`"
            )));
        }
        if file.status != FileStatus::Unloaded {
            files.insert(path, file);
        }
    }
    Ok(files.into_values().collect())
}

/// Says why the files' rows cannot simply be deleted.
async fn obstacle(loader: &Loader, input: &UnloadInput) -> Result<Option<String>> {
    let definition = &loader.definition;
    if input.paths.is_empty() {
        return Ok(None);
    }
    if let Some((position, sink)) = definition.sinks.iter().enumerate().find(|(_, sink)| sink.only_appends())
        && input.removed.rows_written + input.removed.rows_aggregated > 0
    {
        return Err(cannot_unload("rows cannot be taken back from this sink; take it out to unload from the others")
            .at(sink.field(position)));
    }
    if let Some(table) =
        loader.sinks.tables().filter_map(|sink| sink.table.as_ref()).find(|table| table.is_append_only())
    {
        return Err(cannot_unload(format!("{} is append-only; unset `delta.appendOnly`", table.folder.location)));
    }
    if definition.is_snapshot() {
        let shown = loader.checkpoint.progress().and_then(|progress| progress.snapshot.as_ref());
        let is_shown = shown.is_some_and(|(_, path)| input.paths.contains(path));
        return Ok(is_shown.then(|| "it is the snapshot that the table shows".to_owned()));
    }
    loader.obstacle_to_deleting(&input.paths).await
}

fn cannot_unload(cause: impl std::fmt::Display) -> Error {
    Error::conflict(format!("cannot unload, and nothing was changed: {cause}"))
}

/// A batch without records, which deletes the rows of some files.
#[derive(Default)]
struct UnloadInput {
    /// The files that have given records, in order.
    paths: Vec<String>,
    entries: Vec<FileEntry>,
    removed: Counts,
    /// Whether a file's records were counted under another name, before it was renamed.
    has_other_names: bool,
    /// No other file has given records, so the tables and the state are emptied.
    empties: bool,
}

impl UnloadInput {
    fn add(&mut self, file: FileEntry, batch: u64) {
        // Where a new version of a loaded file has failed, only that version is dismissed.
        if file.status == FileStatus::Failed && file.counts.rows_read > 0 {
            let error = Some(format!(
                "was dismissed, and its earlier rows stay; it had failed: {}",
                file.error.as_deref().unwrap_or_default()
            ));
            self.entries.push(FileEntry { status: FileStatus::Skipped, error, failed_under: None, ..file });
            return;
        }
        let records = file.sample.as_ref().map_or(0, |sample| sample.count);
        if records.max(file.counts.rows_read) > 0 {
            self.paths.push(file.version.path.clone());
        }
        self.has_other_names |= records > file.counts.rows_read;
        self.removed += file.counts;
        self.entries.push(file.unloaded(batch));
    }
}

impl BatchInput for UnloadInput {
    fn splits(&self) -> &[Split] {
        &[]
    }

    fn splits_fail_alone(&self) -> bool {
        true
    }

    fn read(&self, _: &SplitResults, _: &mut ChunkSender) {}

    fn withdrawn(&self, _: &SplitResults) -> BTreeMap<String, usize> {
        self.paths.iter().map(|path| (path.clone(), 0)).collect()
    }

    fn finish(&mut self, _: ProcessedSplits, progress: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        progress.totals.counts.remove(self.removed);
        progress.totals.files = progress.totals.files.saturating_sub(self.paths.len() as u64);
        if self.empties {
            progress.snapshot = None;
        }
        Ok(Some(SourceProgress {
            ledger_entries: std::mem::take(&mut self.entries),
            replaced_splits: self.paths.clone(),
            unloaded_splits: self.paths.clone(),
            empties: self.empties,
            is_last: true,
            ..SourceProgress::default()
        }))
    }
}
