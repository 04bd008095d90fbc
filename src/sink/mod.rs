//! Where rows go. Each worker thread has its own writer for each sink.

mod console;
pub mod quarantine;

use arrow::array::RecordBatch;

pub use self::console::{Preview, render};
use crate::error::Result;
use crate::table::{TableWriter, Written};

pub enum Writer {
    Table(Box<TableWriter>),
    Preview(Preview),
}

/// What the writers of one sink have made of a batch.
#[derive(Default)]
pub struct Payload {
    pub files: Vec<Written>,
    pub preview: Preview,
}

impl Writer {
    /// `chunk` is the place of the rows in the batch.
    pub fn write(&mut self, rows: &RecordBatch, chunk: u64) -> Result<()> {
        match self {
            Self::Table(writer) => writer.write(rows),
            Self::Preview(preview) => preview.add(rows, chunk),
        }
    }

    pub fn held(&self) -> usize {
        if let Self::Table(writer) = self { writer.held() } else { 0 }
    }

    pub fn finish(self) -> Result<Payload> {
        Ok(match self {
            Self::Table(writer) => Payload { files: vec![writer.finish()?], ..Payload::default() },
            Self::Preview(preview) => Payload { preview, ..Payload::default() },
        })
    }
}

impl Payload {
    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.preview.merge(other.preview);
    }
}
