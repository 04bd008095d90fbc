//! The files that wait to be loaded, and which of them make the next batch.

use std::collections::HashSet;
use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::sampling::Unsampled;
use super::scan::{Fate, Fates};
use super::{Control, Stream};
use crate::checkpoint::Ledger;
use crate::definition::FilesSource;
use crate::definition::{CleanSource, Trigger};
use crate::error::Result;
use crate::record::{FileEntry, FileStatus, FileVersion};
use crate::source::files::INACCESSIBLE;
use crate::source::files::Rank;
use crate::source::files::{Listing, SourceFolder};

const DEFAULT_BYTES_PER_BATCH: u64 = 4 << 30;
const DEFAULT_FILES_PER_BATCH: usize = 20_000;

pub type Backlog = VecDeque<FileVersion>;

/// Tells the files that need something done from the rest, on any thread.
#[derive(Clone)]
pub struct Sifter {
    pub source: Arc<SourceFolder>,
    pub control: Control,
    ledger: Ledger,
    fingerprint: u64,
    first_batch: u64,
    /// The failed files that the last whole listing did not find.
    gone: Arc<Mutex<Vec<FileVersion>>>,
    unsampled: Unsampled,
}

impl Sifter {
    /// Those that wait to be loaded, or for `clean_source`.
    pub async fn list(&self, within: Option<BTreeSet<PathBuf>>) -> Result<Listing> {
        let sifter = self.clone();
        let cleans = self.source.options.clean_source != CleanSource::Off;
        let mut failed = if within.is_none() { self.ledger.failed_versions() } else { Vec::new() };
        let paths: HashSet<String> = failed.iter().map(|file| file.path.clone()).collect();
        let mut listing = self
            .source
            .list(within, move |file| cleans || paths.contains(&file.path) || sifter.is_waiting(file))
            .await?;
        if !failed.is_empty() {
            let listed: HashSet<&str> = listing.files.iter().map(|file| file.path.as_str()).collect();
            failed.retain(|file| !listed.contains(file.path.as_str()));
            *self.gone.lock() = failed;
            listing.files.retain(|file| cleans || self.is_waiting(file));
        }
        Ok(listing)
    }

    fn is_waiting(&self, file: &FileVersion) -> bool {
        match self.ledger.get(&file.path).filter(|entry| entry.version == *file) {
            None => true,
            Some(entry) if entry.status != FileStatus::Failed => {
                self.unsampled.note(entry);
                false
            }
            Some(entry) if entry.failed_under != Some(self.fingerprint) => true,
            Some(_) if self.control.retries.lock().contains(&file.path) => true,
            Some(FileEntry { batch, error: Some(cause), .. })
                if batch < self.first_batch && cause.starts_with(INACCESSIBLE) =>
            {
                true
            }
            Some(FileEntry { batch, error, .. }) => {
                if batch < self.first_batch {
                    let cause = error.unwrap_or_default();
                    self.source.warn_once(format!("{} failed earlier, and is unchanged: {cause}", file.path));
                }
                false
            }
        }
    }
}

impl Stream {
    pub(super) fn sifter(&self, source: &Arc<SourceFolder>, control: &Control) -> Sifter {
        Sifter {
            source: Arc::clone(source),
            control: control.clone(),
            ledger: self.checkpoint.ledger().clone(),
            fingerprint: self.definition.fingerprint(),
            first_batch: self.first_batch,
            gone: Arc::default(),
            unsampled: self.unsampled.clone(),
        }
    }

    pub(super) fn backlog(&mut self, sifter: &Sifter, mut listed: Vec<FileVersion>) -> Backlog {
        let gone = std::mem::take(&mut *sifter.gone.lock());
        gone.iter().for_each(|file| self.clear_failure(file));
        self.clean_source(&sifter.source, listed.iter());
        listed.retain(|file| sifter.is_waiting(file));
        Self::in_order(&sifter.source, listed)
    }

    pub(super) fn in_order(source: &SourceFolder, mut files: Vec<FileVersion>) -> Backlog {
        files.sort_by(|a, b| Rank::of(a).compare(Rank::of(b), &source.options));
        if source.options.latest_first || source.options.snapshot {
            files.reverse();
        }
        files.into()
    }

    /// The files, and the fates of those that need no reading.
    pub(super) fn next_files(&self, source: &SourceFolder, backlog: &mut Backlog) -> (Vec<FileVersion>, Fates) {
        let options = &source.options;
        if options.snapshot {
            return self.next_snapshot(options, backlog);
        }
        let mut room = options.max_bytes_per_trigger.map_or(DEFAULT_BYTES_PER_BATCH, |size| size.0);
        let fitting = backlog
            .iter()
            .take(options.max_files_per_trigger.unwrap_or(DEFAULT_FILES_PER_BATCH))
            .take_while(|file| room.checked_sub(file.size).map(|left| room = left).is_some());
        let count = if self.definition.trigger == Trigger::Once { backlog.len() } else { fitting.count().max(1) };
        (backlog.drain(..count.min(backlog.len())).collect(), Fates::new())
    }

    /// The newest file alone, or else all those that are older than what the table shows.
    fn next_snapshot(&self, options: &FilesSource, backlog: &mut Backlog) -> (Vec<FileVersion>, Fates) {
        let shown = self.checkpoint.progress().and_then(|position| position.snapshot.as_ref());
        let shown = shown.map(|(modified, path)| Rank(*modified, path));
        let is_older = |file: &FileVersion| {
            shown.is_some_and(|shown| shown.1 != file.path && Rank::of(file).compare(shown, options).is_lt())
        };
        if let Some(newest) = backlog.iter().position(|file| !is_older(file)).and_then(|at| backlog.remove(at)) {
            let mut others = shown.into_iter().chain(backlog.iter().map(Rank::of));
            let conflict = others.find_map(|other| Rank::of(&newest).conflict(other, options));
            return (vec![newest], conflict.map(|cause| (0, Fate::Failed(cause))).into_iter().collect());
        }
        let fate = |file: &FileVersion| match self.checkpoint.ledger().get(&file.path) {
            Some(entry)
                if entry.status == FileStatus::Loaded
                    && (entry.version.size, entry.version.modified) == (file.size, file.modified) =>
            {
                Fate::Touched
            }
            _ if let Some(cause) = shown.and_then(|shown| Rank::of(file).conflict(shown, options)) => {
                Fate::Failed(cause)
            }
            _ => Fate::Skipped { reason: "is older than the snapshot that the table shows".to_owned(), consumed: None },
        };
        let fates = backlog.iter().map(fate).enumerate().collect();
        (backlog.drain(..).collect(), fates)
    }
}
