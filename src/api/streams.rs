//! The routes that create, inspect, start, stop and delete streams, and the one that checks a definition.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::problem::Problem;
use super::{Api, Reply};
use crate::definition::{Definition, from_yaml};
use crate::error::{Error, Result};
use crate::operation::check::{self, CheckReport};
use crate::supervisor::{Progress, Status};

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
pub async fn list_streams(State(api): State<Arc<Api>>) -> Json<StreamList> {
    Json(StreamList { streams: api.supervisor.slots().iter().map(|slot| slot.status()).collect() })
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
    let definition = named_definition_in(&headers, body, &name).await?;
    let (is_new, status) =
        run_to_completion(async move { api.supervisor.apply(definition, options.start != Some(false)).await }).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(status)))
}

/// Get a stream's status.
#[utoipa::path(get, path = "/v1/streams/{name}", params(("name" = String, Path)), responses((status = 200, description = "Its status", body = Status)))]
pub async fn get_stream(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<Json<Status>> {
    Ok(Json(api.slot(&name)?.status()))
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
    let definition = definition_in(&headers, body, "check".to_owned()).await?;
    let context = api.supervisor.confine(&definition)?;
    let _permit = api.heavy_request_permit().await?;
    Ok(Json(check::check(&definition, &context).await?))
}

async fn set_wanted(api: Arc<Api>, name: String, is_wanted: bool) -> Reply<Json<Status>> {
    let missing = Problem::no_stream(&name);
    run_to_completion(async move { api.supervisor.set_wanted(&name, is_wanted).await }).await?.map(Json).ok_or(missing)
}

/// Runs a change in a task of its own. axum drops a handler when its client disconnects, which would otherwise leave
/// the change half made.
pub async fn run_to_completion<T: Send + 'static>(
    change: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(change).await?
}

pub async fn named_definition_in(headers: &HeaderMap, body: Bytes, name: &str) -> Reply<Definition> {
    let definition = definition_in(headers, body, name.to_owned()).await?;
    if definition.name != name {
        return Err(Error::invalid("differs from the name in the URL").at("name").into());
    }
    Ok(definition)
}

/// Parses and validates the definition in a request's body. `${VAR}` is not expanded, because a client must not be able
/// to read the daemon's environment.
async fn definition_in(headers: &HeaderMap, body: Bytes, default_name: String) -> Reply<Definition> {
    let is_json = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|value| value.contains("json"));
    let read = move || {
        let malformed = |cause: &dyn std::fmt::Display| {
            Problem::new(StatusCode::BAD_REQUEST, format!("the body cannot be read: {cause}"))
        };
        let mut text = String::from_utf8(body.to_vec()).map_err(|cause| malformed(&cause))?;
        if is_json {
            // The YAML parser reads all JSON except escaped surrogate pairs, and serializing again removes those.
            let json: serde_json::Value = serde_json::from_str(&text).map_err(|cause| malformed(&cause))?;
            if text.contains("\\u") {
                text = json.to_string();
            }
        }
        let mut definition: Definition = from_yaml(&text)?;
        if definition.name.is_empty() {
            definition.name = default_name;
        }
        definition.anchor(&std::env::current_dir().map_err(Error::fatal)?);
        definition.validate()?;
        Ok(definition)
    };
    tokio::task::spawn_blocking(read).await.map_err(Error::from)?
}
