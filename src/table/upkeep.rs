//! Decides when a table is due for compaction, a log checkpoint or a sweep, and runs those tasks.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Table;
use super::compact::FILES_WORTH_JOINING;
use super::small_files::SmallFiles;
use crate::definition::DeltaSink;
use crate::safeguard::scaled;
use crate::telemetry::best_effort;

/// Compaction is due once batches have added this many small files.
const FILES_PER_COMPACTION: u64 = scaled(32, 2);
/// Compaction pauses for this long after another program removes a file, since it would make that
/// program's next delete or merge fail.
const COMPACTION_BACKOFF: Duration = Duration::from_secs(60);
/// After a round, upkeep rests this many times as long as the round spent on the log. Time spent joining files is not
/// counted, because compaction would then fall behind.
const REST: u32 = scaled(3, 0) as u32;
/// A rest ends early after this many commits, since more would lengthen the next round, and with it the next rest.
const COMMITS_PER_REST: u64 = 500;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A sweep lists the whole table, so not every run sweeps when it ends. The chance is 1 in N, where N starts at 1 and
/// grows by 1 whenever the table gains this many versions.
const VERSIONS_PER_SWEEP_AT_END: u64 = 5000;

pub struct TableUpkeep {
    options: DeltaSink,
    /// The table's count of small files when compaction last ran.
    files_at_last_compaction: u64,
    sparse_files_at_last_compaction: u64,
    small_files: Option<SmallFiles>,
    checkpoint_version: u64,
    /// The table's batch when upkeep began, until the first sweep after a later batch. An earlier process may have left
    /// files, and only a later batch proves that they are orphans.
    first_batch: Option<Option<u64>>,
    next_sweep: Instant,
    /// How long to wait before the next round, unless the table reaches this version.
    pub rest: (Duration, u64),
}

/// The tasks that the next round of upkeep has to run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct DueTasks {
    compacts: bool,
    checkpoints: bool,
    sweeps: bool,
}

impl TableUpkeep {
    pub fn new(options: DeltaSink, table: &Table, ends: bool) -> Self {
        let first_batch = (!ends).then(|| table.batch());
        Self {
            options,
            files_at_last_compaction: 0,
            sparse_files_at_last_compaction: 0,
            small_files: None,
            checkpoint_version: 0,
            rest: Default::default(),
            first_batch,
            next_sweep: Instant::now() + period(table),
        }
    }

    pub fn due(&self, table: &Table, is_last: bool) -> DueTasks {
        let enough = if is_last { FILES_WORTH_JOINING as u64 } else { FILES_PER_COMPACTION };
        let new_files = table.compaction.small_files.saturating_sub(self.files_at_last_compaction);
        let is_backing_off = table.compaction.removed_by_others.is_some_and(|when| when.elapsed() < COMPACTION_BACKOFF);
        let has_work = new_files >= enough || table.compaction.sparse_files > self.sparse_files_at_last_compaction;
        DueTasks {
            compacts: self.options.compact != Some(false) && has_work && (is_last || !is_backing_off),
            checkpoints: table.checkpoint_version() > self.checkpoint_version,
            sweeps: Instant::now() >= self.next_sweep
                || self.first_batch.is_some_and(|first| first != table.batch())
                || (is_last && fastrand::u64(..=table.version / VERSIONS_PER_SWEEP_AT_END) == 0),
        }
    }

    /// Returns the time at which a task may become due even if no new batch arrives.
    pub fn next_look(&self, table: &Table) -> Instant {
        let backoff_ends = table
            .compaction
            .removed_by_others
            .map(|when| when + COMPACTION_BACKOFF)
            .filter(|end| *end > Instant::now());
        backoff_ends.map_or(self.next_sweep, |end| end.min(self.next_sweep))
    }

    /// Runs one round of upkeep. A task that fails is logged. This blocks the thread.
    pub async fn tend(&mut self, mut table: Table, mut tasks: DueTasks, cancel: &CancellationToken) {
        let location = table.folder.location.to_string();
        let started = Instant::now();
        let mut joining = Duration::ZERO;
        if tasks.compacts {
            self.files_at_last_compaction = table.compaction.small_files;
            self.sparse_files_at_last_compaction = table.compaction.sparse_files;
            let codec = self.options.compression.unwrap_or(table.codec);
            let compacted = table.compact(codec, &mut self.small_files, &mut joining, cancel).await;
            tasks.sweeps |= matches!(compacted, Ok(false));
            best_effort(&format!("compact {location}"), compacted.map(drop));
        }
        if table.checkpoint_version() > self.checkpoint_version && !cancel.is_cancelled() {
            self.checkpoint_version = table.checkpoint_version();
            best_effort(&format!("checkpoint the log of {location}"), table.checkpoint_log().await);
        }
        if tasks.sweeps && !cancel.is_cancelled() {
            self.first_batch = self.first_batch.filter(|first| *first == table.batch());
            self.next_sweep = Instant::now() + period(&table);
            let swept = table.sweep(self.options.vacuum == Some(true)).await;
            best_effort(&format!("remove unneeded files from {location}"), swept);
            best_effort(&format!("clean the log of {location}"), table.clean_log().await);
        }
        self.rest = (REST * started.elapsed().saturating_sub(joining), table.version + COMMITS_PER_REST);
    }
}

/// Returns the time between sweeps. It is well below the retention, so that an orphan is found while it is still young
/// enough to be told from a removed file.
fn period(table: &Table) -> Duration {
    let retention = table.configuration.retention();
    let shortest = retention.log.map_or(retention.files, |log| log.min(retention.files));
    (shortest / 4).clamp(Duration::from_secs(1), DAY)
}
