//! Replaces rows by key, rewriting only the files that hold one.

use arrow::array::RecordBatch;
use arrow::compute::{filter_record_batch, not};
use deltalake::kernel::Action;
use tokio::task::block_in_place;

use super::feed::Change;
use super::keys::KeySet;
use super::publish::add;
use super::refit::Refitted;
use super::stored::StoredFile;
use super::updates::ReplacedRows;
use super::{Encoding, Publication, Table, TableWriter};
use crate::error::{Error, Result};
use crate::record::ReplacedKeys;

pub(super) struct Replacement {
    /// These actions add the write's new rows too.
    pub actions: Vec<Action>,
    pub rows_removed: u64,
}

impl Table {
    /// The table must already have the configuration of `write`.
    pub(super) async fn replace_rows(
        &self,
        publication: &Publication<'_>,
        replaced: &ReplacedKeys,
        write: &Refitted,
    ) -> Result<Replacement> {
        let new_files = write.files.iter().map(add).map(Action::Add);
        let Some((keys, touched)) = self.touched_files(publication, replaced, write).await? else {
            return Ok(Replacement { actions: new_files.collect(), rows_removed: 0 });
        };
        let layout = self.configuration.layout_of(self.configuration.columns_to_copy());
        let schema = layout.schema();
        let encoding = Encoding::Delta(publication.write.compression.into());
        let author = self.tag().at(Some(publication.batch));
        let mut rewritten = TableWriter::new(&self.folder, &layout, encoding, author)?;
        let mut feed = self.change_feed(encoding, author)?;
        let mut old_rows = ReplacedRows::new(self, &write.fit, &keys);
        let pairs_rows = replaced.is_upsert && (feed.is_some() || old_rows.has_lasting_columns());

        let mut rows_removed = 0;
        for file in &touched {
            let copy = |rows: RecordBatch| {
                let is_kept = keys.rows_to_keep(&rows)?;
                let removed = || filter_record_batch(&rows, &not(&is_kept)?);
                rows_removed += is_kept.false_count() as u64;
                if pairs_rows {
                    old_rows.add(removed()?)?;
                } else if let Some(feed) = &mut feed {
                    feed.add(&removed()?, Change::Delete)?;
                }
                rewritten.write(&filter_record_batch(&rows, &is_kept)?).map(|()| true)
            };
            self.scan(file, &schema, copy).await?;
        }

        let rewrites_new_files = pairs_rows && old_rows.has_lasting_columns();
        if rewrites_new_files || feed.is_some() {
            for file in &write.files {
                let mut pair = |rows| old_rows.pair(rows, feed.as_mut());
                let take = |rows| {
                    if rewrites_new_files { rewritten.write(&pair(rows)?) } else { pair(rows).map(drop) }.map(|()| true)
                };
                self.scan(&file.into(), &schema, take).await?;
            }
        }
        let mut actions = Vec::new();
        if let Some(mut feed) = feed {
            old_rows.report_deletions(&mut feed)?;
            actions = feed.finish()?;
            // Without change files, readers of the feed would take every rewritten row for a change.
            if actions.is_empty() {
                return Ok(Replacement { actions, rows_removed });
            }
        }
        actions.extend(touched.iter().map(|file| Action::Remove(file.removal(true))));
        actions.extend(block_in_place(|| rewritten.finish())?.keep().iter().map(add).map(Action::Add));
        if !rewrites_new_files {
            actions.extend(new_files);
        }
        Ok(Replacement { actions, rows_removed })
    }

    /// Reads the keys, and finds the files that hold any. Returns `None` if no file does.
    async fn touched_files(
        &self,
        publication: &Publication<'_>,
        replaced: &ReplacedKeys,
        write: &Refitted,
    ) -> Result<Option<(KeySet, Vec<StoredFile>)>> {
        let files = self.files().await?;
        if files.is_empty() {
            return Ok(None);
        }
        let checkpoint = publication.checkpoint;
        let stored = checkpoint.read(&replaced.keys).await?;
        let stored =
            stored.ok_or_else(|| Error::transient(format!("{}/{} is gone", checkpoint.location, replaced.keys)))?;
        let written = publication.write.given_columns();
        let mut keys = block_in_place(|| KeySet::read(stored, written, &write.fit.layout, replaced.window.as_ref()))?;
        if replaced.is_upsert {
            write.refused_rows.iter().try_for_each(|rows| keys.remove(rows))?;
        }
        let mapping = self.configuration.mapping();
        let mut touched = Vec::new();
        for file in Vec::from_iter(files.iter().filter(|file| keys.may_be_in(file, &mapping)).map(StoredFile::from)) {
            let mut is_touched = false;
            let look = |rows| {
                is_touched |= keys.rows_to_keep(&rows)?.false_count() > 0;
                Ok(!is_touched)
            };
            self.scan(&file, &keys.schema, look).await?;
            touched.extend(is_touched.then_some(file));
        }
        Ok((!touched.is_empty()).then_some((keys, touched)))
    }
}
