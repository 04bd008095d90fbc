//! The functions on text. Their positions count characters from 1.

use arrow::datatypes::DataType;

use super::{Call, Function, MANY, Node, Value, arrays, fixed, planned};
use crate::error::Result;
use crate::sql::spark::fail;
use crate::sql::spark::node::require_room;
use crate::sql::spark::types::Type::{Binary, Bool, Int, Long, Text, Texts};
use crate::sql::spark::types::item_type;

pub const FUNCTIONS: &[Function] = &[
    planned("length len char_length character_length", 1..=1, |call| match call.type_of(0) {
        DataType::Binary => byte_length(&call, 1),
        _ => call.per_row(&[Text], Int, |a| Ok(a[0].text().chars().count().into())),
    }),
    planned("octet_length", 1..=1, |call| byte_length(&call, 1)),
    planned("bit_length", 1..=1, |call| byte_length(&call, 8)),
    fixed("upper ucase", &[Text], Text, |a| Ok(a[0].text().to_uppercase().into())),
    fixed("lower lcase", &[Text], Text, |a| Ok(a[0].text().to_lowercase().into())),
    fixed("initcap", &[Text], Text, |a| Ok(Vec::from_iter(a[0].text().split(' ').map(capitalized)).join(" ").into())),
    // With two arguments, `trim` takes the characters first, and `btrim` takes them last.
    fixed("trim", &[Text, Text], Text, |a| Ok(a[a.len() - 1].text().trim_matches(padding(&a[..a.len() - 1])).into()))
        .requiring(1),
    fixed("ltrim", &[Text, Text], Text, |a| {
        Ok(a[a.len() - 1].text().trim_start_matches(padding(&a[..a.len() - 1])).into())
    })
    .requiring(1),
    fixed("rtrim", &[Text, Text], Text, |a| {
        Ok(a[a.len() - 1].text().trim_end_matches(padding(&a[..a.len() - 1])).into())
    })
    .requiring(1),
    fixed("btrim", &[Text, Text], Text, |a| Ok(a[0].text().trim_matches(padding(&a[1..])).into())).requiring(1),
    fixed("lpad", &[Text, Int, Text], Text, |a| pad(a).map(|(text, fill)| (fill + text).into())).requiring(2),
    fixed("rpad", &[Text, Int, Text], Text, |a| pad(a).map(|(text, fill)| format!("{text}{fill}").into())).requiring(2),
    fixed("left", &[Text, Int], Text, |a| Ok(substring(a[0].text(), 1, a[1].int()).into())),
    fixed("right", &[Text, Int], Text, |a| Ok(substring(a[0].text(), -a[1].int(), a[1].int()).into())),
    fixed("substr substring", &[Text, Int, Int], Text, |a| {
        Ok(substring(a[0].text(), a[1].int(), a.get(2).map_or(i32::MAX.into(), Value::int)).into())
    })
    .requiring(2),
    fixed("substring_index", &[Text, Text, Int], Text, |a| {
        Ok(substring_index(a[0].text(), a[1].text(), a[2].int()).into())
    }),
    fixed("overlay", &[Text, Text, Int, Int], Text, |a| {
        let length = a.get(3).map(Value::int).filter(|length| *length >= 0);
        let end = a[2].int() + length.unwrap_or(a[1].text().chars().count() as i64);
        let parts =
            [substring(a[0].text(), 1, a[2].int() - 1), a[1].text(), substring(a[0].text(), end, i32::MAX.into())];
        Ok(parts.concat().into())
    })
    .requiring(3),
    fixed("instr", &[Text, Text], Int, |a| Ok(locate(a[1].text(), a[0].text(), 1).into())),
    planned("locate position", 2..=3, |call| {
        Ok(Node::per_row_with_nulls(call.arguments_as(&[Text, Text, Int])?, DataType::Int32, |a| {
            Ok(match a.get(2) {
                Some(Value::Null) => 0.into(),
                _ if a[0].is_null() || a[1].is_null() => Value::Null,
                start => locate(a[0].text(), a[1].text(), start.map_or(1, Value::int)).into(),
            })
        }))
    }),
    fixed("contains", &[Text, Text], Bool, |a| Ok(a[0].text().contains(a[1].text()).into())),
    fixed("startswith", &[Text, Text], Bool, |a| Ok(a[0].text().starts_with(a[1].text()).into())),
    fixed("endswith", &[Text, Text], Bool, |a| Ok(a[0].text().ends_with(a[1].text()).into())),
    planned("concat ||", 0..=MANY, |call| concat(&call)),
    planned("concat_ws", 1..=MANY, |call| concat_ws(&call)),
    fixed("replace", &[Text, Text, Text], Text, replace).requiring(2),
    fixed("translate", &[Text, Text, Text], Text, |a| {
        let translated = |character| match a[1].text().chars().position(|from| from == character) {
            Some(at) => a[2].text().chars().nth(at),
            None => Some(character),
        };
        Ok(String::from_iter(a[0].text().chars().filter_map(translated)).into())
    }),
    fixed("repeat", &[Text, Int], Text, |a| repeat(a[0].text(), &a[1])),
    fixed("space", &[Int], Text, |a| repeat(" ", &a[0])),
    planned("reverse", 1..=1, |call| match call.type_of(0).clone() {
        list @ DataType::List(_) => {
            Ok(Node::per_row(call.arguments, list, |a| Ok(a[0].items().iter().rev().cloned().collect())))
        }
        _ => call.per_row(&[Text], Text, |a| Ok(String::from_iter(a[0].text().chars().rev()).into())),
    }),
    fixed("ascii", &[Text], Int, |a| Ok(a[0].text().chars().next().map_or(0, u32::from).into())),
    fixed("chr char", &[Long], Text, |a| {
        Ok(String::from_iter((a[0].int() >= 0).then(|| char::from(a[0].int() as u8))).into())
    }),
    fixed("split_part", &[Text, Text, Int], Text, split_part),
    fixed("find_in_set", &[Text, Text], Int, |a| {
        Ok(a[1].text().split(',').position(|item| item == a[0].text()).map_or(0, |at| at + 1).into())
    }),
    fixed("levenshtein", &[Text, Text, Int], Int, |a| {
        // The work grows with the product of the lengths, so it is held to the same limit as a value's size.
        require_room(a[0].text().len().saturating_mul(a[1].text().len()))?;
        let distance = strsim::levenshtein(a[0].text(), a[1].text()) as i64;
        Ok(if a.get(2).is_some_and(|limit| distance > limit.int()) { -1 } else { distance }.into())
    })
    .requiring(2),
    fixed("soundex", &[Text], Text, |a| Ok(soundex(a[0].text()).map_or(a[0].clone(), Value::from))),
    planned("mask", 1..=5, |call| mask(&call)),
];

fn byte_length(call: &Call, factor: usize) -> Result<Node> {
    let parameter = if *call.type_of(0) == DataType::Binary { Binary } else { Text };
    call.per_row(&[parameter], Int, move |a| Ok((a[0].bytes().len() * factor).into()))
}

fn capitalized(word: &str) -> String {
    let initial = word.chars().next();
    let mut first = initial.into_iter().flat_map(char::to_uppercase);
    // A few letters have a form for the start of a word that is not their capital.
    let capital = String::from_iter(match first.next() {
        Some('Ǆ') => Some('ǅ'),
        Some('Ǉ') => Some('ǈ'),
        Some('Ǌ') => Some('ǋ'),
        Some('Ǳ') => Some('ǲ'),
        Some('\u{1c90}'..='\u{1cbf}') => initial,
        capital => capital,
    });
    // The word is put in lower case as a whole, because a sigma's form depends on its place.
    let rest = word.to_lowercase();
    let skipped = initial.map_or(0, |first| first.to_lowercase().count());
    capital.chars().chain(first.flat_map(char::to_lowercase)).chain(rest.chars().skip(skipped)).collect()
}

/// Tells whether a character is to be trimmed. Without an argument that lists them, only spaces are.
fn padding<'a>(listed: &'a [Value]) -> impl Fn(char) -> bool + 'a {
    move |character| listed.first().map_or(" ", Value::text).contains(character)
}

/// Gives the text, cut to the wanted length, and what fills it up to that length.
fn pad<'a>(a: &'a [Value]) -> Result<(&'a str, String)> {
    let missing = (a[1].int().max(0) as usize).saturating_sub(a[0].text().chars().count());
    require_room(missing)?;
    Ok((
        substring(a[0].text(), 1, a[1].int()),
        a.get(2).map_or(" ", Value::text).chars().cycle().take(missing).collect(),
    ))
}

/// The byte at which the character with this index starts, or the text's length.
fn offset(text: &str, index: i64) -> usize {
    text.char_indices().nth(index.max(0) as usize).map_or(text.len(), |(at, _)| at)
}

/// A negative position counts from the end, and 0 is the same as 1.
fn substring(text: &str, position: i64, length: i64) -> &str {
    let start = if position < 0 { text.chars().count() as i64 + position } else { (position - 1).max(0) };
    let rest = &text[offset(text, start)..];
    &rest[..offset(rest, length + start.min(0))]
}

fn substring_index<'a>(text: &'a str, delimiter: &str, count: i64) -> &'a str {
    // Spark counts occurrences that overlap, too.
    let mut starts = text.char_indices().map(|(at, _)| at).filter(|&at| text[at..].starts_with(delimiter));
    match count {
        _ if count == 0 || delimiter.is_empty() => "",
        1.. => starts.nth(count as usize - 1).map_or(text, |at| &text[..at]),
        _ => starts.nth_back(count.unsigned_abs() as usize - 1).map_or(text, |at| &text[at + delimiter.len()..]),
    }
}

fn locate(sought: &str, text: &str, start: i64) -> usize {
    let from = offset(text, start - 1);
    match text[from..].find(sought) {
        _ if start < 1 => 0,
        _ if sought.is_empty() => 1,
        found => found.map_or(0, |at| text[..from + at].chars().count() + 1),
    }
}

fn concat(call: &Call) -> Result<Node> {
    let types = || call.arguments.iter().map(|argument| &argument.data_type);
    if types().any(|given| item_type(given).is_some()) {
        return arrays::concat(call);
    }
    if types().next().is_some() && types().all(|given| *given == DataType::Binary) {
        return call.per_row(&[Binary], Binary, |a| Ok(Vec::from_iter(a.iter().map(Value::bytes)).concat().into()));
    }
    call.per_row(&[Text], Text, |a| Ok(String::from_iter(a.iter().map(Value::text)).into()))
}

fn concat_ws(call: &Call) -> Result<Node> {
    let parameter = |at: usize| if at > 0 && item_type(call.type_of(at)).is_some() { Texts } else { Text };
    let arguments = call.arguments_as(&Vec::from_iter((0..call.arguments.len()).map(parameter)))?;
    Ok(Node::per_row_with_nulls(arguments, DataType::Utf8, |a| {
        let parts = a[1..]
            .iter()
            .flat_map(|part| if let Value::List(items) = part { items } else { std::slice::from_ref(part) });
        a[0].present().map_or(Ok(Value::Null), |separator| join(parts.filter_map(Value::present), separator))
    }))
}

pub fn join<'a>(parts: impl Iterator<Item = &'a Value<'a>>, separator: &Value) -> Result<Value<'static>> {
    let parts: Vec<&str> = parts.map(Value::text).collect();
    require_room(parts.len().saturating_mul(separator.text().len()))?;
    Ok(parts.join(separator.text()).into())
}

fn replace<'a>(a: &'a [Value<'a>]) -> Result<Value<'a>> {
    let (text, sought, replacement) = (a[0].text(), a[1].text(), a.get(2).map_or("", Value::text));
    if sought.is_empty() {
        return Ok(text.into());
    }
    if replacement.len() > sought.len() {
        require_room(text.matches(sought).count().saturating_mul(replacement.len()))?;
    }
    Ok(text.replace(sought, replacement).into())
}

fn repeat(text: &str, times: &Value) -> Result<Value<'static>> {
    let times = times.int().max(0) as usize;
    require_room(text.len().saturating_mul(times)).map(|()| text.repeat(times).into())
}

fn split_part<'a>(a: &'a [Value<'a>]) -> Result<Value<'a>> {
    let parts: Vec<&str> =
        if a[1].text().is_empty() { vec![a[0].text()] } else { a[0].text().split(a[1].text()).collect() };
    if a[2].int() == 0 {
        return fail("the parts of `split_part` count from 1");
    }
    Ok(arrays::position_from_one(a[2].int(), parts.len()).map_or("", |at| parts[at]).into())
}

/// Returns `None` for text that does not start with a letter of the English alphabet.
fn soundex(text: &str) -> Option<String> {
    // These are the codes of A to Z. A vowel (0) parts two equal codes, and H and W (7) do not.
    const CODES: &[u8; 26] = b"01230127022455012623017202";
    let code =
        |byte: u8| if byte.is_ascii_alphabetic() { CODES[usize::from(byte.to_ascii_uppercase() - b'A')] } else { b'0' };
    let first = text.bytes().next().filter(u8::is_ascii_alphabetic)?;
    let mut result = String::from(char::from(first.to_ascii_uppercase()));
    let mut last = code(first);
    for next in text.bytes().skip(1).map(code).filter(|&next| next != b'7') {
        if next != b'0' && next != last {
            result.push(next.into());
        }
        last = next;
    }
    Some(format!("{result:0<4.4}"))
}

/// The optional arguments replace capitals, small letters, digits and all else. Null keeps such characters.
fn mask(call: &Call) -> Result<Node> {
    let mut masks = [Some('X'), Some('x'), Some('n'), None];
    for at in 1..call.arguments.len() {
        masks[at - 1] = match call.argument(at, Text)?.as_constant() {
            Some(Value::Null) => None,
            Some(mask) if mask.text().encode_utf16().count() == 1 => mask.text().chars().next(),
            _ => return fail("each mask of `mask` is one constant character, or null"),
        };
    }
    Ok(Node::per_row(vec![call.argument(0, Text)?], DataType::Utf8, move |a| {
        let masked = |character: char| {
            let is_kind = [character.is_uppercase(), character.is_lowercase(), character.is_numeric(), true];
            let kind = is_kind.iter().position(|is| *is).filter(|_| character.len_utf16() == 1).unwrap_or(3);
            // Java masks both halves of a character beyond its 16 bits.
            masks[kind].map_or(character.to_string(), |mask| mask.to_string().repeat(character.len_utf16()))
        };
        Ok(String::from_iter(a[0].text().chars().map(masked)).into())
    }))
}
