//! The `kafka` sink under `delivery: exactly_once`. Each group of messages is one transaction, which also commits a mark of
//! how far the stream has sent, as the offset of a consumer group. A process that takes over fences the one before, reads
//! the mark, and sends only what follows it.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::kafka::{KafkaProducer, Receipts, SETTINGS, cause_among, max_size, produce};
use super::{Answer, GroupId, Message, MessageClient};
use crate::definition::KafkaSink;
use crate::error::{Error, Result};
use crate::kafka::{self, Client, KafkaErrorContext};

const ANSWER_TIME: Duration = Duration::from_secs(10);
/// A mark has the batch above this many bits, and the number of that batch's messages within them.
const MESSAGE_BITS: u32 = 32;

pub struct TransactionalKafka {
    options: KafkaSink,
    config: ClientConfig,
    /// There is none at first, and none after any failure.
    session: Mutex<Option<Session>>,
}

/// A producer that holds the transactional id. As long as it does, no other can move the mark.
struct Session {
    id: String,
    producer: KafkaProducer,
    group: ConsumerGroupMetadata,
    mark: Mark,
}

/// How far the stream has sent.
#[derive(Default)]
struct Mark {
    offset: i64,
    /// The nonce of the batch's record. A checkpoint that was restored from a backup uses batch numbers again.
    nonce: String,
}

struct Transaction<'a> {
    sink: &'a TransactionalKafka,
    group: GroupId<'a>,
}

impl TransactionalKafka {
    pub fn new(options: &KafkaSink) -> Result<Self> {
        let sink = Self {
            config: kafka::config(&options.bootstrap_servers, &options.options, &SETTINGS),
            options: options.clone(),
            session: Mutex::default(),
        };
        // A producer checks its options as it is made, and fences nobody until it starts a session.
        sink.producer("alluvium-check")?;
        Ok(sink)
    }

    fn producer(&self, id: &str) -> Result<KafkaProducer> {
        let errors = KafkaErrorContext::new(&self.options.bootstrap_servers);
        Client::new(self.config.clone().set("transactional.id", id), Receipts(errors))
    }

    fn start_session(&self, id: String) -> Result<Session> {
        let producer = self.producer(&id)?;
        let explain = |error| self.explain(&producer, &error);
        // This ends any open transaction of an earlier process, so the mark that is read afterwards is final.
        producer.init_transactions(ANSWER_TIME).map_err(explain)?;

        let KafkaSink { bootstrap_servers, options, topic, .. } = &self.options;
        let mut config = kafka::config(bootstrap_servers, options, &[]);
        config.set("group.id", &id).set("enable.auto.commit", "false").set("isolation.level", "read_committed");
        let consumer: Client<BaseConsumer<_>> = Client::new(&config, KafkaErrorContext::new(bootstrap_servers))?;
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition(topic, 0);
        // A request for a group that is denied only times out. The denial waits in the consumer's queue.
        let found = consumer.committed_offsets(wanted, ANSWER_TIME).map_err(|error| {
            let events = std::iter::from_fn(|| consumer.poll(Duration::from_millis(10)));
            let is_denial = |error: &KafkaError| error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed);
            explain(events.take(100).filter_map(std::result::Result::err).find(is_denial).unwrap_or(error))
        })?;
        let found = found
            .find_partition(topic, 0)
            .ok_or_else(|| Error::transient("Kafka does not say how far the stream has sent"))?;
        found.error().map_err(explain)?;
        let mark = match found.offset() {
            Offset::Offset(offset) => Mark { offset, nonce: found.metadata().to_owned() },
            _ => Mark::default(),
        };
        let group = consumer.group_metadata().ok_or_else(|| Error::fatal("the consumer has no group"))?;
        Ok(Session { id, producer, group, mark })
    }

    fn commit(&self, session: &Session, messages: &[&Message], mark: &Mark, abandon: &CancellationToken) -> Result<()> {
        let Session { producer, group, .. } = session;
        let topic = &self.options.topic;
        let explain = |error| self.explain(producer, &error);
        producer.begin_transaction().map_err(explain)?;
        if let Some(code) = cause_among(&produce(topic, producer, messages, abandon)?) {
            return Err(explain(KafkaError::MessageProduction(code)));
        }
        let mut marks = TopicPartitionList::new();
        let mut element = marks.add_partition(topic, 0);
        element.set_offset(Offset::Offset(mark.offset)).map_err(explain)?;
        element.set_metadata(&mark.nonce);
        producer.send_offsets_to_transaction(&marks, group, ANSWER_TIME).map_err(explain)?;
        producer.commit_transaction(ANSWER_TIME).map_err(explain)
    }

    fn explain(&self, producer: &KafkaProducer, error: &KafkaError) -> Error {
        let topic = &self.options.topic;
        let code = producer.client().fatal_error().map(|(code, _)| code).or(error.rdkafka_error_code());
        match code {
            // Which rows were refused would be lost in a crash, so only a limit that the definition states can refuse any.
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => Error::fatal(format!(
                "the topic `{topic}` refuses messages as too large; set `message.max.bytes` in the sink's `options` to the \
                 topic's limit, and larger rows are quarantined"
            )),
            Some(Code::TopicAuthorizationFailed) => Error::fatal(format!(
                "Kafka denies access to `{topic}`; `exactly_once` needs both Write and Read on it"
            )),
            Some(Code::InvalidRecord) => Error::fatal(format!(
                "the topic `{topic}` refuses a message; a compacted topic needs a `key` that is never null"
            )),
            Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => {
                Error::transient(format!("another process has taken over sending to `{topic}`"))
            }
            code => producer.context().0.explain(code, topic),
        }
    }
}

impl MessageClient for TransactionalKafka {
    fn send(&self, _: &[&Message], _: &CancellationToken) -> Result<Answer> {
        unreachable!("only committed messages are sent exactly once, and those come in groups")
    }

    fn for_group<'a>(&'a self, group: GroupId<'a>) -> Option<Box<dyn MessageClient + 'a>> {
        Some(Box::new(Transaction { sink: self, group }))
    }

    fn max_size(&self) -> Option<usize> {
        Some(max_size(&self.config))
    }
}

impl Transaction<'_> {
    fn send_unless_sent(&self, messages: &[&Message], abandon: &CancellationToken) -> Result<()> {
        let GroupId { checkpoint, record, sink, end } = self.group;
        let checkpoint_id = record.progress.checkpoint_id;
        let id =
            format!("alluvium-{checkpoint_id:016x}-{sink}-{:08x}", xxh3_64(self.sink.options.topic.as_bytes()) as u32);
        let mark = Mark { offset: ((record.summary.batch << MESSAGE_BITS) + end) as i64, nonce: record.nonce.clone() };
        let mut held = self.sink.session.lock();
        let mut session =
            held.take().filter(|session| session.id == id).map_or_else(|| self.sink.start_session(id), Ok)?;
        // A later batch's mark counts only if the checkpoint has gone on too. Otherwise it is from before a restore.
        let is_sent = session.mark.offset >= mark.offset
            && (session.mark.nonce == mark.nonce || Handle::current().block_on(checkpoint.is_outdated())?);
        if !is_sent {
            // Consumers wait for an open transaction. If it cannot be aborted now, the next session or a timeout does that.
            let abort = |_: &Error| drop(session.producer.abort_transaction(ANSWER_TIME / 5));
            self.sink.commit(&session, messages, &mark, abandon).inspect_err(abort)?;
            session.mark = mark;
        }
        session.producer.context().0.forget();
        *held = Some(session);
        Ok(())
    }
}

impl MessageClient for Transaction<'_> {
    fn send(&self, messages: &[&Message], abandon: &CancellationToken) -> Result<Answer> {
        let limit = max_size(&self.sink.config);
        let (fitting, oversized): (Vec<_>, Vec<_>) = (0..messages.len()).partition(|&at| messages[at].size() <= limit);
        let fitting = Vec::from_iter(fitting.into_iter().map(|at| messages[at]));
        match if fitting.is_empty() { Ok(()) } else { self.send_unless_sent(&fitting, abandon) } {
            Ok(()) if oversized.is_empty() => Ok(Answer::Taken),
            Ok(()) => Ok(Answer::Refused(oversized)),
            Err(error) if error.kind.is_retried(true) => Ok(Answer::Later(error, None)),
            Err(error) => Err(error),
        }
    }
}
