//! Recognises a file that was loaded under another name.

use tokio::runtime::Handle;

use super::{SourceFolder, VersionReader};
use crate::checkpoint::Ledger;
use crate::definition::CleanSource;
use crate::format::ReadError;
use crate::record::{Consumed, Content, Departure, FileEntry, FileVersion, RecordSample};
use crate::storage::Location;

/// What was loaded of a file before it was renamed.
#[derive(Clone)]
pub struct Predecessor {
    pub path: String,
    pub consumed: Consumed,
    pub sample: Option<RecordSample>,
    /// Whether this content is all that the stream has loaded under `path`.
    pub is_only_version: bool,
}

impl SourceFolder {
    /// Finds the longest loaded content that this file starts with, and that has left the path where it was loaded.
    /// `is_taken` says whether another file of the batch already continues a content.
    pub(super) fn predecessor(
        &self,
        version: &FileVersion,
        bytes: &mut VersionReader,
        ledger: &Ledger,
        is_taken: impl Fn(&str, &Content) -> bool,
    ) -> Result<Option<Predecessor>, ReadError> {
        let lengths = ledger.prefix_lengths(bytes.heads()?, version.size);
        let prefixes: Vec<Content> =
            lengths.into_iter().map(|length| bytes.content_to(length)).collect::<Result<_, _>>()?;
        for content in prefixes.iter().rev() {
            for entry in ledger.entries_with(content) {
                let path = &entry.version.path;
                let Some((&consumed, sample)) = entry.versions().find(|(loaded, _)| loaded.content == *content) else {
                    continue;
                };
                let is_last_version = entry.consumed == Some(consumed);
                let can_go_on = content.bytes == version.size || consumed.resume.is_some();
                if *path != version.path
                    && can_go_on
                    && !is_taken(path, content)
                    && !(is_last_version && self.has_cleaned(&entry))
                    && (self.is_same_file(path, &version.path) || !self.still_holds(&entry, content)?)
                {
                    let is_only_version = is_last_version && entry.earlier.is_empty() && entry.counts.rows_read > 0;
                    return Ok(Some(Predecessor {
                        path: path.clone(),
                        consumed,
                        sample: sample.cloned(),
                        is_only_version,
                    }));
                }
            }
        }
        Ok(None)
    }

    /// Whether `clean_source` removed the file. Format 2 did not record that, so its entries count as removed whenever
    /// the option is on.
    fn has_cleaned(&self, entry: &FileEntry) -> bool {
        entry.departure == Some(Departure::Cleaned)
            || (entry.sample.is_none() && self.options.clean_source != CleanSource::Off)
    }

    /// Whether symbolic links lead from both paths to one file.
    fn is_same_file(&self, first: &str, second: &str) -> bool {
        let Location::Local(root) = &self.folder.location else { return false };
        matches!([first, second].map(|path| root.join(path).canonicalize()), [Ok(first), Ok(second)] if first == second)
    }

    fn still_holds(&self, entry: &FileEntry, content: &Content) -> Result<bool, ReadError> {
        let now = Handle::current().block_on(self.version_at(&entry.version.path))?;
        let Some(now) = now.filter(|now| now.size >= content.bytes) else { return Ok(false) };
        if now == entry.version && now.size == content.bytes && entry.error.is_none() {
            return Ok(entry.consumed.is_some_and(|consumed| consumed.content == *content));
        }
        // Only the start of the file is read, so that a file that is being appended to can be compared too.
        match self.open(&self.prefix_of(now, content.bytes)).and_then(|mut held| held.content_to(content.bytes)) {
            Err(ReadError::Unreadable(_)) => Ok(true),
            held => Ok(held? == *content),
        }
    }
}
