//! A definition, checked against the columns that it reads and the tables that it writes.

mod edit;
mod input;
mod shard;

use arrow::datatypes::{DataType, SchemaRef};

pub use self::input::{known_input, with_hints};
use crate::definition::{self, Codec, Definition, OnNewColumns, OutputMode};
use crate::error::{Error, Result, excerpt, suggest};
use crate::format::Options;
use crate::lookup::Lookups;
use crate::record::{InputSchema, StoredPlan};
use crate::schema::{Column, DistinctNames, arrow_schema, loose_name};
use crate::sink::{Effects, Sink, SinkPlan, Sinks, quarantine};
use crate::source::PathColumns;
use crate::sql::{Dialect, Expression};
use crate::step::Steps;
use crate::step::Surroundings;

pub struct Plan {
    pub input: InputSchema,
    /// The schema of the rows that the reader gives.
    pub decoded: SchemaRef,
    /// The schema of the rows that the steps take, which adds the source's metadata columns.
    pub annotated: SchemaRef,
    pub steps: Steps,
    /// The sinks, in the order of the definition. A plan without columns has none.
    pub sinks: Vec<PlannedSink>,
    pub quarantine: SinkPlan,
    /// The output's name for `_file`, if each row has that column as it was read.
    pub file_column: Option<String>,
    /// The columns of the output that have a wider type than in the last batch.
    pub widened: Vec<String>,
    /// The columns that `schema_hints` names and the input lacks.
    unused_hints: Vec<String>,
}

pub struct PlannedSink {
    /// The sink's `where`.
    pub condition: Option<Expression>,
    pub plan: SinkPlan,
}

/// What a plan is made from, beside the columns of its input.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub definition: &'a Definition,
    pub options: &'a Options,
    pub metadata_columns: &'a [Column],
    pub sinks: &'a Sinks,
    pub lookups: &'a Lookups,
    /// The plan of earlier batches, which a new one must not contradict.
    pub stored: Option<&'a StoredPlan>,
}

/// Runs the checks of a definition that do not need its columns to be known.
pub fn precheck(definition: &Definition) -> Result<()> {
    definition.validate()?;
    crate::step::precheck(definition)?;
    if let Some(shard) = definition.shard() {
        shard::precheck(shard, definition).map_err(|error| error.at("shard").at(definition.source.field()))?;
    }

    if definition.replaces_files()
        && (definition.delta_sinks().next().is_none() || definition.sinks.iter().any(definition::Sink::only_appends))
    {
        return Err(Error::invalid("`replace` needs Delta sinks").at("source.files.on_change"));
    }
    if definition.replaces_files() && definition.keeps_snapshot_history() {
        return Err(
            Error::invalid("a snapshot replaces the one before by itself; leave this out").at("source.files.on_change")
        );
    }
    Ok(())
}

impl Planner<'_> {
    pub fn plan(self, input: InputSchema) -> Result<Plan> {
        let definition = self.definition;
        if input.columns.is_empty() {
            return Plan::without_columns(definition, self.sinks);
        }
        refuse_unknown_columns(self.options, &input)?;
        let (decoded, annotated) = self.schemas(&input)?;
        let steps = self.plan_steps(annotated.clone())?;
        let has_file_column = definition.files().is_some_and(|files| files.metadata) && steps.folding.is_none();
        let file_column = if has_file_column { file_column(&steps, decoded.fields().len()) } else { None };
        if definition.replaces_files() && has_file_column && file_column.is_none() {
            let message = "`replace` finds a file's rows by `_file`, which a step drops or changes";
            return Err(Error::invalid(message).at("source.files.on_change"));
        }
        let mut plan = Plan {
            unused_hints: self.options.hints.unused(&input),
            widened: Vec::new(),
            input,
            decoded,
            annotated,
            steps,
            sinks: Vec::new(),
            quarantine: plan_quarantine(self.sinks)?,
            file_column,
        };
        if let Some(stored) = self.stored {
            let edited = plan.stored(definition);
            plan.widened =
                edit::allow(stored, &edited, plan.file_column.as_deref().filter(|_| definition.replaces_files()))?;
            if self.options.has_time_zone() {
                edit::refuse_dates_to_timestamps(stored, &edited)?;
            }
        }

        let upserts = plan.steps.folding.is_some() && definition.output_mode != OutputMode::Append;
        let replaces_rows = upserts || definition.is_snapshot() || definition.replaces_files();
        let effects = Effects { replaces_rows, widened: &plan.widened };
        for (position, (sink, given)) in self.sinks.defined.iter().zip(&definition.sinks).enumerate() {
            let planned = plan_sink(&**sink, given, &plan.steps.output, effects, Dialect::for_conditions(definition))
                .map_err(|error| error.at(given.field(position)))?;
            planned.condition.iter().for_each(|condition| plan.steps.note(condition));
            plan.steps.reads_clock |= planned.plan.reads_clock;
            plan.sinks.push(planned);
        }
        Ok(plan)
    }

    fn plan_steps(self, input: SchemaRef) -> Result<Steps> {
        // What a snapshot's path says, such as its day or its number, is the same for all its rows and new in each file.
        let snapshots = self.definition.files().filter(|files| files.snapshot);
        let from_path = snapshots.map(PathColumns::new).transpose()?;
        let metadata = self.metadata_columns.iter().map(|column| column.name.as_str());
        let incidental = Vec::from_iter(metadata.chain(from_path.iter().flat_map(PathColumns::names)));
        Steps::plan(
            self.definition,
            input,
            Surroundings { stored: self.stored, lookups: self.lookups, incidental: &incidental },
        )
    }

    /// Returns the input's schema twice: first without the metadata columns, and then with them.
    fn schemas(self, input: &InputSchema) -> Result<(SchemaRef, SchemaRef)> {
        let mut columns: Vec<Column> = input.columns.iter().map(|input| input.column.clone()).collect();
        if self.options.new_columns == OnNewColumns::Rescue {
            columns.push(Column::new("_rescued", DataType::Utf8));
        }
        let decoded = arrow_schema(&columns);
        columns.extend_from_slice(self.metadata_columns);
        let mut names = DistinctNames::default();
        if let Some(twice) = columns.iter().find(|column| !names.claim(&column.name)) {
            return Err(Error::invalid(format!(
                "the source has a column `{}`, which the stream adds too; leave it out of `schema`, or use `aliases`",
                twice.name
            )));
        }
        Ok((decoded, arrow_schema(&columns)))
    }
}

/// Finds the output's name for `_file`, which is the steps' input column at `position`.
fn file_column(steps: &Steps, position: usize) -> Option<String> {
    let output = steps.sources.iter().position(|source| *source == Some(position))?;
    Some(steps.output.field(output).name().clone())
}

fn plan_sink(
    sink: &dyn Sink,
    given: &definition::Sink,
    rows: &SchemaRef,
    effects: Effects,
    dialect: Dialect,
) -> Result<PlannedSink> {
    let condition = given.condition().map(|text| Expression::condition(text, rows, dialect));
    Ok(PlannedSink {
        condition: condition.transpose().map_err(|error| error.at("where"))?,
        plan: sink.plan(rows, effects)?,
    })
}

fn plan_quarantine(sinks: &Sinks) -> Result<SinkPlan> {
    sinks.quarantine.plan(&quarantine::schema(), Effects::default()).map_err(|error| error.at("quarantine"))
}

impl Plan {
    /// The plan of a batch that can only quarantine, because no record has shown a column yet or it has no records.
    pub fn without_columns(definition: &Definition, sinks: &Sinks) -> Result<Self> {
        let stepless =
            Definition { steps: Vec::new(), watermark: None, output_mode: OutputMode::Append, ..definition.clone() };
        let none = arrow_schema([]);
        Ok(Self {
            input: InputSchema::default(),
            steps: Steps::plan(
                &stepless,
                none.clone(),
                Surroundings { stored: None, lookups: &Lookups::default(), incidental: &[] },
            )?,
            decoded: none.clone(),
            annotated: none,
            sinks: Vec::new(),
            quarantine: plan_quarantine(sinks)?,
            file_column: None,
            widened: Vec::new(),
            unused_hints: Vec::new(),
        })
    }

    pub fn has_columns(&self) -> bool {
        !self.input.columns.is_empty()
    }

    pub fn widens_a_table(&self) -> bool {
        self.sinks.iter().any(|sink| !sink.plan.widened.is_empty())
    }

    /// What the definition's author should know, though the stream can run.
    pub fn warnings(&self, definition: &Definition) -> Vec<String> {
        let mut warnings = if definition.dialect.is_none() { self.steps.dialect_warnings.clone() } else { Vec::new() };
        if definition.delta_sinks().any(|sink| sink.compression == Some(Codec::Lz4)) {
            warnings.push(
                "Trino cannot read a table with `compression: lz4`; `snappy` and `zstd` suit every reader".to_owned(),
            );
        }
        let unused =
            |name: &String| format!("`schema_hints` names `{}`, which the source has not had yet", excerpt(name));
        warnings.extend(self.unused_hints.iter().map(unused));
        warnings
    }

    /// The parts of the plan that stored data depends on.
    pub fn stored(&self, definition: &Definition) -> StoredPlan {
        let updates_tables = definition.output_mode == OutputMode::Update && definition.delta_sinks().next().is_some();
        let upserts = if updates_tables { self.steps.folding.as_ref() } else { None };
        StoredPlan {
            input: self.input.clone(),
            output: Column::all_of(&self.steps.output),
            output_mode: definition.output_mode.into(),
            upsert_keys: upserts.map(|folding| folding.key_names.iter().map(|name| name.to_lowercase()).collect()),
            is_snapshot: definition.is_snapshot(),
            states: self.steps.states.clone(),
            literals: self.steps.literals,
        }
    }
}

/// Refuses options that name a column which the input lacks, unless the schema may yet gain that column.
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
