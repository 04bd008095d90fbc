//! A real Kafka cluster, reached through librdkafka.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;

use super::fetch::Fetcher;
use super::identity::topic_id;
use super::report::GroupReporter;
use super::{Address, Cluster, Partition, Range, Reached};
use crate::definition::KafkaSource;
use crate::error::{Error, Result};
use crate::format::Records;
use crate::kafka::{self, Client, KafkaErrorContext};
use crate::record::{Offsets, TopicIdentity};
use crate::telemetry::best_effort;

pub const ANSWER_TIME: Duration = Duration::from_secs(5);

pub struct Brokers {
    options: KafkaSource,
    /// This client has its own connections, so that no question waits behind a fetch.
    inspector: Client<BaseConsumer<KafkaErrorContext>>,
    fetcher: Mutex<Fetcher>,
    reporter: Option<Mutex<GroupReporter>>,
    /// Each topic's ids as of the last look at the partitions, with the broker that was asked.
    identities: Mutex<BTreeMap<String, (TopicIdentity, i32)>>,
}

impl Cluster for Brokers {
    fn partitions(&self) -> Result<Vec<Partition>> {
        self.look_at_partitions()
    }

    fn identities(&self) -> BTreeMap<String, TopicIdentity> {
        self.identities.lock().iter().map(|(topic, (identity, _))| (topic.clone(), identity.clone())).collect()
    }

    fn offsets_from(&self, partitions: &[Partition], millis: i64) -> Result<Vec<Option<i64>>> {
        self.offsets(partitions, Offset::Offset(millis.max(0)))
    }

    fn report(&self, offsets: &Offsets) {
        let Some(reporter) = &self.reporter else { return };
        let mut offsets = offsets.clone();
        offsets.retain(|topic, _| self.identities.lock().contains_key(topic));
        best_effort("report offsets to the group", reporter.lock().report(offsets));
    }

    fn was_remade_meanwhile(&self) -> bool {
        let known = self.identities.lock().clone();
        known.iter().any(|(topic, (then, broker))| {
            then.topic_id
                .as_ref()
                .is_some_and(|then| topic_id(&self.inspector, topic, *broker).is_some_and(|now| now != *then))
        })
    }

    fn await_news(&self, partitions: &[Partition], longest: Duration, stop: &CancellationToken) -> Result<bool> {
        self.fetcher.lock().await_news(partitions, longest, stop)
    }

    fn read(&self, range: &Range, emit: &mut dyn FnMut(Records) -> Result<()>) -> Result<Option<Reached>> {
        self.fetcher.lock().read(range, &Address::of(&self.options), emit)
    }
}

impl Brokers {
    /// `is_live` buys a short delay with frequent requests.
    pub fn connect(options: &KafkaSource, is_live: bool) -> Result<Self> {
        let config = kafka::config(&options.bootstrap_servers, &options.options, &[]);
        let inspector = Client::new(&config, KafkaErrorContext::new(&options.bootstrap_servers))?;
        Ok(Self {
            inspector,
            fetcher: Mutex::new(Fetcher::new(options, is_live)?),
            reporter: options
                .report_to_group
                .as_ref()
                .map(|group| GroupReporter::new(options, group).map(Mutex::new))
                .transpose()?,
            options: options.clone(),
            identities: Mutex::default(),
        })
    }

    /// `broker` is one that is known to be up.
    fn identify(&self, topic: &str, broker: i32) {
        let cluster_id = self.inspector.client().fetch_cluster_id(Duration::ZERO);
        let identity = TopicIdentity { cluster_id, topic_id: topic_id(&self.inspector, topic, broker) };
        self.identities.lock().insert(topic.to_owned(), (identity, broker));
    }

    fn look_at_partitions(&self) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        let is_read = self.options.topic_filter();
        let mut asked = BTreeSet::from_iter(self.options.topics.items().into_iter().map(Some));
        if self.options.topic_pattern.is_some() {
            asked.insert(None);
        }
        for asked in asked {
            let metadata = self.inspector.fetch_metadata(asked, ANSWER_TIME);
            let metadata = metadata.map_err(|error| self.explain(&error, asked.unwrap_or("*")))?;
            if asked.is_none() {
                self.identities.lock().retain(|topic, _| metadata.topics().iter().any(|found| found.name() == topic));
            }
            for found in metadata.topics().iter().filter(|found| is_read(found.name())) {
                let topic = found.name();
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
        partitions.retain(|it| {
            self.options.shard.as_ref().is_none_or(|shard| shard.takes(it.topic.as_bytes(), it.id as u32))
        });
        if partitions.is_empty() && self.options.shard.is_some() && self.options.topic_pattern.is_none() {
            return Err(
                Error::invalid("there are too few partitions for this shard to have one").at("source.kafka.shard")
            );
        }
        partitions.sort_by(|a, b| (&a.topic, a.id).cmp(&(&b.topic, b.id)));
        let starts = self.offsets(&partitions, Offset::Beginning)?;
        let ends = self.offsets(&partitions, Offset::End)?;
        for (partition, (start, end)) in partitions.iter_mut().zip(starts.into_iter().zip(ends)) {
            let unknown = || Error::transient(format!("Kafka has no offsets for {} yet", partition.name()));
            let (start, end) = start.zip(end).ok_or_else(unknown)?;
            (partition.start, partition.end) = (start, end.max(start));
        }
        self.take_events(Duration::ZERO);
        self.inspector.context().forget();
        Ok(partitions)
    }

    /// Finds the offsets at an edge or a time, with one request to each broker, however many partitions there are.
    fn offsets(&self, partitions: &[Partition], edge: Offset) -> Result<Vec<Option<i64>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut wanted = TopicPartitionList::new();
        for partition in partitions {
            wanted.add_partition_offset(&partition.topic, partition.id, edge).map_err(Error::fatal)?;
        }
        let topics = self.options.topic_pattern.clone().unwrap_or_else(|| self.options.topics.items().join(","));
        let found =
            self.inspector.offsets_for_times(wanted, ANSWER_TIME).map_err(|error| self.explain(&error, &topics))?;
        let offset =
            |found: &rdkafka::topic_partition_list::TopicPartitionListElem| match (found.error(), found.offset()) {
                (Ok(()), Offset::Offset(offset)) => Ok(Some(offset)),
                (Ok(()), _) => Ok(None),
                (Err(error), _) => Err(self.explain(&error, found.topic())),
            };
        found.elements().iter().map(offset).collect()
    }

    fn explain(&self, error: &KafkaError, topic: &str) -> Error {
        // A poll without a timeout would return at the first log line, before the error that explains the failure.
        self.take_events(Duration::from_millis(10));
        self.inspector.context().explain(error.rdkafka_error_code(), topic)
    }

    /// Polling is what hands the client's errors to its context.
    fn take_events(&self, wait: Duration) {
        while self.inspector.poll(wait).is_some() {}
    }
}
