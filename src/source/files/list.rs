//! Lists a source, keeping only the files that the caller wants, since there may be millions.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectMeta;
use object_store::path::Path as Key;

use super::scope::Scope;
use super::{SourceFolder, local};
use crate::error::{Error, Result};
use crate::record::FileVersion;
use crate::storage::Listed;
use crate::storage::Location;

#[derive(Default)]
pub struct Listing {
    /// The wanted files, in no particular order.
    pub files: Vec<FileVersion>,
    /// How many files the listing saw, whether or not they were wanted.
    pub seen: usize,
    /// How many of those are input.
    pub matched: usize,
    /// The greatest key among the input objects. It is set only for a source in a bucket.
    pub last_key: Option<Key>,
}

impl Listing {
    fn add(&mut self, file: FileVersion, scope: &Scope, is_wanted: impl Fn(&FileVersion) -> bool) {
        if scope.is_recent(&file) {
            self.matched += 1;
            self.files.extend(Some(file).filter(is_wanted));
        }
    }
}

impl SourceFolder {
    /// Lists the source. On a local disk, `within` narrows the listing to the given files and folders.
    pub async fn list(
        &self,
        within: Option<BTreeSet<PathBuf>>,
        is_wanted: impl Fn(&FileVersion) -> bool + Send + 'static,
    ) -> Result<Listing> {
        if self.scope.only.as_ref().is_some_and(|name| !self.scope.is_in_shard(Path::new(name))) {
            return Ok(Listing::default());
        }
        let Location::Local(root) = self.folder.location.clone() else { return self.list_objects(is_wanted).await };
        let scope = self.scope.clone();
        let allowlist = self.allowlist.clone();
        let walk = move || {
            let mut listing = Listing::default();
            let mut warnings = Vec::new();
            let mut last = None;
            let starts = match within {
                Some(paths) if scope.only.is_none() => paths,
                _ => BTreeSet::from([PathBuf::new()]),
            };
            for start in starts {
                if last.as_ref().is_some_and(|last| start.starts_with(last)) {
                    continue;
                }
                warnings.extend(local::walk(&root, last.insert(start), &scope, allowlist.as_deref(), |file| {
                    listing.seen += 1;
                    listing.add(file, &scope, &is_wanted);
                })?);
            }
            Ok::<_, Error>((listing, warnings))
        };
        let (listing, warnings) = tokio::task::spawn_blocking(walk).await??;
        for warning in warnings {
            self.warn_once(warning);
        }
        Ok(listing)
    }

    async fn list_objects(&self, is_wanted: impl Fn(&FileVersion) -> bool) -> Result<Listing> {
        let mut listing = Listing::default();
        if let Some(name) = &self.scope.only {
            if let Some(file) = self.version_at(name).await? {
                listing.add(file, &self.scope, &is_wanted);
            }
            return Ok(listing);
        }
        let mut found = |listed: &Listed| {
            listing.seen += 1;
            match listed {
                Listed::Object(object) if self.is_input(object) => {
                    listing.add(version_of(self.folder.relative(&object.location), object), &self.scope, &is_wanted);
                    if listing.last_key.as_ref() < Some(&object.location) {
                        listing.last_key = Some(object.location.clone());
                    }
                }
                // Such an object is listed so that it fails when it is opened, and the ledger accounts for it.
                Listed::Unaddressable(path)
                    if !path.ends_with('/') && self.scope.takes(Path::new(path.trim_start_matches('/'))) =>
                {
                    let file =
                        FileVersion { path: path.clone(), size: 1, modified: 0, tag: "unaddressable".to_owned() };
                    listing.add(file, &Scope::everything(), &is_wanted);
                }
                _ => {}
            }
        };
        match self.shared_listing.get() {
            Some(shared) => shared.list(found).await?,
            None => self.folder.list(|listed| found(&listed)).await?,
        }
        Ok(listing)
    }

    /// Returns the input objects that are at these paths now.
    pub async fn objects_at(&self, paths: BTreeSet<String>) -> Result<Vec<FileVersion>> {
        const LOOKUPS_AT_ONCE: usize = 32;
        let look = |path: String| async move { self.version_at(&path).await };
        let paths = Vec::from_iter(paths.into_iter().filter(|path| self.scope.takes(Path::new(path))));
        let found: Vec<_> =
            futures::stream::iter(paths).map(look).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().filter(|file| file.size > 0 && self.scope.is_recent(file)).collect())
    }

    /// The file that is at a path now, whether or not it is input.
    pub async fn version_at(&self, path: &str) -> Result<Option<FileVersion>> {
        let Location::Local(root) = &self.folder.location else {
            return Ok(self.folder.head(path).await?.map(|object| version_of(path, &object)));
        };
        match std::fs::metadata(root.join(path)) {
            Ok(metadata) => Ok(metadata.is_file().then(|| local::version(path.to_owned(), &metadata))),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(Error::transient(format!("cannot look at a source file: {error}"))),
        }
    }

    /// Whether any input object sorts after `key`. This usually takes one request, however large the prefix. After an
    /// error it returns true, so that the full listing that follows reports the error.
    pub async fn has_objects_after(&self, key: &Key) -> bool {
        let objects = self.folder.store.list_with_offset(Some(&self.folder.prefix), key);
        objects.try_any(|object| std::future::ready(self.is_input(&object))).await.unwrap_or(true)
    }

    fn is_input(&self, object: &ObjectMeta) -> bool {
        // A store's web console represents a folder as an empty object.
        object.size > 0 && self.scope.takes(Path::new(self.folder.relative(&object.location)))
    }
}

pub fn version_of(path: &str, object: &ObjectMeta) -> FileVersion {
    FileVersion {
        path: path.to_owned(),
        size: object.size,
        // The time is cut to whole seconds, because a listing and a HEAD request differ in the fraction.
        modified: object.last_modified.timestamp().saturating_mul(1_000_000_000),
        tag: object.e_tag.clone().unwrap_or_default(),
    }
}
