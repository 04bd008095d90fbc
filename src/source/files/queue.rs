//! When a stream of files lists its source, and when its next batch is due.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::{Backlog, take_files, take_snapshot};
use super::batch::FileResults;
use super::discovery::FileDiscovery;
use super::order::{Rank, sort_for_loading};
use super::pending::PendingFileFilter;
use super::{LedgerUpdates, SourceFolder};
use crate::checkpoint::Checkpoint;
use crate::definition::{CleanSource, Trigger};
use crate::error::Result;
use crate::record::{FileVersion, StreamProgress};
use crate::run::{RunContext, until_next_tick};
use crate::source::SourceContext;

/// A file that is still being written is looked at again after this long.
const RECHECK: Duration = Duration::from_millis(250);
/// A run that ends by itself waits no longer than this for such files, and samples old files no longer either.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// Listings that find nothing to load come up to this far apart, so that a busy writer's events cannot keep a core busy.
const MAX_DEBOUNCE: Duration = Duration::from_millis(20);

pub enum Work {
    /// A batch of the backlog is due.
    Load,
    /// There is nothing to load, so these files can be sampled.
    Sample(Vec<FileVersion>),
}

pub struct FileQueue {
    filter: PendingFileFilter,
    trigger: Trigger,
    /// A stream that does not end by itself follows its source through this.
    discovery: Option<FileDiscovery>,
    backlog: Backlog,
    /// The files of this round that could not be read yet.
    deferred: Vec<FileVersion>,
    /// The files of this round that wait for their markers.
    unmarked: Vec<FileVersion>,
    /// This is `None` until the source has been listed.
    round: Option<Round>,
    /// A run that ends has waited for unfinished files since then.
    waiting_since: Option<Instant>,
    /// A run that ends has loaded all that it will, and has been sampling since then.
    sampling_since: Option<Instant>,
    debounce: Duration,
}

/// One listing of the source, and the batches that load what it found.
struct Round {
    listed_at: Instant,
    listing_took: Duration,
    batch_started_at: Instant,
    has_committed: bool,
    /// Once this is set, the round is over, and the next begins after so long.
    pause: Option<Duration>,
}

impl FileQueue {
    pub fn new(folder: &Arc<SourceFolder>, trigger: Trigger, updates: &LedgerUpdates, context: SourceContext) -> Self {
        let control = context.run.control;
        // Another stream's listing could be older than a notification that this one has already taken.
        if folder.queue.is_none() {
            folder
                .shared_listing
                .get_or_init(|| folder.folder.share_listings(Arc::clone(&control.wake), control.asked_at));
        }
        let filter = PendingFileFilter::new(folder, updates, context);
        let discovery = (!trigger.ends()).then(|| FileDiscovery::new(filter.clone(), trigger));
        Self {
            filter,
            trigger,
            discovery,
            backlog: Backlog::new(),
            deferred: Vec::new(),
            unmarked: Vec::new(),
            round: None,
            waiting_since: None,
            sampling_since: None,
            debounce: Duration::ZERO,
        }
    }

    /// Waits until there is work. Gives `None` when the run is over or has been stopped.
    pub async fn wait(&mut self, updates: &mut LedgerUpdates, context: SourceContext<'_>) -> Result<Option<Work>> {
        while !context.run.is_stopped() {
            match self.round.as_ref().map(|round| round.pause) {
                None => self.list(updates, context).await?,
                Some(Some(pause)) => {
                    context.run.pause(pause).await;
                    self.list(updates, context).await?;
                }
                Some(_) if !self.backlog.is_empty() || self.owes_record(updates, context.checkpoint.progress()) => {
                    return Ok(Some(Work::Load));
                }
                Some(_) if self.trigger.ends() && self.sampling_since.is_none() => {
                    self.await_unfinished(updates, context).await?
                }
                Some(_) if let Some(files) = self.files_to_sample(updates, context) => {
                    return Ok(Some(Work::Sample(files)));
                }
                Some(_) if self.trigger.ends() => break,
                Some(_) => {
                    self.await_news(context.run).await;
                    self.list(updates, context).await?;
                }
            }
        }
        Ok(None)
    }

    /// Whether a record is due though no file is loaded, such as one that says that the source has moved.
    pub fn owes_record(&self, updates: &LedgerUpdates, stored: Option<&StreamProgress>) -> bool {
        let has_moved =
            stored.is_some_and(|stored| !stored.source.is_empty() && stored.source != self.filter.folder.name());
        let owes_start =
            self.filter.folder.owes_first_start && stored.is_none_or(|stored| stored.first_start.is_none());
        self.backlog.is_empty() && (updates.is_record_due || has_moved || owes_start)
    }

    /// Gives the files of the next batch, and the results of those that need no reading.
    pub fn take_batch(&mut self, checkpoint: &Checkpoint) -> (Vec<FileVersion>, FileResults) {
        if let Some(round) = &mut self.round {
            round.batch_started_at = Instant::now();
        }
        let options = &self.filter.folder.options;
        if self.filter.folder.keeps_history {
            return (self.backlog.pop_front().into_iter().collect(), FileResults::new());
        }
        if self.filter.folder.replaces_table {
            let shown = checkpoint.progress().and_then(|progress| progress.snapshot.as_ref());
            return take_snapshot(
                &mut self.backlog,
                options,
                shown.map(|(modified, path)| Rank(*modified, path)),
                checkpoint.ledger(),
            );
        }
        let files = if self.trigger == Trigger::Once {
            self.backlog.drain(..).collect()
        } else {
            take_files(&mut self.backlog, options)
        };
        (files, FileResults::new())
    }

    pub fn defer(&mut self, file: FileVersion) {
        self.deferred.push(file);
        // A snapshot could not load after a newer one, so the newer ones wait for it.
        if self.filter.folder.keeps_history {
            self.deferred.extend(self.backlog.drain(..));
        }
    }

    /// Whether the run will load no more files.
    pub fn is_exhausted(&self) -> bool {
        self.trigger.ends() && self.backlog.is_empty() && self.deferred.is_empty()
    }

    /// Decides whether the round goes on after a batch.
    pub fn end_batch(&mut self, has_committed: bool, run: RunContext) {
        self.show_backlog(run);
        self.settle_notifications(run);
        let folder = &self.filter.folder;
        let Some(round) = &mut self.round else { return };
        if !has_committed {
            return;
        }
        round.has_committed = true;
        let listing_age = round.batch_started_at - round.listed_at;
        let is_stale = folder.options.latest_first || listing_age > folder.poll_interval().max(10 * round.listing_took);
        round.pause = match self.trigger {
            Trigger::Once | Trigger::AvailableNow => None,
            Trigger::Interval(interval) => Some(until_next_tick(interval.0)),
            Trigger::Continuous(interval) => Some(interval.0.saturating_sub(round.batch_started_at.elapsed())),
            Trigger::Asap => is_stale.then_some(Duration::ZERO),
        };
    }

    /// Begins a round.
    async fn list(&mut self, updates: &mut LedgerUpdates, context: SourceContext<'_>) -> Result<()> {
        let listed_at = Instant::now();
        let left = self.backlog.drain(..).chain(self.unmarked.drain(..)).collect();
        let deferred = std::mem::take(&mut self.deferred);
        let listing = async {
            match &mut self.discovery {
                Some(discovery) => discovery.look(left, deferred).await,
                None => Ok(self.filter.list(None).await?.files),
            }
        };
        let Some(listed) = context.run.control.stop.run_until_cancelled(listing).await else { return Ok(()) };
        let mut waiting = self.filter.waiting_among(listed?, updates);
        sort_for_loading(&mut waiting, &self.filter.folder);
        self.unmarked = self.filter.folder.hold_unmarked(&mut waiting).await?;
        self.backlog = waiting.into();
        if self.round.is_none() {
            self.report_first_listing(context);
        }
        context.note_answer(self.backlog.is_empty());
        self.show_backlog(context.run);
        self.settle_notifications(context.run);
        self.round = Some(Round {
            listed_at,
            listing_took: listed_at.elapsed(),
            batch_started_at: listed_at,
            has_committed: false,
            pause: None,
        });
        Ok(())
    }

    fn report_first_listing(&self, context: SourceContext) {
        let folder = &self.filter.folder;
        if self.filter.matches_nothing() {
            context.run.observer.matched_nothing();
            // A source that is cleaned is empty whenever the stream has caught up.
            if folder.options.clean_source == CleanSource::Off || context.checkpoint.ledger().count() == 0 {
                folder.warn_once(folder.no_match());
            }
        }
        if let Some((first, marker)) = self.unmarked.first().zip(folder.scope.marker.as_ref()) {
            let count = self.unmarked.len();
            folder.warn_once(format!(
                "{count} file(s) wait for a marker, such as {} for {}",
                first.path,
                marker.of(&first.path)
            ));
        }
    }

    /// In a run that ends, gives the deferred files a little longer. Once none is worth waiting for, loading is over.
    async fn await_unfinished(&mut self, updates: &mut LedgerUpdates, context: SourceContext<'_>) -> Result<()> {
        let folder = &self.filter.folder;
        let mut awaited = HashSet::new();
        for file in self.deferred.drain(..) {
            let has_time =
                self.waiting_since.get_or_insert_with(Instant::now).elapsed() < MAX_WAIT.max(2 * folder.settle());
            if has_time && folder.watched_for(&file) < folder.settle() + 4 * RECHECK {
                awaited.insert(file.path);
            } else {
                folder.warn_once(format!("{} is still being written, and is left for the next run", file.path));
                if folder.keeps_history {
                    break;
                }
            }
        }
        if awaited.is_empty() {
            self.sampling_since = Some(Instant::now());
        } else if context.run.pause(RECHECK).await {
            self.list(updates, context).await?;
            self.backlog.retain(|file| awaited.contains(&file.path));
        }
        Ok(())
    }

    /// A stream that follows its source samples one turn for each round, so that new files do not wait for the rest.
    fn files_to_sample(&mut self, updates: &LedgerUpdates, context: SourceContext) -> Option<Vec<FileVersion>> {
        let is_out_of_time = self.sampling_since.is_some_and(|since| since.elapsed() > MAX_WAIT);
        if is_out_of_time || !context.has_columns || self.filter.folder.options.snapshot {
            return None;
        }
        let files = updates.unsampled.take_turn();
        if files.is_empty() {
            return None;
        }
        if let (Some(round), Trigger::Asap | Trigger::Continuous(_)) = (&mut self.round, self.trigger) {
            round.pause = Some(RECHECK);
        }
        Some(files)
    }

    /// Waits, after a round that has loaded all that it could, until the source is worth another look.
    async fn await_news(&mut self, run: RunContext<'_>) {
        let Some(round) = &self.round else { return };
        if let Trigger::Interval(interval) = self.trigger {
            run.pause(until_next_tick(interval.0)).await;
            return;
        }
        let poll_interval = self.filter.folder.poll_interval();
        let longest = if self.deferred.is_empty() { poll_interval } else { poll_interval.min(RECHECK) };
        run.control.stop.run_until_cancelled(tokio::time::timeout(longest, run.control.wake.notified())).await;

        let is_flurry = !round.has_committed && round.listed_at.elapsed() < 2 * MAX_DEBOUNCE;
        self.debounce =
            if is_flurry { (2 * self.debounce + MAX_DEBOUNCE / 64).min(MAX_DEBOUNCE) } else { Duration::ZERO };
        let is_look_cheap = self.discovery.as_ref().is_some_and(FileDiscovery::takes_hints);
        let rest = if is_look_cheap { Duration::ZERO } else { 3 * round.listing_took };
        if let Some(rest) = self.debounce.max(rest).checked_sub(round.listed_at.elapsed()) {
            run.pause(rest).await;
        }
    }

    /// Call this only while every file that a look has found is either committed or in one of the lists.
    fn settle_notifications(&mut self, run: RunContext) {
        let Some(notifications) = self.discovery.as_mut().and_then(|discovery| discovery.notifications.as_mut()) else {
            return;
        };
        notifications.report(run.observer);
        if notifications.has_unsettled() {
            let waiting = self.backlog.iter().chain(&self.deferred).chain(&self.unmarked);
            let waiting: HashSet<&str> = waiting.map(|file| file.path.as_str()).collect();
            notifications.settle(|path| waiting.contains(path));
        }
    }

    fn show_backlog(&self, run: RunContext) {
        let bytes = self.backlog.iter().chain(&self.deferred).map(|file| file.size).sum();
        run.observer.backlog(self.backlog.len() + self.deferred.len(), bytes);
    }
}
