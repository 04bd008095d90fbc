//! The daemon's database, in SQLite or PostgreSQL. It holds each stream's definition, and whether the stream should
//! run. A stream's progress is not here, but in its checkpoint.

mod leases;

use std::fs::File;
use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;

pub use self::leases::{LEASE, Lease};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::settings::{Secret, Settings};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const SHARED_CONNECTIONS: u32 = 4;

pub struct Catalog {
    pool: AnyPool,
    /// The lock on the data folder, which keeps a second daemon out of a SQLite catalog. It is `None` for PostgreSQL,
    /// which replicas share.
    lock: Option<File>,
}

/// What the catalog stores about one stream.
#[derive(Clone, PartialEq)]
pub struct Stored {
    pub definition: Definition,
    /// Whether the operator wants the stream to run.
    pub is_wanted: bool,
    /// Whether the definition came from the operator's own files. One that came over HTTP is held to
    /// `allowed_locations`.
    pub is_trusted: bool,
    /// The definition under which a rebuild has begun. It takes effect once the rebuild is committed.
    pub pending: Option<Definition>,
}

pub struct Row {
    pub name: String,
    /// A random number that is replaced on every save, so that replicas notice a change.
    pub revision: i64,
    /// An error if the stored definition cannot be parsed. That fails this stream only, and not the whole listing.
    pub stored: Result<Stored>,
}

impl Catalog {
    pub async fn open(settings: &Settings) -> Result<Self> {
        let folder = &settings.data_dir;
        let (url, lock) = match settings.database_url.as_ref().map(Secret::reveal) {
            Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => (url.to_owned(), None),
            Some(url) if url.starts_with("sqlite:") => (url.to_owned(), Some(lock(folder)?)),
            Some(_) => return Err(Error::invalid("it starts with `postgres://` or `sqlite:`").at("database_url")),
            None => {
                let file = folder.join("catalog.db").to_string_lossy().into_owned();
                (format!("sqlite:{}?mode=rwc", utf8_percent_encode(&file, NON_ALPHANUMERIC)), Some(lock(folder)?))
            }
        };
        sqlx::any::install_default_drivers();
        let unopened = |cause: &dyn std::fmt::Display| Error::fatal(format!("cannot open the catalog: {cause}"));
        let pool = AnyPoolOptions::new().max_connections(if lock.is_some() { 1 } else { SHARED_CONNECTIONS });
        let pool = pool.acquire_timeout(2 * QUERY_TIMEOUT).connect(&url).await.map_err(|cause| match cause {
            sqlx::Error::PoolTimedOut => unopened(&"the database does not answer; check `database_url`"),
            cause => unopened(&cause),
        })?;
        if lock.is_some() {
            keep_private(&pool).await.map_err(|cause| unopened(&cause))?;
        }
        sqlx::migrate!().run(&pool).await.map_err(|cause| unopened(&cause))?;
        Ok(Self { pool, lock })
    }

    pub fn is_shared(&self) -> bool {
        self.lock.is_none()
    }

    /// Returns the stream with this name, or every stream if no name is given.
    pub async fn streams(&self, name: Option<&str>) -> Result<Vec<Row>> {
        type Columns = (String, i64, String, String, String, String);
        let query = sqlx::query_as(
            "SELECT name, revision, definition, wanted, origin, pending FROM streams WHERE $1 IN (name, '')",
        );
        let rows: Vec<Columns> = with_timeout(query.bind(name.unwrap_or("")).fetch_all(&self.pool)).await?;
        let row = |(name, revision, json, wanted, origin, pending): Columns| {
            let definition = serde_json::from_str(&json)
                .map_err(|cause| Error::fatal(format!("the stored definition cannot be read: {cause}")));
            let is_wanted = wanted == "running";
            let is_trusted = origin == "file";
            Row {
                name,
                revision,
                stored: definition.map(|definition| Stored {
                    definition,
                    is_wanted,
                    is_trusted,
                    pending: serde_json::from_str(&pending).ok(),
                }),
            }
        };
        Ok(rows.into_iter().map(row).collect())
    }

    /// Inserts or updates a stream, and returns its new revision.
    pub async fn save(&self, stream: &Stored) -> Result<i64> {
        let query = sqlx::query(
            "INSERT INTO streams (name, definition, wanted, origin, revision, pending) VALUES ($1, $2, $3, $4, $5, $6) \
             ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, wanted = excluded.wanted, \
             origin = excluded.origin, revision = excluded.revision, pending = excluded.pending",
        );
        let wanted = if stream.is_wanted { "running" } else { "stopped" };
        let revision = fastrand::i64(1..);
        let query = query.bind(&stream.definition.name).bind(stream.definition.to_json().to_string());
        let query = query.bind(wanted).bind(if stream.is_trusted { "file" } else { "http" }).bind(revision);
        let query =
            query.bind(stream.pending.as_ref().map(|pending| pending.to_json().to_string()).unwrap_or_default());
        with_timeout(query.execute(&self.pool)).await.map(|_| revision)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        with_timeout(sqlx::query("DELETE FROM streams WHERE name = $1").bind(name).execute(&self.pool)).await.map(drop)
    }
}

/// Restricts SQLite's files to their owner, because definitions hold secrets and SQLite makes its files readable by
/// all. A journal that SQLite creates later inherits the database's mode.
async fn keep_private(pool: &AnyPool) -> sqlx::Result<()> {
    let (file,): (String,) =
        sqlx::query_as("SELECT file FROM pragma_database_list WHERE name = 'main'").fetch_one(pool).await?;
    let files = ["", "-wal", "-shm", "-journal"].map(|suffix| format!("{file}{suffix}"));
    let mut present = files.iter().filter(|path| !file.is_empty() && Path::new(path).exists());
    Ok(present.try_for_each(|path| std::fs::set_permissions(path, Permissions::from_mode(0o600)))?)
}

fn lock(folder: &Path) -> Result<File> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::fatal(format!("cannot use the data folder {}: {cause}", folder.display()))
    };
    let file =
        DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| File::create(folder.join("lock")));
    let file = file.map_err(|cause| unusable(&cause))?;
    file.try_lock().map_err(|_| unusable(&"another daemon has it")).map(|()| file)
}

/// Runs a query within `QUERY_TIMEOUT`, and reports any failure as transient.
async fn with_timeout<T>(query: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let unavailable = |cause: &dyn std::fmt::Display| Error::transient(format!("the catalog is unavailable: {cause}"));
    let answer = tokio::time::timeout(QUERY_TIMEOUT, query).await.map_err(|_| unavailable(&"it does not answer"))?;
    answer.map_err(|cause| unavailable(&cause))
}
