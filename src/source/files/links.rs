//! Symbolic links in a local source. A file that can be reached in several ways is listed once.

use std::collections::HashSet;
use std::path::Path;

use walkdir::DirEntry;

use super::scope::{Scope, with_parents};
use crate::record::FileVersion;

/// Follows a depth-first walk, to tell which of its entries lie behind a link.
pub struct Links {
    starts_behind_link: bool,
    /// Of the outermost link that the walk is in.
    depth: Option<usize>,
}

impl Links {
    pub fn new(root: &Path, start: &Path) -> Self {
        Self { starts_behind_link: with_parents(start).any(|path| root.join(path).is_symlink()), depth: None }
    }

    pub fn leads_to(&mut self, entry: &DirEntry) -> bool {
        let own = (entry.depth() > 0 && entry.path_is_symlink()).then(|| entry.depth());
        self.depth = self.depth.filter(|&depth| depth < entry.depth()).or(own);
        self.starts_behind_link || self.depth.is_some()
    }
}

/// Of files that lie behind links, leaves out those that are input under their real path or under an earlier name.
pub fn without_aliases(root: &Path, scope: &Scope, mut files: Vec<FileVersion>) -> Vec<FileVersion> {
    let real_root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
    let mut targets = HashSet::new();
    // Another shard may be the one that loads the real path.
    let scope = scope.of_all_shards();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.retain(|file| {
        let Ok(target) = root.join(&file.path).canonicalize() else { return false };
        !target.strip_prefix(&real_root).is_ok_and(|real| scope.takes(real)) && targets.insert(target)
    });
    files
}
