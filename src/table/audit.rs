//! Audits a table for `verify`: counts the rows that its files really hold, and finds what other programs changed.

use std::collections::BTreeMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use deltalake::kernel::Action;
use futures::{StreamExt, TryStreamExt};
use hashbrown::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::stored::StoredFile;
use super::{Author, Table, is_by_alluvium, read_commit};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::format::write::json_lines;
use crate::meter::Meter;
use crate::schema::{arrow_schema, same_name};

const COMMITS_AT_ONCE: usize = 16;
/// Other programs' changes are compared row by row up to this many rows. Each takes 64 bytes of memory.
const MAX_COMPARED_ROWS: usize = 5_000_000;

#[derive(Default)]
pub struct Audit {
    pub rows: u64,
    /// The number of rows from each source, if the table has a column that names a row's source.
    pub rows_by_source: HashMap<String, u64>,
    /// The path of each file that cannot be read, and the cause.
    pub unreadable: Vec<(String, String)>,
    /// The versions at which other programs changed rows, newest first, each with its operation.
    pub changes: Vec<(u64, String)>,
    /// The net effect of `changes`: the rows that they removed, the stream's rows that they added again (`doubled`),
    /// and the other rows that they added (`unknown`). All three are empty if the changed files are gone.
    pub missing: Rows,
    pub doubled: Rows,
    pub unknown: Rows,
}

#[derive(Default)]
pub struct Rows {
    pub count: u64,
    /// One of the rows, as JSON.
    pub example: Option<String>,
    pub origins: BTreeMap<Origin, u64>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Source(String),
    Batch(u64),
}

/// Maps a row's hash to the number of times that other programs added the row, less the times that they removed it.
type Balance = HashMap<u128, i64>;

impl Table {
    /// Goes back to the last version at which none of the streams, each given by name, is past its given batch.
    pub async fn rewind(&mut self, streams: &[(&str, Option<u64>)]) -> Result<()> {
        let mut ahead = Vec::new();
        for &(stream, batch) in streams {
            let app_id = super::app_id("", stream);
            if self.transaction_of(&app_id).await? > batch {
                ahead.push((app_id, batch));
            }
        }
        let mut version = self.version;
        let mut target = self.version;
        while let Some(commit) = read_commit(&self.folder, version).await?
            && !ahead.is_empty()
            && version > 0
        {
            for txn in commit.iter().filter_map(|action| if let Action::Txn(txn) = action { Some(txn) } else { None }) {
                let Some(at) = ahead.iter().position(|(app_id, _)| *app_id == txn.app_id) else { continue };
                if Some(txn.version as u64) > ahead[at].1 {
                    target = version - 1;
                } else {
                    ahead.swap_remove(at);
                }
            }
            version -= 1;
        }
        *self = self.as_of(&self.stream, target).await?;
        Ok(())
    }

    /// Reads every row of the table. If it has a column named `source_column`, rows are also counted by source.
    pub async fn audit(&self, source_column: &str, meter: &Meter) -> Result<Audit> {
        let mut audit = Audit::default();
        let schema = arrow_schema(self.columns());
        let source = schema.fields().iter().position(|field| same_name(field.name(), source_column));
        let touched = self.changes_by_others(&mut audit).await?;
        let mut balance = self.balance(&touched, &schema).await?.unwrap_or_default();
        // A file's name tells the batch of its rows only if the stream never replaced any, since replacing a row copies
        // the rest of its file into a file of a later batch.
        let names_tell_origins = self.rows_removed() == 0;
        let files = self.files().await?;
        meter.update(|done| {
            done.files_total += files.len() as u64;
            done.bytes_total += files.iter().map(|file| file.size() as u64).sum::<u64>();
        });
        for file in files {
            let stored = StoredFile::from(&file);
            let mut found = 0;
            // A row is doubled if another program added it, and one of the stream's own files holds it too.
            let is_own = names_tell_origins && Author::of(&stored.path).is_some() && !balance.is_empty();
            let count = |rows: RecordBatch| {
                found += rows.num_rows() as u64;
                let names =
                    source.and_then(|at| rows.column(at).as_string_opt::<i32>()).into_iter().flatten().flatten();
                names.for_each(|name| *audit.rows_by_source.entry_ref(name).or_default() += 1);
                if is_own {
                    audit.doubled.claim(&rows, &stored, source, &mut balance, 1)?;
                }
                Ok(true)
            };
            match self.scan(&stored, &schema, count).await {
                Ok(()) => audit.rows += found,
                Err(error) if error.kind == ErrorKind::Transient && self.folder.head(&stored.path).await?.is_some() => {
                    return Err(error);
                }
                Err(error) => audit.unreadable.push((stored.path, error.message)),
            }
            meter.update(|done| {
                (done.files, done.rows, done.bytes) =
                    (done.files + 1, done.rows + found, done.bytes + file.size() as u64)
            });
        }
        self.require_still_live(&audit.unreadable).await?;
        if balance.is_empty() {
            return Ok(audit);
        }
        for (file, sign) in &touched {
            let rows = if *sign < 0 { &mut audit.missing } else { &mut audit.unknown };
            self.scan(file, &schema, |batch| rows.claim(&batch, file, source, &mut balance, *sign).map(|()| true))
                .await?;
            rows.origins.retain(|origin, _| names_tell_origins || !matches!(origin, Origin::Batch(_)));
        }
        Ok(audit)
    }

    /// Asks for a retry if an unreadable file has left the table. It was vacuumed during the audit, and is not lost.
    async fn require_still_live(&self, unreadable: &[(String, String)]) -> Result<()> {
        if unreadable.is_empty() {
            return Ok(());
        }
        let Some(newest) = Self::open_to_audit(&self.folder, &self.stream).await? else { return Ok(()) };
        let live: HashSet<_> = newest.files().await?.iter().map(|file| file.path().into_owned()).collect();
        if unreadable.iter().all(|(path, _)| live.contains(path)) {
            return Ok(());
        }
        Err(Error::transient(format!("{} was vacuumed while it was read; try again", self.folder.location)))
    }

    /// Returns the files that other programs added (1) or removed (-1) since the stream's first commit
    /// or last overwrite.
    async fn changes_by_others(&self, audit: &mut Audit) -> Result<Vec<(StoredFile, i64)>> {
        let read = |version| async move { read_commit(&self.folder, version).await.map(|commit| (version, commit)) };
        let mut commits = futures::stream::iter((0..=self.version).rev()).map(read).buffered(COMMITS_AT_ONCE);
        let mut touched = Vec::new();
        while let Some((version, Some(commit))) = commits.try_next().await? {
            let mut operation = String::new();
            let known = touched.len();
            let is_ours = is_by_alluvium(&commit);
            for action in commit {
                match action {
                    Action::Txn(txn) if txn.app_id == self.app_id("-checkpoint") => return Ok(touched),
                    Action::CommitInfo(info) => {
                        let mode = info.operation_parameters.as_ref().and_then(|given| given.get("outputMode"));
                        if is_ours && mode.is_some_and(|mode| mode == "Complete") {
                            return Ok(touched);
                        }
                        operation = info.operation.unwrap_or_default();
                    }
                    Action::Add(add) if add.data_change && !is_ours => {
                        touched.push((StoredFile { size: None, ..add.into() }, 1));
                    }
                    Action::Remove(remove) if remove.data_change && !is_ours => {
                        let partition = remove.partition_values.unwrap_or_default();
                        let deletion_vector = remove.deletion_vector;
                        touched.push((
                            StoredFile { path: remove.path, partition, deletion_vector, ..StoredFile::default() },
                            -1,
                        ));
                    }
                    _ => {}
                }
            }
            if touched.len() > known {
                audit.changes.push((version, operation));
            }
        }
        Ok(touched)
    }

    /// Sums up the rows of the touched files. Returns `None` if a file cannot be read, or there are too many rows.
    async fn balance(&self, touched: &[(StoredFile, i64)], schema: &SchemaRef) -> Result<Option<Balance>> {
        let mut balance = Balance::new();
        for (file, sign) in touched {
            let add = |rows: RecordBatch| {
                json_lines(&rows)?
                    .lines()
                    .for_each(|row| *balance.entry(xxh3_128(row.as_bytes())).or_default() += sign);
                Ok(balance.len() <= MAX_COMPARED_ROWS)
            };
            if self.folder.head(&file.path).await?.is_none()
                || self.scan(file, schema, add).await.is_err()
                || balance.len() > MAX_COMPARED_ROWS
            {
                return Ok(None);
            }
        }
        balance.retain(|_, times| *times != 0);
        Ok(Some(balance))
    }
}

impl Rows {
    /// Counts those of `rows` whose balance has the given sign, and removes them from `balance`.
    fn claim(
        &mut self,
        rows: &RecordBatch,
        file: &StoredFile,
        source: Option<usize>,
        balance: &mut Balance,
        sign: i64,
    ) -> Result<()> {
        let sources = source.and_then(|at| rows.column(at).as_string_opt::<i32>());
        let batch = Author::of(&file.path).and_then(|by| by.batch);
        for (at, row) in json_lines(rows)?.lines().enumerate() {
            let key = xxh3_128(row.as_bytes());
            let Some(times) =
                balance.get(&key).filter(|times| times.signum() == sign).map(|times| times.unsigned_abs())
            else {
                continue;
            };
            balance.remove(&key);
            self.count += times;
            self.example.get_or_insert_with(|| excerpt(row));
            let named = sources
                .map(|names| names.value(at))
                .filter(|name| !name.is_empty())
                .map(|name| Origin::Source(name.to_owned()));
            if let Some(origin) = named.or(batch.map(Origin::Batch)) {
                *self.origins.entry(origin).or_default() += times;
            }
        }
        Ok(())
    }
}
