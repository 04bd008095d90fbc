//! The `dedup` step with `keep: latest`. Each key's entry holds the latest row: the first cell has the row's mark and
//! arrival, and the other cells have its columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::{Fold, Results};
use crate::definition::NullKeys;
use crate::error::{Error, Result};
use crate::schema::{Column, merged, same_name, type_name};
use crate::sql::Expression;
use crate::state::{Cell, Entry, Key, NEVER, State};
use crate::step::dedup::Keys;
use crate::step::event_time::{EventTime, Windows};
use crate::step::pass::is_true;
use crate::step::{Arrival, Pass, Rows};

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Live,
    Deleted,
    /// The row was in the table before the stream began. In `append` mode it can be neither replaced nor written again.
    Final,
}

impl Mark {
    fn with(self, arrival: Arrival) -> Cell {
        Cell::Decimal((arrival.batch << 2) as i64 | self as i64, arrival.position)
    }

    /// Decodes an entry's first cell. Format 2 stored no arrival there, only the integer 1 for a deleted key.
    fn of(cells: &[Cell]) -> (Self, Arrival) {
        let (high, position) = match cells[0] {
            Cell::Decimal(high, low) => (high as u64, low),
            Cell::Integer(mark) => (mark as u64, 0),
            _ => (0, 0),
        };
        ([Self::Live, Self::Deleted, Self::Final][(high & 3) as usize], Arrival { batch: high >> 2, position })
    }
}

/// A row that is offered to the state: its key, the watermark at which it closes, and its cells.
type Candidate = (Key, i64, Vec<Cell>);

#[derive(Clone)]
pub struct KeepLatest {
    pub keys: Keys,
    pub by: Vec<usize>,
    pub windows: Option<(EventTime, Windows)>,
    /// Whether the watermark closes windows. It does not in `complete` mode.
    pub closes: bool,
    /// Whether the mode is `append`, in which each result is written once, when its window closes.
    pub appends: bool,
    pub delete_when: Option<Expression>,
    pub schema: SchemaRef,
    /// For each column, the position of its cell in an entry.
    pub cells: Vec<usize>,
    pub slot: usize,
}

impl KeepLatest {
    /// Adds the schema's new columns to `stored`, and returns the position of each column's cell in an entry.
    pub fn place_columns(schema: &SchemaRef, stored: &mut Vec<Column>) -> Result<Vec<usize>> {
        let place = |column: Column| match stored.iter().position(|other| same_name(&other.name, &column.name)) {
            // A struct may gain fields at its end, which older entries read as null.
            Some(at) if merged(&stored[at].data_type, &column.data_type).as_ref() == Some(&column.data_type) => {
                stored[at].data_type = column.data_type;
                Ok(at + 1)
            }
            Some(at) => Err(Error::conflict(format!(
                "the state holds `{}` as {}; to change its type, rebuild into a new table",
                column.name,
                type_name(&stored[at].data_type)
            ))),
            None => {
                stored.push(column);
                Ok(stored.len())
            }
        };
        Column::all_of(schema).into_iter().map(place).collect()
    }

    pub fn seed(&self, rows: &RecordBatch, hash_seed: u64, state: &mut State) -> Result<()> {
        let mark = if self.appends { Mark::Final } else { Mark::Live };
        self.candidates(rows, hash_seed, |_| mark.with(Arrival::default()))
            .into_iter()
            .try_for_each(|row| self.offer(row, state).map(drop))
    }

    fn candidates(&self, batch: &RecordBatch, hash_seed: u64, first_cell: impl Fn(usize) -> Cell) -> Vec<Candidate> {
        let keyless = (self.keys.null_keys == NullKeys::Keep).then(|| self.keys.all_null(batch));
        let windows = self.windows.as_ref().map(|(event_time, windows)| (event_time.of(batch), windows));
        let width = self.cells.iter().max().map_or(1, |last| last + 1);
        let candidate = |(row, mut key): (usize, Key)| {
            let mut expires = NEVER;
            if keyless.as_ref().is_some_and(|keyless| keyless.value(row)) {
                key = Key::unique();
            }
            if let Some((times, windows)) = &windows {
                let start = windows.last_start(times.value(row));
                (key, expires) = (key.in_window(start), if self.closes { start + windows.length } else { NEVER });
            }
            let mut cells = vec![Cell::Null; width];
            cells[0] = first_cell(row);
            self.cells.iter().zip(batch.columns()).for_each(|(&cell, column)| cells[cell] = Cell::of(column, row));
            (key, expires, cells)
        };
        self.keys.of(batch, hash_seed).into_iter().enumerate().map(candidate).collect()
    }

    /// Stores the row, unless the state has a later one for its key. Returns false if the stored row is `Final`.
    fn offer(&self, (key, expires, cells): Candidate, state: &mut State) -> Result<bool> {
        if let Some(known) = state.get(key)?.as_deref().and_then(Option::as_deref) {
            let by = || self.by.iter().map(|&column| self.cells[column]);
            let (mark, arrival) = Mark::of(&known.cells);
            let order = by().map(|at| known.cells.get(at)).cmp(by().map(|at| cells.get(at)));
            if mark == Mark::Final || order.then_with(|| arrival.cmp(&Mark::of(&cells).1)).is_gt() {
                return Ok(mark != Mark::Final);
            }
        }
        state.update(key, expires, |stored| *stored = cells).map(|()| true)
    }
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
        let deletes = deletes.first().map(is_true);
        let candidates = self.candidates(&rows.batch, pass.moment.seed, |row| {
            let mark =
                if deletes.as_ref().is_some_and(|deletes| deletes.value(row)) { Mark::Deleted } else { Mark::Live };
            mark.with(pass.arrival(rows.origins[row]))
        });
        let taken = pass.with_state(self.slot, |state| {
            candidates.into_iter().try_fold(0, |taken, row| Ok(taken + u64::from(self.offer(row, state)?)))
        })?;
        pass.account.counts.rows_aggregated += taken;
        pass.account.counts.rows_duplicate += rows.count() as u64 - taken;
        Ok(())
    }

    fn results(&self, entries: &[Entry]) -> Result<Results> {
        let columns = self.cells.iter().zip(self.schema.fields()).map(|(&at, field)| {
            let cells: Vec<&Cell> = entries.iter().map(|entry| entry.cells.get(at).unwrap_or(&Cell::Null)).collect();
            Cell::array(&cells, field.data_type())
        });
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?;
        let replaces = match self.keys.null_keys {
            NullKeys::Keep => !&self.keys.all_null(&rows),
            NullKeys::Quarantine | NullKeys::Match => BooleanBuffer::new_set(entries.len()),
        };
        Ok(Results {
            rows,
            is_live: entries.iter().map(|entry| Mark::of(&entry.cells).0 == Mark::Live).collect(),
            replaces,
        })
    }
}
