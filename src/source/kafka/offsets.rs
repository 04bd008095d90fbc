//! Where each partition's next batch starts and ends.

use std::collections::BTreeMap;

use super::Cluster;
use super::address::{Address, partition_name};
use super::identity::{self, Sameness};
use crate::definition::{Edge, KafkaSource, StartingOffsets};
use crate::error::{Error, Result};
use crate::record::{Offsets, StreamProgress, TopicIdentity};

const EARLIEST: &str = "the earliest that is left";

/// A range of offsets in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub topic: String,
    pub id: i32,
    pub start: i64,
    /// The first offset after the range.
    pub end: i64,
}

impl Partition {
    pub fn count(&self) -> u64 {
        (self.end - self.start).max(0) as u64
    }

    pub fn name(&self) -> String {
        partition_name(&self.topic, self.id)
    }

    pub fn offset_in(&self, offsets: &Offsets) -> Option<i64> {
        offsets.get(&self.topic)?.get(&self.id).copied()
    }
}

/// Decides where reading goes on, given what is stored and what the brokers hold now.
pub struct Resumption<'a> {
    options: &'a KafkaSource,
    identities: BTreeMap<String, TopicIdentity>,
    /// Where `starting_timestamp` starts the partitions of new topics, if they have a message that late.
    timed_starts: Offsets,
}

impl<'a> Resumption<'a> {
    pub fn new(
        options: &'a KafkaSource,
        cluster: &dyn Cluster,
        partitions: &[Partition],
        stored: &StreamProgress,
    ) -> Result<Self> {
        let mut timed_starts = Offsets::new();
        if let Some(time) = &options.starting_timestamp {
            let new = Vec::from_iter(partitions.iter().filter(|it| !stored.offsets.contains_key(&it.topic)).cloned());
            let starts = tokio::task::block_in_place(|| cluster.offsets_from(&new, time.micros / 1000))?;
            for (partition, start) in new.into_iter().zip(starts) {
                // A message that has come since the partitions were looked at lies beyond their ends.
                let start = start.filter(|start| *start < partition.end).map(|start| (partition.id, start));
                timed_starts.entry(partition.topic).or_default().extend(start);
            }
        }
        Ok(Self { options, identities: cluster.identities(), timed_starts })
    }

    fn compare(&self, topic: &str, stored: &StreamProgress) -> Sameness {
        match (stored.topics.get(topic), self.identities.get(topic)) {
            (Some(then), Some(now)) => identity::compare(then, now, self.options.moved),
            _ => Sameness::Unknown,
        }
    }

    /// Moves each start past what `stored` says is loaded. Returns true if a start rests on what the brokers hold
    /// just now, and so must be stored before anything is read.
    pub fn skip_loaded(&self, partitions: &mut [Partition], stored: &StreamProgress) -> Result<bool> {
        let mut must_store = false;
        let mut remade = Vec::new();
        let has_pattern = self.options.topic_pattern.is_some();
        let is_read = self.options.topic_filter();
        for (topic, known) in stored.offsets.iter().filter(|(topic, _)| is_read(topic)) {
            let count = partitions.iter().filter(|partition| partition.topic == *topic).count();
            // Under a pattern, topics come and go.
            if has_pattern && count == 0 {
                continue;
            } else if known.len() > count {
                self.lose(
                    format!("`{topic}` had {} partitions and has {count}, so it was made anew", known.len()),
                    EARLIEST,
                )?;
            } else if matches!(self.compare(topic, stored), Sameness::Remade) {
                self.lose(
                    format!(
                        "`{topic}` has another id than the topic that was read, so it or its cluster was made anew"
                    ),
                    EARLIEST,
                )?;
            } else {
                continue;
            }
            remade.push(topic);
            must_store = true;
        }
        for partition in partitions {
            let next = match stored.offsets.get(&partition.topic) {
                Some(_) if remade.contains(&&partition.topic) => continue,
                // A partition that was added is read from its very start.
                Some(known) => known.get(&partition.id).copied().unwrap_or(0),
                // So is a topic that has appeared under the pattern.
                None if has_pattern && stored.source == Address::of(self.options).to_string() => partition.start,
                None => self.first_offset(partition).unwrap_or_else(|| {
                    must_store = true;
                    partition.end
                }),
            };
            if (partition.start..=partition.end).contains(&next) {
                partition.start = next;
                continue;
            }
            let name = partition.name();
            let Partition { start, end, .. } = partition.clone();
            let short = format!("{name} ends at offset {end}, before the next to read, {next}; it was cut");
            if next < start {
                self.lose(
                    format!("offsets {next} to {} of {name} were deleted before they were read", start - 1),
                    EARLIEST,
                )?;
            } else if matches!(self.compare(&partition.topic, stored), Sameness::Same) {
                // What the partition still holds has been loaded.
                self.lose(short, "its end")?;
                partition.start = end;
            } else {
                self.lose(format!("{short} or made anew"), EARLIEST)?;
            }
            must_store = true;
        }
        Ok(must_store)
    }

    /// Returns the offset at which `starting_offsets` starts a partition of a new topic, or `None` for its end.
    fn first_offset(&self, partition: &Partition) -> Option<i64> {
        if self.options.starting_timestamp.is_some() {
            return partition.offset_in(&self.timed_starts);
        }
        let given = match &self.options.starting_offsets {
            StartingOffsets::Edge(Edge::Latest) => Some(-1),
            StartingOffsets::Edge(Edge::Earliest) => None,
            StartingOffsets::Exact(topics) => {
                topics.get(&partition.topic).and_then(|ids| ids.get(&partition.id.to_string())).copied()
            }
        };
        match given {
            Some(-1) => None,
            Some(-2) | None => Some(partition.start),
            offset => offset,
        }
    }

    fn lose(&self, what: String, resumption: &str) -> Result<()> {
        if self.options.fail_on_data_loss != Some(false) {
            return Err(Error::fatal(format!("{what}. To go on from {resumption}, set `fail_on_data_loss: false`")));
        }
        tracing::warn!("{what}; going on from {resumption}");
        Ok(())
    }
}

/// Shortens the ranges to `limit` offsets in total. Each keeps a share in proportion to its backlog, so that event
/// times advance together.
pub fn share_out(partitions: &mut [Partition], limit: u64) {
    let total: u64 = partitions.iter().map(Partition::count).sum();
    if total <= limit {
        return;
    }
    let mut before = 0;
    let mut given = 0;
    for partition in partitions {
        before += partition.count();
        let due = (u128::from(before) * u128::from(limit) / u128::from(total)) as u64;
        partition.end = partition.start + (due - given) as i64;
        given = due;
    }
}

pub fn to_offsets(partitions: &[Partition], offset: impl Fn(&Partition) -> i64) -> Offsets {
    let mut offsets = Offsets::new();
    for partition in partitions {
        offsets.entry(partition.topic.clone()).or_default().insert(partition.id, offset(partition));
    }
    offsets
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn shares_fill_the_limit_and_follow_the_backlog(counts in prop::collection::vec(0..1000_i64, 1..8), limit in 1..3000_u64) {
            let partition = |count: &i64| Partition { topic: String::new(), id: 0, start: 7, end: 7 + count };
            let mut partitions: Vec<Partition> = counts.iter().map(partition).collect();
            share_out(&mut partitions, limit);

            let total = counts.iter().sum::<i64>() as u64;
            prop_assert_eq!(partitions.iter().map(Partition::count).sum::<u64>(), limit.min(total));
            for (partition, &count) in partitions.iter().zip(&counts) {
                prop_assert!(partition.count() <= count as u64);
                prop_assert!(partition.count().abs_diff(count as u64 * limit.min(total) / total.max(1)) <= 1);
            }
        }
    }

    fn resumed_at(options: &str, stored_id: &str, start: i64, end: i64) -> Result<i64> {
        let options = crate::definition::from_yaml(&format!("{{bootstrap_servers: b, topics: t, {options}}}"))?;
        let identity = |id: &str| {
            BTreeMap::from([("t".to_owned(), TopicIdentity { cluster_id: None, topic_id: Some(id.to_owned()) })])
        };
        let offsets = Offsets::from([("t".to_owned(), [(0, 5)].into())]);
        let stored = StreamProgress { offsets, topics: identity(stored_id), ..StreamProgress::default() };
        let mut partitions = [Partition { topic: "t".to_owned(), id: 0, start, end }];
        Resumption { options: &options, identities: identity("now"), timed_starts: Offsets::new() }
            .skip_loaded(&mut partitions, &stored)?;
        Ok(partitions[0].start)
    }

    #[test]
    fn reading_goes_on_at_the_stored_offset() {
        assert_eq!(resumed_at("", "now", 0, 9).ok(), Some(5));
    }

    #[test]
    fn lost_messages_stop_the_stream_unless_loss_is_allowed() {
        for (stored_id, start, end, resumed) in [("now", 7, 9, 7), ("now", 0, 3, 3), ("earlier", 0, 9, 0)] {
            assert!(resumed_at("", stored_id, start, end).is_err());
            assert_eq!(resumed_at("fail_on_data_loss: false", stored_id, start, end).ok(), Some(resumed));
        }
    }
}
