//! Fits a commit that lost a race on top of the winners. A batch that had to read the table again each time would never
//! land beside a program that commits more often than that takes.

use std::collections::HashSet;
use std::time::Instant;

use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, CommitInfo, Remove};

use super::Table;
use super::log::{changes_the_rules, read_commit};
use crate::error::Result;
use crate::record::WriteMode;
use crate::safeguard::Safeguard;

pub(super) struct ConflictedCommit {
    pub commit: CommitData,
    /// The version that it was meant to follow.
    pub version: u64,
    /// When that was the newest.
    pub seen: Instant,
}

impl Table {
    /// Gives `None` if the commit has to be made anew.
    pub(super) async fn refit(&self, loser: ConflictedCommit, mode: &WriteMode) -> Result<Option<CommitData>> {
        let ConflictedCommit { mut commit, version, seen } = loser;
        if !Safeguard::RemovesFromCommittedVersion.holds() {
            return Ok(Some(commit));
        }
        // An append is cheaper to make than to fit.
        if *mode == WriteMode::Append || self.is_append_only() {
            return Ok(None);
        }
        // The loser itself, if it landed in a gap of a cleaned log, where it does not count.
        let is_own = |action: &Action| matches!(action, Action::Txn(txn) if txn.app_id == self.app_id(""));
        for version in version + 1..=self.version {
            let Some(rival) = read_commit(&self.folder, version).await? else { return Ok(None) };
            if rival.iter().any(|action| changes_the_rules(action) || is_own(action)) {
                return Ok(None);
            }
            match mode {
                WriteMode::Replace { .. } if is_harmless(&rival, &commit.actions) => {}
                WriteMode::Replace { .. } => return Ok(None),
                _ => overwrite_too(&rival, &mut commit.actions),
            }
        }
        Ok(self.keeps_commits_since(seen).then_some(commit))
    }
}

fn removed_path(action: &Action) -> Option<&str> {
    if let Action::Remove(remove) = action { Some(&remove.path) } else { None }
}

/// As in Delta's default isolation, rows that were appended blindly count as having come after ours.
fn is_harmless(rival: &[Action], ours: &[Action]) -> bool {
    let appends = rival.iter().any(|action| matches!(action, Action::CommitInfo(info) if is_blind_append(info)));
    let adds_rows = rival.iter().any(|action| matches!(action, Action::Add(add) if add.data_change));
    let removed: HashSet<&str> = rival.iter().filter_map(removed_path).collect();
    (appends || !adds_rows) && !ours.iter().filter_map(removed_path).any(|path| removed.contains(path))
}

/// Not every writer says so, and then its mode does.
fn is_blind_append(info: &CommitInfo) -> bool {
    let parameter = |name: &str| info.operation_parameters.as_ref()?.get(name);
    let mode = parameter("mode").or(parameter("outputMode"));
    info.is_blind_append.unwrap_or(mode.is_some_and(|mode| mode == "Append"))
}

/// Makes `ours` remove the files that are live after `rival`.
fn overwrite_too(rival: &[Action], ours: &mut Vec<Action>) {
    let added: Vec<&Add> =
        rival.iter().filter_map(|action| if let Action::Add(add) = action { Some(add) } else { None }).collect();
    // A file is added again when its statistics or its deletion vector change.
    let outdated: HashSet<&str> =
        rival.iter().filter_map(removed_path).chain(added.iter().map(|add| &*add.path)).collect();
    ours.retain(|action| removed_path(action).is_none_or(|path| !outdated.contains(path)));
    ours.extend(added.into_iter().map(removal).map(Action::Remove));
}

fn removal(add: &Add) -> Remove {
    Remove {
        path: add.path.clone(),
        data_change: true,
        deletion_timestamp: Some(chrono::Utc::now().timestamp_millis()),
        extended_file_metadata: Some(true),
        size: Some(add.size),
        partition_values: Some(add.partition_values.clone()),
        deletion_vector: add.deletion_vector.clone(),
        ..Remove::default()
    }
}
