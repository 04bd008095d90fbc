//! Removes the drafts that a dead writer left on a local disk. Unfinished uploads to a bucket are left to the store:
//! Azure expires them by itself, and S3 does so under a lifecycle rule.

use walkdir::WalkDir;

use super::{Folder, Location, local};
use crate::error::Result;

impl Folder {
    /// Removes every draft below this folder that no writer has locked. In a bucket it does nothing.
    pub async fn remove_abandoned_drafts(&self) -> Result<()> {
        let Location::Local(root) = self.location.clone() else { return Ok(()) };
        let remove = move || {
            for entry in WalkDir::new(root).into_iter().flatten() {
                if entry.file_type().is_file() {
                    // A draft that cannot be removed only wastes space, and the next sweep tries again.
                    let _ = local::remove_if_abandoned_draft(entry.path());
                }
            }
        };
        Ok(tokio::task::spawn_blocking(remove).await?)
    }
}
