//! Sets up the clients of Azure Blob Storage and Google Cloud Storage, and words their errors for users.

use object_store::ClientConfigKey;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};

use super::Connection;
use super::failure::StoreFailure;
use super::location::{Bucket, Service};
use super::metered::Metered;
use super::{Location, RETRY, causes};
use crate::error::{Error, Result};
use crate::settings::StorageProfile;

pub fn connect_azure(bucket: &Bucket, profile: Option<&StorageProfile>) -> Result<Connection> {
    let mut builder = if profile.is_some() { MicrosoftAzureBuilder::new() } else { MicrosoftAzureBuilder::from_env() };
    if let Some(endpoint) = profile.and_then(|profile| profile.endpoint.clone()) {
        builder = builder.with_endpoint(endpoint);
    }
    for (key, value) in profile.iter().flat_map(|profile| &profile.options) {
        builder = builder.with_config(key.parse().map_err(Error::invalid)?, value.reveal());
    }
    if let Some(account) = &bucket.account {
        if let Some(other) =
            builder.get_config_value(&AzureConfigKey::AccountName).filter(|other| !other.eq_ignore_ascii_case(account))
        {
            let message = format!(
                "{bucket} is not in the account `{other}`, which the credentials are for; give it a storage profile"
            );
            return Err(Error::invalid(message));
        }
        builder = builder.with_account(account);
    }
    if builder.get_config_value(&AzureConfigKey::Endpoint).is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_config(AzureConfigKey::Client(ClientConfigKey::AllowHttp), "true");
    }
    let store =
        builder.with_container_name(&bucket.name).with_retry(RETRY).with_http_connector(Metered::default()).build();
    Ok(Connection::with_pages(store.map_err(|error| cannot_set_up(bucket, &error))?))
}

pub fn connect_google(bucket: &Bucket, profile: Option<&StorageProfile>) -> Result<Connection> {
    let mut builder =
        if profile.is_some() { GoogleCloudStorageBuilder::new() } else { GoogleCloudStorageBuilder::from_env() };
    if let Some(endpoint) = profile.and_then(|profile| profile.endpoint.as_deref()) {
        let plain = GoogleConfigKey::Client(ClientConfigKey::AllowHttp);
        builder = builder.with_base_url(endpoint).with_config(plain, endpoint.starts_with("http://").to_string());
    }
    for (key, value) in profile.iter().flat_map(|profile| &profile.options) {
        builder = builder.with_config(key.parse().map_err(Error::invalid)?, value.reveal());
    }
    let store =
        builder.with_bucket_name(&bucket.name).with_retry(RETRY).with_http_connector(Metered::default()).build();
    Ok(Connection::with_pages(store.map_err(|error| cannot_set_up(bucket, &error))?))
}

fn cannot_set_up(bucket: &Bucket, error: &object_store::Error) -> Error {
    Error::fatal(format!("cannot set up {bucket}: {error}; check {}", credentials(bucket)))
}

fn credentials(bucket: &Bucket) -> &'static str {
    match bucket.service {
        Service::Azure => "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY, or the storage profile",
        _ => "GOOGLE_APPLICATION_CREDENTIALS, or the storage profile",
    }
}

/// Words a store's error for users. The text of a failed request is not quoted, because its URL may hold a signature.
pub fn explain(location: &Location, bucket: &Bucket, error: &(dyn std::error::Error + 'static)) -> Error {
    let text = error.to_string();
    match StoreFailure::classify(bucket.service, &text) {
        StoreFailure::NoBucket => Error::missing(format!("{bucket} does not exist; create it, or correct the path")),
        StoreFailure::Denied { answer } | StoreFailure::BadRequest { answer } => {
            Error::fatal(format!("{location}: access denied ({answer}); check {}", credentials(bucket)))
        }
        StoreFailure::OtherAnswer { answer } => Error::transient(format!("{location}: the store answered {answer}")),
        StoreFailure::Unreachable | StoreFailure::NoCredentials | StoreFailure::WrongRegion => {
            let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
            Error::transient(format!(
                "cannot reach {location}: {cause}; check the endpoint and {}",
                credentials(bucket)
            ))
        }
        StoreFailure::Unknown => Error::fatal(format!("{location}: {text}")),
    }
}
