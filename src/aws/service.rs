//! Calls a service that speaks AWS's JSON protocol, as Glue and SQS do.

use std::sync::Arc;

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings};
use serde_json::Value;
use url::Url;

use super::{Account, region_in};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::http;

pub struct JsonService {
    pub endpoint: Url,
    protocol: &'static Protocol,
    account: Arc<Account>,
    client: reqwest::Client,
}

struct Protocol {
    title: &'static str,
    signing_name: &'static str,
    target: &'static str,
    content_type: &'static str,
}

const GLUE: Protocol =
    Protocol { title: "Glue", signing_name: "glue", target: "AWSGlue", content_type: "application/x-amz-json-1.1" };
const SQS: Protocol =
    Protocol { title: "SQS", signing_name: "sqs", target: "AmazonSQS", content_type: "application/x-amz-json-1.0" };

impl JsonService {
    pub fn glue(account: Arc<Account>) -> Result<Self> {
        let region = account.region();
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let default = account.endpoint.clone().unwrap_or_else(|| format!("https://glue.{region}.{domain}"));
        Self::new(&GLUE, account, default)
    }

    pub fn sqs(account: Arc<Account>, queue: &Url) -> Result<Self> {
        Self::new(&SQS, account, queue.origin().ascii_serialization())
    }

    fn new(protocol: &'static Protocol, account: Arc<Account>, default: String) -> Result<Self> {
        let variable = format!("AWS_ENDPOINT_URL_{}", protocol.signing_name.to_uppercase());
        let endpoint = std::env::var(&variable).ok().filter(|given| !given.is_empty()).unwrap_or(default);
        let endpoint = http::parse_url(&endpoint).map_err(|error| Error::invalid(format!("{variable}: {error}")))?;
        Ok(Self { endpoint, protocol, account, client: http::client()? })
    }

    /// An error is of kind `Missing` if what the request names does not exist.
    pub async fn call(&self, action: &str, request: &Value) -> Result<Value> {
        let Protocol { title, signing_name, target, content_type } = self.protocol;
        let body = request.to_string();
        let target = format!("{target}.{action}");
        let headers = [("content-type", *content_type), ("x-amz-target", &target)];
        let signable = SignableRequest::new(
            "POST",
            self.endpoint.as_str(),
            headers.into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let region = self.endpoint.host_str().and_then(region_in).unwrap_or(self.account.region());
        let signature = self
            .account
            .sign(signable.map_err(Error::fatal)?, signing_name, region, SigningSettings::default())
            .await?;
        let mut request = self.client.post(self.endpoint.clone()).body(body);
        for (name, value) in headers.into_iter().chain(signature.headers()) {
            request = request.header(name, value);
        }
        let answer = http::ask(title, request).await?;
        if answer.status.is_success() {
            return Ok(answer.body);
        }

        let in_header = answer.headers.get("x-amzn-errortype").and_then(|value| value.to_str().ok());
        let code = answer.body["__type"].as_str().or(in_header).unwrap_or(answer.status.as_str());
        let code = code.split(':').next().and_then(|code| code.rsplit('#').next()).unwrap_or(code);
        let has = |words: &[&str]| words.iter().any(|word| code.contains(word));
        let kind = match () {
            () if has(&["NotFound", "DoesNotExist", "NonExistent"]) => ErrorKind::Missing,
            () if answer.is_passing_fault()
                || has(&["Throttl", "Concurrent", "AlreadyExists", "Timeout", "Expired"]) =>
            {
                ErrorKind::Transient
            }
            () => ErrorKind::Fatal,
        };
        // The message of a wrong signature repeats the request, with its session token.
        let message =
            answer.body["message"].as_str().or(answer.body["Message"].as_str()).filter(|_| !has(&["Signature"]));
        let message = message.map(|message| format!(": {message}")).unwrap_or_default();
        Err(Error::new(kind, printable(&format!("{title} answers {action} with {code}{message}"))))
    }
}
