//! One seed's run: files arrive, and processes start, pause, wake and die, one at a time.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::log::MemoryLog;
use super::model::{File, Kind, Row, Scenario};
use super::store::Verb::*;
use super::store::{Access, Bucket, Faults, Life, Request, Trap};
use crate::checkpoint::Checkpoint;
use crate::definition::Codec;
use crate::error::{Error, ErrorKind};
use crate::pipeline::{self, Context, RepairJob};
use crate::resources::Resources;
use crate::run::{Control, Unobserved};
use crate::sink::{Answer, Message, MessageClient};
use crate::storage::{Folder, Location, Storage};
use crate::table::Table;

/// The result of a part of the simulation. The error describes what went wrong.
pub type Verdict<T = ()> = Result<T, String>;

const STEPS: usize = 10;
const MAX_PAUSED: usize = 3;
const HANG: Duration = Duration::from_secs(300);
/// The kinds of request at which a process may be stopped. Each has a limit on how many requests of that kind the
/// process makes first.
const TRAPS: [(Request, u64); 23] = [
    ((Get, "in/"), 4),
    ((List, "in/"), 1),
    ((Put, "part-"), 4),
    ((Get, "part-"), 4),
    ((Put, "joined"), 2),
    ((Put, "joined"), 1),
    ((Put, "/log"), 3),
    ((Put, "/log"), 1),
    ((Get, "/log"), 3),
    ((List, "/snapshots"), 4),
    ((Put, "/snapshots"), 1),
    ((Delete, "/log"), 2),
    ((Put, "/ledger"), 2),
    ((Put, "/state"), 2),
    ((Get, "/state"), 2),
    ((Put, "deletion_vector"), 1),
    ((Put, "/staged"), 2),
    ((Put, "_delta_log"), 5),
    ((Put, "_delta_log"), 2),
    ((Get, "_delta_log"), 30),
    ((Put, "checkpoint.parquet"), 1),
    ((Put, ".tmp"), 3),
    ((List, ""), 2),
];

/// The races that `ambush` sets up. Each names a job, the request at which it pauses, whether it pauses after that
/// request, and the job that runs meanwhile. If there is no second job, a file changes instead.
const AMBUSHES: [(Job, Request, bool, Option<Job>); 5] = [
    (Job::Run, (List, "in/"), true, None),
    (Job::Run, (Put, "/log"), true, None),
    (Job::Run, (Put, "/log"), false, Some(Job::Sweep)),
    (Job::Run, (Put, "_delta_log"), false, Some(Job::Compact)),
    (Job::Compact, (Put, "joined"), true, Some(Job::Sweep)),
];

pub struct World {
    pub dice: Rng,
    pub scenario: Scenario,
    pub bucket: Arc<Bucket>,
    log: Arc<MemoryLog>,
    /// The source files as they should load. For a file that is rewritten under `Kind::Replace`, this is its last
    /// version.
    pub files: Vec<File>,
    pub has_second_table: bool,
    /// The batch that was committed for the second table just before that table was dropped from the stream.
    pub owed_to_second_table: Option<u64>,
    pub sent: Arc<Inbox>,
    pub story: Vec<String>,
    /// How many values of `k` the table that the stream looks up has.
    pub known_keys: i64,
    paused: Vec<Process>,
    next_id: i64,
}

#[derive(Default)]
pub struct Inbox(pub Mutex<Vec<Message>>);

impl MessageClient for Inbox {
    fn send(&self, messages: &[&Message], _: &CancellationToken) -> Result<Answer, Error> {
        self.0.lock().extend(messages.iter().map(|&message| message.clone()));
        Ok(Answer::Taken)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Run,
    Replay,
    Rebuild,
    /// The upkeep of a process that has not yet noticed that it is behind.
    Compact,
    Sweep,
}

struct Process {
    access: Access,
    task: JoinHandle<Result<(), Error>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut dice = Rng::with_seed(seed);
        let (bucket, files, sent, story, paused) = Default::default();
        let scenario = Scenario::new(&mut dice);
        let has_second_table = dice.bool();
        let log = Arc::new(MemoryLog::new(scenario.partitions()));
        Self {
            log,
            dice,
            scenario,
            bucket,
            files,
            has_second_table,
            owed_to_second_table: None,
            sent,
            story,
            paused,
            known_keys: 0,
            next_id: 0,
        }
    }

    pub async fn suffer(&mut self) -> Verdict {
        self.fill_table().await;
        self.extend_known_keys().await;
        self.deliver().await;
        for _ in 0..STEPS {
            match self.dice.u8(..20) {
                19 => self.constrain_table().await?,
                17..=18 if self.scenario.looks_up => self.extend_known_keys().await,
                0..=1 | 13..=14 if self.scenario.moves_files => self.move_a_file().await?,
                0..=2 => self.change_a_file(3).await?,
                3..=5 if !self.paused.is_empty() => self.wake_one().await?,
                6 => self.land_late_writes(false).await,
                7 if self.scenario.replays => self.start_faulty(Job::Replay).await?,
                8 if self.scenario.rebuilds() => self.start_faulty(Job::Rebuild).await?,
                9 if self.scenario.kind == Kind::Append && self.has_second_table => self.drop_second_table().await?,
                10..=12 => self.ambush().await?,
                _ => {
                    for _ in 0..self.dice.u8(..=3) {
                        self.deliver().await;
                    }
                    self.start_faulty(Job::Run).await?;
                }
            }
        }
        while !self.paused.is_empty() {
            self.wake_one().await?;
        }
        self.land_late_writes(true).await;
        Ok(())
    }

    /// Drops the second table from the stream between a batch's commit and its publication.
    async fn drop_second_table(&mut self) -> Verdict {
        self.deliver_sound().await;
        self.start_trapped(Job::Run, (Put, "/log"), true, Life::Dead).await?;
        let checkpoint = self.checkpoint().await?;
        let table = self.second_table().await?;
        if let (Some(record), Some(table)) = (checkpoint.last(), table)
            && record.writes.iter().any(|write| write.table_id == table.id())
        {
            self.owed_to_second_table = Some(record.summary.batch);
        }
        self.has_second_table = false;
        self.story.push("the second table is dropped".to_owned());
        Ok(())
    }

    pub async fn second_table(&self) -> Verdict<Option<Table>> {
        let stream = self.scenario.definition(false, true).name;
        Table::open(&self.folder("even"), &stream).await.map_err(|error| error.to_string())
    }

    /// Pauses a process at a critical request, and runs the action most likely to conflict with it. Random faults alone
    /// seldom produce such a race.
    async fn ambush(&mut self) -> Verdict {
        let (job, request, is_after, rival) = self.dice.choice(AMBUSHES).unwrap();
        let paused = self.paused.len();
        self.deliver_sound().await;
        if rival == Some(Job::Compact) && self.scenario.kind == Kind::Replace {
            self.rewrite_one_of_several_loaded().await?;
        }
        self.start_trapped(job, request, is_after, Life::Paused).await?;
        match rival {
            Some(job) => self.start_watched(job, Faults::default()).await?,
            None => self.change_a_file(1).await?,
        }
        if self.paused.len() > paused { self.wake(paused).await } else { Ok(()) }
    }

    /// Loads several files and rewrites the last, so that the next batch removes a data file that a compaction would
    /// join.
    async fn rewrite_one_of_several_loaded(&mut self) -> Verdict {
        for _ in 0..4 {
            self.deliver_sound().await;
        }
        self.start_watched(Job::Run, Faults::default()).await?;
        self.change_a_file(1).await
    }

    async fn start_trapped(&mut self, job: Job, request: Request, is_after: bool, then: Life) -> Verdict {
        let traps = vec![Trap { request, nth: 0, is_after, then }];
        self.start_watched(job, Faults { traps, ..Faults::default() }).await
    }

    async fn start_watched(&mut self, job: Job, faults: Faults) -> Verdict {
        let process = self.start(job, faults).await;
        self.watch(process).await
    }

    fn row(&mut self, v: i64, is_malformed: bool) -> Row {
        self.next_id += 1;
        // With keys that drift upwards, both repeats and new ones keep coming.
        let spread =
            if matches!(self.scenario.kind, Kind::Dedup | Kind::DedupThenCheck) { self.next_id / 3 } else { 0 };
        Row { id: self.next_id, k: self.dice.i64(0..3) + spread, v, is_malformed }
    }

    /// Returns a few valid rows. They differ in length, so that a rewritten file, cut to its earlier size, ends within
    /// a row.
    pub fn sound_rows(&mut self) -> Vec<Row> {
        let values: Vec<i64> = (0..self.dice.u8(2..=4)).map(|_| 10_i64.pow(self.dice.u32(..9))).collect();
        values.into_iter().map(|v| self.row(v, false)).collect()
    }

    pub async fn deliver(&mut self) {
        let has_rejects = !matches!(self.scenario.kind, Kind::Replace | Kind::Snapshot);
        let fails = self.scenario.has_failing_files() && self.dice.u8(..8) == 0;
        let rows = match self.dice.u8(..6) {
            _ if fails => vec![self.row(-1, false), self.row(-1, false), self.row(7, false)],
            0 if has_rejects => [vec![self.row(-1, false)], self.sound_rows()].concat(),
            1 if has_rejects => [vec![self.row(0, true)], self.sound_rows()].concat(),
            _ => self.sound_rows(),
        };
        self.files.push(File { fails, ..File::new(format!("{:03}.csv", self.files.len()), rows) });
        self.put(self.files.len() - 1).await;
    }

    /// Delivers a file of valid rows, which has rows for every sink.
    pub async fn deliver_sound(&mut self) {
        let rows = self.sound_rows();
        self.files.push(File::new(format!("{:03}.csv", self.files.len()), rows));
        self.put(self.files.len() - 1).await;
    }

    pub async fn put(&mut self, file: usize) {
        let file = &self.files[file];
        self.story.push(format!("{} is {:?}", file.name, file.text()));
        if self.scenario.reads_kafka {
            return self.log.produce(&file.rows);
        }
        self.bucket.objects.put(&format!("in/{}", file.name).into(), file.text().into()).await.unwrap();
    }

    async fn change_a_file(&mut self, of_the_last: usize) -> Verdict {
        let at = self.files.len() - 1 - self.dice.usize(..self.files.len().min(of_the_last));
        let rows = self.sound_rows();
        match self.scenario.kind {
            _ if self.files[at].fails || self.files[at].is_overwritten => return Ok(()),
            // A file that is both renamed and rewritten between two runs is a new file.
            Kind::Replace if self.scenario.moves_files && !self.has_loaded(at).await? => return Ok(()),
            // The file's name is used again, once all that the file held has loaded.
            Kind::Append if self.scenario.cleans_source => {
                let name = self.files[at].name.clone();
                let checkpoint = self.checkpoint().await?;
                let due: usize = self.files.iter().filter(|file| file.name == name).map(|file| file.rows.len()).sum();
                if checkpoint.ledger().get(&name).is_none_or(|entry| entry.counts.rows_read < due as u64) {
                    return Ok(());
                }
                self.files.push(File::new(name, rows));
                self.put(self.files.len() - 1).await;
                return Ok(());
            }
            Kind::Append | Kind::Latest | Kind::History | Kind::Sums | Kind::AllSums => {
                self.files[at].rows.extend(rows)
            }
            Kind::Replace => self.files[at].rows = rows,
            _ => return Ok(()),
        }
        self.put(at).await;
        Ok(())
    }

    async fn land_late_writes(&mut self, all: bool) {
        let mut late = std::mem::take(&mut *self.bucket.late.lock());
        self.story.push(format!("of {} late writes, {} land", late.len(), if all { "all" } else { "half" }));
        // The late writes use their own random generator, since their number depends on the timing of threads.
        self.dice.fork().shuffle(&mut late);
        *self.bucket.late.lock() = late.split_off(if all { late.len() } else { late.len().div_ceil(2) });
        futures::future::join_all(late).await;
    }

    pub async fn start_faulty(&mut self, job: Job) -> Verdict {
        let mut traps = Vec::new();
        for _ in 0..self.dice.u8(..=3) {
            let (request, most) = self.dice.choice(TRAPS).unwrap();
            let pauses = self.dice.u8(..3) > 0;
            let then = if pauses && self.paused.len() < MAX_PAUSED { Life::Paused } else { Life::Dead };
            traps.push(Trap { request, nth: self.dice.u64(..most), is_after: self.dice.bool(), then });
        }
        let percent = self.dice.choice([0, 0, 5, 20]).unwrap();
        self.start_watched(job, Faults { seed: self.dice.clone().u64(..), percent, traps, cannot_delete: false }).await
    }

    async fn wake_one(&mut self) -> Verdict {
        let process = self.dice.fork().usize(..self.paused.len());
        self.wake(process).await
    }

    async fn wake(&mut self, process: usize) -> Verdict {
        let process = self.paused.remove(process);
        self.story.push("a paused process wakes".to_owned());
        self.expire_holds().await;
        process.access.life.send_replace(Life::Running);
        self.watch(process).await
    }

    /// Waits until the process pauses or ends. Faults of the store alone must never stop a stream permanently.
    async fn watch(&mut self, mut process: Process) -> Verdict {
        let mut life = process.access.life.subscribe();
        let paused = async { drop(life.wait_for(|life| *life == Life::Paused).await) };
        let ended = tokio::select! {
            ended = &mut process.task => ended.map_err(|panic| panic.to_string())?,
            () = paused => {
                self.story.push("it pauses".to_owned());
                self.paused.push(process);
                return Ok(());
            }
            () = tokio::time::sleep(HANG) => return Err("a process hangs".to_owned()),
        };
        process.access.life.send_replace(Life::Dead);
        self.story.push(format!("it ends: {ended:?}"));
        match ended {
            Err(error) if error.message.contains("is being written") || error.message.contains(" no records") => Ok(()),
            // A process that slept through a rebuild without the second table must not go on writing to that table.
            Err(error) if !self.has_second_table && error.message.contains("rebuilt under another definition") => {
                Ok(())
            }
            Err(error) if error.kind != ErrorKind::Transient => Err(format!("a process stopped for good: {error}")),
            _ => Ok(()),
        }
    }

    pub async fn run(&mut self, job: Job, faults: Faults) -> Result<(), Error> {
        self.start(job, faults).await.task.await?
    }

    async fn start(&mut self, job: Job, faults: Faults) -> Process {
        self.story.push(format!("{job:?} starts, with {faults:?}"));
        self.expire_holds().await;
        let definition = self.scenario.definition(job == Job::Replay, self.has_second_table);
        let access = Access::new(&self.bucket, faults);
        let context = Context {
            storage: Arc::new(Storage::with_bucket("sim", Arc::new(access.clone()))),
            resources: Resources::new(1, 64 << 20),
            allowlist: None,
            cluster: Some(Arc::clone(&self.log) as _),
            custom_sinks: [("sent".to_owned(), Arc::clone(&self.sent) as Arc<dyn MessageClient>)].into(),
        };
        let vacuums = self.scenario.forgets_at_once;
        let task = tokio::spawn(async move {
            let control = Control::default();
            match job {
                Job::Run => pipeline::run(&definition, &context, &control, &Unobserved).await,
                Job::Replay => RepairJob::Replay(None)
                    .run(&definition, &context, &control, &crate::run::Unobserved)
                    .await
                    .map(drop),
                Job::Compact | Job::Sweep => {
                    let folder = context.storage.folder(Location::parse("s3://sim/out")?, None)?;
                    let Some(mut table) = Table::open(&folder, &definition.name).await? else { return Ok(()) };
                    let tended = match job {
                        Job::Sweep => table.sweep(vacuums).await,
                        _ => table
                            .compact(Codec::Snappy, &mut None, &mut Duration::default(), &control.stop)
                            .await
                            .map(drop),
                    };
                    // Upkeep is allowed to fail, so its errors count as transient.
                    tended.map_err(Error::transient)
                }
                Job::Rebuild => {
                    RepairJob::Rebuild.run(&definition, &context, &control, &crate::run::Unobserved).await.map(drop)
                }
            }
        });
        Process { access, task }
    }

    /// Deletes the requests that the stream wait, because any length of time may pass between two steps.
    async fn expire_holds(&self) {
        for path in self.paths("progress/snapshots").await.iter().filter(|path| path.as_ref().contains("hold")) {
            self.bucket.objects.delete(path).await.unwrap();
        }
    }

    pub async fn paths(&self, prefix: &str) -> Vec<Path> {
        self.bucket.objects.list(Some(&prefix.into())).map_ok(|object| object.location).try_collect().await.unwrap()
    }

    pub fn storage(&self) -> Storage {
        Storage::with_bucket("sim", Arc::clone(&self.bucket.objects) as Arc<dyn ObjectStore>)
    }

    pub fn folder(&self, name: &str) -> Folder {
        self.storage().folder(Location::parse(&format!("s3://sim/{name}")).unwrap(), None).unwrap()
    }

    pub async fn checkpoint(&self) -> Verdict<Checkpoint> {
        Checkpoint::open(self.folder("progress")).await.map_err(|error| error.to_string())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.paused.iter().for_each(|process| process.access.life.send_modify(|life| *life = Life::Dead));
    }
}

#[test]
fn a_replay_that_commits_and_is_overtaken_has_succeeded() {
    let sends_replays =
        |world: &World| world.scenario.replays && world.scenario.has_other_sinks && !world.scenario.looks_up;
    let mut world = (0..).map(World::new).find(sends_replays).unwrap();
    let story = async move {
        let rows = [vec![world.row(-1, false)], world.sound_rows()].concat();
        world.files.push(File::new("000.csv".to_owned(), rows));
        world.put(0).await;
        world.run(Job::Run, Faults::default()).await.unwrap();
        world.start_trapped(Job::Replay, (Put, "_delta_log"), true, Life::Paused).await?;
        world.deliver_sound().await;
        world.run(Job::Run, Faults::default()).await.unwrap();
        world.wake(0).await?;
        world.judge().await
    };
    let runtime = crate::resources::runtime().unwrap();
    assert_eq!(runtime.block_on(runtime.spawn(story)).unwrap(), Ok(()));
}
