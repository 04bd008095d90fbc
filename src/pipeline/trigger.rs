//! When batches run, and what happens after a fault.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::backlog::Backlog;
use super::{Context, Control, Observer, Outcome, Stream};
use crate::definition::{Definition, Trigger};
use crate::error::{ErrorKind, Result};
use crate::record::FileVersion;

/// How soon a file that is still being written is looked at again.
const RECHECK: Duration = Duration::from_millis(250);
/// A run that ends by itself waits no longer than this for such files.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// The least time between listings, so that a busy writer's events cannot keep a core busy.
const DEBOUNCE: Duration = Duration::from_millis(20);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const TRIES_OF_A_RUN_THAT_ENDS: u32 = 5;

/// Runs a stream until its trigger ends it, it is stopped, or it meets a fault that trying again cannot mend.
pub async fn run(definition: &Definition, context: &Context, control: &Control, observer: &dyn Observer) -> Result<()> {
    let (mut has_run, mut faults) = (false, 0);
    loop {
        let mut runner = Runner { control, observer, has_listed: false, has_loaded: false };
        let error = match runner.run(definition, context).await {
            Ok(Outcome::Lost) => None,
            Ok(_) => return Ok(()),
            Err(error) if error.kind == ErrorKind::Abandoned => return Ok(()),
            Err(error) => Some(error),
        };
        has_run |= runner.has_listed;
        faults = if runner.has_loaded || error.is_none() { 0 } else { faults + 1 };
        if let Some(error) = error {
            let gives_up =
                !control.is_patient && (!has_run || (definition.trigger.ends() && faults >= TRIES_OF_A_RUN_THAT_ENDS));
            if gives_up || !error.kind.is_retried(has_run) {
                return Err(error);
            }
            tracing::warn!("{error}; trying again");
            observer.retrying(&error);
        }
        let backoff = FIRST_BACKOFF.saturating_mul(1 << faults.min(10)).min(MAX_BACKOFF);
        if !runner.pause(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await {
            return Ok(());
        }
    }
}

struct Runner<'a> {
    control: &'a Control,
    observer: &'a dyn Observer,
    has_listed: bool,
    /// It has committed a batch, or found nothing to do: whatever went wrong before is over.
    has_loaded: bool,
}

impl Runner<'_> {
    async fn run(&mut self, definition: &Definition, context: &Context) -> Result<Outcome> {
        let Some(opened) = self.control.stop.run_until_cancelled(Stream::open(definition, context)).await else {
            return Ok(Outcome::Idle);
        };
        let mut stream = opened?;
        let ended = async {
            stream.recover(self.observer).await?;
            if definition.trigger.ends() { self.drain(&mut stream).await } else { self.follow(&mut stream).await }
        };
        match ended.await {
            // A writer that has overtaken us may have removed what we were reading.
            Err(error)
                if error.kind != ErrorKind::Abandoned && stream.checkpoint.is_outdated().await.unwrap_or(false) =>
            {
                Ok(Outcome::Lost)
            }
            ended => ended,
        }
    }

    async fn list(&mut self, stream: &Stream) -> Result<Backlog> {
        let backlog =
            self.control.stop.run_until_cancelled(stream.backlog(self.control)).await.transpose()?.unwrap_or_default();
        self.has_loaded |= backlog.is_empty();
        if !std::mem::replace(&mut self.has_listed, true) {
            self.observer.running();
        }
        self.show(&backlog, &[]);
        Ok(backlog)
    }

    fn show(&self, backlog: &Backlog, deferred: &[FileVersion]) {
        self.observer
            .backlog(backlog.len() + deferred.len(), backlog.iter().chain(deferred).map(|file| file.size).sum());
    }

    async fn load(
        &mut self,
        stream: &mut Stream,
        backlog: &mut Backlog,
        deferred: &mut Vec<FileVersion>,
    ) -> Result<Outcome> {
        let outcome = stream.load(backlog, deferred, self.control, self.observer).await?;
        self.has_loaded |= outcome == Outcome::Committed;
        self.show(backlog, deferred);
        Ok(outcome)
    }

    /// Loads what is there now.
    async fn drain(&mut self, stream: &mut Stream) -> Result<Outcome> {
        let (mut backlog, mut first_wait) = (self.list(stream).await?, None);
        loop {
            let mut deferred = Vec::new();
            while !backlog.is_empty() && !self.control.stop.is_cancelled() {
                if self.load(stream, &mut backlog, &mut deferred).await? == Outcome::Lost {
                    return Ok(Outcome::Lost);
                }
            }
            let may_wait = deferred.is_empty()
                || first_wait.get_or_insert_with(Instant::now).elapsed() < MAX_WAIT.max(2 * stream.source.settle());
            let mut awaited = HashSet::new();
            for file in deferred {
                if may_wait && stream.source.watched_for(&file) < stream.source.settle() + 4 * RECHECK {
                    awaited.insert(file.path);
                } else {
                    stream
                        .source
                        .warn_once(format!("{} is still being written, and is left for the next run", file.path));
                }
            }
            if awaited.is_empty() || !self.pause(RECHECK).await {
                return Ok(Outcome::Idle);
            }
            backlog = self.list(stream).await?;
            backlog.retain(|file| awaited.contains(&file.path));
        }
    }

    /// Loads files as they come.
    async fn follow(&mut self, stream: &mut Stream) -> Result<Outcome> {
        let (trigger, poll_interval) = (stream.definition.trigger, stream.source.poll_interval());
        let is_on_the_clock = matches!(trigger, Trigger::Interval(_));
        let _watcher = (!is_on_the_clock).then(|| stream.source.watch(Arc::clone(&self.control.wake)));
        while !self.control.stop.is_cancelled() {
            let listed_at = Instant::now();
            let (mut backlog, mut deferred, mut pause) = (self.list(stream).await?, Vec::new(), None);
            let listing_took = listed_at.elapsed();
            while pause.is_none() && !backlog.is_empty() && !self.control.stop.is_cancelled() {
                let started = Instant::now();
                let is_stale =
                    stream.source.options.latest_first || listed_at.elapsed() > poll_interval.max(10 * listing_took);
                pause = match (self.load(stream, &mut backlog, &mut deferred).await?, trigger) {
                    (Outcome::Lost, _) => return Ok(Outcome::Lost),
                    (Outcome::Idle, _) => None,
                    (Outcome::Committed, Trigger::Interval(interval)) => Some(until_next_tick(interval.0)),
                    (Outcome::Committed, Trigger::Continuous(interval)) => {
                        Some(interval.0.saturating_sub(started.elapsed()))
                    }
                    (Outcome::Committed, _) => is_stale.then_some(Duration::ZERO),
                };
            }
            match (pause, trigger) {
                (Some(pause), _) => drop(self.pause(pause).await),
                (None, Trigger::Interval(interval)) => drop(self.pause(until_next_tick(interval.0)).await),
                (None, _) => {
                    let patience = if deferred.is_empty() { poll_interval } else { poll_interval.min(RECHECK) };
                    self.control
                        .stop
                        .run_until_cancelled(tokio::time::timeout(patience, self.control.wake.notified()))
                        .await;
                    self.pause(DEBOUNCE.max(3 * listing_took).saturating_sub(listed_at.elapsed())).await;
                }
            }
        }
        Ok(Outcome::Idle)
    }

    /// Returns false if the stream was stopped.
    async fn pause(&self, duration: Duration) -> bool {
        self.control.stop.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
    }
}

fn until_next_tick(interval: Duration) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    interval - Duration::from_nanos_u128(now.as_nanos() % interval.as_nanos())
}
