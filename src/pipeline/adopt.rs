//! Takes over from a Spark job, with a first batch that says that what Spark committed is loaded.

use std::collections::HashMap;
use std::path::Path;

use tokio::task::block_in_place;

use super::commit::Intake;
use super::control::RunContext;
use super::feed::Feed;
use super::process::{Job, Processed};
use super::scan::{Fate, Fates};
use super::{Outcome, Stream};
use crate::definition::List;
use crate::error::{Error, Result, printable};
use crate::record::{DataFile, FileVersion};
use crate::source::Source;
use crate::source::files::{SourceFolder, folder_columns};
use crate::spark::{self, LoggedFile, Progress, Query, SINK_LOG};
use crate::storage::Location;
use crate::table::describe_spark_files;

impl Stream {
    pub(super) async fn adopt(&mut self, path: &str, owner: RunContext<'_>) -> Result<Outcome> {
        let query =
            Query::open(self.context.storage.folder(Location::parse(path)?, self.definition.storage.as_deref())?)
                .await?;
        if self.checkpoint.progress().is_some_and(|position| position.has_begun()) {
            let checkpoint = &self.places.checkpoint.location;
            return Err(Error::conflict(format!(
                "the stream has begun, in {checkpoint}; only a new one can take over"
            )));
        }
        if self.definition.is_snapshot() || self.definition.replaces_files() {
            return Err(Error::invalid("Spark's rows cannot be found by file, to be replaced").at("source.files"));
        }
        let batch = self.last_batch_of(&query).await?;
        let batch = batch.ok_or_else(|| Error::conflict("the Spark job has committed nothing; just run the stream"))?;
        let mut processed = Processed { is_adopted: true, ..Processed::default() };
        let mut files = Vec::new();
        let mut offsets = Default::default();
        match (query.progress(batch).await?, self.source.clone()) {
            (Progress::Files(logged), Source::Files(source)) => {
                files = versions_of(&logged, &source).await?;
                processed.fates = self.fates_as_loaded(&source, &files, owner)?;
            }
            (Progress::Kafka(next), Source::Kafka(topics)) => {
                if !next.keys().any(|topic| topics.options.topics.items().contains(&topic.as_str())) {
                    let theirs = printable(&Vec::from_iter(next.into_keys()).join(", "));
                    return Err(Error::conflict(format!("the Spark job reads other topics: {theirs}")));
                }
                offsets = next;
            }
            (Progress::Files(_), _) => return Err(Error::conflict("the Spark job reads files, and the stream Kafka")),
            (Progress::Kafka(_), _) => return Err(Error::conflict("the Spark job reads Kafka, and the stream files")),
        }
        let adopted = self.output_of_parquet_sink(batch).await?;
        if let Some(plan) = self.plan.clone().filter(|_| !adopted.is_empty()) {
            processed.payloads.resize_with(plan.outlets.len(), Default::default);
            processed.plan = Some(plan);
        }
        let intake = Intake { offsets, adopted, bytes: 0, ..self.intake(&files, &processed) };
        let outcome = self.conclude(intake, &mut processed, self.moment(), true, owner).await?;
        if query.has_state || super::plan::keeps_state(&self.definition) {
            tracing::warn!(
                "Spark's state and watermark are not carried over: keys start from the rows of the table, and open \
                 windows start empty. `rebuild` makes them whole, if the input is still there"
            );
        }
        Ok(outcome)
    }

    /// Spark writes its sink before its commit log, so the sink may prove one batch more.
    async fn last_batch_of(&self, query: &Query) -> Result<Option<u64>> {
        let mut last = query.last_commit;
        let next = last.map_or(0, |batch| batch + 1);
        for sink in self.places.sinks() {
            if let Some(table) = &sink.table {
                last = last.max(table.transaction_of(&query.id).await?);
            }
        }
        for folder in self.places.sinks().map(|sink| &sink.folder).chain(self.places.plain.values()) {
            last = last.max(spark::batches_in(folder, SINK_LOG).await?.into_keys().next_back());
        }
        if last > Some(next) {
            return Err(Error::conflict(
                "the sink has later batches than this checkpoint; stop the job, and give its own",
            ));
        }
        Ok(last)
    }

    /// They are read once, so that one that is later touched or grown is known for what it is.
    fn fates_as_loaded(&self, source: &SourceFolder, files: &[FileVersion], owner: RunContext) -> Result<Fates> {
        let job =
            Job { feed: Feed::Files(source, files), settled: Fates::new(), moment: self.moment(), sample: None, owner };
        let mut fates = block_in_place(|| self.skim(&job))?;
        let loaded = |file| {
            let consumed = match fates.remove(&file) {
                Some(Fate::Read { consumed, .. } | Fate::Skipped { consumed, .. }) => consumed,
                _ => None,
            };
            (file, Fate::read(consumed))
        };
        Ok((0..files.len()).map(loaded).collect())
    }

    /// If Spark wrote plain Parquet into the first sink's folder, those files become the table's first.
    async fn output_of_parquet_sink(&mut self, batch: u64) -> Result<Vec<DataFile>> {
        let mut tables =
            self.places.destinations.iter_mut().enumerate().filter_map(|(at, to)| Some((at, to.as_mut()?)));
        let Some((position, sink)) = tables.find(|(_, to)| !to.is_quarantine) else { return Ok(Vec::new()) };
        let folder = sink.folder.clone();
        if sink.table.as_ref().is_some_and(|table| table.rows_of_others > 0) || folder.is_empty(SINK_LOG).await? {
            return Ok(Vec::new());
        }
        let own_name = folder.location.split_last().map(|(_, name)| name);
        // The folder may have moved, so a file is known by its partition's folders and its name.
        let below = |file: &LoggedFile| {
            let location = file.location();
            let parts: Vec<&str> = location.split('/').collect();
            let is_partition = |part: &&&str| part.contains('=') && own_name.as_deref() != Some(**part);
            parts[parts.len() - 1 - parts.iter().rev().skip(1).take_while(is_partition).count()..].join("/")
        };
        let paths: Vec<String> = spark::logged_files(&folder, SINK_LOG, batch).await?.iter().map(below).collect();
        if let Some(first) = paths.first().filter(|_| sink.options.partition_by.is_empty()) {
            sink.options.partition_by = List(folder_columns(first).into_iter().map(|column| column.name).collect());
            self.plan_known_columns()?;
        }
        let layout = self.plan.as_ref().and_then(|plan| plan.outlets[position].layout.as_ref());
        let undeclared = || Error::invalid("declare the job's schema, to make a table of its files").at("schema");
        describe_spark_files(&folder, paths, layout.ok_or_else(undeclared)?).await
    }
}

/// One that is gone is kept too, so that `rebuild` knows.
async fn versions_of(logged: &[LoggedFile], source: &SourceFolder) -> Result<Vec<FileVersion>> {
    let listed = source.list(None, |_| true).await?.files.into_iter();
    let mut listed: HashMap<String, FileVersion> = listed.map(|file| (file.path.clone(), file)).collect();
    let locations: Vec<String> = logged.iter().map(LoggedFile::location).collect();
    let below = |root: &Path, location: &str| Some(Path::new(location).strip_prefix(root).ok()?.to_str()?.to_owned());
    let roots = locations.first().into_iter().flat_map(|first| Path::new(first).ancestors().skip(1));
    let mut roots = roots.filter(|root| locations.iter().all(|location| Path::new(location).starts_with(root)));
    let root = if source.options.moved {
        let found = |root: &Path| {
            locations.iter().filter_map(|at| below(root, at)).filter(|path| listed.contains_key(path)).count()
        };
        roots
            .map(|root| (found(root), root))
            .filter(|(found, _)| *found > 0)
            .max_by_key(|(found, _)| *found)
            .map(|(_, root)| root)
    } else {
        roots.find(|root| Location::parse(&root.to_string_lossy()).is_ok_and(|root| root == source.folder.location))
    };
    let root = root.ok_or_else(|| {
        Error::conflict(format!(
            "the Spark job reads another source: {} is not in {}. If its files have moved there, set `moved: true`",
            printable(locations.first().map_or("its first file", String::as_str)),
            source.folder.location
        ))
    })?;
    let mut files = Vec::new();
    let mut changed = Vec::new();
    for (file, path) in logged.iter().zip(&locations).filter_map(|(file, at)| Some((file, below(root, at)?))) {
        let read_at = file.timestamp.unwrap_or(0).saturating_mul(1_000_000);
        let version =
            listed.remove(&path).unwrap_or(FileVersion { path, size: 0, modified: read_at, tag: String::new() });
        changed.extend((version.modified / 1_000_000 > read_at / 1_000_000).then(|| version.path.clone()));
        files.push(version);
    }
    if let Some(first) = changed.first() {
        let count = changed.len();
        let first = printable(first);
        tracing::warn!("{count} file(s) were modified after Spark read them, such as {first}; they count as loaded");
    }
    // Spark reads a file again once it is older than its `maxFileAge`.
    files.sort_by(|a, b| a.path.cmp(&b.path).then(b.tag.cmp(&a.tag)));
    files.dedup_by(|later, first| later.path == first.path);
    Ok(files)
}
