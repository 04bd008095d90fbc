//! The local disk as an object store whose writes survive a power cut. It wraps object_store's `LocalFileSystem`, which
//! never syncs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result, UploadPart,
};

use super::{Location, causes};
use crate::error::Error;

#[derive(Debug, Default)]
pub struct DurableDisk(LocalFileSystem);

impl std::fmt::Display for DurableDisk {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("DurableDisk")
    }
}

#[async_trait]
impl ObjectStore for DurableDisk {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let target = self.0.path_to_filesystem(location)?;
        let replace = match options.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return Err(unsupported("conditional update")),
        };
        blocking(move || {
            let draft = Draft::beside(target)?;
            payload.iter().try_for_each(|part| (&draft.file).write_all(part))?;
            draft.publish(replace)
        })
        .await
    }

    async fn put_multipart_opts(&self, location: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let target = self.0.path_to_filesystem(location)?;
        Ok(Box::new(DraftUpload { draft: Arc::new(blocking(move || Draft::beside(target)).await?), length: 0 }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(location, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(unsupported("copy"))
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.0.rename_opts(from, to, options).await?;
        let target = self.0.path_to_filesystem(to)?;
        blocking(move || sync_folder(target.parent().ok_or(ErrorKind::InvalidInput)?)).await
    }
}

const DRAFT: &str = ".draft#";

/// A file being written under a name that `LocalFileSystem` does not list. It is locked while its writer lives.
#[derive(Debug)]
struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    fn beside(target: PathBuf) -> io::Result<Self> {
        let folder = target.parent().ok_or(ErrorKind::InvalidInput)?;
        create_folder(folder)?;
        loop {
            let path = folder.join(format!("{DRAFT}{}", uuid::Uuid::new_v4().as_u128()));
            let file = File::create_new(&path)?;
            // Upkeep may have removed the draft between its creation and its locking, in which case the loop makes
            // another. On a file system without locks, upkeep removes no drafts.
            if file.lock().is_err() || path.exists() {
                return Ok(Self { file, path, target });
            }
        }
    }

    /// Durably gives the draft its final name. Unless `replace` is set, it uses a hard link, which fails if the name
    /// exists.
    fn publish(&self, replace: bool) -> io::Result<PutResult> {
        self.file.sync_all()?;
        if replace { fs::rename(&self.path, &self.target) } else { fs::hard_link(&self.path, &self.target) }?;
        sync_folder(self.target.parent().ok_or(ErrorKind::InvalidInput)?)?;
        Ok(PutResult { e_tag: None, version: None })
    }
}

/// Removes `path` if it is a draft that nobody has locked, which means that its writer is dead.
pub fn remove_if_abandoned_draft(path: &FilePath) -> io::Result<()> {
    if !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT.as_bytes())) {
        return Ok(());
    }
    let draft = File::options().write(true).open(path)?;
    if draft.try_lock().is_ok() { fs::remove_file(path) } else { Ok(()) }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The error is ignored because a draft that was renamed is already gone.
        let _ = fs::remove_file(&self.path);
    }
}

#[derive(Debug)]
struct DraftUpload {
    draft: Arc<Draft>,
    length: u64,
}

#[async_trait]
impl MultipartUpload for DraftUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let draft = Arc::clone(&self.draft);
        let mut offset = self.length;
        self.length += data.content_length() as u64;
        blocking(move || {
            for part in data.iter() {
                draft.file.write_all_at(part, offset)?;
                offset += part.len() as u64;
            }
            // Syncing each part lets the disk work while the next part is encoded, and keeps the final sync short.
            draft.file.sync_data()
        })
        .boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let draft = Arc::clone(&self.draft);
        blocking(move || draft.publish(true)).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Works like `create_dir_all`, but also syncs the name of each folder that it creates.
fn create_folder(folder: &FilePath) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let Some(parent) = folder.parent() else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if folder.is_dir() => sync_folder(parent),
        _ => Err(ErrorKind::NotADirectory.into()),
    }
}

pub fn sync_folder(folder: &FilePath) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => object_store::Error::AlreadyExists { path: String::new(), source: error.into() },
        _ => object_store::Error::Generic { store: "disk", source: error.into() },
    })
}

fn unsupported(operation: &str) -> object_store::Error {
    object_store::Error::NotImplemented { operation: operation.to_owned(), implementer: "DurableDisk".to_owned() }
}

pub fn explain(location: &Location, error: &(dyn std::error::Error + 'static)) -> Error {
    match causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => match cause.kind() {
            ErrorKind::PermissionDenied
            | ErrorKind::ReadOnlyFilesystem
            | ErrorKind::NotADirectory
            | ErrorKind::InvalidFilename => {
                Error::fatal(format!("{location}: {cause}; check the path and its permissions"))
            }
            _ => Error::transient(format!("{location}: {cause}")),
        },
        None => Error::fatal(format!("{location}: {error}")),
    }
}
