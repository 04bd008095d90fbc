//! `verify`: audits each table of a stream, and its quarantine, against the checkpoint.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use utoipa::ToSchema;

use super::tables::Tables;
use crate::checkpoint::Checkpoint;
use crate::definition::{Definition, OutputMode};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::meter::{Meter, WorkDone};
use crate::record::StateManifest;
use crate::record::{CommitRecord, Counts, TableProgress};
use crate::sink::CHECKPOINTS;
use crate::storage::{Location, Storage};
use crate::table::{Audit, Origin, Rows, Table};

/// How often an audit is tried. While it reads, a stream may commit, and any program may vacuum a table or clean its
/// log.
const TRIES: usize = 5;
const NAMES_SHOWN: usize = 5;

#[derive(Default, Serialize, ToSchema)]
pub struct VerifyReport {
    pub ok: bool,
    tables: Vec<VerifiedTable>,
    problems: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct VerifiedTable {
    location: String,
    is_quarantine: bool,
    rows_expected: u64,
    rows_found: u64,
}

/// One of the streams that write to a table, and what its checkpoint says about that table.
struct WritingStream<'a> {
    checkpoint: &'a Checkpoint,
    last: &'a CommitRecord,
    recorded: &'a TableProgress,
}

pub async fn verify(tables: &Tables<'_>, meter: &Meter) -> Result<VerifyReport> {
    for _ in 1..TRIES {
        match attempt(tables, &checkpoints_of(tables).await?, meter).await {
            Ok((report, false)) => return Ok(report),
            Err(error) if error.kind != ErrorKind::Transient => return Err(error),
            _ => {}
        }
    }
    Ok(attempt(tables, &checkpoints_of(tables).await?, meter).await?.0)
}

/// Opens the audited stream's checkpoints, followed by those of the other streams that write to its table.
async fn checkpoints_of(tables: &Tables<'_>) -> Result<Vec<Checkpoint>> {
    let mut folders = tables.checkpoints.clone();
    if let Some(table) = &tables.output {
        for name in table.subfolders(CHECKPOINTS).await? {
            let folder = table.child(&format!("{CHECKPOINTS}/{name}"))?;
            if folders.iter().all(|other| other.location != folder.location) {
                folders.push(folder);
            }
        }
    }
    futures::future::try_join_all(folders.into_iter().map(Checkpoint::open)).await
}

/// Audits once. The flag is true if a problem may only mean that a stream committed meanwhile, so that the audit is
/// worth repeating.
async fn attempt(tables: &Tables<'_>, checkpoints: &[Checkpoint], meter: &Meter) -> Result<(VerifyReport, bool)> {
    meter.update(|done| *done = WorkDone::default());
    let own = tables.checkpoints.len();
    if checkpoints[..own].iter().all(|checkpoint| checkpoint.last().is_none()) {
        return Err(Error::missing(
            "there is no checkpoint to audit against; if it is not in the table's folder, give the definition",
        ));
    }
    let mut report = VerifyReport::default();
    let mut by_table = BTreeMap::<&str, Vec<WritingStream>>::new();
    for (at, checkpoint) in checkpoints.iter().enumerate() {
        let Some(last) = checkpoint.last() else { continue };
        if at < own {
            report.problems.extend(unbalanced(checkpoint, last));
            report.problems.extend(lost_state(checkpoint, last).await?);
        }
        // A quarantine that was deleted and created again has several entries for one location. The map keeps the last.
        let by_location: BTreeMap<_, _> =
            last.progress.tables.iter().map(|recorded| (recorded.location.as_str(), recorded)).collect();
        for (location, recorded) in by_location {
            if at < own || by_table.contains_key(location) {
                by_table.entry(location).or_default().push(WritingStream { checkpoint, last, recorded });
            }
        }
    }
    let mut is_unsure = false;
    for writers in by_table.values() {
        is_unsure |= !report.add_table(tables.storage, writers, meter).await?;
    }
    report.tables.sort_by_key(|table| table.is_quarantine);
    report.ok = report.problems.is_empty();
    Ok((report, is_unsure))
}

/// Returns a problem if the stream's totals do not add up, or differ from the sum over its files.
fn unbalanced(checkpoint: &Checkpoint, last: &CommitRecord) -> Option<String> {
    let totals = last.progress.totals.counts;
    let mut of_files = Counts::default();
    checkpoint.ledger().entries().for_each(|entry| of_files += entry.counts);
    let is_balanced = totals.is_balanced() && (of_files == totals || !last.progress.offsets.is_empty());
    (!is_balanced)
        .then(|| format!("{}: the counts of its files do not add up to its totals", checkpoint.folder.location))
}

/// Returns a problem if a state file that the last record names is missing or has the wrong size.
async fn lost_state(checkpoint: &Checkpoint, last: &CommitRecord) -> Result<Option<String>> {
    let folder = &checkpoint.folder;
    for (path, bytes) in Vec::from_iter(last.progress.state.values().flat_map(StateManifest::files)) {
        let is_whole = folder.head(path).await?.is_some_and(|object| object.size == bytes);
        // If the checkpoint has moved on, a later batch may have rewritten the state and removed this file.
        if !is_whole && !checkpoint.is_outdated().await? {
            return Ok(Some(format!("{}: the state {path} is missing or damaged", folder.location)));
        }
    }
    Ok(None)
}

impl VerifyReport {
    /// Audits one table, and adds the result to the report. Returns false if the table and a checkpoint disagree, as
    /// they do when they are at different batches.
    async fn add_table(&mut self, storage: &Storage, writers: &[WritingStream<'_>], meter: &Meter) -> Result<bool> {
        let WritingStream { recorded, last, .. } = writers[0];
        let folder = storage.folder(Location::parse(&recorded.location)?, recorded.storage.as_deref())?;
        let mut problem = |text: String| self.problems.push(format!("{}: {text}", recorded.location));
        let Some(mut table) =
            Table::open_to_audit(&folder, &last.progress.name).await?.filter(|table| table.id() == recorded.id)
        else {
            let is_sink =
                last.progress.sinks.iter().any(|sink| Location::parse(sink).is_ok_and(|at| at == folder.location));
            if is_sink || (recorded.is_quarantine && recorded.rows_added > 0) {
                problem("it was deleted or replaced".to_owned());
            }
            return Ok(true);
        };
        let mut running = Vec::new();
        for writer in writers {
            if writer.checkpoint.is_outdated().await? {
                running.push((&*writer.last.progress.name, writer.recorded.batch));
            }
        }
        table.rewind(&running).await?;
        let mut expected = writers.iter().map(|writer| writer.recorded.rows_before as i64).min().unwrap_or(0);
        for writer in writers {
            match writer.rows_due(&table).await? {
                Ok(rows) => expected += rows,
                Err(text) => {
                    problem(text);
                    return Ok(false);
                }
            }
        }
        let audit = table.audit(if recorded.is_quarantine { "source" } else { "_file" }, meter).await?;
        let expected = expected.max(0) as u64;
        differences(&audit, expected, writers).into_iter().for_each(problem);
        let location = recorded.location.clone();
        let is_quarantine = recorded.is_quarantine;
        self.tables.push(VerifiedTable { location, is_quarantine, rows_expected: expected, rows_found: audit.rows });
        Ok(true)
    }
}

impl WritingStream<'_> {
    /// Returns how many of the table's rows should be this stream's. The inner error says how the table and the
    /// checkpoint disagree.
    async fn rows_due(&self, table: &Table) -> Result<Result<i64, String>> {
        let progress = &self.last.progress;
        let recorded = self.recorded;
        let table = table.as_of(&progress.name, table.version()).await?;
        if let Err(error) = table.require_fed_by(Some(progress.checkpoint_id), &self.checkpoint.folder) {
            return Ok(Err(error.message));
        }
        let batch = |batch: Option<u64>| batch.map_or_else(|| "no batch".to_owned(), |batch| format!("batch {batch}"));
        let is_pending =
            self.last.writes.iter().any(|write| write.table_id == recorded.id && write.previous == table.batch());
        if table.batch() == recorded.batch {
            return Ok(Ok(recorded.rows_added as i64 - table.rows_removed()));
        }
        if is_pending {
            // A running stream is about to publish the batch, so the pause lets the next attempt see it.
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            return Ok(Err(format!(
                "{} is committed but not published; run the stream, which does that",
                batch(recorded.batch)
            )));
        }
        Ok(Err(format!("it holds {}, and the checkpoint says {}", batch(table.batch()), batch(recorded.batch))))
    }

    /// Whether every record that is counted as written, or as quarantined, becomes one row of the table and stays
    /// there.
    fn takes_every_row(&self) -> bool {
        self.definition().is_some_and(|definition| {
            definition.output_mode == OutputMode::Append
                && !definition.steps.iter().any(|step| step.folds())
                && !(definition.is_snapshot() || definition.replaces_files())
                && definition.sinks.len() == 1
                && definition.sinks[0].condition().is_none()
        })
    }

    fn definition(&self) -> Option<Definition> {
        serde_json::from_value(self.last.definition.clone()).ok()
    }

    fn rows_of(&self, counts: Counts) -> u64 {
        if self.recorded.is_quarantine { counts.rows_quarantined } else { counts.rows_written }
    }
}

/// Describes each way in which the audited table differs from what the checkpoints expect.
fn differences(audit: &Audit, expected: u64, writers: &[WritingStream]) -> Vec<String> {
    let mut found = Vec::new();
    let is_miscounted = expected != audit.rows;
    if is_miscounted {
        let side = if expected > audit.rows { "missing" } else { "too many" };
        let difference = expected.abs_diff(audit.rows);
        found.push(format!("it has {} rows and should have {expected}: {difference} {side}", audit.rows));
    }
    for (path, cause) in audit.unreadable.iter().take(NAMES_SHOWN) {
        found.push(format!("its file {path} cannot be read: {cause}"));
    }
    let kinds =
        [(&audit.missing, "missing"), (&audit.doubled, "doubled"), (&audit.unknown, "doubled, or not from the stream")];
    let named: Vec<String> = kinds.iter().filter_map(|(rows, kind)| describe(rows, kind, writers)).collect();
    if named.is_empty() && is_miscounted && !audit.rows_by_source.is_empty() {
        for writer in writers.iter().filter(|writer| writer.takes_every_row()) {
            let miscounted = writer.checkpoint.ledger().entries().filter_map(|entry| {
                let rows = audit.rows_by_source.get(&entry.version.path).copied().unwrap_or(0);
                let due = writer.rows_of(entry.counts);
                (rows != due)
                    .then(|| format!("it has {rows} row(s) from {}, and should have {due}", entry.version.path))
            });
            found.extend(miscounted.take(4 * NAMES_SHOWN));
        }
    }
    found.extend(named);
    if !found.is_empty() && !audit.changes.is_empty() {
        let changes = audit.changes.iter().map(|(version, operation)| format!("{version} ({operation})"));
        found.push(format!("other programs changed its rows in version {}", some_of(changes.collect())));
    }
    if !is_miscounted && audit.missing.count != audit.doubled.count + audit.unknown.count {
        found.push(
            "its number of rows is right, so that may undo an earlier change that the log no longer has".to_owned(),
        );
    }
    found
}

fn describe(rows: &Rows, kind: &str, writers: &[WritingStream]) -> Option<String> {
    let example = rows.example.as_ref()?;
    let may_hold_masked_values = |writer: &WritingStream| {
        writer.recorded.is_quarantine && writer.definition().is_none_or(|definition| definition.masks())
    };
    let example =
        if writers.iter().any(may_hold_masked_values) { String::new() } else { format!(", such as {example}") };
    let origin = |(origin, count): (&Origin, &u64)| match origin {
        Origin::Source(name) => format!("{count} from {name}"),
        Origin::Batch(batch) => {
            let entries = writers.iter().flat_map(|writer| writer.checkpoint.ledger().entries());
            let files: Vec<String> =
                entries.filter(|entry| entry.batch == *batch).map(|entry| entry.version.path).collect();
            let files = if files.is_empty() { String::new() } else { format!(" ({})", some_of(files)) };
            format!("{count} from batch {batch}{files}")
        }
    };
    let origins: String = rows.origins.iter().take(4 * NAMES_SHOWN).map(|part| format!("; {}", origin(part))).collect();
    Some(format!("{} row(s) are {kind}{example}{origins}", rows.count))
}

fn some_of(names: Vec<String>) -> String {
    match names.len().checked_sub(NAMES_SHOWN).filter(|more| *more > 0) {
        Some(more) => format!("{} and {more} more", names[..NAMES_SHOWN].join(", ")),
        None => names.join(", "),
    }
}

impl fmt::Display for VerifyReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for VerifiedTable { location, rows_expected, rows_found, .. } in &self.tables {
            writeln!(formatter, "{}: {rows_found} rows, {rows_expected} expected", printable(location))?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(formatter, "problem: {}", printable(problem)))?;
        if self.ok { writeln!(formatter, "The tables agree with the checkpoint.") } else { Ok(()) }
    }
}
