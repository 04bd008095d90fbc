//! A layer maps keys to values. It stays in memory while the budget allows, and then spills to a
//! temporary store on disk.

use std::borrow::Cow;
use std::sync::Arc;

use super::bloom::BloomFilter;
use super::disk::{Disk, damaged, failed};
use super::entry::{self, Key, Value, heap_size};
use super::set::KeySet;
use crate::error::Result;
use crate::resources::{Reservation, Resources};

/// An upper bound on the keys that are added between two checks of the budget. One chunk of rows brings fewer.
const KEYS_PER_CHECK: usize = 1 << 14;

pub struct Layer {
    memory: hashbrown::HashMap<Key, Value>,
    heap: usize,
    /// The keys whose value is `None`. Such a key never gains an entry, and never closes.
    bare: KeySet,
    /// The values that were spilled. If a key is also in memory, the value in memory is the newer one.
    disk: Option<Disk>,
    /// A filter over the keys in `disk`.
    bloom: BloomFilter,
    reservation: Reservation,
}

impl Layer {
    pub fn new(resources: &Arc<Resources>) -> Self {
        Self {
            memory: hashbrown::HashMap::new(),
            heap: 0,
            bare: KeySet::new(),
            disk: None,
            bloom: BloomFilter::default(),
            reservation: resources.reserve(),
        }
    }

    /// Moves the contents out, and leaves `self` empty.
    pub fn take(&mut self) -> Self {
        let empty = Self::new(&self.reservation.resources);
        std::mem::replace(self, empty)
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.bare.len() == 0 && self.disk.is_none()
    }

    pub fn bytes(&self) -> usize {
        self.memory.allocation_size() + self.heap + self.bare.bytes()
    }

    pub fn prefetch(&self, keys: &[Key]) {
        self.bare.prefetch(keys);
    }

    #[inline]
    pub fn get(&self, key: Key) -> Result<Option<Cow<'_, Value>>> {
        if self.bare.contains(key) {
            return Ok(Some(Cow::Borrowed(&None)));
        }
        if let Some(value) = self.memory.get(&key) {
            return Ok(Some(Cow::Borrowed(value)));
        }
        let Some(disk) = self.disk.as_ref().filter(|_| self.bloom.may_hold(key)) else { return Ok(None) };
        let stored = disk.keyspace.get(key.to_bytes()).map_err(failed)?;
        stored.map(|bytes| entry::decode(&mut &bytes[..]).map(Cow::Owned).ok_or_else(damaged)).transpose()
    }

    /// Takes a key's value out of memory, or copies it from disk, so that the caller can change it and `put` it back.
    pub fn take_value(&mut self, key: Key) -> Result<Option<Value>> {
        match self.memory.remove(&key) {
            Some(value) => {
                self.heap -= heap_size(&value);
                Ok(Some(value))
            }
            None => Ok(self.get(key)?.map(Cow::into_owned)),
        }
    }

    #[inline]
    pub fn put(&mut self, key: Key, value: Value) {
        if value.is_none() {
            return self.bare.insert(key);
        }
        self.heap += heap_size(&value);
        if let Some(old) = self.memory.insert(key, value) {
            self.heap -= heap_size(&old);
        }
    }

    pub fn remove(&mut self, key: Key) -> Result<()> {
        if let Some(old) = self.memory.remove(&key) {
            self.heap -= heap_size(&old);
        }
        self.disk.as_ref().map_or(Ok(()), |disk| disk.keyspace.remove(key.to_bytes()).map_err(failed))
    }

    pub fn for_each(&self, mut visit: impl FnMut(Key, &Value) -> Result<()>) -> Result<()> {
        self.memory.iter().try_for_each(|(key, value)| visit(*key, value))?;
        self.bare.iter().try_for_each(|key| visit(key, &None))?;
        for stored in self.disk.iter().flat_map(|disk| disk.keyspace.iter()) {
            let (key, value) = stored.into_inner().map_err(failed)?;
            let (key, value) = Key::decode(&mut &key[..]).zip(entry::decode(&mut &value[..])).ok_or_else(damaged)?;
            if !self.memory.contains_key(&key) && !self.bare.contains(key) {
                visit(key, &value)?;
            }
        }
        Ok(())
    }

    /// Like `put`, but checks the memory budget at intervals. Use it to add a long run of keys.
    pub fn put_within_budget(&mut self, key: Key, value: Value) -> Result<()> {
        self.put(key, value);
        if (self.memory.len() + self.bare.len()).is_multiple_of(KEYS_PER_CHECK / 2) {
            self.keep_within_budget()
        } else {
            Ok(())
        }
    }

    pub fn keep_within_budget(&mut self) -> Result<()> {
        self.reservation.set(self.bytes());
        let will_grow = self.memory.len() + KEYS_PER_CHECK > self.memory.capacity();
        let growth = if will_grow { 2 * self.memory.allocation_size() } else { 0 };
        if self.reservation.must_spill(growth) {
            self.spill()?;
            self.reservation.set(0);
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let disk = match &mut self.disk {
            Some(disk) => disk,
            None => self.disk.insert(Disk::new(&self.reservation.resources)?),
        };
        let mut sorted: Vec<(Key, Value)> = std::mem::take(&mut self.memory).into_iter().collect();
        sorted.sort_unstable_by_key(|(key, _)| *key);
        self.heap = 0;
        let mut stored = |(key, value): (Key, Value)| {
            self.bloom.add(key);
            let mut encoded = Vec::new();
            entry::encode(&value, &mut encoded);
            (key.to_bytes(), encoded)
        };
        disk.ingest(sorted.into_iter().map(&mut stored))?;
        disk.ingest(std::mem::replace(&mut self.bare, KeySet::new()).into_sorted().map(|key| stored((key, None))))
    }
}
