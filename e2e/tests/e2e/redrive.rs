//! `dlq peek` and `dlq redrive` lose nothing, whatever happens to them.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::types::{MessageAttributeValue, MessageSystemAttributeName, QueueAttributeName};
use futures::{StreamExt, TryStreamExt};
use lapin::options::{BasicConsumeOptions, BasicRejectOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, message::Delivery};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rdkafka::Message;
use serde_json::{Value, json};
use tokio::time::sleep;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::{Process, output};
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, secret, sleepers};
use workerpool_e2e::servers::rabbitmq::confirming_channel;
use workerpool_e2e::servers::{Broker, Kafka, RabbitMq, Redis, SECRET, Sqs};
use workerpool_e2e::wait::{seconds, wait_until, within};

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    let on_other_brokers = vec![
        case!(a_redrive_that_is_killed_loses_nothing, Kafka).slow(),
        case!(a_redrive_that_is_killed_loses_nothing, Sqs).slow(),
        case!(a_redrive_that_is_killed_loses_nothing, Redis),
        case!(fifty_peeks_lose_nothing, Redis),
        case!(fifty_peeks_lose_nothing, Sqs),
        case!(a_fifo_message_returns_whole_under_the_users_own_identity),
    ];
    [on_other_brokers, rabbitmq_cases()].concat()
}

pub fn rabbitmq_cases() -> Vec<Case> {
    vec![
        case!(a_redrive_that_is_killed_loses_nothing, RabbitMq).slow(),
        case!(fifty_peeks_lose_nothing, RabbitMq),
        case!(a_message_returns_whole_and_to_its_own_queue_only),
        case!(a_full_queue_stops_a_redrive_without_loss),
        case!(a_peek_that_could_drop_messages_is_refused),
        case!(a_broker_is_reached_at_another_address),
    ]
}

trait Readable: Broker {
    /// Takes every job that waits in the queue.
    async fn drain(&self, queue: &str) -> Result<Vec<Job>>;
}

impl Readable for Kafka {
    async fn drain(&self, queue: &str) -> Result<Vec<Job>> {
        let records = self.read(queue, self.depth(queue).await?.try_into()?)?;
        records.iter().map(|record| Ok(serde_json::from_slice(record.payload().unwrap_or_default())?)).collect()
    }
}

impl Readable for RabbitMq {
    async fn drain(&self, queue: &str) -> Result<Vec<Job>> {
        let (depth, channel) = (self.depth(queue).await?, self.connection.create_channel().await?);
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let consumer = channel.basic_consume(queue.into(), "".into(), options, FieldTable::default()).await?;
        consumer
            .take(depth.try_into()?)
            .map(|delivery| Ok(serde_json::from_slice(&delivery?.data)?))
            .try_collect()
            .await
    }
}

impl Readable for Redis {
    async fn drain(&self, queue: &str) -> Result<Vec<Job>> {
        let bodies: Vec<String> = self.call(&["RPOP", queue, "1000000"]).await?;
        bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
    }
}

impl Readable for Sqs {
    async fn drain(&self, queue: &str) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        let receive = self.client.receive_message().queue_url(self.address_of(queue));
        while let Some(messages) =
            receive.clone().max_number_of_messages(10).visibility_timeout(3600).send().await?.messages
        {
            for message in messages {
                jobs.push(serde_json::from_str(message.body().unwrap_or_default())?);
            }
        }
        Ok(jobs)
    }
}

/// Has the operator set up a pool's dead-lettering. The plugin then works without it.
async fn set_up(s: &Scenario, pool: &Value) -> Result<()> {
    let _operator =
        s.run_pool(&sleepers(0), &pool.clone().with_spec(json!({"scaling": {"maxConcurrency": 0}}))).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect|UpToTheWorker", "").await
}

async fn with_dead_letters<B: Broker>(s: &Scenario, count: usize, spec: Value) -> Result<(B, Vec<Job>)> {
    let (broker, jobs) = (s.broker::<B>(&["jobs"]).await?, Job::burst(count, 1.0));
    set_up(s, &pool(broker.source(&["jobs"])).with_spec(spec)).await?;
    broker.send("jobs-dlq", &jobs).await?;
    Ok((broker, jobs))
}

fn ids(jobs: Vec<Job>) -> HashSet<String> {
    jobs.into_iter().map(|job| job.id).collect()
}

async fn a_redrive_that_is_killed_loses_nothing<B: Readable>(s: &Scenario) -> Result<()> {
    let (broker, jobs) = with_dead_letters::<B>(s, 10_000, json!({})).await?;
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..5 {
        let before = broker.depth("jobs").await?;
        // The rate keeps a quick broker from finishing before the kill.
        let mut command = s.dlq_command(&["redrive", "--rate=1000"]);
        let mut redrive = Process::spawn(&mut command, s.dir.join("redrive.log"))?;
        let has_begun = async || (broker.depth("jobs").await? > before).then_some(()).context("nothing has moved");
        redrive.until_ready("the redrive", has_begun).await?;
        sleep(Duration::from_millis(random.random_range(0..300))).await;
    }
    assert!(s.dead_letters().await? > 0, "the last kill came too late to prove anything");
    within(seconds(500), "the dead-letter queue to empty", async || {
        ensure!(s.dlq(&["redrive"]).await?["depth"] == 0);
        Ok(())
    })
    .await?;
    let returned = broker.drain("jobs").await?;
    assert!(
        returned.len() <= jobs.len() + 5 * 500,
        "each kill repeats one batch at most, but {} came back",
        returned.len()
    );
    assert_eq!(ids(jobs).symmetric_difference(&ids(returned)).count(), 0);
    Ok(())
}

async fn fifty_peeks_lose_nothing<B: Readable>(s: &Scenario) -> Result<()> {
    let (broker, jobs) = with_dead_letters::<B>(s, 12, json!({})).await?;
    for _ in 0..50 {
        // A peek's messages take a moment to go back.
        wait_until("a peek at all of them", async || {
            let found = s.dlq(&["peek", "--limit=12"]).await?;
            ensure!(found["messages"].as_array().map(Vec::len) == Some(12), "{found}");
            Ok(())
        })
        .await?;
    }
    assert_eq!(s.dlq(&["redrive", "--dry-run", "--limit=5"]).await?["planned"], 5);
    assert_eq!(broker.depth("jobs").await?, 0);
    assert_eq!(s.dlq(&["redrive", "--limit=5"]).await?["redriven"], 5);
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 7);
    assert_eq!(ids(broker.drain("jobs").await?), ids(jobs));
    Ok(())
}

async fn next(channel: &Channel, queue: &str) -> Result<Delivery> {
    let get = async || Ok(channel.basic_get(queue.into(), Default::default()).await?.context("it is empty")?.delivery);
    wait_until(&format!("a message in {queue}"), get).await
}

async fn a_message_returns_whole_and_to_its_own_queue_only(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs", "more"]).await?;
    let shared = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"});
    broker.declare_with("sibling", shared).await?;
    set_up(s, &pool(broker.source(&["jobs", "more"])).with_spec(json!({"deadLetter": {"name": "failed"}}))).await?;
    let channel = confirming_channel(&broker.connection).await?;
    for queue in ["more", "sibling"] {
        channel
            .queue_bind(queue.into(), "amq.topic".into(), "#".into(), Default::default(), Default::default())
            .await?;
    }
    let mut headers = FieldTable::default();
    headers.insert("trace".into(), AMQPValue::LongInt(7));
    let sent = BasicProperties::default().with_message_id("m-1".into()).with_priority(3).with_headers(headers);
    let body = b"\xff\x1b[2Jbinary";
    // The second key is also the name of a queue, which must not get the copy.
    for key in ["order.created", "sibling"] {
        channel.basic_publish("amq.topic".into(), key.into(), Default::default(), body, sent.clone()).await?.await?;
        for queue in ["sibling", "more"] {
            next(&channel, queue).await?.reject(BasicRejectOptions { requeue: false }).await?;
        }
    }
    wait_until("four dead letters", async || (s.dead_letters().await? == 4).then_some(()).context("not yet")).await?;
    let table = output(&mut s.dlq_command(&["peek"])).await?;
    assert!(
        table.contains("m-1") && table.contains("rejected in more") && table.contains(r"\u{1b}[2Jbinary"),
        "{table}"
    );
    assert!(!table.contains('\x1b'));

    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 2);
    let mut keys = HashSet::new();
    for _ in 0..2 {
        let Delivery { data, properties, routing_key, .. } = next(&channel, "more").await?;
        let headers = properties.headers().clone().unwrap_or_default();
        assert_eq!(
            (&data[..], properties.message_id(), properties.priority()),
            (&body[..], sent.message_id(), &Some(3))
        );
        assert_eq!(headers.inner().get("trace"), Some(&AMQPValue::LongInt(7)));
        assert!(!headers.contains_key("BCC") && !headers.contains_key("x-delivery-count"), "{headers:?}");
        keys.insert(routing_key.to_string());
    }
    assert_eq!(keys, ["order.created".to_owned(), "more".to_owned()].into());
    assert_eq!((broker.depth("jobs").await?, broker.depth("sibling").await?), (0, 0));
    wait_until("the sibling's to stay", async || (s.dead_letters().await? == 2).then_some(()).context("no")).await
}

async fn a_full_queue_stops_a_redrive_without_loss(s: &Scenario) -> Result<()> {
    let (broker, jobs) = with_dead_letters::<RabbitMq>(s, 1500, json!({"admission": {"maxBacklog": 10}})).await?;
    let refusal = s.dlq(&["redrive"]).await.err().context("all of them went back")?.to_string();
    assert!(refusal.contains("queue jobs is full"), "{refusal}");
    wait_until("every message to be in one queue or the other", async || {
        let depths = (broker.depth("jobs").await?, broker.depth("jobs-dlq").await?);
        ensure!(depths.0 + depths.1 == 1500, "{depths:?}");
        Ok(())
    })
    .await?;
    let found = [broker.drain("jobs").await?, broker.drain("jobs-dlq").await?].concat();
    assert_eq!(ids(found), ids(jobs));
    Ok(())
}

async fn a_peek_that_could_drop_messages_is_refused(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs", "jobs-dlq"]).await?;
    broker.set_policy("limit", "^jobs-dlq$", 0, json!({"delivery-limit": 20})).await?;
    set_up(s, &pool(broker.source(&["jobs"]))).await?;
    broker.send("jobs-dlq", &[Job::poison()]).await?;
    let refusal = s.dlq(&["peek"]).await.err().context("it peeked")?.to_string();
    assert!(refusal.contains("drops a message after 20 returns"), "{refusal}");

    if broker.server.version.starts_with('3') {
        broker.server.delete(&["policies", &broker.vhost, "limit"]).await?;
    } else {
        assert!(refusal.contains("set delivery-limit to -1"), "{refusal}");
        broker.set_policy("limit", "^jobs-dlq$", 0, json!({"delivery-limit": -1})).await?;
    }
    assert!(s.dlq(&["peek"]).await?["messages"][0]["body"].is_string());
    Ok(())
}

async fn a_broker_is_reached_at_another_address(s: &Scenario) -> Result<()> {
    let (broker, _) = with_dead_letters::<RabbitMq>(s, 1, json!({})).await?;
    let closed = s.bed.free_address()?.to_string();
    let unreachable = broker.url().replace(&broker.amqp.to_string(), &closed);
    s.apply(&secret(SECRET, json!({"AMQP_URL": unreachable}))).await?;
    s.patch(POOL, NAME, json!({"spec": {"source": {"rabbitmq": {"managementURL": format!("http://{closed}")}}}}))
        .await?;
    let refusal = s.dlq(&["peek"]).await.err().context("it peeked")?.to_string();
    assert!(refusal.contains("port-forward") && !refusal.contains(&broker.server.password), "{refusal}");

    let management = format!("--management-address={}", broker.management);
    assert_eq!(s.dlq(&["peek", &format!("--address={}", broker.amqp), &management]).await?["depth"], 1);
    // With a URL of their own, the user needs no Secret.
    s.kubectl(&["delete", "secret", SECRET]).await?;
    assert_eq!(s.dlq(&["redrive", &format!("--address={}", broker.url()), &management]).await?["redriven"], 1);
    Ok(())
}

async fn a_fifo_message_returns_whole_under_the_users_own_identity(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Sqs>(&[]).await?;
    let (sqs, url) = (broker.client, broker.address_of("jobs.fifo"));
    let create = sqs.create_queue().queue_name(broker.name_of("jobs.fifo"));
    create.attributes(QueueAttributeName::FifoQueue, "true").send().await?;
    set_up(s, &pool(broker.source(&["jobs.fifo"])).with_spec(json!({"deadLetter": {"maxAttempts": 1}}))).await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "jobs-dlq.fifo after 1 deliveries; the later messages")
        .await?;

    let trace = MessageAttributeValue::builder().data_type("Number").string_value("7").build()?;
    let send = sqs.send_message().queue_url(&url).message_body("body").message_attributes("trace", trace.clone());
    send.message_group_id("customer-1").message_deduplication_id("once").send().await?;
    let receive = sqs.receive_message().queue_url(&url).visibility_timeout(0).message_attribute_names("All");
    let receive = receive.message_system_attribute_names(MessageSystemAttributeName::All);
    assert_eq!(receive.clone().send().await?.messages().len(), 1);
    assert_eq!(receive.clone().send().await?.messages().len(), 0);
    assert_eq!(s.dlq(&["peek", "--limit=1"]).await?["messages"][0]["attempts"], 1);

    s.patch(POOL, NAME, json!({"spec": {"source": {"sqs": {"endpoint": null, "credentialsSecretRef": null}}}})).await?;
    let mut redrive = s.dlq_command(&["redrive"]);
    for (name, value) in broker.credentials().as_object().into_iter().flatten() {
        redrive.env(name, value.as_str().unwrap_or_default());
    }
    assert!(output(&mut redrive).await?.contains("sent back 1 of 1"));
    let message = receive.send().await?.messages.unwrap_or_default().pop().context("the copy was dropped")?;
    assert_eq!((message.body(), message.message_attributes()), (Some("body"), Some(&[("trace".into(), trace)].into())));
    assert_eq!(message.attributes.unwrap_or_default()[&MessageSystemAttributeName::MessageGroupId], "customer-1");
    Ok(())
}
