//! Parses text by a pattern such as `dd/MM/yyyy` as strictly as Spark does. The file readers are more forgiving, but
//! here a text that Spark rejects has to be rejected too, or `try_to_timestamp` would give another value.

use chrono::{NaiveDate, NaiveDateTime};

use super::fail;
use super::time::Zone;
use crate::error::{Result, excerpt};
use crate::value::pattern::{Token, tokens};
use crate::value::time::MONTHS;

pub struct DatePattern(Vec<Token>);

#[derive(Clone, Copy, Default)]
struct Parsed<'a> {
    rest: &'a str,
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    hour: u32,
    is_afternoon: bool,
    minute: u32,
    second: u32,
    micros: u32,
    zone: Option<&'a str>,
}

impl DatePattern {
    pub fn compile(pattern: &str) -> Result<Self> {
        let tokens = tokens(pattern);
        let count = |letters: &str| {
            tokens.iter().filter(|token| matches!(token, Token::Field(letter, _) if letters.contains(*letter))).count()
        };
        let is_redundant =
            ["y", "MLD", "dD", "Hh", "Ha", "m", "s", "S", "XxZV"].iter().any(|letters| count(letters) > 1);
        let has_quoted_bracket = pattern.split('\'').skip(1).step_by(2).any(|quoted| quoted.contains(['[', ']']));
        if is_redundant || has_quoted_bracket {
            return fail(format!(
                "the pattern `{}` gives a part twice, or has a bracket in quotes, which is not supported",
                excerpt(pattern)
            ));
        }
        for (at, token) in tokens.iter().enumerate() {
            let Token::Field(letter, run) = *token else { continue };
            let is_followed_by_field = matches!(tokens.get(at + 1), Some(Token::Field(next, _)) if *next != 'a');
            let is_supported = match (letter, run) {
                ('y' | 'M' | 'L' | 'd' | 'D' | 'H' | 'h' | 'm' | 's', 1) => !is_followed_by_field,
                ('y', 2 | 4) | ('M' | 'L', 2..=4) | ('d' | 'H' | 'h' | 'm' | 's' | 'V', 2) | ('D', 3) => true,
                ('S', ..=9) => !matches!(tokens[..at].last(), Some(Token::Field(..))),
                ('a', 1) | ('X' | 'x' | 'Z', ..=3) => true,
                _ => false,
            };
            if !is_supported {
                let field = letter.to_string().repeat(run.min(10));
                return fail(format!("`{field}` in the pattern `{}` is not supported for parsing", excerpt(pattern)));
            }
        }
        Ok(Self(tokens))
    }

    /// Returns the time as it is written, and the zone that the text names.
    pub fn parse(&self, text: &str) -> Option<(NaiveDateTime, Option<Zone>)> {
        let mut parsed = Parsed { rest: text, ..Parsed::default() };
        // Each open bracket holds the state to go back to if its optional part does not fit.
        let mut optional = Vec::new();
        let mut tokens = self.0.iter();
        while let Some(token) = tokens.next() {
            match *token {
                Token::Literal('[') => optional.push(parsed),
                Token::Literal(']') => drop(optional.pop()),
                _ if parsed.read(token).is_some() => {}
                _ => {
                    parsed = optional.pop()?;
                    skip_optional_part(&mut tokens);
                }
            }
        }
        if !parsed.rest.is_empty() {
            return None;
        }
        let year = parsed.year.unwrap_or(1970).try_into().ok()?;
        let date = match parsed.day_of_year {
            Some(day) => NaiveDate::from_yo_opt(year, day)?,
            None => NaiveDate::from_ymd_opt(year, parsed.month.unwrap_or(1), parsed.day.unwrap_or(1))?,
        };
        let hour = if parsed.is_afternoon { parsed.hour + 12 } else { parsed.hour };
        let zone = parsed.zone.map(Zone::parse).transpose().ok()?;
        Some((date.and_hms_micro_opt(hour, parsed.minute, parsed.second, parsed.micros)?, zone))
    }
}

fn skip_optional_part(tokens: &mut std::slice::Iter<Token>) {
    let mut depth = 1;
    while depth > 0 {
        match tokens.next() {
            Some(Token::Literal('[')) => depth += 1,
            Some(Token::Literal(']')) | None => depth -= 1,
            Some(_) => {}
        }
    }
}

impl<'a> Parsed<'a> {
    fn read(&mut self, token: &Token) -> Option<()> {
        let (letter, run) = match *token {
            Token::Literal(character) => return self.word(character.encode_utf8(&mut [0; 4])).map(drop),
            Token::Field(letter, run) => (letter, run),
        };
        match (letter, run) {
            ('y', 2) => self.year = Some(2000 + self.number(run)?),
            ('y', _) => self.year = Some(self.number(run)?),
            ('M' | 'L', ..=2) => self.month = Some(self.number(run)?),
            ('M' | 'L', _) => {
                let mut names = MONTHS.iter().map(|name| if run == 3 { &name[..3] } else { name });
                self.month = Some(names.position(|name| self.word(name).is_some())? as u32 + 1);
            }
            ('d', _) => self.day = Some(self.number(run)?),
            ('D', _) => self.day_of_year = Some(self.number(run)?),
            ('H', _) => self.hour = self.number(run)?,
            ('h', _) => self.hour = self.number(run).filter(|hour| (1..=12).contains(hour))? % 12,
            ('m', _) => self.minute = self.number(run)?,
            ('s', _) => self.second = self.number(run)?,
            ('S', _) => self.micros = format!("{:0<6.6}", self.digits(1, run)?).parse().ok()?,
            ('a', _) => self.is_afternoon = self.word("pm").map(|_| true).or_else(|| self.word("am").map(|_| false))?,
            ('V', _) => {
                let is_in_name = |character: char| character.is_ascii_alphanumeric() || "/_+-:".contains(character);
                self.zone = Some(self.take(self.rest.find(|next| !is_in_name(next)).unwrap_or(self.rest.len())));
            }
            _ => self.zone = Some(self.offset(letter, run)?),
        }
        Some(())
    }

    /// Reads `Z` where the letter is `X`, and otherwise `+01`, `+0100` or `+01:00`, as the letter's count says.
    fn offset(&mut self, letter: char, run: usize) -> Option<&'a str> {
        if letter == 'X' && self.word("Z").is_some() {
            return Some("Z");
        }
        let start = self.rest;
        self.word("+").or_else(|| self.word("-"))?;
        self.digits(2, 2)?;
        match (letter, run) {
            ('X' | 'x', 1) => drop(self.digits(2, 2)),
            ('X' | 'x', 3) => drop((self.word(":")?, self.digits(2, 2)?)),
            _ => drop(self.digits(2, 2)?),
        }
        Some(&start[..start.len() - self.rest.len()])
    }

    /// One letter takes any number of digits, and several take exactly as many.
    fn number(&mut self, run: usize) -> Option<u32> {
        self.digits(run, if run == 1 { 9 } else { run })?.parse().ok()
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<&'a str> {
        let count = self.rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
        (count >= least).then(|| self.take(count))
    }

    fn word(&mut self, word: &str) -> Option<&'a str> {
        self.rest.get(..word.len())?.eq_ignore_ascii_case(word).then(|| self.take(word.len()))
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }
}
