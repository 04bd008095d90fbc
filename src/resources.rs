//! The cores and the memory budget that all streams of a process share. No batch ever waits for them,
//! so one stream cannot stall another: a busy process gives each batch fewer threads and smaller buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Semaphore;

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
    /// Whether this holder's state should move to disk. It should if `growth` more bytes would take the process over
    /// 60% of its budget, unless the state is too small to matter.
    pub fn must_spill(&self, growth: usize) -> bool {
        self.resources.used() + growth > self.resources.budget / 10 * 6 && self.bytes > self.resources.budget / 32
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
