//! History from files that each hold the whole data set. A file's keys are collected in a temporary state, and its rows
//! in the spool. That state is then read side by side with the lasting one, and only the differences become records.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::util::display::array_value_to_string;
use parking_lot::Mutex;

use super::timeline::{Kind, Record, Timeline};
use super::{History, update};
use crate::error::{Result, excerpt};
use crate::record::RowHint;
use crate::resources::Resources;
use crate::state::{Cell, Entry, Key, NEVER, State};
use crate::step::fold::spool::SpooledRows;
use crate::step::fold::{Spool, undecodable};
use crate::step::{Arrival, BatchContext, Pass, Rows, Stage};
use crate::varint;

const KEYS_AT_ONCE: usize = 16_384;

/// What a snapshot's chunks have shown about it as a whole.
#[derive(Default)]
pub struct SnapshotFacts {
    /// The values of `by`, of which two are enough to fail the file.
    times: BTreeSet<Cell>,
    /// Some record's key is unknown, so no key can be said to be absent.
    pub has_unreadable_key: bool,
}

impl SnapshotFacts {
    pub fn merge(&mut self, other: &Self) {
        self.times.extend(other.times.iter().cloned());
        self.times = std::mem::take(&mut self.times).into_iter().take(2).collect();
        self.has_unreadable_key |= other.has_unreadable_key;
    }
}

/// The stage that sets the key columns aside, as soon as they have their final values, so that `history` knows the keys
/// of the rows that later steps reject.
pub struct NoteKeys {
    pub columns: Vec<usize>,
    /// Whether the columns are those of the input, and so can be read from malformed records too.
    pub is_first: bool,
}

impl Stage for NoteKeys {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        pass.noted_keys = Some(Rows { batch: rows.batch.project(&self.columns)?, origins: rows.origins.clone() });
        let damaged = pass.malformed.damaged.take().filter(|_| self.is_first);
        pass.malformed.damaged =
            damaged.and_then(|damaged| Some(Rows { batch: damaged.batch.project(&self.columns).ok()?, ..damaged }));
        Ok(rows)
    }
}

/// What a file has for a key.
#[derive(Clone, Copy)]
enum Sighting {
    Rejected,
    /// A row with this number in the spool, and this digest unless it deletes its key.
    Row(u64, Option<u64>),
}

impl Sighting {
    fn encode(self, out: &mut Vec<u8>) {
        if let Self::Row(number, digest) = self {
            varint::push(number, out);
            out.extend(digest.iter().flat_map(|digest| digest.to_le_bytes()));
        }
    }

    fn decode(mut payload: &[u8]) -> Self {
        varint::take(&mut payload)
            .map_or(Self::Rejected, |number| Self::Row(number, payload.try_into().ok().map(u64::from_le_bytes)))
    }
}

impl History {
    /// Takes a chunk into the temporary state.
    pub(super) fn collect_snapshot(&self, rows: Rows, is_live: BooleanBuffer, pass: &mut Pass) -> Result<()> {
        let (seed, count) = (pass.moment.seed, rows.count());
        let times = Key::of_rows(&[Arc::clone(rows.batch.column(self.by))], count, seed);
        let distinct = (0..count).take(1).chain(times.iter().position(|time| *time != times[0]));
        pass.account.snapshot.times = distinct.map(|row| Cell::of(rows.batch.column(self.by), row)).collect();
        let rejected = rejected_keys(pass);
        let (keys, digests) = (self.keys.of(&rows.batch, seed), self.hashes(&rows.batch, &self.compared, seed)?);

        let spool = pass.spool(self.slot);
        let first = pass.with_state(self.slot, |seen| {
            let mut numbered = spool.is_latest.lock();
            let first = numbered.len() as u64;
            numbered.append_n(count, false);
            let mut payload = Vec::new();
            for (row, &key) in keys.iter().enumerate() {
                seen.look_ahead(&keys, row);
                payload.clear();
                Sighting::Row(first + row as u64, is_live.value(row).then_some(digests[row])).encode(&mut payload);
                seen.put(key, Entry { expires: NEVER, payload: &payload });
            }
            seen.fetch(&rejected)?;
            rejected.iter().for_each(|&key| _ = seen.claim(key, NEVER));
            Ok(first)
        })?;
        pass.account.counts.rows_aggregated += count as u64;
        spool.add(
            first,
            SpooledRows { rows: rows.batch, keys, is_live, before: vec![RowHint::Never; count] },
            BooleanBuffer::new_set(count),
        )
    }

    /// Applies a file that has been collected into `seen` and `spool`. The inner error is the cause for which it fails.
    pub fn apply_snapshot(
        &self,
        (seen, spool): (State, Spool),
        facts: &SnapshotFacts,
        state: &mut State,
        context: BatchContext,
        resources: &Resources,
    ) -> Result<Result<(), String>> {
        let name = self.schema.field(self.by).name();
        let snapshots = snapshots_payload(state, context.seed)?;
        let snapshots = Timeline::decode(&snapshots).ok_or_else(undecodable)?;
        let time = match (&Vec::from_iter(&facts.times)[..], snapshots.records.last()) {
            ([], _) => return Ok(Ok(())),
            ([first, second, ..], _) => {
                let (first, second) = (self.shown(first)?, self.shown(second)?);
                return Ok(Err(format!(
                    "has both {first} and {second} in `{name}`, which must be the same throughout a snapshot; take it from the file's name with `path_columns`"
                )));
            }
            ([time], Some(last)) if **time < last.by => {
                let (time, last) = (self.shown(time)?, self.shown(&last.by)?);
                return Ok(Err(format!(
                    "is older than the last snapshot: its `{name}` is {time}, and that one's {last}; `rebuild` applies all files again, in order"
                )));
            }
            ([time], _) => (*time).clone(),
        };
        let absence = if facts.has_unreadable_key { Kind::Unknown } else { Kind::Deletion };
        compare(seen, &spool, state, &time, absence, context)?;
        let snapshot = Record::without_row(absence, time, context.batch);
        update(state, vec![(snapshots_key(context.seed), snapshot)], |snapshots, snapshot| {
            snapshots.replace(snapshot)
        })?;

        let (pieces, has_changed) = spool.finish();
        let state = Mutex::new(state);
        resources.for_each(pieces.into_iter(), |piece| {
            let SpooledRows { rows, keys, is_live, .. } = piece.latest_rows(&has_changed)?;
            let encoded = self.encode(&rows, context.seed)?;
            let arrival = Arrival { batch: context.batch, position: 0 };
            let records = keys
                .into_iter()
                .enumerate()
                .map(|(row, key)| (key, encoded.record(row, is_live.value(row), arrival, context.batch)));
            let records = records.collect();
            update(&mut state.lock(), records, |timeline, record| timeline.observe(record))
        })?;
        Ok(Ok(()))
    }

    fn shown(&self, time: &Cell) -> Result<String> {
        Ok(excerpt(&array_value_to_string(&Cell::array(&[time], self.schema.field(self.by).data_type())?, 0)?))
    }
}

/// Marks the spooled rows that differ from the state, and stores a record for each key that is rejected or absent.
/// `absence` is the kind of record that an absent key gets.
fn compare(
    mut seen: State,
    spool: &Spool,
    state: &mut State,
    time: &Cell,
    absence: Kind,
    context: BatchContext,
) -> Result<()> {
    let mut has_changed = spool.is_latest.lock();
    let (mut sightings, mut entries) = (seen.entries()?, state.entries()?);
    let (mut sighting, mut entry) = (sightings.next()?, entries.next()?);
    let mut records = Vec::new();
    let snapshots_key = snapshots_key(context.seed);
    while let Some(key) = sighting.iter().chain(&entry).map(|(key, _)| *key).min() {
        let [in_file, in_state] =
            [sighting, entry].map(|found| found.filter(|(other, _)| *other == key).map(|(_, payload)| payload));
        let timeline = Timeline::decode(in_state.unwrap_or_default()).ok_or_else(undecodable)?;
        let mut note = |kind| records.push((key, Record::without_row(kind, time.clone(), context.batch)));
        match in_file.map(Sighting::decode) {
            Some(Sighting::Row(number, content)) => {
                has_changed.set_bit(number as usize, !timeline.agrees_with(time, content))
            }
            Some(Sighting::Rejected) => note(Kind::Unknown),
            None if key != snapshots_key && !timeline.agrees_with(time, None) => note(absence),
            None => {}
        }
        if records.len() >= KEYS_AT_ONCE {
            update(state, std::mem::take(&mut records), |timeline, record| timeline.observe(record))?;
        }
        let (is_in_file, is_in_state) = (in_file.is_some(), in_state.is_some());
        if is_in_file {
            sighting = sightings.next()?;
        }
        if is_in_state {
            entry = entries.next()?;
        }
    }
    update(state, records, |timeline, record| timeline.observe(record))
}

/// Returns the keys of the chunk's records that were malformed or rejected, and notes if one of those is unknown.
fn rejected_keys(pass: &mut Pass) -> Vec<Key> {
    let keys_of = |batch: &RecordBatch| Key::of_rows(batch.columns(), batch.num_rows(), pass.moment.seed);
    let nulls = |batch: &RecordBatch, row| batch.columns().iter().filter(|column| column.is_null(row)).count();
    let mut keys = Vec::new();
    if let Some(Rows { batch, .. }) = &pass.malformed.damaged {
        keys.extend(
            keys_of(batch).into_iter().enumerate().filter(|(row, _)| nulls(batch, *row) == 0).map(|(_, key)| key),
        );
    }
    let rejects = &pass.account.rejects[pass.malformed.rejects..];
    if let Some(Rows { batch, origins }) = pass.noted_keys.as_ref().filter(|_| !rejects.is_empty()) {
        let noted = keys_of(batch);
        let rows = rejects.iter().filter_map(|reject| origins.binary_search(&reject.origin).ok());
        keys.extend(rows.filter(|&row| nulls(batch, row) < batch.num_columns()).map(|row| noted[row]));
    }
    pass.account.snapshot.has_unreadable_key = keys.len() < pass.malformed.count + rejects.len();
    keys
}

/// Takes in replayed records. Returns how many of them a later file of the same time has made obsolete.
pub(super) fn replay(state: &mut State, mut records: Vec<(Key, Record)>, seed: u64) -> Result<u64> {
    let snapshots = snapshots_payload(state, seed)?;
    let snapshots = Timeline::decode(&snapshots).ok_or_else(undecodable)?;
    let count = records.len();
    records
        .retain(|(_, record)| snapshots.at(&record.by).is_none_or(|snapshot| snapshot.batch <= record.arrival.batch));
    let outdated = (count - records.len()) as u64;
    update(state, records, |timeline, record| timeline.fill_in(record, &snapshots)).map(|()| outdated)
}

/// The state lists the snapshots so far as the timeline of a key without columns, which no row can have. The kind of
/// each record says what it means for a key to be absent from that snapshot.
fn snapshots_key(seed: u64) -> Key {
    Key::of_rows(&[], 1, seed)[0]
}

fn snapshots_payload(state: &mut State, seed: u64) -> Result<Vec<u8>> {
    let key = snapshots_key(seed);
    state.fetch(&[key])?;
    Ok(state.get(key).map(|entry| entry.payload.to_vec()).unwrap_or_default())
}
