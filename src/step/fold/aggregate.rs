//! The `aggregate` step. Each group is one entry in the state, whose cells are, in order: the window's
//! start and end, the `by` values, the cells of each function and, for each ordered function, the
//! arrival of the row that gave its result.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::function::{CELLS, Function};
use super::{Fold, Results};
use crate::definition::Aggregate;
use crate::error::{Error, Result};
use crate::record::Reason;
use crate::schema::{Column, DistinctNames, arrow_schema, find_columns, safe_name};
use crate::sql::Dialect;
use crate::state::{Cell, Entry, Key, NEVER, State};
use crate::step::event_time::{EventTime, Windows};
use crate::step::{Pass, Reject, Rows};

const UPDATES_PER_BUDGET_CHECK: usize = 8192;

pub struct Aggregation {
    pub by: Vec<usize>,
    windows: Option<(EventTime, Windows)>,
    closes: bool,
    pub functions: Vec<Function>,
    pub schema: SchemaRef,
    pub slot: usize,
}

impl Aggregation {
    pub fn new(
        aggregate: &Aggregate,
        windows: Option<(EventTime, Windows)>,
        closes: bool,
        input: &SchemaRef,
        dialect: Dialect,
    ) -> Result<Self> {
        let by = find_columns(input.fields(), &aggregate.by).map_err(|error| error.at("by"))?;
        let mut columns = Vec::new();
        if let Some((event_time, _)) = &windows {
            let time = input.field(event_time.column).data_type();
            columns.extend(["window_start", "window_end"].map(|name| Column::new(name, time.clone())));
        }
        columns.extend(Column::all_of(&input.project(&by)?));
        let mut functions = Vec::new();
        for (name, text) in &aggregate.columns {
            let function = Function::new(text, input, dialect)
                .map_err(|error| error.at(format!("columns.{}", safe_name(name))))?;
            columns.push(Column::new(safe_name(name), function.data_type.clone()));
            functions.push(function);
        }
        let mut names = DistinctNames::default();
        if let Some(twice) = columns.iter().find(|column| column.name.is_empty() || !names.claim(&column.name)) {
            return Err(Error::invalid(format!("two columns would be named `{}`; rename one", twice.name)));
        }
        if functions.is_empty() {
            return Err(Error::invalid("name at least one, such as `n: count(*)`").at("columns"));
        }
        Ok(Self { by, windows, closes, functions, schema: arrow_schema(&columns), slot: 0 })
    }

    /// Returns how many leading columns of a result, and cells of an entry, identify the group.
    pub fn key_count(&self) -> usize {
        self.schema.fields().len() - self.functions.len()
    }

    fn overflows(&self, state: &State, key: Key, arguments: &[&[ArrayRef]], row: usize) -> Result<bool> {
        let known = state.get(key)?;
        let cells = known.as_ref().and_then(|known| known.as_deref()).map(|entry| &entry.cells[self.key_count()..]);
        let mut functions = self.functions.iter().zip(cells.unwrap_or_default().chunks(CELLS)).zip(arguments);
        Ok(functions.any(|((function, cells), values)| function.would_overflow(cells, values, row)))
    }
}

impl Fold for Aggregation {
    fn absorb(&self, mut rows: Rows, pass: &mut Pass) -> Result<()> {
        if self.closes
            && let Some((event_time, windows)) = &self.windows
        {
            rows = event_time.reject_late(rows, pass, |time| windows.last_start(time) + windows.length)?;
        }
        let (rows, values) = pass.evaluate(rows, self.functions.iter().flat_map(|function| &function.arguments))?;
        let mut rest = &values[..];
        let arguments: Vec<&[ArrayRef]> =
            self.functions.iter().filter_map(|function| rest.split_off(..function.arguments.len())).collect();
        let by: Vec<ArrayRef> = self.by.iter().map(|&at| Arc::clone(rows.batch.column(at))).collect();
        let keys = Key::of_rows(&by, rows.count(), pass.moment.seed);
        let windows = self.windows.as_ref().map(|(event_time, windows)| (event_time.of(&rows.batch), *windows));
        let watermark = if self.closes { pass.moment.watermark } else { None };
        let can_overflow = self.functions.iter().any(Function::can_overflow);
        let ordered = self.functions.iter().filter(|function| function.is_ordered()).count();
        let arrivals: Vec<_> = rows.origins.iter().map(|&origin| pass.arrival(origin)).collect();
        let width = self.key_count() + CELLS * self.functions.len();
        let overflowing = pass.with_state(self.slot, |state| {
            let mut updates = 0;
            let mut overflowing = BooleanBufferBuilder::new(keys.len());
            let mut groups = Vec::new();
            for (row, &key) in keys.iter().enumerate() {
                groups.clear();
                match &windows {
                    Some((times, windows)) => groups.extend(
                        windows
                            .open_starts(times.value(row), watermark)
                            .map(|start| (key.in_window(start), Some([start, start + windows.length]))),
                    ),
                    None => groups.push((key, None)),
                }
                let mut overflows = false;
                for (key, _) in groups.iter().filter(|_| can_overflow) {
                    overflows |= self.overflows(state, *key, &arguments, row)?;
                }
                overflowing.append(overflows);
                for &(key, window) in groups.iter().filter(|_| !overflows) {
                    state.update(key, window.filter(|_| self.closes).map_or(NEVER, |[_, end]| end), |cells| {
                        if cells.is_empty() {
                            cells.reserve_exact(width + ordered);
                            cells.extend(window.into_iter().flatten().map(Cell::Integer));
                            cells.extend(by.iter().map(|column| Cell::of(column, row)));
                        }
                        cells.resize(width + ordered, Cell::Null);
                        let (cells, winners) = cells.split_at_mut(width);
                        let functions = self.functions.iter().zip(cells[self.key_count()..].chunks_mut(CELLS));
                        let mut winners = winners.iter_mut();
                        for ((function, cells), values) in functions.zip(&arguments) {
                            match function.is_ordered().then(|| winners.next()).flatten() {
                                Some(winner) => function.add_ordered(cells, winner, values, row, arrivals[row]),
                                None => function.add(cells, values, row),
                            }
                        }
                    })?;
                }
                // With sliding windows one row can update a thousand groups, so the budget is checked
                // within the chunk too.
                updates += groups.len();
                if updates >= UPDATES_PER_BUDGET_CHECK {
                    updates = 0;
                    state.keep_within_budget()?;
                }
            }
            Ok(overflowing.finish())
        })?;
        let rows = pass.reject(rows, &overflowing, |_| {
            Reject::new(Reason::Malformed, None, "its group's sum would overflow".to_owned())
        })?;
        pass.account.counts.rows_aggregated += rows.count() as u64;
        Ok(())
    }

    fn results(&self, entries: &[Entry]) -> Result<Results> {
        let columns = self.schema.fields().iter().enumerate().map(|(position, field)| {
            let cell = |entry: &Entry| match position.checked_sub(self.key_count()) {
                None => entry.cells[position].clone(),
                Some(function) => self.functions[function].result(&entry.cells[self.key_count() + CELLS * function..]),
            };
            let cells: Vec<Cell> = entries.iter().map(cell).collect();
            Cell::array(&cells.iter().collect::<Vec<_>>(), field.data_type())
        });
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?;
        let all = BooleanBuffer::new_set(entries.len());
        Ok(Results { rows, is_live: all.clone(), replaces: all })
    }
}
