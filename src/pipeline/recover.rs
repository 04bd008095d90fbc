//! Opens a stream, and makes sure that its definition, checkpoint and tables belong together. It writes nothing.

use std::sync::Arc;

use super::places::{CHECKPOINTS, Destination, Places};
use super::plan::{self, Plan};
use super::{Context, Stream};
use crate::checkpoint::Checkpoint;
use crate::definition::{self, Definition};
use crate::error::{Error, ErrorKind, Result};
use crate::format::Options;
use crate::record::{CommitRecord, StreamProgress, WriteMode};
use crate::safeguard::Safeguard;
use crate::source::Source;
use crate::source::files::SourceFolder;
use crate::source::kafka::Topics;
use crate::storage::Location;
use crate::table::{RESTORE_ALL, RESTORE_TABLE, Table};

impl Stream {
    pub async fn open(definition: &Definition, context: &Context) -> Result<Self> {
        let mut stream = Self::open_unplanned(definition, context).await?;
        stream.plan_known_columns().map(|()| stream)
    }

    pub(super) fn plan_known_columns(&mut self) -> Result<()> {
        let input = plan::known_input(&self.options, self.shape());
        if !input.columns.is_empty() && !self.has_unpublished_rebuild() {
            self.plan = Some(Arc::new(Plan::new(&self.definition, &self.options, input, &self.places, self.shape())?));
        }
        Ok(())
    }

    /// Until it is published, a table has columns and partitions that no plan should be held to.
    pub(super) fn has_unpublished_rebuild(&self) -> bool {
        let Some(record) = self.checkpoint.last() else { return false };
        let mut rebuilds = record.writes.iter().filter(|write| matches!(write.mode, WriteMode::Rebuild { .. }));
        let tables = || self.places.tables().filter_map(|destination| destination.table.as_ref());
        rebuilds.any(|write| tables().any(|table| table.id() == write.table_id && table.batch() == write.previous))
    }

    pub(super) async fn open_unplanned(definition: &Definition, context: &Context) -> Result<Self> {
        plan::precheck(definition)?;

        let options = Options::new(definition)?;
        let places = Places::new(definition, &context.storage).await?;
        let checkpoint = Checkpoint::open(places.checkpoint.clone()).await?;
        let source = match &definition.source {
            definition::Source::Files(files) => {
                let own = places.locations();
                let allowlist = context.allowlist.clone();
                let source =
                    SourceFolder::new(files, definition, &context.storage, &own, checkpoint.progress(), allowlist)
                        .await;
                Source::Files(Arc::new(source.map_err(|error| {
                    if error.kind == ErrorKind::Invalid { error.at("source.files") } else { error }
                })?))
            }
            definition::Source::Kafka(kafka) => Source::Kafka(Arc::new(
                Topics::new(kafka, plan::is_live(definition)).map_err(|error| error.at("source.kafka"))?,
            )),
        };
        let couriers = super::dispatch::couriers(definition, context)?;
        let definition = definition.clone();
        let context = context.clone();
        let mut stream = Self {
            first_batch: checkpoint.next_batch(),
            definition,
            context,
            options,
            source,
            places,
            checkpoint,
            couriers,
            warned: Default::default(),
            plan: None,
            states: Vec::new(),
            amendments: Default::default(),
            unsampled: Default::default(),
            own_totals: None,
            upkeep: Default::default(),
        };
        // Another process may commit and publish between our looks at the checkpoint and at the tables.
        while let Err(error) = stream.match_tables().await {
            if error.kind != ErrorKind::Conflict || !stream.checkpoint.is_outdated().await? {
                return Err(error);
            }
            stream.checkpoint = Checkpoint::open(stream.places.checkpoint.clone()).await?;
        }
        match stream.checkpoint.progress().filter(|position| position.has_begun()) {
            Some(position) => stream.match_source(position)?,
            None => stream.refuse_second_load().await?,
        }
        if stream.definition.replaces_files()
            && let Some((sink, other)) = stream.neighbours().await?.first()
        {
            let message = format!(
                "`replace` finds rows by file name, and the stream {:?} loads files into {sink} too; use another table",
                other.name
            );
            return Err(Error::conflict(message).at("source.files.on_change"));
        }
        Ok(stream)
    }

    async fn match_tables(&mut self) -> Result<()> {
        let name = &self.definition.stream_id();
        let last = self.checkpoint.last();
        if let Some(stored) = last.map(|record| &record.progress.name).filter(|stored| *stored != name) {
            let checkpoint = &self.places.checkpoint.location;
            return Err(Error::conflict(format!("the checkpoint {checkpoint} belongs to the stream {stored:?}; keep that name, or use another checkpoint")).at("name"));
        }
        for destination in self.places.destinations.iter_mut().flatten() {
            destination.table = Table::open(&destination.folder, name).await?;
            if let Some(table) = &destination.table {
                table.require_fed_by(last.map(|record| record.progress.checkpoint_id), &self.places.checkpoint)?;
            }
            last.map_or(Ok(()), |record| match_table(destination, record, &self.checkpoint))?;
        }
        let mut fed =
            last.iter().flat_map(|record| &record.progress.tables).filter(|mark| !mark.is_quarantine).peekable();
        let is_sink =
            |id: &str| self.places.sinks().any(|sink| sink.table.as_ref().is_some_and(|table| table.id() == id));
        if let Some(first) = fed.peek().copied().filter(|_| self.places.sinks().next().is_some())
            && Safeguard::MatchIds.holds()
            && !fed.any(|mark| is_sink(&mark.id))
        {
            return Err(Error::conflict(format!(
                "the checkpoint {} has loaded files into {}, and another table would lack them; keep that sink, or \
                 give the new table a new checkpoint",
                self.places.checkpoint.location, first.location
            )));
        }
        Ok(())
    }

    fn match_source(&self, position: &StreamProgress) -> Result<()> {
        let source = self.source.name();
        let is_same = match &self.source {
            Source::Files(files) => position.offsets.is_empty() && files.options.moved,
            Source::Kafka(topics) => {
                !position.offsets.is_empty() && (topics.options.moved || topics.is_same_as(&position.source))
            }
        };
        if position.source == source || is_same {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "the stream {:?} reads {}, not {source}. If its data has moved there, set `moved: true` in the source; \
             to load another source too, give the stream another name (`--name`) and checkpoint",
            position.name, position.source
        )))
    }

    /// The other streams that have loaded files into a sink, of those whose checkpoints are in its folder.
    pub(super) async fn neighbours(&self) -> Result<Vec<(&Location, StreamProgress)>> {
        let mut neighbours = Vec::new();
        for sink in self.places.sinks().filter(|sink| sink.table.is_some()) {
            for name in sink.folder.subfolders(CHECKPOINTS).await? {
                let folder = sink.folder.child(&format!("{CHECKPOINTS}/{name}"))?;
                if folder.location != self.places.checkpoint.location {
                    let position =
                        Checkpoint::open(folder).await?.progress().filter(|position| position.has_begun()).cloned();
                    neighbours.extend(position.map(|position| (&sink.folder.location, position)));
                }
            }
        }
        Ok(neighbours)
    }

    async fn refuse_second_load(&self) -> Result<()> {
        for (sink, other) in self.neighbours().await? {
            let theirs = &other.source;
            let overlaps = match &self.source {
                Source::Kafka(topics) => topics.is_same_as(theirs),
                Source::Files(files) => Location::parse(theirs).is_ok_and(|theirs| {
                    let ours = &files.folder.location;
                    let selection = &files.selection;
                    let is_within = (theirs.contains(ours) && other.glob.is_none())
                        || (ours.contains(&theirs) && selection.is_none());
                    is_within || (theirs == *ours && other.glob == *selection)
                }),
            };
            let shards = self.definition.shard().zip(other.shard);
            if overlaps && !shards.is_some_and(|(ours, theirs)| ours.count == theirs.count && ours != theirs) {
                return Err(Error::conflict(format!(
                    "the stream {:?} already loads {theirs} into {sink}, and a new name would load it twice; \
                     keep that name (and `shard`), or use another table",
                    other.name
                )));
            }
        }
        Ok(())
    }
}

fn match_table(destination: &Destination, last: &CommitRecord, checkpoint: &Checkpoint) -> Result<()> {
    let table = destination.table.as_ref();
    let location = destination.folder.location.to_string();
    let checkpoint = &checkpoint.folder.location;
    let marks = &last.progress.tables;
    let held = table.and_then(Table::batch);
    match marks.iter().find(|mark| table.is_some_and(|table| table.id() == mark.id)) {
        None if !Safeguard::MatchIds.holds() => Ok(()),
        // Deleting the quarantine is how people empty it.
        None if !destination.is_quarantine && marks.iter().any(|mark| mark.location == location) => {
            Err(Error::conflict(format!(
                "the table {location} was deleted or replaced, but its checkpoint {checkpoint} says that files are \
             loaded, so it would lack them; {RESTORE_TABLE}"
            )))
        }
        Some(mark) if last.writes.iter().any(|write| write.table_id == mark.id && write.previous == held) => Ok(()),
        mark if mark.and_then(|mark| mark.batch) == held => Ok(()),
        Some(mark) if mark.batch > held && !Safeguard::PublishInOrder.holds() => Ok(()),
        _ => Err(Error::conflict(format!(
            "the table {location} and the checkpoint {checkpoint} disagree on the last batch; {RESTORE_ALL}"
        ))),
    }
}
