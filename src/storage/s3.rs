//! Sets up the S3 client, and words its errors for users.

use std::sync::Arc;

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::credentials::SdkCredentials;
use super::failure::StoreFailure;
use super::location::Service;
use super::metered::Metered;
use super::{Connection, Location, RETRY, S3Requests, causes};
use crate::aws::{self, Account};
use crate::error::{Error, Result};
use crate::settings::StorageProfile;

pub fn connect(bucket: &str, profile: Option<&StorageProfile>) -> Result<Connection> {
    let mut builder = match profile {
        Some(profile) => from_profile(profile)?,
        None => from_environment(),
    };
    // AWS's own tools spell this option `requester`.
    let payer = builder.get_config_value(&Key::RequestPayer).unwrap_or_default().to_lowercase();
    let requester_pays = matches!(payer.as_str(), "requester" | "true" | "1" | "on" | "yes" | "y");
    builder = builder.with_request_payer(requester_pays);
    let endpoint = builder.get_config_value(&Key::S3Endpoint).or_else(|| builder.get_config_value(&Key::Endpoint));
    if let Some(endpoint) = endpoint {
        // object_store would panic on an endpoint that is not a URL.
        let url = url::Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::invalid("the S3 endpoint must be a URL such as http://localhost:9000"))?;
        if url.scheme() == "http" {
            builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true");
        }
    }
    let has = |key: Key| builder.get_config_value(&key).is_some();
    let has_credentials = profile.is_none()
        || has(Key::AccessKeyId)
        || has(Key::WebIdentityTokenFile)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri)
        || builder.get_config_value(&Key::SkipSignature).as_deref() == Some("true");
    // object_store ignores this variable, and would ask the instance metadata service regardless.
    if aws::is_metadata_disabled() && !has_credentials {
        return Err(Error::fatal(format!("no credentials for s3://{bucket}; give its storage profile keys")));
    }
    let region = builder.get_config_value(&Key::Region);
    let connector = Metered::default();
    let store = builder.with_bucket_name(bucket).with_retry(RETRY).with_http_connector(connector.clone()).build();
    let store = store.map_err(|error| Error::fatal(format!("cannot set up s3://{bucket}: {error}")))?;
    let requests = connector.last_client().map(|client| S3Requests::new(store.clone(), client, region, requester_pays));
    Ok(Connection { s3: requests.map(Arc::new), ..Connection::with_pages(store) })
}

fn from_environment() -> AmazonS3Builder {
    let account = Account::of_process();
    let mut builder = AmazonS3Builder::from_env().with_region(account.region());
    if let Some(endpoint) = account.endpoint.as_ref().filter(|_| builder.get_config_value(&Key::Endpoint).is_none()) {
        builder = builder.with_endpoint(endpoint);
    }
    builder.with_credentials(Arc::new(SdkCredentials(account)))
}

/// A profile takes nothing from the environment, so the process's keys never go to a profile's endpoint.
fn from_profile(profile: &StorageProfile) -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::new();
    for (key, value) in &profile.options {
        builder = builder.with_config(key.parse().map_err(Error::invalid)?, value.reveal());
    }
    let settings = [
        (Key::Endpoint, profile.endpoint.as_deref()),
        (Key::Region, profile.region.as_deref()),
        (Key::AccessKeyId, profile.access_key_id.as_ref().map(|secret| secret.reveal())),
        (Key::SecretAccessKey, profile.secret_access_key.as_ref().map(|secret| secret.reveal())),
        (Key::Token, profile.session_token.as_ref().map(|secret| secret.reveal())),
    ];
    Ok(settings.into_iter().fold(builder, |builder, (key, value)| match value {
        Some(value) => builder.with_config(key, value),
        None => builder,
    }))
}

pub fn explain(location: &Location, bucket: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let text = error.to_string();
    if let Some((_, cause)) = text.split_once(aws::NO_CREDENTIALS) {
        return Error::transient(format!("no credentials for {location}: {cause}"));
    }
    match StoreFailure::classify(Service::S3, &text) {
        StoreFailure::NoBucket => {
            Error::missing(format!("the bucket s3://{bucket} does not exist; create it, or correct the path"))
        }
        StoreFailure::Denied { answer } => Error::fatal(format!(
            "{location}: access denied ({answer}); check the credentials (AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY, or the storage profile) and their permissions"
        )),
        StoreFailure::BadRequest { answer } => {
            Error::fatal(format!("{location}: S3 refused the request ({answer}); check AWS_REGION and the credentials"))
        }
        StoreFailure::OtherAnswer { answer } => Error::transient(format!("{location}: S3 answered {answer}")),
        StoreFailure::NoCredentials => Error::transient(format!(
            "no credentials for {location}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the machine a role"
        )),
        StoreFailure::WrongRegion => {
            Error::fatal(format!("{location}: the bucket is in another region; set AWS_REGION"))
        }
        StoreFailure::Unreachable => {
            let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
            Error::transient(format!("cannot reach {location}: {cause}; check the endpoint (AWS_ENDPOINT_URL)"))
        }
        StoreFailure::Unknown => Error::fatal(format!("{location}: {text}")),
    }
}
