//! What the streams of one process share.

use std::sync::Arc;

use crate::definition::Definition;
use crate::error::Result;
use crate::metastore::resolve_paths;
use crate::resources::Resources;
use crate::settings::Settings;
use crate::sink::CustomSinks;
use crate::source::kafka::Cluster;
use crate::storage::{Allowlist, Storage};

#[derive(Clone)]
pub struct Context {
    pub storage: Arc<Storage>,
    pub resources: Arc<Resources>,
    /// A definition that came over HTTP may name only what this list permits.
    pub allowlist: Option<Arc<Allowlist>>,
    pub custom_sinks: CustomSinks,
    /// The fault simulation puts its own log in the place of a source's brokers.
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl Context {
    /// Reads a definition's file, and looks up the paths that it leaves to a catalog.
    pub async fn load_definition(&self, path: &std::path::Path) -> Result<Definition> {
        let mut definition = Definition::load(path)?;
        resolve_paths(&mut definition, &self.storage, None).await.map(|()| definition)
    }

    pub fn new(settings: &Settings) -> Self {
        Self {
            storage: Arc::new(Storage::new(settings.storage.clone())),
            resources: Resources::new(settings.threads.max(1), settings.memory_budget.0 as usize),
            allowlist: None,
            custom_sinks: CustomSinks::new(),
            cluster: None,
        }
    }
}
