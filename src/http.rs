//! The HTTP client for registries, catalogs, queues and token servers.

use std::time::Duration;

use crate::error::{Error, Result, printable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A queue holds a request for up to 20 seconds.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The client follows no redirect, which could lead outside `allowed_locations`.
pub fn client() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let builder = builder.user_agent(concat!("alluvium/", env!("CARGO_PKG_VERSION")));
    builder.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build().map_err(Error::fatal)
}

/// A service's answer. A body that is not JSON is null.
pub struct Answer {
    pub status: reqwest::StatusCode,
    pub headers: reqwest::header::HeaderMap,
    pub body: serde_json::Value,
}

impl Answer {
    /// Whether the service may answer otherwise if it is asked again.
    pub fn is_passing_fault(&self) -> bool {
        self.status.is_server_error() || matches!(self.status.as_u16(), 408 | 429)
    }
}

/// Sends a request to the service that is described. An error never shows the URL, which may hold a secret.
pub async fn ask(service: &str, request: reqwest::RequestBuilder) -> Result<Answer> {
    let exchange = async {
        let response = request.send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Answer { status, headers, body: serde_json::from_slice(&response.bytes().await?).unwrap_or_default() })
    };
    exchange.await.map_err(|error: reqwest::Error| {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Error::transient(format!("cannot reach {service}: {}", printable(&causes.last().unwrap_or(&error).to_string())))
    })
}

pub fn parse_url(text: &str) -> Result<url::Url> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| Error::invalid("write it like https://host/path"))
}

/// Appends segments to a URL's path. Each stays one segment, whatever it holds.
pub fn below<'a>(base: &url::Url, segments: impl IntoIterator<Item = &'a str>) -> url::Url {
    let mut url = base.clone();
    url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
    url
}
