//! Makes structs and maps, and takes parts out of those and of arrays.

use std::collections::BTreeSet;

use arrow::array::{Array, AsArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field};

use super::arrays::{item_of, position_from_one};
use super::{Call, Function, MANY, Node, Value, patterns, planned};
use crate::error::{Result, excerpt};
use crate::schema::{find_column, list_of, map_of};
use crate::sql::spark::fail;
use crate::sql::spark::java_regex::JavaRegex;
use crate::sql::spark::types::Type::{Int, Text};
use crate::sql::spark::types::{common_type, entry_types, is_ordered, item_type, name_of};

pub const FUNCTIONS: &[Function] = &[
    planned("named_struct", 2..=MANY, |call| {
        call.require(call.arguments.len() % 2 == 0)?;
        let field = |at: usize| Ok(Field::new(call.constant(at, Text)?.text(), call.type_of(at + 1).clone(), true));
        let fields = (0..call.arguments.len()).step_by(2).map(field).collect::<Result<_>>()?;
        let values = call.arguments.into_iter().skip(1).step_by(2).collect();
        Ok(Node::per_row_with_nulls(values, DataType::Struct(fields), |values| Ok(Value::List(values.to_vec()))))
    }),
    planned("map", 2..=MANY, |call| {
        call.require(call.arguments.len() % 2 == 0)?;
        let side = |first: usize| call.unify(&Vec::from_iter(call.arguments.iter().skip(first).step_by(2).cloned()));
        let ((keys, key), (values, value)) = (side(0)?, side(1)?);
        Ok(Node::per_row_with_nulls([keys, values].concat(), map_of(key, value), |a| {
            let (keys, values) = a.split_at(a.len() / 2);
            map(keys.iter().cloned().zip(values.iter().cloned()))
        }))
    }),
    planned("map_from_arrays", 2..=2, |call| {
        let result = map_of(item_of(&call)?, item_type(call.type_of(1)).cloned().ok_or_else(|| call.mismatch())?);
        Ok(Node::per_row(call.arguments, result, |a| match a[0].items().len() == a[1].items().len() {
            true => map(a[0].items().iter().cloned().zip(a[1].items().iter().cloned())),
            false => fail("a map needs as many values as keys"),
        }))
    }),
    planned("str_to_map", 1..=3, |call| str_to_map(&call)),
    planned("map_keys map_values", 1..=1, |call| {
        let (key, value) = entry_types(call.type_of(0)).ok_or_else(|| call.mismatch())?;
        let (side, item) = if call.name == "map_keys" { (0, key.clone()) } else { (1, value.clone()) };
        Ok(Node::per_row(call.arguments, list_of(item), move |a| {
            Ok(a[0].items().iter().map(|entry| entry.item(side).clone()).collect())
        }))
    }),
    planned("map_contains_key", 2..=2, |call| {
        Ok(Node::per_row(with_key(&call)?.0, DataType::Boolean, |a| Ok(entry(a).is_some().into())))
    }),
    planned("[] element_at try_element_at get", 2..=2, |call| element(&call)),
];

fn map<'a>(entries: impl Iterator<Item = (Value<'a>, Value<'a>)>) -> Result<Value<'a>> {
    let mut seen = BTreeSet::new();
    let entry = |(key, value): (Value<'a>, Value<'a>)| match key.is_null() || !seen.insert(key.clone()) {
        true => fail("a map's keys must differ, and none may be null"),
        false => Ok(Value::List(vec![key.with_positive_zero(), value])),
    };
    entries.map(entry).collect()
}

fn str_to_map(call: &Call) -> Result<Node> {
    let separator = |at: usize, usual: &'static str| {
        JavaRegex::compile(if at < call.arguments.len() { call.constant(at, Text)? } else { usual.into() }.text())
    };
    let (between_entries, within_entry) = (separator(1, ",")?, separator(2, ":")?);
    Ok(Node::per_row(vec![call.argument(0, Text)?], map_of(DataType::Utf8, DataType::Utf8), move |a| {
        let entries = patterns::split(&between_entries, a[0].text(), usize::MAX)?.into_iter();
        let entries = entries.map(|entry| patterns::split(&within_entry, entry, 2)).collect::<Result<Vec<_>>>()?;
        map(entries.iter().map(|entry| (entry[0].into(), entry.get(1).copied().into())))
    }))
}

/// Gives a map and a key as types that fit each other, and the type of the map's values.
fn with_key(call: &Call) -> Result<(Vec<Node>, DataType)> {
    let (key, value) = entry_types(call.type_of(0)).ok_or_else(|| call.mismatch())?;
    let key = match key {
        DataType::Utf8 => Some(DataType::Utf8),
        _ => common_type(key, call.type_of(1)).filter(is_ordered),
    };
    let key = key.ok_or_else(|| call.mismatch())?;
    Ok((vec![call.cast(0, &map_of(key.clone(), value.clone()))?, call.cast(1, &key)?], value.clone()))
}

fn entry<'a>(a: &'a [Value<'a>]) -> Option<&'a Value<'a>> {
    a[0].items().iter().find(|entry| *entry.item(0) == a[1])
}

/// Brackets and `get` count from 0, and `element_at` from 1. `get` and `try_element_at` are null outside the array.
fn element(call: &Call) -> Result<Node> {
    match call.type_of(0) {
        DataType::Struct(_) if call.name == "[]" => field(call.arguments[0].clone(), call.constant(1, Text)?.text()),
        DataType::Map(..) if call.name != "get" => {
            let (operands, value) = with_key(call)?;
            Ok(Node::per_row(operands, value, |a| Ok(entry(a).map(|entry| entry.item(1).clone()).into())))
        }
        _ => {
            let counts_from_one = call.name.ends_with("element_at");
            let is_lenient = matches!(call.name, "get" | "try_element_at");
            Ok(Node::per_row(vec![call.arguments[0].clone(), call.argument(1, Int)?], item_of(call)?, move |a| {
                let (items, position) = (a[0].items(), a[1].int());
                let at =
                    if counts_from_one { position_from_one(position, items.len()) } else { position.try_into().ok() };
                match at.and_then(|at| items.get(at)) {
                    Some(item) => Ok(item.clone()),
                    None if is_lenient && !(counts_from_one && position == 0) => Ok(Value::Null),
                    None => {
                        fail(format!("an array of {} has no item {position}; `get` gives null instead", items.len()))
                    }
                }
            }))
        }
    }
}

/// Plans `operand.name`: a struct's field, that field of each struct in an array, or a map's value for that key.
pub fn field(operand: Node, name: &str) -> Result<Node> {
    match (&operand.data_type, item_type(&operand.data_type)) {
        (DataType::Struct(fields), _) => {
            let at = find_column(fields, name)?;
            let result = fields[at].data_type().clone();
            Ok(Node::infallible(vec![operand], result, move |operand, rows| {
                let structs = operand[0].evaluate(rows)?;
                let values = structs.as_struct().column(at);
                if structs.null_count() == 0 || values.data_type().is_null() {
                    return Ok(values.clone());
                }
                // Arrow may hold values in the fields of a struct that is null.
                let nulls = NullBuffer::union(structs.nulls(), values.nulls());
                Ok(make_array(values.to_data().into_builder().nulls(nulls).build()?))
            }))
        }
        (_, Some(DataType::Struct(fields))) => {
            let at = find_column(fields, name)?;
            let result = list_of(fields[at].data_type().clone());
            Ok(Node::per_row(vec![operand], result, move |a| {
                Ok(a[0].items().iter().map(|item| item.item(at).clone()).collect())
            }))
        }
        (DataType::Map(..), _) => {
            element(&Call { name: "[]", arguments: vec![operand, Node::constant(&name.into(), DataType::Utf8)?] })
        }
        (other, _) => fail(format!("a {} has no field `{}`", name_of(other), excerpt(name))),
    }
}
