//! Peek and redrive over AMQP. Whatever is not acknowledged returns when its channel closes, also after a kill.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use lapin::{
    Confirmation,
    message::Delivery,
    options::BasicPublishOptions,
    types::{AMQPValue, FieldTable, ShortString},
};
use serde_json::Value;

use super::{
    Server,
    capacity::FreeCapacity,
    management::missing_queue,
    message::{WORKERS_COUNT, deaths, first_routing_key, header, headers_of_copy, text},
    policy_match::PolicyMatcher,
    queue::Queue,
    receiver::{Receiver, compute_timeout, explain},
    routes::Destination,
};
use crate::{
    broker::{DeadLetter, DeadLetterQueue, Error, ErrorKind, Result, within},
    settings::DeadLettering,
};

struct DeadLetters {
    server: Arc<Server>,
    receiver: Receiver,
    /// The pool's queues whose dead letters come here.
    sources: Vec<Queue>,
    /// Of each of those that has a length limit, by name.
    capacities: HashMap<String, FreeCapacity>,
    /// Of the whole virtual host; read for the first redrive.
    queue_names: Option<HashSet<String>>,
    /// What stopped the last batch. It is returned by the next call, so that the batch's count is not lost.
    pending_error: Option<Error>,
}

pub async fn open(server: &Arc<Server>, own: &[String], wish: &DeadLettering) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
    let (api, mut found) = (&server.management, BTreeMap::<_, Vec<_>>::new());
    if let Some(message) = api.read_version().await?.explain_unsupported() {
        return Err(ErrorKind::InvalidSource.because(message));
    }
    let mut matcher = PolicyMatcher::read(api).await?;
    for name in own {
        let source = matcher.read_confirmed_queue(name).await?.ok_or_else(|| missing_queue(name, &api.vhost))?;
        let targets = match &wish.name {
            Some(named) => matcher.read_queue(named).await?.into_iter().collect(),
            None => Some(matcher.read_dead_letter_targets(&source).await?)
                .filter(|targets| Destination::from_targets(targets) != Destination::RetryQueue)
                .unwrap_or_default(),
        };
        if let [one, other, ..] = targets.as_slice() {
            return Err(ErrorKind::InvalidSource.because(format!(
                "dead letters of {name} may go to both {} and {}; choose one with --from",
                one.name, other.name
            )));
        }
        for target in targets.into_iter().filter(|target| !own.contains(&target.name)) {
            found.entry(target.name).or_default().push(source.clone());
        }
    }
    let mut opened: Vec<Box<dyn DeadLetterQueue>> = Vec::new();
    for (name, sources) in found {
        let queue = matcher.read_confirmed_queue(&name).await?.ok_or_else(|| missing_queue(&name, &api.vhost))?;
        if let Some(cause) = explain_unsafe_read(&queue) {
            return Err(ErrorKind::InvalidSource.because(format!("{name} {cause}")));
        }
        let (server, receiver) = (server.clone(), Receiver::open(server.clone(), name).await?);
        let (capacities, queue_names, pending_error) = Default::default();
        opened.push(Box::new(DeadLetters { server, receiver, sources, capacities, queue_names, pending_error }));
    }
    Ok(opened)
}

/// Why receiving from `queue`, and returning the messages, could lose some.
fn explain_unsafe_read(queue: &Queue) -> Option<String> {
    if queue.auto_delete || !queue.is_work_queue() {
        return Some("is a stream or auto-delete, so it cannot be read safely; use RabbitMQ's own tools".into());
    }
    if queue.is_quorum() && !queue.is_policy_confirmed {
        return Some("may have a delivery limit, since RabbitMQ does not show its policy; enable the management plugin's metrics collector".into());
    }
    let remediation = if queue.version.has_default_delivery_limit() {
        "set delivery-limit to -1 in its policy, and declare it without x-delivery-limit"
    } else {
        "before RabbitMQ 4.0 that includes -1, so remove delivery-limit from its policy, or shovel its messages to a queue without x-delivery-limit"
    };
    let returns = queue.delivery_limit()?;
    Some(format!(
        "is a quorum queue that drops a message after {returns} returns, and each look at one is a return; {remediation}"
    ))
}

impl DeadLetters {
    /// The queue to send it back to, and how it died there. `None` if it is not this pool's.
    fn origin<'a>(&'a self, delivery: &'a Delivery) -> Option<(&'a Queue, Option<&'a FieldTable>)> {
        match (deaths(delivery).next(), self.sources.as_slice()) {
            (None, [only]) => Some((only, None)),
            _ => deaths(delivery).find_map(|death| {
                let queue = text(death, "queue")?;
                Some((self.sources.iter().find(|source| source.name == queue)?, Some(death)))
            }),
        }
    }

    fn describe(&self, delivery: &Delivery, max_body_bytes: usize) -> DeadLetter {
        let (origin, death) = (self.origin(delivery), deaths(delivery).next());
        let reason = death.and_then(|death| text(death, "reason"));
        let returns = match reason.as_deref() {
            Some("delivery_limit") => origin.and_then(|(source, _)| source.delivery_limit()),
            _ => header(delivery, WORKERS_COUNT).and_then(AMQPValue::as_long_long_int),
        };
        let died_at = death.and_then(|death| death.inner().get("time")?.as_timestamp());
        let sent_at = delivery.properties.timestamp().or(died_at);
        let queue = death.and_then(|death| text(death, "queue"));
        DeadLetter {
            id: delivery
                .properties
                .message_id()
                .as_ref()
                .or(delivery.properties.correlation_id().as_ref())
                .map(ToString::to_string),
            sent_at: sent_at.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))),
            attempts: returns.and_then(|returns| u64::try_from(returns).ok()).map(|returns| returns.saturating_add(1)),
            reason: reason.zip(queue).map(|(reason, queue)| format!("{reason} in {queue}")),
            body: delivery.data[..delivery.data.len().min(max_body_bytes)].to_vec(),
        }
    }

    /// Returns how many were moved. The others stay unacknowledged, and so out of the way.
    async fn send_back(&mut self, batch: &[Delivery]) -> Result<usize> {
        let (mut capacities, mut copies, mut full) = (std::mem::take(&mut self.capacities), Vec::new(), None);
        for source in self.sources.iter().filter(|source| source.has_length_limit()) {
            let capacity = FreeCapacity::read(&self.server, source, capacities.get(&source.name)).await?;
            capacities.insert(source.name.clone(), capacity);
        }
        let channel = self.receiver.channel();
        for delivery in batch {
            let Some((source, death)) = self.origin(delivery) else { continue };
            if capacities.get_mut(&source.name).is_some_and(|capacity| !capacity.try_reserve(delivery.data.len())) {
                full = Some(&source.name);
                break;
            }
            // The default exchange reaches this queue alone. BCC does the routing, so that the message
            // can keep its key, unless that is the name of another queue.
            let names_a_queue =
                |key: &String| key.starts_with("amq.") || self.queue_names.iter().any(|names| names.contains(key));
            let key = death.and_then(first_routing_key).filter(|key| !names_a_queue(key));
            let key = key.and_then(|key| ShortString::try_new(key).ok());
            let properties =
                delivery.properties.clone().with_headers(headers_of_copy(delivery, key.as_ref().map(|_| source)));
            let key = key.unwrap_or_else(|| source.name.as_str().into());
            let options = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
            let copy = channel.basic_publish("".into(), key, options, &delivery.data, properties);
            copies.push((delivery, source, copy.await.map_err(explain)?));
        }
        let mut confirmed = Vec::new();
        for (delivery, source, copy) in copies {
            match copy.await.map_err(explain)? {
                Confirmation::Ack(None) => confirmed.push(delivery),
                Confirmation::Nack(None) => full = Some(&source.name),
                // A return does not say which copy it is about, so none of them counts.
                _ => return Err(missing_queue(&source.name, &self.server.management.vhost)),
            }
        }
        for delivery in &confirmed {
            delivery.ack(Default::default()).await.map_err(explain)?;
        }
        // Acknowledgements get no answer, so a question follows them before the program can end.
        self.depth().await?;
        let explain_full = |queue| {
            ErrorKind::BadReply.because(format!(
                "queue {queue} is full: it has reached its max-length or max-length-bytes; let it drain, and run this again"
            ))
        };
        (self.pending_error, self.capacities) = (full.map(explain_full), capacities);
        Ok(confirmed.len())
    }
}

#[async_trait]
impl DeadLetterQueue for DeadLetters {
    fn name(&self) -> &str {
        &self.receiver.queue
    }

    async fn depth(&self) -> Result<u64> {
        self.receiver.read_depth().await
    }

    async fn peek(&mut self, limit: usize, max_body_bytes: usize) -> Result<Vec<DeadLetter>> {
        let mut letters = Vec::new();
        while letters.len() < limit
            && let Some(delivery) = self.receiver.receive_one().await?
        {
            letters.push(self.describe(&delivery, max_body_bytes));
        }
        self.receiver.requeue_all().await?;
        Ok(letters)
    }

    async fn redrive(&mut self, limit: usize) -> Result<usize> {
        if self.queue_names.is_none() {
            let query = [("disable_stats", "true"), ("columns", "name")];
            let queues: Vec<Value> = self.server.management.list("queues", &query).await?;
            self.queue_names = Some(queues.iter().filter_map(|queue| Some(queue["name"].as_str()?.into())).collect());
        }
        let server = self.server.clone();
        loop {
            self.pending_error.take().map_or(Ok(()), Err)?;
            let batch = self.receiver.receive_batch(limit).await?;
            if batch.is_empty() {
                return self.receiver.explain_skipped().map_or(Ok(0), Err);
            }
            let timeout = compute_timeout(batch.iter().map(|delivery| delivery.data.len()).sum());
            match within(timeout, &server.amqp.connector.name, self.send_back(&batch)).await? {
                0 => {}
                moved_count => return Ok(moved_count),
            }
        }
    }

    fn redrive_warning(&self) -> Option<&'static str> {
        let can_drop = |source: &Queue| source.message_ttl().is_some() && source.dead_letter_target().is_none();
        let warning =
            "its queue has a message-ttl and no dead-letter route, and drops a copy that no worker takes in time";
        self.sources.iter().any(can_drop).then_some(warning)
    }
}
