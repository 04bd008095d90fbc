//! The `files` source: a local folder, or one in a bucket.

mod adopt;
mod archive;
mod backlog;
mod batch;
mod change;
mod clean;
mod discovery;
mod folder;
mod input;
mod ledger_updates;
mod links;
mod list;
mod local;
mod marker;
mod metadata;
mod notifications;
mod order;
mod overlap;
mod path_columns;
mod pending;
mod queue;
mod read_ahead;
mod reader;
mod reading;
mod rebuild;
mod rename;
mod row_count;
mod sampling;
mod scope;
mod unfinished;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::adopt::AdoptedFiles;
use self::batch::FileBatch;
use self::folder::SourceFolder;
pub use self::folder::file_names;
use self::input::FileInput;
use self::ledger_updates::LedgerUpdates;
use self::metadata::FileMetadata;
pub use self::path_columns::{PathColumns, folder_columns};
use self::queue::{FileQueue, Work};
use self::reader::VersionReader;
use self::rebuild::AllFiles;
use self::rename::Predecessor;
use self::sampling::UnsampledFiles;
use self::scope::Cutoff;
pub use self::scope::{glob_matcher, split_pattern};
use super::{Input, Loaded, RecordMetadata, SampleSize, Source, SourceContext, SourceSetup};

use crate::definition::{FilesSource, Span, Trigger};
use crate::error::{Error, ErrorKind, Result};
use crate::record::StreamProgress;
use crate::spark;
use crate::storage::Location;

pub struct FileSource {
    folder: Arc<SourceFolder>,
    trigger: Trigger,
    updates: LedgerUpdates,
    /// The queue is made when the stream asks for its first batch.
    queue: Option<FileQueue>,
}

impl FileSource {
    pub async fn open(options: &FilesSource, setup: &SourceSetup<'_>) -> Result<Self> {
        let located = |error: Error| if error.kind == ErrorKind::Invalid { error.at("source.files") } else { error };
        let folder = Arc::new(SourceFolder::new(options, setup).await.map_err(located)?);
        Ok(Self {
            updates: LedgerUpdates::new(&folder, setup.definition.fingerprint()),
            trigger: setup.definition.trigger,
            queue: None,
            folder,
        })
    }
}

#[async_trait]
impl Source for FileSource {
    fn name(&self) -> String {
        self.folder.name()
    }

    fn continues(&self, stored: &StreamProgress) -> bool {
        stored.source == self.name() || (stored.offsets.is_empty() && self.folder.options.moved)
    }

    fn overlaps(&self, other: &StreamProgress) -> bool {
        let Ok(theirs) = Location::parse(&other.source) else { return false };
        let ours = &self.folder.folder.location;
        let selection = &self.folder.selection;
        (theirs.contains(ours) && other.glob.is_none())
            || (ours.contains(&theirs) && selection.is_none())
            || (theirs == *ours && other.glob == *selection)
    }

    fn metadata(&self) -> Arc<dyn RecordMetadata> {
        Arc::new(FileMetadata::new(&self.folder))
    }

    async fn next<'a>(&'a mut self, context: SourceContext<'_>) -> Result<Option<Input<'a>>> {
        let Self { folder, trigger, updates, queue } = self;
        let queue = queue.get_or_insert_with(|| FileQueue::new(folder, *trigger, updates, context));
        Ok(match queue.wait(updates, context).await? {
            None => None,
            Some(Work::Load) => Some(Box::new(FileInput::new(folder, queue, updates, context))),
            Some(Work::Sample(files)) => Some(Box::new(UnsampledFiles::new(folder, files, updates, context))),
        })
    }

    async fn all<'a>(&'a mut self, loaded: &Loaded, context: SourceContext<'_>) -> Result<Input<'a>> {
        Ok(Box::new(AllFiles::list(&self.folder, &self.updates, loaded, context).await?))
    }

    async fn sample<'a>(&'a mut self, size: SampleSize, _: SourceContext<'_>) -> Result<Input<'a>> {
        if let Some(folder) = Arc::get_mut(&mut self.folder) {
            // A dry run cannot wait for a file to settle, and nothing depends on what it reads.
            folder.options.settle = Some(Span(Duration::ZERO));
            if folder.owes_first_start {
                folder.scope.cutoff.take_if(|cutoff| matches!(cutoff, Cutoff::Arrived(_)));
            }
        }
        let mut files = self.folder.list_in_order().await?;

        files.truncate(size.files);
        Ok(Box::new(FileBatch::sample(&self.folder, files)))
    }

    async fn adopt<'a>(&'a mut self, done: spark::Progress, context: SourceContext<'_>) -> Result<Input<'a>> {
        let spark::Progress::Files(logged) = done else {
            return Err(Error::conflict("the Spark job reads Kafka, and the stream files"));
        };
        Ok(Box::new(AdoptedFiles::list(&self.folder, &self.updates, &logged, context).await?))
    }
}
