//! `infer`: writes a definition to start from, with the schema and the rules that a sample of the source suggests.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use serde_json::{Value, json};

use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::pipeline::{Context, Stream};
use crate::schema::{find_column, loose_name, quote_name, type_name};
use crate::source::SampleSize;

const SAMPLE: SampleSize =
    SampleSize { files: 100, chunks_per_file: 4, inferred_chunks_per_file: u64::MAX, rows_kept: 50_000 };
/// A rule about a column's values is suggested only from this many of them, because fewer prove nothing.
const ROWS_FOR_A_PATTERN: usize = 20;
const MAX_LISTED_VALUES: usize = 8;

/// Returns the suggested definition as YAML, with its table at `table`. The given `definition` needs only a source, a
/// format and a console sink.
pub async fn infer(definition: &Definition, table: &str, context: &Context) -> Result<String> {
    let run = Stream::open(definition, context).await?.dry_run(SAMPLE).await?;
    let source = definition.files().map_or("", |files| &files.path);
    let sampled = if run.files > run.files_failed { run.rows } else { None };
    let Some((rows, _)) = sampled else {
        let cause =
            run.warnings.first().cloned().unwrap_or_else(|| format!("{source} has no file with anything in it"));
        return Err(Error::fatal(format!("nothing to infer from: {cause}")));
    };
    run.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let format = definition.format.label();
    let mut given = definition.to_json()["format"][format].take();
    let found = if format == "csv" && given["sep"].is_null() { run.stats.separator } else { None };
    let sep = found.map(|sep| format!("    sep: {}  # without it, each file's own is found\n", json!(sep)));
    let given = given.as_object_mut().into_iter().flatten().map(|(option, value)| format!("    {option}: {value}\n"));
    let options: String = sep.into_iter().chain(given).collect();
    let options = if options.is_empty() { " {}\n".to_owned() } else { format!("\n{options}") };
    let schema = rows.schema();
    let columns: Vec<String> = schema
        .fields()
        .iter()
        .map(|field| format!("{} {}", quote_name(field.name()), type_name(field.data_type())))
        .collect();
    let name = &definition.name;
    let files = definition.files();
    let glob = files.and_then(|files| files.glob.as_ref()).map(|glob| format!("    glob: {}\n", json!(glob)));
    let depth = files.and_then(|files| files.recursive).map(|recursive| format!("    recursive: {recursive}\n"));
    // Files that an earlier stream has written may have these columns already.
    let has_metadata = ["_file", "_line", "_ingested_at"].iter().any(|name| find_column(schema.fields(), name).is_ok());
    let metadata = (!has_metadata)
        .then(|| "    metadata: true  # each row names its file and line, which `unload` uses\n".to_owned());
    let source_options: String = [glob, depth, metadata].into_iter().flatten().collect();
    let rules = rules(&rows)?;
    let steps = match &rules[..] {
        [] => String::new(),
        rules => format!(
            "steps:\n  # These hold for the sample. As warnings they only mark rows; drop `level` to quarantine them.\n  - check:\n      rules:\n{}",
            rules.iter().map(|rule| format!("        - {{{rule}, level: warning}}\n")).collect::<String>()
        ),
    };
    Ok(format!(
        "# Inferred from {files} file(s); the rules from {rows} of their rows. Try it with `alluvium check`.\n\
         name: {name}\n\
         dialect: spark  # expressions mean what they do in Spark SQL\n\
         source:\n  files:\n    path: {source}\n{source_options}\
         format:\n  {format}:{options}\
         schema: >-\n  {columns}\n\
         {steps}\
         sinks:\n  - delta:\n      path: {table}  # a relative path starts at this file's folder\n\
         trigger: available_now  # `asap` keeps watching\n",
        files = run.files - run.files_failed,
        rows = rows.num_rows(),
        table = Value::from(table),
        name = Value::from(name.as_str()),
        source = Value::from(source),
        columns = columns.join(",\n  "),
    ))
}

/// Suggests rules that hold for `rows`. Each is the text of a YAML map, without its braces.
fn rules(rows: &RecordBatch) -> Result<Vec<String>> {
    let mut rules = Vec::new();
    if rows.num_rows() == 0 {
        return Ok(rules);
    }
    let schema = rows.schema();
    let columns = || schema.fields().iter().map(|field| field.name()).zip(rows.columns());
    let full: Vec<&String> = columns().filter(|(_, values)| values.null_count() == 0).map(|(name, _)| name).collect();
    if !full.is_empty() {
        rules.push(format!("rule: not_null, columns: {}", json!(full)));
    }
    for (name, values) in columns() {
        if values.len() - values.null_count() < ROWS_FOR_A_PATTERN || values.data_type().is_nested() {
            continue;
        }
        if let Some((rule, options)) = suggestion(name, values)? {
            rules.push(format!("rule: {rule}, columns: {}{options}", json!([name])));
        }
    }
    Ok(rules)
}

/// Suggests at most one rule for a column, as the rule's name and the YAML text of its options.
fn suggestion(name: &str, values: &ArrayRef) -> Result<Option<(&'static str, String)>> {
    let text = cast(values, &DataType::Utf8)?;
    let distinct: BTreeSet<&str> = text.as_string::<i32>().iter().flatten().collect();
    let filled = values.len() - values.null_count();
    let name = loose_name(name);
    if distinct.len() == filled && (name.ends_with("id") || name.ends_with("key")) {
        return Ok(Some(("duplicates", String::new())));
    }
    if values.data_type().is_numeric() {
        let least =
            arrow::compute::min(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>()).unwrap_or(-1.0);
        return Ok((least >= 0.0).then(|| ("range", ", min: 0".to_owned())));
    }
    if *values.data_type() != DataType::Utf8 {
        return Ok(None);
    }
    if distinct.iter().all(|value| crate::step::is_postcode(value)) {
        return Ok(Some(("postcode", String::new())));
    }
    let is_a_list = (2..=MAX_LISTED_VALUES).contains(&distinct.len()) && filled >= 10 * distinct.len();
    Ok(is_a_list.then(|| ("allowed_values", format!(", values: {}", json!(distinct)))))
}
