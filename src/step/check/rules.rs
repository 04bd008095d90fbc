//! The rules that test a single column. To add a rule, give it an entry in `RULES` and a row in docs/rules.md.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, Scalar, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Date32Type, Float64Type};
use regex::Regex;

use crate::definition::Rule;
use crate::error::{Error, Result, excerpt};
use crate::schema::type_name;
use crate::value::pattern::DatePatterns;
use crate::value::{number, time, trim};

/// A test returns which values pass. Its result for a null is ignored, since `null_fails` decides about those.
pub type Test = Box<dyn Fn(&ArrayRef) -> Result<BooleanBuffer> + Send + Sync>;

pub struct ColumnRule {
    pub name: &'static str,
    pub options: &'static [&'static str],
    pub null_fails: bool,
    pub build: fn(&Rule, &DataType) -> Result<Test>,
}

const fn rule(
    name: &'static str,
    options: &'static [&'static str],
    build: fn(&Rule, &DataType) -> Result<Test>,
) -> ColumnRule {
    ColumnRule { name, options, null_fails: false, build }
}

pub const RULES: [ColumnRule; 13] = [
    ColumnRule { null_fails: true, ..rule("not_null", &[], |_, _| Ok(always())) },
    ColumnRule {
        null_fails: true,
        ..rule("not_blank", &[], |_, of| {
            if *of == DataType::Utf8 { on_text(of, |text| !trim(text).is_empty()) } else { Ok(always()) }
        })
    },
    rule("integer", &[], integer),
    rule("numeric", &[], |_, of| on_number(of, |_| true)),
    rule("positive_number", &[], |_, of| on_number(of, |number| number > 0.0)),
    rule("date", &["format"], |rule, of| on_day(rule, of, |_| true)),
    rule("date_range", &["min", "max", "format"], date_range),
    rule("specific_values", &["values"], |rule, of| listed(rule, of, false)),
    rule("allowed_values", &["values"], |rule, of| listed(rule, of, true)),
    rule("regex", &["pattern", "negate"], pattern),
    rule("postcode", &[], |_, of| on_text(of, is_postcode)),
    rule("range", &["min", "max"], range),
    rule("length", &["min", "max"], length),
];

/// Whether the text is a UK postcode: an outward code (one of the six forms, or Girobank's), an
/// optional space, and an inward code.
pub fn is_postcode(text: &str) -> bool {
    let Some((outward, [sector, unit @ ..])) = text.as_bytes().split_last_chunk::<3>() else { return false };
    let outward = outward.strip_suffix(b" ").unwrap_or(outward);
    let (area, district) = outward.split_at(outward.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
    let is_district = matches!(district, [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z']);
    let is_girobank = outward.eq_ignore_ascii_case(b"GIR") && *sector == b'0' && unit.eq_ignore_ascii_case(b"AA");
    is_girobank
        || ((1..=2).contains(&area.len())
            && is_district
            && sector.is_ascii_digit()
            && unit.iter().all(u8::is_ascii_alphabetic))
}

fn always() -> Test {
    Box::new(|values| Ok(BooleanBuffer::new_set(values.len())))
}

fn unfit(of: &DataType, wanted: &str) -> Error {
    Error::invalid(format!("the rule needs {wanted}, and the column is a {}", type_name(of)))
}

fn on_text(of: &DataType, passes: impl Fn(&str) -> bool + Send + Sync + 'static) -> Result<Test> {
    if of.is_nested() {
        return Err(unfit(of, "single values"));
    }
    Ok(Box::new(move |values| {
        let text = cast(values, &DataType::Utf8)?;
        let text = text.as_string::<i32>();
        Ok(BooleanBuffer::collect_bool(text.len(), |row| passes(text.value(row))))
    }))
}

fn on_number(of: &DataType, passes: impl Fn(f64) -> bool + Send + Sync + 'static) -> Result<Test> {
    let passes = move |number: f64| number.is_finite() && passes(number);
    match of {
        DataType::Utf8 => on_text(of, move |text| lexical_core::parse(trim(text).as_bytes()).is_ok_and(&passes)),
        of if of.is_numeric() => Ok(Box::new(move |values| {
            let numbers = cast(values, &DataType::Float64)?;
            let numbers = numbers.as_primitive::<Float64Type>().values();
            Ok(BooleanBuffer::collect_bool(numbers.len(), |row| passes(numbers[row])))
        })),
        of => Err(unfit(of, "text or numbers")),
    }
}

fn on_day(rule: &Rule, of: &DataType, passes: impl Fn(i32) -> bool + Send + Sync + 'static) -> Result<Test> {
    let patterns = patterns(rule)?;
    match of {
        DataType::Date32 | DataType::Timestamp(..) => Ok(Box::new(move |values| {
            let days = cast(values, &DataType::Date32)?;
            let days = days.as_primitive::<Date32Type>();
            Ok(BooleanBuffer::collect_bool(days.len(), |row| passes(days.value(row))))
        })),
        of if *of == DataType::Utf8 || of.is_integer() => {
            on_text(of, move |text| day(text, &patterns).is_some_and(&passes))
        }
        of => Err(unfit(of, "text or dates")),
    }
}

fn patterns(rule: &Rule) -> Result<DatePatterns> {
    DatePatterns::compile(rule.format.as_deref().unwrap_or_default()).map_err(|error| error.at("format"))
}

fn day(text: &str, patterns: &DatePatterns) -> Option<i32> {
    if patterns.is_empty() { time::iso(trim(text)) } else { patterns.parse(trim(text)) }.map(|moment| moment.days())
}

/// Parses a rule's `min` and `max`, at least one of which must be given.
fn limits<T: PartialOrd>(
    rule: &Rule,
    wanted: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<(Option<T>, Option<T>)> {
    let limit = |option: &str, text: &Option<String>| {
        let unfit = |text: &str| Error::invalid(format!("`{}` is not {wanted}", excerpt(text))).at(option);
        text.as_deref().map(|text| read(text).ok_or_else(|| unfit(text))).transpose()
    };
    match (limit("min", &rule.min)?, limit("max", &rule.max)?) {
        (None, None) => Err(Error::invalid("the rule needs `min`, `max` or both")),
        (Some(min), Some(max)) if min > max => Err(Error::invalid("`min` is above `max`")),
        limits => Ok(limits),
    }
}

fn within<T: PartialOrd>(value: T, (min, max): &(Option<T>, Option<T>)) -> bool {
    min.as_ref().is_none_or(|min| value >= *min) && max.as_ref().is_none_or(|max| value <= *max)
}

fn integer(_: &Rule, of: &DataType) -> Result<Test> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    match of {
        DataType::Utf8 => on_text(of, move |text| is_digits(trim(text).strip_prefix(['+', '-']).unwrap_or(trim(text)))),
        DataType::Decimal128(..) => on_text(of, |text| {
            text.split_once('.').is_none_or(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
        }),
        _ => on_number(of, |number| number.fract() == 0.0),
    }
}

fn date_range(rule: &Rule, of: &DataType) -> Result<Test> {
    let patterns = patterns(rule)?;
    let limits = limits(rule, "a date such as 2024-12-31", |text| {
        time::iso(text).map(|moment| moment.days()).or_else(|| day(text, &patterns))
    })?;
    on_day(rule, of, move |day| within(day, &limits))
}

fn range(rule: &Rule, of: &DataType) -> Result<Test> {
    if of.is_temporal() {
        return Err(Error::invalid("for dates, use `date_range`"));
    }
    let rough = limits(rule, "a number", |text| text.parse::<f64>().ok().filter(|limit| limit.is_finite()))?;
    // Limits are compared in the column's own type where doubles would be wrong: a double cannot tell large integers
    // apart, and 0.1 as a float differs from 0.1 as a double.
    let exact = [(&rule.min, Ordering::Greater), (&rule.max, Ordering::Less)].into_iter().filter_map(|(text, side)| {
        let is_exact =
            |text: &&String| *of == DataType::Float32 || (of.is_integer() && number::integer(text).is_some());
        text.as_ref().map(|text| Some((Scalar::new(typed_value(Some(text).filter(is_exact)?, of).ok()?), side)))
    });
    let Some(exact) = exact.collect::<Option<Vec<_>>>() else {
        return on_number(of, move |number| within(number, &rough));
    };
    let is_finite = on_number(of, |_| true)?;
    Ok(Box::new(move |values| {
        exact.iter().try_fold(is_finite(values)?, |passes, (limit, side)| {
            Ok(&passes & if side.is_gt() { cmp::gt_eq(values, limit) } else { cmp::lt_eq(values, limit) }?.values())
        })
    }))
}

fn length(rule: &Rule, of: &DataType) -> Result<Test> {
    let limits = limits(rule, "a whole number", |text| text.parse::<usize>().ok())?;
    on_text(of, move |text| within(if text.is_ascii() { text.len() } else { text.chars().count() }, &limits))
}

fn pattern(rule: &Rule, of: &DataType) -> Result<Test> {
    let pattern = rule.pattern.as_deref().ok_or_else(|| Error::invalid("the rule needs `pattern`"))?;
    let regex = Regex::new(pattern).map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        Error::invalid(format!("`{}` is not a valid pattern: {cause}", excerpt(pattern))).at("pattern")
    })?;
    let negate = rule.negate == Some(true);
    on_text(of, move |text| regex.is_match(text) != negate)
}

fn listed(rule: &Rule, of: &DataType, listed_pass: bool) -> Result<Test> {
    let values = rule.values.as_deref().filter(|values| !values.is_empty());
    let values = values.ok_or_else(|| Error::invalid("the rule needs `values`"))?;
    // Each listed value is cast to the column's type and back to text. A value has only one printed form, so comparing
    // the texts compares the values.
    let mut known = foldhash::HashSet::default();
    for value in values {
        match typed_value(value, of) {
            Ok(typed) => {
                known.extend(cast(&typed, &DataType::Utf8)?.as_string::<i32>().iter().flatten().map(String::from))
            }
            Err(_) if listed_pass => {
                return Err(Error::invalid(format!("`{}` is not a {}", excerpt(value), type_name(of))).at("values"));
            }
            // A forbidden value that the column cannot hold is skipped. It is a placeholder meant for text columns, in
            // a rule that also covers columns of numbers.
            Err(_) => {}
        }
    }
    on_text(of, move |text| known.contains(text) == listed_pass)
}

/// Casts a value that a definition gives as text, and returns it as an array of length one.
pub fn typed_value(text: &str, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        &StringArray::from(vec![text]),
        data_type,
        &CastOptions { safe: false, ..CastOptions::default() },
    )?)
}
