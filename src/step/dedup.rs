//! The key columns by which rows are deduplicated, and the `dedup` step that keeps the first row of each key.

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::event_time::EventTime;
use super::{Pass, Reject, Rows, Stage};
use crate::definition::NullKeys;
use crate::error::{Error, Result};
use crate::record::Reason;
use crate::schema::find_columns;
use crate::state::{Key, NEVER};

#[derive(Clone)]
pub struct Keys {
    pub columns: Vec<usize>,
    pub null_keys: NullKeys,
}

impl Keys {
    pub fn new(names: &[String], null_keys: NullKeys, schema: &SchemaRef) -> Result<Self> {
        if names.is_empty() {
            return Err(Error::invalid("name at least one column"));
        }
        let columns = find_columns(schema.fields(), names)?;
        Ok(Self { columns, null_keys })
    }

    pub fn of(&self, batch: &RecordBatch, seed: u64) -> Vec<Key> {
        let columns: Vec<ArrayRef> = self.columns.iter().map(|&at| batch.column(at).clone()).collect();
        Key::of_rows(&columns, batch.num_rows(), seed)
    }

    pub fn all_null(&self, batch: &RecordBatch) -> BooleanBuffer {
        let rows = batch.num_rows();
        self.columns.iter().fold(BooleanBuffer::new_set(rows), |all, &at| match batch.column(at).nulls() {
            Some(valid) => &all & &!valid.inner(),
            None => BooleanBuffer::new_unset(rows),
        })
    }

    /// Applies `null_keys` to the rows whose keys are all null. Returns the remaining rows, and a mask of those that
    /// count as distinct from every other row.
    pub fn screen(&self, rows: Rows, pass: &mut Pass) -> Result<(Rows, BooleanBuffer)> {
        let keyless = self.all_null(&rows.batch);
        let rows = match self.null_keys {
            NullKeys::Keep => return Ok((rows, keyless)),
            NullKeys::Match => rows,
            NullKeys::Quarantine => pass.reject(rows, &keyless, |_| {
                Reject::new(Reason::Check, None, "every key is null; see `null_keys`".to_owned())
            })?,
        };
        let none = BooleanBuffer::new_unset(rows.count());
        Ok((rows, none))
    }
}

pub struct KeepFirst {
    pub keys: Keys,
    /// The event time by which keys are forgotten. It is set only for `within_watermark`.
    pub event_time: Option<EventTime>,
    /// This is false where nothing is late, as in `complete` mode.
    pub rejects_late: bool,
    pub slot: usize,
}

impl Stage for KeepFirst {
    fn apply(&self, mut rows: Rows, pass: &mut Pass) -> Result<Rows> {
        if self.rejects_late
            && let Some(event_time) = &self.event_time
        {
            rows = event_time.reject_late(rows, pass, |time| time)?;
        }
        let (rows, keyless) = self.keys.screen(rows, pass)?;
        let keys = self.keys.of(&rows.batch, pass.moment.seed);
        let times = self.event_time.as_ref().map(|event_time| (event_time.of(&rows.batch), event_time.delay));
        let is_claimed = pass.claims.has(self.slot);
        let is_first = pass.with_state(self.slot, |state| {
            state.fetch(&keys)?;
            let mut is_first = BooleanBufferBuilder::new(keys.len());
            for (row, &key) in keys.iter().enumerate() {
                state.look_ahead(&keys, row);
                let expires = times.as_ref().map_or(NEVER, |(times, delay)| times.value(row) + delay);
                is_first.append(keyless.value(row) || state.claim(key, expires) || is_claimed);
            }
            Ok(is_first.finish())
        })?;
        rows.retain(&is_first, &mut pass.account.counts.rows_duplicate)
    }
}
