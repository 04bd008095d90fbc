//! The `files` sink. Its files are written under hidden names, and get their visible names once their batch is committed.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::TryStreamExt;

use super::Effects;
use super::{BadRow, Sink, SinkCleanup, SinkOutput, SinkPlan, SinkWriter, StreamPaths, WriterContext};
use crate::definition::{Definition, FileCompression, FileFormat, FilesSink};
use crate::error::{Error, Result, excerpt};
use crate::failpoint::{Step, crash_if_asked};
use crate::record::{CommitRecord, FileMoves, WriteMode};
use crate::storage::{Folder, Location, Storage};
use crate::table::{Author, Encoding, Layout, TableWriter, Tag, Written, fits_folder, visible_name};

#[derive(Clone)]
pub struct FileSink {
    folder: Folder,
    options: FilesSink,
    /// How an error names this sink.
    field: String,
    /// This marks the stream's files. Several streams of one name may share a folder, so it covers the checkpoint too.
    tag: Tag,
}

impl FileSink {
    pub fn new(
        folder: Folder,
        options: &FilesSink,
        definition: &Definition,
        position: usize,
        paths: &StreamPaths,
    ) -> Self {
        let tag = Tag::of(&format!("{} {}", definition.stream_id(), paths.checkpoint.location));
        Self { folder, options: options.clone(), field: definition.sinks[position].field(position), tag }
    }
}

impl Sink for FileSink {
    fn plan(&self, rows: &SchemaRef, effects: Effects) -> Result<SinkPlan> {
        if let (Some(name), FileFormat::Parquet) = (effects.widened.first(), self.options.format) {
            let cause = format!("the Parquet files in a `files` sink have `{name}` under its earlier type");
            return Err(Error::conflict(cause).with_advice("Undo the edit, or use a new stream"));
        }
        if effects.replaces_rows {
            return Err(Error::invalid(
                "this stream replaces rows, and files can only be added to; use `append` or a `delta` sink",
            ));
        }
        let layout = Layout::new(rows, &self.options.partition_by)?;
        if self.options.format == FileFormat::Text && layout.columns.len() - layout.partition_by.len() > 1 {
            return Err(Error::invalid("text has one column; `select` it").at("format"));
        }
        Ok(SinkPlan { layout: Some(layout), ..SinkPlan::default() })
    }

    /// A partition's value is kept nowhere but in its folder's name, so it must fit there whole.
    fn bad_rows(&self, plan: &SinkPlan, rows: &RecordBatch) -> Result<Vec<BadRow>> {
        let mut bad = Vec::new();
        for name in plan.layout.iter().flat_map(|layout| &layout.partition_by) {
            let values = rows.column(rows.schema_ref().index_of(name)?);
            let detail = || format!("`{}` is too long for the name of a folder in {}", excerpt(name), self.field);
            let too_long = (0..rows.num_rows()).filter(|&row| !fits_folder(name, values, row));
            bad.extend(too_long.map(|row| BadRow { row, column: Some(name.clone()), detail: detail() }));
        }
        Ok(bad)
    }

    fn writer<'a>(&'a self, plan: &'a SinkPlan, context: WriterContext<'a>) -> Result<Box<dyn SinkWriter + 'a>> {
        let encoding = match self.options.format {
            FileFormat::Parquet => Encoding::Parquet(self.options.codec()?),
            format => Encoding::Text(format, self.options.compression.unwrap_or(FileCompression::None)),
        };
        let layout = plan.layout.as_ref().expect("a folder's plan has a layout");
        Ok(Box::new(TableWriter::new(&self.folder, layout, encoding, self.tag.at(Some(context.batch)))?))
    }

    fn prepare(
        &mut self,
        _: &SchemaRef,
        _: &SinkPlan,
        output: &mut SinkOutput,
        _: &WriteMode,
        record: &mut CommitRecord,
    ) -> Result<()> {
        let files = output.files.drain(..).flat_map(Written::keep);
        let names: Vec<_> = files.map(|file| (file.path.clone(), visible_name(&file.path))).collect();
        if !names.is_empty() {
            record.moves.push(FileMoves {
                location: self.folder.location.to_string(),
                storage: self.folder.profile.clone(),
                names,
            });
        }
        Ok(())
    }

    fn cleanup(&self) -> Option<Arc<dyn SinkCleanup>> {
        Some(Arc::new(self.clone()))
    }
}

#[async_trait]
impl SinkCleanup for FileSink {
    /// Every file that a published record names has lost its hidden name, so one that still has it is an orphan.
    async fn run(&self, published: u64) -> Result<()> {
        let folder = &self.folder;
        let is_orphan = |name: &str| {
            name.starts_with('.') && Author::of(name).is_some_and(|author| author.is_settled(self.tag, Some(published)))
        };
        let orphans = folder.store.list(Some(&folder.prefix)).try_filter_map(|object| {
            let is_orphan = object.location.filename().is_some_and(is_orphan);
            std::future::ready(Ok(is_orphan.then(|| folder.relative(&object.location).to_owned())))
        });
        folder.delete_all(orphans.try_collect::<Vec<_>>().await.map_err(|error| folder.explain(&error))?).await?;
        folder.remove_abandoned_drafts().await
    }
}

/// Gives a record's files their visible names.
pub async fn publish(record: &CommitRecord, storage: &Storage) -> Result<()> {
    for moves in &record.moves {
        let folder = storage.folder(Location::parse(&moves.location)?, moves.storage.as_deref())?;
        for (hidden, visible) in &moves.names {
            // A file that is gone was moved before, and a reader may have taken it away since.
            if folder.rename(hidden, visible).await? {
                crash_if_asked(Step::PublishedFirst, record.summary.batch);
            }
        }
    }
    Ok(())
}
