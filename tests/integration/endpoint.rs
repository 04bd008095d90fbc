//! An HTTP server on loopback that keeps what is posted to it, and answers as a test says.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;

pub struct Endpoint {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Clone)]
pub struct Post {
    pub at: Instant,
    pub headers: HeaderMap,
    pub body: String,
    pub status: u16,
}

impl Endpoint {
    /// Starts the server. `answer` chooses each status from the number of earlier posts and the body. Every response
    /// has the header `Retry-After: 1`.
    pub fn new(answer: fn(usize, &str) -> u16) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let posts = Arc::<Mutex<Vec<Post>>>::default();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/rows", listener.local_addr().unwrap());
        let kept = Arc::clone(&posts);
        let take = move |headers: HeaderMap, body: String| async move {
            let mut kept = kept.lock().unwrap();
            let status = answer(kept.len(), &body);
            kept.push(Post { at: Instant::now(), headers, body, status });
            (StatusCode::from_u16(status).unwrap(), [("retry-after", "1")])
        };
        runtime
            .spawn(axum::serve(listener, axum::Router::new().route("/rows", axum::routing::post(take))).into_future());
        Self { url, posts, _runtime: runtime }
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// Returns the `id` of each row that the server accepted, in order.
    pub fn ids(&self) -> Value {
        let bodies: String = self.posts().into_iter().filter(|post| post.status == 200).map(|post| post.body).collect();
        bodies.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].take()).collect()
    }
}
