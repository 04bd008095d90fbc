//! Runs a stream. `Stream::run` is the batch loop and `Loader::load` its body: together they are the commit protocol of
//! docs/guarantees.md. A replay, a rebuild and an adoption each run that body once, on an input of their own.

mod commit;
mod context;
mod jobs;
mod open;
mod plan;
mod process;
mod registration;
mod report;
mod retry;
mod upkeep;
mod withdrawal;

use std::sync::Arc;

pub use self::context::Context;
pub use self::jobs::{Repair, RepairJob, Unloaded};
use self::process::Processor;
pub use self::retry::run;
use self::upkeep::Upkeep;
use crate::checkpoint::Checkpoint;
use crate::definition::Definition;
use crate::error::Result;
use crate::record::Totals;
use crate::run::RunContext;
use crate::sink::{Sinks, StreamPaths};
use crate::source::{BatchInput, Health, Source, SourceContext};
use crate::step::BatchContext;
use crate::table::Watched;
use crate::telemetry::Warnings;

/// A stream that has been opened.
pub struct Stream {
    source: Box<dyn Source>,
    loader: Loader,
}

/// All of a stream but its source: it takes one input at a time to the sinks.
struct Loader {
    definition: Arc<Definition>,
    context: Context,
    processor: Processor,
    sinks: Sinks,
    checkpoint: Checkpoint,
    upkeep: Upkeep,
    paths: StreamPaths,
    warned: Warnings,
    /// The id that an empty checkpoint is going to get. State is hashed with it from the first attempt at a batch on.
    first_checkpoint_id: i64,
    /// The totals of the last batch that was committed since the stream was opened.
    own_totals: Option<Totals>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BatchResult {
    Done,
    /// Another writer has committed first, or has asked to be next. All that this process holds is outdated.
    Reopen,
}

impl Stream {
    /// Runs batches until the source has no more to give.
    async fn run(&mut self, run: RunContext<'_>, health: &Health) -> Result<BatchResult> {
        if self.loader.recover(run).await? == BatchResult::Reopen
            || jobs::widen::run(&mut self.loader, run).await? == BatchResult::Reopen
        {
            return Ok(BatchResult::Reopen);
        }
        loop {
            let next = tokio::select! {
                next = self.source.next(self.loader.source_context(run, health)) => next?,
                () = self.loader.commit_is_overwritten() => {
                    return self.loader.restore_commits(Watched::All).await.map(|_| BatchResult::Reopen);
                }
            };
            let Some(mut input) = next else {
                let last_look = run.control.abandon.run_until_cancelled(self.loader.restore_commits(Watched::All));
                return last_look.await.unwrap_or(Ok(BatchResult::Done));
            };
            if self.loader.load(&mut *input, run).await? == BatchResult::Reopen {
                return Ok(BatchResult::Reopen);
            }
            if self.loader.own_totals.is_some() {
                health.note_work();
            }
        }
    }
}

impl Loader {
    async fn load(&mut self, input: &mut dyn BatchInput, run: RunContext<'_>) -> Result<BatchResult> {
        // Process: data files are written under new names, so nothing is visible yet.
        let context = self.batch_context();
        let Some(mut processed) = self.process(input, context, run).await? else { return Ok(BatchResult::Reopen) };
        let mut progress = self.checkpoint.progress().cloned().unwrap_or_default();
        let Some(source) = input.finish(processed.splits(), &mut progress)? else {
            input.acknowledge(false, run);
            return Ok(BatchResult::Done);
        };

        run.control.confirm().await?;
        if self.restore_commits(Watched::Due).await? == BatchResult::Reopen {
            return Ok(BatchResult::Reopen);
        }

        // Commit: the record is created only if no other process has made one for this batch.
        let record = self.prepare(source, progress, &mut processed, context, run).await?;
        let summary = record.summary.clone();
        if self.commit(record, &processed.stats, run).await? == BatchResult::Reopen {
            return Ok(BatchResult::Reopen);
        }
        self.own_totals = Some(summary.totals.clone());

        // Publish: every sink gets what the record says, before the next batch begins.
        if self.publish(false, run).await? == BatchResult::Reopen {
            return Ok(BatchResult::Reopen);
        }
        self.report(input, &processed, &summary);

        self.notify_published(run);
        if self.checkpoint.is_held {
            return Ok(BatchResult::Reopen);
        }
        input.acknowledge(true, run);
        Ok(BatchResult::Done)
    }

    fn source_context<'a>(&'a self, run: RunContext<'a>, health: &'a Health) -> SourceContext<'a> {
        SourceContext { checkpoint: &self.checkpoint, run, health, has_columns: self.processor.has_columns() }
    }

    /// The context of a batch that starts now.
    fn batch_context(&self) -> BatchContext {
        let progress = self.checkpoint.progress();
        BatchContext {
            batch: self.checkpoint.next_batch(),
            watermark: progress.and_then(|progress| progress.watermark),
            now: chrono::Utc::now().timestamp_micros(),
            seed: progress.map_or(self.first_checkpoint_id, |progress| progress.checkpoint_id) as u64,
        }
    }
}
