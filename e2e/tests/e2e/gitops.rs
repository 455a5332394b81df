//! A Deployment that another tool keeps applying, and the way out that docs/settings.md gives.

use std::cell::Cell;
use std::fs;

use anyhow::{Context, Result};
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::time::sleep;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::{output, repository};
use workerpool_e2e::job::Job;
use workerpool_e2e::scenario::POOL;
use workerpool_e2e::scenario::manifests::{NAME, With, pool, sleepers};
use workerpool_e2e::servers::{Broker, RabbitMq};
use workerpool_e2e::wait::seconds;

use crate::harness::{Case, case};

/// Like `case!`, for a test that takes the [`Git`] of a tool.
macro_rules! case_with {
    ($test:ident, $tool:ident) => {
        Case::new(module_path!(), concat!(stringify!($test), "::", stringify!($tool)), |s| {
            Box::pin($test(Git { s, tool: Tool::$tool }))
        })
    };
}

pub fn cases() -> Vec<Case> {
    vec![
        case_with!(a_reverter_is_named_and_not_fought, ClientSide),
        case_with!(a_reverter_is_named_and_not_fought, ServerSide),
        case_with!(a_reverter_is_named_and_not_fought, Helm).slow(),
        case_with!(hands_over_without_a_dip, ClientSide),
        case_with!(hands_over_without_a_dip, ServerSide),
        case_with!(hands_over_without_a_dip, Helm).slow(),
        case!(a_chart_that_looks_up_its_replicas_never_dips),
    ]
}

/// A repository that holds one Deployment, and the tool that applies it.
struct Git<'a> {
    s: &'a Scenario,
    tool: Tool,
}

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    ClientSide,
    ServerSide,
    /// Helm 4, which applies on the server side.
    Helm,
}

impl Git<'_> {
    fn write(&self, name: &str, text: impl ToString) -> Result<String> {
        let path = self.s.dir.join(name);
        fs::write(&path, text.to_string())?;
        Ok(path.display().to_string())
    }

    async fn upgrade(&self, template: impl ToString, flag: &str) -> Result<()> {
        fs::create_dir_all(self.s.dir.join("chart/templates"))?;
        self.write("chart/Chart.yaml", json!({"apiVersion": "v2", "name": NAME, "version": "1.0.0"}))?;
        self.write("chart/templates/workload.yaml", template)?;
        let upgrade = ["upgrade", "--install", flag, NAME, "./chart", "--namespace", &self.s.namespace];
        output(self.s.cluster.command("helm").current_dir(&self.s.dir).args(upgrade)).await.map(drop)
    }

    async fn apply(&self, workload: &Value) -> Result<()> {
        if self.tool == Tool::Helm {
            return self.upgrade(workload, "--force-conflicts").await;
        }
        let flags: &[&str] = if self.tool == Tool::ServerSide { &["--server-side", "--force-conflicts"] } else { &[] };
        let file = self.write("workload.json", workload)?;
        self.s.kubectl(&[&["apply", "--field-manager=deployer", "-f", &file], flags].concat()).await.map(drop)
    }

    /// Applies it again and again until `check` has ended.
    async fn syncing(&self, workload: &Value, check: impl Future<Output = Result<()>>) -> Result<()> {
        let ended = Cell::new(false);
        // An apply is never cut short: that would leave a Helm release locked.
        let sync = async {
            while !ended.get() {
                self.apply(workload).await?;
                sleep(seconds(3)).await;
            }
            Ok(())
        };
        tokio::try_join!(sync, check.inspect(|_| ended.set(true))).map(drop)
    }

    /// The documented steps: commit what `lint` prints, and let go of `replicas`.
    async fn hand_over(&self, workload: &Value, pool: &Value, replicas: u32) -> Result<Value> {
        let lint = async |workload: &Value, flag| {
            let files = [self.write("pool.json", pool)?, self.write("next.json", workload)?];
            output(self.s.cluster.command("kubectl-workerpool").args(["lint", flag, "-f"]).args(files)).await
        };
        let patch = self.write("patch.yaml", lint(workload, "--patch").await?)?;
        let file = self.write("next.json", workload)?;
        let patched = self.s.kubectl(&["patch", "--local", "-f", &file, "--patch-file", &patch, "-o", "json"]).await?;
        let agreed = serde_json::from_str::<Value>(&patched)?.with_spec(json!({"replicas": null}));
        lint(&agreed, "--strict").await?;

        if self.tool != Tool::ClientSide {
            let only_replicas = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": NAME}, "spec": {"replicas": replicas}});
            let file = self.write("replicas.json", only_replicas)?;
            self.s.kubectl(&["apply", "--server-side", "--field-manager=handover", "-f", &file]).await?;
        } else {
            self.s.kubectl(&["apply", "set-last-applied", "-f", &self.write("next.json", &agreed)?]).await?;
        }
        Ok(agreed)
    }
}

async fn pool_that_wants_five(s: &Scenario) -> Result<Value> {
    let broker = s.broker::<RabbitMq>(&["jobs"]).await?;
    broker.send("jobs", &Job::burst(25, 0.1)).await?;
    s.apply(
        &pool(broker.source(&["jobs"]))
            .with_spec(json!({"worker": {"timeout": "1m", "framework": "Generic"}, "deadLetter": {"maxAttempts": 5}})),
    )
    .await
}

async fn a_reverter_is_named_and_not_fought(git: Git<'_>) -> Result<()> {
    let (s, workload) = (git.s, sleepers(1).with_env("WORKERPOOL_PREFETCH", "50"));
    git.apply(&workload).await?;
    let pool = pool_that_wants_five(s).await?;
    let operator = s.start_operator().await?;
    let writer = if git.tool == Tool::Helm { "helm" } else { "deployer" };
    let named = async {
        s.wait_for_condition(
            "ScalingActive",
            false,
            "ReplicasReverted",
            &format!("{writer} keeps setting spec.replicas"),
        )
        .await?;
        s.wait_for_condition(
            "SettingsEnforced",
            false,
            "Contested",
            &format!("WORKERPOOL_PREFETCH: is 50, and should be 1, but {writer}"),
        )
        .await?;
        s.holds_replicas(1, seconds(7)).await
    };
    git.syncing(&workload, named).await?;

    // The first apply and correction, then three reverts, of which two were corrected.
    s.holds_revision(7).await?;
    operator.stop().await?;
    let operator = s.start_operator().await?;
    s.exports(&operator, "workerpool_source_reachable", 1.0).await?;
    s.holds_revision(7).await?;

    s.reaches_replicas(5).await?;
    let agreed = git.hand_over(&workload, &pool, 5).await?;
    let settled = async {
        s.wait_for_condition("Ready", true, "SetUp", "").await?;
        s.holds_replicas(5, seconds(7)).await?;
        s.holds_revision(8).await
    };
    git.syncing(&agreed, settled).await
}

async fn hands_over_without_a_dip(git: Git<'_>) -> Result<()> {
    let (s, workload) = (git.s, sleepers(5).with_env("WORKERPOOL_PREFETCH", "50"));
    git.apply(&workload).await?;
    let pool = pool_that_wants_five(s).await?;
    let agreed = git.hand_over(&workload, &pool, 5).await?;
    git.apply(&agreed).await?;
    let _operator = s.start_operator().await?;
    let settled = async {
        s.wait_for_condition("SettingsEnforced", true, "InEffect", "").await?;
        s.holds_revision(2).await
    };
    git.syncing(&agreed, settled).await?;
    assert_eq!(s.replica_history(), [5]);
    Ok(())
}

/// With `--server-side=false`, Helm 4 patches as Helm 3 does.
async fn a_chart_that_looks_up_its_replicas_never_dips(s: &Scenario) -> Result<()> {
    let (git, as_helm_3) = (Git { s, tool: Tool::Helm }, "--server-side=false");
    let page = fs::read_to_string(repository().join("docs/gitops.md"))?;
    let recipe = page.split("```").find(|block| block.contains("with lookup")).context("the recipe is gone")?;
    let recipe = recipe.trim_start_matches("yaml\nspec:\n").replace("orders-worker", NAME);
    let fixed = serde_saphyr::to_string(&sleepers(1))?;
    let looked_up = fixed.replace("  replicas: 1\n", &recipe);

    git.upgrade(&fixed, as_helm_3).await?;
    pool_that_wants_five(s).await?;
    let _operator = s.start_operator().await?;
    s.reaches_replicas(5).await?;
    git.upgrade(&looked_up, as_helm_3).await?;
    s.patch(POOL, NAME, json!({"spec": {"scaling": {"minReplicas": 6}}})).await?;
    s.reaches_replicas(6).await?;
    git.upgrade(&looked_up, as_helm_3).await?;
    s.holds_replicas(6, seconds(3)).await?;
    assert_eq!(s.replica_history(), [1, 5, 6]);
    Ok(())
}
