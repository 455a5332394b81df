//! The tutorial's two pools, and all that is around them.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workerpool::api::Span;
use workerpool_e2e::Scenario;
use workerpool_e2e::bed::repository;
use workerpool_e2e::scenario::manifests::{NAME, With};
use workerpool_e2e::scenario::{CONFIG_MAP, Operator};
use workerpool_e2e::servers::{Payments, Postgres, RabbitMq, Webhook, prometheus};
use workerpool_e2e::wait::wait_until;

pub const SUBSCRIBER: &str = "analytics";
pub const CEILING: i64 = 20;

/// Round trips cannot be compressed, so they count as part of an order's time: it waits out the rest as it commits.
const ORDERS: &str = "
CREATE TABLE orders (job text, pod text, seconds float8);
CREATE OR REPLACE FUNCTION run_job(job text, pod text, seconds float8) RETURNS void LANGUAGE plpgsql AS
    'BEGIN INSERT INTO orders VALUES (job, pod, seconds); END';
CREATE FUNCTION finish() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_sleep_until(transaction_timestamp() + make_interval(secs => NEW.seconds));
    INSERT INTO runs VALUES (NEW.job, NEW.pod, transaction_timestamp(), clock_timestamp());
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER finish AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION finish();";

pub struct Shop {
    pub broker: RabbitMq,
    pub database: Postgres,
    pub payments: Payments,
    pub webhook: Webhook,
    pub operator: Operator,
    prometheus: prometheus::Server,
}

impl Shop {
    /// Returns when both pools are set up and asleep.
    pub async fn open(s: &Scenario, factor: f64) -> Result<Self> {
        let broker = s.broker::<RabbitMq>(&[]).await?;
        let (database, payments) = (Postgres::open(s.bed, &s.namespace).await?, Payments::start(s.bed).await?);
        database.client.batch_execute(ORDERS).await?;

        let mut orders = payments.behind(database.behind(workers(s, &broker, NAME)));
        // What these workers do is counted in the database, so the ledger is left to the subscriber.
        orders["spec"]["template"]["spec"]["containers"][0]["env"][2] = json!({"name": "LEDGER", "value": "/dev/null"});
        s.apply(&orders).await?;
        s.apply(&workers(s, &broker, SUBSCRIBER).with_env("FIXED", "true").with_env("TIME_SHARE", "0.02")).await?;
        let tutorial = fs::read_to_string(repository().join("docs/tutorial.md"))?;
        for block in tutorial.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            let local = json!({"source": {"rabbitmq": {"managementURL": broker.management_url()}}});
            s.apply(&compressed(serde_saphyr::from_str(block)?, factor)?.with_spec(local)).await?;
        }
        let operator = s.start_operator_with(&mut s.operator_command()).await?;

        for pool in [NAME, SUBSCRIBER] {
            for (condition, reason) in [
                ("Ready", "SetUp"),
                ("SettingsEnforced", "InEffect"),
                ("DeadLetterReady", "InEffect"),
                ("AlertsReady", "ConfigMap|PrometheusRule"),
            ] {
                s.wait_for_pool_condition(pool, condition, true, reason, "").await?;
            }
            let rules = s.get(CONFIG_MAP, &format!("workerpool-{pool}")).await?;
            let rules =
                rules["data"][format!("{}.workerpool-{pool}.yaml", s.namespace)].as_str().context("no rules")?;
            fs::write(s.dir.join(format!("{pool}.rules")), compressed_rules(rules, factor)?)?;
        }
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [s.dir.join("*.rules")],
            "scrape_configs": [{"job_name": "operator", "static_configs": [{"targets": [operator.address]}]}],
        });
        let prometheus = prometheus::Server::start(s.bed, &s.dir, config, json!({})).await?;
        wait_until("Prometheus to see both pools", async || {
            ensure!(prometheus.query("workerpool_dead_letters").await?.len() == 2);
            Ok(())
        })
        .await?;
        s.runs_pods(0).await?;
        let webhook = Webhook::start(s, &broker).await?;
        Ok(Self { broker, database, payments, webhook, operator, prometheus })
    }

    /// Each alert that fires, after its pool.
    pub async fn firing(&self) -> Result<Vec<(String, String)>> {
        let series = self.prometheus.query(r#"ALERTS{alertstate="firing"}"#).await?;
        let label =
            |series: &Value, name| series["metric"][name].as_str().unwrap_or_default().replace("WorkerPool", "");
        Ok(series.iter().map(|series| (label(series, "pool"), label(series, "alertname"))).collect())
    }
}

fn workers(s: &Scenario, broker: &RabbitMq, name: &str) -> Value {
    let mut workers = s.workers(broker, &[name]).apart_as(name).on_real_node();
    // Without a request, a pod gets only the CPU that the servers beside it leave.
    workers["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "250m"}});
    workers
}

fn compress(duration: &mut Value, factor: f64) -> Result<()> {
    let span: Span = serde_json::from_value(duration.take())?;
    *duration = json!(format!("{:.0}ms", 1000.0 * span.seconds() / factor));
    Ok(())
}

fn compressed(mut pool: Value, factor: f64) -> Result<Value> {
    for field in ["scaling/maxWait", "worker/timeout", "worker/typicalDuration", "deadLetter/backoff/initial"] {
        pool.pointer_mut(&format!("/spec/{field}")).map_or(Ok(()), |duration| compress(duration, factor))?;
    }
    Ok(pool)
}

/// Shortens how long each trouble must last. That of MessageLate follows from `maxWait`, which is short already.
fn compressed_rules(rules: &str, factor: f64) -> Result<String> {
    let mut rules: Value = serde_saphyr::from_str(rules)?;
    for group in rules["groups"].as_array_mut().into_iter().flatten() {
        let rules = group["rules"].as_array_mut().into_iter().flatten();
        let fixed = rules.filter(|rule| rule["alert"] != "WorkerPoolMessageLate");
        fixed.filter_map(|rule| rule.get_mut("for")).try_for_each(|duration| compress(duration, factor))?;
    }
    Ok(rules.to_string())
}
