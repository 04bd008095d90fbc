//! Runs audits and repairs as jobs, whose state is in the catalog, so that any replica can show and cancel them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::JoinHandle;
use tracing::Instrument;
use utoipa::ToSchema;

use super::Supervisor;
use crate::catalog::StoredJob;
use crate::error::{Error, Result};
use crate::meter::WorkDone;
use crate::run::{Control, RemoteCancellation};

/// A running job stores its progress this often, and learns then whether it has been cancelled.
const UPDATE_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: String,
    pub kind: JobKind,
    pub state: JobState,
    pub progress: WorkDone,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// What the route answers without `Prefer: respond-async`.
    #[schema(value_type = Option<Object>)]
    pub result: Option<Value>,
    /// A problem document.
    #[schema(value_type = Option<Object>)]
    pub error: Option<Value>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Verify,
    Replay,
    Rebuild,
    Unload,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// Its daemon stopped first. The job has either had no effect or all of it, as the stream's batches show.
    Interrupted,
}

struct CancellationInCatalog {
    supervisor: Arc<Supervisor>,
    job: String,
}

#[async_trait]
impl RemoteCancellation for CancellationInCatalog {
    /// While the catalog is down, the job goes on.
    async fn is_requested(&self) -> bool {
        self.supervisor.catalog.is_job_cancelled(&self.job).await.unwrap_or(false)
    }
}

impl Supervisor {
    /// Stores a new job, and runs `work` in a task of its own, which outlasts the request. The work is to end once its
    /// control is abandoned.
    pub async fn start_job<E, Work>(
        self: &Arc<Self>,
        stream: &str,
        kind: JobKind,
        work: impl FnOnce(Control) -> Work,
    ) -> Result<(Job, JoinHandle<Result<Value, E>>)>
    where
        E: From<Error> + Serialize + Send + 'static,
        Work: Future<Output = Result<Value, E>> + Send + 'static,
    {
        let job = Job {
            id: uuid::Uuid::new_v4().to_string(),
            kind,
            state: JobState::Running,
            progress: WorkDone::default(),
            started_at: Utc::now(),
            finished_at: None,
            result: None,
            error: None,
        };
        let stored = StoredJob {
            stream: stream.to_owned(),
            runner: Some(self.id.clone()),
            document: serde_json::to_string(&job)?,
        };
        let cancellation = CancellationInCatalog { supervisor: Arc::clone(self), job: job.id.clone() };
        let control = Control {
            stop: self.shutdown.child_token(),
            abandon: self.shutdown.child_token(),
            remote_cancellation: Some(Arc::new(cancellation)),
            ..Control::default()
        };
        let work = work(control.clone()).instrument(tracing::info_span!("stream", name = stream));
        let (supervisor, first) = (Arc::clone(self), job.clone());
        // A client that disconnects must not leave a job stored that nobody runs.
        let begin = async move {
            supervisor.catalog.add_job(&job.id, job.started_at.timestamp_micros(), &stored).await?;
            Ok::<_, Error>(supervisor.jobs.clone().spawn(supervisor.follow(job, control, tokio::spawn(work))))
        };
        Ok((first, tokio::spawn(begin).await??))
    }

    async fn follow<E: From<Error> + Serialize>(
        self: Arc<Self>,
        mut job: Job,
        control: Control,
        mut work: JoinHandle<Result<Value, E>>,
    ) -> Result<Value, E> {
        let outcome = loop {
            if let Ok(outcome) = tokio::time::timeout(UPDATE_INTERVAL, &mut work).await {
                break outcome.unwrap_or_else(|_| Err(Error::panicked().into()));
            }
            job.progress = control.meter.read();
            // While the catalog is down, the job goes on unseen.
            if self.store_job(&job).await.unwrap_or(false) {
                control.abandon.cancel();
            }
        };
        job.finished_at = Some(Utc::now());
        job.progress = control.meter.read();
        match &outcome {
            Ok(result) => {
                (job.state, job.result) = (JobState::Succeeded, Some(result.clone()));
                (job.progress.files, job.progress.bytes) = (job.progress.files_total, job.progress.bytes_total);
            }
            Err(_) if self.shutdown.is_cancelled() => job.state = JobState::Interrupted,
            Err(_) if control.abandon.is_cancelled() => job.state = JobState::Cancelled,
            Err(error) => (job.state, job.error) = (JobState::Failed, serde_json::to_value(error).ok()),
        }
        if self.store_job(&job).await.is_err() {
            tokio::spawn(async move {
                while self.store_job(&job).await.is_err() {
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
        outcome
    }

    async fn store_job(&self, job: &Job) -> Result<bool> {
        let runner = (job.state == JobState::Running).then_some(self.id.as_str());
        self.catalog.update_job(&job.id, runner, &serde_json::to_string(job)?).await
    }

    /// Returns a stream's recent jobs, newest first.
    pub async fn jobs_of(&self, stream: &str) -> Result<Vec<Job>> {
        Ok(self.as_they_stand(self.catalog.jobs(stream).await?).await?.into_iter().map(|(_, job)| job).collect())
    }

    /// Returns the newest running job of each stream that has one.
    pub async fn running_jobs(&self) -> Result<HashMap<String, Job>> {
        let jobs = self.as_they_stand(self.catalog.unfinished_jobs().await?).await?;
        Ok(jobs.into_iter().filter(|(_, job)| job.state == JobState::Running).collect())
    }

    pub fn unfinished_job_count(&self) -> usize {
        self.jobs.len()
    }

    /// A rebuild holds its stream's lock, so a change would otherwise wait unseen, and take effect much later.
    pub(super) async fn refuse_during_rebuild(&self, stream: &str) -> Result<()> {
        let is_rebuilding = |job: &&Job| matches!((job.kind, job.state), (JobKind::Rebuild, JobState::Running));
        let jobs = self.as_they_stand(self.catalog.unfinished_jobs().await?).await?;
        match jobs.iter().filter(|(name, _)| name == stream).map(|(_, job)| job).find(is_rebuilding) {
            Some(job) => {
                Err(Error::conflict(format!("a rebuild is running; wait for the job {}, or cancel it", job.id)))
            }
            None => Ok(()),
        }
    }

    pub async fn cancel_job(&self, job: &Job) -> Result<()> {
        self.catalog.cancel_job(&job.id).await
    }

    /// Reads stored jobs, each with its stream. One whose daemon is gone is stored as interrupted. If that daemon was only
    /// out of touch, its next update puts that right.
    async fn as_they_stand(&self, stored: Vec<StoredJob>) -> Result<Vec<(String, Job)>> {
        let is_elsewhere = |job: &StoredJob| job.runner.as_ref().is_some_and(|runner| *runner != self.id);
        let alive = match self.replica.is_some() && stored.iter().any(is_elsewhere) {
            true => self.catalog.live_replicas().await?,
            false => Vec::new(),
        };
        let mut jobs = Vec::new();
        for stored in stored {
            let mut job: Job = serde_json::from_str(&stored.document)?;
            if is_elsewhere(&stored) && !alive.iter().any(|id| stored.runner.as_ref() == Some(id)) {
                (job.state, job.finished_at) = (JobState::Interrupted, Some(Utc::now()));
                self.catalog.interrupt_job(&job.id, &serde_json::to_string(&job)?).await?;
            }
            jobs.push((stored.stream, job));
        }
        Ok(jobs)
    }
}
