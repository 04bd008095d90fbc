//! The sinks of one stream, and its quarantine.

use std::collections::HashMap;
use std::sync::Arc;

use super::console::Console;
use super::files::FileSink;
use super::message::{self, Http, Kafka, MessageSink, TransactionalKafka};
use super::paths::open_folder;
use super::{MessageClient, Refusal, Sink, StreamPaths, TableSink, delta, files};
use crate::checkpoint::Checkpoint;
use crate::definition::{self, Definition};
use crate::error::{Error, Result, excerpt};
use crate::record::CommitRecord;
use crate::resources::Resources;
use crate::run::RunContext;
use crate::storage::{Folder, Storage};

/// The sinks that a program which embeds the stream supplies, by name.
pub type CustomSinks = HashMap<String, Arc<dyn MessageClient>>;

pub struct Sinks {
    /// These are in the order of the definition.
    pub defined: Vec<Box<dyn Sink>>,
    pub quarantine: TableSink,
    storage: Arc<Storage>,
    checkpoint: Folder,
}

/// What a sink is built from.
struct SinkSetup<'a> {
    definition: &'a Definition,
    storage: &'a Storage,
    paths: &'a StreamPaths,
    custom: &'a CustomSinks,
}

fn build(position: usize, setup: &SinkSetup) -> Result<Box<dyn Sink>> {
    use definition::Sink as Kind;

    let SinkSetup { definition, storage, paths, custom } = *setup;
    let folder = |path: &str, profile: &Option<String>| open_folder(definition, storage, path, profile.as_deref());
    let messages = |client: Arc<dyn MessageClient>| MessageSink::new(client, definition, position, &paths.checkpoint);
    Ok(match &definition.sinks[position] {
        Kind::Delta(options) => {
            Box::new(TableSink::new(folder(&options.path, &options.storage)?, options, definition)?)
        }
        Kind::Files(options) => {
            Box::new(FileSink::new(folder(&options.path, &options.storage)?, options, definition, position, paths))
        }
        Kind::Console(options) => Box::new(Console { options: options.clone(), is_live: definition.is_live() }),
        Kind::Kafka(options) if options.is_exactly_once() => {
            Box::new(messages(Arc::new(TransactionalKafka::new(options)?)).keyed_by(options.key.clone()))
        }
        Kind::Kafka(options) => {
            Box::new(messages(Arc::new(Kafka::new(options)?)).keyed_by(options.key.clone()).live(definition.is_live()))
        }
        Kind::Http(options) => Box::new(messages(Arc::new(Http::new(options)?))),
        Kind::Custom(options) => Box::new(messages(custom_client(&options.name, custom)?)),
    })
}

fn custom_client(name: &str, custom: &CustomSinks) -> Result<Arc<dyn MessageClient>> {
    let missing = || {
        Error::invalid(format!("a program that embeds the stream must supply `{}`, with `Stream::sink`", excerpt(name)))
    };
    custom.get(name).cloned().ok_or_else(missing)
}

impl Sinks {
    /// Builds the sinks. It opens no table.
    pub fn new(
        definition: &Definition,
        storage: &Arc<Storage>,
        paths: &StreamPaths,
        custom: &CustomSinks,
    ) -> Result<Self> {
        let setup = SinkSetup { definition, storage, paths, custom };
        let built = definition
            .sinks
            .iter()
            .enumerate()
            .map(|(position, sink)| build(position, &setup).map_err(|error| error.at(sink.field(position))));
        Ok(Self {
            defined: built.collect::<Result<_>>()?,
            quarantine: TableSink::quarantine(paths.quarantine.clone(), definition),
            storage: Arc::clone(storage),
            checkpoint: paths.checkpoint.clone(),
        })
    }

    /// The Delta sinks, without the quarantine.
    pub fn tables(&self) -> impl Iterator<Item = &TableSink> {
        self.defined.iter().filter_map(|sink| sink.as_table())
    }

    pub fn tables_and_quarantine(&self) -> impl Iterator<Item = &TableSink> {
        self.tables().chain([&self.quarantine])
    }

    pub fn tables_and_quarantine_mut(&mut self) -> impl Iterator<Item = &mut TableSink> {
        self.defined.iter_mut().filter_map(|sink| sink.as_table_mut()).chain([&mut self.quarantine])
    }

    /// Whether any sink has to be told of each row that is gone.
    pub fn need_deletions(&self) -> bool {
        self.defined.iter().any(|sink| sink.as_messages().is_some())
    }

    /// Lands a record in its tables and folders. This follows the record and not the definition, which may have dropped
    /// a sink since. `is_recovering` says that the record may be old, or another process's. Gives the rows that a
    /// table has refused.
    pub async fn publish_files(
        &mut self,
        record: &CommitRecord,
        is_recovering: bool,
        resources: &Resources,
    ) -> Result<Vec<Refusal>> {
        let storage = Arc::clone(&self.storage);
        let checkpoint = self.checkpoint.clone();
        let open = self.tables_and_quarantine_mut().filter_map(|sink| sink.table.as_mut()).collect();
        let refused = delta::publish(record, open, &storage, &checkpoint, is_recovering, resources).await?;
        files::publish(record, &storage).await.map(|()| refused)
    }

    /// Sends a record's staged messages, and gives those that a sink has refused.
    pub async fn publish_messages(
        &self,
        record: &CommitRecord,
        checkpoint: &Checkpoint,
        is_recovering: bool,
        run: RunContext<'_>,
    ) -> Result<Vec<Refusal>> {
        let sinks: Vec<&MessageSink> = self.defined.iter().filter_map(|sink| sink.as_messages()).collect();
        message::publish(record, &sinks, checkpoint, is_recovering, run).await
    }
}
