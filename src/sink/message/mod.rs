//! The sinks that take rows as messages: Kafka, HTTP, and those of an embedding program. A batch's
//! messages wait in the checkpoint until it is committed, unless the sink is live.

mod client;
mod http;
mod kafka;
mod outbox;
mod publish;
mod row;
mod transaction;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use xxhash_rust::xxh3::xxh3_64;

pub use self::client::{Answer, MessageClient, RetryPolicy};
use self::client::{GroupId, deliver};
pub use self::http::Http;
pub use self::kafka::Kafka;
use self::outbox::Outbox;
pub use self::publish::publish;
pub use self::row::{Message, RowId};
pub use self::transaction::TransactionalKafka;
use super::Effects;
use super::{BadRow, Sink, SinkOutput, SinkPlan, SinkWriter, WriterContext};
use crate::definition::{self, Definition};
use crate::error::Result;
use crate::record::{CommitRecord, StagedMessages, WriteMode};
use crate::schema::find_column;
use crate::storage::Folder;

pub struct MessageSink {
    client: Arc<dyn MessageClient>,
    definition: definition::Sink,
    /// The sink's place in the stream's definition.
    position: usize,
    checkpoint: Folder,
    key: Option<String>,
    /// Rows are sent as they come, ahead of their commit.
    is_live: bool,
}

impl MessageSink {
    pub fn new(client: Arc<dyn MessageClient>, stream: &Definition, position: usize, checkpoint: &Folder) -> Self {
        Self {
            client,
            definition: stream.sinks[position].clone(),
            position,
            checkpoint: checkpoint.clone(),
            key: None,
            is_live: false,
        }
    }

    pub fn keyed_by(self, key: Option<String>) -> Self {
        Self { key, ..self }
    }

    pub fn live(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }

    fn field(&self) -> String {
        self.definition.field(self.position)
    }
}

/// The stored hash by which staged messages find their sink after an edit. An HTTP sink's description leaves out the
/// URL's path, which may be secret, so the whole URL is hashed.
fn target_of(sink: &definition::Sink) -> u64 {
    let address = if let definition::Sink::Http(http) = sink { http.url.clone() } else { sink.description() };
    xxh3_64(address.as_bytes())
}

impl Sink for MessageSink {
    fn plan(&self, rows: &SchemaRef, _: Effects) -> Result<SinkPlan> {
        let key = self.key.as_ref().map(|name| find_column(rows.fields(), name));
        Ok(SinkPlan { key: key.transpose().map_err(|error| error.at("key"))?, ..SinkPlan::default() })
    }

    fn writer<'a>(&'a self, plan: &'a SinkPlan, context: WriterContext<'a>) -> Result<Box<dyn SinkWriter + 'a>> {
        let outbox = if self.is_live { None } else { Some(Outbox::new(&self.checkpoint, context.batch)?) };
        Ok(Box::new(MessageWriter { sink: self, key: plan.key, retry: context.retry, outbox, staged: Vec::new() }))
    }

    /// The record names the sink even if it has no messages, so that it is not taken for another after an edit.
    fn prepare(
        &mut self,
        _: &SchemaRef,
        _: &SinkPlan,
        output: &mut SinkOutput,
        _: &WriteMode,
        record: &mut CommitRecord,
    ) -> Result<()> {
        record.dispatches.push(StagedMessages {
            kind: self.definition.kind().to_owned(),
            condition: self.definition.condition().map(String::from),
            target: target_of(&self.definition),
            files: std::mem::take(&mut output.staged),
        });
        Ok(())
    }

    fn as_messages(&self) -> Option<&MessageSink> {
        Some(self)
    }
}

struct MessageWriter<'a> {
    sink: &'a MessageSink,
    key: Option<usize>,
    retry: &'a RetryPolicy<'a>,
    /// A live sink has none.
    outbox: Option<Outbox>,
    staged: Vec<Message>,
}

impl MessageWriter<'_> {
    fn post(&mut self, messages: &[Message], chunk: u64) -> Result<Vec<Message>> {
        match &mut self.outbox {
            Some(outbox) => outbox.add(messages, chunk).map(|()| Vec::new()),
            None => deliver(&*self.sink.client, messages, self.retry),
        }
    }
}

impl SinkWriter for MessageWriter<'_> {
    fn stage(&mut self, rows: &RecordBatch, ids: &dyn Fn() -> Vec<RowId>) -> Result<Vec<BadRow>> {
        self.staged = Message::all_of(rows, self.key, ids())?;
        let Some(limit) = self.sink.client.max_size() else { return Ok(Vec::new()) };
        let too_large = self.staged.iter().map(Message::size).enumerate().filter(|(_, size)| *size > limit);
        let detail = |size| {
            format!(
                "its message of {size} bytes is too large for {}, which takes {limit}; see `message.max.bytes`",
                self.sink.field()
            )
        };
        Ok(too_large.map(|(row, size)| BadRow { row, column: None, detail: detail(size) }).collect())
    }

    fn write(&mut self, _: &RecordBatch, chunk: u64) -> Result<Vec<Message>> {
        let messages = std::mem::take(&mut self.staged);
        self.post(&messages, chunk)
    }

    fn delete(&mut self, rows: &RecordBatch, ids: Vec<RowId>, chunk: u64) -> Result<()> {
        let deletions: Vec<Message> =
            Message::all_of(rows, self.key, ids)?.into_iter().map(Message::into_deletion).collect();
        self.post(&deletions, chunk).map(drop)
    }

    fn finish(self: Box<Self>) -> Result<SinkOutput> {
        let name = self.outbox.map(Outbox::finish).transpose()?.flatten();
        Ok(SinkOutput { staged: Vec::from_iter(name), ..SinkOutput::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sinks_stored_target_is_the_hash_of_its_address() {
        let cases = [
            ("{http: {url: 'https://host/rows?key=1'}}", "https://host/rows?key=1"),
            ("{kafka: {bootstrap_servers: 'a:1, b:2', topic: t}}", "kafka://a:1,b:2/t"),
            ("{custom: {name: mine}}", "mine"),
        ];
        for (yaml, address) in cases {
            assert_eq!(target_of(&definition::from_yaml(yaml).unwrap()), xxh3_64(address.as_bytes()));
        }
    }
}
