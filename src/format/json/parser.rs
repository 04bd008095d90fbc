//! Reads the values of a JSON text one by one, as the columns ask for them. The parser only finds that a text is not
//! JSON. The message that says why comes from serde_json.

use std::borrow::Cow;

use wide::u8x16;

use super::MAX_DEPTH;
use crate::text_slice::{Block, TextSlice};

const BLOCK: usize = 16;

pub enum Token<'a> {
    Null,
    /// The contents of a string that has no escapes.
    Text(Text<'a>),
    /// The contents of a string, with its escapes resolved.
    EscapedText(String),
    /// A string with half of a surrogate pair, which no text can hold.
    BrokenText,
    /// A number, a boolean, an object or an array, as it is written.
    Literal(&'a str),
}

/// The contents of a string, which are the first `length` bytes of `rest`. The bytes after them let a short string be
/// copied as a block of fixed size.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    rest: &'a str,
    length: usize,
}

impl<'a> Text<'a> {
    pub fn whole(text: &'a str) -> Self {
        Self { rest: text, length: text.len() }
    }

    #[inline(always)]
    pub fn as_str(self) -> &'a str {
        &self.rest[..self.length]
    }

    #[inline(always)]
    pub fn as_slice(self) -> TextSlice<'a> {
        TextSlice { rest: self.rest.as_bytes(), length: self.length }
    }
}

/// A key as JSON usually writes it, with its quotes and its colon.
pub struct WrittenKey {
    text: String,
    /// The text's first block, and a mask of the bytes in it that belong to the text.
    start: [u128; 2],
    mask: [u128; 2],
}

impl WrittenKey {
    pub fn new(name: &str) -> Self {
        let text = format!("{}:", serde_json::Value::from(name));
        let start = std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0));
        let mask = std::array::from_fn(|at| if at < text.len() { u8::MAX } else { 0 });
        Self { start: words(&start), mask: words(&mask), text }
    }

    #[inline(always)]
    fn is_at_start_of(&self, rest: &[u8]) -> bool {
        let Some(block) = (TextSlice { rest, length: self.text.len() }).block() else {
            return rest.starts_with(self.text.as_bytes());
        };
        let [first, second] = words(block);
        (first ^ self.start[0]) & self.mask[0] | (second ^ self.start[1]) & self.mask[1] == 0
    }
}

#[inline(always)]
fn words(block: &Block) -> [u128; 2] {
    let (halves, _) = block.as_chunks();
    [u128::from_ne_bytes(halves[0]), u128::from_ne_bytes(halves[1])]
}

/// Each method returns `None` if the text is not JSON or is nested too deep, or if its callback returns `None`.
#[derive(Clone, Copy)]
pub struct Parser<'a> {
    json: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { json, at: 0, depth: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// Goes back to the start of a value that could not be read.
    pub fn rewind(&mut self, position: usize) {
        self.at = position;
    }

    /// Skips white space, and returns the first byte of what follows.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.as_bytes().get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Calls `member` for each member of an object. It has to read the key, and then the value.
    #[inline(always)]
    pub fn object(&mut self, member: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.sequence(b'{', b'}', member)
    }

    /// Calls `element` for each element of an array, which it has to read.
    #[inline(always)]
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.sequence(b'[', b']', element)
    }

    /// Skips the next key and its colon if they are written exactly as `expected`.
    #[inline(always)]
    pub fn skip_key(&mut self, expected: &WrittenKey) -> bool {
        self.peek();
        self.advance_if(expected.is_at_start_of(&self.json.as_bytes()[self.at..]), expected.text.len())
    }

    /// Reads a key and its colon.
    pub fn key(&mut self) -> Option<Cow<'a, str>> {
        let key = match self.token()? {
            Token::Text(key) => Cow::Borrowed(key.as_str()),
            Token::EscapedText(key) => Cow::Owned(key),
            _ => return None,
        };
        self.punctuation(b':').then_some(key)
    }

    #[inline(always)]
    pub fn token(&mut self) -> Option<Token<'a>> {
        if self.peek()? != b'"' {
            return self.written().map(|json| if json == "null" { Token::Null } else { Token::Literal(json) });
        }
        let start = self.at;
        if self.string()? {
            return Some(
                serde_json::from_str(&self.json[start..self.at]).map_or(Token::BrokenText, Token::EscapedText),
            );
        }
        Some(Token::Text(Text { rest: self.json.split_at_checked(start + 1)?.1, length: self.at - start - 2 }))
    }

    /// Reads any value, and returns it as it is written.
    #[inline(always)]
    pub fn written(&mut self) -> Option<&'a str> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'-' | b'0'..=b'9' => self.number()?,
            b'"' => _ = self.string()?,
            b'{' | b'[' => self.skip_nested(first)?,
            b'n' => self.word("null")?,
            b't' => self.word("true")?,
            _ => self.word("false")?,
        }
        self.json.get(start..self.at)
    }

    #[inline(never)]
    fn skip_nested(&mut self, first: u8) -> Option<()> {
        if first == b'[' {
            return self.array(|parser| parser.written().map(drop));
        }
        self.object(|parser| {
            (parser.written()?.starts_with('"') && parser.punctuation(b':')).then(|| parser.written().map(drop))?
        })
    }

    #[inline(always)]
    fn sequence(&mut self, open: u8, close: u8, item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        (self.depth < MAX_DEPTH && self.punctuation(open)).then_some(())?;
        self.depth += 1;
        let outcome = self.items(close, item);
        self.depth -= 1;
        outcome
    }

    #[inline(always)]
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        if self.punctuation(close) {
            return Some(());
        }
        loop {
            item(self)?;
            if !self.punctuation(b',') {
                return self.punctuation(close).then_some(());
            }
        }
    }

    /// This function branches, so that the processor can predict the new position instead of waiting to compute it.
    #[inline(always)]
    fn advance_if(&mut self, is_next: bool, length: usize) -> bool {
        if is_next {
            self.at += length;
        }
        is_next
    }

    #[inline(always)]
    fn skip(&mut self, byte: u8) -> bool {
        self.advance_if(self.json.as_bytes().get(self.at) == Some(&byte), 1)
    }

    #[inline(always)]
    fn punctuation(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.advance_if(is_next, 1)
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> Option<()> {
        self.json.as_bytes()[self.at..].starts_with(word.as_bytes()).then(|| self.at += word.len())
    }

    /// Skips the string that starts here, and returns whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Option<bool> {
        self.at += 1;
        let mut has_escapes = false;
        loop {
            self.advance_to(|block| {
                let is = |byte| block.simd_eq(u8x16::splat(byte));
                (is(b'"') | is(b'\\') | at_most(block, 0x1f)).to_bitmask()
            });
            if self.skip(b'"') {
                return Some(has_escapes);
            }
            has_escapes = true;
            self.at += match &self.json.as_bytes()[self.at..] {
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.skip(b'-');
        if !self.skip(b'0') {
            self.digits()?;
        }
        if self.skip(b'.') {
            self.digits()?;
        }
        if self.skip(b'e') || self.skip(b'E') {
            _ = self.skip(b'+') || self.skip(b'-');
            self.digits()?;
        }
        Some(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        self.advance_to(|block| (!at_most(block - u8x16::splat(b'0'), 9)).to_bitmask());
        (self.at > start).then_some(())
    }

    /// Advances to the first byte whose bit `stops` sets. `stops` must set the bit of a zero byte, because the last
    /// block is padded with zeros.
    #[inline(always)]
    fn advance_to(&mut self, stops: impl Fn(u8x16) -> u32) {
        loop {
            let rest = &self.json.as_bytes()[self.at..];
            let block = rest.first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [0; BLOCK];
                padded[..rest.len()].copy_from_slice(rest);
                padded
            });
            match stops(u8x16::from_array(block)) {
                0 => self.at += BLOCK,
                found => return self.at += found.trailing_zeros() as usize,
            }
        }
    }
}

#[inline(always)]
fn at_most(block: u8x16, limit: u8) -> u8x16 {
    block.min(u8x16::splat(limit)).simd_eq(block)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;

    use super::*;

    const STRING: &str = r#""([a-z é,:{}]|\\["\\/bfnrt]|\\u00e9|\\ud83d\\ude00){0,20}""#;
    const LITERAL: &str = r"null|true|false|-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20})?([eE][+-]?[0-9])?";

    fn value() -> impl Strategy<Value = String> {
        prop_oneof![STRING, LITERAL].prop_recursive(3, 6, 3, |value| {
            let member = (STRING, "[ \t\r\n]?", value.clone())
                .prop_map(|(key, space, value)| format!("{space}{key}{space}:{space}{value}{space}"));
            prop_oneof![
                prop::collection::vec(value, 0..3).prop_map(|elements| format!("[{}]", elements.join(", "))),
                prop::collection::vec(member, 0..3).prop_map(|members| format!("{{{}}}", members.join(","))),
            ]
        })
    }

    fn is_accepted(json: &str) -> bool {
        let mut parser = Parser::new(json);
        parser.token().is_some() && parser.peek().is_none()
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn a_string_is_what_serde_json_reads(json in STRING) {
            let expected: String = serde_json::from_str(&json).unwrap();
            let key = format!("{json}:");
            prop_assert_eq!(Parser::new(&key).key(), Some(expected.into()));
        }

        #[test]
        fn a_damaged_text_is_accepted_only_if_serde_json_accepts_it(json in value(), stray in r#"[01.eEu+\-"\\,:{}\[\] \t\x00/é]?"#) {
            prop_assert_eq!(Parser::new(&json).written(), Some(&*json));
            for (at, old) in json.char_indices() {
                let (before, after) = json.split_at(at);
                for rest in ["", after, &after[old.len_utf8()..]] {
                    let damaged = format!("{before}{stray}{rest}");
                    prop_assert_eq!(is_accepted(&damaged), serde_json::from_str::<IgnoredAny>(&damaged).is_ok(), "{}", damaged);
                }
            }
        }
    }
}
