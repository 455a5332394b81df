//! The Prometheus source, on a real Prometheus.

mod incomplete_data;

use std::future::ready;

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use workerpool::broker::ErrorKind::{AccessDenied, BadReply, InvalidSource, Unreachable};
use workerpool::broker::{Secrets, prometheus::Client};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::repository;
use workerpool_e2e::job::{self, Job, Step};
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::servers::prometheus::{Scripted, Server};
use workerpool_e2e::servers::{Broker, Postgres, Prometheus};
use workerpool_e2e::wait::{seconds, wait_until};
use workerpool_e2e::web::{self, Web};

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(workers_go_from_zero_to_many_to_zero),
        case!(only_a_true_zero_scales_in),
        case!(every_figure_is_read_and_each_may_fail_alone),
        case!(old_samples_are_unknown),
        case!(a_bad_query_or_reply_names_its_field),
        case!(the_manuals_queries_count_the_right_things),
        case!(series_keep_their_labels),
        case!(a_password_a_private_ca_and_a_client_certificate_are_used),
        case!(a_bearer_token_and_headers_are_sent),
    ];
    cases.extend(incomplete_data::cases());
    cases
}

fn source(url: &str, fields: Value) -> Value {
    json!({"prometheus": json!({"url": url, "scrapeInterval": "1s"}).with(fields)})
}

async fn workers_go_from_zero_to_many_to_zero(s: &Scenario) -> Result<()> {
    let broker = s.broker::<Prometheus>(&["jobs"]).await?;
    s.apply(&s.workers(&broker.rabbitmq, &["jobs"])).await?;
    s.apply(&manifests::pool(broker.source(&["jobs"]))).await?;
    let _operator = s.start_operator().await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    s.wait_for_condition("SettingsEnforced", true, "PartlyUnsupported", "Prometheus only shows the queue").await?;
    s.wait_for_condition("DeadLetterReady", true, "UpToTheWorker", "source.prometheus.deadLetters").await?;
    assert_eq!(s.replica_history(), [0]);

    let jobs = Job::burst(15, 2.0);
    broker.send("jobs", &jobs).await?;
    s.completes(&jobs).await?;
    s.runs_pods(0).await?;
    let (ledger, history) = (s.ledger()?, s.replica_history());
    assert_eq!(ledger.count(Step::Delivered), jobs.len());
    assert!(ledger.pods().len() > 1 && history.iter().max() == Some(&3), "{history:?}");
    Ok(())
}

async fn only_a_true_zero_scales_in(s: &Scenario) -> Result<()> {
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    prometheus.export("jobs 20");
    s.apply(&manifests::sleepers(0)).await?;
    let queries = json!({"depth": "jobs", "inFlight": "vector(0)"});
    s.apply(&manifests::pool(source(&prometheus.server.url(), queries))).await?;
    let _operator = s.start_operator().await?;
    s.reaches_replicas(4).await?;

    for (metrics, cause) in [
        ("", "no series"),
        ("jobs NaN", "gave NaN"),
        ("jobs +Inf", "gave inf"),
        ("jobs -1", "negative"),
        ("jobs{shard=\"a\"} 0\njobs{shard=\"b\"} 0", "several series"),
    ] {
        prometheus.export(metrics);
        s.wait_for_condition("SourceReachable", false, "BadReply", cause).await?;
        s.holds_replicas(4, seconds(4)).await?;
    }
    prometheus.export("jobs 0");
    s.reaches_replicas(0).await?;
    prometheus.export("");
    s.wait_for_condition("SourceReachable", false, "BadReply", "source.prometheus.depth gave no series").await
}

async fn every_figure_is_read_and_each_may_fail_alone(s: &Scenario) -> Result<()> {
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    let queries = json!({
        "depth": "waiting", "inFlight": "running", "age": "time() - oldest", "completed": "done", "deadLetters": "dead",
    });
    let reader = Reader::open(s, source(&prometheus.server.url(), queries)).await?;
    let sent = job::now() - 90.0;
    prometheus.export(&format!("waiting 6.5\nrunning 2\noldest {sent}\ndone 40\ndead 1"));
    let least = job::now() - sent;
    let seen = reader.sees("every figure", |seen| seen.reading.ready == 7 && seen.notice.is_none()).await?;
    assert_eq!((seen.reading.in_flight, seen.reading.completed, seen.dead_letters), (Some(2), Some(40), Some(1)));
    let oldest = seen.reading.oldest.context("no age")?;
    assert!((least - 0.1..job::now() - sent + 0.1).contains(&(oldest.age + oldest.staleness)), "{oldest:?}");

    prometheus.export("waiting 3\nrunning 0\ndone 40\ndead 1");
    let seen = reader.counts(3, 0).await?;
    assert_eq!(seen.reading.oldest, None);
    assert!(seen.notice.context("no notice")?.message.contains("source.prometheus.age"));

    prometheus.export("waiting 0\nrunning 0\ndone 40\ndead 1");
    assert_eq!(reader.counts(0, 0).await?.notice, None, "an empty queue needs no age");

    // The depth may still add pods, but none may go while running jobs are unknown.
    prometheus.export("waiting 9");
    reader.fails(BadReply, "source.prometheus.inFlight").await?;
    let seen = reader.broker.observe().await?;
    assert_eq!((seen.reading.ready, seen.reading.in_flight, seen.dead_letters), (9, None, None));
    Ok(())
}

async fn old_samples_are_unknown(s: &Scenario) -> Result<()> {
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    // Like those of a remote write that has stopped, a sample with its own time is not marked stale.
    prometheus.export(&format!("jobs{{queue=\"a\"}} 0 {:.0}\nfresh 0", (job::now() - 110.0) * 1000.0));
    let depth = r#"sum(fresh) + sum by (queue) (jobs{queue="a"}) * 0 or sum(jobs)"#;
    let url = prometheus.server.url();
    let reader = Reader::open(s, source(&url, json!({"depth": depth, "scrapeInterval": null}))).await?;
    reader.fails(BadReply, "source.prometheus.depth is stale").await?;
    assert_eq!(prometheus.server.query(depth).await?[0]["value"][1], "0", "Prometheus itself answers 0");
    Reader::open(s, source(&url, json!({"depth": depth, "scrapeInterval": "2m"}))).await?.counts(0, None).await?;

    prometheus.export("jobs{queue=\"a\"} 4\nfresh 0");
    reader.counts(4, None).await.map(drop)
}

async fn a_bad_query_or_reply_names_its_field(s: &Scenario) -> Result<()> {
    let server = Server::start(s.bed, &s.dir, json!({}), json!({})).await?;
    for (path, depth, kind, text) in [
        ("", "sum(jobs", InvalidSource, "cannot parse source.prometheus.depth"),
        ("", "jobs[5m]", InvalidSource, "source.prometheus.depth gives a range"),
        ("/elsewhere", "jobs", BadReply, "check source.prometheus.url"),
    ] {
        Reader::open(s, source(&(server.url() + path), json!({"depth": depth}))).await?.fails(kind, text).await?;
    }
    Reader::open(s, source(&(server.url() + "/api/v1/query"), json!({"depth": "1 + 2"})))
        .await?
        .counts(3, None)
        .await?;

    // With a store away, Prometheus answers from the rest and warns.
    let remote =
        json!({"remote_read": [{"url": format!("http://{}/read", s.bed.free_address()?), "read_recent": true}]});
    let partial = Server::start(s.bed, &s.dir, remote, json!({})).await?;
    let reader = Reader::open(s, source(&partial.url(), json!({"depth": "jobs or vector(0)"}))).await?;
    reader.fails(BadReply, "with a warning").await?;

    for (body, text) in [("private words".into(), "expected JSON"), (" ".repeat(17 << 20), "more than 16 MiB")] {
        let web = Web::serve(s.bed, move |_, _| ready(body.clone())).await?;
        let error = Reader::open(s, source(&web.url(), json!({"depth": "1"}))).await?.fails(BadReply, text).await?;
        assert!(!error.contains("private"), "{error}");
    }
    Ok(())
}

async fn the_manuals_queries_count_the_right_things(s: &Scenario) -> Result<()> {
    let manual = std::fs::read_to_string(repository().join("docs/sources/prometheus.md"))?;
    let block = |language: &str, word: &str| {
        let mut blocks = manual.split("```").filter_map(|block| block.strip_prefix(language));
        blocks.find(|block| block.contains(word)).with_context(|| format!("no example with {word}"))
    };
    let database = Postgres::open(s.bed, &s.namespace).await?.client;
    let table = "CREATE TABLE jobs (state text, run_at timestamptz);
        INSERT INTO jobs SELECT state, now() + due::interval FROM (VALUES ('waiting', '-1h'), ('waiting', '-1s'),
        ('waiting', '1h'), ('running', '-2h'), ('failed', '-3h'), ('done', '-4h')) AS rows (state, due)";
    database.batch_execute(table).await?;
    // What two replicas of an SQL exporter would publish.
    let sql = block("sql", "jobs")?.trim().trim_end_matches(';');
    let columns = format!("SELECT key, value FROM ({sql}) AS counts, json_each_text(to_json(counts))");
    let mut metrics = Vec::new();
    for row in database.query(&columns, &[]).await? {
        let (name, value): (&str, &str) = (row.get(0), row.get(1));
        metrics.extend(["a", "b"].map(|pod| format!(r#"jobs_{name}{{namespace="shop",pod="{pod}"}} {value}"#)));
    }
    for (name, leads, value) in [("pending", true, 7), ("pending", false, 9), ("ack_pending", true, 3)] {
        let labels = format!(r#"stream_name="ORDERS",consumer_name="worker",is_consumer_leader="{leads}""#);
        metrics.push(format!("jetstream_consumer_num_{name}{{{labels}}} {value}"));
    }
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    prometheus.export(&metrics.join("\n"));

    let open = async |word| {
        let mut pool: Value = serde_saphyr::from_str(block("yaml", word)?)?;
        Reader::open(s, pool["spec"]["source"].take().with(source(&prometheus.server.url(), json!({})))).await
    };
    open("jetstream").await?.counts(7, 3).await?;
    let seen = open("jobs_waiting").await?.counts(2, 1).await?;
    assert_eq!(seen.dead_letters, Some(1));
    assert!(seen.reading.oldest.is_some_and(|oldest| (3600.0..3900.0).contains(&oldest.age)), "{seen:?}");
    Ok(())
}

async fn series_keep_their_labels(s: &Scenario) -> Result<()> {
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    prometheus.export("busy{pod=\"a\"} 2\nbusy{pod=\"b\"} NaN");
    let server = serde_json::from_value(json!({"url": prometheus.server.url()}))?;
    let client = Client::open(&server, "server", &Secrets::new(s.cluster.client.clone(), &s.namespace)).await?;
    wait_until("the one series that has a number", async || {
        let series = client.series("busy", "query").await?;
        ensure!(series.iter().map(|one| (&*one.labels["pod"], one.value)).eq([("a", 2.0)]), "{series:?}");
        Ok(())
    })
    .await
}

async fn a_password_a_private_ca_and_a_client_certificate_are_used(s: &Scenario) -> Result<()> {
    let pki = &s.bed.pki;
    let web = json!({
        "tls_server_config": {
            "cert_file": pki.certificate,
            "key_file": pki.key,
            "client_ca_file": pki.ca,
            "client_auth_type": "RequireAndVerifyClientCert",
        },
        // The bcrypt hash of "open sesame".
        "basic_auth_users": {"reader": "$2b$04$abcdefghijklmnopqrstuu/LVz6MZlItEy42I2juLihZ66HnQx/cy"},
    });
    let server = Server::start(s.bed, &s.dir, json!({}), web).await?;
    let url = format!("https://{}", server.address);
    s.apply(&manifests::secret("login", json!({"right": "open sesame\n", "wrong": "open barley"}))).await?;
    let auth = json!({"username": "reader", "passwordFrom": manifests::from_secret("login", "right")});
    let right = json!({"depth": "vector(3)", "auth": auth, "tls": s.store_certificates().await?});
    Reader::open(s, source(&url, right.clone())).await?.counts(3, None).await?;

    for (mistake, kind, text) in [
        (json!({"auth": null}), AccessDenied, "source.prometheus.auth"),
        (json!({"auth": {"passwordFrom": manifests::from_secret("login", "wrong")}}), AccessDenied, "401"),
        (json!({"tls": {"caFrom": manifests::from_secret("certificates", "other-ca.crt")}}), Unreachable, "tls.caFrom"),
        (json!({"tls": {"certFrom": null, "keyFrom": null}}), Unreachable, "tls.certFrom"),
    ] {
        Reader::open(s, source(&url, right.clone().with(mistake))).await?.fails(kind, text).await?;
    }
    Ok(())
}

/// Prometheus has neither of its own, so a gateway stands before it, as one does in Mimir or OpenShift.
async fn a_bearer_token_and_headers_are_sent(s: &Scenario) -> Result<()> {
    let server = Server::start(s.bed, &s.dir, json!({}), json!({})).await?;
    let (bed, address) = (s.bed, server.address);
    let gateway = Web::serve(bed, move |request, body| async move {
        let demanded = [("authorization", "Bearer t0ken"), ("x-scope-orgid", "shop"), ("x-api-key", "k3y")];
        match demanded.iter().all(|(name, value)| request.headers.get(*name).is_some_and(|sent| sent == value)) {
            true => web::forward(bed, address, request, body).await,
            false => StatusCode::FORBIDDEN.into_response(),
        }
    })
    .await?;
    s.apply(&manifests::secret("login", json!({"token": "t0ken\n", "key": "k3y", "lines": "t0\nken"}))).await?;
    let from = |key| manifests::from_secret("login", key);
    let headers = json!([{"name": "X-Scope-OrgID", "value": "shop"}, {"name": "X-Api-Key", "valueFrom": from("key")}]);
    let open = async |changes| {
        let auth = json!({"bearerTokenFrom": from("token"), "headers": headers}).with(changes);
        Reader::open(s, source(&gateway.url(), json!({"depth": "vector(3)", "auth": auth}))).await
    };
    let allowed = open(json!({})).await?;
    allowed.counts(3, None).await?;

    // These share the first one's connections, but not its rights.
    for mistake in [json!({"headers": null}), json!({"bearerTokenFrom": null}), json!({"bearerTokenFrom": from("key")})]
    {
        open(mistake).await?.fails(AccessDenied, "source.prometheus.auth").await?;
    }
    let error = open(json!({"bearerTokenFrom": from("lines")})).await.err().context("two lines were accepted")?;
    assert!(error.to_string().contains("one line"), "{error}");
    Ok(())
}
