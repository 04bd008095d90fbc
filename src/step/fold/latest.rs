//! `dedup` with `keep: latest`. An entry's cells are a deletion mark, and then the stored columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::{Fold, Results};
use crate::definition::NullKeys;
use crate::error::{Error, Result};
use crate::schema::{Column, merged, same_name, type_name};
use crate::state::{Cell, Entry, Key, NEVER};
use crate::step::dedup::Keys;
use crate::step::event_time::{EventTime, Windows};
use crate::step::pass::is_true;
use crate::step::{Expression, Pass, Rows};

const DELETED: Cell = Cell::Integer(1);

pub struct KeepLatest {
    pub keys: Keys,
    pub by: Vec<usize>,
    pub windows: Option<(EventTime, Windows)>,
    /// Windows close, unless the mode is `complete`.
    pub closes: bool,
    pub delete_when: Option<Expression>,
    pub schema: SchemaRef,
    /// For each column, its place among an entry's cells.
    pub cells: Vec<usize>,
    pub slot: usize,
}

impl KeepLatest {
    /// Adds new columns to `stored`, and returns each column's cell.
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
}

impl Fold for KeepLatest {
    fn absorb(&self, mut rows: Rows, pass: &mut Pass) -> Result<()> {
        if let Some((event_time, windows)) = self.windows.as_ref().filter(|_| self.closes) {
            rows = event_time.reject_late(rows, pass, |time| windows.last_start(time) + windows.length)?;
        }
        let (rows, _) = self.keys.screen(rows, pass)?;
        let (rows, deletes) = pass.evaluate(rows, &self.delete_when)?;
        let (batch, deletes) = (&rows.batch, deletes.first().map(is_true));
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
            if deletes.as_ref().is_some_and(|deletes| deletes.value(row)) {
                cells[0] = DELETED;
            }
            self.cells.iter().zip(batch.columns()).for_each(|(&cell, column)| cells[cell] = Cell::of(column, row));
            (key, expires, cells)
        };
        let candidates: Vec<_> = self.keys.of(batch, pass.moment.seed).into_iter().enumerate().map(candidate).collect();
        pass.with_state(self.slot, |state| {
            for (key, expires, cells) in candidates {
                let is_newer = |known: &Entry| {
                    let by = || self.by.iter().map(|&column| self.cells[column]);
                    by().map(|at| known.cells.get(at)).gt(by().map(|at| cells.get(at)))
                };
                if !state.get(key)?.is_some_and(|known| known.as_deref().is_some_and(is_newer)) {
                    state.update(key, expires, |stored| *stored = cells)?;
                }
            }
            Ok(())
        })?;
        pass.account.counts.rows_aggregated += rows.count() as u64;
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
        Ok(Results { rows, is_live: entries.iter().map(|entry| entry.cells[0] != DELETED).collect(), replaces })
    }
}
