//! Builds a pool's status from what the two loops found.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::{SignedDuration, Timestamp},
};

use super::{
    conditions::{self, Finding},
    gist::Conditions,
};
use crate::{
    api::{AgeQuality, LearnedStatus, ObservationStatus, SettingState, SettingStatus, WorkerPoolStatus},
    controller::{autoscale::Live, kubernetes::Target, reconcile::Enforcement},
};

pub fn build(
    target: &Target,
    live: &Live,
    enforcement: &Enforcement,
    before: &Conditions,
) -> (WorkerPoolStatus, Vec<Finding>) {
    let (generation, report) = (live.setup.generation, enforcement.broker.iter().flatten().next());
    let mut settings = enforcement.workload.clone();
    settings.extend(report.iter().flat_map(|report| report.settings.clone()));
    settings.extend(live.setup.settings.intake.statuses.clone());
    if live.hoarding {
        let wanted = &live.setup.settings;
        let detail = format!(
            "workers hoard: they hold far more than {} unacknowledged messages a pod; {}",
            wanted.unacked_per_pod,
            wanted.prefetch_cure()
        );
        settings.push(SettingStatus::new("messages in flight", SettingState::Differs, detail));
    }
    let findings = conditions::all(target, live, enforcement, &settings);
    settings.extend(report.iter().flat_map(|report| report.dead_letter.clone()));

    let learned = LearnedStatus {
        job_seconds: rounded(live.learned.job_time),
        startup_seconds: rounded(live.learned.startup_time),
        arrival_rate: rounded(live.learned.arrival_rate),
    };
    let status = WorkerPoolStatus {
        observed_generation: Some(generation),
        conditions: findings.iter().map(|finding| condition(finding, generation, before)).collect(),
        replicas: live.fleet.map(|fleet| fleet.replicas),
        desired_replicas: Some(live.desired_replicas()),
        reason: Some(live.reason()),
        observation: observation(live),
        learned: Some(learned).filter(|learned| *learned != LearnedStatus::default()),
        settings,
        default_dead_letter_topics: enforcement.setup.dead_letter_topics.clone(),
    };
    (status, findings)
}

pub fn condition(finding: &Finding, generation: i64, before: &Conditions) -> Condition {
    let status = finding.holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let unchanged = before.get(finding.kind).filter(|before| before.is(status));
    Condition {
        type_: finding.kind.into(),
        status: status.into(),
        reason: finding.reason.clone(),
        message: finding.message.clone(),
        observed_generation: Some(generation),
        last_transition_time: Time(unchanged.map_or_else(Timestamp::now, |before| before.since)),
    }
}

/// For a resource that has nothing to get wrong.
pub fn ready(message: &str, generation: i64, before: &[Condition]) -> Condition {
    condition(&conditions::ready(message), generation, &Conditions::of(before))
}

fn observation(live: &Live) -> Option<ObservationStatus> {
    let (seen, outlook) = (live.observation.as_ref().ok()?, live.decision.outlook);
    let oldest = live.decision.oldest.filter(|age| seen.reading.ready > 0 || age.seconds > 0.0);
    let arrived_at = |seconds| live.at.checked_sub(SignedDuration::try_from_secs_f64(seconds).ok()?).ok();
    // The API server stores 64-bit signed integers.
    let storable = |count: u64| count.min(i64::MAX.unsigned_abs());
    Some(ObservationStatus {
        ready: storable(seen.reading.ready),
        in_flight: seen.reading.in_flight.map(storable),
        delayed: seen.reading.delayed.map(storable),
        dead_letters: seen.dead_letters.map(storable),
        oldest_dead_letter_at: live.failures.oldest_dead_letter_at.map(Time),
        dead_letter_rate: rounded(live.failures.dead_letter_rate),
        redelivery_rate: rounded(live.failures.redelivery_rate),
        oldest_arrived_at: oldest.and_then(|age| arrived_at(age.seconds)).map(|at| Time(at.max(Timestamp::UNIX_EPOCH))),
        age_quality: oldest.map(|age| if age.measured { AgeQuality::Measured } else { AgeQuality::Estimated }),
        arrival_rate: rounded(outlook.arrival_rate),
        throughput: rounded(outlook.throughput),
        backlog_growth: rounded(outlook.backlog_growth),
        drain_seconds: rounded(outlook.drain_time),
    })
}

fn rounded(figure: Option<f64>) -> Option<f64> {
    figure.map(|figure| (figure * 1000.0).round() / 1000.0).filter(|figure| figure.is_finite())
}
