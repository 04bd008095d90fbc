//! Gives a table's columns wider types. Its files are written again in the same commit, unless the table has type
//! widening and the protocol lists every change.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use deltalake::kernel::{Action, Add};
use tokio::task::block_in_place;

use super::configuration::Configuration;
use super::conform::fitted;
use super::locate::TouchedFile;
use super::stored::{StoredFile, add_of, rows_in};
use super::{Author, Publication, Request, Table};
use crate::error::Result;
use crate::schema::{Column, arrow_schema, merged, type_name};

impl Configuration {
    /// The table's columns that have another type in `columns`, each with that column.
    fn retyped<'a>(&'a self, columns: &'a [Column]) -> impl Iterator<Item = (&'a Column, &'a Column)> {
        self.columns.iter().filter_map(|stored| {
            let column = columns.iter().find(|column| column.name == stored.name)?;
            merged(&stored.data_type, &column.data_type).is_none().then_some((stored, column))
        })
    }

    /// Whether readers convert the table's files to the types of `columns` by themselves.
    pub fn widens_in_place(&self, columns: &[Column]) -> bool {
        let is_listed = |(stored, column): (&Column, &Column)| {
            fitted(&column.data_type, &stored.data_type).is_some() && !self.partition_by().contains(&stored.name)
        };
        self.protocol.has("typeWidening")
            && self.is_enabled("delta.enableTypeWidening")
            && self.retyped(columns).all(is_listed)
    }

    /// Whether the table's files have to be written again for it to become `evolved`.
    pub fn is_rewritten_for(&self, evolved: &Self) -> bool {
        let earlier_columns = Self { columns: self.columns.clone(), ..evolved.clone() };
        self.retyped(&evolved.columns).next().is_some() && !earlier_columns.widens_in_place(&evolved.columns)
    }
}

impl Table {
    /// Reads the columns that the request widens under their new types, which fails if a value would change.
    pub async fn check_widening(&self, request: Request<'_>) -> Result<()> {
        let (_, evolved) = self.fit_and_evolve(request)?;
        if !self.configuration.is_rewritten_for(&evolved) {
            return Ok(());
        }
        let files = Vec::from_iter(self.files().await?.iter().map(StoredFile::from));
        if files.iter().any(|file| Author::of(&file.path).is_some_and(|author| author.stream != self.tag())) {
            let cause = "has rows of other streams, which a wider type would rewrite";
            return Err(self.refusal(cause).with_advice("Load into a new table"));
        }
        for (_, column) in Vec::from_iter(self.configuration.retyped(&evolved.columns)) {
            let refusal = |cause: &str| {
                let (name, wider) = (&column.name, type_name(&column.data_type));
                self.refusal(format!("cannot have `{name}` as {wider}: {cause}"))
                    .with_advice("Choose another type, or use `rebuild`")
            };
            let has_endless_values = matches!(column.data_type, DataType::Float64 | DataType::Timestamp(..));
            if has_endless_values && self.configuration.partition_by().contains(&column.name) {
                return Err(refusal("it is partitioned by that column"));
            }
            let schema = arrow_schema([column]);
            for file in &files {
                let scanned = self.scan(file, &schema, |_| Ok(true)).await;
                scanned.map_err(|error| if error.is_refusal() { refusal(&error.message) } else { error })?;
            }
        }
        Ok(())
    }

    /// Returns the actions that write every file again under the table's types, except those that `actions` remove.
    /// They change no row, so readers that follow the table do not take the rows for new ones.
    pub(super) async fn rewrite_all_but(
        &self,
        actions: &[Action],
        publication: &Publication<'_>,
    ) -> Result<Vec<Action>> {
        let removed: HashSet<&str> = actions.iter().filter_map(super::conflicts::removed_path).collect();
        let mut files = self.files().await?;
        files.retain(|file| !removed.contains(&*file.path()));
        let whole =
            |file| TouchedFile { add: add_of(file), stored: StoredFile::from(file), replaced: Default::default() };
        let files = Vec::from_iter(files.iter().map(whole));
        let written = block_in_place(|| self.rewrite(&Vec::from_iter(&files), publication))?;
        let adds = written.into_iter().map(|action| match action {
            Action::Add(add) => Action::Add(Add { data_change: false, ..add }),
            other => other,
        });
        Ok(files.iter().map(|file| Action::Remove(file.stored.removal(false))).chain(adds).collect())
    }

    pub async fn live_rows(&self) -> Result<u64> {
        let mut rows = 0;
        for file in self.files().await? {
            rows += rows_in(&self.folder, &file).await?;
        }
        Ok(rows)
    }
}
