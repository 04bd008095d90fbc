//! An index of the keys that a watermark will close, soonest first. Like the entries themselves, it
//! moves to disk when memory is short.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::disk::{Disk, damaged, failed};
use super::{Key, NEVER};
use crate::error::Result;
use crate::resources::{Reservation, Resources};

pub struct Expiries {
    memory: BTreeSet<(i64, Key)>,
    disk: Option<Disk>,
    /// No key on disk closes before this time. Searches start here, to skip the tombstones that removals leave.
    earliest_on_disk: i64,
    reservation: Reservation,
}

impl Expiries {
    pub fn new(resources: &Arc<Resources>) -> Self {
        Self { memory: BTreeSet::new(), disk: None, earliest_on_disk: NEVER, reservation: resources.reserve() }
    }

    /// Moves the contents out, and leaves `self` empty.
    pub fn take(&mut self) -> Self {
        let empty = Self::new(&self.reservation.resources);
        std::mem::replace(self, empty)
    }

    pub fn bytes(&self) -> usize {
        self.memory.len() * 2 * size_of::<(i64, Key)>()
    }

    pub fn insert(&mut self, expires: i64, key: Key) {
        if expires != NEVER {
            self.memory.insert((expires, key));
        }
    }

    pub fn append(&mut self, other: Self) -> Result<()> {
        if self.memory.is_empty() && self.disk.is_none() {
            *self = other;
            return Ok(());
        }
        other.closed_by(Some(NEVER), |expires, key| {
            self.insert(expires, key);
            self.keep_within_budget()
        })
    }

    pub fn closed_by(&self, watermark: Option<i64>, mut visit: impl FnMut(i64, Key) -> Result<()>) -> Result<()> {
        let Some(watermark) = watermark else { return Ok(()) };
        self.memory
            .iter()
            .take_while(|(expires, _)| *expires <= watermark)
            .try_for_each(|&(expires, key)| visit(expires, key))?;
        let Some(disk) = &self.disk else { return Ok(()) };
        if self.earliest_on_disk > watermark {
            return Ok(());
        }
        for stored in
            disk.keyspace.range(encode(self.earliest_on_disk, Key(0, 0))..=encode(watermark, Key(u64::MAX, u64::MAX)))
        {
            let (expires, key) = decode(&stored.key().map_err(failed)?).ok_or_else(damaged)?;
            visit(expires, key)?;
        }
        Ok(())
    }

    pub fn remove_closed(&mut self, watermark: Option<i64>, mut visit: impl FnMut(Key) -> Result<()>) -> Result<()> {
        while let Some(&(_, key)) = self.memory.first().filter(|(expires, _)| Some(*expires) <= watermark) {
            self.memory.pop_first();
            visit(key)?;
        }
        let Some((disk, passed)) = self.disk.as_ref().zip(watermark) else { return Ok(()) };
        self.closed_by(watermark, |expires, key| {
            disk.keyspace.remove(encode(expires, key)).map_err(failed).and_then(|()| visit(key))
        })?;
        self.earliest_on_disk = self.earliest_on_disk.max(passed + 1);
        Ok(())
    }

    pub fn keep_within_budget(&mut self) -> Result<()> {
        self.reservation.set(self.bytes());
        let Some(&(earliest, _)) = self.memory.first() else { return Ok(()) };
        if !self.reservation.must_spill(0) {
            return Ok(());
        }
        let disk = match &self.disk {
            Some(disk) => disk,
            None => self.disk.insert(Disk::new(&self.reservation.resources)?),
        };
        self.earliest_on_disk = self.earliest_on_disk.min(earliest);
        self.reservation.set(0);
        disk.ingest(
            std::mem::take(&mut self.memory).into_iter().map(|(expires, key)| (encode(expires, key), Vec::new())),
        )
    }
}

/// Flips the sign bit of the time, so that the bytes sort in the order of the times.
fn encode(expires: i64, key: Key) -> [u8; 24] {
    let mut bytes = [0; 24];
    bytes[..8].copy_from_slice(&(expires ^ i64::MIN).to_be_bytes());
    bytes[8..].copy_from_slice(&key.to_bytes());
    bytes
}

fn decode(bytes: &[u8]) -> Option<(i64, Key)> {
    let (expires, mut key) = bytes.split_first_chunk()?;
    Some((i64::from_be_bytes(*expires) ^ i64::MIN, Key::decode(&mut key)?))
}
