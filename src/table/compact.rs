//! Compaction joins a stream's small files into larger ones, partition by partition. It leaves out the rows that deletion
//! vectors have removed, and rewrites any file that has many of those.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use deltalake::kernel::{Action, Add};
use deltalake::protocol::DeltaOperation;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::publish::add;
use super::small_files::{SmallFile, SmallFiles};
use super::{Author, Encoding, Table, TableWriter};
use crate::definition::Codec;
use crate::error::{Error, Result};
use crate::safeguard::{Safeguard, scaled};

const TARGET_BYTES: i64 = 256 << 20;
/// Compaction leaves a partition alone unless it can join at least this many files.
pub const FILES_WORTH_JOINING: usize = scaled(8, 2) as usize;
const FILES_PER_COMMIT: usize = 1000;
const TINY_BYTES: i64 = 1 << 20;

impl Table {
    /// Joins small files, and adds the time that this takes to `joining`. Returns false if another commit conflicted,
    /// in which case the new files are left for `sweep` to delete. This blocks the thread.
    pub async fn compact(
        &mut self,
        codec: Codec,
        remembered: &mut Option<SmallFiles>,
        joining: &mut Duration,
        cancel: &CancellationToken,
    ) -> Result<bool> {
        let mut earlier = remembered.take();
        loop {
            let files = SmallFiles::of(self, earlier).await?;
            let mut actions = Vec::new();
            let mut joined = HashSet::new();
            let mut bytes = 0;
            let mut groups = groups(&files).into_iter();
            while joined.len() < FILES_PER_COMMIT
                && bytes < TARGET_BYTES
                && let Some(group) = groups.next()
            {
                let started = Instant::now();
                actions.extend(self.join(&group, codec, cancel).await?);
                *joining += started.elapsed();
                joined.extend(group.iter().map(|file| file.stored.path.clone()));
                bytes += group.iter().map(|file| file.size()).sum::<i64>();
            }
            let is_done = groups.count() == 0;
            let fence = self.app_id("-upkeep");
            let conflicts = |action: &Action| match action {
                Action::Remove(remove) => joined.contains(&remove.path) && Safeguard::CompactionYields.holds(),
                Action::Add(add) => joined.contains(&add.path),
                Action::Txn(txn) => txn.app_id == fence && Safeguard::FenceCompactions.holds(),
                _ => false,
            };
            let operation = DeltaOperation::Optimize { predicate: None, target_size: TARGET_BYTES };
            if !actions.is_empty() && !self.append_unless(actions, operation, conflicts).await? {
                return Ok(false);
            }
            if is_done {
                if files.is_worth_remembering() {
                    *remembered = Some(files);
                }
                return Ok(true);
            }
            earlier = Some(files);
        }
    }

    async fn join(&self, files: &[&SmallFile], codec: Codec, cancel: &CancellationToken) -> Result<Vec<Action>> {
        let layout = self.configuration.layout_of(self.configuration.columns_to_copy());
        let author = self.tag().at(None).holding(self.tag().rows_in(files.iter().map(|file| &*file.stored.path)));
        let mut writer = TableWriter::new(&self.folder, &layout, Encoding::Delta(codec), author)?;
        let schema = layout.schema();
        for file in files {
            let copy =
                |rows| if cancel.is_cancelled() { Err(Error::abandoned()) } else { writer.write(&rows).map(|()| true) };
            self.scan(&file.stored, &schema, copy).await?;
        }
        let written = block_in_place(|| writer.finish())?.keep();
        let adds = written.iter().map(|file| Action::Add(Add { data_change: false, ..add(file) }));
        Ok(files.iter().map(|file| Action::Remove(file.stored.removal(false))).chain(adds).collect())
    }
}

/// Returns the groups of files to join. Each group is sorted oldest first, so that rows keep their order.
fn groups(files: &SmallFiles) -> Vec<Vec<&SmallFile>> {
    let age = |file: &&SmallFile| (Author::of(&file.stored.path).and_then(|by| by.batch), file.modified);
    let mut partitions: BTreeMap<(BTreeMap<_, _>, bool), Vec<&SmallFile>> = BTreeMap::new();
    for file in files.iter() {
        // A file that says which batches it holds is not joined with one that does not, since the result could not say it.
        let names_batches = Author::of(&file.stored.path).is_some_and(|author| author.rows_of.is_some());
        partitions.entry((file.stored.partition.iter().collect(), names_batches)).or_default().push(file);
    }
    let mut groups = Vec::new();
    for mut files in partitions.into_values() {
        files.sort_by_cached_key(|file| (file.size(), age(file)));
        loop {
            let sizes: Vec<i64> = files.iter().take(FILES_PER_COMMIT).map(|file| file.size()).collect();
            let Some(count) = worth_joining(&sizes) else { break };
            if count_by_batch(files[..count].iter().map(|file| (file.size(), age(file).0))) < FILES_WORTH_JOINING {
                break;
            }
            let mut group: Vec<_> = files.drain(..count).collect();
            group.sort_by_cached_key(age);
            groups.push(group);
        }
        groups.extend(files.into_iter().filter(|file| file.is_sparse).map(|file| vec![file]));
    }
    groups
}

/// Counts files, each given by its size and its batch. A batch has a file for each worker, and those count as one unless
/// they are tiny. Otherwise every load on many cores would be written a second time, by one thread.
fn count_by_batch(files: impl Iterator<Item = (i64, Option<u64>)>) -> usize {
    let mut batches = HashSet::new();
    files.filter(|&(size, batch)| size < TINY_BYTES || batch.is_none_or(|batch| batches.insert(batch))).count()
}

/// Given file sizes in ascending order, returns how many of the smallest files to join. A file is joined only with
/// others that together are at least as large, so a row is rewritten at most once for each doubling of its file.
fn worth_joining(sizes: &[i64]) -> Option<usize> {
    let mut sum = 0;
    let mut count = 0;
    for (at, &size) in sizes.iter().enumerate() {
        if sum + size > TARGET_BYTES {
            break;
        }
        if size <= sum {
            count = at + 1;
        }
        sum += size;
    }
    (count >= FILES_WORTH_JOINING).then_some(count)
}

#[test]
fn a_large_file_is_not_rewritten_for_a_few_small_ones() {
    assert_eq!(worth_joining(&[10, 10, 10, 1000]), Some(3));
    assert_eq!(worth_joining(&[1, 100, 100, 150]), Some(4));
    assert_eq!(worth_joining(&[1, 2, 4, 8]), None);
    assert_eq!(worth_joining(&[super::small_files::SMALL_BYTES - 1; 20]), Some(8));
}

#[test]
fn the_files_of_one_batch_count_as_one_unless_they_are_tiny() {
    assert_eq!(count_by_batch([(TINY_BYTES, Some(0)); 16].into_iter()), 1);
    assert_eq!(count_by_batch([(TINY_BYTES - 1, Some(0)); 16].into_iter()), 16);
    assert_eq!(count_by_batch([Some(0), Some(1), None, None].map(|batch| (TINY_BYTES, batch)).into_iter()), 4);
}
