//! Comparisons, logic, and the functions that choose among their arguments. As in Spark, an operand is not evaluated
//! for a row whose result is already known, so `b != 0 and a / b > 1` never divides by zero.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, new_null_array};
use arrow::compute::kernels::cmp;
use arrow::compute::{and_kleene, interleave, is_null, not, or_kleene};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::{Call, Function, MANY, Node, Value, apply, planned};
use crate::error::Result;
use crate::sql::spark::node::Rows;
use crate::sql::spark::types::{Type, common_type, is_ordered, operand_type};

pub const FUNCTIONS: &[Function] = &[
    planned("= ==", 2..=2, |call| compare(&call, cmp::eq, Ordering::is_eq)),
    planned("!= <>", 2..=2, |call| compare(&call, cmp::neq, Ordering::is_ne)),
    planned("<", 2..=2, |call| compare(&call, cmp::lt, Ordering::is_lt)),
    planned("<=", 2..=2, |call| compare(&call, cmp::lt_eq, Ordering::is_le)),
    planned(">", 2..=2, |call| compare(&call, cmp::gt, Ordering::is_gt)),
    planned(">=", 2..=2, |call| compare(&call, cmp::gt_eq, Ordering::is_ge)),
    planned("<=> equal_null", 2..=2, |call| {
        Ok(Node::per_row_with_nulls(compared(&call)?, DataType::Boolean, |values| Ok((values[0] == values[1]).into())))
    }),
    planned("between", 3..=3, |call| {
        let side = |operator, at: usize| apply(operator, vec![call.arguments[0].clone(), call.arguments[at].clone()]);
        apply("and", vec![side(">=", 1)?, side("<=", 2)?])
    }),
    planned("in", 2..=MANY, |call| {
        Ok(Node::per_row_with_nulls(call.comparable()?.0, DataType::Boolean, |values| {
            let is_listed = !values[0].is_null() && values[1..].contains(&values[0]);
            Ok(if is_listed || !values.iter().any(Value::is_null) { is_listed.into() } else { Value::Null })
        }))
    }),
    planned("and", 2..=2, |call| logic(&call, false)),
    planned("or", 2..=2, |call| logic(&call, true)),
    planned("not", 1..=1, |call| Ok(test(call.argument(0, Type::Bool)?, |values| not(values.as_boolean())))),
    planned("isnull", 1..=1, |call| Ok(test(call.arguments[0].clone(), is_null))),
    planned("isnotnull", 1..=1, |call| Ok(test(call.arguments[0].clone(), arrow::compute::is_not_null))),
    planned("isnan", 1..=1, |call| {
        let number = call.arguments_as(&[Type::Double])?;
        Ok(Node::per_row_with_nulls(number, DataType::Boolean, |values| Ok(values[0].float().is_nan().into())))
    }),
    planned("case", 2..=MANY, |call| case(&call, &call.arguments)),
    planned("case…when", 3..=MANY, |call| {
        let mut arguments = call.arguments[1..].to_vec();
        for branch in arguments.chunks_exact_mut(2) {
            branch[0] = apply("=", vec![call.arguments[0].clone(), branch[0].clone()])?;
        }
        case(&call, &arguments)
    }),
    planned("if", 3..=3, |call| case(&call, &call.arguments)),
    planned("coalesce", 1..=MANY, |call| coalesce(&call)),
    planned("nvl ifnull", 2..=2, |call| coalesce(&call)),
    planned("nvl2", 3..=3, |mut call| {
        call.arguments[0] = apply("isnotnull", call.arguments[..1].to_vec())?;
        case(&call, &call.arguments)
    }),
    planned("nullif", 2..=2, |call| {
        let null = Node::constant(&Value::Null, DataType::Null)?;
        case(&call, &[apply("=", call.arguments.clone())?, null, call.arguments[0].clone()])
    }),
    planned("nullifzero", 1..=1, |call| apply("nullif", with_zero(call)?)),
    planned("zeroifnull", 1..=1, |call| apply("coalesce", with_zero(call)?)),
    planned("nanvl", 2..=2, |call| {
        let is_single = call.arguments.iter().all(|number| number.data_type == DataType::Float32);
        let numbers = if is_single { call.arguments.clone() } else { call.arguments_as(&[Type::Double])? };
        case(&call, &[apply("isnan", numbers[..1].to_vec())?, numbers[1].clone(), numbers[0].clone()])
    }),
    planned("greatest", 2..=MANY, |call| extreme(&call, Ordering::Greater)),
    planned("least", 2..=MANY, |call| extreme(&call, Ordering::Less)),
    planned("string", 1..=1, |call| call.cast(0, &DataType::Utf8)),
    planned("binary", 1..=1, |call| call.cast(0, &DataType::Binary)),
    planned("boolean tinyint smallint int bigint float double decimal date timestamp", 1..=1, |call| {
        call.cast(0, &crate::schema::parse_type(call.name)?)
    }),
];

fn with_zero(call: Call) -> Result<Vec<Node>> {
    Ok(call.arguments.into_iter().chain([Node::constant(&Value::Int(0), DataType::Int32)?]).collect())
}

/// Gives both sides of a comparison as one type.
fn compared(call: &Call) -> Result<Vec<Node>> {
    let [left, right] = [0, 1].map(|at| operand_type(&call.arguments[at], call.type_of(1 - at)));
    let common = common_type(&left, &right).filter(is_ordered).ok_or_else(|| call.mismatch())?;
    Ok(vec![call.cast(0, &common)?, call.cast(1, &common)?])
}

type Comparison = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

fn compare(call: &Call, kernel: Comparison, holds: fn(Ordering) -> bool) -> Result<Node> {
    let operands = compared(call)?;
    let common = &operands[0].data_type;
    // Arrow's kernels tell the two zeros apart, and NaNs too.
    if common.is_floating() || common.is_nested() || common.is_null() {
        return Ok(Node::per_row(operands, DataType::Boolean, move |values| {
            Ok(holds(values[0].cmp(&values[1])).into())
        }));
    }
    Ok(Node::infallible(operands, DataType::Boolean, move |operands, rows| {
        Ok(Arc::new(kernel(&operands[0].operand(rows)?, &operands[1].operand(rows)?)?))
    }))
}

fn test(operand: Node, kernel: fn(&dyn Array) -> Result<BooleanArray, ArrowError>) -> Node {
    Node::infallible(vec![operand], DataType::Boolean, move |operand, rows| {
        Ok(Arc::new(kernel(&operand[0].evaluate(rows)?)?))
    })
}

/// `decisive` is the value of the left side that settles the result: false for `and`, and true for `or`.
fn logic(call: &Call, decisive: bool) -> Result<Node> {
    Ok(Node::infallible(call.arguments_as(&[Type::Bool])?, DataType::Boolean, move |operands, rows| {
        let left = operands[0].evaluate(rows)?;
        let left = left.as_boolean();
        let right = if operands[1].can_fail {
            let open: Vec<u32> =
                (0..).zip(left).filter(|(_, left)| *left != Some(decisive)).map(|(row, _)| row).collect();
            let mut choice = Choice::new(rows, &DataType::Boolean);
            choice.take(operands[1].evaluate_at(rows, &open)?, open.into_iter().enumerate());
            choice.finish()?
        } else {
            operands[1].evaluate(rows)?
        };
        Ok(Arc::new(if decisive { or_kleene(left, right.as_boolean()) } else { and_kleene(left, right.as_boolean()) }?))
    }))
}

/// Puts a column together from parts that were evaluated for different rows. A row that no part takes is null.
struct Choice {
    parts: Vec<ArrayRef>,
    /// For each row, its part and its position in that part.
    places: Vec<(usize, usize)>,
}

impl Choice {
    fn new(rows: &Rows, data_type: &DataType) -> Self {
        Self { parts: vec![new_null_array(data_type, 1)], places: vec![(0, 0); rows.count()] }
    }

    /// `chosen` has positions in `part`, each with its row.
    fn take(&mut self, part: ArrayRef, chosen: impl Iterator<Item = (usize, u32)>) {
        chosen.for_each(|(position, row)| self.places[row as usize] = (self.parts.len(), position));
        self.parts.push(part);
    }

    fn finish(self) -> Result<ArrayRef> {
        Ok(interleave(&Vec::from_iter(self.parts.iter().map(AsRef::as_ref)), &self.places)?)
    }
}

/// `arguments` are conditions and their results in turns, and then perhaps the result for all other rows.
fn case(call: &Call, arguments: &[Node]) -> Result<Node> {
    let results: Vec<Node> = arguments.chunks(2).map(|branch| branch[branch.len() - 1].clone()).collect();
    let (results, common) = call.unify(&results)?;
    let mut operands = Vec::new();
    for (branch, result) in arguments.chunks(2).zip(results) {
        if let [condition, _] = branch {
            call.require(Type::Bool.accepts(&condition.data_type))?;
            operands.push(condition.clone().cast(&DataType::Boolean)?);
        }
        operands.push(result);
    }
    Ok(Node::infallible(operands, common.clone(), move |operands, rows| {
        let mut choice = Choice::new(rows, &common);
        let mut open = Vec::from_iter(0..rows.count() as u32);
        for branch in operands.chunks(2) {
            let mut chosen = std::mem::take(&mut open);
            if let [condition, _] = branch {
                let holds = condition.evaluate_at(rows, &chosen)?;
                let mut holds = holds.as_boolean().iter();
                (chosen, open) = chosen.iter().partition(|_| holds.next() == Some(Some(true)));
            }
            choice.take(branch[branch.len() - 1].evaluate_at(rows, &chosen)?, chosen.into_iter().enumerate());
        }
        choice.finish()
    }))
}

fn coalesce(call: &Call) -> Result<Node> {
    let (operands, common) = call.unify(&call.arguments)?;
    Ok(Node::infallible(operands, common.clone(), move |operands, rows| {
        let mut choice = Choice::new(rows, &common);
        let mut open = Vec::from_iter(0..rows.count() as u32);
        for operand in operands {
            let values = operand.evaluate_at(rows, &open)?;
            let is_missing = is_null(&values)?;
            choice.take(values, open.iter().copied().enumerate());
            open = is_missing.values().set_indices().map(|position| open[position]).collect();
        }
        choice.finish()
    }))
}

/// Spark does not cast text to another type for `greatest` and `least`.
fn extreme(call: &Call, side: Ordering) -> Result<Node> {
    let (operands, common) = call.comparable()?;
    call.require(common == DataType::Utf8 || call.arguments.iter().all(|given| given.data_type != DataType::Utf8))?;
    Ok(Node::per_row_with_nulls(operands, common, move |values| Ok(extreme_of(values, side))))
}

/// The first of the values that lie furthest to one side. Nulls do not count.
pub fn extreme_of<'a>(values: &[Value<'a>], side: Ordering) -> Value<'a> {
    let present = values.iter().filter_map(Value::present);
    present.reduce(|best, next| if next.cmp(best) == side { next } else { best }).cloned().into()
}
