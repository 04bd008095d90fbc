//! Takes over from a Spark job, with a first batch that says that what Spark committed is loaded.

use crate::definition::List;
use crate::error::{Error, Result};
use crate::pipeline::{BatchResult, Loader, Stream};
use crate::run::RunContext;
use crate::source::{Health, folder_columns};
use crate::spark::{self, LoggedFile, Query, SINK_LOG};
use crate::storage::{Folder, Location, Storage};
use crate::table::describe_spark_files;

pub async fn run(
    Stream { source, loader }: &mut Stream,
    path: &str,
    storage: &Storage,
    run: RunContext<'_>,
) -> Result<BatchResult> {
    let query = Query::open(storage.folder(Location::parse(path)?, loader.definition.storage.as_deref())?).await?;
    if loader.checkpoint.progress().is_some_and(|progress| progress.has_begun()) {
        let checkpoint = &loader.paths.checkpoint.location;
        return Err(Error::conflict(format!("the stream has begun, in {checkpoint}; only a new one can take over")));
    }
    if loader.definition.files().is_some_and(|files| files.snapshot) || loader.definition.replaces_files() {
        return Err(Error::invalid("Spark's rows cannot be found by file, to be replaced").at("source.files"));
    }
    let batch = last_batch_of(&query, loader).await?;
    let batch = batch.ok_or_else(|| Error::conflict("the Spark job has committed nothing; just run the stream"))?;
    let mut input = source.adopt(query.progress(batch).await?, loader.source_context(run, &Health::default())).await?;
    adopt_parquet_output(loader, batch).await?;
    let result = loader.load(&mut *input, run).await?;
    if query.has_state || loader.definition.keeps_state() {
        tracing::warn!(
            "Spark's state and watermark are not carried over: keys start from the rows of the table, and open windows \
             start empty. `rebuild` makes them whole, if the input is still there"
        );
    }
    Ok(result)
}

/// Spark writes its sink before its commit log, so a sink may prove one batch more than the checkpoint does.
async fn last_batch_of(query: &Query, loader: &Loader) -> Result<Option<u64>> {
    let mut last = query.last_commit;
    let next = last.map_or(0, |batch| batch + 1);
    for table in loader.sinks.tables().filter_map(|sink| sink.table.as_ref()) {
        last = last.max(table.transaction_of(&query.id).await?);
    }
    for folder in &loader.paths.sinks {
        last = last.max(spark::batches_in(folder, SINK_LOG).await?.into_keys().next_back());
    }
    if last > Some(next) {
        return Err(Error::conflict("the sink has later batches than this checkpoint; stop the job, and give its own"));
    }
    Ok(last)
}

/// If Spark wrote plain Parquet into the first table's folder, those files become the table's first.
async fn adopt_parquet_output(loader: &mut Loader, batch: u64) -> Result<()> {
    let Some(position) = loader.sinks.defined.iter().position(|sink| sink.as_table().is_some()) else { return Ok(()) };
    let sink = loader.sinks.defined[position].as_table_mut().expect("it was just found");
    let folder = sink.folder.clone();
    if sink.table.as_ref().is_some_and(|table| table.rows_of_others > 0) || folder.is_empty(SINK_LOG).await? {
        return Ok(());
    }
    let logged = spark::logged_files(&folder, SINK_LOG, batch).await?;
    let paths: Vec<String> = logged.iter().map(|file| path_below(&folder, file)).collect();
    if let Some(first) = paths.first()
        && sink.options.partition_by.is_empty()
    {
        sink.options.partition_by = List(folder_columns(first).into_iter().map(|column| column.name).collect());
        loader.plan_known_columns()?;
    }
    let planned = loader.processor.plan().and_then(|plan| plan.sinks[position].plan.table.as_ref());
    let (fit, _) =
        planned.ok_or_else(|| Error::invalid("declare the job's schema, to make a table of its files").at("schema"))?;
    let adopted = describe_spark_files(&folder, paths, &fit.layout).await?;
    loader.sinks.defined[position].as_table_mut().expect("it was just found").adopted = adopted;
    Ok(())
}

/// The folder may have moved since Spark logged a file, so the file is known by its partition's folders and its name.
fn path_below(folder: &Folder, file: &LoggedFile) -> String {
    let own_name = folder.location.split_last().map(|(_, name)| name);
    let location = file.location();
    let parts: Vec<&str> = location.split('/').collect();
    let is_partition = |part: &&&str| part.contains('=') && own_name.as_deref() != Some(**part);
    let partitions = parts.iter().rev().skip(1).take_while(is_partition).count();
    parts[parts.len() - 1 - partitions..].join("/")
}
