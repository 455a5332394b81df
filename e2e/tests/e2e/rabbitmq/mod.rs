//! RabbitMQ as users run it: their queues and policies, several versions, and a cluster.

mod adoption;
mod availability;
mod dead_letter_tools;
mod relay;
mod spellings;
mod versions;

use anyhow::{Result, ensure};
use lapin::options::{BasicConsumeOptions, BasicRejectOptions};
use lapin::{Channel, Consumer};
use serde_json::{Value, json};
use workerpool_e2e::Scenario;
use workerpool_e2e::scenario::Operator;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::rabbitmq::OLDER_VERSIONS;
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::wait_until;

use crate::harness::Case;
use crate::{conformance, dead_letters, policies, redrive};

pub fn cases() -> Vec<Case> {
    let own_cases = [adoption::cases(), dead_letter_tools::cases()].concat();
    let on_every_version = [
        own_cases.clone(),
        conformance::rabbitmq_cases(),
        policies::cases(),
        dead_letters::rabbitmq_cases(),
        redrive::rabbitmq_cases(),
    ]
    .concat();
    let on_older_versions = OLDER_VERSIONS
        .into_iter()
        .flat_map(|version| on_every_version.iter().map(move |case| case.clone().on_rabbitmq(version).slow()));
    let on_one_version =
        [availability::cases(), spellings::cases(), versions::cases(), dead_letter_tools::size_cases()];
    [own_cases, on_one_version.concat(), on_older_versions.collect()].concat()
}

/// Runs a pool on the queue "jobs", with pods that take no messages.
async fn run_pool(s: &Scenario, broker: &RabbitMq, spec: Value) -> Result<Operator> {
    s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"])).with_spec(spec)).await
}

async fn declare_queue(broker: &RabbitMq, queue: &str, queue_type: &str, arguments: Value) -> Result<()> {
    broker.declare_with(queue, arguments.with(json!({"x-queue-type": queue_type}))).await
}

async fn wait_for_depth(broker: &RabbitMq, queue: &str, expected: u64) -> Result<()> {
    wait_until(&format!("{queue} to hold {expected} messages"), async || {
        let actual = broker.depth(queue).await?;
        ensure!(actual == expected, "it holds {actual}");
        Ok(())
    })
    .await
}

async fn list_policy_names(broker: &RabbitMq) -> Result<Vec<String>> {
    let policies = broker.server.get(&["policies", &broker.vhost]).await?;
    Ok(policies.as_array().into_iter().flatten().filter_map(|policy| Some(policy["name"].as_str()?.into())).collect())
}

/// Rejects the next message without requeue, as a worker that gives up does.
async fn reject_next(broker: &RabbitMq, queue: &str) -> Result<()> {
    let channel = broker.connection.create_channel().await?;
    let get = async || channel.basic_get(queue.into(), Default::default()).await?.ok_or(anyhow::anyhow!("it is empty"));
    wait_until("a message", get).await?.reject(BasicRejectOptions { requeue: false }).await?;
    Ok(channel.close(200, "".into()).await?)
}

async fn start_consumer(broker: &RabbitMq, queue: &str) -> Result<(Channel, Consumer)> {
    let channel = broker.connection.create_channel().await?;
    channel.basic_qos(1, Default::default()).await?;
    let consumer =
        channel.basic_consume(queue.into(), "".into(), BasicConsumeOptions::default(), Default::default()).await?;
    Ok((channel, consumer))
}
