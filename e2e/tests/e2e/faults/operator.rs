//! The operator is killed.

use anyhow::Result;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio::time::sleep;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::NAME;
use workerpool_e2e::scenario::{POOL, condition};
use workerpool_e2e::wait::{seconds, wait_until};

use super::brokers::{Front, Subject};
use super::rig::{ATTEMPTS, QUEUE, Rig, row};

const KILLS: usize = 5;

pub async fn a_killed_operator_takes_up_where_it_was<B: Subject>(s: &Scenario) -> Result<()> {
    let mut broker = B::open(s.bed, &s.namespace).await?;
    let front = broker.stall_dead_letter_routing(s).await?;
    let rig = &Rig::new(s, broker, json!({"scaling": {"maxConcurrency": 2}})).await?;
    row("killed while it sets up the dead-letter queue", half_way_through_the_dead_letter_queue(rig, &front)).await?;
    row("killed at random", at_random_moments(rig)).await
}

async fn half_way_through_the_dead_letter_queue(rig: &Rig<'_, impl Subject>, front: &Option<Front>) -> Result<()> {
    let operator = rig.s.start_operator().await?;
    wait_until("the dead-letter queue", async || rig.broker.depth(&format!("{QUEUE}-dlq")).await).await?;
    if let Some(front) = front {
        front.has_stopped_a_request().await?;
        let pool = rig.s.get(POOL, NAME).await?;
        let claim = condition(&pool, "DeadLetterReady");
        assert!(claim.is_none_or(|claim| claim["status"] != "True"), "{claim:?}");
    }
    drop(operator);
    front.iter().for_each(Front::open);

    let operator = rig.start_operator().await?;
    rig.both_pods_work().await?;
    let poison = rig.send([Job::poison()]).await?;
    rig.applies_once(&rig.send(Job::burst(4, 0.0)).await?).await?;
    rig.ends_with(&operator, 1).await?;
    assert_eq!(rig.count(Step::Started, &poison[0])?, ATTEMPTS);
    rig.has_effects(&poison, 0).await
}

async fn at_random_moments(rig: &Rig<'_, impl Subject>) -> Result<()> {
    let (s, mut random) = (rig.s, Xoshiro256PlusPlus::seed_from_u64(1));
    let mut jobs = [rig.hold(2).await?, rig.send(Job::burst(10, 0.0)).await?].concat();
    // From here on, only the backlog keeps the second pod.
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"minReplicas": 1}}})).await?;
    let before = (s.replica_history(), s.history.revision(NAME));
    for _ in 0..KILLS {
        let operator = s.start_operator().await?;
        sleep(seconds(2).mul_f64(random.random())).await;
        drop(operator);
        jobs.extend(rig.send([Job::new(0.0)]).await?);
    }
    let operator = rig.start_operator().await?;
    s.exports(&operator, "workerpool_replicas_ready", 2.0).await?;
    assert_eq!((s.replica_history(), s.history.revision(NAME)), before);

    rig.database.end_long_jobs().await?;
    rig.applies_once(&jobs).await?;
    assert_eq!((rig.count(Step::Started, &jobs[0])?, rig.count(Step::Started, &jobs[1])?), (1, 1));
    s.reaches_replicas(1).await?;
    rig.ends_with(&operator, 1).await
}
