//! A run is a sequence of entries that is sorted by key, and split into files of bounded size.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::file::RunFile;
use super::key::Key;
use super::layout::FileBuilder;
use crate::error::Result;
use crate::record::StateFile;
use crate::scratch::Scratch;
use crate::storage::Folder;

#[derive(Clone, Default)]
pub struct Run {
    pub files: Vec<Arc<RunFile>>,
}

impl Run {
    pub fn in_checkpoint(folder: &Folder, files: &[StateFile]) -> Self {
        let scratch = Arc::default();
        Self { files: files.iter().map(|file| Arc::new(RunFile::in_checkpoint(folder, file, &scratch))).collect() }
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.outline.bytes).sum()
    }

    /// Whether the watermark has closed every entry.
    pub fn is_closed_by(&self, watermark: Option<i64>) -> bool {
        self.files.iter().all(|file| file.outline.expiries.is_some_and(|(_, latest)| Some(latest) <= watermark))
    }

    /// Pairs each file with those of the ascending `keys` that fall in its range, if any do.
    pub fn route<'a>(&'a self, mut keys: &'a [Key]) -> impl Iterator<Item = (&'a RunFile, &'a [Key])> {
        self.files.iter().rev().filter_map(move |file| {
            let own = keys.split_off(keys.partition_point(|key| *key < file.first_key())..)?;
            (!own.is_empty()).then_some((&**file, own))
        })
    }
}

/// Where a new run is written.
#[derive(Clone)]
pub enum Destination {
    Memory,
    Scratch,
    /// The files' paths in the checkpoint's folder start with this prefix.
    Checkpoint(Folder, String),
}

/// Returns a prefix for the paths of new state files, which no other attempt at the batch uses.
pub fn new_prefix(batch: u64) -> String {
    format!("state/{batch:020}-{}", uuid::Uuid::new_v4())
}

pub fn path(prefix: &str, number: usize) -> String {
    format!("{prefix}-{number}.v2")
}

pub struct RunWriter {
    destination: Destination,
    builder: FileBuilder,
    run: Run,
    scratch: Arc<Scratch>,
    /// The upload of the previous file, which runs while the next file is encoded.
    upload: Option<JoinHandle<Result<()>>>,
}

impl RunWriter {
    pub fn new(destination: Destination) -> Self {
        Self {
            destination,
            builder: FileBuilder::default(),
            run: Run::default(),
            scratch: Arc::default(),
            upload: None,
        }
    }

    /// Keys must be added in ascending order.
    #[inline]
    pub fn add(&mut self, key: Key, value: &[u8]) -> Result<()> {
        self.builder.add(key, value);
        if self.builder.is_full() { self.end_file() } else { Ok(()) }
    }

    /// A run for the checkpoint is durable when this returns.
    pub fn finish(mut self) -> Result<Run> {
        if !self.builder.is_empty() {
            self.end_file()?;
        }
        self.await_upload().map(|()| self.run)
    }

    fn end_file(&mut self) -> Result<()> {
        let (outline, bytes) = std::mem::take(&mut self.builder).finish();
        let file = match self.destination.clone() {
            Destination::Memory => RunFile::local(outline, bytes, true, &self.scratch)?,
            Destination::Scratch => RunFile::local(outline, bytes, false, &self.scratch)?,
            Destination::Checkpoint(folder, prefix) => {
                let stored = StateFile { path: path(&prefix, self.run.files.len()), outline };
                let file = RunFile::in_checkpoint(&folder, &stored, &self.scratch);
                self.await_upload()?;
                self.upload = Some(tokio::spawn(async move { folder.write(&stored.path, bytes).await }));
                file
            }
        };
        self.run.files.push(Arc::new(file));
        Ok(())
    }

    fn await_upload(&mut self) -> Result<()> {
        self.upload.take().map_or(Ok(()), |upload| Handle::current().block_on(upload)?)
    }
}
