//! `kubectl workerpool status`, and the plugin's completions.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::{Process, output};
use workerpool_e2e::job::Job;
use workerpool_e2e::proxy::{Behaviour, Proxy};
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, Redis};
use workerpool_e2e::wait::wait_until;

use crate::harness::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![case!(says_what_a_pool_sees_decides_and_needs), case!(kubectl_completes_commands_flags_and_pools)]
}

fn status(s: &Scenario, args: &[&str]) -> Command {
    let mut command = s.cluster.command("kubectl");
    command.args(["workerpool", "-n", &s.namespace, "status"]).args(args);
    command
}

/// Whether `text` has each of `phrases`, however its columns are spaced.
fn says(text: &str, phrases: &[&str]) -> Result<()> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        ensure!(words.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
    Ok(())
}

async fn comes_to_say(log: &Path, phrases: &[&str]) -> Result<()> {
    wait_until("the watch to catch up", async || says(&String::from_utf8_lossy(&fs::read(log)?), phrases)).await
}

async fn says_what_a_pool_sees_decides_and_needs(s: &Scenario) -> Result<()> {
    let proxy = Proxy::default();
    let broker = s.broker::<Redis>(&["jobs"]).await?.behind(s.bed, &proxy).await?;
    s.store_credentials(&broker).await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(broker.source(&["jobs"])).with(json!({"metadata": {"labels": {"test": s.namespace}}}))).await?;
    says(&output(&mut status(s, &[NAME])).await?, &["NotSeen", "check that the operator runs"])?;
    let missing = output(&mut status(s, &["order"])).await.unwrap_err();
    says(&missing.to_string(), &["there is no WorkerPool order"])?;

    let (lines, screen) = (s.dir.join("lines"), s.dir.join("screen"));
    let _piped = Process::spawn(&mut status(s, &["--watch"]), &lines)?;
    let mut terminal = s.cluster.command("python");
    terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", "kubectl-workerpool", "status", NAME, "-w"]);
    let _drawn = Process::spawn(terminal.args(["-n", &s.namespace]).env("NO_COLOR", "1"), &screen)?;
    comes_to_say(&lines, &["NAME STATE", "orders NotSeen"]).await?;

    broker.send("jobs", &Job::burst(7, 1.0)).await?;
    let _operator = s.start_operator().await?;
    s.reports("/replicas", 2).await?;
    s.wait_for_condition("Ready", true, "SetUp", "").await?;
    let detail = output(&mut status(s, &[NAME])).await?;
    says(&detail, &["Waiting 7", "2 wanted, 2 set, 10 at most", "Because", "Ready True", "Settings", "Enforced"])?;
    let ours = format!("--selector=test={}", s.namespace);
    let table = output(&mut status(s, &["-A", &ours])).await?;
    says(&table, &["NAMESPACE NAME", &format!("{} orders OK 2/10 7", s.namespace)])?;
    assert_eq!(table.lines().count(), 2, "{table}");
    let json: Value = serde_json::from_str(&output(&mut status(s, &[NAME, "-o", "json"])).await?)?;
    assert_eq!(
        (&json["observation"]["ready"], &json["maxReplicas"], &json["problems"]),
        (&json!(7), &json!(10), &json!([]))
    );

    let coloured = output(status(s, &[]).env("CLICOLOR_FORCE", "1")).await?;
    assert!(coloured.contains('\x1b') && !detail.contains('\x1b') && !table.contains('\x1b'));
    comes_to_say(&lines, &["orders OK 2/10 7"]).await?;
    comes_to_say(&screen, &["█", "2 wanted, 2 set", "backlog 7", "replicas 2"]).await?;
    let drawn = String::from_utf8_lossy(&fs::read(&screen)?).replace("\x1b[H\x1b[J", "");
    assert!(!drawn.contains("\x1b[3") && !drawn.contains("\x1b[1m"), "NO_COLOR is set:\n{drawn}");

    proxy.set(Behaviour::Refuse);
    s.wait_for_condition("SourceReachable", false, "Unreachable", "").await?;
    let detail = output(&mut status(s, &[NAME])).await?;
    says(&detail, &["no reading of the source", "Needs attention Unreachable", "Check the broker"])?;
    comes_to_say(&lines, &["orders Unreachable 2/10 - - - -"]).await
}

async fn kubectl_completes_commands_flags_and_pools(s: &Scenario) -> Result<()> {
    s.apply(&pool(json!({"redis": {"url": "redis://localhost", "queues": ["jobs"]}}))).await?;
    std::os::unix::fs::symlink(s.bed.binaries.join("kubectl-workerpool"), s.dir.join("kubectl_complete-workerpool"))?;
    for (words, expected) in [
        (&["st"][..], "status"),
        (&["status", "--wa"], "--watch"),
        (&["status", "-o", "j"], "json"),
        (&["status", "-n", &s.namespace, "or"], NAME),
        (&["-n", &s.namespace, "status", "or"], NAME),
        (&["dlq", "peek", "-n", &s.namespace, ""], NAME),
    ] {
        let mut kubectl = s.cluster.command("kubectl");
        kubectl.env("PATH", format!("{}:{}", s.dir.display(), s.bed.path())).args(["__complete", "workerpool"]);
        assert_eq!(output(kubectl.args(words)).await?, format!("{expected}\n:4\n"), "{words:?}");
    }
    let script = output(s.bed.command("kubectl-workerpool").args(["completion", "bash"])).await?;
    let complete = "COMP_WORDS=(kubectl-workerpool status --wa); COMP_CWORD=2; \
        $(complete -p kubectl-workerpool | grep -o '_kubectl[^ ]*') kubectl-workerpool --wa status; echo $COMPREPLY";
    assert_eq!(output(s.bed.command("bash").args(["-c", &format!("{script}\n{complete}")])).await?, "--watch\n");
    Ok(())
}
