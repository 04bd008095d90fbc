//! The counts of where records went, for one batch or for many.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where records went. `rows_read` is the sum of the five counts after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_duplicate: u64,
    pub rows_filtered: u64,
    pub rows_quarantined: u64,
    pub rows_aggregated: u64,
}

impl Counts {
    pub fn outcomes(&self) -> [(&'static str, u64); 5] {
        [
            ("written", self.rows_written),
            ("duplicate", self.rows_duplicate),
            ("filtered", self.rows_filtered),
            ("quarantined", self.rows_quarantined),
            ("aggregated", self.rows_aggregated),
        ]
    }

    /// Moves records out of the quarantine, to where a replay put them.
    pub fn add_replayed(&mut self, replayed: Self) {
        *self += Self { rows_read: 0, ..replayed };
        self.rows_quarantined = self.rows_quarantined.saturating_sub(replayed.rows_read);
    }

    /// Takes out counts that were added before.
    pub fn remove(&mut self, part: Self) {
        self.rows_read -= part.rows_read;
        self.rows_written -= part.rows_written;
        self.rows_duplicate -= part.rows_duplicate;
        self.rows_filtered -= part.rows_filtered;
        self.rows_quarantined -= part.rows_quarantined;
        self.rows_aggregated -= part.rows_aggregated;
    }

    pub fn is_balanced(&self) -> bool {
        self.rows_read == self.outcomes().iter().map(|(_, rows)| rows).sum::<u64>()
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.rows_read += other.rows_read;
        self.rows_written += other.rows_written;
        self.rows_duplicate += other.rows_duplicate;
        self.rows_filtered += other.rows_filtered;
        self.rows_quarantined += other.rows_quarantined;
        self.rows_aggregated += other.rows_aggregated;
    }
}

/// What the results of a folding step in `update` mode did to the rows that earlier batches had written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RowChanges {
    #[serde(default)]
    pub rows_inserted: u64,
    #[serde(default)]
    pub rows_updated: u64,
    #[serde(default)]
    pub rows_deleted: u64,
}

impl RowChanges {
    pub fn kinds(&self) -> [(&'static str, u64); 3] {
        [("inserted", self.rows_inserted), ("updated", self.rows_updated), ("deleted", self.rows_deleted)]
    }

    pub fn count(&mut self, had_row: bool, has_row: bool) {
        self.rows_inserted += u64::from(!had_row && has_row);
        self.rows_updated += u64::from(had_row && has_row);
        self.rows_deleted += u64::from(had_row && !has_row);
    }
}

impl AddAssign for RowChanges {
    fn add_assign(&mut self, other: Self) {
        self.rows_inserted += other.rows_inserted;
        self.rows_updated += other.rows_updated;
        self.rows_deleted += other.rows_deleted;
    }
}

/// The work of one batch or of many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub batches: u64,
    pub files: u64,
    pub files_failed: u64,
    #[serde(flatten)]
    pub counts: Counts,
    pub rows_emitted: u64,
    #[serde(flatten)]
    pub changes: RowChanges,
    /// Of the results that a fold emitted, those that a later step or a table's constraint sent to the quarantine.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub results_quarantined: u64,
    /// Of those results, the ones that a later step dropped.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub results_filtered: u64,
    /// Rows that count as written, and that a sink then refused. They are in the quarantine.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rows_refused: u64,
    /// Failures by code.
    pub checks: BTreeMap<String, u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Totals {
    pub fn results(&self) -> [(&'static str, u64); 3] {
        [("emitted", self.rows_emitted), ("quarantined", self.results_quarantined), ("filtered", self.results_filtered)]
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        self.batches += other.batches;
        self.files += other.files;
        self.files_failed += other.files_failed;
        self.counts += other.counts;
        self.rows_emitted += other.rows_emitted;
        self.changes += other.changes;
        self.results_quarantined += other.results_quarantined;
        self.results_filtered += other.results_filtered;
        self.rows_refused += other.rows_refused;
        for (code, failures) in &other.checks {
            *self.checks.entry(code.clone()).or_default() += failures;
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.files > 0 || self.counts.rows_read == 0 {
            write!(formatter, "{} file(s), ", self.files)?;
        }
        write!(formatter, "{} rows read", self.counts.rows_read)?;
        let others = [
            ("result(s) quarantined", self.results_quarantined),
            ("result(s) filtered", self.results_filtered),
            ("refused by a sink", self.rows_refused),
            ("file(s) failed", self.files_failed),
        ];
        let emitted = [("emitted", self.rows_emitted)].into_iter().chain(self.changes.kinds());
        let mut parts = self.counts.outcomes().into_iter().chain(emitted).chain(others).filter(|(_, count)| *count > 0);
        parts.try_for_each(|(outcome, count)| write!(formatter, ", {count} {outcome}"))
    }
}

/// One row of the `batches` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub batch: u64,
    pub started_at: DateTime<Utc>,
    pub duration_ms: u64,
    pub bytes: u64,
    pub totals: Totals,
    /// The watermark after this batch, in microseconds since the epoch.
    pub watermark: Option<i64>,
    pub state_keys: u64,
    /// The timestamp of the batch's oldest Kafka message, in milliseconds since the epoch.
    pub oldest_message: Option<i64>,
    /// The version at which the batch read each table that it looked up, by the table's location.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lookups: BTreeMap<String, u64>,
}

/// Why a record is in the quarantine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Malformed,
    Check,
    Late,
}

impl Reason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Check => "check",
            Self::Late => "late",
        }
    }
}
