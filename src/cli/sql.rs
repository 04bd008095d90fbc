//! The `sql` command, which prints a query's results on standard output.

use std::path::Path;

use arrow::compute::concat_batches;
use futures::TryStreamExt;

use super::args::OutputFormat;
use super::terminal::print;
use crate::definition::Definition;
use crate::error::Result;
use crate::format::write::{CsvWriter, json_lines};
use crate::operation::query::{self, Tables};
use crate::settings::Settings;
use crate::sink::render;
use crate::storage::Storage;

/// The table format is limited to this many rows, because aligning its columns needs all the rows in memory.
const MAX_TABLE_ROWS: usize = 10_000;

/// Opens the tables of `target`, which is the path of either a Delta table or a definition.
pub async fn tables_of<'a>(target: &str, storage: &'a Storage) -> Result<Tables<'a>> {
    let path = Path::new(target);
    let is_definition = path.is_file()
        || (!path.exists() && path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml"));
    if is_definition {
        let mut definition = Definition::load(path)?;
        crate::metastore::resolve_paths(&mut definition, storage, None).await?;
        Tables::of_stream(&definition, storage).await
    } else {
        Tables::of_table(target, storage).await
    }
}

pub async fn sql(
    target: &str,
    others: &[(String, String)],
    sql: &str,
    format: OutputFormat,
    settings: &Settings,
) -> Result<()> {
    let storage = Storage::new(settings.storage.clone());
    let mut tables = tables_of(target, &storage).await?;
    others.iter().try_for_each(|(name, path)| tables.add(name, path).map_err(|error| error.at("--table")))?;
    let mut results = query::run(&tables, sql, settings.memory_budget.0.max(settings.query_memory.0) as usize).await?;
    let schema = results.schema();
    let mut held = Vec::new();
    let mut count = 0;
    let csv = CsvWriter { for_spreadsheets: false };
    let mut text = Vec::new();
    if matches!(format, OutputFormat::Csv) {
        csv.header(&schema, &mut text)?;
    }
    while let Some(rows) = results.try_next().await.map_err(query::refusal)? {
        count += rows.num_rows();
        match format {
            OutputFormat::Csv => csv.rows(&rows, &mut text).and_then(|()| print(std::mem::take(&mut text)))?,
            OutputFormat::Json => print(json_lines(&rows)?)?,
            OutputFormat::Table => held.push(rows),
        }
        if count > MAX_TABLE_ROWS && !held.is_empty() {
            tracing::warn!("only showing the first {MAX_TABLE_ROWS} rows; `--format csv` and `--format json` give all");
            break;
        }
    }
    match format {
        OutputFormat::Table => {
            print(render(&concat_batches(&schema, &held)?.slice(0, count.min(MAX_TABLE_ROWS)), None)? + "\n")
        }
        OutputFormat::Csv | OutputFormat::Json => print(text),
    }
}
