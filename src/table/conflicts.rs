//! Rebases a commit that lost the race for a version onto the commits that came first. If a batch had to read the table
//! again after each conflict, it would never succeed beside a program that commits faster than that.

use std::collections::HashSet;
use std::time::Instant;

use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, CommitInfo};

use super::Table;
use super::Tag;
use super::log::read_commit;
use super::stored::StoredFile;
use crate::error::Result;
use crate::record::WriteMode;
use crate::safeguard::Safeguard;

pub(super) struct ConflictedCommit {
    pub commit: CommitData,
    /// The version that the commit was meant to follow.
    pub version: u64,
    /// When `version` was last known to be the table's newest.
    pub seen: Instant,
}

impl Table {
    /// Adapts the commit to follow the table's current version. Returns `None` if it has to be built again instead.
    pub(super) async fn rebase(&self, conflicted: ConflictedCommit, mode: &WriteMode) -> Result<Option<CommitData>> {
        let ConflictedCommit { mut commit, version, seen } = conflicted;
        if !Safeguard::RemovesFromCommittedVersion.holds() {
            return Ok(Some(commit));
        }
        // An append is cheaper to build again than to rebase.
        if *mode == WriteMode::Append || self.is_append_only() {
            return Ok(None);
        }
        // One of the newer commits may be this very commit, if it landed in a gap of a cleaned log. It
        // does not count there.
        let is_own = |action: &Action| matches!(action, Action::Txn(txn) if txn.app_id == self.app_id(""));
        for version in version + 1..=self.version {
            let Some(other) = read_commit(&self.folder, version).await? else { return Ok(None) };
            if other.iter().any(|action| matches!(action, Action::Metadata(_) | Action::Protocol(_)) || is_own(action))
            {
                return Ok(None);
            }
            match mode {
                WriteMode::Replace(_) if is_harmless(&other, &commit.actions, &self.siblings) => {}
                WriteMode::Replace(_) => return Ok(None),
                _ => overwrite_too(&other, &mut commit.actions),
            }
        }
        Ok(self.keeps_commits_since(seen).then_some(commit))
    }
}

pub(super) fn removed_path(action: &Action) -> Option<&str> {
    if let Action::Remove(remove) = action { Some(&remove.path) } else { None }
}

/// Whether our replacement of rows is still valid after the other commit. As in Delta's default isolation level, rows
/// that were appended blindly count as having come after ours. Another shard's new rows have other keys.
fn is_harmless(other: &[Action], ours: &[Action], siblings: &[Tag]) -> bool {
    let is_sibling =
        |id: &str| id.strip_prefix(&super::app_id("", "")).is_some_and(|stream| siblings.contains(&Tag::of(stream)));
    let is_by_sibling = other.iter().any(|action| matches!(action, Action::Txn(txn) if is_sibling(&txn.app_id)));
    let appends = other.iter().any(|action| matches!(action, Action::CommitInfo(info) if is_blind_append(info)));
    let adds_rows = other.iter().any(|action| matches!(action, Action::Add(add) if add.data_change));
    let removed: HashSet<&str> = other.iter().filter_map(removed_path).collect();
    (appends || is_by_sibling || !adds_rows) && !ours.iter().filter_map(removed_path).any(|path| removed.contains(path))
}

/// Not every writer sets `isBlindAppend`. Where it is missing, the operation's mode decides.
fn is_blind_append(info: &CommitInfo) -> bool {
    let parameter = |name: &str| info.operation_parameters.as_ref()?.get(name);
    let mode = parameter("mode").or(parameter("outputMode"));
    info.is_blind_append.unwrap_or(mode.is_some_and(|mode| mode == "Append"))
}

/// Updates our overwrite so that it removes exactly the files that are live after the other commit.
fn overwrite_too(other: &[Action], ours: &mut Vec<Action>) {
    let added: Vec<&Add> =
        other.iter().filter_map(|action| if let Action::Add(add) = action { Some(add) } else { None }).collect();
    // A file is added again when its statistics or its deletion vector change.
    let outdated: HashSet<&str> =
        other.iter().filter_map(removed_path).chain(added.iter().map(|add| &*add.path)).collect();
    ours.retain(|action| removed_path(action).is_none_or(|path| !outdated.contains(path)));
    ours.extend(added.into_iter().map(|add| Action::Remove(StoredFile::from(add.clone()).removal(true))));
}
