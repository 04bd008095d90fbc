//! The parts of a definition that may be secret: the credentials of Kafka clients, of a registry and of HTTP sinks.

use super::{ClientOptions, Definition, Format, List, Sink, Source};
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
}

impl<'a> Secret<'a> {
    fn new(parent: &str, name: &str, value: &'a mut String, address: &str) -> Self {
        Self {
            field: format!("{parent}.{name}"),
            value,
            shown: HIDDEN.to_owned(),
            recipient: format!("{address} {name}"),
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
        let (sinks, stored_sinks) = (self.redacted().sinks, stored.redacted().sinks);
        let has_moved = |(at, sink): (usize, &Sink)| stored_sinks.get(at) != Some(sink) && stored_sinks.contains(sink);
        let is_reordered = sinks.iter().enumerate().any(has_moved);
        let known = stored.secrets_mut();
        let given = self.secrets_mut();
        let recipients = Vec::from_iter(given.iter().map(|secret| secret.recipient.clone()));
        for secret in given.into_iter().filter(|secret| secret.value.trim() == secret.shown) {
            let candidates = Vec::from_iter(known.iter().filter(|known| known.recipient == secret.recipient));
            let is_unambiguous = candidates.windows(2).all(|pair| pair[0].value == pair[1].value);
            // Once a sink has been added, moved or taken out, a position no longer says which of several secrets is meant.
            let keeps_positions = !is_reordered
                && recipients.iter().filter(|other| **other == secret.recipient).count() == candidates.len();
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
            match sink {
                Sink::Kafka(kafka) => secrets.extend(of_kafka(&field, &kafka.bootstrap_servers, &mut kafka.options)),
                Sink::Http(http) => {
                    let origin = http.origin();
                    // The URL's path is hidden too, because a webhook's path often serves as its password.
                    if !http.parsed_url().is_ok_and(|url| url.as_str() == format!("{origin}/")) {
                        let url = Secret::new(&field, "url", &mut http.url, &origin);
                        secrets.push(Secret { shown: format!("{origin}/{HIDDEN}"), ..url });
                    }
                    let headers = http.headers.iter_mut();
                    secrets.extend(
                        headers.map(|(name, value)| Secret::new(&field, &format!("headers.{name}"), value, &origin)),
                    );
                }
                _ => {}
            }
        }
        secrets
    }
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
