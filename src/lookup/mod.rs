//! The tables that a stream's `lookup` steps read. Each is held in memory, and brought to its newest version before
//! every batch.

mod contents;
mod index;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::index::{Index, Joined};
use crate::definition::{Definition, Lookup};
use crate::error::{Error, Result};
use crate::resources::Resources;
use crate::sql::Dialect;
use crate::storage::{Location, Storage};
use crate::table::FollowedTable;

#[derive(Default)]
pub struct Lookups {
    /// Steps that name the same table share it, so that they see one version.
    tables: BTreeMap<String, FollowedTable>,
    /// The indexes, by the positions of their steps.
    indexes: BTreeMap<usize, Arc<Index>>,
}

fn field(position: usize) -> String {
    format!("steps[{position}].lookup")
}

impl Lookups {
    /// Reads the tables' columns, and none of their rows.
    pub async fn open(definition: &Definition, storage: &Storage, resources: &Arc<Resources>) -> Result<Self> {
        let mut lookups = Self::default();
        for (position, given) in definition.lookups() {
            let index = lookups.open_one(given, definition, storage, resources).await;
            lookups.indexes.insert(position, index.map_err(|error| error.at(field(position)))?);
        }
        Ok(lookups)
    }

    async fn open_one(
        &mut self,
        given: &Lookup,
        definition: &Definition,
        storage: &Storage,
        resources: &Arc<Resources>,
    ) -> Result<Arc<Index>> {
        let profile = given.storage.as_deref().or(definition.storage.as_deref());
        let folder = Location::parse(&given.table)
            .and_then(|location| storage.folder(location, profile))
            .map_err(|error| error.at("table"))?;
        let location = folder.location.to_string();
        if !self.tables.contains_key(&location) {
            self.tables
                .insert(location.clone(), FollowedTable::open(&folder).await.map_err(|error| error.at("table"))?);
        }
        Index::new(given, &self.tables[&location], Dialect::for_conditions(definition), resources).map(Arc::new)
    }

    /// Whether an error says that a table to look up does not exist. Another stream may be about to create it.
    pub fn is_awaited(error: &Error) -> bool {
        error.kind == crate::error::ErrorKind::Missing
            && error.field.as_ref().is_some_and(|field| field.ends_with(".lookup.table"))
    }

    pub fn index(&self, position: usize) -> Arc<Index> {
        Arc::clone(&self.indexes[&position])
    }

    /// Brings every index to its table's newest version. Returns true if one was replaced, so that the steps have to be
    /// planned again. This blocks the thread.
    pub async fn refresh(&mut self, definition: &Definition, resources: &Arc<Resources>) -> Result<bool> {
        for table in self.tables.values_mut() {
            table.refresh().await?;
        }
        let mut is_replaced = false;
        for ((position, given), index) in definition.lookups().zip(self.indexes.values_mut()) {
            let table = &self.tables[&index.location];
            if !index.fits(table) {
                let replacement = Index::new(given, table, Dialect::for_conditions(definition), resources);
                (*index, is_replaced) = (replacement.map_err(|error| error.at(field(position)))?.into(), true);
            }
            index.catch_up(table, resources).await.map_err(|error| error.at(field(position)))?;
        }
        Ok(is_replaced)
    }

    /// The version of each table, by its location.
    pub fn versions(&self) -> BTreeMap<String, u64> {
        self.tables.iter().map(|(location, table)| (location.clone(), table.version())).collect()
    }
}
