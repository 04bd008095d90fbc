//! The daemon's HTTP API: its router, the middleware that all routes share, and the routes for health and metrics.

mod console;
mod definition;
mod files;
mod guard;
mod jobs;
mod openapi;
mod problem;
mod query;
mod repair;
mod streams;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::problem::Problem;
use crate::definition::MAX_DEFINITION_BYTES;
use crate::error::Error;
use crate::settings::Settings;
use crate::supervisor::{Slot, Supervisor};

const HEAVY_REQUESTS_AT_ONCE: usize = 2;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

type Reply<T> = Result<T, Problem>;

struct Api {
    supervisor: Arc<Supervisor>,
    settings: Settings,
    /// Limits how many queries, dry runs, audits and replays run at once.
    heavy_requests: Arc<Semaphore>,
    /// The OpenAPI document, which is built once at the start.
    description: serde_json::Value,
}

pub fn router(supervisor: Arc<Supervisor>, settings: Settings) -> Router {
    let (router, routes) = OpenApiRouter::with_openapi(openapi::Base::openapi())
        .routes(routes!(streams::list_streams))
        .routes(routes!(streams::put_stream, streams::get_stream, streams::delete_stream))
        .routes(routes!(streams::start_stream))
        .routes(routes!(streams::stop_stream))
        .routes(routes!(streams::get_progress))
        .routes(routes!(streams::check_definition))
        .routes(routes!(files::list_files))
        .routes(routes!(files::retry_files))
        .routes(routes!(query::query_stream))
        .routes(routes!(repair::verify_stream))
        .routes(routes!(repair::replay_stream))
        .routes(routes!(repair::rebuild_stream))
        .routes(routes!(repair::unload_files))
        .routes(routes!(jobs::list_jobs))
        .routes(routes!(jobs::get_job, jobs::cancel_job))
        .routes(routes!(metrics))
        .routes(routes!(livez))
        .routes(routes!(readyz))
        .routes(routes!(description))
        .split_for_parts();
    let router = router.route("/", get(console::page)).route("/console/{file}", get(console::file));
    let api = Arc::new(Api {
        supervisor,
        settings,
        heavy_requests: Arc::new(Semaphore::new(HEAVY_REQUESTS_AT_ONCE)),
        description: openapi::document(&routes),
    });
    let layers = ServiceBuilder::new()
        .layer(middleware::from_fn_with_state(Arc::clone(&api), measure))
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
        .layer(middleware::map_response(problem::convert_error_response))
        .layer(middleware::from_fn_with_state(Arc::clone(&api), guard::guard))
        .layer(middleware::from_fn_with_state(Arc::clone(&api), sync_with_catalog))
        .layer(DefaultBodyLimit::max(MAX_DEFINITION_BYTES));
    router.layer(CatchPanicLayer::new()).layer(RequestBodyTimeoutLayer::new(BODY_TIMEOUT)).layer(layers).with_state(api)
}

impl Api {
    fn slot(&self, name: &str) -> Reply<Arc<Slot>> {
        self.supervisor.slot(name).ok_or_else(|| Problem::no_stream(name))
    }

    /// Waits for a permit to run a query, a dry run, an audit or a replay. After `query_timeout` it answers 429.
    async fn heavy_request_permit(&self) -> Reply<OwnedSemaphorePermit> {
        let permit =
            tokio::time::timeout(self.settings.query_timeout.0, Arc::clone(&self.heavy_requests).acquire_owned()).await;
        permit
            .ok()
            .and_then(Result::ok)
            .ok_or_else(|| Problem::new(StatusCode::TOO_MANY_REQUESTS, "other queries are running; try again"))
    }
}

/// Parses a JSON body. An array is refused, because serde would accept it as a struct's fields in order.
fn json_in<T: serde::de::DeserializeOwned>(body: &[u8]) -> Reply<T> {
    let json: serde_json::Value = serde_json::from_slice(body)
        .map_err(|cause| Problem::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {cause}")))?;
    if json.is_array() {
        return Err(Error::invalid("the body must be an object").into());
    }
    serde_path_to_error::deserialize(json).map_err(|cause| match cause.path().to_string() {
        path if path == "." => Error::invalid(cause.inner()).into(),
        path => Error::invalid(cause.inner()).at(path).into(),
    })
}

/// Reads the shared catalog before a request about streams, so that the answer shows changes made on other replicas.
async fn sync_with_catalog(State(api): State<Arc<Api>>, request: Request, next: Next) -> Reply<Response> {
    if request.uri().path().starts_with("/v1/") {
        api.supervisor.mirror().await?;
    }
    Ok(next.run(request).await)
}

/// Records a request in the metrics. It uses the route's pattern and a fixed list of methods, so that a client cannot
/// create new series.
async fn measure(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("none", MatchedPath::as_str).to_owned();
    let method =
        ["GET", "PUT", "POST", "DELETE", "HEAD"].into_iter().find(|known| request.method() == known).unwrap_or("other");
    let started = Instant::now();
    let response = next.run(request).await;
    api.supervisor.metrics.answered(method, &route, response.status().as_str(), started.elapsed().as_secs_f64());
    response
}

/// Get the Prometheus metrics.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The text format", body = String, content_type = "text/plain")))]
async fn metrics(State(api): State<Arc<Api>>) -> Reply<impl IntoResponse> {
    api.supervisor.slots().iter().for_each(|slot| slot.update_timed_metrics());
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], api.supervisor.metrics.render()?))
}

/// Ask whether the daemon is alive.
#[utoipa::path(get, path = "/livez", responses((status = 200, description = "It is", body = String, content_type = "text/plain")))]
async fn livez() -> &'static str {
    "ok\n"
}

/// Ask whether the daemon takes requests. A failed stream makes no difference.
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "It does", body = String, content_type = "text/plain")))]
async fn readyz(State(api): State<Arc<Api>>) -> Reply<&'static str> {
    if api.supervisor.shutdown.is_cancelled() {
        Err(Error::transient("the daemon is shutting down").into())
    } else if api.supervisor.metrics.catalog_up.get() == 0 {
        Err(Error::transient("the catalog is unavailable").into())
    } else {
        Ok("ok\n")
    }
}

/// Get this description.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn description(State(api): State<Arc<Api>>) -> Json<serde_json::Value> {
    Json(api.description.clone())
}
