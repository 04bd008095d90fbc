//! Runs quarantined records through today's definition. The batch takes them all out of the quarantine, and puts those
//! that fail again back in, under their first batch and time.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use crate::checkpoint::Ledger;
use crate::definition::{Definition, Format};
use crate::error::{Error, Result, printable};
use crate::format::{Chunk, Options, Records};
use crate::pipeline::{BatchResult, Loader};
use crate::record::{FileEntry, StreamProgress};
use crate::run::RunContext;
use crate::sink::quarantine::{self, QuarantinedRow, RowKind};
use crate::source::{
    BatchInput, ChunkSender, FirstArrival, ProcessedSplits, RecordMetadata, SourceProgress, Split, SplitResult,
    SplitResults,
};
use crate::sql::{Dialect, Expression};
use crate::step::is_true;
use crate::table::{KeyFile, Table};

/// The records of one replay are held in memory, so they are limited to this many bytes.
const MAX_BYTES: usize = 512 << 20;

pub async fn run(loader: &mut Loader, condition: Option<&str>, run: RunContext<'_>) -> Result<BatchResult> {
    if loader.definition.is_snapshot() {
        return Err(Error::conflict("a snapshot is loaded as a whole; use `rebuild`").at("source.files.snapshot"));
    }
    let dialect = Dialect::for_conditions(&loader.definition);
    let condition = condition.map(|text| Expression::condition(text, &quarantine::schema(), dialect));
    let condition = condition.transpose().map_err(|error| error.at("where"))?;
    let Some(table) = &loader.sinks.quarantine.table else { return Ok(BatchResult::Done) };
    let mut rows = pick(table, condition).await?;

    let ledger = loader.checkpoint.ledger().clone();
    let metadata = Arc::clone(&loader.processor.metadata);
    let picked = rows.len();
    rows.retain(|row| row.kind == RowKind::Record && metadata.is_current(&row.source, row.batch, &ledger));
    if rows.len() < picked {
        tracing::warn!(
            "{} row(s) stay: they are no records of the source as it is; see docs/repair.md",
            picked - rows.len()
        );
    }
    // Format 2 stored no position, so the order of its rows is told by their files and lines.
    let modified = |row: &QuarantinedRow| ledger.get(&row.source).map(|entry| entry.version.modified);
    rows.sort_by_cached_key(|row| (row.batch, row.position, modified(row), row.source.clone(), row.line));

    if loader.definition.keeps_snapshot_history() {
        // Positions start again in each snapshot, also where a rebuild has read several in one batch.
        rows.sort_by_cached_key(|row| (row.batch, row.source.clone()));
    }
    loader.processor.options = options_for_records(&loader.definition)?;
    loader.load(&mut ReplayInput::new(&rows, metadata, ledger), run).await
}

async fn pick(table: &Table, condition: Option<Expression>) -> Result<Vec<QuarantinedRow>> {
    let mut picked = Vec::new();
    let mut bytes = 0;
    let take = |mut rows: RecordBatch| {
        if let Some(condition) = &condition {
            let wanted = condition.evaluate(&rows).map_err(|cause| Error::invalid(cause).at("where"))?;
            rows = filter_record_batch(&rows, &BooleanArray::new(is_true(&wanted), None))?;
        }
        for row in QuarantinedRow::all_of(&rows) {
            bytes += row.size();
            picked.push(row);
        }
        if bytes > MAX_BYTES {
            return Err(Error::invalid("over 512 MiB of records are picked; take them in parts, with `where`"));
        }
        Ok(())
    };
    table.scan_own(&quarantine::schema(), take).await?;
    Ok(picked)
}

/// A quarantined record has no title above it and no footer below it.
fn options_for_records(definition: &Definition) -> Result<Options> {
    let mut definition = definition.clone();
    if let Some(files) = definition.files_mut() {
        files.row_count = None;
    }
    match &mut definition.format {
        Format::Csv(csv) => (csv.skip_rows, csv.skip_footer) = (None, None),
        Format::Excel(excel) => (excel.skip_rows, excel.skip_footer) = (None, None),
        _ => {}
    }
    Options::new(&definition)
}

/// Each split is a run of quarantined rows that can be decoded together.
struct ReplayInput<'a> {
    runs: Vec<&'a [QuarantinedRow]>,
    splits: Vec<Split>,
    metadata: Arc<dyn RecordMetadata>,
    ledger: Ledger,
}

impl<'a> ReplayInput<'a> {
    fn new(rows: &'a [QuarantinedRow], metadata: Arc<dyn RecordMetadata>, ledger: Ledger) -> Self {
        let runs: Vec<_> = rows.chunk_by(QuarantinedRow::is_followed_by).collect();
        let split = |run: &&[QuarantinedRow]| Split {
            name: run[0].source.clone(),
            bytes: run.iter().map(|row| row.record.len() as u64).sum(),
            first_arrival: Some(FirstArrival {
                batch: run[0].batch,
                quarantined_at: run[0].quarantined_at,
                claimed: run[0].claimed.clone(),
            }),
        };
        Self { splits: runs.iter().map(split).collect(), runs, metadata, ledger }
    }
}

impl BatchInput for ReplayInput<'_> {
    fn splits(&self) -> &[Split] {
        &self.splits
    }

    fn splits_fail_alone(&self) -> bool {
        true
    }

    fn read(&self, skipped: &SplitResults, out: &mut ChunkSender) {
        for (split, run) in self.runs.iter().enumerate().filter(|(split, _)| !skipped.contains_key(split)) {
            let mut rest = run.iter().peekable();
            while rest.peek().is_some() {
                let mut records =
                    Records::replayed(split, run[0].header.clone(), self.metadata.folder_columns(&run[0].source));
                while let Some(row) = rest.next_if(|_| !records.is_full()) {
                    records.push_replayed(
                        row.bytes(),
                        row.line.unwrap_or(0),
                        row.position.unwrap_or(0),
                        row.envelope.clone(),
                    );
                }
                if let Err(error) = out.send_now(Chunk::Records(records)) {
                    return out.fail(error);
                }
            }
        }
    }

    fn finish(&mut self, done: ProcessedSplits, _: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        for (&split, result) in done.results {
            if let SplitResult::Failed(cause) = result {
                tracing::warn!("the records of {} stay: {}", printable(&self.splits[split].name), printable(cause));
            }
        }
        if done.counts.is_empty() {
            return Ok(None);
        }
        let mut replayed = KeyFile::default();
        let have_positions = self.runs.iter().copied().flatten().all(|row| row.position.is_some());
        let mut entries = BTreeMap::<&str, FileEntry>::new();
        for (&split, &counts) in done.counts {
            let name = &self.splits[split].name;
            replayed.add(&quarantine::keys(self.runs[split], have_positions)?)?;
            if let Some(entry) = self.ledger.get(name) {
                entries.entry(name).or_insert(entry).counts.add_replayed(counts);
            }
        }
        Ok(Some(SourceProgress {
            ledger_entries: entries.into_values().collect(),
            replayed: Some(replayed),
            is_last: true,
            ..SourceProgress::default()
        }))
    }
}
