//! Runs quarantined records through today's definition. The batch takes them all out of the quarantine, and puts
//! those that fail again back in, under their first batch and time.

use std::collections::BTreeMap;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use tokio::task::block_in_place;

use super::commit::Intake;
use super::control::RunContext;
use super::feed::Feed;
use super::process::Job;
use super::scan::{Fate, Fates};
use super::{Outcome, Stream};
use crate::definition::Format;
use crate::error::{Error, Result, printable};
use crate::format::Options;
use crate::record::FileEntry;
use crate::sink::quarantine::{self, QuarantinedRow};
use crate::step::{Expression, is_true};
use crate::table::KeyFile;

/// Of the records of one replay, which are held in memory.
const MAX_BYTES: usize = 512 << 20;

impl Stream {
    pub(super) async fn replay(&mut self, condition: Option<&str>, owner: RunContext<'_>) -> Result<Outcome> {
        if self.definition.is_snapshot() {
            return Err(Error::conflict("a snapshot is loaded as a whole; use `rebuild`").at("source.files.snapshot"));
        }
        let condition = condition.map(|text| Expression::condition(text, &quarantine::schema()));
        let mut records = self.picked(condition.transpose().map_err(|error| error.at("where"))?).await?;
        let count = records.len();
        records.retain(|record| self.can_replay(record));
        if records.len() < count {
            tracing::warn!(
                "{} row(s) stay: they are no records of the source as it is; see docs/repair.md",
                count - records.len()
            );
        }
        if records.is_empty() {
            return Ok(Outcome::Idle);
        }
        let ledger = self.checkpoint.ledger().clone();
        let modified = |record: &QuarantinedRow| ledger.get(&record.source).map(|entry| entry.version.modified);
        records.sort_by_cached_key(|record| {
            (record.batch, record.position, modified(record), record.source.clone(), record.line)
        });

        let runs: Vec<&[QuarantinedRow]> = records.chunk_by(QuarantinedRow::is_followed_by).collect();

        self.options = self.options_for_records()?;
        let feed = Feed::Quarantine { runs: &runs, is_kafka: self.definition.kafka().is_some() };
        let moment = self.moment();
        let mut processed =
            block_in_place(|| self.process(Job { feed, settled: Fates::new(), moment, sample: None, owner }))?;
        for (run, fate) in std::mem::take(&mut processed.fates) {
            if let Fate::Failed(cause) = fate {
                tracing::warn!("the records of {} stay: {}", printable(feed.name(run)), printable(&cause));
            }
        }
        let mut replayed = KeyFile::default();
        let mut entries = BTreeMap::<&str, FileEntry>::new();
        for (&run, &counts) in &processed.tally.files {
            replayed.add(&quarantine::keys(runs[run])?)?;
            if let Some(entry) = ledger.get(feed.name(run)) {
                entries.entry(feed.name(run)).or_insert(entry).counts.add_replayed(counts);
            }
        }
        if processed.tally.files.is_empty() {
            return Ok(Outcome::Idle);
        }
        let intake = Intake { entries: entries.into_values().collect(), replayed: Some(replayed), ..Intake::default() };
        self.conclude(intake, &mut processed, moment, true, owner).await
    }

    async fn picked(&self, condition: Option<Expression>) -> Result<Vec<QuarantinedRow>> {
        let Some(table) = self.places.tables().last().and_then(|quarantine| quarantine.table.as_ref()) else {
            return Ok(Vec::new());
        };
        let mut records = Vec::new();
        let mut bytes = 0;
        let pick = |mut rows: RecordBatch| {
            if let Some(condition) = &condition {
                let wanted = condition.evaluate(&rows).map_err(|cause| Error::invalid(cause).at("where"))?;
                rows = filter_record_batch(&rows, &BooleanArray::new(is_true(&wanted), None))?;
            }
            for record in QuarantinedRow::all_of(&rows) {
                bytes += record.size();
                records.push(record);
            }
            match bytes {
                ..=MAX_BYTES => Ok(()),
                _ => Err(Error::invalid("over 512 MiB of records are picked; take them in parts, with `where`")),
            }
        };
        table.scan_own(&quarantine::schema(), pick).await.map(|()| records)
    }

    fn can_replay(&self, record: &QuarantinedRow) -> bool {
        let is_current = match self.checkpoint.ledger().get(&record.source) {
            // Its rows may have been swapped for newer ones.
            Some(file) => !self.definition.replaces_files() || file.batch <= record.batch,
            None => self.definition.kafka().is_some(),
        };
        is_current && record.is_as_it_arrived()
    }

    /// A quarantined record has no title above it, and is UTF-8.
    fn options_for_records(&self) -> Result<Options> {
        let mut definition = self.definition.clone();
        if let Format::Csv(csv) = &mut definition.format {
            (csv.skip_rows, csv.skip_footer) = (None, None);
        }
        Options::new(&definition)
    }
}
