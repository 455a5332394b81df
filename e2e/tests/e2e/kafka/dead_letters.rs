//! The dead-letter topic, from its creation to a redrive.

use std::collections::HashSet;

use anyhow::{Result, anyhow};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::FutureRecord;
use serde_json::{Value, json};
use workerpool::api::{Access, DeadLetter, SettingState};
use workerpool::broker::DeadLetterQueue;
use workerpool::settings::DeadLettering;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Job, Step};
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::servers::{Broker, Kafka};
use workerpool_e2e::wait::{DEFAULT_TIMEOUT, wait_until};

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_poison_record_is_set_aside_and_then_redriven),
        case!(an_existing_topic_is_adopted_and_only_ever_raised),
        case!(a_redrive_resumes_and_keeps_records_whole),
    ]
}

const DAY_MS: u64 = 86_400_000;

pub async fn dead_letter_topic(reader: &Reader, name: Option<String>) -> Result<Box<dyn DeadLetterQueue>> {
    let wish = DeadLettering::of(&DeadLetter { name, ..DeadLetter::default() }).ok_or_else(|| anyhow!("it is off"))?;
    reader.broker.dead_letter_queues(&wish).await?.pop().ok_or_else(|| anyhow!("there is no dead-letter topic"))
}

async fn a_poison_record_is_set_aside_and_then_redriven(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    let retries = json!({"maxAttempts": 3, "backoff": {"initial": "100ms"}});
    let spec = json!({"worker": {"framework": "Generic"}, "deadLetter": retries, "scaling": {"maxConcurrency": 2}});
    s.apply(&s.workers(&kafka, &["jobs"])).await?;
    s.apply(&manifests::pool(kafka.source(&["jobs"])).with_spec(spec)).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("DeadLetterReady", true, "InEffect", "routing is the worker's part").await?;
    assert_eq!(kafka.partitions("jobs-dlq")?, kafka.partitions("jobs")?);
    assert_eq!(kafka.setting("jobs-dlq", "retention.ms").await?, (14 * DAY_MS).to_string());

    let (poison, good) = ([Job::poison()], Job::burst(99, 0.01));
    kafka.send("jobs", &[&poison, good.as_slice()].concat()).await?;
    s.completes(&good).await?;
    s.reports("/observation/deadLetters", 1).await?;
    s.reaches_replicas(0).await?;
    s.runs_pods(0).await?;
    let ledger = s.ledger()?;
    assert_eq!((ledger.count(Step::Done), ledger.deliveries_of(&poison[0])), (99, 3));

    let reader = Reader::open(s, kafka.source(&["jobs"])).await?;
    reader.sees("its age", |seen| seen.dead_letter_age > Some(0.0)).await?;
    let mut topic = dead_letter_topic(&reader, None).await?;
    for _ in 0..50 {
        let letters = topic.peek(10, usize::MAX).await?;
        let [letter] = letters.as_slice() else { panic!("{letters:?}") };
        assert_eq!((letter.attempts, letter.reason.as_deref()), (Some(3), Some("it is poison")));
        assert_eq!(serde_json::from_slice::<Job>(&letter.body)?.id, poison[0].id);
    }

    s.apply(&manifests::secret("broker", kafka.credentials().with(json!({"FIXED": "true"})))).await?;
    assert_eq!((topic.redrive(10).await?, topic.redrive(10).await?), (1, 0));
    s.completes(&poison).await?;
    s.reports("/observation/deadLetters", 0).await
}

async fn an_existing_topic_is_adopted_and_only_ever_raised(s: &Scenario) -> Result<()> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    let three_days = (3 * DAY_MS).to_string();
    kafka.declare_with("jobs-dlq", 2, &[("retention.ms", &three_days), ("segment.ms", "123456789")]).await?;
    let configure = async |retention: Value, access| {
        let changes = json!({"deadLetter": {"retention": retention}});
        Reader::open_with(s, kafka.source(&["jobs"]), changes).await?.configure(access).await
    };
    let becomes = async |partitions: i32, days: u64| {
        wait_until("the topic's settings", async || {
            let found = (kafka.partitions("jobs-dlq")?, kafka.setting("jobs-dlq", "retention.ms").await?);
            anyhow::ensure!(found == (partitions, (days * DAY_MS).to_string()), "they are {found:?}");
            Ok(())
        })
        .await
    };

    assert_eq!(configure(json!("30d"), Access::Verify).await?.dead_letter[0].state, SettingState::Differs);
    becomes(2, 3).await?;
    let adopted = configure(Value::Null, Access::Enforce).await?;
    assert_eq!((adopted.changes.len(), adopted.attempts.worker), (1, Some(5)));
    becomes(6, 3).await?;
    assert_eq!(configure(json!("30d"), Access::Enforce).await?.changes.len(), 1);
    becomes(6, 30).await?;
    let lower = configure(json!("1d"), Access::Enforce).await?;
    assert!(lower.changes.is_empty() && lower.dead_letter[0].detail.contains("30d"), "{lower:?}");
    assert_eq!(kafka.setting("jobs-dlq", "segment.ms").await?, "123456789", "other settings stay");
    Ok(())
}

async fn a_redrive_resumes_and_keeps_records_whole(s: &Scenario) -> Result<()> {
    const COUNT: usize = 250;
    let kafka = s.broker::<Kafka>(&["a", "b", "dead"]).await?;
    let (dead, origin) = (kafka.address_of("dead"), kafka.address_of("b"));
    let bury = async |number: usize| {
        let (key, body) = (number.to_string(), [0xff, 0, number as u8]);
        let headers = [("trace", key.as_str()), ("workerpool-topic", &origin), ("workerpool-partition", "4")];
        let headers = headers
            .iter()
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: Some(*value) }));
        let sent = kafka
            .server
            .producer
            .send(FutureRecord::to(&dead).key(&key).payload(&body).headers(headers), DEFAULT_TIMEOUT);
        sent.await.map_err(|(error, _)| error)
    };
    futures::future::try_join_all((0..COUNT).map(bury)).await?;
    let reader = Reader::open_with(s, kafka.source(&["a", "b"]), json!({"deadLetter": {"name": dead}})).await?;
    let open = async || dead_letter_topic(&reader, Some(dead.clone())).await;

    let (mut interrupted, mut redriven_count) = (open().await?, 0);
    while redriven_count < 70 {
        let batch_count = interrupted.redrive(70 - redriven_count).await?;
        assert!(batch_count > 0, "the redrive ended after {redriven_count}");
        redriven_count += batch_count;
    }
    let mut resumed = open().await?;
    assert_eq!((resumed.depth().await?, resumed.peek(1000, usize::MAX).await?.len()), (180, 180));
    bury(COUNT).await?;
    while resumed.redrive(100).await? > 0 {}
    reader.sees("only the late one to be left", |seen| seen.dead_letters == Some(1)).await?;
    assert_eq!((kafka.depth("a").await?, kafka.depth("b").await?), (0, COUNT as u64));

    let mut numbers = HashSet::new();
    for copy in kafka.read("b", COUNT)? {
        let number: usize = std::str::from_utf8(copy.key().unwrap_or_default())?.parse()?;
        let headers: Vec<_> =
            copy.headers().into_iter().flat_map(Headers::iter).map(|one| (one.key, one.value)).collect();
        assert_eq!(headers, [("trace", copy.key())]);
        assert_eq!((copy.partition(), copy.payload()), (4, Some(&[0xff, 0, number as u8][..])));
        numbers.insert(number);
    }
    assert_eq!(numbers, (0..COUNT).collect());

    // Committing the progress again, so that it does not expire, leaves it where it is.
    let report = reader.configure(Access::Enforce).await?;
    assert!(report.dead_letter.iter().all(|setting| setting.state <= SettingState::Unsupported), "{report:?}");
    assert_eq!(open().await?.depth().await?, 1);
    Ok(())
}
