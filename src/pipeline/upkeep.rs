//! Tends a stream's checkpoint, tables and folders in the background. A batch only says how far it has got, and never
//! waits for upkeep or fails because of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

use super::registration::{Entries, keep_registered};
use crate::checkpoint::{Checkpoint, Snapshot, batch_of};
use crate::error::Result;
use crate::record::StateManifest;
use crate::record::{CommitRecord, WriteMode, receipts};
use crate::resources::Resources;
use crate::run::RunContext;
use crate::sink::{SinkCleanup, Sinks};
use crate::storage::Folder;
use crate::table::{DueTasks, Table, TableUpkeep};
use crate::telemetry::best_effort;

pub struct Upkeep {
    /// This tells the checkpoint's task of each published record, once that task has been started.
    checkpoint: Option<watch::Sender<Published>>,
    /// These tell each table's task of the table's newest version, by the table's id.
    tables: HashMap<String, watch::Sender<Table>>,
    pub entries: Entries,
    group: TaskGroup,
    resources: Arc<Resources>,
    _cancels_on_drop: DropGuard,
}

/// The upkeep tasks of one stream, and the signals that end them.
#[derive(Clone, Default)]
struct TaskGroup {
    tasks: TaskTracker,
    cancel: CancellationToken,
    /// This says that the run is over, and waits for each task's last round.
    ending: CancellationToken,
}

/// A record that every sink has.
#[derive(Clone)]
struct Published {
    record: Arc<CommitRecord>,
    /// A snapshot that is due stays here until the task has taken it.
    snapshot: Arc<Mutex<Option<Snapshot>>>,
    /// Some batch has staged files in the checkpoint, so that subfolder is worth a sweep.
    has_staged: bool,
}

impl Upkeep {
    pub fn new(resources: &Arc<Resources>, entries: Entries) -> Self {
        let group = TaskGroup::default();
        Self {
            checkpoint: None,
            tables: HashMap::new(),
            entries,
            resources: Arc::clone(resources),
            _cancels_on_drop: group.cancel.clone().drop_guard(),
            group,
        }
    }

    /// Call this once the checkpoint's last record is published.
    pub fn notify_published(&mut self, checkpoint: &mut Checkpoint, sinks: &Sinks, run: RunContext) {
        let Some(record) = checkpoint.last().cloned() else { return };
        let has_staged = record.writes.iter().any(|write| matches!(write.mode, WriteMode::Replace(_)))
            || record.dispatches.iter().any(|staged| !staged.files.is_empty());
        let snapshot = checkpoint.snapshot_if_due();
        if let Some(sender) = &self.checkpoint {
            sender.send_modify(|published| {
                published.record = record;
                published.has_staged |= has_staged;
                if snapshot.is_some() {
                    *published.snapshot.lock() = snapshot;
                }
            });
        } else {
            let (sender, updates) =
                watch::channel(Published { record, snapshot: Arc::new(snapshot.into()), has_staged });
            let cleanups = sinks.defined.iter().filter_map(|sink| sink.cleanup()).collect();
            let task = self.group.clone().tend_checkpoint(checkpoint.folder.clone(), cleanups, updates);
            self.group.tasks.spawn(self.group.cancel.clone().run_until_cancelled_owned(task).in_current_span());
            self.checkpoint = Some(sender);
        }
        self.follow_tables(sinks, run);
    }

    /// Starts a task for each table that has none, and tells the others where their tables are.
    pub fn follow_tables(&mut self, sinks: &Sinks, run: RunContext) {
        let mut earlier = std::mem::take(&mut self.tables);
        for sink in sinks.tables_and_quarantine() {
            let Some(table) = &sink.table else { continue };
            let sender = earlier.remove(table.id()).unwrap_or_else(|| {
                let upkeep = TableUpkeep::new(sink.options.clone(), table, run.ends);
                let (sender, updates) = watch::channel(table.clone());
                if let Some(entry) = self.entries.of(sink) {
                    let (statuses, ending) = (run.control.registrations.clone(), self.group.ending.clone());
                    let task =
                        keep_registered(Arc::clone(entry), updates.clone(), sink.is_quarantine, statuses, ending);
                    self.group.tasks.spawn(self.group.cancel.clone().run_until_cancelled_owned(task).in_current_span());
                }
                self.group.tasks.spawn(
                    self.group.clone().tend_table(upkeep, updates, Arc::clone(&self.resources)).in_current_span(),
                );
                sender
            });
            sender.send_replace(table.clone());
            self.tables.insert(table.id().to_owned(), sender);
        }
    }

    /// Ends the tasks. If a last round is wanted, it waits for that until `stop` comes.
    pub async fn end(&mut self, wants_last_round: bool, stop: &CancellationToken) {
        let TaskGroup { tasks, cancel, ending } = &self.group;
        tasks.close();
        if wants_last_round {
            ending.cancel();
            stop.run_until_cancelled(tasks.wait()).await;
        }
        cancel.cancel();
        tasks.wait().await;
    }
}

impl TaskGroup {
    async fn tend_checkpoint(
        self,
        folder: Folder,
        cleanups: Vec<Arc<dyn SinkCleanup>>,
        mut updates: watch::Receiver<Published>,
    ) {
        // What an earlier process has left behind is settled by the batch after the first one that this task hears of.
        let mut first = Some(updates.borrow().record.summary.batch);
        loop {
            let is_last = self.ending.is_cancelled();
            let Published { record, snapshot, has_staged } = updates.borrow_and_update().clone();
            let batch = record.summary.batch;
            let snapshot = snapshot.lock().take();
            if let Some(snapshot) = snapshot {
                best_effort("store a snapshot of the checkpoint", snapshot.store(&folder).await);
            }
            let is_thorough = is_last || first.take_if(|first| *first < batch).is_some();
            best_effort("remove outdated state", sweep_checkpoint(&folder, &record, has_staged, is_thorough).await);
            if is_thorough {
                for cleanup in &cleanups {
                    best_effort("remove hidden files", cleanup.run(batch).await);
                }
            }
            if is_last
                || self.ending.run_until_cancelled(updates.changed()).await.is_some_and(|changed| changed.is_err())
            {
                return;
            }
        }
    }

    async fn tend_table(self, mut upkeep: TableUpkeep, mut updates: watch::Receiver<Table>, resources: Arc<Resources>) {
        loop {
            let is_last = self.ending.is_cancelled();
            let table = updates.borrow_and_update().clone();
            let due = upkeep.due(&table, is_last);
            if due != DueTasks::default() {
                let Some(_permit) = self.cancel.run_until_cancelled(resources.upkeep.acquire()).await else { return };
                let cancel = self.cancel.clone();
                let span = Span::current();
                let round = move || {
                    Handle::current().block_on(upkeep.tend(table, due, &cancel).instrument(span));
                    upkeep
                };
                let Ok(returned) = tokio::task::spawn_blocking(round).await else { return };
                upkeep = returned;
            }
            let next_look = upkeep.next_look(&updates.borrow());
            let (rest, until_version) = std::mem::take(&mut upkeep.rest);
            let is_stream_gone = async {
                // The rest waits on a clone, so that `updates` still sees the versions that come meanwhile as new.
                let mut resting = updates.clone();
                let _ = tokio::time::timeout(rest, async {
                    resting.wait_for(|table| table.version() >= until_version).await.is_ok()
                })
                .await;
                tokio::time::timeout_at(next_look.into(), updates.changed()).await.is_ok_and(|changed| changed.is_err())
            };
            let waiting = self.cancel.run_until_cancelled(self.ending.run_until_cancelled(is_stream_gone));
            if is_last || matches!(waiting.await, None | Some(Some(true))) {
                return;
            }
        }
    }
}

/// Removes what settled batches wrote to the checkpoint and `record` does not need.
async fn sweep_checkpoint(folder: &Folder, record: &CommitRecord, has_staged: bool, is_thorough: bool) -> Result<()> {
    let batch = record.summary.batch;
    let states = &record.progress.state;
    let mut needed: HashSet<&str> = states.values().flat_map(StateManifest::files).map(|(path, _)| path).collect();
    let prefixes = Vec::from_iter(states.values().filter_map(|state| state.merging.clone()).chain([receipts(batch)]));
    // The last batch's keys are needed again if another program overwrites its commit.
    for write in &record.writes {
        if let WriteMode::Replace(replaced) = &write.mode {
            needed.insert(&replaced.keys);
        }
    }
    let is_settled = |name: &str| batch_of(name).is_some_and(|other| other <= batch);
    for (subfolder, is_used) in [("state", !states.is_empty()), ("staged", has_staged)] {
        if is_used || is_thorough {
            let names = folder.names(subfolder).await?;
            let paths = names.iter().filter(|name| is_settled(name)).map(|name| format!("{subfolder}/{name}"));
            let unneeded = paths.filter(|path| {
                !needed.contains(path.as_str()) && !prefixes.iter().any(|prefix| path.starts_with(prefix))
            });
            folder.delete_all(unneeded.collect::<Vec<_>>()).await?;
        }
    }
    if is_thorough { folder.remove_abandoned_drafts().await } else { Ok(()) }
}
