//! Feeds any bytes to the readers of CSV, JSON and text, under a choice of options. `scripts/fuzz` runs it.
#![no_main]
// It takes in the reader's modules whole, so that the library need not export them.
#![allow(dead_code, unused_imports)]

#[path = "../src/cpu.rs"]
mod cpu;
#[path = "../src/definition/mod.rs"]
mod definition;
#[path = "../src/dictionary.rs"]
mod dictionary;
#[path = "../src/error.rs"]
mod error;
#[path = "../src/format/mod.rs"]
mod format;
#[path = "../src/http.rs"]
mod http;
#[path = "../src/record/mod.rs"]
mod record;
#[path = "../src/safeguard.rs"]
mod safeguard;
#[path = "../src/schema/mod.rs"]
mod schema;
#[path = "../src/text_slice.rs"]
mod text_slice;
#[path = "../src/value/mod.rs"]
mod value;
#[path = "../src/varint.rs"]
mod varint;

use std::sync::LazyLock;

use format::{CHUNK_BYTES, Chunk, Input, Options, ReadError, Reader, SchemaInference};
use record::{InputColumn, InputSchema, Origin, Resume};
use schema::{Column, arrow_schema, parse_columns};

const CSV_OPTIONS: [&str; 12] = [
    "",
    "header: false",
    "sep: ';', decimal_separator: ',', thousands_separator: '.'",
    "sep: '||', line_sep: '~', comment: '#'",
    "escape: '\\', quote: \"'\", trim: true",
    "quote: '', skip_rows: 1, skip_footer: 1",
    "multi_line: false, short_rows: pad, keep_empty_strings: true",
    "mode: permissive, enforce_schema: true, null_values: [x]",
    "encoding: utf-16le",
    "encoding: shift_jis, sep: 'é'",
    "date_format: [d/M/yy, MMM yyyy], timestamp_format: 'yyyy-MM-dd hh:mm[:ss.SSS] a XXX', time_zone: Europe/London",
    "aliases: {a: [x, y]}, sampling_ratio: 0.5",
];
const OTHER_FORMATS: [&str; 4] = ["json: {}", "json: {multi_line: true}", "json: {mode: permissive}", "text: {}"];
const NESTED_SCHEMA: &str =
    "a array<struct<b: int, c: date>>, b map<int, decimal(8,2)>, c struct<a: binary, b: timestamp>";
const SCHEMAS: [&str; 4] =
    ["", "", "a int, b decimal(8,2), c timestamp", "a date, b float not null, c boolean, d binary"];
const EXTENSIONS: [&str; 7] = ["gz", "bz2", "zst", "lz4", "snappy", "deflate", "zip"];

static OPTIONS: LazyLock<Vec<Options>> = LazyLock::new(|| {
    let yaml = |format| format!("{{name: a, source: {{files: {{path: a}}}}, format: {{{format}}}, sinks: []}}");
    let formats = CSV_OPTIONS.map(|csv| format!("csv: {{{csv}}}")).into_iter().chain(OTHER_FORMATS.map(String::from));
    formats.map(|format| Options::new(&definition::from_yaml(&yaml(format)).unwrap()).unwrap()).collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let &[options, schema, delivery, ref text @ ..] = data else { return };
    let path = format!("a.{}", EXTENSIONS.get(usize::from(delivery)).unwrap_or(&"csv"));
    let resume = (delivery == 8).then_some(Resume {
        offset: text.len() as u64 / 2,
        unterminated: schema > 127,
        open_quote: None,
    });
    // Rarely, long enough to be cut into chunks.
    let text = text.repeat(if (delivery, schema) == (9, 0) { CHUNK_BYTES / (text.len() + 1) + 50 } else { 1 });
    let input = Input { file: 0, path: &path, size: text.len() as u64, folders: Vec::new(), resume, on_disk: None };
    let options = &OPTIONS[usize::from(options) % OPTIONS.len()];
    let ddl = match schema {
        _ if !options.declared.is_empty() => "value string",
        128.. if !options.is_csv() => NESTED_SCHEMA,
        _ => SCHEMAS[usize::from(schema) % SCHEMAS.len()],
    };
    let outcome = read(&text, &input, options, ddl);
    assert!(
        matches!(outcome, Ok(()) | Err(ReadError::Unreadable(_))),
        "bad input may fail only its own file: {outcome:?}"
    );
});

fn read(text: &[u8], input: &Input, options: &Options, ddl: &str) -> Result<(), ReadError> {
    let declared = parse_columns(ddl).unwrap_or_default().into_iter().map(|field| {
        let mut input = InputColumn::new(Column::new(field.name(), field.data_type().clone()), Origin::Declared);
        input.required = !field.is_nullable();
        input
    });
    let known = InputSchema { columns: declared.collect(), infers_times: true, ..InputSchema::default() };
    let mut inference = SchemaInference::default();
    let surveyor = Reader { options, schema: &known, inference: None, is_inferring: true };
    let mut places = 0..;
    surveyor.read(&mut &*text, input, &mut |chunk| inference.observe(&surveyor, places.next().unwrap(), chunk))?;
    let schema = inference.extend(&known, options, &[], |_| true);
    if schema.columns.is_empty() {
        return Ok(());
    }
    let columns = arrow_schema(schema.columns.iter().map(|input| &input.column));
    let reader = Reader { options, schema: &schema, inference: Some(&inference), is_inferring: false };
    let mut decode = |chunk: Chunk| {
        let (decoded, text) = reader.decode(chunk, &columns)?;
        decoded.batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        assert_eq!(decoded.batch.num_rows(), decoded.origins.len());
        let mut origins: Vec<u32> = decoded.origins.iter().chain(decoded.malformed.keys()).copied().collect();
        origins.sort_unstable();
        assert!(origins.is_sorted_by(|a, b| a < b), "a record is both a row and malformed");
        assert!(origins.iter().all(|&origin| std::str::from_utf8(text.record(origin).as_bytes()).is_ok()));
        assert!(text.lines(origins).is_sorted());
        Ok(())
    };
    reader.read(&mut &*text, input, &mut decode).map(drop)
}
