//! What people and Prometheus ask of many pools: the plugin's commands, a scrape, and the alert rules.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool::simulate::KedaSettings;
use workerpool_e2e::bed::output;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::scenario::{CONFIG_MAP, Operator};
use workerpool_e2e::servers::{Redis, prometheus};
use workerpool_e2e::usage::Usage;
use workerpool_e2e::wait::{seconds, wait_until};

use super::site::{Site, name_of};
use crate::comparison::header;
use crate::keda;

const TRIES: usize = 5;
const COMMANDS: [&str; 3] = ["status -A", "lint -f pools.yaml", "import -f keda.yaml"];
const EVALUATION: Duration = seconds(30);

/// The cluster has `pools` pools. The files get as many, each with its Deployment.
pub async fn time_plugin(site: &Site<Redis>, pools: usize) -> Result<Vec<Duration>> {
    let write = |file: &str, object: &dyn Fn(usize) -> Value| {
        let objects = (0..pools).flat_map(|index| [object(index), manifests::sleepers(0).apart_as(&name_of(index))]);
        let documents = objects.map(|object| serde_saphyr::to_string(&object)).collect::<Result<Vec<_>, _>>()?;
        anyhow::Ok(fs::write(site.s.dir.join(file), documents.join("---\n"))?)
    };
    write("pools.yaml", &|index| site.pool(index))?;
    write("keda.yaml", &|index| {
        let trigger = json!({"type": "redis", "metadata": {"address": "redis:6379", "listName": name_of(index)}});
        keda::scaled_object(&name_of(index), trigger, 20, KedaSettings::DEFAULT)
    })?;
    let mut times = Vec::new();
    for arguments in COMMANDS {
        let mut command = site.s.cluster.command("kubectl-workerpool");
        command.current_dir(&site.s.dir).args(arguments.split(' '));
        times.push(median_time(async || output(&mut command).await).await?);
    }
    Ok(times)
}

pub fn print_plugin(with_one: Vec<Duration>, with_many: Vec<Duration>) {
    println!("## The plugin\n");
    header(&["Command", "1 pool", "1,000 pools"]);
    for (command, (one, many)) in COMMANDS.iter().zip(with_one.iter().zip(with_many)) {
        println!("| `{command}` | {one:.0?} | {many:.0?} |");
    }
}

pub async fn monitoring(site: &Site<Redis>, operator: &Operator) -> Result<()> {
    println!("\n## Monitoring\n");
    let page = operator.get("/metrics").await?;
    let series = page.lines().filter(|line| !line.starts_with('#')).count();
    let scrape = median_time(async || operator.get("/metrics").await).await?;
    println!("A scrape has {series} series in {} kB, and takes {scrape:.0?}.", page.len() / 1000);

    let rules = site.s.bed.subdir("crowd-rules")?;
    for map in site.s.list(CONFIG_MAP).await? {
        for (file, text) in map["data"].as_object().into_iter().flatten().filter(|(file, _)| file.ends_with(".yaml")) {
            fs::write(rules.join(file), text.as_str().context("the rules are not text")?)?;
        }
    }
    let every = format!("{}s", EVALUATION.as_secs());
    let config = json!({
        "global": {"scrape_interval": every, "evaluation_interval": every},
        "rule_files": [rules.join("*.yaml")],
        "scrape_configs": [{"job_name": "operator", "static_configs": [{"targets": [operator.address]}]}],
    });
    let server = prometheus::Server::start(site.s.bed, &site.s.dir, config, json!({})).await?;
    wait_until("a scrape", async || server.query("workerpool_leader").await?.pop().context("no series")).await?;
    let before = Usage::of_all([&server.process])?;
    tokio::time::sleep(2 * EVALUATION).await;
    let after = Usage::of_all([&server.process])?;
    let reply: Value = site.s.bed.http.get(format!("{}/api/v1/rules", server.url())).send().await?.json().await?;
    let groups = reply["data"]["groups"].as_array().context("no rule groups")?;
    let rules: Vec<_> = groups.iter().filter_map(|group| group["rules"].as_array()).flatten().collect();
    ensure!(rules.iter().all(|rule| rule["health"] == "ok"), "a rule failed, or was never evaluated");
    let round: f64 = groups.iter().filter_map(|group| group["evaluationTime"].as_f64()).sum();
    println!(
        "Prometheus evaluates the {} rules in {round:.1} s. Every {every}, that takes {:.1} s of CPU a minute, and {:.0} MiB.",
        rules.len(),
        (after.cpu - before.cpu).as_secs_f64(),
        after.mebibytes()
    );
    Ok(())
}

async fn median_time(mut task: impl AsyncFnMut() -> Result<String>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..TRIES {
        let start = Instant::now();
        task().await?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[TRIES / 2])
}
