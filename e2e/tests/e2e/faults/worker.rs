//! Faults in the worker and in its messages.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use workerpool_e2e::Scenario;
use workerpool_e2e::job::{Harm, Job, SCHEMA_VERSION, Step};
use workerpool_e2e::scenario::Operator;
use workerpool_e2e::wait::wait_until;

use super::brokers::Subject;
use super::rig::{ATTEMPTS, Rig, SHORT_TIMEOUT, row};

/// Makes each COMMIT wait at the gate of the long jobs. Postgres completes it even if its client has died.
const SLOW_COMMITS: &str = "
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(-1); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON runs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate();
SELECT pg_advisory_lock(-1)";

async fn start<B: Subject>(s: &Scenario) -> Result<(Rig<'_, B>, Operator)> {
    let rig = Rig::new(s, B::open(s.bed, &s.namespace).await?, json!({"worker": {"timeout": SHORT_TIMEOUT}})).await?;
    let operator = rig.start_operator().await?;
    rig.both_pods_work().await?;
    Ok((rig, operator))
}

pub async fn crashes_and_bad_messages_repeat_no_effect<B: Subject>(s: &Scenario) -> Result<()> {
    let (rig, operator) = &start::<B>(s).await?;
    row("two workers, one id", two_workers_get_one_id(rig)).await?;
    row("the same id twice", the_same_id_comes_twice(rig)).await?;
    row("versions reversed", versions_come_reversed(rig)).await?;
    row("poison", poison_is_set_aside(rig, operator)).await?;
    row("an unknown schema", an_unknown_schema_is_set_aside(rig, operator)).await?;
    row("a slow service", the_service_outlasts_the_timeout(rig)).await?;
    row("a crash before the effect", a_crash_before_the_effect(rig)).await?;
    row("a crash before the commit", a_crash_between_the_call_and_the_commit(rig)).await?;
    row("a crash after the commit", a_crash_after_the_commit(rig)).await?;
    rig.ends_with(operator, 3).await
}

pub async fn without_the_inbox_duplicates_take_effect<B: Subject>(s: &Scenario) -> Result<()> {
    let (rig, _operator) = &start::<B>(s).await?;
    rig.database.client.batch_execute("ALTER TABLE inbox DROP CONSTRAINT inbox_pkey").await?;
    // The idempotency key still protects the outside service.
    let goes_red = |result: Result<()>| match result.err().context("the row passed without the inbox")? {
        error if error.to_string().starts_with("2 changes and 1 charges") => Ok(()),
        error => Err(error),
    };
    goes_red(row("two workers, one id", two_workers_get_one_id(rig)).await)?;
    goes_red(row("the same id twice", the_same_id_comes_twice(rig)).await)?;
    goes_red(row("a crash after the commit", a_crash_after_the_commit(rig)).await)
}

async fn is_done_twice(rig: &Rig<'_, impl Subject>, job: &Job) -> Result<()> {
    wait_until("both copies to be done", async || {
        ensure!(rig.count(Step::Done, job)? >= 2);
        Ok(())
    })
    .await
}

async fn has_sessions(rig: &Rig<'_, impl Subject>, count: i64, condition: &str) -> Result<()> {
    wait_until(&format!("{count} sessions with {condition}"), async || {
        ensure!(rig.database.sessions(condition).await? == count);
        Ok(())
    })
    .await
}

async fn is_called(rig: &Rig<'_, impl Subject>, job: &Job, times: usize) -> Result<()> {
    wait_until(&format!("{times} calls of the service"), async || {
        ensure!(rig.payments.account(job).calls >= times);
        Ok(())
    })
    .await
}

async fn two_workers_get_one_id(rig: &Rig<'_, impl Subject>) -> Result<()> {
    rig.counting(&[("duplicate", 1)], async {
        let job = rig.hold(1).await?;
        rig.send(job.clone()).await?;
        has_sessions(rig, 2, "wait_event_type = 'Lock'").await?;
        rig.database.end_long_jobs().await?;
        is_done_twice(rig, &job[0]).await?;
        rig.applies_once(&job).await
    })
    .await
}

async fn the_same_id_comes_twice(rig: &Rig<'_, impl Subject>) -> Result<()> {
    rig.counting(&[("duplicate", 1)], async {
        let job = rig.send([Job::new(0.0)]).await?;
        rig.s.completes(&job).await?;
        rig.send(job.clone()).await?;
        is_done_twice(rig, &job[0]).await?;
        rig.applies_once(&job).await
    })
    .await
}

async fn versions_come_reversed(rig: &Rig<'_, impl Subject>) -> Result<()> {
    let version = |entity_version| [Job { entity: "order".into(), entity_version, ..Job::new(0.0) }];
    rig.counting(&[("gap", 1), ("stale", 1)], async {
        rig.applies_once(&rig.send(version(1)).await?).await?;
        rig.applies_once(&rig.send(version(3)).await?).await?;
        let late = rig.send(version(2)).await?;
        rig.s.completes(&late).await?;
        let stored = rig.database.client.query_one("SELECT version FROM entities WHERE id = 'order'", &[]).await?;
        assert_eq!(stored.get::<_, i64>(0), 3);
        rig.has_effects(&late, 0).await
    })
    .await
}

async fn poison_is_set_aside(rig: &Rig<'_, impl Subject>, operator: &Operator) -> Result<()> {
    rig.counting(&[("transient", ATTEMPTS), ("permanent", 1)], async {
        let poison = rig.send([Job::poison(), Job { harm: Harm::FailsForGood, ..Job::poison() }]).await?;
        rig.applies_once(&rig.send(Job::burst(4, 0.0)).await?).await?;
        rig.s.exports(operator, "workerpool_dead_letters", 2.0).await?;
        assert_eq!((rig.count(Step::Started, &poison[0])?, rig.count(Step::Started, &poison[1])?), (ATTEMPTS, 1));
        rig.has_effects(&poison, 0).await
    })
    .await
}

async fn an_unknown_schema_is_set_aside(rig: &Rig<'_, impl Subject>, operator: &Operator) -> Result<()> {
    rig.counting(&[("permanent", 1)], async {
        let newer = rig.send([Job { schema_version: SCHEMA_VERSION + 1, ..Job::new(0.0) }]).await?;
        rig.s.exports(operator, "workerpool_dead_letters", 3.0).await?;
        assert_eq!(rig.count(Step::Started, &newer[0])?, 1);
        rig.has_effects(&newer, 0).await
    })
    .await
}

async fn the_service_outlasts_the_timeout(rig: &Rig<'_, impl Subject>) -> Result<()> {
    rig.counting(&[("transient", 1), ("applied", 1)], async {
        rig.payments.stall(true);
        let job = rig.send([Job::new(0.0)]).await?;
        is_called(rig, &job[0], 2).await?;
        rig.payments.stall(false);
        rig.applies_once(&job).await
    })
    .await
}

async fn a_crash_before_the_effect(rig: &Rig<'_, impl Subject>) -> Result<()> {
    let job = rig.hold(1).await?;
    rig.crash_worker_of(&job[0]).await?;
    rig.has_effects(&job, 0).await?;
    rig.database.end_long_jobs().await?;
    rig.applies_once(&job).await
}

async fn a_crash_between_the_call_and_the_commit(rig: &Rig<'_, impl Subject>) -> Result<()> {
    rig.payments.stall(true);
    let job = rig.send([Job::new(0.0)]).await?;
    is_called(rig, &job[0], 1).await?;
    rig.crash_worker_of(&job[0]).await?;
    rig.payments.stall(false);
    is_called(rig, &job[0], 2).await?;
    rig.applies_once(&job).await
}

async fn a_crash_after_the_commit(rig: &Rig<'_, impl Subject>) -> Result<()> {
    rig.counting(&[("duplicate", 1)], async {
        rig.database.client.batch_execute(SLOW_COMMITS).await?;
        let job = rig.send([Job::new(0.0)]).await?;
        has_sessions(rig, 1, "query = 'COMMIT' AND wait_event_type = 'Lock'").await?;
        rig.crash_worker_of(&job[0]).await?;
        rig.database.end_long_jobs().await?;
        rig.applies_once(&job).await
    })
    .await
}
