//! Opens a stream, and makes sure that its definition, checkpoint and tables belong together. It writes nothing.

use std::sync::Arc;

use super::process::Processor;
use super::registration::Entries;
use super::upkeep::Upkeep;
use super::{Context, Loader, Stream, plan};
use crate::checkpoint::Checkpoint;
use crate::definition::Definition;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Options;
use crate::lookup::Lookups;
use crate::record::StoredShard;
use crate::record::{CommitRecord, StreamProgress, WriteMode};
use crate::safeguard::Safeguard;
use crate::sink::{CHECKPOINTS, Sinks, StreamPaths, TableSink};
use crate::source::{self, SourceSetup};
use crate::step::MaskKey;
use crate::storage::Location;
use crate::table::{RESTORE_ALL, RESTORE_TABLE, Table};

impl Stream {
    /// Opens the stream, and plans it if its columns are known.
    pub async fn open(definition: &Definition, context: &Context) -> Result<Self> {
        let mut stream = Self::open_unplanned(definition, context).await?;
        stream.loader.plan_known_columns()?;
        Ok(stream)
    }

    pub(super) async fn open_unplanned(definition: &Definition, context: &Context) -> Result<Self> {
        plan::precheck(definition)?;
        let options = Options::new(definition)?;
        let paths = StreamPaths::new(definition, &context.storage).await?;
        let sinks = Sinks::new(definition, &context.storage, &paths, &context.custom_sinks)?;
        let checkpoint = Checkpoint::open(paths.checkpoint.clone()).await?;
        let source = source::open(SourceSetup {
            definition,
            storage: &context.storage,
            allowlist: context.allowlist.clone(),
            own_folders: &paths.locations,
            stored: checkpoint.progress(),
            cluster: context.cluster.clone(),
        })
        .await?;
        let lookups = Lookups::open(definition, &context.storage, &context.resources).await?;
        let definition = Arc::new(definition.clone());
        let mut loader = Loader {
            processor: Processor::new(&definition, options, source.metadata(), lookups, &context.resources),
            upkeep: Upkeep::new(&context.resources, Entries::new(&definition, &sinks, context)?),
            warned: Default::default(),
            first_checkpoint_id: fastrand::i64(1..),
            own_totals: None,
            context: context.clone(),
            definition,
            sinks,
            checkpoint,
            paths,
        };
        // Another process may commit and publish after the checkpoint is read and before the tables are. A conflict
        // therefore counts only if the checkpoint is still up to date.
        while let Err(error) = loader.open_tables().await {
            if error.kind != ErrorKind::Conflict || !loader.checkpoint.is_outdated().await? {
                return Err(error);
            }
            loader.checkpoint = Checkpoint::open(loader.paths.checkpoint.clone()).await?;
        }
        let stream = Self { source, loader };
        match stream.loader.checkpoint.progress() {
            Some(stored) if stored.has_begun() => stream.require_same_source(stored)?,
            _ => stream.refuse_second_load().await?,
        }
        stream.loader.require_own_tables_to_replace().await?;
        Ok(stream)
    }

    fn require_same_source(&self, stored: &StreamProgress) -> Result<()> {
        let definition = &self.loader.definition;
        if stored.shard != definition.shard().map(StoredShard::from) {
            let message =
                "the stream has run with another `by`, so records would go to other shards than before; undo the edit";
            return Err(Error::conflict(message).at("shard").at(definition.source.field()));
        }
        if self.source.continues(stored) {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "the stream {:?} reads {}, not {}. If its data has moved there, set `moved: true` in the source; \
             to load another source too, give the stream another name (`--name`) and checkpoint",
            stored.name,
            stored.source,
            self.source.name()
        )))
    }

    /// Refuses a stream that is an existing one under a new name, because it would load everything again.
    async fn refuse_second_load(&self) -> Result<()> {
        for (table, other) in self.loader.neighbours().await? {
            let shards = self.loader.definition.shard().map(StoredShard::from).zip(other.shard.as_ref());
            let is_another_shard = shards.is_some_and(|(ours, theirs)| ours.is_sibling_of(theirs));
            if self.source.overlaps(&other) && !is_another_shard {
                return Err(Error::conflict(format!(
                    "the stream {:?} already loads {} into {table}, and a new name would load it twice; \
                     keep that name (and `shard`), or use another table",
                    other.name, other.source
                )));
            }
        }
        Ok(())
    }
}

impl Loader {
    pub(super) fn plan_known_columns(&mut self) -> Result<()> {
        let stored_key = self.checkpoint.progress().and_then(|progress| progress.mask_key.as_ref());
        if let Some((stored, key)) = stored_key.zip(MaskKey::of(&self.definition)?)
            && *stored != key.fingerprint()
        {
            return Err(Error::conflict(
                "the stream has hashed values under another ALLUVIUM_MASK_KEY, and new hashes would not match them; \
                 set that key, or use `rebuild`",
            ));
        }
        if self.has_unpublished_columns() {
            return Ok(());
        }
        self.processor.plan_known_columns(&self.sinks, &self.checkpoint)
    }

    /// Whether a rebuild or a widening is committed but not published. Until it is published, the tables have their old
    /// columns and partitions, and no plan should be checked against those.
    pub(super) fn has_unpublished_columns(&self) -> bool {
        let Some(record) = self.checkpoint.last() else { return false };
        let mut writes = record
            .writes
            .iter()
            .filter(|write| matches!(write.mode, WriteMode::Rebuild { .. }) || !write.terms.widened.is_empty());
        let tables = || self.sinks.tables_and_quarantine().filter_map(|sink| sink.table.as_ref());
        writes.any(|write| tables().any(|table| table.id() == write.table_id && table.batch() == write.previous))
    }

    /// Returns the other streams that have loaded into one of this stream's tables. It finds only those whose
    /// checkpoints are in the table's folder.
    pub(super) async fn neighbours(&self) -> Result<Vec<(&Location, StreamProgress)>> {
        let mut neighbours = Vec::new();
        for sink in self.sinks.tables().filter(|sink| sink.table.is_some()) {
            for name in sink.folder.subfolders(CHECKPOINTS).await? {
                let folder = sink.folder.child(&format!("{CHECKPOINTS}/{name}"))?;
                if folder.location != self.paths.checkpoint.location
                    && let Some(progress) = Checkpoint::open(folder).await?.progress()
                    && progress.has_begun()
                {
                    neighbours.push((&sink.folder.location, progress.clone()));
                }
            }
        }
        Ok(neighbours)
    }

    async fn require_own_tables_to_replace(&self) -> Result<()> {
        if self.definition.replaces_files()
            && let Some((table, other)) = self.neighbours().await?.first()
        {
            let message = format!(
                "`replace` finds rows by file name, and the stream {:?} loads files into {table} too; use another table",
                other.name
            );
            return Err(Error::conflict(message).at("source.files.on_change"));
        }
        Ok(())
    }

    /// Opens each table, and makes sure that it belongs with the checkpoint.
    async fn open_tables(&mut self) -> Result<()> {
        let checkpoint = &self.paths.checkpoint;
        let last = self.checkpoint.last();
        if let Some(stored) = self.checkpoint.progress()
            && stored.name != self.definition.stream_id()
        {
            return Err(Error::conflict(format!(
                "the checkpoint {} belongs to the stream {:?}; keep that name, or use another checkpoint",
                checkpoint.location, stored.name
            ))
            .at("name"));
        }
        for sink in self.sinks.tables_and_quarantine_mut() {
            sink.open().await?;
            if let Some(table) = &sink.table {
                table.require_fed_by(last.map(|record| record.progress.checkpoint_id), checkpoint)?;
            }
            if let Some(record) = last {
                match_table(sink, record, &self.checkpoint)?;
            }
        }

        let fed: Vec<_> =
            last.iter().flat_map(|record| &record.progress.tables).filter(|known| !known.is_quarantine).collect();
        let is_sink =
            |id: &str| self.sinks.tables().any(|sink| sink.table.as_ref().is_some_and(|table| table.id() == id));
        if let Some(first) = fed.first()
            && self.sinks.tables().next().is_some()
            && !fed.iter().any(|known| is_sink(&known.id))
            && Safeguard::MatchIds.holds()
        {
            return Err(Error::conflict(format!(
                "the checkpoint {} has loaded files into {}, and another table would lack them; keep that sink, or \
                 give the new table a new checkpoint",
                checkpoint.location, first.location
            )));
        }
        Ok(())
    }
}

/// A table must hold the batch that the checkpoint says it has, or else the one before the last record's write.
fn match_table(sink: &TableSink, last: &CommitRecord, checkpoint: &Checkpoint) -> Result<()> {
    let table = sink.table.as_ref();
    let location = sink.folder.location.to_string();
    let checkpoint = &checkpoint.folder.location;
    let known_tables = &last.progress.tables;
    let held = table.and_then(Table::batch);
    match known_tables.iter().find(|known| table.is_some_and(|table| table.id() == known.id)) {
        None if !Safeguard::MatchIds.holds() => Ok(()),
        // Deleting the quarantine is how people empty it.
        None if !sink.is_quarantine && known_tables.iter().any(|known| known.location == location) => {
            Err(Error::conflict(format!(
                "the table {location} was deleted or replaced, but its checkpoint {checkpoint} says that files are \
             loaded, so it would lack them; {RESTORE_TABLE}"
            )))
        }
        Some(known) if last.writes.iter().any(|write| write.table_id == known.id && write.previous == held) => Ok(()),
        known if known.and_then(|known| known.batch) == held => Ok(()),
        Some(known) if known.batch > held && !Safeguard::PublishInOrder.holds() => Ok(()),
        _ => Err(Error::conflict(format!(
            "the table {location} and the checkpoint {checkpoint} disagree on the last batch; {RESTORE_ALL}"
        ))),
    }
}
