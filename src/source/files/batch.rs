//! A list of files, and what reading them has found. Every input of the `files` source is built on this, and a dry run uses it alone.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use super::change::Change;
use super::overlap::{Samples, refuse_repeated_records};
use super::reading::read_files;
use super::{Predecessor, SourceFolder, VersionReader};
use crate::checkpoint::Ledger;
use crate::definition::{OnChange, without_quoted_data};
use crate::error::{Result, printable};
use crate::format::{Outcome, ReadError};
use crate::record::{Consumed, FileVersion, RecordSample, StreamProgress};
use crate::source::{
    BatchInput, ChunkSender, DecodedChunk, ProcessedSplits, SourceProgress, Split, SplitResult, SplitResults,
};

/// What a batch found a file to be.
#[derive(Clone)]
pub enum FileResult {
    /// `consumed` is known once the file has been read to its end.
    Read {
        consumed: Option<Consumed>,
        change: Change,
        predecessor: Option<Predecessor>,
    },
    /// The file holds what was loaded from it, and no more.
    Touched,
    /// The file holds what was loaded under another name, and no more.
    Renamed(Predecessor),
    Skipped {
        reason: String,
        consumed: Option<Consumed>,
    },
    Failed(String),
    Deferred,
}

impl FileResult {
    pub fn predecessor(&self) -> Option<&Predecessor> {
        match self {
            Self::Read { predecessor, .. } => predecessor.as_ref(),
            Self::Renamed(predecessor) => Some(predecessor),
            Self::Touched | Self::Skipped { .. } | Self::Failed(_) | Self::Deferred => None,
        }
    }

    /// The paths whose rows `on_change: replace` takes out when the file at `path` loads.
    pub fn replaced_paths<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let (renamed, is_rewritten) = match self {
            Self::Read { change, predecessor, .. } => (predecessor.as_ref(), *change == Change::Rewritten),
            _ => (None, false),
        };
        renamed
            .filter(|old| old.is_only_version)
            .map(|old| old.path.as_str())
            .into_iter()
            .chain(is_rewritten.then_some(path))
    }
}

/// Results by the file's place in the batch.
pub type FileResults = BTreeMap<usize, FileResult>;

pub struct FileBatch<'a> {
    pub folder: &'a SourceFolder,
    /// Each file is compared with what this ledger says was loaded.
    pub ledger: Ledger,
    pub files: Vec<FileVersion>,
    splits: Vec<Split>,
    /// What the latest reading of each file found. A worker may still fail the file afterwards.
    found: Mutex<FileResults>,
    samples: Mutex<Samples>,
    /// How many records the files that were read should have, as `row_count` says.
    declared_counts: Mutex<BTreeMap<usize, u64>>,
    /// The copies in the archive that are read in place of files that have left the source, by the files' paths.
    pub archived: HashMap<String, FileVersion>,
    /// The files are those of a dry run.
    is_sample: bool,
}

impl<'a> FileBatch<'a> {
    pub fn new(folder: &'a SourceFolder, ledger: Ledger, files: Vec<FileVersion>) -> Self {
        let split = |file: &FileVersion| Split { name: file.path.clone(), bytes: file.size, first_arrival: None };
        Self {
            splits: files.iter().map(split).collect(),
            found: Mutex::default(),
            samples: Mutex::default(),
            declared_counts: Mutex::default(),
            archived: HashMap::new(),
            is_sample: false,
            folder,
            ledger,
            files,
        }
    }

    pub fn sample(folder: &'a SourceFolder, files: Vec<FileVersion>) -> Self {
        Self { is_sample: true, ..Self::new(folder, Ledger::default(), files) }
    }

    /// Sets the results of the files that need no reading.
    pub fn with_results(self, known: FileResults) -> Self {
        Self { found: Mutex::new(known), ..self }
    }

    /// Adds what reading found to the results of processing.
    pub fn results(&self, processed: &SplitResults) -> FileResults {
        let found = self.found.lock();
        let result = |file: &usize, result: &SplitResult| match result {
            SplitResult::Read(_) | SplitResult::Unread => found.get(file).cloned().unwrap_or(FileResult::Deferred),
            SplitResult::Failed(cause) => FileResult::Failed(self.discreetly(cause)),
            SplitResult::Deferred => FileResult::Deferred,
        };
        processed.iter().map(|(file, processed)| (*file, result(file, processed))).collect()
    }

    fn discreetly(&self, message: &str) -> String {
        if self.folder.is_masked { without_quoted_data(message) } else { message.to_owned() }
    }

    pub(super) fn open(&self, file: usize) -> Result<VersionReader, ReadError> {
        let version = &self.files[file];
        match self.folder.archive.as_ref().zip(self.archived.get(&version.path)) {
            Some((archive, copy)) => VersionReader::open(archive, copy),
            None => self.folder.open(version),
        }
    }

    /// A sample of the records that were decoded from a file.
    pub fn sample_of(&self, file: usize) -> RecordSample {
        self.samples.lock().of_file(file)
    }

    /// The totals of a batch with these results.
    pub fn progress(&self, results: &FileResults) -> SourceProgress {
        let mut progress = SourceProgress { files_examined: results.len() as u64, ..SourceProgress::default() };
        for (&file, result) in results {
            match result {
                FileResult::Read { .. } => {
                    progress.files_read += 1;
                    progress.bytes += self.files[file].size;
                }
                FileResult::Failed(_) => progress.files_failed += 1,
                _ => {}
            }
        }
        progress
    }

    pub(super) fn note(&self, file: usize, result: FileResult) {
        self.found.lock().insert(file, result);
    }

    /// Notes that a file has been read to its end.
    pub(super) fn note_end(&self, file: usize, end: Consumed, outcome: &Outcome) -> Result<(), ReadError> {
        if let Some(declared) = self.folder.declared_count.as_ref().filter(|_| !self.is_sample)
            && let Some(count) = declared.of(&self.files[file].path, outcome, self.folder)?
        {
            self.declared_counts.lock().insert(file, count);
        }
        if let Some(FileResult::Read { consumed, .. }) = self.found.lock().get_mut(&file) {
            *consumed = Some(end);
        }
        Ok(())
    }

    fn warnings_about(&self, result: &FileResult, processed: &SplitResult) -> Vec<String> {
        let mut warnings = if let SplitResult::Read(outcome) = processed {
            outcome.warnings.iter().map(|warning| self.discreetly(warning)).collect()
        } else {
            Vec::new()
        };
        match result {
            FileResult::Failed(cause) => warnings.push(format!("failed: {cause}")),
            FileResult::Skipped { reason, .. } => warnings.push(format!("skipped: {reason}")),
            FileResult::Read { change: Change::Rewritten, .. }
                if self.folder.options.on_change != Some(OnChange::Replace) =>
            {
                warnings.push("was rewritten, and loads again beside its earlier rows; see `on_change`".to_owned());
            }
            _ => {}
        }
        warnings
    }
}

impl BatchInput for FileBatch<'_> {
    fn splits(&self) -> &[Split] {
        &self.splits
    }

    fn splits_fail_alone(&self) -> bool {
        true
    }

    fn known_results(&self) -> SplitResults {
        let result = |found: &FileResult| {
            if let FileResult::Failed(cause) = found { SplitResult::Failed(cause.clone()) } else { SplitResult::Unread }
        };
        self.found.lock().iter().map(|(file, found)| (*file, result(found))).collect()
    }

    fn read(&self, skipped: &SplitResults, out: &mut ChunkSender) {
        *self.samples.lock() = Samples::default();
        read_files(self, skipped, out);
    }

    fn inspect(&self, chunk: DecodedChunk) -> Result<(), ReadError> {
        let version = &self.files[chunk.split];
        if self.folder.refuses_overlap
            && let Some(entry) = self.ledger.get(&version.path)
        {
            let found = self.found.lock().get(&chunk.split).cloned();
            // A renamed file has nothing to do with what its new path held before.
            if let Some(FileResult::Read { change, predecessor: None, .. }) = found {
                refuse_repeated_records(&entry, change, chunk)?;
            }
        }
        let sample = RecordSample::of_chunk(chunk.decoded, version.size);
        self.samples.lock().add(chunk.split, chunk.place, sample);
        Ok(())
    }

    fn incomplete_splits(&self, skipped: &SplitResults) -> Vec<(usize, String)> {
        let Some(declared) = &self.folder.declared_count else { return Vec::new() };
        let mismatch = |(&file, &count): (&usize, &u64)| {
            let earlier = match self.found.lock().get(&file)? {
                FileResult::Read { change: Change::Grown(_), predecessor: Some(old), .. } => old.sample.as_ref()?.count,
                FileResult::Read { change: Change::Grown(_), .. } => {
                    self.ledger.get(&self.files[file].path)?.sample?.count
                }
                _ => 0,
            };
            Some((file, declared.mismatch(count, earlier + self.sample_of(file).count)?))
        };
        self.declared_counts
            .lock()
            .iter()
            .filter(|(file, _)| !skipped.contains_key(file))
            .filter_map(mismatch)
            .collect()
    }

    fn withdrawn(&self, failed: &SplitResults) -> BTreeMap<String, usize> {
        let found = self.found.lock();
        let replacing = found.iter().filter(|(file, _)| self.folder.replaces_files() && !failed.contains_key(file));
        replacing
            .flat_map(|(&file, result)| {
                result.replaced_paths(&self.files[file].path).map(move |path| (path.to_owned(), file))
            })
            .collect()
    }

    fn start_again(&mut self, failed: &SplitResults) {
        *self.found.get_mut() = self.results(failed);
    }

    /// A warning that many files share is given once.
    fn warnings(&self, results: &SplitResults) -> Vec<String> {
        if self.is_sample && self.files.is_empty() {
            return vec![printable(&self.folder.no_match())];
        }
        let mut paths: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (file, result) in self.results(results) {
            // A file that is still growing is tried again, so its failure is not final.
            if self.files[file].is_prefix() && matches!(result, FileResult::Failed(_)) {
                continue;
            }
            for warning in self.warnings_about(&result, &results[&file]) {
                paths.entry(warning).or_default().push(&self.files[file].path);
            }
        }
        let line = |(warning, paths): (String, Vec<&str>)| match paths.len() {
            ..=3 => format!("{}: {warning}", paths.join(", ")),
            count => format!("{} and {} more: {warning}", paths[0], count - 1),
        };
        paths.into_iter().map(|warned| printable(&line(warned))).collect()
    }

    /// On its own, a batch of files is a dry run, which commits nothing.
    fn finish(&mut self, _: ProcessedSplits, _: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        Ok(None)
    }
}

/// Implements the methods of `BatchInput` that an input leaves to its field `batch`.
macro_rules! read_through_batch {
    () => {
        fn splits(&self) -> &[crate::source::Split] {
            self.batch.splits()
        }

        fn splits_fail_alone(&self) -> bool {
            self.batch.splits_fail_alone()
        }

        fn known_results(&self) -> crate::source::SplitResults {
            self.batch.known_results()
        }

        fn read(&self, skipped: &crate::source::SplitResults, out: &mut crate::source::ChunkSender) {
            self.batch.read(skipped, out);
        }

        fn inspect(&self, chunk: crate::source::DecodedChunk) -> Result<(), crate::format::ReadError> {
            self.batch.inspect(chunk)
        }

        fn incomplete_splits(&self, skipped: &crate::source::SplitResults) -> Vec<(usize, String)> {
            self.batch.incomplete_splits(skipped)
        }
    };
}

pub(super) use read_through_batch;
