//! The routes that audit and repair a stream's tables: verify, replay, rebuild and unload. Each runs as a job.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;
use utoipa::ToSchema;

use super::definition::submitted_in;
use super::jobs::respond;
use super::problem::Problem;
use super::{Api, Reply};
use crate::error::Error;
use crate::operation::query::Tables;
use crate::operation::verify::{VerifyReport, verify};
use crate::pipeline::{RepairJob, Unloaded};
use crate::record::Totals;
use crate::run::Control;
use crate::supervisor::JobKind;

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// A SQL condition on the quarantine's columns. Default: every record.
    #[serde(rename = "where")]
    #[schema(example = "reason = 'check'")]
    condition: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Unload {
    /// As the stream's files list them.
    #[schema(min_items = 1)]
    paths: Vec<String>,
}

/// Audit a stream's tables and quarantine against its checkpoint.
#[utoipa::path(post, path = "/v1/streams/{name}/verify", params(("name" = String, Path)), responses((status = 200, description = "Whether they agree, and where not", body = VerifyReport)))]
pub async fn verify_stream(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    let (definition, context) = api.supervisor.permitted(&*api.slot(&name)?)?;
    let work = |control: Control| async move {
        let meter = Arc::clone(&control.meter);
        // An audit writes nothing, so it can be left behind wherever it is.
        let audit = async move { verify(&Tables::of_stream(&definition, &context.storage).await?, &meter).await };
        let audit = control.abandon.run_until_cancelled(AbortOnDropHandle::new(tokio::spawn(audit))).await;
        control.confirm().await?;
        Ok(audit.ok_or_else(Error::abandoned)?.map_err(Error::from)??)
    };
    respond(&api, &name, JobKind::Verify, &headers, work).await
}

/// Run quarantined records through the stream's definition. Those that get through leave the quarantine.
#[utoipa::path(post, path = "/v1/streams/{name}/replay", params(("name" = String, Path)), request_body = Option<Replay>, responses((status = 200, description = "What became of the records", body = Totals)))]
pub async fn replay_stream(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Response> {
    let (supervisor, slot) = (Arc::clone(&api.supervisor), api.slot(&name)?);
    let replay: Option<Replay> = if body.is_empty() { None } else { super::json_in(&body)? };
    let condition = replay.unwrap_or_default().condition;
    let work =
        |control| async move { Ok(supervisor.repair(&slot, RepairJob::Replay(condition.as_deref()), &control).await?) };
    respond(&api, &name, JobKind::Replay, &headers, work).await
}

/// Load the whole source again, under the definition in the body if there is one, and swap the tables' contents.
#[utoipa::path(post, path = "/v1/streams/{name}/rebuild", params(("name" = String, Path)), request_body = Option<Object>, responses((status = 200, description = "What was loaded", body = Totals)))]
pub async fn rebuild_stream(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Response> {
    let (supervisor, slot) = (Arc::clone(&api.supervisor), api.slot(&name)?);
    let is_empty = body.is_empty() || body.trim_ascii() == b"{}";
    let (edited, text) =
        if is_empty { None } else { Some(submitted_in(&api, &headers, body, Some(&name)).await?) }.unzip();
    let work = |control| async move {
        match (supervisor.rebuild(&slot, edited, &control).await, text) {
            (Err(error), Some(text)) => Err(text.problem(error)),
            (rebuilt, _) => rebuilt?.ok_or_else(|| Problem::no_stream(&slot.name)),
        }
    };
    respond(&api, &name, JobKind::Rebuild, &headers, work).await
}

/// Take loaded files out of the tables and the quarantine again.
#[utoipa::path(post, path = "/v1/streams/{name}/unload", params(("name" = String, Path)), request_body = Unload, responses((status = 200, description = "What was taken out", body = Unloaded)))]
pub async fn unload_files(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Response> {
    let (supervisor, slot) = (Arc::clone(&api.supervisor), api.slot(&name)?);
    let Unload { paths } = super::json_in(&body)?;
    if paths.is_empty() {
        return Err(Error::invalid("name at least one file").at("paths").into());
    }
    let work = |control| async move { Ok(supervisor.repair(&slot, RepairJob::Unload(&paths), &control).await?) };
    respond(&api, &name, JobKind::Unload, &headers, work).await
}
