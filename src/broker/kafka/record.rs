//! A record of a dead-letter topic, and the headers that workers add to it.

use std::time::SystemTime;

use rdkafka::{Message, message::BorrowedMessage};

use super::{
    native::{self, Headers},
    reader::timestamp,
};
use crate::broker::DeadLetter;

/// What a worker adds to a dead letter starts with this.
pub const HEADER_PREFIX: &str = "workerpool-";
// Ours, then Spring Kafka's.
pub const TOPIC_HEADERS: [&str; 2] = ["workerpool-topic", "kafka_dlt-original-topic"];
const REASON_HEADERS: [&str; 2] = ["workerpool-reason", "kafka_dlt-exception-message"];
const MAX_HEADER_TEXT_BYTES: usize = 4096;

pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub sent_at: Option<SystemTime>,
    pub key: Option<Vec<u8>>,
    pub body: Option<Vec<u8>>,
    pub headers: Headers,
    /// Of the key, the headers and the whole body.
    pub byte_count: usize,
}

impl Record {
    pub fn from_message(message: &BorrowedMessage, max_body_bytes: usize) -> Self {
        let headers = native::read_headers(message);
        let header_bytes: usize =
            headers.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len)).sum();
        Self {
            partition: message.partition(),
            offset: message.offset(),
            sent_at: timestamp(message),
            key: message.key().map(Vec::from),
            body: message.payload().map(|body| body[..body.len().min(max_body_bytes)].to_vec()),
            headers,
            byte_count: message.key_len() + header_bytes + message.payload_len(),
        }
    }

    pub fn format_id(&self) -> String {
        format!("{}@{}", self.partition, self.offset)
    }

    /// The last one, because a record that has failed before carries the earlier ones too.
    pub fn find_header(&self, names: &[&str]) -> Option<String> {
        let value = self.headers.iter().rfind(|(name, _)| names.contains(&name.as_str()))?.1.as_ref()?;
        Some(String::from_utf8_lossy(&value[..value.len().min(MAX_HEADER_TEXT_BYTES)]).into_owned())
    }

    pub fn into_dead_letter(self) -> DeadLetter {
        DeadLetter {
            id: Some(self.format_id()),
            sent_at: self.sent_at,
            attempts: self.find_header(&["workerpool-attempts"]).and_then(|number| number.parse().ok()),
            reason: self.find_header(&REASON_HEADERS),
            body: self.body.unwrap_or_default(),
        }
    }
}
