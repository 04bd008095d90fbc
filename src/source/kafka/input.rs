//! The inputs of the Kafka source: a range of messages, or offsets that are stored without reading any.

use std::sync::OnceLock;

use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::offsets::to_offsets;
use super::{KafkaSource, Partition, Range, Reached, Until};
use crate::error::Result;
use crate::format::Chunk;
use crate::record::{Offsets, StreamProgress};
use crate::run::RunContext;
use crate::source::{BatchInput, ChunkSender, ProcessedSplits, SourceProgress, Split, SplitResults, cannot_rebuild};

/// This guess at a message's size only serves to choose the number of workers.
const BYTES_PER_MESSAGE: u64 = 200;

pub struct MessageInput<'a> {
    source: &'a KafkaSource,
    partitions: Vec<Partition>,
    splits: Vec<Split>,
    until: Until,
    stop: CancellationToken,
    /// The first whole reading settles which messages the batch has, and any later one reads exactly those.
    reached: OnceLock<Reached>,
    /// For a rebuild, this is what the stream had loaded before.
    rebuilt: Option<StreamProgress>,
    is_last: bool,
}

impl<'a> MessageInput<'a> {
    pub fn new(source: &'a KafkaSource, partitions: Vec<Partition>, until: Until, run: RunContext) -> Self {
        let split = |partition: &Partition| Split {
            name: partition.name(),
            bytes: partition.count() * BYTES_PER_MESSAGE,
            first_arrival: None,
        };
        Self {
            splits: partitions.iter().map(split).collect(),
            stop: run.control.stop.clone(),
            reached: OnceLock::new(),
            rebuilt: None,
            is_last: false,
            source,
            partitions,
            until,
        }
    }

    /// Says whether the run ends after this input.
    pub fn last(self, is_last: bool) -> Self {
        Self { is_last, ..self }
    }

    pub fn rebuilding(self, loaded: &StreamProgress) -> Self {
        Self { rebuilt: Some(loaded.clone()), is_last: true, ..self }
    }

    /// Compaction removes messages but leaves a partition's first offset, so only their count shows that some are gone.
    fn require_all_loaded(&self, loaded: &StreamProgress) -> Result<()> {
        let is_read = self.source.options.topic_filter();
        // The count also covers any topic that was dropped from the definition on purpose, and then it proves nothing.
        let is_count_comparable = loaded.offsets.keys().all(|topic| is_read(topic));
        let count = loaded.totals.counts.rows_read;
        let left = self.reached.get().map_or(0, |reached| reached.loaded_before);
        if is_count_comparable && left < count {
            return Err(cannot_rebuild(format!(
                "{count} messages were loaded, and Kafka has only {left} of them, as after compaction"
            )));
        }
        Ok(())
    }
}

impl BatchInput for MessageInput<'_> {
    fn splits(&self) -> &[Split] {
        &self.splits
    }

    fn splits_fail_alone(&self) -> bool {
        false
    }

    fn read(&self, _: &SplitResults, out: &mut ChunkSender) {
        let limits = out.limits;
        let first = self.reached.get();
        let range = Range {
            partitions: first.map_or(&self.partitions, |first| &first.partitions),
            until: if first.is_some() { Until::Exactly } else { self.until },
            loaded: self.rebuilt.as_ref().map(|loaded| &loaded.offsets),
            stop: &self.stop,
            abandon: &limits.run.control.abandon,
            has_failed: &|| !limits.errors.is_empty(),
        };
        match self.source.cluster.read(&range, &mut |records| out.send_now(Chunk::Records(records))) {
            Ok(Some(reached)) => drop(self.reached.set(reached)),
            Ok(None) => {}
            Err(error) => out.fail(error),
        }
    }

    fn finish(&mut self, done: ProcessedSplits, progress: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        let reached =
            self.reached.get().filter(|reached| reached.partitions.iter().any(|partition| partition.count() > 0));
        if let Some(loaded) = &self.rebuilt {
            self.require_all_loaded(loaded)?;
            if reached.is_none() || !done.has_columns {
                return Err(cannot_rebuild("the topics have no records"));
            }
        } else if block_in_place(|| self.source.cluster.was_remade_meanwhile()) {
            // The messages may be from the new topic. The next look at the partitions says what to do.
            return Ok(None);
        }
        let Some(reached) = reached else { return Ok(None) };
        self.source.identify_in(progress);
        progress.advance_offsets(
            to_offsets(&reached.partitions, |partition| partition.start),
            to_offsets(&reached.partitions, |partition| partition.end),
        );
        Ok(Some(SourceProgress {
            bytes: reached.bytes,
            oldest_message: reached.oldest_timestamp,
            is_last: self.is_last,
            delivered_at: (self.rebuilt.is_none() && done.total().rows_read > 0)
                .then(|| chrono::Utc::now().timestamp_micros()),
            ..SourceProgress::default()
        }))
    }
}

/// Stores where reading begins, or how far a Spark job has read.
pub struct OffsetsOnly<'a> {
    pub source: &'a KafkaSource,
    pub starts: Offsets,
    pub ends: Offsets,
}

impl BatchInput for OffsetsOnly<'_> {
    fn splits(&self) -> &[Split] {
        &[]
    }

    fn splits_fail_alone(&self) -> bool {
        false
    }

    fn read(&self, _: &SplitResults, _: &mut ChunkSender) {}

    fn finish(&mut self, _: ProcessedSplits, progress: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        self.source.identify_in(progress);
        progress.advance_offsets(std::mem::take(&mut self.starts), std::mem::take(&mut self.ends));
        Ok(Some(SourceProgress::default()))
    }
}
