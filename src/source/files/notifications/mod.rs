//! Takes a bucket's notifications from an SQS queue. An event is only a hint to look at a key. Its message is deleted once
//! the ledger accounts for that key, so a crash loses none.

mod events;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::events::{Announced, announced_in};
use super::SourceFolder;
use crate::aws::{Account, JsonService};
use crate::error::{Error, Result};
use crate::run::Observer;
use crate::settings::StorageProfile;
use crate::storage::Location;
use crate::telemetry::best_effort;

/// SQS takes and gives at most this many messages in a request, and holds a request for at most this many seconds.
const MESSAGES_PER_REQUEST: usize = 10;
const WAIT_SECONDS: u32 = 20;
/// While this many messages wait for the stream, further ones stay in the queue.
const MAX_HELD: usize = 10_000;
const RETRY: Duration = Duration::from_secs(2);

pub struct SqsQueue {
    url: String,
    service: JsonService,
}

impl SqsQueue {
    pub fn new(url: &str, profile: Option<&StorageProfile>) -> Result<Self> {
        Ok(Self {
            url: url.to_owned(),
            service: JsonService::sqs(Account::of(profile), &crate::http::parse_url(url)?)?,
        })
    }

    async fn receive(&self) -> Result<Vec<Value>> {
        let request =
            json!({"QueueUrl": self.url, "MaxNumberOfMessages": MESSAGES_PER_REQUEST, "WaitTimeSeconds": WAIT_SECONDS});
        Ok(self.service.call("ReceiveMessage", &request).await?["Messages"].as_array().cloned().unwrap_or_default())
    }

    async fn delete(&self, receipts: Vec<String>) -> Result<()> {
        let entry = |(at, receipt): (usize, String)| json!({"Id": at.to_string(), "ReceiptHandle": receipt});
        let request =
            json!({"QueueUrl": self.url, "Entries": Vec::from_iter(receipts.into_iter().enumerate().map(entry))});
        match self.service.call("DeleteMessageBatch", &request).await?["Failed"].get(0) {
            Some(failed) => Err(Error::transient(format!("SQS answers {}", failed["Code"]))),
            None => Ok(()),
        }
    }
}

struct Message {
    receipt: String,
    /// The files and markers of the source that the message names.
    paths: Vec<String>,
}

/// What the receiving task has for the stream.
#[derive(Default)]
struct Inbox {
    /// By their ids, since a message that is not deleted in time comes again, with a new receipt.
    messages: HashMap<String, Message>,
    outcomes: BTreeMap<&'static str, u64>,
    /// Why the last request for messages failed, if it did.
    trouble: Option<Error>,
}

pub struct Notifications {
    inbox: Arc<Mutex<Inbox>>,
    /// The messages whose paths the stream has looked at, by their ids.
    taken: HashMap<String, Message>,
    deletions: mpsc::UnboundedSender<String>,
    has_reported_trouble: bool,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Notifications {
    pub fn start(queue: &Arc<SqsQueue>, source: &Arc<SourceFolder>, wake: Arc<Notify>) -> Self {
        let inbox = Arc::default();
        let (deletions, receipts) = mpsc::unbounded_channel();
        let receiver = Receiver {
            queue: Arc::clone(queue),
            source: Arc::clone(source),
            inbox: Arc::clone(&inbox),
            deletions: deletions.clone(),
            wake,
        };
        let tasks = [
            tokio::spawn(receiver.run().in_current_span()),
            tokio::spawn(delete_all(Arc::clone(queue), receipts).in_current_span()),
        ];
        Self {
            inbox,
            taken: HashMap::new(),
            deletions,
            has_reported_trouble: false,
            _tasks: tasks.map(AbortOnDropHandle::new),
        }
    }

    /// Returns the paths that were announced since the last call. The caller must look at them before it calls `settle`.
    pub fn take_paths(&mut self) -> BTreeSet<String> {
        let messages = std::mem::take(&mut self.inbox.lock().messages);
        let paths = messages.values().flat_map(|message| message.paths.iter().cloned()).collect();
        self.taken.extend(messages);
        paths
    }

    pub fn has_unsettled(&self) -> bool {
        !self.taken.is_empty()
    }

    pub fn is_down(&self) -> bool {
        self.inbox.lock().trouble.is_some()
    }

    /// Deletes the messages none of whose files is still to be committed.
    pub fn settle(&mut self, is_waiting: impl Fn(&str) -> bool) {
        for (_, message) in self.taken.extract_if(|_, message| !message.paths.iter().any(|path| is_waiting(path))) {
            // The task ends only with this struct.
            self.deletions.send(message.receipt).ok();
        }
    }

    /// Tells the observer what has come, and whether the queue answers.
    pub fn report(&mut self, observer: &dyn Observer) {
        let mut inbox = self.inbox.lock();
        std::mem::take(&mut inbox.outcomes).into_iter().for_each(|(outcome, count)| observer.notified(outcome, count));
        match &inbox.trouble {
            Some(error) => observer.retrying(error),
            None if self.has_reported_trouble => observer.running(),
            None => {}
        }
        self.has_reported_trouble = inbox.trouble.is_some();
    }
}

struct Receiver {
    queue: Arc<SqsQueue>,
    source: Arc<SourceFolder>,
    inbox: Arc<Mutex<Inbox>>,
    deletions: mpsc::UnboundedSender<String>,
    wake: Arc<Notify>,
}

impl Receiver {
    async fn run(self) {
        loop {
            while self.inbox.lock().messages.len() >= MAX_HELD {
                tokio::time::sleep(RETRY).await;
            }
            match self.queue.receive().await {
                Ok(messages) => {
                    messages.iter().for_each(|message| self.accept(message));
                    if self.inbox.lock().trouble.take().is_some() || !messages.is_empty() {
                        self.wake.notify_one();
                    }
                }
                Err(error) => {
                    let error = error.at("source.files.notifications");
                    self.source.warn_once(format!("{error}; trying again"));
                    self.inbox.lock().trouble = Some(error);
                    self.wake.notify_one();
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    fn accept(&self, message: &Value) {
        let text = |key: &str| message[key].as_str().unwrap_or_default();
        let paths = announced_in(text("Body"))
            .map(|objects| Vec::from_iter(objects.iter().filter_map(|object| self.path_of(object))));
        let receipt = text("ReceiptHandle").to_owned();
        let outcome = match paths {
            Some(paths) if !paths.is_empty() => {
                self.inbox.lock().messages.insert(text("MessageId").to_owned(), Message { receipt, paths });
                "file"
            }
            paths => {
                if paths.is_none() {
                    self.source.warn_once(
                        "the queue has a message that is no event of S3; such messages are dropped".to_owned(),
                    );
                }
                self.deletions.send(receipt).ok();
                if paths.is_some() { "irrelevant" } else { "unreadable" }
            }
        };
        *self.inbox.lock().outcomes.entry(outcome).or_default() += 1;
    }

    /// The object's path below the source, if it is input or a marker.
    fn path_of(&self, object: &Announced) -> Option<String> {
        let SourceFolder { folder, scope, .. } = &*self.source;
        let Location::Cloud { bucket, key: prefix } = &folder.location else { return None };
        let path = if prefix.is_empty() { &object.key } else { object.key.strip_prefix(prefix)?.strip_prefix('/')? };
        let is_input = scope.takes(Path::new(path)) && scope.only.as_ref().is_none_or(|name| name == path);
        (bucket.name == object.bucket && !path.ends_with('/') && (is_input || scope.is_marker(Path::new(path))))
            .then(|| path.to_owned())
    }
}

/// A message that cannot be deleted comes again, and then finds its file in the ledger.
async fn delete_all(queue: Arc<SqsQueue>, mut receipts: mpsc::UnboundedReceiver<String>) {
    let mut some = Vec::new();
    while receipts.recv_many(&mut some, MESSAGES_PER_REQUEST).await > 0 {
        best_effort("delete notifications", queue.delete(std::mem::take(&mut some)).await);
    }
}
