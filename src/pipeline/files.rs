//! A batch of files.

use tokio::task::block_in_place;

use super::backlog::Backlog;
use super::commit::Intake;
use super::control::RunContext;
use super::feed::Feed;
use super::process::{Job, Processed};
use super::scan::{Fate, Fates};
use super::{Outcome, Stream};
use crate::definition::CleanSource;
use crate::error::Result;
use crate::record::Departure;
use crate::record::{FileEntry, FileStatus, FileVersion};
use crate::source::files::SourceFolder;

impl Stream {
    /// Runs the next batch of the backlog. Files that cannot be read yet go to `deferred`.
    pub(super) async fn load_files(
        &mut self,
        source: &SourceFolder,
        backlog: &mut Backlog,
        deferred: &mut Vec<FileVersion>,
        owner: RunContext<'_>,
    ) -> Result<Outcome> {
        let moment = self.moment();
        let (mut files, settled) = self.next_files(source, backlog);
        files.iter_mut().for_each(|file| source.narrow_to_whole_lines(file));
        let job = Job { feed: Feed::Files(source, &files), settled, moment, sample: None, owner };
        let mut processed = block_in_place(|| self.process(job))?;
        self.set_aside(source, &files, &mut processed.fates, deferred);
        let mut outcome = Outcome::Idle;
        if !processed.fates.is_empty() || (self.owes_record() && backlog.is_empty()) {
            let intake = self.intake(&files, &processed);
            let is_last = backlog.is_empty() && deferred.is_empty() && owner.ends;
            outcome = self.conclude(intake, &mut processed, moment, is_last, owner).await?;
        }
        if outcome != Outcome::Lost {
            owner.control.retries.lock().retain(|path| !processed.fates.keys().any(|&file| files[file].path == *path));
            self.clean_source(source, files.iter());
            files
                .iter()
                .filter_map(|file| self.checkpoint.ledger().get(&file.path))
                .for_each(|entry| self.unsampled.note(entry));
        }
        Ok(outcome)
    }

    pub(super) fn intake<'a>(&self, files: &'a [FileVersion], processed: &Processed) -> Intake<'a> {
        let read = processed.fates.iter().filter(|(_, fate)| matches!(fate, Fate::Read { .. }));
        let bytes = read.map(|(file, _)| files[*file].size).sum();
        Intake { files, entries: self.entries(files, processed), bytes, ..Intake::default() }
    }

    /// Whether there is something to record even with nothing to load, such as that the source has moved.
    pub(super) fn owes_record(&self) -> bool {
        self.amendments.is_record_due
            || self.checkpoint.progress().is_some_and(|position| position.source != self.source.name())
    }

    /// Leaves only the fates that are worth a record.
    fn set_aside(
        &mut self,
        source: &SourceFolder,
        files: &[FileVersion],
        fates: &mut Fates,
        deferred: &mut Vec<FileVersion>,
    ) {
        fates.retain(|&file, fate| {
            let version = &files[file];
            if let (Fate::Failed(cause), true) = (&fate, version.is_prefix()) {
                source.warn_once(format!(
                    "{} is still being written, and cannot be loaded so far: {cause}",
                    version.path
                ));
                *fate = Fate::Deferred;
            }
            if matches!(fate, Fate::Deferred) {
                source.watched_for(version);
                deferred.push(version.clone());
                return false;
            }
            source.stop_watching(version);
            let touched = matches!(fate, Fate::Touched).then(|| self.known_entry(version));
            let Some(entry) = touched.filter(|entry| entry.status != FileStatus::Failed) else { return true };
            self.amend(FileEntry { version: version.clone(), ..entry }, false);
            false
        });
    }

    /// Only while every sink has all that the ledger says.
    pub(super) fn clean_source<'a>(&mut self, source: &SourceFolder, present: impl Iterator<Item = &'a FileVersion>) {
        if source.options.clean_source == CleanSource::Off {
            return;
        }
        for version in present.filter(|version| !version.is_prefix()) {
            let known = self.checkpoint.ledger().get(&version.path);
            let Some(entry) = known.filter(|entry| entry.version == *version && entry.status == FileStatus::Loaded)
            else {
                continue;
            };
            let is_removed = block_in_place(|| source.clean(&entry)).unwrap_or_else(|error| {
                source.warn_once(format!("`clean_source` cannot remove {}: {error}", version.path));
                false
            });
            // The entry was committed as if the removal would succeed.
            let departure = is_removed.then_some(Departure::Cleaned);
            if entry.departure != departure {
                self.amend(FileEntry { departure, ..entry }, true);
            }
        }
    }
}
