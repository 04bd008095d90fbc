//! Reads a table's data files.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use deltalake::kernel::{Add, LogicalFileView, Remove};
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use roaring::RoaringTreemap;
use tokio::task::block_in_place;

use super::conform::conform;
use super::mapping::{Mapping, relabel};
use super::{Author, Table, partition};
use crate::definition::Codec;
use crate::error::Result;
use crate::format::{LegacyCalendar, parquet_metadata};
use crate::record::DataFile;
use crate::schema::same_name;
use crate::storage::Folder;

/// This many bytes from a file's end mostly hold its whole footer, which then takes one request.
const FOOTER_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct StoredFile {
    pub path: String,
    pub size: Option<u64>,
    /// The partition values by their columns' physical names.
    pub partition: HashMap<String, Option<String>>,
    pub deletion_vector: Option<deltalake::kernel::DeletionVectorDescriptor>,
    /// With row tracking, these are the id of the file's first row and the version that added it.
    pub base_row_id: Option<i64>,
    pub commit_version: Option<i64>,
}

impl From<Add> for StoredFile {
    fn from(add: Add) -> Self {
        Self {
            path: add.path,
            size: Some(add.size as u64),
            partition: add.partition_values,
            deletion_vector: add.deletion_vector,
            base_row_id: add.base_row_id,
            commit_version: add.default_row_commit_version,
        }
    }
}

impl From<&LogicalFileView> for StoredFile {
    fn from(file: &LogicalFileView) -> Self {
        add_of(file).into()
    }
}

#[expect(deprecated, reason = "delta-rs gives a file's row ids in no other way")]
pub(super) fn add_of(file: &LogicalFileView) -> Add {
    file.add_action()
}

/// How many rows a file has by its statistics, deleted ones included.
pub(super) fn record_count(file: &Add) -> Option<u64> {
    serde_json::from_str::<serde_json::Value>(file.stats.as_deref()?).ok()?["numRecords"].as_u64()
}

/// Narrows a scan to some of a file's live rows. Rows are numbered through the whole file.
#[derive(Clone, Copy, Default)]
pub(super) struct Subset<'a> {
    pub row_group: Option<usize>,
    pub only: Option<&'a RoaringTreemap>,
    pub except: Option<&'a RoaringTreemap>,
}

/// Returns the numbers of the rows of each row group.
pub(super) fn row_group_ranges(footer: &ParquetMetaData) -> Vec<Range<u64>> {
    let mut end = 0;
    let range = |rows: i64| {
        end += rows as u64;
        end - rows as u64..end
    };
    footer.row_groups().iter().map(|group| group.num_rows()).map(range).collect()
}

impl From<&DataFile> for StoredFile {
    fn from(file: &DataFile) -> Self {
        Self {
            path: file.path.clone(),
            size: Some(file.size),
            partition: file.partition.clone().into_iter().collect(),
            ..Self::default()
        }
    }
}

impl StoredFile {
    pub fn removal(&self, data_change: bool) -> Remove {
        Remove {
            path: self.path.clone(),
            data_change,
            deletion_timestamp: Some(chrono::Utc::now().timestamp_millis()),
            extended_file_metadata: Some(true),
            size: self.size.map(|size| size as i64),
            partition_values: Some(self.partition.clone()),
            deletion_vector: self.deletion_vector.clone(),
            base_row_id: self.base_row_id,
            default_row_commit_version: self.commit_version,
            tags: None,
        }
    }
}

impl Table {
    /// Calls `visit` with the rows of every file, except the files that another Alluvium stream wrote.
    pub async fn scan_own(&self, schema: &SchemaRef, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let is_own = |file: &StoredFile| Author::of(&file.path).is_none_or(|author| author.stream == self.tag());
        for file in &Vec::from_iter(self.files().await?.iter().map(StoredFile::from).filter(is_own)) {
            self.scan(file, schema, |rows| visit(rows).map(|()| true)).await?;
        }
        Ok(())
    }

    /// Returns the files that may hold keys of this stream, which are all but those that its siblings have filled.
    pub(super) async fn files_for_own_keys(&self) -> Result<Vec<LogicalFileView>> {
        let is_siblings = |author: Author| author.rows_of.is_some() && self.siblings.contains(&author.stream);
        let mut files = self.files().await?;
        files.retain(|file| !Author::of(&file.path()).is_some_and(is_siblings));
        Ok(files)
    }

    pub async fn has_rows(&self) -> Result<bool> {
        let deleted =
            |file: &LogicalFileView| file.deletion_vector_descriptor().map_or(0, |vector| vector.cardinality as usize);
        Ok(self.files_for_own_keys().await?.iter().any(|file| file.num_records() != Some(deleted(file))))
    }

    /// Calls `visit` with every row that a reader of the table sees, oldest file first, and skips the files of siblings.
    /// This blocks the thread.
    pub async fn scan_live(&self, schema: &SchemaRef, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let mut files = self.files_for_own_keys().await?;
        files.sort_by_key(LogicalFileView::modification_time);
        for file in &Vec::from_iter(files.iter().map(StoredFile::from)) {
            self.scan(file, schema, |rows| visit(rows).map(|()| true)).await?;
        }
        Ok(())
    }

    /// Reads the columns of `schema` from a file's live rows, and calls `visit` with each batch until it returns false.
    pub(super) async fn scan(
        &self,
        file: &StoredFile,
        schema: &SchemaRef,
        visit: impl FnMut(RecordBatch) -> Result<bool>,
    ) -> Result<()> {
        self.scan_with(&self.configuration.mapping(), file, schema, visit).await
    }

    /// Like `scan`, for a file that was written under another mapping than the table has.
    pub(super) async fn scan_with(
        &self,
        mapping: &Mapping,
        file: &StoredFile,
        schema: &SchemaRef,
        mut visit: impl FnMut(RecordBatch) -> Result<bool>,
    ) -> Result<()> {
        self.scan_subset(mapping, file, schema, Subset::default(), |rows, _| visit(rows)).await
    }

    /// Like `scan_with`, for some of the rows. `visit` gets their numbers too.
    pub(super) async fn scan_subset(
        &self,
        mapping: &Mapping,
        file: &StoredFile,
        schema: &SchemaRef,
        subset: Subset<'_>,
        mut visit: impl FnMut(RecordBatch, &[u64]) -> Result<bool>,
    ) -> Result<()> {
        let explain = |error: ParquetError| self.folder.explain(&error);
        let size = match file.size {
            Some(size) => size,
            None => self.folder.head(&file.path).await?.map_or(0, |object| object.size),
        };
        let builder = open_path(&self.folder, &file.path, size).await?;
        let wanted = |name: &str| schema.fields().iter().find(|field| same_name(field.name(), name));
        let partition: Vec<_> = file
            .partition
            .iter()
            .filter_map(|(name, value)| Some((wanted(mapping.logical_name(name)?)?, value)))
            .collect();
        // The log's partition values are the ones that count, also where a file stores them too.
        let is_read = |name: &str| wanted(name).is_some_and(|field| partition.iter().all(|(other, _)| *other != field));
        let stored = mapping.logical_schema(builder.schema());
        let roots: Vec<usize> = (0..stored.fields().len()).filter(|&at| is_read(stored.field(at).name())).collect();
        let stored = Arc::new(stored.project(&roots)?);
        let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
        let (builder, chosen) = subset.apply(builder, &self.deleted_rows(file)?);
        let mut chosen = chosen.into_iter();
        let calendar = LegacyCalendar::of(builder.metadata().file_metadata());
        let mut batches = builder.with_projection(mask).with_batch_size(8192).build()?;
        while let Some(batch) = batches.try_next().await.map_err(explain)? {
            let batch = if mapping.is_active() { relabel(&batch, &stored)? } else { batch };
            let batch = if let Some(calendar) = &calendar { calendar.rebase(&batch)? } else { batch };
            let mut fields = batch.schema().fields().to_vec();
            let mut columns = batch.columns().to_vec();
            for (field, value) in &partition {
                fields.push(Arc::clone(field));
                columns.push(partition::column(value.as_deref(), field.data_type(), batch.num_rows())?);
            }
            let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let rows = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
            let numbers = Vec::from_iter(chosen.by_ref().take(rows.num_rows()));
            if !block_in_place(|| visit(self.with_row_ids(conform(&rows, schema)?, file, &numbers)?, &numbers))? {
                break;
            }
        }
        Ok(())
    }
}

impl Subset<'_> {
    /// Makes the reader skip every other row, and returns the numbers of those that it will give.
    fn apply(
        self,
        mut reader: ParquetReaderBuilder,
        deleted: &RoaringTreemap,
    ) -> (ParquetReaderBuilder, RoaringTreemap) {
        let mut chosen = RoaringTreemap::new();
        let (mut groups, mut selected, mut length) = (Vec::new(), Vec::<Range<usize>>::new(), 0);
        for (group, numbers) in row_group_ranges(reader.metadata()).into_iter().enumerate() {
            if self.row_group.is_some_and(|wanted| wanted != group) {
                continue;
            }
            let mut own = RoaringTreemap::new();
            own.insert_range(numbers.clone());
            own -= deleted;
            self.except.into_iter().for_each(|except| own -= except);
            self.only.into_iter().for_each(|only| own &= only);
            let (count, offset) = ((numbers.end - numbers.start) as usize, length);
            if own.len() == count as u64 {
                selected.push(offset..offset + count);
            } else if own.is_empty() {
                continue;
            } else {
                for row in own.iter().map(|number| offset + (number - numbers.start) as usize) {
                    match selected.last_mut() {
                        Some(last) if last.end == row => last.end += 1,
                        _ => selected.push(row..row + 1),
                    }
                }
            }
            groups.push(group);
            length += count;
            chosen |= own;
        }
        if chosen.len() < length as u64 {
            reader = reader.with_row_selection(RowSelection::from_consecutive_ranges(selected.into_iter(), length));
        }
        (reader.with_row_groups(groups), chosen)
    }
}

/// Counts a file's live rows from its statistics or, if it has none, from its footer.
pub(super) async fn rows_in(folder: &Folder, file: &LogicalFileView) -> Result<u64> {
    let rows = match file.num_records() {
        Some(rows) => rows as i64,
        None => open_path(folder, &file.path(), file.size() as u64).await?.metadata().file_metadata().num_rows(),
    };
    Ok((rows - file.deletion_vector_descriptor().map_or(0, |deleted| deleted.cardinality)) as u64)
}

/// Returns the codec of a file, or the default one if Alluvium cannot write that codec.
pub(super) async fn codec_of(folder: &Folder, file: &LogicalFileView) -> Result<Codec> {
    let reader = open_path(folder, &file.path(), file.size() as u64).await?;
    let first_chunk = reader.metadata().row_groups().iter().find_map(|group| group.columns().first());
    Ok(match first_chunk.map(|chunk| chunk.compression()) {
        Some(Compression::SNAPPY) => Codec::Snappy,
        Some(Compression::ZSTD(_)) => Codec::Zstd,
        Some(Compression::GZIP(_)) => Codec::Gzip,
        Some(Compression::LZ4_RAW) => Codec::Lz4,
        Some(Compression::UNCOMPRESSED) => Codec::None,
        _ => Codec::default(),
    })
}

/// Reads a file's footer, and its page index if it has one.
pub(super) async fn indexed_footer(folder: &Folder, path: &str, size: u64) -> Result<ParquetMetaData> {
    let reader = ParquetMetaDataReader::new()
        .with_prefetch_hint(Some(FOOTER_BYTES))
        .with_page_index_policy(PageIndexPolicy::Optional);
    let mut file = StoredParquet::new(folder, path, size)?;
    reader.load_and_finish(&mut file, size).await.map_err(|error| folder.explain(&error))
}

pub(super) type ParquetReaderBuilder = ParquetRecordBatchStreamBuilder<StoredParquet>;

pub(super) async fn open_path(folder: &Folder, path: &str, size: u64) -> Result<ParquetReaderBuilder> {
    let mut reader = StoredParquet::new(folder, path, size)?;
    let metadata =
        reader.get_metadata(None).await.and_then(parquet_metadata).map_err(|error| folder.explain(&error))?;
    Ok(ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata))
}

pub(super) struct StoredParquet {
    store: Arc<dyn ObjectStore>,
    path: Path,
    size: u64,
}

impl StoredParquet {
    pub fn new(folder: &Folder, path: &str, size: u64) -> Result<Self> {
        Ok(Self { store: Arc::clone(&folder.store), path: folder.path(path)?, size })
    }
}

impl AsyncFileReader for StoredParquet {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.store.get_range(&self.path, range).map_err(|error| ParquetError::External(error.into())).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let size = self.size;
        let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_BYTES));
        reader.load_and_finish(self, size).map_ok(Arc::new).boxed()
    }
}
