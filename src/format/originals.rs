//! A chunk's records as they arrived, for the quarantine and for messages that say where a record came from.

use super::{Envelope, Records, as_text, avro, columnar, csv, write};

/// The records of a chunk. An origin, as in `Decoded::origins`, is an index into them.
pub enum Originals {
    Csv(csv::Text),
    Records(Records),
    Columnar(columnar::Chunk),
    Avro(avro::Messages),
}

impl Originals {
    pub fn record(&self, origin: u32) -> String {
        match self {
            Self::Csv(text) => text.record(origin).to_owned(),
            Self::Records(records) => as_text(records.body_of(origin)).into_owned(),
            Self::Avro(messages) => messages.text_of(origin),
            Self::Columnar(chunk) => write::json_of(&chunk.rows, origin as usize),
        }
    }

    /// The exact bytes of a record, unless it is a row of a file that is not text.
    pub fn bytes(&self, origin: u32) -> Option<&[u8]> {
        self.records().map(|records| records.bytes_of(origin))
    }

    pub(super) fn records(&self) -> Option<&Records> {
        match self {
            Self::Records(records) | Self::Avro(avro::Messages { records, .. }) => Some(records),
            Self::Csv(_) | Self::Columnar(_) => None,
        }
    }

    /// Returns where each of these records is in its source: its first line, its row number or its Kafka offset.
    /// `origins` must ascend.
    pub fn lines(&self, origins: impl IntoIterator<Item = u32>) -> Vec<u64> {
        match self {
            Self::Csv(text) => text.lines(origins),
            Self::Records(records) | Self::Avro(avro::Messages { records, .. }) => {
                origins.into_iter().map(|origin| records.line_of(origin)).collect()
            }
            Self::Columnar(chunk) => origins.into_iter().map(|origin| chunk.first_row + u64::from(origin)).collect(),
        }
    }

    /// The envelope of each record, indexed by origin. It is empty unless the records are messages.
    pub fn envelopes(&self) -> &[Envelope] {
        self.records().map_or(&[], |records| &records.envelopes)
    }

    /// Each record's position in the batch that first read it, indexed by origin. It is empty unless the records come
    /// from the quarantine.
    pub fn positions(&self) -> &[u64] {
        self.records().map_or(&[], |records| &records.positions)
    }

    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Csv(text) => text.part.layout.header.as_deref(),
            Self::Records(records) => records.header.as_ref()?.as_deref(),
            Self::Columnar(_) | Self::Avro(_) => None,
        }
    }

    pub fn separator(&self) -> Option<&str> {
        if let Self::Csv(text) = self { Some(&text.part.layout.dialect.sep) } else { None }
    }

    /// The name of the archive's member that the records came from, if any.
    pub fn member(&self) -> Option<&str> {
        match self {
            Self::Csv(text) => text.part.member_name.as_deref(),
            Self::Records(records) => records.member.as_deref(),
            Self::Columnar(_) | Self::Avro(_) => None,
        }
    }
}
