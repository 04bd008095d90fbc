//! Fetches writer schemas from a Confluent Schema Registry, by their ids.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use url::Url;

use crate::definition::AvroOptions;
use crate::error::{Error, Result, excerpt};
use crate::http;

/// The `error_code` of a schema that does not exist. Any other 404 means that the URL is not a registry's.
const SCHEMA_NOT_FOUND: u64 = 40403;
/// An id without a usable schema is asked for again after this long, since it may have been imported meanwhile.
const REFUSAL_KEPT: Duration = Duration::from_secs(60);
/// Bytes that only look like the framing have ids of all kinds.
const MAX_CACHED: usize = 10_000;

/// A schema as JSON, or why messages with its id cannot be read.
pub type WriterSchema = Result<Arc<str>, String>;

pub struct Registry {
    /// The URL may hold credentials.
    url: Url,
    credentials: Option<(String, Option<String>)>,
    client: reqwest::Client,
    cache: Mutex<HashMap<u32, (Instant, WriterSchema)>>,
}

impl Registry {
    pub fn new(options: &AvroOptions) -> Result<Self> {
        let url = options
            .registry
            .as_deref()
            .ok_or_else(|| Error::invalid("Avro in Kafka needs the URL of its `registry`"))?;
        if options.password.is_some() && options.username.is_none() {
            return Err(Error::invalid("needs `username`").at("password"));
        }
        Ok(Self {
            url: http::parse_url(url).map_err(|error| error.at("registry"))?,
            credentials: options.username.clone().map(|username| (username, options.password.clone())),
            client: http::client()?,
            cache: Mutex::default(),
        })
    }

    /// This function blocks. The outer error is a fault of the registry, and not of a message.
    pub fn schema(&self, id: u32) -> Result<WriterSchema> {
        // The lock is held during the request, so that workers do not all ask for the same id.
        let mut cache = self.cache.lock();
        if let Some((_, schema)) = cache.get(&id).filter(|(at, schema)| schema.is_ok() || at.elapsed() < REFUSAL_KEPT) {
            return Ok(schema.clone());
        }
        let schema = Handle::current().block_on(self.fetch(id))?;
        if cache.len() == MAX_CACHED {
            cache.clear();
        }
        cache.insert(id, (Instant::now(), schema.clone()));
        Ok(schema)
    }

    async fn fetch(&self, id: u32) -> Result<WriterSchema> {
        let registry = format!("the registry at {}", self.url.origin().ascii_serialization());
        let mut request = self.client.get(http::below(&self.url, ["schemas", "ids", &id.to_string()]));
        if let Some((username, password)) = &self.credentials {
            request = request.basic_auth(username, password.as_ref());
        }
        let answer = http::ask(&registry, request).await?;
        let (status, body) = (answer.status, &answer.body);
        match body["schema"].as_str() {
            Some(_) if let Some(kind) = body["schemaType"].as_str().filter(|kind| *kind != "AVRO") => {
                Ok(Err(format!("its schema, with id {id}, is {} and not Avro", excerpt(kind))))
            }
            Some(_) if body["references"].get(0).is_some() => {
                Ok(Err(format!("its schema, with id {id}, has references to other schemas, which are not supported")))
            }
            Some(schema) => Ok(Ok(schema.into())),
            None if body["error_code"] == SCHEMA_NOT_FOUND || id > i32::MAX as u32 => {
                Ok(Err(format!("the registry has no schema with id {id}")))
            }
            None if answer.is_passing_fault() => Err(Error::transient(format!("{registry} answers {status}"))),
            None if matches!(status.as_u16(), 401 | 403) => {
                Err(Error::fatal(format!("{registry} answers {status}; check `username` and `password`"))
                    .at("format.avro"))
            }
            None => Err(Error::fatal(format!("{registry} answers {status}, and gives no schema; check the URL"))
                .at("format.avro.registry")),
        }
    }
}
