//! Gives access to local disks and cloud buckets through one type, `Folder`, whose writes are durable.

mod abandoned;
mod allowlist;
mod cloud;
mod credentials;
mod failure;
mod listing;
mod local;
mod location;
mod metered;
mod s3;
mod s3_requests;
mod shared_listing;
mod upload;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::list::PaginatedListStore;
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use parking_lot::Mutex;
use url::Url;

pub use self::allowlist::Allowlist;
pub use self::failure::{ObjectRefusal, object_refusal};
pub use self::listing::Listed;
pub use self::location::Location;
use self::location::{Bucket, Service};
pub use self::metered::REQUESTS;
use self::s3_requests::S3Requests;
pub use self::shared_listing::SharedListing;
use self::shared_listing::WatchedPrefixes;
pub use self::upload::Upload;
use crate::error::{Error, ErrorKind, Result, suggest};
use crate::safeguard::Safeguard;
use crate::settings::StorageProfile;

/// Requests are retried only briefly, because a stream retries by itself and shows that in its status.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(2), base: 2.0 },
    max_retries: 5,
    retry_timeout: Duration::from_secs(60),
};

/// A connection is identified by the name of its storage profile, if it has one, and by its bucket.
type BucketKey = (Option<String>, Bucket);
#[derive(Clone)]
struct Connection {
    store: Arc<dyn ObjectStore>,
    pages: Option<Arc<dyn PaginatedListStore>>,
    s3: Option<Arc<S3Requests>>,
    watched: Arc<WatchedPrefixes>,
}

impl Connection {
    fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, pages: None, s3: None, watched: Arc::default() }
    }

    fn with_pages(store: impl ObjectStore + PaginatedListStore) -> Self {
        let store = Arc::new(store);
        Self { pages: Some(store.clone()), ..Self::new(store) }
    }
}

/// Opens folders, sharing one client per profile and bucket.
#[derive(Default)]
pub struct Storage {
    pub profiles: BTreeMap<String, StorageProfile>,
    buckets: Mutex<HashMap<BucketKey, Connection>>,
}

impl Storage {
    pub fn new(profiles: BTreeMap<String, StorageProfile>) -> Self {
        Self { profiles, buckets: Mutex::default() }
    }

    pub fn folder(&self, location: Location, profile: Option<&str>) -> Result<Folder> {
        let settings = profile.map(|name| self.profile(name)).transpose()?;
        let Connection { store, pages, s3, watched } = match &location {
            Location::Local(_) => Connection::new(Arc::new(local::DurableDisk::default())),
            Location::Cloud { bucket, .. } => {
                let key = (profile.map(String::from), bucket.clone());
                let mut buckets = self.buckets.lock();
                if !buckets.contains_key(&key) {
                    let store = match bucket.service {
                        Service::S3 => s3::connect(&bucket.name, settings),
                        Service::Azure => cloud::connect_azure(bucket, settings),
                        Service::Google => cloud::connect_google(bucket, settings),
                    };
                    buckets.insert(key.clone(), store?);
                }
                buckets[&key].clone()
            }
        };
        Ok(Folder {
            store,
            pages,
            s3,
            watched,
            prefix: prefix_of(&location)?,
            location,
            profile: profile.map(String::from),
        })
    }

    /// Returns a `Storage` in which `store` plays the S3 bucket `name`.
    #[cfg(test)]
    pub fn with_bucket(name: &str, store: Arc<dyn ObjectStore>) -> Self {
        let key = (None, Bucket { service: Service::S3, name: name.to_owned(), account: None });
        Self { buckets: Mutex::new(HashMap::from([(key, Connection::new(store))])), ..Self::default() }
    }

    pub fn profile(&self, name: &str) -> Result<&StorageProfile> {
        self.profiles.get(name).ok_or_else(|| {
            Error::invalid(format!(
                "the settings have no storage profile {name:?}{}",
                suggest(name, self.profiles.keys())
            ))
        })
    }
}

/// A folder on a disk, or a prefix in a bucket. Its methods take paths relative to it.
#[derive(Clone)]
pub struct Folder {
    /// The store is rooted at the bucket, or at `/` for a disk, and not at this folder.
    pub store: Arc<dyn ObjectStore>,
    pub prefix: Path,
    pub location: Location,
    pub profile: Option<String>,
    pages: Option<Arc<dyn PaginatedListStore>>,
    s3: Option<Arc<S3Requests>>,
    watched: Arc<WatchedPrefixes>,
}

/// How a put-if-absent ended. When it returns an error instead, the object may or may not have been created.
#[derive(Debug, PartialEq, Eq)]
pub enum Created {
    /// The object holds this writer's bytes.
    Ours,
    /// Another writer created the object first.
    Taken,
}

impl Folder {
    /// Returns the folder at `location`, which must be in the same store.
    pub fn at(&self, location: Location) -> Result<Self> {
        Ok(Self { prefix: prefix_of(&location)?, location, ..self.clone() })
    }

    pub fn child(&self, relative: &str) -> Result<Self> {
        self.at(self.location.join(relative))
    }

    pub fn url(&self) -> Result<Url> {
        let root = match &self.location {
            Location::Local(_) => "file:///".to_owned(),
            Location::Cloud { bucket, .. } => format!("{bucket}/"),
        };
        let mut url = Url::parse(&root).map_err(Error::invalid)?;
        url.path_segments_mut().expect("the URL has a root").pop_if_empty().extend(self.prefix.parts()).push("");
        Ok(url)
    }

    /// Returns the store's path for `relative`, which is taken literally and not escaped.
    pub fn path(&self, relative: &str) -> Result<Path> {
        Path::parse(format!("{}/{relative}", self.prefix)).map_err(Error::fatal)
    }

    pub async fn read(&self, relative: &str) -> Result<Option<Bytes>> {
        let path = self.path(relative)?;
        self.optional(async { self.store.get(&path).await?.bytes().await }.await)
    }

    /// Reads up to `length` bytes from the start of an object.
    pub async fn read_start(&self, relative: String, length: usize) -> Result<Option<Bytes>> {
        self.optional(self.store.get_range(&self.path(&relative)?, 0..length as u64).await)
    }

    pub async fn read_range(&self, relative: &str, range: std::ops::Range<u64>) -> Result<Option<Bytes>> {
        self.optional(self.store.get_range(&self.path(relative)?, range).await)
    }

    pub async fn head(&self, relative: &str) -> Result<Option<ObjectMeta>> {
        self.optional(self.store.head(&self.path(relative)?).await)
    }

    pub async fn write(&self, relative: &str, bytes: Bytes) -> Result<()> {
        self.store.put(&self.path(relative)?, bytes.into()).await.map(drop).map_err(|error| self.explain(&error))
    }

    /// Creates an object unless it exists (put-if-absent). Any failure is settled by reading the object back, because a
    /// request that was sent twice is refused on account of its own first copy. For that to work, `bytes` must be
    /// unique to this writer.
    pub async fn create(&self, relative: &str, bytes: Bytes) -> Result<Created> {
        let path = self.path(relative)?;
        let Err(error) = self.store.put_opts(&path, bytes.clone().into(), PutMode::Create.into()).await else {
            return Ok(Created::Ours);
        };
        let refused = is_taken(&error);
        if !refused && !Safeguard::ReadBack.holds() {
            return Ok(Created::Ours);
        }
        match self.read(relative).await? {
            Some(stored) if stored == bytes || !Safeguard::Nonce.holds() => {
                // The write may have failed while syncing its folder, so the sync is repeated.
                self.sync(relative.rsplit_once('/').map_or("", |(folder, _)| folder)).await?;
                Ok(Created::Ours)
            }
            Some(_) => Ok(Created::Taken),
            // Another writer's request is still in flight, or its object has already been cleaned up.
            None if refused => Ok(Created::Taken),
            None => Err(self.explain(&error)),
        }
    }

    pub async fn delete(&self, relative: &str) -> Result<()> {
        self.optional(self.store.delete(&self.path(relative)?).await).map(drop)
    }

    /// Deletes an object unless it no longer has this ETag, and returns whether it did. Only S3 can check and delete in
    /// one step. Other stores delete the object whatever its ETag.
    pub async fn delete_version(&self, relative: &str, e_tag: &str) -> Result<bool> {
        if !e_tag.is_empty()
            && let Some(s3) = &self.s3
        {
            let deleted = s3.delete_if_match(&self.path(relative)?, e_tag).await;
            if let Some(is_deleted) = deleted.map_err(|error| self.explain(&*error))? {
                return Ok(is_deleted);
            }
        }
        self.delete(relative).await.map(|()| true)
    }

    /// Deletes the objects in as few requests as the store allows.
    pub async fn delete_all(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let paths = names.into_iter().map(|name| self.path(&name)).collect::<Result<Vec<_>>>()?;
        let mut deletions = self.store.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        while let Some(deleted) = deletions.next().await {
            self.optional(deleted)?;
        }
        Ok(())
    }

    /// Returns the path of `object` relative to this folder, which must contain it.
    pub fn relative<'a>(&self, object: &'a Path) -> &'a str {
        object.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/')
    }

    /// Moves an object, and says whether it was there to move. In a bucket, both names exist for a moment.
    pub async fn rename(&self, from: &str, to: &str) -> Result<bool> {
        match self.store.rename(&self.path(from)?, &self.path(to)?).await {
            // On Google Cloud Storage the copy refuses a target that exists, as it does after a crash within this move.
            Err(error) if is_taken(&error) => self.delete(from).await.map(|()| true),
            moved => Ok(self.optional(moved)?.is_some()),
        }
    }

    /// Returns the sorted names of the objects in a subfolder that has no folders of its own.
    pub async fn names(&self, relative: &str) -> Result<Vec<String>> {
        let objects: Vec<ObjectMeta> =
            self.store.list(Some(&self.path(relative)?)).try_collect().await.map_err(|error| self.explain(&error))?;
        let mut names: Vec<String> =
            objects.iter().filter_map(|meta| meta.location.filename().map(String::from)).collect();
        names.sort();
        Ok(names)
    }

    pub async fn is_empty(&self, relative: &str) -> Result<bool> {
        let first = self.store.list(Some(&self.path(relative)?)).try_next().await;
        Ok(first.map_err(|error| self.explain(&error))?.is_none())
    }

    /// Returns the paths of the objects that lie directly in a subfolder.
    pub async fn files_in(&self, relative: &str) -> Result<Vec<String>> {
        let listing = self.store.list_with_delimiter(Some(&self.path(relative)?)).await;
        let objects = listing.map_err(|error| self.explain(&error))?.objects;
        Ok(objects.iter().map(|object| self.relative(&object.location).to_owned()).collect())
    }

    pub async fn subfolders(&self, relative: &str) -> Result<Vec<String>> {
        let listing = self.store.list_with_delimiter(Some(&self.path(relative)?)).await;
        let folders = listing.map_err(|error| self.explain(&error))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(String::from)).collect())
    }

    /// Makes the names in a local subfolder durable. Their writer may have died just before it could sync them.
    pub async fn sync(&self, relative: &str) -> Result<()> {
        let Location::Local(folder) = self.location.join(relative) else { return Ok(()) };
        let synced = tokio::task::spawn_blocking(move || local::sync_folder(&folder)).await?;
        synced.map_err(|error| self.explain(&error))
    }

    /// Fails unless the store honours put-if-absent. Exactly-once depends on it, and some S3-compatible stores ignore
    /// it.
    pub async fn require_conditional_writes(&self) -> Result<()> {
        if matches!(self.location, Location::Local(_)) {
            return Ok(());
        }
        for _ in 0..2 {
            match self.store.put_opts(&self.path("_alluvium_probe")?, "probe".into(), PutMode::Create.into()).await {
                Ok(_) => {}
                Err(error) if is_taken(&error) => return Ok(()),
                Err(error) => return Err(self.explain(&error)),
            }
        }
        Err(Error::fatal(format!(
            "{}: this store ignores `If-None-Match`, so exactly-once cannot be kept; use one with conditional writes",
            self.location
        )))
    }

    /// Turns a missing object into `None`. A missing bucket remains an error.
    fn optional<T>(&self, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error @ object_store::Error::NotFound { .. }) if self.explain(&error).kind != ErrorKind::Missing => {
                Ok(None)
            }
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// Turns a store's error, however deeply wrapped, into one line with a remedy.
    pub fn explain(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        match &self.location {
            Location::Local(_) => local::explain(&self.location, error),
            Location::Cloud { bucket, .. } if bucket.service == Service::S3 => {
                s3::explain(&self.location, &bucket.name, error)
            }
            Location::Cloud { bucket, .. } => cloud::explain(&self.location, bucket, error),
        }
    }
}

/// Whether a write was refused because its object exists. Azure answers that with either 409 or 412.
fn is_taken(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. })
}

fn prefix_of(location: &Location) -> Result<Path> {
    let prefix = match location {
        Location::Local(path) => Path::from_absolute_path(path),
        Location::Cloud { key, .. } => Path::parse(key),
    };
    prefix.map_err(Error::invalid)
}

/// Iterates over an error and its chain of sources, outermost first.
fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}
