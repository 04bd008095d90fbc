//! The routes that show and cancel jobs, and the way in which other routes start one.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use utoipa::ToSchema;

use super::problem::Problem;
use super::{Api, Reply};
use crate::error::{Error, excerpt};
use crate::run::Control;
use crate::supervisor::{Job, JobKind, JobState};

const RESPOND_ASYNC: &str = "respond-async";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Serialize, ToSchema)]
pub struct JobList {
    /// The last 20, newest first.
    jobs: Vec<Job>,
}

/// Whether a request has `Prefer: respond-async`.
fn prefers_async(headers: &HeaderMap) -> bool {
    let preferences = headers.get_all("prefer").iter().filter_map(|value| value.to_str().ok());
    preferences
        .flat_map(|list| list.split([',', ';']))
        .any(|preference| preference.trim().eq_ignore_ascii_case(RESPOND_ASYNC))
}

/// Runs `work` as a job. The answer is its result or, if the client prefers that, the job as soon as it is stored.
pub async fn respond<T: Serialize, Work>(
    api: &Api,
    stream: &str,
    kind: JobKind,
    headers: &HeaderMap,
    work: impl FnOnce(Control) -> Work + Send + 'static,
) -> Reply<Response>
where
    Work: Future<Output = Reply<T>> + Send + 'static,
{
    const MAX_UNFINISHED_JOBS: usize = 16;
    if api.supervisor.unfinished_job_count() >= MAX_UNFINISHED_JOBS {
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many jobs are unfinished; try again"));
    }
    let is_async = prefers_async(headers);
    // A rebuild waits for its stream instead. A client that waits for the answer is told soon if there is no room.
    let permits = (!matches!(kind, JobKind::Rebuild)).then(|| Arc::clone(&api.heavy_requests));
    let permit = if permits.is_some() && !is_async { Some(api.heavy_request_permit().await?) } else { None };
    let run = |control: Control| async move {
        let _permit = match permits.filter(|_| permit.is_none()) {
            Some(permits) => {
                control.abandon.run_until_cancelled(permits.acquire_owned()).await.ok_or_else(Error::abandoned)?.ok()
            }
            None => permit,
        };
        Ok::<_, Problem>(serde_json::to_value(work(control).await?).map_err(Error::from)?)
    };
    let (job, outcome) = api.supervisor.start_job(stream, kind, run).await?;
    if !is_async {
        return Ok(Json(outcome.await.map_err(Error::from)??).into_response());
    }
    let location = format!("/v1/streams/{}/jobs/{}", utf8_percent_encode(stream, RESERVED), job.id);
    Ok((StatusCode::ACCEPTED, [("location", location.as_str()), ("preference-applied", RESPOND_ASYNC)], Json(job))
        .into_response())
}

/// List a stream's recent jobs.
#[utoipa::path(get, path = "/v1/streams/{name}/jobs", params(("name" = String, Path)), responses((status = 200, description = "Its jobs", body = JobList)))]
pub async fn list_jobs(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply<Json<JobList>> {
    Ok(Json(JobList { jobs: api.supervisor.jobs_of(&api.slot(&name)?.name).await? }))
}

/// Get a job.
#[utoipa::path(get, path = "/v1/streams/{name}/jobs/{id}", params(("name" = String, Path), ("id" = String, Path)), responses((status = 200, description = "The job", body = Job)))]
pub async fn get_job(State(api): State<Arc<Api>>, Path((name, id)): Path<(String, String)>) -> Reply<Json<Job>> {
    find(&api, &name, &id).await.map(Json)
}

/// Cancel a job, which leaves the tables as they were. A job that has already committed still succeeds.
#[utoipa::path(delete, path = "/v1/streams/{name}/jobs/{id}", params(("name" = String, Path), ("id" = String, Path)), responses((status = 202, description = "The job, which is about to end", body = Job)))]
pub async fn cancel_job(
    State(api): State<Arc<Api>>,
    Path((name, id)): Path<(String, String)>,
) -> Reply<(StatusCode, Json<Job>)> {
    let job = find(&api, &name, &id).await?;
    if job.state != JobState::Running {
        return Err(Problem::new(StatusCode::CONFLICT, "the job has already ended"));
    }
    api.supervisor.cancel_job(&job).await?;
    Ok((StatusCode::ACCEPTED, Json(job)))
}

async fn find(api: &Api, stream: &str, id: &str) -> Reply<Job> {
    let job = api.supervisor.jobs_of(&api.slot(stream)?.name).await?.into_iter().find(|job| job.id == id);
    job.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("the stream has no job `{}`", excerpt(id))))
}
