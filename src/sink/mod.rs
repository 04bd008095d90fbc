//! Where rows go. Each worker thread has its own writer for each sink.

mod client;
mod console;
mod http;
mod kafka;
mod message;
pub mod outbox;
pub mod quarantine;

use arrow::array::RecordBatch;

pub use self::client::{Answer, MessageClient, RetryPolicy, deliver};
pub use self::console::{Preview, print, render};
pub use self::http::Http;
pub use self::kafka::Kafka;
pub use self::message::Message;
use self::outbox::Outbox;
use crate::definition::ConsoleSink;
use crate::error::Result;
use crate::table::{TableWriter, Written};

pub enum Writer<'a> {
    Files(Box<TableWriter>),
    Preview(Preview),
    Outbox(Box<Outbox>),
    /// These two take rows at once, ahead of the commit.
    Live(&'a dyn MessageClient, &'a RetryPolicy<'a>),
    LiveConsole(&'a ConsoleSink, u64),
}

/// What the writers of one sink have made of a batch.
#[derive(Default)]
pub struct Payload {
    pub files: Vec<Written>,
    pub preview: Preview,
    /// The files of messages, in the checkpoint.
    pub staged: Vec<String>,
}

impl Writer<'_> {
    pub fn takes_messages(&self) -> bool {
        matches!(self, Self::Outbox(_) | Self::Live(..))
    }

    /// `chunk` is the place of the rows in the batch.
    pub fn write(&mut self, rows: &RecordBatch, chunk: u64) -> Result<()> {
        match self {
            Self::Files(writer) => writer.write(rows),
            Self::Preview(preview) => preview.add(rows, chunk),
            Self::LiveConsole(..) if rows.num_rows() == 0 => Ok(()),
            Self::LiveConsole(console, batch) => print(console, *batch, rows, rows.num_rows()),
            Self::Outbox(_) | Self::Live(..) => unreachable!("these take messages"),
        }
    }

    /// Gives back the messages that the sink has refused.
    pub fn post(&mut self, messages: Vec<Message>, chunk: u64) -> Result<Vec<Message>> {
        match self {
            Self::Outbox(outbox) => outbox.add(&messages, chunk).map(|()| Vec::new()),
            Self::Live(client, patience) => deliver(*client, &messages, patience),
            _ => unreachable!("only these take messages"),
        }
    }

    pub fn held(&self) -> usize {
        if let Self::Files(writer) = self { writer.held() } else { 0 }
    }

    pub fn finish(self) -> Result<Payload> {
        Ok(match self {
            Self::Files(writer) => Payload { files: vec![writer.finish()?], ..Payload::default() },
            Self::Preview(preview) => Payload { preview, ..Payload::default() },
            Self::Outbox(outbox) => Payload { staged: Vec::from_iter(outbox.finish()?), ..Payload::default() },
            Self::Live(..) | Self::LiveConsole(..) => Payload::default(),
        })
    }
}

impl Payload {
    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.preview.merge(other.preview);
        self.staged.extend(other.staged);
    }
}
