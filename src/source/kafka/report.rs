//! `report_to_group`: tells a consumer group the stream's offsets, for the tools that watch lag. It never holds the stream up.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use crate::definition::KafkaSource;
use crate::error::{Error, Result, printable};
use crate::kafka::{self, Client};
use crate::record::Offsets;
use crate::telemetry::{Warnings, best_effort};

/// Offsets that have not changed are sent again this often, since a broker forgets those of an idle group.
const REPEAT: Duration = Duration::from_secs(3600);

const LAST_REPORT_TIME: Duration = Duration::from_secs(5);

pub struct GroupReporter {
    consumer: Client<BaseConsumer<Outcomes>>,
    reported: Option<(Instant, Offsets)>,
    /// Offsets that wait for the answer to the report before them.
    waiting: Option<Offsets>,
}

struct Outcomes {
    group: String,
    has_failed: AtomicBool,
    is_awaited: AtomicBool,
    warned: Warnings,
}

impl ClientContext for Outcomes {}

impl ConsumerContext for Outcomes {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.is_awaited.store(false, Relaxed);
        if let Err(cause) = result {
            self.has_failed.store(true, Relaxed);
            self.warned.once(format!("cannot report offsets to the group `{}`: {cause}", printable(&self.group)));
        }
    }
}

impl GroupReporter {
    pub fn new(options: &KafkaSource, group: &str) -> Result<Self> {
        // A report that cannot be sent is given up after the session's timeout, and closing the client waits for that.
        let mut config = kafka::config(&options.bootstrap_servers, &options.options, &[("session.timeout.ms", "6000")]);
        config.set("group.id", group).set("enable.auto.commit", "false");
        let outcomes = Outcomes {
            group: group.to_owned(),
            has_failed: false.into(),
            is_awaited: false.into(),
            warned: Warnings::default(),
        };
        Ok(Self { consumer: Client::new(&config, outcomes)?, reported: None, waiting: None })
    }

    pub fn report(&mut self, offsets: Offsets) -> Result<()> {
        while self.consumer.poll(Duration::ZERO).is_some() {}
        if self.consumer.context().is_awaited.load(Relaxed) {
            self.waiting = Some(offsets);
            return Ok(());
        }
        self.waiting = None;
        let is_known =
            self.reported.as_ref().is_some_and(|(at, reported)| *reported == offsets && at.elapsed() < REPEAT);
        if offsets.is_empty() || (!self.consumer.context().has_failed.swap(false, Relaxed) && is_known) {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for (topic, partitions) in &offsets {
            for (&id, &next) in partitions {
                list.add_partition_offset(topic, id, Offset::Offset(next)).map_err(Error::fatal)?;
            }
        }
        self.consumer.commit(&list, CommitMode::Async).map_err(Error::transient)?;
        self.consumer.context().is_awaited.store(true, Relaxed);
        self.reported = Some((Instant::now(), offsets));
        Ok(())
    }
}

impl Drop for GroupReporter {
    /// A run that ends gives its last report a little time.
    fn drop(&mut self) {
        let began = Instant::now();
        tokio::task::block_in_place(|| {
            while self.consumer.context().is_awaited.load(Relaxed) && began.elapsed() < LAST_REPORT_TIME {
                self.consumer.poll(Duration::from_millis(10));
                if let Some(offsets) = self.waiting.take() {
                    best_effort("report offsets to the group", self.report(offsets));
                }
            }
        });
    }
}
