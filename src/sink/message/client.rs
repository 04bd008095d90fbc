//! Delivery to a sink that may be down, or may refuse a message.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Message;
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::record::CommitRecord;
use crate::run::RunContext;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How many times a run that ends by itself tries a sink: the first number if the sink is down, and the second if the
/// sink says when to try again.
const TRIES: (u32, u32) = (6, 30);

pub trait MessageClient: Send + Sync {
    /// Blocks until the sink has answered for every message.
    fn send(&self, messages: &[&Message], abandon: &CancellationToken) -> Result<Answer>;

    /// A sink that takes each message exactly once gives the client by which this group is to be sent.
    fn for_group<'a>(&'a self, _group: GroupId<'a>) -> Option<Box<dyn MessageClient + 'a>> {
        None
    }

    /// The size of the largest message that the sink can take, if that is known.
    fn max_size(&self) -> Option<usize> {
        None
    }
}

/// Names a group of staged messages, in the same way for every process that sends it.
#[derive(Clone, Copy)]
pub struct GroupId<'a> {
    pub checkpoint: &'a Checkpoint,
    pub record: &'a CommitRecord,
    /// The sink's place among those of the batch's record.
    pub sink: usize,

    /// How many of the batch's messages the sink has once it has this group.
    pub end: u64,
}

pub enum Answer {
    Taken,
    /// The sink refuses the messages at these indexes as a group, and may refuse them singly too. It has the others.
    Refused(Vec<usize>),
    /// All messages are to be sent again, after this long if the sink has said when.
    Later(Error, Option<Duration>),
    /// A temporary error kept the sink from taking the messages at these indexes, which are to be sent again.
    Interrupted(Error, Vec<usize>),
}

/// Decides how long a sink that is down is retried, and reports the retries to the run's observer.
pub struct RetryPolicy<'a> {
    run: RunContext<'a>,
    /// Workers send messages on threads of their own, and their warnings still have to name the stream.
    span: tracing::Span,
}

impl<'a> RetryPolicy<'a> {
    pub fn new(run: RunContext<'a>) -> Self {
        Self { run, span: tracing::Span::current() }
    }

    fn is_endless(&self) -> bool {
        self.run.control.is_patient || !self.run.ends
    }
}

/// Blocks until the sink has the messages. Gives back those that it refuses even when they come alone.
pub fn deliver(client: &dyn MessageClient, messages: &[Message], policy: &RetryPolicy) -> Result<Vec<Message>> {
    let mut groups = vec![Vec::from_iter(messages)];
    let mut refused = Vec::new();
    while let Some(group) = groups.pop() {
        let not_taken = if group.is_empty() { Vec::new() } else { persist(client, &group, policy)? };
        let mut first: Vec<&Message> = not_taken.iter().map(|&at| group[at]).collect();
        match (group.len(), first.len()) {
            (_, 0) => {}
            (1, _) => refused.push(group[0].clone()),
            (_, count) => groups.extend([first.split_off(count / 2), first]),
        }
    }
    Ok(refused)
}

fn persist(client: &dyn MessageClient, group: &[&Message], policy: &RetryPolicy) -> Result<Vec<usize>> {
    let mut tries = 0;
    let mut pending = Vec::from_iter(0..group.len());
    let not_taken = loop {
        let in_group = |places: Vec<usize>| places.into_iter().map(|at| pending[at]).collect();
        let (error, asked) =
            match client.send(&Vec::from_iter(pending.iter().map(|&at| group[at])), &policy.run.control.abandon)? {
                Answer::Taken => break Vec::new(),
                Answer::Refused(places) => break in_group(places),
                Answer::Interrupted(error, places) => {
                    pending = in_group(places);
                    (error, None)
                }
                Answer::Later(error, asked) => (error, asked),
            };
        let backoff = FIRST_BACKOFF.saturating_mul(1 << tries.min(10)).min(MAX_BACKOFF);
        tries += 1;
        if !policy.is_endless() && tries >= if asked.is_some() { TRIES.1 } else { TRIES.0 } {
            return Err(Error::fatal(format!("{error}; nothing is lost, and the next run sends the rest")));
        }
        policy.span.in_scope(|| policy.run.retrying(&error));
        let wait = asked.map_or_else(|| backoff.mul_f64(0.5 + fastrand::f64() / 2.0), |asked| asked.max(FIRST_BACKOFF));
        if !Handle::current().block_on(policy.run.pause(wait)) {
            return Err(Error::abandoned());
        }
    };
    if tries > 0 {
        policy.run.observer.running();
    }
    Ok(not_taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    use parking_lot::Mutex;

    use crate::run::{Control, Unobserved};

    /// Refuses any group that holds the message `bad`.
    #[derive(Default)]
    struct Picky(Mutex<Vec<String>>);

    impl MessageClient for Picky {
        fn send(&self, messages: &[&Message], _: &CancellationToken) -> Result<Answer> {
            if messages.iter().any(|message| message.id == "bad") {
                return Ok(Answer::Refused((0..messages.len()).collect()));
            }
            self.0.lock().extend(messages.iter().map(|message| message.id.clone()));
            Ok(Answer::Taken)
        }
    }

    #[test]
    fn a_refused_group_is_halved_until_the_message_at_fault_is_alone_and_the_rest_keep_their_order() {
        let messages = ["a", "b", "bad", "c", "d"].map(|id| Message { id: id.to_owned(), ..Message::default() });
        let client = Picky::default();
        let control = Control::default();
        let policy = RetryPolicy::new(RunContext { control: &control, observer: &Unobserved, ends: true });
        assert_eq!(deliver(&client, &messages, &policy).unwrap(), messages[2..3]);
        assert_eq!(*client.0.lock(), ["a", "b", "c", "d"]);
    }
}
