//! `test`: runs a definition on fixtures, in a temporary folder, and compares its rows with the expected ones.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::TryStreamExt;

use super::query::{self, Tables};
use crate::definition::{
    CleanSource, Definition, DeltaSink, FileOrder, FilesSource, Format, Quarantine, Sink, Source, Span, Step, Trigger,
};
use crate::error::{Error, Result, printable};
use crate::format::write::texts;
use crate::pipeline::{self, Context};
use crate::record::Totals;
use crate::run::{Control, TotalsCounter};
use crate::schema::{Column, quote_name, same_name, type_name};

/// The subfolder of the fixtures that holds the tables to look up. A source passes over it by its name.
const LOOKUPS: &str = "_lookups";
const ROWS_SHOWN: usize = 20;
const QUERY_MEMORY: usize = 1 << 30;

/// Rows as text, in sorted order. A null is empty.
#[derive(Default)]
pub struct Rows {
    columns: Vec<Column>,
    values: Vec<Vec<String>>,
}

/// Returns the rows that the definition's first sink would get from the files in `input`.
pub async fn run(definition: &Definition, input: &Path, context: &Context) -> Result<(Rows, Totals)> {
    let scratch = tempfile::tempdir().map_err(Error::fatal)?;
    let mut trial = Definition {
        source: Source::Files(source_at(input, definition.files())?),
        sinks: vec![table_at(&scratch.path().join("output"), definition.sinks.first())],
        quarantine: Some(Quarantine::Path(text_of(&scratch.path().join("quarantine"))?)),
        checkpoint: None,
        storage: None,
        trigger: Trigger::AvailableNow,
        expect: None,
        ..definition.clone()
    };
    match (definition.kafka(), &mut trial.format) {
        (Some(_), Format::Csv(csv)) => csv.header = Some(false),
        (_, Format::Avro(avro)) => avro.registry = None,
        _ => {}
    }
    for (position, step) in trial.steps.iter_mut().enumerate() {
        let Step::Lookup(lookup) = step else { continue };
        let name = lookup.table.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let fixture = input.join(LOOKUPS).join(format!("{name}.csv"));
        if !fixture.is_file() {
            let message = format!("a test reads no real table; put its rows in {}", fixture.display());
            return Err(Error::invalid(message).at(format!("steps[{position}].lookup.table")));
        }
        let table = scratch.path().join(format!("lookup-{position}"));
        load(&csv_into(&fixture, &table)?, context).await?;
        (lookup.table, lookup.storage) = (text_of(&table)?, None);
    }
    let totals = load(&trial, context).await?;
    if totals.files + totals.files_failed == 0 {
        return Err(Error::invalid(format!("{} has no file that the definition would load", input.display())));
    }
    Ok((Rows::of(&trial, context).await?, totals))
}

/// The definition's source with only the options that say how files are read.
fn source_at(input: &Path, given: Option<&FilesSource>) -> Result<FilesSource> {
    Ok(FilesSource {
        path: text_of(input)?,
        // A checkout gives files any modification time.
        order: Some(FileOrder::Name),
        modified_after: None,
        settle: Some(Span(Duration::ZERO)),
        clean_source: CleanSource::Off,
        archive_path: None,
        shard: None,
        notifications: None,
        storage: None,
        ..given.cloned().unwrap_or_default()
    })
}

fn table_at(path: &Path, given: Option<&Sink>) -> Sink {
    let condition = given.and_then(Sink::condition).map(String::from);
    Sink::Delta(DeltaSink { path: path.to_string_lossy().into_owned(), condition, ..DeltaSink::default() })
}

fn csv_into(file: &Path, table: &Path) -> Result<Definition> {
    let source = Source::Files(source_at(file, None)?);
    Ok(Definition { sinks: vec![table_at(table, None)], ..Definition::of_source("fixture", source) })
}

fn text_of(path: &Path) -> Result<String> {
    Ok(std::path::absolute(path).map_err(Error::invalid)?.to_string_lossy().into_owned())
}

async fn load(definition: &Definition, context: &Context) -> Result<Totals> {
    let counter = TotalsCounter::default();
    pipeline::run(definition, context, &Control::default(), &counter).await?;
    Ok(counter.into_totals())
}

impl Rows {
    async fn of(definition: &Definition, context: &Context) -> Result<Self> {
        let tables = Tables::of_stream(definition, &context.storage).await?;
        let results = match query::run(&tables, "select * from output", QUERY_MEMORY).await {
            Err(error) if error.kind == crate::error::ErrorKind::Missing => return Ok(Self::default()),
            results => results?,
        };
        let mut columns = Column::all_of(&results.schema());
        // This column differs in every run.
        columns.retain(|column| column.name != "_ingested_at");
        let mut values = Vec::new();
        for batch in results.try_collect::<Vec<RecordBatch>>().await.map_err(query::refusal)? {
            let texts = columns.iter().map(|column| texts(&batch[&column.name])).collect::<Result<Vec<_>>>()?;
            let mut texts = Vec::from_iter(texts.iter().map(|values| values.iter()));
            for _ in 0..batch.num_rows() {
                values.push(
                    texts.iter_mut().map(|values| values.next().flatten().unwrap_or_default().to_owned()).collect(),
                );
            }
        }
        values.sort();
        Ok(Self { columns, values })
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn to_csv(&self) -> Result<String> {
        std::iter::once(&self.names()).chain(&self.values).map(|row| csv_line(row)).collect()
    }

    /// Compares these rows with those of a CSV file. The file is read as any source would be, so that `10.5` equals
    /// `10.50`, and the order of its columns makes no difference.
    pub async fn compare(&self, expected: &Path, context: &Context) -> Result<Option<Difference>> {
        let unreadable =
            |cause| Error::invalid(format!("cannot read {}: {cause}; `--update` writes it", expected.display()));
        if std::fs::read(expected).map_err(unreadable)? == self.to_csv()?.as_bytes() {
            return Ok(None);
        }
        let declared = |column: &Column| {
            let is_spelled = column.data_type.is_nested() || column.data_type == DataType::Binary;
            format!(
                "{} {}",
                quote_name(&column.name),
                type_name(if is_spelled { &DataType::Utf8 } else { &column.data_type })
            )
        };
        let scratch = tempfile::tempdir().map_err(Error::fatal)?;
        let mut reading = csv_into(expected, &scratch.path().join("expected"))?;
        reading.schema_hints =
            Some(Vec::from_iter(self.columns.iter().map(declared)).join(", ")).filter(|hints| !hints.is_empty());
        if let Format::Csv(csv) = &mut reading.format {
            (csv.header, csv.skip_footer) = (Some(true), Some(0));
        }
        let totals = load(&reading, context).await?;
        let expected = Self::of(&reading, context).await?;
        let mut difference =
            Difference { unreadable: totals.counts.rows_quarantined + totals.files_failed, ..Difference::default() };

        let place = |column: &Column| expected.columns.iter().position(|other| same_name(&other.name, &column.name));
        let places: Option<Vec<usize>> = self.columns.iter().map(place).collect();
        let mut balance = BTreeMap::<Vec<String>, i64>::new();
        match places.filter(|places| places.len() == expected.columns.len()) {
            Some(places) => {
                for row in &expected.values {
                    *balance.entry(places.iter().map(|&at| row[at].clone()).collect()).or_default() -= 1;
                }
                self.values.iter().for_each(|row| *balance.entry(row.clone()).or_default() += 1);
            }
            None => difference.expected_header = Some(csv_line(&expected.names())?),
        }
        for (row, surplus) in balance {
            let sign = if surplus < 0 { '-' } else { '+' };
            difference.rows.extend(std::iter::repeat_n((sign, csv_line(&row)?), surplus.unsigned_abs() as usize));
        }
        difference.header = csv_line(&self.names())?;
        let differs = difference.unreadable > 0 || difference.expected_header.is_some() || !difference.rows.is_empty();
        Ok(differs.then_some(difference))
    }
}

fn csv_line(values: &[String]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(values).map_err(Error::fatal)?;
    String::from_utf8(writer.into_inner().map_err(Error::fatal)?).map_err(Error::fatal)
}

#[derive(Default)]
pub struct Difference {
    header: String,
    /// This is set if the columns differ, and then rows are not compared.
    expected_header: Option<String>,
    /// The rows that only one side has, each with `-` if that is the expected one.
    rows: Vec<(char, String)>,
    /// How many expected rows do not fit the columns' types.
    unreadable: u64,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shown = |line: &str| printable(line.trim_end_matches('\n'));
        if let Some(expected) = &self.expected_header {
            return writeln!(
                out,
                "The columns differ (- expected, + actual):\n- {}\n+ {}",
                shown(expected),
                shown(&self.header)
            );
        }
        writeln!(out, "The rows differ (- expected, + actual):\n  {}", shown(&self.header))?;
        self.rows.iter().take(2 * ROWS_SHOWN).try_for_each(|(sign, row)| writeln!(out, "{sign} {}", shown(row)))?;
        if self.rows.len() > 2 * ROWS_SHOWN {
            writeln!(out, "  and {} more", self.rows.len() - 2 * ROWS_SHOWN)?;
        }
        if self.unreadable > 0 {
            writeln!(out, "{} expected row(s) cannot be read with the types of the output.", self.unreadable)?;
        }
        Ok(())
    }
}
