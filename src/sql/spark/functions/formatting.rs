//! `format_number` and `format_string`.

use std::sync::LazyLock;

use arrow::datatypes::{DataType, i256};
use regex::Regex;

use super::{Call, Function, MANY, Node, Value, planned};
use crate::error::{Result, excerpt};
use crate::sql::spark::cast::to_text;
use crate::sql::spark::decimal::{Rounding, digits_of_double, plain_text, rescale, scale_of};
use crate::sql::spark::fail;
use crate::sql::spark::types::Type::{Double, Int, Text};

pub const FUNCTIONS: &[Function] = &[
    planned("format_number", 2..=2, |call| format_number(&call)),
    planned("format_string printf", 1..=MANY, |call| format_string(&call)),
];

/// Java's `DecimalFormat` prints no more decimals than this.
const MAX_DECIMALS: i64 = 340;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%(?<flags>[-0,+]*)(?<width>[0-9]{1,3})?(?:\.(?<places>[0-9]{1,2}))?(?<kind>.?)").expect("it is valid")
});

fn format_number(call: &Call) -> Result<Node> {
    if *call.type_of(1) == DataType::Utf8 {
        return fail("`format_number` with a pattern is not supported; give the number of decimals");
    }
    let number = if call.type_of(0).is_numeric() { call.arguments[0].clone() } else { call.argument(0, Double)? };
    let scale = scale_of(&number.data_type);
    Ok(Node::per_row(vec![number, call.argument(1, Int)?], DataType::Utf8, move |a| {
        let places = a[1].int().min(MAX_DECIMALS) as i32;
        let plain = match a[0] {
            _ if places < 0 => return Ok(Value::Null),
            Value::Float(value) if !value.is_finite() => return Ok(value.to_string().replace("inf", "∞").into()),
            // Java rounds a double by its exact value, but never prints more digits than tell it from its neighbours.
            Value::Float(value) if digits_of_double(value).1 > places => format!("{value:.0$}", places as usize),
            Value::Float(value) => {
                with_places(value.is_sign_negative(), digits_of_double(value), places, Rounding::HalfEven)
            }
            ref exact => {
                with_places(exact.digits() < 0, (i256::from_i128(exact.digits()), scale), places, Rounding::HalfEven)
            }
        };
        Ok(grouped(&plain).into())
    }))
}

/// Spells a number with exactly this many decimals. A negative number keeps its sign even if it rounds to zero.
fn with_places(is_negative: bool, (digits, scale): (i256, i32), places: i32, rounding: Rounding) -> String {
    let kept = scale.min(places);
    let text = plain_text(rescale(digits.wrapping_abs(), scale, kept, rounding).unwrap_or_default(), kept);
    let point = if kept <= 0 && places > 0 { "." } else { "" };
    format!("{}{text}{point}{}", if is_negative { "-" } else { "" }, "0".repeat((places - kept.max(0)) as usize))
}

/// Puts a comma between the thousands.
fn grouped(plain: &str) -> String {
    let mut text = plain.to_owned();
    let first = usize::from(plain.starts_with('-'));
    let end = plain.find('.').unwrap_or(plain.len());
    (first + 1..=end).rev().step_by(3).skip(1).for_each(|at| text.insert(at, ','));
    text
}

struct Placeholder {
    /// The text between the previous placeholder and this one.
    before: String,
    flags: String,
    width: usize,
    places: Option<usize>,
    kind: char,
    data_type: DataType,
}

fn format_string(call: &Call) -> Result<Node> {
    let format = call.constant(0, Text)?;
    let format = format.text();
    let mut placeholders = Vec::new();
    let mut before = String::new();
    let mut end = 0;
    for found in PLACEHOLDER.captures_iter(format) {
        before += &format[end..found.get_match().start()];
        end = found.get_match().end();
        if &found[0] == "%%" {
            before.push('%');
            continue;
        }
        let number = |name| found.name(name).and_then(|digits| digits.as_str().parse().ok());
        let data_type = call.arguments.get(placeholders.len() + 1).map(|argument| argument.data_type.clone());
        let kind = match (&found["kind"], &data_type) {
            (_, None) => return fail(format!("`{}` has no argument for `{}`", call.name, excerpt(&found[0]))),
            ("s", Some(of))
                if of.is_integer()
                    || of.is_floating()
                    || matches!(of, DataType::Utf8 | DataType::Boolean | DataType::Null) =>
            {
                's'
            }
            ("d", Some(of)) if (of.is_integer() || of.is_null()) && number("places").is_none() => 'd',
            ("f", Some(of)) if of.is_floating() => 'f',
            _ => return fail(format!("`{}` in `{}` is not supported for its argument", excerpt(&found[0]), call.name)),
        };
        placeholders.push(Placeholder {
            before: std::mem::take(&mut before),
            flags: found["flags"].to_owned(),
            width: number("width").unwrap_or(0),
            places: number("places"),
            kind,
            data_type: data_type.unwrap_or(DataType::Null),
        });
    }
    let after = before + &format[end..];
    Ok(Node::per_row_with_nulls(call.arguments[1..].to_vec(), DataType::Utf8, move |values| {
        let filled = placeholders.iter().zip(values).map(|(placeholder, value)| placeholder.fill(value));
        Ok((filled.collect::<Result<String>>()? + &after).into())
    }))
}

impl Placeholder {
    fn fill(&self, value: &Value) -> Result<String> {
        let places = if self.kind == 'f' { self.places.unwrap_or(6) as i32 } else { 0 };
        let number = match *value {
            _ if self.kind == 's' || value.is_null() => None,
            Value::Float(f64::INFINITY) if self.flags.contains('+') => {
                return fail("`%+f` is not supported for infinity");
            }
            Value::Float(value) if !value.is_finite() => None,
            Value::Float(value) => Some((value.is_sign_negative(), digits_of_double(value))),
            _ => Some((value.digits() < 0, (i256::from_i128(value.digits()), 0))),
        };
        let mut text = match number {
            Some((is_negative, digits)) => self.with_flags(with_places(is_negative, digits, places, Rounding::HalfUp)),
            None => to_text(value, &self.data_type)?,
        };
        if let Some(most) = self.places.filter(|_| self.kind == 's' || value.is_null()) {
            text = text.chars().take(most).collect();
        }
        let spaces = " ".repeat(self.width.saturating_sub(text.encode_utf16().count()));
        Ok(if self.flags.contains('-') { [&self.before, &text, &spaces] } else { [&self.before, &spaces, &text] }
            .map(String::as_str)
            .concat())
    }

    fn with_flags(&self, plain: String) -> String {
        let mut text = if self.flags.contains(',') { grouped(&plain) } else { plain };
        if self.flags.contains('+') && !text.starts_with('-') {
            text.insert(0, '+');
        }
        if self.flags.contains('0') {
            text.insert_str(
                usize::from(text.starts_with(['+', '-'])),
                &"0".repeat(self.width.saturating_sub(text.len())),
            );
        }
        text
    }
}
