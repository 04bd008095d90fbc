//! Tells a topic from an earlier one of the same name, whose offsets mean nothing in it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::consumer::Consumer;

use super::{ANSWER_TIME, Topics};
use crate::record::{StreamProgress, TopicIdentity};

pub enum Sameness {
    Same,
    Remade,
    Unknown,
}

impl Topics {
    /// `broker` is one that has just answered.
    pub(super) fn identify(&self, topic: &str, broker: i32) {
        let identity = TopicIdentity {
            cluster_id: self.inspector.client().fetch_cluster_id(Duration::ZERO),
            topic_id: self.topic_id(topic, broker),
        };
        self.identities.lock().insert(topic.to_owned(), (identity, broker));
    }

    /// Whether a topic was made anew since the last look at the partitions. The fetcher reads on without a word.
    pub fn was_remade_meanwhile(&self) -> bool {
        let known = self.identities.lock().clone();
        known.iter().any(|(topic, (then, broker))| {
            then.topic_id.as_ref().is_some_and(|then| self.topic_id(topic, *broker).is_some_and(|now| now != *then))
        })
    }

    /// An id that the brokers did not give this time stays as it was stored.
    pub fn note_identities(&self, stored: &mut BTreeMap<String, TopicIdentity>) {
        for (topic, (now, _)) in self.identities.lock().iter() {
            let known = stored.entry(topic.clone()).or_default();
            known.cluster_id = now.cluster_id.clone().or(known.cluster_id.take());
            known.topic_id = now.topic_id.clone().or(known.topic_id.take());
        }
    }

    pub(super) fn compare(&self, topic: &str, stored: &StreamProgress) -> Sameness {
        let identities = self.identities.lock();
        let Some((then, (now, _))) = stored.topics.get(topic).zip(identities.get(topic)) else {
            return Sameness::Unknown;
        };
        let is_equal = |then: &Option<String>, now: &Option<String>| Some(then.as_ref()? == now.as_ref()?);
        match (is_equal(&then.topic_id, &now.topic_id), is_equal(&then.cluster_id, &now.cluster_id)) {
            (Some(true), _) => Sameness::Same,
            // `moved` says that the other cluster has the same messages at the same offsets.
            (_, Some(false)) if self.options.moved => Sameness::Unknown,
            (Some(false), _) | (None, Some(false)) => Sameness::Remade,
            (None, _) => Sameness::Unknown,
        }
    }

    /// rdkafka has no safe call for this. Brokers before Kafka 2.8 give the id zero.
    fn topic_id(&self, topic: &str, broker: i32) -> Option<String> {
        let name = CString::new(topic).ok()?;
        let client = self.inspector.client().native_ptr();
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
                        let text =
                            native::rd_kafka_Uuid_base64str(native::rd_kafka_TopicDescription_topic_id(*described));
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
}
