//! The ledger lists every source file that a stream has seen. It consists of pages of packed entries, in which a later
//! entry replaces an earlier one for the same path. A full page never changes, so a snapshot writes only new pages.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::{HashSet, HashTable};
use parking_lot::RwLock;
use xxhash_rust::xxh3::xxh3_64;

use super::packed::{Packed, pack};
use crate::record::{Consumed, Content, FileEntry, FileStatus, FileVersion};
use crate::safeguard::scaled;

const PAGE_BYTES: usize = scaled(1 << 20, 300) as usize;
/// Repacking is not worthwhile until the replaced entries outnumber the current ones by this many.
const TOLERATED_ENTRIES: usize = scaled(10_000, 2) as usize;

/// When many paths were loaded with the same content, a lookup by content finds only this many, the newest.
const PATHS_PER_CONTENT: usize = 8;

pub type Page = Arc<Vec<u8>>;

/// All clones of a ledger share its entries, so that a file listing on another thread can consult them.
#[derive(Clone, Default)]
pub struct Ledger(Arc<RwLock<Index>>);

#[derive(Default)]
struct Index {
    /// New entries go into the last page; all other pages are full.
    pages: Vec<Page>,
    by_path: HashTable<Place>,
    /// The entries that have loaded each content, keyed by the first half of the content's hash.
    by_content: HashTable<(u64, Place)>,
    sizes: HashSet<u64>,
    /// The head (a hash of the first bytes) and the length of each content that has records. Nothing is removed from
    /// this table, so it may include contents that the ledger has since forgotten.
    heads: HashTable<(u64, u64)>,
    /// The lengths of the contents that have records but no head, as format 2 stored them.
    headless: HashSet<u64>,
    failed: BTreeSet<Place>,
    replaced: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    page: u32,
    offset: u32,
}

impl Place {
    fn packed(self, pages: &[Page]) -> Packed<'_> {
        Packed(&pages[self.page as usize][self.offset as usize..])
    }

    fn entry(self, pages: &[Page]) -> FileEntry {
        self.packed(pages).entry().expect("it was read when it was indexed")
    }
}

impl Ledger {
    /// Indexes stored pages, which hold about `count` files. Returns `None` if a page cannot be decoded.
    pub fn from_pages(pages: Vec<Page>, count: usize) -> Option<Self> {
        let by_path = HashTable::with_capacity(count);
        let by_content = HashTable::with_capacity(count);
        let mut index = Index { pages: pages.clone(), by_path, by_content, ..Index::default() };
        for (page, bytes) in (0..).zip(&pages) {
            let mut rest = Packed(bytes);
            while !rest.0.is_empty() {
                let place = Place { page, offset: (bytes.len() - rest.0.len()) as u32 };
                index.note(&rest.entry()?, place);
            }
        }
        Some(Self(Arc::new(RwLock::new(index))))
    }

    pub fn pages(&self) -> Vec<Page> {
        self.0.read().pages.clone()
    }

    pub fn enter(&self, entry: &FileEntry) {
        self.0.write().enter(entry);
    }

    pub fn clear(&self) {
        *self.0.write() = Index::default();
    }

    /// Whether replaced entries take up most of the pages, so that `repack` is worthwhile.
    pub fn is_wasteful(&self) -> bool {
        let index = self.0.read();
        index.replaced > index.by_path.len() + TOLERATED_ENTRIES
    }

    pub fn repack(&self) {
        let mut index = Index::default();
        self.entries().for_each(|entry| index.enter(&entry));
        *self.0.write() = index;
    }

    pub fn get(&self, path: &str) -> Option<FileEntry> {
        let Index { pages, by_path, .. } = &*self.0.read();
        let is_it = |place: &Place| place.packed(pages).path() == Some(path.as_bytes());
        by_path.find(xxh3_64(path.as_bytes()), is_it).map(|place| place.entry(pages))
    }

    /// Returns the current entry of each path, in the order in which the entries were added.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = FileEntry> + use<> {
        let index = self.0.read();
        let pages = index.pages.clone();
        let mut places = Vec::from_iter(index.by_path.iter().copied());
        places.sort_unstable();
        places.into_iter().map(move |place| place.entry(&pages))
    }

    pub fn count(&self) -> usize {
        self.0.read().by_path.len()
    }

    pub fn failed(&self) -> u64 {
        self.0.read().failed.len() as u64
    }

    pub fn failed_versions(&self) -> Vec<FileVersion> {
        let index = self.0.read();
        index.failed.iter().map(|place| place.entry(&index.pages).version).collect()
    }

    /// Whether some content of this size was loaded. The answer stays true after that file has been rewritten.
    pub fn has_loaded_size(&self, bytes: u64) -> bool {
        self.0.read().sizes.contains(&bytes)
    }

    /// Whether a content of over `bytes` was loaded. If `head` is given, only a content with that head counts.
    pub fn has_longer(&self, bytes: u64, head: Option<u64>) -> bool {
        let index = self.0.read();
        match head {
            Some(head) => index.heads.iter_hash(head).any(|&(other, length)| other == head && length > bytes),
            None => index.sizes.iter().any(|&length| length > bytes),
        }
    }

    /// Finds a path whose last loaded version has this content.
    pub fn loaded_as(&self, content: &Content) -> Option<(String, Consumed)> {
        let holds_it =
            |entry: FileEntry| Some((entry.version.path, entry.consumed.filter(|held| held.content == *content)?));
        self.entries_with(content).into_iter().find_map(holds_it)
    }

    /// Returns the entries whose last version, or an earlier one, has this content, oldest first.
    pub fn entries_with(&self, content: &Content) -> Vec<FileEntry> {
        let index = self.0.read();
        let entries = index.places_with(content).into_iter().map(|place| place.entry(&index.pages));
        entries.filter(|entry| entry.versions().any(|(consumed, _)| consumed.content == *content)).collect()
    }

    /// Returns the lengths at which a prefix of a file, given by its heads and size, may equal a loaded content.
    pub fn prefix_lengths(&self, heads: impl Iterator<Item = u64>, size: u64) -> BTreeSet<u64> {
        let index = self.0.read();
        let found = heads.flat_map(|head| index.heads.iter_hash(head).filter(move |(other, _)| *other == head));
        let lengths = found.map(|&(_, length)| length).filter(|&length| length <= size);
        lengths.chain(index.headless.get(&size).copied()).collect()
    }
}

impl Index {
    fn enter(&mut self, entry: &FileEntry) {
        if self.pages.last().is_none_or(|page| page.len() >= PAGE_BYTES) {
            if let Some(full) = self.pages.last_mut().and_then(Arc::get_mut) {
                full.shrink_to_fit();
            }
            self.pages.push(Page::default());
        }
        let page = self.pages.len() - 1;
        let place = Place { page: page as u32, offset: self.pages[page].len() as u32 };
        pack(entry, Arc::make_mut(&mut self.pages[page]));
        self.note(entry, place);
    }

    fn note(&mut self, entry: &FileEntry, place: Place) {
        let path_at = |place: &Place| place.packed(&self.pages).path().unwrap_or_default();

        let path = entry.version.path.as_bytes();
        let slot = self.by_path.entry(xxh3_64(path), |other| path_at(other) == path, |other| xxh3_64(path_at(other)));
        let earlier = std::mem::replace(slot.or_insert(place).get_mut(), place);
        if earlier != place {
            self.replaced += 1;
            self.failed.remove(&earlier);
            for (consumed, _) in earlier.entry(&self.pages).versions() {
                self.forget(&consumed.content, earlier);
            }
        }
        if entry.status == FileStatus::Failed {
            self.failed.insert(place);
        }
        for (consumed, sample) in entry.versions() {
            self.note_content(consumed, sample.is_none_or(|sample| sample.count > 0), place);
        }
    }

    fn note_content(&mut self, &Consumed { content, head, .. }: &Consumed, has_records: bool, place: Place) {
        let holders = self.places_with(&content);
        if holders.len() >= PATHS_PER_CONTENT {
            self.forget(&content, holders[0]);
        }
        self.by_content.insert_unique(content.hash[0], (content.hash[0], place), |(hash, _)| *hash);
        self.sizes.insert(content.bytes);
        if !has_records {
            return;
        }
        match head {
            Some(head) => {
                let item = (head, content.bytes);
                self.heads.entry(head, |other| *other == item, |(head, _)| *head).or_insert(item);
            }
            None => {
                self.headless.insert(content.bytes);
            }
        }
    }

    fn places_with(&self, content: &Content) -> Vec<Place> {
        let found = self.by_content.iter_hash(content.hash[0]).filter(|(hash, _)| *hash == content.hash[0]);
        let mut places: Vec<Place> = found.map(|&(_, place)| place).collect();
        places.sort_unstable();
        places
    }

    fn forget(&mut self, content: &Content, place: Place) {
        if let Ok(indexed) = self.by_content.find_entry(content.hash[0], |other| *other == (content.hash[0], place)) {
            indexed.remove();
        }
    }
}
