//! Finds a running stream's new files without listing a large source each time.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::path::Path as Key;
use tokio_util::task::AbortOnDropHandle;

use super::notifications::Notifications;
use super::pending::PendingFileFilter;
use super::watch::Hints;
use crate::definition::Trigger;
use crate::error::Result;
use crate::record::FileVersion;

/// A source of up to this many files is always listed whole, since that is quicker than a commit. In a bucket it takes
/// one request.
const FEW_FILES: usize = 1000;
/// The pause between two polls of a large folder is at least this many times as long as the last poll took.
const REST: u32 = 20;
const MAX_TIME_BETWEEN_LISTINGS: Duration = Duration::from_secs(300);
/// While the queue of notifications is down, the source is listed this often.
const LISTING_WITHOUT_QUEUE: Duration = Duration::from_secs(60);

pub struct FileDiscovery {
    filter: PendingFileFilter,
    hints: Arc<Hints>,
    watcher: Option<notify::RecommendedWatcher>,
    /// This task lists the source in the background, and adds what the watcher or the queue has missed to the hints.
    poller: Option<AbortOnDropHandle<()>>,
    pub notifications: Option<Notifications>,
    may_skip_listings: bool,
    /// How many files the last full listing saw.
    seen: usize,
    last_key: Option<Key>,
    listed_at: Instant,
}

impl FileDiscovery {
    pub fn new(filter: PendingFileFilter, trigger: Trigger) -> Self {
        let hints = Hints::new(Arc::clone(&filter.control.wake));
        let is_on_the_clock = matches!(trigger, Trigger::Interval(_));
        Self {
            watcher: if is_on_the_clock { None } else { filter.folder.watch(Arc::clone(&hints)) },
            may_skip_listings: !is_on_the_clock && filter.folder.options.poll_interval.is_none(),
            notifications: filter
                .folder
                .queue
                .as_ref()
                .map(|queue| Notifications::start(queue, &filter.folder, Arc::clone(&filter.control.wake))),
            poller: None,
            seen: 0,
            last_key: None,
            listed_at: Instant::now(),
            hints,
            filter,
        }
    }

    /// Whether `look` uses hints, and so is quick however long the last full listing took.
    pub fn takes_hints(&self) -> bool {
        self.poller.is_some()
    }

    /// Returns the files that wait to be loaded. `left` holds the files from the previous call that were not loaded, and
    /// `deferred` those that could not be read as they were listed.
    pub async fn look(&mut self, mut left: Vec<FileVersion>, deferred: Vec<FileVersion>) -> Result<Vec<FileVersion>> {
        let source = &self.filter.folder;
        let hinted = self.hints.take();
        let retries = Vec::from_iter(self.filter.control.retries.lock().iter().map(PathBuf::from));
        if let Some(notifications) = &mut self.notifications {
            let mut paths = notifications.take_paths();
            let is_listing_due =
                self.poller.is_none() || (notifications.is_down() && self.listed_at.elapsed() > LISTING_WITHOUT_QUEUE);
            if let Some(hinted) = hinted.as_ref().filter(|_| !is_listing_due) {
                paths.extend(hinted.iter().chain(&retries).map(|path| path.to_string_lossy().into_owned()));
                paths.extend(deferred.into_iter().map(|file| file.path));
                left.retain(|file| !paths.contains(&file.path));
                // A key that cannot be looked at is left to a listing, by which its file fails alone.
                if let Some(found) = self.look_at(paths).await? {
                    left.extend(found);
                    return Ok(left);
                }
            }
            return self.list_all().await;
        }
        left.extend(deferred);
        if self.seen > FEW_FILES && left.len() + retries.len() <= FEW_FILES {
            if self.watcher.is_some()
                && let Some(mut paths) = hinted
            {
                paths.extend(left.into_iter().map(|file| file.path.into()).chain(retries));
                return Ok(self.filter.list(Some(paths)).await?.files);
            }
            // New names mostly sort last, so one request can tell whether to expect any. If there is one, the whole
            // prefix is listed, so that files still load oldest first.
            let pause = source.poll_interval().saturating_mul((self.seen / FEW_FILES) as u32);
            if self.may_skip_listings
                && let Some(key) = &self.last_key
                && left.len() + retries.len() == 0
                && self.listed_at.elapsed() < pause.min(MAX_TIME_BETWEEN_LISTINGS)
                && !source.has_objects_after(key).await
            {
                return Ok(Vec::new());
            }
        }
        self.list_all().await
    }

    async fn look_at(&self, paths: BTreeSet<String>) -> Result<Option<Vec<FileVersion>>> {
        match self.filter.folder.objects_at(paths).await {
            Err(error) if !error.kind.is_retried(true) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn list_all(&mut self) -> Result<Vec<FileVersion>> {
        self.listed_at = Instant::now();
        let listing = self.filter.list(None).await?;
        (self.seen, self.last_key) = (listing.seen, listing.last_key);
        self.poller = (self.notifications.is_some() || (self.seen > FEW_FILES && self.watcher.is_some())).then(|| {
            let poll = poll(self.filter.clone(), Arc::clone(&self.hints), self.listed_at.elapsed());
            AbortOnDropHandle::new(tokio::spawn(poll))
        });
        Ok(listing.files)
    }
}

async fn poll(filter: PendingFileFilter, hints: Arc<Hints>, mut took: Duration) {
    loop {
        tokio::time::sleep(filter.folder.poll_interval().max(REST * took)).await;
        let started = Instant::now();
        let listing = filter.list(None).await;
        // After an error the hints ask for a whole listing, so that the stream meets the error itself.
        hints.give(listing.ok().map(|listing| listing.files.into_iter().map(|file| file.path.into()).collect()));
        took = started.elapsed();
    }
}
