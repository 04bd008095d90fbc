//! Parses the dates and timestamps of one column, under the patterns and the zone that the definition gives it.

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;

use super::iso_timestamps::IsoTimestamps;
use super::pattern::DatePatterns;
use super::time::{self, Moment};

pub struct TimeParser<'a> {
    patterns: Vec<&'a DatePatterns>,
    /// This is false for `timestamp_ntz`, which keeps the time as it is written and drops any offset.
    holds_instants: bool,
    /// The zone of a time that names none. `None` stands for UTC.
    zone: Option<&'a Tz>,
    /// The fast parser knows neither patterns nor zones, so a column that has either goes without it.
    iso: Option<IsoTimestamps>,
}

impl<'a> TimeParser<'a> {
    pub fn new(data_type: &DataType, patterns: Vec<&'a DatePatterns>, zone: Option<&'a Tz>) -> Self {
        let holds_instants = matches!(data_type, DataType::Timestamp(_, Some(_)));
        let zone = zone.filter(|_| holds_instants);
        let iso = (patterns.is_empty() && zone.is_none()).then(IsoTimestamps::default);
        Self { patterns, holds_instants, zone, iso }
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn by_pattern(&self, text: &str) -> Option<Moment> {
        self.patterns.iter().find_map(|patterns| patterns.parse(text))
    }

    /// Parses text that follows one of the patterns, or that can mean only one thing.
    pub fn moment(&self, text: &str) -> Option<Moment> {
        self.by_pattern(text).or_else(|| time::unambiguous(text))
    }

    /// Returns the value of a timestamp, in microseconds. The readers differ in what they make of an ambiguous date, so
    /// each passes its own `moment`, which is called for all but the most common spelling.
    #[inline(always)]
    pub fn timestamp<E>(&self, text: &str, moment: impl FnOnce() -> Result<Moment, E>) -> Result<i64, E> {
        if let Some(iso) = &self.iso
            && let Some(micros) = iso.parse(text)
        {
            return Ok(micros);
        }
        moment().map(|moment| self.micros(moment))
    }

    fn micros(&self, moment: Moment) -> i64 {
        if self.holds_instants { moment.micros(self.zone) } else { moment.local.and_utc().timestamp_micros() }
    }
}
