//! When a stream of files runs its batches.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::trigger::{Runner, until_next_tick};
use super::{Outcome, Stream};
use crate::definition::Trigger;
use crate::error::Result;
use crate::record::FileVersion;
use crate::source::files::FileSource;

/// How soon a file that is still being written is looked at again.
const RECHECK: Duration = Duration::from_millis(250);
/// A run that ends by itself waits no longer than this for such files.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// The least time between listings, so that a busy writer's events cannot keep a core busy.
const DEBOUNCE: Duration = Duration::from_millis(20);

impl Runner<'_> {
    async fn list(&mut self, stream: &Stream, source: &FileSource) -> Result<Backlog> {
        let backlog = self
            .owner
            .control
            .stop
            .run_until_cancelled(stream.backlog(source, self.owner.control))
            .await
            .transpose()?
            .unwrap_or_default();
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
        (!backlog.is_empty() || stream.has_moved()) && !self.owner.control.stop.is_cancelled()
    }

    async fn load(
        &mut self,
        stream: &mut Stream,
        source: &FileSource,
        backlog: &mut Backlog,
        deferred: &mut Vec<FileVersion>,
    ) -> Result<Outcome> {
        let outcome = stream.load_files(source, backlog, deferred, self.owner).await?;
        self.has_loaded |= outcome == Outcome::Committed;
        self.show(backlog, deferred);
        Ok(outcome)
    }

    /// Loads what is there now.
    pub(super) async fn drain(&mut self, stream: &mut Stream, source: &FileSource) -> Result<Outcome> {
        let (mut backlog, mut first_wait) = (self.list(stream, source).await?, None);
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
                return Ok(Outcome::Idle);
            }
            backlog = self.list(stream, source).await?;
            backlog.retain(|file| awaited.contains(&file.path));
        }
    }

    /// Loads files as they come.
    pub(super) async fn follow(&mut self, stream: &mut Stream, source: &FileSource) -> Result<Outcome> {
        let (trigger, poll_interval) = (stream.definition.trigger, source.poll_interval());
        let is_on_the_clock = matches!(trigger, Trigger::Interval(_));
        let _watcher = (!is_on_the_clock).then(|| source.watch(Arc::clone(&self.owner.control.wake)));
        while !self.owner.control.stop.is_cancelled() {
            let listed_at = Instant::now();
            let (mut backlog, mut deferred, mut pause) = (self.list(stream, source).await?, Vec::new(), None);
            let listing_took = listed_at.elapsed();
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
            match (pause, trigger) {
                (Some(pause), _) => drop(self.pause(pause).await),
                (None, Trigger::Interval(interval)) => drop(self.pause(until_next_tick(interval.0)).await),
                (None, _) => {
                    let patience = if deferred.is_empty() { poll_interval } else { poll_interval.min(RECHECK) };
                    self.owner
                        .control
                        .stop
                        .run_until_cancelled(tokio::time::timeout(patience, self.owner.control.wake.notified()))
                        .await;
                    self.pause(DEBOUNCE.max(3 * listing_took).saturating_sub(listed_at.elapsed())).await;
                }
            }
        }
        Ok(Outcome::Idle)
    }
}
