//! The routes that create, inspect, start, stop and delete streams, and the one that checks a definition.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::definition::submitted_in;
use super::problem::Problem;
use super::{Api, Reply};
use crate::error::{Error, ErrorKind, Result};
use crate::operation::check::{self, CheckReport};
use crate::supervisor::{Progress, Slot, Status};

#[derive(Serialize, ToSchema)]
pub struct StreamList {
    streams: Vec<Status>,
}

#[derive(Serialize, ToSchema)]
pub struct ProgressList {
    /// The last 100 batches, oldest first.
    progress: Vec<Progress>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PutOptions {
    /// False leaves a new or stopped stream stopped.
    start: Option<bool>,
}

/// List the streams.
#[utoipa::path(get, path = "/v1/streams", responses((status = 200, description = "Every stream, by name", body = StreamList)))]
pub async fn list_streams(State(api): State<Arc<Api>>) -> Reply<Json<StreamList>> {
    let mut jobs = api.supervisor.running_jobs().await?;
    let listed = |slot: &Arc<Slot>| Status { job: jobs.remove(&slot.name), text: None, ..slot.status() };
    Ok(Json(StreamList { streams: api.supervisor.slots().iter().map(listed).collect() }))
}

/// Create or update a stream, and start it.
#[utoipa::path(put, path = "/v1/streams/{name}", params(("name" = String, Path), PutOptions), request_body = Object, responses(
    (status = 200, description = "Updated", body = Status),
    (status = 201, description = "Created", body = Status),
))]
pub async fn put_stream(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    Query(options): Query<PutOptions>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<(StatusCode, Json<Status>)> {
    let (submitted, text) = submitted_in(&api, &headers, body, Some(&name)).await?;
    let supervisor = Arc::clone(&api.supervisor);
    let applied =
        run_to_completion(async move { supervisor.apply(submitted, options.start != Some(false)).await }).await;
    let (is_new, status) = applied.map_err(|error| text.problem(error))?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, with_job(&api, status).await?))
}

/// Get a stream's status.
#[utoipa::path(get, path = "/v1/streams/{name}", params(("name" = String, Path)), responses((status = 200, description = "Its status", body = Status)))]
pub async fn get_stream(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<Json<Status>> {
    with_job(&api, api.slot(&name)?.status()).await
}

/// Stop a stream and forget its definition. Its tables and checkpoint stay.
#[utoipa::path(delete, path = "/v1/streams/{name}", params(("name" = String, Path)), responses((status = 204, description = "Deleted")))]
pub async fn delete_stream(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<StatusCode> {
    let missing = Problem::no_stream(&name);
    let existed = run_to_completion(async move { api.supervisor.delete(&name).await }).await?;
    if existed { Ok(StatusCode::NO_CONTENT) } else { Err(missing) }
}

/// Start a stream, unless it is running.
#[utoipa::path(post, path = "/v1/streams/{name}/start", params(("name" = String, Path)), responses((status = 200, description = "Its status", body = Status)))]
pub async fn start_stream(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<Json<Status>> {
    set_wanted(api, name, true).await
}

/// Stop a stream. The answer comes once the batch in flight has ended.
#[utoipa::path(post, path = "/v1/streams/{name}/stop", params(("name" = String, Path)), responses((status = 200, description = "Its status", body = Status)))]
pub async fn stop_stream(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<Json<Status>> {
    set_wanted(api, name, false).await
}

/// List a stream's recent batches.
#[utoipa::path(get, path = "/v1/streams/{name}/progress", params(("name" = String, Path)), responses((status = 200, description = "Its batches", body = ProgressList)))]
pub async fn get_progress(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<Json<ProgressList>> {
    Ok(Json(ProgressList { progress: api.supervisor.progress(&*api.slot(&name)?).await? }))
}

/// Validate a definition and run a sample through it. Nothing is written.
#[utoipa::path(post, path = "/v1/check", request_body = Object, responses((status = 200, description = "What the sample would become", body = CheckReport)))]
pub async fn check_definition(
    State(api): State<Arc<Api>>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Json<CheckReport>> {
    let (submitted, text) = submitted_in(&api, &headers, body, None).await?;
    let context = api.supervisor.confine(&submitted.definition).map_err(|error| text.problem(error))?;
    let _permit = api.heavy_request_permit().await?;
    let report = check::preview(&submitted.definition, &context).await;
    report.map(Json).map_err(|error| match error.kind {
        // A check changes nothing, so there is nothing that it could conflict with.
        ErrorKind::Conflict | ErrorKind::Missing | ErrorKind::Fatal => {
            text.problem(Error { kind: ErrorKind::Invalid, ..error })
        }
        _ => text.problem(error),
    })
}

async fn set_wanted(api: Arc<Api>, name: String, is_wanted: bool) -> Reply<Json<Status>> {
    let (supervisor, missing) = (Arc::clone(&api.supervisor), Problem::no_stream(&name));
    let status = run_to_completion(async move { supervisor.set_wanted(&name, is_wanted).await }).await?;
    with_job(&api, status.ok_or(missing)?).await
}

async fn with_job(api: &Api, status: Status) -> Reply<Json<Status>> {
    Ok(Json(Status { job: api.supervisor.running_jobs().await?.remove(&status.name), ..status }))
}

/// Runs a change in a task of its own. axum drops a handler when its client disconnects, which would otherwise leave
/// the change half made.
async fn run_to_completion<T: Send + 'static>(change: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(change).await?
}
