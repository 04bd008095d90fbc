//! Runs a stream: recover, and then for each batch process, commit and publish. See docs/guarantees.md.

mod adopt;
mod backlog;
mod commit;
mod control;
mod conveyor;
mod deletions;
mod dispatch;
mod dry_run;
mod edit;
mod errand;
mod failpoint;
mod feed;
mod files;
mod lane;
mod ledger_entries;
mod lookout;
mod metadata;
mod overlap;
mod places;
mod plan;
mod process;
mod publish;
mod rebuild;
mod recover;
mod replay;
mod report;
mod sampling;
mod scan;
mod screening;
mod seeding;
mod tally;
mod topics;
mod trigger;
mod upkeep;
mod watching;
mod worker;

use std::sync::Arc;

use chrono::Utc;
use tokio::task::block_in_place;

use self::commit::Intake;
use self::control::RunContext;
#[cfg(test)]
pub use self::control::Unobserved;
pub use self::control::{Context, Control, Observer};
use self::dispatch::Couriers;
pub use self::errand::RepairJob;
use self::failpoint::{Step, crash_if_asked};
pub use self::places::{CHECKPOINTS, Places, default_checkpoint};
use self::plan::Plan;
use self::process::Processed;
pub use self::process::Sample;

pub use self::trigger::run;
use self::upkeep::Upkeep;
use crate::checkpoint::Checkpoint;
use crate::definition::Definition;
use crate::error::{ErrorKind, Result};
use crate::format::Options;
use crate::record::{StoredPlan, Summary, Totals};
use crate::safeguard::Safeguard;
use crate::source::Source;
use crate::state::State;
use crate::step::BatchContext;
use crate::storage::Created;
use crate::telemetry::Warnings;

pub struct Stream {
    definition: Definition,
    context: Context,
    options: Options,
    source: Source,
    places: Places,
    couriers: Couriers,
    warned: Warnings,
    checkpoint: Checkpoint,
    /// The batch that was next when the stream was opened.
    first_batch: u64,
    plan: Option<Arc<Plan>>,
    /// By signature. Each is loaded when a batch first needs it.
    states: Vec<(String, State)>,
    amendments: ledger_entries::Amendments,
    unsampled: sampling::Unsampled,
    /// Of the last batch that this process committed.
    own_totals: Option<Totals>,
    upkeep: Upkeep,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Committed,
    /// There was nothing to commit.
    Idle,
    /// Another writer committed first, or has asked to be next, so all that we hold is outdated.
    Lost,
}

impl Stream {
    async fn recover(&mut self, owner: RunContext<'_>) -> Result<Outcome> {
        if let Some(plan) = &self.plan {
            owner.observer.planned(&plan.steps.codes);
        }
        if self.checkpoint.last().is_some() && Safeguard::PublishBeforeNext.holds() {
            self.checkpoint.secure().await?;
            let must_plan_again = self.has_unpublished_rebuild();
            if self.publish_everywhere(true, owner).await? == Outcome::Lost || must_plan_again {
                return Ok(Outcome::Lost);
            }
        }
        owner.observer.published(&self.checkpoint, 0);
        self.leave_word(owner.ends);
        Ok(Outcome::Idle)
    }

    /// For a batch that starts now.
    fn moment(&self) -> BatchContext {
        let position = self.checkpoint.progress();
        BatchContext {
            watermark: position.and_then(|position| position.watermark),
            now: Utc::now().timestamp_micros(),
            seed: position.map_or_else(|| fastrand::i64(1..), |position| position.checkpoint_id) as u64,
        }
    }

    /// Commits and publishes a batch. After the last of a run, its state need not be kept at hand.
    async fn conclude(
        &mut self,
        intake: Intake<'_>,
        processed: &mut Processed,
        moment: BatchContext,
        is_last: bool,
        owner: RunContext<'_>,
    ) -> Result<Outcome> {
        let files = intake.files;
        let Some(summary) = self.commit(intake, processed, moment, owner).await? else { return Ok(Outcome::Lost) };
        self.own_totals = Some(summary.totals.clone());
        if self.publish_everywhere(false, owner).await? == Outcome::Lost {
            return Ok(Outcome::Lost);
        }
        crash_if_asked(Step::Published, summary.batch);

        self.report(files, processed, &summary);
        if !is_last && processed.plan.is_some() {
            block_in_place(|| self.states.iter_mut().try_for_each(|(_, state)| state.commit(summary.watermark)))?;
        }
        owner.observer.published(&self.checkpoint, self.states.iter().map(|(_, state)| state.bytes()).sum());
        self.leave_word(owner.ends);
        Ok(if self.checkpoint.is_held { Outcome::Lost } else { Outcome::Committed })
    }

    /// Gives `None` if another process was first.
    async fn commit(
        &mut self,
        intake: Intake<'_>,
        processed: &mut Processed,
        moment: BatchContext,
        owner: RunContext<'_>,
    ) -> Result<Option<Summary>> {
        let batch = self.checkpoint.next_batch();
        if batch == self.first_batch {
            self.places.checkpoint.require_conditional_writes().await?;
        }
        let record = self.record(intake, processed, moment).await?;
        if batch == 0 {
            self.start_keepers(owner.ends);
        }
        crash_if_asked(Step::Processed, batch);

        let summary = record.summary.clone();
        let written = (!Safeguard::LoserDeletesNothing.holds()).then(|| record.writes.clone());
        let created = self.checkpoint.commit(record).await;
        if let Some((writes, sink)) =
            written.zip(self.places.sinks().next()).filter(|_| !matches!(created, Ok(Created::Ours)))
        {
            sink.folder.delete_all(writes.into_iter().flat_map(|write| write.files).map(|file| file.path)).await?;
        }
        if created? == Created::Taken {
            tracing::info!("another process committed batch {batch} first; catching up");
            return Ok(None);
        }
        crash_if_asked(Step::Committed, batch);
        self.amendments = Default::default();
        let checks = processed.tally.checks.iter();
        let checks: Vec<_> = checks.map(|((code, level), (count, _))| (Arc::clone(code), *level, *count)).collect();
        self.checkpoint.last().inspect(|record| owner.observer.committed(record, &checks));
        Ok(Some(summary))
    }

    async fn publish_everywhere(&mut self, is_recovering: bool, owner: RunContext<'_>) -> Result<Outcome> {
        self.publish(is_recovering).await?;
        if let Some(mut refused) = self.dispatch(is_recovering, owner).await? {
            if self.commit(Intake::default(), &mut refused, self.moment(), owner).await?.is_none() {
                return Ok(Outcome::Lost);
            }
            self.publish(false).await?;
        }
        Ok(Outcome::Committed)
    }

    /// A writer that has overtaken us may have removed what we were reading, which is no fault.
    async fn unless_overtaken(&self, outcome: Result<Outcome>) -> Result<Outcome> {
        let Some(error) = outcome.as_ref().err().filter(|error| error.kind != ErrorKind::Abandoned) else {
            return outcome;
        };
        match self.checkpoint.is_outdated().await {
            Ok(true) => Ok(Outcome::Lost),
            Err(outage) if outage.kind == ErrorKind::Transient && error.kind != ErrorKind::Transient => Err(outage),
            _ => outcome,
        }
    }

    fn shape(&self) -> Option<&StoredPlan> {
        self.checkpoint.progress()?.shape.as_ref()
    }
}
