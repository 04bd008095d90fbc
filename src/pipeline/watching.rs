//! When a stream of files runs its batches.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, Sifter};
use super::lookout::Lookout;
use super::trigger::{Runner, until_next_tick};
use super::{Outcome, Stream};
use crate::definition::Trigger;
use crate::error::Result;
use crate::record::FileVersion;
use crate::source::files::SourceFolder;

/// How soon a file that is still being written is looked at again.
const RECHECK: Duration = Duration::from_millis(250);
/// A run that ends by itself waits no longer than this for such files.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// Looks that find nothing to load come up to this far apart, so that a busy writer's events cannot keep a core busy.
const MAX_DEBOUNCE: Duration = Duration::from_millis(20);

impl Runner<'_> {
    async fn list(
        &mut self,
        stream: &mut Stream,
        sifter: &Sifter,
        listing: impl Future<Output = Result<Vec<FileVersion>>>,
    ) -> Result<Backlog> {
        let listed = self.owner.control.stop.run_until_cancelled(listing).await.transpose()?;
        let backlog = stream.backlog(sifter, listed.unwrap_or_default());
        self.note_listed(backlog.is_empty());
        self.show(&backlog, &[]);
        Ok(backlog)
    }

    fn show(&self, backlog: &Backlog, deferred: &[FileVersion]) {
        self.owner
            .observer
            .backlog(backlog.len() + deferred.len(), backlog.iter().chain(deferred).map(|file| file.size).sum());
    }

    fn has_work(&self, stream: &Stream, backlog: &Backlog) -> bool {
        (!backlog.is_empty() || stream.owes_record()) && !self.owner.control.stop.is_cancelled()
    }

    async fn load(
        &mut self,
        stream: &mut Stream,
        source: &SourceFolder,
        backlog: &mut Backlog,
        deferred: &mut Vec<FileVersion>,
    ) -> Result<Outcome> {
        let outcome = stream.load_files(source, backlog, deferred, self.owner).await?;
        self.has_loaded |= outcome == Outcome::Committed;
        self.show(backlog, deferred);
        Ok(outcome)
    }

    /// Samples some of the files that have no sample yet. Returns false if there were none.
    fn sample_some(&self, stream: &mut Stream, sifter: &Sifter) -> Result<bool> {
        let files = stream.unsampled.take_turn();
        if files.is_empty() || sifter.source.options.snapshot || self.owner.control.stop.is_cancelled() {
            return Ok(false);
        }
        tokio::task::block_in_place(|| stream.sample_files(&sifter.source, &files, self.owner)).map(|()| true)
    }

    /// Loads what is there now.
    pub(super) async fn drain(&mut self, stream: &mut Stream, source: &Arc<SourceFolder>) -> Result<Outcome> {
        let sifter = stream.sifter(source, self.owner.control);
        let everything = || async { Ok(sifter.list(None).await?.files) };
        let mut backlog = self.list(stream, &sifter, everything()).await?;
        let mut first_wait = None;
        loop {
            let mut deferred = Vec::new();
            while self.has_work(stream, &backlog) {
                if self.load(stream, source, &mut backlog, &mut deferred).await? == Outcome::Lost {
                    return Ok(Outcome::Lost);
                }
            }
            let may_wait = deferred.is_empty()
                || first_wait.get_or_insert_with(Instant::now).elapsed() < MAX_WAIT.max(2 * source.settle());
            let mut awaited = HashSet::new();
            for file in deferred {
                if may_wait && source.watched_for(&file) < source.settle() + 4 * RECHECK {
                    awaited.insert(file.path);
                } else {
                    source.warn_once(format!("{} is still being written, and is left for the next run", file.path));
                }
            }
            if awaited.is_empty() || !self.pause(RECHECK).await {
                return self.sample_before_ending(stream, &sifter).await;
            }
            backlog = self.list(stream, &sifter, everything()).await?;
            backlog.retain(|file| awaited.contains(&file.path));
        }
    }

    async fn sample_before_ending(&mut self, stream: &mut Stream, sifter: &Sifter) -> Result<Outcome> {
        let started = Instant::now();
        while started.elapsed() < MAX_WAIT && self.sample_some(stream, sifter)? {
            if self.load(stream, &sifter.source, &mut Backlog::new(), &mut Vec::new()).await? == Outcome::Lost {
                return Ok(Outcome::Lost);
            }
        }
        Ok(Outcome::Idle)
    }

    /// Loads files as they come.
    pub(super) async fn follow(&mut self, stream: &mut Stream, source: &Arc<SourceFolder>) -> Result<Outcome> {
        let trigger = stream.definition.trigger;
        let poll_interval = source.poll_interval();
        let sifter = stream.sifter(source, self.owner.control);
        let mut lookout = Lookout::new(sifter.clone(), trigger);
        let mut left = Vec::new();
        let mut debounce = Duration::ZERO;
        while !self.owner.control.stop.is_cancelled() {
            let listed_at = Instant::now();
            let mut backlog = self.list(stream, &sifter, lookout.look(left)).await?;
            let mut deferred = Vec::new();
            let mut pause = None;
            let listing_took = listed_at.elapsed();
            let next_batch = stream.checkpoint.next_batch();
            while pause.is_none() && self.has_work(stream, &backlog) {
                let started = Instant::now();
                let is_stale =
                    source.options.latest_first || listed_at.elapsed() > poll_interval.max(10 * listing_took);
                pause = match (self.load(stream, source, &mut backlog, &mut deferred).await?, trigger) {
                    (Outcome::Lost, _) => return Ok(Outcome::Lost),
                    (Outcome::Idle, _) => None,
                    (Outcome::Committed, Trigger::Interval(interval)) => Some(until_next_tick(interval.0)),
                    (Outcome::Committed, Trigger::Continuous(interval)) => {
                        Some(interval.0.saturating_sub(started.elapsed()))
                    }
                    (Outcome::Committed, _) => is_stale.then_some(Duration::ZERO),
                };
            }
            let was_in_vain = stream.checkpoint.next_batch() == next_batch;
            match (pause, trigger) {
                (None, _) if self.sample_some(stream, &sifter)? && stream.owes_record() => {}
                (Some(pause), _) => drop(self.pause(pause).await),
                (None, Trigger::Interval(interval)) => drop(self.pause(until_next_tick(interval.0)).await),
                (None, _) => {
                    let patience = if deferred.is_empty() { poll_interval } else { poll_interval.min(RECHECK) };
                    self.owner
                        .control
                        .stop
                        .run_until_cancelled(tokio::time::timeout(patience, self.owner.control.wake.notified()))
                        .await;
                    let is_flurry = was_in_vain && listed_at.elapsed() < 2 * MAX_DEBOUNCE;
                    let rest = if lookout.takes_hints() { Duration::ZERO } else { 3 * listing_took };
                    debounce =
                        if is_flurry { (2 * debounce + MAX_DEBOUNCE / 64).min(MAX_DEBOUNCE) } else { Duration::ZERO };
                    if let Some(rest) = debounce.max(rest).checked_sub(listed_at.elapsed()) {
                        self.pause(rest).await;
                    }
                }
            }
            left = backlog.into_iter().chain(deferred).collect();
        }
        Ok(Outcome::Idle)
    }
}
