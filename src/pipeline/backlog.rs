//! The files that wait to be loaded, and which of them make the next batch.

use std::collections::VecDeque;

use super::scan::{Fate, Fates};
use super::{Control, Stream};
use crate::definition::Trigger;
use crate::error::Result;
use crate::record::{FileStatus, FileVersion};

use crate::source::files::FileSource;

const DEFAULT_BYTES_PER_BATCH: u64 = 4 << 30;

pub type Backlog = VecDeque<FileVersion>;

impl Stream {
    pub(super) async fn backlog(&self, source: &FileSource, control: &Control) -> Result<Backlog> {
        let mut files = source.list().await?;
        self.clean_source(source, files.iter());
        let (fingerprint, retries) = (self.definition.fingerprint(), control.retries.lock());
        files.retain(|file| match self.checkpoint.ledger().get(&file.path).filter(|entry| entry.version == *file) {
            None => true,
            Some(entry) if entry.status != FileStatus::Failed => false,
            Some(entry) if entry.failed_under != Some(fingerprint) || retries.contains(&file.path) => true,
            Some(entry) => {
                if entry.batch < self.first_batch {
                    source.warn_once(format!(
                        "{} failed earlier, and is unchanged: {}",
                        file.path,
                        entry.error.as_deref().unwrap_or_default()
                    ));
                }
                false
            }
        });
        Ok(Self::in_order(source, files))
    }

    pub(super) fn in_order(source: &FileSource, mut files: Vec<FileVersion>) -> Backlog {
        files.sort_by(|a, b| (a.modified, &a.path).cmp(&(b.modified, &b.path)));
        if source.options.latest_first || source.options.snapshot {
            files.reverse();
        }
        files.into()
    }

    /// The files, and the fates of those that need no reading.
    pub(super) fn next_files(&self, source: &FileSource, backlog: &mut Backlog) -> (Vec<FileVersion>, Fates) {
        let options = &source.options;
        if options.snapshot {
            return self.next_snapshot(backlog);
        }
        let mut room = options.max_bytes_per_trigger.map_or(DEFAULT_BYTES_PER_BATCH, |size| size.0);
        let fitting = backlog
            .iter()
            .take(options.max_files_per_trigger.unwrap_or(usize::MAX))
            .take_while(|file| room.checked_sub(file.size).map(|left| room = left).is_some());
        let count = if self.definition.trigger == Trigger::Once { backlog.len() } else { fitting.count().max(1) };
        (backlog.drain(..count.min(backlog.len())).collect(), Fates::new())
    }

    /// The newest file alone, or else all those that are older than what the table shows.
    fn next_snapshot(&self, backlog: &mut Backlog) -> (Vec<FileVersion>, Fates) {
        let shown = self.checkpoint.position().and_then(|position| position.snapshot.as_ref());
        let is_older = |file: &FileVersion| {
            shown.is_some_and(|(modified, path)| *path != file.path && (file.modified, &file.path) < (*modified, path))
        };
        if let Some(newest) = backlog.iter().position(|file| !is_older(file)) {
            return (Vec::from_iter(backlog.remove(newest)), Fates::new());
        }
        let fate = |file: &FileVersion| match self.checkpoint.ledger().get(&file.path) {
            Some(entry)
                if entry.status == FileStatus::Loaded
                    && (entry.version.size, entry.version.modified) == (file.size, file.modified) =>
            {
                Fate::Touched
            }
            _ => Fate::Skipped { reason: "is older than the snapshot that the table shows".to_owned(), consumed: None },
        };
        let fates = backlog.iter().map(fate).enumerate().collect();
        (backlog.drain(..).collect(), fates)
    }
}
