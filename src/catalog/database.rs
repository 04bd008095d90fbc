//! Connects to SQLite or PostgreSQL, and runs statements in a way that survives poolers and failovers.

use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::any::{AnyArguments, AnyPoolOptions, AnyRow};
use sqlx::pool::PoolConnection;
use sqlx::query::QueryAs;
use sqlx::{Any, AnyPool, Connection, FromRow};

use crate::error::{Error, Result};
use crate::settings::{Secret, Settings};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const SHARED_CONNECTIONS: u32 = 4;
/// sqlx prepares a statement and runs it in two exchanges, and only a transaction keeps a pooler from changing the server
/// between them. `READ WRITE` fails on a standby. The timeout frees the rows of a replica that is paused.
const BEGIN: &str = "BEGIN READ WRITE; SET LOCAL idle_in_transaction_session_timeout = '3s'";

pub struct Database {
    pool: Mutex<AnyPool>,
    /// The lock on the data folder, which keeps a second daemon out of a SQLite catalog. It is `None` for PostgreSQL,
    /// which replicas share.
    lock: Option<File>,
}

/// A connection to PostgreSQL that is closed unless its transaction has ended well. After an error or a timeout, it may
/// lead to a server that is no longer the primary.
struct Suspect(Option<PoolConnection<Any>>);

impl Drop for Suspect {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(PoolConnection::close_on_drop);
    }
}

impl Database {
    pub async fn open(settings: &Settings) -> Result<Self> {
        let folder = &settings.data_dir;
        let (url, lock) = match settings.database_url.as_ref().map(Secret::reveal) {
            Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                (postgres_url(url)?, None)
            }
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
            cause if cause.to_string().contains("extra_float_digits") => {
                unopened(&"PgBouncer needs `ignore_startup_parameters = extra_float_digits`")
            }
            cause => unopened(&cause),
        })?;
        let database = Self { pool: Mutex::new(pool), lock };
        database.migrate().await.map_err(|cause| unopened(&cause))?;
        Ok(database)
    }

    pub fn is_shared(&self) -> bool {
        self.lock.is_none()
    }

    fn pool(&self) -> AnyPool {
        self.pool.lock().clone()
    }

    async fn migrate(&self) -> sqlx::Result<()> {
        let pool = self.pool();
        let mut migrator = sqlx::migrate!();
        if !self.is_shared() {
            keep_private(&pool).await?;
            return Ok(migrator.run(&pool).await?);
        }
        // sqlx's own lock belongs to a session, which a pooler does not keep.
        let mut connection = pool.acquire().await?;
        let mut transaction = connection.begin().await?;
        sqlx::raw_sql("SELECT CAST(pg_advisory_xact_lock(hashtext('alluvium')) AS TEXT)")
            .execute(&mut *transaction)
            .await?;
        migrator.set_locking(false).run_direct(None, &mut *transaction, false).await?;
        transaction.commit().await
    }

    /// Runs one statement, which commits by itself, and returns its rows. Any failure is reported as transient.
    pub async fn run<T>(&self, query: QueryAs<'_, Any, T, AnyArguments>) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        let exchange = async {
            if !self.is_shared() {
                return query.fetch_all(&self.pool()).await;
            }
            let mut suspect = self.begin().await?;
            let connection = &mut **suspect.0.as_mut().expect("the connection is held");
            let rows = query.fetch_all(&mut *connection).await?;
            sqlx::raw_sql("COMMIT").execute(connection).await?;
            suspect.0.take();
            Ok(rows)
        };
        let unavailable =
            |cause: &dyn std::fmt::Display| Error::transient(format!("the catalog is unavailable: {cause}"));
        let Ok(answer) = tokio::time::timeout(QUERY_TIMEOUT, exchange).await else {
            if self.is_shared() {
                self.replace_pool();
            }
            return Err(unavailable(&"it does not answer"));
        };
        answer.map_err(|cause| unavailable(&cause))
    }

    /// Gives up every connection to a server that has fallen silent. Closing the idle ones would not be enough: sqlx
    /// pings a connection that is given back, with no timeout, and the connection keeps its place in the pool meanwhile.
    fn replace_pool(&self) {
        let mut pool = self.pool.lock();
        *pool = pool.options().clone().connect_lazy_with(pool.connect_options().as_ref().clone());
    }

    /// Passes over the connections that a failover has left in the pool.
    async fn begin(&self) -> sqlx::Result<Suspect> {
        let mut tries = 0;
        loop {
            let mut suspect = Suspect(None);
            let connection = suspect.0.insert(self.pool().acquire().await?);
            match sqlx::raw_sql(BEGIN).execute(&mut **connection).await {
                Err(_) if tries < SHARED_CONNECTIONS => tries += 1,
                begun => return begun.map(|_| suspect),
            }
        }
    }
}

/// Turns named statements off, since a pooler may give each transaction another server.
fn postgres_url(given: &str) -> Result<String> {
    let advice = "write it like postgres://user:password@host:5432/name, with one host";
    let mut url = url::Url::parse(given).map_err(|_| Error::invalid(advice).at("database_url"))?;
    url.query_pairs_mut().append_pair("statement-cache-capacity", "0");
    Ok(url.into())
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
