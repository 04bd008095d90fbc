//! Hides the parts of a definition that may be secret: the credentials of Kafka clients and of HTTP sinks.

use super::{Definition, Sink, Source};
use crate::error::{Error, Result};

const HIDDEN: &str = "_redacted_";

impl Definition {
    /// Returns a copy with its secrets hidden, which is the form that API replies and checkpoints hold.
    pub fn redacted(&self) -> Self {
        let mut definition = self.clone();
        definition.secrets_mut().into_iter().for_each(|secret| HIDDEN.clone_into(secret));
        for sink in &mut definition.sinks {
            if let Sink::Http(http) = sink {
                // The URL's path is hidden too, because a webhook's path often serves as its password.
                let is_bare = http.parsed_url().is_ok_and(|url| url.as_str() == format!("{}/", http.origin()));
                if !is_bare {
                    http.url = format!("{}/{HIDDEN}", http.origin());
                }
            }
        }
        definition
    }

    /// Refuses a definition that still has hidden values. Otherwise, fetching a definition and sending it back would
    /// overwrite its secrets with the placeholder.
    pub(super) fn refuse_redacted(&self) -> Result<()> {
        let has_hidden_url = |sink: &Sink| matches!(sink, Sink::Http(http) if http.url.ends_with(HIDDEN));
        if self.sinks.iter().any(has_hidden_url) || self.clone().secrets_mut().iter().any(|secret| *secret == HIDDEN) {
            return Err(Error::invalid(format!(
                "`{HIDDEN}` stands for a secret that is never shown; put the secret back"
            )));
        }
        Ok(())
    }

    fn secrets_mut(&mut self) -> Vec<&mut String> {
        const WORDS: [&str; 7] = ["password", "passphrase", "secret", "key.pem", ".config", "username", "extensions"];
        let mut secrets = Vec::new();
        let mut clients = Vec::new();
        if let Source::Kafka(kafka) = &mut self.source {
            clients.push(&mut kafka.options);
        }
        for sink in &mut self.sinks {
            match sink {
                Sink::Kafka(kafka) => clients.push(&mut kafka.options),
                Sink::Http(http) => secrets.extend(http.headers.values_mut()),
                _ => {}
            }
        }
        let options = clients.into_iter().flat_map(|options| &mut options.0);
        secrets
            .extend(options.filter(|(name, _)| WORDS.iter().any(|word| name.contains(word))).map(|(_, value)| value));
        secrets
    }
}
