//! The keyed state of a step, as a log-structured merge tree. A batch's changes collect in a hash table, and become
//! immutable sorted runs that the batch commits to the checkpoint. Runs are read by range, so the cost of a batch follows
//! the keys that it has, and not the size of the state.

mod cell;
mod entry;
mod file;
mod filter;
mod format_2;
mod key;
mod layout;
mod lookup;
mod memtable;
mod merge;
mod run;
mod scan;
mod select;
mod store;

use std::sync::Arc;

pub use self::cell::{Cell, RowEncoder};
pub use self::entry::{Entry, NEVER};
use self::file::Allowance;
pub use self::key::Key;
pub use self::lookup::Found;
use self::memtable::Memtable;
use self::merge::{BackgroundMerge, local_destination, merge_locally};
use self::run::{Destination, Run, RunWriter};
pub use self::select::{Selected, Selection};
pub use self::store::Staging;
use crate::error::Result;
use crate::resources::{Reservation, Resources};
use crate::safeguard::scaled;

/// `look_ahead` prefetches this many keys at a time, which is few enough that their pages stay in the TLB.
const KEYS_AHEAD: usize = 32;
/// A flush takes another core for every this many bytes of the memtable.
const FLUSH_BYTES_PER_CORE: usize = scaled(32 << 20, 1000) as usize;
/// A larger memtable would hardly be faster, however much memory there is.
const MAX_MEMTABLE_BYTES: usize = 160 << 20;

/// Keys are handled a chunk at a time: `fetch` them, then `get`, `claim` or `put` them, and then `keep_within_budget`.
pub struct State {
    /// The runs of earlier batches, oldest first.
    committed: Vec<Run>,
    committed_keys: u64,
    /// The committed entries that this closes count as absent.
    watermark: Option<i64>,
    merge: Option<BackgroundMerge>,
    /// The batch's changes are in these runs, oldest first, and in the memtable.
    pending: Vec<Run>,
    memtable: Memtable,
    new_keys: u64,
    /// While a batch's files are tried one by one, this many of the pending runs are those of files that have passed.
    passed_runs: usize,
    fetched: Found,
    /// This buffer spares `put` an allocation.
    value: Vec<u8>,
    reservation: Reservation,
}

impl State {
    pub fn new(resources: &Arc<Resources>) -> Self {
        Self {
            committed: Vec::new(),
            committed_keys: 0,
            watermark: None,
            merge: None,
            pending: Vec::new(),
            memtable: Memtable::default(),
            new_keys: 0,
            passed_runs: 0,
            fetched: Found::default(),
            value: Vec::new(),
            reservation: resources.reserve(),
        }
    }

    /// Estimates the bytes that the state takes in memory.
    pub fn bytes(&self) -> usize {
        self.reservation.bytes()
    }

    /// How many keys the batch has added so far.
    pub fn new_keys(&self) -> u64 {
        self.new_keys
    }

    /// Reads what the runs have for these keys. This blocks on the store.
    pub fn fetch(&mut self, keys: &[Key]) -> Result<()> {
        if self.runs().next().is_some() {
            let unchanged = (0..keys.len()).filter(|&at| {
                self.look_ahead(keys, at);
                self.memtable.get(keys[at]).is_none()
            });
            self.fetched = Found::search(self.runs(), unchanged.map(|at| keys[at]).collect())?;
        }
        Ok(())
    }

    /// Finds the keys' entries as they were before the current batch. This blocks on the store.
    pub fn fetch_committed(&self, keys: Vec<Key>) -> Result<Found> {
        Found::search(self.runs().skip(self.pending.len()), keys)
    }

    /// Prefetches the coming keys into the CPU cache. Call it before handling each `keys[next]`, to speed that up.
    #[inline]
    pub fn look_ahead(&self, keys: &[Key], next: usize) {
        if next.is_multiple_of(KEYS_AHEAD) {
            self.memtable.prefetch(&keys[next..keys.len().min(next + KEYS_AHEAD)]);
        }
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<Entry<'_>> {
        self.memtable.get(key).map(Entry::decode).or_else(|| self.fetched.get(key))
    }

    /// Adds the key, without a payload, if it is new. Returns false if the state already has it.
    #[inline]
    pub fn claim(&mut self, key: Key, expires: i64) -> bool {
        let is_new = self.get(key).is_none();
        if is_new {
            self.put(key, Entry { expires, payload: &[] });
        }
        is_new
    }

    #[inline]
    pub fn put(&mut self, key: Key, entry: Entry) {
        self.value.clear();
        entry.encode(&mut self.value);
        let is_new = self.memtable.insert(key, &self.value) && self.fetched.get(key).is_none();
        self.new_keys += u64::from(is_new);
    }

    /// Flushes the memtable if it is full, and shares the remaining room among the files. Filters come before copies,
    /// and newer files before older ones, because a small run's filter saves as many reads as a large run's.
    pub fn keep_within_budget(&mut self) -> Result<()> {
        self.fetched = Found::default();
        let budget = self.reservation.resources.budget();
        let memtable_limit = self.reservation.room().clamp(budget / 32, budget / 4).min(MAX_MEMTABLE_BYTES);
        if self.memtable.bytes() > memtable_limit {
            self.flush()?;
            merge_locally(&mut self.pending, self.passed_runs, u64::MAX, None)?;
        }
        let mut room = self.reservation.room().saturating_sub(memtable_limit) as u64;
        let mut take = |bytes: u64| room.checked_sub(bytes).map(|rest| room = rest).is_some();
        let files = || self.runs().flat_map(|(run, _)| &run.files);
        let filters = Vec::from_iter(files().map(|file| take(file.filter_bytes())));
        let held =
            files().zip(filters).map(|(file, filter)| file.allow(Allowance { filter, copy: take(file.outline.bytes) }));
        let held = held.sum::<Result<u64>>()?;
        self.reservation.set(held as usize + self.memtable.bytes());
        Ok(())
    }

    pub fn discard_changes(&mut self) {
        (self.memtable, self.pending, self.fetched, self.new_keys, self.passed_runs) = Default::default();
    }

    /// Ends the trial of one file: the keys that it claimed are kept for later trials if it passed, and are forgotten
    /// if not. After a trial, the batch's changes can only be discarded, never committed.
    pub fn end_trial(&mut self, has_passed: bool) -> Result<()> {
        if has_passed {
            self.flush()?;
            merge_locally(&mut self.pending, 0, u64::MAX, None)?;
            self.passed_runs = self.pending.len();
        }
        self.memtable = Memtable::default();
        self.pending.truncate(self.passed_runs);
        self.keep_within_budget()
    }

    /// Goes through all runs, newest first, each with the watermark that has closed entries of it. The batch's own
    /// entries stay open until it ends.
    fn runs(&self) -> impl Iterator<Item = (&Run, Option<i64>)> {
        let committed = self.committed.iter().map(|run| (run, self.watermark));
        committed.chain(self.pending.iter().map(|run| (run, None))).rev()
    }

    /// Turns the memtable into a run, and frees its memory.
    pub fn flush(&mut self) -> Result<()> {
        let bytes = self.memtable.bytes() as u64;
        self.flush_to(|| local_destination(bytes))
    }

    /// Each range of keys is sorted and written by a thread of its own, to a destination of its own.
    fn flush_to(&mut self, destination: impl Fn() -> Destination + Sync) -> Result<()> {
        if self.memtable.is_empty() {
            return Ok(());
        }
        let resources = &self.reservation.resources;
        let count = (self.memtable.bytes() / FLUSH_BYTES_PER_CORE).clamp(1, resources.cores());
        let ranges = std::mem::take(&mut self.memtable).into_ranges(count);
        let parts = resources.map(ranges, |range| {
            let mut writer = RunWriter::new(destination());
            range.drain_sorted(|key, value| writer.add(key, value))?;
            writer.finish()
        })?;
        self.pending.push(Run { files: parts.into_iter().flat_map(|part| part.files).collect() });
        Ok(())
    }
}

#[cfg(test)]
mod tests;
