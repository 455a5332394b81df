//! URLs and queue names that the workers' own clients take.

use anyhow::Result;
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{With, pool, secret, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq, SECRET};

use super::run_pool;
use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(kombus_scheme_works_inline),
        case!(a_failover_list_uses_whichever_node_is_up),
        case!(a_queue_name_may_hold_any_character),
    ]
}

async fn kombus_scheme_works_inline(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(10, 0.0)).await?;
    let source = json!({"rabbitmq": {"url": format!("py{}", broker.url()), "urlFrom": null}});
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&["jobs"]).with(source))).await?;
    s.reaches_replicas(2).await
}

async fn a_failover_list_uses_whichever_node_is_up(s: &Scenario) -> Result<()> {
    let (broker, proxies) = (s.broker::<RabbitMq>(&["jobs"]).await?, [Proxy::default(), Proxy::default()]);
    let mut urls = Vec::new();
    for proxy in &proxies {
        let front = proxy.front(s.bed, broker.amqp).await?;
        urls.push(broker.url().replace(&broker.amqp.to_string(), &front.to_string()));
    }
    s.apply(&secret(SECRET, json!({"AMQP_URL": urls.join(";")}))).await?;
    proxies[0].set(Behaviour::Refuse);
    broker.send("jobs", &Job::burst(10, 0.0)).await?;
    let _operator = run_pool(s, &broker, json!({})).await?;
    s.reaches_replicas(2).await?;

    proxies[0].set(Behaviour::Forward);
    proxies[1].set(Behaviour::Hang);
    broker.send("jobs", &Job::burst(10, 0.0)).await?;
    s.reaches_replicas(4).await
}

async fn a_queue_name_may_hold_any_character(s: &Scenario) -> Result<()> {
    let queues = ["jobs[eu]|fast", r"a^b\c {d} 50%?#/e", "pedidos-año"];
    let broker = s.broker::<RabbitMq>(&queues).await?;
    let _operator = s.run_pool(&sleepers(0), &pool(broker.source(&queues))).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "").await?;
    for queue in queues {
        broker.send(queue, &Job::burst(1, 0.0)).await?;
        super::reject_next(&broker, queue).await?;
    }
    s.reports("/observation/deadLetters", 3).await
}
