//! Decodes a chunk of Kafka messages in Confluent's framing. A message that cannot be read fails alone.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{Fields, SchemaRef};
use arrow::error::ArrowError;
use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};

use super::Registry;
use super::types::storable_rows;
use crate::definition::OnNewColumns;
use crate::error::{Error, printable};
use crate::format::context::DecodeContext;
use crate::format::decoded::{Decoded, Malformed};
use crate::format::records::unframed;
use crate::format::{ReadError, Records, as_text, columnar, write};

pub struct Messages {
    pub records: Records,
    runs: Vec<Run>,
    unreadable: BTreeMap<u32, Malformed>,
}

/// Messages of one schema, with a row for each.
struct Run {
    origins: Vec<u32>,
    rows: RecordBatch,
}

/// Why a run cannot be decoded, and the place of the message at fault if that is known.
type Fault = (Option<usize>, String);

impl Messages {
    /// This function blocks if it meets a new schema.
    pub fn read(records: Records, registry: &Registry) -> Result<Self, Error> {
        let mut by_schema = indexmap::IndexMap::<Option<u32>, Vec<u32>, foldhash::fast::RandomState>::default();
        for origin in records.origins() {
            by_schema.entry(unframed(records.bytes_of(origin)).map(|(id, _)| id)).or_default().push(origin);
        }
        let mut messages = Self { records, runs: Vec::new(), unreadable: BTreeMap::new() };
        for (id, origins) in by_schema {
            let Some(id) = id else {
                messages.refuse(&origins, "it lacks the framing of a Schema Registry, a zero byte and an id");
                continue;
            };
            let usable = |schema: Arc<str>| match decoder(id, &schema, 1) {
                Ok(_) => Ok(schema),
                Err(cause) => Err(format!("its schema, with id {id}, cannot be used: {cause}")),
            };
            match registry.schema(id)?.and_then(usable) {
                Ok(schema) => messages.read_runs(id, &schema, &origins),
                Err(cause) => messages.refuse(&origins, &cause),
            }
        }
        Ok(messages)
    }

    /// A decoder that has met a bad message holds a part of it, so the messages around that one are decoded afresh.
    fn read_runs(&mut self, id: u32, schema: &str, origins: &[u32]) {
        let mut waiting = vec![origins];
        while let Some(origins) = waiting.pop() {
            if origins.is_empty() {
                continue;
            }
            let decoded = catch_unwind(AssertUnwindSafe(|| self.read_run(id, schema, origins)));
            match decoded.unwrap_or_else(|_| Err((None, "it holds a value that the reader cannot".to_owned()))) {
                Ok(rows) => self.runs.push(Run { origins: origins.to_vec(), rows }),
                Err((None, _)) if origins.len() > 1 => {
                    let (first, second) = origins.split_at(origins.len() / 2);
                    waiting.extend([second, first]);
                }
                Err((at, cause)) => {
                    let at = at.unwrap_or(0);
                    self.refuse(&origins[at..=at], &format!("it is not Avro of the schema with id {id}: {cause}"));
                    waiting.extend([&origins[at + 1..], &origins[..at]]);
                }
            }
        }
    }

    fn read_run(&self, id: u32, schema: &str, origins: &[u32]) -> Result<RecordBatch, Fault> {
        let somewhere = |cause: ArrowError| (None, cause.to_string());
        let mut decoder = decoder(id, schema, origins.len()).map_err(somewhere)?;
        for (at, &origin) in origins.iter().enumerate() {
            let message = self.records.bytes_of(origin);
            let taken = decoder.decode(message).map_err(|cause| (Some(at), cause.to_string()))?;
            if taken != message.len() || decoder.capacity() != origins.len() - at - 1 {
                return Err((Some(at), "it is too short or too long".to_owned()));
            }
        }
        let rows = decoder.flush().map_err(|cause| somewhere(cause.into()))?;
        storable_rows(&rows.expect("each message has given a row")).map_err(somewhere)
    }

    fn refuse(&mut self, origins: &[u32], cause: &str) {
        self.unreadable.extend(origins.iter().map(|&origin| (origin, Malformed::record(printable(cause)))));
    }

    /// The columns of the messages that can be read.
    pub fn schemas(&self) -> impl Iterator<Item = &Fields> {
        self.runs.iter().map(|run| run.rows.schema_ref().fields())
    }

    /// A message for people: its row as JSON or, if it has none, its bytes.
    pub fn text_of(&self, origin: u32) -> String {
        let row =
            self.runs.iter().find_map(|run| Some(write::json_of(&run.rows, run.origins.binary_search(&origin).ok()?)));
        row.unwrap_or_else(|| as_text(self.records.bytes_of(origin)).into_owned())
    }

    /// Converts the rows to the stream's columns, in the order of their messages.
    pub fn decode(&self, context: DecodeContext, schema: &SchemaRef) -> Result<Decoded, ReadError> {
        let mut all = Decoded::new(RecordBatch::new_empty(Arc::clone(schema)), Vec::new());
        all.malformed = self.unreadable.clone();
        let mut parts = Vec::new();
        let mut places = Vec::new();
        for Run { origins, rows } in &self.runs {
            let chunk =
                columnar::Chunk { file: self.records.file, folders: Vec::new(), rows: rows.clone(), first_row: 0 };
            let part = match chunk.decode(context, schema) {
                Err(ReadError::Unreadable(cause)) if context.options.new_columns != OnNewColumns::Fail => {
                    all.malformed
                        .extend(origins.iter().map(|&origin| (origin, Malformed::record(format!("it {cause}")))));
                    continue;
                }
                part => part?,
            };
            places.extend(part.origins.iter().enumerate().map(|(row, &at)| (origins[at as usize], (parts.len(), row))));
            all.malformed.extend(part.malformed.into_iter().map(|(at, fault)| (origins[at as usize], fault)));
            all.ignored.extend(part.ignored);
            parts.push(part.batch);
        }
        places.sort_unstable();
        let (origins, places): (_, Vec<_>) = places.into_iter().unzip();
        all.origins = origins;
        match &parts[..] {
            [only] => all.batch = only.clone(),
            _ if places.is_empty() => {}
            _ => all.batch = interleave_record_batch(&Vec::from_iter(&parts), &places).map_err(Error::from)?,
        }
        Ok(all)
    }
}

fn decoder(id: u32, schema: &str, rows: usize) -> Result<Decoder, ArrowError> {
    let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
    let fingerprint = store.set(Fingerprint::Id(id), AvroSchema::new(schema.to_owned()))?;
    ReaderBuilder::new()
        .with_writer_schema_store(store)
        .with_active_fingerprint(fingerprint)
        .with_batch_size(rows)
        .build_decoder()
}
