//! Keeps a long-lived process small while it has nothing to do.

use std::sync::Arc;
use std::time::Duration;

use crate::resources::Resources;

const TRIM_INTERVAL: Duration = Duration::from_secs(2);

pub fn stay_small(resources: Arc<Resources>) {
    // With huge pages, each few bytes that a stream keeps would pin 2 MiB.
    #[cfg(target_os = "linux")]
    // SAFETY: it takes no pointers.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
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
