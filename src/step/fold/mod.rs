//! A fold is a step that absorbs rows into its state, and emits results from that state when the batch ends.

mod aggregate;
mod function;
mod latest;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

pub use self::aggregate::Aggregation;
pub use self::function::Function;
pub use self::latest::KeepLatest;
use super::{Pass, Rows};
use crate::error::Result;
use crate::state::Entry;

pub trait Fold: Send + Sync {
    fn absorb(&self, rows: Rows, pass: &mut Pass) -> Result<()>;

    fn results(&self, entries: &[Entry]) -> Result<Results>;
}

/// The results of a fold, with one row for each entry of its state.
pub struct Results {
    pub rows: RecordBatch,
    /// A row's bit is unset if its key was deleted.
    pub is_live: BooleanBuffer,
    /// A row's bit is unset if the row replaces no earlier result, as when its keys are all null and count as distinct.
    pub replaces: BooleanBuffer,
}
