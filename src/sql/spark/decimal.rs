//! Exact arithmetic on the digits of decimals.

use arrow::datatypes::{DataType, i256};

use super::types::{digits_of, overflow};
use super::value::Value;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Ceiling,
    Floor,
}

/// Returns `None` if the power has more digits than 256 bits hold.
pub fn power_of_ten(exponent: i32) -> Option<i256> {
    let exponent = u32::try_from(exponent).ok()?;
    10_i128.checked_pow(exponent).map(i256::from_i128).or_else(|| i256::from_i128(10).checked_pow(exponent))
}

/// `divisor` must not be zero.
pub fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let quotient = dividend.wrapping_div(divisor);
    let remainder = dividend.wrapping_rem(divisor).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let to_half = remainder.cmp(&(divisor.wrapping_abs() - remainder));
    let goes_away_from_zero = match rounding {
        _ if remainder == i256::ZERO => false,
        Rounding::HalfUp => to_half.is_ge(),
        Rounding::HalfEven => to_half.is_gt() || (to_half.is_eq() && quotient.as_i128() % 2 != 0),
        Rounding::Ceiling => !is_negative,
        Rounding::Floor => is_negative,
    };
    match (goes_away_from_zero, is_negative) {
        (false, _) => quotient,
        (true, false) => quotient + i256::ONE,
        (true, true) => quotient - i256::ONE,
    }
}

/// Gives the digits that a number has with `to` decimals instead of `from`. Returns `None` if they overflow.
pub fn rescale(digits: i256, from: i32, to: i32, rounding: Rounding) -> Option<i256> {
    match to.saturating_sub(from) {
        0 => Some(digits),
        _ if digits == i256::ZERO => Some(digits),
        more @ 1.. => digits.checked_mul(power_of_ten(more)?),
        fewer => Some(divide(digits, power_of_ten(-fewer.max(-76))?, rounding)),
    }
}

/// Makes a value of an integer or decimal type from its digits. Fails if they are `None` or do not fit.
pub fn checked(digits: Option<i256>, data_type: &DataType) -> Result<Value<'static>> {
    let value = digits.and_then(i256::to_i128).and_then(|digits| match data_type {
        DataType::Decimal128(precision, _) => {
            (digits.unsigned_abs() < 10_u128.pow((*precision).into())).then_some(Value::Decimal(digits))
        }
        _ => {
            let limit = 1_i128 << (8 * data_type.primitive_width()? - 1);
            (-limit..limit).contains(&digits).then_some(Value::Int(digits as i64))
        }
    });
    value.ok_or_else(|| overflow(data_type))
}

pub fn scale_of(data_type: &DataType) -> i32 {
    digits_of(data_type).map_or(0, |(_, scale)| scale)
}

/// The digits and scale of the shortest decimal that reads back as this finite double. Java rounds a double from those.
pub fn digits_of_double(value: f64) -> (i256, i32) {
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    let digits: i128 = mantissa.replace('.', "").parse().unwrap_or(0);
    (i256::from_i128(digits), decimals - exponent.parse().unwrap_or(0))
}

/// Spells a number without an exponent.
pub fn plain_text(digits: i256, scale: i32) -> String {
    let sign = if digits.is_negative() { "-" } else { "" };
    let digits = digits.wrapping_abs().to_string();
    match usize::try_from(scale) {
        Ok(scale @ 1..) => {
            let padded = "0".repeat((scale + 1).saturating_sub(digits.len())) + &digits;
            let (whole, fraction) = padded.split_at(padded.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{sign}{digits}{}", "0".repeat(scale.unsigned_abs() as usize)),
    }
}

#[test]
fn each_rounding_treats_a_half_in_its_own_way() {
    let rounded = |rounding| [25, 35, -25].map(|tenths| divide(i256::from(tenths), i256::from(10), rounding).as_i128());
    assert_eq!(rounded(Rounding::HalfUp), [3, 4, -3]);
    assert_eq!(rounded(Rounding::HalfEven), [2, 4, -2]);
    assert_eq!(rounded(Rounding::Ceiling), [3, 4, -2]);
    assert_eq!(rounded(Rounding::Floor), [2, 3, -3]);
}
