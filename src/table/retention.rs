//! Reads from a table's properties how long it keeps removed files and old commits, parsing them as Spark does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{DeltaResult, Snapshot, SnapshotRef};

const FILES: &str = "delta.deletedFileRetentionDuration";
const LOG: &str = "delta.logRetentionDuration";
const TRANSACTIONS: &str = "delta.setTransactionRetentionDuration";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy)]
pub(super) struct Retention {
    pub files: Duration,
    /// This is false if the table's own setting cannot be parsed, so that `files` is merely the default.
    pub is_understood: bool,
    /// How long commits are kept, or `None` if the log must not be cleaned.
    pub log: Option<Duration>,
}

impl Retention {
    pub fn new(properties: &HashMap<String, String>, cleans_log: bool) -> Self {
        let given = |key: &str, default| properties.get(key).map_or(Some(default), |text| interval(text));
        let files = given(FILES, 7 * DAY);
        Self {
            files: files.unwrap_or(7 * DAY),
            is_understood: files.is_some(),
            log: if cleans_log { given(LOG, 30 * DAY) } else { None },
        }
    }
}

/// Parses a length of time such as `interval 1 day 12 hours` or `30 days`.
fn interval(text: &str) -> Option<Duration> {
    let text = text.to_lowercase();
    let words: Vec<&str> = text.split_whitespace().skip_while(|word| *word == "interval").collect();
    if words.is_empty() {
        return None;
    }
    let part = |pair: &[&str]| {
        let unit = match pair.get(1)?.trim_end_matches('s') {
            "microsecond" => Duration::from_micros(1),
            "millisecond" => Duration::from_millis(1),
            "second" => Duration::from_secs(1),
            "minute" => Duration::from_secs(60),
            "hour" => DAY / 24,
            "day" => DAY,
            "week" => 7 * DAY,
            _ => return None,
        };
        let count = if unit.as_secs() == 1 { pair[0].parse().ok()? } else { f64::from(pair[0].parse::<i32>().ok()?) };
        Some(unit.as_secs_f64() * count)
    };
    let seconds = words.chunks(2).map(part).sum::<Option<f64>>()?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// Returns the snapshot with its retentions rewritten as `interval N unit`, the only form that the kernel parses.
/// Otherwise a checkpoint would drop actions by a retention that the kernel had misread. The checkpoint copies its
/// metadata from the log, so the rewritten properties are never stored.
pub(super) fn respelled_for_kernel(snapshot: &SnapshotRef) -> DeltaResult<SnapshotRef> {
    let table = snapshot.table_configuration();
    let mut metadata = serde_json::to_value(table.metadata())?;
    for key in [FILES, TRANSACTIONS] {
        if let Some(text) = table.metadata().configuration().get(key) {
            let seconds = interval(text).unwrap_or(3650 * DAY).as_secs_f64().ceil();
            metadata["configuration"][key] = format!("interval {seconds} seconds").into();
        }
    }
    let table = TableConfiguration::try_new(
        serde_json::from_value(metadata)?,
        table.protocol().clone(),
        snapshot.table_root().clone(),
        snapshot.version(),
    )?;
    Ok(Arc::new(Snapshot::new(snapshot.log_segment().clone(), table)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_read_as_in_spark() {
        assert_eq!(interval("interval 1 day 12 hours"), Some(DAY + DAY / 2));
        assert_eq!(interval(" 30 DAYS "), Some(30 * DAY));
        assert_eq!(interval("INTERVAL 1.5 seconds"), Some(Duration::from_millis(1500)));
        assert_eq!(interval("2 days -12 hours"), Some(DAY + DAY / 2));
        for text in ["", "1.5 days", "interval", "1 month", "7", "-1 day", "1 day 12"] {
            assert_eq!(interval(text), None, "{text}");
        }
    }
}
