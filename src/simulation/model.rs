//! A stream to simulate, its input, and a simple model of what its sinks must hold for that input.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::definition::{Definition, from_yaml};

const MINUTE_MICROS: i64 = 60_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Append,
    Dedup,
    /// `dedup` runs before the check, so a row that fails the check has already claimed its key.
    DedupThenCheck,
    Latest,
    Sums,
    AllSums,
    Windows,
    Replace,
    Snapshot,
    History,
    SnapshotHistory,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub kind: Kind,
    files_per_batch: u8,
    pub is_partitioned: bool,
    /// Whether the stream compacts its table. If not, small files accumulate for `Job::Compact`.
    compacts: bool,
    /// Logs are cleaned, and files vacuumed, as soon as they can be.
    pub forgets_at_once: bool,
    /// Whether the stream has a `files` sink and a custom sink besides its tables.
    pub has_other_sinks: bool,
    pub cleans_source: bool,
    pub replays: bool,
    /// The rows come as Kafka messages, and not in files.
    pub reads_kafka: bool,
    /// Files are renamed, rotated, and overwritten with new or overlapping rows.
    pub moves_files: bool,
    /// A row that another program put into the table before the stream began.
    pub first_row: Option<Row>,
    /// Whether the table enables deletion vectors.
    pub has_vectors: bool,
    /// Whether rows wait in the quarantine until another table has their `k`.
    pub looks_up: bool,
    /// Whether the column `w` is inferred, and so widens from text to whole numbers and then to fractions.
    pub drifts: bool,
}

/// `id` ascends through the input, and is also the event time in minutes. A negative `v` fails the check.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub id: i64,
    pub k: i64,
    pub v: i64,
    pub is_malformed: bool,
}

#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub rows: Vec<Row>,
    /// Whether the file is over `max_error_rate`, which shows only once its rows have been written.
    pub fails: bool,
    /// Whether the file has loaded and its name now holds other bytes.
    pub is_overwritten: bool,
}

impl Row {
    pub fn line(&self) -> String {
        let Self { id, k, v, is_malformed } = self;
        let at = chrono::DateTime::from_timestamp_micros(id * MINUTE_MICROS).unwrap().format("%FT%TZ");
        let w = Self::w(*id).map(|w| w.to_string()).unwrap_or_default();
        if *is_malformed { format!("{id},{k}") } else { format!("{id},{k},{v},{at},{w}") }
    }

    /// The value of `w` in the row with this id.
    pub fn w(id: i64) -> Option<f64> {
        (6..1_000_000).contains(&id).then_some(id as f64 + if id < 16 { 0.0 } else { 0.5 })
    }
}

impl File {
    pub fn new(name: String, rows: Vec<Row>) -> Self {
        Self { name, rows, fails: false, is_overwritten: false }
    }

    pub fn text(&self) -> String {
        self.rows.iter().fold("id,k,v,at,w\n".to_owned(), |text, row| text + &row.line() + "\n")
    }
}

impl Scenario {
    pub fn new(dice: &mut Rng) -> Self {
        use Kind::*;
        let kind = dice
            .choice([
                Append,
                Append,
                Append,
                Dedup,
                DedupThenCheck,
                Latest,
                Sums,
                AllSums,
                Windows,
                Replace,
                Snapshot,
                History,
                SnapshotHistory,
            ])
            .unwrap();
        let only_appends = matches!(kind, Append | Dedup | DedupThenCheck | Windows);
        let reads_kafka = !matches!(kind, Replace | Snapshot | SnapshotHistory) && dice.u8(..3) == 0;
        let cleans_source = kind == Append && !reads_kafka && dice.u8(..3) == 0;
        // The row's key is odd, so the second table should not have it. It is older or newer than all of the input.
        let first_row = Row { id: dice.choice([-1, 1_000_000]).unwrap(), k: 1, v: 5, is_malformed: false };
        let first_row = (matches!(kind, Dedup | Latest) && dice.bool()).then_some(first_row);
        let replays = kind == DedupThenCheck || (kind == Append && dice.bool());
        Self {
            files_per_batch: dice.u8(1..=2),
            is_partitioned: kind != Windows && dice.bool(),
            compacts: dice.bool(),
            forgets_at_once: dice.u8(..3) == 0,
            has_other_sinks: only_appends && first_row.is_none() && dice.bool(),
            moves_files: matches!(kind, Append | Sums | AllSums | Replace)
                && !cleans_source
                && !reads_kafka
                && dice.bool(),
            reads_kafka,
            cleans_source,
            first_row,
            has_vectors: matches!(kind, Latest | Sums | Replace | History | SnapshotHistory) && dice.bool(),
            looks_up: kind == Append && replays && dice.bool(),
            drifts: !reads_kafka && first_row.is_none() && !matches!(kind, Sums | AllSums | Windows) && dice.bool(),
            replays,
            kind,
        }
    }

    pub fn rebuilds(&self) -> bool {
        !self.has_other_sinks && !self.cleans_source && !self.moves_files && self.first_row.is_none()
    }

    /// Builds the stream's definition. `is_lenient` lets every row pass the check, as a replay needs.
    pub fn definition(&self, is_lenient: bool, has_second_table: bool) -> Definition {
        let min = if is_lenient { -9 } else { 0 };
        let rate = if self.has_failing_files() { "0.6" } else { "null" };
        let check =
            format!("{{check: {{max_error_rate: {rate}, rules: [{{rule: range, columns: [v], min: {min}}}]}}}}");
        let lookup = ", {lookup: {table: s3://sim/known, keys: {k: k}, missing: quarantine}}";
        let check = if self.looks_up { check + lookup } else { check };
        let history = |by: &str| format!("{check}, {{history: {{keys: [k], by: {by}, track: [v]}}}}");
        let sums = "{aggregate: {by: [k], columns: {v: sum(v), id: max(id)}}}";
        let (steps, source, rest) = match self.kind {
            Kind::Append if self.cleans_source => (check, "clean_source: delete", ""),
            Kind::Append => (check, "", ""),
            Kind::Dedup => (format!("{check}, {{dedup: {{keys: [k]}}}}"), "", ""),
            Kind::DedupThenCheck => (format!("{{dedup: {{keys: [k]}}}}, {check}"), "", ""),
            Kind::Latest => {
                (format!("{check}, {{dedup: {{keys: [k], keep: latest, by: id}}}}"), "", "output_mode: update")
            }
            Kind::Sums => (format!("{check}, {sums}"), "", "output_mode: update"),
            Kind::AllSums => (format!("{check}, {sums}"), "", "output_mode: complete"),
            Kind::Windows => (
                format!("{check}, {{aggregate: {{window: 5m, columns: {{v: sum(v), id: max(id), k: count(*)}}}}}}"),
                "",
                "watermark: {column: at, delay: 2m}",
            ),
            Kind::Replace => (check, "on_change: replace, metadata: true", ""),
            Kind::Snapshot => (check, "snapshot: true", ""),
            Kind::History => (history("id"), "", "output_mode: update"),
            Kind::SnapshotHistory => {
                (history("day"), r"snapshot: true, path_columns: '(?<day>\d+)'", "output_mode: update")
            }
        };
        let compacts = self.compacts;
        let vacuums = self.forgets_at_once;
        let retentions =
            "delta.deletedFileRetentionDuration: interval 0 seconds, delta.logRetentionDuration: interval 0 seconds";
        let properties = [(vacuums, retentions), (self.has_vectors, "delta.enableDeletionVectors: true")];
        let properties =
            Vec::from_iter(properties.into_iter().filter_map(|(is_set, text)| is_set.then_some(text))).join(", ");
        let upkeep = format!("vacuum: {vacuums}, properties: {{{properties}}}");
        let mut sinks = vec![format!(
            "{{delta: {{path: s3://sim/out, compact: {compacts}, partition_by: [{}], {upkeep}}}}}",
            if self.is_partitioned { "k" } else { "" }
        )];
        if has_second_table {
            sinks.push("{delta: {path: s3://sim/even, where: k % 2 = 0}}".to_owned());
        }
        if self.has_other_sinks {
            sinks.push("{files: {path: s3://sim/plain, format: json}}, {custom: {name: sent}}".to_owned());
        }
        let files_per_batch = self.files_per_batch;
        let sinks = sinks.join(", ");
        let source = match self.reads_kafka {
            true => format!(
                "kafka: {{bootstrap_servers: sim, topics: {}, starting_offsets: earliest, max_offsets_per_trigger: {}}}",
                super::log::TOPIC,
                3 * files_per_batch
            ),
            false => format!("files: {{path: s3://sim/in, max_files_per_trigger: {files_per_batch}, {source}}}"),
        };
        let w = if self.drifts { "\non_new_columns: add" } else { ", w double" };
        let yaml = format!(
            "name: sim\nsource: {{{source}}}\n\
             schema: id long, k long, v long, at timestamp{w}\nsteps: [{steps}]\nsinks: [{sinks}]\n\
             checkpoint: s3://sim/progress\nquarantine: s3://sim/bad\ntrigger: available_now\n{rest}"
        );
        from_yaml(&yaml).unwrap_or_else(|error| panic!("{error}\n{yaml}"))
    }

    /// Order holds only within a partition, so a stream whose result depends on order gets one.
    pub fn partitions(&self) -> usize {
        if matches!(self.kind, Kind::Dedup | Kind::DedupThenCheck | Kind::Windows) { 1 } else { 2 }
    }

    pub fn has_failing_files(&self) -> bool {
        !self.reads_kafka && !matches!(self.kind, Kind::DedupThenCheck | Kind::Snapshot)
    }

    /// Returns the versions that the table must hold, if the stream keeps a history.
    pub fn versions(&self, files: &[File]) -> Option<Vec<Version>> {
        let loaded = (0..).zip(files).filter(|(_, file)| !file.fails);
        let is_sound = |row: &&Row| !row.is_malformed && row.v >= 0;
        let mut versions = Vec::new();
        match self.kind {
            Kind::History => {
                let mut rows = Vec::from_iter(loaded.flat_map(|(_, file)| &file.rows).filter(is_sound));
                rows.sort_by_key(|row| row.id);
                rows.into_iter().for_each(|row| change(&mut versions, row.k, row.id, Some(*row)));
            }
            Kind::SnapshotHistory => {
                for ((day, file), k) in loaded.flat_map(|file| (0..3).map(move |k| (file, k))) {
                    let row = file.rows.iter().filter(is_sound).rfind(|row| row.k == k);
                    if row.is_some() || !file.rows.iter().any(|row| row.is_malformed || row.k == k) {
                        change(&mut versions, k, day, row.copied());
                    }
                }
            }
            _ => return None,
        }
        Some(versions)
    }

    /// Returns the table's expected rows as sorted `[id, k, v]`, and the quarantine's expected records. `files` must be
    /// in the order of their delivery.
    pub fn expected(&self, files: &[File]) -> (Vec<[i64; 3]>, Vec<String>) {
        let loaded =
            files.iter().filter(|file| !file.fails).skip(if self.kind == Kind::Snapshot { files.len() - 1 } else { 0 });
        let is_sound = |row: &Row| !row.is_malformed && (row.v >= 0 || self.replays);
        let (rows, rejected): (Vec<Row>, Vec<Row>) = loaded.flat_map(|file| file.rows.clone()).partition(is_sound);
        if let Some(versions) = self.versions(files) {
            return (
                sorted(versions.into_iter().map(|Version { row, .. }| [row.id, row.k, row.v])),
                sorted(rejected.iter().map(Row::line)),
            );
        }
        let watermark = rows.iter().map(|row| row.id - 2).max().unwrap_or(0);
        let mut results = BTreeMap::new();
        for Row { id, k, v, .. } in self.first_row.into_iter().chain(rows) {
            match self.kind {
                Kind::Append | Kind::Replace | Kind::Snapshot => drop(results.insert(id, [id, k, v])),
                Kind::Dedup | Kind::DedupThenCheck => drop(results.entry(k).or_insert([id, k, v])),
                Kind::Latest => {
                    results.entry(k).and_modify(|old| *old = [id, k, v].max(*old)).or_insert([id, k, v])[1] = k
                }
                Kind::Sums | Kind::AllSums => {
                    let sums = results.entry(k).or_insert([id, k, 0]);
                    *sums = [sums[0].max(id), k, sums[2] + v];
                }
                Kind::Windows if id / 5 * 5 + 5 <= watermark => {
                    let sums = results.entry(id / 5).or_insert([id, 0, 0]);
                    *sums = [sums[0].max(id), sums[1] + 1, sums[2] + v];
                }
                Kind::Windows | Kind::History | Kind::SnapshotHistory => {}
            }
        }
        (sorted(results.into_values()), sorted(rejected.iter().map(Row::line)))
    }
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

pub struct Version {
    pub row: Row,
    pub from: i64,
    pub to: Option<i64>,
}

/// Gives a key another row, or none, from `time` on.
fn change(versions: &mut Vec<Version>, k: i64, time: i64, row: Option<Row>) {
    match (versions.iter_mut().find(|version| version.row.k == k && version.to.is_none()), row) {
        (Some(current), Some(row)) if current.row.v == row.v => return current.row = row,
        (Some(current), _) => current.to = Some(time),
        (None, _) => {}
    }
    versions.extend(row.map(|row| Version { row, from: time, to: None }));
}
