//! In `update` mode, tells the sinks that take messages of each key that no longer has a row.

use std::collections::HashSet;

use super::worker::Worker;
use crate::error::Result;
use crate::sink::RowId;
use crate::step::{Folding, Pass, Rows, is_true};

impl Worker<'_, '_> {
    /// A row is gone if `delete_when` deleted it, or if it no longer passes a later step or the sink's `where`.
    /// `earlier` and `now` are a fold's results before and after this batch, with the same origin for the same key.
    pub(super) fn post_deletions(&mut self, folding: &Folding, earlier: Rows, now: Rows, place: u64) -> Result<()> {
        // What these passes reject is accounted for when the results themselves are delivered.
        let mut pass = Pass::new(self.batch.context, place, &[]);
        let earlier = folding.refine(earlier, &mut pass)?;
        let now = folding.refine(now, &mut pass)?;
        let stream = self.batch.context.seed;
        let batch = self.batch.checkpoint.next_batch();
        for (writer, planned) in self.writers.iter_mut().zip(&self.plan.sinks) {
            let mut share = |rows: &Rows| {
                let (rows, wanted) = pass.evaluate(rows.clone(), &planned.condition)?;
                wanted.first().map_or(Ok(rows.clone()), |wanted| rows.retain(&is_true(wanted), &mut 0))
            };
            let held = share(&earlier)?;
            let staying = HashSet::<u32>::from_iter(share(&now)?.origins);
            let is_gone = held.origins.iter().map(|origin| !staying.contains(origin)).collect();
            let gone = held.retain(&is_gone, &mut 0)?;
            let id = |&origin: &u32| RowId {
                id: format!("{stream:016x}-{batch}-{}-deleted", place + u64::from(origin)),
                origin: None,
            };
            writer.delete(&gone.batch, gone.origins.iter().map(id).collect(), place)?;
        }
        Ok(())
    }
}
