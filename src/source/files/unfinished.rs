//! Files that are still being written: how long to wait for them, and what can be loaded meanwhile.

use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::{SourceFolder, VersionReader, local};
use crate::definition::FileCompression;
use crate::format::compression_of;
use crate::record::FileVersion;
use crate::storage::Location;

/// How much of a growing file's end is searched for a line break.
const TAIL_BYTES: u64 = 1 << 20;

/// A file that could not be read yet. The times come from this process's clock, not from the file.
pub struct Waiting {
    tag: String,
    unchanged_since: Instant,
    unread_since: Instant,
    has_changed: bool,
}

impl SourceFolder {
    /// Returns how long this process has seen the version unchanged. The first call starts watching the file.
    pub fn watched_for(&self, version: &FileVersion) -> Duration {
        let mut watched = self.watched.lock();
        let now = Instant::now();
        let tag = version.tag.trim_start_matches(FileVersion::PREFIX_MARK);
        let first = || Waiting { tag: tag.to_owned(), unchanged_since: now, unread_since: now, has_changed: false };
        let waiting = watched.entry(version.path.clone()).or_insert_with(first);
        if waiting.tag != tag {
            (waiting.tag, waiting.unchanged_since, waiting.has_changed) = (tag.to_owned(), now, true);
        }
        waiting.unchanged_since.elapsed()
    }

    pub fn stop_watching(&self, version: &FileVersion) {
        if !version.is_prefix() {
            self.watched.lock().remove(&version.path);
        }
    }

    pub(super) fn may_be_unfinished(&self, version: &FileVersion, bytes: &VersionReader) -> bool {
        let (has_writer, age) = match bytes.file() {
            _ if version.is_prefix() => return false,
            Some(file) => {
                (local::has_writer(file), file.metadata().map(|metadata| local::unchanged_for(&metadata)).ok())
            }
            None if self.folder.location.has_growing_objects() => (None, age_of_object(version)),
            None => return false,
        };
        has_writer.unwrap_or_else(|| {
            age.unwrap_or_default().max(self.watched_for(version)) < self.settle()
                && (self.needs_whole(version) || !matches!(bytes.last_byte(), Some(b'\n' | b'\r')))
        })
    }

    /// Whether the file can be loaded only once it is complete. A part of a snapshot, or of a file with a footer, would
    /// be mistaken for the whole.
    fn needs_whole(&self, version: &FileVersion) -> bool {
        self.must_be_whole || compression_of(&version.path, self.compression) != FileCompression::None
    }

    /// Narrows `version` to the file's whole lines once the file has kept changing for `settle`, because such a file
    /// may never stop changing.
    pub fn narrow_to_whole_lines(&self, version: &mut FileVersion) {
        let mut watched = self.watched.lock();
        let is_due = |waiting: &&mut Waiting| waiting.has_changed && waiting.unread_since.elapsed() >= self.settle();
        let Some(waiting) = watched.get_mut(&version.path).filter(is_due) else { return };
        let Location::Local(root) = &self.folder.location else { return };
        let Ok(file) = local::open(&root.join(&version.path)) else { return };
        if waiting.unchanged_since.elapsed() >= self.settle() && local::has_writer(&file) != Some(true) {
            return;
        }
        waiting.unread_since = Instant::now();
        drop(watched);

        let start = version.size.saturating_sub(TAIL_BYTES);
        let mut tail = vec![0; (version.size - start) as usize];
        // Zero bytes suggest UTF-16, where a line break is not a single byte and so the file cannot be cut at one.
        let can_cut = !self.needs_whole(version) && file.read_exact_at(&mut tail, start).is_ok() && !tail.contains(&0);
        match memchr::memrchr(b'\n', &tail) {
            Some(last) if can_cut => *version = self.prefix_of(version.clone(), start + last as u64 + 1),
            _ => self.warn_once(format!("{} keeps changing, and loads once it rests", version.path)),
        }
    }

    /// A version whose first `bytes` can be read while a local file grows.
    pub(super) fn prefix_of(&self, version: FileVersion, bytes: u64) -> FileVersion {
        match self.folder.location {
            Location::Local(_) => {
                FileVersion { size: bytes, tag: format!("{}{}", FileVersion::PREFIX_MARK, version.tag), ..version }
            }
            Location::Cloud { .. } => version,
        }
    }
}

/// Returns the least age that an object can have. Its time is cut to whole seconds, so it may be a second younger than
/// that time says.
fn age_of_object(version: &FileVersion) -> Option<Duration> {
    let modified = chrono::DateTime::from_timestamp_nanos(version.modified);
    (chrono::Utc::now() - modified).to_std().ok()?.checked_sub(Duration::from_secs(1))
}
