//! A chunk's records as they arrived, for the quarantine and for messages that say where a record came from.

use super::{Envelope, Records, as_text, columnar, csv, write};

/// What a chunk's origins point into.
pub enum Originals {
    Csv(csv::Text),
    Records(Records),
    Columnar(columnar::Chunk),
}

impl Originals {
    pub fn record(&self, origin: u32) -> String {
        match self {
            Self::Csv(text) => text.record(origin).to_owned(),
            Self::Records(records) => as_text(records.bytes_of(origin)).into_owned(),
            Self::Columnar(chunk) => write::json_of(&chunk.rows, origin as usize),
        }
    }

    /// The first line, the row or the offset of each of these records, which must ascend.
    pub fn lines(&self, origins: impl IntoIterator<Item = u32>) -> Vec<u64> {
        match self {
            Self::Csv(text) => text.lines(origins),
            Self::Records(records) => origins.into_iter().map(|origin| records.line_of(origin)).collect(),
            Self::Columnar(chunk) => origins.into_iter().map(|origin| chunk.first_row + u64::from(origin)).collect(),
        }
    }

    /// By origin. Empty unless the records are messages.
    pub fn envelopes(&self) -> &[Envelope] {
        if let Self::Records(records) = self { &records.envelopes } else { &[] }
    }

    /// By origin. Empty unless the records come from the quarantine.
    pub fn positions(&self) -> &[u64] {
        if let Self::Records(records) = self { &records.positions } else { &[] }
    }

    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Csv(text) => text.part.layout.header.as_deref(),
            Self::Records(records) => records.header.as_ref()?.as_deref(),
            Self::Columnar(_) => None,
        }
    }

    pub fn separator(&self) -> Option<&str> {
        if let Self::Csv(text) = self { Some(&text.part.layout.dialect.sep) } else { None }
    }

    /// The name within a zip.
    pub fn member(&self) -> Option<&str> {
        match self {
            Self::Csv(text) => text.part.member_name.as_deref(),
            Self::Records(records) => records.member.as_deref(),
            Self::Columnar(_) => None,
        }
    }
}
