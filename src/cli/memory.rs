//! Keeps the process's resident memory low.

use std::sync::Arc;
use std::time::Duration;

use crate::resources::Resources;

const TRIM_INTERVAL: Duration = Duration::from_secs(2);

/// Turns off transparent huge pages. With them, every small allocation that outlives a batch could pin 2 MiB.
pub fn disable_huge_pages() {
    #[cfg(target_os = "linux")]
    // SAFETY: this `prctl` call takes no pointers.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
}

/// Starts a task that returns freed memory to the system whenever no batch is running. It is meant for long-running
/// commands, which are often idle.
pub fn trim_when_idle(resources: Arc<Resources>) {
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(TRIM_INTERVAL).await;
            if resources.is_idle() {
                // By itself, mimalloc returns memory only while it is allocating, which an idle process does not do.
                mimalloc::collect(true);
            }
        }
    });
}
