//! Answers that look like a number, but rest on stale or partial data.

use std::future::ready;

use anyhow::{Result, ensure};
use axum::http::{StatusCode, request::Parts};
use serde_json::json;
use tokio::sync::watch;
use workerpool_e2e::Scenario;
use workerpool_e2e::scenario::manifests::{With, pool, sleepers};
use workerpool_e2e::servers::prometheus::Scripted;
use workerpool_e2e::wait::{seconds, wait_until};
use workerpool_e2e::web::Web;

use super::source;
use crate::harness::{Case, case};
use crate::reader::Reader;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_stopped_exporter_is_unknown_behind_ranges_and_rules),
        case!(a_series_that_a_live_exporter_omits_may_default_to_zero),
        case!(a_partial_victoriametrics_answer_is_unknown),
    ]
}

async fn wait_for_series(prometheus: &Scripted, query: &str, expected_count: usize) -> Result<()> {
    wait_until(&format!("{expected_count} series of {query}"), async || {
        ensure!(prometheus.server.query(query).await?.len() == expected_count);
        Ok(())
    })
    .await
}

async fn a_stopped_exporter_is_unknown_behind_ranges_and_rules(s: &Scenario) -> Result<()> {
    let rules = json!([
        {"record": "jobs:max", "expr": "max_over_time(jobs[10m])"},
        {"record": "total_jobs", "expr": "sum(jobs:max)"},
    ]);
    std::fs::write(s.dir.join("jobs.rules"), json!({"groups": [{"name": "jobs", "rules": rules}]}).to_string())?;
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    prometheus.export("jobs 0\nother_jobs 0");
    let depths = [
        ("range", "sum(max_over_time(jobs[10m]))"),
        ("subquery", "max_over_time(sum(jobs)[10m:1s])"),
        ("rule", "total_jobs"),
        ("names", r#"sum(last_over_time({__name__=~"jobs|other_jobs"}[10m]))"#),
        ("fallback", "sum(jobs) or vector(0)"),
    ];
    for (name, depth) in depths {
        let pool = pool(source(&prometheus.server.url(), json!({"depth": depth, "inFlight": "vector(0)"})));
        s.apply(&sleepers(0).apart_as(name)).await?;
        s.apply(&pool.named(name).with_spec(json!({"scaleTargetRef": {"name": name}}))).await?;
    }
    let _operator = s.start_operator().await?;
    let wait_for_pools = async |is_reachable, reason, text| {
        for (name, _) in depths {
            s.wait_for_pool_condition(name, "SourceReachable", is_reachable, reason, text).await?;
        }
        anyhow::Ok(())
    };
    wait_for_pools(true, "Read", "").await?;

    prometheus.export("not the exposition format");
    wait_for_pools(false, "BadReply", "source.prometheus.depth is stale").await?;
    for (_, depth) in depths {
        assert_eq!(prometheus.server.query(depth).await?[0]["value"][1], "0", "Prometheus itself answers {depth}");
    }
    prometheus.export("jobs 0");
    wait_for_pools(true, "Read", "").await
}

async fn a_series_that_a_live_exporter_omits_may_default_to_zero(s: &Scenario) -> Result<()> {
    let prometheus = Scripted::start(s.bed, &s.dir).await?;
    let reader = Reader::open(s, source(&prometheus.server.url(), json!({"depth": "sum(jobs) or vector(0)"}))).await?;
    prometheus.export("jobs 3");
    reader.counts(3, None).await?;
    prometheus.export("");
    wait_for_series(&prometheus, "jobs", 0).await?;
    reader.counts(0, None).await.map(drop)
}

/// The mock answers as a VictoriaMetrics cluster does. The query is MetricsQL, which does not parse as PromQL.
async fn a_partial_victoriametrics_answer_is_unknown(s: &Scenario) -> Result<()> {
    let build_reply = |value: &str, is_partial: bool| {
        let data = json!({"resultType": "vector", "result": [{"metric": {}, "value": [1, value]}]});
        (StatusCode::OK, json!({"status": "success", "isPartial": is_partial, "data": data}).to_string())
    };
    let (replies, receiver) = watch::channel((build_reply("20", false), build_reply("1", false)));
    let server = Web::serve(s.bed, move |request: Parts, _| {
        let (depth, age) = receiver.borrow().clone();
        ready(if request.uri.to_string().contains("timestamp%28jobs%29") { age } else { depth })
    })
    .await?;
    s.apply(&sleepers(0)).await?;
    s.apply(&pool(source(&server.url(), json!({"depth": "range_median(jobs) default 0"})))).await?;
    let _operator = s.start_operator().await?;
    s.reaches_replicas(4).await?;

    replies.send_replace((build_reply("0", true), build_reply("1", false)));
    s.wait_for_condition("SourceReachable", false, "BadReply", "isPartial").await?;
    s.holds_replicas(4, seconds(8)).await?;

    let build_error = |error_type| {
        let body = json!({"status": "error", "errorType": error_type, "error": "cannot execute"});
        (StatusCode::UNPROCESSABLE_ENTITY, body.to_string())
    };
    for (depth, age, reason, text) in [
        (build_error(json!("422")), build_reply("1", false), "InvalidSource", "evaluate source.prometheus.depth"),
        (build_reply("0", false), build_reply("200", false), "BadReply", "is stale"),
        (build_reply("0", false), build_error(json!(422)), "InvalidSource", "evaluate the staleness check"),
    ] {
        replies.send_replace((depth, age));
        s.wait_for_condition("SourceReachable", false, reason, text).await?;
    }
    assert_eq!(s.replica_history(), [0, 4]);
    Ok(())
}
