//! Counts the requests to buckets, since users pay for them.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;
use prometheus::{IntCounterVec, Opts};

pub static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let options = Opts::new("alluvium_storage_requests_total", "HTTP requests to buckets.");
    let counters = IntCounterVec::new(options, &["method"]).expect("the names are valid");
    ["GET", "HEAD", "PUT", "POST", "DELETE"].iter().for_each(|method| counters.with_label_values(&[method]).reset());
    counters
});

/// A connector whose HTTP clients count their requests. It remembers the last client that it made.
#[derive(Clone, Debug, Default)]
pub struct Metered(Arc<Mutex<Option<HttpClient>>>);

impl Metered {
    /// Returns the client that the store itself uses. That is the last one, because object_store first makes the
    /// clients that fetch credentials.
    pub fn last_client(&self) -> Option<HttpClient> {
        self.0.lock().clone()
    }
}

impl HttpConnector for Metered {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = HttpClient::new(Counting(ReqwestConnector::default().connect(options)?));
        Ok(self.0.lock().insert(client).clone())
    }
}

#[derive(Debug)]
struct Counting(HttpClient);

#[async_trait]
impl HttpService for Counting {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        REQUESTS.with_label_values(&[request.method().as_str()]).inc();
        self.0.execute(request).await
    }
}
