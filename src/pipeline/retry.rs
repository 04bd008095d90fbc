//! Opens a stream and runs it, again and again if another writer overtakes it or an error may pass.

use std::time::Duration;

use super::{BatchResult, Context, Stream};
use crate::definition::Definition;
use crate::error::{Error, ErrorKind, Result};
use crate::lookup::Lookups;
use crate::run::{Control, Observer, RunContext};
use crate::safeguard::scaled;
use crate::source::Health;

const FIRST_BACKOFF: Duration = Duration::from_millis(scaled(250, 1));
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const TRIES_OF_A_RUN_THAT_ENDS: u32 = 5;

/// Runs a stream until its trigger ends it, it is stopped, or it meets an error that trying again cannot mend.
pub async fn run(definition: &Definition, context: &Context, control: &Control, observer: &dyn Observer) -> Result<()> {
    let run = RunContext { control, observer, ends: definition.trigger.ends() };
    control.registrations.reset(definition);
    let mut first_batch = None;
    let mut has_source_answered = false;
    let mut failures = 0;
    loop {
        let health = Health::default();
        let result = open_and_run(definition, context, run, &health, &mut first_batch).await;
        has_source_answered |= health.has_source_answered();
        match result {
            Ok(BatchResult::Done) => return Ok(()),
            Ok(BatchResult::Reopen) => failures = 0,
            Err(error) if error.kind == ErrorKind::Abandoned => return Ok(()),
            Err(error) => {
                failures = if health.has_worked() { 0 } else { failures + 1 };
                let is_likely_a_typo = !has_source_answered && !definition.source.may_start_late();
                let is_out_of_tries = run.ends && failures >= TRIES_OF_A_RUN_THAT_ENDS;
                let gives_up = !control.is_patient && (is_likely_a_typo || is_out_of_tries);
                if gives_up || !(error.kind.is_retried(has_source_answered) || Lookups::is_awaited(&error)) {
                    return Err(error);
                }
                run.retrying(&error);
            }
        }
        let backoff = FIRST_BACKOFF.saturating_mul(1 << failures.min(10)).min(MAX_BACKOFF);
        if !run.pause(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await {
            return Ok(());
        }
    }
}

/// `first_batch` is the batch that was next when this process first opened the stream.
async fn open_and_run(
    definition: &Definition,
    context: &Context,
    run: RunContext<'_>,
    health: &Health,
    first_batch: &mut Option<u64>,
) -> Result<BatchResult> {
    let Some(opened) = run.control.stop.run_until_cancelled(Stream::open(definition, context)).await else {
        return Ok(BatchResult::Done);
    };
    let mut stream = opened?;
    if first_batch.is_none() {
        stream.require_own_entries().await?;
    }
    let checkpoint = &mut stream.loader.checkpoint;
    let first_batch = *first_batch.get_or_insert(checkpoint.next_batch());
    if checkpoint.is_held {
        tracing::info!("waiting for a replay or a rebuild");
        while checkpoint.is_held && run.pause(FIRST_BACKOFF).await {
            checkpoint.list_snapshots().await?;
        }
        return Ok(BatchResult::Reopen);
    }
    if let Some(last) = checkpoint.last()
        && last.starts_over
        && last.summary.batch >= first_batch
        && !definition.is_stored_as(&last.definition)
    {
        return Err(Error::conflict(
            "the stream was rebuilt under another definition meanwhile; start it again with that one",
        ));
    }
    let result = stream.run(run, health).await;
    let result = stream.loader.unless_overtaken(result).await;
    stream.loader.upkeep.end(matches!(result, Ok(BatchResult::Done)) && !run.is_stopped(), &run.control.stop).await;
    result
}
