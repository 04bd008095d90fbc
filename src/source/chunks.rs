//! Carries chunks from the thread that reads an input to the workers, and carries their errors back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use parking_lot::Mutex;

use super::{Split, SplitResult, SplitResults};
use crate::error::{Error, Result};
use crate::format::{CHUNK_BYTES, Chunk, ReadError, Reader};
use crate::run::RunContext;

/// Waking a worker costs as much as decoding a small file, so small chunks travel together.
const BUNDLE_BYTES: usize = 128 << 10;
const BUNDLE_CHUNKS: usize = 32;

/// Chunks, each with its place in the batch.
type Bundle = Vec<(u64, Chunk)>;

/// The errors of one reading of an input. Each split keeps the error of its earliest chunk, whichever thread met it.
#[derive(Default)]
pub struct ReadErrors(Mutex<BTreeMap<usize, (u64, ReadError)>>);

impl ReadErrors {
    pub fn note(&self, split: usize, place: u64, error: ReadError) {
        // What was read of a file that has changed proves nothing, so that error outranks all others.
        let rank = if matches!(error, ReadError::Changed) { 0 } else { place.saturating_add(1) };
        let mut errors = self.0.lock();
        if errors.get(&split).is_none_or(|(earlier, _)| rank < *earlier) {
            errors.insert(split, (rank, error));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Whether an error makes the rest of the input not worth reading.
    pub fn end_the_reading(&self) -> bool {
        self.0.lock().values().any(|(_, error)| ends_the_reading(error))
    }

    fn has_split(&self, split: usize) -> bool {
        self.0.lock().contains_key(&split)
    }

    pub fn by_split(self) -> impl Iterator<Item = (usize, ReadError)> {
        self.0.into_inner().into_iter().map(|(split, (_, error))| (split, error))
    }
}

fn ends_the_reading(error: &ReadError) -> bool {
    matches!(error, ReadError::Batch(_) | ReadError::NeedsInference)
}

/// What governs one reading of an input.
#[derive(Clone, Copy)]
pub struct ReadLimits<'a> {
    pub reader: Reader<'a>,
    pub splits: &'a [Split],
    pub max_chunks_per_split: u64,
    /// How many bytes of text may be read before their turn.
    pub memory_ahead: usize,
    pub errors: &'a ReadErrors,
    pub run: RunContext<'a>,
}

/// The reading thread's end of the channel.
pub struct ChunkSender<'a> {
    pub limits: ReadLimits<'a>,
    pub workers: usize,
    sender: SyncSender<Bundle>,
    bundle: Bundle,
    bundle_bytes: usize,
    next_place: u64,
    /// How many chunks each split has given.
    chunks_sent: Vec<u64>,
    /// The bytes of the splits that have ended.
    bytes_done: u64,
    /// `send` has refused a chunk of the split at hand, so that split's error is ours and not its own.
    is_cut_short: bool,
    results: SplitResults,
}

/// A worker's end of the channel.
#[derive(Clone)]
pub struct ChunkReceiver(Arc<Mutex<Receiver<Bundle>>>);

impl<'a> ChunkSender<'a> {
    pub fn new(workers: usize, limits: ReadLimits<'a>) -> (Self, ChunkReceiver) {
        let (sender, receiver) = sync_channel(4 * workers);
        let sender = Self {
            limits,
            workers,
            sender,
            bundle: Vec::new(),
            bundle_bytes: 0,
            next_place: 0,
            chunks_sent: vec![0; limits.splits.len()],
            bytes_done: 0,
            is_cut_short: false,
            results: SplitResults::new(),
        };
        (sender, ChunkReceiver(Arc::new(Mutex::new(receiver))))
    }

    /// Sends a chunk of a split that can fail alone. A small chunk waits for others. An error means that the split is
    /// not to be read further.
    pub fn send(&mut self, chunk: Chunk) -> Result<(), ReadError> {
        let ReadLimits { reader, splits, max_chunks_per_split, errors, run, .. } = self.limits;
        let split = chunk.file();
        for part in reader.in_parts(chunk) {
            let sent = self.chunks_sent[split];
            let bytes = self.bytes_done + splits[split].bytes.min(sent * CHUNK_BYTES as u64);
            run.observer.reading(bytes);
            run.control.meter.update(|done| done.bytes = bytes);
            self.is_cut_short = sent == max_chunks_per_split || errors.has_split(split) || errors.end_the_reading();
            if self.is_cut_short {
                return Err(Error::abandoned().into());
            }
            self.add(part)?;
            if self.bundle_bytes >= BUNDLE_BYTES || self.bundle.len() >= BUNDLE_CHUNKS {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Sends a chunk without delay, whatever errors there have been.
    pub fn send_now(&mut self, chunk: Chunk) -> Result<()> {
        self.limits.reader.in_parts(chunk).into_iter().try_for_each(|part| self.add(part).and_then(|()| self.flush()))
    }

    /// Notes how the reading of a split has ended.
    pub fn end_split(&mut self, split: usize, result: Result<SplitResult, ReadError>) {
        self.bytes_done += self.limits.splits[split].bytes;
        self.limits.run.control.meter.update(|done| (done.files, done.bytes) = (done.files + 1, self.bytes_done));
        let is_cut_short = std::mem::take(&mut self.is_cut_short);
        let result = match result {
            Ok(result) => result,
            Err(_) if is_cut_short => SplitResult::Read(Arc::default()),
            // The workers need not throw their work away for a split that gave them none.
            Err(error) if self.chunks_sent[split] == 0 && !ends_the_reading(&error) => error.into(),
            Err(error) => return self.limits.errors.note(split, self.next_place, error),
        };
        self.results.insert(split, result);
    }

    /// Fails the whole batch, unless a worker's error is the real cause.
    pub fn fail(&mut self, error: Error) {
        if self.limits.errors.is_empty() {
            self.limits.errors.note(0, u64::MAX, error.into());
        }
    }

    /// Sends what is left and closes the channel.
    pub fn finish(mut self) -> SplitResults {
        // Workers that are gone report why themselves.
        self.flush().ok();
        self.results
    }

    fn add(&mut self, chunk: Chunk) -> Result<()> {
        if self.limits.run.control.abandon.is_cancelled() {
            return Err(Error::abandoned());
        }
        self.chunks_sent[chunk.file()] += 1;
        self.bundle_bytes += chunk.text_bytes().unwrap_or(BUNDLE_BYTES);
        self.bundle.push((self.next_place, chunk));
        self.next_place += 1;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.bundle_bytes = 0;
        self.sender.send(std::mem::take(&mut self.bundle)).map_err(|_| Error::abandoned())
    }
}

impl ChunkReceiver {
    /// Gives this worker's chunks, in ascending places.
    pub fn chunks(self) -> impl Iterator<Item = (u64, Chunk)> {
        std::iter::from_fn(move || self.0.lock().recv().ok()).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_keeps_its_earliest_error_unless_the_file_has_changed() {
        let errors = ReadErrors::default();
        for (split, place) in [(0, 7), (0, 3), (0, 5), (1, 8)] {
            errors.note(split, place, ReadError::Unreadable(format!("chunk {place}")));
        }
        errors.note(1, 9, ReadError::Changed);
        assert!(!errors.end_the_reading());
        let kept: Vec<String> = errors.by_split().map(|(_, error)| format!("{error:?}")).collect();
        assert_eq!(kept, ["Unreadable(\"chunk 3\")", "Changed"]);
    }
}
