//! Puts together the record that commits a processed batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use chrono::{DateTime, Utc};
use tokio::task::block_in_place;

use super::Stream;
use super::plan::Plan;
use super::process::Processed;
use super::scan::Fate;
use crate::definition::OutputMode;
use crate::error::{Error, Result};
use crate::record::{
    FORMAT, FileEntry, FileStatus, FileVersion, Intent, Position, Record, Summary, TableMark, TableWrite, Totals,
};
use crate::table::{Table, Written};

impl Stream {
    /// What the ledger is to say of a file. `None` if nothing.
    pub(super) fn entry(&self, version: &FileVersion, fate: &Fate, counts: crate::record::Counts) -> Option<FileEntry> {
        let earlier = self.checkpoint.ledger().get(&version.path);
        let mut entry = FileEntry {
            version: version.clone(),
            status: FileStatus::Loaded,
            error: None,
            failed_under: None,
            batch: self.checkpoint.next_batch(),
            counts: earlier.map(|earlier| earlier.counts).unwrap_or_default(),
            consumed: earlier.and_then(|earlier| earlier.consumed),
        };
        entry.counts += counts;
        match fate {
            Fate::Deferred => return None,
            Fate::Read { consumed, .. } => entry.consumed = *consumed,
            Fate::Touched => {
                if let Some(earlier) = earlier.filter(|earlier| earlier.status != FileStatus::Failed) {
                    entry = FileEntry { version: entry.version, ..earlier.clone() };
                }
            }
            Fate::Skipped { reason, consumed } => {
                (entry.status, entry.error, entry.consumed) =
                    (FileStatus::Skipped, Some(reason.clone()), consumed.or(entry.consumed));
            }
            Fate::Failed(cause) => {
                (entry.status, entry.error, entry.failed_under) =
                    (FileStatus::Failed, Some(cause.clone()), Some(self.definition.fingerprint()));
            }
        }
        Some(entry)
    }

    /// Stores the batch's state changes and makes its tables, if they are new. From here on its files are kept.
    pub(super) async fn record(
        &mut self,
        files: &[FileVersion],
        processed: &mut Processed,
        checkpoint_id: i64,
        started_at: DateTime<Utc>,
    ) -> Result<Record> {
        let (batch, totals) = (self.checkpoint.next_batch(), totals(processed)?);
        let mut position = Position {
            checkpoint_id,
            name: self.definition.name.clone(),
            source: self.source.folder.location.to_string(),
            glob: self.source.selection.clone(),
            ..self.checkpoint.position().cloned().unwrap_or_default()
        };
        position.totals += &totals;
        let has_shape = position.shape.is_some() || totals.files > 0;
        let mut writes = Vec::new();
        if let Some(plan) = processed.plan.clone().filter(|_| has_shape) {
            let mut shape = plan.shape(&self.definition);
            for fate in processed.fates.values() {
                if let Fate::Read { outcome, .. } = fate {
                    shape.input.habits += &outcome.habits;
                }
            }
            (position.shape, position.watermark) = (Some(shape), processed.watermark);
            block_in_place(|| self.stage_states(&mut position))?;
            let intent = block_in_place(|| self.intent(files, processed, &plan, &mut position))?;
            writes = self.writes(&plan, processed, &intent, &mut position).await?;
        }
        let counts = |file: &usize| processed.tally.files.get(file).copied().unwrap_or_default();
        let entries = processed.fates.iter().filter_map(|(file, fate)| self.entry(&files[*file], fate, counts(file)));
        let read = processed.fates.iter().filter(|(_, fate)| matches!(fate, Fate::Read { .. }));
        let summary = Summary {
            batch,
            started_at,
            duration_ms: (Utc::now() - started_at).num_milliseconds().max(0) as u64,
            bytes: read.map(|(file, _)| files[*file].size).sum(),
            totals,
            watermark: position.watermark,
            state_keys: position.state.values().map(|chain| chain.keys).sum(),
        };
        let files = self.touched.iter().cloned().chain(entries).collect();
        Ok(Record {
            format: FORMAT,
            nonce: uuid::Uuid::new_v4().to_string(),
            definition: self.definition.to_json(),
            summary,
            files,
            writes,
            position,
        })
    }

    fn stage_states(&self, position: &mut Position) -> Result<()> {
        let mut earlier = std::mem::take(&mut position.state);
        for (signature, state) in self.states.iter().filter(|_| !self.source.options.snapshot) {
            let chain = earlier.remove(signature).unwrap_or_default();
            position.state.insert(
                signature.clone(),
                state.stage(&self.places.checkpoint, &chain, self.checkpoint.next_batch(), position.watermark)?,
            );
        }
        Ok(())
    }

    fn intent(
        &self,
        files: &[FileVersion],
        processed: &mut Processed,
        plan: &Plan,
        position: &mut Position,
    ) -> Result<Intent> {
        let counts = processed.tally.counts();
        let read = || {
            processed.fates.iter().filter_map(|(file, fate)| {
                if let Fate::Read { is_rewritten, .. } = fate { Some((&files[*file], *is_rewritten)) } else { None }
            })
        };
        if self.source.options.snapshot {
            let Some((newest, _)) = read().next().filter(|_| counts.rows_read > counts.rows_quarantined) else {
                return Ok(Intent::Append);
            };
            position.snapshot = Some((newest.modified, newest.path.clone()));
            return Ok(Intent::Overwrite);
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
            return Ok(Intent::Overwrite);
        }
        let mut keys = std::mem::take(&mut processed.keys);
        if let Some(column) = &plan.file_column {
            let rewritten = StringArray::from_iter_values(
                read().filter(|(_, is_rewritten)| *is_rewritten).map(|(file, _)| &file.path),
            );
            keys.add(&RecordBatch::try_from_iter([(column, Arc::new(rewritten) as ArrayRef)])?)?;
        }
        let name = format!("staged/{:020}-{}.parquet", self.checkpoint.next_batch(), uuid::Uuid::new_v4());
        let has_keys = self.places.sinks().next().is_some() && keys.store(&self.places.checkpoint, &name)?;
        Ok(if has_keys {
            Intent::Replace { keys: name, window: folding.and_then(|folding| folding.window.clone()) }
        } else {
            Intent::Append
        })
    }

    async fn writes(
        &mut self,
        plan: &Plan,
        processed: &mut Processed,
        intent: &Intent,
        position: &mut Position,
    ) -> Result<Vec<TableWrite>> {
        // Deleting the quarantine is how people empty it, also while the stream runs.
        if let Some(Some(quarantine)) =
            self.places.destinations.last_mut().filter(|_| processed.tally.first_reject.is_some())
            && let Some(table) = &mut quarantine.table
            && table.refresh().await.is_err()
        {
            quarantine.table = Table::open(&quarantine.folder, &self.definition.name).await?;
        }
        self.create_tables(plan).await?;
        let mut writes = Vec::new();
        for ((destination, outlet), payload) in
            self.places.destinations.iter().zip(&plan.outlets).zip(&mut processed.payloads)
        {
            let Some((to, layout)) = destination.as_ref().zip(outlet.layout.as_ref()) else { continue };
            let Some(table) = &to.table else { continue };
            let known = position.tables.iter().position(|mark| mark.id == table.id());
            let previous = known.and_then(|at| position.tables.remove(at).batch);
            let write = TableWrite {
                table_id: table.id().to_owned(),
                previous,
                columns: layout.columns.clone(),
                properties: to.options.properties.clone(),
                compression: to.options.compression,
                intent: if to.is_quarantine { Intent::Append } else { intent.clone() },
                files: payload.files.drain(..).flat_map(Written::keep).collect(),
            };
            let is_needed = !write.files.is_empty()
                || write.intent != Intent::Append
                || (!to.is_quarantine && table.lacks_any_of(&write)?);
            position.tables.push(TableMark {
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

    async fn create_tables(&mut self, plan: &Plan) -> Result<()> {
        for (position, outlet) in plan.outlets.iter().enumerate() {
            let destination = self.places.destinations[position].as_mut().filter(|to| to.table.is_none());
            let Some((to, layout)) = destination.zip(outlet.layout.as_ref()) else { continue };
            let table = to
                .table
                .insert(Table::create(&to.folder, &self.definition.name, layout, &to.options.properties).await?);
            table.folder.require_conditional_writes().await?;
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
        batches: (!processed.fates.is_empty()).into(),
        files: count(|fate| matches!(fate, Fate::Read { .. })),
        files_failed: count(|fate| matches!(fate, Fate::Failed(_))),
        counts: processed.tally.counts(),
        rows_emitted: processed.tally.emitted,
        ..Totals::default()
    };
    for ((code, _), (failures, _)) in &processed.tally.checks {
        *totals.checks.entry(code.to_string()).or_default() += failures;
    }
    Ok(totals)
}
