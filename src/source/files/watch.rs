//! Hints that a local folder has changed. They may be missed, so the folder is polled too.

use std::path::Path;
use std::sync::Arc;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::scope::Scope;

pub fn watch(root: &Path, scope: &Scope, wake: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
    let depth = if scope.max_depth > 1 && scope.only.is_none() {
        RecursiveMode::Recursive
    } else {
        RecursiveMode::NonRecursive
    };
    let (folder, scope) = (root.to_owned(), scope.clone());
    let is_own = move |path: &Path| {
        path.strip_prefix(&folder).is_ok_and(|path| scope.excluded.iter().any(|own| path.starts_with(own)))
    };
    let on_event = move |event: notify::Result<notify::Event>| {
        if !event.is_ok_and(|event| {
            event.kind.is_remove() || (!event.paths.is_empty() && event.paths.iter().all(|path| is_own(path)))
        }) {
            wake.notify_one();
        }
    };
    // The default mask would report our own reads.
    let config = Config::default()
        .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE)
        .with_follow_symlinks(false);
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    watcher.watch(root, depth)?;
    Ok(watcher)
}
