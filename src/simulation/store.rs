//! A bucket in memory, and each process's access to it, which injects faults.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub struct Bucket {
    pub objects: Arc<InMemory>,
    /// Writes that the sender has given up on, but that may still reach the bucket.
    pub late: Mutex<Vec<BoxFuture<'static, ()>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    List,
    Put,
    Delete,
}

/// A verb, and one of `AREAS`.
pub type Request = (Verb, &'static str);

/// The areas of the bucket. A path belongs to the first area whose text it contains.
const AREAS: [&str; 12] = [
    "in/",
    "/log",
    "/snapshots",
    "/ledger",
    "/state",
    "/staged",
    "checkpoint.parquet",
    "_last_checkpoint",
    "_delta_log",
    "joined",
    ".tmp",
    "part-",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    Paused,
    Dead,
}

/// A trap puts a process in the state `then` at its `nth` request of a kind, before or after that request takes effect.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub request: Request,
    pub nth: u64,
    pub is_after: bool,
    pub then: Life,
}

/// The faults of one process. A request's outcome depends only on the seed, the request's kind and its number among the
/// requests of that kind, however the threads run.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub seed: u64,
    /// The chance that a write has a fault. Reads, which are many, fail an eighth as often.
    pub percent: u64,
    pub traps: Vec<Trap>,
    pub cannot_delete: bool,
}

#[derive(Clone)]
pub struct Access {
    bucket: Arc<Bucket>,
    faults: Arc<Faults>,
    counts: Arc<Mutex<HashMap<Request, u64>>>,
    /// The ETag that this process last got from a HEAD request, for each source file.
    headed: Arc<Mutex<HashMap<Path, Option<String>>>>,
    pub life: watch::Sender<Life>,
}

fn outage() -> object_store::Error {
    object_store::Error::Generic { store: "simulated", source: "HTTP error: no answer".into() }
}

impl Access {
    pub fn new(bucket: &Arc<Bucket>, faults: Faults) -> Self {
        let (counts, headed) = Default::default();
        Self {
            bucket: Arc::clone(bucket),
            faults: Arc::new(faults),
            counts,
            headed,
            life: watch::Sender::new(Life::Running),
        }
    }

    async fn pass(&self, request: Request, nth: u64, is_after: bool) -> Result<()> {
        for trap in &self.faults.traps {
            if (trap.request, trap.nth, trap.is_after) == (request, nth, is_after) && *self.life.borrow() != Life::Dead
            {
                self.life.send_replace(trap.then);
            }
        }
        let life = *self.life.subscribe().wait_for(|life| *life != Life::Paused).await.unwrap();
        if life == Life::Dead { Err(outage()) } else { Ok(()) }
    }

    async fn request<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        verb: Verb,
        path: &Path,
        send: impl Fn(Arc<InMemory>) -> F,
    ) -> Result<T> {
        let request = (verb, AREAS.into_iter().find(|area| format!("{path}/").contains(area)).unwrap_or(""));
        let nth = *self.counts.lock().entry(request).and_modify(|count| *count += 1).or_default();
        let mut hasher = DefaultHasher::new();
        (self.faults.seed, request, nth).hash(&mut hasher);
        let mut dice = fastrand::Rng::with_seed(hasher.finish());
        let writes = matches!(verb, Verb::Put | Verb::Delete);
        let send = || send(Arc::clone(&self.bucket.objects));
        let later = || self.bucket.late.lock().push(send().map(drop).boxed());

        self.pass(request, nth, false).await?;
        let is_faulty = dice.u64(..if writes { 100 } else { 800 }) < self.faults.percent;
        let answer = match dice.u8(..5) {
            _ if verb == Verb::Delete && self.faults.cannot_delete => Err(outage()),
            _ if !is_faulty => send().await,
            _ if !writes => Err(outage()),
            0 => Err(outage()),
            // The write takes effect, but its answer is lost.
            1 => send().await.and(Err(outage())),
            // The write is sent twice, and only the second answer arrives.
            2 => send().await.map(drop).or(Ok(())).and(send().await),
            3 => {
                later();
                Err(outage())
            }
            _ => {
                later();
                send().await
            }
        };
        self.pass(request, nth, true).await.and(answer)
    }

    /// S3 cannot delete one version only, so the simulation assumes that no upload comes between the HEAD request and
    /// the deletion.
    async fn delete(self, path: Path) -> Result<Path> {
        let seen = self.headed.lock().get(&path).cloned();
        let delete = |objects: Arc<InMemory>| {
            let path = path.clone();
            let seen = seen.clone();
            async move {
                let is_newer = seen.is_some() && objects.head(&path).await.is_ok_and(|now| Some(now.e_tag) != seen);
                if is_newer { Ok(path) } else { objects.delete(&path).await.map(|()| path) }
            }
        };
        self.request(Verb::Delete, &path, delete).await
    }
}

#[async_trait]
impl ObjectStore for Access {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let put = |objects: Arc<InMemory>| {
            let path = path.clone();
            let payload = payload.clone();
            let options = options.clone();
            async move { objects.put_opts(&path, payload, options).await }
        };
        self.request(Verb::Put, path, put).await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("no file of the simulation is large enough")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let get = |objects: Arc<InMemory>| {
            let path = path.clone();
            let options = options.clone();
            async move { objects.get_opts(&path, options).await }
        };
        let got = self.request(Verb::Get, path, get).await?;
        if options.head && path.as_ref().starts_with("in/") {
            self.headed.lock().insert(path.clone(), got.meta.e_tag.clone());
        }
        Ok(got)
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let access = self.clone();
        paths.and_then(move |path| access.clone().delete(path)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let access = self.clone();
        let prefix = prefix.cloned().unwrap_or_default();
        let listed = async move {
            let list = |objects: Arc<InMemory>| objects.list(Some(&prefix)).try_collect::<Vec<_>>();
            access.request(Verb::List, &prefix, list).await
        };
        listed.map_ok(|objects| futures::stream::iter(objects).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned().unwrap_or_default();
        let list = |objects: Arc<InMemory>| {
            let prefix = prefix.clone();
            async move { objects.list_with_delimiter(Some(&prefix)).await }
        };
        self.request(Verb::List, &prefix, list).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let copy = |objects: Arc<InMemory>| {
            let from = from.clone();
            let to = to.clone();
            let options = options.clone();
            async move { objects.copy_opts(&from, &to, options).await }
        };
        self.request(Verb::Put, from, copy).await
    }
}

impl std::fmt::Debug for Access {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Access")
    }
}

impl std::fmt::Display for Access {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Access")
    }
}
