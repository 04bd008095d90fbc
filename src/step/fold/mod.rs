//! A fold is a step that absorbs rows into its state, and emits results from that state when the batch ends.

mod aggregate;
mod emit;
mod function;
mod header;
mod history;
mod kept_rows;
mod latest;
mod spool;

use std::borrow::Cow;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

pub use self::aggregate::Aggregation;
pub use self::emit::{Emitted, Emitter, Fate};
pub use self::function::Function;
use self::header::Header;
pub use self::history::{History, NoteKeys, SnapshotFacts};
pub use self::kept_rows::place_columns;
pub use self::latest::KeepLatest;
pub use self::spool::Spool;
use super::{Pass, Rows};
use crate::error::{Error, Result};
use crate::record::RowHint;

/// Unless a fold says otherwise, each of its entries has one result, and a payload that is a `Header` and then that
/// result's body.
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

    /// Whether `changes_in` needs the committed payload even if no sink asks for earlier results.
    fn compares(&self) -> bool {
        false
    }

    /// Returns the results that a changed entry gives, or `None` if it cannot be decoded.
    fn changes_in<'a>(&self, payload: &'a [u8], committed: Option<&'a [u8]>) -> Option<Vec<Change<'a>>> {
        let (header, body) = Header::split(payload)?;
        let earlier = committed.and_then(Header::split).map(|(_, body)| body).filter(|body| self.has_result(body));
        Some(vec![Change { body: body.into(), before: header.before, earlier: earlier.map(Cow::from) }])
    }

    /// Returns the payload with a new hint for its row, if the fold stores one.
    fn amended(&self, payload: &[u8], after: RowHint) -> Option<Vec<u8>> {
        let (mut header, body) = Header::split(payload)?;
        header.after = after;
        let mut payload = Vec::new();
        header.encode(&mut payload);
        payload.extend_from_slice(body);
        Some(payload)
    }

    fn results(&self, bodies: &[&[u8]]) -> Result<Results>;

    /// Returns the rows of the results that replace an earlier one. A row does not if its keys are all null and count
    /// as distinct.
    fn replaces(&self, results: &RecordBatch) -> BooleanBuffer {
        BooleanBuffer::new_set(results.num_rows())
    }
}

/// One result, before it is decoded.
pub struct Change<'a> {
    body: Cow<'a, [u8]>,
    /// Where the row is that the result replaces, and that row's body if it is known.
    before: RowHint,
    earlier: Option<Cow<'a, [u8]>>,
}

/// The results of a fold, with one row for each body.
pub struct Results {
    pub rows: RecordBatch,
    /// A row's bit is unset if its key was deleted.
    pub is_live: BooleanBuffer,
}

fn undecodable() -> Error {
    Error::fatal("an entry of the state does not fit its step, which is a bug; use `rebuild`")
}
