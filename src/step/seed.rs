//! Starts a step's state from the rows that a table already holds.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::dedup::Keys;
use super::event_time::EventTime;
use super::fold::KeepLatest;
use crate::definition::NullKeys;
use crate::error::Result;
use crate::state::{NEVER, State};

pub struct Seed {
    /// The step in words, such as "`dedup`".
    pub step: &'static str,
    /// The rows as the step takes them.
    pub schema: SchemaRef,
    /// For each of those columns, the column of the output that holds its values unchanged.
    pub outputs: Vec<Option<usize>>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// With an event time if the watermark forgets the keys.
    Keys(Keys, Option<EventTime>),
    Latest(KeepLatest),
    /// Results do not tell the state that they came from: an average has lost its count.
    Aggregate,
}

impl Seed {
    pub(super) fn new(step: &'static str, schema: SchemaRef, kind: Kind) -> Self {
        Self { step, outputs: (0..schema.fields().len()).map(Some).collect(), schema, kind }
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.kind, Kind::Aggregate)
    }

    /// The columns without which a row says nothing about the state.
    pub fn needed(&self) -> Vec<usize> {
        match &self.kind {
            Kind::Keys(keys, time) => keys.columns.iter().copied().chain(time.iter().map(|time| time.column)).collect(),
            Kind::Latest(latest) => {
                let time = latest.windows.iter().map(|(time, _)| time.column);
                latest.keys.columns.iter().chain(&latest.by).copied().chain(time).collect()
            }
            Kind::Aggregate => Vec::new(),
        }
    }

    /// Whether the state holds whole rows, and not only keys.
    pub fn keeps_rows(&self) -> bool {
        matches!(self.kind, Kind::Latest(_))
    }

    /// `rows` have `schema`, and `hash_seed` is the checkpoint's.
    pub fn add(&self, rows: &RecordBatch, hash_seed: u64, state: &mut State) -> Result<()> {
        match &self.kind {
            Kind::Keys(keys, event_time) => {
                let keyless = keys.all_null(rows);
                let times = event_time.as_ref().map(|time| (time.of(rows), time.delay));
                for (row, key) in keys.of(rows, hash_seed).into_iter().enumerate() {
                    let expires =
                        times.as_ref().map_or(NEVER, |(times, delay)| times.value(row).saturating_add(*delay));
                    if keys.null_keys == NullKeys::Match || !keyless.value(row) {
                        state.claim(key, expires)?;
                    }
                }
            }
            Kind::Latest(latest) => latest.seed(rows, hash_seed, state)?,
            Kind::Aggregate => {}
        }
        state.keep_within_budget()
    }
}
