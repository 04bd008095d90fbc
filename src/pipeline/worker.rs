//! One thread's share of a batch: it decodes chunks, runs the steps, and writes to every sink.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use super::plan::Plan;
use super::scan::Consumer;
use super::tally::{Example, Tally};
use crate::definition::Mode;
use crate::error::{Error, Result, excerpt, printable};
use crate::format::ReadError;
use crate::format::csv::{Chunk, Reader, Text};
use crate::record::{FileVersion, Reason};
use crate::resources::Reservation;
use crate::schema;
use crate::sink::quarantine::{self, Provenance, Rejected};
use crate::sink::{Payload, Writer};
use crate::step::{Account, Folding, Moment, Pass, Reject, Rows, Turnstile, is_true};

pub struct Worker<'a, 'state> {
    pub plan: &'a Plan,
    pub reader: Reader<'a>,
    pub files: &'a [FileVersion],
    pub batch: u64,
    pub moment: Moment,
    pub turnstiles: &'a [Turnstile<'state>],
    /// By destination, so the quarantine's is last.
    pub writers: Vec<Writer>,
    pub tally: Tally,
    pub reservation: Reservation,
}

/// The tally, and the payload of each destination.
pub type Work = (Tally, Vec<Payload>);

impl Consumer for Worker<'_, '_> {
    type Output = Work;

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        let mut pass = Pass::new(self.moment, place, self.turnstiles);
        let text = chunk.tokenized(self.reader.options)?;
        let rows = self.decode(&text, &mut pass.account)?;
        if let Some(rows) = self.plan.steps.apply(rows, &mut pass)? {
            self.deliver(rows, place, &mut pass)?;
        }
        let account = pass.finish();
        let (file, path) = (text.part.file, self.files[text.part.file].path.as_str());
        *self.tally.files.entry(file).or_default() += account.counts;
        account.rates.iter().for_each(|&rate| self.tally.add_rate(file, rate));
        self.tally.latest_event = self.tally.latest_event.max(account.latest_event);
        if place == 0 {
            self.tally.separator = Some(text.part.layout.dialect.sep.clone());
        }
        Ok(self.settle(account, place, &Origins::Records { text: &text, path })?)
    }

    fn finish(self) -> Result<Work> {
        Ok((self.tally, self.writers.into_iter().map(Writer::finish).collect::<Result<_>>()?))
    }
}

impl Worker<'_, '_> {
    /// Takes a fold's results through the rest of the stream. They are no records, so they are not counted as such.
    pub fn take_results(&mut self, folding: &Folding, results: RecordBatch) -> Result<()> {
        let place = self.tally.emitted;
        self.tally.emitted += results.num_rows() as u64;
        let mut pass = Pass::new(self.moment, place, &[]);
        let rows = folding
            .refine(Rows { origins: (0..results.num_rows() as u32).collect(), batch: results.clone() }, &mut pass)?;
        self.deliver(rows, place, &mut pass)?;
        self.settle(pass.finish(), place, &Origins::Results(&results))
    }

    fn decode(&self, text: &Text, account: &mut Account) -> Result<Rows, ReadError> {
        let decoded = self.reader.decode(text, &self.plan.decoded)?;
        let (malformed, path) = (decoded.malformed.len() as u64, &self.files[text.part.file].path);
        account.counts.rows_read = decoded.origins.len() as u64 + malformed;
        match (self.reader.options.given.mode, decoded.malformed.first_key_value()) {
            (Some(Mode::FailFast), Some((&origin, first))) => {
                let place = Origins::Records { text, path }.place(origin);
                return Err(
                    Error::fatal(format!("{place}: {}; `mode: fail_fast` stops the stream", first.cause)).into()
                );
            }
            (Some(Mode::DropMalformed), _) => account.counts.rows_filtered = malformed,
            _ => {
                account.counts.rows_quarantined = malformed;
                let faults = decoded.malformed.into_iter();
                account.rejects.extend(faults.map(|(origin, fault)| Reject {
                    origin,
                    reason: Reason::Malformed,
                    column: fault.column,
                    detail: fault.cause,
                }));
            }
        }
        let (mut columns, rows) = (decoded.batch.columns().to_vec(), decoded.origins.len());
        if self.plan.annotated.fields().len() > columns.len() {
            let lines = text.lines(decoded.origins.iter().copied());
            columns.extend::<[ArrayRef; 3]>([
                Arc::new(StringArray::new_repeated(path, rows)),
                Arc::new(Int64Array::from_iter_values(lines.into_iter().map(|line| line as i64))),
                Arc::new(
                    TimestampMicrosecondArray::from_value(self.moment.now, rows).with_data_type(schema::timestamp()),
                ),
            ]);
        }
        let batch = RecordBatch::try_new(Arc::clone(&self.plan.annotated), columns).map_err(Error::from)?;
        Ok(Rows { batch, origins: decoded.origins })
    }

    fn deliver(&mut self, mut rows: Rows, place: u64, pass: &mut Pass) -> Result<()> {
        let sinks = &self.plan.outlets[..self.plan.outlets.len() - 1];
        for &column in sinks.iter().filter_map(|outlet| outlet.layout.as_ref()).flat_map(|layout| &layout.required) {
            let name = self.plan.steps.output.field(column).name();
            let missing = rows
                .batch
                .column(column)
                .nulls()
                .map_or_else(|| BooleanBuffer::new_unset(rows.count()), |valid| !valid.inner());
            rows = pass.reject(rows, &missing, |_| {
                Reject::new(Reason::Check, Some(name), format!("the table declares `{name}` NOT NULL"))
            })?;
        }
        let (rows, conditions) = pass.evaluate(rows, sinks.iter().filter_map(|outlet| outlet.condition.as_ref()))?;
        pass.account.counts.rows_written += rows.count() as u64;
        let mut conditions = conditions.iter();
        for (outlet, writer) in sinks.iter().zip(&mut self.writers) {
            match outlet.condition.as_ref().and_then(|_| conditions.next()) {
                Some(wanted) => writer
                    .write(&filter_record_batch(&rows.batch, &BooleanArray::new(is_true(wanted), None))?, place)?,
                None => writer.write(&rows.batch, place)?,
            }
        }
        self.reservation.set(self.writers.iter().map(Writer::held).sum());
        Ok(())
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
        let (Some(first), Some(writer)) = (account.rejects.first(), self.writers.last_mut()) else { return Ok(()) };
        self.tally.first_reject.get_or_insert_with(|| Example {
            chunk,
            place: origins.place(first.origin),
            text: first.detail.clone(),
        });
        let mut provenance = Provenance { batch: self.batch, source: None, header: None, now: self.moment.now };
        let (mut lines, mut member) = (Vec::new().into_iter(), None);
        if let Origins::Records { text, path } = origins {
            (provenance.source, provenance.header) = (Some(*path), text.part.layout.header.as_deref());
            (lines, member) = (
                text.lines(account.rejects.iter().map(|reject| reject.origin)).into_iter(),
                text.part.member_name.as_ref(),
            );
        }
        let rejected = account.rejects.into_iter().map(|Reject { origin, reason, column, detail }| Rejected {
            line: lines.next(),
            record: origins.record(origin),
            detail: member.map_or_else(|| detail.clone(), |member| format!("{detail} (in {member})")),
            reason,
            column,
        });
        writer.write(&quarantine::rows(&rejected.collect::<Vec<_>>(), &provenance)?, chunk)
    }
}

/// What a chunk's origins point into.
enum Origins<'a> {
    Records { text: &'a Text, path: &'a str },
    Results(&'a RecordBatch),
}

impl Origins<'_> {
    fn place(&self, origin: u32) -> String {
        match self {
            Self::Records { text, path } => format!("{}, line {}", printable(path), text.lines([origin])[0]),
            Self::Results(_) => "a result".to_owned(),
        }
    }

    fn record(&self, origin: u32) -> String {
        match self {
            Self::Records { text, .. } => text.record(origin).to_owned(),
            Self::Results(results) => {
                let mut json = arrow::json::LineDelimitedWriter::new(Vec::new());
                match json.write(&results.slice(origin as usize, 1)) {
                    Ok(()) => String::from_utf8_lossy(&json.into_inner()).trim_end().to_owned(),
                    Err(error) => error.to_string(),
                }
            }
        }
    }
}
