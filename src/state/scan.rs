//! Reads several runs as one sorted sequence.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use tokio::runtime::Handle;

use super::file::RunFile;
use super::key::Key;
use super::layout::{Block, Section, expiring_key, expiry_key};
use super::run::Run;
use crate::error::Result;
use crate::safeguard::scaled;

/// Entries are read in larger pieces than expiries, since a scan of entries has one cursor for each run, and a scan of
/// expiries has one for each file.
const ENTRY_BLOCKS_PER_READ: usize = scaled(512, 2) as usize;
const EXPIRY_BLOCKS_PER_READ: usize = scaled(64, 2) as usize;

/// Reads a range of keys from one section of some files, which follow each other in the order of those keys.
struct Cursor {
    files: VecDeque<Arc<RunFile>>,
    section: Section,
    keys: RangeInclusive<Key>,
    /// The blocks of the first file that are still to be read, once its index has been consulted.
    unread: Option<Range<usize>>,
    read: VecDeque<Block>,
    block: Block,
    value: Range<usize>,
}

impl Cursor {
    fn new(files: &[Arc<RunFile>], section: Section, keys: RangeInclusive<Key>) -> Self {
        let files = files.iter().cloned().collect();
        Self { files, section, keys, unread: None, read: VecDeque::new(), block: Block::default(), value: 0..0 }
    }

    #[inline]
    fn advance(&mut self) -> Result<Option<Key>> {
        loop {
            if let Some((key, value)) = self.block.find(|(key, _)| self.keys.contains(key)) {
                self.value = value;
                return Ok(Some(key));
            }
            match self.read.pop_front() {
                Some(block) => self.block = block,
                None if self.files.is_empty() => return Ok(None),
                None => Handle::current().block_on(self.read_ahead())?,
            }
        }
    }

    async fn read_ahead(&mut self) -> Result<()> {
        let file = Arc::clone(&self.files[0]);
        // Expiries are read again by every batch, so they count as a reason to keep a copy. A merge reads entries once.
        let (most, reads) = match self.section {
            Section::Entries => (ENTRY_BLOCKS_PER_READ, 0),
            Section::Expiries => (EXPIRY_BLOCKS_PER_READ, 1),
        };
        file.download_if_worthwhile(reads).await?;
        let index = file.index().await?;
        let unread = self.unread.take().unwrap_or_else(|| index.blocks(self.section, &self.keys));
        let blocks = unread.start..unread.end.min(unread.start + most);
        if blocks.end < unread.end {
            self.unread = Some(blocks.end..unread.end);
        } else {
            self.files.pop_front();
        }
        if blocks.is_empty() {
            return Ok(());
        }
        let all = index.bytes_of(blocks.clone());
        let bytes = file.read(&file.source()?, all.clone()).await?;
        for Range { start, end } in blocks.map(|block| index.bytes_of(block..block + 1)) {
            let part = bytes.slice((start - all.start) as usize..(end - all.start) as usize);
            self.read.push_back(Block::new(file.unseal(start, &part)?));
        }
        Ok(())
    }
}

/// Interleaves cursors by key. Of equal keys, that of the last cursor comes first.
struct Interleaved {
    cursors: Vec<Cursor>,
    heads: BinaryHeap<(Reverse<Key>, usize)>,
    /// The cursors that have to move on before the next key is known.
    spent: Vec<usize>,
}

impl Interleaved {
    fn new(cursors: Vec<Cursor>) -> Self {
        Self { spent: (0..cursors.len()).collect(), cursors, heads: BinaryHeap::new() }
    }

    #[inline]
    fn next(&mut self) -> Result<Option<(Key, usize)>> {
        while let Some(cursor) = self.spent.pop() {
            if let Some(key) = self.cursors[cursor].advance()? {
                self.heads.push((Reverse(key), cursor));
            }
        }
        let Some((Reverse(key), cursor)) = self.heads.pop() else { return Ok(None) };
        self.spent.push(cursor);
        Ok(Some((key, cursor)))
    }

    fn value(&self, cursor: usize) -> &[u8] {
        self.cursors[cursor].block.value(self.cursors[cursor].value.clone())
    }
}

/// The newest value of each key of some runs, in the order of the keys.
pub struct EntryScan {
    all: Interleaved,
    last: Option<Key>,
}

impl EntryScan {
    /// The oldest run comes first.
    pub fn new<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let cursor = |run: &Run| Cursor::new(&run.files, Section::Entries, Key::LEAST..=Key::GREATEST);
        Self { all: Interleaved::new(runs.into_iter().map(cursor).collect()), last: None }
    }

    /// The value that `next` has just returned from this run.
    pub fn value(&self, run: usize) -> &[u8] {
        self.all.value(run)
    }

    /// Also returns the position of the run that has the value.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(Key, &[u8], usize)>> {
        while let Some((key, run)) = self.all.next()? {
            if self.last.replace(key) != Some(key) {
                return Ok(Some((key, self.all.value(run), run)));
            }
        }
        Ok(None)
    }
}

/// The keys that a watermark closes, each once, soonest first.
pub struct ExpiryScan {
    all: Interleaved,
    /// The keys that have been given for the last position in the order. Nearly always there is only one.
    given: (Key, Vec<Key>),
}

impl ExpiryScan {
    /// Each run comes with the watermark up to which its entries have closed already.
    pub fn new<'a>(runs: impl Iterator<Item = (&'a Run, Option<i64>)>, watermark: Option<i64>) -> Self {
        let mut cursors = Vec::new();
        for (run, passed) in runs {
            let Some(watermark) = watermark.filter(|_| watermark > passed) else { continue };
            let from = passed.map_or(i64::MIN, |passed| passed + 1);
            let overlaps =
                |file: &RunFile| file.outline.expiries.is_some_and(|(first, last)| first <= watermark && last >= from);
            for file in run.files.chunks(1).filter(|file| overlaps(&file[0])) {
                cursors.push(Cursor::new(
                    file,
                    Section::Expiries,
                    expiry_key(from, 0)..=expiry_key(watermark, u64::MAX),
                ));
            }
        }
        Self { all: Interleaved::new(cursors), given: (Key::LEAST, Vec::new()) }
    }

    pub fn next(&mut self) -> Result<Option<Key>> {
        while let Some((position, cursor)) = self.all.next()? {
            let key = expiring_key(position, self.all.value(cursor));
            let (last, given) = &mut self.given;
            if std::mem::replace(last, position) != position {
                given.clear();
            }
            if !given.contains(&key) {
                given.push(key);
                return Ok(Some(key));
            }
        }
        Ok(None)
    }
}
