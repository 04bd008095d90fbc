//! The stage that keeps a shard's share of the keys. Every shard sees every record up to this stage, so the first shard
//! alone accounts for the records that do not get this far.

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

use super::{Pass, Reject, Rows, Stage};
use crate::error::Result;
use crate::record::Reason;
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
}

impl Stage for KeyShard {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let is_own = self.own_rows(&rows.batch);
        // Only this shard's quarantine has a replayed record, so dropping it would lose it.
        if pass.is_replay() {
            let owners = self.owners(&rows.batch);
            return pass.reject(rows, &!&is_own, |row| {
                Reject::new(
                    Reason::Check,
                    None,
                    format!("its key belongs to shard {}; deliver the record again", owners[row]),
                )
            });
        }
        pass.leave_rejects_to_first_shard(self.index);
        let mut others = 0;
        let rows = rows.retain(&is_own, &mut others)?;
        pass.account.counts.rows_read -= others;
        Ok(rows)
    }
}
