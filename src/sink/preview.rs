//! Keeps the first rows of a batch, for the console sink and for dry runs.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::{Message, SinkOutput, SinkWriter};
use crate::error::Result;

#[derive(Default)]
pub struct Preview {
    limit: usize,
    /// The rows that are kept, each batch with its chunk's place.
    kept: Vec<(u64, RecordBatch)>,
    /// How many rows there were, kept or not.
    pub rows: usize,
}

impl Preview {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn merge(&mut self, other: Self) {
        self.limit = self.limit.max(other.limit);
        self.kept.extend(other.kept);
        self.kept.sort_by_key(|(chunk, _)| *chunk);
        self.rows += other.rows;
    }

    pub fn first_rows(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let kept = concat_batches(schema, self.kept.iter().map(|(_, rows)| rows))?;
        Ok(kept.slice(0, kept.num_rows().min(self.limit)))
    }
}

impl SinkWriter for Preview {
    fn write(&mut self, rows: &RecordBatch, chunk: u64) -> Result<Vec<Message>> {
        let wanted = self.limit.saturating_sub(self.rows).min(rows.num_rows());
        if wanted > 0 {
            self.kept.push((chunk, rows.slice(0, wanted)));
        }
        self.rows += rows.num_rows();
        Ok(Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<SinkOutput> {
        Ok(SinkOutput { preview: *self, ..SinkOutput::default() })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int32Array};

    use super::*;

    #[test]
    fn the_first_rows_are_those_of_the_input_whichever_worker_had_them() {
        let rows = |ids: &[i32]| {
            RecordBatch::try_from_iter([("id", Arc::new(Int32Array::from(ids.to_vec())) as ArrayRef)]).unwrap()
        };
        let mut workers = [Preview::new(3), Preview::new(3)];
        for (worker, chunk, ids) in [(1, 0, [1, 2]), (0, 1, [3, 4]), (1, 2, [5, 6])] {
            workers[worker].write(&rows(&ids), chunk).unwrap();
        }
        let [mut all, other] = workers;
        all.merge(other);
        assert_eq!((all.first_rows(&rows(&[]).schema()).unwrap(), all.rows), (rows(&[1, 2, 3]), 6));
    }
}
