//! Uploads that a dead writer left: drafts on a disk, and multipart uploads in S3. Azure expires its own.
//! Ending one that is still going loses nothing, since its writer then fails and tries again.

use object_store::multipart::MultipartStore;
use object_store::path::Path;
use walkdir::WalkDir;

use super::s3_requests::Upload;
use super::{Folder, Location, local};
use crate::error::{Error, Result};

impl Folder {
    /// `is_over` says of a file's name whether its upload can no longer be wanted. A draft's lock tells that.
    pub async fn end_abandoned_uploads(&self, is_over: impl Fn(&str) -> bool) -> Result<()> {
        if let Location::Local(root) = self.location.clone() {
            let files = WalkDir::new(root).into_iter().flatten().filter(|entry| entry.file_type().is_file());
            let remove = || files.for_each(|file| drop(local::remove_if_abandoned_draft(file.path())));
            return Ok(tokio::task::spawn_blocking(remove).await?);
        }
        let Some(bucket) = &self.s3 else { return Ok(()) };
        let listed =
            bucket.list_uploads().await.map_err(|_| Error::transient("the bucket's uploads cannot be listed"))?;
        for Upload { key, upload_id } in listed {
            let path = Path::parse(key).ok().filter(|path| path.prefix_matches(&self.prefix));
            if let Some(path) = path.filter(|path| path.filename().is_some_and(&is_over)) {
                self.optional(bucket.store.abort_multipart(&path, &upload_id).await)?;
            }
        }
        Ok(())
    }
}
