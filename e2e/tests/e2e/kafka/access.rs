//! Logins, ACLs, and clusters that do not answer.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workerpool::api::{Access, SettingState};
use workerpool::broker::ErrorKind::{AccessDenied, Unreachable};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::servers::kafka::{LIMITED_USER, PASSWORD, USER};
use workerpool_e2e::servers::{Broker, Kafka};
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};

use super::source;
use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(tls_verifies_the_server),
        case!(mutual_tls_needs_a_client_certificate),
        case!(sasl_needs_the_right_password),
        case!(the_documented_acls_are_enough),
        case!(calls_that_were_given_up_on_do_no_harm),
        case!(a_hung_cluster_delays_no_other),
    ]
}

/// A topic with 3 records, and a Secret with everything that [`from`] can name.
async fn prepare(s: &Scenario) -> Result<Kafka> {
    let kafka = s.broker::<Kafka>(&["jobs"]).await?;
    kafka.send("jobs", &Job::burst(3, 0.0)).await?;
    let (pki, read) = (&s.bed.pki, fs::read_to_string);
    let keys = json!({
        "ca": read(&pki.ca)?,
        "other-ca": read(&pki.system_roots)?,
        "cert": read(&pki.certificate)?,
        "key": read(&pki.key)?,
        "user": USER,
        "password": format!("{PASSWORD}\n"),
        "wrong": "hunter2",
    });
    s.apply(&manifests::secret("login", keys)).await?;
    Ok(kafka)
}

fn from(key: &str) -> Value {
    json!({"secretKeyRef": {"name": "login", "key": key}})
}

async fn open(s: &Scenario, kafka: &Kafka, listener: SocketAddr, login: Value) -> Result<Reader> {
    Reader::open(s, source(kafka, login.with(json!({"bootstrapServers": [listener.to_string()]})))).await
}

async fn tls_verifies_the_server(s: &Scenario) -> Result<()> {
    let kafka = prepare(s).await?;
    let open = async |login| open(s, &kafka, kafka.server.tls, login).await;
    open(json!({"tls": {"caFrom": from("ca")}})).await?.counts(3, None).await?;
    open(json!({"tls": {"caFrom": from("other-ca")}})).await?.fails(AccessDenied, "tls.caFrom").await?;
    open(json!({"tls": {}})).await?.fails(AccessDenied, "tls.caFrom").await?;
    open(json!({})).await?.fails(Unreachable, "source.kafka.tls").await?;
    let not_pem = open(json!({"tls": {"caFrom": from("wrong")}})).await.err().map(|error| error.to_string());
    assert!(not_pem.as_ref().is_some_and(|error| error.contains("PEM")), "{not_pem:?}");
    Ok(())
}

async fn mutual_tls_needs_a_client_certificate(s: &Scenario) -> Result<()> {
    let kafka = prepare(s).await?;
    let open = async |tls: Value| open(s, &kafka, kafka.server.mutual_tls, json!({"tls": tls})).await;
    open(json!({"caFrom": from("ca"), "certFrom": from("cert"), "keyFrom": from("key")}))
        .await?
        .counts(3, None)
        .await?;
    let refused = open(json!({"caFrom": from("ca")})).await?.read().await;
    assert!(refused.as_ref().is_err_and(|error| error.message.contains("tls.certFrom")), "{refused:?}");
    Ok(())
}

async fn sasl_needs_the_right_password(s: &Scenario) -> Result<()> {
    let kafka = prepare(s).await?;
    let tls = json!({"caFrom": from("ca")});
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let sasl = |key| json!({"mechanism": mechanism, "usernameFrom": from("user"), "passwordFrom": from(key)});
        open(s, &kafka, kafka.server.sasl, json!({"sasl": sasl("password")})).await?.counts(3, None).await?;
        let open = async |key| open(s, &kafka, kafka.server.sasl_tls, json!({"sasl": sasl(key), "tls": tls})).await;
        open("password").await?.counts(3, None).await?;
        assert!(!open("wrong").await?.fails(AccessDenied, "refused the login").await?.contains("hunter2"));
    }
    open(s, &kafka, kafka.server.sasl, json!({})).await?.fails(Unreachable, "sasl").await.map(drop)
}

async fn the_documented_acls_are_enough(s: &Scenario) -> Result<()> {
    let kafka = prepare(s).await?;
    let (topic, dead_letters) = (kafka.address_of("jobs"), kafka.address_of("jobs-dlq"));
    let login = json!({"sasl": {"mechanism": "PLAIN", "username": LIMITED_USER, "passwordFrom": from("password")}});
    let reader = open(s, &kafka, kafka.server.sasl, login).await?;
    reader.fails(AccessDenied, &format!("Describe topic {topic}")).await?;
    kafka.server.allow(&["Describe"], &["--topic", &topic]).await?;
    reader.fails(AccessDenied, &format!("Describe group {}", kafka.group)).await?;

    let redrive = format!("{dead_letters}-redrive");
    kafka.server.allow(&["Describe"], &["--group", &kafka.group, "--group", &redrive]).await?;
    assert_eq!(reader.counts(3, None).await?.reading.oldest, None, "the age takes Read");
    let refused = reader.configure(Access::Enforce).await?.dead_letter.remove(0);
    assert!(refused.state == SettingState::Refused && refused.detail.contains("ACL"), "{refused:?}");

    kafka.server.allow(&["Create", "Describe"], &["--topic", &dead_letters]).await?;
    wait_until("the dead-letter topic", async || {
        let report = reader.configure(Access::Enforce).await?;
        ensure!(report.dead_letter[0].state == SettingState::Enforced, "{report:?}");
        Ok(())
    })
    .await?;
    kafka.server.allow(&["Read"], &["--topic", &topic]).await?;
    reader
        .sees("an age and a count of dead letters", |seen| {
            seen.reading.oldest.is_some() && seen.dead_letters == Some(0)
        })
        .await
        .map(drop)
}

/// If they do, librdkafka aborts the whole process.
async fn calls_that_were_given_up_on_do_no_harm(s: &Scenario) -> Result<()> {
    let (kafka, proxy) = (prepare(s).await?, Proxy::default());
    let reader = open(s, &kafka, kafka.server.behind(&proxy).await?, json!({})).await?;
    // The coordinator returns to the same client, and then to one that has replaced it.
    for outage in [0, 0, 16] {
        reader.counts(3, None).await?;
        proxy.set(Behaviour::Hang);
        reader.fails(Unreachable, "does not answer").await?;
        assert_holds_for(seconds(outage), "no reading", async || {
            ensure!(reader.read().await.is_err());
            Ok(())
        })
        .await?;
        proxy.set(Behaviour::Forward);
    }
    reader.counts(3, None).await?;

    proxy.set(Behaviour::Hang);
    reader.fails(Unreachable, "does not answer").await?;
    drop(reader);
    wait_until("the clients to close during the outage", async || {
        ensure!(proxy.open_connections() == 0);
        Ok(())
    })
    .await
}

async fn a_hung_cluster_delays_no_other(s: &Scenario) -> Result<()> {
    let (kafka, proxy) = (prepare(s).await?, Proxy::default());
    proxy.set(Behaviour::Hang);
    let hung = open(s, &kafka, proxy.front(s.bed, kafka.address).await?, json!({})).await?;
    let healthy = Reader::open(s, kafka.source(&["jobs"])).await?;
    // More calls than the runtime has blocking threads.
    let calls = futures::future::join_all((0..600).map(|_| hung.configure(Access::Verify)));
    tokio::select! {
        _ = calls => anyhow::bail!("the hung cluster answered first"),
        read = async {
            healthy.counts(3, None).await?;
            kafka.send("jobs", &Job::burst(2, 0.0)).await?;
            healthy.counts(5, None).await
        } => read?,
    };
    hung.fails(Unreachable, "does not answer").await.map(drop)
}
