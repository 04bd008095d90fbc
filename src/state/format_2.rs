//! Converts the state that format 2 stored: a chain of unsorted files, in which a later entry replaces an earlier one.
//! The files stay until a batch has committed the runs that replace them, so a conversion that is killed just starts over.

use bytes::Buf;
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_64;

use super::file::damaged;
use super::{Cell, Entry, Key, NEVER, State};
use crate::error::Result;
use crate::record::Format2StateFile;
use crate::storage::Folder;

const ENTRIES_PER_BUDGET_CHECK: usize = 8192;

impl State {
    /// `payload` turns an entry's cells into the payload that its step keeps now. This blocks on the store.
    pub fn convert(
        &mut self,
        folder: &Folder,
        files: &[Format2StateFile],
        payload: impl Fn(&[Cell]) -> Vec<u8>,
    ) -> Result<()> {
        for file in files {
            let bytes = Handle::current().block_on(folder.read(&file.path))?;
            let bytes =
                bytes.filter(|bytes| xxh3_64(bytes) == file.checksum).ok_or_else(|| damaged(folder, &file.path))?;
            let mut input = &bytes[..];
            for count in 1_usize.. {
                if input.is_empty() {
                    break;
                }
                let (key, expires, cells) = decode(&mut input).ok_or_else(|| damaged(folder, &file.path))?;
                if Some(expires) > self.watermark {
                    self.put(key, Entry { expires, payload: &payload(&cells) });
                }
                if count.is_multiple_of(ENTRIES_PER_BUDGET_CHECK) {
                    self.keep_within_budget()?;
                }
            }
        }
        // The manifest has counted these keys already.
        self.new_keys = 0;
        self.accept_changes(self.watermark)?;
        self.keep_within_budget()
    }
}

fn decode(input: &mut &[u8]) -> Option<(Key, i64, Vec<Cell>)> {
    let key = Key(input.try_get_u64().ok()?, input.try_get_u64().ok()?);
    if input.try_get_u8().ok()? == 0 {
        return Some((key, NEVER, Vec::new()));
    }
    Some((key, input.try_get_i64_le().ok()?, Cell::decode_all(input)?))
}
