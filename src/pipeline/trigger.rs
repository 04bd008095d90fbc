//! When batches run, and what happens after a fault.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::control::RunContext;
use super::{Context, Control, Observer, Outcome, Stream};
use crate::definition::Definition;
use crate::error::Error;
use crate::error::{ErrorKind, Result};
use crate::safeguard::scaled;
use crate::source::Source;

const FIRST_BACKOFF: Duration = Duration::from_millis(scaled(250, 1));
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const TRIES_OF_A_RUN_THAT_ENDS: u32 = 5;

/// Runs a stream until its trigger ends it, it is stopped, or it meets a fault that trying again cannot mend.
pub async fn run(definition: &Definition, context: &Context, control: &Control, observer: &dyn Observer) -> Result<()> {
    let owner = RunContext { control, observer, ends: definition.trigger.ends() };
    let mut has_run = false;
    let mut faults = 0;
    // A store that is out of reach at the start is likely a typo. A broker often starts beside its clients.
    let awaits_its_source = definition.kafka().is_some();
    let mut first_batch = None;
    loop {
        let mut runner = Runner { owner, has_listed: false, has_loaded: false };
        let error = match runner.run(definition, context, &mut first_batch).await {
            Ok(Outcome::Lost) => None,
            Ok(_) => return Ok(()),
            Err(error) if error.kind == ErrorKind::Abandoned => return Ok(()),
            Err(error) => Some(error),
        };
        has_run |= runner.has_listed;
        faults = if runner.has_loaded || error.is_none() { 0 } else { faults + 1 };
        if let Some(error) = error {
            let gives_up = !control.is_patient
                && (!(has_run || awaits_its_source) || (owner.ends && faults >= TRIES_OF_A_RUN_THAT_ENDS));
            if gives_up || !error.kind.is_retried(has_run) {
                return Err(error);
            }
            owner.retrying(&error);
        }
        let backoff = FIRST_BACKOFF.saturating_mul(1 << faults.min(10)).min(MAX_BACKOFF);
        if !runner.pause(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await {
            return Ok(());
        }
    }
}

pub struct Runner<'a> {
    pub owner: RunContext<'a>,
    has_listed: bool,
    /// It has committed a batch, or found nothing to do: whatever went wrong before is over.
    pub has_loaded: bool,
}

impl Runner<'_> {
    /// `first_batch` is the one that was next when this process first opened the stream.
    async fn run(
        &mut self,
        definition: &Definition,
        context: &Context,
        first_batch: &mut Option<u64>,
    ) -> Result<Outcome> {
        let Some(opened) = self.owner.control.stop.run_until_cancelled(Stream::open(definition, context)).await else {
            return Ok(Outcome::Idle);
        };
        let mut stream = opened?;
        let first_batch = *first_batch.get_or_insert(stream.first_batch);
        if stream.checkpoint.is_held {
            tracing::info!("waiting for a replay or a rebuild");
            while stream.checkpoint.is_held && self.pause(FIRST_BACKOFF).await {
                stream.checkpoint.list_snapshots().await?;
            }
            return Ok(Outcome::Lost);
        }
        if stream
            .checkpoint
            .last()
            .is_some_and(|last| last.starts_over && last.summary.batch >= first_batch && !last.is_by(definition))
        {
            return Err(Error::conflict(
                "the stream was rebuilt under another definition meanwhile; start it again with that one",
            ));
        }
        let ended = async {
            match (stream.recover(self.owner).await?, stream.source.clone()) {
                (Outcome::Lost, _) => Ok(Outcome::Lost),
                (_, Source::Files(source)) if self.owner.ends => self.drain(&mut stream, &source).await,
                (_, Source::Files(source)) => self.follow(&mut stream, &source).await,
                (_, Source::Kafka(topics)) => self.consume(&mut stream, &topics).await,
            }
        };
        let ended = ended.await;
        let ended = stream.unless_overtaken(ended).await;
        let stop = &self.owner.control.stop;
        stream.upkeep.end(matches!(ended, Ok(Outcome::Idle)) && !stop.is_cancelled(), stop).await.and(ended)
    }

    /// The source has answered.
    pub fn note_listed(&mut self, is_all_loaded: bool) {
        self.has_loaded |= is_all_loaded;
        if !std::mem::replace(&mut self.has_listed, true) {
            self.owner.observer.running();
        }
    }

    /// Returns false if the stream was stopped.
    pub async fn pause(&self, duration: Duration) -> bool {
        self.owner.control.stop.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
    }
}

pub fn until_next_tick(interval: Duration) -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    interval - Duration::from_nanos_u128(now.as_nanos() % interval.as_nanos())
}
