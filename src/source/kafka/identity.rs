//! Tells a topic from an earlier one of the same name, whose offsets mean nothing in it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::brokers::ANSWER_TIME;
use crate::kafka::KafkaErrorContext;
use crate::record::TopicIdentity;

#[derive(Debug, PartialEq, Eq)]
pub enum Sameness {
    Same,
    Remade,
    Unknown,
}

/// Stores the topics' ids. An id that the brokers did not give this time stays as it was.
pub fn note(stored: &mut BTreeMap<String, TopicIdentity>, now: BTreeMap<String, TopicIdentity>) {
    for (topic, now) in now {
        let known = stored.entry(topic).or_default();
        known.cluster_id = now.cluster_id.or(known.cluster_id.take());
        known.topic_id = now.topic_id.or(known.topic_id.take());
    }
}

/// `has_moved` says that another cluster holds the same messages at the same offsets.
pub fn compare(then: &TopicIdentity, now: &TopicIdentity, has_moved: bool) -> Sameness {
    let is_equal = |then: &Option<String>, now: &Option<String>| Some(then.as_ref()? == now.as_ref()?);
    match (is_equal(&then.topic_id, &now.topic_id), is_equal(&then.cluster_id, &now.cluster_id)) {
        (Some(true), _) => Sameness::Same,
        (_, Some(false)) if has_moved => Sameness::Unknown,
        (Some(false), _) | (None, Some(false)) => Sameness::Remade,
        (None, _) => Sameness::Unknown,
    }
}

/// rdkafka has no safe call for this. Brokers before Kafka 2.8 give the id zero.
pub fn topic_id(consumer: &BaseConsumer<KafkaErrorContext>, topic: &str, broker: i32) -> Option<String> {
    let name = CString::new(topic).ok()?;
    let client = consumer.client().native_ptr();
    let millis = ANSWER_TIME.as_millis() as i32;
    let mut error = [0; 256];
    // SAFETY: librdkafka copies the name and the options. Each object is destroyed once, after its last use, and
    // what the event owns is read before the event is destroyed.
    unsafe {
        let topics = native::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let options = native::rd_kafka_AdminOptions_new(client, native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        native::rd_kafka_AdminOptions_set_request_timeout(options, millis, error.as_mut_ptr(), error.len());
        native::rd_kafka_AdminOptions_set_broker(options, broker, error.as_mut_ptr(), error.len());
        let queue = native::rd_kafka_queue_new(client);
        native::rd_kafka_DescribeTopics(client, topics, options, queue);
        let event = native::rd_kafka_queue_poll(queue, 2 * millis);
        let mut id = None;
        if !event.is_null() {
            let result = native::rd_kafka_event_DescribeTopics_result(event);
            let mut count = 0;
            if !result.is_null()
                && native::rd_kafka_event_error(event) == native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                let described = native::rd_kafka_DescribeTopics_result_topics(result, &mut count);
                if count == 1 && native::rd_kafka_TopicDescription_error(*described).is_null() {
                    let text = native::rd_kafka_Uuid_base64str(native::rd_kafka_TopicDescription_topic_id(*described));
                    id = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
                }
            }
            native::rd_kafka_event_destroy(event);
        }
        native::rd_kafka_queue_destroy(queue);
        native::rd_kafka_AdminOptions_destroy(options);
        native::rd_kafka_TopicCollection_destroy(topics);
        // Zero is all `A` in Base64.
        id.filter(|id| id.contains(|digit| digit != 'A'))
    }
}
