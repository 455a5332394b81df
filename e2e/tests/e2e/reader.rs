//! A pool's source, opened as the operator opens it but without one, which makes for quick tests.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use workerpool::api::{Access, WorkerPoolSpec};
use workerpool::broker::{self, Broker, ErrorKind, Observation, Report, Secrets, Tenant};
use workerpool::settings::Settings;
use workerpool_e2e::Scenario;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::wait::wait_until;

pub struct Reader {
    pub broker: Arc<dyn Broker>,
    settings: Settings,
}

impl Reader {
    pub async fn open(s: &Scenario, source: Value) -> Result<Self> {
        Self::open_with(s, source, json!({})).await
    }

    /// `changes` is merged into the spec, which must be one that the API server accepts.
    pub async fn open_with(s: &Scenario, source: Value, changes: Value) -> Result<Self> {
        let mut pool = s.dry_run(&manifests::pool(source).with_spec(changes)).await?;
        let spec: WorkerPoolSpec = serde_json::from_value(pool["spec"].take())?;
        let secrets = Secrets::new(s.cluster.client.clone(), &s.namespace);
        let broker = broker::open(&spec, Tenant { secrets: &secrets, may_use_identity: false }).await?;
        Ok(Self { broker, settings: Settings::derive(&spec) })
    }

    /// One reading. It fails if a part is missing.
    pub async fn read(&self) -> broker::Result<Observation> {
        let seen = self.broker.observe().await?;
        seen.incomplete.clone().map_or(Ok(seen), Err)
    }

    /// Waits for a whole reading that passes `check`.
    pub async fn sees(&self, what: &str, check: impl Fn(&Observation) -> bool) -> Result<Observation> {
        wait_until(what, async || {
            let seen = self.read().await?;
            ensure!(check(&seen), "it reads {seen:?}");
            Ok(seen)
        })
        .await
    }

    /// `None` for `in_flight` expects it to be unknown.
    pub async fn counts(&self, ready: u64, in_flight: impl Into<Option<u64>>) -> Result<Observation> {
        let expected = (ready, in_flight.into());
        self.sees(&format!("{expected:?} ready and in flight"), |seen| {
            (seen.reading.ready, seen.reading.in_flight) == expected
        })
        .await
    }

    /// Waits until reading fails in this way, and returns the message.
    pub async fn fails(&self, kind: ErrorKind, text: &str) -> Result<String> {
        wait_until(&format!("{kind:?} mentioning {text:?}"), async || match self.read().await {
            Err(error) if error.kind == kind && error.message.contains(text) => Ok(error.message),
            other => bail!("it reads {other:?}"),
        })
        .await
    }

    /// On a busy machine a write can miss its deadline, so it tries again, as the operator does.
    pub async fn configure(&self, access: Access) -> Result<Report> {
        let answered = async || match self.configure_once(access).await {
            Err(error) if error.kind == ErrorKind::Unreachable => Err(error.into()),
            outcome => Ok(outcome),
        };
        Ok(wait_until("the broker to answer", answered).await??)
    }

    pub async fn configure_once(&self, access: Access) -> broker::Result<Report> {
        self.broker.configure(&self.settings, access).await
    }
}
