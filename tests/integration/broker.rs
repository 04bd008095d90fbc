//! A Kafka broker for tests, with helpers that produce and consume. It is librdkafka's mock cluster, which speaks the
//! real protocol on loopback.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Headers;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::process::TIMEOUT;
use crate::sandbox::Sandbox;

pub struct Broker {
    producer: BaseProducer,
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    pub address: String,
}

#[derive(Debug)]
pub struct Received {
    pub id: String,
    pub key: Option<String>,
    pub value: Value,
}

impl Broker {
    /// Starts a broker with two topics: `in`, which has this many partitions, and `out`, which has one.
    pub fn new(partitions: i32) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("in", partitions, 1).unwrap();
        cluster.create_topic("out", 1, 1).unwrap();
        let address = cluster.bootstrap_servers();
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &address)
            .set("enable.idempotence", "true")
            .set("reconnect.backoff.max.ms", "200");
        Self { producer: config.create().unwrap(), cluster, address }
    }

    /// Returns a sandbox whose stream reads JSON from the topic `in`, starting at the earliest offsets.
    pub fn stream(&self, options: &str) -> Sandbox {
        let stream = Sandbox::new();
        stream
            .set("format", "{json: {}}")
            .set("source", &self.source(&format!("starting_offsets: earliest, {options}")));
        stream
    }

    pub fn source(&self, options: &str) -> String {
        format!("{{kafka: {{bootstrap_servers: '{}', topics: [in], {options}}}}}", self.address)
    }

    pub fn sink(&self, options: &str) -> String {
        format!("{{kafka: {{bootstrap_servers: '{}', topic: out, {options}}}}}", self.address)
    }

    pub fn send_ids(&self, partition: i32, ids: impl IntoIterator<Item = u64>) {
        self.send(partition, ids.into_iter().map(|id| format!("{{\"id\":{id}}}")));
    }

    pub fn send(&self, partition: i32, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for value in values {
            self.producer
                .send(BaseRecord::<[u8], [u8]>::to("in").partition(partition).payload(value.as_ref()))
                .unwrap();
        }
        self.producer.flush(TIMEOUT).unwrap();
    }

    pub fn send_record(&self, record: BaseRecord<str, str>) {
        self.producer.send(record).unwrap();
        self.producer.flush(TIMEOUT).unwrap();
    }

    /// Returns every message in the topic `out`.
    pub fn received(&self) -> Vec<Received> {
        let mut config = ClientConfig::new();
        let consumer: BaseConsumer =
            config.set("bootstrap.servers", &self.address).set("group.id", "test").create().unwrap();
        let mut from = TopicPartitionList::new();
        let (start, end) = consumer.fetch_watermarks("out", 0, TIMEOUT).unwrap();
        assert_eq!(start, 0, "the mock keeps only 5 MiB");
        from.add_partition_offset("out", 0, Offset::Beginning).unwrap();
        consumer.assign(&from).unwrap();
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let next = |_| {
            let message = std::iter::repeat_with(|| consumer.poll(Duration::from_secs(1))).take(100).flatten().next();
            let message = message.unwrap().unwrap();
            let id =
                message.headers().unwrap().iter().find(|header| header.key == "alluvium-id").unwrap().value.unwrap();
            Received {
                id: text(id),
                key: message.key().map(text),
                value: serde_json::from_slice(message.payload().unwrap()).unwrap(),
            }
        };
        (0..end).map(next).collect()
    }
}
