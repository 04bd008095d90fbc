//! One pass over a batch's files: this thread reads them in order, and workers take the chunks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Observer;
use crate::checkpoint::Ledger;
use crate::error::{Error, Result};
use crate::format::ReadError;
use crate::format::csv::{Chunk, Input, Outcome, Reader};
use crate::record::{Consumed, FileVersion};
use crate::resources::{Resources, STACK_BYTES};
use crate::source::files::{Delivery, FileSource, Pinned, Verdict, folder_columns};

/// A small batch gets one worker, and so one file per partition.
const BYTES_PER_WORKER: u64 = 2 << 20;

#[derive(Clone)]
pub enum Fate {
    Read {
        consumed: Option<Consumed>,
        is_rewritten: bool,
        outcome: Arc<Outcome>,
    },
    Touched,
    Skipped {
        reason: String,
        consumed: Option<Consumed>,
    },
    Failed(String),
    /// It is being written, or has changed since it was listed.
    Deferred,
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
    pub source: &'a FileSource,
    pub ledger: &'a Ledger,
    pub files: &'a [FileVersion],
    /// Files that are not to be read.
    pub settled: &'a Fates,
    pub reader: Reader<'a>,
    pub max_chunks_per_file: u64,
    pub resources: &'a Resources,
    pub abandon: &'a CancellationToken,
    pub observer: &'a dyn Observer,
}

pub struct Scanned<T> {
    pub fates: Fates,
    /// Files that failed after they had given chunks.
    pub spoiled: Vec<usize>,
    pub needs_survey: bool,
    /// Empty if the pass has to be repeated.
    pub outputs: Vec<T>,
}

/// What went wrong in the workers: by file, the earliest chunk's error.
type Faults = Mutex<BTreeMap<usize, (u64, ReadError)>>;

fn ends_the_pass(error: &ReadError) -> bool {
    matches!(error, ReadError::Batch(_) | ReadError::NeedsSurvey)
}

impl Scan<'_> {
    pub fn run<C: Consumer>(&self, consumer: impl Fn() -> Result<C> + Sync) -> Result<Scanned<C::Output>> {
        let bytes: u64 = self.files.iter().map(|file| file.size).sum();
        let cores = self.resources.take_cores(bytes.div_ceil(BYTES_PER_WORKER) as usize);
        let (sender, receiver) = sync_channel::<(u64, Chunk)>(4 * cores.count);
        let (receiver, faults, runtime) = (Arc::new(Mutex::new(receiver)), Faults::default(), Handle::current());
        let (fates, given, outputs) = std::thread::scope(|scope| {
            let spawn = |receiver: Arc<Mutex<std::sync::mpsc::Receiver<(u64, Chunk)>>>| {
                let (faults, runtime, consumer) = (&faults, &runtime, &consumer);
                std::thread::Builder::new().name("worker".to_owned()).stack_size(STACK_BYTES).spawn_scoped(
                    scope,
                    move || {
                        let _entered = runtime.enter();
                        let mut consumer = consumer()?;
                        while let Ok((place, chunk)) = { receiver.lock().recv() } {
                            let file = chunk.part.file;
                            if let Err(error) = consumer.take(place, chunk) {
                                note(faults, file, place, error);
                            }
                        }
                        let is_in_vain = !self.reader.is_surveying && !faults.lock().is_empty();
                        if is_in_vain { Ok(None) } else { consumer.finish().map(Some) }
                    },
                )
            };
            let workers: Vec<_> = std::iter::repeat_n(receiver, cores.count).map(spawn).collect();
            let (fates, given) = self.read_all(sender, &faults);
            let joined = workers.into_iter().map(|worker| {
                worker
                    .map_err(Error::transient)?
                    .join()
                    .unwrap_or_else(|_| Err(Error::fatal("a worker panicked, which is a bug; the log says where")))
            });
            (fates, given, joined.collect::<Vec<Result<_>>>())
        });
        let outputs = outputs.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        let mut scanned = Scanned { fates, spoiled: Vec::new(), needs_survey: false, outputs };
        for (file, (_, error)) in faults.into_inner() {
            match error {
                ReadError::Batch(error) if !scanned.needs_survey => return Err(error),
                ReadError::Batch(_) | ReadError::NeedsSurvey => scanned.needs_survey = true,
                error => {
                    scanned.fates.insert(file, fate_after(error));
                    scanned.spoiled.extend(given[file].then_some(file));
                }
            }
        }
        Ok(scanned)
    }

    /// Returns the fates, and for each file whether it gave chunks.
    fn read_all(&self, chunks: SyncSender<(u64, Chunk)>, faults: &Faults) -> (Fates, Vec<bool>) {
        let (mut fates, mut given) = (self.settled.clone(), vec![false; self.files.len()]);
        let mut delivery = Delivery::new(self.source, self.ledger);
        let mut unopened = self.files.iter().enumerate().filter(|(file, _)| !self.settled.contains_key(file));
        let (mut opened, mut place, mut bytes_before) = (VecDeque::new(), 0, 0);
        loop {
            let ahead = unopened.by_ref().take(self.source.files_ahead() - opened.len());
            opened.extend(ahead.map(|(file, version)| (file, version, self.source.open(version))));
            let Some((file, version, bytes)) = opened.pop_front() else { break };
            let (first_place, mut is_cut_short) = (place, false);
            let mut emit = |chunk: Chunk| {
                is_cut_short = place - first_place == self.max_chunks_per_file
                    || faults.lock().iter().any(|(at, (_, error))| *at == file || ends_the_pass(error));
                self.observer.reading(
                    bytes_before + version.size.min((place - first_place) * crate::format::csv::CHUNK_BYTES as u64),
                );
                if is_cut_short || self.abandon.is_cancelled() || chunks.send((place, chunk)).is_err() {
                    return Err(Error::abandoned().into());
                }
                place += 1;
                Ok(())
            };
            let read = bytes.and_then(|mut bytes| {
                let fate = self.read(file, version, &mut bytes, &mut delivery, &mut emit);
                bytes.judge(fate)
            });
            given[file] = place > first_place;
            match read {
                Ok(fate) => drop(fates.insert(file, fate)),
                Err(_) if is_cut_short => drop(
                    fates.insert(file, Fate::Read { consumed: None, is_rewritten: false, outcome: Arc::default() }),
                ),
                // Workers need not throw their work away for a file that gave them none.
                Err(error) if !given[file] && !ends_the_pass(&error) => drop(fates.insert(file, fate_after(error))),
                Err(error) => note(faults, file, place, error),
            }
            if faults.lock().values().any(|(_, error)| ends_the_pass(error)) {
                break;
            }
            bytes_before += version.size;
        }
        (fates, given)
    }

    fn read<'a>(
        &self,
        file: usize,
        version: &'a FileVersion,
        bytes: &mut Pinned,
        delivery: &mut Delivery<'a>,
        emit: &mut dyn FnMut(Chunk) -> Result<(), ReadError>,
    ) -> Result<Fate, ReadError> {
        let (resume, is_rewritten) = match delivery.judge(version, bytes)? {
            Verdict::Read { resume, is_rewritten } => (resume, is_rewritten),
            Verdict::Wait => return Ok(Fate::Deferred),
            Verdict::Touched => return Ok(Fate::Touched),
            Verdict::Skip { reason, consumed } => return Ok(Fate::Skipped { reason, consumed }),
        };
        bytes.rewind();
        let input =
            Input { file, path: &version.path, size: version.size, folders: folder_columns(&version.path), resume };
        let mut outcome = self.reader.read(bytes, &input, emit)?;
        let consumed = Consumed { content: bytes.content_to(version.size)?, resume: outcome.resume };
        // A survey looks at both of two twins, since the first may yet fail.
        if !self.reader.is_surveying
            && let Some(original) = delivery.note_read(&version.path, consumed)
        {
            outcome.warnings.push(format!("has the same bytes as {original}, and loads all the same; see `on_repeat`"));
        }
        Ok(Fate::Read { consumed: Some(consumed), is_rewritten, outcome: Arc::new(outcome) })
    }
}

fn note(faults: &Faults, file: usize, place: u64, error: ReadError) {
    let mut faults = faults.lock();
    // What was read of a file that changed proves nothing.
    let place = if matches!(error, ReadError::Changed) { 0 } else { place + 1 };
    if faults.get(&file).is_none_or(|(earlier, _)| place < *earlier) {
        faults.insert(file, (place, error));
    }
}

fn fate_after(error: ReadError) -> Fate {
    if let ReadError::Unreadable(cause) = error { Fate::Failed(cause) } else { Fate::Deferred }
}
