//! A decoded chunk: its rows, and what was wrong with the records that did not become rows.

use std::collections::BTreeMap;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;

use crate::error::Result;
use crate::record::InputSchema;

pub struct Decoded {
    pub batch: RecordBatch,
    /// For each row, the index of its record in the chunk. The indices ascend.
    pub origins: Vec<u32>,
    /// The first fault of each malformed record, by the record's index.
    pub malformed: BTreeMap<u32, Malformed>,
    /// The malformed records that were split into columns all the same, with their origins. A bad value is null there.
    pub damaged: Option<(RecordBatch, Vec<u32>)>,
    /// How many of the `malformed` records are lines without data, such as a repeated header or a note below the table.
    pub asides: u64,
    /// How many messages held no record.
    pub empty: u64,
    /// The first few columns that were ignored without `on_new_columns` asking for it.
    pub ignored: Vec<String>,
    /// The currency signs met in columns that had none so far, in order of appearance and each with its column's name.
    pub currencies: Vec<(String, char)>,
}

#[derive(Clone)]
pub struct Malformed {
    pub column: Option<String>,
    pub cause: String,
}

impl Malformed {
    pub(super) fn record(cause: impl Into<String>) -> Self {
        Self { column: None, cause: cause.into() }
    }
}

impl Decoded {
    pub(super) fn new(batch: RecordBatch, origins: Vec<u32>) -> Self {
        Self {
            batch,
            origins,
            malformed: BTreeMap::new(),
            damaged: None,
            asides: 0,
            empty: 0,
            ignored: Vec::new(),
            currencies: Vec::new(),
        }
    }

    /// Removes the malformed rows, which include those that have no value for a NOT NULL column.
    pub(super) fn drop_malformed(&mut self, schema: &InputSchema) -> Result<()> {
        for (input, values) in schema.columns.iter().zip(self.batch.columns()).filter(|(input, _)| input.required) {
            for row in (0..values.len()).filter(|&row| values.is_null(row)) {
                let cause = format!("column `{}` is declared NOT NULL, and has no value", input.column.name);
                self.malformed
                    .entry(self.origins[row])
                    .or_insert(Malformed { column: Some(input.column.name.clone()), cause });
            }
        }
        if self.malformed.is_empty() {
            return Ok(());
        }
        let has_bad_value = |origin: &u32| self.malformed.get(origin).is_some_and(|fault| fault.column.is_some());
        let (rows, origins): (Vec<u32>, _) =
            (0..).zip(&self.origins).filter(|(_, origin)| has_bad_value(origin)).unzip();
        if !rows.is_empty() {
            self.damaged = Some((take_record_batch(&self.batch, &UInt32Array::from(rows))?, origins));
        }
        let sound = (0..).zip(&self.origins).filter(|(_, origin)| !self.malformed.contains_key(origin));
        self.rearrange(sound.map(|(row, &origin)| (origin, Some(row))).collect())
    }

    pub(super) fn add_null_rows(&mut self, origins: Vec<u32>) -> Result<()> {
        if origins.is_empty() {
            return Ok(());
        }
        let rows = (0..).zip(&self.origins).map(|(row, &origin)| (origin, Some(row)));
        let mut rows: Vec<_> = rows.chain(origins.into_iter().map(|origin| (origin, None))).collect();
        rows.sort_unstable();
        self.rearrange(rows)
    }

    fn rearrange(&mut self, rows: Vec<(u32, Option<u32>)>) -> Result<()> {
        if self.batch.num_columns() > 0 {
            self.batch = take_record_batch(&self.batch, &rows.iter().map(|(_, row)| *row).collect::<UInt32Array>())?;
        }
        self.origins = rows.into_iter().map(|(origin, _)| origin).collect();
        Ok(())
    }
}
