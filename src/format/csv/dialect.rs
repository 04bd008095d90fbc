//! The characters that give a CSV file its structure.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memchr2, memmem, memrchr};

#[derive(Clone, Debug)]
pub struct Dialect {
    pub sep: String,
    pub quote: Option<u8>,
    /// The escape character is never the quote itself, because doubled quotes are always understood.
    pub escape: Option<u8>,
    pub comment: Option<String>,
    /// With `None`, any of LF, CRLF and CR ends a line.
    pub line_sep: Option<String>,
    pub multi_line: bool,
}

impl Dialect {
    /// The length of the line break that `bytes` starts with.
    pub fn line_break(&self, bytes: &[u8]) -> Option<usize> {
        match (&self.line_sep, bytes) {
            (Some(line_sep), _) => bytes.starts_with(line_sep.as_bytes()).then_some(line_sep.len()),
            (None, [b'\r', b'\n', ..]) => Some(2),
            (None, [b'\r' | b'\n', ..]) => Some(1),
            (None, _) => None,
        }
    }

    pub fn find_line_break(&self, bytes: &[u8]) -> Option<usize> {
        match &self.line_sep {
            Some(line_sep) => memmem::find(bytes, line_sep.as_bytes()),
            None => memchr2(b'\n', b'\r', bytes),
        }
    }

    /// The length of the first line, with its line break.
    pub fn line_length(&self, bytes: &[u8]) -> Option<usize> {
        self.find_line_break(bytes).map(|at| at + self.line_break(&bytes[at..]).unwrap_or(0))
    }

    pub fn ends_line(&self, bytes: &[u8]) -> bool {
        match &self.line_sep {
            Some(line_sep) => bytes.ends_with(line_sep.as_bytes()),
            None => matches!(bytes.last(), Some(b'\n' | b'\r')),
        }
    }

    pub fn count_lines(&self, bytes: &[u8]) -> u64 {
        let breaks = match &self.line_sep {
            Some(line_sep) => memmem::find_iter(bytes, line_sep).count(),
            None => {
                let lone_returns = memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
                memchr_iter(b'\n', bytes).count() + lone_returns.count()
            }
        };
        breaks as u64
    }

    /// Where the last whole record ends, if that can be told without tokenising. That is so when the text has no quotes
    /// and uses ordinary line breaks.
    pub fn evident_end(&self, bytes: &[u8]) -> Option<usize> {
        if self.line_sep.is_some() || self.has_quotes(bytes) {
            return None;
        }
        memrchr(b'\n', bytes).map(|at| at + 1)
    }

    pub fn has_quotes(&self, bytes: &[u8]) -> bool {
        self.quote.is_some_and(|quote| memchr(quote, bytes).is_some())
    }

    /// The text between a field's quotes, unescaped, or `None` if the field has none around it.
    #[inline]
    pub fn unquote<'a>(&self, field: &'a str) -> Option<Cow<'a, str>> {
        let quote = self.quote?;
        let field = match field.as_bytes() {
            [b' ', ..] | [.., b' '] => field.trim_matches(' '),
            _ => field,
        };
        let inner = match field.as_bytes() {
            [first, .., last] if *first == quote && *last == quote => &field[1..field.len() - 1],
            _ => return None,
        };
        let escape = self.escape.unwrap_or(quote);
        let mut text = String::new();
        let mut rest = inner;
        while let Some(at) = memchr2(quote, escape, rest.as_bytes()) {
            let found = rest.as_bytes()[at];
            let next = rest.as_bytes().get(at + 1).copied();
            let is_pair = next == Some(quote) || next == Some(found);
            text.reserve(rest.len());
            text.push_str(&rest[..at]);
            text.push(char::from(next.filter(|_| is_pair).unwrap_or(found)));
            rest = &rest[at + 1 + usize::from(is_pair)..];
        }
        Some(if rest.len() == inner.len() { Cow::Borrowed(inner) } else { Cow::Owned(text + rest) })
    }
}
