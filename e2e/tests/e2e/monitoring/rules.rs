//! Plays every story to Prometheus's rule engine, each as a pool of its own.
//!
//! One scrape hands over a day of history and the next few minutes, so the expressions run as they
//! are, with their real windows. Only `for` is shortened, from minutes to seconds.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::sync::watch;
use workerpool::{alerts, api::WorkerPoolSpec, settings::Settings};
use workerpool_e2e::scenario::manifests::With;
use workerpool_e2e::wait::{assert_holds_for, seconds, wait_until};
use workerpool_e2e::{Scenario, job, web::Web};

use super::stories::{self, Story};
use super::{listed, prometheus, short_name, text, write_rules};

pub async fn each_alert_fires_when_it_should_and_only_then(s: &Scenario) -> Result<()> {
    let stories = stories::all();
    let files = stories.iter().map(rule_file).collect::<Result<Vec<_>>>()?;
    let page = Arc::new(watch::Sender::new(String::new()));
    let served = page.clone();
    let exporter = Web::serve(s.bed, move |_, _| std::future::ready(served.borrow().clone())).await?;
    let targets = json!([{"targets": [exporter.address], "labels": {"namespace": "operators"}}]);
    let prometheus = prometheus(s, &[], targets, "10s").await?;

    let now = job::now();
    page.send_replace(stories.iter().map(|story| samples(story, now)).collect::<Result<_>>()?);
    wait_until("the history to be scraped", async || {
        ensure!(!prometheus.query("count(workerpool_active)").await?.is_empty());
        Ok(())
    })
    .await?;
    page.send_replace(String::new());
    // Only now, or every pool's metrics would have been missing, which holds other alerts back.
    write_rules(s, &files)?;
    prometheus.reload()?;

    let as_told = async || {
        let alerts = listed(s, &prometheus, "alerts", "alerts").await?;
        let faults: Vec<_> = stories.iter().filter_map(|story| compare(story, &alerts).err()).collect();
        ensure!(faults.is_empty(), "{}", faults.iter().map(|fault| format!("\n{fault}")).collect::<String>());
        Ok(())
    };
    wait_until("every story's alerts", as_told).await?;
    assert_holds_for(seconds(6), "the same alerts", as_told).await?;

    let groups = listed(s, &prometheus, "rules", "groups").await?;
    let rules: Vec<_> = groups.iter().flat_map(|group| group["rules"].as_array()).flatten().collect();
    for rule in &rules {
        ensure!(rule["health"] == "ok", "{rule}");
    }
    let written: BTreeSet<_> = rules.iter().map(|rule| text(&rule["name"]).trim_start_matches("WorkerPool")).collect();
    let fired = stories.iter().flat_map(|story| &story.fires).map(|(alert, _)| *alert).collect();
    assert_eq!(written, fired, "every alert needs a story in which it fires");
    Ok(())
}

fn rule_file(story: &Story) -> Result<String> {
    let spec = json!({
        "scaleTargetRef": {"name": "orders"},
        "source": {"sqs": {"queues": ["orders"]}},
        "scaling": {"maxWait": "5m", "maxConcurrency": 10},
        "worker": {"timeout": "20s"},
        // YAML would read the second as no value, if it were not quoted.
        "alerts": {"labels": {"team": "shop", "tier": "null"}},
    });
    let spec: WorkerPoolSpec = serde_json::from_value(spec.with(story.spec.clone()))?;
    let defaults = alerts::Defaults { alert_labels: Vec::new(), runbook_url: "runbook{{.md".into() };
    let mut file = alerts::rules("shop", &story.pool, &spec, &Settings::derive(&spec), &defaults);
    file.groups[0].rules.iter_mut().for_each(|rule| rule.r#for.0 /= 60);
    Ok(serde_saphyr::to_string(&file)?)
}

fn samples(story: &Story, now: f64) -> Result<String> {
    let mut page = String::new();
    for (series, curve) in story.series() {
        let earlier = (-1500..-70).step_by(20).filter(|_| !series.starts_with("workerpool_"));
        // Prometheus takes samples up to ten minutes ahead.
        for minute in earlier.chain((-71..=9).step_by(2)).map(f64::from) {
            writeln!(page, "{series} {} {:.0}", curve.at(minute), (now + 60.0 * minute) * 1000.0)?;
        }
    }
    Ok(page)
}

/// An alert that is not expected may not even be pending.
fn compare(story: &Story, alerts: &[Value]) -> Result<()> {
    let pool = &story.pool;
    let mut own: Vec<_> = alerts.iter().filter(|alert| alert["labels"]["pool"] == *pool).collect();
    own.sort_by_key(|alert| short_name(alert));
    let names: Vec<_> = own.iter().map(|alert| short_name(alert)).collect();
    ensure!(names.iter().eq(story.fires.iter().map(|(name, _)| name)), "{pool}: {names:?}");
    for (alert, (name, words)) in own.iter().zip(&story.fires) {
        let (labels, notes) = (&alert["labels"], &alert["annotations"]);
        ensure!(alert["state"] == "firing", "{pool}: {name} is pending");
        ensure!(text(&notes["summary"]).contains(words), "{pool}: {}", notes["summary"]);
        let section = format!("runbook%7B%7B.md#workerpool{}", name.to_lowercase());
        ensure!(notes["runbook_url"] == section, "{pool}: {}", notes["runbook_url"]);
        let routed = labels["namespace"] == "shop" && labels["team"] == "shop" && labels["tier"] == "null";
        ensure!(routed, "{pool}: {labels}");
    }
    let pages = own.iter().filter(|alert| alert["labels"]["severity"] == "critical").count();
    ensure!(pages <= 1, "{pool} pages {pages} times");
    Ok(())
}
