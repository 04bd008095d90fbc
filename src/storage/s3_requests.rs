//! The conditional delete of S3, which object_store does not offer.

use std::time::Duration;

use axum::http::{Method, Request};
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpClient, HttpRequestBody};
use object_store::path::Path;
use object_store::signer::Signer;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub struct S3Requests {
    store: AmazonS3,
    client: HttpClient,
    region: String,
    requester_pays: bool,
}

impl S3Requests {
    pub fn new(store: AmazonS3, client: HttpClient, region: Option<String>, requester_pays: bool) -> Self {
        Self { store, client, requester_pays, region: region.unwrap_or_else(|| "us-east-1".to_owned()) }
    }

    /// Deletes an object if it has this ETag. Returns whether it was deleted, or `None` if the store does not support
    /// the condition.
    pub async fn delete_if_match(&self, path: &Path, e_tag: &str) -> Result<Option<bool>, Failure> {
        // Only the store knows the object's URL, and it reveals it only by signing one.
        let mut url = self.store.signed_url(Method::DELETE, path, Duration::from_secs(1)).await?;
        url.set_query(None);
        let mut request = Request::delete(url.as_str()).header("if-match", e_tag).body(HttpRequestBody::empty())?;
        let credential = self.store.credentials().get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region)
            .with_request_payer(self.requester_pays)
            .authorize(&mut request, None);
        match self.client.execute(request).await?.status().as_u16() {
            200 | 204 => Ok(Some(true)),
            404 | 409 | 412 => Ok(Some(false)),
            400 | 501 => Ok(None),
            // `StoreFailure::classify` reads the status from this wording, which is also object_store's.
            status => Err(format!("status code: {status}").into()),
        }
    }
}
