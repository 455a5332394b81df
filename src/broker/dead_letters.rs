//! Looking at dead letters and sending them back. Only the plugin does this, with its user's rights.

use std::time::SystemTime;

use async_trait::async_trait;

use super::Result;

#[async_trait]
pub trait DeadLetterQueue: Send + Sync {
    fn name(&self) -> &str;

    /// The dead letters that a redrive would send back.
    async fn depth(&self) -> Result<u64>;

    /// Up to `limit` dead letters. However often it runs, it loses none. Bodies are cut to `max_body_bytes` as they
    /// arrive, so memory does not grow with their size.
    async fn peek(&mut self, limit: usize, max_body_bytes: usize) -> Result<Vec<DeadLetter>>;

    /// Sends up to `limit` dead letters back to the pool's own queue, whole, and returns how many; 0 once
    /// there are no more. Each is removed only after its copy is confirmed, so a kill can repeat one but
    /// never lose one.
    async fn redrive(&mut self, limit: usize) -> Result<usize>;

    /// What a user should know before a redrive.
    fn redrive_warning(&self) -> Option<&'static str> {
        None
    }
}

#[derive(Clone, Debug, Default)]
pub struct DeadLetter {
    pub id: Option<String>,
    pub sent_at: Option<SystemTime>,
    pub attempts: Option<u64>,
    pub reason: Option<String>,
    pub body: Vec<u8>,
}
