//! What the Kafka source and sink share: setting up a client, and wording its errors for users.

mod token;

use std::ops::Deref;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use self::token::{TokenSource, TokenSupply};
use crate::definition::{ClientOptions, List};
use crate::error::{Error, Result, excerpt, printable};

/// Builds a client's configuration. The user's `options` override `defaults`.
pub fn config(servers: &List, options: &ClientOptions, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", servers.items().join(",")).set("client.id", "alluvium");
    config
        .set("socket.nagle.disable", "true")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "2000");
    for (name, value) in defaults.iter().copied().chain(options.0.iter().map(|(name, value)| (&**name, &**value))) {
        config.set(name, value);
    }
    // The OpenSSL that is built in looks for certificates where no system keeps them, unless it is told otherwise.
    let is_told = |variable| std::env::var_os(variable).is_some();
    if !options.0.keys().any(|name| name.starts_with("ssl.ca."))
        && !is_told("SSL_CERT_FILE")
        && !is_told("SSL_CERT_DIR")
    {
        config.set("ssl.ca.location", "probe");
    }
    config.set_log_level(RDKafkaLogLevel::Emerg);
    config
}

/// Wraps a Kafka client so that dropping it, which waits for librdkafka's threads, blocks no other async task.
pub struct Client<T> {
    client: Option<T>,
    tokens: Option<TokenSupply>,
}

/// A consumer or a producer.
pub trait Native {
    fn native(&self) -> *mut rdkafka::bindings::rd_kafka_t;
}

impl<C: ConsumerContext> Native for BaseConsumer<C> {
    fn native(&self) -> *mut rdkafka::bindings::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext> Native for ThreadedProducer<C> {
    fn native(&self) -> *mut rdkafka::bindings::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<T: Native> Client<T> {
    pub fn new<C: ClientContext>(config: &ClientConfig, context: C) -> Result<Self>
    where
        T: FromClientConfigAndContext<C>,
    {
        let explain = |error| match error {
            // The error's own text would show the option's value, which may be a secret.
            KafkaError::ClientConfig(_, cause, name, value) => {
                let cause = if value.len() > 3 { cause.replace(&value, "…") } else { cause };
                format!("`{}`: {}", excerpt(&name), cause.trim_end_matches('\0'))
            }
            error => error.to_string(),
        };
        let mut config = config.clone();
        let source = TokenSource::take_from(&mut config).map_err(|error| error.at("options"))?;
        let client: T =
            config.create_with_context(context).map_err(|error| Error::invalid(explain(error)).at("options"))?;
        // SAFETY: `drop` ends the supply first.
        let tokens = source.map(|source| unsafe { TokenSupply::start(source, client.native()) });
        Ok(Self { client: Some(client), tokens })
    }
}

impl<T> Deref for Client<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.client.as_ref().expect("only `drop` takes it")
    }
}

impl<T> Drop for Client<T> {
    fn drop(&mut self) {
        self.tokens = None;
        tokio::task::block_in_place(|| self.client = None);
    }
}

/// Remembers a client's last connection error. When a connection fails, a request merely times out, and librdkafka
/// reports the cause separately, to this context.
pub struct KafkaErrorContext {
    servers: String,
    last: Mutex<Option<(Code, String)>>,
}

impl ClientContext for KafkaErrorContext {
    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(code) = error.rdkafka_error_code().filter(|code| *code != Code::AllBrokersDown) {
            *self.last.lock() = Some((code, printable(reason)));
        }
    }
}

impl ConsumerContext for KafkaErrorContext {}

impl KafkaErrorContext {
    pub fn new(servers: &List) -> Self {
        Self { servers: servers.items().join(","), last: Mutex::default() }
    }

    /// Clears the last error. Callers do so after a success, when that error can no longer explain a failure.
    pub fn forget(&self) {
        self.last.lock().take();
    }

    pub fn explain(&self, code: Option<Code>, topic: &str) -> Error {
        let servers = &self.servers;
        let code = code.unwrap_or(Code::Fail);
        let last = self.last.lock().clone();
        // A producer that is denied its id only times out, and the denial is reported beside that.
        let denials = [
            Code::ClusterAuthorizationFailed,
            Code::TransactionalIdAuthorizationFailed,
            Code::GroupAuthorizationFailed,
        ];
        let is_named = |denial: &Code| {
            last.as_ref().is_some_and(|(last, reason)| {
                last == denial
                    || denial
                        .to_string()
                        .split_once('(')
                        .is_some_and(|(_, words)| reason.contains(words.trim_end_matches(')')))
            })
        };
        match (denials.into_iter().find(is_named).unwrap_or(code), last) {
            (Code::UnknownTopicOrPartition | Code::UnknownTopic, _) => {
                Error::missing(format!("Kafka at {servers} has no topic `{topic}`; create it, or correct the name"))
            }
            (Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed, _) => {
                Error::fatal(format!("Kafka at {servers} denies access to `{topic}`; check its ACLs and `options`"))
            }
            (Code::TransactionalIdAuthorizationFailed | Code::GroupAuthorizationFailed, _) => Error::fatal(format!(
                "Kafka at {servers} denies access to the transactional id or the group that `exactly_once` needs for `{topic}`; allow those that start with `alluvium-`"
            )),
            // librdkafka also calls it an authentication error when the connection breaks during the handshake.
            (_, Some((Code::Authentication, reason)))
                if !reason.contains("handshake failed: Local:") && !reason.contains(token::UNAVAILABLE) =>
            {
                Error::fatal(format!("Kafka at {servers} refuses the credentials in `options`: {reason}"))
            }
            (_, Some((_, reason))) => Error::transient(format!("cannot reach Kafka at {servers}: {reason}")),
            (Code::BrokerTransportFailure | Code::AllBrokersDown, None) => {
                Error::transient(format!("cannot reach Kafka at {servers}"))
            }
            (code, None) => Error::transient(format!("Kafka at {servers}, topic `{topic}`: {code}")),
        }
    }
}
