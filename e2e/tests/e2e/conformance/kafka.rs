use std::collections::HashMap;

use anyhow::Result;
use rdkafka::Message;
use serde_json::{Value, json};
use workerpool_e2e::Bed;
use workerpool_e2e::proxy::Proxy;
use workerpool_e2e::servers::Kafka;

use super::Subject;

impl Subject for Kafka {
    /// A topic, and the offsets to commit for it.
    type Held = (String, Vec<i64>);
    // A record counts as lag until it is committed.
    const WITH_THREE_HELD: (u64, Option<u64>) = (7, None);
    const NONE_IN_FLIGHT: Option<u64> = None;

    async fn through(mut self, _: &Bed, proxy: &Proxy) -> Result<Self> {
        self.address = self.server.behind(proxy).await?;
        Ok(self)
    }

    async fn receive(&self, queue: &str, count: usize) -> Result<Self::Held> {
        let read: HashMap<_, _> =
            self.read(queue, count)?.iter().map(|one| (one.partition(), one.offset() + 1)).collect();
        let next =
            (0..).zip(self.unread(queue)?).map(|(partition, (from, _))| read.get(&partition).copied().unwrap_or(from));
        Ok((queue.into(), next.collect()))
    }

    async fn acknowledge(&self, (queue, offsets): Self::Held) -> Result<()> {
        self.commit(&queue, &offsets).await
    }

    async fn configuration(&self, queue: &str) -> Result<Value> {
        Ok(json!([self.partitions(queue)?, self.partitions(&format!("{queue}-dlq")).ok()]))
    }
}
