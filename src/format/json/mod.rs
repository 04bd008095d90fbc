//! Decodes JSON. Each record is parsed straight into the columns, with no document tree in between.

mod column;
mod drift;
mod inference;
mod names;
mod non_finite;
mod object;
mod parser;
mod scalar;
mod shape;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::datatypes::SchemaRef;
use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde_json::Value;

pub use self::inference::SchemaInference;
pub use self::names::Names;
use self::object::Object;
use self::parser::Parser;
pub use self::shape::widens_for;
use super::context::DecodeContext;
use super::decoded::{Decoded, Malformed};
use super::options::Kind;
use super::records::{TextRecords, unframed};
use super::split::Nesting;
use super::{FolderColumn, MAX_RECORD_BYTES, Options, ReadError, Records};
use crate::definition::{Mode, OnNewColumns};
use crate::error::{Error, excerpt};
use crate::record::{InputSchema, Origin};
use crate::schema::MAX_COLUMNS;

const MAX_DEPTH: usize = 100;
const MAX_NEW_COLUMNS_PER_RECORD: usize = 200;
/// Each element of an array of objects takes a cell for every field of the column, however few fields the element has.
/// This constant and the next limit how many such cells a record may take.
const MAX_CELLS_PER_BYTE: usize = 32;
const MAX_EMPTY_CELLS: usize = 4 << 20;
const IGNORED_NAMES_KEPT: usize = 6;
/// The size of a chunk's columns is estimated from this many records.
const SAMPLE_RECORDS: u32 = 32;

/// Decodes JSON records, and also lines of text, each of which is treated as a record with one member.
pub fn decode(context: DecodeContext, texts: TextRecords, schema: &SchemaRef) -> Result<Decoded, ReadError> {
    let records = texts.records;
    let mut builder = Builder::new(context, &records.folders)?;
    for (origin, text) in texts.iter() {
        if origin == SAMPLE_RECORDS {
            builder.root.reserve_times(records.times_as_large_as_first(SAMPLE_RECORDS) * 9 / 8);
        }
        match text {
            Ok(line) if matches!(context.options.kind, Kind::Text) => builder.push_line(origin, line)?,
            Ok(json) => builder.push_json(origin, json)?,
            Err(fault) => {
                builder.malformed.insert(origin, fault);
            }
        }
    }
    for (&origin, fault) in &mut builder.malformed {
        if unframed(records.body_of(origin)).is_some() {
            fault.cause.push_str(". It has the framing of a Schema Registry; see `format: avro`");
        }
    }
    if !context.is_inferred && !drift::fit_if_widened(context, &builder.misfits_among(records))?.is_empty() {
        return Err(ReadError::NeedsInference);
    }
    builder.finish(schema)
}

/// Returns the records that schema inference may use: first those that fit the columns, and then those that need wider
/// ones. A record that is going to the quarantine must not decide any type.
fn valid_records<'r>(context: DecodeContext, texts: TextRecords<'r>) -> Result<[Vec<Cow<'r, str>>; 2], ReadError> {
    let mut builder = Builder::for_trial(context)?;
    let mut valid = Vec::new();
    for (origin, json) in texts.iter().filter_map(|(origin, text)| Some((origin, text.ok()?))) {
        builder.push_json(origin, json)?;
        let (_, unknown_keys) = builder.state.members;
        let limit = if builder.root.is_empty() { MAX_COLUMNS } else { MAX_NEW_COLUMNS_PER_RECORD };
        if builder.origins.last() == Some(&origin) && unknown_keys <= limit {
            valid.push(drift::as_json(json));
        }
    }
    Ok([valid, drift::fit_if_widened(context, &builder.misfits_among(texts.records))?])
}

/// Builds the columns of one chunk.
pub struct Builder<'a> {
    schema: &'a InputSchema,
    root: Object<'a>,
    state: ParseState<'a>,
    is_inferred_already: bool,
    /// Whether the records hold only some of each row's columns, so that one with no known column is not an error.
    pub is_partial: bool,
    /// How many cells a row takes.
    width: usize,
    rescued: StringBuilder,
    origins: Vec<u32>,
    malformed: BTreeMap<u32, Malformed>,
    /// The records with a value that does not fit its column's type.
    misfits: Vec<u32>,
}

/// What parsing a record needs and finds, apart from its values.
struct ParseState<'a> {
    options: &'a Options,
    new_columns: OnNewColumns,
    /// Why parsing was stopped, if the cause was not a syntax error.
    stop: Option<Stop>,
    /// The JSON text of the rescued values, by path. A path inside an array may have several values.
    rescued: IndexMap<String, Vec<String>>,
    ignored: Vec<String>,
    /// How many of the last object's members have a column, and how many have none.
    members: (usize, usize),
    /// How many more cells the record's arrays and maps may take.
    cells_left: usize,
    /// Whether a value of the current record has not fitted its column's type.
    has_misfit: bool,
}

enum Stop {
    Invalid(Malformed),
    /// The record takes too many cells. Unlike an invalid value, this is not read as null in permissive mode.
    Oversized(Malformed),
    NewColumn(String),
}

impl ParseState<'_> {
    fn take_cells(&mut self, count: usize) -> Option<()> {
        let cause =
            "its arrays hold too many objects that lack most of their column's fields; declare the column a string";
        if count > self.cells_left {
            return self.stop(Stop::Oversized(Malformed::record(cause)));
        }
        self.cells_left -= count;
        Some(())
    }

    /// Notes why the record cannot be read, and returns the `None` that ends its parsing.
    #[cold]
    fn stop(&mut self, stop: Stop) -> Option<()> {
        self.stop = Some(stop);
        None
    }

    fn stop_at_misfit(&mut self, fault: Malformed) -> Option<()> {
        self.has_misfit = true;
        self.stop(Stop::Invalid(fault))
    }

    fn note_ignored(&mut self, name: &str) {
        let is_wanted = self.options.warns_of_new_columns && self.ignored.len() < IGNORED_NAMES_KEPT;
        if is_wanted && self.ignored.iter().all(|known| known != name) {
            self.ignored.push(name.to_owned());
        }
    }
}

impl<'a> Builder<'a> {
    pub fn new(context: DecodeContext<'a>, folders: &'a [FolderColumn]) -> Result<Self, ReadError> {
        let columns = context.schema.columns.iter().map(|input| {
            (
                input.column.name.as_str(),
                &input.column.data_type,
                !input.is_typed_by_user() && input.origin != Origin::Folder,
            )
        });
        let options = context.options;
        let mut root = Object::new("", columns.collect(), context.options);
        if !root.default_to(folders) && !context.is_inferred {
            return Err(ReadError::NeedsInference);
        }
        Ok(Self {
            schema: context.schema,
            misfits: Vec::new(),
            root,
            state: ParseState {
                options,
                new_columns: options.new_columns,
                stop: None,
                rescued: IndexMap::new(),
                ignored: Vec::new(),
                members: (0, 0),
                cells_left: 0,
                has_misfit: false,
            },
            is_inferred_already: context.is_inferred,
            is_partial: false,
            width: context.schema.cells_per_row(),
            rescued: StringBuilder::new(),
            origins: Vec::new(),
            malformed: BTreeMap::new(),
        })
    }

    pub fn note_ignored(&mut self, name: &str) {
        self.state.note_ignored(name);
    }

    pub fn push_json(&mut self, origin: u32, json: &str) -> Result<(), ReadError> {
        let outcome = self.read(json);
        if outcome.is_err()
            && let Some(quoted) = non_finite::quoted(json)
        {
            self.discard_record();
            self.state.has_misfit = false;
            return self.push_json(origin, &quoted);
        }
        self.finish_record(origin, outcome)
    }

    fn misfits_among<'r>(&self, records: &'r Records) -> Vec<&'r str> {
        self.misfits.iter().filter_map(|&origin| std::str::from_utf8(records.body_of(origin)).ok()).collect()
    }

    fn discard_record(&mut self) {
        self.state.rescued.clear();
        self.root.truncate(self.origins.len());
    }

    /// Says what can be done about a value that does not fit its column.
    fn advise(&self, fault: &mut Malformed) {
        let path = fault.column.as_deref().unwrap_or_default();
        let is_its_column =
            |name: &str| path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let input = self.schema.columns.iter().find(|input| is_its_column(&input.column.name));
        fault.cause.extend(input.map(|input| input.way_out()));
    }

    fn push_line(&mut self, origin: u32, line: &str) -> Result<(), ReadError> {
        let outcome = self.root.push_only(line, self.origins.len());
        self.finish_record(origin, outcome.map_err(Stop::Invalid))
    }

    fn read(&mut self, json: &str) -> Result<(), Stop> {
        self.state.cells_left = 4 * self.width + json.len() / 2 + MAX_EMPTY_CELLS.min(MAX_CELLS_PER_BYTE * json.len());
        let mut parser = Parser::new(json);
        let is_read = json.len() <= MAX_RECORD_BYTES
            && self.root.read(&mut parser, self.origins.len(), &mut self.state).is_some()
            && parser.peek().is_none();
        if !is_read {
            // A limit or a syntax error anywhere in the record takes precedence over any fault that was found before it.
            let stop = self.state.stop.take();
            let invalid = |cause: String| Stop::Invalid(Malformed::record(cause));
            let broken = exceeded_limit(json).or_else(|| syntax_error(json)).map(invalid);
            return Err(broken.or(stop).unwrap_or_else(|| invalid(unusable_json(json).to_owned())));
        }
        let options = self.state.options;
        let (known, unknown) = self.state.members;
        let is_all_ignored =
            unknown > 0 && options.new_columns == OnNewColumns::Ignore && options.mode != Mode::Permissive;
        if known == 0 && !self.is_partial && (is_all_ignored || self.root.is_empty()) {
            return Err(Stop::Invalid(Malformed::record("it has none of the schema's columns")));
        }
        Ok(())
    }

    fn finish_record(&mut self, origin: u32, outcome: Result<(), Stop>) -> Result<(), ReadError> {
        let has_misfit = std::mem::take(&mut self.state.has_misfit);
        self.misfits.extend(has_misfit.then_some(origin));
        let mut fault = match outcome {
            Ok(()) => {
                self.origins.push(origin);
                self.keep_rescued();
                return Ok(());
            }
            Err(Stop::Invalid(fault) | Stop::Oversized(fault)) => fault,
            Err(Stop::NewColumn(path)) if self.state.options.new_columns == OnNewColumns::Fail => {
                let cause = format!("brings `{}`, and `on_new_columns` is `fail`; extend `schema`", excerpt(&path));
                return Err(ReadError::Unreadable(cause));
            }
            Err(Stop::NewColumn(_)) if !self.is_inferred_already => return Err(ReadError::NeedsInference),
            Err(Stop::NewColumn(path)) => Malformed::record(format!(
                "no column can be added for `{}`: it clashes with one that the stream makes, or there are too many; \
                 see `on_new_columns`",
                excerpt(&path)
            )),
        };
        if has_misfit && fault.column.is_some() {
            self.advise(&mut fault);
        }
        self.discard_record();
        self.malformed.insert(origin, fault);
        Ok(())
    }

    fn keep_rescued(&mut self) {
        if self.state.options.new_columns != OnNewColumns::Rescue {
            return;
        }
        let member = |(path, values): (String, Vec<String>)| match &values[..] {
            [only] => format!("{}:{only}", Value::from(path)),
            several => format!("{}:[{}]", Value::from(path), several.join(",")),
        };
        let members: Vec<String> = self.state.rescued.drain(..).map(member).collect();
        self.rescued.append_option((!members.is_empty()).then(|| format!("{{{}}}", members.join(","))));
    }

    pub fn finish(mut self, schema: &SchemaRef) -> Result<Decoded, ReadError> {
        let mut columns = self.root.finish()?;
        if schema.fields().len() > columns.len() {
            columns.push(Arc::new(self.rescued.finish()));
        }
        let count = RecordBatchOptions::new().with_row_count(Some(self.origins.len()));
        let batch = RecordBatch::try_new_with_options(Arc::clone(schema), columns, &count).map_err(Error::from)?;
        Ok(Decoded { malformed: self.malformed, ignored: self.state.ignored, ..Decoded::new(batch, self.origins) })
    }
}

/// Returns the cause if a record is too long or too deeply nested to be parsed.
fn exceeded_limit(json: &str) -> Option<String> {
    if json.len() > MAX_RECORD_BYTES {
        return Some(format!("it is over {} MiB, the limit", MAX_RECORD_BYTES >> 20));
    }
    let is_too_deep = || {
        let mut nesting = Nesting::default();
        json.bytes().any(|byte| {
            nesting.follow(byte);
            nesting.depth > MAX_DEPTH
        })
    };
    let has_many_brackets = memchr::memchr2_iter(b'{', b'[', json.as_bytes()).nth(MAX_DEPTH).is_some();
    (has_many_brackets && is_too_deep()).then(|| format!("it is nested too deep: over {MAX_DEPTH} levels"))
}

fn syntax_error(json: &str) -> Option<String> {
    serde_json::from_str::<IgnoredAny>(json).err().map(|error| format!("it is not JSON: {error}"))
}

/// Says why the parser refuses a text whose syntax is right.
fn unusable_json(json: &str) -> &'static str {
    if json.trim_start().starts_with('{') { "a key has half of a surrogate pair" } else { "it is not a JSON object" }
}
