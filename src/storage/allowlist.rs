//! The folders, brokers and URLs that a definition from an untrusted sender may name.

use url::Url;

use super::Location;
use crate::error::Result;

#[derive(Clone, Debug, Default)]
pub struct Allowlist {
    folders: Vec<Location>,
    brokers: Vec<String>,
    urls: Vec<Url>,
    /// The daemon's own files, which are refused even inside an allowed folder.
    pub denied: Vec<Location>,
}

impl Allowlist {
    pub fn new(entries: &[String], denied: Vec<Location>) -> Result<Self> {
        let mut list = Self { denied, ..Self::default() };
        for entry in entries {
            let has_port =
                entry.rsplit_once(':').is_some_and(|(host, port)| !host.contains('/') && port.parse::<u16>().is_ok());
            match Url::parse(entry).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
                Some(url) => list.urls.push(url),
                None if has_port || entry.starts_with("kafka://") => {
                    list.brokers.push(entry.trim_start_matches("kafka://").trim_end_matches('/').to_owned());
                }
                None => list.folders.push(Location::parse(entry)?),
            }
        }
        Ok(list)
    }

    pub fn permits(&self, location: &Location) -> bool {
        let is_in = |list: &[Location]| list.iter().any(|listed| listed.contains(location));
        is_in(&self.folders) && !is_in(&self.denied)
    }

    pub fn permits_broker(&self, address: &str) -> bool {
        self.brokers.iter().any(|listed| listed.eq_ignore_ascii_case(address))
    }

    pub fn permits_url(&self, url: &Url) -> bool {
        // A server may decode these sequences into path segments that lead out of the allowed path.
        let has_hidden_steps = ["%2f", "%5c", "..;"].iter().any(|step| url.path().to_lowercase().contains(step));
        let holds = |listed: &Url| {
            listed.origin() == url.origin() && std::path::Path::new(url.path()).starts_with(listed.path())
        };
        !has_hidden_steps && self.urls.iter().any(holds)
    }
}
