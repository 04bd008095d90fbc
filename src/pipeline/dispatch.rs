//! Sends the last record's staged messages to their sinks. A receipt in the checkpoint says that a sink has them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::block_in_place;
use xxhash_rust::xxh3::xxh3_64;

use super::control::RunContext;
use super::failpoint::{Step, crash_if_asked};
use super::plan::Plan;
use super::process::Processed;
use super::tally::BatchStats;
use super::{Context, Stream};
use crate::definition::{Definition, Sink};
use crate::error::{Error, Result, excerpt};
use crate::record::StagedMessages;
use crate::sink::outbox::Staged;
use crate::sink::{Http, Kafka, Message, MessageClient, Payload, deliver, quarantine};

/// Of the messages that are sent, and answered for, together.
const GROUP_BYTES: usize = 1 << 20;
const MAX_REFUSED_BYTES: usize = 256 << 20;

/// By sink.
pub type Couriers = BTreeMap<usize, Arc<dyn MessageClient>>;

/// Each with its sink's field.
type Refused = Vec<(String, Message)>;

pub fn couriers(definition: &Definition, context: &Context) -> Result<Couriers> {
    let mut couriers = Couriers::new();
    for (position, sink) in definition.sinks.iter().enumerate() {
        let client: Result<Arc<dyn MessageClient>> = match sink {
            Sink::Kafka(kafka) => Kafka::new(kafka).map(|kafka| Arc::new(kafka) as _),
            Sink::Http(http) => Http::new(http).map(|http| Arc::new(http) as _),
            Sink::Custom(custom) => context.custom_sinks.get(&custom.name).cloned().ok_or_else(|| {
                Error::invalid(format!(
                    "a program that embeds the stream must supply `{}`, with `Stream::sink`",
                    excerpt(&custom.name)
                ))
            }),
            _ => continue,
        };
        couriers.insert(position, client.map_err(|error| error.at(sink.field(position)))?);
    }
    Ok(couriers)
}

/// How the names of a batch's receipts start.
pub fn receipts(batch: u64) -> String {
    format!("staged/{batch:020}-sent-")
}

fn target(sink: &Sink) -> u64 {
    xxh3_64(if let Sink::Http(http) = sink { http.url.clone() } else { sink.description() }.as_bytes())
}

impl Stream {
    /// One for every such sink, even with no messages, so that none is taken for another after an edit.
    pub(super) fn dispatches(&self, processed: &mut Processed) -> Vec<StagedMessages> {
        let dispatch = |&position: &usize| {
            let sink = &self.definition.sinks[position];
            let payload = processed.payloads.get_mut(position);
            let files = payload.map(|payload| std::mem::take(&mut payload.staged)).unwrap_or_default();
            StagedMessages {
                kind: sink.kind().to_owned(),
                condition: sink.condition().map(String::from),
                target: target(sink),
                files,
            }
        };
        self.couriers.keys().map(dispatch).collect()
    }

    /// Gives the batch that quarantines what a sink refused. That batch stands for the sink's receipt.
    pub(super) async fn dispatch(&self, is_recovering: bool, owner: RunContext<'_>) -> Result<Option<Processed>> {
        let Some(record) = self.checkpoint.last() else { return Ok(None) };
        let batch = record.summary.batch;
        let folder = &self.places.checkpoint;
        let mut refused = Refused::new();
        for (number, (dispatch, sink)) in record.dispatches.iter().zip(self.addressees(&record.dispatches)).enumerate()
        {
            let receipt = format!("{}{number}", receipts(batch));
            if dispatch.files.is_empty() || (is_recovering && folder.head(&receipt).await?.is_some()) {
                continue;
            }
            let Some(sink) = sink else {
                tracing::warn!(
                    "batch {batch} has rows for a `{}` sink that was removed; they are not sent",
                    dispatch.kind
                );
                continue;
            };
            if target(&self.definition.sinks[sink]) != dispatch.target {
                tracing::warn!("the waiting rows of batch {batch} go to the new address of sinks[{sink}]");
            }
            let before = refused.len();
            let sent = self.send(dispatch, sink, &mut refused, owner).await;
            // Another process may have sent them, and cleared them away.
            if sent.is_err() && folder.head(&receipt).await?.is_some() {
                continue;
            }
            sent?;
            crash_if_asked(Step::PublishedFirst, batch);
            if refused.len() == before {
                folder.write(&receipt, "sent".into()).await?;
            }
        }
        (!refused.is_empty()).then(|| block_in_place(|| self.quarantine(&refused, owner))).transpose()
    }

    /// Today's sink for each: the one with its target or else, after a typo was mended, a new one that is otherwise alike.
    fn addressees(&self, dispatches: &[StagedMessages]) -> Vec<Option<usize>> {
        let mut free: Vec<usize> = self.couriers.keys().copied().collect();
        let mut take = |is_it: &dyn Fn(&Sink) -> bool| {
            free.iter().position(|&at| is_it(&self.definition.sinks[at])).map(|at| free.remove(at))
        };
        let same: Vec<Option<usize>> =
            dispatches.iter().map(|dispatch| take(&|sink| target(sink) == dispatch.target)).collect();
        same.into_iter()
            .zip(dispatches)
            .map(|(same, dispatch)| {
                same.or_else(|| {
                    take(&|sink| sink.kind() == dispatch.kind && sink.condition() == dispatch.condition.as_deref())
                })
            })
            .collect()
    }

    async fn send(
        &self,
        dispatch: &StagedMessages,
        sink: usize,
        refused: &mut Refused,
        owner: RunContext<'_>,
    ) -> Result<()> {
        let folder = &self.places.checkpoint;
        let field = self.definition.sinks[sink].field(sink);
        let gone =
            || Error::fatal(format!("the messages for {field} are gone from {}/staged; restore them", folder.location));
        let mut staged = Staged::open(folder, &dispatch.files).await?.ok_or_else(gone)?;
        let mut send = |group: Vec<Message>| {
            let left = block_in_place(|| deliver(&*self.couriers[&sink], &group, &owner.patience()))?;
            refused.extend(left.into_iter().map(|message| (field.clone(), message)));
            match refused.iter().map(|(_, message)| message.size()).sum::<usize>() {
                ..=MAX_REFUSED_BYTES => Ok(()),
                _ => {
                    Err(Error::fatal(format!("{field} refuses over 256 MiB of one batch; mend it, or raise its limit")))
                }
            }
        };
        let mut group = Vec::new();
        let mut bytes = 0;
        while let Some(messages) = staged.next_chunk().await? {
            for message in messages {
                if bytes + message.size() > GROUP_BYTES {
                    send(std::mem::take(&mut group))?;
                    bytes = 0;
                }
                bytes += message.size();
                group.push(message);
            }
        }
        send(group)
    }

    fn quarantine(&self, refused: &Refused, owner: RunContext) -> Result<Processed> {
        let plan = Plan::without_columns(&self.definition, &self.places)?;
        let patience = owner.patience();
        let mut writer = self.lane(&plan, self.definition.sinks.len(), None, &patience)?.writer;
        let batch = self.checkpoint.next_batch() - 1;
        let now = chrono::Utc::now().timestamp_micros();
        refused
            .iter()
            .try_for_each(|(sink, message)| writer.write(&quarantine::refused(message, sink, batch, now)?, 0))?;
        tracing::warn!("{} refuses {} row(s) of batch {batch}; they are quarantined", refused[0].0, refused.len());
        let payloads = self.definition.sinks.iter().map(|_| Payload::default()).chain([writer.finish()?]).collect();
        let tally = BatchStats { refused: refused.len() as u64, ..BatchStats::default() };
        Ok(Processed { plan: Some(Arc::new(plan)), payloads, tally, ..Processed::default() })
    }
}
