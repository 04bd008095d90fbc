//! A pass takes one chunk of rows through the steps, and accounts for every row that does not come out.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::filter::filter_rows;
use super::fold::{SnapshotFacts, Spool};
use crate::definition::Level;
use crate::error::Result;
use crate::record::{Counts, Reason, StoredState};
use crate::sql::{Evaluated, Expression};
use crate::state::State;
use crate::varint;

#[derive(Clone)]
pub struct Rows {
    pub batch: RecordBatch,
    /// For each row, the position in the chunk of the record that it came from. The positions ascend.
    pub origins: Vec<u32>,
}

impl Rows {
    pub fn count(&self) -> usize {
        self.origins.len()
    }

    /// Keeps the rows that are set in `kept`, and adds the number of the others to `gone`.
    pub fn retain(self, kept: &BooleanBuffer, gone: &mut u64) -> Result<Self> {
        if kept.count_set_bits() == self.count() {
            return Ok(self);
        }
        let origins: Vec<u32> = kept.set_indices().map(|row| self.origins[row]).collect();
        *gone += (self.count() - origins.len()) as u64;
        Ok(Self { batch: filter_rows(&self.batch, kept)?, origins })
    }
}

/// Returns which values of a boolean array are true, counting null as false.
pub fn is_true(values: &ArrayRef) -> BooleanBuffer {
    let values = values.as_boolean();
    values.nulls().map_or_else(|| values.values().clone(), |valid| values.values() & valid.inner())
}

/// A record that is to be quarantined, and why.
#[derive(Clone)]
pub struct Reject {
    pub origin: u32,
    pub position: u64,
    pub reason: Reason,
    pub column: Option<String>,
    pub detail: String,
    /// The codes of the rules that the record has failed.
    pub codes: Vec<Arc<str>>,
    pub claims: Claims,
}

/// The set of states, by slot, in which a record has claimed its key. It is quarantined with the record, so that a
/// replay does not take the record for a duplicate of itself.
#[derive(Clone, Copy, Default)]
pub struct Claims(u64);

impl Claims {
    fn of(slot: usize) -> u64 {
        1_u64.unbounded_shl(slot as u32)
    }

    pub(super) fn has(self, slot: usize) -> bool {
        self.0 & Self::of(slot) != 0
    }

    /// Writes the claims as text, one state's signature on each line. Slot numbers would not do, because editing the
    /// definition may change them.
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
        Self {
            origin: 0,
            position: 0,
            reason,
            column: column.map(String::from),
            detail,
            codes: Vec::new(),
            claims: Claims::default(),
        }
    }

    pub fn with_codes(self, codes: Vec<Arc<str>>) -> Self {
        Self { codes, ..self }
    }
}

/// How many rows were marked with one code, and which record was the first.
pub struct Failures {
    pub code: Arc<str>,
    pub level: Level,
    pub count: u64,
    pub origin: u32,
}

/// How many rows a check with `max_error_rate` has seen, and how many of them failed.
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
    /// The number of rows on which an expression failed.
    pub unevaluated: u64,
    pub latest_event: Option<i64>,
    /// The first record that failed a check with `on_error: fail`, and its codes. It stops the stream.
    pub halt: Option<(u32, Vec<Arc<str>>)>,
    pub snapshot: SnapshotFacts,
}

/// The values that all chunks of a batch share.
#[derive(Clone, Copy, Default)]
pub struct BatchContext {
    pub batch: u64,
    pub watermark: Option<i64>,
    /// The batch's wall-clock time, in microseconds since the epoch.
    pub now: i64,
    /// The seed for hashing keys, which is the checkpoint's id.
    pub seed: u64,
}

/// A record's position in the whole stream. A record keeps its arrival when it is replayed from the quarantine.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub batch: u64,
    pub position: u64,
}

impl Arrival {
    /// The two halves of a position are stored apart, since each is a small number.
    #[inline]
    pub(super) fn encode(self, out: &mut Vec<u8>) {
        [self.batch, self.position >> 32, u64::from(self.position as u32)]
            .into_iter()
            .for_each(|number| varint::push(number, out));
    }

    pub(super) fn decode(input: &mut &[u8]) -> Option<Self> {
        let mut next = || varint::take(input);
        Some(Self { batch: next()?, position: next()? << 32 | next()? })
    }
}

/// A chunk's malformed records. Lines that hold no data, such as a line of totals, are not among them.
#[derive(Default)]
pub struct MalformedRecords {
    pub count: usize,
    /// Those that were split into columns all the same. A bad value is null there.
    pub damaged: Option<Rows>,
    /// How many rejects the chunk had before the steps began.
    pub rejects: usize,
}

/// Gives chunks access to one step's state in the order of the input, whichever threads process them.
pub struct OrderedState<'a> {
    queue: Mutex<Queue>,
    moved: Condvar,
    state: Mutex<&'a mut State>,
    /// The rows that the step holds back until the batch ends.
    pub spool: Spool,
}

#[derive(Default)]
struct Queue {
    next: u64,
    /// The chunks after `next` that are already finished with this state, and so must not be waited for.
    gone: BTreeSet<u64>,
}

impl<'a> OrderedState<'a> {
    pub fn new(state: &'a mut State) -> Self {
        Self { queue: Mutex::default(), moved: Condvar::new(), spool: Spool::default(), state: Mutex::new(state) }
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

/// One chunk's run through the steps. Every chunk needs a `Pass`, even a chunk that fails at once, because later chunks
/// wait for their turn at each state until this one has used that state or is dropped.
pub struct Pass<'a, 'state> {
    pub moment: BatchContext,
    pub account: Account,
    /// The states in which every row that is still in the chunk has claimed its key.
    pub claims: Claims,
    /// The states in `claims`, and also those that the current step has used. They become claims when the step ends.
    visited: Claims,
    chunk: u64,
    states: &'a [OrderedState<'state>],
    /// The batch in which the chunk's records first arrived.
    pub batch: u64,
    /// In a replay, the position that each record had in that batch.
    pub positions: Vec<u64>,
    pub malformed: MalformedRecords,
    /// The key columns of a snapshot's rows, from before any step could reject them.
    pub(super) noted_keys: Option<Rows>,
    /// The origins of the rows that belong to other shards, until those are dropped.
    pub(super) foreign: Vec<u32>,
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
            batch: moment.batch,
            positions: Vec::new(),
            malformed: MalformedRecords::default(),
            noted_keys: None,
            foreign: Vec::new(),
        }
    }

    pub fn arrival(&self, origin: u32) -> Arrival {
        let position = self.positions.get(origin as usize).copied().unwrap_or(self.chunk << 32 | u64::from(origin));
        Arrival { batch: self.batch, position }
    }

    pub fn is_replay(&self) -> bool {
        !self.positions.is_empty()
    }

    pub(super) fn spool(&self, slot: usize) -> &'a Spool {
        &self.states[slot].spool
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

    /// Waits for this chunk's turn at each state, and runs `work` on them. `slots` must ascend, so that two chunks
    /// never wait for each other.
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

    /// Adds a record to the rejects without counting it. The caller must count it as quarantined.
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

    /// Evaluates the expressions, and quarantines each row on which one fails. Returns the other rows and their values.
    pub fn evaluate<'e>(
        &mut self,
        mut rows: Rows,
        expressions: impl IntoIterator<Item = &'e Expression>,
    ) -> Result<(Rows, Vec<ArrayRef>)> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for expression in expressions {
            let Evaluated { values, failures: causes } = expression.evaluate_each(&rows.batch)?;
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
            columns.push(values);
        }
        Ok((rows, columns))
    }
}

impl Drop for Pass<'_, '_> {
    fn drop(&mut self) {
        self.states.iter().for_each(|ordered| ordered.leave(self.chunk));
    }
}
