//! What SQS's counts leave out: ages and counters from CloudWatch, and the groups of a FIFO queue.
//!
//! The emulator publishes no metrics of its own, so the tests put them into its CloudWatch.

mod failed_calls;
mod large_dead_letters;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::types::QueueAttributeName::{ContentBasedDeduplication, FifoQueue};
use serde_json::{Value, json};
use workerpool::api::Access;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{self, Job, Step};
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{self, NAME, With};
use workerpool_e2e::servers::aws_gate::{AwsGate, secret_of};
use workerpool_e2e::servers::{Broker, RabbitMq, SECRET, Sqs};
use workerpool_e2e::wait::{seconds, wait_until};

use crate::harness::{Case, case};
use crate::reader::Reader;

const AGE: &str = "ApproximateAgeOfOldestMessage";
const SENT: &str = "NumberOfMessagesSent";
const DELETED: &str = "NumberOfMessagesDeleted";

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(cloudwatch_gives_ages_and_counters_and_says_how_late),
        case!(one_cloudwatch_call_serves_many_pools),
        case!(cloudwatch_never_wakes_a_pool).slow(),
        case!(an_old_message_in_flight_adds_no_pod),
        case!(an_age_that_the_broker_does_not_give_is_estimated),
        case!(fifo_groups_are_a_ceiling_and_keep_their_order),
    ];
    cases.extend(failed_calls::cases());
    cases.extend(large_dead_letters::cases());
    cases
}

fn with_cloudwatch(sqs: &Sqs, queues: &[&str]) -> Value {
    sqs.source(queues).with(json!({"sqs": {"cloudWatch": true}}))
}

/// Puts a point at the start of a past minute, and returns that time.
async fn put(sqs: &Sqs, queue: &str, metric: &str, minutes_ago: u32, value: f64) -> Result<f64> {
    let at = ((job::now() / 60.0).floor() - f64::from(minutes_ago)) * 60.0;
    let dimensions = json!([{"Name": "QueueName", "Value": sqs.name_of(queue)}]);
    let point = json!({"MetricName": metric, "Dimensions": dimensions, "Timestamp": at, "Value": value});
    // In JSON, because the emulator ignores the timestamps of the SDK's CBOR.
    let request = reqwest::Client::builder().no_proxy().build()?.post(sqs.endpoint());
    let request = request.header("x-amz-target", "GraniteServiceVersion20100801.PutMetricData");
    request.json(&json!({"Namespace": "AWS/SQS", "MetricData": [point]})).send().await?.error_for_status()?;
    Ok(at)
}

async fn cloudwatch_gives_ages_and_counters_and_says_how_late(s: &Scenario) -> Result<()> {
    let sqs = s.broker::<Sqs>(&["a", "b", "a-dlq", "dormant"]).await?;
    for queue in ["a", "b", "a-dlq", "dormant"] {
        sqs.send(queue, &Job::burst(1, 0.0)).await?;
    }
    put(&sqs, "a", AGE, 3, 900.0).await?;
    put(&sqs, "a", AGE, 2, 100.0).await?;
    let measured_at = put(&sqs, "b", AGE, 2, 300.0).await?;
    put(&sqs, "a-dlq", AGE, 2, 5000.0).await?;
    put(&sqs, "dormant", AGE, 20, 700.0).await?;
    for (queue, metric, minutes_ago, count) in
        [("a", SENT, 3, 1.0), ("a", SENT, 2, 2.0), ("b", SENT, 2, 4.0), ("a", DELETED, 2, 5.0), ("b", DELETED, 2, 0.0)]
    {
        put(&sqs, queue, metric, minutes_ago, count).await?;
    }
    let dormant = Reader::open(s, with_cloudwatch(&sqs, &["dormant"])).await?;
    dormant.counts(1, 0).await?;
    let reader = Reader::open(s, with_cloudwatch(&sqs, &["a", "b"])).await?;
    reader.configure(Access::Enforce).await?;

    let before = job::now();
    let seen = reader.sees("ages", |seen| seen.reading.oldest.is_some() && seen.dead_letter_age.is_some()).await?;
    let oldest = seen.reading.oldest.context("no age")?;
    assert_eq!(oldest.age, 300.0);
    assert!((before..job::now()).contains(&(measured_at + oldest.staleness)), "{oldest:?}");
    assert!(seen.dead_letter_age.is_some_and(|age| (5120.0..5400.0).contains(&age)), "{seen:?}");
    assert_eq!((seen.reading.arrived, seen.reading.completed, seen.notice), (Some(7), Some(5), None));

    let reading = dormant.read().await?.reading;
    assert_eq!((reading.oldest, reading.arrived, reading.completed), (None, None, None));
    let hurried = json!({"scaling": {"maxWait": "1m"}});
    let reading = Reader::open_with(s, with_cloudwatch(&sqs, &["a", "b"]), hurried).await?.read().await?.reading;
    assert!(reading.oldest.is_some() && reading.arrived.is_none(), "late counters cannot serve a short maxWait");
    assert_eq!(Reader::open(s, sqs.source(&["b"])).await?.read().await?.reading.oldest, None);
    Ok(())
}

async fn one_cloudwatch_call_serves_many_pools(s: &Scenario) -> Result<()> {
    let queues = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let mut sqs = s.broker::<Sqs>(&queues).await?;
    for queue in queues {
        put(&sqs, queue, SENT, 2, 1.0).await?;
    }
    let gate = AwsGate::start(s.bed, s.bed.free_address()?, sqs.address).await?;
    sqs.address = gate.web.address;
    let keys = json!({"AWS_ACCESS_KEY_ID": "AKIA", "AWS_SECRET_ACCESS_KEY": secret_of("AKIA")});
    s.apply(&manifests::secret(SECRET, keys)).await?;
    let mut readers = Vec::new();
    for queue in queues {
        readers.push(Reader::open(s, with_cloudwatch(&sqs, &[queue])).await?);
    }
    let counted = readers.iter().map(|reader| reader.sees("a counter", |seen| seen.reading.arrived == Some(1)));
    futures::future::try_join_all(counted).await?;
    let calls = gate.calls().iter().filter(|call| call.action == "cloudwatch:GetMetricData").count();
    // The first pool to ask does not wait for the rest.
    assert!(calls <= 3, "{calls} calls");
    Ok(())
}

async fn cloudwatch_never_wakes_a_pool(s: &Scenario) -> Result<()> {
    let sqs = s.broker::<Sqs>(&["jobs"]).await?;
    for (metric, value) in [(AGE, 9000.0), (SENT, 0.0), (DELETED, 0.0)] {
        put(&sqs, "jobs", metric, 3, value).await?;
    }
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&manifests::pool(with_cloudwatch(&sqs, &["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    // The news of a burst that is long over.
    for _ in 0..2 {
        s.holds_replicas(0, seconds(10)).await?;
        put(&sqs, "jobs", SENT, 1, 100_000.0).await?;
        put(&sqs, "jobs", DELETED, 1, 100_000.0).await?;
        s.holds_replicas(0, seconds(60)).await?;
    }
    let rate = s.status().await?["observation"]["arrivalRate"].as_f64();
    assert!(rate > Some(1.0), "the counters were not read: {rate:?}");
    Ok(())
}

async fn an_old_message_in_flight_adds_no_pod(s: &Scenario) -> Result<()> {
    let sqs = s.broker::<Sqs>(&["jobs"]).await?;
    sqs.send("jobs", &Job::burst(1, 0.0)).await?;
    put(&sqs, "jobs", AGE, 1, 600.0).await?;
    let source = with_cloudwatch(&sqs, &["jobs"]);
    let reader = Reader::open(s, source.clone()).await?;
    reader.sees("the age", |seen| seen.reading.oldest.is_some()).await?;
    sqs.client.receive_message().queue_url(sqs.address_of("jobs")).visibility_timeout(600).send().await?;
    assert_eq!(reader.counts(0, 1).await?.reading.oldest, None);

    s.apply(&manifests::sleepers(1)).await?;
    s.apply(&manifests::pool(source).with_spec(json!({"scaling": {"maxWait": "30s"}}))).await?;
    let _operator = s.start_operator().await?;
    s.reports("/observation/inFlight", 1).await?;
    s.holds_replicas(1, seconds(10)).await?;
    s.wait_for_condition("KeepingUp", true, "OnTime", "").await
}

async fn an_age_that_the_broker_does_not_give_is_estimated(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(20, 0.0)).await?;
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&manifests::pool(broker.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.reaches_replicas(4).await?;
    s.reports("/observation/ageQuality", "Estimated").await?;
    assert!(s.status().await?["observation"]["oldestArrivedAt"].is_string());
    assert_eq!((s.replica_history(), broker.depth("jobs").await?), (vec![0, 4], 20));
    Ok(())
}

async fn fifo_groups_are_a_ceiling_and_keep_their_order(s: &Scenario) -> Result<()> {
    const QUEUE: &str = "jobs.fifo";
    let sqs = s.broker::<Sqs>(&[]).await?;
    let groups = json!({"source": {"sqs": {"messageGroups": 2}}});
    let refusal = s.dry_run(&manifests::pool(sqs.source(&["standard"])).with_spec(groups.clone())).await.err();
    assert!(refusal.context("it was accepted")?.to_string().contains("FIFO"));

    let fifo = sqs.client.create_queue().queue_name(sqs.name_of(QUEUE)).attributes(FifoQueue, "true");
    fifo.attributes(ContentBasedDeduplication, "true").send().await?;
    s.apply(&s.workers(&sqs, &[QUEUE])).await?;
    s.apply(&manifests::pool(sqs.source(&[QUEUE]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("SourceReachable", true, "GroupCountUnknown", "idle").await?;
    s.patch(POOL, NAME, json!({"spec": groups})).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "being read").await?;

    let jobs = Job::burst(100, 0.2);
    for (index, job) in jobs.iter().enumerate() {
        let message = sqs.client.send_message().queue_url(sqs.address_of(QUEUE));
        message.message_group_id((index % 2).to_string()).message_body(serde_json::to_string(job)?).send().await?;
    }
    wait_until("the reason to name the groups", async || {
        let status = s.status().await?;
        ensure!(status["reason"].as_str().is_some_and(|reason| reason.contains("group")), "{}", status["reason"]);
        Ok(())
    })
    .await?;
    let ledger = s.completes(&jobs).await?;
    assert_eq!(s.replica_history().iter().max(), Some(&2));
    for group in 0..2 {
        let sent: Vec<_> = jobs.iter().skip(group).step_by(2).map(|job| &job.id).collect();
        let started = ledger.with_step(Step::Started).map(|entry| &entry.job.id).filter(|id| sent.contains(id));
        assert_eq!(started.collect::<Vec<_>>(), sent);
    }
    Ok(())
}
