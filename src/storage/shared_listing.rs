//! Lets the streams of one process that watch the same prefix of a bucket share its listings, which cost requests.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Folder, Listed};
use crate::error::Result;

/// A listing serves other streams for this long after it has ended.
const MAX_AGE: Duration = Duration::from_secs(5);
/// A listing of up to this many objects is kept even for streams that have yet to start.
const ALWAYS_KEPT: usize = 10_000;

/// The prefixes of one bucket that streams are watching.
#[derive(Default)]
pub struct WatchedPrefixes(Mutex<HashMap<Path, Weak<WatchedPrefix>>>);

#[derive(Default)]
struct WatchedPrefix {
    /// The lock is held during a listing, so that other streams wait for it instead of making their own.
    latest: tokio::sync::Mutex<Option<KeptListing>>,
    watchers: Mutex<Vec<Weak<Watcher>>>,
}

/// A watcher has a second reference for as long as its stream is in `SharedListing::list`.
struct Watcher {
    wake: Arc<Notify>,
}

struct KeptListing {
    began: Instant,
    ended: Instant,
    objects: Vec<Listed>,
}

/// One stream's share in the listings of a prefix.
pub struct SharedListing {
    folder: Folder,
    prefix: Arc<WatchedPrefix>,
    watcher: Arc<Watcher>,
    /// A listing that began before this time has nothing new for the stream.
    seen: Mutex<Instant>,
}

impl Folder {
    /// `wake` is notified when another stream has listed the folder. Listings from before `since` are never used.
    pub fn share_listings(&self, wake: Arc<Notify>, since: Instant) -> SharedListing {
        let mut prefixes = self.watched.0.lock();
        prefixes.retain(|_, prefix| prefix.strong_count() > 0);
        let prefix = prefixes.get(&self.prefix).and_then(Weak::upgrade).unwrap_or_default();
        prefixes.insert(self.prefix.clone(), Arc::downgrade(&prefix));
        let watcher = Arc::new(Watcher { wake });
        prefix.watchers.lock().push(Arc::downgrade(&watcher));
        SharedListing { folder: self.clone(), prefix, watcher, seen: Mutex::new(since) }
    }
}

impl SharedListing {
    pub async fn list(&self, mut found: impl FnMut(&Listed)) -> Result<()> {
        let _listing = Arc::clone(&self.watcher);
        let mut latest = self.prefix.latest.lock().await;
        let seen = *self.seen.lock();
        if let Some(kept) = latest.as_ref().filter(|kept| kept.began > seen && kept.ended.elapsed() < MAX_AGE) {
            *self.seen.lock() = kept.began;
            kept.objects.iter().for_each(found);
            return Ok(());
        }
        *latest = None;
        let began = Instant::now();
        let is_shared = Arc::strong_count(&self.prefix) > 1;
        let mut objects = Some(Vec::new());
        let keep = |listed| {
            found(&listed);
            objects.take_if(|kept| !is_shared && kept.len() == ALWAYS_KEPT);
            if let Some(kept) = &mut objects {
                kept.push(listed);
            }
        };
        self.folder.list(keep).await?;
        *self.seen.lock() = began;
        *latest = objects.map(|objects| KeptListing { began, ended: Instant::now(), objects });
        if latest.is_some() {
            let watchers = self.prefix.watchers.lock();
            // A stream that is waiting for this listing gets it anyway. If it were woken too, it would list again.
            let idle = watchers.iter().filter(|watcher| watcher.strong_count() == 1).filter_map(Weak::upgrade);
            idle.for_each(|watcher| watcher.wake.notify_one());
        }
        Ok(())
    }
}

impl Drop for SharedListing {
    fn drop(&mut self) {
        self.prefix.watchers.lock().retain(|watcher| watcher.as_ptr() != Arc::as_ptr(&self.watcher));
    }
}
