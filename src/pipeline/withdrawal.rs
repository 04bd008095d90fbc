//! Takes the rows of loaded files out of the tables, for `unload` and for `on_change: replace`. The rows are deleted by
//! `_file` if nothing else depends on them. Otherwise the stream has to be rebuilt.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use tokio::task::block_in_place;

use super::plan::Plan;
use super::process::{Batch, Processed};
use super::{Loader, RepairJob};
use crate::definition::{CleanSource, Step};
use crate::error::{Result, printable};
use crate::record::{Counts, FileEntry, StreamProgress};
use crate::run::RunContext;
use crate::schema::{Column, arrow_schema};
use crate::source::{BatchInput, SplitResult, SplitResults};
use crate::step::BatchContext;
use crate::table::Table;

impl Loader {
    /// Processes an input. Only reading shows that a file replaces its earlier rows, so a stream with state then reads
    /// the input again, without their keys. Gives `None` if a rebuild has loaded the input instead.
    pub(super) async fn process(
        &mut self,
        input: &mut dyn BatchInput,
        context: BatchContext,
        run: RunContext<'_>,
    ) -> Result<Option<Processed>> {
        let mut withdrawn = Vec::from_iter(input.withdrawn(&SplitResults::new()).into_keys());
        let mut failed = SplitResults::new();
        loop {
            let (sinks, checkpoint) = (&self.sinks, &self.checkpoint);
            let batch = Batch { input, sinks, checkpoint, context, sample: None, withdrawn: &withdrawn, run };
            let processed = block_in_place(|| self.processor.run(batch))?;
            if !self.definition.keeps_state() || self.definition.is_snapshot() {
                return Ok(Some(processed));
            }
            // A file that fails beside its own earlier keys may well load without them.
            if !withdrawn.is_empty() {
                let has_failed = |(_, result): &(usize, SplitResult)| {
                    matches!(result, SplitResult::Failed(_) | SplitResult::Deferred)
                };
                failed.extend(processed.results.clone().into_iter().filter(has_failed));
            }
            let found = input.withdrawn(&failed);
            if found.keys().eq(&withdrawn) {
                return Ok(Some(processed));
            }
            drop(processed);
            withdrawn = Vec::from_iter(found.keys().cloned());
            if let Some(reason) = self.obstacle_to_deleting(&withdrawn).await? {
                tracing::info!("{} has changed, and {reason}; rebuilding", printable(&withdrawn[0]));
                let rebuild = RepairJob::Reload.run(&self.definition, &self.context, run.control, run.observer);
                let refusal = match Box::pin(rebuild).await {
                    Err(error) if error.is_refusal() => error.message,
                    outcome => return outcome.map(|_| None),
                };
                let cause = format!("can replace its earlier rows only by a rebuild, since {reason}; {refusal}");
                failed.extend(found.into_values().map(|split| (split, SplitResult::Failed(cause.clone()))));
                withdrawn.clear();
            }
            self.processor.close_states();
            input.start_again(&failed);
        }
    }

    /// Says why deleting the rows of these files would not give the result of a stream that never saw them. `paths` must
    /// be sorted.
    pub(super) async fn obstacle_to_deleting(&self, paths: &[String]) -> Result<Option<String>> {
        let files = Vec::from_iter(paths.iter().filter_map(|path| self.checkpoint.ledger().get(path)));
        let (Some(plan), Some(progress)) = (self.processor.plan(), self.checkpoint.progress()) else { return Ok(None) };
        let counts: Counts = files.iter().map(|file| file.counts).sum();
        if let Some(file) = files.iter().find(|file| self.has_rows_under_other_names(file)) {
            return Ok(Some(format!("{} shares its rows with a file of another name", printable(&file.version.path))));
        }
        let reason = if counts.rows_read == 0 {
            None
        } else if plan.steps.folding.is_some() {
            Some("a step has combined its rows with others")
        } else if self.definition.watermark.is_some() {
            Some("it may have moved the watermark")
        } else if counts.rows_written == 0 && plan.steps.states.is_empty() {
            None
        } else if let Some(column) = &plan.file_column {
            match self.obstacle_in_state(plan, progress, &files, paths).await? {
                None => self.obstacle_in_tables(column, paths, counts.rows_written).await?,
                reason => reason,
            }
        } else {
            Some("the rows have no `_file`, which `metadata: true` adds")
        };
        Ok(reason.map(String::from))
    }

    /// Whether the file was renamed to this path, or earlier contents of the path were renamed away, as in log rotation.
    fn has_rows_under_other_names(&self, file: &FileEntry) -> bool {
        let cleans = self.definition.files().is_some_and(|files| files.clean_source != CleanSource::Off);
        let has_rotated = !cleans && file.earlier.iter().any(|version| version.consumed.is_none());
        has_rotated || file.sample.as_ref().is_some_and(|sample| sample.count > file.counts.rows_read)
    }

    /// The state starts again from the rows that stay. So no other record may have lost to one of the files', and every
    /// other key must be in a table.
    async fn obstacle_in_state(
        &self,
        plan: &Plan,
        progress: &StreamProgress,
        files: &[FileEntry],
        paths: &[String],
    ) -> Result<Option<&'static str>> {
        let steps = &self.definition.steps;
        let Some(first_with_state) = steps.iter().position(Step::keeps_state) else { return Ok(None) };
        let since = files.iter().map(|file| file.first_batch).min().unwrap_or(0);
        let was_replayed = progress.last_replay >= Some(since);
        let others =
            || self.checkpoint.ledger().entries().filter(|other| paths.binary_search(&other.version.path).is_err());
        let rules = steps.iter().flat_map(|step| if let Step::Check(check) = step { &check.rules[..] } else { &[] });
        let has_marked_duplicates = rules.filter(|rule| rule.finds_duplicates()).any(|rule| {
            let code = rule.code.as_deref().unwrap_or("duplicates");
            was_replayed || progress.totals.checks.keys().any(|given| given.contains(code))
        });
        if has_marked_duplicates
            || others().any(|other| other.counts.rows_duplicate > 0 && (other.batch >= since || was_replayed))
        {
            return Ok(Some("rows of other files may have lost to it as duplicates"));
        }

        let rest: Counts = others().map(|other| other.counts).sum();
        let seeds = &plan.steps.seeds;
        let mut lacks_keys = !seeds.iter().all(|seed| seed.needed().iter().all(|&at| seed.outputs[at].is_some()))
            || self.definition.delta_sinks().all(|sink| sink.condition.is_some())
            || (rest.rows_filtered > 0 && steps[first_with_state..].iter().any(Step::filters))
            || (rest.rows_duplicate > 0 && seeds.len() > 1);
        if let Some(quarantine) = &self.sinks.quarantine.table {
            scan_text(quarantine, &["source", "claimed"], |rows| {
                let mut claims = rows.column(0).as_string::<i32>().iter().zip(rows.column(1).as_string::<i32>());
                lacks_keys |= claims.any(|(source, claimed)| {
                    claimed.is_some_and(|claimed| !claimed.is_empty()) && !is_among(source, paths)
                });
            })
            .await?;
        }
        Ok(lacks_keys.then_some("the tables do not show every key that the stream has seen"))
    }

    async fn obstacle_in_tables(&self, column: &str, paths: &[String], written: u64) -> Result<Option<&'static str>> {
        for sink in self.sinks.tables() {
            let Some(table) = &sink.table else { continue };
            let (mut named, mut nameless) = (0, 0);
            scan_text(table, &[column], |rows| {
                named += rows.column(0).as_string::<i32>().iter().filter(|name| is_among(*name, paths)).count() as u64;
                nameless += rows.column(0).null_count();
            })
            .await?;
            if named == written && sink.options.condition.is_none() && !self.definition.replaces_files() {
                continue;
            }
            if nameless > 0 {
                return Ok(Some("some rows have no `_file`"));
            }
            if named > written || !self.neighbours().await?.is_empty() {
                return Ok(Some("rows from elsewhere may have the same `_file`"));
            }
        }
        Ok(None)
    }
}

fn is_among(name: Option<&str>, sorted: &[String]) -> bool {
    name.is_some_and(|name| sorted.binary_search_by(|path| path.as_str().cmp(name)).is_ok())
}

async fn scan_text(table: &Table, columns: &[&str], mut visit: impl FnMut(&RecordBatch)) -> Result<()> {
    let columns = Vec::from_iter(columns.iter().map(|name| Column::new(*name, DataType::Utf8)));
    let visit = |rows| {
        visit(&rows);
        Ok(())
    };
    table.scan_live(&arrow_schema(&columns), visit).await
}
