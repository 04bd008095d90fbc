//! The Kafka source and sink of a definition.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::units::{List, Scalar, Time};
use crate::error::{Error, Result, excerpt, suggest};

/// Kafka topics. Each message is one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaSource {
    #[serde(alias = "kafka.bootstrap.servers", alias = "bootstrap.servers", alias = "bootstrapServers")]
    pub bootstrap_servers: List,
    #[serde(default, skip_serializing_if = "<[String]>::is_empty", alias = "subscribe", alias = "topic")]
    pub topics: List,
    /// A regular expression that a topic's whole name must match, in place of `topics`.
    #[serde(alias = "subscribePattern", alias = "subscribe_pattern")]
    pub topic_pattern: Option<String>,
    /// Starts each partition at its first message from this time on, in place of `starting_offsets`.
    #[serde(alias = "startingTimestamp")]
    pub starting_timestamp: Option<Time>,
    /// A consumer group that is told the committed offsets, so that lag tools see the stream. They are never read back.
    #[serde(alias = "reportToGroup")]
    pub report_to_group: Option<String>,
    /// Where a topic is first read from. Default: `latest`.
    #[serde(default, alias = "startingOffsets")]
    pub starting_offsets: StartingOffsets,
    /// Shared between the partitions by their backlog. Default: 10 million.
    #[serde(alias = "maxOffsetsPerTrigger")]
    pub max_offsets_per_trigger: Option<u64>,
    /// Whether the stream stops when messages were deleted before it read them. Default: true.
    #[serde(alias = "failOnDataLoss")]
    pub fail_on_data_loss: Option<bool>,
    #[serde(default)]
    pub tombstones: Tombstones,
    /// Says that the checkpoint's offsets hold for these brokers.
    #[serde(default)]
    pub moved: bool,
    pub shard: Option<super::Shard>,
    /// Adds `_topic`, `_partition`, `_offset`, `_timestamp`, `_timestamp_type`, `_key` and `_headers`.
    #[serde(default)]
    pub metadata: bool,
    /// Makes `_key` binary, not text.
    #[serde(default)]
    pub binary_keys: bool,
    #[serde(default)]
    pub options: ClientOptions,
}

/// A Kafka topic, which gets each row as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaSink {
    #[serde(alias = "kafka.bootstrap.servers", alias = "bootstrap.servers", alias = "bootstrapServers")]
    pub bootstrap_servers: List,
    pub topic: String,
    /// The column that is each message's key.
    pub key: Option<String>,
    /// Default: `at_least_once`.
    pub delivery: Option<Delivery>,
    #[serde(default)]
    pub options: ClientOptions,
    /// Only rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub condition: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    AtLeastOnce,
    /// In transactions, so that a `read_committed` consumer sees each row once.
    ExactlyOnce,
}

/// librdkafka's settings, such as `security.protocol` and `sasl.username`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ClientOptions(#[schemars(with = "BTreeMap<String, Scalar>")] pub BTreeMap<String, String>);

/// What a message with no value becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tombstones {
    /// It counts as filtered.
    #[default]
    Skip,
    /// A row of nulls, which `metadata` gives its key.
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Latest,
    Earliest,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum StartingOffsets {
    Edge(Edge),
    /// By topic and partition; -1 is the latest and -2 the earliest. Others start at the earliest.
    Exact(BTreeMap<String, BTreeMap<String, i64>>),
}

impl Default for StartingOffsets {
    fn default() -> Self {
        Self::Edge(Edge::Latest)
    }
}

impl<'de> Deserialize<'de> for StartingOffsets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OffsetsVisitor)
    }
}

struct OffsetsVisitor;

impl<'de> Visitor<'de> for OffsetsVisitor {
    type Value = StartingOffsets;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("`latest`, `earliest` or {topic: {partition: offset}}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<StartingOffsets, E> {
        if text.starts_with('{') {
            // Spark takes the map as JSON in a string.
            return serde_json::from_str(text).map(StartingOffsets::Exact).map_err(E::custom);
        }
        Edge::deserialize(StrDeserializer::new(text)).map(StartingOffsets::Edge)
    }

    fn visit_map<A: MapAccess<'de>>(self, topics: A) -> Result<StartingOffsets, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(topics)).map(StartingOffsets::Exact)
    }
}

impl KafkaSource {
    /// Returns a test of whether the stream reads a topic.
    pub fn topic_filter(&self) -> impl Fn(&str) -> bool {
        let pattern = self.pattern().and_then(Result::ok);
        move |topic| match &pattern {
            // Kafka's own topics hold no records of users, and its clients leave them out of patterns too.
            Some(pattern) => !topic.starts_with("__") && pattern.is_match(topic).unwrap_or(false),
            None => self.topics.items().contains(&topic),
        }
    }

    fn pattern(&self) -> Option<Result<fancy_regex::Regex>> {
        let pattern = fancy_regex::Regex::new(&format!("^(?:{})$", self.topic_pattern.as_ref()?));
        Some(
            pattern
                .map_err(|cause| Error::invalid(format!("is not a regular expression: {cause}")).at("topic_pattern")),
        )
    }

    pub(super) fn validate(&self) -> Result<()> {
        validate_client(&self.bootstrap_servers, &self.options)?;
        let topics = self.topics.items();
        if topics.is_empty() == self.pattern().transpose()?.is_none() {
            return Err(Error::invalid("name at least one topic, or else give `topic_pattern`").at("topics"));
        }
        if self.starting_timestamp.is_some() && self.starting_offsets != StartingOffsets::default() {
            return Err(Error::invalid("give either this or `starting_offsets`").at("starting_timestamp"));
        }
        if self.report_to_group.as_ref().is_some_and(|name| name.is_empty() || name.contains(char::is_control)) {
            return Err(Error::invalid("a group's name is printable text").at("report_to_group"));
        }
        topics.iter().try_for_each(|topic| validate_topic(topic)).map_err(|error| error.at("topics"))?;
        if self.max_offsets_per_trigger == Some(0) {
            return Err(Error::invalid("must be at least 1").at("max_offsets_per_trigger"));
        }
        let StartingOffsets::Exact(exact) = &self.starting_offsets else { return Ok(()) };
        for (topic, offsets) in exact {
            if !self.topic_filter()(topic) {
                let message = format!("`{}` is not in `topics`{}", excerpt(topic), suggest(topic, &topics));
                return Err(Error::invalid(message).at("starting_offsets"));
            }
            if offsets.iter().any(|(partition, &offset)| partition.parse::<u32>().is_err() || offset < -2) {
                return Err(Error::invalid("write it like {orders: {0: 42, 1: -2}}").at("starting_offsets"));
            }
        }
        Ok(())
    }
}

impl KafkaSink {
    pub fn is_exactly_once(&self) -> bool {
        self.delivery == Some(Delivery::ExactlyOnce)
    }

    pub(super) fn validate(&self) -> Result<()> {
        validate_client(&self.bootstrap_servers, &self.options)?;
        validate_topic(&self.topic).map_err(|error| error.at("topic"))
    }
}

impl ClientOptions {
    /// Returns the options that name a file, such as `ssl.ca.location`, each with its field in the definition.
    pub(super) fn files_mut(&mut self, client: &str) -> Vec<(String, &mut String)> {
        let files = self.0.iter_mut().filter(|(name, value)| name.ends_with(".location") && *value != "probe");
        files.map(|(name, path)| (format!("{client}.options.{}", excerpt(name)), path)).collect()
    }

    pub fn token_url(&self) -> Option<&String> {
        self.0.get("sasl.oauthbearer.token.endpoint.url")
    }

    /// Returns the first option that makes librdkafka run code, or contact a host other than a broker.
    pub fn privileged_option(&self) -> Option<&String> {
        let prefixes = ["plugin.", "ssl.engine", "ssl.providers", "sasl.kerberos", "sasl.oauthbearer", "test."];
        let for_tokens = ["method", "client.id", "client.secret", "token.endpoint.url", "scope", "extensions"];
        let is_for_tokens =
            |name: &str| name.strip_prefix("sasl.oauthbearer.").is_some_and(|rest| for_tokens.contains(&rest));
        self.0.keys().find(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)) && !is_for_tokens(name))
    }
}

fn validate_client(servers: &List, options: &ClientOptions) -> Result<()> {
    /// Users may not set these options, because they decide what is read and ensure that nothing is lost.
    const RESERVED: &str = "bootstrap.servers metadata.broker.list enable.auto.commit auto.commit.enable auto.offset.reset \
                        enable.partition.eof transactional.id delivery.report.only.error";
    let is_address = |server: &&str| {
        server.chars().all(|character| character.is_ascii_alphanumeric() || ".-_:[]".contains(character))
    };
    if servers.items().is_empty() || !servers.items().iter().all(is_address) {
        let advice = "write it like host:9092; TLS and SASL go in `options`";
        return Err(Error::invalid(advice).at("bootstrap_servers"));
    }
    for (name, value) in &options.0 {
        let plain = name.trim_start_matches("topic.");
        let weakens_acks = matches!(plain, "acks" | "request.required.acks") && !matches!(value.as_str(), "all" | "-1");
        if weakens_acks || RESERVED.split_whitespace().any(|reserved| reserved == plain) {
            return Err(Error::invalid(format!("Alluvium sets `{name}` itself; leave it out")).at("options"));
        }
    }
    Ok(())
}

fn validate_topic(name: &str) -> Result<()> {
    let is_legal = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if (1..=249).contains(&name.len()) && name.chars().all(is_legal) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`{}` is no topic's name, which has only letters, digits, `.`, `_` and `-`",
        excerpt(name)
    )))
}
