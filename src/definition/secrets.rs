//! The parts of a definition that may be secret: the credentials of Kafka clients, of a registry and of HTTP sinks.

use super::{ClientOptions, Definition, Format, HttpSink, List, Sink, Source};
use crate::error::{Error, Result};
use crate::http::parse_url;

const HIDDEN: &str = "_redacted_";

pub(super) struct Secret<'a> {
    pub field: String,
    pub value: &'a mut String,
    /// What stands for the value wherever the definition is shown.
    pub shown: String,
    /// Who gets the secret, and as what. A stored secret is never sent anywhere else.
    recipient: String,
    /// The position of the sink that has the secret, unless the source or the format has it.
    sink: Option<usize>,
}

impl<'a> Secret<'a> {
    fn new(parent: &str, name: &str, value: &'a mut String, address: &str) -> Self {
        Self {
            field: format!("{parent}.{name}"),
            value,
            shown: HIDDEN.to_owned(),
            recipient: format!("{address} {name}"),
            sink: None,
        }
    }
}

impl Definition {
    /// Returns a copy with its secrets hidden, which is the form that API replies and checkpoints hold.
    pub fn redacted(&self) -> Self {
        let mut definition = self.clone();
        definition.secrets_mut().into_iter().for_each(|secret| *secret.value = secret.shown);
        definition
    }

    /// Puts the secrets of `stored` where this definition has them hidden, so that they need not be typed again.
    pub fn restore_secrets(&mut self, mut stored: Self) {
        let sinks = self.redacted().sinks;
        let stored_sinks = stored.redacted().sinks;
        let has_changed = |position: usize| sinks.get(position) != stored_sinks.get(position);
        let known = stored.secrets_mut();
        let given = self.secrets_mut();
        let given_fields = Vec::from_iter(given.iter().map(|secret| (secret.recipient.clone(), secret.field.clone())));
        for secret in given.into_iter().filter(|secret| secret.value.trim() == secret.shown) {
            let candidates = Vec::from_iter(known.iter().filter(|known| known.recipient == secret.recipient));
            let is_unambiguous = candidates.windows(2).all(|pair| pair[0].value == pair[1].value);
            // Sinks have no names, so only its position says which of several secrets is a sink's own. That fails once
            // a sink has come or gone, or once two have changed, since they may have changed places.
            let fields = given_fields.iter().filter(|(to, _)| *to == secret.recipient).map(|(_, field)| field);
            let changed = candidates.iter().filter_map(|known| known.sink).filter(|&at| has_changed(at));
            let keeps_positions = fields.eq(candidates.iter().map(|known| &known.field)) && changed.count() <= 1;
            if let Some(found) =
                candidates.iter().find(|known| is_unambiguous || (keeps_positions && known.field == secret.field))
            {
                secret.value.clone_from(found.value);
            }
        }
    }

    /// Refuses a definition that still has hidden values, which would otherwise be taken for the secrets.
    pub(super) fn refuse_redacted(&self) -> Result<()> {
        match self.clone().secrets_mut().into_iter().find(|secret| secret.value.contains(HIDDEN)) {
            Some(secret) => {
                Err(Error::invalid(format!("`{HIDDEN}` stands for a secret that is never shown; put the secret back"))
                    .at(secret.field))
            }
            None => Ok(()),
        }
    }

    pub(super) fn secrets_mut(&mut self) -> Vec<Secret<'_>> {
        let mut secrets = Vec::new();
        if let Source::Kafka(kafka) = &mut self.source {
            secrets.extend(of_kafka("source.kafka", &kafka.bootstrap_servers, &mut kafka.options));
        }
        if let Format::Avro(avro) = &mut self.format {
            let url = avro.registry.as_deref().and_then(|url| parse_url(url).ok());
            let origin = url.as_ref().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
            for (name, value) in [("username", &mut avro.username), ("password", &mut avro.password)] {
                secrets.extend(value.as_mut().map(|value| Secret::new("format.avro", name, value, &origin)));
            }
            if let Some(value) = avro.registry.as_mut().filter(|url| url.contains('@')) {
                let shown = url
                    .map_or(HIDDEN.to_owned(), |url| origin.replacen("://", &format!("://{HIDDEN}@"), 1) + url.path());
                secrets.push(Secret { shown: shown.clone(), ..Secret::new("format.avro", "registry", value, &shown) });
            }
        }
        for (position, sink) in self.sinks.iter_mut().enumerate() {
            let field = sink.field(position);
            let of_sink = match sink {
                Sink::Kafka(kafka) => of_kafka(&field, &kafka.bootstrap_servers, &mut kafka.options),
                Sink::Http(http) => of_http(&field, http),
                _ => continue,
            };
            secrets.extend(of_sink.into_iter().map(|secret| Secret { sink: Some(position), ..secret }));
        }
        secrets
    }
}

fn of_http<'a>(field: &str, http: &'a mut HttpSink) -> Vec<Secret<'a>> {
    let origin = http.origin();
    let mut secrets = Vec::new();
    // The URL's path is hidden too, because a webhook's path often serves as its password.
    if !http.parsed_url().is_ok_and(|url| url.as_str() == format!("{origin}/")) {
        let url = Secret::new(field, "url", &mut http.url, &origin);
        secrets.push(Secret { shown: format!("{origin}/{HIDDEN}"), ..url });
    }
    let headers = http.headers.iter_mut();
    secrets.extend(headers.map(|(name, value)| Secret::new(field, &format!("headers.{name}"), value, &origin)));
    secrets
}

fn of_kafka<'a>(field: &str, servers: &List, options: &'a mut ClientOptions) -> Vec<Secret<'a>> {
    const WORDS: [&str; 7] = ["password", "passphrase", "secret", "key.pem", ".config", "username", "extensions"];
    let mut address = servers.items();
    address.sort_unstable();
    address.extend(options.token_url().map(String::as_str));
    let address = address.join(",");
    let secret = options.0.iter_mut().filter(|(name, _)| WORDS.iter().any(|word| name.contains(word)));
    secret.map(|(name, value)| Secret::new(field, &format!("options.{name}"), value, &address)).collect()
}
