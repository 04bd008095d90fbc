//! The status and progress of a stream, as the API returns them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Job;
use crate::checkpoint::Checkpoint;
use crate::error::Halt;
use crate::metastore::RegistrationStatus;
use crate::operation::check::NamedType;
use crate::record::{StreamProgress, Summary, Totals, WidenedColumn};

const BATCHES_SHOWN: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StreamState {
    Starting,
    Running,
    Retrying,
    Stopping,
    #[default]
    Stopped,
    Finished,
    Failed,
}

impl StreamState {
    pub const LABELS: [&str; 7] = ["starting", "running", "retrying", "stopping", "stopped", "finished", "failed"];

    pub fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }

    pub fn is_active(self) -> bool {
        matches!(self, Self::Starting | Self::Running | Self::Retrying)
    }
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    pub name: String,
    pub state: StreamState,
    /// Why it is retrying or has failed.
    pub error: Option<String>,
    /// Over the stream's life.
    pub totals: Totals,
    pub last_progress: Option<Progress>,
    #[serde(flatten)]
    pub details: StatusDetails,
    /// Whether `delivery_due` has passed.
    pub overdue: bool,
    /// The job that is running.
    pub job: Option<Job>,
    /// The definition as it was sent, with its secrets hidden. It is null in the list of streams, and for a definition
    /// that came from the daemon's folder.
    pub text: Option<String>,
    /// Null if its file cannot be read.
    #[schema(value_type = Option<Object>)]
    pub definition: Option<serde_json::Value>,
    /// The one that runs it, where replicas share a catalog.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

/// What a stream's holder tells the other replicas, through the catalog.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The revision that the holder has acted on.
    pub revision: Option<i64>,
    pub state: StreamState,
    pub error: Option<String>,
    pub totals: Totals,
    pub last_progress: Option<Progress>,
    pub details: StatusDetails,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct StatusDetails {
    /// The record at which the stream has failed, if one has stopped it.
    pub halt: Option<Halt>,
    pub failed_files: u64,
    /// The records that wait: Kafka's lag, or an estimate for files.
    pub backlog: u64,
    /// When `expect` wants the next delivery at the latest.
    pub delivery_due: Option<DateTime<Utc>>,
    /// The columns that the source is read into.
    pub columns: Vec<NamedType>,
    pub widened: Vec<WidenedColumn>,
    /// The codes that the stream's rules can give.
    pub rules: Vec<RuleCode>,
    pub catalogs: Vec<RegistrationStatus>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RuleCode {
    pub code: String,
    pub level: String,
}

impl StatusDetails {
    pub fn is_overdue(&self) -> bool {
        self.delivery_due.is_some_and(|due| due < Utc::now())
    }
}

/// One batch, under the names of Spark's `StreamingQueryProgress`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    id: String,
    name: String,
    timestamp: DateTime<Utc>,
    pub batch_id: u64,
    batch_duration: u64,
    num_input_rows: u64,
    input_rows_per_second: f64,
    processed_rows_per_second: f64,
    duration_ms: Durations,
    event_time: EventTime,
    state_operators: Vec<StateOperator>,
    sources: Vec<SourceProgress>,
    sink: SinkProgress,
    /// The batch's own counts, which Spark has no names for.
    totals: Totals,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Durations {
    trigger_execution: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct EventTime {
    #[serde(skip_serializing_if = "Option::is_none")]
    watermark: Option<DateTime<Utc>>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct StateOperator {
    num_rows_total: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SourceProgress {
    description: String,
    num_input_rows: u64,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SinkProgress {
    description: String,
    num_output_rows: u64,
}

impl Progress {
    /// Returns the progress of the most recent batches, oldest first.
    pub fn recent(checkpoint: &Checkpoint) -> Vec<Self> {
        let (history, Some(progress)) = (checkpoint.history(), checkpoint.progress()) else { return Vec::new() };
        let shown = history.len().saturating_sub(BATCHES_SHOWN)..history.len();
        shown.map(|at| Self::new(&history[at], at.checked_sub(1).map(|before| &history[before]), progress)).collect()
    }

    fn new(summary: &Summary, previous: Option<&Summary>, progress: &StreamProgress) -> Self {
        let totals = &summary.totals;
        let rows = summary.totals.counts.rows_read;
        let rate = |milliseconds: i64| rows as f64 * 1e3 / milliseconds.max(1) as f64;
        let sink = progress.sinks.join(", ");
        Self {
            id: progress.checkpoint_id.to_string(),
            name: progress.name.clone(),
            timestamp: summary.started_at,
            batch_id: summary.batch,
            batch_duration: summary.duration_ms,
            num_input_rows: rows,
            input_rows_per_second: previous
                .map_or(0.0, |previous| rate((summary.started_at - previous.started_at).num_milliseconds())),
            processed_rows_per_second: rate(summary.duration_ms as i64),
            duration_ms: Durations { trigger_execution: summary.duration_ms },
            event_time: EventTime { watermark: summary.watermark.and_then(DateTime::from_timestamp_micros) },
            state_operators: if progress.state.is_empty() {
                Vec::new()
            } else {
                vec![StateOperator { num_rows_total: summary.state_keys }]
            },
            sources: vec![SourceProgress { description: progress.source.clone(), num_input_rows: rows }],
            sink: SinkProgress { description: sink, num_output_rows: totals.counts.rows_written + totals.rows_emitted },
            totals: totals.clone(),
        }
    }
}
