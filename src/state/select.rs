//! Goes through the entries that a batch emits as results.

use super::State;
use super::entry::Entry;
use super::key::Key;
use super::scan::{EntryScan, ExpiryScan};
use crate::error::Result;

/// Which entries a batch emits as results.
#[derive(Clone, Copy)]
pub enum Selection {
    ClosedBy(Option<i64>),
    Changed,
    All,
}

/// The entries of a selection, as they were when it was made.
pub struct Selected(Scan);

enum Scan {
    /// The runs before this position are committed, and so may hold entries that have closed.
    Entries(EntryScan, usize),
    Closing(ExpiryScan),
}

impl State {
    pub fn select(&mut self, selection: Selection) -> Result<Selected> {
        self.flush()?;
        Ok(Selected(match selection {
            Selection::Changed => Scan::Entries(EntryScan::new(&self.pending), 0),
            Selection::All => {
                Scan::Entries(EntryScan::new(self.committed.iter().chain(&self.pending)), self.committed.len())
            }
            Selection::ClosedBy(watermark) => Scan::Closing(ExpiryScan::new(self.runs(), watermark)),
        }))
    }
}

impl Selected {
    /// Returns up to `limit` more keys with their payloads, and none at the end.
    pub fn next(&mut self, state: &mut State, limit: usize) -> Result<Vec<(Key, Vec<u8>)>> {
        let mut entries = Vec::new();
        match &mut self.0 {
            Scan::Entries(scan, committed) => {
                while entries.len() < limit
                    && let Some((key, value, run)) = scan.next()?
                {
                    let entry = Entry::decode(value);
                    if run >= *committed || entry.is_open(state.watermark) {
                        entries.push((key, entry.payload.to_vec()));
                    }
                }
            }
            Scan::Closing(scan) => {
                let keys = std::iter::from_fn(|| scan.next().transpose()).take(limit).collect::<Result<Vec<_>>>()?;
                state.fetch(&keys)?;
                entries.extend(keys.into_iter().filter_map(|key| Some((key, state.get(key)?.payload.to_vec()))));
            }
        }
        Ok(entries)
    }
}
