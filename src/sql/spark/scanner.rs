//! Reads the words, symbols, types and literals of an expression, as Spark spells them.

use arrow::datatypes::DataType;

use super::cast::from_text;
use super::fail;
use super::node::Node;
use super::types::{DAYS, LOCAL_TIMESTAMP, MAX_PRECISION, MICROS, MONTHS, decimal, overflow};
use super::value::Value;
use crate::error::{Result, excerpt};
use crate::schema::{parse_type, timestamp};
use crate::value::number;

/// These words are never taken for a column or an alias, unless they are in backticks.
const RESERVED: [&str; 10] = ["and", "or", "not", "as", "when", "then", "else", "from", "in", "is"];

const INTERVAL_UNITS: [(&str, DataType, i128); 9] = [
    ("year", MONTHS, 12),
    ("month", MONTHS, 1),
    ("week", DAYS, 7),
    ("day", DAYS, 1),
    ("hour", MICROS, 3_600_000_000),
    ("minute", MICROS, 60_000_000),
    ("second", MICROS, 1_000_000),
    ("millisecond", MICROS, 1_000),
    ("microsecond", MICROS, 1),
];

/// Each method that finds what it looks for consumes it, along with the spaces and comments after it.
#[derive(Clone, Copy)]
pub struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scanner = Self(text);
        scanner.advance(0);
        scanner
    }

    pub fn rest(&self) -> &'a str {
        self.0
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, mut rest) = self.0.split_at(bytes);
        loop {
            rest = rest.trim_start();
            rest = match rest.get(..2) {
                Some("--") => rest.split_once('\n').map_or("", |(_, after)| after),
                Some("/*") if let Some((_, after)) = rest[2..].split_once("*/") => after,
                _ => break,
            };
        }
        self.0 = rest;
        taken
    }

    fn next_word(&self) -> &'a str {
        &self.0[..self.0.find(|next: char| !next.is_alphanumeric() && next != '_').unwrap_or(self.0.len())]
    }

    pub fn keyword(&mut self, word: &str) -> bool {
        let is_next = self.next_word().eq_ignore_ascii_case(word);
        if is_next {
            self.advance(word.len());
        }
        is_next
    }

    pub fn symbol(&mut self, symbol: &str) -> bool {
        let is_next = self.0.starts_with(symbol);
        if is_next {
            self.advance(symbol.len());
        }
        is_next
    }

    fn keyword_or_symbol(&mut self, token: &str) -> bool {
        if token.starts_with(char::is_alphabetic) { self.keyword(token) } else { self.symbol(token) }
    }

    pub fn one_of(&mut self, tokens: &[&'static str]) -> Option<&'static str> {
        tokens.iter().copied().find(|token| self.keyword_or_symbol(token))
    }

    pub fn require(&mut self, token: &str) -> Result<()> {
        if self.keyword_or_symbol(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    pub fn require_end(&self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { fail(format!("it is not valid SQL from `{}` on", excerpt(self.0))) }
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        match self.0 {
            "" => fail(format!("it ends where {what} should follow")),
            rest => fail(format!("{what} should come before `{}`", excerpt(rest))),
        }
    }

    pub fn name(&mut self) -> Option<String> {
        if let Some(quoted) = self.0.strip_prefix('`') {
            let length = quoted.replace("``", "__").find('`')?;
            self.advance(length + 2);
            return Some(quoted[..length].replace("``", "`"));
        }
        let word = self.next_word();
        let is_name = !word.is_empty() && !RESERVED.iter().any(|reserved| word.eq_ignore_ascii_case(reserved));
        is_name.then(|| self.advance(word.len()).to_owned())
    }

    pub fn require_name(&mut self) -> Result<String> {
        match self.next_word() {
            "" => self.name().map_or_else(|| self.expected("a name"), Ok),
            word => Ok(self.advance(word.len()).to_owned()),
        }
    }

    /// Reads the `x ->` or `(x, i) ->` with which a lambda starts.
    pub fn lambda_variables(&mut self) -> Option<Vec<String>> {
        let mut ahead = *self;
        let is_list = ahead.symbol("(");
        let mut variables = vec![ahead.name()?];
        while is_list && !ahead.symbol(")") {
            ahead.require(",").ok()?;
            variables.push(ahead.name()?);
        }
        ahead.require("->").ok()?;
        *self = ahead;
        Some(variables)
    }

    pub fn data_type(&mut self) -> Result<DataType> {
        let start = self.0;
        let name = self.require_name()?.to_lowercase();
        let is_nested = matches!(name.as_str(), "array" | "map" | "struct");
        let mut depth = 0;
        while depth > 0 || self.0.starts_with(if is_nested { '<' } else { '(' }) {
            match self.0.chars().next() {
                Some(next) => {
                    depth += i32::from(matches!(next, '<' | '(')) - i32::from(matches!(next, '>' | ')'));
                    self.advance(next.len_utf8());
                }
                None => return self.expected("the end of the type"),
            }
            if depth == 0 {
                break;
            }
        }
        parse_type(&start[..start.len() - self.0.len()])
    }

    pub fn literal(&mut self) -> Result<Option<Node>> {
        let word = self.next_word().to_lowercase();
        let mut after = *self;
        after.advance(self.next_word().len());
        let has_string = after.0.starts_with(['\'', '"']);
        let typed = |mut after: Self, data_type: DataType| {
            from_text(&after.strings()?, &data_type).map(|value| (value, data_type, after))
        };
        let (value, data_type, after) = match word.as_str() {
            "null" => (Value::Null, DataType::Null, after),
            "true" | "false" => ((word == "true").into(), DataType::Boolean, after),
            "date" if has_string => typed(after, DataType::Date32)?,
            "timestamp" | "timestamp_ltz" if has_string => typed(after, timestamp())?,
            "timestamp_ntz" if has_string => typed(after, LOCAL_TIMESTAMP)?,
            "x" if has_string => {
                let digits = after.strings()?;
                let bytes = hex::decode("0".repeat(digits.len() % 2) + &digits);
                (
                    bytes.or_else(|_| fail("a binary literal has only hexadecimal digits"))?.into(),
                    DataType::Binary,
                    after,
                )
            }
            "interval" if has_string || after.clone().digits().is_some() => {
                let (value, data_type) = after.interval()?;
                (value, data_type, after)
            }
            _ if self.is_at_string() => (self.strings()?.into(), DataType::Utf8, *self),
            _ => match self.number()? {
                Some((value, data_type)) => (value, data_type, *self),
                None => return Ok(None),
            },
        };
        *self = after;
        let mut literal = Node::constant(&value, data_type)?;
        literal.is_written = true;
        Ok(Some(literal))
    }

    fn is_at_string(&self) -> bool {
        self.0.strip_prefix(['r', 'R']).unwrap_or(self.0).starts_with(['\'', '"'])
    }

    /// Reads string literals that follow one another, which Spark joins.
    fn strings(&mut self) -> Result<String> {
        let mut text = String::new();
        while self.is_at_string() {
            let is_raw = self.0.starts_with(['r', 'R']);
            let mut rest = self.0[usize::from(is_raw)..].chars();
            let quote = rest.next();
            loop {
                match rest.next() {
                    None => return fail("a string has no closing quote"),
                    next if next == quote && !is_raw && rest.clone().next() == quote => text.extend(rest.next()),
                    next if next == quote => break,
                    Some('\\') if !is_raw => rest = unescape(rest.as_str(), &mut text).chars(),
                    next => text.extend(next),
                }
            }
            self.advance(self.0.len() - rest.as_str().len());
        }
        Ok(text)
    }

    /// Reads a number with its sign and exponent, but without the letters that give its type.
    fn digits(&mut self) -> Option<&'a str> {
        let most = self.0.find(|next: char| !next.is_ascii_digit() && !"+-.eE".contains(next)).unwrap_or(self.0.len());
        let length = (1..=most.min(400)).rev().find(|&length| number::is_plain(&self.0[..length]))?;
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        Some(digits)
    }

    fn number(&mut self) -> Result<Option<(Value<'static>, DataType)>> {
        let mut after = *self;
        let Some(digits) = after.digits().filter(|digits| !digits.starts_with('+')) else { return Ok(None) };
        let suffix = after.advance(after.next_word().len()).to_lowercase();
        let has_exponent = digits.contains(['e', 'E']);
        let data_type = match suffix.as_str() {
            "y" => DataType::Int8,
            "s" => DataType::Int16,
            "l" => DataType::Int64,
            "f" => DataType::Float32,
            "d" => DataType::Float64,
            "" if has_exponent => DataType::Float64,
            "" if digits.parse::<i32>().is_ok() => DataType::Int32,
            "" if digits.parse::<i64>().is_ok() => DataType::Int64,
            "" | "bd" if !has_exponent => {
                let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
                let precision = (whole.trim_start_matches(['+', '-', '0']).len() + fraction.len()) as i32;
                if precision > MAX_PRECISION {
                    return fail(format!("a decimal has at most {MAX_PRECISION} digits"));
                }
                decimal(precision, fraction.len() as i32)
            }
            "bd" => return fail("a decimal with an exponent is not supported; write out its digits"),
            // A name may start with digits, as `3rd` does.
            _ => return Ok(None),
        };
        *self = after;
        match from_text(digits, &data_type)? {
            Value::Float(value) if value.is_infinite() => Err(overflow(&data_type)),
            value => Ok(Some((value, data_type))),
        }
    }

    /// Reads the `1 day 2 hours`, `'1' day` or `'1 day'` of an interval.
    fn interval(&mut self) -> Result<(Value<'static>, DataType)> {
        let mut totals = [(MONTHS, None), (DAYS, None), (MICROS, None)];
        loop {
            let mut ahead = *self;
            let count = match ahead.is_at_string() {
                true => ahead.strings()?,
                false if let Some(digits) = ahead.digits() => digits.to_owned(),
                false => break,
            };
            ahead.advance(0);
            if count.ends_with(char::is_alphabetic) {
                *self = ahead;
                let mut inner = Scanner::new(&count);
                inner.keyword("interval");
                return inner.interval().and_then(|interval| inner.require_end().map(|()| interval));
            }
            let word = ahead.advance(ahead.next_word().len()).to_lowercase();
            let Some((unit, kind, size)) = INTERVAL_UNITS.iter().find(|(unit, ..)| *unit == word.trim_end_matches('s'))
            else {
                break;
            };
            let amount = match count.trim() {
                count if *unit == "second" && number::is_plain(count) => number::decimal(count, 19, 6),
                count => count.parse::<i64>().ok().map(|count| i128::from(count) * size),
            };
            let (Some(amount), false) = (amount, ahead.keyword("to")) else {
                return fail("write an interval as counts and units, such as `interval 1 day 2 hours`");
            };
            totals.iter_mut().filter(|(of, _)| of == kind).for_each(|(_, total)| *total.get_or_insert(0) += amount);
            *self = ahead;
        }
        let (total, data_type) = match totals.map(|(_, total)| total) {
            [Some(months), None, None] => (months, MONTHS),
            [None, Some(days), None] => (days, DAYS),
            [None, days, Some(micros)] => (days.unwrap_or(0) * 86_400_000_000 + micros, MICROS),
            [None, None, None] => return self.expected("a count and a unit of the interval"),
            _ => return fail("an interval has either years and months, or days and shorter units"),
        };
        Ok((Value::Int(total.try_into().map_err(|_| overflow(&data_type))?), data_type))
    }
}

/// Adds the character that the text after a backslash stands for, and returns the rest of that text.
fn unescape<'t>(text: &'t str, out: &mut String) -> &'t str {
    let code = |range: std::ops::Range<usize>, radix| u32::from_str_radix(text.get(range)?, radix).ok();
    let surrogates = || {
        let units = [code(1..5, 16)?, code(7..11, 16).filter(|_| text.get(5..7) == Some("\\u"))?];
        char::decode_utf16(units.map(|unit| unit as u16)).next()?.ok()
    };
    let Some(first) = text.chars().next() else { return text };
    let (character, length) = match first {
        'u' if let Some(character) = code(1..5, 16).and_then(char::from_u32) => (character, 5),
        'u' if let Some(character) = surrogates() => (character, 11),
        'U' if let Some(character) = code(1..9, 16).and_then(char::from_u32) => (character, 9),
        '0' | '1' if let Some(character) = code(0..3, 8).and_then(char::from_u32) => (character, 3),
        '0' => ('\0', 1),
        'b' => ('\x08', 1),
        'n' => ('\n', 1),
        'r' => ('\r', 1),
        't' => ('\t', 1),
        'Z' => ('\x1a', 1),
        // These two keep their backslash, for `like`.
        '%' | '_' => ('\\', 0),
        other => (other, other.len_utf8()),
    };
    out.push(character);
    &text[length..]
}
