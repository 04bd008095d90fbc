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
    Entries(Entries),
    Closing(ExpiryScan),
}

/// Goes through a state's entries in the order of their keys, as they were when it began.
pub struct Entries {
    scan: EntryScan,
    /// The runs before this position are committed, and so may hold entries that `watermark` has closed.
    committed: usize,
    watermark: Option<i64>,
}

impl Entries {
    /// Returns the next key, and its payload.
    pub fn next(&mut self) -> Result<Option<(Key, &[u8])>> {
        while let Some((key, value, run)) = self.scan.next()? {
            if run >= self.committed || Entry::decode(value).is_open(self.watermark) {
                return Ok(Some((key, Entry::decode(self.scan.value(run)).payload)));
            }
        }
        Ok(None)
    }
}

impl State {
    pub fn entries(&mut self) -> Result<Entries> {
        self.flush()?;
        let scan = EntryScan::new(self.committed.iter().chain(&self.pending));
        Ok(Entries { scan, committed: self.committed.len(), watermark: self.watermark })
    }

    pub fn select(&mut self, selection: Selection) -> Result<Selected> {
        self.flush()?;
        Ok(Selected(match selection {
            Selection::Changed => {
                Scan::Entries(Entries { scan: EntryScan::new(&self.pending), committed: 0, watermark: None })
            }
            Selection::All => Scan::Entries(self.entries()?),
            Selection::ClosedBy(watermark) => Scan::Closing(ExpiryScan::new(self.runs(), watermark)),
        }))
    }
}

impl Selected {
    /// Returns up to `limit` more keys with their payloads, and none at the end.
    pub fn next(&mut self, state: &mut State, limit: usize) -> Result<Vec<(Key, Vec<u8>)>> {
        let mut entries = Vec::new();
        match &mut self.0 {
            Scan::Entries(scan) => {
                while entries.len() < limit
                    && let Some((key, payload)) = scan.next()?
                {
                    entries.push((key, payload.to_vec()));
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
