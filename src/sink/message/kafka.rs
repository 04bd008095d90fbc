//! The `kafka` sink: an idempotent producer that waits for every acknowledgement.

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use tokio_util::sync::CancellationToken;

use super::{Answer, Message, MessageClient};
use crate::definition::KafkaSink;
use crate::definition::List;
use crate::error::{Error, Result};
use crate::kafka::{self, Client, KafkaErrorContext};

const ID_HEADER: &str = "alluvium-id";
/// A generous estimate of the bytes that a record takes besides its key, value and id.
const RECORD_OVERHEAD: usize = 128;
pub(super) const SETTINGS: [(&str, &str); 6] = [
    ("enable.idempotence", "true"),
    // This partitioner chooses the same partition for a key as Java's clients do.
    ("partitioner", "murmur2_random"),
    ("linger.ms", "0"),
    // The timeout is short, because the stream retries by itself and reports that it does.
    ("message.timeout.ms", "10000"),
    ("topic.metadata.propagation.max.ms", "5000"),
    ("queue.buffering.max.messages", "1000000"),
];

/// librdkafka's default for `batch.size`, in bytes.
const BATCH_SIZE: usize = 1_000_000;

pub(super) type KafkaProducer = Client<ThreadedProducer<Receipts>>;

pub struct Kafka {
    /// The producer and its settings. The producer is replaced after a failure that it cannot recover from.
    producer: Mutex<(KafkaProducer, ClientConfig)>,
    servers: List,
    topic: String,
    max_size: usize,
}

pub(super) struct Receipts(pub KafkaErrorContext);

/// A message's index in its group, and the channel on which its delivery is reported.
type Ticket = (usize, Sender<(usize, Option<KafkaError>)>);

impl ClientContext for Receipts {
    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, outcome: &DeliveryResult, ticket: Box<Ticket>) {
        // Sending fails if the group was abandoned, in which case nobody needs the result.
        let _ = ticket.1.send((ticket.0, outcome.as_ref().err().map(|(error, _)| error.clone())));
    }
}

impl Kafka {
    pub fn new(options: &KafkaSink) -> Result<Self> {
        let mut config = kafka::config(&options.bootstrap_servers, &options.options, &SETTINGS);
        if config.get("enable.idempotence") == Some("true") {
            // Without this setting, later messages overtake a batch that the broker refuses.
            config.set("enable.gapless.guarantee", "true");
        }
        let producer = Client::new(&config, Receipts(KafkaErrorContext::new(&options.bootstrap_servers)))?;
        Ok(Self {
            max_size: max_size(&config),
            producer: Mutex::new((producer, config)),
            servers: options.bootstrap_servers.clone(),
            topic: options.topic.clone(),
        })
    }
}

/// The size of the largest message that a producer with this configuration takes.
pub(super) fn max_size(config: &ClientConfig) -> usize {
    let limit = config.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(1_000_000_usize);
    limit.saturating_sub(RECORD_OVERHEAD)
}

/// After one failure a producer gives up all later messages, so their errors do not show the cause.
pub(super) fn cause_among(errors: &[Option<Code>]) -> Option<Code> {
    errors
        .iter()
        .flatten()
        .copied()
        .min_by_key(|code| matches!(code, Code::PurgeQueue | Code::PurgeInflight | Code::Fatal | Code::State))
}

/// Sends the messages, waits for the broker's answers, and returns each message's error, if any.
pub(super) fn produce(
    topic: &str,
    producer: &KafkaProducer,
    messages: &[&Message],
    abandon: &CancellationToken,
) -> Result<Vec<Option<Code>>> {
    let (sender, receipts) = channel();
    for (place, message) in messages.iter().enumerate() {
        let headers = OwnedHeaders::new_with_capacity(1).insert(Header { key: ID_HEADER, value: Some(&message.id) });
        let record = BaseRecord::with_opaque_to(topic, Box::new((place, sender.clone())));
        let payload = Some(&message.value).filter(|value| !value.is_empty());
        if let Err((error, _)) =
            producer.send(BaseRecord { key: message.key.as_ref(), payload, ..record.headers(headers) })
        {
            sender.send((place, Some(error))).map_err(Error::fatal)?;
        }
    }
    let mut awaited = messages.len();
    let mut errors = vec![None; messages.len()];
    while awaited > 0 {
        match receipts.recv_timeout(Duration::from_millis(100)) {
            Ok((place, error)) => {
                errors[place] = error.map(|error| error.rdkafka_error_code().unwrap_or(Code::Fail));
                awaited -= 1;
            }
            Err(_) if abandon.is_cancelled() => return Err(Error::abandoned()),
            Err(_) => {}
        }
    }
    Ok(errors)
}

impl MessageClient for Kafka {
    fn send(&self, messages: &[&Message], abandon: &CancellationToken) -> Result<Answer> {
        let (producer, config) = &mut *self.producer.lock();
        let mut pending = Vec::from_iter(0..messages.len());
        let mut oversized = Vec::new();
        while !pending.is_empty() {
            let group = Vec::from_iter(pending.iter().map(|&at| messages[at]));
            let mut errors = produce(&self.topic, producer, &group, abandon)?;
            let is_too_large =
                |at: &usize| matches!(errors[*at], Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge));
            let too_large = Vec::from_iter((0..group.len()).filter(is_too_large));
            let cause = cause_among(&errors);
            let failure = match cause {
                Some(code) if too_large.is_empty() => Some(producer.context().0.explain(Some(code), &self.topic)),
                _ => None,
            };
            let batch_size = config.get("batch.size").and_then(|bytes| bytes.parse().ok()).unwrap_or(BATCH_SIZE);
            if too_large.len() == 1 || batch_size == 1 {
                oversized.extend(too_large.iter().map(|&at| pending[at]));
                for &at in &too_large {
                    errors[at] = None;
                }
            } else if !too_large.is_empty() {
                // The topic's `max.message.bytes` limits a whole batch, so smaller batches may be accepted.
                let refused: usize = too_large.iter().map(|&at| group[at].size() + RECORD_OVERHEAD).sum();
                config.set("batch.size", (batch_size.min(refused) / 2).max(1).to_string());
            }
            if !too_large.is_empty() || producer.client().fatal_error().is_some() {
                *producer = Client::new(config, Receipts(KafkaErrorContext::new(&self.servers)))?;
            }
            let has_failed = Vec::from_iter(errors.iter().map(Option::is_some));
            pending = to_send_again(&group, &has_failed)
                .into_iter()
                .map(|at| pending[at])
                .filter(|at| !oversized.contains(at))
                .collect();
            match failure {
                None => producer.context().0.forget(),
                Some(error) if cause == Some(Code::InvalidRecord) => {
                    return Err(Error::fatal(format!("{error}; a compacted topic needs a `key` that is never null")));
                }
                Some(error) if !error.kind.is_retried(true) => return Err(error),
                Some(error) => return Ok(Answer::Interrupted(error, [oversized, pending].concat())),
            }
        }
        Ok(if oversized.is_empty() { Answer::Taken } else { Answer::Refused(oversized) })
    }

    fn max_size(&self) -> Option<usize> {
        Some(self.max_size)
    }
}

/// Returns the indexes of the messages that failed, and of those that follow one of them under the same key. Sending
/// both again ensures that a key's last message is its newest.
fn to_send_again(messages: &[&Message], has_failed: &[bool]) -> Vec<usize> {
    let mut broken_keys = std::collections::HashSet::new();
    let is_due = |&place: &usize| match &messages[place].key {
        Some(key) if has_failed[place] => {
            broken_keys.insert(key);
            true
        }
        Some(key) => broken_keys.contains(key),
        None => has_failed[place],
    };
    (0..messages.len()).filter(is_due).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_sent_again_from_its_first_failure() {
        let messages = ["a", "b", "a", "b", "a"].map(|key| Message { key: Some(key.into()), ..Message::default() });
        assert_eq!(to_send_again(&Vec::from_iter(&messages), &[false, false, true, false, false]), [2, 4]);
    }
}
