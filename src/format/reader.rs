//! Reads any format, by handing the work to that format's module.

use std::io::Read;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, SchemaRef};

use super::compression::{compression_of, unpack};
use super::context::DecodeContext;
use super::decoded::Decoded;
use super::options::{Kind, Options};
use super::originals::Originals;
use super::split::Splitter;
use super::{Input, Outcome, ReadError, Records, avro, columnar, csv, json, names, spelling};
use crate::definition::FileCompression;
use crate::record::InputSchema;
use crate::schema::Column;
use crate::value::is_empty_json_object;

/// A chunk may decode to this many cells, which bounds its memory however short its records are.
const MAX_CELLS: usize = 1 << 20;

/// Reads the input of one attempt at a batch.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub options: &'a Options,
    pub schema: &'a InputSchema,
    /// The result of schema inference over the whole batch, if that was needed.
    pub inference: Option<&'a SchemaInference>,
    /// Whether this reader is running the schema inference pass.
    pub is_inferring: bool,
}

/// A run of whole records from one file or partition.
pub enum Chunk {
    Csv(csv::Chunk),
    Records(Records),
    Columnar(columnar::Chunk),
}

impl Chunk {
    /// The position of the chunk's file or partition in the batch.
    pub fn file(&self) -> usize {
        match self {
            Self::Csv(chunk) => chunk.part.file,
            Self::Records(records) => records.file,
            Self::Columnar(chunk) => chunk.file,
        }
    }

    pub fn text_bytes(&self) -> Option<usize> {
        match self {
            Self::Csv(chunk) => Some(chunk.text_bytes()),
            Self::Records(records) => Some(records.text_bytes()),
            Self::Columnar(_) => None,
        }
    }
}

impl<'a> Reader<'a> {
    pub fn read(
        &self,
        raw: &mut dyn Read,
        input: &Input,
        emit: &mut dyn FnMut(Chunk) -> Result<(), ReadError>,
    ) -> Result<Outcome, ReadError> {
        let compression = compression_of(input.path, self.options.compression);
        let mut outcome = Outcome::default();
        match &self.options.kind {
            // Many exports give tab-separated text the extension `.xls`, so that Excel opens it.
            Kind::Csv(options)
                if let Some(format) = names::format_by_name(input.path)
                    && format != options.label()
                    && names::extension(input.path) != "xls" =>
            {
                let expected = if options.sheet.is_some() { "a workbook" } else { "CSV" };
                return Err(ReadError::Unreadable(format!(
                    "is not {expected} by its name; set `format` (`--format {format}`), or `glob` to pass over it"
                )));
            }
            Kind::Csv(options) => return self.csv(options).read(raw, input, &mut |chunk| emit(Chunk::Csv(chunk))),
            Kind::Columnar(kind) => {
                kind.read(raw, input, self.schema, self.is_inferring, &mut |chunk| emit(Chunk::Columnar(chunk)))?
            }
            kind => {
                let passed_over = unpack(raw, compression, kind.extensions(), |bytes, member| {
                    let mut records = Records::new(input.file);
                    records.member = member.map(String::from);
                    records.folders = input.folders.clone();
                    let splitter = Splitter { records, emit: &mut |records| emit(Chunk::Records(records)) };
                    let text = spelling::decoded(names::require_text(bytes)?, self.options.encoding);
                    outcome.resume = match kind {
                        Kind::Json { multi_line } => splitter.json(text, *multi_line, input.resume)?,
                        _ => Some(splitter.lines(text, true, input.resume)?),
                    };
                    Ok(())
                })?;
                outcome.warnings.extend(passed_over);
            }
        }
        if compression != FileCompression::None {
            outcome.resume = None;
        }
        Ok(outcome)
    }

    /// Splits a chunk that would decode to too many cells. However short a record is, it takes a cell in every column.
    pub fn in_parts(&self, chunk: Chunk) -> Vec<Chunk> {
        let most = (MAX_CELLS / self.schema.cells_per_row().max(1)).max(1);
        match chunk {
            Chunk::Csv(chunk) => chunk.in_parts(most).into_iter().map(Chunk::Csv).collect(),
            Chunk::Records(records) => records.in_parts(most).into_iter().map(Chunk::Records).collect(),
            Chunk::Columnar(chunk) => chunk.in_parts(most).into_iter().map(Chunk::Columnar).collect(),
        }
    }

    /// Decodes a chunk. `schema` has the input's columns, followed by `_rescued` if new columns are rescued.
    pub fn decode(&self, chunk: Chunk, schema: &SchemaRef) -> Result<(Decoded, Originals), ReadError> {
        let (mut decoded, originals) = match (chunk, &self.options.kind) {
            (Chunk::Csv(chunk), Kind::Csv(options)) => {
                let text = chunk.tokenized(options)?;
                (self.csv(options).decode(&text, schema)?, Originals::Csv(text))
            }
            (Chunk::Records(records), Kind::AvroMessages(registry)) => {
                let messages = avro::Messages::read(records, registry)?;
                (messages.decode(self.context(), schema)?, Originals::Avro(messages))
            }
            (Chunk::Records(records), kind) => {
                let texts = records.checked(self.options.encoding)?;
                let decoded = match kind {
                    Kind::Csv(options) => self.csv(options).decode_messages(texts, schema)?,
                    _ => json::decode(self.context(), texts, schema)?,
                };
                (decoded, Originals::Records(records))
            }
            (Chunk::Columnar(chunk), _) => (chunk.decode(self.context(), schema)?, Originals::Columnar(chunk)),
            (Chunk::Csv(_), _) => unreachable!("only CSV is cut into such chunks"),
        };
        if let Some(records) =
            originals.records().filter(|_| self.options.keeps_tombstones && !self.schema.columns.is_empty())
        {
            decoded.add_null_rows(records.tombstones())?;
        }
        decoded.drop_malformed(self.schema)?;
        if self.inference.is_none() && self.has_first_values(&decoded) {
            return Err(ReadError::NeedsInference);
        }
        if let Some(records) = originals.records() {
            decoded.empty = (records.count() - decoded.origins.len() - decoded.malformed.len()) as u64;
        }
        Ok((decoded, originals))
    }

    /// Whether the rows have a value for a part of a column that has had none, and so has no type yet.
    fn has_first_values(&self, decoded: &Decoded) -> bool {
        let is_value = |text: &str| match &self.options.kind {
            Kind::Csv(options) => !options.is_null(text.trim()),
            _ => !is_empty_json_object(text),
        };
        let mut columns = self.schema.columns.iter().zip(decoded.batch.columns());
        columns.any(|(input, values)| has_untyped_value(values, input.observed_type(), &is_value))
    }

    fn context(&self) -> DecodeContext<'a> {
        DecodeContext { options: self.options, schema: self.schema, is_inferred: self.inference.is_some() }
    }

    fn csv(&self, options: &'a csv::Options) -> csv::Reader<'a> {
        let inference = self.inference.map(|inference| &inference.csv);
        csv::Reader { options, schema: self.schema, inference, is_inferring: self.is_inferring }
    }
}

fn has_untyped_value(values: &ArrayRef, observed: &DataType, is_value: &impl Fn(&str) -> bool) -> bool {
    match observed {
        DataType::Null => values.as_string::<i32>().iter().flatten().any(is_value),
        DataType::List(item) => has_untyped_value(values.as_list::<i32>().values(), item.data_type(), is_value),
        DataType::Struct(fields) => {
            let mut members = values.as_struct().columns().iter().zip(fields);
            members.any(|(member, field)| has_untyped_value(member, field.data_type(), is_value))
        }
        _ => false,
    }
}

impl Kind {
    fn extensions(&self) -> &'static [&'static str] {
        if matches!(self, Self::Text) { &[] } else { names::JSON }
    }
}

/// A pass over a batch that loads nothing, but finds its new columns, their types, and the columns that need wider ones.
#[derive(Default)]
pub struct SchemaInference {
    csv: csv::SchemaInference,
    others: json::SchemaInference,
}

impl SchemaInference {
    /// Examines one chunk. `place` is the chunk's position among all the chunks of the batch.
    pub fn observe(&mut self, reader: &Reader, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        match (chunk, &reader.options.kind) {
            (Chunk::Csv(chunk), Kind::Csv(options)) => self.csv.observe(chunk, reader.schema, options)?,
            (Chunk::Records(records), Kind::AvroMessages(registry)) => {
                let file = records.file;
                // Messages that cannot be read are records too, and have to reach the quarantine.
                for fields in avro::Messages::read(records, registry)?.schemas().chain([&Default::default()]) {
                    self.others.observe_fields(place, file, fields, Vec::new());
                }
            }
            (Chunk::Records(records), _) => {
                self.others.observe(reader.context(), place, records.checked(reader.options.encoding)?)?;
            }
            (Chunk::Columnar(chunk), _) => {
                self.others.observe_fields(place, chunk.file, chunk.rows.schema_ref().fields(), chunk.folders);
            }
            (Chunk::Csv(_), _) => unreachable!("only CSV is cut into such chunks"),
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.csv.merge(other.csv);
        self.others.merge(other.others);
    }

    /// Whether any record was seen, even a malformed one.
    pub fn has_records(&self) -> bool {
        self.csv.has_records || self.others.has_records()
    }

    /// Returns `known` extended with the new columns of the `wanted` files. A new column that `table` already has takes
    /// its type from there. The known columns are widened as far as their values ask.
    pub fn extend(
        &self,
        known: &InputSchema,
        options: &Options,
        table: &[Column],
        wanted: impl Fn(usize) -> bool,
    ) -> InputSchema {
        match &options.kind {
            Kind::Csv(csv) => self.csv.extend(known, csv, table, wanted),
            _ => self.others.extend(known, options.new_columns, table, wanted),
        }
    }
}
