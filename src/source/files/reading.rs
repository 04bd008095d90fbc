//! One reading of a batch's files. This thread decides what each file is and passes its chunks on, both in order. With
//! many cores, other threads meanwhile read, hash, decompress and split the files that come next.

use std::collections::VecDeque;
use std::sync::Arc;

use super::VersionReader;
use super::batch::{FileBatch, FileResult};
use super::change::{Change, ChangeDetector, Verdict};
use super::read_ahead::{Emit, ReadAhead, on_own_thread};
use crate::definition::OnRepeat;
use crate::error::Error;
use crate::format::{Input, Outcome, ReadError, Reader};
use crate::record::Consumed;
use crate::source::{ChunkSender, SplitResult, SplitResults};

/// Reading takes up to a third of the CPU time of a load, so one reader keeps this many workers busy.
const WORKERS_PER_READER: usize = 2;
const BYTES_AHEAD_PER_READER: usize = 32 << 20;
/// A file of this size is worth a second thread, which fetches and hashes its bytes.
const LARGE_FILE_BYTES: u64 = 32 << 20;

/// What reading a file to its end has given.
struct Finished {
    consumed: Consumed,
    outcome: Outcome,
}

struct Reading<'scope, 'a, 'out> {
    batch: &'a FileBatch<'a>,
    detector: ChangeDetector<'a>,
    readers: usize,
    ahead: ReadAhead<'scope, Finished>,
    out: &'scope mut ChunkSender<'out>,
}

pub fn read_files(batch: &FileBatch, skipped: &SplitResults, out: &mut ChunkSender) {
    let mut detector = ChangeDetector::new(batch.folder, &batch.ledger);
    // A file that an earlier reading found to be renamed is skipped now, and still holds its predecessor's bytes.
    for predecessor in batch.results(skipped).values().filter_map(FileResult::predecessor) {
        detector.note_renamed(predecessor);
    }
    // A workbook or a columnar file is held decoded, and so is too large to read several at once.
    let readers = if out.limits.reader.options.is_streamed() { out.workers / WORKERS_PER_READER } else { 1 };
    let threads = if readers > 1 { readers.min(batch.files.len()) } else { 0 };
    let bytes_ahead = (threads * BYTES_AHEAD_PER_READER).min(out.limits.memory_ahead);
    std::thread::scope(|scope| match ReadAhead::new(scope, threads, bytes_ahead) {
        Ok(ahead) => Reading { batch, detector, readers, ahead, out }.run(skipped),
        Err(error) => out.fail(Error::transient(error)),
    });
}

impl<'scope, 'a: 'scope, 'out: 'scope> Reading<'scope, 'a, 'out> {
    fn run(mut self, skipped: &SplitResults) {
        let batch = self.batch;
        let errors = self.out.limits.errors;
        let mut unopened = (0..batch.files.len()).filter(|file| !skipped.contains_key(file));
        let mut opened = VecDeque::new();
        while !errors.end_the_reading() {
            let next = unopened.by_ref().take(batch.folder.files_ahead() - opened.len());
            opened.extend(next.map(|file| (file, batch.open(file))));
            match opened.front() {
                Some(&(file, _)) if self.may_start(file) => {
                    opened.pop_front().into_iter().for_each(|(file, bytes)| self.start(file, bytes));
                }
                _ => match self.ahead.finish_earliest(&mut |chunk| self.out.send(chunk)) {
                    Some((file, finished)) => self.end(file, finished),
                    None => break,
                },
            }
        }
    }

    fn may_start(&self, file: usize) -> bool {
        // Whether a file repeats another is known only once that other has been read.
        let may_repeat = |other: usize| self.batch.files[other].size == self.batch.files[file].size;
        let skips_repeats = self.batch.folder.options.on_repeat == OnRepeat::Skip;
        self.ahead.files().len() < self.readers.max(1) && !(skips_repeats && self.ahead.files().any(may_repeat))
    }

    fn start(&mut self, file: usize, bytes: Result<VersionReader, ReadError>) {
        let mut bytes = match bytes {
            Ok(bytes) => bytes,
            Err(error) => return self.out.end_split(file, Err(error)),
        };
        bytes.abandon_on(&self.out.limits.run.control.abandon);
        let unread = |result| {
            self.batch.note(file, result);
            SplitResult::Unread
        };
        let result = match self.detector.classify(&self.batch.files[file], &mut bytes) {
            Ok(Verdict::Read(change, predecessor)) => {
                self.batch.note(file, FileResult::Read { consumed: None, change, predecessor });
                return self.read(file, change, bytes);
            }
            Ok(Verdict::Wait) => Ok(SplitResult::Deferred),
            Ok(Verdict::Touched) => Ok(unread(FileResult::Touched)),
            Ok(Verdict::Renamed(predecessor)) => Ok(unread(FileResult::Renamed(predecessor))),
            Ok(Verdict::Skip { reason, consumed }) => Ok(unread(FileResult::Skipped { reason, consumed })),
            Err(error) => Err(error),
        };
        self.out.end_split(file, bytes.with_real_cause(result));
    }

    fn read(&mut self, file: usize, change: Change, mut bytes: VersionReader) {
        let (batch, reader, has_cores_to_spare) = (self.batch, self.out.limits.reader, self.readers > 1);
        let mut read = move |emit: &mut Emit| {
            let finished = FileToRead { batch, file, change, reader, has_cores_to_spare }.read(&mut bytes, emit);
            bytes.with_real_cause(finished)
        };
        if has_cores_to_spare {
            return self.ahead.start(file, read);
        }
        let finished = read(&mut |chunk| self.out.send(chunk));
        self.end(file, finished);
    }

    fn end(&mut self, file: usize, finished: Result<Finished, ReadError>) {
        let result = finished.and_then(|Finished { consumed, mut outcome }| {
            self.batch.note_end(file, consumed, &outcome)?;
            // Inference looks at both of two identical files, since the first may yet fail.
            if !self.out.limits.reader.is_inferring
                && let Some(original) = self.detector.note_read(&self.batch.files[file].path, consumed)
            {
                outcome
                    .warnings
                    .push(format!("has the same bytes as {original}, and loads all the same; see `on_repeat`"));
            }
            Ok(SplitResult::Read(Arc::new(outcome)))
        });
        self.out.end_split(file, result);
    }
}

struct FileToRead<'a> {
    batch: &'a FileBatch<'a>,
    file: usize,
    change: Change,
    reader: Reader<'a>,
    has_cores_to_spare: bool,
}

impl FileToRead<'_> {
    fn read(self, bytes: &mut VersionReader, emit: &mut Emit) -> Result<Finished, ReadError> {
        let Self { batch, file, reader, .. } = self;
        let version = &batch.files[file];
        let input = Input {
            file,
            path: &version.path,
            size: version.size,
            folders: batch.folder.path_columns.of(&version.path).map_err(ReadError::Unreadable)?,
            resume: if let Change::Grown(resume) = self.change { Some(resume) } else { None },
            on_disk: bytes.file().filter(|_| reader.options.is_columnar()).and_then(|file| file.try_clone().ok()),
        };
        bytes.rewind();
        let outcome = if self.has_cores_to_spare && version.size >= LARGE_FILE_BYTES {
            on_own_thread(bytes, |bytes| reader.read(bytes, &input, emit))
        } else {
            reader.read(bytes, &input, emit)
        }?;
        if version.is_prefix() && outcome.resume.is_none_or(|end| end.open_quote.is_some()) {
            // The growing file was cut at a line break that lies within a record.
            return Err(ReadError::Changed);
        }
        let content = bytes.content_to(version.size)?;
        Ok(Finished { consumed: Consumed { content, resume: outcome.resume, head: bytes.heads()?.last() }, outcome })
    }
}
