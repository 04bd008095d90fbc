//! Writes rows as JSON, CSV and lines of text.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub use super::packing::Packer;
use crate::error::{Error, Result};

/// Returns the rows as JSON objects, one on each line.
pub fn json_lines(rows: &RecordBatch) -> Result<String> {
    let mut lines = Vec::new();
    encode(&StructArray::from(rows.clone()), &mut lines, |lines| lines.push(b'\n'))?;
    String::from_utf8(lines).map_err(Error::fatal)
}

/// A row whose values stay as JSON text, so that no decimal loses digits by passing through a float.
pub type JsonRow = indexmap::IndexMap<String, Box<serde_json::value::RawValue>>;

pub fn json_rows(rows: &RecordBatch) -> Result<Vec<JsonRow>> {
    Ok(json_lines(rows)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

pub fn json_of(rows: &RecordBatch, row: usize) -> String {
    json_lines(&rows.slice(row, 1)).map_or_else(|error| error.message, |line| line.trim_end().to_owned())
}

/// Returns each value as text. Nested values become JSON, and bytes become base 64.
pub fn texts(values: &ArrayRef) -> Result<StringArray> {
    let spelled: Vec<String> = match values.data_type() {
        DataType::Utf8 => return Ok(values.as_string().clone()),
        DataType::Binary => {
            values.as_binary::<i32>().iter().map(|bytes| BASE64_STANDARD.encode(bytes.unwrap_or_default())).collect()
        }
        data_type if data_type.is_nested() => {
            let mut all = Vec::new();
            encode(values, &mut Vec::new(), |json| {
                all.push(String::from_utf8_lossy(&std::mem::take(json)).into_owned())
            })?;
            all
        }
        _ => {
            let formatter = ArrayFormatter::try_new(values, &FormatOptions::new())?;
            (0..values.len()).map(|row| formatter.value(row).to_string()).collect()
        }
    };
    Ok(spelled.into_iter().enumerate().map(|(row, text)| values.is_valid(row).then_some(text)).collect())
}

fn encode(values: &dyn Array, out: &mut Vec<u8>, mut after_each: impl FnMut(&mut Vec<u8>)) -> Result<()> {
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(SparkEncoders));
    let mut encoder = make_encoder(&field, values, &options)?;
    for row in 0..values.len() {
        encoder.encode(row, out);
        after_each(out);
    }
    Ok(())
}

/// Encodes JSON as Spark does. On its own, Arrow writes NaN and the infinities as null and bytes in hex, and refuses a
/// map whose keys are not text.
#[derive(Debug)]
struct SparkEncoders;

struct FnEncoder<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for FnEncoder<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

impl EncoderFactory for SparkEncoders {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        values: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match values.data_type() {
            DataType::Float32 => floats(values.as_primitive::<Float32Type>().values()),
            DataType::Float64 => floats(values.as_primitive::<Float64Type>().values()),
            DataType::Binary => Box::new(FnEncoder(move |row, out: &mut Vec<u8>| {
                out.extend(format!("\"{}\"", BASE64_STANDARD.encode(values.as_binary::<i32>().value(row))).bytes());
            })),
            DataType::Map(..) => map(values.as_map(), options)?,
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, values.nulls().cloned())))
    }
}

fn map<'a>(maps: &'a MapArray, options: &'a EncoderOptions) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let keys = texts(maps.keys()).map_err(|error| ArrowError::JsonError(error.message))?;
    let mut values = make_encoder(&maps.entries().fields()[1], maps.values(), options)?;
    Ok(Box::new(FnEncoder(move |row: usize, out: &mut Vec<u8>| {
        let entries = maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize;
        out.push(b'{');
        for entry in entries.clone() {
            let comma = if entry > entries.start { "," } else { "" };
            out.extend(format!("{comma}{}:", serde_json::Value::from(keys.value(entry))).bytes());
            if values.is_null(entry) { out.extend(b"null") } else { values.encode(entry, out) }
        }
        out.push(b'}');
    })))
}

fn floats<T: Copy + Into<f64> + lexical_core::ToLexical>(values: &[T]) -> Box<dyn Encoder + '_> {
    Box::new(FnEncoder(move |row: usize, out: &mut Vec<u8>| match values[row].into() {
        f64::INFINITY => out.extend(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
        value if value.is_nan() => out.extend(b"\"NaN\""),
        _ => out.extend_from_slice(lexical_core::write(values[row], &mut [0; lexical_core::BUFFER_SIZE])),
    }))
}

/// Writes CSV. With `for_spreadsheets`, text that a spreadsheet would run as a formula gets a `'` before it.
pub struct CsvWriter {
    pub for_spreadsheets: bool,
}

impl CsvWriter {
    pub fn header(&self, schema: &Schema, out: impl Write) -> Result<()> {
        let names = schema.fields().iter().map(|field| self.escape_formula(field.name()).into_owned());
        csv::Writer::from_writer(out).write_record(names).map_err(Error::fatal)
    }

    pub fn rows(&self, rows: &RecordBatch, out: impl Write) -> Result<()> {
        let columns = rows.columns().iter().map(texts).collect::<Result<Vec<_>>>()?;
        let mut out = csv::Writer::from_writer(out);
        for row in 0..rows.num_rows() {
            for (texts, values) in columns.iter().zip(rows.columns()) {
                let text = if texts.is_null(row) { "" } else { texts.value(row) };
                let is_number = values.data_type().is_numeric() || values.data_type().is_temporal();
                out.write_field(if is_number { text.into() } else { self.escape_formula(text) }.as_bytes())
                    .map_err(Error::fatal)?;
            }
            out.write_record(None::<&[u8]>).map_err(Error::fatal)?;
        }
        out.flush().map_err(Error::fatal)
    }

    fn escape_formula<'a>(&self, text: &'a str) -> std::borrow::Cow<'a, str> {
        let is_formula = || {
            text.starts_with(['\t', '\r', '\n'])
                || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        };
        if self.for_spreadsheets && is_formula() { format!("'{text}").into() } else { text.into() }
    }
}
