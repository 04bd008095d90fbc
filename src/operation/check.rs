//! `check`: runs a sample of the source through a definition without writing anything, and reports the result.

use std::fmt;

use arrow::array::RecordBatch;
use serde::Serialize;
use utoipa::ToSchema;

use crate::definition::{Definition, Sink};
use crate::error::{ErrorKind, Result};
use crate::format::write::{JsonRow, json_rows};
use crate::pipeline::{Context, Stream};
use crate::record::Counts;
use crate::schema::{Column, type_name};
use crate::sink::{StreamPaths, render};
use crate::source::SampleSize;
use crate::table::Table;

const SAMPLE: SampleSize =
    SampleSize { files: 20, chunks_per_file: 8, inferred_chunks_per_file: u64::MAX, rows_kept: 10 };

/// What a sample of the source would become.
#[derive(Serialize, ToSchema)]
pub struct CheckReport {
    /// Empty if the schema is inferred and there is no file yet.
    pub schema: Vec<NamedType>,
    pub files: usize,
    pub files_failed: usize,
    pub counts: Counts,
    pub rules: Vec<RuleReport>,
    pub warnings: Vec<String>,
    #[schema(value_type = Vec<Object>)]
    pub rows: Vec<JsonRow>,
    #[schema(value_type = Vec<Object>)]
    pub quarantined: Vec<JsonRow>,
    /// Whether the source has no file that is input.
    pub matches_nothing: bool,
    /// Whether `expect` says that a delivery should have come by now.
    pub overdue: bool,
    /// Why the stream cannot take this definition without a rebuild. The sample then shows what a rebuild would give.
    pub conflict: Option<String>,
    /// The first Delta sink, if it exists and the report was asked for over HTTP.
    pub table: Option<PresentTable>,
    #[serde(skip)]
    tables: Option<(RecordBatch, RecordBatch)>,
}

/// A Delta table as it is now.
#[derive(Serialize, ToSchema)]
pub struct PresentTable {
    pub rows: u64,
    pub columns: Vec<NamedType>,
}

#[derive(Clone, Serialize, serde::Deserialize, ToSchema)]
pub struct NamedType {
    pub name: String,
    /// In Spark DDL.
    #[serde(rename = "type")]
    pub data_type: String,
}

impl From<&Column> for NamedType {
    fn from(column: &Column) -> Self {
        Self { name: column.name.clone(), data_type: type_name(&column.data_type) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct RuleReport {
    pub code: String,
    pub level: String,
    pub failures: u64,
    /// The first record that failed, with its file and line.
    pub example: Option<String>,
}

/// Like `check`, but an edit that does not fit what the stream has stored is tried as if nothing were stored.
pub async fn preview(definition: &Definition, context: &Context) -> Result<CheckReport> {
    let mut report = match check(definition, context).await {
        Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Fatal) => {
            let mut detached = Definition {
                sinks: vec![Sink::Console(Default::default())],
                checkpoint: None,
                quarantine: None,
                ..definition.clone()
            };
            if let (Sink::Console(console), Some(first)) = (&mut detached.sinks[0], definition.sinks.first()) {
                console.condition = first.condition().map(String::from);
            }
            if let Some(files) = detached.files_mut() {
                files.on_change = None;
            }
            CheckReport { conflict: Some(error.to_string()), ..check(&detached, context).await? }
        }
        report => report?,
    };
    report.table = present_table(definition, context).await.ok().flatten();
    Ok(report)
}

async fn present_table(definition: &Definition, context: &Context) -> Result<Option<PresentTable>> {
    let paths = StreamPaths::new(definition, &context.storage).await?;
    let Some(folder) = paths.tables.first() else { return Ok(None) };
    let Some(table) = Table::open_to_audit(folder, &definition.stream_id()).await? else { return Ok(None) };
    Ok(Some(PresentTable {
        rows: table.live_rows().await?,
        columns: table.columns().iter().map(NamedType::from).collect(),
    }))
}

pub async fn check(definition: &Definition, context: &Context) -> Result<CheckReport> {
    let stream = Stream::open(definition, context).await?;
    stream.require_own_entries().await?;
    let due = stream.progress().and_then(|progress| definition.expect.as_ref()?.due(progress));
    let run = stream.dry_run(SAMPLE).await?;
    let steps = run.plan.as_ref().map(|plan| &plan.steps);
    let columns = steps.map(|steps| Column::all_of(&steps.output)).unwrap_or_default();
    let rules = steps.iter().flat_map(|steps| &steps.codes).map(|rule| {
        let failed = run.stats.checks.get(rule);
        RuleReport {
            code: rule.0.to_string(),
            level: rule.1.label().to_owned(),
            failures: failed.map_or(0, |(failures, _)| *failures),
            example: failed.map(|(_, example)| format!("{}: {}", example.place, example.text)),
        }
    });
    // Of the quarantine, the report shows only the columns `source`, `line`, `reason`, `detail` and `record`. The last
    // two may hold masked values, and then `column` stands for them.
    let shown: &[usize] = if definition.masks() { &[1, 2, 3, 7] } else { &[1, 2, 3, 4, 5] };
    let tables =
        run.rows.map(|(rows, quarantined)| quarantined.project(shown).map(|shown| (rows, shown))).transpose()?;
    Ok(CheckReport {
        schema: columns.iter().map(NamedType::from).collect(),
        conflict: None,
        table: None,
        files: run.files,
        matches_nothing: definition.files().is_some() && run.files == 0,
        overdue: due.is_some_and(|due| due < chrono::Utc::now()),
        files_failed: run.files_failed,
        counts: run.stats.counts(),
        rules: rules.collect(),
        warnings: run.warnings,
        rows: tables.as_ref().map_or(Ok(Vec::new()), |(rows, _)| json_rows(rows))?,
        quarantined: tables.as_ref().map_or(Ok(Vec::new()), |(_, rows)| json_rows(rows))?,
        tables,
    })
}

impl CheckReport {
    /// Whether the sample has records, and none of them would load.
    pub fn loads_nothing(&self) -> bool {
        self.counts.rows_read > 0 && self.counts.rows_written + self.counts.rows_aggregated == 0
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.schema[..] {
            [] => writeln!(out, "The source shows no columns yet, so the steps are checked only for their form.")?,
            columns => {
                writeln!(out, "Schema")?;
                columns.iter().try_for_each(|column| writeln!(out, "  {} {}", column.name, column.data_type))?;
            }
        }
        let files = if self.files > 0 { format!("the start of {} file(s), ", self.files) } else { String::new() };
        write!(out, "\nSample: {files}{} rows read", self.counts.rows_read)?;
        self.counts
            .outcomes()
            .iter()
            .filter(|(_, rows)| *rows > 0)
            .try_for_each(|(outcome, rows)| write!(out, ", {rows} {outcome}"))?;
        writeln!(out)?;
        if let Some((rows, quarantined)) = &self.tables {
            writeln!(out, "{}", render(rows, Some(30)).map_err(|_| fmt::Error)?)?;
            if quarantined.num_rows() > 0 {
                writeln!(out, "\nQuarantine\n{}", render(quarantined, Some(120)).map_err(|_| fmt::Error)?)?;
            }
        }
        if !self.rules.is_empty() {
            writeln!(out, "\nRules")?;
        }
        for RuleReport { code, level, failures, example } in &self.rules {
            let example = example.as_ref().map(|example| format!(", such as {example}")).unwrap_or_default();
            writeln!(out, "  {code} ({level}): {failures} failed{example}")?;
        }
        if !self.warnings.is_empty() {
            writeln!(out, "\nWarnings")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "  {warning}"))
    }
}
