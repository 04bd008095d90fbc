//! The `kafka` sink: an idempotent producer that waits for every acknowledgement.

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use tokio_util::sync::CancellationToken;

use super::{Answer, Courier, Message};
use crate::definition::KafkaSink;
use crate::error::{Error, Result};
use crate::kafka::{self, Client, Trouble};

const ID_HEADER: &str = "alluvium-id";
/// What a record takes beside its key, value and id, with room to spare.
const RECORD_OVERHEAD: usize = 128;
const SETTINGS: [(&str, &str); 6] = [
    ("enable.idempotence", "true"),
    // The same partition for a key as Java's clients choose.
    ("partitioner", "murmur2_random"),
    ("linger.ms", "0"),
    // Short, because the stream tries again by itself and shows that it does.
    ("message.timeout.ms", "10000"),
    ("topic.metadata.propagation.max.ms", "5000"),
    ("queue.buffering.max.messages", "1000000"),
];

pub struct Kafka {
    producer: Client<ThreadedProducer<Receipts>>,
    topic: String,
    max_size: usize,
}

struct Receipts(Trouble);

/// A message's place in its group, and where to say what became of it.
type Ticket = (usize, Sender<(usize, Option<KafkaError>)>);

impl ClientContext for Receipts {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, outcome: &DeliveryResult, ticket: Box<Ticket>) {
        // Nobody waits for a group that was abandoned.
        let _ = ticket.1.send((ticket.0, outcome.as_ref().err().map(|(error, _)| error.clone())));
    }
}

impl Kafka {
    pub fn new(options: &KafkaSink) -> Result<Self> {
        let config = kafka::config(&options.bootstrap_servers, &options.options, &SETTINGS);
        let producer = Client::new(&config, Receipts(Trouble::new(&options.bootstrap_servers)))?;
        let limit = config.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(1_000_000_usize);
        Ok(Self { producer, topic: options.topic.clone(), max_size: limit.saturating_sub(RECORD_OVERHEAD) })
    }
}

impl Courier for Kafka {
    fn send(&self, messages: &[&Message], abandon: &CancellationToken) -> Result<Answer> {
        let (sender, receipts) = channel();
        for (place, message) in messages.iter().enumerate() {
            let headers =
                OwnedHeaders::new_with_capacity(1).insert(Header { key: ID_HEADER, value: Some(&message.id) });
            let record = BaseRecord::with_opaque_to(&self.topic, Box::new((place, sender.clone())));
            let record = BaseRecord { key: message.key.as_ref(), ..record.payload(&message.value).headers(headers) };
            if let Err((error, _)) = self.producer.send(record) {
                sender.send((place, Some(error))).map_err(Error::fatal)?;
            }
        }
        let (mut awaited, mut too_large, mut fault) = (messages.len(), Vec::new(), None);
        while awaited > 0 {
            let Ok((place, error)) = receipts.recv_timeout(Duration::from_millis(100)) else {
                if abandon.is_cancelled() {
                    return Err(Error::abandoned());
                }
                continue;
            };
            awaited -= 1;
            match error.map(|error| error.rdkafka_error_code()) {
                None => {}
                Some(Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)) => too_large.push(place),
                code => fault = fault.or(code),
            }
        }
        let trouble = &self.producer.context().0;
        match fault.map(|code| (code, trouble.explain(code, &self.topic))) {
            None => {
                trouble.forget();
                too_large.sort_unstable();
                Ok(if too_large.is_empty() { Answer::Taken } else { Answer::Refused(too_large) })
            }
            Some((Some(Code::InvalidRecord), error)) => {
                Err(Error::fatal(format!("{error}; a compacted topic needs a `key` that is never null")))
            }
            // After a fatal error only a new producer can go on, and the stream makes one when it tries again.
            Some((_, error)) if !error.kind.is_retried(true) || self.producer.client().fatal_error().is_some() => {
                Err(error)
            }
            Some((_, error)) => Ok(Answer::Later(error, None)),
        }
    }

    fn max_size(&self) -> Option<usize> {
        Some(self.max_size)
    }
}
