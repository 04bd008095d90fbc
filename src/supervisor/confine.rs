//! Restricts a definition that came over HTTP to the daemon's `allowed_locations`.

use std::sync::Arc;

use super::Supervisor;
use crate::definition::Definition;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::pipeline::Context;
use crate::sink::default_checkpoint;
use crate::source::split_pattern;
use crate::storage::Location;

impl Supervisor {
    /// Checks that a definition names only allowed locations, and returns a context that carries the allowlist.
    pub fn confine(&self, definition: &Definition) -> Result<Context> {
        for (field, path) in definition.clone().locations_mut() {
            let location = if field == "source.files.path" {
                split_pattern(path).map(|(folder, _)| folder)
            } else {
                Location::parse(path)
            };
            let location = location.map_err(|error| error.at(&field))?;
            // The stream also writes to subfolders of what it names, and any of those could be a link to elsewhere.
            let below = match field.as_str() {
                "checkpoint" => {
                    ["log", "snapshots", "ledger", "state", "staged", "quarantine"].map(String::from).to_vec()
                }
                _ if field.starts_with("steps") => vec!["_delta_log".to_owned()],
                _ if field.starts_with("source") || field.contains(".options.") => Vec::new(),
                _ => {
                    vec!["_delta_log".to_owned(), format!("{}/quarantine", default_checkpoint(&definition.stream_id()))]
                }
            };
            let is_permitted = |name: &String| {
                Location::parse(&location.join(name).to_string()).is_ok_and(|inner| self.allowlist.permits(&inner))
            };
            // A file archived into the `--streams` folder would be loaded as a trusted definition at the next start.
            let plants_definitions = field == "source.files.archive_path"
                && self.streams_folder.as_ref().is_some_and(|folder| location.contains(folder));
            if !self.allowlist.permits(&location) || !below.iter().all(is_permitted) || plants_definitions {
                return Err(outside().at(field));
            }
        }
        self.confine_services(definition)?;
        Ok(Context { allowlist: Some(Arc::clone(&self.allowlist)), ..self.context.clone() })
    }

    /// Checks the definition's Kafka brokers, Kafka options and URLs.
    fn confine_services(&self, definition: &Definition) -> Result<()> {
        for (field, brokers, options) in definition.kafka_clients() {
            if !brokers.iter().all(|broker| self.allowlist.permits_broker(broker)) {
                return Err(outside().at("bootstrap_servers").at(field));
            }
            if let Some(name) = options.privileged_option() {
                let message = format!("`{}` is allowed only in the daemon's `--streams` folder", excerpt(name));
                return Err(Error::new(ErrorKind::Forbidden, message).at("options").at(field));
            }
        }
        for (field, url) in definition.service_urls() {
            if !self.allowlist.permits_url(&crate::http::parse_url(url).map_err(|error| error.at(&field))?) {
                return Err(outside().at(field));
            }
        }
        Ok(())
    }
}

fn outside() -> Error {
    Error::new(ErrorKind::Forbidden, "lies outside the daemon's `allowed_locations`")
}
