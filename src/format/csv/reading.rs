//! Chooses how to read ambiguous values, from evidence alone: `1,234` may have a decimal comma or a thousands
//! separator, and `03/04/2024` may start with the day or the month.

use std::ops::AddAssign;

use crate::record::HintCounts;
use crate::value::number::Notation;
use crate::value::time;

/// Which of two readings a column uses. `true` is the first reading: a decimal point, or the day before the month.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The column's own values show the reading.
    Proved(bool),
    /// The reading comes from convention or from other columns, and holds until a value contradicts it.
    Assumed(bool),
    /// Nothing decides the reading, so a value is accepted only if it has a single meaning.
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueError {
    Invalid,
    /// The value has two readings, and nothing says which is meant.
    Ambiguous,
    /// The value fits only the reading that was not assumed.
    ContradictsAssumption,
    /// The value's currency sign differs from its column's, which is the one given here.
    Currency(char),
}

impl Reading {
    /// Chooses by the first of these that has evidence: the column, the rest of the file, convention, and `fallback`.
    pub fn choose(column: Evidence, file: HintCounts, fallback: Option<bool>) -> Self {
        match (majority(column.counts), majority(file)) {
            // One typo among many ambiguous values must not turn thousands separators into decimal marks.
            (Some(false), _) if column.customary > column.counts.1 => Self::Open,
            (Some(first), _) => Self::Proved(first),
            (None, _) if column.counts != HintCounts::default() => Self::Open,
            (None, Some(false)) if column.customary > 0 => Self::Open,
            (None, file) => {
                file.or((column.customary > 0).then_some(true)).or(fallback).map_or(Self::Open, Self::Assumed)
            }
        }
    }

    pub fn choice(self) -> Option<bool> {
        match self {
            Self::Proved(first) | Self::Assumed(first) => Some(first),
            Self::Open => None,
        }
    }

    pub fn apply<T: PartialEq>(self, parse: impl Fn(bool) -> Option<T>) -> Result<T, ValueError> {
        match self {
            Self::Proved(first) => parse(first).ok_or(ValueError::Invalid),
            Self::Assumed(first) => parse(first)
                .ok_or_else(|| parse(!first).map_or(ValueError::Invalid, |_| ValueError::ContradictsAssumption)),
            Self::Open => match (parse(true), parse(false)) {
                (Some(first), Some(second)) if first != second => Err(ValueError::Ambiguous),
                (first, second) => first.or(second).ok_or(ValueError::Invalid),
            },
        }
    }
}

/// Returns the reading that leads by at least ten to one, so that a rare typo does not overturn a column. A closer
/// result is a mix of both readings, and decides nothing.
pub fn majority(HintCounts(first, second): HintCounts) -> Option<bool> {
    (first.max(second) > 0 && first.max(second) / 10 >= first.min(second)).then_some(first > second)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub counts: HintCounts,
    /// How many ambiguous values have the first reading by convention. Dates with dots start with the day. A point is a
    /// decimal point unless the separator is a semicolon. A comma groups digits if the separator is a comma too.
    customary: u64,
}

impl Evidence {
    pub fn weigh_number(&mut self, text: &str, sep: &str) {
        if text.contains(['.', ',']) {
            let fits = |point| Notation::with_point(point).plain(text).is_some();
            self.weigh(fits(true), fits(false), if text.contains('.') { sep != ";" } else { sep == "," });
        }
    }

    pub fn weigh_date(&mut self, text: &str) {
        if time::iso(text).is_none() {
            let has_dots = text.trim_start_matches(|character: char| character.is_ascii_digit()).starts_with('.');
            self.weigh(time::spelled(text, true).is_some(), time::spelled(text, false).is_some(), has_dots);
        }
    }

    fn weigh(&mut self, fits_first: bool, fits_second: bool, is_customary: bool) {
        self.counts += HintCounts(u64::from(fits_first && !fits_second), u64::from(fits_second && !fits_first));
        self.customary += u64::from(fits_first && fits_second && is_customary);
    }
}

impl AddAssign for Evidence {
    fn add_assign(&mut self, other: Self) {
        self.counts += other.counts;
        self.customary += other.customary;
    }
}
