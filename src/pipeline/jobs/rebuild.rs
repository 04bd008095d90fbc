//! Loads the whole source again, as one batch that starts the ledger and the state over and overwrites the tables.

use crate::error::{Error, Result};
use crate::pipeline::{BatchResult, Loader, Stream};
use crate::run::RunContext;
use crate::source::{Health, Loaded, cannot_rebuild};

/// With `keeps_all_rows`, the rebuild is refused unless the source still has every row that the tables hold.
pub async fn run(stream: &mut Stream, keeps_all_rows: bool, run: RunContext<'_>) -> Result<BatchResult> {
    require_replaceable_sinks(&stream.loader).await?;
    if keeps_all_rows {
        require_only_own_rows(&stream.loader).await?;
    }
    load_all(stream, keeps_all_rows, run).await
}

pub async fn load_all(
    Stream { source, loader }: &mut Stream,
    keeps_all_rows: bool,
    run: RunContext<'_>,
) -> Result<BatchResult> {
    let loaded = Loaded {
        keeps_all_rows,
        progress: loader.checkpoint.progress().cloned().unwrap_or_default(),
        ledger: loader.checkpoint.ledger().clone(),
    };
    loader.start_over()?;
    let health = Health::default();
    let listing = run.control.abandon.run_until_cancelled(source.all(&loaded, loader.source_context(run, &health)));
    let mut input = listing.await.ok_or_else(Error::abandoned)??;
    loader.load(&mut *input, run).await
}

impl Loader {
    /// Forgets all that was loaded, in memory only, so that the next batch replaces it.
    fn start_over(&mut self) -> Result<()> {
        self.checkpoint.start_over();
        self.sinks.tables_and_quarantine_mut().for_each(|sink| sink.is_rebuilt = true);
        self.plan_known_columns()
    }
}

pub async fn require_only_own_rows(loader: &Loader) -> Result<()> {
    let recorded = loader.checkpoint.progress().map_or(&[][..], |progress| &progress.tables);
    for table in loader.sinks.tables().filter_map(|sink| sink.table.as_ref()) {
        let added = recorded.iter().find(|known| known.id == table.id()).map_or(0, |known| known.rows_added);
        let audit = table.audit("_file", &Default::default()).await?;
        if audit.rows as i64 > added as i64 - table.rows_removed() || audit.unknown.count > 0 {
            let table = &table.folder.location;
            return Err(cannot_rebuild(format!("it would remove the rows that other programs have put in {table}")));
        }
    }
    Ok(())
}

pub async fn require_replaceable_sinks(loader: &Loader) -> Result<()> {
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
