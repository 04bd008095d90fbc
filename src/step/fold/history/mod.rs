//! The `history` step. Each key's entry holds all its records, because a late record may split any version. The results
//! are the versions in which the entry differs from its committed form.

mod snapshot;
mod timeline;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{cast, is_null, not, nullif};
use arrow::datatypes::SchemaRef;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::snapshot::{NoteKeys, SnapshotFacts};
use self::timeline::{Kind, Record, Timeline, Version};
use super::kept_rows::{EarlierCell, decode_rows, in_stored_order};
use super::{Change, Fold, Results, undecodable};
use crate::definition::{self, NullKeys};
use crate::error::{Error, Result};
use crate::record::{Reason, RowHint};
use crate::schema::{Column, arrow_schema, find_column, find_columns, same_name, type_name};
use crate::sql::{Dialect, Expression};
use crate::state::{Cell, Entry, Key, NEVER, RowEncoder, State};
use crate::step::dedup::Keys;
use crate::step::pass::is_true;
use crate::step::{Arrival, BatchContext, Pass, Reject, Rows};
use crate::varint;

const VALIDITY_COLUMNS: [&str; 2] = ["_valid_from", "_valid_to"];
/// A version's body has a byte that says whether it is live, the cells of `VALIDITY_COLUMNS` and of `by`, and its row.
const CELLS_BEFORE_ROW: usize = 3;

#[derive(Clone)]
pub struct History {
    pub keys: Keys,
    pub by: usize,
    pub tracked: Vec<usize>,
    /// The columns by which a snapshot's row counts as changed.
    compared: Vec<usize>,
    pub delete_when: Option<Expression>,
    pub of_snapshots: bool,
    pub schema: SchemaRef,
    /// For each column of the input, the position of its cell in a kept row.
    pub cells: Vec<usize>,
    earlier_cells: Vec<EarlierCell>,
    pub slot: usize,
}

/// Rows that are encoded as records need them.
struct EncodedRows {
    by: ArrayRef,
    tracked: Vec<u64>,
    digests: Vec<u64>,
    cells: Vec<u8>,
    /// Where each row starts in `cells`, and after them where the last one ends.
    offsets: Vec<usize>,
}

impl EncodedRows {
    fn record(&self, row: usize, is_live: bool, arrival: Arrival, batch: u64) -> Record<'_> {
        let deletion = Record { arrival, ..Record::without_row(Kind::Deletion, Cell::of(&self.by, row), batch) };
        if !is_live {
            return deletion;
        }
        let cells = &self.cells[self.offsets[row]..self.offsets[row + 1]];
        Record { kind: Kind::Row, tracked: self.tracked[row], digest: self.digests[row], row: cells, ..deletion }
    }
}

impl History {
    /// `incidental` names the columns that tell of a record's delivery, and not of its key. The caller sets `slot`, and
    /// calls `place`.
    pub fn new(
        given: &definition::History,
        input: &SchemaRef,
        incidental: &[&str],
        of_snapshots: bool,
        dialect: Dialect,
    ) -> Result<Self> {
        let keys = Keys::new(&given.keys, NullKeys::Quarantine, input).map_err(|error| error.at("keys"))?;
        let by = find_column(input.fields(), &given.by).map_err(|error| error.at("by"))?;
        let time = input.field(by).data_type();
        if time.is_nested() || keys.columns.contains(&by) {
            let cause = if time.is_nested() { format!("a {}", type_name(time)) } else { "a key".to_owned() };
            return Err(Error::invalid(format!("`{}` is {cause}, and cannot order a key's records", given.by)).at("by"));
        }
        let is_named =
            |column: usize, names: &[&str]| names.iter().any(|name| same_name(name, input.field(column).name()));
        if let Some(column) = (0..input.fields().len()).find(|&column| is_named(column, &VALIDITY_COLUMNS)) {
            return Err(Error::invalid(format!(
                "the rows already have a column `{}`; rename it with `select`",
                input.field(column).name()
            )));
        }
        let others = (0..input.fields().len()).filter(|column| *column != by && !keys.columns.contains(column));
        let tracked = match &given.track {
            Some(names) => find_columns(input.fields(), names).map_err(|error| error.at("track"))?,
            None => others.clone().filter(|&column| !is_named(column, incidental)).collect(),
        };
        if tracked.contains(&by) {
            return Err(Error::invalid("`by` differs in every record, so it cannot be tracked").at("track"));
        }
        let delete_when = given.delete_when.as_ref().map(|text| Expression::condition(text, input, dialect));
        let added = VALIDITY_COLUMNS.map(|name| Column::new(name, time.clone()));
        Ok(Self {
            compared: others.filter(|&column| tracked.contains(&column) || !is_named(column, incidental)).collect(),
            delete_when: delete_when.transpose().map_err(|error| error.at("delete_when"))?,
            schema: arrow_schema(Column::all_of(input).iter().chain(&added)),
            cells: Vec::new(),
            earlier_cells: Vec::new(),
            slot: 0,
            keys,
            by,
            tracked,
            of_snapshots,
        })
    }

    /// Says where the columns are in a kept row.
    pub fn place(&mut self, (cells, earlier_cells): (Vec<usize>, Vec<EarlierCell>)) -> Result<()> {
        let is_nested =
            |earlier: &&EarlierCell| earlier.data_type.is_nested() && self.compared.contains(&earlier.column);
        if let Some(earlier) = earlier_cells.iter().find(is_nested) {
            let name = self.schema.field(earlier.column).name();
            let cause = format!("`history` compares `{name}` under its earlier type");
            return Err(Error::conflict(cause).with_advice("Use `rebuild`"));
        }
        (self.cells, self.earlier_cells) = (cells, earlier_cells);
        Ok(())
    }

    /// The columns of a result that identify it: the keys and `_valid_from`.
    pub fn result_keys(&self) -> Vec<usize> {
        self.keys.columns.iter().copied().chain([self.cells.len()]).collect()
    }

    /// Shares out a column's values among its cells. Each goes to the first whose type holds it, so that it hashes as it
    /// did before the column widened.
    fn by_cell(&self, batch: &RecordBatch, column: usize) -> Result<Vec<(usize, ArrayRef)>> {
        let mut rest = Arc::clone(batch.column(column));
        let mut shares = Vec::new();
        for earlier in self.earlier_cells.iter().filter(|earlier| earlier.column == column) {
            let narrow = cast(&rest, &earlier.data_type)?;
            let fits = not_distinct(&cast(&narrow, rest.data_type())?, &rest)?;
            shares.push((earlier.cell, nullif(&narrow, &not(&fits)?)?));
            rest = nullif(&rest, &fits)?;
        }
        shares.push((self.cells[column], rest));
        Ok(shares)
    }

    /// Hashes some columns of each row. Nulls are left out, so that a new column changes no row that has no value for it.
    fn hashes(&self, batch: &RecordBatch, columns: &[usize], seed: u64) -> Result<Vec<u64>> {
        let columns = columns.iter().map(|&column| self.by_cell(batch, column));
        let mut columns = columns.collect::<Result<Vec<_>>>()?.concat();
        columns.sort_by_key(|(cell, _)| *cell);
        let encoders = Vec::from_iter(
            columns.iter().map(|(cell, values)| (*cell as u64, values.nulls(), RowEncoder::new([values]))),
        );
        let mut encoded = Vec::new();
        let hash = |row| {
            encoded.clear();
            for (cell, _, encoder) in
                encoders.iter().filter(|(_, nulls, _)| nulls.is_none_or(|nulls| nulls.is_valid(row)))
            {
                varint::push(*cell, &mut encoded);
                encoder.encode(row, &mut encoded);
            }
            xxh3_64_with_seed(&encoded, seed)
        };
        Ok((0..batch.num_rows()).map(hash).collect())
    }

    fn encode(&self, batch: &RecordBatch, seed: u64) -> Result<EncodedRows> {
        let kept = in_stored_order(batch, (0..batch.num_columns()).filter(|column| *column != self.by), &self.cells);
        let encoder = RowEncoder::new(&kept);
        let (mut cells, mut offsets) = (Vec::new(), vec![0]);
        for row in 0..batch.num_rows() {
            encoder.encode(row, &mut cells);
            offsets.push(cells.len());
        }
        let tracked = self.hashes(batch, &self.tracked, seed)?;
        let digests =
            if self.compared == self.tracked { tracked.clone() } else { self.hashes(batch, &self.compared, seed)? };
        Ok(EncodedRows { by: Arc::clone(batch.column(self.by)), tracked, digests, cells, offsets })
    }

    /// Quarantines the rows that have no key or no `by`. Returns the others, and which of them do not delete their key.
    fn screen(&self, rows: Rows, pass: &mut Pass) -> Result<(Rows, BooleanBuffer)> {
        let keyless = self.keys.all_null(&rows.batch);
        let rows = pass.reject(rows, &keyless, |_| Reject::new(Reason::Check, None, "every key is null".to_owned()))?;
        let (name, timeless) = (self.schema.field(self.by).name(), is_null(rows.batch.column(self.by))?);
        let rows = pass.reject(rows, timeless.values(), |_| {
            Reject::new(
                Reason::Check,
                Some(name),
                format!("`{name}` is null, so the record has no place in its key's history"),
            )
        })?;
        let (rows, deletes) = pass.evaluate(rows, &self.delete_when)?;
        let is_live =
            deletes.first().map_or_else(|| BooleanBuffer::new_set(rows.count()), |deletes| !&is_true(deletes));
        Ok((rows, is_live))
    }
}

/// Applies each record to the timeline of its key. Records of one key are applied in the given order.
fn update(
    state: &mut State,
    mut records: Vec<(Key, Record)>,
    apply: impl for<'t> Fn(&mut Timeline<'t>, Record<'t>),
) -> Result<()> {
    records.sort_by_key(|(key, _)| *key);
    state.fetch(&Vec::from_iter(records.iter().map(|(key, _)| *key)))?;
    let mut payload = Vec::new();
    for of_key in records.chunk_by(|a, b| a.0 == b.0) {
        let key = of_key[0].0;
        let known = state.get(key).map_or(&[][..], |entry| entry.payload);
        let mut timeline = Timeline::decode(known).ok_or_else(undecodable)?;
        of_key.iter().for_each(|(_, record)| apply(&mut timeline, record.clone()));
        payload.clear();
        timeline.encode(&mut payload);
        if payload != known {
            state.put(key, Entry { expires: NEVER, payload: &payload });
        }
    }
    state.keep_within_budget()
}

fn body(version: &Version, is_live: bool) -> Vec<u8> {
    let mut body = Vec::with_capacity(32 + version.latest.row.len());
    body.push(is_live.into());
    [version.from, version.to.unwrap_or(&Cell::Null), &version.latest.by]
        .iter()
        .for_each(|cell| cell.encode(&mut body));
    body.extend_from_slice(version.latest.row);
    body
}

impl Fold for History {
    fn absorb(&self, rows: Rows, pass: &mut Pass) -> Result<()> {
        let (rows, is_live) = self.screen(rows, pass)?;
        if self.of_snapshots && !pass.is_replay() {
            return self.collect_snapshot(rows, is_live, pass);
        }
        let BatchContext { seed, batch, .. } = pass.moment;
        let encoded = self.encode(&rows.batch, seed)?;
        let record =
            |(row, key)| (key, encoded.record(row, is_live.value(row), pass.arrival(rows.origins[row]), batch));
        let records = Vec::from_iter(self.keys.of(&rows.batch, seed).into_iter().enumerate().map(record));
        let outdated = pass.with_state(self.slot, |state| match self.of_snapshots {
            true => snapshot::replay(state, records, seed),
            false => update(state, records, |timeline, record| timeline.add(record)).map(|()| 0),
        })?;
        pass.account.counts.rows_aggregated += rows.count() as u64 - outdated;
        pass.account.counts.rows_duplicate += outdated;
        Ok(())
    }

    fn compares(&self) -> bool {
        true
    }

    fn changes_in<'a>(&self, payload: &'a [u8], committed: Option<&'a [u8]>) -> Option<Vec<Change<'a>>> {
        let (now, before) = (Timeline::decode(payload)?, Timeline::decode(committed.unwrap_or_default())?);
        let (now, before) = (now.versions(), before.versions());
        let position =
            |versions: &[Version], from: &Cell| versions.binary_search_by(|version| version.from.cmp(from)).ok();
        let change = |version: &Version, is_live, earlier: Option<&Version>| Change {
            body: body(version, is_live).into(),
            before: earlier.map_or(RowHint::Never, |earlier| RowHint::WrittenBy(earlier.batch)),
            earlier: earlier.map(|earlier| body(earlier, true).into()),
        };
        let gone = before.iter().filter(|version| position(&now, version.from).is_none());
        let written = now.iter().filter_map(|version| {
            let earlier = position(&before, version.from).map(|at| &before[at]);
            earlier.is_none_or(|earlier| !earlier.is_same_as(version)).then(|| change(version, true, earlier))
        });
        Some(gone.map(|version| change(version, false, Some(version))).chain(written).collect())
    }

    /// A version's hint follows from its records, so it cannot be amended. A wrong one costs only a longer search.
    fn amended(&self, _: &[u8], _: RowHint) -> Option<Vec<u8>> {
        None
    }

    fn results(&self, bodies: &[&[u8]]) -> Result<Results> {
        let mut cells = Vec::from_iter(self.cells.iter().map(|cell| CELLS_BEFORE_ROW + cell).chain([0, 1]));
        cells[self.by] = 2;
        let mut earlier = self.earlier_cells.clone();
        earlier.iter_mut().for_each(|earlier| earlier.cell += CELLS_BEFORE_ROW);
        Ok(Results {
            rows: decode_rows(bodies.iter().map(|body| &body[1..]), &cells, &earlier, &self.schema)?,
            is_live: bodies.iter().map(|body| body[0] == 1).collect(),
        })
    }
}
