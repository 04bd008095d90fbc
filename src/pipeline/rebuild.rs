//! Loads the whole source again, as one batch that starts the ledger and the state over and overwrites the tables.

use tokio::task::block_in_place;

use super::commit::Intake;
use super::control::RunContext;
use super::feed::Feed;
use super::process::Job;
use super::scan::{Fate, Fates};
use super::{Outcome, Stream};
use crate::definition::Sink;
use crate::error::{Error, Result, printable};
use crate::record::Departure;
use crate::record::{FileEntry, FileStatus, StreamProgress};
use crate::source::Source;
use crate::source::files::Rank;
use crate::source::files::SourceFolder;
use crate::source::kafka::{Range, Topics, Until};

impl Stream {
    pub(super) async fn rebuild(&mut self, owner: RunContext<'_>) -> Result<Outcome> {
        let mut sinks = self.definition.sinks.iter().enumerate();
        if let Some((at, sink)) = sinks.find(|(_, sink)| !matches!(sink, Sink::Delta(_) | Sink::Console(_))) {
            return Err(
                refusal("this sink would get every row a second time; take it out for the rebuild").at(sink.field(at))
            );
        }
        if let Some((sink, other)) = self.neighbours().await?.first() {
            return Err(refusal(format!(
                "it would remove the rows that the stream {:?} loads into {sink}",
                other.name
            )));
        }
        if self.definition.shard().is_some() {
            return Err(refusal("it would remove the rows of the other shards"));
        }
        let position = self.checkpoint.progress().cloned().unwrap_or_default();
        let ledger = self.checkpoint.ledger().clone();
        self.checkpoint.start_over();
        self.places.destinations.iter_mut().flatten().for_each(|destination| destination.is_rebuilt = true);
        self.plan_known_columns()?;
        match self.source.clone() {
            Source::Files(source) => {
                let has_rows = |entry: &FileEntry| match &position.snapshot {
                    Some((_, shown)) => entry.version.path == *shown,
                    None if entry.departure == Some(Departure::Renamed) => false,
                    None => entry.status == FileStatus::Loaded || entry.counts.rows_read > 0,
                };
                if self.definition.refuses_overlap()
                    && let Some(entry) = ledger.entries().find(FileEntry::has_overwritten_delivery)
                {
                    return Err(refusal(format!(
                        "{} has overwritten an earlier delivery, whose rows would be lost; to rebuild from the \
                         present files alone, set `on_change`",
                        printable(&entry.version.path)
                    )));
                }
                let loaded = ledger.entries().filter(has_rows).map(|entry| entry.version.path).collect();
                self.rebuild_files(&source, loaded, owner).await
            }
            Source::Kafka(topics) => self.rebuild_topics(&topics, &position, owner).await,
        }
    }

    async fn rebuild_files(
        &mut self,
        source: &SourceFolder,
        loaded: Vec<String>,
        owner: RunContext<'_>,
    ) -> Result<Outcome> {
        let mut files = Vec::from(Self::in_order(source, source.list(None, |_| true).await?.files));
        if source.options.snapshot
            && let Some((newest, others)) = files.split_first()
        {
            if let Some(cause) =
                others.iter().find_map(|other| Rank::of(newest).conflict(Rank::of(other), &source.options))
            {
                return Err(refusal(format!("{} {cause}", printable(&newest.path))));
            }
            files.truncate(1);
        }
        let listed: std::collections::HashMap<&str, usize> =
            files.iter().map(|file| file.path.as_str()).zip(0..).collect();
        let mut gone = Vec::new();
        // One that is there but not listed was left out on purpose, by a new `glob`.
        for path in loaded.iter().filter(|path| !source.options.snapshot && !listed.contains_key(path.as_str())) {
            gone.extend(source.version_at(path).await?.is_none().then_some(path));
        }
        if let Some(first) = gone.first() {
            let count = gone.len();
            let first = printable(first);
            let folder = &source.folder.location;
            return Err(refusal(format!(
                "{count} loaded file(s) are gone from {folder}, such as {first}; put them back"
            )));
        }
        let moment = self.moment();
        let job = Job { feed: Feed::Files(source, &files), settled: Fates::new(), moment, sample: None, owner };
        let mut processed = block_in_place(|| self.process(job))?;
        for (path, file) in loaded.iter().filter_map(|path| Some((printable(path), listed.get(path.as_str())?))) {
            match processed.fates.get(file) {
                Some(Fate::Failed(cause)) => {
                    return Err(refusal(format!("{path} was loaded, and would now fail: {cause}")));
                }
                Some(Fate::Deferred) => {
                    return Err(refusal(format!("{path} is being written; try again when it is whole")));
                }
                _ => {}
            }
        }
        processed.fates.retain(|_, fate| !matches!(fate, Fate::Deferred));
        if !processed.plan.as_ref().is_some_and(|plan| plan.has_columns()) || processed.tally.counts().rows_read == 0 {
            return Err(refusal("the source has no records"));
        }
        self.conclude(self.intake(&files, &processed), &mut processed, moment, true, owner).await
    }

    async fn rebuild_topics(
        &mut self,
        topics: &Topics,
        stored: &StreamProgress,
        owner: RunContext<'_>,
    ) -> Result<Outcome> {
        let mut partitions = block_in_place(|| topics.partitions())?;
        let mut unread = partitions.clone();
        topics.skip_loaded(&mut unread, stored)?;
        for (partition, unread) in partitions.iter_mut().zip(unread) {
            let of = |offsets: &crate::record::Offsets| offsets.get(&partition.topic)?.get(&partition.id).copied();
            // `adopt` does not learn where reading began, and then only a partition that is whole will do.
            let first = of(&stored.first_offsets).or(of(&stored.offsets).map(|_| 0)).unwrap_or(unread.start);
            if first < partition.start && Some(first) < of(&stored.offsets) {
                let name = partition.name();
                let last = partition.start - 1;
                return Err(refusal(format!(
                    "offsets {first} to {last} of {name} were loaded, and are gone from Kafka"
                )));
            }
            partition.start = partition.start.max(first);
        }
        let mut range = Range::new(topics, partitions, Until::Exactly, &owner.control.abandon);
        let moment = self.moment();
        range.loaded = stored.offsets.clone();
        let job = Job { feed: Feed::Kafka(&range), settled: Fates::new(), moment, sample: None, owner };
        let mut processed = block_in_place(|| self.process(job))?;
        // Compaction removes messages and leaves the first offset. A topic that was dropped on purpose hides the count.
        let has_all_topics = stored.offsets.keys().all(|topic| topics.options.topics.items().contains(&topic.as_str()));
        let loaded = stored.totals.counts.rows_read;
        let left = range.reached.get().map_or(0, |reached| reached.loaded_before);
        if has_all_topics && left < loaded {
            return Err(refusal(format!(
                "{loaded} messages were loaded, and Kafka has only {left} of them, as after compaction"
            )));
        }
        let intake =
            Intake::of_messages(&range).filter(|_| processed.plan.as_ref().is_some_and(|plan| plan.has_columns()));
        self.conclude(intake.ok_or_else(|| refusal("the topics have no records"))?, &mut processed, moment, true, owner)
            .await
    }
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::conflict(format!("cannot rebuild, and nothing was changed: {cause}"))
}
