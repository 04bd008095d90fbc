//! The daemon's definitions and wanted states. Progress is not here: it is in each stream's checkpoint.

use std::fs::File;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::settings::Settings;

pub struct Catalog {
    pool: AnyPool,
    _lock: File,
}

#[derive(Clone, PartialEq)]
pub struct Stored {
    pub definition: Definition,
    pub is_wanted: bool,
    /// It came from the operator's own files, not over HTTP.
    pub is_trusted: bool,
}

impl Catalog {
    pub async fn open(settings: &Settings) -> Result<Self> {
        let folder = &settings.data_dir;
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::fatal(format!("cannot use the data folder {}: {cause}", folder.display()))
        };
        let lock = std::fs::create_dir_all(folder)
            .and_then(|()| File::create(folder.join("lock")))
            .map_err(|cause| unusable(&cause))?;
        lock.try_lock().map_err(|_| unusable(&"another daemon has it"))?;
        let url = match &settings.database_url {
            Some(url) if url.reveal().starts_with("sqlite:") => url.reveal().to_owned(),
            Some(_) => return Err(Error::invalid("this release takes only a `sqlite:` URL").at("database_url")),
            None => format!(
                "sqlite:{}?mode=rwc",
                utf8_percent_encode(&folder.join("catalog.db").to_string_lossy(), NON_ALPHANUMERIC)
            ),
        };
        sqlx::any::install_default_drivers();
        let unopened = |cause: &dyn std::fmt::Display| Error::fatal(format!("cannot open the catalog: {cause}"));
        let pool = AnyPoolOptions::new().max_connections(1).connect(&url).await.map_err(|cause| unopened(&cause))?;
        sqlx::migrate!().run(&pool).await.map_err(|cause| unopened(&cause))?;
        Ok(Self { pool, _lock: lock })
    }

    /// By name. A row that cannot be read spoils only itself.
    pub async fn streams(&self) -> Result<Vec<(String, Result<Stored>)>> {
        let query = sqlx::query_as("SELECT name, definition, wanted, origin FROM streams");
        let rows: Vec<(String, String, String, String)> = query.fetch_all(&self.pool).await.map_err(unavailable)?;
        let stream = |(name, json, wanted, origin): (String, String, String, String)| {
            let definition = serde_json::from_str(&json)
                .map_err(|cause| Error::fatal(format!("the stored definition cannot be read: {cause}")));
            (
                name,
                definition.map(|definition| Stored {
                    definition,
                    is_wanted: wanted == "running",
                    is_trusted: origin == "file",
                }),
            )
        };
        Ok(rows.into_iter().map(stream).collect())
    }

    pub async fn save(&self, stream: &Stored) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO streams (name, definition, wanted, origin) VALUES ($1, $2, $3, $4) ON CONFLICT (name) \
             DO UPDATE SET definition = excluded.definition, wanted = excluded.wanted, origin = excluded.origin",
        );
        let query = query.bind(&stream.definition.name).bind(stream.definition.to_json().to_string());
        let query = query.bind(if stream.is_wanted { "running" } else { "stopped" }).bind(if stream.is_trusted {
            "file"
        } else {
            "http"
        });
        query.execute(&self.pool).await.map(drop).map_err(unavailable)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        sqlx::query("DELETE FROM streams WHERE name = $1")
            .bind(name)
            .execute(&self.pool)
            .await
            .map(drop)
            .map_err(unavailable)
    }
}

fn unavailable(cause: sqlx::Error) -> Error {
    Error::transient(format!("the catalog is unavailable: {cause}"))
}
