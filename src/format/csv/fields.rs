//! Gives access to the records and field values of tokenised text.

use std::borrow::Cow;

use super::dialect::Dialect;
use super::tokenize::{Index, Record};
use crate::value::number::Notation;
use crate::value::{self, time};

#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub text: &'a str,
    pub index: &'a Index,
    pub dialect: &'a Dialect,
}

impl<'a> Fields<'a> {
    /// Returns a field as it is written, with its quotes and padding, or `None` if the record is too short.
    #[inline(always)]
    pub fn raw(&self, record: &Record, field: usize) -> Option<&'a str> {
        self.span(record, field).map(|span| &self.text[span])
    }

    #[inline(always)]
    pub fn span(&self, record: &Record, field: usize) -> Option<std::ops::Range<usize>> {
        (field < record.fields as usize).then(|| {
            let at = record.first as usize + field;
            let start = if field == 0 { record.start } else { self.index.ends[at - 1] + self.dialect.sep.len() as u32 };
            start as usize..self.index.ends[at] as usize
        })
    }

    /// Returns a field without its quotes and padding, or an empty string if the record is too short.
    #[inline(always)]
    pub fn bare(&self, record: &Record, field: usize) -> Cow<'a, str> {
        let raw = self.raw(record, field).unwrap_or("");
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && Some(*byte) != self.dialect.quote;
        let needs_nothing = raw.as_bytes().first().is_some_and(is_plain) && raw.as_bytes().last().is_some_and(is_plain);
        if needs_nothing { Cow::Borrowed(raw) } else { self.stripped(raw) }
    }

    fn stripped(&self, raw: &'a str) -> Cow<'a, str> {
        match self.dialect.unquote(raw) {
            None => Cow::Borrowed(value::trim(raw)),
            Some(Cow::Borrowed(text)) => Cow::Borrowed(value::trim(text)),
            Some(Cow::Owned(text)) => Cow::Owned(text.trim().to_owned()),
        }
    }

    pub fn whole(&self, record: &Record) -> &'a str {
        &self.text[record.start as usize..record.end as usize]
    }

    /// The number of fields up to the last one that holds anything.
    pub fn used(&self, record: &Record) -> usize {
        (0..record.fields as usize).rfind(|&field| !self.bare(record, field).is_empty()).map_or(0, |last| last + 1)
    }

    /// The first character of the record's first field, if it is an ASCII letter or digit.
    #[inline]
    pub fn first_character(&self, record: &Record) -> Option<u8> {
        let first = self.text.as_bytes().get(record.start as usize).copied();
        first.filter(|first| first.is_ascii_alphanumeric() && self.index.ends[record.first as usize] > record.start)
    }

    /// Whether a line is empty or holds only separators. Such a line does not count as a record.
    #[inline]
    pub fn is_blank(&self, record: &Record) -> bool {
        // DOS ends a file with Ctrl-Z.
        self.first_character(record).is_none()
            && (self.whole(record) == "\x1a"
                || (0..record.fields as usize).all(|field| self.bare(record, field).is_empty()))
    }

    /// Whether a space follows each separator, as it does a comma in a sentence.
    pub fn is_prose(&self, record: &Record) -> bool {
        let used = self.used(record);
        used > 1 && (1..used).all(|field| self.raw(record, field).is_some_and(|raw| raw.starts_with(' ')))
    }

    pub fn kind(&self, record: &Record, field: usize) -> Kind {
        Kind::of(&self.bare(record, field))
    }
}

/// A rough classification of a value, used to tell column names and notes from data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Missing,
    Text,
    Year,
    Number,
    Date,
}

impl Kind {
    pub fn of(text: &str) -> Self {
        let is_number = |point| Notation::with_point(point).plain(text.trim_end_matches('%')).is_some();
        if text.is_empty() || value::is_null_marker(text) {
            Self::Missing
        } else if text.len() == 4 && text.parse().is_ok_and(|year: u32| (1800..2200).contains(&year)) {
            Self::Year
        } else if is_number(true) || is_number(false) {
            Self::Number
        } else if time::spelled(text, true).or_else(|| time::spelled(text, false)).is_some() {
            Self::Date
        } else {
            Self::Text
        }
    }

    pub fn is_data(self) -> bool {
        matches!(self, Self::Year | Self::Number | Self::Date)
    }
}
