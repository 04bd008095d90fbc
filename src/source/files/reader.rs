//! Reads one version of a file, and hashes what it reads.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::local;
use crate::error::Error;
use crate::format::ReadError;
use crate::record::{Content, FileVersion};
use crate::safeguard::Safeguard;
use crate::storage::{Folder, Location, ObjectRefusal, object_refusal};

const PART_BYTES: u64 = 4 << 20;
const PARTS_AHEAD: usize = 4;

/// A content's head is a hash of its first bytes. Their number is the largest power of two that fits both the content
/// and this limit.
pub const HEAD_BYTES: usize = 64 << 10;

/// The ledger stores a file's error as text, so these words mark the errors for `may_become_readable`.
const INACCESSIBLE: &str = "cannot be opened";

/// Whether a file that failed with this error may become readable without changing, as when access is granted.
pub fn may_become_readable(error: &str) -> bool {
    error.starts_with(INACCESSIBLE)
}

pub struct VersionReader {
    version: FileVersion,
    origin: Origin,
    offset: u64,
    hasher: Box<Xxh3>,
    /// The file's first bytes. For an object they are its whole first part, which a rewind then reads again.
    start: Option<Bytes>,
    /// The real cause of a failed read. `Read` cannot carry a `ReadError`, which says whether the file or the store
    /// failed.
    failure: Option<ReadError>,
}

enum Origin {
    Disk(File),
    Store(Box<Download>),
}

struct Download {
    folder: Folder,
    requested: u64,
    parts: VecDeque<AbortOnDropHandle<Result<Bytes, ReadError>>>,
    buffered: Bytes,
    /// This ends the wait for a part.
    abandon: CancellationToken,
}

impl VersionReader {
    /// Opens the version for reading. An object in a bucket starts to download at once.
    pub fn open(folder: &Folder, version: &FileVersion) -> Result<Self, ReadError> {
        let origin = match &folder.location {
            Location::Local(root) => {
                let file = local::open(&root.join(&version.path)).map_err(read_error)?;
                let now = local::version(version.path.clone(), &file.metadata().map_err(read_error)?);
                if now != *version && !local::may_have_grown_from(&now, version) {
                    return Err(ReadError::Changed);
                }
                Origin::Disk(file)
            }
            Location::Cloud { .. } => {
                let mut download = Download {
                    folder: folder.clone(),
                    requested: 0,
                    parts: VecDeque::new(),
                    buffered: Bytes::new(),
                    abandon: CancellationToken::new(),
                };
                download.request(version, 1);
                Origin::Store(Box::new(download))
            }
        };
        Ok(Self { version: version.clone(), origin, offset: 0, hasher: Box::default(), start: None, failure: None })
    }

    pub fn abandon_on(&mut self, abandon: &CancellationToken) {
        if let Origin::Store(download) = &mut self.origin {
            download.abandon = abandon.clone();
        }
    }

    pub fn file(&self) -> Option<&File> {
        if let Origin::Disk(file) = &self.origin { Some(file) } else { None }
    }

    /// Returns the head of each content that the file could start with. The last one is the head of the whole file.
    pub fn heads(&mut self) -> Result<impl Iterator<Item = u64> + use<>, ReadError> {
        let start = self.start()?;
        let lengths = 0..start.len().min(HEAD_BYTES).checked_ilog2().map_or(0, |last| last + 1);
        Ok(lengths.map(move |power| xxh3_64(&start[..1 << power])))
    }

    fn start(&mut self) -> Result<Bytes, ReadError> {
        let start = match (self.start.take(), &mut self.origin) {
            (Some(start), _) => start,
            (None, Origin::Disk(file)) => {
                let mut start = vec![0; HEAD_BYTES.min(self.version.size as usize)];
                file.read_exact_at(&mut start, 0).map_err(read_error)?;
                start.into()
            }
            (None, Origin::Store(download)) => download.buffered(&self.version)?.clone(),
        };
        Ok(self.start.insert(start).clone())
    }

    pub fn last_byte(&self) -> Option<u8> {
        let at = self.version.size.checked_sub(1)?;
        let mut last = [0];
        match &self.origin {
            Origin::Disk(file) => file.read_exact_at(&mut last, at).ok().map(|()| last[0]),
            Origin::Store(download) => {
                let folder = &download.folder;
                let path = folder.path(&self.version.path).ok()?;
                Handle::current().block_on(folder.store.get_range(&path, at..at + 1)).ok()?.first().copied()
            }
        }
    }

    /// Reads up to `end`, and returns the hash of all bytes before it.
    pub fn content_to(&mut self, end: u64) -> Result<Content, ReadError> {
        if end < self.offset {
            self.rewind();
        }
        let rest = end - self.offset;
        let mut buffer = vec![0; rest.min(256 << 10) as usize];
        while self.offset < end {
            let wanted = buffer.len().min((end - self.offset) as usize);
            self.fill(&mut buffer[..wanted])?;
        }
        let hash = self.hasher.digest128();
        Ok(Content { bytes: end, hash: [(hash >> 64) as u64, hash as u64] })
    }

    pub fn rewind(&mut self) {
        if std::mem::take(&mut self.offset) > 0 {
            self.hasher.reset();
            if let Origin::Store(download) = &mut self.origin {
                download.buffered = self.start.clone().unwrap_or_default();
                (download.requested, download.parts) = (download.buffered.len() as u64, VecDeque::new());
            }
        }
    }

    /// Returns `outcome`, unless the store failed or the file changed while it was read. Then it returns that error.
    pub fn with_real_cause<T>(&mut self, outcome: Result<T, ReadError>) -> Result<T, ReadError> {
        if let Some(file) = self.file() {
            let now = local::version(String::new(), &file.metadata().map_err(read_error)?);
            if (now.size, now.modified) != (self.version.size, self.version.modified) && !self.has_only_grown()? {
                return Err(ReadError::Changed);
            }
        }
        self.failure.take().map_or(outcome, Err)
    }

    fn has_only_grown(&mut self) -> Result<bool, ReadError> {
        if !self.version.is_prefix() {
            return Ok(false);
        }
        let read = self.content_to(self.offset)?;
        self.rewind();
        Ok(self.content_to(read.bytes)? == read)
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize, ReadError> {
        if self.start.is_none() {
            self.start()?;
        }
        let wanted = buffer.len().min((self.version.size - self.offset) as usize);
        if wanted == 0 {
            return Ok(0);
        }
        let count = match &mut self.origin {
            Origin::Disk(file) => file.read_at(&mut buffer[..wanted], self.offset).map_err(read_error)?,
            Origin::Store(download) => download.read(&self.version, &mut buffer[..wanted])?,
        };
        self.hasher.update(&buffer[..count]);
        self.offset += count as u64;
        if count == 0 { Err(ReadError::Changed) } else { Ok(count) }
    }
}

impl Read for VersionReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill(buffer).map_err(|failure| {
            self.failure = Some(failure);
            io::Error::other("the source failed")
        })
    }
}

impl Download {
    fn request(&mut self, version: &FileVersion, parts: usize) {
        while self.parts.len() < parts && self.requested < version.size {
            let range = self.requested..version.size.min(self.requested + PART_BYTES);
            self.requested = range.end;
            let if_match = Some(version.tag.clone()).filter(|tag| !tag.is_empty() && Safeguard::PinReads.holds());
            let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
            let folder = self.folder.clone();
            let path = self.folder.path(&version.path);
            self.parts.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
                let path = path.map_err(|_| {
                    ReadError::Unreadable(
                        "has `//`, `..` or a control character in its key, which cannot be read; rename it".to_owned(),
                    )
                })?;
                async { folder.store.get_opts(&path, options).await?.bytes().await }.await.map_err(
                    |error| match error {
                        object_store::Error::NotFound { .. } | object_store::Error::Precondition { .. } => {
                            ReadError::Changed
                        }
                        _ if let Some(refusal) = object_refusal(&error) => inaccessible(refusal),
                        _ => folder.explain(&error).into(),
                    },
                )
            })));
        }
    }

    /// Returns the rest of the part that is being read, or else the next part.
    fn buffered(&mut self, version: &FileVersion) -> Result<&Bytes, ReadError> {
        if self.buffered.is_empty() {
            self.request(version, PARTS_AHEAD);
            if let Some(part) = self.parts.pop_front() {
                self.buffered = Handle::current()
                    .block_on(self.abandon.run_until_cancelled(part))
                    .ok_or_else(Error::abandoned)?
                    .map_err(Error::from)??;
            }
        }
        Ok(&self.buffered)
    }

    fn read(&mut self, version: &FileVersion, buffer: &mut [u8]) -> Result<usize, ReadError> {
        let count = buffer.len().min(self.buffered(version)?.len());
        self.buffered.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

fn read_error(error: io::Error) -> ReadError {
    match error.kind() {
        ErrorKind::NotFound
        | ErrorKind::UnexpectedEof
        | ErrorKind::NotADirectory
        | ErrorKind::StaleNetworkFileHandle => ReadError::Changed,
        ErrorKind::PermissionDenied => ReadError::Unreadable(format!("{INACCESSIBLE}: {error}")),
        _ => Error::transient(format!("cannot read a source file: {error}")).into(),
    }
}

fn inaccessible(refusal: ObjectRefusal) -> ReadError {
    let cause = match refusal {
        ObjectRefusal::Archived => "it is archived; restore it",
        ObjectRefusal::Denied => "access is denied; check the object's owner, and the key that encrypts it",
        ObjectRefusal::Transcoded => "the store unpacks it as it is read; upload it without `Content-Encoding: gzip`",
    };
    ReadError::Unreadable(format!("{INACCESSIBLE}: {cause}"))
}
