//! One attempt at a batch: a reading of its input under one plan.

use std::sync::Arc;

use super::scan::Scanned;
use super::worker::{Work, Worker};
use super::{Batch, BatchStats, Processed, Processor};
use crate::error::Result;
use crate::format::Reader;
use crate::pipeline::plan::Plan;
use crate::record::FormatHints;
use crate::safeguard::Safeguard;
use crate::sink::RetryPolicy;
use crate::source::{SplitResult, SplitResults};
use crate::state::State;
use crate::step::OrderedState;
use crate::step::Spool;

pub enum Attempt {
    Done(Box<Processed>),
    /// These splits failed after they had given rows or columns, so all that the attempt wrote has to be written again.
    Spoiled(SplitResults),
    NeedsInference,
    /// A column has amounts in two currencies. The next attempt holds each column to the first sign that it had.
    MixedCurrencies(FormatHints),
}

/// What all readings of one attempt share.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    pub batch: Batch<'a>,
    pub plan: &'a Plan,
    pub reader: Reader<'a>,
    pub retry: &'a RetryPolicy<'a>,
}

impl Processor {
    pub(super) fn attempt(
        &self,
        batch: Batch,
        plan: &Arc<Plan>,
        reader: Reader,
        skipped: &SplitResults,
        states: &mut [State],
    ) -> Result<Attempt> {
        let retry = RetryPolicy::new(batch.run);
        let reading = Reading { batch, plan, reader, retry: &retry };
        let (scanned, spool) = match &plan.steps.snapshot_history {
            Some(history) => {
                (self.read_snapshots(reading, history, skipped, &mut states[history.slot])?, Spool::default())
            }
            None => self.read(reading, skipped, states)?,
        };
        if scanned.needs_inference {
            return Ok(Attempt::NeedsInference);
        }
        let mut processed = Processed { plan: Some(Arc::clone(plan)), ..Processed::of(scanned.results) };
        for work in scanned.outputs {
            processed.add(work);
        }

        let mut failed = scanned.failed;
        if failed.is_empty() {
            if let (first, true) = processed.stats.first_currencies() {
                return Ok(Attempt::MixedCurrencies(first));
            }
            let mut rejected = batch.input.incomplete_splits(skipped);
            if rejected.is_empty() {
                rejected = self.mostly_rejected(batch, &processed.stats, plan, reader, skipped, states)?;
            }
            failed.extend(rejected.into_iter().map(|(split, cause)| (split, SplitResult::Failed(cause))));
        }
        // Inference reads only the schema of a file that states one, so a file can give columns and then fail at its
        // first row.
        if reader.inference.is_some() {
            let results = processed.results.iter().filter(|(split, _)| !skipped.contains_key(split));
            let unreadable = results.filter(|(_, result)| matches!(result, SplitResult::Failed(_)));
            failed.extend(unreadable.map(|(split, result)| (*split, result.clone())));
        }
        if !failed.is_empty() && Safeguard::DiscardFailedAttempt.holds() {
            return Ok(Attempt::Spoiled(failed));
        }
        processed.results.extend(failed);

        processed.watermark = batch.context.watermark.max(self.watermark_after(&processed.stats));
        if let Some(folding) = &plan.steps.folding {
            let new_worker = || Worker::new(self, batch, plan, reader, &[], &retry);
            let held = (&mut states[folding.slot], spool);
            self.emit(folding, held, new_worker, batch, &mut processed)?
                .into_iter()
                .for_each(|work| processed.add(work));
        }
        Ok(Attempt::Done(Box::new(processed)))
    }

    /// Runs the splits through the steps. Also returns the rows that the fold has held back, if there is one.
    pub(super) fn read(
        &self,
        reading: Reading,
        skipped: &SplitResults,
        states: &mut [State],
    ) -> Result<(Scanned<Work>, Spool)> {
        let Reading { batch, plan, reader, retry } = reading;
        let mut ordered: Vec<OrderedState> = states.iter_mut().map(OrderedState::new).collect();
        let scanned =
            self.scan(batch, reader, skipped).run(|| Worker::new(self, batch, plan, reader, &ordered, retry))?;
        let spool = plan.steps.folding.as_ref().map(|folding| ordered.swap_remove(folding.slot).spool);
        Ok((scanned, spool.unwrap_or_default()))
    }

    /// Gives the splits that fail for their share of rejected records, each with the cause.
    fn mostly_rejected(
        &self,
        batch: Batch,
        stats: &BatchStats,
        plan: &Plan,
        reader: Reader,
        skipped: &SplitResults,
        states: &mut [State],
    ) -> Result<Vec<(usize, String)>> {
        if !batch.input.splits_fail_alone() {
            return stats.require_error_rate_of_whole().map(|()| Vec::new());
        }
        let mut failed: Vec<_> = stats.over_error_rate().collect();
        if failed.len() > 1 && !states.is_empty() && plan.steps.snapshot_history.is_none() {
            // No earlier split can be to blame for the first one's failure.
            failed.truncate(1);
            failed.extend(self.screen(batch, plan, reader, skipped, states)?);
        }
        if failed.is_empty() && self.definition.is_snapshot() && batch.sample.is_none() {
            failed.extend(stats.unfit_as_snapshot());
        }
        Ok(failed)
    }

    fn watermark_after(&self, stats: &BatchStats) -> Option<i64> {
        if self.definition.is_snapshot() {
            return None;
        }
        Some(stats.latest_event? - self.definition.watermark.as_ref()?.delay.micros())
    }
}

impl Processed {
    fn add(&mut self, work: Work) {
        self.stats.merge(work.stats);
        self.outputs.resize_with(work.outputs.len(), Default::default);
        self.outputs.iter_mut().zip(work.outputs).for_each(|(all, output)| all.merge(output));
        self.quarantine.merge(work.quarantine);
    }
}
