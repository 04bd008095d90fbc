//! Keeps the process small.

use std::sync::Arc;
use std::time::Duration;

use crate::resources::Resources;

const TRIM_INTERVAL: Duration = Duration::from_secs(2);

/// With them, each few bytes that outlive a batch would pin 2 MiB.
pub fn disable_huge_pages() {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no pointers.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
}

/// For a process that is often idle.
pub fn trim_when_idle(resources: Arc<Resources>) {
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(TRIM_INTERVAL).await;
            if resources.is_idle() {
                // Left alone, mimalloc returns memory only while it hands out more.
                mimalloc::collect(true);
            }
        }
    });
}
