//! Turns a definition's steps into stages, and tracks where each column comes from and goes to.

mod precheck;
mod sharding;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

pub use self::precheck::precheck;
use self::sharding::Sharding;
use super::check::Check;
use super::dedup::{KeepFirst, Keys};
use super::event_time::{EventTime, Watch, Windows};
use super::fold::{Aggregation, Fold, History, KeepLatest, NoteKeys, place_columns};
use super::lookup::Lookup;
use super::mask::Mask;
use super::seed::{Kind, Seed};
use super::transform::{Filter, Projection};
use super::{Folding, Stage, Steps, signature};
use crate::definition::{self, Aggregate, Dedup, Definition, Keep, NullKeys, OutputMode, Sink, Span, Step};
use crate::error::{Error, Result};
use crate::lookup::Lookups;
use crate::record::{KeyWindow, LiteralTypes, Retyping, StoredPlan, StoredState};
use crate::schema::{Column, find_column, find_columns};
use crate::sql::{Dialect, Expression};
use crate::state::Cell;

fn place(position: usize, step: &Step) -> String {
    format!("steps[{position}].{}", step.name())
}

/// A planned stage, with its input schema and, for each output column, the input column that it copies, if any.
struct Link {
    stage: Box<dyn Stage>,
    input: SchemaRef,
    sources: Vec<Option<usize>>,
}

/// What the steps are planned against, beside the definition and the columns of their input.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// The plan that earlier batches recorded, if any.
    pub stored: Option<&'a StoredPlan>,
    pub lookups: &'a Lookups,
    /// The names of the columns that tell of a record's delivery, such as `_file`.
    pub incidental: &'a [&'a str],
}

struct Planner<'a> {
    surroundings: Surroundings<'a>,
    definition: &'a Definition,
    dialect: Dialect,
    stored: &'a [StoredState],
    retyping: Retyping,
    /// The stages planned since the start or, once there is a fold, since the fold.
    links: Vec<Link>,
    has_event_time: bool,
    sharding: Sharding,
    steps: Steps,
}

impl Steps {
    pub fn plan(definition: &Definition, input: SchemaRef, surroundings: Surroundings) -> Result<Self> {
        let (stored, literals) =
            surroundings.stored.map_or((&[][..], LiteralTypes::Decimal), |shape| (&shape.states[..], shape.literals));
        let retyping = surroundings.stored.map(|shape| shape.input.retyping_to(&input)).unwrap_or_default();
        let steps = Self {
            stages: vec![],
            folding: None,
            snapshot_history: None,
            output: input,
            states: vec![],
            seeds: vec![],
            literals,
            codes: vec![],
            reads_clock: false,
            dialect_warnings: vec![],
            sources: vec![],
        };
        let dialect = Dialect::of(definition, literals);
        let mut planner = Planner {
            surroundings,
            definition,
            dialect,
            stored,
            retyping,
            links: Vec::new(),
            has_event_time: false,
            sharding: Sharding::default(),
            steps,
        };
        for (position, step) in definition.steps.iter().enumerate() {
            planner.add(position, step).map_err(|error| match &error.field {
                Some(field) if field.starts_with("watermark") || field.starts_with("source") => error,
                _ => error.at(place(position, step)),
            })?;
        }
        planner.finish()
    }
}

impl Planner<'_> {
    fn add(&mut self, position: usize, step: &Step) -> Result<()> {
        let schema = self.schema();
        match step {
            Step::Filter(text) => {
                let condition = Expression::condition(text, &schema, self.dialect)?;
                self.note([&condition]);
                self.push(Filter(condition), schema, Some);
            }
            Step::Select(items) => self.project(Projection::select(items, &schema, self.dialect)?),
            Step::Derive(columns) => {
                for (name, text) in columns {
                    self.project(Projection::derive(name, text, &self.schema(), self.dialect)?);
                }
            }
            Step::Fill(values) => self.push_projection(Projection::fill(values, &schema)?),
            Step::Flatten(flatten) => self.push_projection(Projection::flatten(flatten, &schema)?),
            Step::Check(rules) => {
                let dialect = self.dialect;
                let mut new_slot = |keys: &Keys| {
                    self.add_seed(
                        "the `duplicates` rule",
                        &keys.columns,
                        Kind::Keys(Keys { null_keys: NullKeys::Keep, ..keys.clone() }, None),
                    )?;
                    self.slot(signature::duplicates(keys, &schema), true)
                };
                let check = Check::new(rules, position, &schema, dialect, &mut new_slot)?;
                self.note(check.expressions());
                self.steps.codes.extend(check.codes());
                let output = Arc::clone(&check.schema);
                let marks = check.marks;
                self.push(check, output, |column| Some(column).filter(|column| !marks.contains(column)));
                if rules.max_error_rate.is_some() {
                    self.require_all_rows()?;
                }
            }
            Step::Dedup(dedup) => {
                let keys = Keys::new(&dedup.keys, dedup.null_keys, &schema).map_err(|error| error.at("keys"))?;
                if dedup.keep == Keep::First { self.keep_first(dedup, keys) } else { self.keep_latest(dedup, keys) }?;
            }
            Step::Aggregate(aggregate) => self.aggregate(aggregate)?,
            Step::History(history) => self.history(history)?,
            Step::Mask(columns) => {
                let mask = Mask::new(columns, &schema)?;
                let (output, masked) = (Arc::clone(&mask.schema), mask.positions());
                self.push(mask, output, |column| Some(column).filter(|column| !masked.contains(column)));
            }
            Step::Lookup(given) => {
                let mut lookup = Lookup::new(given, self.surroundings.lookups.index(position), &schema)?;
                lookup.hides_keys = self.definition.masks();
                self.steps.codes.push(lookup.code.clone());
                let output = Arc::clone(&lookup.schema);
                self.push(lookup, output, |column| Some(column).filter(|column| *column < schema.fields().len()));
            }
        }
        Ok(())
    }

    fn keep_first(&mut self, dedup: &Dedup, keys: Keys) -> Result<()> {
        let event_time = dedup.within_watermark.then(|| self.event_time()).transpose()?;
        let slot = self.slot(signature::keep_first(&keys, event_time.as_ref(), &self.schema()), false)?;
        self.add_seed("`dedup`", &keys.columns, Kind::Keys(keys.clone(), event_time.clone()))?;
        self.push(KeepFirst { keys, event_time, rejects_late: self.closes(), slot }, self.schema(), Some);
        Ok(())
    }

    fn keep_latest(&mut self, dedup: &Dedup, keys: Keys) -> Result<()> {
        let schema = self.schema();
        let by = match dedup.by.as_ref().filter(|by| !by.is_empty()) {
            Some(names) => find_columns(schema.fields(), names).map_err(|error| error.at("by"))?,
            None => vec![self.event_time()?.column],
        };
        let (windows, in_windows) = self.windows(dedup.window, None)?;
        let slot = self.slot(signature::keep_latest(&keys, &by, &in_windows, &schema), false)?;
        let (cells, earlier_cells) = place_columns(&schema, &mut self.steps.states[slot].columns, self.retyping)?;
        let delete_when = dedup.delete_when.as_ref().map(|text| Expression::condition(text, &schema, self.dialect));
        let delete_when = delete_when.transpose().map_err(|error| error.at("delete_when"))?;
        self.note(&delete_when);
        let mut key_columns = keys.columns.clone();
        let mut window = None;
        // If the event time is itself a key, it already tells the windows apart, and is not added again.
        if let Some((time, windows)) = &windows
            && !keys.columns.contains(&time.column)
        {
            key_columns.push(time.column);
            window = Some(KeyWindow { column: String::new(), micros: windows.length });
        }
        let appends = self.definition.output_mode == OutputMode::Append;
        let latest = KeepLatest {
            keys,
            by,
            windows,
            closes: self.closes(),
            appends,
            keeps_rows: self.needs_earlier_rows(),
            delete_when,
            schema: Arc::clone(&schema),
            cells,
            earlier_cells,
            slot,
        };
        self.add_seed("`keep: latest`", &latest.keys.columns, Kind::Latest(Box::new(latest.clone())))?;
        self.fold(latest, slot, schema, key_columns, window)
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> Result<()> {
        let (windows, in_windows) = self.windows(aggregate.window, aggregate.slide)?;
        let has_windows = windows.is_some();
        let mut aggregation = Aggregation::new(aggregate, windows, self.closes(), &self.schema(), self.dialect)?;
        self.add_seed("`aggregate`", &aggregation.by, Kind::Aggregate)?;
        self.steps.seeds.iter_mut().for_each(|seed| seed.outputs.fill(None));
        aggregation.slot = self.slot(signature::aggregate(&aggregation, &in_windows, &self.schema()), false)?;
        self.keep_ranks(&aggregation)?;
        self.note(aggregation.functions.iter().flat_map(|function| &function.arguments));
        // `window_end`, the second column, is left out of the keys because it follows from `window_start`.
        let keys = (0..aggregation.key_count()).filter(|&column| !(has_windows && column == 1)).collect();
        let slot = aggregation.slot;
        let schema = Arc::clone(&aggregation.schema);
        self.fold(aggregation, slot, schema, keys, None)
    }

    /// `max_by` and `min_by` compare their second argument with the one in the state. Its type is not in the signature,
    /// so it is stored beside it.
    fn keep_ranks(&mut self, aggregation: &Aggregation) -> Result<()> {
        let state = &mut self.steps.states[aggregation.slot];
        let ranks = aggregation.functions.iter().filter_map(|function| function.arguments.get(1));
        let ranks = Vec::from_iter(ranks.map(|rank| Column::new(&rank.text, rank.data_type.clone())));
        let is_stored = self.stored.iter().any(|stored| stored.signature == state.signature);
        let matches = |at: usize| {
            state.columns.get(at).is_some_and(|held| Cell::is_same_under(&held.data_type, &ranks[at].data_type))
        };
        if self.retyping.has_changes
            && is_stored
            && let Some(at) = (0..ranks.len()).find(|&at| !matches(at))
        {
            let cause = format!("the state orders rows by `{}` under its earlier type", ranks[at].name);
            return Err(Error::conflict(cause).with_advice("Use `rebuild`"));
        }
        state.columns = ranks;
        Ok(())
    }

    fn history(&mut self, given: &definition::History) -> Result<()> {
        let schema = self.schema();
        let of_snapshots = self.definition.keeps_snapshot_history();
        let mut history = History::new(given, &schema, self.surroundings.incidental, of_snapshots, self.dialect)?;
        history.slot = self.slot(signature::history(&history, given.track.is_some(), &schema), false)?;
        history.place(place_columns(&schema, &mut self.steps.states[history.slot].columns, self.retyping)?)?;
        self.note(&history.delete_when);
        self.add_seed("`history`", &history.keys.columns, Kind::History)?;
        if of_snapshots {
            self.watch_unused_watermark()?;
            let (link, columns) = self.trace_back(history.keys.columns.clone(), 0);
            self.insert(link, NoteKeys { columns, is_first: link == 0 });
            self.steps.snapshot_history = Some(history.clone());
        }
        let (slot, output, keys) = (history.slot, Arc::clone(&history.schema), history.result_keys());
        self.fold(history, slot, output, keys, None)
    }

    /// Returns the first link, from `earliest` on, at which these columns have the values that they have now, and their
    /// positions there.
    fn trace_back(&self, mut columns: Vec<usize>, earliest: usize) -> (usize, Vec<usize>) {
        let mut link = self.links.len();
        while link > earliest
            && let Some(sources) = columns.iter().map(|&column| self.links[link - 1].sources[column]).collect()
        {
            (columns, link) = (sources, link - 1);
        }
        (link, columns)
    }

    /// Must be called once for each slot, because `seeds` and `states` are matched by position.
    fn add_seed(&mut self, step: &'static str, keys: &[usize], kind: Kind) -> Result<()> {
        let shard = self.shard_for(keys)?;
        self.steps.seeds.push(Seed::new(step, self.schema(), kind, shard));
        Ok(())
    }

    /// Whether a batch may need a row that an earlier batch brought. An upsert into a table does not, but a sink that
    /// takes messages is told of a deletion with the row that it had.
    fn needs_earlier_rows(&self) -> bool {
        let definition = self.definition;
        let upserts_tables = definition.upserts() && definition.delta_sinks().next().is_some();
        !definition.is_snapshot() && (!upserts_tables || definition.sinks.iter().any(Sink::takes_messages))
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.steps.output)
    }

    fn closes(&self) -> bool {
        self.definition.output_mode != OutputMode::Complete && !self.definition.is_snapshot()
    }

    fn note<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expression>) {
        expressions.into_iter().for_each(|expression| self.steps.note(expression));
    }

    fn project(&mut self, projection: Projection) {
        self.note(projection.computed.iter().chain(&projection.references));
        self.push_projection(projection);
    }

    /// The expressions of `fill` and `flatten` are not the user's, so they are not noted.
    fn push_projection(&mut self, projection: Projection) {
        let output = Arc::clone(&projection.schema);
        let sources = projection.sources.clone();
        self.push(projection, output, |column| sources[column]);
    }

    fn push(&mut self, stage: impl Stage + 'static, output: SchemaRef, source: impl Fn(usize) -> Option<usize>) {
        let sources: Vec<_> = (0..output.fields().len()).map(source).collect();
        for place in self.steps.seeds.iter_mut().flat_map(|seed| &mut seed.outputs) {
            *place = place.and_then(|column| sources.iter().position(|source| *source == Some(column)));
        }
        self.sharding.follow(&sources);
        self.links.push(Link {
            stage: Box::new(stage),
            input: std::mem::replace(&mut self.steps.output, output),
            sources,
        });
    }

    /// Adds a state with this signature, made unique by a number if need be, and returns its slot.
    fn slot(&mut self, described: String, optional: bool) -> Result<usize> {
        if self.steps.folding.is_some() {
            return Err(Error::invalid(
                "nothing that keeps state can follow `aggregate`, `history` or `keep: latest`; put it before",
            ));
        }
        let signature = signature::unique(&described, &self.steps.states);
        let is_free = |stored: &&StoredState| self.steps.states.iter().all(|state| state.signature != stored.signature);
        let free = || self.stored.iter().filter(is_free);
        let stored = free().find(|state| state.signature == signature);
        // A state keeps its first signature when its columns widen.
        let stored = stored.or_else(|| free().find(|state| signature::continues(&state.signature, &described)));
        let signature = stored.map_or(signature, |state| state.signature.clone());
        let columns: Vec<Column> = stored.map(|state| state.columns.clone()).unwrap_or_default();
        self.steps.states.push(StoredState { signature, optional, columns });
        Ok(self.steps.states.len() - 1)
    }

    /// Returns a step's windows, if it has any, and the text that describes them in its signature.
    fn windows(&mut self, length: Option<Span>, slide: Option<Span>) -> Result<(Option<(EventTime, Windows)>, String)> {
        let Some(length) = length else { return Ok((None, String::new())) };
        let time = self.event_time()?;
        let described = signature::windows(length, slide, &time);
        Ok((Some((time, Windows::new(length, slide)?)), described))
    }

    /// Finds the event time in the current schema. The first call also adds the stages that check and watch it.
    fn event_time(&mut self) -> Result<EventTime> {
        let watermark = self.definition.watermark.as_ref().ok_or_else(|| Error::invalid("needs a `watermark`"))?;
        let time = EventTime::new(watermark, &self.schema()).map_err(|error| error.at("watermark.column"))?;
        self.watch(time.clone(), self.links.len());
        Ok(time)
    }

    /// Adds the two event-time stages, unless they are there. The one that rejects unusable times goes just before
    /// `link`, so that earlier steps can deal with such rows first. `Watch` goes as early as the column has the same
    /// values, so that a record moves the watermark even if a step drops it.
    fn watch(&mut self, mut time: EventTime, mut link: usize) {
        if self.has_event_time {
            return;
        }
        self.has_event_time = true;
        self.insert(link, time.clone());
        while let Some(source) = link.checked_sub(1).and_then(|earlier| self.links[earlier].sources[time.column]) {
            (time.column, link) = (source, link - 1);
        }
        self.insert(link, Watch(time));
    }

    fn insert(&mut self, link: usize, stage: impl Stage + 'static) {
        let input = self.links.get(link).map_or_else(|| self.schema(), |link| Arc::clone(&link.input));
        let sources = (0..input.fields().len()).map(Some).collect();
        self.links.insert(link, Link { stage: Box::new(stage), input, sources });
    }

    /// A watermark that no step uses must still advance, so it is watched at the last stage that has its column.
    fn watch_unused_watermark(&mut self) -> Result<()> {
        if self.has_event_time {
            return Ok(());
        }
        let Some(watermark) = self.definition.watermark.as_ref() else { return Ok(()) };
        let schemas: Vec<SchemaRef> =
            self.links.iter().map(|link| Arc::clone(&link.input)).chain([self.schema()]).collect();
        let link =
            schemas.iter().rposition(|schema| find_column(schema.fields(), &watermark.column).is_ok()).unwrap_or(0);
        self.watch(EventTime::new(watermark, &schemas[link]).map_err(|error| error.at("watermark.column"))?, link);
        Ok(())
    }

    fn fold(
        &mut self,
        fold: impl Fold + 'static,
        slot: usize,
        output: SchemaRef,
        keys: Vec<usize>,
        window: Option<KeyWindow>,
    ) -> Result<()> {
        self.watch_unused_watermark()?;
        self.steps.stages = self.links.drain(..).map(|link| link.stage).collect();
        let key_names = keys.iter().map(|&key| output.field(key).name().clone()).collect();
        self.steps.folding = Some(Folding {
            fold: Box::new(fold),
            schema: Arc::clone(&output),
            slot,
            keys,
            key_names,
            window,
            after: Vec::new(),
        });
        self.steps.output = output;
        Ok(())
    }

    fn finish(mut self) -> Result<Steps> {
        self.place_shard()?;
        self.watch_unused_watermark()?;
        let source_of = |column| self.links.iter().rev().try_fold(column, |column, link| link.sources[column]);
        self.steps.sources = (0..self.steps.output.fields().len()).map(source_of).collect();
        let stages = self.links.into_iter().map(|link| link.stage).collect();
        let Steps { folding: Some(folding), output, sources, .. } = &mut self.steps else {
            return Ok(Steps { stages, ..self.steps });
        };
        folding.after = stages;
        for (key, name) in folding.keys.iter().zip(&mut folding.key_names) {
            match sources.iter().position(|source| *source == Some(*key)) {
                Some(column) => name.clone_from(output.field(column).name()),
                None if self.definition.output_mode == OutputMode::Update
                    && self.definition.delta_sinks().next().is_some() =>
                {
                    let message = format!(
                        "`update` finds a table's rows by `{name}`, which a later step drops or changes; keep it as it is, or use `complete`"
                    );
                    return Err(Error::invalid(message).at("output_mode"));
                }
                None => {}
            }
        }
        if let Some((window, name)) = folding.window.as_mut().zip(folding.key_names.last()) {
            window.column.clone_from(name);
        }
        Ok(self.steps)
    }
}
