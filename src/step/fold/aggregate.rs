//! The `aggregate` step. Each group is one entry in the state, whose cells are, in order: the window's
//! start and end, the `by` values, the cells of each function and, for each ordered function, the
//! arrival of the row that gave its result.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::function::{CELLS, Function};
use super::header::Header;
use super::{Fold, Results, undecodable};
use crate::definition::Aggregate;
use crate::error::{Error, Result};
use crate::record::Reason;
use crate::schema::{Column, DistinctNames, arrow_schema, find_columns, safe_name};
use crate::sql::Dialect;
use crate::state::{Cell, Entry, Key, NEVER, State};
use crate::step::event_time::{EventTime, Windows};
use crate::step::{Arrival, Pass, Reject, Rows};

/// With sliding windows one row can update a thousand groups, so a chunk's rows are taken in slices that update about
/// this many.
const UPDATES_PER_SLICE: usize = 16_384;

/// A group that a slice of rows updates. It is decoded once for the slice, however many rows it has.
struct Group {
    window: Option<[i64; 2]>,
    header: Option<Header>,
    cells: Vec<Cell>,
    is_changed: bool,
}

/// What the rows of a chunk give to their groups.
struct Inputs<'a> {
    by: Vec<ArrayRef>,
    /// The arguments of each function.
    arguments: Vec<&'a [ArrayRef]>,
    arrivals: Vec<Arrival>,
}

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

    pub fn payload_of_format_2(cells: &[Cell]) -> Vec<u8> {
        payload(Header::inherited(true), cells)
    }

    fn overflows(&self, group: &Group, inputs: &Inputs, row: usize) -> bool {
        let cells = group.cells.get(self.key_count()..).unwrap_or_default();
        let mut functions = self.functions.iter().zip(cells.chunks(CELLS)).zip(&inputs.arguments);
        functions.any(|((function, cells), values)| function.would_overflow(cells, values, row))
    }

    fn add(&self, group: &mut Group, inputs: &Inputs, row: usize) {
        let width = self.key_count() + CELLS * self.functions.len();
        if group.cells.is_empty() {
            group.cells.extend(group.window.into_iter().flatten().map(Cell::Integer));
            group.cells.extend(inputs.by.iter().map(|column| Cell::of(column, row)));
        }
        if !std::mem::replace(&mut group.is_changed, true) {
            group
                .cells
                .resize(width + self.functions.iter().filter(|function| function.is_ordered()).count(), Cell::Null);
        }
        let (cells, winners) = group.cells.split_at_mut(width);
        let functions = self.functions.iter().zip(cells[self.key_count()..].chunks_mut(CELLS));
        let mut winners = winners.iter_mut();
        for ((function, cells), values) in functions.zip(&inputs.arguments) {
            match function.is_ordered().then(|| winners.next()).flatten() {
                Some(winner) => function.add_ordered(cells, winner, values, row, inputs.arrivals[row]),
                None => function.add(cells, values, row),
            }
        }
    }

    /// Applies a slice of updates, each a row and the position of one of its groups. Adds the rows that would overflow a
    /// sum to `overflowing`, and leaves them out of all their groups.
    fn update(
        &self,
        groups: &mut IndexMap<Key, Group, RandomState>,
        updates: &[(usize, usize)],
        inputs: &Inputs,
        overflowing: &mut [bool],
    ) {
        let can_overflow = self.functions.iter().any(Function::can_overflow);
        for of_row in updates.chunk_by(|a, b| a.0 == b.0) {
            if can_overflow && of_row.iter().any(|&(row, group)| self.overflows(&groups[group], inputs, row)) {
                overflowing[of_row[0].0] = true;
            } else {
                of_row.iter().for_each(|&(row, group)| self.add(&mut groups[group], inputs, row));
            }
        }
    }

    fn store(&self, groups: IndexMap<Key, Group, RandomState>, batch: u64, state: &mut State) -> Result<()> {
        for (key, group) in groups.into_iter().filter(|(_, group)| group.is_changed) {
            let expires = group.window.filter(|_| self.closes).map_or(NEVER, |[_, end]| end);
            state.put(
                key,
                Entry { expires, payload: &payload(Header::changed(group.header, batch, true), &group.cells) },
            );
        }
        state.keep_within_budget()
    }
}

fn payload(header: Header, cells: &[Cell]) -> Vec<u8> {
    let mut payload = Vec::with_capacity(16 * cells.len());
    header.encode(&mut payload);
    cells.iter().for_each(|cell| cell.encode(&mut payload));
    payload
}

fn load(groups: &mut IndexMap<Key, Group, RandomState>, state: &mut State) -> Result<()> {
    state.fetch(&Vec::from_iter(groups.keys().copied()))?;
    for (key, group) in groups {
        if let Some(entry) = state.get(*key) {
            let (header, body) = Header::split(entry.payload).ok_or_else(undecodable)?;
            (group.header, group.cells) = (Some(header), Cell::decode_row(body).collect());
        }
    }
    Ok(())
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
        let inputs =
            Inputs { by, arguments, arrivals: rows.origins.iter().map(|&origin| pass.arrival(origin)).collect() };
        let batch = pass.moment.batch;
        let mut overflowing = vec![false; keys.len()];
        pass.with_state(self.slot, |state| {
            let mut groups = IndexMap::default();
            let mut updates = Vec::new();
            for (row, &key) in keys.iter().enumerate() {
                let mut join = |key, window| {
                    let entry = groups.entry(key);
                    updates.push((row, entry.index()));
                    entry.or_insert_with(|| Group { window, header: None, cells: Vec::new(), is_changed: false });
                };
                match &windows {
                    Some((times, windows)) => windows
                        .open_starts(times.value(row), watermark)
                        .for_each(|start| join(key.in_window(start), Some([start, start + windows.length]))),
                    None => join(key, None),
                }
                if updates.len() >= UPDATES_PER_SLICE || row + 1 == keys.len() {
                    load(&mut groups, state)?;
                    self.update(&mut groups, &std::mem::take(&mut updates), &inputs, &mut overflowing);
                    self.store(std::mem::take(&mut groups), batch, state)?;
                }
            }
            Ok(())
        })?;
        let rows = pass.reject(rows, &overflowing.into(), |_| {
            Reject::new(Reason::Malformed, None, "its group's sum would overflow".to_owned())
        })?;
        pass.account.counts.rows_aggregated += rows.count() as u64;
        Ok(())
    }

    fn results(&self, bodies: &[&[u8]]) -> Result<Results> {
        let entries = Vec::from_iter(bodies.iter().map(|body| Vec::from_iter(Cell::decode_row(body))));
        let columns = self.schema.fields().iter().enumerate().map(|(position, field)| {
            let cell = |cells: &Vec<Cell>| match position.checked_sub(self.key_count()) {
                None => cells[position].clone(),
                Some(function) => self.functions[function].result(&cells[self.key_count() + CELLS * function..]),
            };
            let cells: Vec<Cell> = entries.iter().map(cell).collect();
            Cell::array(&cells.iter().collect::<Vec<_>>(), field.data_type())
        });
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_>>()?)?;
        Ok(Results { rows, is_live: BooleanBuffer::new_set(entries.len()) })
    }
}
