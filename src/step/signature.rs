//! Writes the signature of a step's state, such as `first per (id long)`.
//!
//! Signatures are a stored format. A checkpoint finds each step's state by its signature, and quarantined rows name
//! the states in which they hold a key the same way. Changing one byte of this text cuts existing streams off from
//! their state. The text also depends on how types, lengths of time and SQL are printed elsewhere, which the tests pin.

use std::sync::LazyLock;

use arrow::datatypes::{DataType, SchemaRef};
use regex::{Captures, Regex};

use super::dedup::Keys;
use super::event_time::EventTime;
use super::fold::{Aggregation, Function, History};
use crate::definition::Span;
use crate::record::StoredState;
use crate::schema::{parse_type, type_name};
use crate::state::Cell;

pub fn duplicates(keys: &Keys, input: &SchemaRef) -> String {
    format!("duplicates ({})", columns(&keys.columns, input))
}

/// `event_time` is given if the step has `within_watermark`.
pub fn keep_first(keys: &Keys, event_time: Option<&EventTime>, input: &SchemaRef) -> String {
    let keys = columns(&keys.columns, input);
    match event_time {
        Some(time) => format!("first per ({keys}) within the watermark of {}", time.name.to_lowercase()),
        None => format!("first per ({keys})"),
    }
}

/// `in_windows` is the text from [`windows`], or empty if the step has no windows.
pub fn keep_latest(keys: &Keys, by: &[usize], in_windows: &str, input: &SchemaRef) -> String {
    format!("latest by ({}) per ({}){in_windows}", columns(by, input), columns(&keys.columns, input))
}

/// `in_windows` is the text from [`windows`], or empty if the step has no windows. The names of the result columns are
/// left out, because the state does not depend on them.
pub fn aggregate(aggregation: &Aggregation, in_windows: &str, input: &SchemaRef) -> String {
    let calls: Vec<String> = aggregation.functions.iter().map(call).collect();
    format!("{} by ({}){in_windows}", calls.join(", "), columns(&aggregation.by, input))
}

/// The tracked columns are named only if the definition names them, since the default grows with the stream's columns.
pub fn history(history: &History, names_tracked: bool, input: &SchemaRef) -> String {
    let mut tracked = Vec::from_iter(history.tracked.iter().map(|&column| input.field(column).name().to_lowercase()));
    tracked.sort();
    let tracked = if names_tracked { format!(" of ({})", tracked.join(", ")) } else { String::new() };
    let source = if history.of_snapshots { " from snapshots" } else { "" };
    format!(
        "history{tracked} by ({}) per ({}){source}",
        columns(&[history.by], input),
        columns(&history.keys.columns, input)
    )
}

/// Returns the ending, with its leading space, of the signature of a step that has windows.
pub fn windows(length: Span, slide: Option<Span>, time: &EventTime) -> String {
    let slide = String::from(slide.unwrap_or(length));
    let length = String::from(length);
    format!(" in windows of {length} every {slide} on {}", time.name.to_lowercase())
}

/// Appends ` #2`, ` #3` and so on if earlier states have the same signature, so that each step keeps its own state.
pub fn unique(signature: &str, earlier: &[StoredState]) -> String {
    let mut candidate = signature.to_owned();
    let mut number = 1;
    while earlier.iter().any(|state| state.signature == candidate) {
        number += 1;
        candidate = format!("{signature} #{number}");
    }
    candidate
}

/// Whether the state that was stored under one signature serves a step that has another, because they differ only in
/// numeric types under which its cells stay valid.
pub fn continues(stored: &str, wanted: &str) -> bool {
    static NUMERIC_TYPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\)?) (decimal\(\d+,\d+\)|(?:byte|short|int|long|float|double)\b)").expect("the pattern is valid")
    });
    let without_types = |signature: &str| {
        let unnumbered = signature.trim_end_matches(|last: char| last.is_ascii_digit()).strip_suffix(" #");
        NUMERIC_TYPE.replace_all(unnumbered.unwrap_or(signature), "$1").into_owned()
    };
    let stays_valid = |(stored, wanted): (Captures, Captures)| {
        let (Ok(narrow), Ok(wide)) = (parse_type(&stored[2]), parse_type(&wanted[2])) else { return false };
        let is_result_of_a_function = !stored[1].is_empty();
        Cell::is_same_under(&narrow, &wide)
            || (is_result_of_a_function && narrow.is_integer() && wide == DataType::Float64)
    };
    without_types(stored) == without_types(wanted)
        && NUMERIC_TYPE.captures_iter(stored).zip(NUMERIC_TYPE.captures_iter(wanted)).all(stays_valid)
}

fn columns(positions: &[usize], schema: &SchemaRef) -> String {
    let mut described = Vec::new();
    for &position in positions {
        let field = schema.field(position);
        described.push(format!("{} {}", field.name().to_lowercase(), type_name(field.data_type())));
    }
    described.join(", ")
}

/// The arguments were already reprinted by the SQL parser, so their spacing does not depend on the definition's.
fn call(function: &Function) -> String {
    let arguments: Vec<String> = function.arguments.iter().map(|argument| lowercase_sql(&argument.text)).collect();
    format!("{}({}) {}", function.name, arguments.join(", "), type_name(&function.data_type))
}

/// Lowercases everything but string literals, in which letter case changes the meaning.
fn lowercase_sql(sql: &str) -> String {
    let mut lowercased = String::new();
    for (position, part) in sql.split('\'').enumerate() {
        let is_literal = position % 2 == 1;
        if is_literal {
            lowercased.push('\'');
            lowercased.push_str(part);
            lowercased.push('\'');
        } else {
            lowercased.push_str(&part.to_lowercase());
        }
    }
    lowercased
}

/// Checkpoints hold these exact strings. If a test here fails, mend the code and leave the string as it is.
#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use crate::definition::{Definition, from_yaml};
    use crate::schema::{Column, arrow_schema, timestamp};
    use crate::step::{Steps, Surroundings};

    const DEFINITION: &str = "\
name: orders
source: {files: {path: in}}
sinks: [{delta: {path: out}}]
watermark: {column: seen_at, delay: 10m}
output_mode: update
";

    fn signatures(steps: &str) -> Vec<String> {
        let definition: Definition = from_yaml(&format!("{DEFINITION}steps: [{steps}]\n")).unwrap();
        let columns = [
            Column::new("id", DataType::Int64),
            Column::new("Region", DataType::Utf8),
            Column::new("price", DataType::Decimal128(8, 2)),
            Column::new("Seen_At", timestamp()),
        ];
        let planned = Steps::plan(
            &definition,
            arrow_schema(&columns),
            Surroundings { stored: None, lookups: &Default::default(), incidental: &[] },
        )
        .unwrap();
        planned.states.iter().map(|state| state.signature.clone()).collect()
    }

    #[test]
    fn keys_are_stored_in_the_given_order_with_their_types() {
        assert_eq!(signatures("{dedup: {keys: [id]}}"), ["first per (id long)"]);
        assert_eq!(
            signatures("{dedup: {keys: [REGION, id, price]}}"),
            ["first per (region string, id long, price decimal(8,2))"]
        );
        assert_eq!(
            signatures("{dedup: {keys: [id], within_watermark: true}}"),
            ["first per (id long) within the watermark of seen_at"]
        );
        assert_eq!(
            signatures("{check: {rules: [{rule: duplicates, columns: [id, region]}]}}"),
            ["duplicates (id long, region string)"]
        );
        assert_eq!(
            signatures("{dedup: {keys: [id], keep: latest, by: [seen_at, price]}}"),
            ["latest by (seen_at timestamp, price decimal(8,2)) per (id long)"]
        );
    }

    #[test]
    fn a_history_is_stored_with_the_columns_that_it_is_told_to_track() {
        assert_eq!(
            signatures("{history: {keys: [id], by: seen_at}}"),
            ["history by (seen_at timestamp) per (id long)"]
        );
        assert_eq!(
            signatures("{history: {keys: [id], by: seen_at, track: [region, price]}}"),
            ["history of (price, region) by (seen_at timestamp) per (id long)"]
        );
    }

    #[test]
    fn equal_steps_are_numbered() {
        assert_eq!(
            signatures(
                "{dedup: {keys: [id]}}, {dedup: {keys: [region]}}, {dedup: {keys: [id]}}, {dedup: {keys: [id]}}"
            ),
            ["first per (id long)", "first per (region string)", "first per (id long) #2", "first per (id long) #3"]
        );
    }

    #[test]
    fn functions_are_stored_with_their_result_types() {
        assert_eq!(signatures("{aggregate: {columns: {n: 'count(*)'}}}"), ["count(1) long by ()"]);
        assert_eq!(
            signatures(
                "{aggregate: {by: [region, id], columns: {a: 'sum(price)', b: 'avg(id)', c: 'max_by(id, price)'}}}"
            ),
            ["sum(price) decimal(18,2), avg(id) double, max_by(id, price) long by (region string, id long)"]
        );
    }

    #[test]
    fn windows_are_stored_with_their_length_slide_and_column() {
        assert_eq!(
            signatures("{dedup: {keys: [id], keep: latest, window: 90 minutes}}"),
            ["latest by (seen_at timestamp) per (id long) in windows of 1h 30m every 1h 30m on seen_at"]
        );
        assert_eq!(
            signatures("{aggregate: {window: 10m, by: [region], columns: {n: 'count(*)'}}}"),
            ["count(1) long by (region string) in windows of 10m every 10m on seen_at"]
        );
        assert_eq!(
            signatures("{aggregate: {window: 1 day, slide: 6h, columns: {low: 'min(id)'}}}"),
            ["min(id) long by () in windows of 1day every 6h on seen_at"]
        );
    }

    #[test]
    fn sql_arguments_are_normalised_except_in_string_literals() {
        assert_eq!(signatures("{aggregate: {columns: {total: 'SUM( ID*2 )'}}}"), ["sum(id * 2) long by ()"]);
        assert_eq!(
            signatures(r#"{aggregate: {columns: {n: "count(CASE WHEN Region='North' THEN 1 END)"}}}"#),
            ["count(case when region = 'North' then 1 end) long by ()"]
        );
        assert_eq!(
            signatures(r#"{aggregate: {columns: {n: "count(NULLIF(Region, 'O''Hare'))"}}}"#),
            ["count(nullif(region, 'O''Hare')) long by ()"]
        );
    }
}
