//! The steps that check, transform, deduplicate and aggregate rows on their way from the source to the sinks.

mod check;
mod dedup;
mod event_time;
mod fold;
mod pass;
mod planner;
mod seed;
mod signature;
mod transform;

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortColumn, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{Field, Schema, SchemaRef};

pub use self::check::is_postcode;
use self::fold::{Fold, Results};
pub use self::pass::{Account, Arrival, BatchContext, Claims, ErrorRate, OrderedState, Pass, Reject, Rows, is_true};
pub use self::planner::precheck;
pub use self::seed::Seed;
use crate::definition::Level;
use crate::error::Result;
use crate::record::{KeyWindow, LiteralTypes, StoredState};
use crate::sql::Expression;
use crate::state::{Entry, Selection, State};

const RESULTS_PER_CHUNK: usize = 16_384;

trait Stage: Send + Sync {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows>;
}

pub struct Steps {
    /// The stages before the fold, or all stages if there is no fold.
    stages: Vec<Box<dyn Stage>>,
    pub folding: Option<Folding>,
    pub output: SchemaRef,
    /// A description of each state that the steps keep. A state's position in this list is called its slot.
    pub states: Vec<StoredState>,
    pub seeds: Vec<Seed>,
    pub literals: LiteralTypes,
    /// Every code with which a rule can mark a row.
    pub codes: Vec<(Arc<str>, Level)>,
    /// Whether an expression has the time of planning built in, so that the plan is valid for one batch only.
    pub reads_clock: bool,
    /// A line for each expression that Spark would read otherwise.
    pub dialect_warnings: Vec<String>,
    /// For each output column, the column that it copies unchanged, if any. Positions refer to the fold's results if
    /// there is a fold, and otherwise to the input.
    pub sources: Vec<Option<usize>>,
}

/// The step that folds rows together, and the stages that follow it.
pub struct Folding {
    fold: Box<dyn Fold>,
    pub slot: usize,
    /// The columns that identify one of the fold's results. `key_names` has their names in the output.
    keys: Vec<usize>,
    pub key_names: Vec<String>,
    pub window: Option<KeyWindow>,
    after: Vec<Box<dyn Stage>>,
}

impl Steps {
    /// Takes note of an expression from the definition.
    pub fn note(&mut self, expression: &Expression) {
        self.reads_clock |= expression.reads_clock;
        self.dialect_warnings.extend(expression.dialect_warning());
    }
    /// Runs a chunk through the steps. Returns `None` if a fold absorbed the rows.
    pub fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Option<Rows>> {
        let rows = through(&self.stages, rows, pass)?;
        match &self.folding {
            Some(folding) => folding.fold.absorb(rows, pass).map(|()| None),
            None => Ok(Some(rows)),
        }
    }
}

/// A chunk of a fold's results, sorted by key.
pub struct Emitted {
    pub rows: RecordBatch,
    /// A row's bit is unset if its key was deleted.
    pub is_live: BooleanBuffer,
    /// A row's bit is set if it replaces an earlier result.
    pub replaces: BooleanBuffer,
    /// The results that earlier batches may have written to a sink for these keys, if the caller asked for them. Their
    /// origins are positions in `rows`.
    pub earlier: Option<Rows>,
}

impl Folding {
    pub fn emit(
        &self,
        state: &State,
        selection: Selection,
        with_earlier: bool,
        mut take: impl FnMut(Emitted) -> Result<()>,
    ) -> Result<()> {
        let mut entries = Vec::new();
        let mut earlier = Vec::new();
        state.select(selection, |key, entry| {
            entries.push(entry.clone());
            if with_earlier {
                earlier.push(state.get_committed(key)?);
            }
            if entries.len() < RESULTS_PER_CHUNK {
                return Ok(());
            }
            take(self.emitted(&std::mem::take(&mut entries), std::mem::take(&mut earlier))?)
        })?;
        if entries.is_empty() { Ok(()) } else { take(self.emitted(&entries, earlier)?) }
    }

    fn emitted(&self, entries: &[Entry], mut earlier: Vec<Option<Entry>>) -> Result<Emitted> {
        let Results { rows, is_live, replaces } = self.fold.results(entries)?;

        let order = self.order_of(&rows);
        let places = || order.values().iter().map(|&row| row as usize);
        let mut emitted = Emitted {
            rows: take_record_batch(&rows, &order)?,
            is_live: places().map(|row| is_live.value(row)).collect(),
            replaces: places().map(|row| replaces.value(row)).collect(),
            earlier: None,
        };
        if !earlier.is_empty() {
            // A deleted key with no earlier entry uses its current entry instead, since a sink may hold that key from
            // before the stream began.
            let known =
                |row: usize| earlier[row].take().or_else(|| (!is_live.value(row)).then(|| entries[row].clone()));
            let (origins, known): (Vec<u32>, Vec<Entry>) =
                (0..).zip(places().map(known)).filter_map(|(at, entry)| Some((at, entry?))).unzip();
            emitted.earlier = Some(Rows { batch: self.fold.results(&known)?.rows, origins });
        }
        Ok(emitted)
    }

    /// Runs results through the steps after the fold.
    pub fn refine(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        through(&self.after, rows, pass)
    }

    fn order_of(&self, rows: &RecordBatch) -> UInt32Array {
        let keys = self.keys.iter().map(|&key| SortColumn { values: Arc::clone(rows.column(key)), options: None });
        lexsort_to_indices(&keys.collect::<Vec<_>>(), None).unwrap_or_else(|_| (0..rows.num_rows() as u32).collect())
    }

    pub fn keys_of(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let keys = rows.project(&self.keys)?;
        let fields = self
            .key_names
            .iter()
            .zip(keys.columns())
            .map(|(name, key)| Field::new(name, key.data_type().clone(), true));
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            keys.columns().to_vec(),
            &options,
        )?)
    }
}

fn through(stages: &[Box<dyn Stage>], rows: Rows, pass: &mut Pass) -> Result<Rows> {
    stages.iter().try_fold(rows, |rows, stage| stage.apply(rows, pass).inspect(|_| pass.end_step()))
}
