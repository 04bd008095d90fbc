//! The folders that a stream writes.

use xxhash_rust::xxh3::xxh3_64;

use crate::definition::{Definition, Quarantine, Sink, TableCatalog};
use crate::error::{Error, Result};
use crate::storage::{Folder, Location, Storage};

/// The subfolder of a table that holds checkpoints by default. Delta's vacuum spares names that start with `_`.
pub const CHECKPOINTS: &str = "_alluvium";

pub struct StreamPaths {
    pub checkpoint: Folder,
    pub quarantine: Folder,
    /// The folders of all sinks that have one, in order.
    pub sinks: Vec<Folder>,
    /// The folders of the Delta sinks, in order.
    pub tables: Vec<Folder>,
    /// Every folder that the stream writes.
    pub locations: Vec<Location>,
    /// A stream that has nowhere to keep its checkpoint gets this temporary folder.
    _throwaway: Option<tempfile::TempDir>,
}

impl StreamPaths {
    pub async fn new(definition: &Definition, storage: &Storage) -> Result<Self> {
        if let Some(name) = &definition.storage {
            storage.profile(name).map_err(|error| error.at("storage"))?;
        }
        let mut tables = Vec::new();
        let mut sinks = Vec::new();
        for (position, sink) in definition.sinks.iter().enumerate() {
            let Some((path, profile)) = sink.folder() else { continue };
            let folder = open_folder(definition, storage, path, profile)
                .map_err(|error| error.at("path").at(sink.field(position)))?;
            sinks.push(folder.clone());
            if matches!(sink, Sink::Delta(_)) {
                tables.push(folder);
            }
        }

        let mut throwaway = None;
        let checkpoint = match (&definition.checkpoint, tables.split_first()) {
            (Some(path), _) => open_folder(definition, storage, path, None).map_err(|error| error.at("checkpoint"))?,
            (None, Some((first, later))) => {
                checkpoint_among(first, later, &default_checkpoint(&definition.stream_id())).await?
            }
            (None, None) => {
                let temporary =
                    throwaway.insert(tempfile::Builder::new().prefix("alluvium-").tempdir().map_err(Error::fatal)?);
                storage.folder(Location::Local(temporary.path().to_owned()), None)?
            }
        };
        let quarantine = match definition.quarantine.as_ref().and_then(Quarantine::path) {
            Some(path) => open_folder(definition, storage, path, None).map_err(|error| error.at("quarantine"))?,
            None => checkpoint.child("quarantine")?,
        };
        if definition.masks() && sinks.iter().any(|sink| sink.location.contains(&quarantine.location)) {
            let message = "holds records as they arrived, so with `mask` it must lie outside the sinks' folders; \
                           set `quarantine` to a folder that their readers cannot see";
            return Err(Error::invalid(message).at("quarantine"));
        }
        if let Some(TableCatalog::Unity(_)) = definition.quarantine.as_ref().and_then(Quarantine::catalog)
            && tables.iter().any(|table| table.location.contains(&quarantine.location))
        {
            let message = "Unity Catalog refuses a table inside another's folder; give the quarantine a `path` outside the tables";
            return Err(Error::invalid(message).at("quarantine.catalog"));
        }
        let locations: Vec<Location> =
            sinks.iter().chain([&quarantine, &checkpoint]).map(|folder| folder.location.clone()).collect();
        if let Some(at) = (1..locations.len()).find(|&at| locations[..at].contains(&locations[at])) {
            return Err(Error::invalid(format!(
                "{} is named twice; each sink and the checkpoint need their own folder",
                locations[at]
            )));
        }
        Ok(Self { checkpoint, quarantine, sinks, tables, locations, _throwaway: throwaway })
    }
}

/// A path without a storage profile of its own takes the definition's.
pub fn open_folder(definition: &Definition, storage: &Storage, path: &str, profile: Option<&str>) -> Result<Folder> {
    storage.folder(Location::parse(path)?, profile.or(definition.storage.as_deref()))
}

/// The checkpoint is in the first table, unless a later one has it already: a sink that is added before the others must
/// not move it.
async fn checkpoint_among(first: &Folder, later: &[Folder], name: &str) -> Result<Folder> {
    let mut home = first;
    for table in later {
        if home.is_empty(name).await? && !table.is_empty(name).await? {
            home = table;
        }
    }
    home.child(name)
}

/// The path of a stream's checkpoint below a table's folder.
pub fn default_checkpoint(stream: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    if stream.chars().all(is_plain) {
        return format!("{CHECKPOINTS}/{stream}");
    }
    let slug: String =
        stream.chars().take(40).map(|character| if is_plain(character) { character } else { '-' }).collect();
    format!("{CHECKPOINTS}/{slug}.{:016x}", xxh3_64(stream.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoints_default_path_is_plain_and_differs_for_every_name() {
        assert_eq!(default_checkpoint("orders-2"), "_alluvium/orders-2");
        assert!(default_checkpoint("../a b").starts_with("_alluvium/---a-b."));
        assert_ne!(default_checkpoint("a b"), default_checkpoint("a/b"));
    }
}
