//! The folder that a `files` source reads, with the options that say which of its files are input.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::PathColumns;
use super::notifications::SqsQueue;
use super::order::sort_for_loading;
use super::row_count::DeclaredCount;
use super::scope::{Cutoff, Scope, split_pattern};
use super::watch::{self, Hints};
use super::{VersionReader, unfinished};
use crate::definition::Definition;
use crate::definition::{FileCompression, FilesSource, ModifiedAfter};
use crate::error::{Error, Result};
use crate::format::ReadError;
use crate::record::{FileVersion, StreamProgress};
use crate::source::SourceSetup;
use crate::storage::Storage;
use crate::storage::{Allowlist, Folder, Location, SharedListing};
use crate::telemetry::Warnings;

const DEFAULT_SETTLE: Duration = Duration::from_secs(5);
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(5);

const POLL_INTERVAL_WITH_NOTIFICATIONS: Duration = Duration::from_secs(86_400);

pub struct SourceFolder {
    pub folder: Folder,
    pub options: FilesSource,
    /// This text names what narrows the folder down: a pattern, a file's name or a glob. The checkpoint stores it.
    pub selection: Option<String>,
    pub scope: Scope,
    pub path_columns: PathColumns,
    /// Only the newest file counts, as with `snapshot`.
    pub replaces_table: bool,
    /// Every file counts, one by one and oldest first, as with `snapshot` and `history`.
    pub keeps_history: bool,
    /// Where `clean_source: archive` puts files, and a rebuild looks for them.
    pub archive: Option<Folder>,
    pub compression: Option<FileCompression>,
    /// The start of a file could pass for a whole one, so no file may be read before it has settled.
    pub must_be_whole: bool,
    /// A rewritten file fails if it shares a record with what was loaded from its path.
    pub refuses_overlap: bool,
    /// Symbolic links may not lead outside this list.
    pub allowlist: Option<Arc<Allowlist>>,
    /// The files that could not be read yet, by path.
    pub watched: Mutex<HashMap<String, unfinished::Waiting>>,
    pub declared_count: Option<DeclaredCount>,
    pub queue: Option<Arc<SqsQueue>>,
    /// When the stream first ran, in microseconds since the epoch.
    first_start: i64,
    /// The definition depends on `first_start`, which the checkpoint did not have when the stream was opened.
    pub owes_first_start: bool,
    /// No message may quote a file's text.
    pub is_masked: bool,
    /// This is set once the stream follows the source.
    pub shared_listing: OnceLock<SharedListing>,
    warned: Warnings,
}

impl SourceFolder {
    pub async fn new(options: &FilesSource, setup: &SourceSetup<'_>) -> Result<Self> {
        let SourceSetup { definition, storage, own_folders, stored, .. } = *setup;
        let allowlist = setup.allowlist.clone();
        let profile = options.storage.as_deref().or(definition.storage.as_deref());
        let (location, pattern) = split_pattern(&options.path).map_err(|error| error.at("path"))?;
        let mut scope = Scope::new(options, pattern.as_deref())?;
        let mut folder = storage.folder(location, profile)?;
        if pattern.is_none()
            && let Some((parent, name)) = folder.location.split_last()
        {
            let parent = folder.at(parent)?;
            let is_file = match &folder.location {
                Location::Local(path) => path.is_file(),
                // Credentials that may only list the prefix get an error here, which must not stop the stream.
                Location::Cloud { .. } => {
                    parent.head(&name).await.is_ok_and(|object| object.is_some_and(|object| object.size > 0))
                }
            };
            // A source that is a single file stays one while that file is gone until its next delivery.
            let was_file = stored.is_some_and(|stored| {
                stored.source == parent.location.to_string() && stored.glob.as_ref() == Some(&name)
            });
            if is_file || was_file {
                (folder, scope.only) = (parent, Some(name));
            }
        }
        let archive = options.archive_path.as_deref().map(|path| storage.folder(Location::parse(path)?, profile));
        let archive = archive.transpose().map_err(|error| error.at("archive_path"))?;
        for location in own_folders.iter().chain(archive.as_ref().map(|archive| &archive.location)) {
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
        let stored_start = stored.and_then(|stored| stored.first_start);
        let mut first_start = stored_start.unwrap_or_else(|| chrono::Utc::now().timestamp_micros());
        let starts_now = stored_start.is_none() && options.modified_after == Some(ModifiedAfter::Start);
        if starts_now && matches!(folder.location, Location::Cloud { .. }) {
            // An object's time has whole seconds, so only a start on one tells earlier objects from later ones.
            let wait = 1_000_000 - first_start % 1_000_000;
            tokio::time::sleep(Duration::from_micros(wait as u64)).await;
            first_start += wait;
        }
        scope.cutoff = options.modified_after.as_ref().map(|given| match given {
            ModifiedAfter::Start => Cutoff::Arrived(first_start),
            ModifiedAfter::Time(time) => Cutoff::Modified(time.micros),
        });
        let queue = options.notifications.as_ref();
        let queue =
            queue.map(|given| SqsQueue::new(&given.sqs, profile.map(|name| storage.profile(name)).transpose()?));
        let depth = (options.recursive == Some(false)).then(|| "no subfolders".to_owned());
        let narrowing: Vec<&str> =
            [&scope.only, &pattern, &options.glob, &depth].into_iter().filter_map(Option::as_deref).collect();
        Ok(Self {
            selection: Some(narrowing.join(" and ")).filter(|text| !text.is_empty()),
            declared_count: options
                .row_count
                .as_ref()
                .map(DeclaredCount::new)
                .transpose()
                .map_err(|error| error.at("row_count"))?,
            owes_first_start: starts_now || (stored_start.is_none() && definition.expect.is_some()),
            is_masked: definition.masks(),
            queue: queue.transpose().map_err(|error| error.at("notifications.sqs"))?.map(Arc::new),
            shared_listing: OnceLock::new(),
            first_start,
            archive,
            compression: definition.compression(),
            path_columns: PathColumns::new(options)?,
            replaces_table: definition.is_snapshot(),
            keeps_history: definition.keeps_snapshot_history(),
            must_be_whole: options.snapshot || options.row_count.is_some() || definition.format.needs_whole_files(),
            refuses_overlap: definition.refuses_overlap(),
            options: options.clone(),
            watched: Mutex::default(),
            warned: Warnings::default(),
            folder,
            scope,
            allowlist,
        })
    }

    pub fn name(&self) -> String {
        self.folder.location.to_string()
    }

    /// Notes in the stream's progress where its files are.
    pub fn identify_in(&self, progress: &mut StreamProgress) {
        progress.source = self.name();
        progress.glob.clone_from(&self.selection);
        progress.first_start.get_or_insert(self.first_start);
    }

    /// The warning that the source has no input.
    pub fn no_match(&self) -> String {
        let selection = self.selection.as_ref().map(|selection| format!(" {selection}")).unwrap_or_default();
        let age = if self.scope.cutoff.is_some() { " within `modified_after`" } else { "" };
        format!("no file in {} matches{selection}{age}", self.name())
    }

    /// Lists every file that is input, in the order in which files load.
    pub async fn list_in_order(&self) -> Result<Vec<FileVersion>> {
        let mut files = self.list(None, |_| true).await?.files;
        sort_for_loading(&mut files, self);
        Ok(files)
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

    /// Opening an object starts its download, so objects are opened this many files ahead of their turn.
    pub fn files_ahead(&self) -> usize {
        if matches!(self.folder.location, Location::Local(_)) { 1 } else { 12 }
    }

    /// Reports changed paths to `hints` for as long as the returned watcher is held.
    pub fn watch(&self, hints: Arc<Hints>) -> Option<notify::RecommendedWatcher> {
        let Location::Local(root) = &self.folder.location else { return None };
        let watcher = watch::watch(root, &self.scope, hints);
        watcher.inspect_err(|error| tracing::warn!("cannot watch {} ({error}); polling only", root.display())).ok()
    }

    pub fn replaces_files(&self) -> bool {
        self.options.on_change == Some(crate::definition::OnChange::Replace)
    }

    pub fn settle(&self) -> Duration {
        self.options.settle.map_or(DEFAULT_SETTLE, |span| span.0)
    }

    pub fn poll_interval(&self) -> Duration {
        let default = if self.queue.is_some() { POLL_INTERVAL_WITH_NOTIFICATIONS } else { DEFAULT_POLL_INTERVAL };
        self.options.poll_interval.map_or(default, |span| span.0)
    }

    pub fn warn_once(&self, warning: String) {
        self.warned.once(warning);
    }
}

/// Lists the paths of the files that a definition's source has now.
pub async fn file_names(definition: &Definition, storage: &Storage) -> Result<Vec<String>> {
    let Some(options) = definition.files() else { return Ok(Vec::new()) };
    let setup = SourceSetup { definition, storage, allowlist: None, own_folders: &[], stored: None, cluster: None };
    let files = SourceFolder::new(options, &setup).await?.list(None, |_| true).await?.files;
    Ok(files.into_iter().map(|file| file.path).collect())
}
