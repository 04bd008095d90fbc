//! The Prometheus metrics. Every label comes from a definition or a fixed list, never from data.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};

use crate::definition::Level;
use crate::error::{Error, ErrorKind, Result};
use crate::record::Totals;
use crate::record::{CommitRecord, Counts, FileStatus};

const SECONDS: [f64; 14] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0];

pub struct Metrics {
    pub catalog_up: IntGauge,
    registry: Registry,
    rows_read: IntCounterVec,
    rows: IntCounterVec,
    results: IntCounterVec,
    row_changes: IntCounterVec,
    rows_refused: IntCounterVec,
    bytes_read: IntCounterVec,
    files: IntCounterVec,
    check_failures: IntCounterVec,
    errors: IntCounterVec,
    notifications: IntCounterVec,
    batch_duration: HistogramVec,
    ingest_latency: HistogramVec,
    state: IntGaugeVec,
    pub failed_files: GaugeVec,
    pub backlog_files: GaugeVec,
    pub backlog_bytes: GaugeVec,
    pub backlog_records: GaugeVec,
    pub watermark: GaugeVec,
    pub last_commit: GaugeVec,
    pub state_keys: GaugeVec,
    pub state_bytes: GaugeVec,
    pub delivery_overdue: GaugeVec,
    pub unregistered_tables: GaugeVec,
    http_requests: IntCounterVec,
    http_duration: HistogramVec,
}

impl Metrics {
    pub fn new(storage_requests: IntCounterVec) -> Arc<Self> {
        fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
            let collector = collector.expect("the names are valid");
            registry.register(Box::new(collector.clone())).expect("the names are distinct");
            collector
        }
        let registry = Registry::new();
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("alluvium");
        let counter =
            |name, help, labels: &[&str]| registered(&registry, IntCounterVec::new(options(name, help), labels));
        let gauge = |name, help| registered(&registry, GaugeVec::new(options(name, help), &["stream"]));
        let histogram = |name, help, labels: &[&str]| {
            registered(
                &registry,
                HistogramVec::new(HistogramOpts::from(options(name, help)).buckets(SECONDS.to_vec()), labels),
            )
        };
        registered(&registry, Ok(storage_requests));
        let catalog_up = registered(
            &registry,
            IntGauge::with_opts(options("catalog_up", "0 while a shared catalog does not answer.")),
        );
        catalog_up.set(1);
        let build =
            registered(&registry, IntGaugeVec::new(options("build_info", "The running release."), &["version"]));
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("the names are distinct");
        Arc::new(Self {
            rows_read: counter("rows_read_total", "Records read.", &["stream"]),
            rows: counter("rows_total", "Records by where they ended.", &["stream", "outcome"]),
            results: counter(
                "results_total",
                "Results of a fold: all that were emitted, and those then rejected.",
                &["stream", "outcome"],
            ),
            row_changes: counter(
                "row_changes_total",
                "Rows that upserts inserted, updated or deleted.",
                &["stream", "change"],
            ),
            rows_refused: counter("rows_refused_total", "Written rows that a sink refused.", &["stream"]),
            bytes_read: counter("bytes_read_total", "Size of the files or messages read.", &["stream"]),
            files: counter("files_total", "Files by what became of them.", &["stream", "outcome"]),
            check_failures: counter("check_failures_total", "Failures of rules.", &["stream", "code", "level"]),
            errors: counter("errors_total", "Faults that stopped or paused a stream.", &["stream", "kind"]),
            notifications: counter(
                "notifications_total",
                "Messages from a bucket's queue, by what they named.",
                &["stream", "outcome"],
            ),
            batch_duration: histogram(
                "batch_duration_seconds",
                "Time from a batch's start to its commit.",
                &["stream"],
            ),
            ingest_latency: histogram(
                "ingest_latency_seconds",
                "Time from the arrival of a file, or of a batch's oldest message, to its commit.",
                &["stream"],
            ),
            state: registered(
                &registry,
                IntGaugeVec::new(
                    options("stream_state", "1 for the state that the stream is in."),
                    &["stream", "state"],
                ),
            ),
            failed_files: gauge("failed_files", "Files whose last attempt failed."),
            backlog_files: gauge("backlog_files", "Files that wait to be loaded."),
            backlog_bytes: gauge("backlog_bytes", "Size of the files that wait."),
            backlog_records: gauge("backlog_records", "Records that wait: Kafka's lag, or an estimate for files."),
            watermark: gauge("watermark_timestamp_seconds", "The watermark, or 0."),
            last_commit: gauge("last_commit_timestamp_seconds", "When the last batch was committed, or 0."),
            state_keys: gauge("state_keys", "Keys in the stream's state."),
            state_bytes: gauge("state_bytes", "Memory that the stream's state takes."),
            delivery_overdue: gauge("delivery_overdue", "1 if a delivery that `expect` asks for has not come."),
            unregistered_tables: gauge(
                "unregistered_tables",
                "Tables whose entry in their catalog is missing or outdated.",
            ),
            http_requests: counter("http_requests_total", "Requests answered.", &["method", "route", "status"]),
            http_duration: histogram("http_request_duration_seconds", "Time to answer a request.", &["route"]),
            catalog_up,
            registry,
        })
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather()).map_err(Error::fatal)
    }

    pub fn answered(&self, method: &str, route: &str, status: &str, seconds: f64) {
        self.http_requests.with_label_values(&[method, route, status]).inc();
        self.http_duration.with_label_values(&[route]).observe(seconds);
    }

    fn gauges(&self) -> [&GaugeVec; 10] {
        [
            &self.failed_files,
            &self.backlog_files,
            &self.backlog_bytes,
            &self.backlog_records,
            &self.watermark,
            &self.last_commit,
            &self.state_keys,
            &self.state_bytes,
            &self.delivery_overdue,
            &self.unregistered_tables,
        ]
    }

    /// Lists a stream's counter series, each as its counter and the value of its second label, if it has one. The
    /// series of rules are left out, because they depend on the definition.
    fn counters(&self) -> impl Iterator<Item = (&IntCounterVec, Option<&'static str>)> {
        let rows = Counts::default().outcomes().map(|(outcome, _)| (&self.rows, Some(outcome)));
        let files = FileStatus::ALL.map(|status| (&self.files, Some(status.label())));
        let errors = ErrorKind::ALL
            .into_iter()
            .filter(|kind| *kind != ErrorKind::Abandoned)
            .map(|kind| (&self.errors, Some(kind.label())));
        let results = Totals::default().results().map(|(outcome, _)| (&self.results, Some(outcome)));
        let changes = Totals::default().changes.kinds().map(|(change, _)| (&self.row_changes, Some(change)));
        [(&self.rows_read, None), (&self.rows_refused, None), (&self.bytes_read, None)]
            .into_iter()
            .chain(rows)
            .chain(results)
            .chain(changes)
            .chain(files)
            .chain(errors)
            .chain(["file", "irrelevant", "unreadable"].map(|outcome| (&self.notifications, Some(outcome))))
    }
}

/// The series of one stream. They exist only between `export` and `remove`, so that only the replica that runs the
/// stream reports them.
pub struct StreamMetrics {
    pub all: Arc<Metrics>,
    stream: String,
    states: &'static [&'static str],
    is_exported: AtomicBool,
    codes: Mutex<BTreeSet<(Arc<str>, Level)>>,
}

impl StreamMetrics {
    pub fn new(all: &Arc<Metrics>, stream: &str, states: &'static [&'static str]) -> Self {
        Self {
            all: Arc::clone(all),
            stream: stream.to_owned(),
            states,
            is_exported: false.into(),
            codes: Mutex::default(),
        }
    }

    /// Creates the stream's series at zero, so that they can be scraped before anything has been counted.
    pub fn export(&self) {
        let all = &self.all;
        let stream = self.stream.as_str();
        self.is_exported.store(true, Relaxed);
        for (counter, label) in all.counters() {
            counter.with_label_values(&Vec::from_iter([stream].into_iter().chain(label)));
        }
        for histogram in [&all.batch_duration, &all.ingest_latency] {
            histogram.with_label_values(&[stream]);
        }
        all.gauges().iter().for_each(|gauge| gauge.with_label_values(&[stream]).set(0.0));
    }

    pub fn remove(&self) {
        let all = &self.all;
        let stream = self.stream.as_str();
        self.is_exported.store(false, Relaxed);
        // Removal fails only for a series that does not exist, so its errors are ignored.
        for (counter, label) in all.counters() {
            let _ = counter.remove_label_values(&Vec::from_iter([stream].into_iter().chain(label)));
        }
        for histogram in [&all.batch_duration, &all.ingest_latency] {
            let _ = histogram.remove_label_values(&[stream]);
        }
        for gauge in all.gauges() {
            let _ = gauge.remove_label_values(&[stream]);
        }
        for &state in self.states {
            let _ = all.state.remove_label_values(&[stream, state]);
        }
        self.set_codes(&[]);
    }

    pub fn set(&self, gauge: &GaugeVec, value: f64) {
        gauge.with_label_values(&[&self.stream]).set(value);
    }

    pub fn set_state(&self, current: &str) {
        if !self.is_exported.load(Relaxed) {
            return;
        }
        for &state in self.states {
            self.all.state.with_label_values(&[self.stream.as_str(), state]).set((state == current).into());
        }
    }

    /// Creates a failure counter for each of these rule codes, and removes the counters of all other codes.
    pub fn set_codes(&self, codes: &[(Arc<str>, Level)]) {
        let mut known = self.codes.lock();
        let codes = BTreeSet::from_iter(codes.iter().cloned());
        for (code, level) in known.difference(&codes) {
            drop(self.all.check_failures.remove_label_values(&[&self.stream, &**code, level.label()]));
        }
        codes.iter().for_each(|(code, level)| self.count_failures(code, *level, 0));
        *known = codes;
    }

    pub fn count_failures(&self, code: &str, level: Level, failures: u64) {
        self.all.check_failures.with_label_values(&[&self.stream, code, level.label()]).inc_by(failures);
    }

    pub fn count_notifications(&self, outcome: &str, messages: u64) {
        self.all.notifications.with_label_values(&[&self.stream, outcome]).inc_by(messages);
    }

    pub fn count_error(&self, kind: ErrorKind) {
        if self.is_exported.load(Relaxed) {
            self.all.errors.with_label_values(&[&self.stream, kind.label()]).inc();
        }
    }

    pub fn count_batch(&self, record: &CommitRecord) {
        let all = &self.all;
        let stream = self.stream.as_str();
        let summary = &record.summary;
        all.rows_read.with_label_values(&[stream]).inc_by(summary.totals.counts.rows_read);
        for (outcome, rows) in summary.totals.counts.outcomes() {
            all.rows.with_label_values(&[stream, outcome]).inc_by(rows);
        }
        for (outcome, results) in summary.totals.results() {
            all.results.with_label_values(&[stream, outcome]).inc_by(results);
        }
        for (change, rows) in summary.totals.changes.kinds() {
            all.row_changes.with_label_values(&[stream, change]).inc_by(rows);
        }
        all.rows_refused.with_label_values(&[stream]).inc_by(summary.totals.rows_refused);
        all.bytes_read.with_label_values(&[stream]).inc_by(summary.bytes);
        all.batch_duration.with_label_values(&[stream]).observe(summary.duration_ms as f64 / 1e3);
        let now = chrono::Utc::now().timestamp_micros() as f64 / 1e6;
        if let Some(sent) = summary.oldest_message {
            all.ingest_latency.with_label_values(&[stream]).observe((now - sent as f64 / 1e3).max(0.0));
        }
        for file in record.files.iter().filter(|file| file.batch == summary.batch) {
            all.files.with_label_values(&[stream, file.status.label()]).inc();
            if file.status == FileStatus::Loaded {
                all.ingest_latency.with_label_values(&[stream]).observe((now - file.version.arrived()).max(0.0));
            }
        }
    }
}
