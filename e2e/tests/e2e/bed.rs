//! The bed itself, with no operator: if these fail, no other result means much.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::Process;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::DEPLOYMENT;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::servers::{Broker, RabbitMq, Sqs};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_stopped_worker_finishes_its_job, RabbitMq),
        case!(a_stopped_worker_finishes_its_job, Sqs),
        case!(the_real_node_runs_the_worker).real_node(),
        case!(the_stand_in_restarts_a_crash_and_kills_after_the_grace_period),
        case!(a_killed_bed_leaves_nothing_behind),
        case!(the_stand_in_can_delay_a_start),
    ]
}

async fn a_stopped_worker_finishes_its_job<B: Broker>(s: &Scenario) -> Result<()> {
    let broker = s.broker::<B>(&["jobs"]).await?;
    let jobs = Job::burst(2, 8.0);
    broker.send("jobs", &jobs).await?;
    s.apply(&s.workers(&broker, &["jobs"]).with_spec(json!({"replicas": 1}))).await?;
    wait_until("a job to start", async || {
        ensure!(s.ledger()?.count(Step::Started) > 0);
        Ok(())
    })
    .await?;

    s.patch(DEPLOYMENT, NAME, json!({"spec": {"replicas": 0}})).await?;
    s.runs_pods(0).await?;
    let ledger = s.ledger()?;
    assert_eq!((ledger.count(Step::Delivered), ledger.count(Step::Done)), (1, 1));
    assert_eq!(broker.depth("jobs").await?, 1);
    assert_eq!(s.replica_history(), [1, 0]);
    Ok(())
}

async fn the_real_node_runs_the_worker(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let jobs = Job::burst(3, 0.1);
    broker.send("jobs", &jobs).await?;
    s.apply(&s.workers(&broker, &["jobs"]).on_real_node().with_spec(json!({"replicas": 1}))).await?;
    assert_eq!(s.completes(&jobs).await?.peak_concurrency(), 1);
    let pods = s.runs_pods(1).await?;
    let container = &pods[0]["status"]["containerStatuses"][0]["containerID"];
    assert!(container.as_str().is_some_and(|id| id.starts_with("containerd://")));
    Ok(())
}

async fn the_stand_in_restarts_a_crash_and_kills_after_the_grace_period(s: &Scenario) -> Result<()> {
    let script = r#"trap "" TERM; echo "$WORD" >>"$RUNS"; [ "$(wc -l <"$RUNS")" = 2 ] && sleep 86400"#;
    let runs = s.dir.join("runs");
    let container = json!({
        "command": ["sh", "-c", script],
        "envFrom": null,
        "env": [
            {"name": "RUNS", "value": runs},
            {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "words", "key": "first"}}},
        ],
    });
    let grace = json!({"template": {"spec": {"terminationGracePeriodSeconds": 3}}});
    s.apply(&manifests::secret("words", json!({"first": "hello"}))).await?;
    s.apply(&manifests::deployment(1, container).with_spec(grace)).await?;
    wait_until("a second run", async || {
        ensure!(fs::read_to_string(&runs)? == "hello\nhello\n");
        Ok(())
    })
    .await?;

    let asked = Instant::now();
    s.delete(DEPLOYMENT, NAME).await?;
    s.runs_pods(0).await?;
    assert!(asked.elapsed().as_secs() >= 3, "the pod was gone before its grace period");
    Ok(())
}

async fn the_stand_in_can_delay_a_start(s: &Scenario) -> Result<()> {
    let asked = Instant::now();
    s.apply(&manifests::sleepers(1).starting_in(5)).await?;
    s.runs_pods(1).await?;
    assert!(asked.elapsed().as_secs() >= 5, "the pod was ready early");
    Ok(())
}

async fn a_killed_bed_leaves_nothing_behind(s: &Scenario) -> Result<()> {
    let note = s.dir.join("home");
    let mut command = s.bed.command("testbed");
    command.env("TESTBED_TOOLS", s.bed.tools.join(".."));
    command.args(["sh", "-c", r#"setsid sleep 86400 & echo "$HOME" >"$0"; wait"#]).arg(&note);
    let mut testbed = Process::spawn(&mut command, s.dir.join("testbed.log"))?;
    let home = testbed
        .until_ready("a second bed", async || {
            Ok(fs::read_to_string(&note)?.strip_suffix('\n').context("no line yet")?.to_owned())
        })
        .await?;
    // Every process of a bed has the bed's directory in its environment.
    let processes = || -> Result<usize> {
        let environments = fs::read_dir("/proc")?.flatten().flat_map(|entry| fs::read(entry.path().join("environ")));
        Ok(environments.filter(|bytes| String::from_utf8_lossy(bytes).contains(&home)).count())
    };
    assert!(processes()? >= 5);

    drop(testbed);
    wait_until("the second bed to vanish", async || {
        ensure!(processes()? == 0 && !Path::new(&home).exists());
        Ok(())
    })
    .await
}
