//! The next files of the backlog, as the input of an ordinary batch.

use std::collections::BTreeMap;

use super::batch::{FileBatch, FileResult, FileResults, read_through_batch};

use super::{FileQueue, LedgerUpdates, SourceFolder};
use crate::definition::OnFileError;
use crate::error::{Error, Result, printable};
use crate::record::{FileEntry, FileStatus, StreamProgress};
use crate::run::RunContext;
use crate::source::{BatchInput, ProcessedSplits, SourceContext, SourceProgress, SplitResults};

pub struct FileInput<'a> {
    batch: FileBatch<'a>,
    number: u64,
    queue: &'a mut FileQueue,
    updates: &'a mut LedgerUpdates,
    /// The paths that this batch has dealt with, so that a request to retry one of them is met.
    handled: Vec<String>,
}

impl<'a> FileInput<'a> {
    pub fn new(
        folder: &'a SourceFolder,
        queue: &'a mut FileQueue,
        updates: &'a mut LedgerUpdates,
        context: SourceContext,
    ) -> Self {
        let (mut files, known) = queue.take_batch(context.checkpoint);
        files.iter_mut().for_each(|file| folder.narrow_to_whole_lines(file));
        let batch = FileBatch::new(folder, context.checkpoint.ledger().clone(), files).with_results(known);
        Self { batch, number: context.checkpoint.next_batch(), queue, updates, handled: Vec::new() }
    }

    /// Returns false for a file that is not worth a record: one that has to wait, or that was only touched.
    fn keeps(&mut self, file: usize, result: &FileResult) -> bool {
        let folder = self.batch.folder;
        let version = &self.batch.files[file];
        let must_wait = match result {
            FileResult::Failed(cause) if version.is_prefix() => {
                folder.warn_once(format!(
                    "{} is still being written, and cannot be loaded so far: {cause}",
                    version.path
                ));
                true
            }
            result => matches!(result, FileResult::Deferred),
        };
        if must_wait {
            folder.watched_for(version);
            self.queue.defer(version.clone());
            return false;
        }
        folder.stop_watching(version);
        match (result, self.batch.ledger.get(&version.path)) {
            (FileResult::Touched, Some(entry)) if entry.status != FileStatus::Failed => {
                self.updates.amend(&self.batch.ledger, FileEntry { version: version.clone(), ..entry }, false);
                false
            }
            _ => true,
        }
    }
}

impl BatchInput for FileInput<'_> {
    read_through_batch!();

    fn warnings(&self, results: &SplitResults) -> Vec<String> {
        self.batch.warnings(results)
    }

    fn withdrawn(&self, failed: &SplitResults) -> BTreeMap<String, usize> {
        self.batch.withdrawn(failed)
    }

    fn start_again(&mut self, failed: &SplitResults) {
        self.batch.start_again(failed);
    }

    fn finish(&mut self, done: ProcessedSplits, progress: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        let mut results = self.batch.results(done.results);
        results.retain(|&file, result| self.keeps(file, result));
        if results.is_empty() && !self.queue.owes_record(self.updates, Some(progress)) {
            return Ok(None);
        }
        self.handled = results.keys().map(|&file| self.batch.files[file].path.clone()).collect();

        let mut loaded = self.batch.loaded(&results, done, progress)?;
        loaded.ledger_entries = self.updates.take_amendments();
        loaded.ledger_entries.extend(self.updates.entries(&self.batch, self.number, &results, done.counts));
        loaded.is_last = self.queue.is_exhausted();
        Ok(Some(loaded))
    }

    fn acknowledge(&mut self, has_committed: bool, run: RunContext) {
        let FileBatch { folder, ledger, files, .. } = &self.batch;
        run.control.retries.lock().retain(|path| !self.handled.contains(path));
        folder.clean_loaded(files, ledger, self.updates);
        files.iter().filter_map(|file| ledger.get(&file.path)).for_each(|entry| self.updates.unsampled.note(entry));
        self.queue.end_batch(has_committed, run);
    }
}

impl FileBatch<'_> {
    /// Says what loading these files does to the tables and to `progress`. It fails if a file stops the stream.
    pub fn loaded(
        &self,
        results: &FileResults,
        done: ProcessedSplits,
        progress: &mut StreamProgress,
    ) -> Result<SourceProgress> {
        let options = &self.folder.options;
        let counts = done.total();
        let mut loaded = self.progress(results);
        self.folder.identify_in(progress);
        for (&file, result) in results {
            let version = &self.files[file];
            if let FileResult::Read { .. } = result {
                loaded.delivered_at = loaded.delivered_at.max(Some((version.arrived() * 1e6) as i64));
            }
            match result {
                FileResult::Failed(cause) if options.on_file_error == OnFileError::Fail => {
                    let path = printable(&version.path);
                    return Err(Error::fatal(format!("{path}: {cause}. `on_file_error: fail` stops the stream")));
                }
                FileResult::Read { .. } if self.folder.replaces_table && counts.rows_read > counts.rows_quarantined => {
                    progress.snapshot = Some((version.modified, version.path.clone()));
                    loaded.overwrites = true;
                }
                result if self.folder.replaces_files() => {
                    loaded.replaced_splits.extend(result.replaced_paths(&version.path).map(String::from));
                }
                _ => {}
            }
        }
        Ok(loaded)
    }
}
