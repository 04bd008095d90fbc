//! Finds the rows that a batch replaces. Files that may hold anybody's rows are always searched. The stream's own files
//! are searched only where the keys' hints point, and the rest only if a hint turns out to be wrong.

use std::collections::BTreeMap;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use deltalake::kernel::{Add, LogicalFileView};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use roaring::RoaringTreemap;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::conform::conform_in_order;
use super::keys::{KeyColumns, KeySet};
use super::refit::Refitted;
use super::stored::{StoredFile, Subset, add_of, open_path};
use super::{BatchRange, Publication, Table};
use crate::error::{Error, Result};
use crate::record::{ReplacedKeys, RowHint};
use crate::resources::Resources;
use crate::safeguard::scaled;

/// A batch with more keys than fit into a quarter of the budget, at this many bytes each, searches the table once for
/// each part of them.
const BYTES_PER_KEY: usize = 48;
/// The row groups of a file of this size are worth sharing among cores.
pub(super) const LARGE_FILE_BYTES: i64 = scaled(4 << 20, 1) as i64;
const FOOTERS_AT_ONCE: usize = 16;

pub(super) struct TouchedFile {
    pub add: Add,
    pub stored: StoredFile,
    /// The numbers of the live rows that have one of the keys.
    pub replaced: RoaringTreemap,
}

type Touched = Mutex<BTreeMap<String, TouchedFile>>;

impl Table {
    /// Returns the key columns and the files that hold any of the keys, or `None` if no file does.
    pub(super) async fn locate(
        &self,
        publication: &Publication<'_>,
        replaced: &ReplacedKeys,
        write: &Refitted,
    ) -> Result<Option<(KeyColumns, Vec<TouchedFile>)>> {
        let files = self.files_for_own_keys().await?;
        if files.is_empty() {
            return Ok(None);
        }
        let checkpoint = publication.checkpoint;
        let gone = || Error::transient(format!("{}/{} is gone", checkpoint.location, replaced.keys));
        let reader =
            open_path(checkpoint, &replaced.keys, checkpoint.head(&replaced.keys).await?.ok_or_else(gone)?.size)
                .await?;
        let fields = &reader.schema().fields()[..reader.schema().fields().len() - usize::from(replaced.has_hints)];
        let names = fields.iter().map(|field| field.name().as_str());
        let columns =
            KeyColumns::new(names, publication.write.given_columns(), &write.fit.layout, replaced.window.as_ref())?;

        let seeks_new_keys = files.iter().any(|file| self.own_batches_in(file).is_none());
        let most_keys = publication.resources.budget() / 4 / BYTES_PER_KEY;
        let mut batches = reader.with_batch_size(8192).build()?.map_err(|error| checkpoint.explain(&error)).fuse();
        let touched = Touched::default();
        while !batches.is_done() {
            let mut keys = KeySet::new(&columns);
            while keys.len() <= most_keys
                && let Some(batch) = batches.try_next().await?
            {
                block_in_place(|| add_keys(&mut keys, &batch, &columns, seeks_new_keys))?;
            }
            write.refused_rows.iter().filter(|_| replaced.is_upsert).try_for_each(|rows| keys.remove(rows))?;
            if keys.len() == 0 {
                continue;
            }
            let (ranges, mapping) = (keys.ranges(), self.configuration.mapping());
            let (hinted, others): (Vec<_>, Vec<_>) =
                files.iter().partition(|file| self.own_batches_in(file).is_none_or(|batches| keys.points_to(batches)));
            for mut files in [hinted, others] {
                files.retain(|file| ranges.overlap(file, &mapping));
                self.search(&files, &columns, &keys, &touched, publication.resources).await?;
                if !keys.has_wrong_hint() {
                    break;
                }
            }
        }
        let touched = Vec::from_iter(touched.into_inner().into_values());
        Ok((!touched.is_empty()).then_some((columns, touched)))
    }

    fn own_batches_in(&self, file: &LogicalFileView) -> Option<BatchRange> {
        self.tag().rows_in([&*file.path()])
    }

    /// Reads the key columns of the files on all idle cores, and adds the rows that have one of the keys to `touched`.
    async fn search(
        &self,
        files: &[&LogicalFileView],
        columns: &KeyColumns,
        keys: &KeySet<'_>,
        touched: &Touched,
        resources: &Resources,
    ) -> Result<()> {
        let adds = Vec::from_iter(files.iter().map(|file| add_of(file)));
        let parts = futures::stream::iter(Vec::from_iter(adds.iter().map(|file| self.parts_of(file))))
            .buffered(FOOTERS_AT_ONCE);
        let parts: Vec<_> = parts.try_concat().await?;
        let mapping = self.configuration.mapping();
        let search_part = |(add, row_group): (&Add, Option<usize>)| {
            let stored = StoredFile::from(add.clone());
            let mut found = RoaringTreemap::new();
            let look = |rows, numbers: &[u64]| {
                found.extend(keys.find(&rows)?.into_iter().map(|row| numbers[row]));
                Ok(true)
            };
            Handle::current().block_on(self.scan_subset(
                &mapping,
                &stored,
                &columns.schema,
                Subset { row_group, ..Subset::default() },
                look,
            ))?;
            if !found.is_empty() {
                let new = || TouchedFile { add: add.clone(), stored, replaced: RoaringTreemap::new() };
                touched.lock().entry(add.path.clone()).or_insert_with(new).replaced |= found;
            }
            Ok(())
        };
        block_in_place(|| resources.for_each(parts.into_iter(), search_part))
    }

    /// Splits a large file into its row groups, and leaves a small one whole.
    async fn parts_of<'a>(&self, file: &'a Add) -> Result<Vec<(&'a Add, Option<usize>)>> {
        if file.size < LARGE_FILE_BYTES {
            return Ok(vec![(file, None)]);
        }
        let groups = open_path(&self.folder, &file.path, file.size as u64).await?.metadata().num_row_groups();
        Ok((0..groups).map(|group| (file, Some(group))).collect())
    }
}

/// Adds a batch from the file of keys to the set. Keys without hints may be anywhere.
fn add_keys(keys: &mut KeySet, batch: &RecordBatch, columns: &KeyColumns, seeks_new_keys: bool) -> Result<()> {
    let values = conform_in_order(batch, &columns.schema)?;
    let Some(hints) = batch.columns().get(values.num_columns()) else {
        return keys.add(&values, std::iter::repeat(RowHint::Removed));
    };
    let hints = hints.as_primitive::<UInt64Type>().values().iter().map(|hint| RowHint::decode(*hint));
    let is_sought = |hint: &RowHint| seeks_new_keys || *hint != RowHint::Never;
    let sought = BooleanArray::from(Vec::from_iter(hints.clone().map(|hint| is_sought(&hint))));
    keys.add(&filter_record_batch(&values, &sought)?, hints.filter(is_sought))
}
