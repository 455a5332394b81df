//! Being let in by RabbitMQ: TLS, certificates, odd passwords and their rotation.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use workerpool::api::{Access, SettingState};
use workerpool::broker::ErrorKind::{AccessDenied, Unreachable};
use workerpool_e2e::Scenario;
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::scenario::{EVENT, POOL};
use workerpool_e2e::servers::{Broker, RabbitMq, SECRET};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_private_ca_and_a_client_certificate_are_used),
        case!(a_certificate_can_be_the_login),
        case!(another_protocol_is_not_taken_for_a_refused_login),
        case!(an_odd_password_works_and_can_be_rotated),
    ]
}

/// A source that uses the TLS listeners. `login` and `query` go into the AMQP URL.
async fn over_tls(s: &Scenario, broker: &RabbitMq, login: &str, query: &str) -> Result<Value> {
    let server = broker.server;
    let url = format!("amqps://{login}@{}/{}{query}", server.amqps, broker.vhost);
    s.apply(&manifests::secret(SECRET, json!({"AMQP_URL": url}))).await?;
    let fields =
        json!({"managementURL": format!("https://{}", server.management_tls), "tls": s.store_certificates().await?});
    Ok(broker.source(&["jobs"]).with(json!({"rabbitmq": fields})))
}

async fn a_private_ca_and_a_client_certificate_are_used(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(3, 0.0)).await?;
    let source = over_tls(s, &broker, &format!("{}:{}", broker.user, broker.server.password), "").await?;
    let reader = Reader::open(s, source.clone()).await?;
    reader.counts(3, 0).await?;
    assert_eq!(reader.configure(Access::Enforce).await?.dead_letter[0].state, SettingState::Enforced);

    for (mistake, cure) in [
        (json!({"caFrom": null}), "tls.caFrom"),
        (json!({"caFrom": manifests::from_secret("certificates", "other-ca.crt")}), "tls.caFrom"),
        (json!({"certFrom": null, "keyFrom": null}), "tls.certFrom"),
    ] {
        let reader = Reader::open(s, source.clone().with(json!({"rabbitmq": {"tls": mistake}}))).await?;
        let error = reader.fails(Unreachable, cure).await?;
        assert!(error.contains(&broker.server.amqps.to_string()), "{error}");
        assert!(reader.configure_once(Access::Verify).await.is_err(), "the management API let {mistake} in");
    }
    let not_pem = json!({"rabbitmq": {"tls": {"caFrom": manifests::from_secret(SECRET, "AMQP_URL")}}});
    let error = Reader::open(s, source.with(not_pem)).await.err().map(|error| error.to_string());
    assert!(error.as_ref().is_some_and(|error| error.contains("PEM")), "{error:?}");
    Ok(())
}

async fn a_certificate_can_be_the_login(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(3, 0.0)).await?;
    // The URL's own login then serves only the management API.
    let login = format!("{}:{}", broker.user, broker.server.password);
    let reader = Reader::open(s, over_tls(s, &broker, &login, "?auth_mechanism=external").await?).await?;
    reader.fails(AccessDenied, "refused the login").await?;

    // The certificate's common name.
    broker.server.put(&["users", "testbed"], json!({"password_hash": "", "tags": ""})).await?;
    let rights = json!({"configure": "", "write": "", "read": ".*"});
    broker.server.put(&["permissions", &broker.vhost, "testbed"], rights).await?;
    reader.counts(3, 0).await.map(drop)
}

async fn another_protocol_is_not_taken_for_a_refused_login(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    proxy.set(Behaviour::Garbage);
    let broker = RabbitMq::open(s.bed, &s.namespace).await?.behind(s.bed, &proxy).await?;
    s.store_credentials(&broker).await?;
    let reader = Reader::open(s, broker.source(&["jobs"])).await?;
    reader.fails(Unreachable, "does not speak AMQP").await.map(drop)
}

async fn an_odd_password_works_and_can_be_rotated(s: &Scenario) -> Result<()> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    let use_password = async |password: &str| {
        let user = json!({"password": password, "tags": "monitoring,policymaker"});
        broker.server.put(&["users", &broker.user], user).await?;
        broker.server.delete(&["connections", "username", &broker.user]).await
    };
    let store = async |password: &str| {
        let url = format!("amqp://{}:{password}@{}/{}\n", broker.user, broker.amqp, broker.vhost);
        s.apply(&manifests::secret(SECRET, json!({"AMQP_URL": url}))).await
    };
    let (old, new) = (r"first@wombat#\1", r"second@wombat#\2");
    use_password(old).await?;
    store(old).await?;
    broker.send("jobs", &Job::burst(10, 0.0)).await?;
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&manifests::pool(broker.source(&["jobs"]))).await?;
    let mut command = s.operator_command();
    let operator = s.start_operator_with(command.env("RUST_LOG", "workerpool=trace")).await?;
    s.reaches_replicas(2).await?;

    use_password(new).await?;
    s.wait_for_condition("SourceReachable", false, "AccessDenied", "refused the login").await?;
    let mut shown = json!([s.list(POOL).await?]).to_string();
    s.holds_replicas(2, seconds(4)).await?;
    store(new).await?;
    broker.send("jobs", &Job::burst(5, 0.0)).await?;
    // The operator has its default timers.
    tokio::time::timeout(seconds(60), s.reaches_replicas(3)).await??;
    assert_eq!(s.replica_history(), [0, 2, 3]);

    shown += &json!([s.list(POOL).await?, s.list(EVENT).await?]).to_string();
    shown += &(operator.get("/metrics").await? + &fs::read_to_string(s.operator_log())?);
    assert!(!shown.contains("wombat"), "a password is shown");
    Ok(())
}
