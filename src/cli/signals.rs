//! The signals that ask the process to end.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Error, Result};
use crate::run::Control;

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn new() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt()).map_err(Error::fatal)?,
            terminate: signal(SignalKind::terminate()).map_err(Error::fatal)?,
        })
    }

    /// Waits for the next signal. Returns true for SIGINT (Ctrl-C), and false for SIGTERM.
    pub async fn next(&mut self) -> bool {
        tokio::select! {
            _ = self.interrupt.recv() => true,
            _ = self.terminate.recv() => false,
        }
    }
}

/// Passes signals on to the streams of a command.
pub fn stop_on_signal(control: Control, shutdown_timeout: Duration) -> Result<()> {
    let mut signals = Signals::new()?;
    tokio::spawn(async move {
        let is_interrupt = signals.next().await;
        control.stop.cancel();
        // After SIGTERM the batch in flight gets time to finish. Ctrl-C abandons it at once.
        if !is_interrupt {
            let _ = tokio::time::timeout(shutdown_timeout.mul_f64(0.8), signals.next()).await;
        }
        control.abandon.cancel();
        // If a stream still does not end, the process exits. The commit protocol makes that safe at any point.
        let _ = tokio::time::timeout(shutdown_timeout.mul_f64(0.2), signals.next()).await;
        std::process::exit(1);
    });
    Ok(())
}
