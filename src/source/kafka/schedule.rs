//! When a stream from Kafka runs its batches, and which offsets each takes.

use std::time::{Duration, Instant};

use tokio::task::block_in_place;

use super::offsets::{Resumption, share_out, to_offsets};
use super::{Address, Cluster, Partition, Until};
use crate::definition::{KafkaSource, Trigger};
use crate::error::Result;
use crate::record::{Offsets, StreamProgress};
use crate::run::until_next_tick;
use crate::source::SourceContext;

/// A waiting stream asks this often for new partitions and for its lag, and so also learns of a broker that is down.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const DEFAULT_OFFSETS_PER_BATCH: u64 = 10_000_000;

pub enum Due {
    /// These starting offsets have to be stored before anything is read.
    Start(Offsets),
    Messages {
        partitions: Vec<Partition>,
        until: Until,
        is_last: bool,
    },
}

pub struct Schedule {
    trigger: Trigger,
    is_live: bool,
    /// A run that ends by itself reads only up to the ends that it saw first.
    first_ends: Option<Offsets>,
    /// An interval trigger runs no batch before this time. It is `None` right after a batch.
    next_tick: Option<Instant>,
    has_warned_of_no_topic: bool,
}

impl Schedule {
    pub fn new(trigger: Trigger, is_live: bool) -> Self {
        Self { trigger, is_live, first_ends: None, next_tick: Some(Instant::now()), has_warned_of_no_topic: false }
    }

    /// Waits until a batch is due. Gives `None` when the run is over or has been stopped.
    pub async fn wait(
        &mut self,
        options: &KafkaSource,
        cluster: &dyn Cluster,
        context: SourceContext<'_>,
    ) -> Result<Option<Due>> {
        let run = context.run;
        let limit = options.max_offsets_per_trigger.unwrap_or(DEFAULT_OFFSETS_PER_BATCH);
        while !run.is_stopped() {
            let mut waiting = block_in_place(|| cluster.partitions())?;
            context.note_answer(false);
            if self.must_store_start(options, cluster, &mut waiting, context.checkpoint.progress())? {
                return Ok(Some(Due::Start(to_offsets(&waiting, |partition| partition.start))));
            }
            if let Some(stored) = context.checkpoint.progress() {
                cluster.report(&stored.offsets);
            }
            if waiting.is_empty() && !std::mem::replace(&mut self.has_warned_of_no_topic, true) {
                tracing::warn!("no topic matches `topic_pattern` yet");
                run.observer.matched_nothing();
            }
            let lag: u64 = waiting.iter().map(Partition::count).sum();
            run.observer.lag(lag);
            context.note_answer(lag == 0);

            let trigger = self.trigger;
            let until = match trigger {
                Trigger::Once | Trigger::AvailableNow if !self.cut_to_first_ends(&mut waiting) => break,
                Trigger::Once | Trigger::AvailableNow => Until::Exactly,
                Trigger::Interval(interval) if let Some(wait) = self.time_to_tick(interval.0, lag) => {
                    run.pause(wait.min(LOOK_INTERVAL)).await;
                    continue;
                }
                _ if lag > limit => Until::Exactly,
                _ if lag == 0
                    && !block_in_place(|| cluster.await_news(&waiting, LOOK_INTERVAL, &run.control.stop))? =>
                {
                    continue;
                }
                // While types are still to be inferred, rows would wait for the whole interval.
                Trigger::Continuous(interval) if context.has_columns => Until::Elapsed(interval.0, limit),
                _ if options.max_offsets_per_trigger.is_some() && lag > 0 => Until::Exactly,
                _ => Until::CaughtUp,
            };
            let is_last = trigger == Trigger::Once
                || (trigger.ends() && waiting.iter().map(Partition::count).sum::<u64>() <= limit);
            if self.trigger != Trigger::Once {
                share_out(&mut waiting, limit);
            }
            self.next_tick = None;
            return Ok(Some(Due::Messages { partitions: waiting, until, is_last }));
        }
        Ok(None)
    }

    /// Moves the partitions' starts past what is loaded, and says whether they need a record before any is read.
    fn must_store_start(
        &self,
        options: &KafkaSource,
        cluster: &dyn Cluster,
        partitions: &mut [Partition],
        stored: Option<&StreamProgress>,
    ) -> Result<bool> {
        let nothing = StreamProgress::default();
        let progress = stored.unwrap_or(&nothing);
        let rests_on_brokers =
            Resumption::new(options, cluster, partitions, progress)?.skip_loaded(partitions, progress)?;
        Ok(rests_on_brokers
            || match stored {
                // The ids of rows that go out ahead of their commit hold the checkpoint's id, so that must be stored
                // first. And only a record tells the topics that a pattern found at the start from later ones.
                None => self.is_live || options.topic_pattern.is_some(),
                Some(stored) => stored.source != Address::of(options).to_string(),
            })
    }

    /// Returns false if nothing is left before the ends that the run saw first.
    fn cut_to_first_ends(&mut self, partitions: &mut [Partition]) -> bool {
        let ends = self.first_ends.get_or_insert_with(|| to_offsets(partitions, |partition| partition.end));
        for partition in partitions.iter_mut() {
            partition.end = partition.offset_in(ends).unwrap_or(0).clamp(partition.start, partition.end);
        }
        partitions.iter().any(|partition| partition.count() > 0)
    }

    /// Gives `None` if a batch is due now. A tick that finds nothing to read is passed over.
    fn time_to_tick(&mut self, interval: Duration, lag: u64) -> Option<Duration> {
        let now = Instant::now();
        let tick = match self.next_tick {
            Some(tick) if now < tick => tick,
            Some(_) if lag > 0 => return None,
            _ => now + until_next_tick(interval),
        };
        self.next_tick = Some(tick);
        Some(tick - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_ends_leaves_what_came_after_its_start() {
        let partition = |id, start, end| Partition { topic: "t".to_owned(), id, start, end };
        let mut schedule = Schedule::new(Trigger::AvailableNow, false);
        assert!(schedule.cut_to_first_ends(&mut [partition(0, 0, 5)]));

        let mut later = [partition(0, 3, 9), partition(1, 0, 4)];
        assert!(schedule.cut_to_first_ends(&mut later));
        assert_eq!(later, [partition(0, 3, 5), partition(1, 0, 0)]);
        assert!(!schedule.cut_to_first_ends(&mut [partition(0, 5, 9)]));
    }
}
