//! A snapshot replaces all of a checkpoint's records up to some batch, so that those records can be deleted.

use std::collections::VecDeque;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::ledger::{Ledger, Page};
use super::seal::{damaged, seal, unseal};
use super::{Checkpoint, batch_of};
use crate::error::{Error, Result};
use crate::record::{CommitRecord, FORMAT, Summary};
use crate::safeguard::Safeguard;
use crate::storage::Folder;

const PAGES_AT_ONCE: usize = 4;

/// A snapshot that has been taken in memory, and is not stored yet.
pub struct Snapshot {
    pub(super) last: Arc<CommitRecord>,
    pub(super) history: VecDeque<Summary>,
    pub(super) pages: Vec<Page>,
    pub(super) files: usize,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    last: CommitRecord,
    history: VecDeque<Summary>,
    /// The number of files in the ledger.
    files: usize,
    /// The names of the ledger's full pages, which are stored in `ledger/`.
    pages: Vec<String>,
    /// The ledger's last page, which may still grow, in Base64.
    last_page: String,
}

impl Snapshot {
    /// Stores the snapshot, and then deletes the records, snapshots and ledger pages that it makes obsolete.
    pub async fn store(&self, folder: &Folder) -> Result<()> {
        let stored = self.write(folder).await;
        if Safeguard::DeleteOnlyCovered.holds() {
            stored?;
        }
        let batch = self.last.summary.batch;
        // All ledger pages of the current epoch are kept, since a later snapshot by any writer may name any of them.
        for (subfolder, first_kept) in
            [("log", batch), ("snapshots", batch), ("ledger", self.last.progress.ledger_epoch)]
        {
            let names = folder.names(subfolder).await?.into_iter();
            let outdated = names.filter(|name| batch_of(name).is_some_and(|other| other < first_kept));
            folder.delete_all(outdated.map(|name| format!("{subfolder}/{name}"))).await?;
        }
        Ok(())
    }

    async fn write(&self, folder: &Folder) -> Result<()> {
        let (last_page, full) = self.pages.split_last().map_or((&[][..], &[][..]), |(last, full)| (&last[..], full));
        let mut pages = Vec::new();
        if !full.is_empty() {
            let present = folder.names("ledger").await?;
            for page in full {
                let name = format!("{:020}-{}", self.last.progress.ledger_epoch, page_id(page));
                if present.binary_search(&name).is_err() {
                    folder.write(&format!("ledger/{name}"), compress(page)?).await?;
                }
                pages.push(name);
            }
            folder.sync("ledger").await?;
        }
        let stored = Stored {
            format: FORMAT,
            last: CommitRecord { files: Vec::new(), ..(*self.last).clone() },
            history: self.history.clone(),
            files: self.files,
            last_page: BASE64_STANDARD.encode(last_page),
            pages,
        };
        folder.write(&name_of(self.last.summary.batch), compress(&seal(&stored)?)?).await
    }
}

impl Checkpoint {
    /// Loads the snapshot of `batch`. Returns false if the snapshot, or a ledger page that it names, is missing.
    pub(super) async fn read_snapshot(&mut self, batch: u64) -> Result<bool> {
        let folder = &self.folder;
        let name = name_of(batch);
        let Some(json) = read(folder, &name).await? else { return Ok(false) };
        let stored: Stored = unseal(folder, &name, &json)?;
        if stored.last.summary.batch != batch {
            return Err(damaged(folder, &name, "it holds another batch"));
        }
        let read_page = |name: String| async move {
            let name = format!("ledger/{name}");
            match read(folder, &name).await? {
                Some(page) if !name.ends_with(&page_id(&page)) => Err(damaged(folder, &name, "its checksum is wrong")),
                page => Ok(page.map(Arc::new)),
            }
        };
        let pages = futures::stream::iter(stored.pages).map(read_page).buffered(PAGES_AT_ONCE);
        let Some(mut pages): Option<Vec<Page>> = pages.try_collect::<Vec<_>>().await?.into_iter().collect() else {
            return Ok(false);
        };
        pages.push(BASE64_STANDARD.decode(stored.last_page).map_err(|cause| damaged(folder, &name, cause))?.into());
        self.ledger = Ledger::from_pages(pages, stored.files).ok_or_else(|| damaged(folder, &name, "in its ledger"))?;

        (self.last, self.history) = (Some(Arc::new(stored.last)), stored.history);
        Ok(true)
    }
}

fn name_of(batch: u64) -> String {
    format!("snapshots/{batch:020}.json.zst")
}

fn page_id(page: &[u8]) -> String {
    format!("{:032x}.v2.zst", xxh3_128(page))
}

fn compress(bytes: &[u8]) -> Result<bytes::Bytes> {
    zstd::bulk::compress(bytes, 1).map(Into::into).map_err(Error::fatal)
}

async fn read(folder: &Folder, name: &str) -> Result<Option<Vec<u8>>> {
    let Some(packed) = folder.read(name).await? else { return Ok(None) };
    // The bytes are copied to shed the decoder's spare capacity, since a page stays in memory while the stream runs.
    Ok(Some(zstd::decode_all(&packed[..]).map_err(|cause| damaged(folder, name, cause))?.as_slice().to_vec()))
}
