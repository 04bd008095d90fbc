//! Finds a running stream's new files without listing a large source each time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use object_store::path::Path as Key;
use tokio_util::task::AbortOnDropHandle;

use super::backlog::Sifter;
use crate::definition::Trigger;
use crate::error::Result;
use crate::record::FileVersion;
use crate::source::files::Hints;

/// This many are listed sooner than a batch is committed. In a bucket, they take one request.
const FEW_FILES: usize = 1000;
/// Polling a large folder rests this many times as long as it takes.
const REST: u32 = 20;
const MAX_TIME_BETWEEN_LISTINGS: Duration = Duration::from_secs(300);

pub struct Lookout {
    sifter: Sifter,
    hints: Arc<Hints>,
    watcher: Option<notify::RecommendedWatcher>,
    /// Adds what the watcher misses to the hints.
    poller: Option<AbortOnDropHandle<()>>,
    may_skip_listings: bool,
    /// Of the last whole listing.
    seen: usize,
    last_key: Option<Key>,
    listed_at: Instant,
}

impl Lookout {
    pub fn new(sifter: Sifter, trigger: Trigger) -> Self {
        let hints = Hints::new(Arc::clone(&sifter.control.wake));
        let is_on_the_clock = matches!(trigger, Trigger::Interval(_));
        Self {
            watcher: if is_on_the_clock { None } else { sifter.source.watch(Arc::clone(&hints)) },
            may_skip_listings: !is_on_the_clock && sifter.source.options.poll_interval.is_none(),
            poller: None,
            seen: 0,
            last_key: None,
            listed_at: Instant::now(),
            hints,
            sifter,
        }
    }

    /// Whether a look is quick, however long the last listing took.
    pub fn takes_hints(&self) -> bool {
        self.poller.is_some()
    }

    /// `left` are the files of the last look that were not loaded.
    pub async fn look(&mut self, left: Vec<FileVersion>) -> Result<Vec<FileVersion>> {
        let source = &self.sifter.source;
        let hinted = self.hints.take();
        let retries = Vec::from_iter(self.sifter.control.retries.lock().iter().map(PathBuf::from));
        if self.seen > FEW_FILES && left.len() + retries.len() <= FEW_FILES {
            if let Some(mut paths) = hinted.filter(|_| self.watcher.is_some()) {
                paths.extend(left.into_iter().map(|file| file.path.into()).chain(retries));
                return Ok(self.sifter.list(Some(paths)).await?.files);
            }
            // New names mostly sort last. Any that does has all listed, so that files still load oldest first.
            let pause = source.poll_interval().saturating_mul((self.seen / FEW_FILES) as u32);
            if let Some(key) = self.last_key.as_ref().filter(|_| self.may_skip_listings)
                && left.len() + retries.len() == 0
                && self.listed_at.elapsed() < pause.min(MAX_TIME_BETWEEN_LISTINGS)
                && !source.has_objects_after(key).await
            {
                return Ok(Vec::new());
            }
        }
        self.listed_at = Instant::now();
        let listing = self.sifter.list(None).await?;
        (self.seen, self.last_key) = (listing.seen, listing.last_key);
        self.poller = (self.seen > FEW_FILES && self.watcher.is_some()).then(|| {
            let poll = poll(self.sifter.clone(), Arc::clone(&self.hints), self.listed_at.elapsed());
            AbortOnDropHandle::new(tokio::spawn(poll))
        });
        Ok(listing.files)
    }
}

async fn poll(sifter: Sifter, hints: Arc<Hints>, mut took: Duration) {
    loop {
        tokio::time::sleep(sifter.source.poll_interval().max(REST * took)).await;
        let started = Instant::now();
        let listing = sifter.list(None).await;
        // After a fault, the stream lists for itself and meets it.
        hints.give(listing.ok().map(|listing| listing.files.into_iter().map(|file| file.path.into()).collect()));
        took = started.elapsed();
    }
}
