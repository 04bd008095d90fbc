//! Collects hints that a local folder has changed. The watcher may miss changes, so the folder is polled too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::scope::Scope;

const MAX_HINTS: usize = 10_000;

/// The files and folders below the source that may have changed.
pub struct Hints {
    /// The changed paths, or `None` if the whole source must be listed.
    paths: Mutex<Option<BTreeSet<PathBuf>>>,
    wake: Arc<Notify>,
}

impl Hints {
    pub fn new(wake: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { paths: Mutex::default(), wake })
    }

    /// Adds paths that may have changed, and wakes the stream. `None` stands for the whole source.
    pub fn give(&self, more: Option<Vec<PathBuf>>) {
        if more.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        let mut paths = self.paths.lock();
        match (&mut *paths, more) {
            (Some(paths), Some(more)) if paths.len() + more.len() <= MAX_HINTS => paths.extend(more),
            (paths, _) => *paths = None,
        }
        self.wake.notify_one();
    }

    pub fn take(&self) -> Option<BTreeSet<PathBuf>> {
        self.paths.lock().replace(BTreeSet::new())
    }
}

pub fn watch(root: &Path, scope: &Scope, hints: Arc<Hints>) -> notify::Result<RecommendedWatcher> {
    let depth = if scope.max_depth > 1 && scope.only.is_none() {
        RecursiveMode::Recursive
    } else {
        RecursiveMode::NonRecursive
    };
    let folder = root.to_owned();
    let scope = scope.clone();
    let on_event = move |event: notify::Result<notify::Event>| match event {
        Ok(event) if event.kind.is_remove() => {}
        Ok(event) if !event.need_rescan() && !event.paths.is_empty() => {
            let paths = event.paths.iter().map(|path| path.strip_prefix(&folder).ok().map(PathBuf::from));
            hints.give(
                paths
                    .filter(|path| path.as_ref().is_none_or(|path| scope.may_hold_input(path) || scope.is_marker(path)))
                    .collect(),
            );
        }
        _ => hints.give(None),
    };
    // The default mask would report the stream's own reads as events.
    let config = Config::default()
        .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE)
        .with_follow_symlinks(false);
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    watcher.watch(root, depth)?;
    Ok(watcher)
}
