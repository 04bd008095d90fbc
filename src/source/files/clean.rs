//! `clean_source`: removes the version of a file that was loaded, and never another.

use std::fs;
use std::io::Read;
use std::path::Path;

use tokio::runtime::Handle;

use super::{LedgerUpdates, SourceFolder, VersionReader, local};
use crate::checkpoint::Ledger;
use crate::definition::CleanSource;
use crate::error::{Error, Result};
use crate::format::ReadError;
use crate::record::{Departure, FileEntry, FileStatus, FileVersion};
use crate::safeguard::Safeguard;
use crate::storage::{Folder, Location, Upload};

impl SourceFolder {
    /// Removes or archives those of `files` that are loaded. Call it only while every sink has everything that the
    /// ledger records.
    pub(super) fn clean_loaded(&self, files: &[FileVersion], ledger: &Ledger, updates: &mut LedgerUpdates) {
        if self.options.clean_source == CleanSource::Off {
            return;
        }
        for version in files.iter().filter(|version| !version.is_prefix()) {
            let Some(entry) = ledger.get(&version.path) else { continue };
            if entry.version != *version || entry.status != FileStatus::Loaded {
                continue;
            }
            let is_removed = tokio::task::block_in_place(|| self.clean(&entry)).unwrap_or_else(|error| {
                self.warn_once(format!("`clean_source` cannot remove {}: {error}", version.path));
                false
            });
            // The entry was committed as if the removal would succeed.
            let departure = is_removed.then_some(Departure::Cleaned);
            if entry.departure != departure {
                updates.amend(ledger, FileEntry { departure, ..entry }, true);
            }
        }
    }

    /// Removes a file, and returns whether it did. A file that has changed or gone is left to the next listing. This
    /// function blocks.
    fn clean(&self, entry: &FileEntry) -> Result<bool> {
        let cleaned = self.archive.as_ref().map_or(Ok(()), |archive| self.copy(entry, archive)).and_then(|()| {
            match &self.folder.location {
                Location::Local(root) => {
                    remove_local(root, &entry.version, &VersionReader::open(&self.folder, &entry.version)?)
                }
                Location::Cloud { .. } => Ok(Handle::current().block_on(self.remove_object(&entry.version))?),
            }
        });
        match cleaned {
            Ok(is_removed) => Ok(is_removed),
            Err(ReadError::Changed | ReadError::NeedsInference) => Ok(false),
            Err(ReadError::Unreadable(cause)) => Err(Error::fatal(cause)),
            Err(ReadError::Batch(error)) => Err(error),
        }
    }

    fn copy(&self, entry: &FileEntry, archive: &Folder) -> Result<(), ReadError> {
        let mut name = entry.version.path.clone();
        if Handle::current().block_on(archive.head(&name))?.is_some() {
            let stem = name.rfind('/').map_or(0, |slash| slash + 1);
            name.insert_str(
                name[stem..].find('.').map_or(name.len(), |dot| stem + dot),
                &format!("-batch{}", entry.batch),
            );
        }
        let mut bytes = VersionReader::open(&self.folder, &entry.version)?;
        let mut upload = Upload::new(archive, &name)?;
        loop {
            let mut part = Vec::new();
            let count = bytes.by_ref().take(1 << 20).read_to_end(&mut part).map_err(ReadError::from);
            if bytes.with_real_cause(count)? == 0 {
                return Ok(upload.finish_and_wait()?);
            }
            upload.send(part)?;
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
