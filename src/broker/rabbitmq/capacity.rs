//! How much a redrive may add to a queue with a length limit. A queue with `drop-head` confirms every
//! message, and evicts another for it.

use super::{Server, queue::Queue};
use crate::broker::Result;

pub struct FreeCapacity {
    max_messages: Option<u64>,
    max_bytes: Option<u64>,
    messages: u64,
    /// An upper bound, since RabbitMQ gives bytes only among its statistics.
    bytes: u64,
}

impl FreeCapacity {
    /// `previous` holds what the last batch added.
    pub async fn read(server: &Server, queue: &Queue, previous: Option<&Self>) -> Result<Self> {
        let get_limit = |key| queue.limit(key).and_then(|limit| u64::try_from(limit).ok());
        let (max_messages, max_bytes) = (get_limit("max-length"), get_limit("max-length-bytes"));
        let declared = server.amqp.declare_passively(&queue.name).await?;
        let activity = server.management.read_activity(&queue.name).await?;
        let (previous_messages, previous_bytes) =
            previous.map_or((0, 0), |previous| (previous.messages, previous.bytes));
        let messages = match declared {
            // A quorum queue whose leader is silent declares as zero too.
            Some(declared) if !declared.is_zero() => declared.ready,
            Some(_) => activity.messages_ready.unwrap_or(0).max(previous_messages),
            None => activity.messages_ready.unwrap_or(u64::MAX).max(previous_messages),
        };
        let bytes = match (activity.messages_ready, activity.message_bytes_ready) {
            _ if messages == 0 => 0,
            _ if previous.is_some() && messages <= previous_messages => previous_bytes,
            (Some(counted), Some(bytes)) if counted >= messages => bytes.max(previous_bytes),
            // Messages of unknown size have arrived since the statistics were taken.
            _ => u64::MAX,
        };
        Ok(Self { max_messages, max_bytes, messages, bytes })
    }

    pub fn try_reserve(&mut self, body_bytes: usize) -> bool {
        let (messages, bytes) = (self.messages.saturating_add(1), self.bytes.saturating_add(body_bytes as u64));
        let fits = self.max_messages.is_none_or(|max| messages <= max) && self.max_bytes.is_none_or(|max| bytes <= max);
        if fits {
            (self.messages, self.bytes) = (messages, bytes);
        }
        fits
    }
}
