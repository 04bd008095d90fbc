//! The tokens of SASL OAUTHBEARER: from an OAuth server for client credentials, or signed for Amazon MSK's IAM.

use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::bindings as native;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::aws::{Account, region_in};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::http;

/// The client's error says this if a token may be had by trying again.
pub const UNAVAILABLE: &str = "no token for now";
const RETRY: Duration = Duration::from_secs(2);
const MSK_LIFETIME: Duration = Duration::from_secs(900);
/// A token whose server does not say how long it lasts is taken to last this long.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);

pub enum TokenSource {
    ClientCredentials { url: Url, id: String, secret: String, scope: Option<String>, extensions: Vec<String> },
    AwsMskIam { region: String },
}

struct Token {
    value: String,
    lifetime: Duration,
}

impl TokenSource {
    /// Takes the options that describe a source of tokens out of `config`. librdkafka knows OAuth's names, but would need
    /// libcurl to act on them.
    pub fn take_from(config: &mut ClientConfig) -> Result<Option<Self>> {
        let mechanism =
            ["sasl.mechanism", "sasl.mechanisms"].into_iter().find(|name| config.get(name) == Some("AWS_MSK_IAM"));
        if let Some(name) = mechanism {
            let protocol = config.get("security.protocol").unwrap_or("SASL_SSL").to_owned();
            config.set(name, "OAUTHBEARER").set("security.protocol", protocol);
            let region = config.get("bootstrap.servers").and_then(region_in).map(String::from);
            let region = region.or_else(|| Account::of_process().given_region.clone());
            let unknown =
                || Error::invalid("AWS_MSK_IAM signs for a region, and the brokers' names have none; set AWS_REGION");
            return Ok(Some(Self::AwsMskIam { region: region.ok_or_else(unknown)? }));
        }
        let mut take = |option: &str| {
            let name = format!("sasl.oauthbearer.{option}");
            let value = config.get(&name).map(String::from);
            config.remove(&name);
            value.ok_or_else(|| Error::invalid(format!("OAUTHBEARER needs `{name}`")))
        };
        let is_asked_for = take("method").is_ok_and(|method| method.eq_ignore_ascii_case("oidc"));
        let url = match take("token.endpoint.url") {
            Err(_) if !is_asked_for => return Ok(None),
            url => http::parse_url(&url?).map_err(|error| error.at("sasl.oauthbearer.token.endpoint.url"))?,
        };
        let extensions = take("extensions").unwrap_or_default();
        let pairs = extensions.split(',').filter_map(|pair| pair.trim().split_once('='));
        Ok(Some(Self::ClientCredentials {
            url,
            id: take("client.id")?,
            secret: take("client.secret")?,
            scope: take("scope").ok(),
            extensions: pairs.flat_map(|(key, value)| [key.to_owned(), value.to_owned()]).collect(),
        }))
    }

    async fn fetch(&self) -> Result<Token> {
        match self {
            Self::ClientCredentials { url, id, secret, scope, .. } => {
                let form = [("grant_type", Some("client_credentials")), ("scope", scope.as_deref())];
                let request = http::client()?.post(url.clone()).basic_auth(id, Some(secret)).form(&form);
                let answer = http::ask("the token server", request).await?;
                let Some(value) = answer.body["access_token"].as_str() else {
                    let kind = if answer.is_passing_fault() { ErrorKind::Transient } else { ErrorKind::Fatal };
                    let code = excerpt(answer.body["error"].as_str().unwrap_or("no token"));
                    return Err(Error::new(kind, format!("the token server answers {} ({code})", answer.status)));
                };
                let seconds = match &answer.body["expires_in"] {
                    Value::String(text) => text.parse().ok(),
                    number => number.as_u64(),
                };
                Ok(Token {
                    value: value.to_owned(),
                    lifetime: seconds.map_or(DEFAULT_LIFETIME, |seconds| Duration::from_secs(seconds.clamp(1, 86_400))),
                })
            }
            Self::AwsMskIam { region } => {
                let address = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
                let mut settings = SigningSettings::default();
                (settings.signature_location, settings.expires_in) =
                    (SignatureLocation::QueryParams, Some(MSK_LIFETIME));
                let request = SignableRequest::new("GET", &address, std::iter::empty(), SignableBody::empty())
                    .map_err(Error::fatal)?;
                let account = Account::of_process();
                let signature = account.sign(request, "kafka-cluster", region, settings).await?;
                let mut url = Url::parse(&address).map_err(Error::fatal)?;
                url.query_pairs_mut().extend_pairs(signature.params()).append_pair("User-Agent", "alluvium");
                let left =
                    account.credentials().await?.expiry().and_then(|end| end.duration_since(SystemTime::now()).ok());
                Ok(Token {
                    value: BASE64_URL_SAFE_NO_PAD.encode(url.as_str()),
                    lifetime: MSK_LIFETIME.min(left.unwrap_or(MSK_LIFETIME)),
                })
            }
        }
    }

    fn extensions(&self) -> &[String] {
        if let Self::ClientCredentials { extensions, .. } = self { extensions } else { &[] }
    }
}

/// Keeps a client supplied with tokens. librdkafka would ask for them only while the client is polled, and so never
/// during its first request.
pub struct TokenSupply {
    client: Arc<Mutex<Option<Handle>>>,
    _task: AbortOnDropHandle<()>,
}

struct Handle(*mut native::rd_kafka_t);

// SAFETY: librdkafka's clients may be used from any thread.
unsafe impl Send for Handle {}

impl TokenSupply {
    /// # Safety
    /// The supply must be dropped before the client is.
    pub unsafe fn start(source: TokenSource, client: *mut native::rd_kafka_t) -> Self {
        let client = Arc::new(Mutex::new(Some(Handle(client))));
        let shared = Arc::clone(&client);
        let supply = async move {
            loop {
                let token = source.fetch().await;
                let pause = token.as_ref().map_or(RETRY, |token| token.lifetime / 2);
                if let Some(client) = &*shared.lock()
                    && let Err(error) = token.and_then(|token| client.set_token(&token, source.extensions()))
                {
                    client.report(&error);
                }
                tokio::time::sleep(pause).await;
            }
        };
        Self { client, _task: AbortOnDropHandle::new(tokio::spawn(supply)) }
    }
}

impl Drop for TokenSupply {
    fn drop(&mut self) {
        self.client.lock().take();
    }
}

impl Handle {
    fn set_token(&self, token: &Token, extensions: &[String]) -> Result<()> {
        let unusable = || Error::fatal("the token or its extensions hold characters that SASL does not allow");
        let text = |text: &String| CString::new(text.as_str()).map_err(|_| unusable());
        let value = text(&token.value)?;
        let extensions = extensions.iter().map(text).collect::<Result<Vec<_>>>()?;
        let mut pointers = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
        let expiry =
            (SystemTime::now() + token.lifetime).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let mut cause = [0; 256];
        // SAFETY: the client is alive while its handle is held, and librdkafka copies the texts.
        let outcome = unsafe {
            let (extensions, count) = (pointers.as_mut_ptr(), pointers.len());
            let principal = c"alluvium".as_ptr();
            native::rd_kafka_oauthbearer_set_token(
                self.0,
                value.as_ptr(),
                expiry,
                principal,
                extensions,
                count,
                cause.as_mut_ptr(),
                cause.len(),
            )
        };
        match outcome {
            // The client does not use OAUTHBEARER, and so needs no token.
            native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
            | native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__STATE => Ok(()),
            _ => Err(unusable()),
        }
    }

    fn report(&self, error: &Error) {
        let message =
            if error.kind == ErrorKind::Transient { format!("{UNAVAILABLE}: {error}") } else { error.to_string() };
        let message = CString::new(message).unwrap_or_default();
        // SAFETY: the client is alive while its handle is held, and librdkafka copies the text.
        unsafe { native::rd_kafka_oauthbearer_set_token_failure(self.0, message.as_ptr()) };
    }
}
