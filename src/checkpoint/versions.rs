//! What a ledger entry remembers of the versions that were loaded under its path.

use crate::record::{Consumed, Content, Counts, Departure, EarlierVersion, FileEntry, FileStatus, RecordSample};

const EARLIER_VERSIONS: usize = 3;

impl FileEntry {
    /// Returns the loaded versions whose content is known, newest first.
    pub fn versions(&self) -> impl Iterator<Item = (&Consumed, Option<&RecordSample>)> {
        let earlier = self.earlier.iter().rev().map(|version| (&version.consumed, &version.sample));
        let all = [(&self.consumed, &self.sample)].into_iter().chain(earlier);
        let loaded = all.filter(|_| self.status != FileStatus::Unloaded);
        loaded.filter_map(|(consumed, sample)| Some((consumed.as_ref()?, sample.as_ref())))
    }

    /// Returns the entry of a file that is taken out. It keeps the content, so that the same bytes stay out when they
    /// are touched or sent again.
    pub fn unloaded(self, batch: u64) -> Self {
        let (error, failed_under, sample, earlier, departure) = Default::default();
        let (status, counts) = (FileStatus::Unloaded, Counts::default());
        Self { status, error, failed_under, batch, counts, sample, earlier, departure, ..self }
    }

    /// Whether rows were loaded from an earlier version that is not known to live on under another name.
    pub fn has_overwritten_delivery(&self) -> bool {
        self.earlier.iter().any(|version| version.consumed.is_some() && version.sample.is_some())
    }

    /// Moves the current version into `earlier`, so that new content can be recorded under this path.
    pub fn retire_version(&mut self) {
        let consumed = self.consumed.take();
        let sample = self.sample.take();
        let consumed = if self.departure.is_none() { consumed } else { None };
        // A file that is emptied before each delivery must not push out the versions that had records.
        if sample.as_ref().map_or(consumed.is_some(), |sample| sample.count > 0) {
            self.earlier.push(EarlierVersion { consumed, sample });
            self.earlier.drain(..self.earlier.len().saturating_sub(EARLIER_VERSIONS));
        }
    }

    /// Records that the version with this content has been found under another name. The version's sample is kept,
    /// since the next file under this path could repeat its records.
    pub fn give_up_version(&mut self, content: &Content) {
        let is_it = |consumed: &Option<Consumed>| consumed.is_some_and(|consumed| consumed.content == *content);
        if is_it(&self.consumed) {
            self.departure = Some(Departure::Renamed);
            self.retire_version();
            // A file that was skipped here as a rewrite is a new file after all, and has to be judged again.
            self.version.tag.clear();
        } else if let Some(version) = self.earlier.iter_mut().rfind(|version| is_it(&version.consumed)) {
            version.consumed = None;
        }
    }
}
