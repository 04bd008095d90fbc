//! A definition, checked against the columns that it reads and the tables that it writes.

use arrow::datatypes::{DataType, SchemaRef};

use super::places::Places;
use crate::definition::{Definition, OnChange, OnNewColumns, OutputMode, Sink, Step};
use crate::error::{Error, Result, excerpt, suggest};
use crate::format::csv::Options;
use crate::record::{InputColumn, InputSchema, Origin, Shape};
use crate::schema::{self, Column, DistinctNames, arrow_schema, loose_name, parse_columns, same_name, type_name};
use crate::sink::quarantine;
use crate::step::{Expression, Steps};
use crate::table::Layout;

pub struct Plan {
    pub input: InputSchema,
    /// What the reader gives.
    pub decoded: SchemaRef,
    /// The same with the metadata columns: what the steps take.
    pub annotated: SchemaRef,
    pub steps: Steps,
    /// By destination.
    pub outlets: Vec<Outlet>,
    /// With `on_change: replace`, the output's name for `_file`.
    pub file_column: Option<String>,
}

pub struct Outlet {
    pub condition: Option<Expression>,
    /// `None` for a console.
    pub layout: Option<Layout>,
}

/// The declared columns and those that earlier batches found. Empty if there are neither.
pub fn known_input(definition: &Definition, stored: Option<&Shape>) -> Result<InputSchema> {
    let mut input = stored.map(|shape| shape.input.clone()).unwrap_or_default();
    let Some(ddl) = &definition.schema else { return Ok(input) };
    let fields = parse_columns(ddl).map_err(|error| error.at("schema"))?;
    if let Some(field) = fields.iter().find(|field| field.data_type().is_nested()) {
        return Err(Error::invalid(format!(
            "CSV cannot hold `{}`, a {}; read it as a string",
            field.name(),
            type_name(field.data_type())
        ))
        .at("schema"));
    }
    input.columns.retain(|found| {
        matches!(found.origin, Origin::Added | Origin::Folder)
            && !fields.iter().any(|field| same_name(field.name(), &found.column.name))
    });
    let declared = fields.iter().map(|field| InputColumn {
        column: Column::new(field.name(), field.data_type().clone()),
        origin: Origin::Declared,
        required: !field.is_nullable(),
    });
    input.columns.splice(..0, declared);
    Ok(input)
}

/// What can be refused before the columns are known.
pub fn precheck(definition: &Definition) -> Result<()> {
    definition.validate()?;
    crate::step::precheck(definition)?;
    let keeps_state = |step: &Step| match step {
        Step::Check(check) => check.rules.iter().any(|rule| rule.rule.ends_with("duplicates")),
        step => matches!(step, Step::Dedup(_) | Step::Aggregate(_)),
    };
    let source = definition.files();
    if source.on_change == OnChange::Replace
        && (definition.steps.iter().any(keeps_state) || definition.delta_sinks().next().is_none())
    {
        return Err(
            Error::invalid("`replace` needs a Delta sink, and no step that keeps state").at("source.files.on_change")
        );
    }
    Ok(())
}

impl Plan {
    pub fn new(
        definition: &Definition,
        options: &Options,
        input: InputSchema,
        places: &Places,
        stored: Option<&Shape>,
    ) -> Result<Self> {
        refuse_unknown_columns(options, &input)?;
        let mut columns: Vec<Column> = input.columns.iter().map(|input| input.column.clone()).collect();
        if options.new_columns() == OnNewColumns::Rescue {
            columns.push(Column::new("_rescued", DataType::Utf8));
        }
        let decoded = arrow_schema(&columns);
        if definition.files().metadata {
            let metadata =
                [("_file", DataType::Utf8), ("_line", DataType::Int64), ("_ingested_at", schema::timestamp())];
            columns.extend(metadata.map(|(name, data_type)| Column::new(name, data_type)));
        }
        let mut names = DistinctNames::default();
        if let Some(twice) = columns.iter().find(|column| !names.claim(&column.name)) {
            return Err(Error::invalid(format!(
                "the files have a column `{}`, which the stream adds too; rename it with `aliases`",
                twice.name
            )));
        }
        let annotated = arrow_schema(&columns);
        let steps = Steps::plan(definition, annotated.clone(), stored.map_or(&[], |shape| &shape.states))?;
        let mut plan = Self { input, decoded, annotated, steps, outlets: Vec::new(), file_column: None };
        if definition.files().on_change == OnChange::Replace {
            let file = plan.steps.sources.iter().position(|source| *source == Some(plan.decoded.fields().len()));
            let lost = || {
                Error::invalid("`replace` finds a file's rows by `_file`, which a step drops or changes")
                    .at("source.files.on_change")
            };
            plan.file_column = Some(plan.steps.output.field(file.ok_or_else(lost)?).name().clone());
        }
        if let Some(stored) = stored {
            super::edit::allow(stored, &plan.shape(definition), plan.file_column.as_deref())?;
        }
        let replaces_rows = definition.files().snapshot
            || plan.file_column.is_some()
            || (plan.steps.folding.is_some() && definition.output_mode != OutputMode::Append);
        if let Some(sink) = places.sinks().find(|sink| replaces_rows && sink.is_append_only()) {
            let table = &sink.folder.location;
            return Err(Error::conflict(format!(
                "this stream replaces rows, and {table} is append-only; unset `delta.appendOnly`"
            )));
        }
        for position in 0..places.destinations.len() {
            let outlet = plan.outlet(definition, places, position)?;
            plan.steps.reads_clock |= outlet.condition.as_ref().is_some_and(|condition| condition.reads_clock);
            plan.outlets.push(outlet);
        }
        Ok(plan)
    }

    pub fn outlet(&self, definition: &Definition, places: &Places, position: usize) -> Result<Outlet> {
        let (rows, condition, field) = match definition.sinks.get(position) {
            Some(Sink::Delta(sink)) => (self.steps.output.clone(), &sink.condition, format!("sinks[{position}].delta")),
            Some(Sink::Console(sink)) => {
                (self.steps.output.clone(), &sink.condition, format!("sinks[{position}].console"))
            }
            None => (quarantine::schema(), &None, "quarantine".to_owned()),
        };
        let condition = condition
            .as_ref()
            .map(|text| Expression::condition(text, &rows).map_err(|error| error.at("where").at(&field)));
        let layout = places.destinations[position]
            .as_ref()
            .map(|to| Layout::new(&rows, &to.options.partition_by, to.table.as_ref()));
        Ok(Outlet { condition: condition.transpose()?, layout: layout.transpose().map_err(|error| error.at(field))? })
    }

    pub fn shape(&self, definition: &Definition) -> Shape {
        let upserts = self
            .steps
            .folding
            .as_ref()
            .filter(|_| definition.output_mode == OutputMode::Update && definition.delta_sinks().next().is_some());
        Shape {
            input: self.input.clone(),
            output: Column::all_of(&self.steps.output),
            output_mode: definition.output_mode,
            upsert_keys: upserts.map(|folding| folding.key_names.iter().map(|name| name.to_lowercase()).collect()),
            is_snapshot: definition.files().snapshot,
            states: self.steps.states.clone(),
        }
    }
}

/// An inferred schema may yet gain them.
fn refuse_unknown_columns(options: &Options, input: &InputSchema) -> Result<()> {
    let names = || input.columns.iter().map(|input| &input.column.name);
    let is_unknown = |name: &str| {
        options.new_columns() != OnNewColumns::Add && !names().any(|known| loose_name(known) == loose_name(name))
    };
    match options.named_columns().into_iter().find(|(_, name)| is_unknown(name)) {
        Some((option, name)) => {
            Err(Error::invalid(format!("unknown column `{}`{}", excerpt(name), suggest(name, names())))
                .at(option)
                .at("format.csv"))
        }
        None => Ok(()),
    }
}
