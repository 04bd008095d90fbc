//! Reads one immutable file of a run, by range. Its filter and, from a bucket, a copy of the whole file are fetched
//! once the reads that they would have saved have cost as much as fetching them.

use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::filter::Filter;
use super::key::Key;
use super::layout::{self, Block, Index};
use crate::error::{Error, Result};
use crate::record::{StateFile, StateFileOutline};
use crate::safeguard::scaled;
use crate::scratch::{self, Extent, Scratch};
use crate::storage::{Folder, Location};

/// A file up to this size is read whole, and stays in memory.
pub const SMALL_FILE_BYTES: u64 = scaled(256 << 10, 150);
/// One read from a disk, and one request to a bucket, cost about as much as transferring this many more bytes.
const READ_COST: u64 = 4 << 10;
const REQUEST_COST: u64 = scaled(256 << 10, 60);
const DOWNLOAD_PART_BYTES: u64 = 8 << 20;
pub const REQUESTS_AT_ONCE: usize = 16;

pub struct RunFile {
    pub outline: StateFileOutline,
    /// The checkpoint's folder and the file's path in it, once the file is there.
    stored: OnceLock<(Folder, String)>,
    /// The files of a run share one temporary file, to spare file descriptors.
    scratch: Arc<Scratch>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    copy: Option<LocalCopy>,
    index: Option<Arc<Index>>,
    filter: Option<Filter>,
    allowance: Allowance,
    /// How many keys have been sought in the file, and how many ranges have been read from it.
    lookups: u64,
    reads: u64,
}

#[derive(Clone)]
enum LocalCopy {
    Memory(Bytes),
    Scratch(Extent),
}

/// What a file may keep in memory, beside its index.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub filter: bool,
    pub copy: bool,
}

/// The quickest way to a file's bytes.
pub enum Source<'a> {
    Memory(Bytes),
    Scratch(Extent),
    Disk(File),
    Bucket(&'a Folder, &'a str),
}

impl RunFile {
    pub fn in_checkpoint(folder: &Folder, file: &StateFile, scratch: &Arc<Scratch>) -> Self {
        let stored = (folder.clone(), file.path.clone()).into();
        Self { outline: file.outline, stored, scratch: Arc::clone(scratch), cache: Mutex::default() }
    }

    /// Keeps a file that is not in the checkpoint, in memory or else on the temporary disk.
    pub fn local(outline: StateFileOutline, bytes: Bytes, in_memory: bool, scratch: &Arc<Scratch>) -> Result<Self> {
        let copy = if in_memory { LocalCopy::Memory(bytes) } else { LocalCopy::Scratch(scratch.store(&bytes)?) };
        let cache = Cache { copy: Some(copy), ..Cache::default() }.into();
        Ok(Self { outline, stored: OnceLock::new(), scratch: Arc::clone(scratch), cache })
    }

    pub fn first_key(&self) -> Key {
        Key(self.outline.first_key.0, self.outline.first_key.1)
    }

    pub fn filter_bytes(&self) -> u64 {
        self.outline.bytes - self.outline.filter_offset
    }

    fn is_small(&self) -> bool {
        self.outline.bytes <= SMALL_FILE_BYTES
    }

    /// How a commit record names the file, once it is in the checkpoint.
    pub fn descriptor(&self) -> Option<StateFile> {
        self.stored.get().map(|(_, path)| StateFile { path: path.clone(), outline: self.outline })
    }

    pub async fn store(&self, folder: &Folder, path: String) -> Result<()> {
        folder.write(&path, self.read(&self.source()?, 0..self.outline.bytes).await?).await?;
        self.stored.get_or_init(|| (folder.clone(), path));
        if matches!(folder.location, Location::Local(_)) && !self.is_small() {
            self.cache.lock().copy = None;
        }
        Ok(())
    }

    /// Gives up what the file may no longer keep in memory, and returns how many bytes it still holds there.
    pub fn allow(&self, allowance: Allowance) -> Result<u64> {
        let cache = &mut *self.cache.lock();
        cache.allowance = allowance;
        cache.filter.take_if(|_| !allowance.filter);
        let mut held = cache.filter.as_ref().map_or(0, |_| self.filter_bytes());
        held += cache.index.as_ref().map_or(0, |_| self.outline.filter_offset - self.outline.index_offset);
        match &cache.copy {
            Some(LocalCopy::Memory(_)) if allowance.copy || self.is_small() => held += self.outline.bytes,
            Some(LocalCopy::Memory(bytes)) => cache.copy = Some(LocalCopy::Scratch(self.scratch.store(bytes)?)),
            _ => {}
        }
        Ok(held)
    }

    /// Gets ready to look for these keys, and returns those that the file may hold.
    pub async fn candidates(&self, keys: &[Key]) -> Result<Vec<Key>> {
        if self.is_small() {
            self.download_if_worthwhile(0).await?;
        }
        let (mut filter, wants_filter) = {
            let cache = &mut *self.cache.lock();
            cache.lookups += keys.len() as u64;
            let cost = if cache.copy.is_none() && self.is_in_bucket() { REQUEST_COST } else { READ_COST };
            (cache.filter.clone(), cache.allowance.filter && cache.lookups * cost >= self.filter_bytes())
        };
        if filter.is_none() && wants_filter {
            let bytes = self.read_part(&self.source()?, self.outline.filter_offset..self.outline.bytes).await?;
            // The bytes are copied, so that the filter does not keep a copy of the whole file in memory.
            filter = Some(self.cache.lock().filter.insert(Filter(Bytes::copy_from_slice(&bytes))).clone());
        }
        let mut keys = keys.to_vec();
        if let Some(filter) = filter {
            keys.retain(|key| filter.may_hold(*key));
        }
        if !keys.is_empty() {
            self.download_if_worthwhile(keys.len() as u64).await?;
            self.index().await?;
        }
        Ok(keys)
    }

    /// Calls `found` with each of the ascending `keys` that the file holds, and its value.
    pub async fn find(&self, keys: &[Key], found: impl Fn(Key, &[u8])) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let (index, source) = (self.index().await?, self.source()?);
        let placed = Vec::from_iter(keys.iter().map(|&key| (index.block_for(key), key)));
        let search = async |keys: &[(usize, Key)]| {
            let number = keys[0].0;
            let mut block = Block::new(self.read_part(&source, index.bytes_of(number..number + 1)).await?);
            keys.iter().for_each(|&(_, key)| block.seek(key).into_iter().for_each(|value| found(key, value)));
            Ok(())
        };
        let blocks = placed.chunk_by(|a, b| a.0 == b.0);
        if let Source::Bucket(..) = source {
            return futures::stream::iter(blocks).map(&search).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await;
        }
        for keys in blocks {
            search(keys).await?;
        }
        Ok(())
    }

    pub async fn index(&self) -> Result<Arc<Index>> {
        if let Some(index) = &self.cache.lock().index {
            return Ok(Arc::clone(index));
        }
        let bytes = self.read_part(&self.source()?, self.outline.index_offset..self.outline.filter_offset).await?;
        let index = Index::decode(&bytes, &self.outline).ok_or_else(|| self.damaged())?;
        Ok(Arc::clone(self.cache.lock().index.insert(Arc::new(index))))
    }

    /// Takes note of `reads` that are about to be made, and copies the file first if that is cheaper by now.
    pub async fn download_if_worthwhile(&self, reads: u64) -> Result<()> {
        let bytes = self.outline.bytes;
        let in_memory = {
            let cache = &mut *self.cache.lock();
            cache.reads += reads;
            let is_worthwhile = self.is_small() || (self.is_in_bucket() && cache.reads * REQUEST_COST >= bytes);
            if cache.copy.is_some() || !is_worthwhile {
                return Ok(());
            }
            cache.allowance.copy || self.is_small()
        };
        let source = self.source()?;
        let copy = if in_memory {
            LocalCopy::Memory(self.read(&source, 0..bytes).await?)
        } else {
            let extent = self.scratch.allot(bytes)?;
            for start in (0..bytes).step_by(DOWNLOAD_PART_BYTES as usize) {
                extent.write(start, &self.read(&source, start..bytes.min(start + DOWNLOAD_PART_BYTES)).await?)?;
            }
            LocalCopy::Scratch(extent)
        };
        self.cache.lock().copy = Some(copy);
        Ok(())
    }

    fn is_in_bucket(&self) -> bool {
        self.stored.get().is_some_and(|(folder, _)| matches!(folder.location, Location::Cloud { .. }))
    }

    /// A file on a disk is opened for each use, since a large state has more files than a process may keep open.
    pub fn source(&self) -> Result<Source<'_>> {
        let copy = self.cache.lock().copy.clone();
        Ok(match (copy, self.stored.get()) {
            (Some(LocalCopy::Memory(bytes)), _) => Source::Memory(bytes),
            (Some(LocalCopy::Scratch(extent)), _) => Source::Scratch(extent),
            (None, Some((folder, path))) => match &folder.location {
                Location::Local(root) => {
                    Source::Disk(File::open(root.join(path)).map_err(|error| self.explain(&error))?)
                }
                Location::Cloud { .. } => Source::Bucket(folder, path),
            },
            (None, None) => unreachable!("a file keeps its copy until it is stored"),
        })
    }

    pub async fn read(&self, source: &Source<'_>, range: Range<u64>) -> Result<Bytes> {
        let length = range.end - range.start;
        let bytes = match source {
            Source::Memory(bytes) => Some(bytes.slice(range.start as usize..range.end as usize)),
            Source::Scratch(extent) => Some(extent.read(range)?),
            Source::Disk(file) => Some(scratch::read_range(file, range).map_err(|error| self.explain(&error))?),
            Source::Bucket(folder, path) => folder.read_range(path, range).await?,
        };
        bytes.filter(|bytes| bytes.len() as u64 == length).ok_or_else(|| self.damaged())
    }

    async fn read_part(&self, source: &Source<'_>, range: Range<u64>) -> Result<Bytes> {
        self.unseal(range.start, &self.read(source, range).await?)
    }

    pub fn unseal(&self, offset: u64, part: &Bytes) -> Result<Bytes> {
        layout::unseal(&self.outline, offset, part).ok_or_else(|| self.damaged())
    }

    fn explain(&self, error: &std::io::Error) -> Error {
        use std::io::ErrorKind::{NotFound, UnexpectedEof};
        match self.stored.get() {
            Some((folder, _)) if !matches!(error.kind(), NotFound | UnexpectedEof) => folder.explain(error),
            _ => self.damaged(),
        }
    }

    fn damaged(&self) -> Error {
        match self.stored.get() {
            Some((folder, path)) => damaged(folder, path),
            None => scratch::failed("a file of state is damaged"),
        }
    }
}

pub fn damaged(folder: &Folder, path: &str) -> Error {
    Error::fatal(format!(
        "{}/{path} is missing or damaged; restore it from a backup, or use `rebuild`",
        folder.location
    ))
}
