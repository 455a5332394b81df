//! A pool as `status` tells it. This is also the JSON form.

use comfy_table::{Cell, Color};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{Resource, ResourceExt, core::DeserializeGuard};
use serde::Serialize;

use crate::{
    api::{AgeQuality, CANNOT_DRAIN, HELD_BY_CEILING, Mode, Span, WorkerPool, WorkerPoolStatus},
    cli::dlq::printable,
    scaling::{HumanCount, HumanDuration, Seconds},
    settings::Settings,
};

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub namespace: String,
    pub name: String,
    /// `None` if the spec cannot be read.
    #[serde(flatten)]
    pub wishes: Option<Wishes>,
    #[serde(flatten)]
    pub status: WorkerPoolStatus,
    /// The most pressing first.
    pub problems: Vec<Problem>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wishes {
    pub workload: String,
    pub mode: Mode,
    pub max_wait: Span,
    pub max_concurrency: u32,
    pub max_replicas: u32,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Problem {
    pub reason: String,
    pub message: String,
    /// The next step, where the message does not give it.
    pub advice: Option<&'static str>,
}

impl View {
    pub fn of(stored: DeserializeGuard<WorkerPool>) -> Self {
        let mut view =
            Self { namespace: stored.namespace().unwrap_or_default(), name: stored.name_any(), ..Self::default() };
        let generation = stored.meta().generation;
        let WorkerPool { spec, status, .. } = match stored.0 {
            Ok(pool) => pool,
            Err(invalid) => {
                view.problems.push(Problem::new("Unreadable", &invalid.error));
                return view;
            }
        };
        view.status = status.unwrap_or_default();
        if view.status.observed_generation != generation {
            view.problems.push(Problem::new("NotSeen", "the operator has not reported on this version of the spec"));
        }
        // Ready only repeats the worst of the others.
        let conditions = || view.status.conditions.iter().filter(|condition| is_failing(condition));
        for condition in conditions() {
            if !view.problems.iter().any(|known| known.message == condition.message) {
                view.problems.push(Problem::new(&condition.reason, &condition.message));
            }
        }
        view.wishes = Some(Wishes {
            workload: format!("{} {}", spec.scale_target_ref.kind, spec.scale_target_ref.name),
            mode: spec.mode,
            max_wait: spec.scaling.max_wait,
            max_concurrency: spec.scaling.max_concurrency,
            max_replicas: Settings::derive(&spec).policy.max_replicas,
        });
        view
    }

    /// The age of the oldest waiting message: 0 if none waits, `None` if that is unknown.
    pub fn age(&self, now: Timestamp) -> Option<Seconds> {
        let seen = self.status.observation.as_ref()?;
        let age = seen.oldest_arrived_at.as_ref().map(|at| now.duration_since(at.0).as_secs_f64().max(0.0));
        age.or((seen.ready == 0).then_some(0.0))
    }

    /// A tilde marks an estimate.
    pub fn age_cell(&self, now: Timestamp) -> Cell {
        let Some(age) = self.age(now) else { return Cell::new(UNKNOWN) };
        let estimated =
            self.status.observation.as_ref().and_then(|seen| seen.age_quality) == Some(AgeQuality::Estimated);
        let cell = Cell::new(format!("{}{}", if estimated { "~" } else { "" }, HumanDuration(age)));
        if self.wishes.as_ref().is_some_and(|wishes| age > wishes.max_wait.seconds()) {
            cell.fg(Color::Red)
        } else {
            cell
        }
    }
}

pub const UNKNOWN: &str = "-";

pub fn count(figure: Option<impl Into<u64>>) -> String {
    figure.map_or(UNKNOWN.into(), |figure| HumanCount(figure.into()).to_string())
}

/// A status quotes brokers and other tools.
pub fn text(words: &str) -> Cell {
    Cell::new(printable(words))
}

pub fn is_failing(condition: &Condition) -> bool {
    let bad =
        if ["Reconciling", "Stalled", "Overloaded"].contains(&condition.type_.as_str()) { "True" } else { "False" };
    condition.status == bad && !["Disabled", "Paused", "Observing"].contains(&condition.reason.as_str())
}

impl Problem {
    fn new(reason: &str, message: &str) -> Self {
        let advice = match reason {
            "NotSeen" => Some("If this lasts, check that the operator runs and watches this namespace."),
            "Unreadable" => Some("Correct the pool, or update this plugin to the operator's version."),
            "Late" => Some(
                "If pods are starting, it will catch up. If they run, read their logs: jobs may hang or fail. \
                 If they start too slowly for maxWait, set scaling.minReplicas.",
            ),
            HELD_BY_CEILING | CANNOT_DRAIN => Some(
                "Raise scaling.maxConcurrency if the dependency can bear it. Else shorten the jobs, or slow the producers.",
            ),
            "Unreachable" | "BadReply" => {
                Some("Check the broker, and the route to it from the operator's pod. No pod is removed meanwhile.")
            }
            "WriteRefused" | "ScaleRefused" => Some("Grant the right that the message names. The write is retried."),
            "NotInEffect" | "Contested" => Some("Change the value where it is set, or change the pool to match it."),
            _ => None,
        };
        Self { reason: reason.into(), message: message.into(), advice }
    }
}
