//! Chooses between the two readings of `1,234` and of `03/04/2024`, from evidence alone.

use std::ops::AddAssign;

use crate::record::HintCounts;
use crate::value::number::Notation;
use crate::value::time;

/// `true` is the first reading: a decimal point, or the day first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// By the column's own values.
    Proved(bool),
    /// By custom or by other columns, until a value says otherwise.
    Assumed(bool),
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueError {
    Invalid,
    /// It has two readings, and nothing says which.
    Ambiguous,
    /// It fits only the reading that was not assumed.
    ContradictsAssumption,
    /// It has another currency sign than this one, which is its column's.
    Currency(char),
}

impl Reading {
    /// The column decides, then the rest of the file, then custom, then `fallback`.
    pub fn choose(column: Evidence, file: HintCounts, fallback: Option<bool>) -> Self {
        match (majority(column.counts), majority(file)) {
            // One typo among many values of two readings must not make thousands into decimals.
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

/// One typo in ten does not overturn a column; more than that is a mix, which decides nothing.
pub fn majority(HintCounts(first, second): HintCounts) -> Option<bool> {
    (first.max(second) > 0 && first.max(second) / 10 >= first.min(second)).then_some(first > second)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub counts: HintCounts,
    /// Values of two readings that by custom have the first. Dates with dots start with the day; a point is a
    /// decimal point unless semicolons part the fields; and where commas do, a comma groups digits.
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
