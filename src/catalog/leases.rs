//! Which replica runs which stream, in PostgreSQL. A lease only prevents wasted work: see docs/guarantees.md.

use std::time::Duration;

use sqlx::query_as;

use super::Catalog;
use crate::error::Result;

/// How long a lease lasts unless its holder renews it.
pub const LEASE: Duration = Duration::from_secs(10);

/// Joins pieces of SQL, and puts the database's current time, in milliseconds, between each two. Using only that clock
/// means that the replicas' own clocks need not agree.
macro_rules! timed {
    ($first:literal $(, $rest:literal)*) => {
        concat!($first $(, "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)", $rest)*)
    };
}

pub struct Lease {
    pub stream: String,
    pub revision: i64,
    /// The replica that holds the lease, or `None` if the lease has expired or was released.
    pub holder: Option<String>,
    /// The status that a holder last reported, as JSON. It is empty before the first report.
    pub report: String,
}

impl Catalog {
    /// Renews all of a replica's leases, and counts the replicas that are alive.
    pub async fn renew(&self, replica: &str) -> Result<usize> {
        let statement = timed!(
            "WITH gone AS (DELETE FROM replicas WHERE id <> $1 AND alive_until < ",
            " - 60 * $2), \
             own AS (INSERT INTO replicas VALUES ($1, ",
            " + $2) \
                     ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until), \
             held AS (UPDATE streams SET held_until = ",
            " + $2 WHERE holder = $1) \
             SELECT 1 + COUNT(*) FROM replicas WHERE id <> $1 AND alive_until > ",
            ""
        );
        let counts: Vec<(i64,)> =
            self.database.run(query_as(statement).bind(replica).bind(LEASE.as_millis() as i64)).await?;
        Ok(counts.first().map_or(1, |(count,)| *count as usize))
    }

    pub async fn live_replicas(&self) -> Result<Vec<String>> {
        let rows: Vec<(String,)> =
            self.database.run(query_as(timed!("SELECT id FROM replicas WHERE alive_until > ", ""))).await?;
        Ok(rows.into_iter().map(|(id,)| id).collect())
    }

    pub async fn leases(&self) -> Result<Vec<Lease>> {
        let statement =
            timed!("SELECT name, revision, CASE WHEN held_until > ", " THEN holder ELSE '' END, report FROM streams");
        let rows: Vec<(String, i64, String, String)> = self.database.run(query_as(statement)).await?;
        let lease = |(stream, revision, holder, report): (_, _, String, _)| Lease {
            holder: Some(holder).filter(|holder| !holder.is_empty()),
            stream,
            revision,
            report,
        };
        Ok(rows.into_iter().map(lease).collect())
    }

    /// Takes the lease on a stream that has no holder. Returns false if another replica took it first.
    pub async fn claim(&self, stream: &str, replica: &str) -> Result<bool> {
        let statement = timed!(
            "UPDATE streams SET holder = $2, held_until = ",
            " + $3 WHERE name = $1 AND held_until <= ",
            " RETURNING name"
        );
        let query = query_as::<_, ()>(statement).bind(stream).bind(replica).bind(LEASE.as_millis() as i64);
        Ok(!self.database.run(query).await?.is_empty())
    }

    pub async fn release(&self, stream: &str, replica: &str) -> Result<()> {
        let query = query_as::<_, ()>("UPDATE streams SET holder = '', held_until = 0 WHERE name = $1 AND holder = $2");
        self.database.run(query.bind(stream).bind(replica)).await.map(drop)
    }

    /// Removes a replica that is shutting down, and releases all its leases.
    pub async fn leave(&self, replica: &str) -> Result<()> {
        let statement = "WITH own AS (DELETE FROM replicas WHERE id = $1) \
                         UPDATE streams SET holder = '', held_until = 0 WHERE holder = $1";
        self.database.run(query_as::<_, ()>(statement).bind(replica)).await.map(drop)
    }

    /// Stores a stream's status for the other replicas to read, unless `replica` is no longer its holder.
    pub async fn report(&self, stream: &str, replica: &str, report: &str) -> Result<()> {
        let query = query_as::<_, ()>("UPDATE streams SET report = $3 WHERE name = $1 AND holder = $2");
        self.database.run(query.bind(stream).bind(replica).bind(report)).await.map(drop)
    }

    /// Asks whichever replica holds the stream to try these files again.
    pub async fn ask_to_retry(&self, stream: &str, paths: &[String]) -> Result<()> {
        let query =
            query_as::<_, ()>("INSERT INTO retries VALUES ($1, $2)").bind(stream).bind(serde_json::to_string(paths)?);
        self.database.run(query).await.map(drop)
    }

    /// Removes and returns the retry requests for a replica's streams, so that each request is handed out once.
    pub async fn take_retries(&self, replica: &str) -> Result<Vec<(String, Vec<String>)>> {
        let statement = "DELETE FROM retries WHERE stream NOT IN (SELECT name FROM streams WHERE holder <> $1) RETURNING stream, paths";
        let rows: Vec<(String, String)> = self.database.run(query_as(statement).bind(replica)).await?;
        rows.into_iter().map(|(stream, paths)| Ok((stream, serde_json::from_str(&paths)?))).collect()
    }
}
