//! `clean_source`: removes the version of a file that was loaded, and never another.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::{LedgerUpdates, SourceFolder, VersionReader, archive, local};
use crate::checkpoint::Ledger;
use crate::definition::CleanSource;
use crate::error::{Error, Result};
use crate::format::ReadError;
use crate::record::{Departure, FileEntry, FileStatus, FileVersion};
use crate::safeguard::Safeguard;
use crate::storage::Location;

impl SourceFolder {
    /// Removes or archives those of `files` that are loaded. Call it only while every sink has everything that the
    /// ledger records.
    pub(super) fn clean_loaded(&self, files: &[FileVersion], ledger: &Ledger, updates: &mut LedgerUpdates) {
        if self.options.clean_source == CleanSource::Off {
            return;
        }
        let loaded = |version: &FileVersion| {
            ledger.get(&version.path).filter(|entry| entry.version == *version && entry.status == FileStatus::Loaded)
        };
        let entries = Vec::from_iter(files.iter().filter(|version| !version.is_prefix()).filter_map(loaded));
        // Markers go first, since one that a crash left behind would let the next delivery load before it is complete.
        if let Err(error) = block_in_place(|| self.clean_markers(&entries)) {
            self.warn_once(format!("`clean_source` cannot remove a marker: {error}"));
        }
        for entry in entries {
            let is_removed = block_in_place(|| self.clean(&entry.version, entry.batch)).unwrap_or_else(|error| {
                self.warn_once(format!("`clean_source` cannot remove {}: {error}", entry.version.path));
                false
            });
            // The entry was committed as if the removal would succeed.
            let departure = is_removed.then_some(Departure::Cleaned);
            if entry.departure != departure {
                updates.amend(ledger, FileEntry { departure, ..entry }, true);
            }
        }
    }

    fn clean_markers(&self, entries: &[FileEntry]) -> Result<()> {
        let (Some(_), Some(last)) = (&self.scope.marker, entries.last()) else { return Ok(()) };
        let mut leaving = HashSet::new();
        for FileEntry { version, .. } in entries {
            let now = Handle::current().block_on(self.version_at(&version.path))?;
            if now.is_some_and(|now| now.tag.trim_matches('"') == version.tag.trim_matches('"')) {
                leaving.insert(version.path.as_str());
            }
        }
        let markers = Handle::current().block_on(self.spent_markers(&leaving))?;
        markers.iter().try_for_each(|marker| self.clean(marker, last.batch).map(drop))
    }

    /// Removes a file, and returns whether it did. A file that has changed or gone is left to the next listing. This
    /// function blocks.
    fn clean(&self, version: &FileVersion, batch: u64) -> Result<bool> {
        let archive = self.archive.as_ref().filter(|_| self.options.clean_source == CleanSource::Archive);
        let stored = archive.map_or(Ok(()), |archive| archive::store(archive, &self.folder, version, batch));
        let cleaned = stored.and_then(|()| match &self.folder.location {
            Location::Local(root) => remove_local(root, version, &VersionReader::open(&self.folder, version)?),
            Location::Cloud { .. } => Ok(Handle::current().block_on(self.remove_object(version))?),
        });
        match cleaned {
            Ok(is_removed) => Ok(is_removed),
            Err(ReadError::Changed | ReadError::NeedsInference) => Ok(false),
            Err(ReadError::Unreadable(cause)) => Err(Error::fatal(cause)),
            Err(ReadError::Batch(error)) => Err(error),
        }
    }

    async fn remove_object(&self, version: &FileVersion) -> Result<bool> {
        let Some(now) = self.version_at(&version.path).await? else { return Ok(false) };
        // Azure quotes an ETag in the answer to HEAD, and not in a listing.
        if now.tag.trim_matches('"') != version.tag.trim_matches('"') && Safeguard::CleanVersionRead.holds() {
            return Ok(false);
        }
        self.folder.delete_version(&version.path, &now.tag).await
    }
}

/// Removes a local file if it is still the loaded version. The file is renamed before it is checked, because a check
/// under its own name could be outdated by the time of the removal.
fn remove_local(root: &Path, version: &FileVersion, reader: &VersionReader) -> Result<bool, ReadError> {
    use std::os::unix::fs::MetadataExt;
    let Some(file) = reader.file().filter(|file| local::has_writer(file) != Some(true)) else {
        return Err(ReadError::Changed);
    };
    let path = root.join(&version.path);
    let aside = path.with_file_name(format!(".alluvium-{}", uuid::Uuid::new_v4()));
    let remove = || {
        fs::rename(&path, &aside)?;
        let moved = fs::metadata(&aside)?;
        let now = local::version(String::new(), &moved);
        if moved.ino() == file.metadata()?.ino()
            && (now.size, now.modified) == (version.size, version.modified)
            && local::has_writer(file) != Some(true)
        {
            return fs::remove_file(&aside).map(|()| true);
        }
        let name = path.file_name().unwrap_or_default().display();
        fs::rename(
            &aside,
            if path.exists() { path.with_file_name(format!("{}-{name}", now.modified)) } else { path.clone() },
        )
        .map(|()| false)
    };
    remove().map_err(|error| Error::fatal(error).into())
}
