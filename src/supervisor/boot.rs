//! Starts the daemon's streams: those in the catalog, and those in the `--streams` folder. A file in that folder
//! overrides the catalog's definition of the same name.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::{Supervisor, validate};
use crate::catalog::{Catalog, Stored};
use crate::definition::{Definition, definition_files, name_in};
use crate::error::ErrorKind;
use crate::error::{Error, Result};
use crate::pipeline::Context;
use crate::settings::Settings;
use crate::storage::{Allowlist, Location};
use crate::telemetry::Metrics;

impl Supervisor {
    /// Opens the catalog, and launches the streams in the background. `private` is a file that no stream from HTTP may
    /// read, such as the settings.
    pub async fn boot(settings: &Settings, private: Option<&Path>) -> Result<Arc<Self>> {
        let catalog = Catalog::open(settings).await?;
        let denied = [settings.data_dir.as_path()]
            .into_iter()
            .chain(private)
            .map(|path| Location::parse(&path.to_string_lossy()));
        let allowlist = Allowlist::new(&settings.allowed_locations, denied.collect::<Result<_>>()?);
        let supervisor = Arc::new(Self {
            allowlist: Arc::new(allowlist.map_err(|error| error.at("allowed_locations"))?),
            streams_folder: settings
                .streams
                .as_ref()
                .map(|folder| Location::parse(&folder.to_string_lossy()))
                .transpose()?,
            context: Context::new(settings),
            metrics: Metrics::new(crate::storage::REQUESTS.clone()),
            // The last fifth of the timeout is left for abandoning the batch and exiting.
            grace_period: settings.shutdown_timeout.0.mul_f64(0.8),
            shutdown: Default::default(),
            slots: Default::default(),
            stream_locks: Default::default(),
            id: format!("{}-{:08x}", sysinfo::System::host_name().unwrap_or_default(), fastrand::u32(..)),
            jobs: Default::default(),
            replica: catalog.is_shared().then(Default::default),
            catalog,
        });
        let mut files = settings.streams.as_deref().map(definitions_in).transpose()?.unwrap_or_default();
        let mut streams = BTreeMap::new();
        for row in supervisor.catalog.streams(None).await? {
            streams.insert(row.name.clone(), files.remove(&row.name));
            supervisor.slot_or_new(&row.name).store(row);
        }
        streams.extend(files.into_iter().map(|(name, file)| (name, Some(file))));
        let saving = Arc::new(Mutex::new(()));
        for (name, file) in streams {
            let saving = Arc::clone(&saving);
            let (supervisor, slot, guard) =
                (Arc::clone(&supervisor), supervisor.slot_or_new(&name), supervisor.lock_stream(&name).await);
            if supervisor.replica.is_none() {
                slot.await_start();
            }
            tokio::spawn(async move {
                let _guard = guard;
                match supervisor.apply_file(&slot, file, &saving).await {
                    Ok(()) if supervisor.replica.is_some() => {}
                    Ok(()) => supervisor.launch(&slot).await,
                    // A bad file on this replica must not stop the definition that the replicas already run.
                    Err(error) if supervisor.replica.is_some() && slot.revision().is_some() => {
                        tracing::error!(stream = slot.name, "its file is not applied: {error}");
                    }
                    Err(error) => {
                        slot.hold();
                        slot.fail(&error);
                    }
                }
            });
        }
        tokio::spawn(Arc::clone(&supervisor).maintain_leases());
        Ok(supervisor)
    }

    /// Saves the definition from a stream's file in the catalog, if it has changed. The `saving` lock lets one stream
    /// save at a time, so that no query times out merely by queueing behind the others.
    async fn apply_file(&self, slot: &super::Slot, file: Option<Result<Definition>>, saving: &Mutex<()>) -> Result<()> {
        let Some(mut definition) = file.transpose()? else { return Ok(()) };
        let earlier = slot.stored();
        self.resolve_paths(&mut definition, None).await?;
        if earlier.as_ref().is_some_and(|earlier| earlier.definition != definition) {
            validate(&slot.effective(definition.clone())?, &self.context).await?;
        }
        let stored = Stored {
            definition,
            is_wanted: earlier.as_ref().is_none_or(|earlier| earlier.is_wanted),
            is_trusted: true,
            text: None,
            pending: None,
        };
        if earlier.as_ref() != Some(&stored) {
            let _guard = saving.lock().await;
            while let Err(error) = self.save(slot, stored.clone()).await {
                if error.kind != ErrorKind::Transient || self.shutdown.is_cancelled() {
                    return Err(error);
                }
                tracing::warn!(stream = slot.name, "{error}; trying again");
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        }
        Ok(())
    }
}

/// Loads the definitions in a folder, keyed by stream name. A file that is too broken to give a name is keyed by its
/// own name, without the extension.
fn definitions_in(folder: &Path) -> Result<BTreeMap<String, Result<Definition>>> {
    let mut definitions = BTreeMap::new();
    for path in definition_files(folder).map_err(|error| error.at("streams"))? {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let loaded =
            Definition::load(&path).map_err(|error| Error::new(error.kind, format!("{}: {error}", path.display())));
        let name =
            loaded.as_ref().map_or_else(|_| name_in(&path).unwrap_or(stem), |definition| definition.name.clone());
        let is_twice = definitions.contains_key(&name);
        definitions.insert(
            name,
            if is_twice { Err(Error::invalid(format!("two files in {} define it", folder.display()))) } else { loaded },
        );
    }
    Ok(definitions)
}
