//! Hands a fold's results to the workers at the end of a batch, and notes in the state what became of them.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortColumn, lexsort_to_indices, take_record_batch};
use parking_lot::Mutex;

use super::spool::{Piece, SpooledRows};
use super::{Change, Results, Spool, undecodable};
use crate::error::Result;
use crate::record::{RowChanges, RowHint};
use crate::state::{Entry, Found, Key, Selected, Selection, State};
use crate::step::{Folding, Rows};

const RESULTS_PER_CHUNK: usize = 16_384;
/// A few results get one worker, and so one data file for each partition.
const RESULTS_PER_WORKER: usize = 50_000;

/// A chunk of a fold's results.
pub struct Emitted {
    /// The position of the chunk's first result in the batch. No two results have the same one.
    pub place: u64,
    pub rows: RecordBatch,
    /// A row's bit is unset if its key was deleted.
    pub is_live: BooleanBuffer,
    /// For each row, where its key's row was before this batch.
    pub before: Vec<RowHint>,
    /// The results that earlier batches may have written to a sink for these keys, if the caller asked for them. Their
    /// origins are positions in `rows`.
    pub earlier: Option<Rows>,
    keys: Vec<Key>,
}

/// What became of a result.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Written,
    /// The result deletes its key, or a later step has dropped it. Either way the key's earlier row goes.
    Dropped,
    /// A sink cannot take the result. The key's earlier row stays, as it would after a merge that fails.
    Refused,
}

/// Several threads may take results from one emitter.
pub struct Emitter<'a> {
    folding: &'a Folding,
    state: Mutex<&'a mut State>,
    source: Source,
    with_earlier: bool,
    /// How many workers the results are worth.
    pub workers: usize,
}

enum Source {
    /// The entries that are left, and how many chunks of them have been taken.
    State(Mutex<(Selected, u64)>),
    Spool(Mutex<std::iter::Enumerate<std::vec::IntoIter<Piece>>>, BooleanBuffer),
}

impl<'a> Emitter<'a> {
    pub fn new(
        folding: &'a Folding,
        state: &'a mut State,
        spool: Spool,
        selection: Selection,
        with_earlier: bool,
    ) -> Result<Self> {
        let (source, count) = if folding.fold.spools() {
            // The memtable's memory is freed before the writers take theirs.
            state.flush()?;
            let (pieces, is_latest) = spool.finish();
            let count = is_latest.count_set_bits();
            (Source::Spool(pieces.into_iter().enumerate().into(), is_latest), count)
        } else {
            (Source::State((state.select(selection)?, 0).into()), state.new_keys() as usize)
        };
        Ok(Self { folding, state: state.into(), source, with_earlier, workers: count.div_ceil(RESULTS_PER_WORKER) })
    }

    pub fn next(&self) -> Result<Option<Emitted>> {
        match &self.source {
            Source::Spool(pieces, is_latest) => {
                let Some((number, piece)) = pieces.lock().next() else { return Ok(None) };
                let SpooledRows { rows, keys, is_live, before } = piece.latest_rows(is_latest)?;
                let rows = RecordBatch::try_new(Arc::clone(&self.folding.schema), rows.columns().to_vec())?;
                Ok(Some(Emitted { place: (number as u64) << 32, rows, is_live, before, earlier: None, keys }))
            }
            Source::State(selected) => {
                let (entries, place) = {
                    let (selected, taken) = &mut *selected.lock();
                    let entries = selected.next(&mut self.state.lock(), RESULTS_PER_CHUNK)?;
                    (entries, std::mem::replace(taken, *taken + 1) << 32)
                };
                (!entries.is_empty()).then(|| self.results_of(&entries, place)).transpose()
            }
        }
    }

    /// The results are sorted by their keys, since the order of hashes would mean nothing to a person.
    fn results_of(&self, entries: &[(Key, Vec<u8>)], place: u64) -> Result<Emitted> {
        let fold = &self.folding.fold;
        let committed = match self.with_earlier || fold.compares() {
            true => self.state.lock().fetch_committed(entries.iter().map(|(key, _)| *key).collect())?,
            false => Found::default(),
        };
        let (mut keys, mut changes) = (Vec::new(), Vec::new());
        for (key, payload) in entries {
            changes.extend(
                fold.changes_in(payload, committed.get(*key).map(|entry| entry.payload)).ok_or_else(undecodable)?,
            );
            keys.resize(changes.len(), *key);
        }
        let Results { rows, is_live } = fold.results(&Vec::from_iter(changes.iter().map(|change| &*change.body)))?;
        let columns =
            self.folding.keys.iter().map(|&key| SortColumn { values: Arc::clone(rows.column(key)), options: None });
        let order = lexsort_to_indices(&Vec::from_iter(columns), None)
            .unwrap_or_else(|_| UInt32Array::from_iter_values(0..rows.num_rows() as u32));
        let sorted = || order.values().iter().map(|&row| row as usize);
        let mut emitted = Emitted {
            place,
            rows: take_record_batch(&rows, &order)?,
            is_live: sorted().map(|row| is_live.value(row)).collect(),
            before: sorted().map(|row| changes[row].before).collect(),
            keys: sorted().map(|row| keys[row]).collect(),
            earlier: None,
        };
        if self.with_earlier {
            emitted.earlier = Some(self.earlier_results(&emitted, sorted().map(|row| &changes[row]))?);
        }
        Ok(emitted)
    }

    /// A deleted key with no earlier result uses its current one instead, since a sink may hold that key from before
    /// the stream began.
    fn earlier_results<'b>(&self, emitted: &Emitted, changes: impl Iterator<Item = &'b Change<'b>>) -> Result<Rows> {
        let known = changes
            .zip(&emitted.is_live)
            .map(|(change, is_live)| change.earlier.as_deref().or((!is_live).then_some(&change.body)));
        let (origins, bodies): (_, Vec<_>) =
            (0..).zip(known).filter_map(|(origin, body)| Some((origin, body?))).unzip::<u32, _, _, _>();
        Ok(Rows { batch: self.folding.fold.results(&bodies)?.rows, origins })
    }

    /// Counts what the results do to their keys' rows, and amends the entries of the live ones that were not written.
    pub fn settle(&self, emitted: &Emitted, fates: &[Fate]) -> Result<RowChanges> {
        let mut changes = RowChanges::default();
        let mut amended = Vec::new();
        for (row, (&fate, &before)) in fates.iter().zip(&emitted.before).enumerate() {
            if fate != Fate::Refused {
                changes.count(before.has_row(), fate == Fate::Written);
            }
            if fate != Fate::Written && emitted.is_live.value(row) {
                amended.push((emitted.keys[row], if fate == Fate::Refused { before } else { before.without_row() }));
            }
        }
        if amended.is_empty() {
            return Ok(changes);
        }
        let mut state = self.state.lock();
        state.fetch(&Vec::from_iter(amended.iter().map(|(key, _)| *key)))?;
        for (key, after) in amended {
            let Entry { expires, payload } = state.get(key).ok_or_else(undecodable)?;
            if let Some(payload) = self.folding.fold.amended(payload, after) {
                state.put(key, Entry { expires, payload: &payload });
            }
        }
        state.keep_within_budget().map(|()| changes)
    }
}
