//! Writes a cell as a CSV field from which its type can be told.

use calamine::{Data, ExcelDateTime};
use chrono::DateTime;

use crate::value::number::{EXACT_FLOATS, fits_double};

const MILLIS_PER_DAY: f64 = 86_400_000.0;
/// The days from which earlier dates count back: 1899-12-30 and 1904-01-01.
const EPOCH_1900_MILLIS: i64 = -25_569 * 86_400_000;
const EPOCH_1904_MILLIS: i64 = -24_107 * 86_400_000;
/// The CSV reader takes this for null in a column of any type. A row of such cells, unlike an empty one, is still a row.
pub const NULL: &str = "\\N";

pub fn is_empty(value: &Data) -> bool {
    matches!(value, Data::Empty) || matches!(value, Data::String(text) if text.is_empty())
}

pub fn write(value: &Data, out: &mut String) {
    match value {
        Data::Empty => {}
        Data::Error(_) => out.push_str(NULL),
        Data::String(text) => out.extend(["\"", &text.replace('"', "\"\""), "\""]),
        Data::Bool(value) => out.push_str(&value.to_string()),
        Data::Int(value) => out.push_str(&value.to_string()),
        Data::Float(value) => {
            // With an exponent, a number of many digits is taken for the double that it is, and not for a code.
            let plain = value.to_string();
            let is_plain = value.abs() < EXACT_FLOATS && (value.fract() == 0.0 || fits_double(&plain));
            out.push_str(&if is_plain { plain } else { format!("{value:e}") });
        }
        Data::DateTime(time) => out.push_str(&serial_time(time)),
        Data::DateTimeIso(text) => out.push_str(text.trim_end_matches("T00:00:00")),
        Data::DurationIso(text) => out.push_str(&iso_duration(text).map_or_else(|| text.replace(',', "."), clock)),
    }
}

/// Delta has no type for a time of day or a duration, so those become text such as `08:30:00`.
fn serial_time(time: &ExcelDateTime) -> String {
    let serial_millis = (time.as_f64() * MILLIS_PER_DAY).round() as i64;
    if time.is_duration() || time.as_f64().abs() < 1.0 {
        return clock(serial_millis);
    }
    let (year, month, day, hours, minutes, seconds, millis) = time.to_ymd_hms_milli();
    if serial_millis < 0 {
        // The library gives the workbook's epoch for any earlier date.
        let epoch = if year == 1904 { EPOCH_1904_MILLIS } else { EPOCH_1900_MILLIS };
        let earlier = DateTime::from_timestamp_millis(epoch.saturating_add(serial_millis));
        let spelled = earlier.map_or_else(|| time.as_f64().to_string(), |earlier| earlier.naive_utc().to_string());
        return spelled.trim_end_matches(" 00:00:00").to_owned();
    }
    let date = format!("{year:04}-{month:02}-{day:02}");
    match ((i64::from(hours) * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * 1000 + i64::from(millis) {
        0 => date,
        millis => format!("{date} {}", clock(millis)),
    }
}

/// Parses a duration such as `PT08H30M00S` into milliseconds.
fn iso_duration(text: &str) -> Option<i64> {
    let (hours, rest) = text.trim_start_matches('-').strip_prefix("PT")?.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    let seconds =
        (hours.parse::<f64>().ok()? * 60.0 + minutes.parse::<f64>().ok()?) * 60.0 + seconds.parse::<f64>().ok()?;
    Some((seconds * if text.starts_with('-') { -1000.0 } else { 1000.0 }).round() as i64)
}

fn clock(millis: i64) -> String {
    let (sign, millis) = (if millis < 0 { "-" } else { "" }, millis.unsigned_abs());
    let fraction = if millis % 1000 == 0 { String::new() } else { format!(".{:03}", millis % 1000) };
    format!("{sign}{:02}:{:02}:{:02}{fraction}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60)
}
