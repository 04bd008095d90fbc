//! When a stream from Kafka runs its batches, and which offsets each takes.

use std::time::{Duration, Instant};

use tokio::task::block_in_place;

use super::commit::Intake;
use super::control::RunContext;
use super::feed::Feed;
use super::process::{Job, Processed};
use super::trigger::{Runner, until_next_tick};
use super::{Outcome, Stream, plan};
use crate::definition::Trigger;
use crate::error::Result;
use crate::record::Offsets;
use crate::source::kafka::{Partition, Range, Topics, Until, share_out, to_offsets};

/// How often a waiting stream asks for new partitions and for its lag, and so learns of a broker that is down.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const DEFAULT_OFFSETS_PER_BATCH: u64 = 10_000_000;

impl Runner<'_> {
    pub(super) async fn consume(&mut self, stream: &mut Stream, topics: &Topics) -> Result<Outcome> {
        let trigger = stream.definition.trigger;
        let stop = &self.owner.control.stop;
        let limit = topics.options.max_offsets_per_trigger.unwrap_or(DEFAULT_OFFSETS_PER_BATCH);
        let mut first_ends = None::<Offsets>;
        let mut due = Instant::now();
        while !stop.is_cancelled() {
            let mut waiting = block_in_place(|| topics.partitions())?;
            self.note_listed(false);
            if stream.must_store_start(topics, &mut waiting)? {
                let starts = to_offsets(&waiting, |partition| partition.start);
                let intake = Intake { offsets: starts.clone(), starts, ..Intake::default() };
                if stream.conclude(intake, &mut Processed::default(), stream.moment(), false, self.owner).await?
                    == Outcome::Lost
                {
                    return Ok(Outcome::Lost);
                }
            }
            let lag: u64 = waiting.iter().map(Partition::count).sum();
            self.owner.observer.lag(lag);
            self.has_loaded |= lag == 0;

            let until = match trigger {
                Trigger::Once | Trigger::AvailableNow => {
                    let ends = first_ends.get_or_insert_with(|| to_offsets(&waiting, |partition| partition.end));
                    for partition in &mut waiting {
                        let first_end = ends.get(&partition.topic).and_then(|ends| ends.get(&partition.id));
                        partition.end = first_end.copied().unwrap_or(0).clamp(partition.start, partition.end);
                    }
                    if waiting.iter().all(|partition| partition.count() == 0) {
                        break;
                    }
                    Until::Exactly
                }
                Trigger::Interval(interval) if lag == 0 || Instant::now() < due => {
                    due = if Instant::now() < due { due } else { Instant::now() + until_next_tick(interval.0) };
                    self.pause(LOOK_INTERVAL.min(due.saturating_duration_since(Instant::now()))).await;
                    continue;
                }
                _ if lag > limit => Until::Exactly,
                _ if lag == 0 && !block_in_place(|| topics.await_news(&waiting, LOOK_INTERVAL, stop))? => continue,
                // Rows would wait for the interval while their types are inferred.
                Trigger::Continuous(interval) if stream.is_planned() => Until::Elapsed(interval.0, limit),
                _ if topics.options.max_offsets_per_trigger.is_some() && lag > 0 => Until::Exactly,
                _ => Until::CaughtUp,
            };
            if trigger != Trigger::Once {
                share_out(&mut waiting, limit);
            }
            let range = Range::new(topics, waiting, until, stop);
            if stream.load_messages(&range, self.owner).await? == Outcome::Lost {
                return Ok(Outcome::Lost);
            }
            self.has_loaded = true;
            if let Trigger::Interval(interval) = trigger {
                due = Instant::now() + until_next_tick(interval.0);
            }
        }
        Ok(Outcome::Idle)
    }
}

impl Stream {
    /// Moves the partitions' starts past what is loaded.
    fn must_store_start(&self, topics: &Topics, partitions: &mut [Partition]) -> Result<bool> {
        let Some(position) = self.checkpoint.progress() else {
            // The ids of rows that go out ahead of their commit hold the checkpoint's own.
            return Ok(topics.skip_loaded(partitions, &Default::default())? || plan::is_live(&self.definition));
        };
        Ok(topics.skip_loaded(partitions, position)? || position.source != topics.name())
    }

    async fn load_messages(&mut self, range: &Range<'_>, owner: RunContext<'_>) -> Result<Outcome> {
        let moment = self.moment();
        let job = Job { feed: Feed::Kafka(range), settled: Default::default(), moment, sample: None, owner };
        let mut processed = block_in_place(|| self.process(job))?;
        let intake = Intake::of_messages(range).filter(|_| !block_in_place(|| range.topics.was_remade_meanwhile()));
        let Some(intake) = intake else { return Ok(Outcome::Idle) };
        self.conclude(intake, &mut processed, moment, false, owner).await
    }
}

impl Intake<'_> {
    /// Gives `None` if the range turned out to be empty.
    pub(super) fn of_messages(range: &Range) -> Option<Self> {
        let reached = range.reached.get()?;
        reached.partitions.iter().any(|partition| partition.count() > 0).then(|| Self {
            starts: to_offsets(&reached.partitions, |partition| partition.start),
            offsets: to_offsets(&reached.partitions, |partition| partition.end),
            bytes: reached.bytes,
            oldest_message: reached.oldest_timestamp,
            ..Self::default()
        })
    }
}
