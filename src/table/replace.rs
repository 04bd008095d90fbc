//! Replaces rows by key: finds them, reports them to the change feed, and takes them out of their files.

use arrow::array::RecordBatch;
use deltalake::kernel::Action;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::feed::Change;
use super::keys::KeyColumns;
use super::locate::TouchedFile;
use super::publish::add;
use super::refit::Refitted;
use super::stored::Subset;
use super::updates::ReplacedRows;
use super::{Encoding, Publication, Table, TableWriter};
use crate::error::Result;
use crate::record::{DataFile, ReplacedKeys};

pub(super) struct Replacement {
    /// These actions add the write's new rows too.
    pub actions: Vec<Action>,
    pub rows_removed: u64,
}

/// What the rows that are replaced mean for the write's own files.
struct Comparison {
    /// The write's files, or those that it gets instead because its rows inherit values.
    new_files: Vec<DataFile>,
    /// The change files, if the table has a change data feed.
    changes: Option<Vec<Action>>,
}

impl Table {
    /// The table must already have the configuration of `write`. A file stays, with a deletion vector, only if
    /// `may_keep_files` is set.
    pub(super) async fn replace_rows(
        &self,
        publication: &Publication<'_>,
        replaced: &ReplacedKeys,
        write: &Refitted,
        may_keep_files: bool,
    ) -> Result<Replacement> {
        let adds = |files: &[DataFile]| Vec::from_iter(files.iter().map(add).map(Action::Add));
        let Some((columns, touched)) = self.locate(publication, replaced, write).await? else {
            return Ok(Replacement { actions: adds(&write.files), rows_removed: 0 });
        };
        let rows_removed = touched.iter().map(|file| file.replaced.len()).sum();
        let Comparison { new_files, changes } = self.compare(publication, replaced, write, &columns, &touched).await?;
        // Without change files, readers of the feed would take every rewritten row for a change.
        if changes.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Replacement { actions: Vec::new(), rows_removed });
        }
        let (masked, rewritten): (Vec<_>, Vec<_>) =
            touched.iter().partition(|file| may_keep_files && self.prefers_vector(file));
        let mut actions = changes.unwrap_or_default();
        actions.extend(touched.iter().map(|file| Action::Remove(file.stored.removal(true))));
        actions.extend(self.add_vectors(&masked, publication.batch).await?);
        actions.extend(block_in_place(|| self.rewrite(&rewritten, publication))?);
        actions.extend(adds(&new_files));
        Ok(Replacement { actions, rows_removed })
    }

    /// Reads the rows that are replaced only if the table has a change data feed, or values that outlast an update.
    async fn compare(
        &self,
        publication: &Publication<'_>,
        replaced: &ReplacedKeys,
        write: &Refitted,
        columns: &KeyColumns,
        touched: &[TouchedFile],
    ) -> Result<Comparison> {
        let encoding = Encoding::Delta(publication.write.compression.into());
        let author = self.tag().at(Some(publication.batch));
        let mut feed = self.change_feed(encoding, author)?;
        let mut old_rows = ReplacedRows::new(self, &write.fit, columns);
        let inherits = replaced.is_upsert && old_rows.has_lasting_columns();
        if feed.is_none() && !inherits {
            return Ok(Comparison { new_files: write.files.clone(), changes: None });
        }
        self.read_replaced(touched, publication, |rows| match &mut feed {
            Some(feed) if !replaced.is_upsert => feed.add(&rows, Change::Delete),
            _ => old_rows.add(rows),
        })?;

        let layout = self.configuration.layout_of(self.configuration.columns_to_copy());
        let author = author.holding(self.tag().rows_in(write.files.iter().map(|file| &*file.path)));
        let mut heirs = TableWriter::new(&self.folder, &layout, encoding, author)?;
        for file in &write.files {
            let pair = |rows| {
                let rows = old_rows.pair(rows, feed.as_mut())?;
                if inherits { heirs.write(&rows) } else { Ok(()) }.map(|()| true)
            };
            self.scan(&file.into(), &layout.schema(), pair).await?;
        }
        let changes =
            feed.map(|mut feed| old_rows.report_deletions(&mut feed).and_then(|()| feed.finish())).transpose()?;
        let new_files = if inherits { block_in_place(|| heirs.finish())?.keep() } else { write.files.clone() };
        Ok(Comparison { new_files, changes })
    }

    fn read_replaced(
        &self,
        touched: &[TouchedFile],
        publication: &Publication,
        visit: impl FnMut(RecordBatch) -> Result<()> + Send,
    ) -> Result<()> {
        let mapping = self.configuration.mapping();
        let schema = crate::schema::arrow_schema(&self.configuration.columns_to_copy());
        let visit = Mutex::new(visit);
        let read = |file: &TouchedFile| {
            let subset = Subset { only: Some(&file.replaced), ..Subset::default() };
            let scan =
                self.scan_subset(&mapping, &file.stored, &schema, subset, |rows, _| visit.lock()(rows).map(|()| true));
            Handle::current().block_on(scan)
        };
        block_in_place(|| publication.resources.for_each(touched.iter(), read))
    }
}
