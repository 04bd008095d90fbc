//! Rewrites one of our own files row group by row group. A row group that loses no row is copied byte for byte. In the
//! others, text that has a dictionary stays in that form from the old file to the new.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use futures::TryStreamExt;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use roaring::RoaringTreemap;
use tokio::runtime::Handle;

use super::file::OpenFile;
use super::locate::TouchedFile;
use super::stored::{ParquetReaderBuilder, StoredParquet, indexed_footer, row_group_ranges};
use super::{Author, Encoding, Layout, Table};
use crate::definition::Codec;
use crate::error::{Error, Result};
use crate::format::{ParquetWriter, RowGroup, parquet_metadata};
use crate::record::DataFile;
use crate::storage::Folder;

/// What the row groups of one file share.
struct FileCopy<'a> {
    folder: &'a Folder,
    file: &'a TouchedFile,
    footer: Arc<ParquetMetaData>,
    /// The schema of both files, and the one in which the old file is read.
    schema: SchemaRef,
    read_as: SchemaRef,
    codec: Codec,
    removed: RoaringTreemap,
    output: Mutex<OpenFile>,
}

pub(super) struct RowGroupCopy<'a> {
    shared: Arc<FileCopy<'a>>,
    group: usize,
    rows: Range<u64>,
}

impl Table {
    /// Returns a task for each row group that keeps a row. Returns `None` unless the file is stored just as a new one would
    /// be. This blocks the thread.
    pub(super) fn row_group_copies<'a>(
        &'a self,
        file: &'a TouchedFile,
        layout: &Layout,
        codec: Codec,
        author: Author,
    ) -> Result<Option<Vec<RowGroupCopy<'a>>>> {
        // With row tracking, the new file has to spell out the ids that the old one may leave to the log.
        if Author::of(&file.stored.path).is_none() || self.configuration.row_tracking_columns().is_some() {
            return Ok(None);
        }
        let footer = indexed_footer(&self.folder, &file.stored.path, file.add.size as u64);
        let footer = Arc::new(Handle::current().block_on(footer)?);
        let schema = Arc::new(layout.physical.project(&layout.data_columns()?)?);
        if !ParquetWriter::new(Arc::clone(&schema), codec)?.can_copy_from(&footer) {
            return Ok(None);
        }
        let names = layout.partition_columns()?.into_iter().map(|at| layout.physical.field(at).name());
        let partition =
            Vec::from_iter(names.map(|name| (name.clone(), file.stored.partition.get(name).cloned().flatten())));
        let output = OpenFile::new(
            &self.folder,
            &partition,
            author,
            Arc::clone(&schema),
            Encoding::Delta(codec),
            layout.indexes_everything,
        )?;
        let removed = self.deleted_rows(&file.stored)? | &file.replaced;
        let groups = row_group_ranges(&footer).into_iter().enumerate();
        let read_as = Arc::clone(parquet_metadata(Arc::clone(&footer))?.schema());
        let shared = Arc::new(FileCopy {
            folder: &self.folder,
            file,
            footer,
            schema,
            read_as,
            codec,
            removed,
            output: output.into(),
        });
        let copies = groups.map(|(group, rows)| RowGroupCopy { shared: Arc::clone(&shared), group, rows });
        Ok(Some(copies.filter(|copy| copy.removed_rows() < copy.rows.end - copy.rows.start).collect()))
    }
}

impl RowGroupCopy<'_> {
    /// The task that ends last completes the new file, and returns it. This blocks the thread.
    pub fn run(self) -> Result<Option<DataFile>> {
        let runtime = Handle::current();
        let group = if self.removed_rows() == 0 {
            runtime.block_on(self.copy())
        } else {
            runtime.block_on(self.encode_kept_rows())
        }?;
        self.shared.output.lock().append(group)?;
        let Some(finished) = Arc::into_inner(self.shared) else { return Ok(None) };
        let (file, closing) = finished.output.into_inner().close()?;
        runtime.block_on(closing)?.map(|()| Some(file))
    }

    fn removed_rows(&self) -> u64 {
        let before = |number: u64| number.checked_sub(1).map_or(0, |last| self.shared.removed.rank(last));
        before(self.rows.end) - before(self.rows.start)
    }

    async fn copy(&self) -> Result<RowGroup> {
        let FileCopy { folder, file, footer, .. } = &*self.shared;
        let range = RowGroup::byte_range(footer.row_group(self.group));
        let bytes = folder.read_range(&file.stored.path, range).await?;
        RowGroup::stored(
            bytes.ok_or_else(|| Error::transient(format!("{}/{} is gone", folder.location, file.stored.path)))?,
            footer,
            self.group,
        )
    }

    async fn encode_kept_rows(&self) -> Result<RowGroup> {
        let FileCopy { folder, file, footer, schema, codec, removed, .. } = &*self.shared;
        let mut writer = ParquetWriter::new(Arc::clone(schema), *codec)?;
        let options = ArrowReaderOptions::new().with_schema(self.schema_with_dictionaries(&writer));
        let input = StoredParquet::new(folder, &file.stored.path, file.add.size as u64)?;
        let reader =
            ParquetReaderBuilder::new_with_metadata(input, ArrowReaderMetadata::try_new(Arc::clone(footer), options)?);
        let mut batches = reader.with_row_groups(vec![self.group]).with_batch_size(8192).build()?;
        let mut removed = removed.iter().skip_while(|number| *number < self.rows.start).peekable();
        let mut first = self.rows.start;
        while let Some(batch) = batches.try_next().await.map_err(|error| folder.explain(&error))? {
            let is_kept = |row: &u32| removed.next_if_eq(&(first + u64::from(*row))).is_none();
            writer.encode(&batch, &Vec::from_iter((0..batch.num_rows() as u32).filter(is_kept)))?;
            first += batch.num_rows() as u64;
        }
        writer.take_row_group()
    }

    fn schema_with_dictionaries(&self, writer: &ParquetWriter) -> SchemaRef {
        let leaves = self.shared.footer.file_metadata().schema_descr();
        let mut fields = self.shared.read_as.fields().to_vec();
        for (leaf, chunk) in self.shared.footer.row_group(self.group).columns().iter().enumerate() {
            let column = leaves.get_column_root_idx(leaf);
            if writer.takes_dictionary(column) && is_all_in_dictionary(chunk) {
                let data_type = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
                fields[column] = Arc::new(fields[column].as_ref().clone().with_data_type(data_type));
            }
        }
        Arc::new(Schema::new(fields))
    }
}

/// A text that is not in the dictionary takes four bytes for its length alone. A wrong guess costs only time.
fn is_all_in_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    chunk.dictionary_page_offset().is_some() && chunk.uncompressed_size() < 4 * chunk.num_values()
}
