//! Takes a fold's results through the rest of the stream, at the end of a batch.

use parking_lot::Mutex;

use super::origins::Origins;
use super::worker::{Work, Worker};
use super::{Batch, Processed, Processor};
use crate::definition::OutputMode;
use crate::error::{Error, Result};
use crate::state::{Selection, State};
use crate::step::{Emitted, Emitter, Fate, Folding, Pass, Rows, Spool};

impl Processor {
    /// Gives the results that the output mode asks for to new workers, and returns their work.
    pub(super) fn emit<'a>(
        &self,
        folding: &Folding,
        (state, spool): (&mut State, Spool),
        new_worker: impl Fn() -> Result<Worker<'a, 'a>> + Sync,
        batch: Batch,
        processed: &mut Processed,
    ) -> Result<Vec<Work>> {
        let selection = match self.definition.output_mode {
            _ if batch.sample.is_some() || self.definition.is_snapshot() => Selection::All,
            OutputMode::Append => Selection::ClosedBy(processed.watermark),
            OutputMode::Complete if processed.stats.counts().rows_read > 0 => Selection::All,
            OutputMode::Update | OutputMode::Complete => Selection::Changed,
        };
        let updates = matches!(selection, Selection::Changed);
        let sends_messages = batch.sinks.need_deletions();
        // A table that this batch creates or overwrites has no rows to replace.
        let replaces_rows =
            updates && !folding.key_names.is_empty() && batch.sinks.tables().any(|sink| sink.lasting_table().is_some());
        let emitter = Emitter::new(folding, state, spool, selection, updates && sends_messages)?;
        let keys = Mutex::new(&mut processed.keys);
        // One worker sends all messages, so that they keep their order.
        self.resources.on_cores(if sends_messages { 1 } else { emitter.workers }, || {
            let mut worker = new_worker()?;
            while let Some(mut emitted) = emitter.next()? {
                if batch.run.control.abandon.is_cancelled() {
                    return Err(Error::abandoned());
                }
                let fates = worker.take_results(folding, &mut emitted)?;
                if updates {
                    worker.stats.changes += emitter.settle(&emitted, &fates)?;
                }
                if replaces_rows {
                    let replaced = folding.replaced_keys(&emitted, &fates)?;
                    keys.lock().add(&replaced)?;
                }
            }
            worker.into_work()
        })
    }
}

impl Worker<'_, '_> {
    /// Results are no records, so they are counted apart.
    fn take_results(&mut self, folding: &Folding, emitted: &mut Emitted) -> Result<Vec<Fate>> {
        let (results, place) = (&emitted.rows, emitted.place);
        let live = Rows { origins: (0..results.num_rows() as u32).collect(), batch: results.clone() }
            .retain(&emitted.is_live, &mut 0)?;
        self.stats.emitted += live.count() as u64;
        if let Some(earlier) = emitted.earlier.take().filter(|earlier| earlier.count() > 0) {
            self.post_deletions(folding, earlier, live.clone(), place)?;
        }

        let origins = Origins::Results(results);
        let mut pass = Pass::new(self.batch.context, place, &[]);
        let rows = folding.refine(live, &mut pass)?;
        let mut fates = vec![Fate::Dropped; results.num_rows()];
        rows.origins.iter().for_each(|&origin| fates[origin as usize] = Fate::Written);
        let rejected_by_steps = pass.account.rejects.len();
        self.deliver(rows, place, &origins, &mut pass)?;
        pass.account.rejects[rejected_by_steps..]
            .iter()
            .for_each(|reject| fates[reject.origin as usize] = Fate::Refused);
        self.stats.results += pass.account.counts;
        self.account_for(pass.finish(), place, &origins).map(|()| fates)
    }
}
