//! Commits a batch's record, publishes it, and recovers the last one after a crash.

mod overwritten;
mod prepare;

use std::sync::Arc;

use tokio::task::block_in_place;

use super::process::{BatchStats, Processed};
use super::{BatchResult, Loader};
use crate::error::{ErrorKind, Result};
use crate::failpoint::{Step, crash_if_asked};
use crate::record::CommitRecord;
use crate::run::RunContext;
use crate::safeguard::Safeguard;
use crate::sink::{Refusal, RetryPolicy, Sink, WriterContext, quarantine};
use crate::source::SourceProgress;
use crate::storage::Created;

impl Loader {
    /// Publishes what the sinks lack of the last record. It does not read the input again.
    pub(super) async fn recover(&mut self, run: RunContext<'_>) -> Result<BatchResult> {
        self.processor.warn_about_plan();
        if let Some(plan) = self.processor.plan() {
            run.observer.planned(&plan.steps.codes);
        }
        if self.checkpoint.last().is_some() && Safeguard::PublishBeforeNext.holds() {
            self.checkpoint.secure().await?;
            let must_plan_again = self.has_unpublished_columns();
            if self.publish(true, run).await? == BatchResult::Reopen || must_plan_again {
                return Ok(BatchResult::Reopen);
            }
        }
        self.notify_published(run);
        Ok(BatchResult::Done)
    }

    /// This is the only commit point. A process that does not know that it has won deletes nothing.
    pub(super) async fn commit(
        &mut self,
        record: CommitRecord,
        stats: &BatchStats,
        run: RunContext<'_>,
    ) -> Result<BatchResult> {
        let batch = record.summary.batch;
        if batch == 0 {
            self.upkeep.follow_tables(&self.sinks, run);
        }
        crash_if_asked(Step::Processed, batch);
        if self.checkpoint.commit(record).await? == Created::Taken {
            tracing::info!("another process committed batch {batch} first; catching up");
            return Ok(BatchResult::Reopen);
        }
        crash_if_asked(Step::Committed, batch);
        if let Some(record) = self.checkpoint.last() {
            run.observer.committed(record, &stats.failures());
        }
        Ok(BatchResult::Done)
    }

    /// Gives the last record to every sink. What a sink refuses goes to the quarantine, in a batch of its own.
    pub(super) async fn publish(&mut self, is_recovering: bool, run: RunContext<'_>) -> Result<BatchResult> {
        let Some(record) = self.checkpoint.last().cloned() else { return Ok(BatchResult::Done) };
        let mut refused = self.sinks.publish_files(&record, is_recovering, &self.processor.resources).await?;
        refused.extend(self.sinks.publish_messages(&record, &self.checkpoint, is_recovering, run).await?);
        if !refused.is_empty() {
            let mut processed = block_in_place(|| self.write_refused(&refused, record.summary.batch, run))?;
            let next = self
                .prepare(SourceProgress::default(), record.progress.clone(), &mut processed, self.batch_context(), run)
                .await?;
            if self.commit(next, &processed.stats, run).await? == BatchResult::Reopen {
                return Ok(BatchResult::Reopen);
            }
            if let Some(next) = self.checkpoint.last() {
                self.sinks.publish_files(next, false, &self.processor.resources).await?;
            }
        }
        if !is_recovering {
            crash_if_asked(Step::Published, record.summary.batch);
        }
        Ok(BatchResult::Done)
    }

    /// Tells the observer and the upkeep that every sink has the last record. It never waits.
    pub(super) fn notify_published(&mut self, run: RunContext) {
        run.observer.published(&self.checkpoint, self.processor.state_bytes());
        self.upkeep.notify_published(&mut self.checkpoint, &self.sinks, run);
    }

    /// Turns an error into `Reopen` if another writer has gone on meanwhile, since that one may have removed what this
    /// process was reading.
    pub(super) async fn unless_overtaken(&self, result: Result<BatchResult>) -> Result<BatchResult> {
        let kind = match &result {
            Err(error) if error.kind != ErrorKind::Abandoned => error.kind,
            _ => return result,
        };
        match self.checkpoint.is_outdated().await {
            Ok(true) => Ok(BatchResult::Reopen),
            Err(outage) if outage.kind == ErrorKind::Transient && kind != ErrorKind::Transient => Err(outage),
            _ => result,
        }
    }

    fn write_refused(&self, refused: &[Refusal], batch: u64, run: RunContext) -> Result<Processed> {
        let plan = Arc::new(super::plan::Plan::without_columns(&self.definition, &self.sinks)?);
        let retry = RetryPolicy::new(run);
        let now = chrono::Utc::now().timestamp_micros();
        let mut writer = self
            .sinks
            .quarantine
            .writer(&plan.quarantine, WriterContext { batch: self.checkpoint.next_batch(), retry: &retry })?;
        for refusal in refused {
            writer.write(&quarantine::refused(refusal, batch, now)?, 0)?;
        }
        tracing::warn!("{} refuses {} row(s) of batch {batch}; they are quarantined", refused[0].sink, refused.len());
        let stats = BatchStats { refused: refused.len() as u64, ..BatchStats::default() };
        Ok(Processed { quarantine: writer.finish()?, plan: Some(Arc::clone(&plan)), stats, ..Processed::default() })
    }
}
