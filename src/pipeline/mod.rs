//! Runs a stream: recover, and then for each batch process, commit and publish. See docs/guarantees.md.

mod backlog;
mod commit;
mod control;
mod dry_run;
mod edit;
mod failpoint;
mod places;
mod plan;
mod process;
mod publish;
mod recover;
mod report;
mod scan;
mod tally;
mod trigger;
mod worker;

use std::sync::Arc;

use chrono::Utc;
use tokio::task::block_in_place;

use self::backlog::Backlog;
pub use self::control::{Context, Control, Observer};
use self::failpoint::{Step, crash_if_asked};
pub use self::places::{CHECKPOINTS, Places, default_checkpoint};
use self::plan::Plan;
use self::process::Job;
pub use self::process::Sample;
use self::scan::{Fate, Fates};
pub use self::trigger::run;
use crate::checkpoint::Checkpoint;
use crate::definition::Definition;
use crate::error::Result;
use crate::format::csv::Options;
use crate::record::{FileEntry, FileStatus, FileVersion, Shape};
use crate::source::files::FileSource;
use crate::state::State;
use crate::step::Moment;
use crate::storage::Created;

pub struct Stream {
    definition: Definition,
    context: Context,
    options: Options,
    source: FileSource,
    places: Places,
    checkpoint: Checkpoint,
    /// The batch that was next when the stream was opened.
    first_batch: u64,
    plan: Option<Arc<Plan>>,
    /// By signature. Each is loaded when a batch first needs it.
    states: Vec<(String, State)>,
    /// Files that were only touched. They are not worth a batch, so the next record takes them along.
    touched: Vec<FileEntry>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Committed,
    /// There was nothing to commit.
    Idle,
    /// Another writer committed first, so all that we hold is outdated.
    Lost,
}

impl Stream {
    async fn recover(&mut self, observer: &dyn Observer) -> Result<()> {
        if self.checkpoint.last().is_some() {
            self.checkpoint.secure().await?;
            self.publish(true).await?;
        }
        if let Some(plan) = &self.plan {
            observer.planned(&plan.steps.codes);
        }
        observer.published(&self.checkpoint, 0);
        Ok(())
    }

    /// Runs the next batch of the backlog. Files that cannot be read yet go to `deferred`.
    async fn load(
        &mut self,
        backlog: &mut Backlog,
        deferred: &mut Vec<FileVersion>,
        control: &Control,
        observer: &dyn Observer,
    ) -> Result<Outcome> {
        let (batch, started_at, (files, settled)) =
            (self.checkpoint.next_batch(), Utc::now(), self.next_files(backlog));
        let position = self.checkpoint.position();
        let checkpoint_id = position.map_or_else(|| fastrand::i64(1..), |position| position.checkpoint_id);
        let moment = Moment {
            watermark: position.and_then(|position| position.watermark),
            now: started_at.timestamp_micros(),
            seed: checkpoint_id as u64,
        };

        let job = Job { files: &files, settled, moment, sample: None, abandon: &control.abandon, observer };
        let mut processed = block_in_place(|| self.process(job))?;
        self.set_aside(&files, &mut processed.fates, deferred);
        let has_moved = self
            .checkpoint
            .position()
            .is_some_and(|position| position.source != self.source.folder.location.to_string());
        if processed.fates.is_empty() && !(has_moved && backlog.is_empty()) {
            self.clean_source(files.iter());
            return Ok(Outcome::Idle);
        }
        if batch == self.first_batch {
            self.places.checkpoint.require_conditional_writes().await?;
        }
        let record = self.record(&files, &mut processed, checkpoint_id, started_at).await?;
        crash_if_asked(Step::Processed, batch);

        let summary = record.summary.clone();
        if self.checkpoint.commit(record).await? == Created::Taken {
            tracing::info!("another process committed batch {batch} first; catching up");
            return Ok(Outcome::Lost);
        }
        crash_if_asked(Step::Committed, batch);
        self.touched.clear();
        control.retries.lock().retain(|path| !processed.fates.keys().any(|&file| files[file].path == *path));
        let checks: Vec<_> = processed
            .tally
            .checks
            .iter()
            .map(|((code, level), (count, _))| (Arc::clone(code), *level, *count))
            .collect();
        self.checkpoint.last().inspect(|record| observer.committed(record, &checks));

        self.publish(false).await?;
        crash_if_asked(Step::Published, batch);
        self.report(&files, &processed, &summary);
        if !(backlog.is_empty() && deferred.is_empty() && self.definition.trigger.ends()) {
            block_in_place(|| self.states.iter_mut().try_for_each(|(_, state)| state.commit(summary.watermark)))?;
        }
        observer.published(&self.checkpoint, self.states.iter().map(|(_, state)| state.bytes()).sum());
        self.tidy().await;
        Ok(Outcome::Committed)
    }

    /// Leaves only the fates that are worth a record.
    fn set_aside(&mut self, files: &[FileVersion], fates: &mut Fates, deferred: &mut Vec<FileVersion>) {
        fates.retain(|&file, fate| {
            let version = &files[file];
            if matches!(fate, Fate::Deferred) {
                deferred.push(version.clone());
                return false;
            }
            self.source.stop_watching(&version.path);
            let had_failed =
                self.checkpoint.ledger().get(&version.path).is_some_and(|entry| entry.status == FileStatus::Failed);
            let is_only_touched = matches!(fate, Fate::Touched) && !had_failed;
            if let Some(entry) = self.entry(version, fate, Default::default()).filter(|_| is_only_touched) {
                self.checkpoint.ledger_mut().enter(entry.clone());
                self.touched.push(entry);
            }
            !is_only_touched
        });
    }

    fn shape(&self) -> Option<&Shape> {
        self.checkpoint.position()?.shape.as_ref()
    }
}
