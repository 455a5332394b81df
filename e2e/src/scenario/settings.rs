//! Waiting for settings, events and rollouts.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::manifests::NAME;
use super::{DEPLOYMENT, EVENT, Scenario};
use crate::wait::{seconds, stays, wait_until};

impl Scenario {
    /// Waits until the setting whose name starts with `name` has `state`, and its detail mentions `text`.
    pub async fn has_setting(&self, name: &str, state: &str, text: &str) -> Result<()> {
        wait_until(&format!("{name} to be {state}, mentioning {text:?}"), async || {
            let status = self.status().await?;
            let mut settings = status["settings"].as_array().into_iter().flatten();
            let found =
                settings.find(|setting| words(&setting["name"]).starts_with(name)).context("it is not listed")?;
            ensure!(found["state"] == state && words(&found["detail"]).contains(text), "it is {found}");
            Ok(())
        })
        .await
    }

    pub async fn has_event(&self, reason: &str, text: &str) -> Result<()> {
        wait_until(&format!("an event {reason} mentioning {text:?}"), async || {
            let events = self.list(EVENT).await?;
            let notes: Vec<_> =
                events.iter().filter(|event| event["reason"] == reason).map(|event| words(&event["message"])).collect();
            ensure!(notes.iter().any(|note| note.contains(text)), "there are {notes:?}");
            Ok(())
        })
        .await
    }

    /// The values of the first container's variables, by name.
    pub async fn worker_env(&self) -> Result<Value> {
        let env = self.get(DEPLOYMENT, NAME).await?["spec"]["template"]["spec"]["containers"][0]["env"].take();
        Ok(env.as_array().into_iter().flatten().map(|entry| (words(&entry["name"]), entry["value"].clone())).collect())
    }

    /// Waits until the Deployment has had `count` templates, and fails if it gets another in the next passes.
    pub async fn holds_revision(&self, count: usize) -> Result<()> {
        let revision = async || anyhow::Ok(self.history.revision(NAME));
        wait_until(&format!("revision {count}"), async || {
            ensure!(revision().await? >= count, "it is {}", revision().await?);
            Ok(())
        })
        .await?;
        let found = stays(seconds(5), "the revision", revision).await?;
        ensure!(found == count, "the Deployment has had {found} templates, not {count}");
        Ok(())
    }

    /// Waits until `count` pods run the current template, and no others are left.
    pub async fn rolled_out(&self, count: usize) -> Result<()> {
        self.kubectl(&["rollout", "status", "--timeout=2m", "deployment", NAME]).await?;
        self.runs_pods(count).await.map(drop)
    }
}

fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
