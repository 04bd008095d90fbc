//! Loads the whole source again, as one batch that starts the ledger and the state over and overwrites the tables.

use crate::error::Result;
use crate::pipeline::{BatchResult, Loader, Stream};
use crate::run::RunContext;
use crate::source::{Health, Loaded, cannot_rebuild};

pub async fn run(Stream { source, loader }: &mut Stream, run: RunContext<'_>) -> Result<BatchResult> {
    require_replaceable_sinks(loader).await?;
    let loaded = Loaded {
        progress: loader.checkpoint.progress().cloned().unwrap_or_default(),
        ledger: loader.checkpoint.ledger().clone(),
    };
    loader.checkpoint.start_over();
    loader.sinks.tables_and_quarantine_mut().for_each(|sink| sink.is_rebuilt = true);
    loader.plan_known_columns()?;
    let mut input = source.all(&loaded, loader.source_context(run, &Health::default())).await?;
    loader.load(&mut *input, run).await
}

async fn require_replaceable_sinks(loader: &Loader) -> Result<()> {
    if let Some((position, sink)) = loader.definition.sinks.iter().enumerate().find(|(_, sink)| sink.only_appends()) {
        return Err(cannot_rebuild("this sink would get every row a second time; take it out for the rebuild")
            .at(sink.field(position)));
    }
    if let Some((table, other)) = loader.neighbours().await?.first() {
        return Err(cannot_rebuild(format!(
            "it would remove the rows that the stream {:?} loads into {table}",
            other.name
        )));
    }
    if loader.definition.shard().is_some() {
        return Err(cannot_rebuild("it would remove the rows of the other shards"));
    }
    Ok(())
}
