//! The `serve` command, which runs the daemon, and `probe`, which asks whether it is alive.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use tokio::net::{TcpListener, lookup_host};
use tokio_util::sync::CancellationToken;

use super::args::Serve;
use super::signals::Signals;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::supervisor::Supervisor;

const PROBE_TIME: Duration = Duration::from_secs(3);

pub async fn serve(flags: Serve, mut settings: Settings, settings_file: Option<&Path>) -> Result<()> {
    settings.listen = flags.listen.unwrap_or(settings.listen);
    settings.data_dir = flags.data_dir.unwrap_or(settings.data_dir);
    settings.streams = flags.streams.or(settings.streams);
    let listener = listen(&settings).await?;
    let mut signals = Signals::new()?;
    let supervisor = Supervisor::boot(&settings, settings_file).await?;
    super::memory::trim_when_idle(Arc::clone(&supervisor.context.resources));
    let [budget, for_queries] = [settings.memory_budget, settings.query_memory].map(|size| size.0 >> 20);
    tracing::info!("threads: {}, memory_budget: {budget} MiB, query_memory: {for_queries} MiB", settings.threads);
    tracing::info!("listening on http://{}", listener.local_addr().map_err(Error::fatal)?);

    let timeout = settings.shutdown_timeout.0;
    let drained = CancellationToken::new();
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let server = axum::serve(listener, crate::api::router(Arc::clone(&supervisor), settings));
    let server = tokio::spawn(server.with_graceful_shutdown(drained.clone().cancelled_owned()).into_future());
    signals.next().await;
    tracing::info!("shutting down");
    let end = async {
        supervisor.drain().await;
        drained.cancel();
        server.await
    };
    tokio::select! {
        _ = tokio::time::timeout(timeout.mul_f64(0.95), end) => {}
        _ = signals.next() => {}
    }
    Ok(())
}

/// Binds the API's address. It refuses token settings that would leave the daemon open to others.
async fn listen(settings: &Settings) -> Result<TcpListener> {
    if [&settings.token, &settings.read_token].into_iter().flatten().any(|token| token.reveal().trim().is_empty()) {
        return Err(Error::invalid("a token cannot be empty"));
    }
    if settings.read_token.is_some() && settings.token.is_none() {
        return Err(Error::invalid("ALLUVIUM_READ_TOKEN needs ALLUVIUM_TOKEN; without it, everyone may do everything"));
    }
    let address = &settings.listen;
    let found = lookup_host(address).await.map_err(|cause| {
        Error::invalid(format!("cannot listen on {address}: {cause}; write it like 127.0.0.1:8470"))
    })?;
    let found: Vec<_> = found.collect();
    if settings.token.is_none() && !found.iter().all(|address| address.ip().is_loopback()) {
        return Err(Error::invalid(format!(
            "without a token the daemon listens on loopback only; set ALLUVIUM_TOKEN to listen on {address}"
        )));
    }
    TcpListener::bind(&found[..]).await.map_err(|cause| Error::fatal(format!("cannot listen on {address}: {cause}")))
}

pub async fn probe(settings: &Settings) -> Result<()> {
    let address = settings.listen.replace("0.0.0.0:", "127.0.0.1:").replace("[::]:", "[::1]:");
    let ask = async {
        let client = reqwest::Client::builder().no_proxy().timeout(PROBE_TIME).build()?;
        client.get(format!("http://{address}/livez")).send().await?.error_for_status()
    };
    ask.await
        .map(drop)
        .map_err(|cause| Error::fatal(format!("no daemon is alive at {address}: {}", cause.without_url())))
}
