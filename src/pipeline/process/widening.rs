//! Decides which of the columns that a batch's values would widen really do.

use tokio::runtime::Handle;

use super::{Batch, Processor};
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::pipeline::plan::Plan;
use crate::record::InputSchema;
use crate::schema::merged;
use crate::sink::{Sinks, TableSink};

impl Processor {
    /// Returns `known` with the wider types that `wanted` has, as far as the steps, their state and the tables allow.
    /// A column that cannot widen notes why. This blocks the thread.
    pub(super) fn widen(&self, known: &InputSchema, wanted: &InputSchema, batch: Batch) -> Result<InputSchema> {
        let is_retyped =
            |&at: &usize| merged(&known.columns[at].column.data_type, &wanted.columns[at].column.data_type).is_none();
        let retyped = Vec::from_iter((0..known.columns.len()).filter(is_retyped));
        let with_types = |columns: &InputSchema, positions: &[usize]| {
            let mut columns = columns.clone();
            positions.iter().for_each(|&at| columns.columns[at] = wanted.columns[at].clone());
            columns
        };
        let all = with_types(known, &retyped);
        if retyped.len() > 1 && self.obstacle_to(&all, batch)?.is_none() {
            return Ok(all);
        }
        let mut columns = known.clone();
        for at in retyped {
            let widened = with_types(&columns, &[at]);
            match self.obstacle_to(&widened, batch)? {
                None => columns = widened,
                obstacle => {
                    columns.columns[at].obstacle = obstacle;
                    columns.columns[at].settle_type();
                }
            }
        }
        Ok(columns)
    }

    fn obstacle_to(&self, columns: &InputSchema, batch: Batch) -> Result<Option<String>> {
        let checked = self.planner(batch.sinks, batch.checkpoint).plan(columns.clone()).and_then(|plan| {
            for sink in batch.sinks.tables().filter(|_| !plan.widened.is_empty()) {
                Handle::current().block_on(self.require_sole_writer(sink, batch.checkpoint))?;
            }
            check_tables(&plan, batch.sinks)
        });
        match checked {
            Ok(()) => Ok(None),
            // The error's advice is left out, because it is meant for someone who has edited a definition.
            Err(error) if error.is_refusal() => Ok(Some(error.cause().to_owned())),
            Err(error) => Err(error),
        }
    }

    /// Whoever else writes to a table counts on its types, so only an edit may change those.
    async fn require_sole_writer(&self, sink: &TableSink, checkpoint: &Checkpoint) -> Result<()> {
        let Some(table) = sink.lasting_table() else { return Ok(()) };
        let mut known = checkpoint.progress().into_iter().flat_map(|progress| &progress.tables);
        let rows_added = known.find(|known| known.id == table.id()).map_or(0, |known| known.rows_added);
        if self.definition.shard().is_some()
            || table.live_rows().await? as i64 + table.rows_removed() > rows_added as i64
        {
            return Err(Error::conflict(format!("others write to the table {} too", table.folder.location)));
        }
        Ok(())
    }
}

/// Makes sure that the rows of each table survive the plan's wider types. This blocks the thread.
pub(super) fn check_tables(plan: &Plan, sinks: &Sinks) -> Result<()> {
    for sink in sinks.tables().filter(|_| !plan.widened.is_empty()) {
        Handle::current().block_on(sink.check_widening(&plan.steps.output, &plan.widened))?;
    }
    Ok(())
}
