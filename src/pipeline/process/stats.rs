//! The counts of one attempt at a batch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::definition::Level;
use crate::error::{Error, Result, excerpt};
use crate::record::Counts;
use crate::record::FormatHints;
use crate::record::RowChanges;
use crate::step::{ErrorRate, SnapshotFacts};

#[derive(Default)]
pub struct BatchStats {
    /// Where the records of each split went.
    pub splits: BTreeMap<usize, Counts>,
    /// The error rates, by split and step.
    pub rates: BTreeMap<(usize, usize), ErrorRate>,
    /// How often each check's code was given, and the first record that got it.
    pub checks: BTreeMap<(Arc<str>, Level), (u64, Example)>,
    pub first_reject: Option<Example>,
    pub latest_event: Option<i64>,
    /// How many results a fold has handed on, and what became of them.
    pub emitted: u64,
    pub results: Counts,
    pub changes: RowChanges,
    pub snapshot: SnapshotFacts,
    /// How many rows a sink refused after they were counted as written.
    pub refused: u64,
    /// How many records were malformed or quarantined, out of the total in `records`. Neither count includes notes or
    /// repeated headers.
    pub rejected: u64,
    pub records: u64,
    /// The currency signs of columns that had none so far, in the order of the input.
    pub currencies: BTreeMap<(u64, usize), (String, char)>,
    /// The separator of the batch's first chunk.
    pub separator: Option<String>,
    /// Some of the columns that the input has and the schema lacks.
    pub ignored: BTreeSet<String>,
}

/// Examples sort by their place in the input, so the earliest is kept whichever worker met it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Example {
    pub chunk: u64,
    /// Where the record is, such as `a.csv, line 7`.
    pub place: String,
    pub text: String,
}

impl BatchStats {
    pub fn add_rate(&mut self, file: usize, rate: ErrorRate) {
        let sum = self.rates.entry((file, rate.step)).or_insert(ErrorRate { failed: 0, seen: 0, ..rate });
        sum.failed += rate.failed;
        sum.seen += rate.seen;
    }

    pub fn ignore(&mut self, names: impl IntoIterator<Item = String>) {
        const NAMES_KEPT: usize = 6;
        let room = NAMES_KEPT.saturating_sub(self.ignored.len());
        self.ignored.extend(names.into_iter().take(room));
    }

    pub fn merge(&mut self, other: Self) {
        for (file, counts) in other.splits {
            *self.splits.entry(file).or_default() += counts;
        }
        for ((file, _), rate) in other.rates {
            self.add_rate(file, rate);
        }
        for (code, (count, example)) in other.checks {
            let (sum, first) = self.checks.entry(code).or_insert((0, example.clone()));
            *sum += count;
            *first = example.min(first.clone());
        }
        self.first_reject = self.first_reject.take().into_iter().chain(other.first_reject).min();
        self.latest_event = self.latest_event.max(other.latest_event);
        self.emitted += other.emitted;
        self.results += other.results;
        self.changes += other.changes;
        self.snapshot.merge(&other.snapshot);
        self.refused += other.refused;
        self.rejected += other.rejected;
        self.records += other.records;

        self.currencies.extend(other.currencies);

        self.ignore(other.ignored);
        self.separator = self.separator.take().or(other.separator);
    }

    pub fn ignored_columns(&self) -> Option<String> {
        let names: Vec<String> = self.ignored.iter().map(|name| format!("`{}`", excerpt(name))).collect();
        (!names.is_empty()).then(|| {
            format!(
                "columns that are not in the schema are ignored, such as {}; see `on_new_columns`",
                names.join(", ")
            )
        })
    }

    /// The first currency sign of each column, and whether any column has had a second.
    pub fn first_currencies(&self) -> (FormatHints, bool) {
        let mut hints = FormatHints::default();
        let mut is_mixed = false;
        for (column, sign) in self.currencies.values() {
            is_mixed |= hints.currencies.entry(column.clone()).or_insert(*sign) != sign;
        }
        (hints, is_mixed)
    }

    pub fn counts(&self) -> Counts {
        self.splits.values().copied().sum()
    }

    /// How often each code was given.
    pub fn failures(&self) -> Vec<(Arc<str>, Level, u64)> {
        self.checks.iter().map(|((code, level), (count, _))| (Arc::clone(code), *level, *count)).collect()
    }

    /// Applies `max_error_rate` to a whole batch of messages, since they have no file that could fail. A batch of only
    /// a few messages is too small to judge.
    pub fn require_error_rate_of_whole(&self) -> Result<()> {
        const MIN_ROWS: u64 = 100;
        let mut whole = Self::default();
        for rate in self.rates.values() {
            whole.add_rate(0, *rate);
        }
        whole.rates.retain(|_, rate| rate.seen >= MIN_ROWS);
        whole
            .over_error_rate()
            .next()
            .map_or(Ok(()), |(_, cause)| Err(Error::fatal(format!("{cause}, which stops a stream from Kafka"))))
    }

    /// Returns the file and a reason if most of a snapshot's records are rejected, because the rest must not replace
    /// the table. A snapshot is always a batch of one file.
    pub fn unfit_as_snapshot(&self) -> Option<(usize, String)> {
        if self.rejected * 2 <= self.records {
            return None;
        }
        let (file, _) = self.splits.first_key_value()?;
        let first = self.first_reject.as_ref().map(|first| format!("; the first is {}: {}", first.place, first.text));
        Some((
            *file,
            format!(
                "{} of {} records are rejected, so it does not replace the table{}",
                self.rejected,
                self.records,
                first.unwrap_or_default()
            ),
        ))
    }

    /// The files that fail as a whole, and why.
    pub fn over_error_rate(&self) -> impl Iterator<Item = (usize, String)> {
        let over = self.rates.iter().filter(|(_, rate)| rate.failed as f64 / rate.seen as f64 > rate.limit);
        over.map(|(&(file, step), ErrorRate { failed, seen, limit, .. })| {
            (file, format!("{failed} of {seen} rows are malformed or fail the rules of steps[{step}], over `max_error_rate: {limit}`"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(failed: u64, seen: u64) -> ErrorRate {
        ErrorRate { step: 0, limit: 0.5, failed, seen }
    }

    #[test]
    fn a_files_error_rate_is_over_all_of_its_chunks() {
        let mut stats = BatchStats::default();
        let mut other = BatchStats::default();
        stats.add_rate(0, rate(3, 3));
        other.add_rate(0, rate(0, 3));
        other.add_rate(1, rate(2, 3));
        stats.merge(other);
        assert_eq!(Vec::from_iter(stats.over_error_rate().map(|(split, _)| split)), [1]);
    }

    #[test]
    fn a_few_messages_prove_no_error_rate() {
        let mut stats = BatchStats::default();
        stats.add_rate(0, rate(99, 99));
        assert!(stats.require_error_rate_of_whole().is_ok());
        stats.add_rate(1, rate(0, 1));
        assert!(stats.require_error_rate_of_whole().is_err());
    }
}
