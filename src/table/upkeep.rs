//! Decides which upkeep a table is due, and does it.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Table;
use super::compact::FILES_WORTH_JOINING;
use super::small_files::SmallFiles;
use crate::definition::DeltaSink;
use crate::safeguard::scaled;
use crate::telemetry::best_effort;

/// New small files after which compaction looks at the table.
const FILES_PER_LOOK: u64 = scaled(32, 2);
/// A compaction would fail the next delete or merge of a program that is at work on the table.
const COURTESY: Duration = Duration::from_secs(60);
/// A round rests this many times as long as it spent on the log. Joining files cannot be put off, or it falls behind.
const REST: u32 = scaled(3, 0) as u32;
/// It ends its rest after this many commits: they lengthen the next round, and so the next rest.
const COMMITS_PER_REST: u64 = 500;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Sweeping lists the whole table, so the runs that end on a long-lived one take turns.
const VERSIONS_PER_SWEEP_AT_END: u64 = 5000;

pub struct TableUpkeep {
    options: DeltaSink,
    /// The table's `small_files` at the last look.
    looked_at: u64,
    small_files: Option<SmallFiles>,
    milestone: u64,
    /// An earlier process may have left orphans, which count as such once a later batch than this is there.
    first_batch: Option<Option<u64>>,
    next_sweep: Instant,
    /// How long to wait before the next round, unless the table reaches this version.
    pub rest: (Duration, u64),
}

/// What a round is to do.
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
            looked_at: 0,
            small_files: None,
            milestone: 0,
            rest: Default::default(),
            first_batch,
            next_sweep: Instant::now() + period(table),
        }
    }

    pub fn due(&self, table: &Table, is_last: bool) -> DueTasks {
        let enough = if is_last { FILES_WORTH_JOINING as u64 } else { FILES_PER_LOOK };
        let new_files = table.compaction.small_files.saturating_sub(self.looked_at);
        let gives_way = table.compaction.removed_by_others.is_some_and(|when| when.elapsed() < COURTESY);
        DueTasks {
            compacts: self.options.compact != Some(false) && new_files >= enough && (is_last || !gives_way),
            checkpoints: table.milestone() > self.milestone,
            sweeps: Instant::now() >= self.next_sweep
                || self.first_batch.is_some_and(|first| first != table.batch())
                || (is_last && fastrand::u64(..=table.version / VERSIONS_PER_SWEEP_AT_END) == 0),
        }
    }

    /// When something may be due even with no new batch.
    pub fn next_look(&self, table: &Table) -> Instant {
        let courtesy_ends =
            table.compaction.removed_by_others.map(|when| when + COURTESY).filter(|end| *end > Instant::now());
        courtesy_ends.map_or(self.next_sweep, |end| end.min(self.next_sweep))
    }

    /// Blocks. Returns false if a chore failed, which the log then says.
    pub async fn tend(&mut self, mut table: Table, mut tasks: DueTasks, cancel: &CancellationToken) -> bool {
        let location = table.folder.location.to_string();
        let mut is_well = true;
        let started = Instant::now();
        let mut joining = Duration::ZERO;
        if tasks.compacts {
            self.looked_at = table.compaction.small_files;
            let compacted = table.compact(self.options.compression, &mut self.small_files, &mut joining, cancel).await;
            tasks.sweeps |= matches!(compacted, Ok(false));
            is_well &= best_effort(&format!("compact {location}"), compacted.map(drop));
        }
        if table.milestone() > self.milestone && !cancel.is_cancelled() {
            self.milestone = table.milestone();
            is_well &= best_effort(&format!("checkpoint the log of {location}"), table.checkpoint_log().await);
        }
        if tasks.sweeps && !cancel.is_cancelled() {
            self.first_batch = self.first_batch.filter(|first| *first == table.batch());
            self.next_sweep = Instant::now() + period(&table);
            let swept = table.sweep(self.options.vacuum == Some(true)).await;
            is_well &= best_effort(&format!("remove unneeded files from {location}"), swept);
            is_well &= best_effort(&format!("clean the log of {location}"), table.clean_log().await);
        }
        self.rest = (REST * started.elapsed().saturating_sub(joining), table.version + COMMITS_PER_REST);
        is_well
    }
}

/// Short enough that an orphan is met while it is young.
fn period(table: &Table) -> Duration {
    let shortest = table.retention.log.map_or(table.retention.files, |log| log.min(table.retention.files));
    (shortest / 4).clamp(Duration::from_secs(1), DAY)
}
