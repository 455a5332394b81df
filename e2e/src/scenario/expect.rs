//! The states that tests wait for. Without a name, each is about the pool and Deployment `NAME`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::manifests::NAME;
use super::{Operator, POD, POOL, Scenario};
use crate::job::Job;
use crate::ledger::Ledger;
use crate::wait::{assert_holds_for, wait_until};

impl Scenario {
    /// Each value that the Deployment's `spec.replicas` has had, in order.
    pub fn replica_history(&self) -> Vec<i32> {
        self.history.counts(NAME)
    }

    pub async fn reaches_replicas(&self, count: i32) -> Result<()> {
        self.reaches_replicas_of(NAME, count).await
    }

    pub async fn reaches_replicas_of(&self, deployment: &str, count: i32) -> Result<()> {
        wait_until(&format!("{deployment} to have {count} replicas"), async || {
            let history = self.history.counts(deployment);
            ensure!(history.last() == Some(&count), "its history is {history:?}");
            Ok(())
        })
        .await
    }

    /// Fails unless the Deployment has `count` replicas now, and no others for all of `span`.
    pub async fn holds_replicas(&self, count: i32, span: Duration) -> Result<()> {
        let before = self.replica_history();
        assert_holds_for(span, &format!("a steady {count} replicas"), async || {
            let history = self.replica_history();
            ensure!(history == before && history.last() == Some(&count), "the history is {history:?}");
            Ok(())
        })
        .await
    }

    /// Waits until the namespace has exactly `count` pods, all of them Ready, and returns them.
    pub async fn runs_pods(&self, count: usize) -> Result<Vec<Value>> {
        wait_until(&format!("{count} pods"), async || {
            let pods = self.list(POD).await?;
            let ready = pods.iter().filter(|pod| {
                pod["metadata"]["deletionTimestamp"].is_null()
                    && condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True")
            });
            let (all, ready) = (pods.len(), ready.count());
            ensure!(all == count && ready == count, "{ready} of {all} are ready");
            Ok(pods)
        })
        .await
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.get(POOL, NAME).await?["status"].take())
    }

    /// Waits until the status has `value` at `pointer`, such as `/observation/ready`.
    pub async fn reports(&self, pointer: &str, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        wait_until(&format!("status{pointer} to be {value}"), async || {
            let status = self.status().await?;
            let found = status.pointer(pointer).unwrap_or(&Value::Null);
            ensure!(*found == value, "it is {found}");
            Ok(())
        })
        .await
    }

    /// Waits until a condition of the pool's current spec has `status` and `reason`, and mentions `text`.
    /// A test that is generic over brokers may give several reasons, separated by `|`.
    pub async fn wait_for_condition(&self, kind: &str, status: bool, reason: &str, text: &str) -> Result<()> {
        self.wait_for_pool_condition(NAME, kind, status, reason, text).await
    }

    pub async fn wait_for_pool_condition(
        &self,
        pool: &str,
        kind: &str,
        status: bool,
        reason: &str,
        text: &str,
    ) -> Result<()> {
        let status = if status { "True" } else { "False" };
        wait_until(&format!("{pool} to have {kind}={status} with reason {reason}, mentioning {text:?}"), async || {
            let pool = self.get(POOL, pool).await?;
            let current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"];
            ensure!(current, "its status is not about the current spec");
            let found = condition(&pool, kind).context("it has no such condition")?;
            let message = found["message"].as_str().unwrap_or_default();
            let has_reason = reason.split('|').any(|reason| found["reason"] == reason);
            ensure!(found["status"] == status && has_reason && message.contains(text), "it is {found}");
            Ok(())
        })
        .await
    }

    /// Waits until the pool's series of this name has `value`.
    pub async fn exports(&self, operator: &Operator, metric: &str, value: f64) -> Result<()> {
        wait_until(&format!("{metric} to be {value}"), async || {
            let found = operator.metric(metric, NAME).await?;
            ensure!(found == value, "it is {found}");
            Ok(())
        })
        .await
    }

    /// Waits until a worker has completed each of `jobs`.
    pub async fn completes(&self, jobs: &[Job]) -> Result<Ledger> {
        wait_until("every job to be done", async || {
            let ledger = self.ledger()?;
            let left = ledger.unfinished(jobs).len();
            ensure!(left == 0, "{left} of {} are not", jobs.len());
            Ok(ledger)
        })
        .await
    }
}

/// The condition of this type in any object's status.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == kind)
}
