//! One unusual dead letter must not block the others, and batches are bounded in bytes.

use anyhow::{Result, anyhow};
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::output;
use workerpool_e2e::scenario::manifests::{With, from_secret, pool, secret};
use workerpool_e2e::servers::{Broker, Kafka, kafka};
use workerpool_e2e::wait::{DEFAULT_TIMEOUT, assert_holds_for, seconds};

use super::dead_letters::dead_letter_topic;
use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(invalid_headers_block_nothing),
        case!(a_dead_letter_of_17_mb_is_peeked_and_redriven),
        case!(a_dead_letter_that_cannot_be_redriven_stays_and_blocks_nothing),
        case!(batches_and_peeked_bodies_are_bounded_in_bytes),
    ]
}

const LARGE_RECORDS: [(&str, &str); 1] = [("max.message.bytes", "20000000")];

/// A pool whose dead-letter topic has one partition, so that each record is behind the previous one.
struct Fixture {
    kafka: Kafka,
    producer: FutureProducer,
}

impl Fixture {
    async fn new(s: &Scenario, source_config: &[(&str, &str)]) -> Result<Self> {
        let kafka = s.broker::<Kafka>(&[]).await?;
        kafka.declare_with("jobs", 1, source_config).await?;
        kafka.declare_with("dead", 1, &LARGE_RECORDS).await?;
        let dead_letter = json!({"deadLetter": {"name": kafka.address_of("dead")}});
        s.apply(&pool(kafka.source(&["jobs"])).with_spec(dead_letter)).await?;
        let producer = kafka::config(kafka.address).set("message.max.bytes", "20000000").create()?;
        Ok(Self { kafka, producer })
    }

    async fn send_dead_letter(&self, body: &[u8], header: Option<(&str, &str)>) -> Result<()> {
        let headers = header
            .into_iter()
            .fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(value) }));
        let topic = self.kafka.address_of("dead");
        let sent =
            self.producer.send(FutureRecord::<(), _>::to(&topic).payload(body).headers(headers), DEFAULT_TIMEOUT).await;
        sent.map(drop).map_err(|(error, _)| anyhow!("{topic} refused a record: {error}"))
    }

    async fn read_redriven_bodies(&self) -> Result<Vec<Vec<u8>>> {
        let records = self.kafka.read("jobs", self.kafka.depth("jobs").await?.try_into()?)?;
        Ok(records.iter().map(|record| record.payload().unwrap_or_default().to_vec()).collect())
    }
}

/// Random, so that compression does not shrink it.
fn generate_body(byte_count: usize) -> Vec<u8> {
    let mut body = vec![0; byte_count];
    rand::fill(&mut body[..]);
    body
}

async fn invalid_headers_block_nothing(s: &Scenario) -> Result<()> {
    let fixture = Fixture::new(s, &[]).await?;
    let name_bytes = vec![0xff, 0xfe];
    // SAFETY: rdkafka passes only the pointer and length of a header name to librdkafka, and never decodes it.
    let binary_name = unsafe { std::str::from_utf8_unchecked(&name_bytes) };
    fixture.send_dead_letter(b"a", Some((binary_name, "value"))).await?;
    fixture.send_dead_letter(b"b", Some(("workerpool-partition", "99"))).await?;
    fixture.send_dead_letter(b"c", None).await?;

    assert_eq!(s.dlq(&["peek"]).await?["messages"].as_array().map(Vec::len), Some(3));
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 3);
    let mut bodies = fixture.read_redriven_bodies().await?;
    bodies.sort();
    assert_eq!((bodies.concat(), s.dead_letters().await?), (b"abc".to_vec(), 0));
    Ok(())
}

async fn a_dead_letter_of_17_mb_is_peeked_and_redriven(s: &Scenario) -> Result<()> {
    let (fixture, large_body) = (Fixture::new(s, &LARGE_RECORDS).await?, generate_body(17_000_000));
    fixture.send_dead_letter(&large_body, None).await?;
    fixture.send_dead_letter(b"next", None).await?;

    // The operator's client drops a connection that sends so large a response. The login gives it its own.
    s.apply(&secret("login", json!({"password": kafka::PASSWORD}))).await?;
    let sasl = json!({"mechanism": "PLAIN", "username": kafka::USER, "passwordFrom": from_secret("login", "password")});
    let source = super::source(&fixture.kafka, json!({"bootstrapServers": [fixture.kafka.server.sasl], "sasl": sasl}));
    let reader =
        Reader::open_with(s, source, json!({"deadLetter": {"name": fixture.kafka.address_of("dead")}})).await?;
    reader.sees("both dead letters", |seen| seen.dead_letters == Some(2)).await?;
    assert_holds_for(seconds(10), "the lag to stay readable", async || Ok(reader.read().await.map(drop)?)).await?;

    let messages = s.dlq(&["peek"]).await?["messages"].take();
    assert_eq!((&messages[0]["truncated"], &messages[1]["body"]), (&json!(true), &json!("next")));
    assert_eq!(s.dlq(&["redrive"]).await?["redriven"], 2);
    assert!(fixture.read_redriven_bodies().await? == [large_body, b"next".to_vec()], "the copies differ");
    Ok(())
}

async fn a_dead_letter_that_cannot_be_redriven_stays_and_blocks_nothing(s: &Scenario) -> Result<()> {
    let fixture = Fixture::new(s, &[("max.message.bytes", "10000")]).await?;
    fixture.send_dead_letter(b"foreign", Some(("workerpool-topic", "another-topic"))).await?;
    fixture.send_dead_letter(b"a", None).await?;
    fixture.send_dead_letter(&generate_body(20_000), None).await?;
    fixture.send_dead_letter(b"b", None).await?;

    // The second run must repeat nothing.
    for _ in 0..2 {
        let error = output(&mut s.dlq_command(&["redrive"])).await.err().map(|error| format!("{error:#}"));
        assert!(error.as_ref().is_some_and(|error| error.contains("workerpool-topic")), "{error:?}");
        assert_eq!(fixture.read_redriven_bodies().await?, [b"a", b"b"]);
        let sample = s.dlq(&["peek"]).await?;
        let (first, second) = (&sample["messages"][0], &sample["messages"][1]);
        assert_eq!(
            (&sample["depth"], &first["body"], &second["truncated"]),
            (&json!(2), &json!("foreign"), &json!(true))
        );
    }
    Ok(())
}

async fn batches_and_peeked_bodies_are_bounded_in_bytes(s: &Scenario) -> Result<()> {
    let (fixture, body) = (Fixture::new(s, &[]).await?, generate_body(250_000));
    for _ in 0..40 {
        fixture.send_dead_letter(&body, None).await?;
    }
    let reader = Reader::open(s, fixture.kafka.source(&["jobs"])).await?;
    let mut topic = dead_letter_topic(&reader, Some(fixture.kafka.address_of("dead"))).await?;
    let letters = topic.peek(100, 10).await?;
    assert!(letters.len() == 40 && letters.iter().all(|letter| letter.body == body[..10]));

    // The 17th record reaches 4 MiB.
    assert_eq!(topic.redrive(500).await?, 17);
    assert_eq!((fixture.kafka.depth("jobs").await?, s.dead_letters().await?), (17, 23));
    Ok(())
}
