//! Writes files again without the rows that a batch replaces, on all idle cores.

use deltalake::kernel::Action;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::locate::{LARGE_FILE_BYTES, TouchedFile};
use super::publish::add;
use super::row_groups::RowGroupCopy;
use super::small_files::SMALL_BYTES;
use super::stored::Subset;
use super::{Author, Encoding, Layout, Publication, Table, TableWriter};
use crate::error::Result;
use crate::record::DataFile;

enum Task<'a> {
    /// These files are decoded, and joined as far as their partitions allow.
    Files(Vec<&'a TouchedFile>),
    RowGroup(RowGroupCopy<'a>),
}

impl Table {
    /// Returns the actions that add the new files. This blocks the thread.
    pub(super) fn rewrite(&self, files: &[&TouchedFile], publication: &Publication) -> Result<Vec<Action>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let layout = self.configuration.layout_of(self.configuration.columns_to_copy());
        let codec = publication.write.compression.into();
        let author = |files: &[&TouchedFile]| {
            self.tag()
                .at(Some(publication.batch))
                .holding(self.tag().rows_in(files.iter().map(|file| &*file.stored.path)))
        };
        let (large, small): (Vec<_>, Vec<_>) =
            files.iter().copied().partition(|file| file.add.size >= LARGE_FILE_BYTES);
        // A large file is opened only when its turn comes, so that few are in memory at once.
        let large =
            large.into_iter().flat_map(|file| match self.row_group_copies(file, &layout, codec, author(&[file])) {
                Ok(Some(copies)) => copies.into_iter().map(|copy| Ok(Task::RowGroup(copy))).collect(),
                Ok(None) => vec![Ok(Task::Files(vec![file]))],
                Err(error) => vec![Err(error)],
            });
        let small = self.groups_to_join(small).into_iter().map(|files| Ok(Task::Files(files)));

        let written = Mutex::new(Vec::new());
        publication.resources.for_each(large.chain(small), |task| {
            let files = match task? {
                Task::Files(files) => self.join_kept_rows(&files, &layout, Encoding::Delta(codec), author(&files))?,
                Task::RowGroup(copy) => copy.run()?.into_iter().collect(),
            };
            written.lock().extend(files);
            Ok(())
        })?;
        Ok(written.into_inner().iter().map(add).map(Action::Add).collect())
    }

    /// Files that say which batches they hold are not joined with others, since the result could no longer say it.
    fn groups_to_join<'a>(&self, mut files: Vec<&'a TouchedFile>) -> Vec<Vec<&'a TouchedFile>> {
        let batches = |file: &TouchedFile| self.tag().rows_in([&*file.stored.path]);
        files.sort_by_cached_key(|file| {
            (
                batches(file).is_some(),
                std::collections::BTreeMap::from_iter(file.stored.partition.clone()),
                batches(file),
            )
        });
        let mut groups: Vec<Vec<&TouchedFile>> = Vec::new();
        let mut bytes = 0;
        for file in files {
            match groups.last_mut() {
                Some(group) if bytes < SMALL_BYTES && batches(group[0]).is_some() == batches(file).is_some() => {
                    group.push(file)
                }
                _ => {
                    groups.push(vec![file]);
                    bytes = 0;
                }
            }
            bytes += file.add.size;
        }
        groups
    }

    fn join_kept_rows(
        &self,
        files: &[&TouchedFile],
        layout: &Layout,
        encoding: Encoding,
        author: Author,
    ) -> Result<Vec<DataFile>> {
        let (mapping, schema) = (self.configuration.mapping(), layout.schema());
        let mut writer = TableWriter::new(&self.folder, layout, encoding, author)?;
        for file in files {
            let kept = Subset { except: Some(&file.replaced), ..Subset::default() };
            let copy = |rows, _: &[u64]| writer.write(&rows).map(|()| true);
            Handle::current().block_on(self.scan_subset(&mapping, &file.stored, &schema, kept, copy))?;
        }
        Ok(writer.finish()?.keep())
    }
}
