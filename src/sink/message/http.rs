//! The `http` sink: POSTs of JSON Lines.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use url::Url;
use xxhash_rust::xxh3::Xxh3;

use super::{Answer, Message, MessageClient};
use crate::definition::HttpSink;
use crate::error::{Error, Result, excerpt};

const ANSWER_TIME: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub struct Http {
    client: reqwest::Client,
    url: Url,
    /// The only part of the URL that an error message may show.
    origin: String,
    quarantine_on: Vec<u16>,
}

impl Http {
    pub fn new(options: &HttpSink) -> Result<Self> {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"))]);
        for (name, value) in &options.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let wrong = || Error::invalid(format!("`{}` or its value cannot be a header", excerpt(name))).at("headers");
            let (name, value) = header.ok_or_else(wrong)?;
            headers.insert(name, value);
        }
        // Redirects are not followed, because they could send the rows and the headers to any host.
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).default_headers(headers);
        let client = client.user_agent(concat!("alluvium/", env!("CARGO_PKG_VERSION"))).timeout(ANSWER_TIME).build();
        Ok(Self {
            client: client.map_err(Error::fatal)?,
            url: options.parsed_url()?,
            origin: options.origin(),
            quarantine_on: options.quarantine_on.clone(),
        })
    }
}

impl MessageClient for Http {
    fn send(&self, messages: &[&Message], abandon: &CancellationToken) -> Result<Answer> {
        let mut body = String::new();
        let mut ids = Xxh3::new();
        for message in messages {
            body.extend([&message.value, "\n"]);
            ids.update(message.id.as_bytes());
        }
        let request = self.client.post(self.url.clone()).header("Idempotency-Key", format!("{:032x}", ids.digest128()));
        let sent = Handle::current().block_on(abandon.run_until_cancelled(async { request.body(body).send().await }));
        let reply = match sent.ok_or_else(Error::abandoned)?.map_err(reqwest::Error::without_url) {
            Ok(reply) => reply,
            Err(error) => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                return Ok(Answer::Later(Error::transient(format!("cannot reach {}: {cause}", self.origin)), None));
            }
        };
        let answered = format!("{} answered {}", self.origin, reply.status());
        match reply.status().as_u16() {
            200..300 => Ok(Answer::Taken),
            status if status == 413 || self.quarantine_on.contains(&status) => {
                Ok(Answer::Refused((0..messages.len()).collect()))
            }
            // 409 is how a server says that it is still at work on the same key.
            408 | 409 | 425 | 429 | 500.. => {
                Ok(Answer::Later(Error::transient(answered), retry_after(reply.headers())))
            }
            _ => Err(Error::fatal(format!(
                "{answered}; check the sink's `url` and `headers`, or if a row is to blame, set `quarantine_on`. \
                 The rows wait in the checkpoint"
            ))),
        }
    }
}

/// Parses `Retry-After`, which holds either a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until = || {
        Some(
            (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now())
                .to_std()
                .unwrap_or_default(),
        )
    };
    text.parse().ok().map(Duration::from_secs).or_else(until).map(|wait| wait.min(MAX_RETRY_AFTER))
}
