//! The `files` source: a local folder, or one in a bucket.

mod change;
mod clean;
mod links;
mod list;
mod local;
mod order;
mod reader;
mod rename;
mod scope;
mod unfinished;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::change::{Change, ChangeDetector, Verdict};
pub use self::list::Listing;
pub use self::order::Rank;
pub use self::reader::{INACCESSIBLE, VersionReader};
pub use self::rename::Predecessor;
use self::scope::Scope;
pub use self::scope::{folder_columns, split_pattern};
pub use self::watch::Hints;
use crate::definition::{CleanSource, Definition, FileCompression, FilesSource};
use crate::error::{Error, Result};
use crate::format::ReadError;
use crate::record::{FileVersion, StreamProgress};
use crate::storage::{Allowlist, Folder, Location, Storage};

use crate::telemetry::Warnings;

const DEFAULT_SETTLE: Duration = Duration::from_secs(5);
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(5);

pub struct SourceFolder {
    pub folder: Folder,
    pub options: FilesSource,
    /// What narrows the folder down: a pattern, a file's name, a glob.
    pub selection: Option<String>,
    scope: Scope,
    archive: Option<Folder>,
    compression: Option<FileCompression>,
    must_be_whole: bool,
    /// Links may not lead outside it.
    allowlist: Option<Arc<Allowlist>>,
    /// The unfinished files, by path.
    watched: Mutex<HashMap<String, unfinished::Waiting>>,
    warned: Warnings,
}

impl SourceFolder {
    /// `own` are the folders that the stream writes, and `position` is what it has stored.
    pub async fn new(
        options: &FilesSource,
        definition: &Definition,
        storage: &Storage,
        own: &[&Location],
        position: Option<&StreamProgress>,
        allowlist: Option<Arc<Allowlist>>,
    ) -> Result<Self> {
        let profile = options.storage.as_deref().or(definition.storage.as_deref());
        let (location, pattern) = split_pattern(&options.path).map_err(|error| error.at("path"))?;
        let mut scope = Scope::new(options, pattern.as_deref())?;
        let mut folder = storage.folder(location, profile)?;
        if let Some((parent, name)) = folder.location.split_last().filter(|_| pattern.is_none()) {
            let parent = folder.at(parent)?;
            let is_file = match &folder.location {
                Location::Local(path) => path.is_file(),
                // Keys that may list the prefix alone are refused the rest.
                Location::Cloud { .. } => {
                    parent.head(&name).await.is_ok_and(|object| object.is_some_and(|object| object.size > 0))
                }
            };
            // The one file may be gone until its next delivery.
            let was_file = position.is_some_and(|stored| {
                stored.source == parent.location.to_string() && stored.glob.as_ref() == Some(&name)
            });
            if is_file || was_file {
                (folder, scope.only) = (parent, Some(name));
            }
        }
        let archive = options.archive_path.as_deref().map(|path| storage.folder(Location::parse(path)?, profile));
        let archive = archive.transpose().map_err(|error| error.at("archive_path"))?;
        for location in own.iter().copied().chain(archive.as_ref().map(|archive| &archive.location)) {
            match folder.location.path_to(location) {
                Some(inner) if inner.as_os_str().is_empty() && scope.only.is_none() => {
                    return Err(
                        Error::invalid("the stream also writes to this folder; give the source its own").at("path")
                    );
                }
                inner => scope.excluded.extend(inner),
            }
        }
        scope.excluded.extend(
            allowlist.iter().flat_map(|list| &list.denied).filter_map(|denied| folder.location.path_to(denied)),
        );
        let depth = (options.recursive == Some(false)).then(|| "no subfolders".to_owned());
        let narrowing: Vec<&str> =
            [&scope.only, &pattern, &options.glob, &depth].into_iter().filter_map(Option::as_deref).collect();
        Ok(Self {
            selection: Some(narrowing.join(" and ")).filter(|text| !text.is_empty()),
            archive: archive.filter(|_| options.clean_source == CleanSource::Archive),
            compression: definition.compression(),
            must_be_whole: options.snapshot || definition.format.needs_whole_files(),
            options: options.clone(),
            watched: Mutex::default(),
            warned: Warnings::default(),
            folder,
            scope,
            allowlist,
        })
    }

    pub fn open(&self, version: &FileVersion) -> Result<VersionReader, ReadError> {
        if let (Some(allowlist), Location::Local(root)) = (&self.allowlist, &self.folder.location) {
            let target = root.join(&version.path).canonicalize().map_err(|_| ReadError::Changed)?;
            if !allowlist.permits(&Location::Local(target)) {
                return Err(ReadError::Unreadable("lies outside `allowed_locations`".to_owned()));
            }
        }
        VersionReader::open(&self.folder, version)
    }

    /// How many files are worth opening before their turn.
    pub fn files_ahead(&self) -> usize {
        if matches!(self.folder.location, Location::Local(_)) { 1 } else { 12 }
    }

    /// Gives hints for as long as the result is held.
    pub fn watch(&self, hints: Arc<Hints>) -> Option<notify::RecommendedWatcher> {
        let Location::Local(root) = &self.folder.location else { return None };
        let watcher = watch::watch(root, &self.scope, hints);
        watcher.inspect_err(|error| tracing::warn!("cannot watch {} ({error}); polling only", root.display())).ok()
    }

    pub fn settle(&self) -> Duration {
        self.options.settle.map_or(DEFAULT_SETTLE, |span| span.0)
    }

    pub fn poll_interval(&self) -> Duration {
        self.options.poll_interval.map_or(DEFAULT_POLL_INTERVAL, |span| span.0)
    }

    pub fn warn_once(&self, warning: String) {
        self.warned.once(warning);
    }
}
