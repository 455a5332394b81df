//! A pool's conditions, from what the two loops found. Pure.

use crate::{
    api::{
        CANNOT_DRAIN, HELD_BY_BUDGET, HELD_BY_CEILING, JOBS_FAILING, Mode, SOURCE_REACHABLE, SettingState,
        SettingStatus,
    },
    broker::ErrorKind,
    controller::{
        autoscale::{BREAKER_CLOSED, Cause, Live, Obstacle},
        cache::RuleKind,
        kubernetes::Target,
        reconcile::{Enforcement, RulesOutcome},
    },
    dependency::{Open, Saturated},
    scaling::Pace,
};

pub const PODS_NOT_STARTING: &str = "PodsNotStarting";
pub const KEEPING_UP: &str = "KeepingUp";
/// The share of `worker.timeout` at which the mean job is close enough for many to pass it.
const NEAR_TIMEOUT: f64 = 0.7;
const LONGEST_MESSAGE: usize = 4000;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: &'static str,
    /// `None` is Unknown.
    pub holds: Option<bool>,
    pub reason: String,
    pub message: String,
    pub severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Fine,
    /// Worth an event, but the pool is correctly set up.
    Warning,
    /// Not Ready, until something that the operator waits for turns up.
    Waiting,
    /// Not Ready, until someone changes something.
    Stalled,
}

use Severity::*;

struct Verdict(Option<bool>, String, String, Severity);

fn yes(reason: &str, message: impl Into<String>) -> Verdict {
    Verdict(Some(true), reason.into(), message.into(), Fine)
}

fn no(severity: Severity, reason: &str, message: impl Into<String>) -> Verdict {
    Verdict(Some(false), reason.into(), message.into(), severity)
}

fn yes_but(reason: &str, message: impl Into<String>) -> Verdict {
    Verdict(Some(true), reason.into(), message.into(), Warning)
}

fn unknown(reason: &str, message: impl Into<String>) -> Verdict {
    Verdict(None, reason.into(), message.into(), Fine)
}

impl Verdict {
    fn on(self, kind: &'static str) -> Finding {
        let Self(holds, reason, mut message, severity) = self;
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Finding { kind, holds, reason, message, severity }
    }
}

pub fn all(target: &Target, live: &Live, enforcement: &Enforcement, settings: &[SettingStatus]) -> Vec<Finding> {
    let concerns = [
        scaling_active(target, live).on("ScalingActive"),
        source_reachable(live).on(SOURCE_REACHABLE),
        settings_enforced(live, enforcement, settings).on("SettingsEnforced"),
        dead_letter_ready(live, enforcement).on("DeadLetterReady"),
        alerts_ready(&enforcement.rules).on("AlertsReady"),
        keeping_up(live).on(KEEPING_UP),
        overloaded(live).on("Overloaded"),
        breaker_closed(live).on(BREAKER_CLOSED),
    ];
    // The first of the worst.
    let worst =
        concerns.iter().rev().max_by_key(|finding| finding.severity).filter(|finding| finding.severity >= Waiting);
    summary(worst).into_iter().chain(concerns.clone()).collect()
}

pub fn ready(message: &str) -> Finding {
    yes("SetUp", message).on("Ready")
}

pub fn unreadable_spec(error: &str) -> [Finding; 3] {
    summary(Some(&no(Stalled, "InvalidSpec", format!("the spec cannot be read: {error}; correct it")).on("Ready")))
}

/// The three conditions that kstatus reads. The cause has an event of its own, so these bring none.
fn summary(worst: Option<&Finding>) -> [Finding; 3] {
    let (reason, message) =
        worst.map_or(("SetUp", "the pool is correctly set up"), |worst| (&worst.reason, &worst.message));
    let flag = |kind, set: bool| {
        Verdict(Some(set), reason.into(), if set { message.into() } else { String::new() }, Fine).on(kind)
    };
    let severity = worst.map(|worst| worst.severity);
    [
        Verdict(Some(worst.is_none()), reason.into(), message.into(), Fine).on("Ready"),
        flag("Reconciling", severity == Some(Waiting)),
        flag("Stalled", severity == Some(Stalled)),
    ]
}

fn scaling_active(target: &Target, live: &Live) -> Verdict {
    let Some(obstacle) = &live.obstacle else {
        if let Some(fault) = &live.budget_fault {
            return no(Waiting, "BudgetUnavailable", format!("the pool cannot grow: {fault}"));
        }
        return match &live.newer_pool {
            Some(newer) => yes_but(
                "NewerPoolStandsAside",
                format!(
                    "this pool scales {target}; WorkerPool {newer} names it too, and stands aside; delete one of them"
                ),
            ),
            None => yes("Scaling", format!("this pool scales {target}")),
        };
    };
    match obstacle {
        Obstacle::InvalidSpec => no(Stalled, "InvalidSpec", live.setup.settings.refusals.join("; ")),
        Obstacle::MissingTarget => no(
            Waiting,
            "TargetNotFound",
            format!("{target} does not exist in namespace {}; create it", target.name.namespace),
        ),
        Obstacle::Paused => no(Fine, "Paused", "mode is Paused; set it to Active to resume"),
        Obstacle::Observing => no(Fine, "Observing", "mode is Observe, so desiredReplicas is only advice"),
        Obstacle::Autoscaler(rival) => {
            no(Stalled, "RivalAutoscaler", format!("{rival} also scales {target}; remove it, or set mode to Observe"))
        }
        Obstacle::OlderPool(rival) => {
            no(Stalled, "RivalPool", format!("WorkerPool {rival} is older and names {target} too; delete one of them"))
        }
        Obstacle::Reverted(manager, replicas) => no(
            Stalled,
            "ReplicasReverted",
            format!(
                "{manager} keeps setting spec.replicas of {target} to {replicas}, so scaling has stopped; remove replicas from that tool's manifest"
            ),
        ),
        Obstacle::ScaleRefused(error) => no(Waiting, "ScaleRefused", format!("cannot scale {target}: {error}")),
    }
}

fn source_reachable(live: &Live) -> Verdict {
    if let Some(error) = live.problem() {
        let severity = match error.kind {
            ErrorKind::InvalidSource => Stalled,
            _ if live.was_read && !live.long_outage => Warning,
            _ => Waiting,
        };
        return no(severity, &format!("{:?}", error.kind), &error.message);
    }
    match live.observation.as_ref().ok().and_then(|seen| seen.notice.as_ref()).filter(|notice| !notice.stalls_work) {
        Some(notice) => yes_but(notice.reason, &notice.message),
        None => yes("Read", "the source is being read"),
    }
}

fn list<'a>(settings: impl IntoIterator<Item = &'a SettingStatus>) -> String {
    settings.into_iter().map(|setting| format!("{}: {}", setting.name, setting.detail)).collect::<Vec<_>>().join(". ")
}

/// `None` if every setting is in effect, or cannot be.
fn not_in_effect(settings: &[SettingStatus]) -> Option<Verdict> {
    let (severity, reason) = match settings.iter().map(|setting| setting.state).max()? {
        SettingState::Refused => (Waiting, "WriteRefused"),
        SettingState::Contested => (Stalled, "Contested"),
        SettingState::Differs => (Warning, "NotInEffect"),
        _ => return None,
    };
    Some(no(severity, reason, list(settings.iter().filter(|setting| setting.state >= SettingState::Differs))))
}

fn unchecked(enforcement: &Enforcement) -> Option<Verdict> {
    // A slow broker keeps a new or edited pool from being Ready, but takes that from none.
    let severity = if enforcement.was_ready { Fine } else { Waiting };
    let pending = |reason: &str, message: &str| Verdict(None, reason.into(), message.into(), severity);
    Some(match &enforcement.broker {
        Some(Ok(_)) => return None,
        Some(Err(error)) if error.kind == ErrorKind::Unreachable => pending("NotChecked", &error.message),
        Some(Err(error)) => no(Waiting, "CheckFailed", &error.message),
        None if enforcement.in_line.is_some() => pending(
            "WaitingForTurn",
            "the broker's settings are checked for a few pools at a time, and others are ahead of this one",
        ),
        None => unknown("NotChecked", "the broker's settings are checked once the source can be read"),
    })
}

fn settings_enforced(live: &Live, enforcement: &Enforcement, settings: &[SettingStatus]) -> Verdict {
    let wanted = &live.setup.settings;
    if !wanted.refusals.is_empty() {
        return no(Fine, "InvalidSpec", wanted.refusals.join("; "));
    }
    if let Some(verdict) = not_in_effect(settings).or_else(|| unchecked(enforcement)) {
        return verdict;
    }
    if live.learned.job_time.is_some_and(|mean| mean >= NEAR_TIMEOUT * wanted.policy.timeout) {
        let message = format!(
            "the mean job takes over {:.0}% of worker.timeout {}, so slower ones pass it; raise worker.timeout",
            NEAR_TIMEOUT * 100.0,
            wanted.timeout
        );
        return yes_but("JobsNearTimeout", message);
    }
    match list(settings.iter().filter(|setting| setting.state == SettingState::Unsupported)) {
        unsupported if unsupported.is_empty() => {
            yes("InEffect", "status.settings says how far each setting is enforced")
        }
        unsupported => yes("PartlyUnsupported", unsupported),
    }
}

fn dead_letter_ready(live: &Live, enforcement: &Enforcement) -> Verdict {
    if live.setup.settings.dead_letter.is_none() {
        return no(Fine, "Disabled", "deadLetter.enabled is false");
    }
    let settings = enforcement.broker.iter().flatten().next().map_or(&[][..], |report| &report.dead_letter);
    let unsupported = settings.iter().any(|setting| setting.state == SettingState::Unsupported);
    let in_effect = || yes(if unsupported { "UpToTheWorker" } else { "InEffect" }, list(settings));
    not_in_effect(settings).or_else(|| unchecked(enforcement)).unwrap_or_else(in_effect)
}

fn overloaded(live: &Live) -> Verdict {
    match super::is_overloaded(live) {
        Some(true) => {
            yes("NewWorkWouldBeLate", "work accepted now could not start within maxWait; producers should hold back")
        }
        Some(false) => no(Fine, "HasRoom", "work accepted now can start within maxWait"),
        None => unknown("NotMeasured", "the source cannot be read, or too little has been measured yet"),
    }
}

fn alerts_ready(rules: &RulesOutcome) -> Verdict {
    match rules {
        RulesOutcome::Written(RuleKind::PrometheusRule, name) => yes(
            "PrometheusRule",
            format!("the rules are in PrometheusRule {name}; alerts.labels must match Prometheus's ruleSelector"),
        ),
        RulesOutcome::Written(RuleKind::ConfigMap, name) => yes(
            "ConfigMap",
            format!(
                "the PrometheusRule CRD is not installed, so the rules are in ConfigMap {name}; mount it into Prometheus, and list its file under rule_files"
            ),
        ),
        RulesOutcome::Disabled => no(Fine, "Disabled", "alerts.enabled is false"),
        RulesOutcome::Untouched => no(Fine, "Observing", "mode Observe writes no alert rules"),
        RulesOutcome::Failed(error) => no(Waiting, "WriteRefused", error),
    }
}

fn breaker_closed(live: &Live) -> Verdict {
    match (live.breaker, &live.signals_fault) {
        (Some(Open::DependencyDown), _) => {
            no(Warning, "DependencyDown", "signals.dependencyUp gives 0, so no pod runs until it recovers")
        }
        (Some(_), _) => no(
            Warning,
            JOBS_FAILING,
            "nearly every job fails, so only a probe runs until one succeeds; see the workers' logs, and redrive the dead letters afterwards",
        ),
        (None, Some(fault)) => yes_but("SignalsUnreadable", &fault.message),
        (None, None) if live.setup.settings.circuit_breaker => {
            yes("Closed", "the circuit breaker is closed: no run of failures puts the backlog at risk")
        }
        (None, None) => yes("Disabled", "circuitBreaker.enabled is false"),
    }
}

fn keeping_up(live: &Live) -> Verdict {
    let Ok(seen) = &live.observation else { return unknown("NoReading", "the source cannot be read") };
    let policy = &live.setup.settings.policy;
    let ceiling = u64::from(policy.max_replicas) * u64::from(policy.concurrency);
    let severity = if live.setup.mode == Mode::Active { Warning } else { Fine };
    if let Some(notice) = seen.notice.as_ref().filter(|notice| notice.stalls_work) {
        return no(severity, notice.reason, &notice.message);
    }
    if ceiling == 0 && seen.reading.ready > 0 {
        return no(severity, "Stopped", "messages wait, and maxConcurrency is 0; raise it to resume");
    }
    if let Some((pods, trouble)) = live.stuck_pods {
        let message = format!(
            "{pods} of the pods do not start ({trouble}), so more would not help; `kubectl describe pod` says why"
        );
        return no(severity, PODS_NOT_STARTING, message);
    }
    if let Some(Saturated { level, slots, throughput, from_guess }) = live.saturated {
        let caveat = if from_guess { ", if worker.typicalDuration is right" } else { "" };
        let message = format!(
            "throughput stopped rising at about {level} jobs at once{caveat}: {slots} finish {throughput:.1} a second; the dependency is saturated or rate-limited, so lower maxConcurrency or give it more capacity"
        );
        return no(severity, "DependencySaturated", message);
    }
    if let Some(restraint) =
        live.restraint.filter(|restraint| restraint.cause == Cause::Budget && restraint.replicas < live.decision.demand)
    {
        let message = format!(
            "the pool needs {} pods, and is {restraint}; `kubectl describe budget` shows who holds that ceiling",
            live.decision.demand
        );
        return no(severity, HELD_BY_BUDGET, message);
    }
    match live.decision.outlook.pace {
        Pace::Unknown => unknown("NotMeasured", "too little has been measured yet"),
        Pace::OnTime => yes("OnTime", "messages start within maxWait"),
        Pace::Late => no(severity, "Late", "the oldest message has waited longer than maxWait"),
        Pace::HeldByCeiling { concurrency_needed } => no(
            severity,
            HELD_BY_CEILING,
            format!(
                "{ceiling} jobs at once will drain the backlog, but not within maxWait; a maxConcurrency of {concurrency_needed} would"
            ),
        ),
        Pace::CannotDrain { concurrency_needed } => no(
            severity,
            CANNOT_DRAIN,
            format!(
                "messages arrive faster than {ceiling} jobs at once can finish them; a maxConcurrency of {concurrency_needed} would do"
            ),
        ),
    }
}
