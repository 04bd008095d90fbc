//! The functions that read and write JSON text.

use std::borrow::Cow;

use arrow::datatypes::{DataType, FieldRef};
use base64::Engine;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Call, Function, Node, Value, fixed, planned};
use crate::error::{Result, excerpt};
use crate::schema::{parse_columns, parse_type};
use crate::sql::MAX_DEPTH;
use crate::sql::spark::cast::{float_text, from_text, to_text};
use crate::sql::spark::node::Compiled;
use crate::sql::spark::types::Type::{Int, Text, Texts};
use crate::sql::spark::types::{entry_types, is_interval};
use crate::sql::spark::{fail, time};

pub const FUNCTIONS: &[Function] = &[
    planned("get_json_object", 2..=2, |call| {
        let path = Compiled::new(&call.argument(1, Text)?, parse_path)?;
        call.per_row(&[Text], Text, move |a| path.with(&a[1], |path| extract(a[0].text(), path.as_deref())))
    }),
    fixed("json_array_length", &[Text], Int, |a| {
        Ok(parse(a[0].text())?.and_then(items).map(|items| items.len()).into())
    }),
    fixed("json_object_keys", &[Text], Texts, |a| {
        Ok(parse(a[0].text())?
            .and_then(members)
            .map(|members| Value::from_iter(members.into_iter().map(|(name, _)| name)))
            .into())
    }),
    planned("from_json", 2..=2, |call| from_json(&call)),
    planned("to_json", 1..=1, |call| {
        let of = call.type_of(0).clone();
        call.require(of.is_nested())?;
        Ok(Node::per_row(call.arguments, DataType::Utf8, move |a| Ok(write(&a[0], &of)?.into())))
    }),
];

/// Parses the first value in the text, and gives `None` if that is not JSON. Spark also reads some text that is not,
/// and such text fails here rather than give another value.
fn parse(text: &str) -> Result<Option<&RawValue>> {
    let error = match serde_json::Deserializer::from_str(text).into_iter().next() {
        Some(Err(error)) => error,
        parsed => return Ok(parsed.and_then(Result::ok)),
    };
    let is_lenient_json = text.trim_start().starts_with(['{', '[', '\''])
        && (["'", "NaN", "Infinity"].iter().any(|mark| text.contains(mark))
            || error.to_string().starts_with("control"));
    if is_lenient_json && !error.is_eof() {
        return fail(format!("`{}` is not standard JSON, which is not supported", excerpt(text)));
    }
    Ok(None)
}

fn items(json: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// An object's members in their order. A name may come twice.
fn members(json: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    struct Members;

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| object.next_entry().transpose()).collect()
        }
    }

    serde_json::Deserializer::from_str(json.get()).deserialize_map(Members).ok()
}

fn string(json: &RawValue) -> Option<String> {
    json.get().starts_with('"').then(|| serde_json::from_str(json.get()).ok())?
}

fn is_number(json: &RawValue) -> bool {
    json.get().starts_with(|first: char| first == '-' || first.is_ascii_digit())
}

enum PathStep {
    Member(String),
    Item(usize),
    EveryItem,
}

/// Gives `None` for text that is no path, since Spark then gives null.
fn parse_path(text: &str) -> Result<Option<Vec<PathStep>>> {
    if [".*", "['*']", ". ", "[+"].iter().any(|mark| text.contains(mark)) || text.matches("[*]").count() > 1 {
        return fail(format!("the path `{}` is not supported; it may have one `[*]`, and no `.*`", excerpt(text)));
    }
    let steps = || {
        let mut rest = text.strip_prefix('$')?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, after) = if let Some(quoted) = rest.strip_prefix("['") {
                quoted.split_once("']").map(|(name, after)| (PathStep::Member(name.to_owned()), after))?
            } else if let Some(bracketed) = rest.strip_prefix('[') {
                let (index, after) = bracketed.split_once(']')?;
                (if index == "*" { PathStep::EveryItem } else { PathStep::Item(index.parse().ok()?) }, after)
            } else {
                let named = rest.strip_prefix('.')?;
                let (name, after) = named.split_at(named.find(['.', '[']).unwrap_or(named.len()));
                (PathStep::Member(Some(name).filter(|name| !name.is_empty())?.to_owned()), after)
            };
            steps.push(step);
            rest = after;
        }
        Some(steps)
    };
    Ok(steps())
}

fn extract(text: &str, path: Option<&[PathStep]>) -> Result<Value<'static>> {
    let Some((json, path)) = parse(text)?.zip(path) else { return Ok(Value::Null) };
    let mut found = vec![json];
    for step in path {
        let follow = |json| match step {
            PathStep::Member(name) => {
                let mut members = members(json).into_iter().flatten();
                Vec::from_iter(members.find(|(key, json)| key == name && json.get() != "null").map(|(_, json)| json))
            }
            PathStep::Item(index) => Vec::from_iter(items(json).and_then(|items| items.get(*index).copied())),
            PathStep::EveryItem => items(json).unwrap_or_default(),
        };
        found = found.into_iter().flat_map(follow).collect();
    }
    let has_wildcard = path.iter().any(|step| matches!(step, PathStep::EveryItem));
    // Spark leaves out the brackets around a single result, unless an index comes right before the wildcard.
    let keeps_brackets = path.windows(2).any(|steps| matches!(steps, [PathStep::Item(_), PathStep::EveryItem]));
    Ok(match found[..] {
        [] => Value::Null,
        [only] if !has_wildcard && let Some(text) = string(only) => text.into(),
        [only] if !keeps_brackets => rewritten(only, 0)?.into(),
        _ => enclosed('[', found.iter().map(|json| rewritten(json, 1)))?.into(),
    })
}

/// Spells JSON as Spark does when it copies some: without spaces, and with each fraction as a double.
fn rewritten(json: &RawValue, depth: usize) -> Result<String> {
    let text = json.get();
    let quoted = |text: &str| with_escaped_surrogates(&quoted(text));
    match text.as_bytes().first() {
        _ if depth > MAX_DEPTH => fail(format!("JSON nests at most {MAX_DEPTH} deep")),
        Some(b'[') => enclosed('[', items(json).into_iter().flatten().map(|item| rewritten(item, depth + 1))),
        Some(b'{') => {
            let member = |(name, json): (String, _)| Ok(format!("{}:{}", quoted(&name), rewritten(json, depth + 1)?));
            enclosed('{', members(json).into_iter().flatten().map(member))
        }
        Some(b'"') => Ok(quoted(&string(json).unwrap_or_default())),
        _ if is_number(json) && text.contains(['.', 'e', 'E']) => {
            write(&from_text(text, &DataType::Float64)?, &DataType::Float64)
        }
        _ => Ok(if text == "-0" { "0" } else { text }.to_owned()),
    }
}

fn with_escaped_surrogates(text: &str) -> String {
    let spelled = |character: char| match character.encode_utf16(&mut [0; 2]) {
        [high, low] => format!("\\u{high:04X}\\u{low:04X}"),
        _ => character.to_string(),
    };
    if text.is_ascii() { text.to_owned() } else { text.chars().map(spelled).collect() }
}

fn enclosed(opening: char, parts: impl Iterator<Item = Result<String>>) -> Result<String> {
    let parts = parts.collect::<Result<Vec<_>>>()?.join(",");
    Ok(format!("{opening}{parts}{}", if opening == '[' { ']' } else { '}' }))
}

/// Spark's escapes have their hexadecimal digits in upper case, and serde's do not.
fn quoted(text: &str) -> String {
    let escaped = |character: char| match character {
        '"' | '\\' | '\x08' | '\t' | '\n' | '\x0c' | '\r' => {
            let json = serde_json::Value::from(character.to_string()).to_string();
            json[1..json.len() - 1].to_owned()
        }
        ..' ' => format!("\\u{:04X}", u32::from(character)),
        _ => character.to_string(),
    };
    let needs_escapes = text.contains(|character| matches!(character, '"' | '\\' | ..' '));
    format!("\"{}\"", if needs_escapes { text.chars().map(escaped).collect() } else { Cow::from(text) })
}

fn from_json(call: &Call) -> Result<Node> {
    let ddl = call.constant(1, Text)?;
    let as_struct = |_| {
        let fields = parse_columns(ddl.text())?.into_iter().map(|field| field.with_nullable(true));
        Ok::<_, crate::error::Error>(DataType::Struct(fields.collect()))
    };
    let result = parse_type(ddl.text()).or_else(as_struct)?;
    call.require(result.is_nested() && entry_types(&result).is_none_or(|(key, _)| *key == DataType::Utf8))?;
    Ok(Node::per_row(vec![call.argument(0, Text)?], result.clone(), move |a| {
        let json = parse(a[0].text())?;
        Ok(match (&result, json) {
            _ if a[0].text().trim().is_empty() => Value::Null,
            (DataType::Struct(_), _) => json
                .and_then(|json| read(json, &result))
                .filter(|row| !row.is_null())
                .unwrap_or(Value::List(Vec::new())),
            (DataType::List(item), Some(json))
                if json.get().starts_with('{') && matches!(item.data_type(), DataType::Struct(_)) =>
            {
                read(json, item.data_type()).into_iter().collect()
            }
            _ => json.and_then(|json| read(json, &result)).into(),
        })
    }))
}

/// Gives `None` if the JSON does not fit the type. That makes the nearest enclosing field of a struct null.
fn read(json: &RawValue, of: &DataType) -> Option<Value<'static>> {
    let text = string(json);
    match of {
        _ if json.get() == "null" => Some(Value::Null),
        DataType::Utf8 => text.or_else(|| rewritten(json, 0).ok()).map(Value::from),
        DataType::Struct(fields) => {
            let members = members(json)?;
            // Of members with one name, the last that fits counts.
            let value = |field: &FieldRef| {
                members
                    .iter()
                    .rev()
                    .filter(|(name, _)| name == field.name())
                    .find_map(|(_, json)| read(json, field.data_type()))
            };
            Some(fields.iter().map(value).collect())
        }
        DataType::List(item) => items(json)?.into_iter().map(|json| read(json, item.data_type())).collect(),
        _ if let Some((_, value)) = entry_types(of) => members(json)?
            .into_iter()
            .map(|(key, json)| Some(Value::List(vec![key.into(), read(json, value)?])))
            .collect(),
        DataType::Boolean => json.get().parse::<bool>().ok().map(Value::Bool),
        DataType::Binary => base64::prelude::BASE64_STANDARD.decode(text?).ok().map(Value::from),
        DataType::Timestamp(_, Some(_)) if is_number(json) => {
            json.get().parse::<i64>().ok()?.checked_mul(1_000_000).map(Value::Int)
        }
        DataType::Timestamp(_, None) => {
            text.filter(|text| !time::has_zone(text)).and_then(|text| from_text(&text, of).ok())
        }
        DataType::Date32 | DataType::Timestamp(..) => from_text(&text?, of).ok(),
        // Spark's JSON library takes a byte with or without a sign.
        DataType::Int8 if let Ok(byte) = json.get().parse::<u8>() => Some(i32::from(byte as i8).into()),
        _ if is_number(json) => from_text(json.get(), of).ok(),
        DataType::Decimal128(..) => from_text(&text?.replace(',', ""), of).ok(),
        _ if of.is_floating() => {
            let special = text
                .filter(|text| ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"].contains(&text.as_str()));
            from_text(&special?, of).ok()
        }
        _ => None,
    }
}

fn write(value: &Value, of: &DataType) -> Result<String> {
    let items = value.items().iter();
    match of {
        _ if value.is_null() => Ok("null".to_owned()),
        DataType::List(item) => enclosed('[', items.map(|value| write(value, item.data_type()))),
        DataType::Struct(fields) => {
            let present = items.zip(fields).filter(|(value, _)| !value.is_null());
            enclosed(
                '{',
                present
                    .map(|(value, field)| Ok(format!("{}:{}", quoted(field.name()), write(value, field.data_type())?))),
            )
        }
        _ if let Some((keys, values)) = entry_types(of) => {
            if !(keys.is_integer() || *keys == DataType::Utf8) {
                return fail("`to_json` supports only maps whose keys are text or integers");
            }
            enclosed(
                '{',
                items.map(|entry| {
                    Ok(format!("{}:{}", quoted(&to_text(entry.item(0), keys)?), write(entry.item(1), values)?))
                }),
            )
        }
        DataType::Utf8 | DataType::Date32 => Ok(quoted(&to_text(value, of)?)),
        DataType::Binary => Ok(quoted(&base64::prelude::BASE64_STANDARD.encode(value.bytes()))),
        DataType::Timestamp(_, zone) => Ok(format!(
            "\"{}{}\"",
            time::datetime(value)?.format("%Y-%m-%dT%H:%M:%S%.3f"),
            if zone.is_some() { "Z" } else { "" }
        )),
        _ if of.is_floating() && !value.float().is_finite() => Ok(quoted(&float_text(value.float()))),
        // Java spells a decimal with an exponent once it starts with more than five zeros after its point.
        DataType::Decimal128(_, scale) => {
            let digits = value.digits().unsigned_abs().to_string();
            match digits.len() as i32 - 1 - i32::from(*scale) {
                -6.. => to_text(value, of),
                exponent => {
                    let sign = if value.digits() < 0 { "-" } else { "" };
                    Ok(format!(
                        "{sign}{}E{exponent}",
                        format!("{}.{}", &digits[..1], &digits[1..]).trim_end_matches('.')
                    ))
                }
            }
        }
        _ if is_interval(of) => fail("`to_json` does not support intervals"),
        _ => to_text(value, of),
    }
}
