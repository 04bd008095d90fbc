//! `like`, and the functions on regular expressions.

use std::sync::Arc;

use arrow::datatypes::DataType;
use fancy_regex::Captures;

use super::{Call, Function, MANY, Node, Value, apply, finish_lambda, planned};
use crate::error::{Result, excerpt};
use crate::sql::spark::fail;
use crate::sql::spark::java_regex::JavaRegex;
use crate::sql::spark::node::{Compiled, require_room};
use crate::sql::spark::types::Type::{self, Bool, Int, Text, Texts};

pub const FUNCTIONS: &[Function] = &[
    planned("like ilike", 2..=3, |call| like(&call)),
    planned("like…any ilike…any like…all ilike…all", 2..=MANY, |call| {
        let (function, quantifier) = call.name.split_once('…').unwrap_or_default();
        let tests =
            call.arguments[1..].iter().map(|pattern| apply(function, vec![call.arguments[0].clone(), pattern.clone()]));
        let results = apply("array", tests.collect::<Result<_>>()?)?;
        finish_lambda(if quantifier == "any" { "exists" } else { "forall" }, results.clone(), results)
    }),
    planned("rlike regexp regexp_like", 2..=2, |call| {
        with_regex(&call, &[Text], Bool, |regex, a| Ok(regex.is_match(a[0].text())?.into()))
    }),
    planned("regexp_count", 2..=2, |call| {
        with_regex(&call, &[Text], Int, |regex, a| {
            Ok(regex.matches(a[0].text()).collect::<Result<Vec<_>>>()?.len().into())
        })
    }),
    planned("regexp_extract", 2..=3, |call| {
        with_regex(&call, &[Text, Text, Int], Text, |regex, a| match regex.matches(a[0].text()).next() {
            Some(found) => group(regex, &found?, a.get(2)),
            None => Ok("".into()),
        })
    }),
    planned("regexp_extract_all", 2..=3, |call| {
        with_regex(&call, &[Text, Text, Int], Texts, |regex, a| {
            regex.matches(a[0].text()).map(|found| group(regex, &found?, a.get(2))).collect()
        })
    }),
    planned("regexp_substr", 2..=2, |call| {
        with_regex(&call, &[Text], Text, |regex, a| {
            let found = regex.matches(a[0].text()).next().transpose()?;
            Ok(found.map(|found| &a[0].text()[span(&found)]).filter(|text| !text.is_empty()).into())
        })
    }),
    planned("regexp_instr", 2..=2, |call| {
        with_regex(&call, &[Text], Int, |regex, a| {
            let found = regex.matches(a[0].text()).next().transpose()?;
            Ok(found.map_or(0, |found| a[0].text()[..span(&found).start].encode_utf16().count() + 1).into())
        })
    }),
    planned("regexp_replace", 3..=4, |call| {
        if call.arguments.len() == 4 && call.constant(3, Int)?.int() < 1 {
            return fail("the position of `regexp_replace` counts from 1");
        }
        with_regex(&call, &[Text, Text, Text, Int], Text, replace)
    }),
    planned("split", 2..=3, |call| {
        with_regex(&call, &[Text, Text, Int], Texts, |regex, a| {
            let limit = a.get(2).map(Value::int).filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize);
            let text = a[0].text();
            if !a[1].text().is_empty() || text.is_empty() {
                return Ok(split(regex, text, limit)?.into_iter().collect());
            }
            let starts = Vec::from_iter(text.char_indices().map(|(at, _)| at).take(limit).chain([text.len()]));
            Ok(starts.windows(2).map(|part| &text[part[0]..part[1]]).collect())
        })
    }),
];

type RegexFunction = for<'a> fn(&JavaRegex, &'a [Value<'a>]) -> Result<Value<'a>>;

/// Plans a function whose second argument is a regular expression.
fn with_regex(call: &Call, parameters: &[Type], result: Type, compute: RegexFunction) -> Result<Node> {
    let regex = Compiled::new(&call.argument(1, Text)?, JavaRegex::compile)?;
    call.per_row(parameters, result, move |a| regex.with(&a[1], |regex| compute(regex, a)))
}

fn span(found: &Captures<str>) -> std::ops::Range<usize> {
    found.get(0).map_or(0..0, |whole| whole.range())
}

fn group<'a>(regex: &JavaRegex, found: &Captures<'a, str>, number: Option<&Value>) -> Result<Value<'a>> {
    match usize::try_from(number.map_or(1, Value::int)) {
        Ok(number) if number <= regex.groups() => Ok(found.get(number).map_or("", |group| group.as_str()).into()),
        _ => fail(format!("the pattern has {} group(s); the number 0 gives the whole match", regex.groups())),
    }
}

fn replace<'a>(regex: &JavaRegex, a: &'a [Value<'a>]) -> Result<Value<'a>> {
    let text = a[0].text();
    let skipped = a.get(3).map_or(0, |position| position.int() as usize - 1);
    let Some(start) = text.char_indices().nth(skipped).map(|(at, _)| at).or((skipped == 0).then_some(0)) else {
        return Ok(text.into());
    };
    let (before, text) = text.split_at(start);
    let mut result = before.to_owned();
    let mut end = 0;
    for found in regex.matches(text) {
        let found = found?;
        result += &text[end..span(&found).start];
        expand(regex, &found, a[2].text(), &mut result)?;
        end = span(&found).end;
    }
    Ok((result + &text[end..]).into())
}

/// Adds a replacement as Java reads it: `$1` and `${name}` are groups, and a backslash quotes the next character.
fn expand(regex: &JavaRegex, found: &Captures<str>, replacement: &str, out: &mut String) -> Result<()> {
    let invalid =
        || fail(format!("the replacement `{}` has a `$` or `\\` that refers to nothing", excerpt(replacement)));
    let mut rest = replacement.chars().peekable();
    while let Some(character) = rest.next() {
        let group = match (character, rest.next_if(|_| matches!(character, '$' | '\\'))) {
            ('$', Some('{')) => found.name(&String::from_iter(rest.by_ref().take_while(|next| *next != '}'))),
            ('$', Some(first @ '0'..='9')) => {
                let digit = |digit: char| digit.to_digit(10).map(|digit| digit as usize);
                let mut number = digit(first).unwrap_or(0);
                while let Some(longer) = rest.peek().and_then(|&next| digit(next)).map(|next| number * 10 + next)
                    && longer <= regex.groups()
                {
                    number = longer;
                    rest.next();
                }
                if number > regex.groups() {
                    return invalid();
                }
                found.get(number)
            }
            ('$', _) | ('\\', None) => return invalid(),
            (plain, quoted) => {
                out.push(quoted.unwrap_or(plain));
                None
            }
        };
        out.push_str(group.map_or("", |group| group.as_str()));
        require_room(out.len())?;
    }
    Ok(())
}

/// Splits as Java does, into at most `limit` parts. An empty match at the very start makes no part.
pub fn split<'a>(regex: &JavaRegex, text: &'a str, limit: usize) -> Result<Vec<&'a str>> {
    let mut parts = Vec::new();
    let mut start = 0;
    for found in regex.matches(text) {
        let separator = span(&found?);
        if parts.len() + 1 >= limit {
            break;
        }
        if separator.end > 0 {
            parts.push(&text[start..separator.start]);
            start = separator.end;
        }
    }
    parts.push(&text[start..]);
    Ok(parts)
}

fn like(call: &Call) -> Result<Node> {
    let given = if call.arguments.len() == 3 { call.constant(2, Text)? } else { "\\".into() };
    let Ok(escape) = given.text().parse::<char>() else { return fail("the escape of `like` is one character") };
    let mut operands = vec![call.argument(0, Text)?, call.argument(1, Text)?];
    if call.name == "ilike" {
        operands = operands.into_iter().map(|text| apply("lower", vec![text])).collect::<Result<_>>()?;
    }
    operands[1] =
        Node::per_row(vec![operands[1].clone()], DataType::Utf8, move |a| with_backslashes(a[0].text(), escape));
    Ok(Node::computed(operands, DataType::Boolean, |operands, rows| {
        Ok(Arc::new(arrow::compute::like(&operands[0].operand(rows)?, &operands[1].operand(rows)?)?))
    }))
}

/// Respells a pattern of `like` for Arrow, whose escape is always a backslash.
fn with_backslashes(pattern: &str, escape: char) -> Result<Value<'static>> {
    let mut respelled = String::new();
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        match if character == escape { rest.next() } else { Some(character) } {
            Some(next @ ('%' | '_')) if character == escape => respelled.extend(['\\', next]),
            Some('\\') if character == '\\' => respelled += "\\\\",
            Some(next) if next == character => respelled.push(next),
            _ => return fail(format!("in `{}`, `{escape}` may come only before `%`, `_` or itself", excerpt(pattern))),
        }
    }
    Ok(respelled.into())
}
