//! Puts together the record that commits a processed batch.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use chrono::{DateTime, Utc};
use tokio::task::block_in_place;

use crate::definition::{self, OutputMode};
use crate::error::{Error, Result};
use crate::pipeline::Loader;
use crate::pipeline::plan::Plan;
use crate::pipeline::process::{BatchStats, Processed};
use crate::record::{CommitRecord, Delivery, FORMAT, ReplacedKeys, StreamProgress, Summary, Totals, WriteMode};
use crate::run::RunContext;
use crate::sink::{Sink, quarantine};
use crate::source::SourceProgress;
use crate::state::Staging;
use crate::step::MaskKey;
use crate::step::{BatchContext, Folding};
use crate::table::KeyFile;

impl Loader {
    /// Stores the batch's state and keys, and makes its tables if they are new. `progress` is already past the input.
    pub(in crate::pipeline) async fn prepare(
        &mut self,
        mut source: SourceProgress,
        progress: StreamProgress,
        processed: &mut Processed,
        context: BatchContext,
        run: RunContext<'_>,
    ) -> Result<CommitRecord> {
        if self.own_totals.is_none() {
            self.paths.checkpoint.require_conditional_writes().await?;
        }
        let mut record = self.begin_record(&mut source, progress, &processed.stats, context)?;
        let totals = &record.summary.totals;
        // Until something has loaded, the stream stores no plan and makes no table, so that every edit is free.
        let has_loaded = record.progress.shape.is_some()
            || totals.files > 0
            || totals.counts.rows_read > 0
            || self.sinks.tables().any(|sink| !sink.adopted.is_empty());
        if has_loaded && let Some(plan) = processed.plan.clone() {
            let mut mode = WriteMode::Append;
            if plan.has_columns() {
                let mut stored = plan.stored(&self.definition);
                stored.input.hints += &processed.hints();
                record.progress.note_widening(&plan.widened, &stored.output, context.batch);
                record.progress.shape = Some(stored);
                record.progress.watermark = processed.watermark.filter(|_| !source.empties);
                if let Some(key) = MaskKey::of(&self.definition)? {
                    record.progress.mask_key = Some(key.fingerprint());
                }
                let staging = Staging {
                    folder: &self.checkpoint.folder,
                    batch: context.batch,
                    watermark: processed.watermark,
                    is_last: source.is_last,
                    abandon: &run.control.abandon,
                };
                block_in_place(|| self.processor.stage_states(staging, &mut record.progress))?;
                mode = block_in_place(|| self.write_mode(&source, processed, &plan))?;
            }
            let quarantine_mode = block_in_place(|| self.quarantine_mode(source))?;
            self.prepare_sinks(&plan, processed, [&mode, &quarantine_mode], &mut record).await?;
        }
        record.summary.duration_ms = ((Utc::now().timestamp_micros() - context.now) / 1000).max(0) as u64;
        record.summary.lookups = std::mem::take(&mut processed.lookups);
        record.summary.watermark = record.progress.watermark;
        record.summary.state_keys = record.progress.state.values().map(|state| state.keys).sum();
        Ok(record)
    }

    /// Gives the record without what the state and the sinks add to it.
    fn begin_record(
        &self,
        source: &mut SourceProgress,
        mut progress: StreamProgress,
        stats: &BatchStats,
        context: BatchContext,
    ) -> Result<CommitRecord> {
        let batch = self.checkpoint.next_batch();
        let totals = totals(source, stats)?;
        progress.checkpoint_id = context.seed as i64;
        progress.name = self.definition.stream_id();
        progress.shard = self.definition.shard().map(Into::into);
        progress.sinks = self.definition.sinks.iter().map(definition::Sink::description).collect();
        progress.add_totals(&totals, source.replayed.is_some());
        progress.first_start.get_or_insert(context.now);
        if source.replayed.is_some() {
            progress.last_replay = Some(batch);
        }
        if let Some(at) = source.delivered_at.filter(|&at| progress.last_delivery.is_none_or(|last| last.at < at)) {
            let was_late = self.definition.expect.as_ref().is_some_and(|expect| expect.is_late(at, &progress));
            progress.last_delivery = Some(Delivery { at, was_late });
        }
        if self.checkpoint.ledger().is_wasteful() {
            progress.ledger_epoch = batch;
        }
        let started_at = DateTime::from_timestamp_micros(context.now).unwrap_or_default();
        Ok(CommitRecord {
            format: FORMAT,
            nonce: uuid::Uuid::new_v4().to_string(),
            definition: self.definition.redacted().to_json(),
            summary: Summary {
                batch,
                started_at,
                bytes: source.bytes,
                totals,
                oldest_message: source.oldest_message,
                ..Summary::default()
            },
            files: std::mem::take(&mut source.ledger_entries),
            writes: Vec::new(),
            moves: Vec::new(),
            dispatches: Vec::new(),
            progress,
            starts_over: self.sinks.quarantine.is_rebuilt,
        })
    }

    /// Says what the batch does to the rows that its tables already hold.
    fn write_mode(&self, source: &SourceProgress, processed: &mut Processed, plan: &Plan) -> Result<WriteMode> {
        let folding = plan.steps.folding.as_ref();
        let overwrites = match self.definition.output_mode {
            _ if self.definition.is_snapshot() => source.overwrites,
            OutputMode::Append => false,
            OutputMode::Update => {
                folding.is_some_and(|folding| folding.key_names.is_empty()) && processed.stats.emitted > 0
            }
            OutputMode::Complete => processed.stats.counts().rows_read > 0,
        };
        if overwrites || source.empties {
            return Ok(WriteMode::Overwrite);
        }
        if self.definition.is_snapshot() || self.sinks.tables().all(|sink| sink.is_rebuilt) {
            return Ok(WriteMode::Append);
        }
        let mut keys = std::mem::take(&mut processed.keys);
        if let Some(column) = &plan.file_column {
            keys.add(&names_as(column, &source.replaced_splits)?)?;
        }
        self.replacing(keys, folding)
    }

    /// Says what the batch does to the rows that the quarantine already holds.
    fn quarantine_mode(&self, source: SourceProgress) -> Result<WriteMode> {
        if source.empties {
            return Ok(WriteMode::Overwrite);
        }
        let mut keys = source.replayed.unwrap_or_default();
        if !source.unloaded_splits.is_empty() {
            keys.add(&names_as("source", &source.unloaded_splits)?)?;
        }
        self.replacing(keys, None)
    }

    /// Stores the keys of the rows to replace. Without any, the write is an append.
    fn replacing(&self, keys: KeyFile, folding: Option<&Folding>) -> Result<WriteMode> {
        let name = format!("staged/{:020}-{}.parquet", self.checkpoint.next_batch(), uuid::Uuid::new_v4());
        let has_keys = keys.store(&self.paths.checkpoint, &name)?;
        let window = folding.and_then(|folding| folding.window.clone());
        Ok(if has_keys {
            WriteMode::Replace(ReplacedKeys {
                keys: name,
                window,
                is_upsert: folding.is_some(),
                has_hints: folding.is_some(),
            })
        } else {
            WriteMode::Append
        })
    }

    /// Each stage ends for all sinks before the next begins, so that a sink that fails leaves no files in another.
    async fn prepare_sinks(
        &mut self,
        plan: &Plan,
        processed: &mut Processed,
        [mode, quarantine_mode]: [&WriteMode; 2],
        record: &mut CommitRecord,
    ) -> Result<()> {
        let quarantine_rows = quarantine::schema();
        processed.outputs.resize_with(plan.sinks.len(), Default::default);
        let defined = self.sinks.defined.iter_mut().zip(&plan.sinks).zip(&mut processed.outputs);
        let mut all: Vec<_> = defined
            .map(|((sink, planned), output)| {
                (&mut **sink as &mut dyn Sink, &plan.steps.output, &planned.plan, output, mode)
            })
            .collect();
        all.push((
            &mut self.sinks.quarantine,
            &quarantine_rows,
            &plan.quarantine,
            &mut processed.quarantine,
            quarantine_mode,
        ));
        for (sink, rows, plan, output, _) in &mut all {
            sink.check(rows, plan, output).await?;
        }
        for (sink, rows, plan, ..) in &mut all {
            sink.create(rows, plan).await?;
        }
        all.into_iter().try_for_each(|(sink, rows, plan, output, mode)| sink.prepare(rows, plan, output, mode, record))
    }
}

fn names_as(column: &str, names: &[String]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(column, Arc::new(StringArray::from_iter_values(names)) as ArrayRef)])?)
}

fn totals(source: &SourceProgress, stats: &BatchStats) -> Result<Totals> {
    if !stats.splits.values().all(|counts| counts.is_balanced()) {
        return Err(Error::fatal("a file's rows do not add up, which is a bug; nothing was committed"));
    }
    let mut totals = Totals {
        batches: (source.files_examined > 0 || !stats.splits.is_empty()).into(),
        files: source.files_read,
        files_failed: source.files_failed,
        counts: stats.counts(),
        rows_emitted: stats.emitted,
        changes: stats.changes,
        results_quarantined: stats.results.rows_quarantined,
        results_filtered: stats.results.rows_filtered,
        rows_refused: stats.refused,
        ..Totals::default()
    };
    for (code, _, failures) in stats.failures() {
        *totals.checks.entry(code.to_string()).or_default() += failures;
    }
    Ok(totals)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Counts;

    #[test]
    fn a_batch_whose_rows_do_not_add_up_gets_no_totals() {
        let stats = |rows_written| BatchStats {
            splits: [(0, Counts { rows_read: 2, rows_written, ..Counts::default() })].into(),
            ..BatchStats::default()
        };
        assert_eq!(totals(&SourceProgress::default(), &stats(2)).unwrap().batches, 1);
        assert!(totals(&SourceProgress::default(), &stats(1)).is_err());
    }
}
