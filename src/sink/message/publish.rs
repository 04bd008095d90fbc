//! Sends a record's staged messages to their sinks. A receipt in the checkpoint says that a sink has them.

use tokio::task::block_in_place;

use super::outbox::Staged;
use super::{GroupId, Message, MessageSink, RetryPolicy, deliver, target_of};
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::failpoint::{Step, crash_if_asked};
use crate::record::{CommitRecord, StagedMessages, receipts};
use crate::run::RunContext;
use crate::sink::Refusal;

/// Messages are sent, and acknowledged, in groups of up to this many bytes. A transaction marks only whole groups as sent, so
/// the size is a part of the stored format.
const GROUP_BYTES: usize = 1 << 20;
const MAX_REFUSED_BYTES: usize = 256 << 20;

/// A sink that refuses messages gets no receipt. The batch that quarantines those messages stands for it.
pub async fn publish(
    record: &CommitRecord,
    sinks: &[&MessageSink],
    checkpoint: &Checkpoint,
    is_recovering: bool,
    run: RunContext<'_>,
) -> Result<Vec<Refusal>> {
    let batch = record.summary.batch;
    let mut refused = Vec::new();
    for (number, (staged, sink)) in record.dispatches.iter().zip(recipients(&record.dispatches, sinks)).enumerate() {
        let receipt = format!("{}{number}", receipts(batch));
        if staged.files.is_empty() || (is_recovering && checkpoint.folder.head(&receipt).await?.is_some()) {
            continue;
        }
        let Some(sink) = sink else {
            tracing::warn!("batch {batch} has rows for a `{}` sink that was removed; they are not sent", staged.kind);
            continue;
        };
        if target_of(&sink.definition) != staged.target {
            tracing::warn!("the waiting rows of batch {batch} go to the new address of sinks[{}]", sink.position);
        }
        let refused_before = refused.len();
        let start = GroupId { checkpoint, record, sink: number, end: 0 };
        let sent = send(staged, sink, start, &mut refused, run).await;
        // Another process may have sent the messages, and cleared them away.
        if sent.is_err() && checkpoint.folder.head(&receipt).await?.is_some() {
            continue;
        }
        sent?;
        crash_if_asked(Step::PublishedFirst, batch);
        if refused.len() == refused_before {
            checkpoint.folder.write(&receipt, "sent".into()).await?;
        }
    }
    Ok(refused)
}

/// Finds today's sink for each set of staged messages: the one with its target or else, as after a typo was mended, a
/// new one that is otherwise alike.
fn recipients<'a>(staged: &[StagedMessages], sinks: &[&'a MessageSink]) -> Vec<Option<&'a MessageSink>> {
    let mut free = sinks.to_vec();
    let mut take = |is_it: &dyn Fn(&crate::definition::Sink) -> bool| {
        free.iter().position(|sink| is_it(&sink.definition)).map(|at| free.remove(at))
    };
    let same: Vec<_> = staged.iter().map(|staged| take(&|sink| target_of(sink) == staged.target)).collect();
    let alike = |(same, staged): (Option<_>, &StagedMessages)| {
        same.or_else(|| take(&|sink| sink.kind() == staged.kind && sink.condition() == staged.condition.as_deref()))
    };
    same.into_iter().zip(staged).map(alike).collect()
}

async fn send(
    staged: &StagedMessages,
    sink: &MessageSink,
    mut id: GroupId<'_>,
    refused: &mut Vec<Refusal>,
    run: RunContext<'_>,
) -> Result<()> {
    let field = sink.field();
    let gone = || {
        Error::fatal(format!(
            "the messages for {field} are gone from {}/staged; restore them",
            sink.checkpoint.location
        ))
    };
    let mut files = Staged::open(&sink.checkpoint, &staged.files).await?.ok_or_else(gone)?;
    let mut send_group = |group: Vec<Message>| {
        id.end += group.len() as u64;
        let transactional = sink.client.for_group(id);
        let left = block_in_place(|| {
            deliver(transactional.as_deref().unwrap_or(&*sink.client), &group, &RetryPolicy::new(run))
        })?;
        refused.extend(left.into_iter().map(|message| Refusal::of_message(&field, message)));
        if refused.iter().map(|refusal| refusal.row.len()).sum::<usize>() > MAX_REFUSED_BYTES {
            return Err(Error::fatal(format!(
                "{field} refuses over 256 MiB of one batch; mend it, or raise its limit"
            )));
        }
        Ok(())
    };
    let mut group = Vec::new();
    let mut bytes = 0;
    while let Some(messages) = files.next_chunk().await? {
        for message in messages {
            if bytes + message.size() > GROUP_BYTES {
                send_group(std::mem::take(&mut group))?;
                bytes = 0;
            }
            bytes += message.size();
            group.push(message);
        }
    }
    send_group(group)
}
