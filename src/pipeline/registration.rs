//! Keeps each table's entry in its catalog up to date, in the background. A catalog never holds up a batch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Context, Stream};
use crate::error::{Error, ErrorKind, Result};
use crate::metastore::{Description, Registration, RegistrationState, Registrations};
use crate::sink::{Sinks, TableSink};
use crate::table::Table;
use crate::telemetry::Warnings;

/// The start of a stream waits this long to learn whether its names are free.
const LOOK_TIME: Duration = Duration::from_secs(2);
const REGISTRATION_TIME: Duration = Duration::from_secs(15);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// The entries of a stream's tables, by their names.
#[derive(Default)]
pub struct Entries(HashMap<String, Arc<Registration>>);

impl Entries {
    pub fn new(definition: &crate::definition::Definition, sinks: &Sinks, context: &Context) -> Result<Self> {
        let mut entries = HashMap::new();
        let registered = sinks.tables_and_quarantine().filter(|sink| sink.options.catalog.is_some());
        for ((field, catalog), sink) in definition.catalogs().zip(registered) {
            let profile = sink.folder.profile.as_deref();
            let entry = Registration::new(catalog, profile, &context.storage, context.allowlist.as_deref());
            entries.insert(catalog.name(), Arc::new(entry.map_err(|error| error.at(field))?));
        }
        Ok(Self(entries))
    }

    pub fn of(&self, sink: &TableSink) -> Option<&Arc<Registration>> {
        self.0.get(&sink.options.catalog.as_ref()?.name())
    }
}

impl Stream {
    /// Refuses a stream whose entry in a catalog is another table's, if the catalog says so in time.
    pub async fn require_own_entries(&self) -> Result<()> {
        let loader = &self.loader;
        let registered =
            loader.sinks.tables_and_quarantine().filter_map(|sink| Some((sink, loader.upkeep.entries.of(sink)?)));
        for ((field, _), (sink, entry)) in Vec::from_iter(loader.definition.catalogs().zip(registered)) {
            if let Ok(Err(error)) = tokio::time::timeout(LOOK_TIME, entry.require_free(&sink.folder.location)).await
                && error.kind == ErrorKind::Conflict
            {
                return Err(error.at(field));
            }
        }
        Ok(())
    }
}

/// Registers the table, and again whenever its columns change. It makes one last attempt once `ending` is cancelled.
pub async fn keep_registered(
    entry: Arc<Registration>,
    mut updates: watch::Receiver<Table>,
    is_quarantine: bool,
    statuses: Registrations,
    ending: CancellationToken,
) {
    let warned = Warnings::default();
    let mut registered = None;
    let mut backoff = FIRST_BACKOFF;
    loop {
        let is_last = ending.is_cancelled();
        let table = updates.borrow_and_update().clone();
        let description = describe(&table);
        // A table that no batch has reached may yet get other columns. Those of the quarantine are fixed.
        let mut is_due = (table.batch().is_some() || is_quarantine) && registered.as_ref() != Some(&description);
        if is_due {
            let attempt =
                tokio::time::timeout(REGISTRATION_TIME, entry.register(&table.folder.location, &description)).await;
            match attempt.unwrap_or_else(|_| Err(Error::transient("the catalog does not answer"))) {
                Ok(()) => {
                    statuses.set(&entry.name, RegistrationState::Registered, None);
                    (registered, backoff, is_due) = (Some(description), FIRST_BACKOFF, false);
                }
                Err(error) => {
                    let state = if error.kind == ErrorKind::Conflict {
                        RegistrationState::Refused
                    } else {
                        RegistrationState::Pending
                    };
                    statuses.set(&entry.name, state, Some(&error));
                    warned.once(format!("cannot register {}: {error}", entry.name));
                }
            }
        }
        if is_last {
            return;
        }
        if is_due {
            ending.run_until_cancelled(tokio::time::sleep(backoff)).await;
            backoff = MAX_BACKOFF.min(2 * backoff);
        } else if let Some(Err(_)) = ending.run_until_cancelled(updates.changed()).await {
            return;
        }
    }
}

fn describe(table: &Table) -> Description {
    let schema: serde_json::Value = serde_json::from_str(table.schema_json()).unwrap_or_default();
    Description {
        columns: table.columns().to_vec(),
        fields: schema["fields"].as_array().cloned().unwrap_or_default(),
        partition_by: table.partition_by().to_vec(),
    }
}
