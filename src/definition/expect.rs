//! The `expect` of a definition: when the next delivery is due.

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use croner::Cron;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Span;
use crate::error::{Error, Result, excerpt};
use crate::record::{Delivery, StreamProgress};

/// A delivery counts as a part of the late one before it if it follows within this share of the time that was left to
/// the next deadline.
const SAME_DELIVERY: i64 = 10;

/// When data is expected. A stream that has had none in time is overdue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    /// The longest time between two deliveries.
    pub every: Option<Span>,
    /// The deadlines, as a cron expression such as `0 7 * * 1-5`.
    pub by: Option<String>,
    /// The zone of `by`, such as `Europe/London`. Default: UTC.
    #[serde(alias = "timeZone", alias = "timezone")]
    pub time_zone: Option<String>,
}

impl Expect {
    pub(super) fn validate(&self) -> Result<()> {
        match (self.every, &self.by) {
            (Some(_), None) if self.time_zone.is_some() => Err(Error::invalid("needs `by`").at("time_zone")),
            (Some(every), None) if every.0.is_zero() => Err(Error::invalid("must be above 0").at("every")),
            (Some(_), None) => Ok(()),
            (None, Some(_)) => self.deadline_after(Utc::now().timestamp_micros()).map(drop),
            _ => Err(Error::invalid("give either `every`, such as 1h, or `by`, such as \"0 7 * * 1-5\"")),
        }
    }

    /// The time by which the next delivery has to arrive. It is `None` until the stream has started.
    pub fn due(&self, progress: &StreamProgress) -> Option<DateTime<Utc>> {
        let due = match (progress.last_delivery, &self.by) {
            // A delivery that came in time has met the deadline after it.
            (Some(Delivery { at, was_late: false }), Some(_)) => self.deadline_after(self.deadline_after(at).ok()?),
            (Some(Delivery { at, .. }), _) => self.deadline_after(at),
            (None, _) => self.deadline_after(progress.first_start?),
        };
        DateTime::from_timestamp_micros(due.ok()?)
    }

    /// Whether a delivery at this time makes up for a missed deadline, and so does not meet the next one.
    pub fn is_late(&self, at: i64, progress: &StreamProgress) -> bool {
        let continues = |last: Delivery| {
            last.was_late
                && self.deadline_after(last.at).is_ok_and(|next| at - last.at < (next - last.at) / SAME_DELIVERY)
        };
        self.due(progress).is_some_and(|due| due.timestamp_micros() < at)
            || progress.last_delivery.is_some_and(continues)
    }

    fn deadline_after(&self, time: i64) -> Result<i64> {
        let Some(by) = &self.by else { return Ok(time + self.every.map_or(0, Span::micros)) };
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        let zone: Tz = name.parse().map_err(|_| {
            Error::invalid(format!("unknown zone `{}`; write it like Europe/London", excerpt(name))).at("time_zone")
        })?;
        let start = DateTime::from_timestamp(time.div_euclid(1_000_000), 0).unwrap_or_default().with_timezone(&zone);
        let next = by.parse::<Cron>().and_then(|cron| cron.find_next_occurrence(&start, false));
        next.map(|next| next.timestamp_micros()).map_err(|cause| {
            let message = format!("`{}` gives no deadline ({cause}); write it like \"0 7 * * 1-5\"", excerpt(by));
            Error::invalid(message).at("by")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the deadline after deliveries at these times, for a stream that started on Monday 25 March 2024.
    fn due_after(deliveries: &[&str]) -> String {
        let expect: Expect = crate::definition::from_yaml("{by: 0 7 * * 1-5, time_zone: Europe/London}").unwrap();
        let time = |text: &str| format!("2024-03-{text}:00Z").parse::<DateTime<Utc>>().unwrap().timestamp_micros();
        let mut progress = StreamProgress { first_start: Some(time("25T05:00")), ..StreamProgress::default() };
        for at in deliveries.iter().map(|text| time(text)) {
            progress.last_delivery = Some(Delivery { at, was_late: expect.is_late(at, &progress) });
        }
        expect.due(&progress).unwrap().format("%dT%H:%M").to_string()
    }

    #[test]
    fn a_delivery_meets_one_deadline_whether_it_is_early_or_late() {
        assert_eq!(due_after(&[]), "25T07:00");
        assert_eq!(due_after(&["25T06:00", "25T06:30"]), "26T07:00");
        assert_eq!(due_after(&["25T08:00", "25T08:05"]), "26T07:00");
        assert_eq!(due_after(&["25T08:00", "25T22:00"]), "27T07:00");
    }

    #[test]
    fn deadlines_pass_over_the_weekend_and_follow_summer_time() {
        assert_eq!(due_after(&["28T08:00", "29T06:00"]), "01T06:00");
    }
}
