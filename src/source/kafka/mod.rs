//! The `kafka` source. It joins no consumer group and commits nothing to Kafka: offsets are in the batch record.

mod fetch;
mod identity;
mod offsets;
mod range;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};

use self::fetch::Fetcher;
pub use self::offsets::{Partition, share_out, to_offsets};
pub use self::range::{Range, Until};
use crate::definition::KafkaSource;
use crate::error::{Error, Result};
use crate::format::{Envelope, as_text};
use crate::kafka::{self, Client, KafkaErrorContext};
use crate::record::TopicIdentity;
use crate::telemetry::Warnings;

const ANSWER_TIME: Duration = Duration::from_secs(5);
const SCHEME: &str = "kafka://";

impl ConsumerContext for KafkaErrorContext {}

/// Every method that asks a broker blocks.
pub struct Topics {
    pub options: KafkaSource,
    /// Has its own connections, so that no question waits behind a fetch.
    inspector: Client<BaseConsumer<KafkaErrorContext>>,
    fetcher: Mutex<Fetcher>,
    /// By topic, as of the last look at the partitions, with the broker that was asked.
    identities: Mutex<BTreeMap<String, (TopicIdentity, i32)>>,
    warned: Warnings,
}

impl Topics {
    /// `is_live` buys a short delay with frequent requests.
    pub fn new(options: &KafkaSource, is_live: bool) -> Result<Self> {
        let config = kafka::config(&options.bootstrap_servers, &options.options, &[]);
        let inspector = Client::new(&config, KafkaErrorContext::new(&options.bootstrap_servers))?;
        Ok(Self {
            inspector,
            fetcher: Mutex::new(Fetcher::new(options, is_live)?),
            options: options.clone(),
            identities: Mutex::default(),
            warned: Warnings::default(),
        })
    }

    pub fn name(&self) -> String {
        format!(
            "{SCHEME}{}/{}",
            self.options.bootstrap_servers.items().join(","),
            self.options.topics.items().join(",")
        )
    }

    /// Brokers and topics come and go, so it is the same source while one of each stays.
    pub fn is_same_as(&self, name: &str) -> bool {
        let shares = |theirs: &str, ours: Vec<&str>| theirs.split(',').any(|item| ours.contains(&item));
        name.strip_prefix(SCHEME).and_then(|name| name.split_once('/')).is_some_and(|(servers, topics)| {
            shares(servers, self.options.bootstrap_servers.items()) && shares(topics, self.options.topics.items())
        })
    }

    /// The column `_key`.
    pub fn keys<'a>(&self, envelopes: impl Iterator<Item = &'a Envelope>) -> ArrayRef {
        let keys = envelopes.map(|envelope| envelope.key.as_deref());
        if self.options.binary_keys {
            return Arc::new(keys.collect::<BinaryArray>());
        }
        let texts = keys.map(|key| key.map(as_text)).inspect(|text| {
            if let Some(Cow::Owned(_)) = text {
                self.warned.once("`_key` spells bytes that are not UTF-8 as \\xNN; see `binary_keys`".to_owned());
            }
        });
        Arc::new(texts.collect::<StringArray>())
    }

    /// Every partition in order, from its first offset to its end.
    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        let mut topics = self.options.topics.items();
        topics.sort_unstable();
        topics.dedup();
        for topic in topics {
            let metadata =
                self.inspector.fetch_metadata(Some(topic), ANSWER_TIME).map_err(|error| self.explain(&error, topic))?;
            for found in metadata.topics() {
                if let Some(code) = found.error() {
                    return Err(self.explain(&KafkaError::MetadataFetch(code.into()), topic));
                }
                if let Some(leader) =
                    found.partitions().iter().map(|partition| partition.leader()).find(|&leader| leader >= 0)
                {
                    self.identify(topic, leader);
                }
                let new = |id| Partition { topic: topic.to_owned(), id, start: 0, end: 0 };
                partitions.extend(found.partitions().iter().map(|partition| new(partition.id())));
            }
        }
        partitions.retain(|it| self.options.shard.is_none_or(|shard| shard.takes(it.topic.as_bytes(), it.id as u32)));
        if partitions.is_empty() && self.options.shard.is_some() {
            return Err(
                Error::invalid("there are too few partitions for this shard to have one").at("source.kafka.shard")
            );
        }
        partitions.sort_by(|a, b| (&a.topic, a.id).cmp(&(&b.topic, b.id)));
        let starts = self.offsets(&partitions, Offset::Beginning)?;
        let ends = self.offsets(&partitions, Offset::End)?;
        for (partition, (start, end)) in partitions.iter_mut().zip(starts.into_iter().zip(ends)) {
            (partition.start, partition.end) = (start, end.max(start));
        }
        self.take_events(Duration::ZERO);
        self.inspector.context().forget();
        Ok(partitions)
    }

    /// One request to each broker, however many partitions there are.
    fn offsets(&self, partitions: &[Partition], edge: Offset) -> Result<Vec<i64>> {
        let mut wanted = TopicPartitionList::new();
        for partition in partitions {
            wanted.add_partition_offset(&partition.topic, partition.id, edge).map_err(Error::fatal)?;
        }
        let topics = self.options.topics.items().join(",");
        let found =
            self.inspector.offsets_for_times(wanted, ANSWER_TIME).map_err(|error| self.explain(&error, &topics))?;
        let offset =
            |found: &rdkafka::topic_partition_list::TopicPartitionListElem| match (found.error(), found.offset()) {
                (Ok(()), Offset::Offset(offset)) => Ok(offset),
                (Err(error), _) => Err(self.explain(&error, found.topic())),
                _ => Err(Error::transient(format!(
                    "Kafka has no offsets for {}/{} yet",
                    found.topic(),
                    found.partition()
                ))),
            };
        found.elements().iter().map(offset).collect()
    }

    fn explain(&self, error: &KafkaError, topic: &str) -> Error {
        // A poll that may not wait ends at the first log line.
        self.take_events(Duration::from_millis(10));
        self.inspector.context().explain(error.rdkafka_error_code(), topic)
    }

    /// Polling is what hands the client's errors to its context.
    fn take_events(&self, wait: Duration) {
        while self.inspector.poll(wait).is_some() {}
    }
}
