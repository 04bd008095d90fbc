//! The two stages that keep a shard's share of the keys. A record is accounted for by the shard that owns its key, so
//! that shards which judge it differently, as at different times, still lose none. The first shard accounts for the
//! records that are rejected before they have a key.

use std::collections::BTreeMap;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::BooleanBuffer;

use super::{Account, Pass, Reject, Rows, Stage};
use crate::error::Result;
use crate::record::{Counts, Reason};
use crate::state::Key;

#[derive(Clone)]
pub struct KeyShard {
    pub index: u32,
    pub count: u32,
    pub columns: Vec<usize>,
}

impl KeyShard {
    /// The shards have no checkpoint in common, so the hash has a fixed seed.
    fn owners(&self, rows: &RecordBatch) -> Vec<u32> {
        let columns = Vec::from_iter(self.columns.iter().map(|&at| rows.column(at).clone()));
        Key::of_rows(&columns, rows.num_rows(), 0).into_iter().map(|key| key.share(self.count)).collect()
    }

    pub fn own_rows(&self, rows: &RecordBatch) -> BooleanBuffer {
        self.owners(rows).into_iter().map(|owner| owner == self.index).collect()
    }

    /// Returns the owner of each malformed record whose key could be read, by the record's origin.
    fn owners_of_damaged(&self, Rows { batch, origins }: &Rows) -> BTreeMap<u32, u32> {
        if self.columns.iter().any(|column| *column >= batch.num_columns()) {
            return BTreeMap::new();
        }
        let has_key = |row: &usize| self.columns.iter().all(|&column| batch.column(column).is_valid(*row));
        let owners = self.owners(batch);
        (0..origins.len()).filter(has_key).map(|row| (origins[row], owners[row])).collect()
    }
}

/// The stage that decides who owns each row. It runs as soon as the key columns have their final values.
pub struct AssignRows {
    pub shard: KeyShard,
    /// Whether the columns are those of the input, and so can be read from malformed records too.
    pub is_first: bool,
}

impl Stage for AssignRows {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let owners = self.shard.owners(&rows.batch);
        let is_foreign = BooleanBuffer::collect_bool(owners.len(), |row| owners[row] != self.shard.index);
        // Only this shard's quarantine has a replayed record, so dropping it would lose it.
        if pass.is_replay() {
            return pass.reject(rows, &is_foreign, |row| {
                Reject::new(
                    Reason::Check,
                    None,
                    format!("its key belongs to shard {}; deliver the record again", owners[row]),
                )
            });
        }
        let damaged = pass.malformed.damaged.as_ref().filter(|_| self.is_first);
        let damaged = damaged.map(|damaged| self.shard.owners_of_damaged(damaged)).unwrap_or_default();
        pass.account.keep_share_of_gone(self.shard.index, &damaged);
        pass.foreign = is_foreign.set_indices().map(|row| rows.origins[row]).collect();
        Ok(rows)
    }
}

/// The stage that drops the rows of other shards, once no step needs to see them. It has the shard's index.
pub struct DropForeignRows(pub u32);

impl Stage for DropForeignRows {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        if pass.is_replay() {
            return Ok(rows);
        }
        let foreign = std::mem::take(&mut pass.foreign);
        let mut is_own = vec![true; foreign.last().map_or(0, |last| *last as usize + 1)];
        foreign.iter().for_each(|&origin| is_own[origin as usize] = false);
        let is_own = |origin: u32| is_own.get(origin as usize).is_none_or(|is_own| *is_own);

        let Account { counts, rejects, failures, .. } = &mut pass.account;
        let mut dropped = 0;
        let kept = rows.origins.iter().map(|&origin| is_own(origin)).collect();
        let rows = rows.retain(&kept, &mut dropped)?;
        let rejected = rejects.extract_if(.., |reject| !is_own(reject.origin)).count() as u64;
        counts.rows_read -= foreign.len() as u64;
        counts.rows_quarantined -= rejected;
        counts.rows_filtered -= foreign.len() as u64 - dropped - rejected;
        // Every shard has counted the failures of rules so far, for all rows.
        if self.0 > 0 {
            failures.clear();
        }
        Ok(rows)
    }
}

impl Account {
    /// Of the records that have left the chunk so far, keeps those that are this shard's. `owners` has those of the
    /// malformed ones whose owner is known, by origin.
    pub fn keep_share_of_gone(&mut self, shard: u32, owners: &BTreeMap<u32, u32>) {
        let Counts { rows_read, rows_quarantined, rows_filtered, .. } = self.counts;
        let gone = rows_quarantined + rows_filtered;
        let keyless = if shard == 0 { gone - owners.len() as u64 } else { 0 };
        let own = keyless + owners.values().filter(|owner| **owner == shard).count() as u64;
        self.rejects.retain(|reject| owners.get(&reject.origin).copied().unwrap_or(0) == shard);
        let rows_quarantined = self.rejects.len() as u64;
        self.counts = Counts {
            rows_read: rows_read - gone + own,
            rows_quarantined,
            rows_filtered: own - rows_quarantined,
            ..Counts::default()
        };
    }
}
