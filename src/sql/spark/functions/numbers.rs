//! Rounding, and the functions of mathematics. Spark takes its powers and logarithms from Java's `StrictMath`, and the
//! `libm` crate has the same algorithms, so the results agree to the last bit.

use std::f64::consts;

use arrow::datatypes::{DataType, i256};

use super::{Call, Function, Node, Value, fixed, planned};
use crate::error::Result;
use crate::sql::spark::cast::from_text;
use crate::sql::spark::decimal::{Rounding, checked, digits_of_double, rescale, scale_of};
use crate::sql::spark::types::Type::{Double, Int, Long};
use crate::sql::spark::types::{decimal, digits_of};

pub const FUNCTIONS: &[Function] = &[
    planned("round", 1..=2, |call| round(&call, Rounding::HalfUp)),
    planned("bround", 1..=2, |call| round(&call, Rounding::HalfEven)),
    planned("ceil ceiling", 1..=2, |call| round_towards(&call, Rounding::Ceiling)),
    planned("floor", 1..=2, |call| round_towards(&call, Rounding::Floor)),
    planned("rint", 1..=1, |call| of_double(&call, f64::round_ties_even)),
    planned("sign signum", 1..=1, |call| of_double(&call, |x| if x == 0.0 { x } else { x.signum() })),
    planned("sqrt", 1..=1, |call| of_double(&call, f64::sqrt)),
    planned("exp", 1..=1, |call| of_double(&call, libm::exp)),
    planned("expm1", 1..=1, |call| of_double(&call, libm::expm1)),
    planned("degrees", 1..=1, |call| of_double(&call, f64::to_degrees)),
    planned("radians", 1..=1, |call| of_double(&call, f64::to_radians)),
    planned("sin", 1..=1, |call| of_double(&call, f64::sin)),
    planned("cos", 1..=1, |call| of_double(&call, f64::cos)),
    planned("tan", 1..=1, |call| of_double(&call, f64::tan)),
    planned("asin", 1..=1, |call| of_double(&call, libm::asin)),
    planned("acos", 1..=1, |call| of_double(&call, libm::acos)),
    planned("atan", 1..=1, |call| of_double(&call, libm::atan)),
    fixed("atan2", &[Double, Double], Double, |x| Ok(libm::atan2(x[0].float() + 0.0, x[1].float() + 0.0).into())),
    fixed("hypot", &[Double, Double], Double, |x| Ok(libm::hypot(x[0].float(), x[1].float()).into())),
    fixed("pow power", &[Double, Double], Double, |x| Ok(power(x[0].float(), x[1].float()).into())),
    fixed("ln", &[Double], Double, |x| Ok(above(0.0, &x[0]).map(libm::log).into())),
    fixed("log2", &[Double], Double, |x| Ok(above(0.0, &x[0]).map(|x| libm::log(x) / consts::LN_2).into())),
    fixed("log10", &[Double], Double, |x| Ok(above(0.0, &x[0]).map(log10).into())),
    fixed("log1p", &[Double], Double, |x| Ok(above(-1.0, &x[0]).map(libm::log1p).into())),
    fixed("log", &[Double, Double], Double, |x| {
        let log = |x: &Value| above(0.0, x).map(libm::log);
        Ok(match x {
            [base, x] => log(x).zip(log(base)).map(|(x, base)| x / base).into(),
            _ => log(&x[0]).into(),
        })
    })
    .requiring(1),
    fixed("pi", &[], Double, |_| Ok(consts::PI.into())),
    fixed("e", &[], Double, |_| Ok(consts::E.into())),
    fixed("factorial", &[Int], Long, |n| {
        Ok((0..=20).contains(&n[0].int()).then(|| (1..=n[0].int()).product::<i64>()).into())
    }),
];

fn of_double(call: &Call, compute: fn(f64) -> f64) -> Result<Node> {
    call.per_row(&[Double], Double, move |x| Ok(compute(x[0].float()).into()))
}

/// A logarithm is null for a number that is not above its limit.
fn above(limit: f64, x: &Value) -> Option<f64> {
    Some(x.float()).filter(|x| *x > limit || x.is_nan())
}

/// C gives 1 for some powers that Java leaves undefined.
fn power(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { libm::pow(base, exponent) }
}

/// The `libm` crate has another algorithm here than Java, which adds the logarithms of the exponent and the mantissa.
fn log10(x: f64) -> f64 {
    if !x.is_finite() {
        return x;
    }
    let [log2_high, log2_low] = [0x3FD3_4413_509F_6000, 0x3D59_FEF3_11F1_2B36].map(f64::from_bits);
    let exponent = libm::ilogb(x) + i32::from(x < 1.0);
    let mantissa = libm::scalbn(x, -exponent);
    f64::from(exponent) * log2_low + consts::LOG10_E * libm::log(mantissa) + f64::from(exponent) * log2_high
}

fn round(call: &Call, rounding: Rounding) -> Result<Node> {
    let number = if call.type_of(0).is_numeric() { call.arguments[0].clone() } else { call.argument(0, Double)? };
    round_to_places(call, number, rounding)
}

fn round_towards(call: &Call, rounding: Rounding) -> Result<Node> {
    match (call.type_of(0), digits_of(call.type_of(0))) {
        (_, Some((precision, scale))) if call.arguments.len() == 2 => {
            round_to_places(call, call.cast(0, &decimal(precision, scale))?, rounding)
        }
        _ if call.arguments.len() == 2 => {
            let (precision, scale) = if *call.type_of(0) == DataType::Float32 { (14, 7) } else { (30, 15) };
            call.require(call.type_of(0).is_floating())?;
            round_to_places(call, call.cast(0, &decimal(precision, scale))?, rounding)
        }
        (DataType::Decimal128(_, 0), _) => Ok(call.arguments[0].clone()),
        (DataType::Decimal128(..), _) => round_to_places(call, call.arguments[0].clone(), rounding),
        (_, Some(_)) => call.argument(0, Long),
        _ => call.per_row(&[Double], Long, move |x| {
            Ok(Value::Int(if rounding == Rounding::Floor { x[0].float().floor() } else { x[0].float().ceil() } as i64))
        }),
    }
}

/// Rounds to the number of decimals that the call's second argument gives, or to none.
fn round_to_places(call: &Call, number: Node, rounding: Rounding) -> Result<Node> {
    let places = if call.arguments.len() > 1 { call.constant(1, Int)?.int().clamp(-400, 400) as i32 } else { 0 };
    let from = scale_of(&number.data_type);
    let result = match number.data_type {
        DataType::Decimal128(precision, _) => {
            let scale = places.clamp(0, from);
            decimal((i32::from(precision) - from).max(-places) + 1 + scale, scale)
        }
        _ => number.data_type.clone(),
    };
    Ok(Node::per_row(vec![number], result.clone(), move |number| match number[0] {
        Value::Float(value) if !value.is_finite() => Ok(value.into()),
        Value::Float(value) => {
            let (digits, scale) = digits_of_double(value);
            let rounded = rescale(digits, scale, places.min(scale), rounding).unwrap_or_default();
            from_text(&format!("{rounded}e{}", -places.min(scale)), &result)
        }
        ref exact => {
            let rounded = rescale(i256::from_i128(exact.digits()), from, places.min(from), rounding);
            checked(rounded.and_then(|digits| rescale(digits, places.min(from), scale_of(&result), rounding)), &result)
        }
    }))
}
