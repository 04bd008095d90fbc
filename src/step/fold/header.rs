//! The start of the payload of an entry that has one result. It tells an upsert where to look for the key's row, and whether
//! the result is an insert, an update or a delete.

use crate::record::RowHint;
use crate::varint;

#[derive(Clone, Copy)]
pub struct Header {
    /// The batch that last changed the entry, unless it was taken from a table or from format 2.
    changed_by: Option<u64>,
    /// The key's row before and after that batch.
    pub before: RowHint,
    pub after: RowHint,
}

impl Header {
    /// The header of an entry whose row, if it has one, is in a file that does not say which batches it holds. Such files
    /// are always searched, so any batch serves as the hint.
    pub fn inherited(has_row: bool) -> Self {
        Self {
            changed_by: None,
            before: RowHint::Never,
            after: if has_row { RowHint::WrittenBy(0) } else { RowHint::Removed },
        }
    }

    /// The header of an entry that `batch` changes. It assumes that a live result reaches the sinks, and is amended if
    /// one does not.
    pub fn changed(known: Option<Self>, batch: u64, is_live: bool) -> Self {
        let before =
            known.map_or(RowHint::Never, |known| if known.is_changed_by(batch) { known.before } else { known.after });
        Self {
            changed_by: Some(batch),
            before,
            after: if is_live { RowHint::WrittenBy(batch) } else { before.without_row() },
        }
    }

    pub fn is_changed_by(self, batch: u64) -> bool {
        self.changed_by == Some(batch)
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        for number in [self.changed_by.map_or(0, |batch| batch + 1), self.before.encode(), self.after.encode()] {
            varint::push(number, out);
        }
    }

    /// Splits a payload into its header and its body.
    #[inline]
    pub fn split(mut payload: &[u8]) -> Option<(Self, &[u8])> {
        let mut number = || varint::take(&mut payload);
        let (changed_by, before, after) =
            (number()?.checked_sub(1), RowHint::decode(number()?), RowHint::decode(number()?));
        Some((Self { changed_by, before, after }, payload))
    }
}
