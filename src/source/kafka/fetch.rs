//! A Kafka consumer that tracks the offsets it will deliver next.

use std::ffi::CStr;
use std::ptr::NonNull;
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use super::Partition;
use super::offsets::to_offsets;
use crate::definition::KafkaSource;
use crate::error::{Error, Result};
use crate::format::{Envelope, as_text};
use crate::kafka::{self, Client, KafkaErrorContext};
use crate::record::Offsets;

const SETTINGS: [(&str, &str); 7] = [
    // librdkafka assigns partitions only to a consumer with a group, though it never joins it.
    ("group.id", "alluvium"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("fetch.queue.backoff.ms", "5"),
    ("queued.max.messages.kbytes", "32768"),
];

pub struct Fetcher {
    /// An event that was polled but not yet used. It is declared before the consumer so that it is dropped first,
    /// because it must not outlive the consumer.
    pub held: Option<Event>,
    /// The offsets that `poll` delivers next, counting `held`, or `None` if they are not known.
    pub at: Option<Offsets>,
    consumer: Client<BaseConsumer<KafkaErrorContext>>,
}

impl Fetcher {
    pub fn new(options: &KafkaSource, is_live: bool) -> Result<Self> {
        // A seek waits for the fetch in flight, and not every broker ends a fetch early when a message comes.
        let wait = [("fetch.wait.max.ms", if is_live { "5" } else { "100" })];
        let config = kafka::config(&options.bootstrap_servers, &options.options, &[&SETTINGS[..], &wait].concat());
        Ok(Self {
            held: None,
            at: None,
            consumer: Client::new(&config, KafkaErrorContext::new(&options.bootstrap_servers))?,
        })
    }

    /// Moves the consumer to the partitions' starts. If it is already there, it keeps what it has fetched ahead.
    pub fn seek(&mut self, partitions: &[Partition]) -> Result<()> {
        let starts = Some(to_offsets(partitions, |partition| partition.start));
        if self.at != starts {
            let mut list = TopicPartitionList::new();
            for Partition { topic, id, start, .. } in partitions {
                list.add_partition_offset(topic, *id, Offset::Offset(*start)).map_err(Error::fatal)?;
            }
            (self.held, self.at) = (None, None);
            self.consumer.assign(&list).map_err(Error::transient)?;
            self.at = starts;
        }
        Ok(())
    }

    /// Returns the next event, which is a message or the end of a partition.
    pub fn poll(&mut self, wait: Duration) -> Result<Option<Event>> {
        // The crate's own `poll` does not say which topic has ended, or at which offset.
        // SAFETY: the client is alive, and the message that it returns is ours to destroy.
        let poll =
            || unsafe { native::rd_kafka_consumer_poll(self.consumer.client().native_ptr(), wait.as_millis() as i32) };
        let Some(event) = self.held.take().or_else(|| NonNull::new(poll()).map(Event)) else { return Ok(None) };
        match Code::from(event.fields().err) {
            Code::NoError | Code::PartitionEOF => Ok(Some(event)),
            // An error without a topic is ignored. One example is a refusal to find the group, which is never used.
            _ if event.fields().rkt.is_null() => Ok(None),
            code => Err(self.consumer.context().explain(Some(code), event.topic())),
        }
    }
}

pub struct Event(NonNull<native::rd_kafka_message_t>);

// SAFETY: librdkafka lets any one thread use and destroy a message.
unsafe impl Send for Event {}

impl Event {
    fn fields(&self) -> &native::rd_kafka_message_t {
        // SAFETY: the message lives until `drop`.
        unsafe { self.0.as_ref() }
    }

    fn topic(&self) -> &str {
        // SAFETY: `poll` hands out only events with a topic, which the message keeps alive.
        unsafe { CStr::from_ptr(native::rd_kafka_topic_name(self.fields().rkt)) }.to_str().unwrap_or_default()
    }

    /// Returns the index of the event's partition in `partitions`, which must be sorted by topic and id.
    pub fn place_in(&self, partitions: &[Partition]) -> Option<usize> {
        let ours = (self.topic(), self.fields().partition);
        partitions.binary_search_by(|other| (other.topic.as_str(), other.id).cmp(&ours)).ok()
    }

    /// The message's offset. At the end of a partition, it is the offset of the next message to be written.
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn is_end(&self) -> bool {
        Code::from(self.fields().err) == Code::PartitionEOF
    }

    pub fn message(&self) -> (&[u8], Envelope) {
        // SAFETY: each pointer is null, or leads to that many bytes that the message keeps alive.
        let bytes = |start: *mut std::ffi::c_void, length| {
            (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast::<u8>(), length) })
        };
        let fields = self.fields();
        let mut kind = native::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: both pointers are valid for the call.
        let timestamp = unsafe { native::rd_kafka_message_timestamp(fields, &mut kind) };
        let value = bytes(fields.payload, fields.len);
        let envelope = Envelope {
            key: bytes(fields.key, fields.key_len).map(<[u8]>::to_vec),
            timestamp: (timestamp >= 0).then_some(timestamp),
            is_append_time: kind == native::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME,
            is_tombstone: value.is_none(),
            headers: self.headers(),
        };
        (value.unwrap_or_default(), envelope)
    }

    fn headers(&self) -> Vec<(String, Option<Vec<u8>>)> {
        const FOUND: native::rd_kafka_resp_err_t = native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        let mut all = Vec::new();
        let mut list = std::ptr::null_mut();
        let (mut name, mut value, mut length) = (std::ptr::null(), std::ptr::null(), 0);
        // SAFETY: the message owns the list and what it points to, and all of that is copied at once.
        unsafe {
            if native::rd_kafka_message_headers(self.fields(), &mut list) != FOUND {
                return all;
            }
            while native::rd_kafka_header_get_all(list, all.len(), &mut name, &mut value, &mut length) == FOUND {
                let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast::<u8>(), length).to_vec());
                all.push((as_text(CStr::from_ptr(name).to_bytes()).into_owned(), value));
            }
        }
        all
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event owns the message, and this is its last use.
        unsafe { native::rd_kafka_message_destroy(self.0.as_ptr()) };
    }
}
