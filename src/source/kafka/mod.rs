//! The `kafka` source. It joins no consumer group and reads no offsets from Kafka: they are in the commit record.

mod address;
mod brokers;
mod fetch;
mod identity;
mod input;
mod metadata;
mod offsets;
mod range;
mod report;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use self::address::Address;
use self::brokers::Brokers;
use self::input::{MessageInput, OffsetsOnly};
use self::metadata::MessageMetadata;
pub use self::offsets::Partition;
use self::offsets::Resumption;
pub use self::range::{Range, Reached, Until};
use self::schedule::{Due, Schedule};
use super::{Input, Loaded, RecordMetadata, SampleSize, Source, SourceContext, SourceSetup, cannot_rebuild};
use crate::definition;
use crate::error::{Error, Result, printable};
use crate::format::Records;
use crate::record::{Offsets, StreamProgress, TopicIdentity};
use crate::spark;

/// A dry run takes this many messages for each chunk that it would read of a file.
const MESSAGES_PER_CHUNK: u64 = 1000;

/// All that the source asks of Kafka. Every method blocks.
pub trait Cluster: Send + Sync {
    /// Gives the partitions that the stream reads, in order, each from its first offset to its end.
    fn partitions(&self) -> Result<Vec<Partition>>;

    /// Gives each topic's ids, as of the last call of `partitions`.
    fn identities(&self) -> BTreeMap<String, TopicIdentity>;

    /// Gives the offset of each partition's first message from this time on, if it has one.
    fn offsets_from(&self, partitions: &[Partition], millis: i64) -> Result<Vec<Option<i64>>>;

    /// Is told the offsets that the stream has committed and published.
    fn report(&self, _offsets: &Offsets) {}

    /// Whether a topic was deleted and made again since the last call of `partitions`.
    fn was_remade_meanwhile(&self) -> bool;

    /// Returns true as soon as there is something to read after the partitions' starts, and false after `longest`.
    fn await_news(&self, partitions: &[Partition], longest: Duration, stop: &CancellationToken) -> Result<bool>;

    /// Emits the range's messages in chunks, each of one partition. Gives `None` if the range was interrupted.
    fn read(&self, range: &Range, emit: &mut dyn FnMut(Records) -> Result<()>) -> Result<Option<Reached>>;
}

pub struct KafkaSource {
    options: definition::KafkaSource,
    cluster: Arc<dyn Cluster>,
    schedule: Schedule,
}

impl KafkaSource {
    pub fn open(options: &definition::KafkaSource, setup: &SourceSetup) -> Result<Self> {
        let is_live = setup.definition.is_live();
        let cluster = match &setup.cluster {
            Some(cluster) => Arc::clone(cluster),
            None => Arc::new(Brokers::connect(options, is_live).map_err(|error| error.at("source.kafka"))?),
        };
        Ok(Self { options: options.clone(), cluster, schedule: Schedule::new(setup.definition.trigger, is_live) })
    }

    /// Notes in the stream's progress which topics its offsets belong to.
    fn identify_in(&self, progress: &mut StreamProgress) {
        progress.source = self.name();
        identity::note(&mut progress.topics, self.cluster.identities());
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn name(&self) -> String {
        Address::of(&self.options).to_string()
    }

    fn continues(&self, stored: &StreamProgress) -> bool {
        stored.source == self.name() || (!stored.offsets.is_empty() && (self.options.moved || self.overlaps(stored)))
    }

    fn overlaps(&self, other: &StreamProgress) -> bool {
        let (ours, is_read) = (Address::of(&self.options), self.options.topic_filter());
        Address::parse(&other.source).is_some_and(|theirs| {
            theirs.overlaps(&ours)
                || (theirs.shares_a_broker(&ours) && other.offsets.keys().any(|topic| is_read(topic)))
        })
    }

    fn metadata(&self) -> Arc<dyn RecordMetadata> {
        Arc::new(MessageMetadata::new(&self.options))
    }

    async fn next<'a>(&'a mut self, context: SourceContext<'_>) -> Result<Option<Input<'a>>> {
        Ok(match self.schedule.wait(&self.options, &*self.cluster, context).await? {
            None => None,
            Some(Due::Start(offsets)) => {
                Some(Box::new(OffsetsOnly { source: self, starts: offsets.clone(), ends: offsets }))
            }
            Some(Due::Messages { partitions, until, is_last }) => {
                Some(Box::new(MessageInput::new(self, partitions, until, context.run).last(is_last)))
            }
        })
    }

    async fn all<'a>(&'a mut self, loaded: &Loaded, context: SourceContext<'_>) -> Result<Input<'a>> {
        let stored = &loaded.progress;
        let mut partitions = block_in_place(|| self.cluster.partitions())?;
        let mut unread = partitions.clone();
        Resumption::new(&self.options, &*self.cluster, &unread, stored)?.skip_loaded(&mut unread, stored)?;
        for (partition, unread) in partitions.iter_mut().zip(unread) {
            let next = partition.offset_in(&stored.offsets);
            // `adopt` does not learn where reading began, so after it only a partition that is whole will do.
            let first = partition.offset_in(&stored.first_offsets).or(next.map(|_| 0)).unwrap_or(unread.start);
            if first < partition.start && Some(first) < next {
                return Err(cannot_rebuild(format!(
                    "offsets {first} to {} of {} were loaded, and are gone from Kafka",
                    partition.start - 1,
                    partition.name()
                )));
            }
            partition.start = partition.start.max(first);
        }
        Ok(Box::new(MessageInput::new(self, partitions, Until::Exactly, context.run).rebuilding(stored)))
    }

    async fn sample<'a>(&'a mut self, size: SampleSize, context: SourceContext<'_>) -> Result<Input<'a>> {
        let mut newest = block_in_place(|| self.cluster.partitions())?;
        let each = (MESSAGES_PER_CHUNK * size.chunks_per_file).div_ceil(newest.len().max(1) as u64) as i64;
        newest.iter_mut().for_each(|partition| partition.start = partition.start.max(partition.end - each));
        Ok(Box::new(MessageInput::new(self, newest, Until::Exactly, context.run)))
    }

    async fn adopt<'a>(&'a mut self, done: spark::Progress, _: SourceContext<'_>) -> Result<Input<'a>> {
        let spark::Progress::Kafka(next) = done else {
            return Err(Error::conflict("the Spark job reads files, and the stream Kafka"));
        };
        if !next.keys().any(|topic| self.options.topic_filter()(topic)) {
            let theirs = printable(&Vec::from_iter(next.into_keys()).join(", "));
            return Err(Error::conflict(format!("the Spark job reads other topics: {theirs}")));
        }
        Ok(Box::new(OffsetsOnly { source: self, starts: Offsets::new(), ends: next }))
    }
}
