//! Fetches a range of offsets from the brokers, and gathers its messages into chunks.

use std::collections::BTreeMap;

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::fetch::Fetcher;
use super::offsets::to_offsets;
use super::{Address, Partition};
use crate::error::{Error, Result};
use crate::format::{CHUNK_BYTES, Records};
use crate::record::Offsets;

/// A wait for messages notices after at most this long that the stream was stopped.
const POLL: Duration = Duration::from_millis(100);
const STALL: Duration = Duration::from_secs(30);
/// The chunks that are not yet full hold at most this many bytes, over all partitions.
const MAX_PENDING_BYTES: usize = 16 * CHUNK_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Read up to each partition's end, and no further.
    Exactly,
    /// Read until each partition has reached its end. Messages that arrive meanwhile are included, which saves fetching
    /// them again.
    CaughtUp,
    /// Read for this long, or up to this many messages. Each message is passed on as soon as no other is waiting.
    Elapsed(Duration, u64),
}

/// One reading of a batch's messages.
pub struct Range<'a> {
    pub partitions: &'a [Partition],
    pub until: Until,
    /// For a rebuild, these offsets say how far the stream had read before.
    pub loaded: Option<&'a Offsets>,
    pub stop: &'a CancellationToken,
    pub abandon: &'a CancellationToken,
    /// This says whether a worker has failed, in which case the batch will be read again.
    pub has_failed: &'a dyn Fn() -> bool,
}

pub struct Reached {
    /// The partitions that were read, each with `end` set to where reading stopped.
    pub partitions: Vec<Partition>,
    pub bytes: u64,
    pub oldest_timestamp: Option<i64>,
    /// How many of the messages lie before the offsets in `loaded`.
    pub loaded_before: u64,
}

impl Fetcher {
    /// Returns true as soon as there is something to read after the partitions' starts.
    pub fn await_news(
        &mut self,
        partitions: &[Partition],
        timeout: Duration,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let started = Instant::now();
        self.seek(partitions)?;
        while started.elapsed() < timeout && !stop.is_cancelled() {
            let Some(event) = self.poll(POLL)? else { continue };
            if !event.is_end() || event.place_in(partitions).is_some_and(|at| event.offset() > partitions[at].start) {
                self.held = Some(event);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads the range, and passes its messages to `emit` in chunks. Each chunk holds messages of one partition, and
    /// its split is that partition's index in the range.
    pub fn read(
        &mut self,
        range: &Range,
        address: &Address,
        emit: &mut dyn FnMut(Records) -> Result<()>,
    ) -> Result<Option<Reached>> {
        let Range { partitions: goals, until, abandon, has_failed, .. } = *range;
        self.seek(goals)?;
        self.at = None;

        let mut next: Vec<i64> = goals.iter().map(|goal| goal.start).collect();
        let loaded = |goal: &Partition| goal.offset_in(range.loaded?);
        let loaded = Vec::from_iter(goals.iter().map(loaded));
        let mut loaded_before = 0;
        let mut open = goals.iter().filter(|goal| goal.count() > 0).count();
        let mut pending = Pending::default();
        let mut has_overrun = false;
        let started = Instant::now();
        let mut last_event = Instant::now();
        loop {
            let wait = match until {
                Until::Elapsed(time, limit) => match time.checked_sub(started.elapsed()) {
                    Some(left) if pending.count < limit && !range.stop.is_cancelled() && !has_failed() => {
                        left.min(POLL)
                    }
                    _ => break,
                },
                _ if has_failed() => return Ok(None),
                _ if open == 0 && (until == Until::Exactly || self.held.is_none()) => break,
                _ => POLL,
            };
            let is_eager = matches!(until, Until::Elapsed(..));
            let Some(event) = self.poll(if is_eager && !pending.chunks.is_empty() { Duration::ZERO } else { wait })?
            else {
                if abandon.is_cancelled() {
                    return Err(Error::abandoned());
                } else if !is_eager && last_event.elapsed() > STALL {
                    return Err(Error::transient(format!("{address} has sent nothing for {STALL:?}")));
                }
                pending.flush(emit)?;
                continue;
            };
            last_event = Instant::now();
            let Some(at) = event.place_in(goals).filter(|&at| event.offset() >= next[at]) else { continue };
            let end = goals[at].end;
            let was_open = next[at] < goals[at].end;
            // Transactions and compaction leave gaps, so the last offset before an end may never come.
            if until == Until::Exactly && event.offset() >= end + i64::from(event.is_end()) {
                (next[at], has_overrun) = (end.max(next[at]), true);
            } else if event.is_end() {
                next[at] = event.offset();
            } else {
                next[at] = event.offset() + 1;
                loaded_before += u64::from(Some(event.offset()) < loaded[at]);
                pending.add(at, &event, emit)?;
            }
            open -= usize::from(was_open && next[at] >= end);
        }
        pending.flush(emit)?;

        let partitions: Vec<Partition> =
            goals.iter().zip(next).map(|(goal, end)| Partition { end, ..goal.clone() }).collect();
        self.at = (!has_overrun).then(|| to_offsets(&partitions, |partition| partition.end));
        Ok(Some(Reached {
            partitions,
            loaded_before,
            bytes: pending.bytes,
            oldest_timestamp: pending.oldest_timestamp,
        }))
    }
}

/// The chunks that are being filled, and totals over all messages read so far.
#[derive(Default)]
struct Pending {
    chunks: BTreeMap<usize, Records>,
    count: u64,
    bytes: u64,
    flushed_at: u64,
    oldest_timestamp: Option<i64>,
}

impl Pending {
    fn add(
        &mut self,
        at: usize,
        event: &super::fetch::Event,
        emit: &mut dyn FnMut(Records) -> Result<()>,
    ) -> Result<()> {
        let (value, envelope) = event.message();
        self.count += 1;
        self.bytes += value.len() as u64;
        self.oldest_timestamp = self.oldest_timestamp.into_iter().chain(envelope.timestamp).min();
        let chunk = self.chunks.entry(at).or_insert_with(|| Records::new(at));
        chunk.push_message(value, event.offset() as u64, envelope);
        if chunk.is_full()
            && let Some(full) = self.chunks.remove(&at)
        {
            emit(full)?;
        }
        if self.bytes - self.flushed_at > MAX_PENDING_BYTES as u64 { self.flush(emit) } else { Ok(()) }
    }

    fn flush(&mut self, emit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        self.flushed_at = self.bytes;
        std::mem::take(&mut self.chunks).into_values().try_for_each(emit)
    }
}
