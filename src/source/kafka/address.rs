//! The names under which checkpoints and the quarantine store a Kafka source and its partitions.

use std::fmt;

use crate::definition::KafkaSource;

const SCHEME: &str = "kafka://";

#[derive(Debug, PartialEq, Eq)]
pub struct Address<'a> {
    servers: Vec<&'a str>,
    topics: Vec<&'a str>,
}

impl<'a> Address<'a> {
    pub fn of(options: &'a KafkaSource) -> Self {
        let topics = options
            .topic_pattern
            .as_ref()
            .map_or_else(|| options.topics.items(), |pattern| pattern.split(',').collect());
        Self { servers: options.bootstrap_servers.items(), topics }
    }

    /// Gives `None` for the name of another kind of source.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (servers, topics) = name.strip_prefix(SCHEME)?.split_once('/')?;
        Some(Self { servers: servers.split(',').collect(), topics: topics.split(',').collect() })
    }

    /// Brokers and topics come and go, so two addresses are one source as long as they share one of each.
    pub fn overlaps(&self, other: &Address) -> bool {
        self.shares_a_broker(other) && self.topics.iter().any(|topic| other.topics.contains(topic))
    }

    pub fn shares_a_broker(&self, other: &Address) -> bool {
        self.servers.iter().any(|server| other.servers.contains(server))
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{SCHEME}{}/{}", self.servers.join(","), self.topics.join(","))
    }
}

pub fn partition_name(topic: &str, id: i32) -> String {
    format!("{topic}/{id}")
}

pub fn parse_partition_name(name: &str) -> Option<(&str, i32)> {
    let (topic, id) = name.rsplit_once('/')?;
    Some((topic, id.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_keep_their_spelling() {
        let address = Address { servers: vec!["a:9092", "b:9092"], topics: vec!["orders", "returns"] };
        assert_eq!(address.to_string(), "kafka://a:9092,b:9092/orders,returns");
        assert_eq!(Address::parse(&address.to_string()), Some(address));
        assert_eq!(partition_name("orders", 3), "orders/3");
        assert_eq!(parse_partition_name("orders/3"), Some(("orders", 3)));
    }

    #[test]
    fn sources_overlap_if_they_share_a_broker_and_a_topic() {
        let overlaps = |name| {
            Address::parse(name).is_some_and(|other| other.overlaps(&Address::parse("kafka://a,b/x,y").unwrap()))
        };
        assert_eq!(
            ["kafka://b,c/y", "kafka://c/x", "kafka://a/z", "s3://a/x"].map(overlaps),
            [true, false, false, false]
        );
    }
}
