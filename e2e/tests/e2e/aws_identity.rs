//! Whose AWS credentials a pool uses, against a gate that checks every signature and token.

use std::fs;
use std::future::ready;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;
use workerpool::api::Access;
use workerpool::broker::ErrorKind::{AccessDenied, BadReply};
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::repository;
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::servers::aws_gate::{
    AGENT_PATH, ASSUMED_ROLE, AwsGate, POD_IDENTITY, POD_TOKEN, WEB_IDENTITY, role_of, secret_of,
};
use workerpool_e2e::servers::sqs::{REGION, Server};
use workerpool_e2e::servers::{Broker, SECRET, Sqs};
use workerpool_e2e::web::Web;

use crate::harness::{Case, case};
use crate::reader::Reader;

const TENANT: &str = "AKIATENANT";
const OPERATOR: &str = "AKIAOPERATOR";

pub fn cases() -> Vec<Case> {
    vec![
        case!(keys_come_from_a_secret_and_need_only_the_documented_policy),
        case!(a_role_is_assumed_only_from_the_namespace_that_it_trusts),
        case!(the_operator_uses_its_web_identity),
        case!(the_operator_uses_its_pod_identity),
        case!(a_tenant_gets_neither_the_operators_identity_nor_anothers_secret),
        case!(the_operators_identity_never_goes_to_a_pools_endpoint),
        case!(a_huge_reply_is_refused),
    ]
}

/// A queue of 3 messages behind a gate, and the tenant's keys in the Secret.
async fn gated(s: &Scenario) -> Result<(Sqs, AwsGate)> {
    let mut sqs = s.broker::<Sqs>(&["jobs"]).await?;
    sqs.send("jobs", &Job::burst(3, 0.0)).await?;
    let gate = start_gate(s).await?;
    sqs.address = gate.web.address;
    store_keys(s, &secret_of(TENANT)).await?;
    Ok((sqs, gate))
}

async fn start_gate(s: &Scenario) -> Result<AwsGate> {
    let emulator = Server::shared(s.bed).await?.address;
    // The SDK takes an agent without TLS only on loopback.
    AwsGate::start(s.bed, (Ipv4Addr::LOCALHOST, s.bed.free_address()?.port()).into(), emulator).await
}

async fn store_keys(s: &Scenario, secret: &str) -> Result<()> {
    let keys = json!({"AWS_ACCESS_KEY_ID": TENANT, "AWS_SECRET_ACCESS_KEY": format!("{secret}\n")});
    s.apply(&manifests::secret(SECRET, keys)).await.map(drop)
}

/// An operator for which all of AWS is `gate`.
fn operator_at(s: &Scenario, gate: &AwsGate) -> Command {
    let mut command = s.operator_command();
    command.arg("--resync-interval=2s").env("AWS_ENDPOINT_URL", gate.web.url()).env("AWS_REGION", REGION);
    command
}

fn without_keys(sqs: &Sqs, fields: Value) -> Value {
    manifests::pool(json!({"sqs": json!({"queues": [sqs.name_of("jobs")]}).with(fields)}))
}

/// The keys that have signed calls to `service`.
fn signers(gate: &AwsGate, service: &str) -> Vec<String> {
    let calls = gate.calls().into_iter().filter(|call| call.action.starts_with(service));
    let mut keys: Vec<_> = calls.map(|call| call.key).collect();
    keys.sort();
    keys.dedup();
    keys
}

fn assert_actions_are_documented(gate: &AwsGate) -> Result<()> {
    let manual = fs::read_to_string(repository().join("docs/sources/sqs.md"))?;
    for call in gate.calls() {
        assert!(manual.contains(&format!("{:?}", call.action)), "no policy in the docs allows {call:?}");
    }
    Ok(())
}

async fn keys_come_from_a_secret_and_need_only_the_documented_policy(s: &Scenario) -> Result<()> {
    let (sqs, gate) = gated(s).await?;
    let source = sqs.source(&[]).with(json!({"sqs": {"queues": [sqs.name_of("jobs")], "cloudWatch": true}}));
    gate.deny("cloudwatch:GetMetricData");
    let reader = Reader::open(s, source.clone()).await?;
    reader.configure(Access::Enforce).await?;
    let seen = reader.sees("a notice", |seen| seen.notice.is_some()).await?;
    assert_eq!(seen.reading.ready, 3, "CloudWatch is optional");
    assert!(seen.notice.context("no notice")?.message.contains("refused cloudwatch:GetMetricData"));

    assert_eq!(signers(&gate, ""), [TENANT]);
    assert_actions_are_documented(&gate)?;
    store_keys(s, "wrong").await?;
    let error = Reader::open(s, source).await?.fails(AccessDenied, "check the credentials").await?;
    assert!(!error.contains("gate:"), "{error}");
    Ok(())
}

async fn a_role_is_assumed_only_from_the_namespace_that_it_trusts(s: &Scenario) -> Result<()> {
    let (sqs, gate) = gated(s).await?;
    let with_role = |namespace| sqs.source(&["jobs"]).with(json!({"sqs": {"roleARN": role_of(namespace)}}));
    Reader::open(s, with_role(&s.namespace)).await?.counts(3, 0).await?;
    let error = Reader::open(s, with_role("elsewhere")).await?.fails(AccessDenied, "trust policy").await?;
    assert!(error.contains("(AccessDenied)") && !error.contains("gate:"), "{error}");
    assert_eq!(signers(&gate, "sts"), [TENANT]);
    assert_eq!(signers(&gate, "sqs"), [ASSUMED_ROLE]);
    Ok(())
}

async fn the_operator_uses_its_web_identity(s: &Scenario) -> Result<()> {
    let variable = |_: &AwsGate| ("AWS_ROLE_ARN", role_of("operator"));
    own_identity(s, "AWS_WEB_IDENTITY_TOKEN_FILE", variable, WEB_IDENTITY).await
}

async fn the_operator_uses_its_pod_identity(s: &Scenario) -> Result<()> {
    let variable = |gate: &AwsGate| ("AWS_CONTAINER_CREDENTIALS_FULL_URI", gate.web.url() + AGENT_PATH);
    own_identity(s, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", variable, POD_IDENTITY).await
}

/// Starts the operator with the two variables that EKS would give its pod.
async fn own_identity(
    s: &Scenario,
    token_variable: &str,
    other_variable: fn(&AwsGate) -> (&'static str, String),
    key: &str,
) -> Result<()> {
    let (sqs, gate) = gated(s).await?;
    let token = s.dir.join("token");
    fs::write(&token, "expired")?;
    let mut command = operator_at(s, &gate);
    command.env(token_variable, &token).envs([other_variable(&gate)]).args(["--identity-namespaces", &s.namespace]);
    s.apply(&manifests::sleepers(0)).await?;
    s.apply(&without_keys(&sqs, json!({}))).await?;
    let _operator = s.start_operator_with(&mut command).await?;
    s.wait_for_condition("SourceReachable", false, "AccessDenied", "cannot get AWS credentials").await?;

    fs::write(&token, POD_TOKEN)?;
    s.reaches_replicas(1).await?;
    assert_eq!(signers(&gate, "sqs"), [key]);

    s.apply(&without_keys(&sqs, json!({"roleARN": role_of(&s.namespace)}))).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    assert_eq!(signers(&gate, "sts"), [key]);
    assert_eq!(signers(&gate, "sqs"), [ASSUMED_ROLE, key]);
    assert_actions_are_documented(&gate)
}

fn with_own_keys(mut command: Command) -> Command {
    command.env("AWS_ACCESS_KEY_ID", OPERATOR).env("AWS_SECRET_ACCESS_KEY", secret_of(OPERATOR));
    command
}

async fn a_tenant_gets_neither_the_operators_identity_nor_anothers_secret(s: &Scenario) -> Result<()> {
    let (sqs, gate) = gated(s).await?;
    let other = Scenario::create(s.cluster.clone(), &format!("{}-other", s.namespace)).await?;
    let keys = json!({"AWS_ACCESS_KEY_ID": "AKIAOTHER", "AWS_SECRET_ACCESS_KEY": secret_of("AKIAOTHER")});
    other.apply(&manifests::secret("theirs", keys)).await?;
    let naming = |secret| without_keys(&sqs, json!({"credentialsSecretRef": secret}));
    for (secret, text) in [
        (json!({"name": "theirs", "namespace": other.namespace}), "namespace"),
        (json!({"name": format!("{}/theirs", other.namespace)}), "should match"),
    ] {
        let refusal = s.dry_run(&naming(secret)).await.err().context("it was accepted")?;
        assert!(refusal.to_string().contains(text), "{refusal}");
    }

    s.apply(&manifests::sleepers(0)).await?;
    let mut command = with_own_keys(operator_at(s, &gate));
    let _operator = s.start_operator_with(command.args(["--identity-namespaces", &other.namespace])).await?;
    for (pool, reason, cause) in [
        (naming(json!({"name": "theirs"})), "SecretNotFound", "Secret theirs does not exist"),
        (without_keys(&sqs, json!({})), "AccessDenied", "--identity-namespaces"),
        (without_keys(&sqs, json!({"roleARN": role_of(&s.namespace)})), "AccessDenied", "--identity-namespaces"),
    ] {
        s.apply(&pool).await?;
        s.wait_for_condition("SourceReachable", false, reason, cause).await?;
    }
    assert_eq!(gate.calls(), []);
    Ok(())
}

async fn the_operators_identity_never_goes_to_a_pools_endpoint(s: &Scenario) -> Result<()> {
    let (sqs, aws) = gated(s).await?;
    let mock = start_gate(s).await?;
    let refusal = s.dry_run(&without_keys(&sqs, json!({"endpoint": mock.web.url()}))).await.err();
    assert!(refusal.context("it was accepted")?.to_string().contains("endpoint needs credentialsSecretRef"));

    s.apply(&manifests::sleepers(0)).await?;
    let mut command = with_own_keys(operator_at(s, &aws));
    let _operator = s.start_operator_with(command.args(["--identity-namespaces", &s.namespace])).await?;
    // A queue's URL is no endpoint for the operator's identity.
    let at_mock = format!("{}/000000000000/{}", mock.web.url(), sqs.name_of("jobs"));
    s.apply(&without_keys(&sqs, json!({"queues": [at_mock]}))).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    assert_eq!(signers(&aws, "sqs"), [OPERATOR]);
    assert_eq!(mock.calls(), []);

    let own = json!({"endpoint": mock.web.url(), "credentialsSecretRef": {"name": SECRET}});
    s.apply(&without_keys(&sqs, own.with(json!({"roleARN": role_of(&s.namespace)})))).await?;
    s.wait_for_condition("SourceReachable", true, "Read", "").await?;
    assert_eq!(signers(&mock, ""), [TENANT, ASSUMED_ROLE]);
    Ok(())
}

async fn a_huge_reply_is_refused(s: &Scenario) -> Result<()> {
    let mut sqs = s.broker::<Sqs>(&[]).await?;
    let web = Web::serve(s.bed, |_, _| ready(" ".repeat(17 << 20))).await?;
    sqs.address = web.address;
    for role in [None, Some(role_of(&s.namespace))] {
        let source = sqs.source(&["jobs"]).with(json!({"sqs": {"roleARN": role}}));
        Reader::open(s, source).await?.fails(BadReply, "more than 16 MiB").await?;
    }
    Ok(())
}
