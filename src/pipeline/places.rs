//! The folders that a stream writes.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use crate::definition::{Definition, DeltaSink, Sink};
use crate::error::{Error, Result};
use crate::storage::{Folder, Location, Storage};
use crate::table::{Table, check_properties};

/// In a table's folder. Vacuum spares what starts with `_`.
pub const CHECKPOINTS: &str = "_alluvium";

pub struct Places {
    pub checkpoint: Folder,
    /// One for each sink, `None` unless it is a table; and then the quarantine.
    pub destinations: Vec<Option<Destination>>,
    /// Those of the `files` sinks, by sink.
    pub plain: BTreeMap<usize, Folder>,
    _throwaway: Option<tempfile::TempDir>,
}

pub struct Destination {
    pub folder: Folder,
    pub options: DeltaSink,
    pub is_quarantine: bool,
    /// The next batch replaces its rows, columns and partitioning.
    pub is_rebuilt: bool,
    /// `None` until it is opened, and until it exists.
    pub table: Option<Table>,
}

impl Destination {
    pub fn is_append_only(&self) -> bool {
        let given = self.options.properties.get("delta.appendOnly").map(String::as_str);
        given == Some("true") || self.table.as_ref().is_some_and(Table::is_append_only)
    }
}

impl Places {
    pub async fn new(definition: &Definition, storage: &Storage) -> Result<Self> {
        definition
            .storage
            .as_deref()
            .map(|name| storage.profile(name))
            .transpose()
            .map_err(|error| error.at("storage"))?;
        let folder = |path: &str, profile: Option<&String>| {
            storage.folder(Location::parse(path)?, profile.or(definition.storage.as_ref()).map(String::as_str))
        };
        let mut destinations = Vec::new();
        let mut plain = BTreeMap::new();
        for (position, sink) in definition.sinks.iter().enumerate() {
            if let Sink::Files(files) = sink {
                let folder = folder(&files.path, files.storage.as_ref());
                plain.insert(position, folder.map_err(|error| error.at("path").at(sink.field(position)))?);
            }
            let destination = |options: &DeltaSink| {
                check_properties(&options.properties)?;
                let folder = folder(&options.path, options.storage.as_ref()).map_err(|error| error.at("path"))?;
                Ok(Destination {
                    folder,
                    options: options.clone(),
                    is_quarantine: false,
                    is_rebuilt: false,
                    table: None,
                })
            };
            let options = if let Sink::Delta(options) = sink { Some(options) } else { None };
            destinations
                .push(options.map(destination).transpose().map_err(|error: Error| error.at(sink.field(position)))?);
        }
        let mut throwaway = None;
        let checkpoint = match (&definition.checkpoint, destinations.iter().flatten().next()) {
            (Some(path), _) => folder(path, None).map_err(|error| error.at("checkpoint"))?,
            (None, Some(first)) => {
                // A sink that is added before the others must not move the checkpoint.
                let name = default_checkpoint(&definition.stream_id());
                let mut home = first;
                for later in destinations.iter().flatten().skip(1) {
                    if home.folder.is_empty(&name).await? && !later.folder.is_empty(&name).await? {
                        home = later;
                    }
                }
                home.folder.child(&name)?
            }
            (None, None) => {
                let temporary =
                    throwaway.insert(tempfile::Builder::new().prefix("alluvium-").tempdir().map_err(Error::fatal)?);
                storage.folder(Location::Local(temporary.path().to_owned()), None)?
            }
        };
        let folder = match &definition.quarantine {
            Some(path) => folder(path, None).map_err(|error| error.at("quarantine"))?,
            None => checkpoint.child("quarantine")?,
        };
        destinations.push(Some(Destination {
            folder,
            options: DeltaSink::default(),
            is_quarantine: true,
            is_rebuilt: false,
            table: None,
        }));
        let places = Self { checkpoint, destinations, plain, _throwaway: throwaway };
        let locations = places.locations();
        match (1..locations.len()).find(|&at| locations[..at].contains(&locations[at])) {
            Some(at) => Err(Error::invalid(format!(
                "{} is named twice; each sink and the checkpoint need their own folder",
                locations[at]
            ))),
            None => Ok(places),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Destination> {
        self.destinations.iter().flatten()
    }

    pub fn sinks(&self) -> impl Iterator<Item = &Destination> {
        self.tables().filter(|destination| !destination.is_quarantine)
    }

    pub fn locations(&self) -> Vec<&Location> {
        let folders = self.tables().map(|destination| &destination.folder).chain(self.plain.values());
        folders.chain([&self.checkpoint]).map(|folder| &folder.location).collect()
    }
}

/// Below a table's folder.
pub fn default_checkpoint(stream: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    if stream.chars().all(is_plain) {
        return format!("{CHECKPOINTS}/{stream}");
    }
    let slug: String =
        stream.chars().take(40).map(|character| if is_plain(character) { character } else { '-' }).collect();
    format!("{CHECKPOINTS}/{slug}.{:016x}", xxh3_64(stream.as_bytes()))
}
