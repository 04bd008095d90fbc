//! One pass over a batch's input: this thread reads it in order, and workers take the chunks.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Observer;
use super::conveyor::{Conveyor, Tray};
use super::feed::Feed;
use crate::checkpoint::Ledger;
use crate::error::{Error, Result};
use crate::format::{Chunk, Outcome, ReadError, Reader};
use crate::record::Consumed;
use crate::resources::{Resources, STACK_BYTES};
use crate::source::files::{Change, Predecessor};

/// A small batch gets one worker, and so one file per partition.
const BYTES_PER_WORKER: u64 = 2 << 20;

#[derive(Clone)]
pub enum Fate {
    Read {
        consumed: Option<Consumed>,
        change: Change,
        predecessor: Option<Predecessor>,
        outcome: Arc<Outcome>,
    },
    Touched,
    Renamed(Predecessor),
    Skipped {
        reason: String,
        consumed: Option<Consumed>,
    },
    Failed(String),
    /// It is being written, or has changed since it was listed.
    Deferred,
}

impl Fate {
    /// For a file of which nothing more is known.
    pub fn read(consumed: Option<Consumed>) -> Self {
        Self::Read { consumed, change: Change::New, predecessor: None, outcome: Arc::default() }
    }

    pub fn predecessor(&self) -> Option<&Predecessor> {
        match self {
            Self::Read { predecessor, .. } => predecessor.as_ref(),
            Self::Renamed(predecessor) => Some(predecessor),
            Self::Touched | Self::Skipped { .. } | Self::Failed(_) | Self::Deferred => None,
        }
    }
}

/// Fates by place in the batch.
pub type Fates = BTreeMap<usize, Fate>;

pub trait Consumer {
    type Output: Send;

    /// `place` counts chunks through the whole batch.
    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError>;

    fn finish(self) -> Result<Self::Output>;
}

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub feed: Feed<'a>,
    pub ledger: &'a Ledger,

    /// Files that are not to be read.
    pub settled: &'a Fates,
    pub reader: Reader<'a>,
    pub max_chunks_per_file: u64,
    /// One worker takes every chunk, so that rows leave in the order in which they came.
    pub is_serial: bool,
    pub resources: &'a Resources,
    pub abandon: &'a CancellationToken,
    pub observer: &'a dyn Observer,
}

pub struct Scanned<T> {
    pub fates: Fates,
    /// Files that failed after they had given chunks.
    pub spoiled: Vec<usize>,
    pub needs_inference: bool,
    /// Empty if the pass has to be repeated.
    pub outputs: Vec<T>,
}

/// What went wrong in the workers: by file, the earliest chunk's error.
pub type Faults = Mutex<BTreeMap<usize, (u64, ReadError)>>;

pub fn ends_the_pass(error: &ReadError) -> bool {
    matches!(error, ReadError::Batch(_) | ReadError::NeedsInference)
}

impl Scan<'_> {
    pub fn run<C: Consumer>(&self, consumer: impl Fn() -> Result<C> + Sync) -> Result<Scanned<C::Output>> {
        let bytes = if self.is_serial { 1 } else { self.feed.bytes() };
        let cores = self.resources.take_cores(bytes.div_ceil(BYTES_PER_WORKER) as usize);
        let (conveyor, tray) = Conveyor::new(cores.count);
        let faults = Faults::default();
        let runtime = Handle::current();
        let (fates, given, outputs) = std::thread::scope(|scope| {
            let spawn = |tray: Tray| {
                let faults = &faults;
                let runtime = &runtime;
                let consumer = &consumer;
                std::thread::Builder::new().name("worker".to_owned()).stack_size(STACK_BYTES).spawn_scoped(
                    scope,
                    move || {
                        let _entered = runtime.enter();
                        let mut consumer = consumer()?;
                        for (place, chunk) in tray.chunks() {
                            let file = chunk.file();
                            // Other workers may be waiting for the rest of this one's bundle.
                            let taken = catch_unwind(AssertUnwindSafe(|| consumer.take(place, chunk)));
                            if let Err(error) = taken.unwrap_or_else(|_| Err(panicked().into())) {
                                note(faults, file, place, error);
                            }
                        }
                        let is_in_vain = !self.reader.is_inferring && !faults.lock().is_empty();
                        if is_in_vain { Ok(None) } else { consumer.finish().map(Some) }
                    },
                )
            };
            let workers: Vec<_> = std::iter::repeat_n(tray, cores.count).map(spawn).collect();
            let (fates, given) = self.read_all(conveyor, &faults);
            let joined = workers
                .into_iter()
                .map(|worker| worker.map_err(Error::transient)?.join().unwrap_or_else(|_| Err(panicked())));
            (fates, given, joined.collect::<Vec<Result<_>>>())
        });
        let outputs = outputs.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        let mut scanned = Scanned { fates, spoiled: Vec::new(), needs_inference: false, outputs };
        for (file, (_, error)) in faults.into_inner() {
            match error {
                ReadError::Batch(error) if !scanned.needs_inference => return Err(error),
                ReadError::Batch(_) | ReadError::NeedsInference => scanned.needs_inference = true,
                error => {
                    scanned.fates.insert(file, fate_after(error));
                    scanned.spoiled.extend(given[file].then_some(file));
                }
            }
        }
        Ok(scanned)
    }
}

fn panicked() -> Error {
    Error::fatal("a worker panicked, which is a bug; the log says where")
}

pub fn note(faults: &Faults, file: usize, place: u64, error: ReadError) {
    let mut faults = faults.lock();
    // What was read of a file that changed proves nothing.
    let place = if matches!(error, ReadError::Changed) { 0 } else { place + 1 };
    if faults.get(&file).is_none_or(|(earlier, _)| place < *earlier) {
        faults.insert(file, (place, error));
    }
}

pub fn fate_after(error: ReadError) -> Fate {
    if let ReadError::Unreadable(cause) = error { Fate::Failed(cause) } else { Fate::Deferred }
}
