//! The library's public API, which runs one stream inside another program. It exposes no type of a dependency.

use std::path::Path;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::definition::{Definition, from_yaml};
use crate::pipeline::{self, Context};
use crate::record;
use crate::run::{Control, TotalsCounter};
use crate::settings::Settings;
use crate::sink::{Answer, Message, MessageClient};

/// A stream to run in this process.
///
/// ```no_run
/// # fn main() -> Result<(), alluvium::Error> {
/// let totals = alluvium::Stream::from_file("orders.yaml")?.run()?;
/// println!("{} rows written", totals.rows_written);
/// # Ok(())
/// # }
/// ```
pub struct Stream {
    definition: Definition,
    context: Context,
    control: Control,
}

/// Takes the rows of a definition's `custom` sink, at least once.
pub trait Sink: Send + Sync + 'static {
    /// Receives committed rows in order, about a megabyte at a time. Return `Ok` only once they are safely stored.
    /// After an error, the stream pauses and then gives the same rows again. After a crash, it gives the rows of its
    /// last batch again.
    fn write(&self, rows: &[Row<'_>]) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;
}

/// One row for a [`Sink`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The row's id, which is the same whenever this row is given again.
    pub id: &'a str,
    /// A JSON object with a member for each column. In `update` mode, `"_deleted": true` says that the row is gone.
    pub json: &'a str,
}

/// Where the records of one run went. `rows_read` is the sum of the five counts after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_duplicate: u64,
    pub rows_filtered: u64,
    pub rows_quarantined: u64,
    pub rows_aggregated: u64,
    pub files_failed: u64,
    /// How many results of an `aggregate` or `keep: latest` step went to the quarantine.
    pub results_quarantined: u64,
    /// How many results of an `aggregate` or `keep: latest` step were dropped by a later step.
    pub results_filtered: u64,
    /// Rows that count as written, and that a sink then refused. They are in the quarantine.
    pub rows_refused: u64,
}

/// Ends a running [`Stream`] from another thread.
#[derive(Clone, Debug)]
pub struct Stopper(CancellationToken);

/// Why a stream cannot run, or has stopped. Its text names the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl Stream {
    /// Reads a definition as `alluvium run` does. Settings come from the `ALLUVIUM_*` variables.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Definition::load(path.as_ref()).map_err(Error::new)?)
    }

    /// Reads a definition from text. Relative paths start at the working directory, and `${VAR}` is not expanded.
    pub fn from_yaml(text: &str) -> Result<Self, Error> {
        let mut definition: Definition = from_yaml(text).map_err(Error::new)?;
        definition.anchor(&std::env::current_dir().map_err(Error::new)?);
        definition.validate().map_err(Error::new)?;
        Self::new(definition)
    }

    fn new(definition: Definition) -> Result<Self, Error> {
        Ok(Self {
            definition,
            context: Context::new(&Settings::load(None).map_err(Error::new)?),
            control: Control::default(),
        })
    }

    /// Supplies the sink that the definition names as `custom: {name: …}`.
    #[must_use]
    pub fn sink(mut self, name: &str, sink: impl Sink) -> Self {
        self.context.custom_sinks.insert(name.to_owned(), Arc::new(Custom(sink)));
        self
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.control.stop.clone())
    }

    /// Blocks until the trigger ends the stream, or it is stopped or fails. It logs through `tracing`.
    pub fn run(mut self) -> Result<Totals, Error> {
        // The stream gets its own thread, since the caller's may have a small stack or belong to another runtime.
        let runner = std::thread::Builder::new().stack_size(crate::resources::STACK_BYTES).spawn(move || {
            let runtime = crate::resources::runtime().map_err(Error::new)?;
            let resolving = crate::metastore::resolve_paths(&mut self.definition, &self.context.storage, None);
            runtime.block_on(resolving).map_err(Error::new)?;
            let counter = TotalsCounter::default();
            runtime
                .block_on(pipeline::run(&self.definition, &self.context, &self.control, &counter))
                .map_err(Error::new)?;
            Ok(counter.into_totals())
        });
        let totals = runner.map_err(Error::new)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let record::Counts {
            rows_read,
            rows_written,
            rows_duplicate,
            rows_filtered,
            rows_quarantined,
            rows_aggregated,
        } = totals.counts;
        let record::Totals { files_failed, results_quarantined, results_filtered, rows_refused, .. } = totals;
        Ok(Totals {
            rows_read,
            rows_written,
            rows_duplicate,
            rows_filtered,
            rows_quarantined,
            rows_aggregated,
            files_failed,
            results_quarantined,
            results_filtered,
            rows_refused,
        })
    }
}

impl Stopper {
    /// Asks the stream to stop once it has finished the batch in flight.
    pub fn stop(&self) {
        self.0.cancel();
    }
}

/// Adapts the embedding program's `Sink` to the interface that the Kafka and HTTP sinks also have.
struct Custom<S>(S);

impl<S: Sink> MessageClient for Custom<S> {
    fn send(&self, messages: &[&Message], _: &CancellationToken) -> crate::error::Result<Answer> {
        let rows: Vec<Row> = messages.iter().map(|message| Row { id: &message.id, json: &message.value }).collect();
        Ok(self
            .0
            .write(&rows)
            .map_or_else(|cause| Answer::Later(crate::error::Error::transient(cause), None), |()| Answer::Taken))
    }
}
