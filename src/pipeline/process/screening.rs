//! Finds the files that exceed `max_error_rate` when the files of a batch share state. A file may fail only for
//! repeating the keys of an earlier one that fails itself, so files are judged in order, and a failed file's keys are
//! forgotten before the next is read.

use super::scan::{Consumer, Scan};
use super::worker::Worker;
use super::{Batch, Processor};
use crate::error::Result;
use crate::format::{Chunk, ReadError, Reader};
use crate::pipeline::plan::Plan;
use crate::sink::RetryPolicy;
use crate::source::{SampleSize, SplitResults};
use crate::state::State;
use crate::step::OrderedState;

impl Processor {
    /// Reads the batch once on one thread, and writes nothing. Gives each failing file with the cause.
    pub(super) fn screen(
        &self,
        batch: Batch,
        plan: &Plan,
        reader: Reader,
        skipped: &SplitResults,
        states: &mut [State],
    ) -> Result<Vec<(usize, String)>> {
        states.iter_mut().for_each(State::discard_changes);
        let ordered: Vec<OrderedState> = states.iter_mut().map(OrderedState::new).collect();
        let keeping_no_rows = Batch {
            sample: Some(SampleSize { files: 0, chunks_per_file: 0, inferred_chunks_per_file: 0, rows_kept: 0 }),
            ..batch
        };
        let retry = RetryPolicy::new(batch.run);
        let screener = || {
            Ok(Screener {
                worker: Worker::new(self, keeping_no_rows, plan, reader, &ordered, &retry)?,
                file: 0,
                failed: Vec::new(),
            })
        };
        Ok(Scan { is_serial: true, ..self.scan(batch, reader, skipped) }.run(screener)?.outputs.concat())
    }
}

struct Screener<'a, 'state> {
    worker: Worker<'a, 'state>,
    file: usize,
    failed: Vec<(usize, String)>,
}

impl Screener<'_, '_> {
    fn end_file(&mut self) -> Result<()> {
        let failure = std::mem::take(&mut self.worker.stats).over_error_rate().next();
        self.worker.states.iter().try_for_each(|ordered| ordered.state().end_trial(failure.is_none()))?;
        self.failed.extend(failure);
        Ok(())
    }
}

impl Consumer for Screener<'_, '_> {
    type Output = Vec<(usize, String)>;

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        if std::mem::replace(&mut self.file, chunk.file()) != chunk.file() {
            self.end_file()?;
        }
        self.worker.take(place, chunk)
    }

    fn finish(mut self) -> Result<Self::Output> {
        self.end_file().map(|()| self.failed)
    }
}
