//! One reading of a batch's input: this thread reads it in order, and worker threads take its chunks.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::datatypes::SchemaRef;
use tokio::runtime::Handle;

use crate::error::{Error, Result};
use crate::format::{Chunk, ReadError, Reader};
use crate::meter::WorkDone;
use crate::resources::{Resources, STACK_BYTES};
use crate::run::RunContext;
use crate::source::{BatchInput, ChunkReceiver, ChunkSender, DecodedChunk, ReadErrors, ReadLimits, SplitResults};

/// A small batch gets one worker, and so one data file for each partition.
const BYTES_PER_WORKER: u64 = 2 << 20;

/// What one worker thread does with its chunks.
pub trait Consumer {
    type Output: Send;

    /// `place` counts chunks through the whole batch.
    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError>;

    fn finish(self) -> Result<Self::Output>;
}

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub input: &'a dyn BatchInput,
    /// These splits are not to be read.
    pub skipped: &'a SplitResults,
    pub reader: Reader<'a>,
    pub max_chunks_per_split: u64,
    /// One worker takes every chunk, so that rows leave in the order in which they came.
    pub is_serial: bool,
    pub resources: &'a Resources,
    pub run: RunContext<'a>,
}

pub struct Scanned<T> {
    pub results: SplitResults,
    /// The splits that failed after they had given chunks.
    pub failed: SplitResults,
    pub needs_inference: bool,
    /// There is one output for each worker, or none if the reading has to be repeated.
    pub outputs: Vec<T>,
}

impl Scan<'_> {
    pub fn run<C: Consumer>(&self, consumer: impl Fn() -> Result<C> + Sync) -> Result<Scanned<C::Output>> {
        let splits = self.input.splits();
        let bytes = if self.is_serial { 1 } else { splits.iter().map(|split| split.bytes).sum() };
        let cores = self.resources.take_cores(bytes.div_ceil(BYTES_PER_WORKER) as usize);
        let (files_total, bytes_total) = (splits.len() as u64, splits.iter().map(|split| split.bytes).sum());
        self.run.control.meter.update(|done| *done = WorkDone { files_total, bytes_total, ..WorkDone::default() });
        let errors = ReadErrors::default();
        let limits = ReadLimits {
            reader: self.reader,
            splits,
            max_chunks_per_split: self.max_chunks_per_split,
            memory_ahead: self.resources.budget() / 8,
            errors: &errors,
            run: self.run,
        };
        let runtime = Handle::current();
        let work = |receiver: ChunkReceiver| {
            let _entered = runtime.enter();
            self.work(consumer()?, receiver, &errors)
        };

        let (read, outputs) = std::thread::scope(|scope| {
            let (mut sender, receiver) = ChunkSender::new(cores.count, limits);
            let spawn = |receiver| {
                std::thread::Builder::new()
                    .name("worker".to_owned())
                    .stack_size(STACK_BYTES)
                    .spawn_scoped(scope, || work(receiver))
            };
            let workers: Vec<_> = std::iter::repeat_n(receiver, cores.count).map(spawn).collect();
            self.input.read(self.skipped, &mut sender);
            let read = sender.finish();
            let joined = workers
                .into_iter()
                .map(|worker| worker.map_err(Error::transient)?.join().unwrap_or_else(|_| Err(Error::panicked())));
            (read, joined.collect::<Vec<Result<_>>>())
        });

        let outputs = outputs.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        let mut scanned =
            Scanned { results: self.skipped.clone(), failed: SplitResults::new(), needs_inference: false, outputs };
        for (split, error) in errors.by_split() {
            match error {
                ReadError::Batch(error) if !scanned.needs_inference => return Err(error),
                ReadError::Batch(_) | ReadError::NeedsInference => scanned.needs_inference = true,
                error => drop(scanned.failed.insert(split, error.into())),
            }
        }
        scanned.results.extend(read.into_iter().chain(scanned.failed.clone()));
        Ok(scanned)
    }

    /// Gives `None` if an error has made the worker's output useless.
    fn work<C: Consumer>(
        &self,
        mut consumer: C,
        receiver: ChunkReceiver,
        errors: &ReadErrors,
    ) -> Result<Option<C::Output>> {
        for (place, chunk) in receiver.chunks() {
            let split = chunk.file();
            // A panic must not end the loop, since other workers may be waiting for the rest of this one's chunks.
            let taken = catch_unwind(AssertUnwindSafe(|| consumer.take(place, chunk)));
            if let Err(error) = taken.unwrap_or_else(|_| Err(Error::panicked().into())) {
                errors.note(split, place, error);
            }
        }
        if self.reader.is_inferring || errors.is_empty() { consumer.finish().map(Some) } else { Ok(None) }
    }
}

/// Decodes each chunk only to show it to its input.
pub struct Inspector<'a> {
    pub input: &'a dyn BatchInput,
    pub reader: Reader<'a>,
    pub schema: &'a SchemaRef,
}

impl Consumer for Inspector<'_> {
    type Output = ();

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        let split = chunk.file();
        let (decoded, originals) = self.reader.decode(chunk, self.schema)?;
        self.input.inspect(DecodedChunk { split, place, decoded: &decoded, originals: &originals })
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// Drops each chunk.
pub struct Skimmer;

impl Consumer for Skimmer {
    type Output = ();

    fn take(&mut self, _: u64, _: Chunk) -> Result<(), ReadError> {
        Ok(())
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
