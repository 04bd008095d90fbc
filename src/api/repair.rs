//! The routes that audit and repair a stream's tables: verify, replay, rebuild and unload.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use serde::Deserialize;
use utoipa::ToSchema;

use super::problem::Problem;
use super::streams::{named_definition_in, run_to_completion};
use super::{Api, Reply};
use crate::operation::query::Tables;
use crate::operation::verify::{VerifyReport, verify};
use crate::pipeline::{Repair, RepairJob, Unloaded};
use crate::record::Totals;

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// A SQL condition on the quarantine's columns. Default: every record.
    #[serde(rename = "where")]
    #[schema(example = "reason = 'check'")]
    condition: Option<String>,
}

/// Audit a stream's tables and quarantine against its checkpoint.
#[utoipa::path(post, path = "/v1/streams/{name}/verify", params(("name" = String, Path)), responses((status = 200, description = "Whether they agree, and where not", body = VerifyReport)))]
pub async fn verify_stream(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<Json<VerifyReport>> {
    let (definition, context) = api.supervisor.permitted(&*api.slot(&name)?)?;
    let _permit = api.heavy_request_permit().await?;
    Ok(Json(verify(&Tables::of_stream(&definition, &context.storage).await?).await?))
}

/// Run quarantined records through the stream's definition. Those that get through leave the quarantine.
#[utoipa::path(post, path = "/v1/streams/{name}/replay", params(("name" = String, Path)), request_body = Option<Replay>, responses((status = 200, description = "What became of the records", body = Totals)))]
pub async fn replay_stream(State(api): State<Arc<Api>>, Path(name): Path<String>, body: Bytes) -> Reply<Json<Repair>> {
    let slot = api.slot(&name)?;
    let replay: Option<Replay> = if body.is_empty() { None } else { super::json_in(&body)? };
    let condition = replay.unwrap_or_default().condition;
    let permit = api.heavy_request_permit().await?;
    let task = async move {
        // The task owns the permit, because it goes on after a client has disconnected.
        let _permit = permit;
        api.supervisor.repair(&slot, RepairJob::Replay(condition.as_deref())).await
    };
    Ok(Json(run_to_completion(task).await?))
}

/// Load the whole source again, under the definition in the body if there is one, and swap the tables' contents.
#[utoipa::path(post, path = "/v1/streams/{name}/rebuild", params(("name" = String, Path)), request_body = Option<Object>, responses((status = 200, description = "What was loaded", body = Totals)))]
pub async fn rebuild_stream(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Json<Repair>> {
    let slot = api.slot(&name)?;
    let is_empty = body.is_empty() || body.trim_ascii() == b"{}";
    let edited = if is_empty { None } else { Some(named_definition_in(&headers, body, &name).await?) };
    run_to_completion(async move { api.supervisor.rebuild(&slot, edited).await })
        .await?
        .map(Json)
        .ok_or(Problem::no_stream(&name))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Unload {
    /// As the stream's files list them.
    #[schema(min_items = 1)]
    paths: Vec<String>,
}

/// Take loaded files out of the tables and the quarantine again.
#[utoipa::path(post, path = "/v1/streams/{name}/unload", params(("name" = String, Path)), request_body = Unload, responses((status = 200, description = "What was taken out", body = Unloaded)))]
pub async fn unload_files(State(api): State<Arc<Api>>, Path(name): Path<String>, body: Bytes) -> Reply<Json<Repair>> {
    let slot = api.slot(&name)?;
    let Unload { paths } = super::json_in(&body)?;
    if paths.is_empty() {
        return Err(crate::error::Error::invalid("name at least one file").at("paths").into());
    }
    Ok(Json(run_to_completion(async move { api.supervisor.repair(&slot, RepairJob::Unload(&paths)).await }).await?))
}
