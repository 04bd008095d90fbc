//! The `dedup` step with `keep: latest`. Each key's entry says how late its latest row is. It holds that row too only
//! if a later batch may have to emit it.

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::header::Header;
use super::kept_rows::{EarlierCell, decode_rows, in_stored_order};
use super::spool::SpooledRows;
use super::{Fold, Results, undecodable};
use crate::definition::NullKeys;
use crate::error::Result;
use crate::record::RowHint;
use crate::sql::Expression;
use crate::state::{Cell, Entry, Key, NEVER, RowEncoder, State};
use crate::step::dedup::Keys;
use crate::step::event_time::{EventTime, Windows};
use crate::step::pass::is_true;
use crate::step::{Arrival, Pass, Rows};
use crate::varint;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Live,
    Deleted,
    /// The row was in the table before the stream began. In `append` mode it can be neither replaced nor written again.
    Final,
}

/// The body of an entry.
#[derive(Clone, Copy)]
struct Latest<'a> {
    mark: Mark,
    arrival: Arrival,
    /// The row's number in the spool of the batch that brought it.
    number: u64,
    /// The cells of the `by` columns, and those of the whole row, if it is kept.
    by: &'a [u8],
    row: &'a [u8],
}

impl<'a> Latest<'a> {
    #[inline]
    fn encode(self, out: &mut Vec<u8>) {
        out.push(self.mark as u8);
        self.arrival.encode(out);
        varint::push(self.number, out);
        varint::push_bytes(self.by, out);
        out.extend_from_slice(self.row);
    }

    fn decode(mut body: &'a [u8]) -> Option<Self> {
        let mark = *[Mark::Live, Mark::Deleted, Mark::Final].get(usize::from(*body.split_off_first()?))?;
        let arrival = Arrival::decode(&mut body)?;
        Some(Self { mark, arrival, number: varint::take(&mut body)?, by: varint::take_bytes(&mut body)?, row: body })
    }

    fn is_later_than(self, other: Self) -> bool {
        Cell::decode_row(self.by).cmp(Cell::decode_row(other.by)).then(self.arrival.cmp(&other.arrival)).is_gt()
    }
}

/// The rows of a chunk, encoded before it is their turn at the state.
struct Candidates {
    keys: Vec<Key>,
    expiries: Vec<i64>,
    cells: Vec<u8>,
    /// For each row, where its `by` cells start, where they end, and where the row's own cells end.
    bounds: Vec<[usize; 3]>,
}

impl Candidates {
    fn latest(&self, row: usize, mark: Mark, arrival: Arrival, number: u64) -> Latest<'_> {
        let [start, middle, end] = self.bounds[row];
        Latest { mark, arrival, number, by: &self.cells[start..middle], row: &self.cells[middle..end] }
    }
}

#[derive(Clone)]
pub struct KeepLatest {
    pub keys: Keys,
    pub by: Vec<usize>,
    pub windows: Option<(EventTime, Windows)>,
    /// Whether the watermark closes windows. It does not in `complete` mode.
    pub closes: bool,
    /// Whether the mode is `append`, in which each result is written once, when its window closes.
    pub appends: bool,
    pub keeps_rows: bool,
    pub delete_when: Option<Expression>,
    pub schema: SchemaRef,
    /// For each column, the position of its cell in a kept row.
    pub cells: Vec<usize>,
    pub earlier_cells: Vec<EarlierCell>,
    pub slot: usize,
}

impl KeepLatest {
    pub fn seed(&self, rows: &RecordBatch, hash_seed: u64, state: &mut State) -> Result<()> {
        let mark = if self.appends { Mark::Final } else { Mark::Live };
        let candidates = self.candidates(rows, hash_seed);
        state.fetch(&candidates.keys)?;
        for (row, &key) in candidates.keys.iter().enumerate() {
            let latest = candidates.latest(row, mark, Arrival::default(), 0);
            if known(state, key)?.is_none_or(|(_, known)| known.mark != Mark::Final && !known.is_later_than(latest)) {
                state.put(key, Entry { expires: candidates.expiries[row], payload: &inherited(latest) });
            }
        }
        Ok(())
    }

    /// In format 2, an entry's first cell was 1 for a deleted key, and the other cells were the row.
    pub fn payload_of_format_2(&self, cells: &[Cell]) -> Vec<u8> {
        let mark = if cells.first() == Some(&Cell::Integer(1)) { Mark::Deleted } else { Mark::Live };
        let cells = cells.get(1..).unwrap_or_default();
        let (mut by, mut row) = (Vec::new(), Vec::new());
        self.by.iter().for_each(|&column| cells.get(self.cells[column]).unwrap_or(&Cell::Null).encode(&mut by));
        cells.iter().filter(|_| self.keeps_rows).for_each(|cell| cell.encode(&mut row));
        inherited(Latest { mark, arrival: Arrival::default(), number: 0, by: &by, row: &row })
    }

    fn candidates(&self, batch: &RecordBatch, hash_seed: u64) -> Candidates {
        let mut keys = self.keys.of(batch, hash_seed);
        let mut expiries = vec![NEVER; keys.len()];
        if self.keys.null_keys == NullKeys::Keep {
            self.keys.all_null(batch).set_indices().for_each(|row| keys[row] = Key::unique());
        }
        if let Some((event_time, windows)) = &self.windows {
            for (row, time) in event_time.of(batch).values().iter().enumerate() {
                let start = windows.last_start(*time);
                keys[row] = keys[row].in_window(start);
                expiries[row] = if self.closes { start + windows.length } else { NEVER };
            }
        }
        let kept =
            if self.keeps_rows { in_stored_order(batch, 0..batch.num_columns(), &self.cells) } else { Vec::new() };
        let (by, whole) = (RowEncoder::new(self.by.iter().map(|&at| batch.column(at))), RowEncoder::new(&kept));
        let mut cells = Vec::new();
        let encode = |row| {
            let start = cells.len();
            by.encode(row, &mut cells);
            let middle = cells.len();
            whole.encode(row, &mut cells);
            [start, middle, cells.len()]
        };
        let bounds = (0..keys.len()).map(encode).collect();
        Candidates { keys, expiries, cells, bounds }
    }
}

fn known(state: &State, key: Key) -> Result<Option<(Header, Latest<'_>)>> {
    let Some(entry) = state.get(key) else { return Ok(None) };
    let (header, body) = Header::split(entry.payload).ok_or_else(undecodable)?;
    Ok(Some((header, Latest::decode(body).ok_or_else(undecodable)?)))
}

fn inherited(latest: Latest) -> Vec<u8> {
    let mut payload = Vec::new();
    Header::inherited(latest.mark != Mark::Deleted).encode(&mut payload);
    latest.encode(&mut payload);
    payload
}

impl Fold for KeepLatest {
    fn absorb(&self, mut rows: Rows, pass: &mut Pass) -> Result<()> {
        if self.closes
            && let Some((event_time, windows)) = &self.windows
        {
            rows = event_time.reject_late(rows, pass, |time| windows.last_start(time) + windows.length)?;
        }
        let (rows, _) = self.keys.screen(rows, pass)?;
        let (rows, deletes) = pass.evaluate(rows, &self.delete_when)?;
        let count = rows.count();
        let is_live = deletes.first().map_or_else(|| BooleanBuffer::new_set(count), |deletes| !&is_true(deletes));
        let candidates = self.candidates(&rows.batch, pass.moment.seed);
        let arrivals = Vec::from_iter(rows.origins.iter().map(|&origin| pass.arrival(origin)));
        let (batch, spool) = (pass.moment.batch, pass.spool(self.slot));
        let mut before = vec![RowHint::Never; count];
        let mut duplicates = 0;

        let (first, is_latest) = pass.with_state(self.slot, |state| {
            state.fetch(&candidates.keys)?;
            let mut is_latest = spool.is_latest.lock();
            let first = is_latest.len();
            is_latest.append_n(count, false);
            let mut payload = Vec::new();
            for (row, &key) in candidates.keys.iter().enumerate() {
                state.look_ahead(&candidates.keys, row);
                let mark = if is_live.value(row) { Mark::Live } else { Mark::Deleted };
                let latest = candidates.latest(row, mark, arrivals[row], (first + row) as u64);
                let known = known(state, key)?;
                match known {
                    Some((_, known)) if known.mark == Mark::Final || known.is_later_than(latest) => {
                        duplicates += u64::from(known.mark == Mark::Final);
                        continue;
                    }
                    Some((header, known)) if header.is_changed_by(batch) => {
                        is_latest.set_bit(known.number as usize, false)
                    }
                    _ => {}
                }
                is_latest.set_bit(first + row, true);
                let header = Header::changed(known.map(|(header, _)| header), batch, is_live.value(row));
                before[row] = header.before;
                payload.clear();
                header.encode(&mut payload);
                latest.encode(&mut payload);
                state.put(key, Entry { expires: candidates.expiries[row], payload: &payload });
            }
            let mut own = BooleanBufferBuilder::new(count);
            own.append_packed_range(first..first + count, is_latest.as_slice());
            Ok((first as u64, own.finish()))
        })?;
        if self.spools() {
            spool.add(first, SpooledRows { rows: rows.batch, keys: candidates.keys, is_live, before }, is_latest)?;
        }
        pass.account.counts.rows_aggregated += count as u64 - duplicates;
        pass.account.counts.rows_duplicate += duplicates;
        Ok(())
    }

    fn spools(&self) -> bool {
        !self.keeps_rows
    }

    fn has_result(&self, body: &[u8]) -> bool {
        Latest::decode(body).is_some_and(|latest| !latest.row.is_empty())
    }

    fn results(&self, bodies: &[&[u8]]) -> Result<Results> {
        let entries: Vec<_> =
            bodies.iter().map(|body| Latest::decode(body)).collect::<Option<_>>().ok_or_else(undecodable)?;
        Ok(Results {
            rows: decode_rows(entries.iter().map(|latest| latest.row), &self.cells, &self.earlier_cells, &self.schema)?,
            is_live: entries.iter().map(|latest| latest.mark == Mark::Live).collect(),
        })
    }

    fn replaces(&self, results: &RecordBatch) -> BooleanBuffer {
        match self.keys.null_keys {
            NullKeys::Keep => !&self.keys.all_null(results),
            NullKeys::Quarantine | NullKeys::Match => BooleanBuffer::new_set(results.num_rows()),
        }
    }
}
