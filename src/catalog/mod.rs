//! The daemon's database, in SQLite or PostgreSQL. It holds each stream's definition, whether the stream should run, and
//! its recent jobs. A stream's progress is not here, but in its checkpoint.

mod database;
mod jobs;
mod leases;

use std::collections::HashMap;

use sqlx::query_as;
use xxhash_rust::xxh3::xxh3_64;

use self::database::Database;
pub use self::jobs::StoredJob;
pub use self::leases::{LEASE, Lease};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::settings::Settings;

pub struct Catalog {
    database: Database,
}

/// A definition that was sent to the daemon.
#[derive(Clone, PartialEq)]
pub struct Submitted {
    pub definition: Definition,
    /// The text that was sent, with its secrets hidden. A definition from a file has none.
    pub text: Option<String>,
}

/// What the catalog stores about one stream.
#[derive(Clone, PartialEq)]
pub struct Stored {
    pub definition: Definition,
    pub text: Option<String>,
    /// Whether the operator wants the stream to run.
    pub is_wanted: bool,
    /// Whether the definition came from the operator's own files. One that came over HTTP is held to
    /// `allowed_locations`.
    pub is_trusted: bool,
    /// The definition under which a rebuild has begun. It takes effect once the rebuild is committed.
    pub pending: Option<Submitted>,
}

impl Submitted {
    pub fn stored(self, is_wanted: bool) -> Stored {
        Stored { definition: self.definition, text: self.text, is_wanted, is_trusted: false, pending: None }
    }
}

pub struct Row {
    pub name: String,
    /// A random number that is replaced on every save, so that replicas notice a change.
    pub revision: i64,
    /// An error if the stored definition cannot be parsed. That fails this stream only, and not the whole listing.
    pub stored: Result<Stored>,
}

/// A text is stored under the hash of its definition's JSON, since a replica of an earlier release changes the
/// definition and leaves the text.
fn text_key(json: &str) -> String {
    format!("{:x}", xxh3_64(json.as_bytes()))
}

impl Catalog {
    pub async fn open(settings: &Settings) -> Result<Self> {
        Ok(Self { database: Database::open(settings).await? })
    }

    pub fn is_shared(&self) -> bool {
        self.database.is_shared()
    }

    /// Returns the stream with this name, or every stream if no name is given.
    pub async fn streams(&self, name: Option<&str>) -> Result<Vec<Row>> {
        type Columns = (String, i64, String, String, String, String, String);
        let query = query_as(
            "SELECT name, revision, definition, wanted, origin, pending, texts FROM streams WHERE $1 IN (name, '')",
        );
        let row = |(name, revision, json, wanted, origin, pending, texts): Columns| {
            let texts: HashMap<String, Option<String>> = serde_json::from_str(&texts).unwrap_or_default();
            let submitted = |json: &str, role: &str| {
                let text = texts.get(&format!("{role}:{}", text_key(json))).cloned().flatten();
                serde_json::from_str(json).map(|definition| Submitted { definition, text })
            };
            let stored = submitted(&json, "definition").map(|given| Stored {
                is_trusted: origin == "file",
                pending: submitted(&pending, "pending").ok(),
                ..given.stored(wanted == "running")
            });
            Row {
                name,
                revision,
                stored: stored.map_err(|cause| Error::fatal(format!("the stored definition cannot be read: {cause}"))),
            }
        };
        Ok(self.database.run(query.bind(name.unwrap_or(""))).await?.into_iter().map(row).collect())
    }

    /// Inserts or updates a stream, and returns its new revision.
    pub async fn save(&self, stream: &Stored) -> Result<i64> {
        let query = query_as::<_, ()>(
            "INSERT INTO streams (name, definition, wanted, origin, revision, pending, texts) \
             VALUES ($1, $2, $3, $4, $5, $6, $7) \
             ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, wanted = excluded.wanted, \
             origin = excluded.origin, revision = excluded.revision, pending = excluded.pending, texts = excluded.texts",
        );
        let json = stream.definition.to_json().to_string();
        let pending =
            stream.pending.as_ref().map(|pending| pending.definition.to_json().to_string()).unwrap_or_default();
        let texts = HashMap::from([
            (format!("definition:{}", text_key(&json)), stream.text.as_ref()),
            (
                format!("pending:{}", text_key(&pending)),
                stream.pending.as_ref().and_then(|pending| pending.text.as_ref()),
            ),
        ]);
        let revision = fastrand::i64(1..);
        let query = query
            .bind(&stream.definition.name)
            .bind(json)
            .bind(if stream.is_wanted { "running" } else { "stopped" })
            .bind(if stream.is_trusted { "file" } else { "http" })
            .bind(revision)
            .bind(pending)
            .bind(serde_json::to_string(&texts)?);
        self.database.run(query).await.map(|_| revision)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        for statement in ["DELETE FROM streams WHERE name = $1", "DELETE FROM jobs WHERE stream = $1"] {
            self.database.run(query_as::<_, ()>(statement).bind(name)).await?;
        }
        Ok(())
    }
}
