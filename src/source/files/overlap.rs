//! Tells whether a rewritten file repeats records that were loaded. The ledger keeps the hashes of a few records of
//! each version, and every record of the next version is compared with them.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::change::Change;

use crate::format::{CHUNK_BYTES, Decoded, ReadError};
use crate::record::{FileEntry, RecordSample, SampledRecord};
use crate::source::DecodedChunk;
use crate::value::{is_empty_json_object, is_null_marker};

const SAMPLE_SIZE: usize = 16;

/// The samples of a batch's chunks, by file and place.
#[derive(Default)]
pub struct Samples(BTreeMap<(usize, u64), RecordSample>);

impl Samples {
    pub fn add(&mut self, file: usize, place: u64, sample: RecordSample) {
        self.0.insert((file, place), sample);
    }

    pub fn of_file(&self, file: usize) -> RecordSample {
        let chunks = self.0.range((file, 0)..=(file, u64::MAX));
        chunks.fold(RecordSample::default(), |sample, (_, chunk)| sample.followed_by(chunk))
    }
}

impl RecordSample {
    /// A chunk of a large file gives fewer records, since the file's other chunks give some too.
    pub fn of_chunk(decoded: &Decoded, file_bytes: u64) -> Self {
        let rows = decoded.origins.len();
        let wanted = (2 * SAMPLE_SIZE * CHUNK_BYTES / file_bytes.max(1) as usize).clamp(2, SAMPLE_SIZE).min(rows);
        let numbers: Vec<usize> = (0..wanted).map(|at| at * (rows - 1) / (wanted - 1).max(1)).collect();
        let columns = decoded.batch.num_columns();
        let count = (rows + decoded.malformed.len()) as u64;
        let mut hashes = vec![0; wanted];
        add_columns(&mut hashes, &decoded.batch, &numbers, 0..columns);
        let filled = numbers.into_iter().zip(hashes).filter(|&(_, hash)| hash != 0);
        let records =
            filled.map(|(number, hash)| SampledRecord { number: number as u64, columns: columns as u64, hash });
        Self { count, records: records.collect() }
    }

    /// The sample of both runs of records together. It drops the records that are closest to their neighbours.
    pub fn followed_by(mut self, later: &Self) -> Self {
        self.records
            .extend(later.records.iter().map(|record| SampledRecord { number: self.count + record.number, ..*record }));
        self.count += later.count;
        while self.records.len() > SAMPLE_SIZE {
            let gap_without = |at: &usize| self.records[at + 1].number - self.records[at - 1].number;
            self.records.remove((1..self.records.len() - 1).min_by_key(gap_without).unwrap_or(1));
        }
        self
    }
}

/// Adds columns to each row's hash. A hash is a sum over the row's values, each with its column's name, so that it
/// does not depend on how the file spells the record, on the order of its columns, or on columns without a value.
fn add_columns(hashes: &mut [u64], batch: &RecordBatch, rows: &[usize], columns: Range<usize>) {
    let mut bytes = Vec::with_capacity(256);
    for at in columns {
        bytes.clear();
        let name = batch.schema_ref().field(at).name();
        if name.is_ascii() {
            bytes.extend(name.bytes().map(|letter| letter.to_ascii_lowercase()));
        } else {
            bytes.extend(name.to_lowercase().bytes());
        }
        let seed = xxh3_64(&bytes);
        let values = batch.column(at);
        let texts = values.as_string_opt::<i32>();
        for (hash, &row) in hashes.iter_mut().zip(rows) {
            let spelled = match texts {
                Some(texts) if texts.is_valid(row) => spelled_text(texts.value(row)),
                _ => {
                    bytes.clear();
                    spell(values, row, &mut bytes);
                    &bytes
                }
            };
            if !spelled.is_empty() {
                *hash = hash.wrapping_add(xxh3_64_with_seed(spelled, seed));
            }
        }
    }
}

fn spelled_text(text: &str) -> &[u8] {
    if is_null_marker(text) || is_empty_json_object(text) { &[] } else { text.as_bytes() }
}

/// Writes a value so that it reads the same after its column has widened. What may become null then writes nothing.
fn spell(values: &ArrayRef, row: usize, out: &mut Vec<u8>) {
    let mut part = |values: &ArrayRef, row: usize| {
        let length = out.len();
        spell(values, row, out);
        out.extend((out.len() > length).then_some(0));
    };
    match values.data_type() {
        _ if values.is_null(row) => {}
        DataType::Struct(_) => values.as_struct().columns().iter().for_each(|member| part(member, row)),
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(row);
            (0..items.len()).for_each(|item| part(&items, item));
        }
        DataType::Utf8 => out.extend(spelled_text(values.as_string::<i32>().value(row))),
        data_type => {
            let text = array_value_to_string(values, row).unwrap_or_default();
            let has_fraction = data_type.is_numeric() && text.contains('.') && !text.contains('e');
            let text = if has_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
            out.extend(text.trim_end_matches('Z').trim_end_matches("T00:00:00").as_bytes());
        }
    }
}

/// Fails a file if the chunk has a record that is in a sample of what was loaded from the file's path.
pub fn refuse_repeated_records(entry: &FileEntry, change: Change, chunk: DecodedChunk) -> Result<(), ReadError> {
    let mut samples: Vec<&RecordSample> = entry.earlier.iter().flat_map(|version| &version.sample).collect();
    // Lines that were appended may repeat their own file. They may not repeat an earlier version, which happens when a
    // file is filled again after it was emptied.
    if !matches!(change, Change::Grown(_)) {
        samples.extend(&entry.sample);
    }
    let Some(row) = first_sampled_row(&samples, &chunk.decoded.batch) else { return Ok(()) };
    let line = chunk.originals.lines([chunk.decoded.origins[row]])[0];
    Err(ReadError::Unreadable(format!(
        "was rewritten, and line {line} is a record that was loaded from it before, so loading it would double rows. \
         Set `on_change: replace` to swap the file's earlier rows for these, or `on_change: reload` to load them all \
         again; or add a `dedup` step"
    )))
}

fn first_sampled_row(samples: &[&RecordSample], rows: &RecordBatch) -> Option<usize> {
    let mut sought = BTreeMap::<usize, foldhash::HashSet<u64>>::new();
    for record in samples.iter().flat_map(|sample| &sample.records) {
        sought.entry(rows.num_columns().min(record.columns as usize)).or_default().insert(record.hash);
    }
    let mut hashes = vec![0; rows.num_rows()];
    let every_row: Vec<usize> = (0..rows.num_rows()).collect();
    let mut hashed = 0;
    let found = sought.into_iter().filter_map(|(columns, sought)| {
        add_columns(&mut hashes, rows, &every_row, std::mem::replace(&mut hashed, columns)..columns);
        hashes.iter().position(|hash| sought.contains(hash))
    });
    found.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_stays_spread_over_a_file_that_grows_line_by_line() {
        let line = RecordSample { count: 1, records: vec![SampledRecord { number: 0, columns: 1, hash: 1 }] };
        let sample = (0..10_000).fold(RecordSample::default(), |sample, _| sample.followed_by(&line));
        let numbers: Vec<u64> = sample.records.iter().map(|record| record.number).collect();
        assert_eq!((numbers.len(), numbers[0], numbers[SAMPLE_SIZE - 1]), (SAMPLE_SIZE, 0, 9_999));
        assert!(numbers.windows(2).all(|pair| pair[1] - pair[0] < 10_000 / 7), "{numbers:?}");
    }
}
