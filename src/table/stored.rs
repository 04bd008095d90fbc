//! Reads a table's data files.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use deltalake::kernel::LogicalFileView;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use tokio::task::block_in_place;

use super::layout::conform;
use super::{Author, Table, partition};
use crate::error::{Error, Result};
use crate::schema::same_name;
use crate::storage::Folder;

pub struct StoredFile {
    pub path: String,
    pub size: Option<u64>,
    pub partition: HashMap<String, Option<String>>,
}

impl From<&LogicalFileView> for StoredFile {
    fn from(file: &LogicalFileView) -> Self {
        Self { path: file.path().into_owned(), size: Some(file.size() as u64), partition: file.partition_values_map() }
    }
}

impl Table {
    /// Shows `visit` the rows of every file but those that bear another stream's name.
    pub async fn scan_own(&self, schema: &SchemaRef, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let is_own =
            |file: &StoredFile| Author::of(&file.path).is_none_or(|author| author.stream == self.tag());
        let mut files = Vec::new();
        for file in self.files().await? {
            self.refuse_deletion_vector(&file)?;
            files.extend(Some(StoredFile::from(&file)).filter(is_own));
        }
        for file in &files {
            self.scan(file, schema, |rows| visit(rows).map(|()| true)).await?;
        }
        Ok(())
    }

    pub(super) fn refuse_deletion_vector(&self, file: &LogicalFileView) -> Result<()> {
        let location = &self.folder.location;
        let refusal =
            |_| Err(Error::conflict(format!("{location} has deletion vectors; purge them (REORG TABLE) to go on")));
        file.deletion_vector_descriptor().map_or(Ok(()), refusal)
    }

    /// Shows these columns of a file to `visit`, until it returns false.
    pub(super) async fn scan(
        &self,
        file: &StoredFile,
        schema: &SchemaRef,
        mut visit: impl FnMut(RecordBatch) -> Result<bool>,
    ) -> Result<()> {
        let explain = |error: ParquetError| self.folder.explain(&error);
        let size = match file.size {
            Some(size) => size,
            None => self.folder.head(&file.path).await?.map_or(0, |object| object.size),
        };
        let builder = open_path(&self.folder, &file.path, size).await?;
        let wanted = |name: &str| schema.fields().iter().find(|field| same_name(field.name(), name));
        let stored = builder.schema().fields().iter().enumerate();
        let mask = ProjectionMask::roots(
            builder.parquet_schema(),
            stored.filter_map(|(at, field)| wanted(field.name()).map(|_| at)),
        );
        let mut batches = builder.with_projection(mask).with_batch_size(8192).build()?;
        while let Some(batch) = batches.try_next().await.map_err(explain)? {
            let (mut fields, mut columns) = (batch.schema().fields().to_vec(), batch.columns().to_vec());
            for (field, value) in file.partition.iter().filter_map(|(name, value)| Some((wanted(name)?, value))) {
                fields.push(Arc::clone(field));
                columns.push(partition::column(value.as_deref(), field.data_type(), batch.num_rows())?);
            }
            let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let rows = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
            if !block_in_place(|| visit(conform(&rows, schema)?))? {
                break;
            }
        }
        Ok(())
    }
}

/// By its statistics, or else by its footer.
pub(super) async fn rows_in(folder: &Folder, file: &LogicalFileView) -> Result<u64> {
    let rows = match file.num_records() {
        Some(rows) => rows as i64,
        None => open_path(folder, &file.path(), file.size() as u64).await?.metadata().file_metadata().num_rows(),
    };
    Ok((rows - file.deletion_vector_descriptor().map_or(0, |deleted| deleted.cardinality)) as u64)
}

pub(super) async fn open_path(
    folder: &Folder,
    path: &str,
    size: u64,
) -> Result<ParquetRecordBatchStreamBuilder<StoredParquet>> {
    let reader = StoredParquet { store: Arc::clone(&folder.store), path: folder.path(path)?, size };
    ParquetRecordBatchStreamBuilder::new(reader).await.map_err(|error| folder.explain(&error))
}

pub(super) struct StoredParquet {
    store: Arc<dyn ObjectStore>,
    path: Path,
    size: u64,
}

impl AsyncFileReader for StoredParquet {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.store.get_range(&self.path, range).map_err(|error| ParquetError::External(error.into())).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let (size, reader) = (self.size, ParquetMetaDataReader::new().with_prefetch_hint(Some(64 << 10)));
        reader.load_and_finish(self, size).map_ok(Arc::new).boxed()
    }
}
