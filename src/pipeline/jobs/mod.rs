//! Batches that run once, on request. Each is an ordinary batch in the stream's log, so it happens exactly once, and the
//! stream may be running meanwhile.

mod adopt;
mod dry_run;
mod rebuild;
mod replay;
mod unload;
pub(super) mod widen;

use serde::Serialize;

pub use self::unload::Unloaded;

use super::{BatchResult, Context, Stream};
use crate::checkpoint::Hold;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::record::Totals;
use crate::run::{Control, Observer, RunContext};

const TRIES: usize = 20;

#[derive(Clone, Copy)]
pub enum RepairJob<'a> {
    /// Runs the quarantined records that meet a condition, or else all of them, through today's definition.
    Replay(Option<&'a str>),
    Rebuild,
    /// A rebuild that nobody has asked for by name, and that therefore must not lose a row.
    Reload,
    /// Takes the files with these paths out again.
    Unload(&'a [String]),
    /// Takes over from the Spark job whose checkpoint is at this path.
    Adopt(&'a str),
}

/// What a job has done.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Repair {
    Loaded(Totals),
    Unloaded(Unloaded),
}

impl RepairJob<'_> {
    pub async fn run(
        self,
        definition: &Definition,
        context: &Context,
        control: &Control,
        observer: &dyn Observer,
    ) -> Result<Repair> {
        let run = RunContext { control, observer, ends: true };
        let mut hold = None;
        let totals = self.run_until_committed(definition, context, run, &mut hold).await;
        if let Some(hold) = hold {
            hold.lift().await;
        }
        totals
    }

    /// Once the job has lost a race, it places a hold, which asks a running stream to wait for it.
    async fn run_until_committed(
        self,
        definition: &Definition,
        context: &Context,
        run: RunContext<'_>,
        hold: &mut Option<Hold>,
    ) -> Result<Repair> {
        let mut unloaded = Unloaded::default();
        for _ in 0..TRIES {
            let opening = run.control.abandon.run_until_cancelled(Stream::open_unplanned(definition, context));
            let mut stream = opening.await.ok_or_else(Error::abandoned)??;
            // A rebuild is not bound by the stored plan.
            if !matches!(self, Self::Rebuild | Self::Reload) {
                stream.loader.plan_known_columns()?;
            }
            let result = self.attempt(&mut stream, &mut unloaded, run).await;
            let loader = &mut stream.loader;
            let result = loader.unless_overtaken(result).await;
            // Whoever overtakes a batch that is committed has published it, so the job is done then too.
            let has_committed = loader.own_totals.is_some();
            loader.upkeep.end(has_committed && result.is_ok(), &run.control.stop).await;
            if result? == BatchResult::Done || has_committed {
                return Ok(match self {
                    Self::Unload(_) => Repair::Unloaded(unloaded),
                    _ => Repair::Loaded(loader.own_totals.take().unwrap_or_default()),
                });
            }
            if hold.is_none() {
                *hold = Some(Hold::place(&loader.paths.checkpoint).await?);
            }
        }
        Err(Error::transient("other processes keep committing first; stop the stream, and try again"))
    }

    async fn attempt(self, stream: &mut Stream, unloaded: &mut Unloaded, run: RunContext<'_>) -> Result<BatchResult> {
        if stream.loader.recover(run).await? == BatchResult::Reopen {
            return Ok(BatchResult::Reopen);
        }
        if let Self::Replay(_) | Self::Unload(_) = self {
            let widened = widen::run(&mut stream.loader, run).await;
            // The job is done only once its own batch is committed.
            stream.loader.own_totals = None;
            if widened? == BatchResult::Reopen {
                return Ok(BatchResult::Reopen);
            }
        }
        match self {
            Self::Replay(condition) => replay::run(&mut stream.loader, condition, run).await,
            Self::Rebuild => rebuild::run(stream, false, run).await,
            Self::Reload => rebuild::run(stream, true, run).await,
            Self::Unload(paths) => unload::run(stream, paths, unloaded, run).await,
            Self::Adopt(path) => {
                let storage = std::sync::Arc::clone(&stream.loader.context.storage);
                adopt::run(stream, path, &storage, run).await
            }
        }
    }
}
