//! The same jobs through a real autoscaler, RabbitMQ and worker processes, and through the simulator.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use kube_runtime::{WatchStreamExt, watcher};
use serde_json::json;
use workerpool::scaling::{Policy, Seconds};
use workerpool::simulate::{self, KedaSettings, Operator, Outcome, Signals};
use workerpool_e2e::cluster::stand_in::START_DELAY;
use workerpool_e2e::job::Job;
use workerpool_e2e::producer::Plan;
use workerpool_e2e::scenario::POD;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::{seconds, wait_until, within};
use workerpool_e2e::{Bed, Cluster, Scenario};

use crate::comparison::{self, SEED, header};
use crate::keda::{self, Keda};
use crate::traces::{self, SHORT_JOBS, SPIKY};

const QUEUE: &str = "jobs";
const LENGTH: Seconds = 600.0;
const MOST_DIFFERENCE: f64 = 0.1;
/// KEDA's timers may stand anywhere in this cycle when the trace starts, so its model runs from each second of it.
const KEDA_CYCLE: u32 = 30;

/// When a pod was first seen, ready and gone.
struct Life {
    created: Instant,
    ready: Option<Instant>,
    gone: Option<Instant>,
}

struct Real {
    pod_time: Seconds,
    pods: usize,
    startup: Seconds,
    waits: Vec<Seconds>,
}

pub async fn measure(bed: &'static Bed, directory: &Path, keda: Option<&Path>) -> Result<()> {
    let jobs = SHORT_JOBS.jobs(traces::read(directory, SPIKY, LENGTH)?.arrivals(1.0, SEED)?, SEED);
    let policy = comparison::policy(spec(json!({"rabbitmq": {"url": "amqp://rabbitmq", "queues": [QUEUE]}})))?;
    let cluster = Cluster::start_with(bed, "agreement", &keda::variation(bed)).await?;
    let mut autoscalers = vec![("workerpool-operator", None)];
    let mut _keda = None;
    if let Some(folder) = keda {
        _keda = Some(Keda::start(&cluster, folder).await?);
        let tuned = KedaSettings::tuned(&policy, SHORT_JOBS.job_time);
        autoscalers.extend([("keda-defaults", Some(KedaSettings::DEFAULT)), ("keda-tuned", Some(tuned))]);
    }
    let runs = autoscalers.iter().map(|(name, keda)| replay(cluster.clone(), name, *keda, &policy, &jobs));
    let runs = try_join_all(runs).await?;

    println!(
        "## The simulator against real runs\n\n{} jobs; pods took {:.1} s to start.\n",
        jobs.len(),
        runs[0].startup
    );
    header(&["Autoscaler", "Run", "Pod time", "Pods started", "Median wait", "Late"]);
    let mut worst: f64 = 0.0;
    for ((name, keda), real) in autoscalers.iter().zip(runs) {
        let median = real.waits.get(real.waits.len() / 2).context("no job ran")?;
        let late = 100.0 * real.waits.iter().filter(|&&wait| wait > policy.max_wait).count() as f64 / jobs.len() as f64;
        println!("| {name} | Real | {:.0} s | {} | {median:.1} s | {late:.1}% |", real.pod_time, real.pods);
        let models = simulated(&jobs, &policy, real.startup, *keda);
        let mean = |figure: fn(&Outcome) -> f64| models.iter().map(figure).sum::<f64>() / models.len() as f64;
        let [least, most] = [f64::min, f64::max].map(|pick| models.iter().map(|model| model.pod_time).reduce(pick));
        let difference = mean(|model| model.pod_time) / real.pod_time - 1.0;
        println!(
            "| | Simulated | {:.0} s ({:+.1}%; {:.0} to {:.0}) | {:.0} | {:.1} s | {:.1}% |",
            mean(|model| model.pod_time),
            100.0 * difference,
            least.unwrap_or_default(),
            most.unwrap_or_default(),
            mean(|model| model.pod_starts as f64),
            mean(|model| model.median_wait),
            100.0 * mean(Outcome::late_share)
        );
        worst = worst.max(difference.abs());
    }
    ensure!(worst <= MOST_DIFFERENCE, "a model's pod time is off by more than {}%", 100.0 * MOST_DIFFERENCE);
    Ok(())
}

fn spec(source: serde_json::Value) -> serde_json::Value {
    SHORT_JOBS.spec(source).with(json!({"worker": {"prefetch": 1}}))
}

fn simulated(jobs: &[simulate::Job], policy: &Policy, startup: Seconds, keda: Option<KedaSettings>) -> Vec<Outcome> {
    let Some(settings) = keda else {
        return vec![simulate::run(jobs, policy, startup, &mut Operator::new(policy, Signals::RabbitMq, SEED))];
    };
    let from = |second| {
        let later: Vec<_> = jobs.iter().map(|job| simulate::Job { at: job.at + f64::from(second), ..*job }).collect();
        simulate::run(&later, policy, startup, &mut simulate::Keda::new(settings, policy))
    };
    (0..KEDA_CYCLE).map(from).collect()
}

async fn replay(
    cluster: Arc<Cluster>,
    name: &str,
    keda: Option<KedaSettings>,
    policy: &Policy,
    jobs: &[simulate::Job],
) -> Result<Real> {
    let s = Scenario::create(cluster, name).await?;
    let broker = s.broker::<RabbitMq>(&[QUEUE]).await?;
    let slow_start = json!({"template": {"metadata": {"annotations": {START_DELAY: SHORT_JOBS.startup.to_string()}}}});
    let workers = s.workers(&broker, &[QUEUE]).with_spec(slow_start);
    let _operator = match keda {
        None => {
            let mut pool = manifests::pool(json!({}));
            pool["spec"] = spec(broker.source(&[QUEUE]));
            Some(s.run_pool(&workers, &pool).await?)
        }
        Some(settings) => {
            s.apply(&workers.with_env("WORKERPOOL_PREFETCH", "1")).await?;
            // Over HTTP it counts messages in flight too, as its model does.
            let queue = json!({
                "protocol": "http",
                "host": format!("http://{}:{}@{}/{}", broker.user, broker.server.password, broker.management, broker.vhost),
                "queueName": QUEUE,
                "mode": "QueueLength",
                "value": settings.messages_per_pod.to_string(),
            });
            let trigger = json!({"type": "rabbitmq", "metadata": queue});
            s.apply(&keda::scaled_object(NAME, trigger, policy.max_replicas, settings)).await?;
            wait_until("its HPA", async || s.get(keda::HPA, &format!("keda-hpa-{NAME}")).await).await?;
            None
        }
    };

    let plan: Plan = jobs.iter().map(|job| (Duration::from_secs_f64(job.at), Job::new(job.duration))).collect();
    let mut lives = HashMap::new();
    let work = async {
        plan.replay(async |jobs| broker.send(QUEUE, jobs).await).await?;
        let ledger = s.completes(&plan.jobs()).await?;
        within(seconds(600), "the last pod to go", async || {
            tokio::time::sleep(seconds(3)).await;
            ensure!(s.list(POD).await?.is_empty());
            Ok(())
        })
        .await?;
        anyhow::Ok(ledger)
    };
    let pods = Api::namespaced(s.cluster.client.clone(), &s.namespace);
    let ledger = tokio::select! {
        ledger = work => ledger?,
        () = record_lives(pods, &mut lives) => anyhow::bail!("the watch on pods ended"),
    };

    let end = Instant::now();
    let startups: Vec<_> = lives.values().filter_map(|life| Some((life.ready? - life.created).as_secs_f64())).collect();
    Ok(Real {
        pod_time: lives.values().map(|life| (life.gone.unwrap_or(end) - life.created).as_secs_f64()).sum(),
        pods: lives.len(),
        startup: startups.iter().sum::<Seconds>() / startups.len() as f64,
        waits: ledger.waits(),
    })
}

async fn record_lives(pods: Api<Pod>, lives: &mut HashMap<String, Life>) {
    let mut events = watcher(pods, watcher::Config::default()).default_backoff().boxed();
    while let Some(event) = events.next().await {
        let (pod, gone) = match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => (pod, false),
            Ok(watcher::Event::Delete(pod)) => (pod, true),
            _ => continue,
        };
        let now = Instant::now();
        let life = lives.entry(pod.name_any()).or_insert(Life { created: now, ready: None, gone: None });
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
            life.ready.get_or_insert(now);
        }
        life.gone = gone.then_some(now);
    }
}
