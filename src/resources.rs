//! The cores and the memory budget that all streams of a process share. No batch ever waits for them,
//! so one stream cannot stall another: a busy process gives each batch fewer threads and smaller buffers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::error::{Error, Result};

/// The stack size of threads that plan or evaluate SQL, which recurses deeply.
pub const STACK_BYTES: usize = 16 << 20;

/// How long an idle blocking thread is kept. Tokio wakes these threads in turn, so under steady load none is idle for
/// long. With Tokio's default of 10 s, a hundred of them stay alive, and the allocator comes to hold megabytes for
/// each.
const SPARE_THREAD_LIFE: std::time::Duration = std::time::Duration::from_millis(1);

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // A few worker threads suffice, because they only wait and do bookkeeping. Each batch has its own threads for rows.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_stack_size(STACK_BYTES)
        .thread_keep_alive(SPARE_THREAD_LIFE)
        .enable_all()
        .build()
}

#[derive(Debug)]
pub struct Resources {
    cores: usize,
    busy_cores: AtomicUsize,
    budget: usize,
    used: AtomicUsize,
    /// Limits how many tables get upkeep at once.
    pub upkeep: Semaphore,
}

impl Resources {
    pub fn new(cores: usize, budget: usize) -> Arc<Self> {
        Arc::new(Self {
            cores,
            budget,
            upkeep: Semaphore::new(2),
            busy_cores: AtomicUsize::new(0),
            used: AtomicUsize::new(0),
        })
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_idle(&self) -> bool {
        self.busy_cores.load(Relaxed) == 0
    }

    /// Takes up to `wanted` idle cores, and one even if none is idle.
    pub fn take_cores(&self, wanted: usize) -> Cores<'_> {
        let grant = |busy: usize| wanted.min(self.cores.saturating_sub(busy)).max(1);
        let busy = self.busy_cores.update(Relaxed, Relaxed, |busy| busy + grant(busy));
        Cores { resources: self, count: grant(busy) }
    }

    /// Runs `work` on up to `wanted` idle cores at once, and returns what each thread gave. This blocks.
    pub fn on_cores<T: Send>(&self, wanted: usize, work: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
        let cores = self.take_cores(wanted);
        let runtime = tokio::runtime::Handle::current();
        let work_in_runtime = || {
            let _entered = runtime.enter();
            work()
        };
        std::thread::scope(|scope| {
            let builder = || std::thread::Builder::new().name("worker".to_owned()).stack_size(STACK_BYTES);
            let others = Vec::from_iter((1..cores.count).map(|_| builder().spawn_scoped(scope, work_in_runtime)));
            let own = work();
            let joined = others
                .into_iter()
                .map(|thread| thread.map_err(Error::transient)?.join().unwrap_or_else(|_| Err(Error::panicked())));
            Vec::from_iter(joined).into_iter().chain([own]).collect()
        })
    }

    /// Shares the tasks among the idle cores. After an error, no further task is started. This blocks.
    pub fn for_each<T: Send>(
        &self,
        tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let wanted = tasks.size_hint().1.unwrap_or(usize::MAX);
        let tasks = Mutex::new(Some(tasks));
        let next = || tasks.lock().as_mut()?.next();
        let take_tasks = || std::iter::from_fn(next).try_for_each(&work).inspect_err(|_| *tasks.lock() = None);
        self.on_cores(wanted, take_tasks).map(drop)
    }

    /// Like `for_each`, but returns what `work` has made of each item, in the order of the items.
    pub fn map<T: Send, U: Send>(&self, items: Vec<T>, work: impl Fn(T) -> Result<U> + Sync) -> Result<Vec<U>> {
        let results = Mutex::new(BTreeMap::new());
        self.for_each(items.into_iter().enumerate(), |(position, item)| {
            work(item).map(|result| drop(results.lock().insert(position, result)))
        })?;
        Ok(results.into_inner().into_values().collect())
    }

    pub fn reserve(self: &Arc<Self>) -> Reservation {
        Reservation { resources: Arc::clone(self), bytes: 0 }
    }
}

/// The cores that were granted to one holder. They are given back when this is dropped.
pub struct Cores<'a> {
    resources: &'a Resources,
    pub count: usize,
}

impl Drop for Cores<'_> {
    fn drop(&mut self) {
        self.resources.busy_cores.fetch_sub(self.count, Relaxed);
    }
}

/// One holder's share of the memory in use. It is given back when this is dropped.
pub struct Reservation {
    pub resources: Arc<Resources>,
    bytes: usize,
}

impl Reservation {
    /// How many bytes this holder may take in all before the process holds 60% of its budget. The rest of the budget is
    /// left for the rows in flight.
    pub fn room(&self) -> usize {
        (self.resources.budget / 10 * 6).saturating_sub(self.resources.used().saturating_sub(self.bytes))
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        self.resources.used.fetch_add(bytes, Relaxed);
        self.resources.used.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}
