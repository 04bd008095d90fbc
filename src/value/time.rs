//! Parses dates and times in their usual spellings, without a pattern.

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
pub const MONTHS: &[&str] = &[
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: &[&str] = &["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A date, perhaps with a time and a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub local: NaiveDateTime,
    pub has_time: bool,
    /// The offset in seconds east of UTC, if the text has one.
    pub offset: Option<i32>,
    /// This is false if the text could as well be something other than a date, or is more precise than a timestamp.
    pub is_certain: bool,
}

impl Moment {
    pub fn days(&self) -> i32 {
        self.local.num_days_from_ce() - 719_163
    }

    /// Returns the date in days since the epoch, or `None` if that would drop a time of day.
    pub fn date(&self) -> Option<i32> {
        (self.local.time() == NaiveTime::MIN).then(|| self.days())
    }

    /// Returns microseconds since the epoch. When the clocks change, this follows Spark: a repeated hour means its
    /// first occurrence, and a time in a skipped hour is moved forward.
    #[inline]
    pub fn micros(&self, zone: Option<&Tz>) -> i64 {
        let in_zone = |zone: &Tz| {
            let before_gap = || zone.offset_from_utc_datetime(&(self.local - TimeDelta::days(1)));
            zone.offset_from_local_datetime(&self.local).earliest().unwrap_or_else(before_gap).fix().local_minus_utc()
        };
        let offset = self.offset.or_else(|| zone.map(in_zone)).unwrap_or(0);
        self.local.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000
    }
}

/// Parses a date only if it means the same whether the day or the month comes first.
pub fn unambiguous(text: &str) -> Option<Moment> {
    iso(text).or_else(|| spelled(text, true).filter(|&moment| spelled(text, false) == Some(moment)))
}

/// Parses a date like `2024-12-10`, alone or with a time. This is the fast path for the most common spelling.
#[inline]
pub fn iso(text: &str) -> Option<Moment> {
    let (date, rest) = text.as_bytes().split_first_chunk::<10>()?;
    let pair = |tens: u8, ones: u8| {
        (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| u32::from(tens - b'0') * 10 + u32::from(ones - b'0'))
    };
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = date else { return None };
    let date = NaiveDate::from_ymd_opt((pair(y0, y1)? * 100 + pair(y2, y3)?) as i32, pair(m0, m1)?, pair(d0, d1)?)?;
    if let &[b' ' | b'T', h0, h1, b':', m0, m1, b':', s0, s1] = rest {
        let local = date.and_hms_opt(pair(h0, h1)?, pair(m0, m1)?, pair(s0, s1)?)?;
        return Some(Moment { local, has_time: true, offset: None, is_certain: true });
    }
    Cursor(rest).time_of(date, true)
}

/// Parses any usual spelling. `day_first` matters only for a date of three numbers that ends in its year.
pub fn spelled(text: &str, day_first: bool) -> Option<Moment> {
    let mut cursor = Cursor(text.as_bytes());
    if cursor.name_in(WEEKDAYS).is_some() {
        cursor.skip(b", ");
    }
    cursor.date(day_first).and_then(|(date, is_certain)| cursor.time_of(date, is_certain)).or_else(|| respelled(text))
}

/// Parses the compact `20241210103000`, and C's `Tue Dec 10 10:30:00 2024`.
fn respelled(text: &str) -> Option<Moment> {
    let formats = ["%Y%m%d%H%M%S", "%a %b %e %H:%M:%S %Y", "%a %b %e %H:%M:%S UTC %Y"];
    let is_digits = text.len() == 14 && text.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits && !text.contains(':') {
        return None;
    }
    let formats = if is_digits { &formats[..1] } else { &formats[1..] };
    let local = formats.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())?;
    Some(Moment { local, has_time: true, offset: text.contains("UTC").then_some(0), is_certain: !is_digits })
}

/// Returns the microseconds in the digits of a fraction of a second.
pub fn micros_of(fraction: &[u8]) -> u32 {
    (0..6).fold(0, |sum, place| sum * 10 + fraction.get(place).map_or(0, |digit| u32::from(digit - b'0')))
}

#[derive(Clone, Copy)]
enum Part {
    Number { value: u32, digits: usize },
    Month(u32),
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn date(&mut self, day_first: bool) -> Option<(NaiveDate, bool)> {
        use Part::{Month, Number};
        let first = self.part()?;
        if let Number { value, digits: 8 } = first {
            return Some((NaiveDate::from_ymd_opt(value as i32 / 10_000, value / 100 % 100, value % 100)?, false));
        }
        let gap = self.skip(b"-/., ");
        let second = self.part()?;
        let second_gap = self.skip(b"-/., ");
        let third = self.part()?;
        let is_numeric = gap == second_gap && matches!(gap, b"-" | b"/" | b".");
        let (year, month, day, is_certain) = match (first, second, third) {
            (Number { digits: 4, .. }, Number { value: month, digits: ..=2 }, day) if is_numeric => {
                (first, month, day, true)
            }
            (Number { digits: 4, .. }, Month(month), day) => (first, month, day, true),
            (day, Month(month), year) | (Month(month), day, year) => (year, month, day, true),
            (Number { value: a, digits: wide @ ..=2 }, Number { value: b, digits: also @ ..=2 }, year)
                if is_numeric =>
            {
                // Some short forms are uncertain: 1.2.10 is more likely a version, and 12-10-20 a bank's sort code.
                let is_date =
                    matches!(year, Number { digits: 4, .. }) || gap == b"/" || (gap == b"." && wide + also == 4);
                if day_first { (year, b, first, is_date) } else { (year, a, second, is_date) }
            }
            _ => return None,
        };
        let year = match year {
            Number { value, digits: 4 } => value,
            Number { value, digits: 2 } => value + if value < 69 { 2000 } else { 1900 },
            _ => return None,
        };
        let Number { value: day, digits: ..=2 } = day else { return None };
        Some((NaiveDate::from_ymd_opt(year as i32, month, day)?, is_certain))
    }

    fn time_of(mut self, date: NaiveDate, is_certain: bool) -> Option<Moment> {
        if self.0.is_empty() {
            return Some(Moment { local: date.into(), has_time: false, offset: None, is_certain });
        }
        let gap = self.skip(b"T,: ");
        if gap.is_empty() {
            return None;
        }
        let Part::Number { value, digits } = self.part()? else { return None };
        // Oracle separates hours, minutes and seconds with dots.
        let mark = [":", "."].into_iter().find(|mark| digits <= 2 && self.take(mark));
        let (mut hour, minute, second) = match mark {
            Some(mark) => (value, self.number(2..=2)?, if self.take(mark) { self.number(2..=2)? } else { 0 }),
            None if digits == 6 => (value / 10_000, value / 100 % 100, value % 100),
            None if digits <= 2 => (value, 0, 0),
            None => return None,
        };
        let is_certain = is_certain || (gap == b"T" && digits == 6);
        let has_fraction = self.take(".") || self.take(",");
        let fraction = if has_fraction { Some(self.skip(b"0123456789")).filter(|d| !d.is_empty())? } else { &[] };
        let micros = micros_of(fraction);
        self.skip(" \u{202f}".as_bytes());
        if let Some(half) = ["am", "pm", "a.m.", "p.m."].iter().position(|half| self.take(half)) {
            if !(1..=12).contains(&hour) {
                return None;
            }
            hour = hour % 12 + 12 * (half as u32 % 2);
        } else if mark.is_none() && digits <= 2 {
            return None;
        }
        self.skip(b" ");
        let offset = if self.0.is_empty() { None } else { Some(self.offset()?) };
        let is_certain = is_certain && fraction.iter().skip(6).all(|&digit| digit == b'0');
        let local = date.and_hms_micro_opt(hour, minute, second, micros)?;
        self.0.is_empty().then_some(Moment { local, has_time: true, offset, is_certain })
    }

    fn offset(&mut self) -> Option<i32> {
        if ["z", "utc", "gmt"].iter().any(|name| self.take(name)) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.take("+") { 1 } else { self.take("-").then_some(-1)? };
        let (hours, minutes) = match self.part()? {
            Part::Number { value, digits: 4 } => (value / 100, value % 100),
            Part::Number { value, digits: ..=2 } => (value, if self.take(":") { self.number(2..=2)? } else { 0 }),
            _ => return None,
        };
        (hours <= 18 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }

    fn part(&mut self) -> Option<Part> {
        match self.skip(b"0123456789") {
            [] => self.name_in(MONTHS).map(Part::Month),
            digits if digits.len() <= 8 => {
                let _ordinal = ["st", "nd", "rd", "th"].iter().any(|suffix| self.take(suffix));
                let value = digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
                Some(Part::Number { value, digits: digits.len() })
            }
            _ => None,
        }
    }

    fn number(&mut self, length: std::ops::RangeInclusive<usize>) -> Option<u32> {
        match self.part()? {
            Part::Number { value, digits } if length.contains(&digits) => Some(value),
            _ => None,
        }
    }

    /// Consumes a word of three or more letters that is a prefix of one of `names`, and returns that name's position,
    /// counted from 1.
    fn name_in(&mut self, names: &[&str]) -> Option<u32> {
        let (word, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        if word.len() < 3 {
            return None;
        }
        let starts =
            |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|name| name.eq_ignore_ascii_case(word));
        let place = names.iter().position(starts)?;
        self.0 = rest;
        Some(place as u32 + 1)
    }

    fn skip(&mut self, any_of: &[u8]) -> &'a [u8] {
        let (skipped, rest) = self.0.split_at(self.0.iter().take_while(|byte| any_of.contains(byte)).count());
        self.0 = rest;
        skipped
    }

    fn take(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(moment: Moment, zone: Option<&Tz>) -> String {
        chrono::DateTime::from_timestamp_micros(moment.micros(zone)).unwrap().naive_utc().to_string()
    }

    #[test]
    fn the_usual_spellings_give_the_same_instant() {
        for text in [
            "2024-04-25 15:04:00",
            "2024-04-25T15:04",
            "2024-04-25T17:04:00.000+02:00",
            "2024-04-25 10:04:00 -0500",
            "2024/4/25 15:04:00 UTC",
            "25/04/2024 15:04",
            "25.04.24, 15:04",
            "25-Apr-24 3:04 pm",
            "Thursday, April 25th, 2024 3:04PM",
            "Thu, 25 Apr 2024 15:04:00 GMT",
            "20240425 15:04:00Z",
            "20240425T150400Z",
            "20240425150400",
            "Thu Apr 25 15:04:00 2024",
            "2024-04-25 3:04 p.m.",
            "25-APR-24 03.04.00.000000 PM",
            "25APR2024:15:04:00",
        ] {
            assert_eq!(spelled(text, true).map(|m| utc(m, None)).as_deref(), Some("2024-04-25 15:04:00"), "{text}");
        }
        assert_eq!(utc(spelled("4/25/24 12:05 AM", false).unwrap(), None), "2024-04-25 00:05:00");
    }

    #[test]
    fn what_is_no_date_is_refused() {
        for text in
            ["2023-02-29", "08//01/2019", "2024-04", "25/04-2024", "2024-04-25 24:00", "1/2/345", "1/2/24 13:00 PM"]
        {
            assert_eq!(spelled(text, true), None, "{text}");
        }
        assert_eq!(unambiguous("03/04/2024"), None);
    }

    #[test]
    fn clock_changes_follow_spark() {
        let london: Tz = "Europe/London".parse().unwrap();
        assert_eq!(utc(iso("2024-10-27 01:30:00").unwrap(), Some(&london)), "2024-10-27 00:30:00");
        assert_eq!(utc(iso("2024-03-31 01:30:00").unwrap(), Some(&london)), "2024-03-31 01:30:00");
    }
}
