//! Pairs an upsert's new rows with the rows that they replace. A change feed shows such a pair as an update, and the
//! new row inherits the old one's identity values and row id.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, make_comparator};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, filter_record_batch, interleave_record_batch, not};
use hashbrown::HashMap;

use super::Table;
use super::feed::{Change, ChangeFeed};
use super::keys::KeyColumns;
use super::layout::Fit;
use super::rules::Fill;
use crate::error::Result;
use crate::state::Key;

/// The rows that an upsert replaces. They have the columns of `Configuration::columns_to_copy`.
pub(super) struct ReplacedRows<'a> {
    keys: &'a KeyColumns,
    batches: Vec<RecordBatch>,
    /// For each row of each batch, whether no new row has taken its place yet.
    is_unpaired: Vec<Vec<bool>>,
    /// The batch and the row that has each key.
    by_key: HashMap<Key, (usize, usize)>,
    table_width: usize,
    /// The columns whose values outlast an update.
    lasting: Vec<usize>,
    /// The hidden column for a row's version, which lasts only if the row does not change.
    version: Option<usize>,
}

impl<'a> ReplacedRows<'a> {
    pub fn new(table: &Table, fit: &Fit, keys: &'a KeyColumns) -> Self {
        let table_width = table.columns().len();
        let identities = fit.rules.fills.iter().filter(|(_, fill)| matches!(fill, Fill::Identity(_)));
        let mut lasting: Vec<usize> =
            identities.filter_map(|(name, _)| table.configuration.schema.index_of(name)).collect();
        let tracks_rows = table.configuration.row_tracking_columns().is_some();
        lasting.extend(tracks_rows.then_some(table_width));
        let version = tracks_rows.then_some(table_width + 1);
        Self {
            keys,
            batches: Vec::new(),
            is_unpaired: Vec::new(),
            by_key: HashMap::new(),
            table_width,
            lasting,
            version,
        }
    }

    pub fn has_lasting_columns(&self) -> bool {
        !self.lasting.is_empty()
    }

    pub fn add(&mut self, rows: RecordBatch) -> Result<()> {
        if rows.num_rows() > 0 {
            let places = (0..).map(|row| (self.batches.len(), row));
            self.by_key.extend(self.keys.keys_of(&rows)?.into_iter().zip(places));
            self.is_unpaired.push(vec![true; rows.num_rows()]);
            self.batches.push(rows);
        }
        Ok(())
    }

    /// Returns the new rows with what they inherit, and reports each that is new or has changed.
    pub fn pair(&mut self, rows: RecordBatch, feed: Option<&mut ChangeFeed>) -> Result<RecordBatch> {
        let places: Vec<_> = self.keys.keys_of(&rows)?.iter().map(|key| self.by_key.remove(key)).collect();
        places.iter().flatten().for_each(|&(batch, row)| self.is_unpaired[batch][row] = false);
        let is_update = BooleanArray::from_iter(places.iter().map(|place| Some(place.is_some())));

        // A row that replaces none stands in for its own old row, so that both batches have the same length.
        let sources: Vec<&RecordBatch> = self.batches.iter().chain([&rows]).collect();
        let places: Vec<_> =
            places.iter().enumerate().map(|(row, place)| place.unwrap_or((self.batches.len(), row))).collect();
        let old = interleave_record_batch(&sources, &places)?;
        let mut columns = rows.columns().to_vec();
        self.lasting.iter().for_each(|&at| columns[at] = Arc::clone(old.column(at)));
        let has_changed = differing_rows(&columns[..self.table_width], old.columns())?;
        if let Some(at) = self.version {
            columns[at] = zip(&has_changed, &columns[at], old.column(at))?;
        }
        let rows = RecordBatch::try_new(rows.schema(), columns)?;
        if let Some(feed) = feed {
            feed.add(&filter_record_batch(&rows, &not(&is_update)?)?, Change::Insert)?;
            feed.add(&filter_record_batch(&old, &has_changed)?, Change::BeforeUpdate)?;
            feed.add(&filter_record_batch(&rows, &has_changed)?, Change::AfterUpdate)?;
        }
        Ok(rows)
    }

    /// Reports the rows whose place no new row has taken.
    pub fn report_deletions(self, feed: &mut ChangeFeed) -> Result<()> {
        for (rows, is_unpaired) in self.batches.iter().zip(self.is_unpaired) {
            feed.add(&filter_record_batch(rows, &is_unpaired.into())?, Change::Delete)?;
        }
        Ok(())
    }
}

fn differing_rows(new: &[ArrayRef], old: &[ArrayRef]) -> Result<BooleanArray> {
    let comparators = new.iter().zip(old).map(|(new, old)| make_comparator(new, old, SortOptions::default()));
    let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
    Ok((0..new[0].len()).map(|row| Some(comparators.iter().any(|compare| compare(row, row).is_ne()))).collect())
}
