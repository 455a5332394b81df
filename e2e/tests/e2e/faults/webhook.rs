//! The way in.

use anyhow::{Result, ensure};
use axum::http::StatusCode;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq, Webhook};
use workerpool_e2e::wait::wait_until;

pub async fn the_webhook_says_yes_only_to_what_the_broker_holds(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?.behind(s.bed, &proxy).await?;
    let webhook = Webhook::start(s, &broker).await?;
    assert_eq!(webhook.post(&json!({"id": "7"})).await?, StatusCode::BAD_REQUEST);
    assert_eq!(webhook.post(&Job::new(0.0)).await?, StatusCode::SERVICE_UNAVAILABLE, "no queue is bound yet");

    let spec = json!({
        "subscribe": {"exchange": "amq.topic"},
        "admission": {"maxBacklog": 5},
        "scaling": {"maxConcurrency": 0},
    });
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"])).with_spec(spec)).await?;
    s.wait_for_condition("SettingsEnforced", true, "InEffect|PartlyUnsupported", "").await?;
    let mut accepted = Vec::new();
    for job in Job::burst(20, 0.0) {
        match webhook.post(&job).await? {
            StatusCode::OK => accepted.push(job.id),
            status => assert_eq!(status, StatusCode::TOO_MANY_REQUESTS),
        }
    }
    assert!((5..20).contains(&accepted.len()), "{accepted:?}");
    let held = broker.take("jobs", broker.depth("jobs").await?.try_into()?).await?;
    assert_eq!(held.into_iter().map(|job| job.id).collect::<Vec<_>>(), accepted);

    proxy.set(Behaviour::Refuse);
    wait_until("the connections to be cut", async || {
        ensure!(proxy.open_connections() == 0);
        Ok(())
    })
    .await?;
    assert_eq!(webhook.post(&Job::new(0.0)).await?, StatusCode::SERVICE_UNAVAILABLE);
    proxy.set(Behaviour::Forward);
    wait_until("the webhook to accept again", async || {
        ensure!(webhook.post(&Job::new(0.0)).await? == StatusCode::OK);
        Ok(())
    })
    .await?;
    assert_eq!(broker.depth("jobs").await?, 1);
    Ok(())
}
