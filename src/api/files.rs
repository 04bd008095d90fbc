//! The routes that list the files in a stream's ledger, and retry those that failed.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::problem::Problem;
use super::{Api, Reply};
use crate::record::{Counts, FileEntry, FileStatus};

const PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileFilter {
    #[param(inline)]
    status: Option<FileStatus>,
    /// Only paths that start with this.
    prefix: Option<String>,
    /// Only paths that contain this, in any letter case.
    search: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// Default: 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct FilePage {
    /// By path.
    files: Vec<SourceFile>,
    /// Null on the last page.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct SourceFile {
    path: String,
    size: u64,
    modified: DateTime<Utc>,
    status: FileStatus,
    error: Option<String>,
    batch: u64,
    /// The XXH3-128 hash of the bytes that were loaded.
    hash: Option<String>,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// Failed or unloaded files. Default: every failed file.
    paths: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub struct Retried {
    /// The files that the stream tries again when it next lists its source.
    paths: Vec<String>,
}

/// List the files that a stream has met.
#[utoipa::path(get, path = "/v1/streams/{name}/files", params(("name" = String, Path), FileFilter), responses((status = 200, description = "A page of files", body = FilePage)))]
pub async fn list_files(
    State(api): State<Arc<Api>>,
    Path(name): Path<String>,
    Query(filter): Query<FileFilter>,
) -> Reply<Json<FilePage>> {
    let limit = filter.limit.unwrap_or(PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, format!("`limit` is from 1 to {MAX_PAGE}")));
    }
    let checkpoint = api.supervisor.checkpoint(&*api.slot(&name)?).await?;
    let sought = filter.search.as_deref().map(str::to_lowercase);
    let matching = checkpoint.ledger().entries().filter(|FileEntry { version, status, .. }| {
        filter.status.is_none_or(|wanted| wanted == *status)
            && filter.prefix.as_ref().is_none_or(|prefix| version.path.starts_with(prefix))
            && sought.as_ref().is_none_or(|sought| version.path.to_lowercase().contains(sought))
            && filter.after.as_ref().is_none_or(|after| version.path > *after)
    });
    let shown = |entry: FileEntry| SourceFile {
        hash: entry.hash(),
        path: entry.version.path,
        size: entry.version.size,
        modified: DateTime::from_timestamp_nanos(entry.version.modified),
        status: entry.status,
        error: entry.error,
        batch: entry.batch,
        counts: entry.counts,
    };
    // The ledger is not sorted by path, so the page keeps the `limit` smallest paths seen so far.
    let mut page = BTreeMap::new();
    let mut has_more = false;
    for entry in matching {
        page.insert(entry.version.path.clone(), entry);
        if page.len() > limit {
            page.pop_last();
            has_more = true;
        }
    }
    let next = if has_more { page.keys().next_back().cloned() } else { None };
    Ok(Json(FilePage { next, files: page.into_values().map(shown).collect() }))
}

/// Try failed or unloaded files again.
#[utoipa::path(post, path = "/v1/streams/{name}/files/retry", params(("name" = String, Path)), request_body = Option<Retry>, responses((status = 200, description = "The files to be tried", body = Retried)))]
pub async fn retry_files(State(api): State<Arc<Api>>, Path(name): Path<String>, body: Bytes) -> Reply<Json<Retried>> {
    let slot = api.slot(&name)?;
    let retry: Option<Retry> = if body.is_empty() { None } else { super::json_in(&body)? };
    let wanted = retry.unwrap_or_default().paths;
    let checkpoint = api.supervisor.checkpoint(&slot).await?;
    let is_wanted = |entry: &FileEntry| match &wanted {
        Some(paths) => {
            matches!(entry.status, FileStatus::Failed | FileStatus::Unloaded) && paths.contains(&entry.version.path)
        }
        None => entry.status == FileStatus::Failed,
    };
    let paths = Vec::from_iter(checkpoint.ledger().entries().filter(is_wanted).map(|entry| entry.version.path));
    api.supervisor.retry(&slot, &paths).await?;
    Ok(Json(Retried { paths }))
}
