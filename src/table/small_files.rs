//! Tracks the small files that compaction may join. The list is kept between rounds of upkeep because loading a table
//! is slow: it reads every removal of the last week, and compaction makes one removal for each batch.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use deltalake::kernel::Action;
use deltalake::kernel::Add;
use futures::{StreamExt, TryStreamExt};

use super::log::read_commit;
use super::log_store::COMMITS_READ_AT_ONCE;
use super::stored::StoredFile;
use super::stored::{add_of, record_count};
use super::{Author, Table, Tag};
use crate::error::Result;

pub(super) const SMALL_BYTES: i64 = 32 << 20;
/// A list of more files than this takes too much memory to keep between rounds.
const MOST_REMEMBERED: usize = 10_000;
const LONGEST_REMEMBERED: Duration = Duration::from_secs(60 * 60);

/// Only a stream's own small files are joined. Another program's may hold types that we would not write back unchanged.
pub(super) fn is_joinable(path: &str, size: i64, stream: Tag) -> bool {
    size < SMALL_BYTES && Author::of(path).is_some_and(|author| author.stream == stream)
}

/// Whether a fifth of the rows of one of the stream's own files are deleted, so that compaction rewrites it even alone.
pub(super) fn is_sparse(file: &Add, stream: Tag) -> bool {
    let Some(vector) = &file.deletion_vector else { return false };
    Author::of(&file.path).is_some_and(|author| author.stream == stream)
        && record_count(file).is_some_and(|rows| 5 * vector.cardinality as u64 >= rows)
}

pub(super) struct SmallFile {
    pub is_sparse: bool,
    pub stored: StoredFile,
    pub modified: i64,
}

impl SmallFile {
    pub fn size(&self) -> i64 {
        self.stored.size.unwrap_or(0) as i64
    }
}

/// The joinable files of one version of a table.
pub struct SmallFiles {
    version: u64,
    /// When `version` was last known to be the table's newest.
    seen: Instant,
    by_path: HashMap<String, SmallFile>,
}

impl SmallFiles {
    /// Refreshes the table and returns its joinable files, by updating the `earlier` list if that is possible.
    pub(super) async fn of(table: &mut Table, earlier: Option<Self>) -> Result<Self> {
        let seen = Instant::now();
        table.refresh().await?;
        if let Some(mut files) = earlier.filter(|files| files.is_recent(table))
            && files.catch_up(table).await?
        {
            return Ok(Self { seen, ..files });
        }
        let mut files = Self { version: table.version, seen, by_path: HashMap::new() };
        for file in table
            .files()
            .await?
            .iter()
            .filter(|file| file.size() < SMALL_BYTES || file.deletion_vector_descriptor().is_some())
        {
            files.add(add_of(file), table.tag());
        }
        Ok(files)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &SmallFile> {
        self.by_path.values()
    }

    pub(super) fn is_worth_remembering(&self) -> bool {
        self.by_path.len() <= MOST_REMEMBERED
    }

    /// Applies the commits since `self.version`. Returns false if they cannot be relied on to bring the
    /// list up to date.
    async fn catch_up(&mut self, table: &Table) -> Result<bool> {
        let reads =
            futures::stream::iter(self.version..table.version).map(|before| read_commit(&table.folder, before + 1));
        let mut commits = reads.buffered(COMMITS_READ_AT_ONCE.get());
        while let Some(commit) = commits.try_next().await? {
            match commit {
                Some(actions) if !table.is_reconfigured_by(&actions) => self.apply(actions, table.tag()),
                _ => return Ok(false),
            }
        }
        // The list's age is checked again, since the process may have been paused while it read the commits.
        Ok(self.version == table.version && self.is_recent(table))
    }

    fn is_recent(&self, table: &Table) -> bool {
        self.seen.elapsed() < LONGEST_REMEMBERED && table.keeps_commits_since(self.seen)
    }

    fn apply(&mut self, commit: Vec<Action>, stream: Tag) {
        self.version += 1;
        // Removals are applied first, because a commit that changes a deletion vector removes and adds the same path.
        for action in &commit {
            if let Action::Remove(remove) = action {
                self.by_path.remove(&remove.path);
            }
        }
        for action in commit {
            if let Action::Add(add) = action {
                self.add(add, stream);
            }
        }
    }

    fn add(&mut self, file: Add, stream: Tag) {
        let is_sparse = is_sparse(&file, stream);
        if is_sparse || is_joinable(&file.path, file.size, stream) {
            self.by_path.insert(
                file.path.clone(),
                SmallFile { is_sparse, modified: file.modification_time, stored: file.into() },
            );
        }
    }
}
