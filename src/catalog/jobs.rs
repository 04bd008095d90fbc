//! The recent jobs of each stream, which every replica can show and cancel.

use sqlx::any::AnyArguments;
use sqlx::query::QueryAs;
use sqlx::{Any, query_as};

use super::Catalog;
use crate::error::Result;

/// Each stream keeps this many jobs, beside any older ones that still run.
const KEPT: i64 = 20;

pub struct StoredJob {
    pub stream: String,
    /// The daemon that runs the job, or `None` if the job has ended.
    pub runner: Option<String>,
    /// The job as JSON.
    pub document: String,
}

type Columns = (String, String, String);

fn job((stream, runner, document): Columns) -> StoredJob {
    StoredJob { stream, runner: Some(runner).filter(|runner| !runner.is_empty()), document }
}

impl Catalog {
    pub async fn add_job(&self, id: &str, started_at: i64, job: &StoredJob) -> Result<()> {
        let insert = query_as::<_, ()>(
            "INSERT INTO jobs (id, stream, started_at, runner, document) VALUES ($1, $2, $3, $4, $5)",
        );
        let runner = job.runner.as_deref().unwrap_or_default();
        self.database.run(insert.bind(id).bind(&job.stream).bind(started_at).bind(runner).bind(&job.document)).await?;
        let prune = query_as::<_, ()>(
            "DELETE FROM jobs WHERE stream = $1 AND runner = '' AND id NOT IN \
             (SELECT id FROM jobs WHERE stream = $1 ORDER BY started_at DESC LIMIT $2)",
        );
        self.database.run(prune.bind(&job.stream).bind(KEPT)).await.map(drop)
    }

    pub async fn is_job_cancelled(&self, id: &str) -> Result<bool> {
        self.read_cancellation(query_as("SELECT is_cancelled FROM jobs WHERE id = $1").bind(id)).await
    }

    /// Stores how a job stands, and returns whether it is cancelled.
    pub async fn update_job(&self, id: &str, runner: Option<&str>, document: &str) -> Result<bool> {
        let query = query_as("UPDATE jobs SET runner = $2, document = $3 WHERE id = $1 RETURNING is_cancelled");
        self.read_cancellation(query.bind(id).bind(runner.unwrap_or_default()).bind(document)).await
    }

    /// Runs a query for one job's `is_cancelled`. A job whose row is gone counts as cancelled, since its stream has been
    /// deleted.
    async fn read_cancellation(&self, query: QueryAs<'_, Any, (i64,), AnyArguments>) -> Result<bool> {
        Ok(self.database.run(query).await?.first().is_none_or(|&(is_cancelled,)| is_cancelled != 0))
    }

    /// Ends a job for its daemon, unless that has just ended it.
    pub async fn interrupt_job(&self, id: &str, document: &str) -> Result<()> {
        let query = query_as::<_, ()>("UPDATE jobs SET runner = '', document = $2 WHERE id = $1 AND runner <> ''");
        self.database.run(query.bind(id).bind(document)).await.map(drop)
    }

    pub async fn cancel_job(&self, id: &str) -> Result<()> {
        self.database.run(query_as::<_, ()>("UPDATE jobs SET is_cancelled = 1 WHERE id = $1").bind(id)).await.map(drop)
    }

    /// Returns a stream's jobs, newest first.
    pub async fn jobs(&self, stream: &str) -> Result<Vec<StoredJob>> {
        let query = query_as("SELECT stream, runner, document FROM jobs WHERE stream = $1 ORDER BY started_at DESC");
        Ok(self.database.run(query.bind(stream)).await?.into_iter().map(job).collect())
    }

    /// Returns the jobs of all streams that have not been seen to end, oldest first.
    pub async fn unfinished_jobs(&self) -> Result<Vec<StoredJob>> {
        let query = query_as("SELECT stream, runner, document FROM jobs WHERE runner <> '' ORDER BY started_at");
        Ok(self.database.run(query).await?.into_iter().map(job).collect())
    }
}
