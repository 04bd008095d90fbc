//! The first step of the protocol: writes a batch's payloads under new names. Nothing is visible yet.

use std::sync::Arc;

use super::Stream;
use super::control::RunContext;
use super::feed::Feed;
use super::overlap;
use super::plan::{self, Plan};
use super::scan::{Consumer, Fate, Fates, Scan};
use super::tally::BatchStats;
use super::worker::{Work, Worker};
use crate::checkpoint::Ledger;
use crate::definition::{OnFileError, OutputMode};
use crate::error::{Error, Result, printable};
use crate::format::{Chunk, ReadError, Reader, SchemaInference};
use crate::record::FileVersion;
use crate::record::FormatHints;
use crate::record::InputSchema;
use crate::safeguard::Safeguard;
use crate::schema::Column;
use crate::sink::{Payload, RetryPolicy};
use crate::state::{Selection, State};
use crate::step::{BatchContext, OrderedState};
use crate::table::{KeyFile, Table};

/// The input of one batch, and how to go about it.
pub struct Job<'a> {
    pub feed: Feed<'a>,
    /// Files that are not to be read.
    pub settled: Fates,
    pub moment: BatchContext,
    /// Set for a dry run, which takes no notice of what is loaded and writes nothing.
    pub sample: Option<Sample>,
    pub owner: RunContext<'a>,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub files: usize,
    pub chunks_per_file: u64,
    /// The same, for finding types.
    pub inferred_chunks_per_file: u64,
    pub rows_kept: usize,
}

#[derive(Default)]
pub struct Processed {
    pub fates: Fates,
    /// `None` if there is nothing to write, and no column is known.
    pub plan: Option<Arc<Plan>>,
    pub tally: BatchStats,
    /// By destination.
    pub payloads: Vec<Payload>,
    /// The keys whose rows this batch replaces.
    pub keys: KeyFile,
    pub watermark: Option<i64>,
    /// Another program loaded the files, so no record was decoded.
    pub is_adopted: bool,
}

impl Stream {
    /// Blocks. Files that fail after giving rows spoil an attempt, so it is repeated without them.
    pub(super) fn process(&mut self, mut job: Job) -> Result<Processed> {
        let mut known = plan::known_input(&self.options, self.shape());
        let mut inference = None;
        let mut needs_inference = known.columns.is_empty();
        let mut stored = self
            .places
            .sinks()
            .filter(|sink| !sink.is_rebuilt)
            .find_map(|sink| sink.table.as_ref())
            .map(Table::columns)
            .unwrap_or_default();
        stored.retain(|column| self.definition.steps.iter().all(|step| step.keeps(&column.name)));
        loop {
            if needs_inference && inference.is_none() {
                inference = Some(self.inference(&mut job, &known)?);
            }
            let mut input = known.clone();
            if let Some((inference, fates)) = &mut inference {
                self.fail_files_that_break_the_plan(&mut job, inference, &known, &stored);
                input = inference.extend(&known, &self.options, &stored, |file| !job.settled.contains_key(&file));
                if matches!(job.feed, Feed::Kafka(_)) && !known.columns.is_empty() {
                    input = self.without_columns_that_break_the_plan(input, &known);
                }
                // Types inferred from no values at all would bind the stream to text.
                let is_blank = input.columns.is_empty() && (self.options.is_csv() || !inference.has_records());
                if is_blank || (known.columns.is_empty() && !inference.has_records() && job.sample.is_none()) {
                    fates.append(&mut job.settled);
                    return self.unless_a_file_stops_it(
                        &job,
                        Processed { fates: std::mem::take(fates), ..Processed::default() },
                    );
                }
            }
            let plan = self.plan_for(input, &job)?;
            let mut states = self.take_states(&plan, &job)?;
            let attempt = self.attempt(&job, &plan, inference.as_ref().map(|(inference, _)| inference), &mut states);
            self.states = plan.steps.states.iter().map(|state| state.signature.clone()).zip(states).collect();
            match attempt? {
                Attempt::Done(processed) => return self.unless_a_file_stops_it(&job, *processed),
                Attempt::Spoiled(fates) => match (job.feed, fates.first_key_value()) {
                    // A partition cannot be set aside as a file can.
                    (Feed::Kafka(_), Some((&at, Fate::Failed(cause)))) => {
                        return Err(Error::fatal(format!("{}: {cause}", job.feed.name(at))));
                    }
                    _ => job.settled.extend(fates),
                },
                Attempt::NeedsInference => needs_inference = true,
                Attempt::MixedCurrencies(first) => known.hints += &first,
            }
        }
    }

    /// A new column may clash with one that a step makes. That is its file's fault, and the stream goes on.
    fn fail_files_that_break_the_plan(
        &self,
        job: &mut Job,
        inference: &SchemaInference,
        known: &InputSchema,
        stored: &[Column],
    ) {
        let fault = |wanted: &dyn Fn(usize) -> bool| {
            let input = Some(inference.extend(known, &self.options, stored, wanted)).filter(|input| input != known)?;
            Plan::new(&self.definition, &self.options, input, &self.places, self.shape()).err()
        };
        if known.columns.is_empty() || fault(&|file| !job.settled.contains_key(&file)).is_none() {
            return;
        }
        for file in 0..job.feed.files().len() {
            if let Some(error) = fault(&|other| other == file) {
                job.settled
                    .entry(file)
                    .or_insert(Fate::Failed(format!("its new columns do not fit the stream: {error}")));
            }
        }
    }

    /// The same for Kafka: without their columns, the messages that bring them are quarantined.
    fn without_columns_that_break_the_plan(&self, wanted: InputSchema, known: &InputSchema) -> InputSchema {
        let fits = |input: &InputSchema| {
            Plan::new(&self.definition, &self.options, input.clone(), &self.places, self.shape()).is_ok()
        };
        if fits(&wanted) {
            return wanted;
        }
        let changed =
            wanted.columns.into_iter().enumerate().filter(|(at, column)| known.columns.get(*at) != Some(column));
        changed.fold(known.clone(), |input, (at, column)| {
            let mut grown = input.clone();
            if at < known.columns.len() {
                grown.columns[at] = column
            } else {
                grown.columns.push(column)
            }
            if fits(&grown) { grown } else { input }
        })
    }

    fn unless_a_file_stops_it(&self, job: &Job, processed: Processed) -> Result<Processed> {
        let stops = self.definition.files().is_some_and(|files| files.on_file_error == OnFileError::Fail)
            && job.sample.is_none();
        match processed
            .fates
            .iter()
            .find_map(|(&file, fate)| if let Fate::Failed(cause) = fate { Some((file, cause)) } else { None })
        {
            Some((file, cause)) if stops && !job.feed.files().get(file).is_some_and(FileVersion::is_prefix) => {
                Err(Error::fatal(format!(
                    "{}: {cause}. `on_file_error: fail` stops the stream",
                    printable(job.feed.name(file))
                )))
            }
            _ => Ok(processed),
        }
    }

    pub(super) fn scan<'a>(&'a self, job: &'a Job, ledger: &'a Ledger, reader: Reader<'a>) -> Scan<'a> {
        let limit =
            |sample: Sample| if reader.is_inferring { sample.inferred_chunks_per_file } else { sample.chunks_per_file };
        Scan {
            feed: job.feed,
            ledger: if job.sample.is_some() { ledger } else { self.checkpoint.ledger() },
            is_serial: plan::is_live(&self.definition),
            settled: &job.settled,
            reader,
            max_chunks_per_file: job.sample.map_or(u64::MAX, limit),
            resources: &self.context.resources,
            abandon: &job.owner.control.abandon,
            observer: job.owner.observer,
        }
    }

    /// Settles the files that it finds unreadable or unfinished, so that the rest are read as they were surveyed.
    pub(super) fn inference(&self, job: &mut Job, known: &InputSchema) -> Result<(SchemaInference, Fates)> {
        let reader = Reader { options: &self.options, schema: known, inference: None, is_inferring: true };
        let scanned = self
            .scan(job, &Ledger::default(), reader)
            .run(|| Ok(Surveyor { reader, inference: SchemaInference::default() }))?;
        let mut inference = SchemaInference::default();
        scanned.outputs.into_iter().for_each(|part| inference.merge(part));
        let unread = scanned.fates.iter().filter(|(_, fate)| !matches!(fate, Fate::Read { .. }));
        job.settled.extend(unread.map(|(file, fate)| (*file, fate.clone())));
        Ok((inference, scanned.fates))
    }

    /// Reads the files through, and decodes nothing.
    pub(super) fn skim(&self, job: &Job) -> Result<Fates> {
        let schema = plan::known_input(&self.options, self.shape());
        let reader = Reader { options: &self.options, schema: &schema, inference: None, is_inferring: true };
        Ok(self.scan(job, &Ledger::default(), reader).run(|| Ok(Skimmer))?.fates)
    }

    fn plan_for(&mut self, input: InputSchema, job: &Job) -> Result<Arc<Plan>> {
        let plan = match self.plan.take().filter(|plan| plan.input == input && !plan.steps.reads_clock) {
            Some(plan) => plan,
            None => Arc::new(Plan::new(&self.definition, &self.options, input, &self.places, self.shape())?),
        };
        job.owner.observer.planned(&plan.steps.codes);
        Ok(Arc::clone(self.plan.insert(plan)))
    }

    /// By slot, without the changes of any earlier attempt.
    fn take_states(&mut self, plan: &Plan, job: &Job) -> Result<Vec<State>> {
        let is_fresh = job.sample.is_some() || self.definition.is_snapshot();
        let mut states = Vec::new();
        for (shape, seed) in plan.steps.states.iter().zip(&plan.steps.seeds) {
            let held = self.states.iter().position(|(signature, _)| *signature == shape.signature && !is_fresh);
            let stored = self
                .checkpoint
                .progress()
                .and_then(|position| position.state.get(&shape.signature))
                .filter(|_| !is_fresh);
            let mut state = match (held, stored) {
                (Some(at), _) => self.states.swap_remove(at).1,
                (None, Some(chain)) => {
                    State::load(&self.places.checkpoint, chain, job.moment.watermark, &self.context.resources)?
                }
                (None, None) => State::new(&self.context.resources),
            };
            if held.is_none() && !is_fresh && stored.is_none_or(|chain| !chain.is_seeded) {
                self.seed(&mut state, seed, stored.is_some(), plan, job)?;
            }
            if Safeguard::StateOverlay.holds() {
                state.discard_changes();
            }
            states.push(state);
        }
        Ok(states)
    }

    fn attempt(
        &self,
        job: &Job,
        plan: &Arc<Plan>,
        inference: Option<&SchemaInference>,
        states: &mut [State],
    ) -> Result<Attempt> {
        let reader = Reader { options: &self.options, schema: &plan.input, inference, is_inferring: false };
        let patience = job.owner.patience();
        let ordered_states: Vec<OrderedState> = states.iter_mut().map(OrderedState::new).collect();
        let mut scanned = self
            .scan(job, &Ledger::default(), reader)
            .run(|| self.worker(job, plan, reader, &ordered_states, &patience))?;
        drop(ordered_states);
        if scanned.needs_inference {
            return Ok(Attempt::NeedsInference);
        }
        let mut processed = Processed { plan: Some(Arc::clone(plan)), ..Processed::default() };
        scanned.outputs.drain(..).for_each(|work| processed.add(work));
        let mut spoiled: Fates = scanned.spoiled.iter().map(|file| (*file, scanned.fates[file].clone())).collect();
        if spoiled.is_empty()
            && let (first, true) = processed.tally.first_currencies()
        {
            return Ok(Attempt::MixedCurrencies(first));
        }
        if spoiled.is_empty() && matches!(job.feed, Feed::Kafka(_)) {
            processed.tally.require_error_rate_of_whole()?;
        } else if spoiled.is_empty() {
            let mut failed: Vec<_> = overlap::repeating_files(&processed.tally.overlaps, &scanned.fates).collect();
            if failed.is_empty() {
                failed = self.mostly_rejected(job, &processed.tally, plan, reader, states)?;
            }
            spoiled.extend(failed.into_iter().map(|(file, cause)| (file, Fate::Failed(cause))));
        }
        if !spoiled.is_empty() && Safeguard::DiscardFailedAttempt.holds() {
            return Ok(Attempt::Spoiled(spoiled));
        }
        processed.fates = scanned.fates.into_iter().chain(spoiled).collect();
        let delay = self
            .definition
            .watermark
            .as_ref()
            .filter(|_| !self.definition.is_snapshot())
            .map(|watermark| watermark.delay.micros());
        processed.watermark =
            job.moment.watermark.max(processed.tally.latest_event.zip(delay).map(|(latest, delay)| latest - delay));
        if let Some(folding) = &plan.steps.folding {
            let selection = match self.definition.output_mode {
                _ if job.sample.is_some() || self.definition.is_snapshot() => Selection::All,
                OutputMode::Append => Selection::ClosedBy(processed.watermark),
                OutputMode::Update => Selection::Changed,
                OutputMode::Complete if processed.tally.counts().rows_read > 0 => Selection::All,
                OutputMode::Complete => Selection::Changed,
            };
            let mut worker = self.worker(job, plan, reader, &[], &patience)?;
            let updates = matches!(selection, Selection::Changed);
            let tells_deletions = updates && !self.couriers.is_empty();
            folding.emit(&states[folding.slot], selection, tells_deletions, |emitted| {
                if job.owner.control.abandon.is_cancelled() {
                    return Err(Error::abandoned());
                }
                if updates && emitted.replaced.num_columns() > 0 && self.places.sinks().next().is_some() {
                    processed.keys.add(&emitted.replaced)?;
                }
                worker.take_results(folding, emitted)
            })?;
            processed.add(worker.finish()?);
        }
        Ok(Attempt::Done(Box::new(processed)))
    }

    /// The files that fail for their share of rejected records, and why.
    fn mostly_rejected(
        &self,
        job: &Job,
        tally: &BatchStats,
        plan: &Plan,
        reader: Reader,
        states: &mut [State],
    ) -> Result<Vec<(usize, String)>> {
        let mut failed: Vec<_> = tally.over_error_rate().collect();
        if failed.len() > 1 && !states.is_empty() {
            // No earlier file can be to blame for the first.
            failed.truncate(1);
            failed.extend(self.screen(job, plan, reader, states)?);
        }
        if failed.is_empty() && self.definition.is_snapshot() && job.sample.is_none() {
            failed.extend(tally.unfit_as_snapshot());
        }
        Ok(failed)
    }

    pub(super) fn worker<'a, 'state>(
        &'a self,
        job: &Job<'a>,
        plan: &'a Plan,
        reader: Reader<'a>,
        ordered_states: &'a [OrderedState<'state>],
        patience: &'a RetryPolicy<'a>,
    ) -> Result<Worker<'a, 'state>> {
        Ok(Worker {
            plan,
            reader,
            ordered_states,
            feed: job.feed,
            batch: self.checkpoint.next_batch(),
            moment: job.moment,
            lanes: (0..plan.outlets.len())
                .map(|position| self.lane(plan, position, job.sample, patience))
                .collect::<Result<_>>()?,
            ledger: Some(self.checkpoint.ledger())
                .filter(|_| self.definition.refuses_overlap() && job.sample.is_none()),
            definition: &self.definition,
            results_taken: 0,
            tally: BatchStats::default(),
            reservation: self.context.resources.reserve(),
        })
    }
}

enum Attempt {
    Done(Box<Processed>),
    Spoiled(Fates),
    NeedsInference,
    /// A column has amounts in two currencies. The next attempt holds each column to the first sign that it had.
    MixedCurrencies(FormatHints),
}

impl Processed {
    fn add(&mut self, (tally, payloads): Work) {
        self.tally.merge(tally);
        self.payloads.resize_with(payloads.len(), Payload::default);
        self.payloads.iter_mut().zip(payloads).for_each(|(all, payload)| all.merge(payload));
    }
}

struct Surveyor<'a> {
    reader: Reader<'a>,
    inference: SchemaInference,
}

impl Consumer for Surveyor<'_> {
    type Output = SchemaInference;

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        self.inference.observe(&self.reader, place, chunk)
    }

    fn finish(self) -> Result<SchemaInference> {
        Ok(self.inference)
    }
}

struct Skimmer;

impl Consumer for Skimmer {
    type Output = ();

    fn take(&mut self, _: u64, _: Chunk) -> Result<(), ReadError> {
        Ok(())
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
