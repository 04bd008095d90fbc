//! One chunk's way through the steps, and the account of every row that does not come out.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter, filter_record_batch};
use parking_lot::MutexGuard;
use parking_lot::{Condvar, Mutex};

use super::Expression;
use super::size_limit::size_of_values;
use crate::definition::Level;
use crate::error::Result;
use crate::record::{Counts, Reason, StoredState};
use crate::state::State;

#[derive(Clone)]
pub struct Rows {
    pub batch: RecordBatch,
    /// For each row, the record that it came from. They ascend.
    pub origins: Vec<u32>,
}

impl Rows {
    pub fn count(&self) -> usize {
        self.origins.len()
    }

    /// Adds the number of rows that go to `gone`.
    pub fn retain(self, kept: &BooleanBuffer, gone: &mut u64) -> Result<Self> {
        if kept.count_set_bits() == self.count() {
            return Ok(self);
        }
        let origins: Vec<u32> = kept.set_indices().map(|row| self.origins[row]).collect();
        *gone += (self.count() - origins.len()) as u64;
        Ok(Self { batch: filter_record_batch(&self.batch, &BooleanArray::new(kept.clone(), None))?, origins })
    }
}

/// Null is not true.
pub fn is_true(values: &ArrayRef) -> BooleanBuffer {
    let values = values.as_boolean();
    values.nulls().map_or_else(|| values.values().clone(), |valid| values.values() & valid.inner())
}

/// A record for the quarantine.
#[derive(Clone)]
pub struct Reject {
    pub origin: u32,
    pub position: u64,
    pub reason: Reason,
    pub column: Option<String>,
    pub detail: String,
    pub claims: Claims,
}

/// The states in which a record holds its key, by slot. When it is replayed, it is no duplicate of itself.
#[derive(Clone, Copy, Default)]
pub struct Claims(u64);

impl Claims {
    fn of(slot: usize) -> u64 {
        1_u64.unbounded_shl(slot as u32)
    }

    pub(super) fn has(self, slot: usize) -> bool {
        self.0 & Self::of(slot) != 0
    }

    /// A signature a line, since an edit may move the slots.
    pub fn spell(self, states: &[StoredState]) -> String {
        let held = states.iter().enumerate().filter(|(slot, _)| self.has(*slot));
        held.map(|(_, state)| state.signature.as_str()).collect::<Vec<_>>().join("\n")
    }

    pub fn parse(text: &str, states: &[StoredState]) -> Self {
        let held = states.iter().enumerate().filter(|(_, state)| text.lines().any(|line| line == state.signature));
        Self(held.map(|(slot, _)| Self::of(slot)).sum())
    }
}

impl Reject {
    pub fn new(reason: Reason, column: Option<&str>, detail: String) -> Self {
        Self { origin: 0, position: 0, reason, column: column.map(String::from), detail, claims: Claims::default() }
    }
}

/// How often one code was given, and first to which record.
pub struct Failures {
    pub code: Arc<str>,
    pub level: Level,
    pub count: u64,
    pub origin: u32,
}

/// What a check with `max_error_rate` saw.
#[derive(Clone, Copy)]
pub struct ErrorRate {
    pub step: usize,
    pub limit: f64,
    pub failed: u64,
    pub seen: u64,
}

#[derive(Default)]
pub struct Account {
    pub counts: Counts,
    pub rejects: Vec<Reject>,
    pub failures: Vec<Failures>,
    pub rates: Vec<ErrorRate>,
    /// The rows for which an expression had no value.
    pub unevaluated: u64,
    pub latest_event: Option<i64>,
    /// The record, and the codes, for which `on_error: fail` stops the stream.
    pub halt: Option<(u32, String)>,
}

/// What is the same for all chunks of a batch.
#[derive(Clone, Copy, Default)]
pub struct BatchContext {
    pub watermark: Option<i64>,
    /// Microseconds since the epoch.
    pub now: i64,
    /// The checkpoint's id.
    pub seed: u64,
}

/// A record's place in the whole stream. It keeps that place when it is replayed from the quarantine.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub batch: u64,
    pub position: u64,
}

/// Lets chunks at one step's state in the order of the input, whichever thread has them.
pub struct OrderedState<'a> {
    queue: Mutex<Queue>,
    moved: Condvar,
    state: Mutex<&'a mut State>,
}

#[derive(Default)]
struct Queue {
    next: u64,
    /// Later chunks that will not come.
    gone: BTreeSet<u64>,
}

impl<'a> OrderedState<'a> {
    pub fn new(state: &'a mut State) -> Self {
        Self { queue: Mutex::default(), moved: Condvar::new(), state: Mutex::new(state) }
    }

    pub fn state(&self) -> MutexGuard<'_, &'a mut State> {
        self.state.lock()
    }

    fn leave(&self, chunk: u64) {
        let queue = &mut *self.queue.lock();
        if chunk >= queue.next {
            queue.gone.insert(chunk);
        }
        while queue.gone.remove(&queue.next) {
            queue.next += 1;
        }
        self.moved.notify_all();
    }
}

/// Every chunk needs one, even if it fails at once: later chunks wait until it is dropped.
pub struct Pass<'a, 'state> {
    pub moment: BatchContext,
    pub account: Account,
    /// Those of every row that is still on its way.
    pub claims: Claims,
    /// With the states that the step at hand has used.
    visited: Claims,
    chunk: u64,
    states: &'a [OrderedState<'state>],
    /// The batch in which the chunk's records first arrived.
    pub batch: u64,
    /// In a replay, the position that each record had in that batch.
    pub positions: Vec<u64>,
}

impl<'a, 'state> Pass<'a, 'state> {
    pub fn new(moment: BatchContext, chunk: u64, states: &'a [OrderedState<'state>]) -> Self {
        Self {
            moment,
            account: Account::default(),
            claims: Claims::default(),
            visited: Claims::default(),
            chunk,
            states,
            batch: 0,
            positions: Vec::new(),
        }
    }

    pub fn arrival(&self, origin: u32) -> Arrival {
        let position = self.positions.get(origin as usize).copied().unwrap_or(self.chunk << 32 | u64::from(origin));
        Arrival { batch: self.batch, position }
    }

    pub fn finish(mut self) -> Account {
        std::mem::take(&mut self.account)
    }

    pub(super) fn end_step(&mut self) {
        self.claims.0 |= self.visited.0;
    }

    pub(super) fn with_state<T>(&mut self, slot: usize, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.with_states(&[slot], |states| work(states[0]))
    }

    /// `slots` ascend, so that two chunks never wait for each other.
    pub(super) fn with_states<T>(
        &mut self,
        slots: &[usize],
        work: impl FnOnce(&mut [&mut State]) -> Result<T>,
    ) -> Result<T> {
        let mut guards = Vec::new();
        for &slot in slots {
            self.visited.0 |= Claims::of(slot);
            let ordered = &self.states[slot];
            ordered.moved.wait_while(&mut ordered.queue.lock(), |queue| queue.next < self.chunk);
            guards.push(ordered.state());
        }
        let result = work(&mut Vec::from_iter(guards.iter_mut().map(|state| &mut ***state)))?;
        guards.into_iter().try_for_each(|mut state| state.keep_within_budget())?;
        slots.iter().for_each(|&slot| self.states[slot].leave(self.chunk));
        Ok(result)
    }

    /// It is for the caller to count the record.
    pub fn quarantine(&mut self, origin: u32, reject: Reject) {
        let position = self.arrival(origin).position;
        self.account.rejects.push(Reject { origin, position, claims: self.claims, ..reject });
    }

    /// Quarantines the rows that are set in `rejected`.
    pub fn reject(
        &mut self,
        rows: Rows,
        rejected: &BooleanBuffer,
        mut why: impl FnMut(usize) -> Reject,
    ) -> Result<Rows> {
        for row in rejected.set_indices() {
            self.quarantine(rows.origins[row], why(row));
        }
        rows.retain(&!rejected, &mut self.account.counts.rows_quarantined)
    }

    /// The values of the expressions, for the rows that have them all. The others are quarantined.
    pub fn evaluate<'e>(
        &mut self,
        mut rows: Rows,
        expressions: impl IntoIterator<Item = &'e Expression>,
    ) -> Result<(Rows, Vec<ArrayRef>)> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for expression in expressions {
            let mut evaluation =
                Evaluation { expression, rows: rows.count(), bytes: 0, parts: Vec::new(), causes: Vec::new() };
            evaluation.add(&rows.batch, 0);
            let Evaluation { parts, causes, .. } = evaluation;
            self.account.unevaluated += causes.len() as u64;
            if !causes.is_empty() {
                let mut failed = vec![false; rows.count()];
                causes.iter().for_each(|(row, _)| failed[*row] = true);
                let failed = BooleanBuffer::from(failed);
                let mut causes = causes.into_iter().map(|(_, cause)| cause);
                let kept = BooleanArray::new(!&failed, None);
                columns = columns.iter().map(|column| filter(column, &kept)).collect::<Result<_, _>>()?;
                rows = self.reject(rows, &failed, |_| {
                    Reject::new(Reason::Malformed, None, causes.next().unwrap_or_default())
                })?;
            }
            columns.push(match &parts[..] {
                [] => new_empty_array(&expression.data_type),
                parts => concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
            });
        }
        Ok((rows, columns))
    }
}

/// Once the values of one expression for one chunk are this large, the rows with more than their share are rejected.
const MAX_CHUNK_BYTES: usize = 128 << 20;

/// The values of an expression for a chunk's rows, and the rows that have none.
struct Evaluation<'a> {
    expression: &'a Expression,
    rows: usize,
    bytes: usize,
    parts: Vec<ArrayRef>,
    causes: Vec<(usize, String)>,
}

impl Evaluation<'_> {
    /// Halves the rows until each part has values or is one row that fails. Only such a row is at fault: over many
    /// rows, `b <> 0 and a / b > 1` divides by every `b`.
    fn add(&mut self, batch: &RecordBatch, start: usize) {
        let rows = batch.num_rows();
        let half = batch.num_rows() / 2;
        if rows == 0 {
            return;
        }
        let room = MAX_CHUNK_BYTES.saturating_sub(self.bytes).max(MAX_CHUNK_BYTES / self.rows * rows);
        match self.expression.evaluate_within(batch, room) {
            Ok(values) => {
                self.bytes += size_of_values(&values);
                self.parts.push(values);
            }
            Err(cause) if rows == 1 => self.causes.push((start, cause)),
            Err(_) => {
                self.add(&batch.slice(0, half), start);
                self.add(&batch.slice(half, rows - half), start + half);
            }
        }
    }
}

impl Drop for Pass<'_, '_> {
    fn drop(&mut self) {
        self.states.iter().for_each(|ordered| ordered.leave(self.chunk));
    }
}
