//! Watches the stream's last commits to its tables, because Spark can overwrite one.

use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::pipeline::{BatchResult, Loader};
use crate::table::Watched;

/// An idle stream checks its recent commits this often. A busy one checks them before each new commit.
const INTERVAL: Duration = Duration::from_secs(5);

impl Loader {
    /// Mends each table that has lost a recent commit. The stream then has to be opened again.
    pub(in crate::pipeline) async fn restore_commits(&mut self, which: Watched) -> Result<BatchResult> {
        let mut result = BatchResult::Done;
        for table in self.sinks.tables_and_quarantine_mut().filter_map(|sink| sink.table.as_mut()) {
            if table.recent_commits.overwritten(which).await?.is_empty() {
                continue;
            }
            result = BatchResult::Reopen;
            for commit in table.recent_commits.overwritten(Watched::All).await? {
                table.restore(&commit).await?;
            }
        }
        Ok(result)
    }

    /// Ends once a commit has been overwritten, and otherwise never.
    pub(in crate::pipeline) fn commit_is_overwritten(&self) -> impl Future<Output = ()> + use<> {
        let tables = self.sinks.tables_and_quarantine().filter_map(|sink| sink.table.as_ref());
        let watched: Vec<_> = tables.map(|table| Arc::clone(&table.recent_commits)).collect();
        async move {
            while watched.iter().any(|commits| !commits.is_empty()) {
                tokio::time::sleep(INTERVAL).await;
                for commits in &watched {
                    // A store that does not answer is asked again at the next look.
                    if commits.overwritten(Watched::Due).await.is_ok_and(|overwritten| !overwritten.is_empty()) {
                        return;
                    }
                }
            }
            std::future::pending().await
        }
    }
}
