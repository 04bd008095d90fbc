//! Sets up logging, and holds the metrics and the helpers for warnings.

mod metrics;

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::MakeWriter;

pub use self::metrics::{Metrics, StreamMetrics};
use crate::error::{ErrorKind, Result};
use crate::settings::LogFormat;

/// Installs the logger. Libraries stay silent unless `ALLUVIUM_LOG` names them, because their lines may quote a store's
/// replies.
pub fn start_logging(format: LogFormat, has_times: bool, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let filter = match std::env::var("ALLUVIUM_LOG") {
        Ok(level) if !level.contains('=') => EnvFilter::new(format!("alluvium={level}")),
        given => EnvFilter::new(given.as_deref().unwrap_or("alluvium=info")),
    };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text if has_times => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).without_time().init(),
    }
}

/// Logs the failure of a housekeeping task as a warning, since such a failure must never fail a batch. A task that was
/// abandoned has not failed.
pub fn best_effort(task: &str, outcome: Result<()>) {
    if let Err(error) = outcome
        && error.kind != ErrorKind::Abandoned
    {
        tracing::warn!("cannot {task}: {error}");
    }
}

/// Logs each distinct warning once, where every listing or batch would otherwise repeat it.
#[derive(Default)]
pub struct Warnings(parking_lot::Mutex<std::collections::HashSet<u64>>);

impl Warnings {
    pub fn once(&self, warning: String) {
        const REMEMBERED: usize = 100_000;
        let mut given = self.0.lock();
        if given.len() == REMEMBERED {
            given.clear();
        }
        if given.insert(xxhash_rust::xxh3::xxh3_64(warning.as_bytes())) {
            tracing::warn!("{}", crate::error::printable(&warning));
        }
    }
}
