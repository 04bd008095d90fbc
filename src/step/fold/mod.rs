//! A fold is a step that absorbs rows into its state, and emits results from that state when the batch ends.

mod aggregate;
mod emit;
mod function;
mod header;
mod latest;
mod spool;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

pub use self::aggregate::Aggregation;
pub use self::emit::{Emitted, Emitter, Fate};
pub use self::function::Function;
pub use self::latest::KeepLatest;
pub use self::spool::Spool;
use super::{Pass, Rows};
use crate::error::{Error, Result};

/// The payload of a fold's entry is a `Header`, and then a body that is the fold's own.
pub trait Fold: Send + Sync {
    fn absorb(&self, rows: Rows, pass: &mut Pass) -> Result<()>;

    /// Whether the results wait in the batch's spool, and not in the state.
    fn spools(&self) -> bool {
        false
    }

    /// Whether a result can be made from the body. It cannot if it was stored while the fold spooled.
    fn has_result(&self, _body: &[u8]) -> bool {
        true
    }

    fn results(&self, bodies: &[&[u8]]) -> Result<Results>;

    /// Returns the rows of the results that replace an earlier one. A row does not if its keys are all null and count
    /// as distinct.
    fn replaces(&self, results: &RecordBatch) -> BooleanBuffer {
        BooleanBuffer::new_set(results.num_rows())
    }
}

/// The results of a fold, with one row for each entry of its state.
pub struct Results {
    pub rows: RecordBatch,
    /// A row's bit is unset if its key was deleted.
    pub is_live: BooleanBuffer,
}

fn undecodable() -> Error {
    Error::fatal("an entry of the state does not fit its step, which is a bug; use `rebuild`")
}
