//! One thread's share of a batch: it decodes chunks, runs the steps, and writes to every sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use super::feed::Feed;
use super::lane::Lane;
use super::metadata;
use super::overlap::Overlap;
use super::plan::Plan;
use super::scan::Consumer;
use super::tally::{BatchStats, Example};
use crate::checkpoint::Ledger;
use crate::definition::Mode;
use crate::definition::{Definition, Step};
use crate::error::{Error, Result, excerpt};
use crate::format::write::json_of;
use crate::format::{Chunk, Decoded, Originals, ReadError, Reader};
use crate::record::Reason;
use crate::resources::Reservation;
use crate::sink::quarantine::{self, Provenance, Rejected};
use crate::sink::{Message, Payload};
use crate::step::{Account, BatchContext, Claims, Folding, OrderedState, Pass, Reject, Rows, is_true};
use crate::step::{Emitted, ErrorRate};

/// Each row of the quarantine repeats its file's header, so rejected records are written this many bytes at a time.
const QUARANTINE_SLICE_BYTES: usize = 4 << 20;

pub struct Worker<'a, 'state> {
    pub definition: &'a Definition,
    pub plan: &'a Plan,
    /// Set if a rewritten file must not repeat the records that were loaded from it.
    pub ledger: Option<&'a Ledger>,
    /// Of a fold, deleted ones too.
    pub results_taken: u64,
    pub reader: Reader<'a>,
    pub feed: Feed<'a>,
    pub batch: u64,
    pub moment: BatchContext,
    pub ordered_states: &'a [OrderedState<'state>],
    /// By destination, so the quarantine's is last.
    pub lanes: Vec<Lane<'a>>,
    pub tally: BatchStats,
    pub reservation: Reservation,
}

/// The tally, and the payload of each destination.
pub type Work = (BatchStats, Vec<Payload>);

impl Consumer for Worker<'_, '_> {
    type Output = Work;

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        let mut pass = Pass::new(self.moment, place, self.ordered_states);
        let file = chunk.file();
        let claimed = self.feed.replayed(file).map(|kept| kept.claimed.as_str());
        pass.claims = Claims::parse(claimed.unwrap_or(""), &self.plan.steps.states);
        let (decoded, originals) = self.reader.decode(chunk, &self.plan.decoded)?;
        pass.batch = self.feed.replayed(file).map_or(self.batch, |kept| kept.batch);
        pass.positions = originals.positions().to_vec();
        self.sample(file, place, &decoded, &originals)?;
        self.tally
            .currencies
            .extend((0..).zip(&decoded.currencies).map(|(at, (column, sign))| ((place, at), (column.clone(), *sign))));
        let asides = decoded.asides;
        let malformed = decoded.malformed.len() as u64 - decoded.asides;
        let origins = Origins::Records { originals: &originals, feed: self.feed, file };
        let mut rows = self.count(decoded, &origins, &mut pass)?;
        if self.plan.annotated.fields().len() > rows.batch.num_columns() {
            let last = self.plan.annotated.field(self.plan.annotated.fields().len() - 1).data_type();
            let added = metadata::values(self.feed, file, &originals, &rows.origins, self.moment.now, last);
            let columns = rows.batch.columns().iter().cloned().chain(added).collect();
            rows.batch = RecordBatch::try_new(Arc::clone(&self.plan.annotated), columns).map_err(Error::from)?;
        }
        if self.plan.has_columns()
            && let Some(rows) = self.plan.steps.apply(rows, &mut pass)?
        {
            self.deliver(rows, place, &origins, &mut pass)?;
        }
        let mut account = pass.finish();
        account.rates.extend(self.rates_of_malformed(malformed));
        let is_dropped = self.reader.options.mode == Mode::DropMalformed;
        self.tally.records += account.counts.rows_read - asides;
        self.tally.rejected +=
            account.counts.rows_quarantined + if is_dropped { malformed + asides } else { 0 } - asides;
        *self.tally.files.entry(file).or_default() += account.counts;
        // The records of a replay are no sample of their file.
        account
            .rates
            .iter()
            .filter(|_| self.feed.replayed(file).is_none())
            .for_each(|&rate| self.tally.add_rate(file, rate));
        self.tally.latest_event = self.tally.latest_event.max(account.latest_event);
        if place == 0 {
            self.tally.separator = originals.separator().map(String::from);
        }
        Ok(self.settle(account, place, &origins)?)
    }

    fn finish(self) -> Result<Work> {
        Ok((self.tally, self.lanes.into_iter().map(|lane| lane.writer.finish()).collect::<Result<_>>()?))
    }
}

impl Worker<'_, '_> {
    /// Takes a fold's results through the rest of the stream. They are no records, so they are counted apart.
    pub fn take_results(
        &mut self,
        folding: &Folding,
        Emitted { rows: results, is_live, earlier, .. }: Emitted,
    ) -> Result<()> {
        let place = self.results_taken;
        let origins = Origins::Results(&results);
        self.results_taken += results.num_rows() as u64;
        let live = Rows { origins: (0..results.num_rows() as u32).collect(), batch: results.clone() }
            .retain(&is_live, &mut 0)?;
        self.tally.emitted += live.count() as u64;
        if let Some(earlier) = earlier.filter(|earlier| earlier.count() > 0) {
            self.post_deletions(folding, earlier, live.clone(), place)?;
        }
        let mut pass = Pass::new(self.moment, place, &[]);
        let rows = folding.refine(live, &mut pass)?;
        self.deliver(rows, place, &origins, &mut pass)?;
        self.tally.results += pass.account.counts;
        self.settle(pass.finish(), place, &origins)
    }

    /// Samples a file's records, and seeks those that were loaded from its earlier versions.
    fn sample(&mut self, file: usize, place: u64, decoded: &Decoded, originals: &Originals) -> Result<()> {
        let Some(version) = self.feed.files().get(file) else { return Ok(()) };
        if let Some(entry) = self.ledger.and_then(|ledger| ledger.get(&version.path)) {
            let overlap = Overlap::find(&entry, decoded, |origin| originals.lines([origin])[0]);
            self.tally.overlaps.entry(file).or_default().merge(overlap);
        }
        self.tally.samples.add(file, place, version.size, decoded)
    }

    /// A malformed record never reaches a check, and counts against each one's `max_error_rate` all the same.
    fn rates_of_malformed(&self, count: u64) -> impl Iterator<Item = ErrorRate> {
        self.definition.steps.iter().enumerate().filter_map(move |(step, kind)| match kind {
            Step::Check(check) if count > 0 => {
                Some(ErrorRate { step, limit: check.max_error_rate?, failed: count, seen: count })
            }
            _ => None,
        })
    }

    fn count(&mut self, decoded: Decoded, origins: &Origins, pass: &mut Pass) -> Result<Rows> {
        let account = &mut pass.account;
        let malformed = decoded.malformed.len() as u64;
        account.counts.rows_read = decoded.origins.len() as u64 + malformed + decoded.empty;
        account.counts.rows_filtered = decoded.empty;
        self.tally.ignore(decoded.ignored);
        match (self.reader.options.mode, decoded.malformed.first_key_value()) {
            (Mode::FailFast, Some((&origin, first))) => {
                return Err(Error::fatal(format!(
                    "{}: {}; `mode: fail_fast` stops the stream",
                    origins.place(origin),
                    first.cause
                )));
            }
            (Mode::DropMalformed, _) => account.counts.rows_filtered += malformed,
            _ => {
                account.counts.rows_quarantined = malformed;
                for (origin, fault) in decoded.malformed {
                    pass.quarantine(origin, Reject::new(Reason::Malformed, fault.column.as_deref(), fault.cause));
                }
            }
        }
        Ok(Rows { batch: decoded.batch, origins: decoded.origins })
    }

    fn deliver(&mut self, rows: Rows, place: u64, origins: &Origins, pass: &mut Pass) -> Result<()> {
        let sinks = &self.plan.outlets[..self.plan.outlets.len() - 1];

        let (rows, conditions) = pass.evaluate(rows, sinks.iter().filter_map(|outlet| outlet.condition.as_ref()))?;

        let mut conditions = conditions.iter();
        let mut shares = Vec::new();
        let mut misfits = BTreeMap::new();
        for lane in &self.lanes[..sinks.len()] {
            let wanted = lane.outlet.condition.as_ref().and_then(|_| conditions.next()).map(is_true);
            let places = || {
                wanted.as_ref().map_or_else(|| Vec::from_iter(0..rows.count()), |wanted| wanted.set_indices().collect())
            };
            let share = match &wanted {
                Some(wanted) => filter_record_batch(&rows.batch, &BooleanArray::new(wanted.clone(), None))?,
                None => rows.batch.clone(),
            };
            let mut messages = Vec::new();
            if lane.writer.takes_messages() {
                messages = Message::all_of(&share, lane.outlet.key)?;
                self.label(&mut messages, places().into_iter().map(|row| rows.origins[row]).collect(), place, origins);
            }
            if let found @ [_, ..] = &mut lane.misfits(&share, &messages)?[..] {
                let places = places();
                misfits.extend(found.iter().rev().map(|(row, reject)| (places[*row], reject.clone())));
            }
            shares.push((share, messages));
        }
        if !misfits.is_empty() {
            // A record ends in one place, so no other sink gets it either.
            let rejected = BooleanBuffer::collect_bool(rows.count(), |row| misfits.contains_key(&row));
            let rows = pass.reject(rows, &rejected, |row| misfits[&row].clone())?;
            return self.deliver(rows, place, origins, pass);
        }

        pass.account.counts.rows_written += rows.count() as u64;
        let (quarantine, lanes) = self.lanes.split_last_mut().expect("there is a quarantine");
        for (lane, (share, messages)) in lanes.iter_mut().zip(shares) {
            if !lane.writer.takes_messages() {
                lane.writer.write(&share, place)?;
                continue;
            }
            for message in lane.writer.post(messages, place)? {
                tracing::warn!("{} refuses a row; it is quarantined", lane.field);
                self.tally.refused += 1;
                quarantine
                    .writer
                    .write(&quarantine::refused(&message, &lane.field, self.batch, self.moment.now)?, place)?;
            }
        }
        self.reservation.set(self.lanes.iter().map(|lane| lane.writer.held()).sum());
        Ok(())
    }

    /// A row from Kafka may be sent ahead of its commit, and again in another batch, so its offset is its id.
    fn label(&self, messages: &mut [Message], records: Vec<u32>, place: u64, origins: &Origins) {
        let stream = self.moment.seed;
        let batch = self.batch;
        let Origins::Records { originals, feed, file } = origins else {
            let ids = records.iter().map(|&origin| format!("{stream:016x}-{batch}-{}", place + u64::from(origin)));
            return messages.iter_mut().zip(ids).for_each(|(message, id)| message.id = id);
        };
        let name = feed.name(*file);
        let lines = originals.lines(records.iter().copied());
        for ((message, origin), line) in messages.iter_mut().zip(records).zip(lines) {
            message.origin = Some((name.to_owned(), line));
            message.id = match feed.is_kafka() {
                true => format!("{stream:016x}-{name}/{line}"),
                false => format!("{stream:016x}-{batch}-{place}-{origin}"),
            };
        }
    }

    /// Counts the failures of rules, and writes what was rejected.
    fn settle(&mut self, mut account: Account, chunk: u64, origins: &Origins) -> Result<()> {
        if let Some((origin, codes)) = account.halt {
            return Err(Error::fatal(format!(
                "{} fails {codes}; `on_error: fail` stops the stream",
                origins.place(origin)
            )));
        }
        for failures in account.failures {
            let example = || Example {
                chunk,
                place: origins.place(failures.origin),
                text: excerpt(&origins.record(failures.origin)),
            };
            self.tally.checks.entry((failures.code, failures.level)).or_insert_with(|| (0, example())).0 +=
                failures.count;
        }
        account.rejects.sort_by_key(|reject| reject.origin);
        let (Some(first), Some(Lane { writer, .. })) = (account.rejects.first(), self.lanes.last_mut()) else {
            return Ok(());
        };
        self.tally.first_reject.get_or_insert_with(|| Example {
            chunk,
            place: origins.place(first.origin),
            text: first.detail.clone(),
        });
        let mut provenance = Provenance { batch: self.batch, source: None, header: None, now: self.moment.now };
        let mut lines = Vec::new().into_iter();
        let mut member = None;
        if let Origins::Records { originals, feed, file } = origins {
            (provenance.source, provenance.header) = (Some(feed.name(*file)), originals.header());
            if let Some(kept) = feed.replayed(*file) {
                (provenance.batch, provenance.now) = (kept.batch, kept.quarantined_at);
            }
            (lines, member) =
                (originals.lines(account.rejects.iter().map(|reject| reject.origin)).into_iter(), originals.member());
        }
        let rejected =
            account.rejects.into_iter().map(|Reject { origin, position, reason, column, detail, claims }| Rejected {
                position: provenance.source.map(|_| position),
                claimed: claims.spell(&self.plan.steps.states),
                line: lines.next(),
                record: origins.record(origin),
                detail: member.map_or_else(|| detail.clone(), |member| format!("{detail} (in {member})")),
                reason,
                column,
            });
        let shared = [provenance.source, provenance.header].map(|text| text.map_or(0, str::len)).iter().sum::<usize>();
        let mut slice = Vec::new();
        let mut bytes = 0;
        for row in rejected {
            bytes += shared + row.record.len() + row.detail.len();
            slice.push(row);
            if bytes >= QUARANTINE_SLICE_BYTES {
                writer.write(&quarantine::rows(&std::mem::take(&mut slice), &provenance)?, chunk)?;
                bytes = 0;
            }
        }
        writer.write(&quarantine::rows(&slice, &provenance)?, chunk)
    }
}

/// What a chunk's origins point into.
enum Origins<'a> {
    Records { originals: &'a Originals, feed: Feed<'a>, file: usize },
    Results(&'a RecordBatch),
}

impl Origins<'_> {
    fn place(&self, origin: u32) -> String {
        match self {
            Self::Records { originals, feed, file } => feed.place(*file, originals.lines([origin])[0]),
            Self::Results(_) => "a result".to_owned(),
        }
    }

    fn record(&self, origin: u32) -> String {
        match self {
            Self::Records { originals, .. } => originals.record(origin),
            Self::Results(results) => json_of(results, origin as usize),
        }
    }
}
