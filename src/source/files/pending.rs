//! Tells the files that wait to be loaded from those that the ledger already accounts for.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::list::Listing;
use super::reader::may_become_readable;
use super::sampling::SamplingQueue;
use super::{LedgerUpdates, SourceFolder};
use crate::checkpoint::Ledger;
use crate::definition::CleanSource;
use crate::error::Result;
use crate::record::{FileEntry, FileStatus, FileVersion};
use crate::run::Control;
use crate::source::SourceContext;

/// Clones share everything, so that a listing can run on any thread.
#[derive(Clone)]
pub struct PendingFileFilter {
    pub folder: Arc<SourceFolder>,
    pub control: Control,
    ledger: Ledger,
    fingerprint: u64,
    /// A file that failed before this batch failed in an earlier run.
    first_batch: u64,
    /// The failed files that the last whole listing did not find.
    gone: Arc<Mutex<Vec<FileVersion>>>,
    unsampled: SamplingQueue,
    /// The last whole listing found no input.
    matches_nothing: Arc<AtomicBool>,
}

impl PendingFileFilter {
    pub fn new(folder: &Arc<SourceFolder>, updates: &LedgerUpdates, context: SourceContext) -> Self {
        Self {
            folder: Arc::clone(folder),
            control: context.run.control.clone(),
            ledger: context.checkpoint.ledger().clone(),
            fingerprint: updates.fingerprint,
            first_batch: context.checkpoint.next_batch(),
            gone: Arc::default(),
            matches_nothing: Arc::default(),
            unsampled: updates.unsampled.clone(),
        }
    }

    /// Lists the files that wait to be loaded or to be cleaned. On a disk, `within` narrows the listing to some paths.
    pub async fn list(&self, within: Option<BTreeSet<PathBuf>>) -> Result<Listing> {
        let cleans = self.folder.options.clean_source != CleanSource::Off;
        let is_whole = within.is_none();
        let mut failed = if is_whole { self.ledger.failed_versions() } else { Vec::new() };
        let failed_paths: HashSet<String> = failed.iter().map(|file| file.path.clone()).collect();
        let filter = self.clone();
        let is_wanted =
            move |file: &FileVersion| cleans || failed_paths.contains(&file.path) || filter.is_waiting(file);
        let mut listing = self.folder.list(within, is_wanted).await?;
        if is_whole {
            self.matches_nothing.store(listing.matched == 0, Relaxed);
        }
        if !failed.is_empty() {
            let listed: HashSet<&str> = listing.files.iter().map(|file| file.path.as_str()).collect();
            failed.retain(|file| !listed.contains(file.path.as_str()));
            *self.gone.lock() = failed;
            listing.files.retain(|file| cleans || self.is_waiting(file));
        }
        Ok(listing)
    }

    pub fn matches_nothing(&self) -> bool {
        self.matches_nothing.load(Relaxed)
    }

    /// Deals with all that a listing found but the files to load, and gives those.
    pub fn waiting_among(&self, mut listed: Vec<FileVersion>, updates: &mut LedgerUpdates) -> Vec<FileVersion> {
        for file in std::mem::take(&mut *self.gone.lock()) {
            updates.clear_failure(&self.ledger, &file);
        }
        self.folder.clean_loaded(&listed, &self.ledger, updates);
        listed.retain(|file| self.is_waiting(file));
        listed
    }

    fn is_waiting(&self, file: &FileVersion) -> bool {
        match self.ledger.get(&file.path).filter(|entry| entry.version == *file) {
            None => true,
            Some(entry) if entry.status == FileStatus::Failed => self.is_due_another_try(entry),
            Some(entry) if entry.status == FileStatus::Unloaded => self.control.retries.lock().contains(&file.path),
            Some(entry) => {
                self.unsampled.note(entry);
                false
            }
        }
    }

    fn is_due_another_try(&self, entry: FileEntry) -> bool {
        let path = &entry.version.path;
        if entry.failed_under != Some(self.fingerprint) || self.control.retries.lock().contains(path) {
            return true;
        }
        if entry.batch >= self.first_batch {
            return false;
        }
        let cause = entry.error.as_deref().unwrap_or_default();
        if may_become_readable(cause) {
            return true;
        }
        self.folder.warn_once(format!("{path} failed earlier, and is unchanged: {cause}"));
        false
    }
}
