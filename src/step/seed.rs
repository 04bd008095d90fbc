//! Starts a step's state from the rows that a table already holds.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;

use super::dedup::Keys;
use super::event_time::EventTime;
use super::fold::{Aggregation, KeepLatest};
use super::shard::KeyShard;
use crate::definition::NullKeys;
use crate::error::Result;
use crate::state::{Cell, NEVER, State};

pub struct Seed {
    /// The step's name for use in messages, such as "`dedup`".
    pub step: &'static str,
    /// The schema of the step's input.
    pub schema: SchemaRef,
    /// For each column of `schema`, the output column that holds its values unchanged, if any.
    pub outputs: Vec<Option<usize>>,
    pub(super) kind: Kind,
    shard: Option<KeyShard>,
}

pub(super) enum Kind {
    /// The state holds only keys. The event time is given if the watermark makes the step forget them.
    Keys(Keys, Option<EventTime>),
    Latest(Box<KeepLatest>),
    /// An aggregate cannot be seeded, because results do not determine its state: an average has lost its count.
    Aggregate,
    /// Nor can a history, whose versions have lost the records within them.
    History,
}

impl Seed {
    pub(super) fn new(step: &'static str, schema: SchemaRef, kind: Kind, shard: Option<KeyShard>) -> Self {
        Self { step, outputs: (0..schema.fields().len()).map(Some).collect(), schema, kind, shard }
    }

    /// Says what the step would do to a table's rows, if its state cannot start from them.
    pub fn harm(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Aggregate => Some("would replace their totals with partial ones"),
            Kind::History => Some("would write versions that overlap them"),
            Kind::Keys(..) | Kind::Latest(_) => None,
        }
    }

    /// Whether any of the rows belongs to the step's shard. They must have just the columns of `shard.by`.
    pub fn owns_any(&self, rows: &RecordBatch) -> bool {
        self.shard.as_ref().is_none_or(|shard| {
            KeyShard { columns: (0..rows.num_columns()).collect(), ..*shard }.own_rows(rows).count_set_bits() > 0
        })
    }

    /// Returns the columns of `schema` that a table must have for its rows to seed the state.
    pub fn needed(&self) -> Vec<usize> {
        match &self.kind {
            Kind::Keys(keys, time) => keys.columns.iter().copied().chain(time.iter().map(|time| time.column)).collect(),
            Kind::Latest(latest) => {
                let time = latest.windows.iter().map(|(time, _)| time.column);
                latest.keys.columns.iter().chain(&latest.by).copied().chain(time).collect()
            }
            Kind::Aggregate | Kind::History => Vec::new(),
        }
    }

    /// Whether the state holds whole rows, and not only keys.
    pub fn keeps_rows(&self) -> bool {
        matches!(&self.kind, Kind::Latest(latest) if latest.keeps_rows)
    }

    /// Turns the cells of an entry that format 2 stored into the payload that the step keeps now.
    pub fn payload_of_format_2(&self, cells: &[Cell]) -> Vec<u8> {
        match &self.kind {
            Kind::Keys(..) | Kind::History => Vec::new(),
            Kind::Latest(latest) => latest.payload_of_format_2(cells),
            Kind::Aggregate => Aggregation::payload_of_format_2(cells),
        }
    }

    /// Adds a table's rows to the state. `rows` must have `self.schema`, and `hash_seed` is the checkpoint's id.
    pub fn add(&self, rows: &RecordBatch, hash_seed: u64, state: &mut State) -> Result<()> {
        let rows = &match &self.shard {
            Some(shard) => filter_record_batch(rows, &BooleanArray::new(shard.own_rows(rows), None))?,
            None => rows.clone(),
        };
        match &self.kind {
            Kind::Keys(keys, event_time) => {
                let keyless = keys.all_null(rows);
                let times = event_time.as_ref().map(|time| (time.of(rows), time.delay));
                let hashes = keys.of(rows, hash_seed);
                state.fetch(&hashes)?;
                for (row, key) in hashes.into_iter().enumerate() {
                    let expires =
                        times.as_ref().map_or(NEVER, |(times, delay)| times.value(row).saturating_add(*delay));
                    if keys.null_keys == NullKeys::Match || !keyless.value(row) {
                        state.claim(key, expires);
                    }
                }
            }
            Kind::Latest(latest) => latest.seed(rows, hash_seed, state)?,
            Kind::Aggregate | Kind::History => {}
        }
        state.keep_within_budget()
    }
}
