//! A Kafka topic in memory, whose readings now and then break off halfway.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::model::Row;
use crate::error::{Error, Result};
use crate::format::{Envelope, Records};
use crate::record::TopicIdentity;
use crate::source::kafka::{Cluster, Partition, Range, Reached};

pub const TOPIC: &str = "sim";
const READS_PER_FAILURE: u64 = 7;

pub struct MemoryLog {
    partitions: Mutex<Vec<Vec<Row>>>,
    reads: AtomicU64,
}

impl MemoryLog {
    pub fn new(partitions: usize) -> Self {
        Self { partitions: Mutex::new(vec![Vec::new(); partitions]), reads: AtomicU64::new(1) }
    }

    /// Appends those of the rows that the log does not have yet.
    pub fn produce(&self, rows: &[Row]) {
        let mut partitions = self.partitions.lock();
        let known: HashSet<i64> = partitions.iter().flatten().map(|row| row.id).collect();
        for row in rows.iter().filter(|row| !known.contains(&row.id)) {
            let partition = row.id as usize % partitions.len();
            partitions[partition].push(*row);
        }
    }
}

impl Cluster for MemoryLog {
    fn partitions(&self) -> Result<Vec<Partition>> {
        let partition =
            |(id, rows): (i32, &Vec<Row>)| Partition { topic: TOPIC.to_owned(), id, start: 0, end: rows.len() as i64 };
        Ok((0..).zip(self.partitions.lock().iter()).map(partition).collect())
    }

    fn identities(&self) -> BTreeMap<String, TopicIdentity> {
        BTreeMap::new()
    }

    fn offsets_from(&self, _: &[Partition], _: i64) -> Result<Vec<Option<i64>>> {
        unreachable!("no simulated stream starts from a time")
    }

    fn was_remade_meanwhile(&self) -> bool {
        false
    }

    fn await_news(&self, _: &[Partition], _: Duration, _: &CancellationToken) -> Result<bool> {
        unreachable!("a simulated run ends once it has caught up")
    }

    fn read(&self, range: &Range, emit: &mut dyn FnMut(Records) -> Result<()>) -> Result<Option<Reached>> {
        let log = self.partitions.lock().clone();
        let breaks_off = self.reads.fetch_add(1, Relaxed).is_multiple_of(READS_PER_FAILURE);
        let mut reached =
            Reached { partitions: range.partitions.to_vec(), bytes: 0, oldest_timestamp: None, loaded_before: 0 };
        for (split, partition) in range.partitions.iter().enumerate().filter(|(_, partition)| partition.count() > 0) {
            let loaded = range.loaded.and_then(|loaded| partition.offset_in(loaded));
            let mut records = Records::new(split);
            for offset in partition.start..partition.end {
                let line = log[partition.id as usize][offset as usize].line();
                records.push_message(line.as_bytes(), offset as u64, Envelope::default());
                reached.bytes += line.len() as u64;
                reached.loaded_before += u64::from(Some(offset) < loaded);
            }
            emit(records)?;
            if breaks_off {
                return Err(Error::transient("the connection to the broker broke"));
            }
        }
        Ok(Some(reached))
    }
}
