//! The reference worker's routing, and peek and redrive, on plain lists.

use std::borrow::Borrow;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use workerpool::broker::DeadLetterQueue;
use workerpool::settings::DeadLettering;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Harm, Job};
use workerpool_e2e::scenario::manifests::{With, pool};
use workerpool_e2e::servers::redis::Valkey;
use workerpool_e2e::servers::{Broker, Redis};
use workerpool_e2e::wait::wait_until;

use super::least_acl;
use crate::harness::{Case, case};
use crate::reader::Reader;

/// Pushes ARGV[2] messages to KEYS[1]: the format string ARGV[1], with a sequence number.
const FILL: &str = "for n = 1, ARGV[2] do redis.call('LPUSH', KEYS[1], string.format(ARGV[1], n)) end";
const LARGE_BODY_BYTES: usize = 17 << 20;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![case!(an_interrupted_redrive_prints_its_count), case!(a_failed_redrive_prints_its_count)];
    cases.extend(build_suite::<Redis>().into_iter().chain(build_suite::<Valkey>()));
    cases
}

trait Server: Broker + Borrow<Redis> + 'static {}
impl<B: Broker + Borrow<Redis> + 'static> Server for B {}

fn build_suite<B: Server>() -> Vec<Case> {
    vec![
        case!(a_job_that_kills_its_worker_is_never_lost, B),
        case!(two_redrives_at_once_move_each_job_once_and_in_order, B),
        case!(a_refused_redrive_loses_nothing, B),
        case!(a_large_dead_letter_hides_no_other, B),
        case!(a_celery_task_changes_only_in_its_route, B),
        case!(concurrent_redrives_never_search_the_list, B),
    ]
}

/// Stores a pool for the plugin, under the documented ACL. No operator runs.
async fn apply_pool(s: &Scenario, redis: &Redis, layout: &str) -> Result<()> {
    let url = least_acl(redis, "redis.md", "workerpool-dlq").await?;
    s.cluster.install_crds().await?;
    s.apply(&pool(json!({"redis": {"url": url, "queues": ["jobs"], "layout": layout}}))).await.map(drop)
}

async fn read_oldest_first(redis: &Redis, list: &str) -> Result<Vec<String>> {
    Ok(redis.call::<Vec<String>>(&["LRANGE", list, "0", "-1"]).await?.into_iter().rev().collect())
}

fn format_task(origin: &str, routing_key: &str, body: &str) -> String {
    let headers = format!(
        r#"{{"id": "i", "task": "add", "argsrepr": "(1,)", "workerpool-queue": "{origin}", "workerpool-attempts": 3, "large": 12345678901234567890, "empty": [], "delivery_info": {{"routing_key": "user"}}}}"#
    );
    let delivery_info = format!(r#"{{"exchange": "", "routing_key": "{routing_key}"}}"#);
    format!(
        r#"{{"body": "{body}", "headers": {headers}, "properties": {{"delivery_info": {delivery_info}, "priority": 0}}}}"#
    )
}

async fn open(s: &Scenario, url: String) -> Result<Box<dyn DeadLetterQueue>> {
    let reader = Reader::open(s, json!({"redis": {"url": url, "queues": ["jobs"]}})).await?;
    reader.broker.dead_letter_queues(&DeadLettering::default()).await?.pop().context("no dead-letter queue")
}

async fn a_job_that_kills_its_worker_is_never_lost<B: Server>(s: &Scenario) -> Result<()> {
    let server = s.broker::<B>(&[]).await?;
    let redis: &Redis = server.borrow();
    let pool = pool(redis.source(&["jobs"])).with_spec(json!({
        "worker": {"timeout": "2s", "framework": "Generic"},
        "deadLetter": {"maxAttempts": 2, "name": "graveyard"},
    }));
    let _operator = s.run_pool(&s.workers(redis, &["jobs"]), &pool).await?;
    s.wait_for_condition("DeadLetterReady", true, "UpToTheWorker", "routing is the worker's part").await?;

    let (killer, good) = (Job { harm: Harm::Crashes, ..Job::poison() }, Job::burst(3, 0.0));
    redis.send("jobs", &[std::slice::from_ref(&killer), &good].concat()).await?;
    s.reports("/observation/deadLetters", 1).await?;
    assert_eq!(s.completes(&good).await?.deliveries_of(&killer), 2);
    assert!(redis.call::<String>(&["LINDEX", "graveyard", "0"]).await?.contains(&killer.id));
    s.reaches_replicas(0).await
}

async fn two_redrives_at_once_move_each_job_once_and_in_order<B: Server>(s: &Scenario) -> Result<()> {
    let server = s.broker::<B>(&[]).await?;
    let redis: &Redis = server.borrow();
    // Some are not text, and together the large ones pass the limit on one reply.
    let mut bodies: Vec<Vec<u8>> = (0..500u32).map(|number| number.to_be_bytes().into()).collect();
    bodies.extend((0..20).map(|byte| vec![byte; 1 << 20]));
    redis::Cmd::lpush("jobs-dlq", &bodies).exec_async(&mut redis.connection.clone()).await?;
    let url = least_acl(redis, "redis.md", "workerpool-dlq").await?;

    let mut queue = open(s, url.clone()).await?;
    assert!(queue.peek(1000, usize::MAX).await?.iter().map(|letter| &letter.body).eq(&bodies));
    assert_eq!((queue.redrive(7).await?, queue.depth().await?), (7, 513));
    let drain = async |mut queue: Box<dyn DeadLetterQueue>| {
        let mut moved = 0;
        while let count @ 1.. = queue.redrive(50).await? {
            moved += count;
        }
        anyhow::Ok(moved)
    };
    let (first, second) = tokio::try_join!(drain(queue), drain(open(s, url).await?))?;
    assert_eq!((first + second, redis.depth("jobs-dlq").await?), (513, 0));
    assert!(redis.call::<Vec<Vec<u8>>>(&["LRANGE", "jobs", "0", "-1"]).await?.iter().rev().eq(&bodies));
    Ok(())
}

async fn a_refused_redrive_loses_nothing<B: Server>(s: &Scenario) -> Result<()> {
    let server = s.broker::<B>(&[]).await?;
    let redis: &Redis = server.borrow();
    redis.send("jobs-dlq", &Job::burst(3, 0.0)).await?;
    redis.run_command(&["SET", "jobs", "not a list"]).await?;
    let refusal = open(s, redis.url()).await?.redrive(3).await.err().context("it was not refused")?;
    assert!(refusal.message.contains("another type"), "{refusal}");
    assert_eq!(redis.depth("jobs-dlq").await?, 3);
    Ok(())
}

async fn a_large_dead_letter_hides_no_other<B: Server>(s: &Scenario) -> Result<()> {
    let server = s.broker::<B>(&[]).await?;
    let redis: &Redis = server.borrow();
    let bodies = ["first".to_owned(), "x".repeat(LARGE_BODY_BYTES), "last".to_owned()];
    redis.run_command(&["LPUSH", "jobs-dlq", &bodies[0], &bodies[1], &bodies[2]]).await?;
    apply_pool(s, redis, "List").await?;

    let bytes_before = redis.statistic("total_net_output_bytes").await?;
    let messages = s.dlq(&["peek", "--body-bytes=5"]).await?["messages"].take();
    let shown: Vec<_> = (0..3).map(|index| json!([messages[index]["body"], messages[index]["truncated"]])).collect();
    assert_eq!(shown, [json!(["first", false]), json!(["xxxxx", true]), json!(["last", false])]);
    let sent_bytes = redis.statistic("total_net_output_bytes").await? - bytes_before;
    assert!(sent_bytes < 100_000, "a peek at 15 bytes transferred {sent_bytes}");

    let letters = open(s, redis.url()).await?.peek(3, usize::MAX).await?;
    assert!(letters.iter().map(|letter| &letter.body).eq(bodies.iter().map(String::as_bytes)));
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 3);
    assert!(read_oldest_first(redis, "jobs").await? == bodies);
    Ok(())
}

async fn a_celery_task_changes_only_in_its_route<B: Server>(s: &Scenario) -> Result<()> {
    let server = s.broker::<B>(&[]).await?;
    let redis: &Redis = server.borrow();
    let own_bodies = ["x".repeat(LARGE_BODY_BYTES), "small".to_owned()];
    let other_tasks = ["a", "b", "c"].map(|body| format_task("other", "jobs-dlq", body));
    let [large_task, small_task] = own_bodies.each_ref().map(|body| format_task("jobs", "jobs-dlq", body));
    for task in [&other_tasks[0], &large_task, &other_tasks[1], &small_task, &other_tasks[2]] {
        redis.run_command(&["LPUSH", "jobs-dlq", task]).await?;
    }
    apply_pool(s, redis, "Celery").await?;

    let large_letter = s.dlq(&["peek"]).await?["messages"][1].take();
    assert_eq!(json!([large_letter["body"], large_letter["attempts"]]), json!(["add (1,) ", 3]));
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 2);
    assert_eq!(read_oldest_first(redis, "jobs-dlq").await?, other_tasks);
    let parse_task = |task: &String| serde_json::from_str::<Value>(task).expect("a task is JSON");
    let expected = own_bodies.map(|body| parse_task(&format_task("jobs", "jobs", &body)));
    assert!(read_oldest_first(redis, "jobs").await?.iter().map(parse_task).eq(expected));
    Ok(())
}

/// A search for a message that the other run has moved takes time in proportion to the list's length.
async fn concurrent_redrives_never_search_the_list<B: Server>(s: &Scenario) -> Result<()> {
    const COUNT: u64 = 50_000;
    let server = s.broker::<B>(&[]).await?;
    let redis: &Redis = server.borrow();
    redis.run_command(&["EVAL", FILL, "1", "jobs-dlq", "%d", &COUNT.to_string()]).await?;
    apply_pool(s, redis, "List").await?;

    let (first, second) = tokio::try_join!(s.dlq(&["redrive"]), s.dlq(&["redrive"]))?;
    assert_eq!(first["redriven"].as_u64().zip(second["redriven"].as_u64()).map(|(a, b)| a + b), Some(COUNT));
    assert!(read_oldest_first(redis, "jobs").await?.into_iter().eq((1..=COUNT).map(|number| number.to_string())));
    let statistics: String = redis.call(&["INFO", "commandstats"]).await?;
    // Each LREM found its message, at the end of the list where it starts to look.
    assert!(statistics.contains(&format!("cmdstat_lrem:calls={COUNT},")), "{statistics}");
    assert!(!statistics.contains("cmdstat_lpos"), "{statistics}");
    Ok(())
}

/// Starts a slow redrive, calls `stop` with its process once it has begun, and returns its error output.
async fn assert_count_is_printed(s: &Scenario, stop: impl AsyncFn(&Redis, Pid) -> Result<()>) -> Result<String> {
    let redis = s.broker::<Redis>(&[]).await?;
    redis.run_command(&["EVAL", FILL, "1", "jobs-dlq", "%d", "20000"]).await?;
    apply_pool(s, &redis, "List").await?;
    let mut command = s.dlq_command(&["redrive", "--rate=100", "-o", "json"]);
    let redrive = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    wait_until("the redrive to begin", async || {
        ensure!(redis.depth("jobs").await? > 0);
        Ok(())
    })
    .await?;
    stop(&redis, Pid::from_raw(redrive.id().context("it has exited")?.try_into()?)).await?;

    let output = redrive.wait_with_output().await?;
    let summary: Value = serde_json::from_slice(&output.stdout).context("it printed no summary")?;
    assert_eq!((output.status.code(), &summary["stopped"]), (Some(1), &json!(true)));
    let moved_count = redis.depth("jobs").await?;
    assert_eq!(summary["queues"][0]["redriven"], moved_count);
    assert_eq!(moved_count + redis.depth("jobs-dlq").await?, 20_000);
    Ok(String::from_utf8(output.stderr)?)
}

async fn an_interrupted_redrive_prints_its_count(s: &Scenario) -> Result<()> {
    let error = assert_count_is_printed(s, async |_, process| Ok(kill(process, Signal::SIGINT)?)).await?;
    assert!(error.contains("interrupted after"), "{error}");
    Ok(())
}

async fn a_failed_redrive_prints_its_count(s: &Scenario) -> Result<()> {
    let revoke_lrem = async |redis: &Redis, _| redis.run_command(&["ACL", "SETUSER", "workerpool-dlq", "-lrem"]).await;
    let error = assert_count_is_printed(s, revoke_lrem).await?;
    assert!(error.contains("ACL forbids"), "{error}");
    Ok(())
}
