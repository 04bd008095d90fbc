//! Stores keyed state in the checkpoint as a chain of files, in which a later entry replaces an earlier one. Deletions
//! are not recorded, because the watermark tells which entries have closed.

use std::sync::Arc;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use xxhash_rust::xxh3::xxh3_64;

use super::entry::{self, Key, NEVER, Value, expiry};
use super::{State, is_open};
use crate::error::{Error, Result};
use crate::record::{StateChain, StateFile};
use crate::resources::Resources;
use crate::storage::Folder;

const FILE_BYTES: usize = 32 << 20;
/// When a chain ends in this many small files, they are merged.
const SMALL_FILES: usize = 32;
const SMALL_FILE_BYTES: u64 = 4 << 20;
/// A chain is not worth rewriting until its outdated entries outnumber its live keys by this many.
const TOLERATED_ENTRIES: u64 = 1000;

/// These methods block on the store, so they must not be called from async code.
impl State {
    pub fn load(
        folder: &Folder,
        chain: &StateChain,
        watermark: Option<i64>,
        resources: &Arc<Resources>,
    ) -> Result<Self> {
        let mut state = Self::new(resources);
        for file in &chain.files {
            let bytes = read(folder, file)?;
            let mut input = &bytes[..];
            while !input.is_empty() {
                let key = Key::decode(&mut input);
                let (key, value) = key.zip(entry::decode(&mut input)).ok_or_else(|| damaged(folder, file))?;
                if is_open(&value, watermark) {
                    state.expiries.insert(expiry(&value), key);
                    if expiry(&value) != NEVER {
                        state.expiries.keep_within_budget()?;
                    }
                    state.committed.put_within_budget(key, value)?;
                }
            }
        }
        state.committed_keys = chain.keys;
        state.keep_within_budget()?;
        Ok(state)
    }

    /// Stores the batch's changes, and returns the chain to name in the batch's record. Once most of the chain is
    /// outdated, the whole state is written afresh, which keeps the average cost of a change constant.
    pub fn stage(&self, folder: &Folder, chain: &StateChain, batch: u64, watermark: Option<i64>) -> Result<StateChain> {
        let mut keys = self.committed_keys + self.new_keys;
        self.closed_by(watermark, |_| {
            keys -= 1;
            Ok(())
        })?;
        // A chain that is not seeded yet is written afresh too, because the keys taken from the table are in no file.
        let is_stale =
            !chain.is_seeded || chain.files.iter().map(|file| file.entries).sum::<u64>() > 2 * keys + TOLERATED_ENTRIES;
        let mut writer =
            ChainWriter { folder, batch, files: Vec::new(), pending: Vec::new(), entries: 0, upload: None };
        if !is_stale {
            writer.go_on_from(&chain.files)?;
        }
        let add = |key, value: &Value| if is_open(value, watermark) { writer.add(key, value) } else { Ok(()) };
        if is_stale { self.for_each(add) } else { self.changes.for_each(add) }?;
        writer.end_file()?;
        writer.await_upload()?;
        Ok(StateChain { files: writer.files, keys, is_seeded: true })
    }
}

struct ChainWriter<'a> {
    folder: &'a Folder,
    batch: u64,
    files: Vec<StateFile>,
    pending: Vec<u8>,
    entries: u64,
    /// The upload of the previous file, which runs while the next file is encoded.
    upload: Option<JoinHandle<Result<()>>>,
}

impl ChainWriter<'_> {
    fn go_on_from(&mut self, files: &[StateFile]) -> Result<()> {
        let small = files.iter().rev().take_while(|file| file.bytes < SMALL_FILE_BYTES).count();
        let (kept, joined) = files.split_at(files.len() - if small >= SMALL_FILES { small } else { 0 });
        self.files = kept.to_vec();
        for file in joined {
            self.pending.extend_from_slice(&read(self.folder, file)?);
            self.entries += file.entries;
        }
        Ok(())
    }

    fn add(&mut self, key: Key, value: &Value) -> Result<()> {
        self.pending.extend_from_slice(&key.to_bytes());
        entry::encode(value, &mut self.pending);
        self.entries += 1;
        if self.pending.len() >= FILE_BYTES {
            self.end_file()?;
            self.pending.reserve(FILE_BYTES + (64 << 10));
        }
        Ok(())
    }

    fn end_file(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.pending);
        let entries = std::mem::take(&mut self.entries);
        if bytes.is_empty() {
            return Ok(());
        }
        let path = format!("state/{:020}-{}.v1", self.batch, uuid::Uuid::new_v4());
        self.files.push(StateFile {
            path: path.clone(),
            entries,
            bytes: bytes.len() as u64,
            checksum: xxh3_64(&bytes),
        });
        self.await_upload()?;
        let folder = self.folder.clone();
        self.upload = Some(tokio::spawn(async move { folder.write(&path, bytes.into()).await }));
        Ok(())
    }

    fn await_upload(&mut self) -> Result<()> {
        self.upload.take().map_or(Ok(()), |upload| Handle::current().block_on(upload)?)
    }
}

fn read(folder: &Folder, file: &StateFile) -> Result<Bytes> {
    let bytes = Handle::current().block_on(folder.read(&file.path))?;
    bytes.filter(|bytes| xxh3_64(bytes) == file.checksum).ok_or_else(|| damaged(folder, file))
}

fn damaged(folder: &Folder, file: &StateFile) -> Error {
    Error::fatal(format!(
        "{}/{} is missing or damaged; restore it from a backup, or use `rebuild`",
        folder.location, file.path
    ))
}
