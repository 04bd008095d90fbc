//! The functions on dates, timestamps and time zones.

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike, Weekday};

use super::{Call, Function, Node, Value, apply, fixed, planned};
use crate::error::{Error, Result, excerpt};
use crate::sql::spark::cast::OnError;
use crate::sql::spark::date_pattern::DatePattern;
use crate::sql::spark::fail;
use crate::sql::spark::node::Compiled;
use crate::sql::spark::time::{Zone, add_months, date, datetime, out_of_range};
use crate::sql::spark::types::Type::{self, Bool, Date, Double, Int, LocalTimestamp, Long, Text, Timestamp};
use crate::sql::spark::types::{decimal, is_datetime};
use crate::value::pattern::DatePrinter;
use crate::value::time::MICROS_PER_DAY;

const SECOND: i64 = 1_000_000;
const USUAL_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub const FUNCTIONS: &[Function] = &[
    fixed("year", &[Date], Int, |a| Ok(date(&a[0])?.year().into())),
    fixed("quarter", &[Date], Int, |a| Ok(date(&a[0])?.quarter().into())),
    fixed("month", &[Date], Int, |a| Ok(date(&a[0])?.month().into())),
    fixed("day dayofmonth", &[Date], Int, |a| Ok(date(&a[0])?.day().into())),
    fixed("dayofweek", &[Date], Int, |a| Ok(date(&a[0])?.weekday().number_from_sunday().into())),
    fixed("weekday", &[Date], Int, |a| Ok(date(&a[0])?.weekday().num_days_from_monday().into())),
    fixed("dayofyear", &[Date], Int, |a| Ok(date(&a[0])?.ordinal().into())),
    fixed("weekofyear", &[Date], Int, |a| Ok(date(&a[0])?.iso_week().week().into())),
    fixed("dayname", &[Date], Text, |a| Ok(date(&a[0])?.weekday().to_string().into())),
    fixed("monthname", &[Date], Text, |a| Ok(date(&a[0])?.format("%b").to_string().into())),
    fixed("hour", &[Timestamp], Int, |a| Ok(datetime(&a[0])?.hour().into())),
    fixed("minute", &[Timestamp], Int, |a| Ok(datetime(&a[0])?.minute().into())),
    fixed("second", &[Timestamp], Int, |a| Ok(datetime(&a[0])?.second().into())),
    planned("date_part datepart extract", 2..=2, |call| date_part(&call)),
    planned("date_add dateadd", 2..=2, |call| add_days(&call, 1)),
    planned("date_sub", 2..=2, |call| add_days(&call, -1)),
    fixed("datediff date_diff", &[Date, Date], Int, |a| Ok((a[0].int() - a[1].int()).into())),
    fixed("add_months", &[Date, Int], Date, |a| Ok(add_months(date(&a[0])?.into(), a[1].int())?.date().into())),
    fixed("months_between", &[Timestamp, Timestamp, Bool], Double, months_between).requiring(2),
    fixed("last_day", &[Date], Date, |a| {
        let day = date(&a[0])?;
        Ok(day.with_day(day.num_days_in_month().into()).into())
    }),
    fixed("next_day", &[Date, Text], Date, next_day),
    planned("timestampadd", 3..=3, |call| timestamp_add(&call)),
    planned("timestampdiff", 3..=3, |call| timestamp_diff(&call)),
    fixed("trunc", &[Date, Text], Date, |a| Ok(first_day(date(&a[0])?, &a[1].text().to_lowercase()).into())),
    fixed("date_trunc", &[Text, Timestamp], Timestamp, |a| {
        let unit = a[0].text().to_lowercase();
        Ok(match Unit::named(if unit == "dd" { "day" } else { &unit }) {
            Some(Unit::Micros(size @ ..=MICROS_PER_DAY)) => (a[1].int() - a[1].int().rem_euclid(size)).into(),
            _ => first_day(datetime(&a[1])?.date(), &unit).map(NaiveDateTime::from).into(),
        })
    }),
    fixed("make_date", &[Int, Int, Int], Date, |a| Ok(make_date(a)?.into())),
    planned("make_timestamp", 6..=7, |call| make_timestamp(&call)),
    planned("to_date try_to_date", 1..=2, |call| to_time(&call, Date)),
    planned("to_timestamp try_to_timestamp to_timestamp_ltz", 1..=2, |call| to_time(&call, Timestamp)),
    planned("to_timestamp_ntz", 1..=2, |call| to_time(&call, LocalTimestamp)),
    planned("unix_timestamp to_unix_timestamp", 1..=2, |call| {
        let time = to_time(&with_usual_pattern(call)?, Timestamp)?;
        Ok(Node::per_row(vec![time], DataType::Int64, |a| Ok((a[0].int() / SECOND).into())))
    }),
    planned("date_format", 2..=2, |call| date_format(&call)),
    planned("to_char to_varchar", 2..=2, |call| {
        call.require(is_datetime(call.type_of(0))).and_then(|()| date_format(&call))
    }),
    planned("from_unixtime", 1..=2, |mut call| {
        call.arguments[0] = apply("timestamp_seconds", vec![call.argument(0, Long)?])?;
        date_format(&with_usual_pattern(call)?)
    }),
    fixed("unix_date", &[Date], Int, |a| Ok(a[0].clone())),
    fixed("date_from_unix_date", &[Int], Date, |a| Ok(a[0].clone())),
    fixed("unix_seconds", &[Timestamp], Long, |a| Ok(a[0].int().div_euclid(SECOND).into())),
    fixed("unix_millis", &[Timestamp], Long, |a| Ok(a[0].int().div_euclid(1000).into())),
    fixed("unix_micros", &[Timestamp], Long, |a| Ok(a[0].clone())),
    planned("timestamp_seconds", 1..=1, |call| timestamp_seconds(&call)),
    planned("timestamp_millis", 1..=1, |call| from_epoch(&call, 1000)),
    planned("timestamp_micros", 1..=1, |call| from_epoch(&call, 1)),
    planned("from_utc_timestamp", 2..=2, |call| in_zone(&call, |zone, time| Ok(zone.to_local(time)?.into()))),
    planned("to_utc_timestamp", 2..=2, |call| in_zone(&call, |zone, time| Ok(zone.to_utc(time).into()))),
    planned("convert_timezone", 2..=3, |call| {
        let last = call.arguments.len() - 1;
        let mut time = call.argument(last, LocalTimestamp)?;
        if last == 2 {
            time = apply("to_utc_timestamp", vec![time, call.arguments[0].clone()])?;
        }
        apply("from_utc_timestamp", vec![time, call.arguments[last - 1].clone()])?.cast(&LocalTimestamp.data_type())
    }),
];

#[derive(Clone, Copy)]
enum Unit {
    Months(i64),
    Micros(i64),
}

impl Unit {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "year" => Self::Months(12),
            "quarter" => Self::Months(3),
            "month" => Self::Months(1),
            "week" => Self::Micros(7 * MICROS_PER_DAY),
            "day" => Self::Micros(MICROS_PER_DAY),
            "hour" => Self::Micros(3600 * SECOND),
            "minute" => Self::Micros(60 * SECOND),
            "second" => Self::Micros(SECOND),
            "millisecond" => Self::Micros(1000),
            "microsecond" => Self::Micros(1),
            _ => return None,
        })
    }

    fn first_of(call: &Call) -> Result<Self> {
        let name = call.constant(0, Text)?.text().to_lowercase();
        let unit = Self::named(if name == "dayofyear" { "day" } else { &name });
        unit.ok_or_else(|| Error::invalid(format!("`{}` has no unit `{}`", call.name, excerpt(&name))))
    }
}

fn date_part(call: &Call) -> Result<Node> {
    let field = call.constant(0, Text)?.text().to_lowercase();
    let of_date = |compute: fn(NaiveDate) -> i64, result: DataType| {
        Ok(Node::per_row(vec![call.argument(1, Date)?], result, move |a| Ok(compute(date(&a[0])?).into())))
    };
    let function = match field.as_str() {
        "year" | "y" | "years" | "yr" | "yrs" => "year",
        "quarter" | "qtr" => "quarter",
        "month" | "mon" | "mons" | "months" => "month",
        "week" | "w" | "weeks" => "weekofyear",
        "day" | "d" | "days" => "day",
        "dayofweek" | "dow" => "dayofweek",
        "doy" => "dayofyear",
        "hour" | "h" | "hours" | "hr" | "hrs" => "hour",
        "minute" | "m" | "min" | "mins" | "minutes" => "minute",
        "yearofweek" => return of_date(|date| date.iso_week().year().into(), DataType::Int32),
        "dayofweek_iso" | "dow_iso" => {
            return of_date(|date| date.weekday().number_from_monday().into(), DataType::Int32);
        }
        "second" | "s" | "sec" | "seconds" | "secs" => {
            return Ok(Node::per_row(vec![call.argument(1, Timestamp)?], decimal(8, 6), |a| {
                Ok(Value::Decimal(a[0].int().rem_euclid(60 * SECOND).into()))
            }));
        }
        _ => return fail(format!("a date has no part `{}`", excerpt(&field))),
    };
    apply(function, call.arguments[1..].to_vec())
}

fn add_days(call: &Call, sign: i64) -> Result<Node> {
    call.require(call.type_of(1).is_integer() || !call.type_of(1).is_numeric())?;
    call.per_row(&[Date, Int], Date, move |a| Ok((a[0].int() + sign * a[1].int()).into()))
}

fn month_number(date: NaiveDate) -> i64 {
    i64::from(date.year()) * 12 + i64::from(date.month())
}

/// Spark counts a month as 31 days, and ignores the time between the same days or the last days of two months.
fn months_between(a: &[Value]) -> Result<Value<'static>> {
    let (end, start) = (datetime(&a[0])?, datetime(&a[1])?);
    let months = (month_number(end.date()) - month_number(start.date())) as f64;
    let is_last = |time: NaiveDateTime| time.day() == u32::from(time.num_days_in_month());
    if end.day() == start.day() || (is_last(end) && is_last(start)) {
        return Ok(months.into());
    }
    let seconds = |time: NaiveDateTime| f64::from(time.day() * 86_400 + time.num_seconds_from_midnight());
    let exact = months + (seconds(end) - seconds(start)) / (31.0 * 86_400.0);
    Ok(if a.get(2).is_none_or(Value::is_true) { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact }.into())
}

fn next_day(a: &[Value]) -> Result<Value<'static>> {
    let name = a[1].text();
    let mut days = std::iter::successors(Some(Weekday::Mon), |day| Some(day.succ())).take(7);
    let Some(wanted) = name.parse().ok().or_else(|| days.find(|day| day.to_string()[..2].eq_ignore_ascii_case(name)))
    else {
        return fail(format!("`{}` is not a day of the week", excerpt(name)));
    };
    Ok((a[0].int() + 7 - i64::from(date(&a[0])?.weekday().days_since(wanted))).into())
}

fn timestamp_add(call: &Call) -> Result<Node> {
    let unit = Unit::first_of(call)?;
    let result = if *call.type_of(2) == LocalTimestamp.data_type() { LocalTimestamp } else { Timestamp };
    call.per_row(&[Text, Long, result], result, move |a| {
        let times = |size: i64| a[1].int().checked_mul(size).ok_or_else(out_of_range);
        match unit {
            Unit::Months(months) => Ok(add_months(datetime(&a[2])?, times(months)?)?.into()),
            Unit::Micros(micros) => a[2].int().checked_add(times(micros)?).map(Value::Int).ok_or_else(out_of_range),
        }
    })
}

/// Counts whole units. A month is whole once the same day and time of day are reached.
fn timestamp_diff(call: &Call) -> Result<Node> {
    let unit = Unit::first_of(call)?;
    call.per_row(&[Text, Timestamp], Long, move |a| {
        let (start, end) = (datetime(&a[1])?, datetime(&a[2])?);
        let size = match unit {
            Unit::Micros(size) => return Ok(((a[2].int() - a[1].int()) / size).into()),
            Unit::Months(size) => size,
        };
        let last_whole_day = match end.date() {
            day if day > start.date() && end.time() < start.time() => day.pred_opt().unwrap_or(day),
            day if day < start.date() && end.time() > start.time() => day.succ_opt().unwrap_or(day),
            day => day,
        };
        let packed = |date: NaiveDate| month_number(date) * 32 + i64::from(date.day());
        Ok(((packed(last_whole_day) - packed(start.date())) / 32 / size).into())
    })
}

/// Returns `None` for a unit that Spark does not know, since that makes its result null.
fn first_day(date: NaiveDate, unit: &str) -> Option<NaiveDate> {
    match unit {
        "year" | "yyyy" | "yy" => date.with_ordinal(1),
        "quarter" => date.with_day(1)?.with_month0(date.month0() / 3 * 3),
        "month" | "mon" | "mm" => date.with_day(1),
        "week" => date.week(Weekday::Mon).checked_first_day(),
        _ => None,
    }
}

fn make_date(parts: &[Value]) -> Result<NaiveDate> {
    let [year, month, day] = [0, 1, 2].map(|at| parts[at].int());
    NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)
        .ok_or_else(|| Error::invalid(format!("there is no date {year}-{month}-{day}")))
}

fn make_timestamp(call: &Call) -> Result<Node> {
    let mut parts = (0..5).map(|at| call.argument(at, Int)).collect::<Result<Vec<_>>>()?;
    parts.push(call.cast(5, &decimal(16, 6))?);
    let local = Node::per_row(parts, Timestamp.data_type(), |a| {
        let micros = a[5].digits() as i64;
        match NaiveTime::from_hms_opt(a[3].int() as u32, a[4].int() as u32, 0) {
            // Spark takes a leap second for the start of the next minute.
            Some(time) if (0..=60 * SECOND).contains(&micros) => {
                Ok((Value::from(make_date(a)?.and_time(time)).int() + micros).into())
            }
            _ => fail("there is no such time of day"),
        }
    });
    match call.arguments.get(6) {
        Some(zone) => apply("to_utc_timestamp", vec![local, zone.clone()]),
        None => Ok(local),
    }
}

fn with_usual_pattern(mut call: Call) -> Result<Call> {
    if call.arguments.len() == 1 {
        call.arguments.push(Node::constant(&USUAL_PATTERN.into(), DataType::Utf8)?);
    }
    Ok(call)
}

/// Without a pattern, or for a value that is a date or time already, this is a cast.
fn to_time(call: &Call, result: Type) -> Result<Node> {
    let on_error = if call.name.starts_with("try_") { OnError::Null } else { OnError::Fail };
    let is_number = call.type_of(0).is_numeric() && call.arguments.len() == 1 && result == Timestamp;
    if is_datetime(call.type_of(0)) || is_number {
        return call.arguments[0].clone().cast_or(&result.data_type(), on_error);
    }
    if call.arguments.len() == 1 {
        return call.argument(0, Text)?.cast_or(&result.data_type(), on_error);
    }
    let pattern = Compiled::new(&call.argument(1, Text)?, DatePattern::compile)?;
    let parsed = call.per_row(&[Text], Timestamp, move |a| {
        pattern.with(&a[1], |pattern| match pattern.parse(a[0].text()) {
            Some((local, Some(zone))) if result != LocalTimestamp => Ok(zone.to_utc(local).into()),
            Some((local, _)) => Ok(local.into()),
            None => on_error.apply(fail(format!("`{}` does not fit the pattern", excerpt(a[0].text())))),
        })
    })?;
    parsed.cast(&result.data_type())
}

fn date_format(call: &Call) -> Result<Node> {
    let printer = Compiled::new(&call.argument(1, Text)?, DatePrinter::compile)?;
    call.per_row(&[Timestamp, Text], Text, move |a| {
        printer.with(&a[1], |printer| Ok(printer.print(datetime(&a[0])?.and_utc().fixed_offset()).into()))
    })
}

fn from_epoch(call: &Call, micros: i64) -> Result<Node> {
    call.require(call.type_of(0).is_integer() || call.type_of(0).is_null())?;
    call.per_row(&[Long], Timestamp, move |a| a[0].int().checked_mul(micros).map(Value::Int).ok_or_else(out_of_range))
}

fn timestamp_seconds(call: &Call) -> Result<Node> {
    match *call.type_of(0) {
        DataType::Decimal128(_, scale) => {
            let excess = 10_i128.pow((scale - 6).max(0) as u32);
            let exact =
                Node::per_row(call.arguments.clone(), call.type_of(0).clone(), move |a| match a[0].digits() % excess {
                    0 => Ok(a[0].clone()),
                    _ => fail("a timestamp has at most six decimals of a second"),
                });
            exact.cast(&Timestamp.data_type())
        }
        ref whole if whole.is_integer() => from_epoch(call, SECOND),
        _ => call.per_row(&[Double], Timestamp, |a| {
            Ok(a[0].float().is_finite().then(|| (a[0].float() * 1e6) as i64).into())
        }),
    }
}

fn in_zone(call: &Call, convert: fn(&Zone, NaiveDateTime) -> Result<Value<'static>>) -> Result<Node> {
    let zone = Compiled::new(&call.argument(1, Text)?, Zone::parse)?;
    call.per_row(&[Timestamp, Text], Timestamp, move |a| zone.with(&a[1], |zone| convert(zone, datetime(&a[0])?)))
}
