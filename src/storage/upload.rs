//! Streams one object to a store from a worker thread.

use bytes::Bytes;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::{Folder, Location};
use crate::error::Result;

/// A bucket takes no part under 5 MiB, and charges for each. A disk has no use for large parts, which only take memory.
const BUCKET_PART_BYTES: usize = 8 << 20;
const DISK_PART_BYTES: usize = 2 << 20;
const PARTS_IN_FLIGHT: usize = 3;

/// An object that is being written. It appears only once `finish` has completed, and an upload that is dropped before
/// `finish` leaves nothing behind.
pub struct Upload {
    writer: Option<BufWriter>,
    folder: Folder,
    runtime: Handle,
    pub length: u64,
}

impl Upload {
    pub fn new(folder: &Folder, relative: &str) -> Result<Self> {
        let part_bytes = if let Location::Local(_) = folder.location { DISK_PART_BYTES } else { BUCKET_PART_BYTES };
        let writer = BufWriter::with_capacity(folder.store.clone(), folder.path(relative)?, part_bytes);
        let writer = Some(writer.with_max_concurrency(PARTS_IN_FLIGHT));
        Ok(Self { writer, folder: folder.clone(), runtime: Handle::current(), length: 0 })
    }

    /// Appends bytes to the object. It blocks while the store is too slow to take more parts.
    pub fn send(&mut self, bytes: impl Into<Bytes>) -> Result<()> {
        let bytes = bytes.into();
        self.length += bytes.len() as u64;
        let writer = self.writer.as_mut().expect("only `finish` and `drop` take the writer");
        self.runtime.block_on(writer.put(bytes)).map_err(|error| self.folder.explain(&error))
    }

    /// Completes the upload in a background task.
    pub fn finish(mut self) -> JoinHandle<Result<()>> {
        let mut writer = self.writer.take().expect("taken once");
        let folder = self.folder.clone();
        self.runtime.spawn(async move {
            writer.shutdown().await.map_err(|error| match error.get_ref() {
                Some(inner) => folder.explain(inner),
                None => folder.explain(&error),
            })
        })
    }

    pub fn finish_and_wait(self) -> Result<()> {
        self.runtime.clone().block_on(self.finish())?
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take() {
            self.runtime.spawn(async move { writer.abort().await });
        }
    }
}
