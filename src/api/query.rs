//! The route that runs read-only SQL over a stream's tables.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Extension, Path, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::ToSchema;

use super::guard::Role;
use super::{Api, Reply};
use crate::error::Error;
use crate::operation::sandbox::{self, Encoding, QueryResult};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QueryRequest {
    /// Over the tables `output`, `quarantine`, `files` and `batches`.
    #[schema(example = "select count(*) as n from output")]
    sql: String,
}

/// Run read-only SQL over a stream's tables.
#[utoipa::path(post, path = "/v1/streams/{name}/query", params(("name" = String, Path)), request_body = QueryRequest, responses((
    status = 200,
    description = "The rows, in the form that `Accept` asks for",
    headers(("Alluvium-Truncated" = bool, description = "Whether rows were left out")),
    content((QueryResult = "application/json"), (String = "text/csv"), ("application/vnd.apache.arrow.stream")),
)))]
pub async fn query_stream(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    Extension(role): Extension<Role>,
    headers: HeaderMap,
    body: Bytes,
) -> Reply<Response> {
    let (definition, _) = api.supervisor.permitted(&*api.slot(&name)?)?;
    let QueryRequest { sql } = super::json_in(&body)?;
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let known = accepted.split(',').find_map(|item| {
        Encoding::ALL.into_iter().find(|encoding| item.trim().starts_with(encoding.bare_media_type()))
    });
    let encoding = known.unwrap_or(Encoding::Json);
    let hides_records = role == Role::Reader && definition.masks();
    let mut request = sandbox::Request::new(definition, sql, encoding, &api.settings);
    request.hides_records = hides_records;
    let permit = api.heavy_request_permit().await?;
    let run = move || {
        // The thread owns the permit, because the query goes on after a client has disconnected.
        let _permit = permit;
        sandbox::run(&request)
    };
    let (is_truncated, body) = tokio::task::spawn_blocking(run).await.map_err(Error::from)??;
    Ok((
        [("content-type", encoding.media_type()), ("alluvium-truncated", if is_truncated { "true" } else { "false" })],
        body,
    )
        .into_response())
}
