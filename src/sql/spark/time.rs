//! Dates, timestamps and time zones as Spark reads them from text and converts between them.

use std::sync::LazyLock;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use regex::Regex;

use super::value::Value;
use crate::error::{Error, Result, excerpt};
use crate::value::time::{MICROS_PER_DAY, Moment, iso};

/// The table of zones has no changes of the clocks after this year.
const LAST_TABULATED_YEAR: i32 = 2099;

/// Java's short names of zones, where they differ from the zone database's.
const SHORT_NAMES: &str = "ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires ART=Africa/Cairo \
    AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare CNT=America/St_Johns \
    CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris EST=-05:00 HST=-10:00 \
    IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia MST=-07:00 NET=Asia/Yerevan \
    NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles \
    SST=Pacific/Guadalcanal UT=UTC VST=Asia/Ho_Chi_Minh Z=UTC";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static DATE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)^([+-]?[0-9]{4,7})(?:-([0-9]{1,2})(?:-([0-9]{1,2})(?:[ T].*)?)?)?$"));
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"([0-9]{1,2})(?::([0-9]{1,2})(?::([0-9]{1,2})(?:\.([0-9]*))?([^0-9].*)?)?)?";
    pattern(&format!(r"^([+-]?[0-9]{{4,6}})(?:-([0-9]{{1,2}})(?:-([0-9]{{1,2}})(?:[ T]{time})?)?)?$"))
});
static OFFSET: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:UTC|GMT|UT)?([+-])(?:([0-9]{2})([0-9]{2})|([0-9]{1,2})(?::([0-9]{1,2}))?)$"));

pub fn out_of_range() -> Error {
    Error::invalid("a date or time is out of range")
}

pub fn date(days: &Value) -> Result<NaiveDate> {
    i32::try_from(days.int()).ok().and_then(NaiveDate::from_epoch_days).ok_or_else(out_of_range)
}

pub fn datetime(micros: &Value) -> Result<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros.int()).map(|time| time.naive_utc()).ok_or_else(out_of_range)
}

impl From<NaiveDate> for Value<'_> {
    fn from(date: NaiveDate) -> Self {
        date.to_epoch_days().into()
    }
}

impl From<NaiveDateTime> for Value<'_> {
    fn from(time: NaiveDateTime) -> Self {
        time.and_utc().timestamp_micros().into()
    }
}

/// A day that the new month lacks becomes that month's last.
pub fn add_months(time: NaiveDateTime, months: i64) -> Result<NaiveDateTime> {
    let count = Months::new(months.unsigned_abs().try_into().map_err(|_| out_of_range())?);
    if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) }.ok_or_else(out_of_range)
}

/// Whether Spark would read the text as a time of today, because it has no date.
pub fn is_time_of_day(text: &str) -> bool {
    let text = text.trim();
    let time = text.strip_prefix('T').unwrap_or(text).as_bytes();
    matches!(time, [b'0'..=b'9', b':', ..] | [b'0'..=b'9', b'0'..=b'9', b':', ..])
}

/// Parses `yyyy[-m[-d]]`, and ignores a time after it. Returns days since the epoch.
pub fn parse_date(text: &str) -> Option<i64> {
    if text.len() == "2024-12-10".len()
        && let Some(moment) = iso(text)
    {
        return Some(moment.days().into());
    }
    Some(date_of(&DATE.captures(text)?)?.to_epoch_days().into())
}

/// Parses `yyyy[-m[-d[ h[:m[:s[.fraction][zone]]]]]]`. Returns microseconds since the epoch.
pub fn parse_timestamp(text: &str, applies_zone: bool) -> Option<i64> {
    if let [.., b' ' | b'T', _, _, b':', _, _, b':', _, b'0'..=b'9'] = text.as_bytes()
        && text.len() == "2024-12-10 10:30:00".len()
        && let Some(moment) = iso(text)
    {
        return Some(moment.micros(None));
    }
    let parts = TIMESTAMP.captures(text)?;
    let number = |at: usize| parts.get(at).map_or(Some(0), |digits| digits.as_str().parse().ok());
    let micros = format!("{:0<6.6}", parts.get(7).map_or("", |fraction| fraction.as_str())).parse().ok()?;
    let local = date_of(&parts)?.and_hms_micro_opt(number(4)?, number(5)?, number(6)?, micros)?;
    let zone = parts.get(8).map(|zone| Zone::parse(zone.as_str().trim())).transpose().ok()?;
    Some(match zone {
        Some(zone) if applies_zone => zone.to_utc(local),
        _ => local.and_utc().timestamp_micros(),
    })
}

pub fn has_zone(timestamp: &str) -> bool {
    TIMESTAMP.captures(timestamp.trim()).is_some_and(|parts| parts.get(8).is_some())
}

fn date_of(parts: &regex::Captures) -> Option<NaiveDate> {
    let number = |at: usize| parts.get(at).map_or(Some(1), |digits| digits.as_str().parse().ok());
    NaiveDate::from_ymd_opt(parts[1].parse().ok()?, number(2)?, number(3)?)
}

pub struct Zone(Tz);

impl Zone {
    pub fn parse(name: &str) -> Result<Self> {
        let unknown = || Error::invalid(format!("unknown time zone `{}`", excerpt(name)));
        if let Some(parts) = OFFSET.captures(name) {
            let number = |at: [usize; 2]| at.iter().find_map(|&at| parts.get(at)?.as_str().parse().ok()).unwrap_or(0);
            let (hours, minutes): (u32, u32) = (number([2, 4]), number([3, 5]));
            let offset = format!("{}{hours:02}:{minutes:02}", &parts[1]);
            let is_valid = minutes < 60 && hours * 60 + minutes <= 18 * 60;
            return offset.parse().ok().filter(|_| is_valid).map(Self).ok_or_else(unknown);
        }
        let name = SHORT_NAMES.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).unwrap_or(name);
        name.parse().map(Self).map_err(|_| unknown())
    }

    /// Returns the microseconds since the epoch at which the zone's clocks show this time.
    pub fn to_utc(&self, local: NaiveDateTime) -> i64 {
        let tabulated = in_tabulated_year(local);
        let micros = Moment { local: tabulated, has_time: true, offset: None, is_certain: true }.micros(Some(&self.0));
        micros + (local.date() - tabulated.date()).num_days() * MICROS_PER_DAY
    }

    pub fn to_local(&self, utc: NaiveDateTime) -> Result<NaiveDateTime> {
        let offset = self.0.offset_from_utc_datetime(&in_tabulated_year(utc)).fix().local_minus_utc();
        utc.checked_add_signed(TimeDelta::seconds(offset.into())).ok_or_else(out_of_range)
    }
}

/// Moves a time beyond the table of zones to a year in which its date has the same weekday. The rules for daylight
/// saving time name only dates and weekdays, so they give the same offset there.
fn in_tabulated_year(time: NaiveDateTime) -> NaiveDateTime {
    if time.year() <= LAST_TABULATED_YEAR {
        return time;
    }
    let mut earlier = (LAST_TABULATED_YEAR - 28..=LAST_TABULATED_YEAR).filter_map(|year| time.with_year(year));
    earlier.find(|earlier| earlier.weekday() == time.weekday()).unwrap_or(time)
}
