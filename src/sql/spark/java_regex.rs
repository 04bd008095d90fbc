//! Runs regular expressions with Java's meaning, by translating them for the `fancy-regex` crate. In Java, `\d`, `\w`
//! and `\s` match only ASCII, five characters end a line, and `$` also matches before a last line break.

use std::iter::Peekable;
use std::str::Chars;

use fancy_regex::{Captures, Regex};

use super::fail;
use crate::error::{Error, Result, excerpt};

const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const BREAK: &str = r"\n\r\x{85}\x{2028}\x{2029}";

const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl", "XDigit",
    "Space",
];

pub struct JavaRegex {
    /// This is for text that does not end in a line break. There `$` needs no lookahead, which would be far slower.
    usual: Regex,
    exact: Regex,
    /// Whether the pattern matches empty text anywhere, and so also between the two halves in which Java holds an emoji.
    matches_nothing: bool,
}

impl JavaRegex {
    pub fn compile(pattern: &str) -> Result<Self> {
        let refusal = |cause: &str| Error::invalid(format!("the pattern `{}` {cause}", excerpt(pattern)));
        let compile = |end: &str| {
            let translated =
                translate(pattern, end).map_err(|part| refusal(&format!("has {part}, which is not supported")))?;
            Regex::new(&translated).map_err(|_| refusal("is not a valid regular expression"))
        };
        let usual = compile(r"\z")?;
        let inner_match = usual.find_from_pos("\u{e000}\u{e000}", '\u{e000}'.len_utf8()).ok().flatten();
        let matches_nothing = inner_match.is_some_and(|found| found.end() == '\u{e000}'.len_utf8());
        Ok(Self { usual, matches_nothing, exact: compile(&format!(r"(?=(?:\r\n|[{BREAK}])?\z)(?!(?<=\r)\n)"))? })
    }

    pub fn groups(&self) -> usize {
        self.usual.captures_len() - 1
    }

    fn for_text(&self, text: &str) -> &Regex {
        if text.ends_with(LINE_BREAKS) { &self.exact } else { &self.usual }
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.for_text(text).is_match(text).or_else(too_slow)
    }

    /// Unlike Rust's own iterators, this also finds an empty match right after another match.
    pub fn matches<'t>(&self, text: &'t str) -> impl Iterator<Item = Result<Captures<'t, str>>> {
        let regex = self.for_text(text);
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found = regex.captures_from_pos(text, next.take()?).or_else(too_slow).transpose()?;
            if let Some(whole) = found.as_ref().ok().and_then(|captures| captures.get(0)) {
                next = match text[whole.end()..].chars().next() {
                    _ if whole.start() < whole.end() => Some(whole.end()),
                    Some(wide) if wide.len_utf16() > 1 && self.matches_nothing => {
                        return Some(fail(format!(
                            "the pattern matches empty text, by which Spark would cut `{wide}` in two"
                        )));
                    }
                    following => following.map(|following| whole.end() + following.len_utf8()),
                };
            }
            Some(found)
        })
    }
}

fn too_slow<T>(_: fancy_regex::Error) -> Result<T> {
    fail("the regular expression needs too many steps for this text")
}

/// `end` is what `$` becomes. The error names the part that cannot be translated.
fn translate(pattern: &str, end: &str) -> Result<String, String> {
    let flags = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
    let (flags, pattern) =
        flags.filter(|(flags, _)| flags.chars().all(|flag| "imsu".contains(flag))).unwrap_or(("", pattern));
    let folds_ascii_only = !flags.contains('u') && (flags.contains('i') || pattern.contains("(?i"));
    let mut out = String::from(if flags.contains('i') { "(?i)" } else { "" });
    let mut class_depth = 0;
    let mut rest = pattern.chars().peekable();
    while let Some(character) = rest.next() {
        let in_class = class_depth > 0;
        match character {
            '\\' if !in_class && rest.next_if_eq(&'Z').is_some() => out += end,
            '\\' => out += &escape(&mut rest, in_class)?,
            '[' => {
                class_depth += 1;
                out.push('[');
                out.extend(rest.next_if_eq(&'^'));
                out.extend(rest.next_if_eq(&']').map(literal));
                // Java has no classes such as `[:alpha:]`, and a second colon keeps Rust from seeing one.
                out.extend(rest.peek().filter(|next| **next == ':'));
            }
            ']' if in_class => {
                class_depth -= 1;
                out.push(']');
            }
            _ if folds_ascii_only && !character.is_ascii() && character.is_alphabetic() => match in_class {
                true => return Err(format!("`{character}` in a class under `(?i)`")),
                false => out += &format!("(?-i:{character})"),
            },
            '-' if in_class && rest.peek() == Some(&'-') => return Err("`--` in a class".to_owned()),
            '~' if in_class => out += &literal(character),
            '}' if !in_class && rest.peek() == Some(&'{') => return Err("two counts in a row".to_owned()),
            _ if in_class => out.push(character),
            '.' if flags.contains('s') => out += "(?s:.)",
            '.' => out += &format!("[^{BREAK}]"),
            '^' if flags.contains('m') => out += &format!(r"(?<![^{BREAK}])(?!\z|(?<=\r)\n)"),
            '$' if flags.contains('m') => out += &format!(r"(?![^{BREAK}])(?!(?<=\r)\n)"),
            '$' => out += end,
            '(' if rest.next_if_eq(&'?').is_some() => {
                let flags: String =
                    std::iter::from_fn(|| rest.next_if(|next| next.is_alphabetic() || *next == '-')).collect();
                if !matches!(flags.as_str(), "" | "i" | "-i") {
                    return Err(format!("`(?{flags}` here"));
                }
                out += &format!("(?{flags}");
            }
            '{' if !rest.peek().is_some_and(char::is_ascii_digit) => return Err("a `{` without a count".to_owned()),
            _ => out.push(character),
        }
    }
    Ok(out)
}

/// Translates what follows a backslash.
fn escape(rest: &mut Peekable<Chars>, in_class: bool) -> Result<String, String> {
    let letter = rest.next().ok_or("a backslash at its end")?;
    let class = |members: &str| format!("[{}{members}]", if letter.is_uppercase() { "^" } else { "" });
    Ok(match letter {
        'd' | 'D' => class("0-9"),
        'w' | 'W' => class("a-zA-Z0-9_"),
        's' | 'S' => class(r"\x20\t\n\x0B\f\r"),
        'h' | 'H' => class(r"\x20\t\xA0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}"),
        'v' | 'V' => class(&format!(r"\x0B\f{BREAK}")),
        'R' if !in_class => format!(r"(?:\r\n|[\x0B\f{BREAK}])"),
        'p' | 'P' => {
            let name: String = match rest.next_if_eq(&'{') {
                Some(_) => rest.take_while(|next| *next != '}').collect(),
                None => rest.take(1).collect(),
            };
            match name.strip_prefix("Is") {
                _ if POSIX_CLASSES.contains(&name.as_str()) => class(&format!("[:{}:]", name.to_lowercase())),
                Some(property) => class(&format!(r"\p{{{property}}}")),
                None if name.len() <= 2 => class(&format!(r"\p{{{name}}}")),
                None => return Err(format!("`\\p{{{}}}`", excerpt(&name))),
            }
        }
        'Q' => {
            let mut quoted = String::new();
            while let Some(next) = rest.next()
                && !(next == '\\' && rest.next_if_eq(&'E').is_some())
            {
                quoted += &literal(next);
            }
            quoted
        }
        'x' if rest.next_if_eq(&'{').is_some() => {
            format!(r"\x{{{}}}", String::from_iter(rest.take_while(|next| *next != '}')))
        }
        't' | 'n' | 'r' | 'f' | 'a' | 'x' | 'u' => format!(r"\{letter}"),
        'e' => literal('\x1b'),
        'b' | 'B' | 'A' | 'z' | 'k' | '1'..='9' if !in_class => format!(r"\{letter}"),
        _ if letter.is_ascii_alphanumeric() => return Err(format!("`\\{letter}`")),
        _ => literal(letter),
    })
}

fn literal(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}
