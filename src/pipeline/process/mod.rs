//! The first step of the protocol: reads an input, runs its records through the steps, and writes the sinks' data files
//! and messages under new names. Nothing is visible yet.

mod attempt;
mod deletions;
mod inference;
mod origins;
mod rejects;
mod results;
mod scan;
mod screening;
mod seeding;
mod snapshots;
mod states;
mod stats;
mod widening;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;

use self::attempt::Attempt;
use self::inference::Inferred;
use self::scan::{Inspector, Scan, Skimmer};
pub use self::stats::BatchStats;
use super::plan::{self, Plan, Planner};
use crate::checkpoint::Checkpoint;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::format::{Options, Reader};
use crate::lookup::Lookups;
use crate::record::{FormatHints, InputSchema, StoredPlan};
use crate::resources::Resources;
use crate::run::RunContext;
use crate::schema::Column;
use crate::sink::{SinkOutput, Sinks};
use crate::source::{BatchInput, Handling, ProcessedSplits, RecordMetadata, SampleSize, SplitResult, SplitResults};
use crate::state::State;
use crate::step::BatchContext;
use crate::table::KeyFile;
use crate::telemetry::Warnings;

/// Keeps a stream's plan and its state from one batch to the next.
pub struct Processor {
    definition: Arc<Definition>,
    pub options: Options,
    pub metadata: Arc<dyn RecordMetadata>,
    metadata_columns: Vec<Column>,
    pub resources: Arc<Resources>,
    lookups: Lookups,
    plan: Option<Arc<Plan>>,
    /// Each state is held with its signature, and is opened when a batch first needs it.
    states: Vec<(String, State)>,
    warned: Warnings,
}

/// An input, and all that the processor needs to know to run it.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub input: &'a dyn BatchInput,
    pub sinks: &'a Sinks,
    pub checkpoint: &'a Checkpoint,
    pub context: BatchContext,
    /// This is set for a dry run, which starts without state and writes nothing.
    pub sample: Option<SampleSize>,
    /// The files whose earlier rows this batch takes out, so that the state must not have their keys.
    pub withdrawn: &'a [String],
    pub run: RunContext<'a>,
}

#[derive(Default)]
pub struct Processed {
    pub results: SplitResults,
    /// This is `None` if no record went through the steps.
    pub plan: Option<Arc<Plan>>,
    pub stats: BatchStats,
    /// The outputs are in the order of the plan's sinks.
    pub outputs: Vec<SinkOutput>,
    pub quarantine: SinkOutput,
    /// The keys whose rows this batch replaces.
    pub keys: KeyFile,
    pub watermark: Option<i64>,
    /// The version of each table that the steps have looked up, by its location.
    pub lookups: BTreeMap<String, u64>,
}

impl Processed {
    pub fn splits(&self) -> ProcessedSplits<'_> {
        let has_columns = self.plan.as_ref().is_some_and(|plan| plan.has_columns());
        ProcessedSplits { results: &self.results, counts: &self.stats.splits, has_columns }
    }

    /// What this batch has shown about how the source writes its numbers and dates.
    pub fn hints(&self) -> FormatHints {
        let mut hints = self.stats.first_currencies().0;
        for result in self.results.values() {
            if let SplitResult::Read(outcome) = result {
                hints += &outcome.hints;
            }
        }
        hints
    }

    fn of(results: SplitResults) -> Self {
        Self { results, ..Self::default() }
    }
}

fn stored_plan(checkpoint: &Checkpoint) -> Option<&StoredPlan> {
    checkpoint.progress()?.shape.as_ref()
}

impl Processor {
    pub fn new(
        definition: &Arc<Definition>,
        options: Options,
        metadata: Arc<dyn RecordMetadata>,
        lookups: Lookups,
        resources: &Arc<Resources>,
    ) -> Self {
        Self {
            definition: Arc::clone(definition),
            metadata_columns: metadata.columns(),
            resources: Arc::clone(resources),
            options,
            metadata,
            lookups,
            plan: None,
            states: Vec::new(),
            warned: Warnings::default(),
        }
    }

    pub fn plan(&self) -> Option<&Arc<Plan>> {
        self.plan.as_ref()
    }

    /// Whether the stream's columns are known without a look at its input.
    pub fn has_columns(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.has_columns())
    }

    /// Logs the warnings of the current plan, each only once.
    pub fn warn_about_plan(&self) {
        self.plan.iter().flat_map(|plan| plan.warnings(&self.definition)).for_each(|warning| self.warned.once(warning));
    }

    pub fn plan_known_columns(&mut self, sinks: &Sinks, checkpoint: &Checkpoint) -> Result<()> {
        let known = plan::known_input(&self.options, stored_plan(checkpoint));
        if !known.columns.is_empty() {
            let plan = self.planner(sinks, checkpoint).plan(known)?;
            if !plan.widened.is_empty() {
                tokio::task::block_in_place(|| widening::check_tables(&plan, sinks))?;
            }
            self.plan = Some(Arc::new(plan));
        }
        Ok(())
    }

    /// Closes the states, so that the next batch opens them as the checkpoint has them.
    pub fn close_states(&mut self) {
        self.states.clear();
    }

    /// Whether an edit has widened a column, which the tables have yet to follow.
    pub fn has_widening_edit(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| !plan.widened.is_empty())
    }

    /// Blocks.
    pub fn run(&mut self, batch: Batch) -> Result<Processed> {
        let known = plan::known_input(&self.options, stored_plan(batch.checkpoint));
        match batch.input.handling() {
            Handling::Skim => self.skim(batch, &known),
            _ if !batch.withdrawn.is_empty() && known.columns.is_empty() => {
                let plan = Plan::without_columns(&self.definition, batch.sinks)?;
                Ok(Processed { plan: Some(Arc::new(plan)), ..Processed::default() })
            }
            _ if batch.input.splits().is_empty()
                && batch.sample.is_none()
                && !self.has_widening_edit()
                && batch.withdrawn.is_empty() =>
            {
                Ok(self.without_records(batch, SplitResults::new()))
            }
            Handling::Decode => self.decode(batch, known),
            Handling::Load => self.load(batch, known),
        }
    }

    /// A split that fails after it has given rows spoils an attempt, which is then repeated without that split.
    fn load(&mut self, batch: Batch, mut known: InputSchema) -> Result<Processed> {
        if Handle::current().block_on(self.lookups.refresh(&self.definition, &self.resources))? {
            self.plan = None;
        }
        let mut skipped = batch.input.known_results();
        let mut inferred: Option<Inferred> = None;
        if known.columns.is_empty() {
            inferred = Some(self.infer(batch, &known, &mut skipped)?);
        }
        loop {
            let columns = match &mut inferred {
                None => known.clone(),
                Some(inferred) => match self.columns_after(inferred, batch, &known, &mut skipped)? {
                    Some(columns) => columns,
                    None => {
                        return Ok(Processed::of(
                            std::mem::take(&mut inferred.results).into_iter().chain(skipped).collect(),
                        ));
                    }
                },
            };
            let plan = self.plan_for(columns, batch)?;
            let reader = Reader {
                options: &self.options,
                schema: &plan.input,
                inference: inferred.as_ref().map(|inferred| &inferred.found),
                is_inferring: false,
            };
            let held = std::mem::take(&mut self.states);
            let mut states = self.states_for(&plan, batch, held)?;
            let attempt = self.attempt(batch, &plan, reader, &skipped, &mut states);
            self.states = plan.steps.states.iter().map(|state| state.signature.clone()).zip(states).collect();
            match attempt? {
                Attempt::Done(processed) => return Ok(Processed { lookups: self.lookups.versions(), ..*processed }),
                Attempt::Spoiled(failed) => match failed.first_key_value() {
                    Some((&split, SplitResult::Failed(cause))) if !batch.input.splits_fail_alone() => {
                        return Err(Error::fatal(format!("{}: {cause}", batch.input.splits()[split].name)));
                    }
                    _ => skipped.extend(failed),
                },
                Attempt::NeedsInference if inferred.is_none() => {
                    inferred = Some(self.infer(batch, &known, &mut skipped)?)
                }
                Attempt::NeedsInference => {}
                Attempt::MixedCurrencies(first) => known.hints += &first,
            }
        }
    }

    /// Shows the decoded records to the input, and takes them no further.
    fn decode(&mut self, batch: Batch, known: InputSchema) -> Result<Processed> {
        let plan = self.plan_for(known, batch)?;
        let mut skipped = SplitResults::new();
        let mut inferred: Option<Inferred> = None;
        loop {
            let reader = Reader {
                options: &self.options,
                schema: &plan.input,
                inference: inferred.as_ref().map(|inferred| &inferred.found),
                is_inferring: false,
            };
            let scanned = self
                .scan(batch, reader, &skipped)
                .run(|| Ok(Inspector { input: batch.input, reader, schema: &plan.decoded }))?;
            if scanned.needs_inference {
                inferred = Some(self.infer(batch, &plan.input, &mut skipped)?);
            } else if scanned.failed.is_empty() {
                return Ok(Processed::of(scanned.results));
            } else {
                skipped.extend(scanned.failed);
            }
        }
    }

    fn skim(&self, batch: Batch, known: &InputSchema) -> Result<Processed> {
        let reader = Reader { options: &self.options, schema: known, inference: None, is_inferring: true };
        Ok(self.without_records(batch, self.scan(batch, reader, &SplitResults::new()).run(|| Ok(Skimmer))?.results))
    }

    /// A batch without records needs the plan only to make a table of files that were adopted.
    fn without_records(&self, batch: Batch, results: SplitResults) -> Processed {
        let adopts_files = batch.sinks.tables().any(|sink| !sink.adopted.is_empty());
        Processed { plan: if adopts_files { self.plan.clone() } else { None }, ..Processed::of(results) }
    }

    fn planner<'a>(&'a self, sinks: &'a Sinks, checkpoint: &'a Checkpoint) -> Planner<'a> {
        Planner {
            definition: &self.definition,
            options: &self.options,
            metadata_columns: &self.metadata_columns,
            lookups: &self.lookups,
            sinks,
            stored: stored_plan(checkpoint),
        }
    }

    /// The last plan serves again, unless the columns have changed, it has the time built in, or it was the one to widen them.
    fn plan_for(&mut self, columns: InputSchema, batch: Batch) -> Result<Arc<Plan>> {
        let plan = match self.plan.take() {
            Some(plan)
                if plan.input == columns
                    && !plan.steps.reads_clock
                    && plan.widened.is_empty()
                    && !plan.widens_a_table() =>
            {
                plan
            }
            _ => Arc::new(self.planner(batch.sinks, batch.checkpoint).plan(columns)?),
        };
        batch.run.observer.planned(&plan.steps.codes);
        Ok(Arc::clone(self.plan.insert(plan)))
    }

    fn scan<'a>(&'a self, batch: Batch<'a>, reader: Reader<'a>, skipped: &'a SplitResults) -> Scan<'a> {
        let max_chunks_per_split = match batch.sample {
            None => u64::MAX,
            Some(size) if reader.is_inferring => size.inferred_chunks_per_file,
            Some(size) => size.chunks_per_file,
        };
        Scan {
            input: batch.input,
            skipped,
            reader,
            max_chunks_per_split,
            is_serial: self.definition.is_live(),
            resources: &self.resources,
            run: batch.run,
        }
    }
}
