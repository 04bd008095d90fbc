//! Registers Delta tables in the catalogs through which analysts find them: AWS Glue and Unity Catalog.

mod glue;
mod unity;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::definition::{Definition, Sink, TableCatalog};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::schema::Column;
use crate::storage::{Allowlist, Location, Storage};

/// What a catalog is told about a table.
#[derive(Clone, PartialEq)]
pub struct Description {
    pub columns: Vec<Column>,
    /// The same columns in Delta's JSON.
    pub fields: Vec<Value>,
    pub partition_by: Vec<String>,
}

/// One table's place in a catalog.
#[async_trait]
trait Client: Send + Sync {
    fn url(&self) -> &url::Url;

    async fn entry(&self) -> Result<Option<Entry>>;

    async fn create(&self, location: &Location, table: &Description) -> Result<()>;

    /// Changes nothing if the entry is up to date.
    async fn update(&self, entry: &Entry, location: &Location, table: &Description) -> Result<()>;
}

struct Entry {
    location: String,
    is_delta: bool,
    /// The entry as the catalog gave it.
    document: Value,
}

pub struct Registration {
    /// Such as `glue:sales.orders`.
    pub name: String,
    client: Box<dyn Client>,
}

impl Registration {
    pub fn new(
        catalog: &TableCatalog,
        profile: Option<&str>,
        storage: &Storage,
        allowlist: Option<&Allowlist>,
    ) -> Result<Self> {
        let profile = profile.map(|name| storage.profile(name)).transpose()?;
        let client: Box<dyn Client> = match catalog {
            TableCatalog::Glue(table) => Box::new(glue::Glue::new(table, profile)?),
            TableCatalog::Unity(table) => Box::new(unity::Unity::new(table, profile)?),
        };
        if allowlist.is_some_and(|list| !list.permits_url(client.url())) {
            let address = client.url().origin().ascii_serialization();
            return Err(Error::new(
                ErrorKind::Forbidden,
                format!("{address} lies outside the daemon's `allowed_locations`"),
            ));
        }
        Ok(Self { name: catalog.name(), client })
    }

    /// Fails with a conflict if the name belongs to another table.
    pub async fn require_free(&self, location: &Location) -> Result<()> {
        self.own_entry(location).await.map(drop)
    }

    pub async fn register(&self, location: &Location, table: &Description) -> Result<()> {
        match self.own_entry(location).await? {
            Some(entry) => self.client.update(&entry, location, table).await,
            None => match self.client.create(location, table).await {
                // Another shard may have made the entry meanwhile.
                Err(_) if matches!(self.own_entry(location).await, Ok(Some(_))) => Ok(()),
                created => created,
            },
        }
    }

    async fn own_entry(&self, location: &Location) -> Result<Option<Entry>> {
        let Some(entry) = self.client.entry().await? else { return Ok(None) };
        if self.location_of(&entry)?.is_same_place(location) {
            return Ok(Some(entry));
        }
        Err(Error::conflict(format!(
            "{} points to {}, and not to {location}; it is left as it is, so use another name, or drop that entry",
            self.name,
            printable(&entry.location)
        )))
    }

    fn location_of(&self, entry: &Entry) -> Result<Location> {
        // Hadoop writes a local path as `file:/path`.
        let spelled = match entry.location.strip_prefix("file:") {
            Some(path) => format!("file:///{}", path.trim_start_matches('/')),
            None => entry.location.clone(),
        };
        let location = Location::parse(&spelled)
            .ok()
            .filter(|_| entry.is_delta && (spelled.contains("://") || spelled.starts_with('/')));
        location.ok_or_else(|| {
            let place = printable(&entry.location);
            Error::conflict(format!(
                "{} ({place}) is not a Delta table in a folder or a bucket; it is left as it is, so use another name",
                self.name
            ))
        })
    }
}

/// Gives each Delta sink without a `path` the location that its catalog has for it.
pub async fn resolve_paths(
    definition: &mut Definition,
    storage: &Storage,
    allowlist: Option<&Allowlist>,
) -> Result<()> {
    for (position, sink) in definition.sinks.iter_mut().enumerate() {
        let field = format!("{}.catalog", sink.field(position));
        let Sink::Delta(sink) = sink else { continue };
        let Some(catalog) = sink.catalog.as_ref().filter(|_| sink.path.is_empty()) else { continue };
        let look = async {
            let registration = Registration::new(
                catalog,
                sink.storage.as_deref().or(definition.storage.as_deref()),
                storage,
                allowlist,
            )?;
            match registration.client.entry().await? {
                Some(entry) => registration.location_of(&entry),
                None => Err(Error::invalid(format!(
                    "{} does not exist; give the sink a `path`, and it is registered",
                    registration.name
                ))),
            }
        };
        sink.path = look.await.map_err(|error| error.at(field))?.to_string();
    }
    Ok(())
}

/// How a table stands with its catalog.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RegistrationStatus {
    pub name: String,
    pub state: RegistrationState,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RegistrationState {
    Pending,
    Registered,
    Refused,
}

/// The statuses of a stream's tables. Clones share them.
#[derive(Clone, Default)]
pub struct Registrations(Arc<Mutex<BTreeMap<String, RegistrationStatus>>>);

impl Registrations {
    /// Starts over with the tables of a definition, none of which is known to be registered.
    pub fn reset(&self, definition: &Definition) {
        self.0.lock().clear();
        definition.catalogs().for_each(|(_, catalog)| self.set(&catalog.name(), RegistrationState::Pending, None));
    }

    pub fn set(&self, name: &str, state: RegistrationState, error: Option<&Error>) {
        let status = RegistrationStatus { name: name.to_owned(), state, error: error.map(Error::to_string) };
        self.0.lock().insert(name.to_owned(), status);
    }

    pub fn all(&self) -> Vec<RegistrationStatus> {
        self.0.lock().values().cloned().collect()
    }

    /// How many tables could not be registered. One that has yet to get its first commit does not count.
    pub fn failed(&self) -> usize {
        self.0.lock().values().filter(|status| status.error.is_some()).count()
    }
}

/// A type as Hive spells it, which both catalogs show.
fn hive_type(data_type: &DataType) -> String {
    let member = |field: &arrow::datatypes::FieldRef| format!("{}:{}", field.name(), hive_type(field.data_type()));
    match data_type {
        DataType::Int8 => "tinyint".to_owned(),
        DataType::Int16 => "smallint".to_owned(),
        DataType::Int64 => "bigint".to_owned(),
        DataType::Timestamp(..) => "timestamp".to_owned(),
        DataType::List(item) => format!("array<{}>", hive_type(item.data_type())),
        DataType::Struct(fields) => format!("struct<{}>", Vec::from_iter(fields.iter().map(member)).join(",")),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            format!("map<{},{}>", hive_type(pair[0].data_type()), hive_type(pair[1].data_type()))
        }
        other => crate::schema::type_name(other),
    }
}
