//! In-commit timestamps: each commit says when it was made, and that time rises from version to version.

use deltalake::kernel::{Action, Metadata, MetadataExt, Protocol};

use super::configuration::is_enabled;
use super::log::read_commit;
use super::{Table, commit_name};
use crate::error::{Error, Result};

fn has_timestamps(metadata: &Metadata) -> bool {
    is_enabled(metadata, "delta.enableInCommitTimestamps")
}

fn lists_feature(protocol: &Protocol) -> bool {
    protocol.writer_features().into_iter().flatten().any(|feature| feature.to_string() == "inCommitTimestamp")
}

pub(super) fn commit_time(actions: &[Action]) -> Option<i64> {
    actions
        .iter()
        .find_map(|action| if let Action::CommitInfo(info) = action { info.in_commit_timestamp } else { None })
}

/// Sets the time of a table's first commit, if the table is to have such times.
pub(super) fn set_first_commit_time(actions: &mut [Action], metadata: &Metadata) {
    if has_timestamps(metadata) {
        set_time(actions, chrono::Utc::now().timestamp_millis());
    }
}

fn set_time(actions: &mut [Action], time: i64) {
    if let Some(Action::CommitInfo(info)) = actions.first_mut() {
        info.in_commit_timestamp = Some(time);
    }
}

impl Table {
    /// Sets the time of actions that are to be the table's next version, if the table has or gains such times.
    pub(super) async fn set_commit_time(&self, actions: &mut Vec<Action>) -> Result<()> {
        let new_metadata = actions
            .iter()
            .find_map(|action| if let Action::Metadata(metadata) = action { Some(metadata) } else { None });
        let had_feature = self.configuration.protocol.has("inCommitTimestamp");
        let has_feature = had_feature
            || actions.iter().any(|action| matches!(action, Action::Protocol(protocol) if lists_feature(protocol)));
        if !(has_feature && has_timestamps(new_metadata.unwrap_or(&self.configuration.metadata))) {
            return Ok(());
        }
        let had_timestamps = had_feature && has_timestamps(&self.configuration.metadata);
        if !had_timestamps && new_metadata.is_none() {
            actions.push(Action::Metadata(self.configuration.metadata.clone()));
        }
        let previous = match self.commit_time {
            Some(time) if had_timestamps => Some(time),
            _ if had_timestamps => {
                read_commit(&self.folder, self.version).await?.and_then(|previous| commit_time(&previous))
            }
            _ => self
                .folder
                .head(&commit_name(self.version))
                .await?
                .map(|previous| previous.last_modified.timestamp_millis()),
        };
        let time = chrono::Utc::now().timestamp_millis().max(previous.unwrap_or(0) + 1);
        set_time(actions, time);
        for action in actions {
            if let Action::Metadata(metadata) = action
                && !had_timestamps
            {
                for (kind, value) in [("Version", self.version as i64 + 1), ("Timestamp", time)] {
                    let key = format!("delta.inCommitTimestampEnablement{kind}");
                    *metadata = metadata.clone().add_config_key(key, value.to_string()).map_err(Error::fatal)?;
                }
            }
        }
        Ok(())
    }
}
