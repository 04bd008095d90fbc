//! Amazon Web Services: where credentials come from, and how requests are signed.

mod service;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableRequest, SigningInstructions, SigningSettings};

pub use self::service::JsonService;
use crate::error::{Error, Result, printable};
use crate::settings::StorageProfile;

/// Every error about missing credentials starts with this, so that it can be told inside another library's error.
pub const NO_CREDENTIALS: &str = "no credentials for AWS: ";
const DEFAULT_REGION: &str = "us-east-1";
/// Credentials are fetched again this long before they expire. Those that never do are read again this often, since their
/// file may change.
const REFRESH: Duration = Duration::from_secs(300);
/// A provider may keep giving credentials that are about to expire, and is then asked no more often than this.
const MIN_REFRESH: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Account {
    /// This is `None` if nothing names a region.
    pub given_region: Option<String>,
    /// The endpoint for every service, as `AWS_ENDPOINT_URL` or the AWS profile gives it.
    pub endpoint: Option<String>,
    provider: SharedCredentialsProvider,
    cached: tokio::sync::Mutex<Option<(Instant, Credentials)>>,
}

impl Account {
    /// The account that the AWS SDK finds: in the environment, in `~/.aws`, or as the role of a pod or a machine.
    pub fn of_process() -> Arc<Self> {
        static ACCOUNT: OnceLock<Arc<Account>> = OnceLock::new();
        let load = || {
            // The default chain would also ask the instance metadata service, which takes seconds where there is none.
            let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
                .or_else(ProfileFileRegionProvider::new());
            let loading = async {
                let given = region.region().await;
                let region = given.clone().unwrap_or(Region::from_static(DEFAULT_REGION));
                (given, aws_config::defaults(BehaviorVersion::latest()).region(region).load().await)
            };
            // Loading only reads files, and so needs no runtime.
            let (region, config) = futures::executor::block_on(tokio::task::coop::unconstrained(loading));
            Arc::new(Self {
                given_region: region.map(|region| region.to_string()),
                endpoint: config.endpoint_url().map(String::from),
                provider: config.credentials_provider().expect("the default chain is set"),
                cached: Default::default(),
            })
        };
        Arc::clone(ACCOUNT.get_or_init(load))
    }

    /// The account of a storage profile, which takes from the process only what it lacks itself.
    pub fn of(profile: Option<&StorageProfile>) -> Arc<Self> {
        let Some(profile) = profile else { return Self::of_process() };
        let provider = match (&profile.access_key_id, &profile.secret_access_key) {
            (Some(id), Some(secret)) => {
                let token = profile.session_token.as_ref().map(|token| token.reveal().to_owned());
                SharedCredentialsProvider::new(Credentials::new(id.reveal(), secret.reveal(), token, None, "profile"))
            }
            _ => Self::of_process().provider.clone(),
        };
        let given_region = profile.region.clone().or_else(|| Self::of_process().given_region.clone());
        Arc::new(Self { given_region, endpoint: None, provider, cached: Default::default() })
    }

    pub fn region(&self) -> &str {
        self.given_region.as_deref().unwrap_or(DEFAULT_REGION)
    }

    pub async fn credentials(&self) -> Result<Credentials> {
        let mut cached = self.cached.lock().await;
        let lasts =
            |credentials: &Credentials, time| credentials.expiry().is_none_or(|end| end > SystemTime::now() + time);
        if let Some((fetched, credentials)) = &*cached {
            let is_fresh =
                if credentials.expiry().is_some() { lasts(credentials, REFRESH) } else { fetched.elapsed() < REFRESH };
            if is_fresh || (fetched.elapsed() < MIN_REFRESH && lasts(credentials, Duration::ZERO)) {
                return Ok(credentials.clone());
            }
        }
        let credentials = match (self.provider.provide_credentials().await, cached.take()) {
            (Ok(credentials), _) => credentials,
            (Err(_), Some((_, earlier))) if lasts(&earlier, MIN_REFRESH) => earlier,
            (Err(error), _) => return Err(explain(&error)),
        };
        Ok(cached.insert((Instant::now(), credentials)).1.clone())
    }

    /// Returns the headers or the query parameters that sign a request.
    pub async fn sign(
        &self,
        request: SignableRequest<'_>,
        service: &str,
        region: &str,
        settings: SigningSettings,
    ) -> Result<SigningInstructions> {
        let identity = self.credentials().await?.into();
        let params = aws_sigv4::sign::v4::SigningParams::builder().identity(&identity).name(service).region(region);
        let params = params.time(SystemTime::now()).settings(settings).build().map_err(Error::fatal)?;
        Ok(aws_sigv4::http_request::sign(request, &params.into()).map_err(Error::fatal)?.into_parts().0)
    }
}

pub fn is_metadata_disabled() -> bool {
    std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Finds the region in the name of one of Amazon's hosts, such as `sqs.eu-west-1.amazonaws.com`.
pub fn region_in(host: &str) -> Option<&str> {
    let (before, _) = host.split_once(".amazonaws.com").or_else(|| host.split_once(".api.aws"))?;
    before.rsplit('.').find(|part| part.matches('-').count() >= 2 && part.ends_with(|last: char| last.is_ascii_digit()))
}

fn explain(error: &CredentialsError) -> Error {
    if let CredentialsError::CredentialsNotLoaded(_) = error {
        return Error::transient(format!(
            "{NO_CREDENTIALS}set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role"
        ));
    }
    let causes = std::iter::successors(std::error::Error::source(error), |error| error.source());
    let mut causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    // The SDK tells only its first caller what is wrong with a profile.
    static FAULT_IN_PROFILE: OnceLock<String> = OnceLock::new();
    if causes.contains("already taken") {
        let profile = std::env::var("AWS_PROFILE").unwrap_or_else(|_| "default".to_owned());
        let missing = || format!("the AWS profile `{profile}`, or its source_profile, is not in ~/.aws");
        causes = FAULT_IN_PROFILE.get().cloned().unwrap_or_else(missing);
    } else if let CredentialsError::InvalidConfiguration(_) = error {
        FAULT_IN_PROFILE.get_or_init(|| causes.clone());
    }
    Error::transient(format!("{NO_CREDENTIALS}{}; check the AWS profile, or run `aws sso login`", printable(&causes)))
}

#[test]
fn a_hosts_name_gives_its_region() {
    assert_eq!(region_in("sqs.eu-west-1.amazonaws.com"), Some("eu-west-1"));
    assert_eq!(region_in("b-1.my-app-2.abc.c2.kafka.cn-north-1.amazonaws.com.cn:9098"), Some("cn-north-1"));
    assert_eq!(region_in("my-own-broker-1:9092"), None);
}
