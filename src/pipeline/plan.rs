//! A definition, checked against the columns that it reads and the tables that it writes.

use arrow::datatypes::{DataType, SchemaRef};

use super::metadata;
use super::places::{Destination, Places};
use crate::definition::{Definition, FileFormat, OnNewColumns, OutputMode, Sink, Source, Step, Trigger};
use crate::error::{Error, Result, excerpt, suggest};
use crate::format::Options;
use crate::record::{InputColumn, InputSchema, Origin, StoredPlan};
use crate::schema::{Column, DistinctNames, arrow_schema, find_column, loose_name, merged, same_name};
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

#[derive(Default)]
pub struct Outlet {
    pub condition: Option<Expression>,
    /// For a table, or a folder of files.
    pub layout: Option<Layout>,
    /// The column that is the key of a Kafka message.
    pub key: Option<usize>,
}

/// The declared columns and those that earlier batches found. Empty if there are neither.
pub fn known_input(options: &Options, stored: Option<&StoredPlan>) -> InputSchema {
    let mut input = stored.map(|shape| shape.input.clone()).unwrap_or_default();
    if options.declared.is_empty() {
        return input;
    }
    let declared = options.declared.iter().map(|field| {
        // A declared struct keeps the fields that were added to it.
        let earlier = input
            .columns
            .iter()
            .find(|found| field.data_type().is_nested() && same_name(field.name(), &found.column.name));
        let grown = earlier
            .filter(|_| options.new_columns == OnNewColumns::Add)
            .and_then(|found| merged(field.data_type(), &found.column.data_type));
        let column = Column::new(field.name(), grown.unwrap_or_else(|| field.data_type().clone()));
        InputColumn { column, origin: Origin::Declared, required: !field.is_nullable() }
    });
    let declared: Vec<InputColumn> = declared.collect();
    input.columns.retain(|found| {
        matches!(found.origin, Origin::Added | Origin::Folder)
            && !options.declared.iter().any(|field| same_name(field.name(), &found.column.name))
    });
    input.columns.splice(..0, declared);
    input
}

pub fn keeps_state(definition: &Definition) -> bool {
    definition.steps.iter().any(|step| match step {
        Step::Check(check) => check.rules.iter().any(|rule| rule.rule.ends_with("duplicates")),
        step => matches!(step, Step::Dedup(_) | Step::Aggregate(_)),
    })
}

/// Whether Kafka and console sinks get their rows ahead of the commit.
pub fn is_live(definition: &Definition) -> bool {
    let has_live_sink = definition.sinks.iter().any(|sink| matches!(sink, Sink::Kafka(_) | Sink::Console(_)));
    matches!(definition.trigger, Trigger::Continuous(_))
        && definition.kafka().is_some()
        && !keeps_state(definition)
        && has_live_sink
}

/// What can be refused before the columns are known.
pub fn precheck(definition: &Definition) -> Result<()> {
    definition.validate()?;
    crate::step::precheck(definition)?;
    if let Some(shard) = definition.shard() {
        let field = if definition.files().is_some() { "source.files.shard" } else { "source.kafka.shard" };
        if shard.index >= shard.count {
            return Err(Error::invalid("`index` is from 0 to one less than `count`").at(field));
        }
        let replaces = definition.is_snapshot() || definition.replaces_files();
        if keeps_state(definition) || replaces || definition.output_mode != OutputMode::Append {
            let message = "a shard sees only its share, so it needs `append` mode, no step that keeps state, and \
                           neither `snapshot` nor `replace`";
            return Err(Error::invalid(message).at(field));
        }
    }
    let only_appends = |sink: &Sink| !matches!(sink, Sink::Delta(_) | Sink::Console(_));
    if definition.replaces_files()
        && (keeps_state(definition)
            || definition.delta_sinks().next().is_none()
            || definition.sinks.iter().any(only_appends))
    {
        return Err(
            Error::invalid("`replace` needs Delta sinks, and no step that keeps state").at("source.files.on_change")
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
        stored: Option<&StoredPlan>,
    ) -> Result<Self> {
        if input.columns.is_empty() {
            return Self::without_columns(definition, places);
        }
        refuse_unknown_columns(options, &input)?;
        let mut columns: Vec<Column> = input.columns.iter().map(|input| input.column.clone()).collect();
        if options.new_columns == OnNewColumns::Rescue {
            columns.push(Column::new("_rescued", DataType::Utf8));
        }
        let decoded = arrow_schema(&columns);
        let metadata = match &definition.source {
            Source::Files(files) if files.metadata => metadata::of_files(),
            Source::Kafka(kafka) if kafka.metadata => metadata::of_messages(kafka.binary_keys),
            _ => Vec::new(),
        };
        columns.extend(metadata);
        let mut names = DistinctNames::default();
        if let Some(twice) = columns.iter().find(|column| !names.claim(&column.name)) {
            return Err(Error::invalid(format!(
                "the source has a column `{}`, which the stream adds too; leave it out of `schema`, or use `aliases`",
                twice.name
            )));
        }
        let annotated = arrow_schema(&columns);
        let steps = Steps::plan(definition, annotated.clone(), stored)?;
        let mut plan = Self { input, decoded, annotated, steps, outlets: Vec::new(), file_column: None };
        if definition.replaces_files() {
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
        let replaces_rows = definition.is_snapshot()
            || plan.file_column.is_some()
            || (plan.steps.folding.is_some() && definition.output_mode != OutputMode::Append);
        if let Some(sink) = places.sinks().find(|sink| (replaces_rows || sink.is_rebuilt) && sink.is_append_only()) {
            let table = &sink.folder.location;
            return Err(Error::conflict(format!(
                "this stream replaces rows, and {table} is append-only; unset `delta.appendOnly`"
            )));
        }
        if let Some(&position) = places.plain.keys().next().filter(|_| replaces_rows) {
            let message = "this stream replaces rows, and files can only be added to; use `append` or a `delta` sink";
            return Err(Error::invalid(message).at(definition.sinks[position].field(position)));
        }
        for position in 0..places.destinations.len() {
            let outlet = plan.outlet(definition, places, position)?;
            plan.steps.reads_clock |= outlet.condition.as_ref().is_some_and(|condition| condition.reads_clock);
            plan.outlets.push(outlet);
        }
        Ok(plan)
    }

    /// For a batch that can only quarantine: no record has shown a column yet, or it has no records at all.
    pub fn without_columns(definition: &Definition, places: &Places) -> Result<Self> {
        let stepless =
            Definition { steps: Vec::new(), watermark: None, output_mode: OutputMode::Append, ..definition.clone() };
        let input = InputSchema::default();
        let none = arrow_schema([]);
        let steps = Steps::plan(&stepless, none.clone(), None)?;
        let outlets = definition.sinks.iter().map(|_| Outlet::default()).collect();
        let mut plan = Self { input, decoded: none.clone(), annotated: none, steps, outlets, file_column: None };
        plan.outlets.push(plan.outlet(definition, places, definition.sinks.len())?);
        Ok(plan)
    }

    pub fn has_columns(&self) -> bool {
        !self.input.columns.is_empty()
    }

    pub fn outlet(&self, definition: &Definition, places: &Places, position: usize) -> Result<Outlet> {
        let sink = definition.sinks.get(position);
        let rows = if sink.is_some() { self.steps.output.clone() } else { quarantine::schema() };
        let outlet = || {
            let condition = sink.and_then(Sink::condition).map(|text| Expression::condition(text, &rows));
            let mut outlet =
                Outlet { condition: condition.transpose().map_err(|error| error.at("where"))?, ..Outlet::default() };
            match (sink, &places.destinations[position]) {
                (_, Some(Destination { is_rebuilt: true, table: Some(table), options, .. })) => {
                    outlet.layout = Some(Layout::replacing(&rows, &options.partition_by, table)?);
                }
                (_, Some(to)) => outlet.layout = Some(Layout::new(&rows, &to.options.partition_by, to.table.as_ref())?),
                (Some(Sink::Files(files)), _) => {
                    let layout = outlet.layout.insert(Layout::new(&rows, &files.partition_by, None)?);
                    if files.format == FileFormat::Text && layout.columns.len() - layout.partition_by.len() > 1 {
                        return Err(Error::invalid("text has one column; `select` it").at("format"));
                    }
                }
                (Some(Sink::Kafka(kafka)), _) => {
                    let key = kafka.key.as_ref().map(|name| find_column(rows.fields(), name));
                    outlet.key = key.transpose().map_err(|error| error.at("key"))?;
                }
                _ => {}
            }
            Ok(outlet)
        };
        outlet().map_err(|error| error.at(sink.map_or_else(|| "quarantine".to_owned(), |sink| sink.field(position))))
    }

    pub fn shape(&self, definition: &Definition) -> StoredPlan {
        let upserts = self
            .steps
            .folding
            .as_ref()
            .filter(|_| definition.output_mode == OutputMode::Update && definition.delta_sinks().next().is_some());
        StoredPlan {
            input: self.input.clone(),
            output: Column::all_of(&self.steps.output),
            output_mode: definition.output_mode,
            upsert_keys: upserts.map(|folding| folding.key_names.iter().map(|name| name.to_lowercase()).collect()),
            is_snapshot: definition.is_snapshot(),
            states: self.steps.states.clone(),
            literals: self.steps.literals,
        }
    }
}

/// An inferred schema may yet gain them.
fn refuse_unknown_columns(options: &Options, input: &InputSchema) -> Result<()> {
    let names = || input.columns.iter().map(|input| &input.column.name);
    let is_unknown = |name: &str| {
        options.new_columns != OnNewColumns::Add && !names().any(|known| loose_name(known) == loose_name(name))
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
