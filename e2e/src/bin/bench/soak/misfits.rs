//! Pools that can never work. Some are always there, beside the sound ones that they must not harm.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rand::RngExt;
use serde_json::json;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{self, With, from_secret};
use workerpool_e2e::scenario::{DEPLOYMENT, POOL, condition};
use workerpool_e2e::wait::seconds;

use super::Soak;
use super::pools::{INQUIRY, delete, manifest};
use super::promises::Promise;
use super::tenant::PASSWORD_MARK;

pub async fn keep(soak: &Soak) -> Result<()> {
    let (on_redis, on_rabbitmq) = (&soak.tenants[0], &soak.tenants[1]);
    let (bed, hanging, babbling) = (on_redis.scenario.bed, Proxy::default(), Proxy::default());
    hanging.set(Behaviour::Hang);
    babbling.set(Behaviour::Garbage);
    // Nothing is ever forwarded there.
    let nowhere = bed.free_address()?;
    let (hangs, babbles) = (hanging.front(bed, nowhere).await?, babbling.front(bed, nowhere).await?);

    let redis = |address| json!({"redis": {"url": format!("redis://:{PASSWORD_MARK}@{address}"), "queues": ["jobs"]}});
    let rabbitmq = |address| {
        let url = format!("amqp://user:{PASSWORD_MARK}@{address}");
        json!({"rabbitmq": {"url": url, "managementURL": format!("http://{address}"), "queues": ["jobs"]}})
    };
    let misfits = [
        ("redis-hangs", on_redis, redis(hangs)),
        ("redis-babbles", on_redis, redis(babbles)),
        ("rabbitmq-hangs", on_rabbitmq, rabbitmq(hangs)),
        ("rabbitmq-babbles", on_rabbitmq, rabbitmq(babbles)),
        ("no-queue", on_rabbitmq, on_rabbitmq.source("missing")),
        ("no-secret", on_redis, json!({"redis": {"urlFrom": from_secret("missing", "url"), "queues": ["jobs"]}})),
    ];
    let lives = misfits.iter().map(async |(flaw, tenant, source)| {
        let mut dice = soak.dice(flaw, 0);
        for generation in (0..).take_while(|_| !soak.is_over()) {
            let name = format!("{flaw}-{generation}");
            tenant.apply(&manifests::sleepers(0).apart_as(&name)).await?;
            tenant.apply(&manifest(&name, source.clone())).await?;
            soak.tally.count("Pools created that cannot work", 1);
            let says_so = async || {
                let pool = tenant.scenario.get(POOL, &name).await?;
                for kind in ["Ready", "SourceReachable"] {
                    let found = condition(&pool, kind);
                    ensure!(found.is_some_and(|found| found["status"] == "False"), "{name} has {found:?}");
                }
                soak.check_for_passwords(&name, &pool["status"].to_string());
                Ok(())
            };
            soak.expect(Promise::MisfitIsReported, || false, INQUIRY, says_so).await;
            soak.rest(seconds(dice.random_range(60..240))).await;
            delete(tenant, POOL, &name).await?;
            delete(tenant, DEPLOYMENT, &name).await?;
        }
        anyhow::Ok(())
    });
    try_join_all(lives).await.map(drop)
}
