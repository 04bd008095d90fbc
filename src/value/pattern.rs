//! Parses and prints dates by Spark's patterns, such as `dd/MM/yyyy HH:mm[:ss]`, which are translated for chrono.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, FixedOffset, NaiveTime, Timelike};

use super::time::Moment;
use crate::error::{Error, Result, excerpt};

const MAX_OPTIONAL_PARTS: usize = 6;

/// Patterns that are tried in order.
#[derive(Clone, Debug, Default)]
pub struct DatePatterns(Vec<Vec<Item<'static>>>);

impl DatePatterns {
    pub fn compile(patterns: &[String]) -> Result<Self> {
        let mut compiled = Vec::new();
        for pattern in patterns {
            let refuse = |cause: &str| Error::invalid(format!("date pattern `{}`: {cause}", excerpt(pattern)));
            if pattern.matches('[').count() > MAX_OPTIONAL_PARTS {
                return Err(refuse("too many optional parts"));
            }
            for alternative in alternatives(pattern) {
                let format = strftime(&alternative).map_err(|cause| refuse(&cause))?;
                compiled.push(StrftimeItems::new(&format).parse_to_owned().map_err(|_| refuse("not supported"))?);
            }
        }
        Ok(Self(compiled))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn parse(&self, text: &str) -> Option<Moment> {
        self.0.iter().find_map(|items| parse(text, items))
    }
}

/// A pattern for printing dates. Unlike parsing, printing tells `M` from `MM`, and needs no year.
pub struct DatePrinter(Vec<Part>);

enum Part {
    Items(Vec<Item<'static>>),
    /// The fraction of a second, with this many digits.
    Fraction(usize),
    Quarter,
    /// The day of the year, with at least two digits.
    DayOfYear,
    /// The zone offset, which is printed as `Z` for UTC and otherwise in this chrono format.
    Zone(&'static str),
}

impl DatePrinter {
    pub fn compile(pattern: &str) -> Result<Self> {
        let part = |token| {
            let format = match token {
                Token::Literal(character) => {
                    return Ok(Part::Items(vec![Item::OwnedLiteral(character.to_string().into())]));
                }
                Token::Field('S', digits @ ..=9) => return Ok(Part::Fraction(digits)),
                Token::Field('D', 2) => return Ok(Part::DayOfYear),
                Token::Field('Q' | 'q', 1) => return Ok(Part::Quarter),
                Token::Field('X', run @ ..=3) => return Ok(Part::Zone(["%:::z", "%z", "%:z"][run - 1])),
                Token::Field(letter, run) => printed_field(letter, run).ok_or_else(|| {
                    Error::invalid(format!("date pattern `{}`: {}", excerpt(pattern), unsupported(letter)))
                })?,
            };
            Ok(Part::Items(StrftimeItems::new(format).collect()))
        };
        tokens(&pattern.replace(['[', ']'], "")).into_iter().map(part).collect::<Result<_>>().map(Self)
    }

    pub fn print(&self, time: DateTime<FixedOffset>) -> String {
        let text = |part: &Part| match part {
            Part::Items(items) => time.format_with_items(items.iter()).to_string(),
            Part::Fraction(digits) => format!("{:09}", time.nanosecond())[..*digits].to_owned(),
            Part::DayOfYear => format!("{:02}", time.ordinal()),
            Part::Quarter => time.quarter().to_string(),
            Part::Zone(_) if time.offset().local_minus_utc() == 0 => "Z".to_owned(),
            Part::Zone(format) => time.format(format).to_string(),
        };
        self.0.iter().map(text).collect()
    }
}

fn printed_field(letter: char, run: usize) -> Option<&'static str> {
    let by_length: &[&str] = match letter {
        'y' | 'u' => &["%-Y", "%y", "%Y", "%Y"],
        'M' | 'L' => &["%-m", "%m", "%b", "%B"],
        'd' => &["%-d", "%d"],
        'D' => &["%-j", "%-j", "%j"],
        'E' => &["%a", "%a", "%a", "%A"],
        'H' => &["%-H", "%H"],
        'h' => &["%-I", "%I"],
        'm' => &["%-M", "%M"],
        's' => &["%-S", "%S"],
        'a' => &["%p"],
        'x' => &["%:::z", "%z", "%:z"],
        'Z' => &["%z", "%z", "%z"],
        _ => &[],
    };
    by_length.get(run - 1).copied()
}

pub enum Token {
    Literal(char),
    /// A pattern letter, and how many times it is repeated.
    Field(char, usize),
}

pub fn tokens(pattern: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut in_literal = false;
    let mut characters = pattern.chars().peekable();
    while let Some(letter) = characters.next() {
        if letter == '\'' && characters.next_if_eq(&'\'').is_none() {
            in_literal = !in_literal;
        } else if in_literal || !letter.is_ascii_alphabetic() {
            tokens.push(Token::Literal(letter));
        } else {
            tokens.push(Token::Field(letter, 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count()));
        }
    }
    tokens
}

fn unsupported(letter: char) -> String {
    format!("`{letter}` is not supported; the year is yyyy, the day dd, and text goes in 'quotes'")
}

fn parse(text: &str, items: &[Item]) -> Option<Moment> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, items.iter()).ok()?;
    // chrono reads `19` as the year 19, whereas `yyyy` requires four digits.
    if parsed.year().is_some_and(|year| year > 9999 || (year < 1000 && !text.contains(&format!("{year:04}")))) {
        return None;
    }
    if parsed.year().is_none()
        && let Some(year) = parsed.year_mod_100()
    {
        parsed.set_year(2000 + i64::from(year)).ok()?;
    }
    if parsed.ordinal().is_none() {
        parsed.set_month(parsed.month().unwrap_or(1).into()).ok()?;
        parsed.set_day(parsed.day().unwrap_or(1).into()).ok()?;
    }
    let has_time = parsed.hour_mod_12().is_some();
    parsed.set_minute(parsed.minute().unwrap_or(0).into()).ok()?;
    let time = if has_time { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
    let local = parsed.to_naive_date().ok()?.and_time(time);
    Some(Moment { local, has_time, offset: parsed.offset(), is_certain: true })
}

/// Every way to keep or drop the parts in `[brackets]`, the fullest first.
fn alternatives(pattern: &str) -> Vec<String> {
    let innermost = pattern.split_once(']').and_then(|(head, after)| Some((head.rsplit_once('[')?, after)));
    let Some(((before, optional), after)) = innermost else { return vec![pattern.to_owned()] };
    [format!("{before}{optional}{after}"), format!("{before}{after}")].iter().flat_map(|p| alternatives(p)).collect()
}

fn strftime(pattern: &str) -> Result<String, String> {
    if pattern.contains('%') {
        return Err("use Spark's letters, as in dd/MM/yyyy HH:mm:ss".to_owned());
    }
    let mut format = String::new();
    for token in tokens(pattern) {
        let (letter, run) = match token {
            Token::Field(letter, run) => (letter, run),
            Token::Literal(character) => {
                format.push(character);
                continue;
            }
        };
        let field = match (letter, run) {
            ('y' | 'u', 2) => "%y",
            ('y' | 'u', _) => "%Y",
            ('M' | 'L', 1 | 2) => "%m",
            ('M' | 'L', _) => "%B",
            ('d', _) => "%d",
            ('D', 3) => "%j",
            ('E', _) => "%A",
            ('H', _) => "%H",
            ('h', _) => "%I",
            ('m', _) => "%M",
            ('s', _) => "%S",
            ('a', _) => "%p",
            ('X' | 'x' | 'Z', _) => "%#z",
            ('S', _) if format.ends_with('.') => {
                format.pop();
                "%.f"
            }
            ('S', 3) => "%3f",
            ('S', 6) => "%6f",
            _ => return Err(unsupported(letter)),
        };
        format.push_str(field);
    }
    let has = |field: &str| format.contains(field);
    if !has("%Y") && !has("%y") {
        Err("it has no year (yyyy)".to_owned())
    } else if has("%I") && !has("%p") {
        Err("`hh` counts to 12 and needs `a` for AM or PM; `HH` counts to 24".to_owned())
    } else if has("%M") && !has("%H") && !has("%I") {
        Err("`mm` is minutes; the month is `MM`".to_owned())
    } else {
        Ok(format)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(patterns: &[&str], text: &str) -> Option<String> {
        let patterns: Vec<String> = patterns.iter().map(ToString::to_string).collect();
        DatePatterns::compile(&patterns).unwrap().parse(text).map(|moment| moment.local.to_string())
    }

    #[test]
    fn patterns_are_tried_in_order_and_a_short_year_is_not_the_year_19() {
        let patterns = ["M/d/yyyy h:mm a", "M/d/yy h:mm a"];
        assert_eq!(read(&patterns, "1/2/19 3:09 PM").as_deref(), Some("2019-01-02 15:09:00"));
    }

    #[test]
    fn optional_parts_literals_and_missing_fields_work() {
        let pattern = ["yyyy-MM-dd['T'HH:mm[:ss.SSS]]"];
        assert_eq!(read(&pattern, "2024-01-02T03:04:05.6").as_deref(), Some("2024-01-02 03:04:05.600"));
        assert_eq!(read(&pattern, "2024-01-02").as_deref(), Some("2024-01-02 00:00:00"));
        assert_eq!(read(&["MMM yyyy"], "Feb 2024").as_deref(), Some("2024-02-01 00:00:00"));
        assert_eq!(read(&["yyyyMMdd"], "20240230"), None);
    }

    #[test]
    fn the_classic_slips_are_refused() {
        for (pattern, advice) in [("yyyy-mm-dd", "MM"), ("YYYY-MM-dd", "yyyy"), ("yyyy hh:mm", "HH"), ("%Y", "Spark")] {
            assert!(DatePatterns::compile(&[pattern.to_owned()]).unwrap_err().message.contains(advice), "{pattern}");
        }
    }
}
