//! Deletes the data files that a table does not need: orphans, which no commit added, and, if vacuuming is on, the
//! files that were removed longer ago than the table's retention.

use std::collections::{HashMap, HashSet};

use chrono::Utc;
use deltalake::kernel::Action;
use deltalake::protocol::DeltaOperation;
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_128;

use super::name::vector_id;
use super::vectors;
use super::{Author, Table, Watched, feed};
use crate::error::Result;

/// Identifies a file by a hash of its name alone, because writers escape the folders of a path in different ways.
pub(super) fn key_of(path: &str) -> u128 {
    xxh3_128(path.rsplit('/').next().unwrap_or(path).as_bytes())
}

/// Whether the path is a visible Parquet file, under partition folders only. A sweep must not delete anything else.
fn is_data_file(path: &str) -> bool {
    let mut parts = path.rsplit('/');
    parts.next().is_some_and(|name| name.ends_with(".parquet") && !name.starts_with(['.', '_']))
        && parts.all(|folder| folder.contains('='))
}

impl Table {
    /// Deletes orphans and abandoned uploads and, if `vacuums` is set, expired files too. This blocks the thread.
    pub async fn sweep(&mut self, vacuums: bool) -> Result<()> {
        // The files of an overwritten commit look like orphans.
        if !self.recent_commits.overwritten(Watched::All).await?.is_empty() {
            return Ok(());
        }
        self.refresh().await?;
        let retention = self.configuration.retention();
        let stream = self.tag();
        let settled = self.batch();
        let mut removed = HashMap::new();
        for (key, time) in self.tombstones().await? {
            removed.entry(key).and_modify(|latest: &mut i64| *latest = time.max(*latest)).or_insert(time);
        }
        let mut live = HashSet::new();
        for file in self.files().await? {
            live.insert(key_of(&file.path()));
            let vectors = file
                .deletion_vector_descriptor()
                .and_then(|vector| vectors::file_name(vector.storage_type.as_ref(), &vector.path_or_inline_dv));
            live.extend(vectors.as_deref().map(key_of));
        }
        // A batch whose files were written again still needs the first ones, should its commit be overwritten.
        live.extend(self.recent_commits.files().into_iter().filter(|key| !removed.contains_key(key)));
        let cutoff = Utc::now().timestamp_millis() - retention.files.as_millis() as i64;
        let vacuums = vacuums && retention.is_understood;

        let mut unneeded = Vec::new();
        let mut unfenced = Vec::new();
        let mut objects = self.folder.store.list(Some(&self.folder.prefix));
        while let Some(object) = objects.try_next().await.map_err(|error| self.folder.explain(&error))? {
            let path = self.folder.relative(&object.location);
            let is_old = object.last_modified.timestamp_millis() < cutoff;
            if vacuums
                && is_old
                && path.strip_prefix(feed::FOLDER).and_then(|rest| rest.strip_prefix('/')).is_some_and(is_data_file)
            {
                unneeded.push(path.to_owned());
            }
            // Under column mapping, Spark puts its files into folders with random names.
            let holds_vectors = vector_id(path).is_some();
            let may_be_data = is_data_file(path)
                || (holds_vectors && !path.contains('/'))
                || ((holds_vectors || path.ends_with(".parquet"))
                    && path.find('/') == Some(2)
                    && removed.contains_key(&key_of(path)));
            if !may_be_data || live.contains(&key_of(path)) {
                continue;
            }
            // The log forgets a removal after the retention, so only a young file is known never to have been added.
            let may_go = vacuums || !is_old;
            match (removed.get(&key_of(path)), Author::of(path).or(Author::of_vectors(path))) {
                (Some(&time), _) if vacuums && time < cutoff => unneeded.push(path.to_owned()),
                (Some(_), _) => {}
                (None, Some(author)) if may_go && author.is_settled(stream, settled) => unneeded.push(path.to_owned()),
                (None, Some(author)) if may_go && author.stream == stream && author.batch.is_none() => {
                    unfenced.push(path.to_owned())
                }
                // A stream may still publish this file, however old it is.
                (None, Some(_)) => {}
                (None, None) if vacuums && is_old => unneeded.push(path.to_owned()),
                (None, None) => {}
            }
        }
        self.folder.delete_all(unneeded).await?;
        if !unfenced.is_empty() && self.fence(&unfenced).await? {
            self.folder.delete_all(unfenced).await?;
        }
        self.folder.remove_abandoned_drafts().await
    }

    /// Makes an empty commit, after which no compaction in another process can commit these files. Returns true if the
    /// files are then safe to delete.
    async fn fence(&mut self, paths: &[String]) -> Result<bool> {
        let keys: HashSet<u128> = paths.iter().map(|path| key_of(path)).collect();
        let adds_one = |action: &Action| matches!(action, Action::Add(add) if keys.contains(&key_of(&add.path)));
        self.append_unless(Vec::new(), DeltaOperation::FileSystemCheck {}, adds_one).await
    }
}
