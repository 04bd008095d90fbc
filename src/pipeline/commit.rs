//! Puts together the record that commits a processed batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use chrono::{DateTime, Utc};
use tokio::task::block_in_place;

use super::Stream;
use super::plan::Plan;
use super::process::Processed;
use super::scan::Fate;
use crate::definition::{OutputMode, Sink};
use crate::error::{Error, Result};
use crate::record::{
    CommitRecord, DataFile, FORMAT, FileEntry, FileMoves, FileVersion, KeyWindow, Offsets, StreamProgress, Summary,
    TableProgress, TableWrite, Totals, WriteMode,
};
use crate::sink::Payload;
use crate::source::Source;
use crate::source::files::Change;
use crate::step::BatchContext;
use crate::table::{KeyFile, Table, Written, visible_name};

/// What a batch takes from its source.
#[derive(Default)]
pub struct Intake<'a> {
    pub files: &'a [FileVersion],
    pub entries: Vec<FileEntry>,
    /// Of the topics that it reads.
    pub starts: Offsets,
    pub offsets: Offsets,
    pub bytes: u64,
    pub oldest_message: Option<i64>,
    /// The rows that a replay takes out of the quarantine.
    pub replayed: Option<KeyFile>,
    /// Files that another program wrote for the first table.
    pub adopted: Vec<DataFile>,
}

impl Stream {
    /// Stores the batch's state changes and makes its tables, if they are new. From here on its files are kept.
    pub(super) async fn record(
        &mut self,
        intake: Intake<'_>,
        processed: &mut Processed,
        moment: BatchContext,
    ) -> Result<CommitRecord> {
        let batch = self.checkpoint.next_batch();
        let totals = totals(processed)?;
        let mut position = StreamProgress {
            checkpoint_id: moment.seed as i64,
            name: self.definition.stream_id(),
            source: self.source.name(),
            glob: self.source.files().and_then(|files| files.selection.clone()),
            shard: self.definition.shard(),
            sinks: self.definition.sinks.iter().map(Sink::description).collect(),
            ..self.checkpoint.progress().cloned().unwrap_or_default()
        };
        if self.checkpoint.ledger().is_wasteful() {
            position.ledger_epoch = batch;
        }
        if let Source::Kafka(topics) = &self.source {
            topics.note_identities(&mut position.topics);
        }
        position.advance(&totals, intake.replayed.is_some(), intake.starts, intake.offsets);
        let starts_over = self.places.tables().any(|destination| destination.is_rebuilt);

        let has_loaded =
            position.shape.is_some() || totals.files > 0 || totals.counts.rows_read > 0 || !intake.adopted.is_empty();
        let mut writes = Vec::new();
        if let Some(plan) = processed.plan.clone().filter(|_| has_loaded) {
            let mut mode = WriteMode::Append;
            if plan.has_columns() {
                let mut shape = plan.shape(&self.definition);
                shape.input.hints += &processed.tally.first_currencies().0;
                for fate in processed.fates.values() {
                    if let Fate::Read { outcome, .. } = fate {
                        shape.input.hints += &outcome.hints;
                    }
                }
                (position.shape, position.watermark) = (Some(shape), processed.watermark);
                block_in_place(|| self.stage_states(&mut position))?;
                mode = block_in_place(|| self.mode(intake.files, processed, &plan, &mut position))?;
            }
            let for_quarantine = block_in_place(|| self.replacing(intake.replayed.unwrap_or_default(), None))?;
            writes = self.writes(&plan, processed, [mode, for_quarantine], intake.adopted, &mut position).await?;
        }
        let moves = self.moves(processed);
        let dispatches = self.dispatches(processed);
        let summary = Summary {
            batch,
            started_at: DateTime::from_timestamp_micros(moment.now).unwrap_or_default(),
            duration_ms: ((Utc::now().timestamp_micros() - moment.now) / 1000).max(0) as u64,
            bytes: intake.bytes,
            totals,
            watermark: position.watermark,
            state_keys: position.state.values().map(|chain| chain.keys).sum(),
            oldest_message: intake.oldest_message,
        };
        Ok(CommitRecord {
            format: FORMAT,
            nonce: uuid::Uuid::new_v4().to_string(),
            definition: self.definition.redacted().to_json(),
            files: self.amendments.entries().chain(intake.entries).collect(),
            summary,
            writes,
            moves,
            dispatches,
            progress: position,
            starts_over,
        })
    }

    fn moves(&self, processed: &mut Processed) -> Vec<FileMoves> {
        let mut moves = Vec::new();
        for (&sink, folder) in &self.places.plain {
            let files = processed
                .payloads
                .get_mut(sink)
                .into_iter()
                .flat_map(|payload| payload.files.drain(..))
                .flat_map(Written::keep);
            let names: Vec<_> = files.map(|file| (file.path.clone(), visible_name(&file.path))).collect();
            moves.extend((!names.is_empty()).then(|| FileMoves {
                location: folder.location.to_string(),
                storage: folder.profile.clone(),
                names,
            }));
        }
        moves
    }

    fn stage_states(&self, position: &mut StreamProgress) -> Result<()> {
        let mut earlier = std::mem::take(&mut position.state);
        for (signature, state) in self.states.iter().filter(|_| !self.definition.is_snapshot()) {
            let chain = earlier.remove(signature).unwrap_or_default();
            position.state.insert(
                signature.clone(),
                state.stage(&self.places.checkpoint, &chain, self.checkpoint.next_batch(), position.watermark)?,
            );
        }
        Ok(())
    }

    fn mode(
        &self,
        files: &[FileVersion],
        processed: &mut Processed,
        plan: &Plan,
        position: &mut StreamProgress,
    ) -> Result<WriteMode> {
        let counts = processed.tally.counts();
        let read = || {
            processed.fates.iter().filter_map(|(file, fate)| {
                if let Fate::Read { change, predecessor, .. } = fate {
                    Some((&files[*file], *change, predecessor))
                } else {
                    None
                }
            })
        };
        if self.definition.is_snapshot() {
            let Some((newest, ..)) = read().next().filter(|_| counts.rows_read > counts.rows_quarantined) else {
                return Ok(WriteMode::Append);
            };
            position.snapshot = Some((newest.modified, newest.path.clone()));
            return Ok(WriteMode::Overwrite);
        }
        let folding = plan.steps.folding.as_ref();
        let overwrites = match self.definition.output_mode {
            OutputMode::Append => false,
            OutputMode::Update => {
                folding.is_some_and(|folding| folding.key_names.is_empty()) && processed.tally.emitted > 0
            }
            OutputMode::Complete => counts.rows_read > 0,
        };
        if overwrites {
            return Ok(WriteMode::Overwrite);
        }
        let mut keys = std::mem::take(&mut processed.keys);
        if let Some(column) = &plan.file_column {
            let replaced = read().flat_map(|(file, change, predecessor)| {
                let old_name = predecessor.iter().filter(|old| old.is_only_version).map(|old| &old.path);
                old_name.chain((change == Change::Rewritten).then_some(&file.path))
            });
            let replaced = StringArray::from_iter_values(replaced.collect::<Vec<_>>());
            keys.add(&RecordBatch::try_from_iter([(column, Arc::new(replaced) as ArrayRef)])?)?;
        }
        if !self.places.sinks().any(|sink| !sink.is_rebuilt) {
            return Ok(WriteMode::Append);
        }
        self.replacing(keys, folding.and_then(|folding| folding.window.clone()))
    }

    fn replacing(&self, keys: KeyFile, window: Option<KeyWindow>) -> Result<WriteMode> {
        let name = format!("staged/{:020}-{}.parquet", self.checkpoint.next_batch(), uuid::Uuid::new_v4());
        let has_keys = keys.store(&self.places.checkpoint, &name)?;
        Ok(if has_keys { WriteMode::Replace { keys: name, window } } else { WriteMode::Append })
    }

    async fn writes(
        &mut self,
        plan: &Plan,
        processed: &mut Processed,
        [for_sinks, for_quarantine]: [WriteMode; 2],
        mut adopted: Vec<DataFile>,
        position: &mut StreamProgress,
    ) -> Result<Vec<TableWrite>> {
        self.look_for_tables(&mut processed.payloads).await?;
        self.create_tables(plan).await?;
        let mut writes = Vec::new();
        for ((destination, outlet), payload) in
            self.places.destinations.iter().zip(&plan.outlets).zip(&mut processed.payloads)
        {
            let Some((to, layout)) = destination.as_ref().zip(outlet.layout.as_ref()) else { continue };
            let Some(table) = &to.table else { continue };
            let known = position.tables.iter().position(|mark| mark.id == table.id());
            let earlier = known.map(|at| position.tables.remove(at));
            let previous = earlier.as_ref().and_then(|mark| mark.batch);
            let write = TableWrite {
                table_id: table.id().to_owned(),
                previous,
                columns: layout.columns.clone(),
                properties: to.options.properties.clone(),
                compression: to.options.compression,
                mode: match (to.is_rebuilt, to.is_quarantine) {
                    (true, _) => WriteMode::Rebuild { partition_by: layout.partition_by.clone() },
                    (_, true) => for_quarantine.clone(),
                    _ => for_sinks.clone(),
                },
                files: payload.files.drain(..).flat_map(Written::keep).chain(adopted.drain(..)).collect(),
            };
            let is_needed = !write.files.is_empty()
                || write.mode != WriteMode::Append
                || (!to.is_quarantine && table.lacks_any_of(&write)?);
            let (rows_added, rows_before) = match (&write.mode, earlier) {
                (WriteMode::Overwrite | WriteMode::Rebuild { .. }, _) => (0, 0),
                (_, Some(mark)) => (mark.rows_added, mark.rows_before),
                (_, None) => (0, table.rows_of_others),
            };
            position.tables.push(TableProgress {
                rows_added: rows_added + write.files.iter().map(|file| file.rows).sum::<u64>(),
                rows_before,
                id: write.table_id.clone(),
                location: to.folder.location.to_string(),
                storage: to.folder.profile.clone(),
                is_quarantine: to.is_quarantine,
                batch: if is_needed { Some(self.checkpoint.next_batch()) } else { previous },
            });
            writes.extend(is_needed.then_some(write));
        }
        Ok(writes)
    }

    /// A committed batch is owed to its tables, so a stop for one that is gone or has gained a constraint comes first.
    async fn look_for_tables(&mut self, payloads: &mut [Payload]) -> Result<()> {
        for (destination, payload) in self.places.destinations.iter_mut().zip(payloads) {
            let has_files = payload.files.iter().any(|written| !written.is_empty());
            let Some(to) = destination.as_mut().filter(|_| has_files) else { continue };
            let Some(table) = &mut to.table else { continue };
            match table.refresh().await {
                // Deleting the quarantine is how people empty it, also while the stream runs.
                Err(_) if to.is_quarantine => to.table = Table::open(&to.folder, &self.definition.stream_id()).await?,
                looked => looked?,
            }
        }
        Ok(())
    }

    async fn create_tables(&mut self, plan: &Plan) -> Result<()> {
        for (position, outlet) in plan.outlets.iter().enumerate() {
            let destination = self.places.destinations[position].as_mut().filter(|to| to.table.is_none());
            let Some((to, layout)) = destination.zip(outlet.layout.as_ref()) else { continue };
            let table = to
                .table
                .insert(Table::create(&to.folder, &self.definition.stream_id(), layout, &to.options.properties).await?);
            table.folder.require_conditional_writes().await?;
            let location = table.folder.location.to_string();
            let mut marks = self.checkpoint.progress().into_iter().flat_map(|position| &position.tables);
            if marks.any(|mark| mark.is_quarantine && mark.location == location) {
                self.warned.once(format!("the quarantine {location} was deleted, and starts again empty"));
            }
            if plan.outlet(&self.definition, &self.places, position)?.layout.as_ref() != Some(layout) {
                return Err(Error::transient("another writer made the table first, with other columns"));
            }
        }
        Ok(())
    }
}

fn totals(processed: &Processed) -> Result<Totals> {
    let count = |is_it: fn(&Fate) -> bool| processed.fates.values().filter(|fate| is_it(fate)).count() as u64;
    if !processed.tally.files.values().all(|counts| counts.is_balanced()) {
        return Err(Error::fatal("a file's rows do not add up, which is a bug; nothing was committed"));
    }
    let mut totals = Totals {
        batches: (!processed.fates.is_empty() || !processed.tally.files.is_empty()).into(),
        files: count(|fate| matches!(fate, Fate::Read { .. })),
        files_failed: count(|fate| matches!(fate, Fate::Failed(_))),
        counts: processed.tally.counts(),
        rows_emitted: processed.tally.emitted,
        results_quarantined: processed.tally.results.rows_quarantined,
        results_filtered: processed.tally.results.rows_filtered,
        rows_refused: processed.tally.refused,
        ..Totals::default()
    };
    for ((code, _), (failures, _)) in &processed.tally.checks {
        *totals.checks.entry(code.to_string()).or_default() += failures;
    }
    Ok(totals)
}
