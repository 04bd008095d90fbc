//! The operators of arithmetic, on numbers, dates and intervals, and those on bits.

use arrow::array::{ArrayRef, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, i256};
use arrow::error::ArrowError;

use super::{Call, Function, Node, Value, planned};
use crate::error::Result;
use crate::schema::timestamp;
use crate::sql::spark::cast::OnError;
use crate::sql::spark::decimal::{Rounding, checked, divide, rescale, scale_of};
use crate::sql::spark::types::{
    DAYS, MAX_PRECISION, MICROS, MONTHS, Type, common_type, decimal, digits_of, is_datetime, is_interval, operand_type,
    overflow,
};
use crate::sql::spark::{fail, time};
use crate::value::time::MICROS_PER_DAY;

/// Where a decimal result would have over 38 digits, Spark gives up decimals, but keeps at least this many.
const MIN_SCALE: i32 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    WholeDivide,
    Remainder,
    PositiveRemainder,
}

pub const FUNCTIONS: &[Function] = &[
    planned("+ try_add", 2..=2, |call| arithmetic(&call, Operator::Add)),
    planned("- try_subtract", 2..=2, |call| arithmetic(&call, Operator::Subtract)),
    planned("* try_multiply", 2..=2, |call| arithmetic(&call, Operator::Multiply)),
    planned("/ try_divide", 2..=2, |call| arithmetic(&call, Operator::Divide)),
    planned("div", 2..=2, |call| arithmetic(&call, Operator::WholeDivide)),
    planned("% mod try_mod", 2..=2, |call| arithmetic(&call, Operator::Remainder)),
    planned("pmod", 2..=2, |call| arithmetic(&call, Operator::PositiveRemainder)),
    planned("positive", 1..=1, |call| signed(&call, |_| false)),
    planned("negative", 1..=1, |call| signed(&call, |_| true)),
    planned("abs", 1..=1, |call| signed(&call, |value| value.digits() < 0 || value.float().is_sign_negative())),
    planned("&", 2..=2, |call| bitwise(&call, |values| values[0].int() & values[1].int())),
    planned("|", 2..=2, |call| bitwise(&call, |values| values[0].int() | values[1].int())),
    planned("^", 2..=2, |call| bitwise(&call, |values| values[0].int() ^ values[1].int())),
    planned("~", 1..=1, |call| bitwise(&call, |values| !values[0].int())),
    planned("<< shiftleft", 2..=2, |call| shift(&call, i32::wrapping_shl, i64::wrapping_shl)),
    planned(">> shiftright", 2..=2, |call| shift(&call, i32::wrapping_shr, i64::wrapping_shr)),
    planned(">>> shiftrightunsigned", 2..=2, |call| {
        shift(&call, |int, by| (int as u32).wrapping_shr(by) as i32, |long, by| (long as u64).wrapping_shr(by) as i64)
    }),
];

fn arithmetic(call: &Call, operator: Operator) -> Result<Node> {
    let on_error = if call.name.starts_with("try_") { OnError::Null } else { OnError::Fail };
    let (left, right) = (call.type_of(0), call.type_of(1));
    if [left, right].into_iter().any(|operand| is_datetime(operand) || is_interval(operand)) {
        call.require(on_error == OnError::Fail)?;
        return on_times(call, operator);
    }
    let common = match common_type(left, right) {
        Some(DataType::Null) if operator == Operator::WholeDivide => DataType::Int64,
        Some(DataType::Null) => DataType::Float64,
        Some(common) if common.is_numeric() => common,
        _ => return Err(call.mismatch()),
    };
    let types = match operator {
        _ if common.is_decimal() => [0, 1].map(|at| match operand_type(&call.arguments[at], call.type_of(1 - at)) {
            DataType::Null => common.clone(),
            operand => operand,
        }),
        Operator::Divide => [DataType::Float64, DataType::Float64],
        _ => [common.clone(), common.clone()],
    };
    let result = match (operator, digits_of(&types[0]).zip(digits_of(&types[1]))) {
        (Operator::WholeDivide, None) => return Err(call.mismatch()),
        (Operator::WholeDivide, _) => DataType::Int64,
        (_, Some((left, right))) if common.is_decimal() => decimal_result(operator, left, right),
        _ => types[0].clone(),
    };
    let cast = |at: usize| {
        // Text is first read as the common type, even where the operator goes on to another.
        let first = if *call.type_of(at) == DataType::Utf8 { &common } else { &types[at] };
        call.arguments[at].clone().cast_or(first, on_error)?.cast(&types[at])
    };
    let operands = vec![cast(0)?, cast(1)?];
    let kernel = match operator {
        _ if common.is_decimal() || on_error == OnError::Null => None,
        Operator::Add => Some(numeric::add as Kernel),
        Operator::Subtract => Some(numeric::sub as Kernel),
        Operator::Multiply => Some(numeric::mul as Kernel),
        _ => None,
    };
    let scales = types.each_ref().map(scale_of);
    Ok(match kernel {
        Some(kernel) => with_kernel(operands, kernel),
        None if result.is_floating() => {
            let is_single = result == DataType::Float32;
            Node::per_row(operands, result, move |values| {
                on_error.apply(on_floats(operator, values[0].float(), values[1].float(), is_single))
            })
        }
        None => Node::per_row(operands, result.clone(), move |values| {
            on_error.apply(on_digits(
                operator,
                [0, 1].map(|at| (i256::from_i128(values[at].digits()), scales[at])),
                &result,
            ))
        }),
    })
}

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

/// Arrow's kernels fail if an integer overflows, as Spark does.
fn with_kernel(operands: Vec<Node>, kernel: Kernel) -> Node {
    let data_type = operands[0].data_type.clone();
    Node::computed(operands, data_type, move |operands, rows| {
        kernel(&operands[0].operand(rows)?, &operands[1].operand(rows)?).map_err(|_| overflow(&operands[0].data_type))
    })
}

fn decimal_result(operator: Operator, (p1, s1): (i32, i32), (p2, s2): (i32, i32)) -> DataType {
    let (whole, scale) = match operator {
        Operator::Add | Operator::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Operator::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Operator::Divide | Operator::WholeDivide => (p1 - s1 + s2, MIN_SCALE.max(s1 + p2 + 1)),
        Operator::Remainder | Operator::PositiveRemainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
    };
    let scale = scale.min(MIN_SCALE.max(MAX_PRECISION - whole));
    decimal(whole + scale, scale)
}

fn division_by_zero<T>() -> Result<T> {
    fail("division by zero; `try_divide` and `try_mod` give null instead")
}

fn on_floats(operator: Operator, left: f64, right: f64, is_single: bool) -> Result<Value<'static>> {
    Ok(Value::Float(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        _ if right == 0.0 => return division_by_zero(),
        Operator::Divide | Operator::WholeDivide => left / right,
        Operator::PositiveRemainder if left % right < 0.0 => {
            let sum = left % right + right;
            (if is_single { f64::from(sum as f32) } else { sum }) % right
        }
        Operator::Remainder | Operator::PositiveRemainder => left % right,
    }))
}

/// Each operand is the digits and the scale of an integer or a decimal.
fn on_digits(operator: Operator, [(a, s1), (b, s2)]: [(i256, i32); 2], result: &DataType) -> Result<Value<'static>> {
    if b == i256::ZERO && !matches!(operator, Operator::Add | Operator::Subtract | Operator::Multiply) {
        return division_by_zero();
    }
    let scaled = |digits, from, to| rescale(digits, from, to, Rounding::HalfUp);
    let exact = || {
        let scale = s1.max(s2);
        let aligned = || scaled(a, s1, scale).zip(scaled(b, s2, scale));
        let (digits, scale) = match operator {
            Operator::Add => (aligned().and_then(|(a, b)| a.checked_add(b))?, scale),
            Operator::Subtract => (aligned().and_then(|(a, b)| a.checked_sub(b))?, scale),
            Operator::Multiply => (a.checked_mul(b)?, s1 + s2),
            Operator::Divide => {
                let shift = scale_of(result) + s2 - s1;
                (divide(scaled(a, 0, shift.max(0))?, scaled(b, shift.min(0), 0)?, Rounding::HalfUp), scale_of(result))
            }
            Operator::WholeDivide => (aligned().map(|(a, b)| a / b)?, 0),
            Operator::Remainder => (aligned().map(|(a, b)| a % b)?, scale),
            Operator::PositiveRemainder => {
                (aligned().map(|(a, b)| if (a % b).is_negative() { (a % b + b) % b } else { a % b })?, scale)
            }
        };
        scaled(digits, scale, scale_of(result))
    };
    checked(exact(), result)
}

/// Plans an operator of which at least one operand is a date, a timestamp or an interval.
fn on_times(call: &Call, operator: Operator) -> Result<Node> {
    use DataType::{Date32, Int8, Int16, Int32, Null, Timestamp, Utf8};
    let is_swapped = match operator {
        Operator::Add => is_datetime(call.type_of(1)),
        Operator::Multiply => is_interval(call.type_of(1)),
        _ => false,
    };
    let [first, second] = if is_swapped { [1, 0] } else { [0, 1] };
    let (left, right) = (call.type_of(first), call.type_of(second));
    let sign = if operator == Operator::Subtract { -1 } else { 1 };
    let sum = |types: [&DataType; 2], result: DataType| {
        let operands = vec![call.cast(first, types[0])?, call.cast(second, types[1])?];
        Ok(Node::per_row(operands, result, move |values| {
            let sum = values[1].int().checked_mul(sign).and_then(|right| values[0].int().checked_add(right));
            sum.map(Value::Int).ok_or_else(time::out_of_range)
        }))
    };
    match (left, right) {
        (interval, factor) if operator == Operator::Multiply && is_interval(interval) && factor.is_integer() => {
            let result = if *interval == MONTHS { MONTHS } else { MICROS };
            Ok(Node::per_row(vec![call.cast(first, &result)?, call.argument(second, Type::Long)?], result, |values| {
                values[0].int().checked_mul(values[1].int()).map(Value::Int).ok_or_else(time::out_of_range)
            }))
        }
        _ if !matches!(operator, Operator::Add | Operator::Subtract) => Err(call.mismatch()),
        (Date32, Int8 | Int16 | Int32 | &DAYS) => sum([&Date32, &Int32], Date32),
        (Date32, Null) if operator == Operator::Add => sum([&Date32, &Int32], Date32),
        (Date32, &MICROS) => sum([&timestamp(), &MICROS], timestamp()),
        (Timestamp(..), &DAYS | &MICROS) => sum([left, &MICROS], left.clone()),
        (Date32 | Timestamp(..), &MONTHS) => {
            let unit = if *left == Date32 { MICROS_PER_DAY } else { 1 };
            let operands = vec![call.argument(first, Type::Timestamp)?, call.arguments[second].clone()];
            Ok(Node::per_row(operands, left.clone(), move |values| {
                let moved = Value::from(time::add_months(time::datetime(&values[0])?, sign * values[1].int())?);
                Ok((moved.int() / unit).into())
            }))
        }
        _ => match common_type(left, right) {
            Some(common) if is_interval(&common) => sum([&common, &common], common.clone()),
            Some(Date32) if operator == Operator::Subtract && *right != Utf8 => sum([&Date32, &Date32], DAYS),
            Some(common @ Timestamp(..)) if operator == Operator::Subtract => sum([&common, &common], MICROS),
            _ => Err(call.mismatch()),
        },
    }
}

/// Plans a function that turns the sign of the values for which `is_negated` holds.
fn signed(call: &Call, is_negated: fn(&Value) -> bool) -> Result<Node> {
    let keeps_type = call.type_of(0).is_numeric() || is_interval(call.type_of(0));
    let operand = if keeps_type { call.arguments[0].clone() } else { call.argument(0, Type::Double)? };
    let data_type = operand.data_type.clone();
    Ok(Node::per_row(vec![operand], data_type, move |values| match &values[0] {
        value if !is_negated(value) => Ok(value.clone()),
        Value::Float(value) => Ok(Value::Float(-value)),
        Value::Decimal(digits) => Ok(Value::Decimal(-digits)),
        value => value.int().checked_neg().map(Value::Int).ok_or_else(|| overflow(&DataType::Int64)),
    }))
}

fn bitwise(call: &Call, compute: fn(&[Value]) -> i64) -> Result<Node> {
    let (operands, common) = call.unify(&call.arguments)?;
    call.require(common.is_integer())?;
    Ok(Node::per_row(operands, common, move |values| Ok(compute(values).into())))
}

fn shift(call: &Call, of_int: fn(i32, u32) -> i32, of_long: fn(i64, u32) -> i64) -> Result<Node> {
    let by = |values: &[Value]| values[1].int() as u32;
    match call.type_of(0) {
        DataType::Int64 => call.per_row(&[Type::Long, Type::Int], Type::Long, move |values| {
            Ok(of_long(values[0].int(), by(values)).into())
        }),
        _ => call.per_row(&[Type::Int], Type::Int, move |values| Ok(of_int(values[0].int() as i32, by(values)).into())),
    }
}
