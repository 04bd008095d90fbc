//! Samples the records of files that are loaded and have no sample: those of format 2, and those that were adopted.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::Stream;
use super::control::RunContext;
use super::feed::Feed;
use super::overlap::Samples;
use super::process::{Job, Sample};
use super::scan::{Consumer, Fate, Fates};
use crate::checkpoint::Ledger;
use crate::error::Result;
use crate::format::{Chunk, ReadError, Reader};
use crate::record::{Consumed, FileVersion, RecordSample};
use crate::record::{FileEntry, FileStatus};
use crate::source::files::SourceFolder;

/// A turn is short, so that a new file does not wait long for it.
const BYTES_PER_TURN: u64 = 256 << 20;
const FILES_PER_TURN: usize = 1000;
/// Later listings find the rest.
const MAX_QUEUED: usize = 20_000;

/// The files that wait to be sampled, by path. Clones share them.
#[derive(Clone, Default)]
pub struct Unsampled(Arc<Mutex<BTreeMap<String, FileVersion>>>);

impl Unsampled {
    /// Queues the file if it is loaded to its end, and has no sample.
    pub fn note(&self, entry: FileEntry) {
        let is_all_loaded = entry.consumed.is_some_and(|consumed| consumed.content.bytes == entry.version.size);
        if entry.sample.is_none()
            && is_all_loaded
            && entry.status != FileStatus::Failed
            && self.0.lock().len() < MAX_QUEUED
        {
            self.0.lock().insert(entry.version.path.clone(), entry.version);
        }
    }

    pub fn take_turn(&self) -> Vec<FileVersion> {
        let mut queued = self.0.lock();
        let mut files = Vec::new();
        let mut bytes = 0;
        while bytes < BYTES_PER_TURN
            && files.len() < FILES_PER_TURN
            && let Some((_, file)) = queued.pop_first()
        {
            bytes += file.size;
            files.push(file);
        }
        files
    }
}

impl Stream {
    /// Blocks. A file that has changed since it was listed is left as it is.
    pub(super) fn sample_files(
        &mut self,
        source: &SourceFolder,
        files: &[FileVersion],
        owner: RunContext,
    ) -> Result<()> {
        let Some(plan) = self.plan.clone().filter(|plan| plan.has_columns()) else { return Ok(()) };
        let sample = Some(Sample {
            files: files.len(),
            chunks_per_file: u64::MAX,
            inferred_chunks_per_file: u64::MAX,
            rows_kept: 0,
        });
        let mut job =
            Job { feed: Feed::Files(source, files), settled: Fates::new(), moment: self.moment(), sample, owner };
        let mut inference = None;
        let scanned = loop {
            let reader = Reader {
                options: &self.options,
                schema: &plan.input,
                inference: inference.as_ref(),
                is_inferring: false,
            };
            let sampler = || Ok(Sampler { reader, schema: &plan.decoded, files, samples: Samples::default() });
            let scanned = self.scan(&job, &Ledger::default(), reader).run(sampler)?;
            if scanned.needs_inference {
                inference = Some(self.inference(&mut job, &plan.input)?.0);
            } else if scanned.outputs.is_empty() {
                job.settled.extend(scanned.fates.into_iter().filter(|(_, fate)| !matches!(fate, Fate::Read { .. })));
            } else {
                break scanned;
            }
        };
        let mut samples = Samples::default();
        scanned.outputs.into_iter().for_each(|part| samples.merge(part));
        for (file, fate) in scanned.fates {
            let mut entry = self.known_entry(&files[file]);
            let Some(loaded) = entry.consumed.filter(|_| entry.version == files[file] && entry.sample.is_none()) else {
                continue;
            };
            match fate {
                Fate::Read { consumed: Some(read), .. } if read.content == loaded.content => {
                    (entry.consumed, entry.sample) =
                        (Some(Consumed { head: read.head, ..loaded }), Some(samples.of_file(file)));
                }
                // An empty sample keeps a file that today's definition cannot read from being tried for ever.
                Fate::Read { .. } | Fate::Failed(_) => {
                    entry.sample = Some(RecordSample { count: entry.counts.rows_read, records: Vec::new() })
                }
                _ => continue,
            }
            self.amend(entry, true);
        }
        Ok(())
    }
}

struct Sampler<'a> {
    reader: Reader<'a>,
    schema: &'a SchemaRef,
    files: &'a [FileVersion],
    samples: Samples,
}

impl Consumer for Sampler<'_> {
    type Output = Samples;

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        let file = chunk.file();
        let (decoded, _) = self.reader.decode(chunk, self.schema)?;
        Ok(self.samples.add(file, place, self.files[file].size, &decoded)?)
    }

    fn finish(self) -> Result<Samples> {
        Ok(self.samples)
    }
}
