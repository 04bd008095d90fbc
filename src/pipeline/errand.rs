//! One batch out of turn. It is an ordinary one in the same log, so it is exactly-once and the stream may be running.

use super::control::{RunContext, Unobserved};
use super::{Context, Control, Outcome, Stream};
use crate::checkpoint::Hold;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::record::Totals;

const TRIES: usize = 20;

#[derive(Clone, Copy)]
pub enum RepairJob<'a> {
    /// With a condition on the quarantine's rows.
    Replay(Option<&'a str>),
    Rebuild,
    /// With the path of Spark's checkpoint.
    Adopt(&'a str),
}

impl RepairJob<'_> {
    pub async fn run(self, definition: &Definition, context: &Context, control: &Control) -> Result<Totals> {
        let owner = RunContext { control, observer: &Unobserved, ends: true };
        let mut hold = None;
        let tries = async {
            for _ in 0..TRIES {
                let mut stream = self.open(definition, context).await?;
                let done = self.attempt(&mut stream, owner).await;
                let has_committed = stream.own_totals.is_some();
                // Whoever overtakes a batch that is committed has published it.
                let done = stream.unless_overtaken(done).await;
                stream.upkeep.end(has_committed && done.is_ok(), &control.stop).await?;
                if done? != Outcome::Lost || has_committed {
                    return Ok(stream.own_totals.unwrap_or_default());
                }
                if hold.is_none() {
                    hold = Some(Hold::place(&stream.places.checkpoint).await?);
                }
            }
            Err(Error::transient("other processes keep committing first; stop the stream, and try again"))
        };
        let totals = tries.await;
        if let Some(hold) = hold {
            hold.lift().await;
        }
        totals
    }

    async fn open(self, definition: &Definition, context: &Context) -> Result<Stream> {
        let mut stream = Stream::open_unplanned(definition, context).await?;
        // A rebuild is not bound by what is stored.
        if !matches!(self, Self::Rebuild) {
            stream.plan_known_columns()?;
        }
        Ok(stream)
    }

    async fn attempt(self, stream: &mut Stream, owner: RunContext<'_>) -> Result<Outcome> {
        if stream.recover(owner).await? == Outcome::Lost {
            return Ok(Outcome::Lost);
        }
        match self {
            Self::Replay(condition) => stream.replay(condition, owner).await,
            Self::Rebuild => stream.rebuild(owner).await,
            Self::Adopt(path) => stream.adopt(path, owner).await,
        }
    }
}
