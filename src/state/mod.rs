//! The keyed state of a step. A batch's changes are kept in a layer above the committed state, until the batch is
//! committed or discarded.

mod bloom;
mod cell;
mod chain;
mod disk;
mod entry;
mod expiries;
mod layer;
mod set;

use std::borrow::Cow;
use std::sync::Arc;

pub use self::cell::Cell;
pub use self::disk::remove_abandoned_stores;
pub use self::entry::{Entry, Key, NEVER};
use self::entry::{Value, expiry};
use self::expiries::Expiries;
use self::layer::Layer;
use crate::error::Result;
use crate::resources::Resources;

/// `look_ahead` prefetches this many keys at a time, which is few enough that their pages stay in the TLB.
const KEYS_AHEAD: usize = 32;

pub struct State {
    committed: Layer,
    committed_keys: u64,
    expiries: Expiries,
    changes: Layer,
    new_keys: u64,
    new_expiries: Expiries,
    /// While a batch's files are tried one by one, this holds the changes made by the files that have passed.
    passed: Option<Layer>,
}

/// Which entries a batch emits as results.
#[derive(Clone, Copy)]
pub enum Selection {
    ClosedBy(Option<i64>),
    Changed,
    All,
}

impl State {
    pub fn new(resources: &Arc<Resources>) -> Self {
        Self {
            committed: Layer::new(resources),
            committed_keys: 0,
            expiries: Expiries::new(resources),
            changes: Layer::new(resources),
            new_keys: 0,
            new_expiries: Expiries::new(resources),
            passed: None,
        }
    }

    /// Estimates the bytes that the state takes in memory.
    pub fn bytes(&self) -> usize {
        self.committed.bytes() + self.changes.bytes() + self.expiries.bytes()
    }

    #[inline]
    pub fn get(&self, key: Key) -> Result<Option<Cow<'_, Value>>> {
        match (self.changes.get(key)?, &self.passed) {
            (None, Some(passed)) if let Some(value) = passed.get(key)? => Ok(Some(value)),
            (None, _) => self.committed.get(key),
            (changed, _) => Ok(changed),
        }
    }

    /// Returns the key's entry as it was before the current batch.
    pub fn get_committed(&self, key: Key) -> Result<Option<Entry>> {
        Ok(self.committed.get(key)?.and_then(Cow::into_owned).map(|entry| *entry))
    }

    /// Prefetches the coming keys into the CPU cache. Call it before claiming each `keys[next]`, to
    /// speed up the claims.
    #[inline]
    pub fn look_ahead(&self, keys: &[Key], next: usize) {
        if next.is_multiple_of(KEYS_AHEAD) {
            let coming = &keys[next..keys.len().min(next + KEYS_AHEAD)];
            self.changes.prefetch(coming);
            self.committed.prefetch(coming);
        }
    }

    /// Adds the key if it is new. Returns false if the state already has it.
    #[inline]
    pub fn claim(&mut self, key: Key, expires: i64) -> Result<bool> {
        if self.get(key)?.is_some() {
            return Ok(false);
        }
        self.count_new(key, expires);
        self.changes.put(key, (expires != NEVER).then(|| Box::new(Entry { expires, cells: Vec::new() })));
        Ok(true)
    }

    /// Applies `change` to the key's cells. A new key starts with no cells, and closes at `expires`.
    pub fn update(&mut self, key: Key, expires: i64, change: impl FnOnce(&mut Vec<Cell>)) -> Result<()> {
        let known = match self.changes.take_value(key)? {
            None => self.committed.get(key)?.map(Cow::into_owned),
            changed => changed,
        };
        let mut entry = known.flatten().unwrap_or_else(|| {
            self.count_new(key, expires);
            Box::new(Entry { expires, cells: Vec::new() })
        });
        change(&mut entry.cells);
        self.changes.put(key, Some(entry));
        Ok(())
    }

    fn count_new(&mut self, key: Key, expires: i64) {
        self.new_keys += 1;
        self.new_expiries.insert(expires, key);
    }

    pub fn keep_within_budget(&mut self) -> Result<()> {
        self.committed.keep_within_budget()?;
        self.expiries.keep_within_budget()?;
        self.new_expiries.keep_within_budget()?;
        self.changes.keep_within_budget()
    }

    pub fn select(&self, selection: Selection, mut visit: impl FnMut(Key, &Entry) -> Result<()>) -> Result<()> {
        let mut visit = |key, value: &Value| value.as_deref().map_or(Ok(()), |entry| visit(key, entry));
        match selection {
            Selection::Changed => self.changes.for_each(visit),
            Selection::All => self.for_each(visit),
            Selection::ClosedBy(watermark) => {
                self.closed_by(watermark, |key| self.get(key)?.map_or(Ok(()), |value| visit(key, &value)))
            }
        }
    }

    fn for_each(&self, mut visit: impl FnMut(Key, &Value) -> Result<()>) -> Result<()> {
        self.changes.for_each(&mut visit)?;
        self.committed.for_each(|key, value| if self.changes.get(key)?.is_some() { Ok(()) } else { visit(key, value) })
    }

    fn closed_by(&self, watermark: Option<i64>, mut visit: impl FnMut(Key) -> Result<()>) -> Result<()> {
        self.expiries.closed_by(watermark, |_, key| visit(key))?;
        self.new_expiries.closed_by(watermark, |_, key| visit(key))
    }

    pub fn discard_changes(&mut self) {
        self.changes.take();
        self.new_expiries.take();
        (self.new_keys, self.passed) = (0, None);
    }

    /// Ends the trial of one file: the keys that it claimed are kept for later trials if it passed, and are forgotten
    /// if not. After a trial, the batch's changes can only be discarded, never committed.
    pub fn end_trial(&mut self, has_passed: bool) -> Result<()> {
        let changes = self.changes.take();
        self.new_expiries.take();
        if !has_passed {
            return Ok(());
        }
        match &mut self.passed {
            Some(passed) => changes.for_each(|key, value| passed.put_within_budget(key, value.clone()))?,
            None => self.passed = Some(changes),
        }
        Ok(())
    }

    /// Merges a committed batch's changes into the state, and drops the entries that its watermark closes.
    pub fn commit(&mut self, watermark: Option<i64>) -> Result<()> {
        let changes = self.changes.take();
        if self.committed.is_empty() {
            self.committed = changes;
        } else {
            changes.for_each(|key, value| self.committed.put_within_budget(key, value.clone()))?;
        }
        self.committed_keys += std::mem::take(&mut self.new_keys);
        self.expiries.append(self.new_expiries.take())?;
        self.expiries.remove_closed(watermark, |key| {
            self.committed_keys -= 1;
            self.committed.remove(key)
        })?;
        self.keep_within_budget()
    }
}

fn is_open(value: &Value, watermark: Option<i64>) -> bool {
    Some(expiry(value)) > watermark
}
