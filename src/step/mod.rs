//! The steps that check, transform, deduplicate and aggregate rows on their way from the source to the sinks.

mod check;
mod dedup;
mod event_time;
mod filter;
mod fold;
mod lookup;
mod mask;
mod pass;
mod planner;
mod seed;
mod shard;
mod signature;
mod transform;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;

pub use self::check::is_postcode;
use self::fold::Fold;
pub use self::fold::{Emitted, Emitter, Fate, History, SnapshotFacts, Spool};
pub use self::mask::MaskKey;
pub use self::pass::{
    Account, Arrival, BatchContext, Claims, ErrorRate, MalformedRecords, OrderedState, Pass, Reject, Rows, is_true,
};
pub use self::planner::{Surroundings, precheck};
pub use self::seed::Seed;
use crate::definition::Level;
use crate::error::Result;
use crate::record::{KeyWindow, LiteralTypes, StoredState};
use crate::sql::Expression;

trait Stage: Send + Sync {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows>;
}

pub struct Steps {
    /// The stages before the fold, or all stages if there is no fold.
    stages: Vec<Box<dyn Stage>>,
    pub folding: Option<Folding>,
    /// The fold again, if it is a `history` of snapshots, which are applied one by one.
    pub snapshot_history: Option<History>,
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
    /// The schema of the fold's results.
    schema: SchemaRef,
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

impl Folding {
    /// Runs results through the steps after the fold.
    pub fn refine(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        through(&self.after, rows, pass)
    }

    /// Returns the keys whose rows the results replace in a table, and as the last column the hint of where each is.
    pub fn replaced_keys(&self, emitted: &Emitted, fates: &[Fate]) -> Result<RecordBatch> {
        let keys = self
            .key_names
            .iter()
            .zip(&self.keys)
            .map(|(name, &key)| (name.as_str(), Arc::clone(emitted.rows.column(key))));
        let hints: ArrayRef = Arc::new(UInt64Array::from_iter_values(emitted.before.iter().map(|hint| hint.encode())));
        let columns = keys.chain([("", hints)]).map(|(name, column)| (name, column, true));
        let replaces = &self.fold.replaces(&emitted.rows) & &fates.iter().map(|fate| *fate != Fate::Refused).collect();
        Ok(filter_record_batch(
            &RecordBatch::try_from_iter_with_nullable(columns)?,
            &BooleanArray::new(replaces, None),
        )?)
    }
}

fn through(stages: &[Box<dyn Stage>], rows: Rows, pass: &mut Pass) -> Result<Rows> {
    stages.iter().try_fold(rows, |rows, stage| stage.apply(rows, pass).inspect(|_| pass.end_step()))
}
