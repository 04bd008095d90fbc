//! Looks many keys up in the runs at once, so that each block is read only once, and requests to a bucket overlap.

use std::cell::RefCell;
use std::ops::Range;

use futures::{StreamExt, TryStreamExt};
use hashbrown::HashMap;
use tokio::runtime::Handle;

use super::entry::Entry;
use super::file::REQUESTS_AT_ONCE;
use super::key::Key;
use super::run::Run;
use crate::error::Result;

/// The entries that a lookup has found.
#[derive(Default)]
pub struct Found {
    /// A key whose newest entry has closed maps to `None`.
    by_key: HashMap<Key, Option<Range<usize>>>,
    values: Vec<u8>,
}

impl Found {
    #[inline]
    pub fn get(&self, key: Key) -> Option<Entry<'_>> {
        Some(Entry::decode(&self.values[self.by_key.get(&key)?.clone()?]))
    }

    /// Finds the newest entry of each key. The runs come newest first, each with the watermark that has closed entries
    /// of it. This blocks.
    pub(super) fn search<'a>(runs: impl Iterator<Item = (&'a Run, Option<i64>)>, mut keys: Vec<Key>) -> Result<Self> {
        keys.sort_unstable();
        keys.dedup();
        let routed = runs
            .enumerate()
            .flat_map(|(age, (run, watermark))| run.route(&keys).map(move |(file, keys)| (age, watermark, file, keys)));
        let found = RefCell::new(Self::default());
        let search = async {
            let filtered = futures::stream::iter(routed).map(async |(age, watermark, file, keys)| {
                file.candidates(keys).await.map(|keys| (age, watermark, file, keys))
            });
            let mut candidates: Vec<_> = filtered.buffered(REQUESTS_AT_ONCE).try_collect().await?;
            for run in candidates.chunk_by_mut(|a, b| a.0 == b.0) {
                run.iter_mut().for_each(|(.., keys)| keys.retain(|key| !found.borrow().by_key.contains_key(key)));
                let searches = futures::stream::iter(&*run).map(|(_, watermark, file, keys)| {
                    file.find(keys, |key, value| found.borrow_mut().add(key, value, *watermark))
                });
                searches.buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
            }
            Ok(())
        };
        Handle::current().block_on(search).map(|()| found.take())
    }

    fn add(&mut self, key: Key, value: &[u8], watermark: Option<i64>) {
        let start = self.values.len();
        self.values.extend_from_slice(value);
        self.by_key.insert(key, Entry::decode(value).is_open(watermark).then_some(start..self.values.len()));
    }
}
