//! Filters a batch as Arrow does, but faster in the usual case of a check or of deduplication, which keep long runs of rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::FilterBuilder;

use crate::error::Result;

/// Text is copied run by run if the runs of kept rows have at least this length on average.
const LONG_RUN: usize = 8;

pub fn filter_rows(batch: &RecordBatch, kept: &BooleanBuffer) -> Result<RecordBatch> {
    let predicate = FilterBuilder::new(&BooleanArray::new(kept.clone(), None)).optimize().build();
    let (count, runs) = (predicate.count(), Vec::from_iter(kept.set_slices()));
    let filtered = |column: &ArrayRef| match column.as_string_opt::<i32>() {
        // The lists in which `check` marks rows are mostly all null, and filtering a list is slow.
        _ if column.null_count() == column.len() => Ok(column.slice(0, count)),
        Some(texts) if count >= LONG_RUN * runs.len() => {
            Ok(Arc::new(join_runs(texts, &runs, predicate.filter_nulls(texts.nulls()))) as ArrayRef)
        }
        _ => predicate.filter(column),
    };
    let columns = batch.columns().iter().map(filtered).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

fn join_runs(texts: &StringArray, runs: &[(usize, usize)], nulls: Option<NullBuffer>) -> StringArray {
    let old = texts.value_offsets();
    let mut offsets = Vec::with_capacity(1 + runs.iter().map(|(start, end)| end - start).sum::<usize>());
    let mut values = Vec::with_capacity(runs.iter().map(|&(start, end)| (old[end] - old[start]) as usize).sum());
    offsets.push(0);
    for &(start, end) in runs {
        let shift = old[start] - values.len() as i32;
        offsets.extend(old[start + 1..=end].iter().map(|offset| offset - shift));
        values.extend_from_slice(&texts.value_data()[old[start] as usize..old[end] as usize]);
    }
    // SAFETY: the offsets ascend from zero to the length of the values, and each value is one of a valid array's.
    unsafe { StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), values.into(), nulls) }
}

#[cfg(test)]
mod tests {
    use arrow::compute::filter_record_batch;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn it_keeps_what_arrow_does(
            rows in prop::collection::vec((prop::option::of("[aé]{0,5}"), 0..100), 1..200),
            percent_kept in prop::sample::select(vec![0, 50, 95, 100]),
        ) {
            let texts: ArrayRef = Arc::new(StringArray::from_iter(rows.iter().map(|(text, _)| text.as_deref())));
            let nulls: ArrayRef = Arc::new(StringArray::new_null(rows.len()));
            let batch = RecordBatch::try_from_iter([("texts", texts), ("nulls", nulls)]).unwrap().slice(1, rows.len() - 1);
            let kept = BooleanBuffer::from_iter(rows[1..].iter().map(|(_, draw)| *draw < percent_kept));
            let ours = filter_rows(&batch, &kept).unwrap();
            ours.column(0).to_data().validate_full().unwrap();
            prop_assert_eq!(ours, filter_record_batch(&batch, &BooleanArray::new(kept, None)).unwrap());
        }
    }
}
