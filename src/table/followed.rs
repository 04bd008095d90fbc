//! A table that a stream only reads, and follows from version to version.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use object_store::ObjectMeta;
use roaring::RoaringTreemap;
use xxhash_rust::xxh3::xxh3_64;

use super::stored::{StoredFile, Subset};
use super::{Table, commit_name};
use crate::error::{Error, Result};
use crate::schema::Column;
use crate::storage::Folder;

pub struct FollowedTable {
    table: Table,
    /// The file of the table's last commit. A table that was deleted and made again may reach the same version.
    commit: Option<ObjectMeta>,
}

impl FollowedTable {
    pub async fn open(folder: &Folder) -> Result<Self> {
        let table = Table::open_to_audit(folder, "").await?;
        let table = table.ok_or_else(|| Error::missing(format!("{} is not a Delta table", folder.location)))?;
        Ok(Self { commit: folder.head(&commit_name(table.version)).await?, table })
    }

    /// Moves to the newest version. That takes two requests if nothing has changed.
    pub async fn refresh(&mut self) -> Result<()> {
        let Table { folder, version, .. } = &self.table;
        let (last, next) = (commit_name(*version), commit_name(version + 1));
        let (last, next) = futures::try_join!(folder.head(&last), folder.head(&next))?;
        if next.is_some() || last.is_none() || last != self.commit {
            *self = Self::open(folder).await?;
        }
        Ok(())
    }

    pub fn location(&self) -> String {
        self.table.folder.location.to_string()
    }

    pub fn version(&self) -> u64 {
        self.table.version
    }

    pub fn columns(&self) -> &[Column] {
        self.table.columns()
    }

    /// A hash of the table's id and schema. As long as it stays the same, so do the rows of each file.
    pub fn shape(&self) -> u64 {
        xxh3_64([self.table.id(), self.table.configuration.metadata.schema_string()].concat().as_bytes())
    }

    pub async fn files(&self) -> Result<Vec<StoredFile>> {
        Ok(self.table.files().await?.iter().map(StoredFile::from).collect())
    }

    pub fn deleted_rows(&self, file: &StoredFile) -> Result<RoaringTreemap> {
        self.table.deleted_rows(file)
    }

    /// Calls `visit` with the file's live rows, and with their numbers in the file.
    pub async fn scan(
        &self,
        file: &StoredFile,
        schema: &SchemaRef,
        mut visit: impl FnMut(RecordBatch, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let mapping = self.table.configuration.mapping();
        self.table
            .scan_subset(&mapping, file, schema, Subset::default(), |rows, numbers| visit(rows, numbers).map(|()| true))
            .await
    }
}
