//! Tends a stream's checkpoint and tables beside its batches, which only leave word of where they are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::{FutureExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

use super::Stream;
use super::dispatch::receipts;
use crate::checkpoint::{Snapshot, batch_of};
use crate::error::{Error, Result};
use crate::record::{CommitRecord, WriteMode};
use crate::resources::Resources;
use crate::safeguard::Safeguard;
use crate::storage::Folder;
use crate::table::{Author, DueTasks, Table, TableUpkeep, Tag};
use crate::telemetry::best_effort;

pub struct Upkeep {
    checkpoint: Option<watch::Sender<Published>>,
    /// By id.
    tables: HashMap<String, watch::Sender<Table>>,
    crew: Crew,
    _cancels: DropGuard,
}

/// What the tasks of one stream share.
#[derive(Clone, Default)]
struct Crew {
    tasks: TaskTracker,
    cancel: CancellationToken,
    /// The run is over, and waits for a last round.
    ending: CancellationToken,
    has_failed: Arc<AtomicBool>,
}

/// A record that every sink has.
#[derive(Clone)]
struct Published {
    record: Arc<CommitRecord>,
    /// Until it is stored.
    snapshot: Arc<parking_lot::Mutex<Option<Snapshot>>>,
    has_staged: bool,
}

impl Default for Upkeep {
    fn default() -> Self {
        let crew = Crew::default();
        Self { checkpoint: None, tables: HashMap::new(), _cancels: crew.cancel.clone().drop_guard(), crew }
    }
}

impl Upkeep {
    /// Waits for a last round, unless that is not wanted or `stop` comes.
    pub async fn end(&mut self, wants_last_round: bool, stop: &CancellationToken) -> Result<()> {
        let Crew { tasks, cancel, ending, has_failed } = &self.crew;
        tasks.close();
        if wants_last_round {
            ending.cancel();
            stop.run_until_cancelled(tasks.wait()).await;
        }
        cancel.cancel();
        tasks.wait().await;
        let fails_the_run = has_failed.load(Relaxed) && !Safeguard::UpkeepIsOptional.holds();
        if fails_the_run { Err(Error::fatal("upkeep failed")) } else { Ok(()) }
    }
}

impl Stream {
    /// Call it once the last record is published. It never waits.
    pub(super) fn leave_word(&mut self, ends: bool) {
        let Some(record) = self.checkpoint.last().cloned() else { return };
        let has_staged = record.writes.iter().any(|write| matches!(write.mode, WriteMode::Replace { .. }))
            || record.dispatches.iter().any(|dispatch| !dispatch.files.is_empty());
        let snapshot = self.checkpoint.snapshot_if_due();
        if let Some(sender) = &self.upkeep.checkpoint {
            sender.send_modify(|word| {
                (word.record, word.has_staged) = (record, word.has_staged || has_staged);
                snapshot.into_iter().for_each(|snapshot| *word.snapshot.lock() = Some(snapshot));
            });
        } else {
            let (sender, word) = watch::channel(Published { record, snapshot: Arc::new(snapshot.into()), has_staged });
            let crew = self.upkeep.crew.clone();
            let plain = self.places.plain.values().cloned().collect();
            let task = crew.clone().tend_checkpoint(self.places.checkpoint.clone(), plain, self.plain_tag(), word);
            crew.tasks.spawn(crew.cancel.clone().run_until_cancelled_owned(task).in_current_span());
            self.upkeep.checkpoint = Some(sender);
        }
        self.start_keepers(ends);
    }

    /// Also tells those that are at work where their tables are.
    pub(super) fn start_keepers(&mut self, ends: bool) {
        let vacuums = self.definition.delta_sinks().any(|sink| sink.vacuum == Some(true));
        let mut earlier = std::mem::take(&mut self.upkeep.tables);
        for (to, table) in self.places.tables().filter_map(|to| Some((to, to.table.clone()?))) {
            let id = table.id().to_owned();
            let sender = earlier.remove(&id).unwrap_or_else(|| {
                let mut options = to.options.clone();
                options.vacuum = if to.is_quarantine { Some(vacuums) } else { options.vacuum };
                let upkeep = TableUpkeep::new(options, &table, ends);
                let (sender, word) = watch::channel(table.clone());
                let crew = &self.upkeep.crew;
                let resources = Arc::clone(&self.context.resources);
                crew.tasks.spawn(crew.clone().tend_table(upkeep, word, resources).in_current_span());
                sender
            });
            sender.send_replace(table);
            self.upkeep.tables.insert(id, sender);
        }
    }

    /// A table has one stream of a name, but a folder of plain files may have several.
    pub(super) fn plain_tag(&self) -> Tag {
        Tag::of(&format!("{} {}", self.definition.stream_id(), self.places.checkpoint.location))
    }
}

impl Crew {
    fn note(&self, is_well: bool) {
        self.has_failed.fetch_or(!is_well, Relaxed);
    }

    async fn tend_checkpoint(self, folder: Folder, plain: Vec<Folder>, tag: Tag, mut word: watch::Receiver<Published>) {
        // What an earlier process left is settled by the batch after the first that we hear of.
        let mut first = Some(word.borrow().record.summary.batch);
        loop {
            let is_last = self.ending.is_cancelled();
            let Published { record, snapshot, has_staged } = word.borrow_and_update().clone();
            let snapshot = snapshot.lock().take();
            let batch = record.summary.batch;
            if let Some(snapshot) = snapshot {
                self.note(best_effort("store a snapshot of the checkpoint", snapshot.store(&folder).await));
            }
            let is_thorough = is_last || first.take_if(|first| *first < batch).is_some();
            let swept = sweep_checkpoint(&folder, &record, has_staged, is_thorough).await;
            self.note(best_effort("remove outdated state", swept));
            for folder in plain.iter().filter(|_| is_thorough) {
                self.note(best_effort("remove hidden files", sweep_plain(folder, tag, batch).await));
            }
            if is_last || self.ending.run_until_cancelled(word.changed()).await.is_some_and(|news| news.is_err()) {
                return;
            }
        }
    }

    async fn tend_table(self, mut upkeep: TableUpkeep, mut word: watch::Receiver<Table>, resources: Arc<Resources>) {
        loop {
            let is_last = self.ending.is_cancelled();
            let table = word.borrow_and_update().clone();
            let tasks = upkeep.due(&table, is_last);
            if tasks != DueTasks::default() {
                let Some(_turn) = self.cancel.run_until_cancelled(resources.upkeep.acquire()).await else { return };
                let crew = self.clone();
                let span = Span::current();
                let round = move || {
                    crew.note(Handle::current().block_on(upkeep.tend(table, tasks, &crew.cancel).instrument(span)));
                    upkeep
                };
                let Ok(returned) = tokio::task::spawn_blocking(round).await else { return };
                upkeep = returned;
            }
            let next_look = upkeep.next_look(&word.borrow());
            let (rest, until) = std::mem::take(&mut upkeep.rest);
            let news = async {
                // A clone, so that `word` still has the news.
                let mut resting = word.clone();
                let _ = tokio::time::timeout(rest, resting.wait_for(|table| table.version() >= until).map(drop)).await;
                tokio::time::timeout_at(next_look.into(), word.changed()).await.is_ok_and(|news| news.is_err())
            };
            let waiting = self.cancel.run_until_cancelled(self.ending.run_until_cancelled(news));
            if is_last || matches!(waiting.await, None | Some(Some(true))) {
                return;
            }
        }
    }
}

/// Removes what settled batches wrote to the checkpoint and `record` does not need.
async fn sweep_checkpoint(folder: &Folder, record: &CommitRecord, has_staged: bool, is_thorough: bool) -> Result<()> {
    let batch = record.summary.batch;
    let chains = &record.progress.state;
    let needed: HashSet<&str> = chains.values().flat_map(|chain| &chain.files).map(|file| file.path.as_str()).collect();
    let is_settled = |name: &str| batch_of(name).is_some_and(|other| other <= batch);
    for (subfolder, is_used) in [("state", !chains.is_empty()), ("staged", has_staged)] {
        if is_used || is_thorough {
            let names = folder.names(subfolder).await?;
            let paths = names.iter().filter(|name| is_settled(name)).map(|name| format!("{subfolder}/{name}"));
            let unneeded = paths.filter(|path| !needed.contains(path.as_str()) && !path.starts_with(&receipts(batch)));
            folder.delete_all(unneeded.collect::<Vec<_>>()).await?;
        }
    }
    if is_thorough { folder.end_abandoned_uploads(|name| name.contains('-') && is_settled(name)).await } else { Ok(()) }
}

/// Every file that a published record names has lost its hidden name.
async fn sweep_plain(folder: &Folder, tag: Tag, published: u64) -> Result<()> {
    let is_orphan = |name: &str| {
        name.starts_with('.') && Author::of(name).is_some_and(|author| author.is_settled(tag, Some(published)))
    };
    let orphans = folder.store.list(Some(&folder.prefix)).try_filter_map(|object| {
        let is_orphan = object.location.filename().is_some_and(is_orphan);
        std::future::ready(Ok(is_orphan.then(|| folder.relative(&object.location).to_owned())))
    });
    folder.delete_all(orphans.try_collect::<Vec<_>>().await.map_err(|error| folder.explain(&error))?).await?;
    folder.end_abandoned_uploads(is_orphan).await
}
