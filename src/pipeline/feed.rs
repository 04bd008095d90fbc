//! What a batch reads, and the one thread that cuts it into chunks.

use std::collections::VecDeque;
use std::ops::RangeFrom;
use std::sync::Arc;

use super::conveyor::Conveyor;
use super::scan::{Fate, Fates, Faults, Scan, ends_the_pass, fate_after, note};
use crate::error::Error;
use crate::error::Result;
use crate::format::{CHUNK_BYTES, Chunk, Input, ReadError, Records};
use crate::record::{Consumed, FileVersion};
use crate::sink::quarantine::QuarantinedRow;
use crate::source::files::Change;
use crate::source::files::{ChangeDetector, SourceFolder, Verdict, VersionReader, folder_columns};
use crate::source::kafka::{Partition, Range};

/// A guess, for choosing the number of workers.
const BYTES_PER_MESSAGE: u64 = 200;

#[derive(Clone, Copy)]
pub enum Feed<'a> {
    Files(&'a SourceFolder, &'a [FileVersion]),
    /// Each partition stands where a file would.
    Kafka(&'a Range<'a>),
    /// So does each run of records from one source.
    Quarantine {
        runs: &'a [&'a [QuarantinedRow]],
        is_kafka: bool,
    },
}

impl<'a> Feed<'a> {
    pub fn name(self, file: usize) -> &'a str {
        match self {
            Self::Files(_, files) => &files[file].path,
            Self::Kafka(range) => &range.names[file],
            Self::Quarantine { runs, .. } => &runs[file][0].source,
        }
    }

    pub fn files(self) -> &'a [FileVersion] {
        if let Self::Files(_, files) = self { files } else { &[] }
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Files(_, files) => files.iter().map(|file| file.size).sum(),
            Self::Kafka(range) => range.partitions.iter().map(Partition::count).sum::<u64>() * BYTES_PER_MESSAGE,
            Self::Quarantine { runs, .. } => runs.iter().map(|run| run.len() as u64).sum::<u64>() * BYTES_PER_MESSAGE,
        }
    }

    /// Whether a record's line is an offset.
    pub fn is_kafka(self) -> bool {
        matches!(self, Self::Kafka(_) | Self::Quarantine { is_kafka: true, .. })
    }

    /// In a replay, what the records of a run share.
    pub fn replayed(self, run: usize) -> Option<&'a QuarantinedRow> {
        if let Self::Quarantine { runs, .. } = self { Some(&runs[run][0]) } else { None }
    }

    /// Such as `a.csv, line 7`.
    pub fn place(self, file: usize, line: u64) -> String {
        let unit = if self.is_kafka() { "offset" } else { "line" };
        format!("{}, {unit} {line}", crate::error::printable(self.name(file)))
    }
}

impl Scan<'_> {
    /// Returns the fates, and for each file whether it gave chunks.
    pub(super) fn read_all(&self, mut chunks: Conveyor, faults: &Faults) -> (Fates, Vec<bool>) {
        let range = match self.feed {
            Feed::Files(source, files) => return self.read_files(source, files, chunks, faults),
            Feed::Quarantine { runs, is_kafka } => return self.read_runs(runs, is_kafka, chunks, faults),
            Feed::Kafka(range) => range,
        };
        let mut places = 0..;
        let read = range.read(self.abandon, &|| !faults.lock().is_empty(), &mut |records| {
            self.send(records, &mut places, &mut chunks)
        });
        // A worker's fault is the cause, if there is one.
        if let Some(error) = read.err().filter(|_| faults.lock().is_empty()) {
            note(faults, 0, u64::MAX - 1, error.into());
        }
        (Fates::new(), vec![true; range.names.len()])
    }

    fn send(&self, records: Records, places: &mut RangeFrom<u64>, chunks: &mut Conveyor) -> Result<()> {
        if self.abandon.is_cancelled() {
            return Err(Error::abandoned());
        }
        self.reader
            .in_parts(Chunk::Records(records))
            .into_iter()
            .zip(places)
            .try_for_each(|(part, place)| chunks.send(place, part))
    }

    fn read_runs(
        &self,
        runs: &[&[QuarantinedRow]],
        is_kafka: bool,
        mut chunks: Conveyor,
        faults: &Faults,
    ) -> (Fates, Vec<bool>) {
        let mut places = 0..;
        for (at, run) in runs.iter().enumerate().filter(|(at, _)| !self.settled.contains_key(at)) {
            let mut rest = run.iter().peekable();
            while rest.peek().is_some() {
                let folders = (!is_kafka).then(|| folder_columns(&run[0].source));
                let mut records = Records::replayed(at, run[0].header.clone(), folders);
                while let Some(kept) = rest.next_if(|_| !records.is_full()) {
                    records.push_replayed(kept.record.as_bytes(), kept.line.unwrap_or(0), kept.position);
                }
                if self.send(records, &mut places, &mut chunks).is_err() {
                    note(faults, at, 0, Error::abandoned().into());
                    return (Fates::new(), vec![true; runs.len()]);
                }
            }
        }
        (self.settled.clone(), vec![true; runs.len()])
    }

    fn read_files(
        &self,
        source: &SourceFolder,
        files: &[FileVersion],
        mut chunks: Conveyor,
        faults: &Faults,
    ) -> (Fates, Vec<bool>) {
        let mut fates = self.settled.clone();
        let mut given = vec![false; files.len()];
        let mut delivery = ChangeDetector::new(source, self.ledger);
        let mut unopened = files.iter().enumerate().filter(|(file, _)| !self.settled.contains_key(file));
        let mut opened = VecDeque::new();
        let mut place = 0;
        let mut bytes_before = 0;
        loop {
            let ahead = unopened.by_ref().take(source.files_ahead() - opened.len());
            opened.extend(ahead.map(|(file, version)| (file, version, source.open(version))));
            let Some((file, version, bytes)) = opened.pop_front() else { break };
            let first_place = place;
            let mut is_cut_short = false;
            let mut emit = |chunk: Chunk| {
                is_cut_short = place - first_place == self.max_chunks_per_file
                    || faults.lock().iter().any(|(at, (_, error))| *at == file || ends_the_pass(error));
                self.observer.reading(bytes_before + version.size.min((place - first_place) * CHUNK_BYTES as u64));
                if is_cut_short || self.abandon.is_cancelled() || chunks.send_soon(place, chunk).is_err() {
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
                Err(_) if is_cut_short => drop(fates.insert(file, Fate::read(None))),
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
        bytes: &mut VersionReader,
        delivery: &mut ChangeDetector<'a>,
        emit: &mut dyn FnMut(Chunk) -> Result<(), ReadError>,
    ) -> Result<Fate, ReadError> {
        let (change, predecessor) = match delivery.judge(version, bytes)? {
            Verdict::Read(change, predecessor) => (change, predecessor),
            Verdict::Renamed(predecessor) => return Ok(Fate::Renamed(predecessor)),
            Verdict::Wait => return Ok(Fate::Deferred),
            Verdict::Touched => return Ok(Fate::Touched),
            Verdict::Skip { reason, consumed } => return Ok(Fate::Skipped { reason, consumed }),
        };
        bytes.rewind();
        let on_disk = bytes.file().filter(|_| self.reader.options.is_columnar()).and_then(|file| file.try_clone().ok());
        let path = &version.path;
        let size = version.size;
        let resume = if let Change::Grown(resume) = change { Some(resume) } else { None };
        let input = Input { file, path, size, folders: folder_columns(path), resume, on_disk };
        let mut outcome = self
            .reader
            .read(bytes, &input, &mut |chunk| self.reader.in_parts(chunk).into_iter().try_for_each(&mut *emit))?;
        if version.is_prefix() && outcome.resume.is_none_or(|end| end.open_quote.is_some()) {
            // The last line break was within a record.
            return Err(ReadError::Changed);
        }
        let consumed =
            Consumed { content: bytes.content_to(size)?, resume: outcome.resume, head: bytes.heads()?.last() };
        // A survey looks at both of two twins, since the first may yet fail.
        if !self.reader.is_inferring
            && let Some(original) = delivery.note_read(&version.path, consumed)
        {
            outcome.warnings.push(format!("has the same bytes as {original}, and loads all the same; see `on_repeat`"));
        }
        Ok(Fate::Read { consumed: Some(consumed), change, predecessor, outcome: Arc::new(outcome) })
    }
}
