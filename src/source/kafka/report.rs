//! `report_to_group`: tells a consumer group the stream's offsets, for the tools that watch lag. It never holds the stream up.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, DefaultConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::definition::KafkaSource;
use crate::error::{Error, Result, printable};
use crate::kafka::{self, Client};
use crate::record::Offsets;
use crate::telemetry::Warnings;

/// Offsets that have not changed are sent again this often, since a broker forgets those of an idle group.
const REPEAT: Duration = Duration::from_secs(3600);

const LAST_REPORT_TIME: Duration = Duration::from_secs(5);

/// Reports from a thread of its own, because rust-rdkafka tells the outcome only of a commit that is waited for.
pub struct GroupReporter {
    group: String,
    reports: Option<Sender<Offsets>>,
    /// This channel closes when the thread ends.
    ended: Receiver<()>,
}

impl GroupReporter {
    pub fn new(options: &KafkaSource, group: &str) -> Result<Self> {
        // A report that cannot be sent is given up after the session's timeout.
        let mut config = kafka::config(&options.bootstrap_servers, &options.options, &[("session.timeout.ms", "6000")]);
        config.set("group.id", group).set("enable.auto.commit", "false");
        let consumer = Client::new(&config, DefaultConsumerContext)?;
        let ((reports, queue), (running, ended)) = (channel(), channel());
        let group = printable(group);
        let (name, span) = (group.clone(), tracing::Span::current());
        let work = move || {
            span.in_scope(|| report_each(&consumer, &queue, &name));
            drop(consumer);
            drop(running);
        };
        std::thread::Builder::new().name("reporter".to_owned()).spawn(work).map_err(Error::transient)?;
        Ok(Self { group, reports: Some(reports), ended })
    }

    pub fn report(&self, offsets: Offsets) -> Result<()> {
        self.reports.iter().try_for_each(|reports| reports.send(offsets.clone())).map_err(|_| Error::panicked())
    }
}

fn report_each(consumer: &Client<BaseConsumer>, queue: &Receiver<Offsets>, group: &str) {
    let warned = Warnings::default();
    let mut reported: Option<(Instant, Offsets)> = None;
    while let Ok(next) = queue.recv() {
        let offsets = queue.try_iter().last().unwrap_or(next);
        while consumer.poll(Duration::ZERO).is_some() {}
        if offsets.is_empty() || reported.as_ref().is_some_and(|(at, known)| *known == offsets && at.elapsed() < REPEAT)
        {
            continue;
        }
        match commit(consumer, &offsets) {
            Ok(()) => reported = Some((Instant::now(), offsets)),
            Err(cause) => warned.once(format!("cannot report offsets to the group `{group}`: {cause}")),
        }
    }
}

fn commit(consumer: &BaseConsumer, offsets: &Offsets) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for (topic, partitions) in offsets {
        for (&id, &next) in partitions {
            list.add_partition_offset(topic, id, Offset::Offset(next))?;
        }
    }
    consumer.commit(&list, CommitMode::Sync)
}

impl Drop for GroupReporter {
    /// A run that ends gives its last report a little time.
    fn drop(&mut self) {
        self.reports = None;
        if tokio::task::block_in_place(|| self.ended.recv_timeout(LAST_REPORT_TIME)) == Err(RecvTimeoutError::Timeout) {
            let group = &self.group;
            let advice = "check that its broker is up, and that the user may read the group";
            tracing::warn!("cannot report offsets to the group `{group}` in time; {advice}");
        }
    }
}
