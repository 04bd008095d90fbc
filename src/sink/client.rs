//! Delivery at least once: to a sink that may be down, or may refuse a message.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Message;
use crate::error::{Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How often a run that ends by itself tries a sink that is down, and one that says when to come back.
const TRIES: (u32, u32) = (6, 30);

pub trait MessageClient: Send + Sync {
    /// Blocks until the sink has answered for every message.
    fn send(&self, messages: &[&Message], abandon: &CancellationToken) -> Result<Answer>;

    /// The size of the largest message that it can take, if that is known.
    fn max_size(&self) -> Option<usize> {
        None
    }
}

pub enum Answer {
    Taken,
    /// It will not take these together, and perhaps not alone. It has the others.
    Refused(Vec<usize>),
    /// All are to be sent again; after this long, if the sink said.
    Later(Error, Option<Duration>),
    /// A fault that may pass kept it from taking these, which are to be sent again.
    Interrupted(Error, Vec<usize>),
}

pub struct RetryPolicy<'a> {
    /// Ends the waiting between two tries.
    pub stop: &'a CancellationToken,
    pub abandon: &'a CancellationToken,
    pub is_endless: bool,
    pub report: Report<'a>,
}

/// Hears of each fault, and of `None` when the sink is back.
type Report<'a> = Box<dyn Fn(Option<&Error>) + Send + Sync + 'a>;

/// Blocks until the sink has the messages. Gives back those that it refuses even when they come alone.
pub fn deliver(client: &dyn MessageClient, messages: &[Message], patience: &RetryPolicy) -> Result<Vec<Message>> {
    let mut groups = vec![Vec::from_iter(messages)];
    let mut refused = Vec::new();
    while let Some(group) = groups.pop() {
        let not_taken = if group.is_empty() { Vec::new() } else { persist(client, &group, patience)? };
        let mut first: Vec<&Message> = not_taken.iter().map(|&at| group[at]).collect();
        match (group.len(), first.len()) {
            (_, 0) => {}
            (1, _) => refused.push(group[0].clone()),
            (_, count) => groups.extend([first.split_off(count / 2), first]),
        }
    }
    Ok(refused)
}

fn persist(client: &dyn MessageClient, group: &[&Message], patience: &RetryPolicy) -> Result<Vec<usize>> {
    let mut tries = 0;
    let mut pending = Vec::from_iter(0..group.len());
    let not_taken = loop {
        let in_group = |places: Vec<usize>| places.into_iter().map(|at| pending[at]).collect();
        let (fault, asked) =
            match client.send(&Vec::from_iter(pending.iter().map(|&at| group[at])), patience.abandon)? {
                Answer::Taken => break Vec::new(),
                Answer::Refused(places) => break in_group(places),
                Answer::Interrupted(fault, places) => {
                    pending = in_group(places);
                    (fault, None)
                }
                Answer::Later(fault, asked) => (fault, asked),
            };
        let backoff = FIRST_BACKOFF.saturating_mul(1 << tries.min(10)).min(MAX_BACKOFF);
        tries += 1;
        if !patience.is_endless && tries >= if asked.is_some() { TRIES.1 } else { TRIES.0 } {
            return Err(Error::fatal(format!("{fault}; nothing is lost, and the next run sends the rest")));
        }
        (patience.report)(Some(&fault));
        let wait = asked.map_or_else(|| backoff.mul_f64(0.5 + fastrand::f64() / 2.0), |asked| asked.max(FIRST_BACKOFF));
        Handle::current()
            .block_on(patience.stop.run_until_cancelled(tokio::time::sleep(wait)))
            .ok_or_else(Error::abandoned)?;
    };
    if tries > 0 {
        (patience.report)(None);
    }
    Ok(not_taken)
}
