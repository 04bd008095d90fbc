//! The files that a Spark job has loaded, as an input that enters them in the ledger and gives no rows.

use std::collections::HashMap;
use std::path::Path;

use super::batch::{FileBatch, FileResult, read_through_batch};
use super::change::Change;
use super::{LedgerUpdates, SourceFolder};
use crate::error::{Error, Result, printable};
use crate::record::{FileVersion, StreamProgress};
use crate::source::{BatchInput, Handling, ProcessedSplits, SourceContext, SourceProgress};
use crate::spark::LoggedFile;
use crate::storage::Location;

pub struct AdoptedFiles<'a> {
    batch: FileBatch<'a>,
    number: u64,
    updates: &'a LedgerUpdates,
}

impl<'a> AdoptedFiles<'a> {
    pub async fn list(
        folder: &'a SourceFolder,
        updates: &'a LedgerUpdates,
        logged: &[LoggedFile],
        context: SourceContext<'_>,
    ) -> Result<Self> {
        let batch = FileBatch::new(folder, context.checkpoint.ledger().clone(), versions_of(logged, folder).await?);
        Ok(Self { batch, number: context.checkpoint.next_batch(), updates })
    }
}

impl BatchInput for AdoptedFiles<'_> {
    read_through_batch!();

    /// The files are read once for their hashes, so that a file that is later touched or grown is recognised as such.
    fn handling(&self) -> Handling {
        Handling::Skim
    }

    fn finish(&mut self, done: ProcessedSplits, progress: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        let mut skimmed = self.batch.results(done.results);
        let as_loaded = |file| {
            let consumed = match skimmed.remove(&file) {
                Some(FileResult::Read { consumed, .. } | FileResult::Skipped { consumed, .. }) => consumed,
                _ => None,
            };
            (file, FileResult::Read { consumed, change: Change::New, predecessor: None })
        };
        let results = (0..self.batch.files.len()).map(as_loaded).collect();
        let mut ledger_entries = self.updates.entries(&self.batch, self.number, &results, done.counts);
        // No record was decoded, so the stream samples these files later.
        ledger_entries.iter_mut().for_each(|entry| entry.sample = None);
        self.batch.folder.identify_in(progress);
        Ok(Some(SourceProgress { ledger_entries, bytes: 0, is_last: true, ..self.batch.progress(&results) }))
    }
}

/// Returns a version for each file in Spark's log. A file that is gone gets one too, so that `rebuild` knows that its
/// rows cannot be loaded again.
async fn versions_of(logged: &[LoggedFile], source: &SourceFolder) -> Result<Vec<FileVersion>> {
    let listed = source.list(None, |_| true).await?.files.into_iter();
    let mut listed: HashMap<String, FileVersion> = listed.map(|file| (file.path.clone(), file)).collect();
    let locations: Vec<String> = logged.iter().map(LoggedFile::location).collect();
    let below = |root: &Path, location: &str| Some(Path::new(location).strip_prefix(root).ok()?.to_str()?.to_owned());
    let roots = locations.first().into_iter().flat_map(|first| Path::new(first).ancestors().skip(1));
    let mut roots = roots.filter(|root| locations.iter().all(|location| Path::new(location).starts_with(root)));
    let root = if source.options.moved {
        let found = |root: &Path| {
            locations.iter().filter_map(|at| below(root, at)).filter(|path| listed.contains_key(path)).count()
        };
        roots
            .map(|root| (found(root), root))
            .filter(|(found, _)| *found > 0)
            .max_by_key(|(found, _)| *found)
            .map(|(_, root)| root)
    } else {
        roots.find(|root| Location::parse(&root.to_string_lossy()).is_ok_and(|root| root == source.folder.location))
    };
    let root = root.ok_or_else(|| {
        Error::conflict(format!(
            "the Spark job reads another source: {} is not in {}. If its files have moved there, set `moved: true`",
            printable(locations.first().map_or("its first file", String::as_str)),
            source.folder.location
        ))
    })?;
    let mut files = Vec::new();
    let mut changed = Vec::new();
    for (file, path) in logged.iter().zip(&locations).filter_map(|(file, at)| Some((file, below(root, at)?))) {
        let read_at = file.timestamp.unwrap_or(0).saturating_mul(1_000_000);
        let version =
            listed.remove(&path).unwrap_or(FileVersion { path, size: 0, modified: read_at, tag: String::new() });
        if version.modified / 1_000_000 > read_at / 1_000_000 {
            changed.push(version.path.clone());
        }
        files.push(version);
    }
    if let Some(first) = changed.first() {
        let count = changed.len();
        let first = printable(first);
        tracing::warn!("{count} file(s) were modified after Spark read them, such as {first}; they count as loaded");
    }
    // The log may name a file twice, because Spark reads a file again once it is older than `maxFileAge`.
    files.sort_by(|a, b| a.path.cmp(&b.path).then(b.tag.cmp(&a.tag)));
    files.dedup_by(|later, first| later.path == first.path);
    Ok(files)
}
