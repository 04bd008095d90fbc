//! Steps that take rows in, and hand on results from their state when the batch ends.

mod aggregate;
mod function;
mod latest;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

pub use self::aggregate::Aggregation;
pub use self::latest::KeepLatest;
use super::{Pass, Rows};
use crate::error::Result;
use crate::state::Entry;

pub trait Fold: Send + Sync {
    fn absorb(&self, rows: Rows, pass: &mut Pass) -> Result<()>;

    fn results(&self, entries: &[Entry]) -> Result<Results>;
}

/// One row per entry.
pub struct Results {
    pub rows: RecordBatch,
    /// Unset for a key that was deleted.
    pub is_live: BooleanBuffer,
    /// Unset for a row that takes the place of no other.
    pub replaces: BooleanBuffer,
}
