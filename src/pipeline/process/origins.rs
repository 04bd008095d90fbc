//! Traces a chunk's rows back to where they came from, for messages, errors and the quarantine.

use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::error::{Halt, printable};
use crate::format::Originals;
use crate::format::write::json_of;
use crate::sink::RowId;
use crate::source::{Addressing, Split};

/// What the origins of a chunk's rows point into.
pub enum Origins<'a> {
    Records {
        originals: &'a Originals,
        split: &'a Split,
        addressing: Addressing,
    },
    /// The rows are results of a fold.
    Results(&'a RecordBatch),
}

impl Origins<'_> {
    /// Names a record's place for people, such as `a.csv, line 7`.
    pub fn place(&self, origin: u32) -> String {
        let Self::Records { originals, split, addressing } = self else { return "a result".to_owned() };
        let unit = match addressing {
            Addressing::Line => "line",
            Addressing::Offset => "offset",
        };
        format!("{}, {unit} {}", printable(&split.name), originals.lines([origin])[0])
    }

    pub fn halt(&self, origin: u32, codes: &[Arc<str>]) -> Halt {
        let (source, line) = match self {
            Self::Records { originals, split, .. } => (Some(split.name.clone()), Some(originals.lines([origin])[0])),
            Self::Results(_) => (None, None),
        };
        Halt { source, line, codes: codes.iter().map(ToString::to_string).collect() }
    }

    pub fn record(&self, origin: u32) -> String {
        match self {
            Self::Records { originals, .. } => originals.record(origin),
            Self::Results(results) => json_of(results, origin as usize),
        }
    }

    /// Gives the ids under which rows are sent. A record that has an offset may be sent ahead of its commit and again
    /// in another batch, so its id does not depend on the batch.
    pub fn ids(&self, origins: &[u32], stream: u64, batch: u64, chunk: u64) -> Vec<RowId> {
        let Self::Records { originals, split, addressing } = self else {
            let id = |&origin: &u32| RowId {
                id: format!("{stream:016x}-{batch}-{}", chunk + u64::from(origin)),
                origin: None,
            };
            return origins.iter().map(id).collect();
        };
        let id = |(origin, line): (&u32, u64)| RowId {
            id: match addressing {
                Addressing::Offset => format!("{stream:016x}-{}/{line}", split.name),
                Addressing::Line => format!("{stream:016x}-{batch}-{chunk}-{origin}"),
            },
            origin: Some((split.name.clone(), line)),
        };
        origins.iter().zip(originals.lines(origins.iter().copied())).map(id).collect()
    }
}
