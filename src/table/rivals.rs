//! Whether a commit that lost a race can go on top of the winners as it is. An upsert that had to read the table again
//! each time would never land beside a program that commits more often than that takes.

use std::collections::HashSet;
use std::time::Instant;

use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, CommitInfo};

use super::Table;
use super::log::{changes_the_rules, read_commit};
use super::sweep::key_of;
use crate::error::Result;

pub(super) struct Loser {
    pub commit: CommitData,
    /// The version that it was meant to follow.
    pub version: u64,
    /// When that was the newest.
    pub seen: Instant,
}

impl Table {
    pub(super) async fn still_fits(&self, loser: &Loser) -> Result<bool> {
        // New columns or partitions must fit every file, also those that came meanwhile.
        if loser.commit.actions.iter().any(changes_the_rules) {
            return Ok(false);
        }
        let removed: HashSet<u128> = loser.commit.actions.iter().filter_map(removed_file).collect();
        for version in loser.version + 1..=self.version {
            let rival = read_commit(&self.folder, version).await?;
            if !rival.is_some_and(|rival| is_harmless(&rival, &removed, &self.app_id(""))) {
                return Ok(false);
            }
        }
        Ok(self.keeps_commits_since(loser.seen))
    }
}

fn removed_file(action: &Action) -> Option<u128> {
    if let Action::Remove(remove) = action { Some(key_of(&remove.path)) } else { None }
}

/// As in Delta's default isolation, rows that were appended blindly count as having come after ours.
fn is_harmless(rival: &[Action], removed: &HashSet<u128>, own_app_id: &str) -> bool {
    let appends = rival.iter().any(|action| matches!(action, Action::CommitInfo(info) if is_blind_append(info)));
    rival.iter().all(|action| match action {
        Action::Add(add) => appends || !add.data_change,
        Action::Remove(remove) => !removed.contains(&key_of(&remove.path)),
        Action::Txn(txn) => txn.app_id != own_app_id,
        other => !changes_the_rules(other),
    })
}

/// Not every writer says so, and then its mode does.
fn is_blind_append(info: &CommitInfo) -> bool {
    let parameter = |name: &str| info.operation_parameters.as_ref()?.get(name);
    let mode = parameter("mode").or(parameter("outputMode"));
    info.is_blind_append.unwrap_or(mode.is_some_and(|mode| mode == "Append"))
}
