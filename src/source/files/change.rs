//! Decides what a file that has arrived is: new, unfinished, touched, grown, rewritten, renamed or sent again.

use std::collections::{BTreeMap, BTreeSet};

use super::reader::HEAD_BYTES;
use super::{Predecessor, SourceFolder, VersionReader};
use crate::checkpoint::Ledger;
use crate::definition::{OnChange, OnRepeat};
use crate::format::ReadError;
use crate::record::{Consumed, Content, FileEntry, FileStatus, FileVersion, Resume};
use crate::safeguard::Safeguard;

pub enum Verdict {
    Read(Change, Option<Predecessor>),
    /// The file is still being written.
    Wait,
    /// The file holds exactly what was already loaded.
    Touched,
    /// The file holds exactly what was already loaded under another name.
    Renamed(Predecessor),
    Skip {
        reason: String,
        consumed: Option<Consumed>,
    },
}

/// How a file differs from what was loaded of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    New,
    Grown(Resume),
    Rewritten,
}

/// Decides what has happened to each file of one batch, in order.
pub struct ChangeDetector<'a> {
    source: &'a SourceFolder,
    ledger: &'a Ledger,
    read: BTreeMap<Content, (&'a str, Consumed)>,
    /// The old path and the content of each file that this batch has found under a new name.
    renamed: BTreeSet<(String, Content)>,
}

impl<'a> ChangeDetector<'a> {
    pub fn new(source: &'a SourceFolder, ledger: &'a Ledger) -> Self {
        Self { source, ledger, read: BTreeMap::new(), renamed: BTreeSet::new() }
    }

    pub fn classify(&mut self, version: &FileVersion, bytes: &mut VersionReader) -> Result<Verdict, ReadError> {
        if self.source.may_be_unfinished(version, bytes) {
            return Ok(Verdict::Wait);
        }
        let mut entry = self.ledger.get(&version.path);
        // The very version that was unloaded gets here only if it is retried.
        if let Some(unloaded) = entry.take_if(|entry| entry.status == FileStatus::Unloaded)
            && let Some(Consumed { content, .. }) = unloaded.consumed
            && unloaded.version != *version
            && version.size == content.bytes
            && bytes.content_to(content.bytes)? == content
        {
            return Ok(Verdict::Touched);
        }
        let loaded = entry.as_ref().and_then(|entry| entry.consumed);
        let Some((entry, loaded)) = entry.zip(loaded.filter(|loaded| !self.has_left(&version.path, &loaded.content)))
        else {
            return self.as_renamed(version, bytes, Change::New)?.map_or_else(|| self.as_new(version, bytes), Ok);
        };
        let length = loaded.content.bytes;
        let starts_alike =
            version.size >= length && (bytes.content_to(length)? == loaded.content || !Safeguard::ProveGrowth.holds());
        // Files from one sender all start with the same header, so matching a version without records does not prove
        // that this is the same file.
        let has_records = entry.sample.as_ref().map_or(entry.counts.rows_read, |sample| sample.count) > 0;
        if !(starts_alike && has_records)
            && let Some(verdict) = self.as_renamed(version, bytes, Change::Rewritten)?
        {
            return Ok(verdict);
        }
        if version.is_prefix() && !starts_alike && self.needs_whole_rewrite(version, bytes, &loaded)? {
            return Ok(self.wait_for_rest(version));
        }
        let options = &self.source.options;
        Ok(match loaded.resume {
            // An earlier snapshot that is sent again is the newest one.
            _ if self.source.replaces_table
                && version.modified > entry.version.modified
                && self.is_superseded(&entry) =>
            {
                Verdict::Read(Change::New, None)
            }
            _ if starts_alike && version.size == length => Verdict::Touched,
            _ if length == 0 || options.snapshot => Verdict::Read(Change::New, None),
            Some(resume) if starts_alike => Verdict::Read(Change::Grown(resume), None),
            _ if options.on_change == Some(OnChange::Ignore) => Verdict::Skip {
                reason: "was rewritten after it was loaded, and `on_change` is `ignore`".to_owned(),
                consumed: Some(loaded),
            },
            _ => Verdict::Read(Change::Rewritten, None),
        })
    }

    /// Returns a verdict if the file was loaded under another name. `change` is what has happened at its new path.
    fn as_renamed(
        &mut self,
        version: &FileVersion,
        bytes: &mut VersionReader,
        change: Change,
    ) -> Result<Option<Verdict>, ReadError> {
        if self.source.options.snapshot || self.ledger.count() == 0 {
            return Ok(None);
        }
        let found =
            self.source.predecessor(version, bytes, self.ledger, |path, content| self.has_left(path, content))?;
        let Some(predecessor) = found else { return Ok(None) };
        let Consumed { content, resume, .. } = predecessor.consumed;
        self.note_renamed(&predecessor);
        Ok(Some(match resume {
            // `replace` finds rows by `_file`, so the rows have to take the new name.
            _ if self.source.options.on_change == Some(OnChange::Replace) && predecessor.is_only_version => {
                Verdict::Read(change, Some(predecessor))
            }
            Some(resume) if version.size > content.bytes => Verdict::Read(Change::Grown(resume), Some(predecessor)),
            _ => Verdict::Renamed(predecessor),
        }))
    }

    fn as_new(&self, version: &FileVersion, bytes: &mut VersionReader) -> Result<Verdict, ReadError> {
        if version.is_prefix() && self.source.options.on_repeat == OnRepeat::Skip {
            // The upload may yet turn out to be a twin. Only a head of full length can rule that out.
            let head = if version.size >= HEAD_BYTES as u64 { bytes.heads()?.last() } else { None };
            if self.ledger.has_longer(version.size, head) {
                return Ok(self.wait_for_rest(version));
            }
        }
        let has_twin = || {
            self.ledger.has_loaded_size(version.size)
                || self.read.range(Content::all_of_size(version.size)).next().is_some()
        };
        if self.source.options.on_repeat == OnRepeat::Skip
            && has_twin()
            && let Some((original, consumed)) = self.original_of(&bytes.content_to(version.size)?)
        {
            return Ok(Verdict::Skip { reason: format!("has the same bytes as {original}"), consumed: Some(consumed) });
        }
        Ok(Verdict::Read(Change::New, None))
    }

    /// Whether a file that is being written over its loaded version must not load in parts. It must not if it replaces
    /// that version's rows, or if it may be the same bytes again and nothing else would keep those out.
    fn needs_whole_rewrite(
        &self,
        version: &FileVersion,
        bytes: &mut VersionReader,
        loaded: &Consumed,
    ) -> Result<bool, ReadError> {
        if self.source.options.on_change == Some(OnChange::Replace) {
            return Ok(true);
        }
        if self.source.refuses_overlap || version.size >= loaded.content.bytes {
            return Ok(false);
        }
        let head_at_same_length = bytes.heads()?.nth(loaded.content.bytes.min(HEAD_BYTES as u64).ilog2() as usize);
        Ok(head_at_same_length.zip(loaded.head).is_none_or(|(ours, theirs)| ours == theirs))
    }

    fn wait_for_rest(&self, version: &FileVersion) -> Verdict {
        self.source.warn_once(format!("{} keeps changing, and loads once it rests", version.path));
        Verdict::Wait
    }

    pub fn note_renamed(&mut self, predecessor: &Predecessor) {
        self.renamed.insert((predecessor.path.clone(), predecessor.consumed.content));
    }

    fn has_left(&self, path: &str, content: &Content) -> bool {
        self.renamed.contains(&(path.to_owned(), *content))
    }

    fn is_superseded(&self, entry: &FileEntry) -> bool {
        self.ledger.entries().rev().any(|other| other.status == FileStatus::Loaded && other.batch > entry.batch)
    }

    /// Notes that the batch has read a file. Returns the path of another file with the same content, if there is one.
    pub fn note_read(&mut self, path: &'a str, consumed: Consumed) -> Option<String> {
        let original = self.original_of(&consumed.content).map(|(original, _)| original);
        self.read.entry(consumed.content).or_insert((path, consumed));
        original.filter(|original| original != path && !self.has_left(original, &consumed.content))
    }

    fn original_of(&self, content: &Content) -> Option<(String, Consumed)> {
        if content.bytes == 0 {
            return None;
        }
        let in_this_batch = || self.read.get(content).map(|&(path, consumed)| (path.to_owned(), consumed));
        self.ledger.loaded_as(content).or_else(in_this_batch)
    }
}
