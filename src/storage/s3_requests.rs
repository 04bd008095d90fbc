//! The requests to S3 for which object_store has no call: listing multipart uploads, and a conditional delete.

use axum::http::{Method, Request};
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpClient, HttpRequestBody};
use object_store::path::Path;
use object_store::signer::Signer;
use serde::Deserialize;
use std::time::Duration;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub struct S3Requests {
    pub store: AmazonS3,
    client: HttpClient,
    region: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    upload: Vec<Upload>,
    #[serde(default)]
    is_truncated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Upload {
    pub key: String,
    pub upload_id: String,
}

impl S3Requests {
    pub fn new(store: AmazonS3, client: HttpClient, region: Option<String>) -> Self {
        Self { store, client, region: region.unwrap_or_else(|| "us-east-1".to_owned()) }
    }

    /// Says whether the object was deleted, or `None` if the store does not offer the condition.
    pub async fn delete_if_match(&self, path: &Path, e_tag: &str) -> Result<Option<bool>, Failure> {
        let mut url = self.store.signed_url(Method::DELETE, path, Duration::from_secs(1)).await?;
        url.set_query(None);
        let mut request = Request::delete(url.as_str()).header("if-match", e_tag).body(HttpRequestBody::empty())?;
        let credential = self.store.credentials().get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region).authorize(&mut request, None);
        match self.client.execute(request).await?.status().as_u16() {
            200 | 204 => Ok(Some(true)),
            404 | 409 | 412 => Ok(Some(false)),
            400 | 501 => Ok(None),
            status => Err(format!("status code: {status}").into()),
        }
    }

    /// Of the whole bucket, since MinIO takes a prefix for an exact name. Keys that may not list them find none.
    pub async fn list_uploads(&self) -> Result<Vec<Upload>, Failure> {
        // Only the store knows its bucket's address, and it tells it by signing one.
        let mut url = self.store.signed_url(Method::GET, &Path::default(), Duration::from_secs(1)).await?;
        let credential = self.store.credentials().get_credential().await?;
        let mut uploads = Vec::<Upload>::new();
        loop {
            url.set_query(Some("uploads="));
            if let Some(last) = uploads.last() {
                url.query_pairs_mut().extend_pairs([("key-marker", &last.key), ("upload-id-marker", &last.upload_id)]);
            }
            let mut request = Request::get(url.as_str()).body(HttpRequestBody::empty())?;
            AwsAuthorizer::new(&credential, "s3", &self.region).authorize(&mut request, None);
            let reply = self.client.execute(request).await?;
            match reply.status().as_u16() {
                200 => {}
                403 | 501 => return Ok(uploads),
                status => return Err(format!("HTTP {status}").into()),
            }
            let page: Listing = quick_xml::de::from_reader(&reply.into_body().bytes().await?[..])?;
            let is_last = !page.is_truncated || page.upload.is_empty();
            uploads.extend(page.upload);
            if is_last {
                return Ok(uploads);
            }
        }
    }
}
