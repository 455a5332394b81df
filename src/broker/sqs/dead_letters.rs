//! Peek and redrive by receive, send and delete. Whatever is not deleted shows again by itself, also after a kill.

mod receive_window;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_sqs::{
    error::BuildError,
    types::{
        ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, Message,
        MessageSystemAttributeName::{self, *},
        MessageSystemAttributeNameForSends, MessageSystemAttributeValue, QueueAttributeName,
        SendMessageBatchRequestEntry,
    },
};
use futures::future::join_all;
use serde::Deserialize;

use self::receive_window::ReceiveWindow;
use super::{Sqs, account::Account, configure::dead_letter_name, queue::Queue};
use crate::{
    broker::{DeadLetter, DeadLetterQueue, Error, ErrorKind, Result},
    settings::DeadLettering,
};

/// The most messages that one request takes.
const BATCH: usize = 10;
/// Under the least that SQS has ever allowed for the messages of one request together.
const BATCH_BYTES: usize = 200_000;
const HIDDEN_SECONDS: i32 = 30;
/// For calls that carry bodies, which may cross a slow link. A send that times out is repeated by the next run.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REASON_BYTES: usize = 1024;
/// The attribute in which a worker says why it moved a message itself.
const NOTE: &str = "workerpool-dead-letter";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Note {
    reason: Option<String>,
    attempts: Option<u64>,
    queue: Option<String>,
}

/// One of the pool's queues.
struct Source {
    name: String,
    url: String,
    attempts: Option<u64>,
}

struct DeadLetters {
    account: Arc<Account>,
    queue: Queue,
    sources: Vec<Source>,
    window: ReceiveWindow,
    /// The ids of messages that are not this pool's, or that their queue refused.
    passed_over: HashSet<Option<String>>,
    /// The first refusal, which is reported once all other messages are sent.
    refusal: Option<Error>,
}

pub async fn open(sqs: &Sqs, wish: &DeadLettering) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
    let (account, mut found) = (&sqs.account, BTreeMap::new());
    let redrive = async |queue: &Queue| {
        queue.attributes(account, &[QueueAttributeName::RedrivePolicy]).await.map(|attributes| attributes.redrive())
    };
    for queue in &sqs.queues {
        let policy = redrive(queue).await?;
        let target = match (&wish.name, &policy) {
            (Some(_), _) => queue.sibling(&dead_letter_name(&queue.name, wish))?,
            (None, Some(policy)) => Queue::parse(&policy.target)?,
            (None, None) => continue,
        };
        let (name, url) = (queue.name.clone(), queue.url(account).await?.into());
        let source = Source { name, url, attempts: policy.map(|policy| policy.attempts) };
        if !sqs.queues.iter().any(|own| own.name == target.name) {
            found.entry(target.name.clone()).or_insert((target, Vec::new())).1.push(source);
        }
    }
    let mut opened: Vec<Box<dyn DeadLetterQueue>> = Vec::new();
    for (queue, sources) in found.into_values() {
        match redrive(&queue).await {
            Err(error) if error.kind == ErrorKind::QueueNotFound => continue,
            Err(error) => return Err(error),
            Ok(None) => {}
            Ok(Some(_)) => {
                return Err(ErrorKind::InvalidSource.because(format!(
                    "{} has a redrive policy of its own, so reading it would move its messages on; remove that policy",
                    queue.name
                )));
            }
        }
        let (account, window, passed_over) = (account.clone(), ReceiveWindow::new(1), HashSet::new());
        opened.push(Box::new(DeadLetters { account, queue, sources, window, passed_over, refusal: None }));
    }
    Ok(opened)
}

fn attribute(message: &Message, name: MessageSystemAttributeName) -> Option<&str> {
    message.attributes()?.get(&name).map(String::as_str)
}

fn note(message: &Message) -> Option<Note> {
    serde_json::from_str(message.message_attributes()?.get(NOTE)?.string_value()?).ok()
}

/// The name of the queue in which it died.
fn origin(message: &Message) -> Option<String> {
    let moved_from = attribute(message, DeadLetterQueueSourceArn).and_then(|arn| arn.rsplit(':').next());
    moved_from.map(Into::into).or_else(|| note(message)?.queue)
}

fn size(message: &Message) -> usize {
    let attributes = message.message_attributes.iter().flatten().map(|(name, value)| {
        name.len()
            + value.string_value().map_or(0, str::len)
            + value.binary_value().map_or(0, |blob| blob.as_ref().len())
    });
    message.body().map_or(0, str::len) + attributes.sum::<usize>()
}

/// The entries of a batch request, each with its index as its id.
fn entries<M, E>(messages: &[M], entry: impl Fn(String, &M) -> Result<E, BuildError>) -> Result<Option<Vec<E>>> {
    let entries = messages.iter().enumerate().map(|(index, message)| entry(index.to_string(), message));
    entries
        .collect::<Result<_, _>>()
        .map(Some)
        .map_err(|error| ErrorKind::BadReply.because(format!("SQS gave an incomplete message: {error}")))
}

fn copy(id: String, message: &Message, to: &Source) -> Result<SendMessageBatchRequestEntry, BuildError> {
    let mut attributes = message.message_attributes.clone().unwrap_or_default();
    attributes.remove(NOTE);
    let mut copy = SendMessageBatchRequestEntry::builder()
        .id(id)
        .set_message_body(message.body.clone())
        .set_message_attributes(Some(attributes))
        .set_message_group_id(attribute(message, MessageGroupId).map(Into::into))
        // Under its first deduplication id, SQS would confirm a copy and drop it for five minutes.
        .set_message_deduplication_id(message.message_id.clone().filter(|_| to.name.ends_with(".fifo")));
    if let Some(trace) = attribute(message, AwsTraceHeader) {
        let trace = MessageSystemAttributeValue::builder().data_type("String").string_value(trace).build()?;
        copy = copy.message_system_attributes(MessageSystemAttributeNameForSends::AwsTraceHeader, trace);
    }
    copy.build()
}

fn refused(action: &str, queue: &str, code: &str) -> Error {
    ErrorKind::BadReply.because(format!("SQS refused {action} on {queue} for a message ({})", code.escape_debug()))
}

fn build_transfer_config() -> aws_sdk_sqs::config::Builder {
    aws_sdk_sqs::Config::builder().timeout_config(TimeoutConfig::builder().operation_timeout(TRANSFER_TIMEOUT).build())
}

/// The ids of the messages that were moved, and why any other was refused.
#[derive(Default)]
struct MoveResult {
    moved_ids: HashSet<Option<String>>,
    refusal: Option<Error>,
}

impl DeadLetters {
    /// `None` if the message is not this pool's.
    fn source_of(&self, message: &Message) -> Option<&Source> {
        match (origin(message), self.sources.as_slice()) {
            (None, [only]) => Some(only),
            (name, sources) => sources.iter().find(|source| Some(&source.name) == name.as_ref()),
        }
    }

    /// Up to `limit` messages, as one batch for each request.
    async fn receive_batches(&mut self, limit: usize) -> Result<Vec<Vec<Message>>> {
        loop {
            let count = self.window.message_count().min(limit);
            let results = join_all((0..count).step_by(BATCH).map(|start| self.receive(count - start))).await;
            match results.into_iter().collect::<Result<Vec<_>>>() {
                Ok(batches) => {
                    self.window.record_sizes(batches.iter().flatten().map(size));
                    return Ok(batches);
                }
                // Large messages after small ones can exceed the limit on a reply.
                Err(error) if error.kind == ErrorKind::BadReply && count > 1 => self.window.shrink_to_one(),
                Err(error) => return Err(error),
            }
        }
    }

    async fn receive(&self, limit: usize) -> Result<Vec<Message>> {
        let request = self.account.sqs().await.receive_message().queue_url(self.queue.url(&self.account).await?);
        let request = request.max_number_of_messages(limit.min(BATCH) as i32).visibility_timeout(HIDDEN_SECONDS);
        // Without a wait, SQS asks only some of its servers, and may find nothing.
        let request = request.wait_time_seconds(1).message_system_attribute_names(All).message_attribute_names("All");
        let reply = request.customize().config_override(build_transfer_config()).send().await;
        let reply = reply.map_err(|error| self.account.explain(error, "sqs:ReceiveMessage", self.name()))?;
        Ok(reply.messages.unwrap_or_default())
    }

    async fn show_again(&self, receipt_handles: &[Option<String>]) -> Result<()> {
        let entries = entries(receipt_handles, |id, receipt_handle| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id).visibility_timeout(0);
            entry.set_receipt_handle(receipt_handle.clone()).build()
        })?;
        let request = self.account.sqs().await.change_message_visibility_batch().set_entries(entries);
        let reply = request.queue_url(self.queue.url(&self.account).await?).send().await;
        reply.map(drop).map_err(|error| self.account.explain(error, "sqs:ChangeMessageVisibility", self.name()))
    }

    fn describe(&self, message: &Message, max_body_bytes: usize) -> DeadLetter {
        // The receive count is no use here: each peek raises it.
        let note = note(message).or_else(|| {
            let reason = Some(format!("maxReceiveCount in {}", origin(message)?));
            Some(Note { reason, attempts: self.source_of(message).and_then(|source| source.attempts), queue: None })
        });
        let Note { reason, attempts, .. } = note.unwrap_or_default();
        let millis = attribute(message, SentTimestamp).and_then(|millis| millis.parse().ok());
        let body = message.body().unwrap_or_default().as_bytes();
        DeadLetter {
            id: message.message_id.clone(),
            sent_at: millis.and_then(|millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))),
            attempts,
            reason: reason.map(|reason| reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into()),
            body: body[..body.len().min(max_body_bytes)].into(),
        }
    }

    async fn send_back(&self, batch: &[Message]) -> Result<MoveResult> {
        let mut result = MoveResult::default();
        for source in &self.sources {
            let its_own = |message: &&Message| self.source_of(message).is_some_and(|own| own.name == source.name);
            let messages: Vec<_> = batch.iter().filter(its_own).collect();
            let fit_together = messages.iter().copied().map(size).sum::<usize>() < BATCH_BYTES;
            for messages in messages.chunks(if fit_together { BATCH } else { 1 }) {
                let is_accepted = self.move_to(source, messages, &mut result).await?;
                if !is_accepted && messages.len() > 1 {
                    for message in messages {
                        self.move_to(source, &[message], &mut result).await?;
                    }
                }
            }
        }
        Ok(result)
    }

    /// False if SQS refused the whole request, which one invalid message can cause.
    async fn move_to(&self, source: &Source, messages: &[&Message], result: &mut MoveResult) -> Result<bool> {
        let (account, sqs) = (&self.account, self.account.sqs().await);
        let copies = entries(messages, |id, message| copy(id, message, source))?;
        let sent = sqs.send_message_batch().queue_url(&source.url).set_entries(copies).customize();
        let sent = sent.config_override(build_transfer_config()).send().await;
        let sent = match sent.map_err(|error| account.explain(error, "sqs:SendMessage", &source.name)) {
            Err(error) if error.kind == ErrorKind::BadReply => {
                if messages.len() == 1 {
                    result.refusal.get_or_insert(error);
                }
                return Ok(false);
            }
            sent => sent?,
        };
        let confirmed: Vec<_> =
            sent.successful.iter().filter_map(|copy| messages.get(copy.id.parse::<usize>().ok()?)).collect();
        if !confirmed.is_empty() {
            let originals = entries(&confirmed, |id, message| {
                DeleteMessageBatchRequestEntry::builder()
                    .id(id)
                    .set_receipt_handle(message.receipt_handle.clone())
                    .build()
            })?;
            let request = sqs.delete_message_batch().queue_url(self.queue.url(account).await?).set_entries(originals);
            let deleted =
                request.send().await.map_err(|error| account.explain(error, "sqs:DeleteMessage", self.name()))?;
            if let Some(failure) = deleted.failed.first() {
                return Err(refused("sqs:DeleteMessage", self.name(), &failure.code));
            }
        }
        result.moved_ids.extend(confirmed.iter().map(|message| message.message_id.clone()));
        if let Some(failure) = sent.failed.first() {
            result.refusal.get_or_insert_with(|| refused("sqs:SendMessage", &source.name, &failure.code));
        }
        Ok(true)
    }
}

#[async_trait]
impl DeadLetterQueue for DeadLetters {
    fn name(&self) -> &str {
        &self.queue.name
    }

    /// With those that an interrupted run has hidden.
    async fn depth(&self) -> Result<u64> {
        let names = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        let counts = self.queue.attributes(&self.account, &names).await?;
        crate::broker::total(names.map(|name| counts.number(&name)))
            .ok_or_else(|| ErrorKind::BadReply.because(format!("SQS gave no counts for queue {}", self.name())))
    }

    async fn peek(&mut self, limit: usize, max_body_bytes: usize) -> Result<Vec<DeadLetter>> {
        let (mut letters, mut receipt_handles, mut repeat_count) = (Vec::new(), BTreeMap::new(), 0);
        // A FIFO queue gives a message group to one request only, so the first asks for a whole batch.
        self.window = ReceiveWindow::new(BATCH);
        // On a slow link, messages become visible again before the last is received.
        while letters.len() < limit && repeat_count <= letters.len() {
            let messages: Vec<_> = self.receive_batches(limit - letters.len()).await?.into_iter().flatten().collect();
            if messages.is_empty() {
                break;
            }
            for message in messages {
                if receipt_handles.insert(message.message_id.clone(), message.receipt_handle.clone()).is_some() {
                    repeat_count += 1;
                } else {
                    letters.push(self.describe(&message, max_body_bytes));
                }
            }
        }
        for receipt_handles in receipt_handles.into_values().collect::<Vec<_>>().chunks(BATCH) {
            self.show_again(receipt_handles).await?;
        }
        Ok(letters)
    }

    async fn redrive(&mut self, limit: usize) -> Result<usize> {
        let mut repeat_count = 0;
        // Messages that were passed over become visible again, and must not hide those behind them.
        while repeat_count <= self.passed_over.len() {
            let batches = self.receive_batches(limit).await?;
            if batches.iter().all(Vec::is_empty) {
                break;
            }
            // Every batch runs to its end: one that was cut short between send and delete would be repeated.
            let results = join_all(batches.iter().map(|batch| self.send_back(batch))).await;
            let mut moved_count = 0;
            for (batch, result) in batches.iter().zip(results) {
                let MoveResult { moved_ids, refusal } = result?;
                moved_count += moved_ids.len();
                self.refusal = self.refusal.take().or(refusal);
                for message in batch.iter().filter(|message| !moved_ids.contains(&message.message_id)) {
                    repeat_count += usize::from(!self.passed_over.insert(message.message_id.clone()));
                }
            }
            if moved_count > 0 {
                return Ok(moved_count);
            }
        }
        self.refusal.take().map_or(Ok(0), |Error { kind, message }| {
            Err(kind.because(format!("{message}; what it refused stays in {}", self.name())))
        })
    }

    fn redrive_warning(&self) -> Option<&'static str> {
        self.name()
            .ends_with(".fifo")
            .then_some("each message joins the end of its group, behind any that were sent after it")
    }
}
