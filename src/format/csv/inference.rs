//! Schema inference for CSV: a pass over a batch's files that loads nothing, but finds the types of new columns and how
//! numbers and dates are written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::DataType;

use super::binding::{Binding, ColumnSource};
use super::fields::Fields;
use super::infer::{Findings, Observer, Question};
use super::options::Options;
use super::reading::{Reading, majority};
use super::records::{Class, classify};
use super::tokenize::Record;
use super::{Chunk, Part, ReadError};
use crate::definition::OnNewColumns;
use crate::record::{FormatHints, HintCounts, InputColumn, InputSchema, Origin};
use crate::schema::{Column, DistinctNames, MAX_COLUMNS, safe_name, same_name};

/// The findings for each field of each text. A text is identified by its file and its member number within that file.
#[derive(Default)]
pub struct SchemaInference {
    parts: BTreeMap<(usize, usize), (Arc<Part>, Vec<Findings>)>,
    /// The texts that have rows.
    filled: BTreeSet<(usize, usize)>,
    /// Whether any record was seen, even a malformed one.
    pub has_records: bool,
    hints: OnceLock<FormatHints>,
}

impl SchemaInference {
    pub fn observe(&mut self, chunk: Chunk, schema: &InputSchema, options: &Options) -> Result<(), ReadError> {
        if !chunk.is_sampled(options.given.sampling_ratio.unwrap_or(1.0)) {
            self.has_records = true;
            return Ok(());
        }
        let part = Arc::clone(&chunk.part);
        let text = chunk.tokenized(options)?;
        let classes = classify(&text, options);
        self.has_records |= classes.iter().any(|class| *class != Class::Nothing);
        let rows = text.index.records.iter().zip(classes).filter(|(_, class)| class.is_loaded(options));
        let rows: Vec<Record> = rows.map(|(record, _)| *record).collect();
        if !rows.is_empty() {
            self.filled.insert((part.file, part.member));
        }
        let blank = || (Arc::clone(&part), vec![Findings::default(); part.layout.names.len()]);
        let (_, findings) = self.parts.entry((part.file, part.member)).or_insert_with(blank);
        let mut questions = questions(&part.binding, schema, findings.len());
        if options.given.infer_schema != Some(false) {
            for &field in &part.binding.new_fields {
                let name = &part.layout.names[field];
                let hint = options.hints.type_of(options.column_for_alias(name).unwrap_or(name));
                questions[field] = hint.map_or(Some(Question::Type), Question::about).map(|question| (question, name));
            }
            for (source, input) in part.binding.sources.iter().zip(&schema.columns) {
                if let (ColumnSource::Field(field), Some(question)) = (*source, Question::about_drift(input)) {
                    questions[field] = Some((question, &input.column.name));
                }
            }
        }
        observe(text.fields(), &rows, &questions, options, findings);
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.filled.extend(other.filled);
        self.has_records |= other.has_records;
        for (key, (part, findings)) in other.parts {
            if let Some((_, known)) = self.parts.get_mut(&key) {
                for (known, found) in known.iter_mut().zip(&findings) {
                    known.merge(found);
                }
            } else {
                self.parts.insert(key, (part, findings));
            }
        }
    }

    pub fn findings(&self, file: usize, member: usize) -> Option<&[Findings]> {
        self.parts.get(&(file, member)).map(|(_, findings)| findings.as_slice())
    }

    /// Returns `known` extended with the files' new columns, in file order. A new column that `table` already has takes
    /// its type from there. Files that are not `wanted`, or that will fail on their header, add nothing.
    pub fn extend(
        &self,
        known: &InputSchema,
        options: &Options,
        table: &[Column],
        wanted: impl Fn(usize) -> bool,
    ) -> InputSchema {
        let mut schema = known.clone();
        let mut names = DistinctNames::default();
        for input in &schema.columns {
            names.claim(&input.column.name);
        }
        let mut types = vec![Findings::default(); known.columns.len()];
        let mut parts = Vec::from_iter(self.parts.iter().filter(|((file, _), _)| wanted(*file)));
        let mut hints = known.hints.clone();
        // Texts without rows or with a single column come last, because a note such as "No records found", or a README,
        // must not set the columns that other files are checked against.
        parts.sort_by_key(|(text, (part, _))| (!self.filled.contains(text), part.layout.names.len() == 1));
        hints += self.hints();
        for (_, (part, findings)) in parts {
            let bind = |schema: &InputSchema| Binding::new(&part.layout, &part.folders, schema, options);
            let Ok(binding) = bind(&schema) else { continue };
            let origin = if schema.columns.is_empty() { Origin::Inferred } else { Origin::Added };
            let takes_fields = origin == Origin::Inferred || options.new_columns() == OnNewColumns::Add;
            let new_fields: &[usize] = if takes_fields { &binding.new_fields } else { &[] };
            let fields = new_fields.iter().map(|&field| (&part.layout.names[field], origin));
            let folders = binding.new_folders.iter().map(|&folder| (&part.folders[folder].name, Origin::Folder));
            for (name, origin) in fields.chain(folders).take(MAX_COLUMNS.saturating_sub(schema.columns.len())) {
                let name = options.column_for_alias(name).map_or_else(|| safe_name(name), |name| safe_name(name));
                let column = Column::new(names.claim_like(&name, 2), DataType::Utf8);
                schema.columns.push(InputColumn::new(column, origin));
                types.push(Findings::default());
            }
            let Ok(binding) = bind(&schema) else { continue };
            let numeric = findings.iter().filter(|found| found.may_be_number());
            let file_counts =
                or_hint(total(numeric.map(|found| found.numbers.counts)), &hints, &part.layout.dialect.sep);
            for (merged, source) in types.iter_mut().zip(&binding.sources) {
                let found = match *source {
                    ColumnSource::Field(field) => findings[field],
                    ColumnSource::Folder(folder) => folder_findings(part.folders[folder].value.as_deref(), options),
                    ColumnSource::Missing => continue,
                };
                let reading = Reading::choose(found.numbers, file_counts, customary_point(&part.layout.dialect.sep));
                merged.merge(&found.settled(reading.choice()));
            }
        }
        for (at, (input, found)) in schema.columns.iter_mut().zip(&types).enumerate() {
            let is_it = |column: &&Column| same_name(&column.name, &input.column.name) && !column.data_type.is_nested();
            let data_type = match known.columns.get(at) {
                Some(known) if Question::about_drift(known).is_none() => continue,
                Some(known) => found.data_type(known.observed_type()),
                None if let Some(stored) = table.iter().find(is_it) => stored.data_type.clone(),
                None if options.given.infer_schema == Some(false) && input.origin != Origin::Folder => DataType::Utf8,
                None => found.data_type(&DataType::Null),
            };
            input.set_observed_type(data_type);
        }
        schema
    }

    /// The format hints gathered from all the files.
    pub fn hints(&self) -> &FormatHints {
        self.hints.get_or_init(|| {
            let mut hints = FormatHints::default();
            for (part, findings) in self.parts.values() {
                let numbers =
                    total(findings.iter().filter(|found| found.may_be_number()).map(|found| found.numbers.counts));
                hints += &proved(
                    total(findings.iter().filter(|found| !found.is_text()).map(|found| found.dates.counts)),
                    numbers,
                    &part.layout.dialect.sep,
                );
            }
            hints
        })
    }
}

fn folder_findings(value: Option<&str>, options: &Options) -> Findings {
    let mut findings = Findings::default();
    findings.observe(value.unwrap_or(""), &Observer { question: Question::Type, options, patterns: vec![], sep: "," });
    findings
}

type Questions<'a> = Vec<Option<(Question, &'a String)>>;

/// Returns, for each field, the question that its column's type leaves open, and that column's name.
pub fn questions<'a>(binding: &Binding, schema: &'a InputSchema, width: usize) -> Questions<'a> {
    let mut questions = vec![None; width];
    for (source, input) in binding.sources.iter().zip(&schema.columns) {
        if let ColumnSource::Field(field) = *source {
            questions[field] = Question::about(&input.column.data_type).map(|question| (question, &input.column.name));
        }
    }
    questions
}

pub fn observe(fields: Fields, rows: &[Record], questions: &Questions, options: &Options, findings: &mut [Findings]) {
    for (field, (asked, found)) in questions.iter().zip(findings).enumerate() {
        let Some((question, name)) = *asked else { continue };
        let name = options.column_for_alias(name).unwrap_or(name);
        let observer =
            Observer { question, options, patterns: options.times.patterns_for(name), sep: &fields.dialect.sep };
        // The text of a sheet quotes the cells that hold text. Those are dates only by a pattern that the user gives.
        let trusts_quotes = options.sheet.is_some() && question == Question::Type && observer.patterns.is_empty();
        for record in rows {
            if trusts_quotes && fields.raw(record, field).is_some_and(|raw| raw.starts_with('"')) {
                found.observe_text(&fields.bare(record, field), options);
            } else {
                found.observe(&fields.bare(record, field), &observer);
            }
            if found.is_text() {
                break;
            }
        }
    }
}

/// Whether a value that does not fit its column may be one for which the column widens.
pub fn may_widen_for(text: &str, input: &InputColumn, options: &Options, sep: &str) -> bool {
    let Some(question) = Question::about_drift(input) else { return false };
    let mut found = Findings::default();
    found.observe(text, &Observer { question, options, patterns: options.times.patterns_for(&input.column.name), sep });
    found.needs_wider_type()
}

/// Chooses a reading for each of the schema's columns in one file. Also returns the format hints that the file gives.
pub fn readings(
    binding: &Binding,
    schema: &InputSchema,
    findings: &[Findings],
    sep: &str,
    earlier: &FormatHints,
) -> (Vec<Reading>, FormatHints) {
    let evidence = binding.sources.iter().zip(&schema.columns).map(|(source, input)| {
        let found = if let ColumnSource::Field(field) = *source { findings[field] } else { Findings::default() };
        match Question::about(&input.column.data_type) {
            Some(Question::DateOrder) => (true, found.dates),
            Some(_) => (false, found.numbers),
            None => (false, Default::default()),
        }
    });
    let counts =
        |of_dates: bool| total(evidence.clone().filter(|(is_date, _)| *is_date == of_dates).map(|(_, e)| e.counts));
    let dates = counts(true);
    let numbers = counts(false);
    let choose = |(is_date, column)| match is_date {
        true => Reading::choose(column, dates, majority(earlier.date_order)),
        false => Reading::choose(column, or_hint(numbers, earlier, sep), customary_point(sep)),
    };
    (evidence.clone().map(choose).collect(), proved(dates, numbers, sep))
}

fn proved(date_order: HintCounts, decimal_mark: HintCounts, sep: &str) -> FormatHints {
    FormatHints { date_order, decimal_mark: [(sep.to_owned(), decimal_mark)].into(), ..FormatHints::default() }
}

fn or_hint(in_file: HintCounts, hints: &FormatHints, sep: &str) -> HintCounts {
    if in_file == HintCounts::default() { hints.decimal_mark.get(sep).copied().unwrap_or_default() } else { in_file }
}

/// In a file that is separated by commas, or has only one column, the decimal mark is assumed to be a point.
fn customary_point(sep: &str) -> Option<bool> {
    (sep.contains(',') || sep == super::separator::NONE).then_some(true)
}

fn total(counts: impl Iterator<Item = HintCounts>) -> HintCounts {
    counts.fold(HintCounts::default(), |sum, counts| HintCounts(sum.0 + counts.0, sum.1 + counts.1))
}
