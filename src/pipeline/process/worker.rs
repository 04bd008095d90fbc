//! One thread's share of a batch: it decodes chunks, runs the steps, and writes to every sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use super::origins::Origins;
use super::scan::Consumer;
use super::{Batch, BatchStats, Processor};
use crate::definition::{Mode, Step};
use crate::error::{Error, Result};
use crate::format::{Chunk, Decoded, Originals, ReadError, Reader};
use crate::pipeline::plan::Plan;
use crate::record::Reason;
use crate::resources::Reservation;
use crate::sink::{
    BadRow, Preview, Refusal, RetryPolicy, Sink, SinkOutput, SinkPlan, SinkWriter, WriterContext, quarantine,
};
use crate::source::{DecodedChunk, Split};
use crate::step::MalformedRecords;
use crate::step::{Claims, ErrorRate, OrderedState, Pass, Reject, Rows, is_true};

pub struct Worker<'a, 'state> {
    pub processor: &'a Processor,
    pub batch: Batch<'a>,
    pub plan: &'a Plan,
    reader: Reader<'a>,
    pub states: &'a [OrderedState<'state>],
    /// The writers are in the order of the plan's sinks.
    pub writers: Vec<Box<dyn SinkWriter + 'a>>,
    pub quarantine: Box<dyn SinkWriter + 'a>,
    pub stats: BatchStats,

    reservation: Reservation,
}

/// What one worker has made of its chunks.
pub struct Work {
    pub stats: BatchStats,
    pub outputs: Vec<SinkOutput>,
    pub quarantine: SinkOutput,
}

impl Consumer for Worker<'_, '_> {
    type Output = Work;

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        // The pass is made first, because later chunks wait for it to be dropped even if this one fails at once.
        let mut pass = Pass::new(self.batch.context, place, self.states);
        let at = chunk.file();
        let split = &self.batch.input.splits()[at];
        let (decoded, originals) = self.reader.decode(chunk, &self.plan.decoded)?;
        self.batch.input.inspect(DecodedChunk { split: at, place, decoded: &decoded, originals: &originals })?;

        if let Some(first) = &split.first_arrival {
            pass.batch = first.batch;
            pass.positions = originals.positions().to_vec();
            pass.claims = Claims::parse(&first.claimed, &self.plan.steps.states);
        }
        self.note_notation(place, &decoded, &originals);

        let origins =
            Origins::Records { originals: &originals, split, addressing: self.processor.metadata.addressing() };
        let asides = decoded.asides;
        let malformed = decoded.malformed.len() as u64 - asides;
        let rows = self.set_malformed_aside(decoded, &origins, &mut pass)?;
        let rows = self.with_metadata(rows, split, &originals)?;
        if !self.plan.has_columns() {
            if let Some(shard) = self.processor.definition.key_shard().filter(|_| !pass.is_replay()) {
                pass.account.keep_share_of_gone(shard.index, &BTreeMap::new());
            }
        } else if let Some(rows) = self.plan.steps.apply(rows, &mut pass)? {
            self.deliver(rows, place, &origins, &mut pass)?;
        }

        let account = pass.finish();
        let dropped = if self.reader.options.mode == Mode::DropMalformed { malformed + asides } else { 0 };
        self.batch.run.control.meter.update(|done| done.rows += account.counts.rows_read);
        self.stats.snapshot.merge(&account.snapshot);
        *self.stats.splits.entry(at).or_default() += account.counts;
        self.stats.records += account.counts.rows_read.saturating_sub(asides);
        self.stats.rejected += (account.counts.rows_quarantined + dropped).saturating_sub(asides);
        self.stats.latest_event = self.stats.latest_event.max(account.latest_event);
        // The records of a replay are no fair sample of their file, so they are not held to its error rate.
        if split.first_arrival.is_none() {
            let rates =
                account.rates.iter().copied().chain(rates_of_malformed(&self.processor.definition.steps, malformed));
            rates.for_each(|rate| self.stats.add_rate(at, rate));
        }
        Ok(self.account_for(account, place, &origins)?)
    }

    fn finish(self) -> Result<Work> {
        self.into_work()
    }
}

impl<'a, 'state> Worker<'a, 'state> {
    pub fn new(
        processor: &'a Processor,
        batch: Batch<'a>,
        plan: &'a Plan,
        reader: Reader<'a>,
        states: &'a [OrderedState<'state>],
        retry: &'a RetryPolicy<'a>,
    ) -> Result<Self> {
        let writer = |sink: &'a dyn Sink, plan: &'a SinkPlan| -> Result<Box<dyn SinkWriter + 'a>> {
            match batch.sample {
                Some(size) => Ok(Box::new(Preview::new(size.rows_kept))),
                None => sink.writer(plan, WriterContext { batch: batch.checkpoint.next_batch(), retry }),
            }
        };
        let writers = batch.sinks.defined.iter().zip(&plan.sinks).map(|(sink, planned)| writer(&**sink, &planned.plan));
        Ok(Self {
            writers: writers.collect::<Result<_>>()?,
            quarantine: writer(&batch.sinks.quarantine, &plan.quarantine)?,
            stats: BatchStats::default(),

            reservation: processor.resources.reserve(),
            processor,
            batch,
            plan,
            reader,
            states,
        })
    }

    /// Returns once all that the worker has written is durable.
    pub fn into_work(self) -> Result<Work> {
        let outputs = self.writers.into_iter().map(|writer| writer.finish()).collect::<Result<_>>()?;
        Ok(Work { stats: self.stats, outputs, quarantine: self.quarantine.finish()? })
    }

    fn note_notation(&mut self, place: u64, decoded: &Decoded, originals: &Originals) {
        for (at, sign) in decoded.currencies.iter().enumerate() {
            self.stats.currencies.insert((place, at), sign.clone());
        }
        if place == 0 {
            self.stats.separator = originals.separator().map(String::from);
        }
    }

    /// Counts the chunk's records as read, applies `mode` to the malformed ones, and gives the others.
    fn set_malformed_aside(&mut self, decoded: Decoded, origins: &Origins, pass: &mut Pass) -> Result<Rows> {
        let malformed = decoded.malformed.len() as u64;
        let counts = &mut pass.account.counts;
        counts.rows_read = decoded.origins.len() as u64 + malformed + decoded.empty;
        counts.rows_filtered = decoded.empty;
        self.stats.ignore(decoded.ignored);
        match (self.reader.options.mode, decoded.malformed.first_key_value()) {
            (Mode::FailFast, Some((&origin, first))) => {
                return Err(Error::fatal(format!(
                    "{}: {}; `mode: fail_fast` stops the stream",
                    origins.place(origin),
                    self.quote(&first.cause)
                ))
                .with_halt(origins.halt(origin, &[])));
            }
            (Mode::DropMalformed, _) => counts.rows_filtered += malformed,
            _ => {
                counts.rows_quarantined = malformed;
                for (origin, error) in decoded.malformed {
                    pass.quarantine(origin, Reject::new(Reason::Malformed, error.column.as_deref(), error.cause));
                }
            }
        }
        let damaged = decoded.damaged.map(|(batch, origins)| Rows { batch, origins });
        pass.malformed = MalformedRecords {
            count: (malformed - decoded.asides) as usize,
            damaged,
            rejects: pass.account.rejects.len(),
        };
        Ok(Rows { batch: decoded.batch, origins: decoded.origins })
    }

    fn with_metadata(&self, rows: Rows, split: &Split, originals: &Originals) -> Result<Rows> {
        if self.plan.annotated.fields().len() == rows.batch.num_columns() {
            return Ok(rows);
        }
        let added = self.processor.metadata.values(&split.name, originals, &rows.origins, self.batch.context.now);
        let columns = rows.batch.columns().iter().cloned().chain(added).collect();
        Ok(Rows { batch: RecordBatch::try_new(Arc::clone(&self.plan.annotated), columns)?, ..rows })
    }

    /// Writes to each sink the rows that its `where` lets through.
    pub(super) fn deliver(&mut self, rows: Rows, place: u64, origins: &Origins, pass: &mut Pass) -> Result<()> {
        let (rows, conditions) =
            pass.evaluate(rows, self.plan.sinks.iter().filter_map(|sink| sink.condition.as_ref()))?;
        let mut conditions = conditions.iter();
        let mut shares = Vec::new();
        let mut bad_rows = BTreeMap::new();
        for position in 0..self.writers.len() {
            let wanted = self.plan.sinks[position].condition.as_ref().and_then(|_| conditions.next()).map(is_true);
            let (share, bad) = self.stage(position, &rows, wanted, place, origins)?;
            for bad in bad {
                bad_rows.entry(bad.row).or_insert(bad);
            }
            shares.push(share);
        }
        if !bad_rows.is_empty() {
            // A record ends in exactly one place, so no sink gets a row that one of them cannot take.
            let is_bad = BooleanBuffer::collect_bool(rows.count(), |row| bad_rows.contains_key(&row));
            let why = |row| Reject::new(Reason::Check, bad_rows[&row].column.as_deref(), bad_rows[&row].detail.clone());
            let rows = pass.reject(rows, &is_bad, why)?;
            return self.deliver(rows, place, origins, pass);
        }

        pass.account.counts.rows_written += rows.count() as u64;
        for (position, (writer, share)) in self.writers.iter_mut().zip(shares).enumerate() {
            for message in writer.write(&share, place)? {
                let sink = self.processor.definition.sinks[position].field(position);
                tracing::warn!("{sink} refuses a row; it is quarantined");
                self.stats.refused += 1;
                let row = quarantine::refused(
                    &Refusal::of_message(&sink, message),
                    self.batch.checkpoint.next_batch(),
                    self.batch.context.now,
                )?;
                self.quarantine.write(&row, place)?;
            }
        }
        self.reservation.set(self.writers.iter().chain([&self.quarantine]).map(|writer| writer.buffered()).sum());
        Ok(())
    }

    /// Shows one sink its share of the rows. Gives that share, and the rows that the sink cannot take, by their places
    /// in `rows`.
    fn stage(
        &mut self,
        position: usize,
        rows: &Rows,
        wanted: Option<BooleanBuffer>,
        place: u64,
        origins: &Origins,
    ) -> Result<(RecordBatch, Vec<BadRow>)> {
        let share = match &wanted {
            Some(wanted) => filter_record_batch(&rows.batch, &BooleanArray::new(wanted.clone(), None))?,
            None => rows.batch.clone(),
        };
        let places =
            || wanted.as_ref().map_or_else(|| Vec::from_iter(0..rows.count()), |wanted| wanted.set_indices().collect());
        let Batch { sinks, checkpoint, context, .. } = self.batch;
        let ids = || {
            origins.ids(
                &Vec::from_iter(places().into_iter().map(|row| rows.origins[row])),
                context.seed,
                checkpoint.next_batch(),
                place,
            )
        };
        let mut bad = sinks.defined[position].bad_rows(&self.plan.sinks[position].plan, &share)?;
        bad.extend(self.writers[position].stage(&share, &ids)?);
        if !bad.is_empty() {
            let places = places();
            bad.iter_mut().for_each(|bad| bad.row = places[bad.row]);
        }
        Ok((share, bad))
    }
}

/// A malformed record never reaches a check, and counts against each one's `max_error_rate` all the same.
fn rates_of_malformed(steps: &[Step], count: u64) -> impl Iterator<Item = ErrorRate> {
    steps.iter().enumerate().filter_map(move |(step, kind)| match kind {
        Step::Check(check) if count > 0 => {
            Some(ErrorRate { step, limit: check.max_error_rate?, failed: count, seen: count })
        }
        _ => None,
    })
}
