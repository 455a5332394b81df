use anyhow::Result;
use serde_json::{Value, json};
use workerpool_e2e::Bed;
use workerpool_e2e::proxy::Proxy;
use workerpool_e2e::servers::redis::{PROCESSING, Redis, Valkey};

use super::Subject;

impl Subject for Redis {
    /// The list that holds them.
    type Held = String;
    const KNOWS_ITS_QUEUES: bool = false;

    async fn through(self, bed: &Bed, proxy: &Proxy) -> Result<Self> {
        self.behind(bed, proxy).await
    }

    async fn receive(&self, queue: &str, count: usize) -> Result<Self::Held> {
        let processing = format!("{queue}{PROCESSING}");
        for _ in 0..count {
            // An empty list gives nil, which is no string.
            self.call::<String>(&["LMOVE", queue, &processing, "RIGHT", "LEFT"]).await?;
        }
        Ok(processing)
    }

    async fn acknowledge(&self, processing: Self::Held) -> Result<()> {
        self.run_command(&["DEL", &processing]).await
    }

    async fn configuration(&self, _: &str) -> Result<Value> {
        Ok(json!(self.statistic("rdb_changes_since_last_save").await?))
    }
}

impl Subject for Valkey {
    type Held = <Redis as Subject>::Held;
    const KNOWS_ITS_QUEUES: bool = Redis::KNOWS_ITS_QUEUES;

    async fn through(self, bed: &Bed, proxy: &Proxy) -> Result<Self> {
        self.0.through(bed, proxy).await.map(Self)
    }

    async fn receive(&self, queue: &str, count: usize) -> Result<Self::Held> {
        self.0.receive(queue, count).await
    }

    async fn acknowledge(&self, processing: Self::Held) -> Result<()> {
        self.0.acknowledge(processing).await
    }

    async fn configuration(&self, queue: &str) -> Result<Value> {
        self.0.configuration(queue).await
    }
}
