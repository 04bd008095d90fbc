//! Spark's casts in ANSI mode, with UTC as the session's time zone.

use arrow::datatypes::{DataType, i256};

use super::decimal::{self, Rounding, checked, rescale, scale_of};
use super::node::Node;
use super::types::{DAYS, MICROS, entry_types, is_datetime, is_interval, name_of, overflow};
use super::value::Value;
use super::{fail, time};
use crate::error::{Error, Result, excerpt};
use crate::value::number;
use crate::value::time::MICROS_PER_DAY;

/// What a cast or an operator gives for a value that it cannot take. The `try_` functions give null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    Null,
}

impl OnError {
    pub fn apply(self, result: Result<Value<'_>>) -> Result<Value<'_>> {
        if self == Self::Null { result.or(Ok(Value::Null)) } else { result }
    }
}

impl Node {
    pub fn cast(self, to: &DataType) -> Result<Self> {
        self.cast_or(to, OnError::Fail)
    }

    pub fn cast_or(mut self, to: &DataType, on_error: OnError) -> Result<Self> {
        let from = self.data_type.clone();
        let to = to.clone();
        if from == to {
            self.is_written = false;
            return Ok(self);
        }
        if !can_cast(&from, &to) {
            return fail(format!("cannot cast {} to {}", name_of(&from), name_of(&to)));
        }
        let is_wider_integer = to.is_integer() && to.primitive_width() > from.primitive_width();
        if (from.is_integer() && is_wider_integer) || (to == DataType::Float64 && from.is_integer()) {
            return Ok(Self::infallible(vec![self], to.clone(), move |operand, rows| {
                Ok(arrow::compute::cast(&operand[0].evaluate(rows)?, &to)?)
            }));
        }
        Ok(Self::per_row(vec![self], to.clone(), move |value| convert(&value[0], &from, &to, on_error)))
    }
}

fn can_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => true,
        (Null, _) | (&DAYS, &MICROS) => true,
        (&DAYS, _) => to.is_integer(),
        _ if is_interval(from) || is_interval(to) => false,
        (List(item), Utf8) | (Map(item, _), Utf8) => can_cast(item.data_type(), to),
        (Struct(fields), Utf8) => fields.iter().all(|field| can_cast(field.data_type(), to)),
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => can_cast(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(from, to)| can_cast(from.data_type(), to.data_type()))
        }
        (_, Utf8) => true,
        (Utf8, _) => !to.is_nested(),
        (Boolean | Timestamp(_, Some(_)), other) | (other, Boolean | Timestamp(_, Some(_))) if other.is_numeric() => {
            true
        }
        _ => (from.is_numeric() && to.is_numeric()) || (is_datetime(from) && is_datetime(to)),
    }
}

pub fn convert<'a>(value: &'a Value<'a>, from: &DataType, to: &DataType, on_error: OnError) -> Result<Value<'a>> {
    use DataType::*;
    let items = value.items().iter();
    on_error.apply(match (from, to) {
        _ if value.is_null() || from == to => Ok(value.clone()),
        (Binary, Utf8) => return utf8(value.bytes()),
        (_, Utf8) => return Ok(to_text(value, from)?.into()),
        (Utf8, Timestamp(_, Some(_))) if time::is_time_of_day(value.text()) => {
            return fail(format!(
                "`{}` has no date, and taking today's for it is not supported",
                excerpt(value.text())
            ));
        }
        (Utf8, _) => from_text(value.text(), to),
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => {
            items.map(|item| convert(item, from.data_type(), to.data_type(), on_error)).collect()
        }
        (Struct(from), Struct(to)) => {
            let types = from.iter().zip(to);
            items
                .zip(types)
                .map(|(item, (from, to))| convert(item, from.data_type(), to.data_type(), on_error))
                .collect()
        }
        (Date32, Timestamp(..)) | (&DAYS, &MICROS) => {
            value.int().checked_mul(MICROS_PER_DAY).map(Value::Int).ok_or_else(|| overflow(to))
        }
        (Timestamp(..), Date32) => Ok(value.int().div_euclid(MICROS_PER_DAY).into()),
        (Timestamp(..), Timestamp(..)) => Ok(value.clone()),
        (Timestamp(..), _) if to.is_integer() => from_exact(value.int().div_euclid(1_000_000).into(), 0, to),
        (Timestamp(..), Decimal128(..)) => from_exact(value.digits(), 6, to),
        (Timestamp(..), _) => from_double(value.int() as f64 / 1e6, to),
        (Boolean, _) => from_exact(value.is_true().into(), 0, to),
        (Float32 | Float64, _) => from_double(value.float(), to),
        _ => from_exact(value.digits(), scale_of(from), to),
    })
}

pub fn utf8(bytes: &[u8]) -> Result<Value<'_>> {
    std::str::from_utf8(bytes).map(Value::from).or_else(|_| fail("the bytes are not UTF-8"))
}

fn from_exact(digits: i128, scale: i32, to: &DataType) -> Result<Value<'static>> {
    let wide = i256::from_i128(digits);
    let truncating = if digits < 0 { Rounding::Ceiling } else { Rounding::Floor };
    match to {
        DataType::Boolean => Ok((digits != 0).into()),
        // Both numbers are exact as doubles, so their quotient is rounded only once.
        DataType::Float64 if digits.unsigned_abs() < 1 << 53 && scale <= 22 => {
            Ok((digits as f64 / 10_i128.pow(scale as u32) as f64).into())
        }
        DataType::Float32 | DataType::Float64 => from_text(&format!("{digits}e-{scale}"), to),
        DataType::Timestamp(..) if scale == 0 => {
            Ok(Value::Int(digits.saturating_mul(1_000_000).clamp(i64::MIN.into(), i64::MAX.into()) as i64))
        }
        DataType::Timestamp(..) => checked(rescale(wide, scale, 6, truncating), to),
        DataType::Decimal128(..) => checked(rescale(wide, scale, scale_of(to), Rounding::HalfUp), to),
        _ => checked(rescale(wide, scale, 0, truncating), to),
    }
}

fn from_double(value: f64, to: &DataType) -> Result<Value<'static>> {
    match to {
        DataType::Boolean => Ok((value != 0.0).into()),
        DataType::Float32 | DataType::Float64 => Ok(value.into()),
        DataType::Decimal128(..) if !value.is_finite() => Ok(Value::Null),
        DataType::Decimal128(..) => {
            let (digits, scale) = decimal::digits_of_double(value);
            checked(rescale(digits, scale, scale_of(to), Rounding::HalfUp), to)
        }
        DataType::Timestamp(..) => from_double(value * 1e6, &DataType::Int64),
        // The greatest long is not a double, so Spark takes the double next to it for that long.
        DataType::Int64 if value == i64::MAX as f64 => Ok(i64::MAX.into()),
        _ => checked(value.is_finite().then(|| i256::from_i128(value as i128)), to),
    }
}

pub fn from_text(text: &str, to: &DataType) -> Result<Value<'static>> {
    let bare = text.trim_matches(|character: char| character <= ' ' || character == '\x7f');
    let value = match to {
        DataType::Binary => Some(text.as_bytes().to_vec().into()),
        DataType::Boolean => match bare.to_ascii_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "1" => Some(true.into()),
            "f" | "false" | "n" | "no" | "0" => Some(false.into()),
            _ => None,
        },
        DataType::Float32 => float::<f32>(bare).map(|value| f64::from(value).into()),
        DataType::Float64 => float::<f64>(bare).map(Value::Float),
        DataType::Decimal128(precision, scale) if number::is_plain(bare) => {
            number::decimal(bare, *precision, *scale).map(Value::Decimal)
        }
        DataType::Decimal128(..) => None,
        DataType::Date32 => time::parse_date(bare).map(Value::Int),
        DataType::Timestamp(_, zone) => time::parse_timestamp(bare, zone.is_some()).map(Value::Int),
        _ => bare.parse::<i64>().ok().and_then(|value| checked(Some(value.into()), to).ok()),
    };
    value.ok_or_else(|| Error::invalid(format!("cannot cast `{}` to {}", excerpt(text), name_of(to))))
}

/// Java lets a number end in the letter of its type, and takes a sign before `NaN` only in that spelling.
fn float<T: std::str::FromStr>(text: &str) -> Option<T> {
    let number = text.strip_suffix(['d', 'D', 'f', 'F']).filter(|number| number::is_plain(number));
    let has_signed_nan = text.starts_with(['+', '-']) && text[1..].eq_ignore_ascii_case("nan") && &text[1..] != "NaN";
    if has_signed_nan { None } else { number.unwrap_or(text).parse().ok() }
}

pub fn to_text(value: &Value, of: &DataType) -> Result<String> {
    let listed = |texts: Result<Vec<String>>| texts.map(|texts| texts.join(", "));
    let items = value.items().iter();
    Ok(match of {
        _ if value.is_null() => "null".to_owned(),
        DataType::Utf8 | DataType::Binary => utf8(value.bytes())?.text().to_owned(),
        DataType::Boolean => value.is_true().to_string(),
        DataType::Float32 => float_text(value.float() as f32),
        DataType::Float64 => float_text(value.float()),
        DataType::Decimal128(..) => decimal::plain_text(i256::from_i128(value.digits()), scale_of(of)),
        DataType::Date32 => time::date(value)?.to_string(),
        DataType::Timestamp(..) => {
            let text = time::datetime(value)?.format("%Y-%m-%d %H:%M:%S%.6f").to_string();
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        DataType::List(item) => format!("[{}]", listed(items.map(|value| to_text(value, item.data_type())).collect())?),
        DataType::Struct(fields) => {
            format!("{{{}}}", listed(items.zip(fields).map(|(value, of)| to_text(value, of.data_type())).collect())?)
        }
        _ if let Some((keys, values)) = entry_types(of) => {
            let entry = |entry: &Value| Ok(to_text(entry.item(0), keys)? + " -> " + &to_text(entry.item(1), values)?);
            format!("{{{}}}", listed(items.map(entry).collect())?)
        }
        _ => value.int().to_string(),
    })
}

/// Spells a float as Java does: plainly from a thousandth up to ten million, and otherwise as in `1.0E7`.
pub fn float_text<F: std::fmt::Display + std::fmt::LowerExp>(value: F) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    let scientific = format!("{value:e}");
    match scientific.split_once('e') {
        Some((_, "-3" | "-2" | "-1" | "0" | "1" | "2" | "3" | "4" | "5" | "6")) => with_point(&value.to_string()),
        // Java prints at least two digits, and the second is not 0 for the very smallest numbers.
        Some((mantissa, _)) if !mantissa.contains('.') => format!("{value:.1e}").replace('e', "E"),
        Some(_) => scientific.replace('e', "E"),
        None => scientific.replace("inf", "Infinity"),
    }
}
