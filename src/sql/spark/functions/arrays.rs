//! The functions on arrays.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use arrow::datatypes::DataType;

use super::conditions::extreme_of;
use super::{Call, Function, MANY, Node, RowFunction, Value, planned, text};
use crate::error::Result;
use crate::schema::list_of;
use crate::sql::spark::fail;
use crate::sql::spark::node::require_room;
use crate::sql::spark::types::Type::{Bool, Int, Text, Texts};
use crate::sql::spark::types::{common_type, entry_types, is_ordered, item_type, name_of};

pub const FUNCTIONS: &[Function] = &[
    planned("array", 0..=MANY, |call| {
        let (items, common) = call.unify(&call.arguments)?;
        Ok(Node::per_row_with_nulls(items, list_of(common), |items| Ok(Value::List(items.to_vec()))))
    }),
    planned("size cardinality array_size", 1..=1, |call| {
        call.require(
            item_type(call.type_of(0)).is_some()
                || (entry_types(call.type_of(0)).is_some() && call.name != "array_size"),
        )?;
        Ok(Node::per_row(call.arguments, DataType::Int32, |a| Ok(a[0].items().len().into())))
    }),
    planned("array_contains", 2..=2, |call| {
        Ok(Node::per_row(with_sought_item(&call)?, DataType::Boolean, |a| {
            let is_found = a[0].items().contains(&a[1]);
            Ok(if is_found || !a[0].items().contains(&Value::Null) { is_found.into() } else { Value::Null })
        }))
    }),
    planned("array_position", 2..=2, |call| {
        Ok(Node::per_row(with_sought_item(&call)?, DataType::Int64, |a| {
            Ok(a[0].items().iter().position(|item| *item == a[1]).map_or(0, |at| at + 1).into())
        }))
    }),
    planned("array_remove", 2..=2, |call| {
        Ok(like_first(with_sought_item(&call)?, |a| {
            Ok(a[0].items().iter().filter(|item| **item != a[1]).cloned().collect())
        }))
    }),
    planned("array_append array_prepend", 2..=2, |call| {
        let operands = with_item(&call)?;
        let (result, appends) = (operands[0].data_type.clone(), call.name == "array_append");
        Ok(Node::per_row_with_nulls(operands, result, move |a| {
            let parts = if appends { [a[0].items(), &a[1..]] } else { [&a[1..], a[0].items()] };
            Ok(a[0].present().map(|_| Value::List(parts.concat())).into())
        }))
    }),
    planned("slice", 3..=3, |call| {
        item_of(&call)?;
        Ok(like_first(vec![call.arguments[0].clone(), call.argument(1, Int)?, call.argument(2, Int)?], slice))
    }),
    planned("array_join", 2..=3, |call| {
        call.per_row(&[Texts, Text], Text, |a| {
            text::join(a[0].items().iter().filter_map(|item| item.present().or(a.get(2))), &a[1])
        })
    }),
    planned("array_compact", 1..=1, |call| {
        of_arrays(&call, |a| Ok(a[0].items().iter().filter_map(Value::present).cloned().collect()))
    }),
    planned("array_distinct", 1..=1, |call| of_arrays(&call, |a| Ok(distinct(a[0].items())))),
    planned("array_union", 2..=2, |call| of_arrays(&call, |a| Ok(distinct(a.iter().flat_map(Value::items))))),
    planned("array_intersect", 2..=2, |call| of_arrays(&call, |a| Ok(distinct(by_membership(a, true))))),
    planned("array_except", 2..=2, |call| of_arrays(&call, |a| Ok(distinct(by_membership(a, false))))),
    planned("arrays_overlap", 2..=2, |call| {
        item_of(&call)?;
        Ok(Node::per_row(call.comparable()?.0, DataType::Boolean, |a| {
            let overlaps = by_membership(a, true).any(|item| !item.is_null());
            let is_unknown =
                a.iter().all(|array| !array.items().is_empty()) && a.iter().flat_map(Value::items).any(Value::is_null);
            Ok(if overlaps || !is_unknown { overlaps.into() } else { Value::Null })
        }))
    }),
    planned("array_min", 1..=1, |call| extreme(call, Ordering::Less)),
    planned("array_max", 1..=1, |call| extreme(call, Ordering::Greater)),
    planned("sort_array", 1..=2, |mut call| {
        let ascends = call.arguments.len() == 1 || call.constant(1, Bool)?.is_true();
        call.arguments.truncate(1);
        match ascends {
            true => of_arrays(&call, |a| Ok(sorted(&a[0], Value::cmp))),
            false => of_arrays(&call, |a| Ok(sorted(&a[0], |a, b| b.cmp(a)))),
        }
    }),
    planned("array_sort", 1..=1, |call| {
        of_arrays(&call, |a| Ok(sorted(&a[0], |a, b| (a.is_null(), a).cmp(&(b.is_null(), b)))))
    }),
    planned("flatten", 1..=1, |call| {
        let inner = item_of(&call)?;
        call.require(item_type(&inner).is_some())?;
        Ok(Node::per_row(call.arguments, inner, |a| Ok(flattened(a[0].items()))))
    }),
    planned("array_repeat", 2..=2, |call| {
        let operands = vec![call.arguments[0].clone(), call.argument(1, Int)?];
        Ok(Node::per_row_with_nulls(operands, list_of(call.type_of(0).clone()), |a| {
            let count = a[1].int().max(0) as usize;
            require_room(count.saturating_mul(a[0].size() + size_of::<Value>()))?;
            Ok(a[1].present().map(|_| Value::List(vec![a[0].clone(); count])).into())
        }))
    }),
    planned("sequence", 2..=3, |call| {
        let (operands, common) = call.unify(&call.arguments)?;
        call.require(common.is_integer())?;
        Ok(Node::per_row(operands, list_of(common), sequence))
    }),
    planned("transform filter exists forall", 2..=2, |call| {
        fail(format!("`{}` needs a lambda, such as `x -> x > 0`", call.name))
    }),
];

/// The type of the items of the first argument, which has to be an array.
pub fn item_of(call: &Call) -> Result<DataType> {
    item_type(call.type_of(0)).cloned().ok_or_else(|| call.mismatch())
}

/// Gives an array and a value as types that fit each other. Spark does not cast text for this.
fn with_item(call: &Call) -> Result<Vec<Node>> {
    let (item, given) = (item_of(call)?, call.type_of(1));
    call.require((item == DataType::Utf8) == (*given == DataType::Utf8) || item.is_null() || given.is_null())?;
    let common = common_type(&item, given).ok_or_else(|| call.mismatch())?;
    Ok(vec![call.cast(0, &list_of(common.clone()))?, call.cast(1, &common)?])
}

fn with_sought_item(call: &Call) -> Result<Vec<Node>> {
    call.require(is_ordered(call.type_of(1)) && !call.type_of(1).is_null())?;
    with_item(call)
}

/// Plans a function whose result has the type of its first operand.
fn like_first(operands: Vec<Node>, compute: RowFunction) -> Node {
    let result = operands[0].data_type.clone();
    Node::per_row(operands, result, compute)
}

fn of_arrays(call: &Call, compute: RowFunction) -> Result<Node> {
    item_of(call)?;
    Ok(like_first(call.comparable()?.0, compute))
}

fn extreme(call: Call, side: Ordering) -> Result<Node> {
    let item = item_of(&call)?;
    call.require(is_ordered(&item))?;
    Ok(Node::per_row(call.arguments, item, move |a| Ok(extreme_of(a[0].items(), side))))
}

pub fn concat(call: &Call) -> Result<Node> {
    Ok(like_first(call.unify(&call.arguments)?.0, |arrays| Ok(flattened(arrays))))
}

fn flattened<'a>(arrays: &[Value<'a>]) -> Value<'a> {
    if arrays.contains(&Value::Null) { Value::Null } else { arrays.iter().flat_map(Value::items).cloned().collect() }
}

fn distinct<'a>(items: impl IntoIterator<Item = &'a Value<'a>>) -> Value<'a> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(*item)).map(|item| item.clone().with_positive_zero()).collect()
}

/// The items of the first array that are, or are not, in the second.
fn by_membership<'a>(arrays: &'a [Value<'a>], is_member: bool) -> impl Iterator<Item = &'a Value<'a>> {
    let members = BTreeSet::from_iter(arrays[1].items());
    arrays[0].items().iter().filter(move |item| members.contains(item) == is_member)
}

fn sorted<'a>(array: &Value<'a>, order: impl Fn(&Value<'a>, &Value<'a>) -> Ordering) -> Value<'a> {
    let mut items = array.items().to_vec();
    items.sort_by(order);
    Value::List(items)
}

/// Turns a position that counts from 1, or from -1 at the end, into an index. Returns `None` if it lies outside.
pub fn position_from_one(position: i64, length: usize) -> Option<usize> {
    usize::try_from(if position < 0 { length as i64 + position } else { position - 1 }).ok().filter(|at| *at < length)
}

fn slice<'a>(a: &'a [Value<'a>]) -> Result<Value<'a>> {
    if a[1].int() == 0 || a[2].int() < 0 {
        return fail("the start of `slice` counts from 1, and its length is at least 0");
    }
    let items = a[0].items();
    let start = position_from_one(a[1].int(), items.len()).unwrap_or(items.len());
    Ok(items[start..].iter().take(a[2].int() as usize).cloned().collect())
}

fn sequence<'a>(a: &'a [Value<'a>]) -> Result<Value<'a>> {
    let (start, distance) = (a[0].digits(), a[1].digits() - a[0].digits());
    let step = a.get(2).map_or(distance.signum(), Value::digits);
    if distance != 0 && step.signum() != distance.signum() {
        return fail("the step of `sequence` does not lead from its start to its end");
    }
    let steps = distance.checked_div(step).unwrap_or(0);
    require_room(usize::try_from(steps).unwrap_or(usize::MAX).saturating_mul(size_of::<Value>()))?;
    Ok((0..=steps).map(|count| (start + count * step) as i64).collect())
}

/// Plans a function that takes a lambda. `results` has, for each array, what the lambda gives for its items.
pub fn finish_lambda(name: &str, array: Node, results: Node) -> Result<Node> {
    if name == "transform" {
        return Ok(results);
    }
    if let Some(other) = item_type(&results.data_type).filter(|result| **result != DataType::Boolean) {
        return fail(format!("the lambda of `{name}` gives a {}, not true or false", name_of(other)));
    }
    if name == "filter" {
        return Ok(like_first(vec![array, results], |a| {
            Ok(a[0]
                .items()
                .iter()
                .zip(a[1].items())
                .filter(|(_, keeps)| keeps.is_true())
                .map(|(item, _)| item.clone())
                .collect())
        }));
    }
    let decisive = name == "exists";
    Ok(Node::per_row(vec![results], DataType::Boolean, move |a| {
        Ok(match a[0].items() {
            results if results.contains(&decisive.into()) => decisive.into(),
            results if results.contains(&Value::Null) => Value::Null,
            _ => (!decisive).into(),
        })
    }))
}
