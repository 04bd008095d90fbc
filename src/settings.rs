//! The settings of the process. They come from a TOML file, which `ALLUVIUM_*` variables override, and flags override
//! both.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sysinfo::{MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::definition::{Size, Span};
use crate::error::{Error, Result};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: String,
    pub data_dir: PathBuf,
    pub streams: Option<PathBuf>,
    pub database_url: Option<Secret>,
    pub token: Option<Secret>,
    pub read_token: Option<Secret>,
    pub allowed_locations: Vec<String>,
    pub shutdown_timeout: Span,
    pub log_format: LogFormat,
    pub threads: usize,
    pub memory_budget: Size,
    pub query_max_rows: usize,
    pub query_timeout: Span,
    pub query_memory: Size,
    pub storage: BTreeMap<String, StorageProfile>,
}

/// The settings that an environment variable can set. Other `ALLUVIUM_*` variables are ignored, because Kubernetes
/// creates some for a service of that name.
const FROM_ENVIRONMENT: &str = "listen data_dir streams database_url token read_token shutdown_timeout log_format \
                                threads memory_budget query_max_rows query_timeout query_memory";

impl Default for Settings {
    fn default() -> Self {
        let seconds = |count| Span(std::time::Duration::from_secs(count));
        let memory = memory_limit();
        let share = |percent: u64, most: u64| Size(if memory == 0 { most } else { most.min(memory / 100 * percent) });
        Self {
            listen: "127.0.0.1:8470".to_owned(),
            data_dir: "alluvium-data".into(),
            streams: None,
            database_url: None,
            token: None,
            read_token: None,
            allowed_locations: vec![".".to_owned()],
            shutdown_timeout: seconds(25),
            log_format: LogFormat::Text,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory_budget: share(40, 768 << 20),
            query_max_rows: 10_000,
            query_timeout: seconds(30),
            query_memory: share(25, 512 << 20),
            storage: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::read(file).map_err(|error| Error::invalid(format!("wrong settings: {}", without_source_lines(&error))))
    }

    fn read(file: Option<&Path>) -> Result<Self, config::ConfigError> {
        let variable = |key: &str| std::env::var(format!("ALLUVIUM_{}", key.to_uppercase())).ok();
        let mut layers = config::Config::builder();
        if let Some(file) = file {
            layers = layers.add_source(config::File::from(file).format(config::FileFormat::Toml));
        }
        for key in FROM_ENVIRONMENT.split_whitespace() {
            layers = layers.set_override_option(key, variable(key).filter(|value| !value.is_empty()))?;
        }
        let list =
            |text: String| text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect();
        let locations: Option<Vec<String>> = variable("allowed_locations").map(list);
        layers.set_override_option("allowed_locations", locations)?.build()?.try_deserialize()
    }
}

/// Returns the memory limit of the container or the service, or else the machine's memory. It is 0 if neither is known.
fn memory_limit() -> u64 {
    let (Ok(mut system), own) = (System::new(), Pid::from_u32(std::process::id())) else { return 0 };
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let limits = system.process(own).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}

/// Returns the error's text without the faulty line that a TOML error quotes, since that line may hold a secret.
fn without_source_lines(error: &config::ConfigError) -> String {
    error.to_string().lines().filter(|line| !line.contains(" |")).collect::<Vec<_>>().join(": ")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

/// How to reach one object store.
#[derive(Clone, Debug, Default, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct StorageProfile {
    #[serde(alias = "endpoint_url", alias = "aws_endpoint_url")]
    pub endpoint: Option<String>,
    #[serde(alias = "aws_region")]
    pub region: Option<String>,
    #[serde(alias = "aws_access_key_id")]
    pub access_key_id: Option<Secret>,
    #[serde(alias = "aws_secret_access_key")]
    pub secret_access_key: Option<Secret>,
    #[serde(alias = "aws_session_token")]
    pub session_token: Option<Secret>,
    /// The token for the Unity Catalog in which this store's tables are registered.
    pub unity_token: Option<Secret>,
    /// Any setting of the object_store crate, such as `azure_storage_account_key`.
    pub options: BTreeMap<String, Secret>,
}

/// Text that `Debug` does not show, so that it stays out of logs.
#[derive(Clone, Deserialize, serde::Serialize)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("[secret]")
    }
}
