//! Keeps the variables and the grace period in the pod template. Each write restarts the workers.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use kube::api::{ObjectMeta, Patch};
use serde_json::json;

use crate::{
    api::{Access, SOURCE_REACHABLE, SettingState, SettingStatus, WorkerPool},
    controller::{
        Context,
        cache::View,
        kubernetes::{CallError, MANAGER, Target, call, managers, other_manager, patch_params},
        pool::{Pool, Setup},
        report::{self, Event},
        reverts::Reverts,
    },
    settings::template::{self, Comparison, Field, GRACE_PERIOD, Verdict},
};

const POD_SPEC: [&str; 3] = ["f:spec", "f:template", "f:spec"];
/// GitOps tools are often set to apply only every ten minutes, or every hour.
const REVERT_WINDOW: Duration = Duration::from_secs(3 * 3600);
const AFTER_THE_OUTAGE: &str = "it is set once the source can be read again, since new pods might not start without it";
const AFTER_THE_BROKER: &str = "it is set once the broker's settings have been checked";

#[derive(Default)]
pub struct Keeper {
    generation: i64,
    /// What the last pass looked at, and what it found.
    checked: Option<(Inputs, Vec<SettingStatus>)>,
    source: Reachability,
    dispute: Dispute,
    /// A write waits for the broker's settings, and will restart the pods.
    pub is_write_pending: bool,
}

/// The template's hash, the access, whether there is an outage, and the limit on attempts.
type Inputs = (u64, Access, bool, AttemptLimit);

/// What the broker's settings mean for the variables that carry the limit on attempts.
#[derive(Clone, Copy, PartialEq)]
pub enum AttemptLimit {
    /// The broker is about to be asked. Writes wait for that, so that one rollout brings all the settings.
    Pending,
    /// The broker cannot be asked, so those variables stay as they are.
    Unknown,
    Known(Option<u32>),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Reachability {
    #[default]
    NeverRead,
    Up,
    Down,
}

/// What other writers have done to this generation's settings.
#[derive(Default)]
struct Dispute {
    /// The settings have been in the template, so a difference is someone's edit.
    was_in_effect: bool,
    /// With the images: a deploy that loses the settings restarts the pods anyway, and is no fight.
    reverts: Reverts<(Vec<Field>, Vec<Option<String>>)>,
    /// What was given up on. It holds until the pool or those fields change, also across a restart.
    contested: Vec<SettingStatus>,
}

/// What a pass does about the fields that fall short.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    Write,
    Report,
    /// With the reason.
    Wait(&'static str),
    GiveUp,
}

impl Keeper {
    pub fn resume(pool: &WorkerPool) -> Self {
        let Some(status) = &pool.status else { return Self::default() };
        let contested =
            status.settings.iter().filter(|setting| setting.state == SettingState::Contested).cloned().collect();
        let waits = status
            .conditions
            .iter()
            .any(|condition| condition.type_ == SOURCE_REACHABLE && condition.status == "False");
        Self {
            generation: status.observed_generation.unwrap_or_default(),
            checked: None,
            source: if waits { Reachability::Down } else { Reachability::NeverRead },
            dispute: Dispute { contested, ..Dispute::default() },
            is_write_pending: false,
        }
    }

    pub async fn keep(
        &mut self,
        context: &Arc<Context>,
        pool: &Pool,
        resource: &WorkerPool,
        setup: &Setup,
        view: &View,
        (access, attempts): (Access, AttemptLimit),
    ) -> Vec<SettingStatus> {
        if self.generation != setup.generation {
            *self = Self { generation: setup.generation, source: self.source, ..Self::default() };
        }
        self.source = match pool.live.lock().as_ref() {
            Some(live) if live.observation.is_ok() => Reachability::Up,
            Some(live) if live.was_read || self.source == Reachability::Up => Reachability::Down,
            _ => self.source,
        };
        if view.fleet.is_none() {
            return Vec::new();
        }
        let inputs = (view.template, access, self.source == Reachability::Down, attempts);
        if let Some((_, found)) = self.checked.as_ref().filter(|(checked, _)| *checked == inputs) {
            return found.clone();
        }
        (self.checked, self.is_write_pending) = (None, false);
        let failed = |detail| vec![SettingStatus::new("pod template", SettingState::Refused, detail)];
        let check = async {
            let workload = call(pool.target.api(&context.client).get(&pool.target.name.name)).await?;
            let template: PodTemplateSpec =
                serde_json::from_value(workload.data["spec"]["template"].clone()).unwrap_or_default();
            let named = resource.spec.scale_target_ref.container.as_deref();
            let (settings, exempt_variables) = match attempts {
                // A manifest in Git cannot follow a limit that is adopted, so Verify expects only a stated one.
                AttemptLimit::Known(limit) if access == Access::Enforce => {
                    (&setup.settings.with_worker_attempts(limit), Vec::new())
                }
                _ if access == Access::Verify => (&setup.settings, Vec::new()),
                _ => (&setup.settings.with_worker_attempts(None), setup.settings.attempt_variables.clone()),
            };
            let comparison = match template::compare(settings, &template, named) {
                Ok(comparison) => comparison,
                Err(no_container) => return Ok(failed(no_container)),
            };
            let containers = template.spec.unwrap_or_default().containers;
            let subject = Subject { metadata: workload.metadata, containers, comparison, exempt_variables };
            let course = self.choose(&subject, access, attempts);
            self.is_write_pending = course == Course::Wait(AFTER_THE_BROKER) && subject.unmet().next().is_some();
            let wrote = course == Course::Write && subject.write(context, pool).await?;
            self.dispute.was_in_effect |= wrote;
            let found = subject.statuses(&pool.target, course, access);
            // After a write, a revert could bring back the very template that was checked.
            self.checked = (!wrote).then(|| (inputs, found.clone()));
            Ok::<_, CallError>(found)
        };
        match check.await {
            Ok(found) => found,
            Err(error) if error.is_not_found() => Vec::new(),
            Err(error) => failed(format!("cannot update {}: {error}; or set manage.workload to Verify", pool.target)),
        }
    }

    fn choose(&mut self, subject: &Subject, access: Access, attempts: AttemptLimit) -> Course {
        match access {
            Access::Verify => Course::Report,
            Access::Enforce if attempts == AttemptLimit::Pending && self.source != Reachability::Down => {
                Course::Wait(AFTER_THE_BROKER)
            }
            Access::Enforce if self.dispute.is_lost(subject) => Course::GiveUp,
            Access::Enforce if self.source == Reachability::Down => Course::Wait(AFTER_THE_OUTAGE),
            Access::Enforce => Course::Write,
        }
    }
}

impl Dispute {
    fn is_lost(&mut self, subject: &Subject) -> bool {
        let unmet: Vec<_> = subject.unmet().cloned().collect();
        let contested: Vec<_> = unmet.iter().map(|field| subject.contested(field)).collect();
        let edited = std::mem::replace(&mut self.was_in_effect, unmet.is_empty()) && !unmet.is_empty();
        let images = subject.containers.iter().map(|container| container.image.clone()).collect();
        let lost = contested.iter().any(|field| self.contested.contains(field))
            || (edited && self.reverts.strike((unmet, images), REVERT_WINDOW));
        self.contested = if lost { contested } else { Vec::new() };
        lost
    }
}

/// A workload as it is now.
struct Subject {
    metadata: ObjectMeta,
    containers: Vec<Container>,
    comparison: Comparison,
    /// Neither written nor removed.
    exempt_variables: Vec<String>,
}

impl Subject {
    fn unmet(&self) -> impl Iterator<Item = &Field> {
        self.comparison.fields.iter().filter(|field| field.verdict == Verdict::Unmet)
    }

    /// Where managedFields keeps a variable of `container`, or the grace period.
    fn path(container: &str, field: &str) -> Vec<String> {
        let named = |name| format!("k:{}", json!({"name": name}));
        let below = match field {
            GRACE_PERIOD => vec![format!("f:{GRACE_PERIOD}")],
            _ => vec!["f:containers".into(), named(container), "f:env".into(), named(field), "f:value".into()],
        };
        POD_SPEC.into_iter().map(Into::into).chain(below).collect()
    }

    /// The variables, each with its container, that only we have set and the pool no longer asks for.
    fn stale_variables(&self) -> Vec<(&str, &str)> {
        let Comparison { container: worker, fields } = &self.comparison;
        let variables = self.containers.iter().flat_map(|container| {
            container.env.iter().flatten().map(|variable| (container.name.as_str(), variable.name.as_str()))
        });
        variables
            .filter(|(container, name)| !(container == worker && fields.iter().any(|field| field.name == *name)))
            .filter(|(_, name)| !self.exempt_variables.iter().any(|exempt| exempt == name))
            .filter(|(container, name)| managers(&self.metadata, &Self::path(container, name)) == [MANAGER])
            .collect()
    }

    /// Returns whether there was anything to write.
    async fn write(&self, context: &Arc<Context>, pool: &Pool) -> Result<bool, CallError> {
        let stale = self.stale_variables();
        let set = self.unmet().map(|field| format!("{} {}", field.name, field.difference()));
        let changes: Vec<_> = set.chain(stale.iter().map(|(_, name)| format!("{name} is no longer needed"))).collect();
        if changes.is_empty() {
            return Ok(false);
        }
        // Not an apply: letting go of a variable that another writer first made would leave it there, empty.
        let patch = Patch::Strategic(self.comparison.patch(|field| field.verdict == Verdict::Unmet, &stale));
        call(pool.target.api(&context.client).patch_metadata(&pool.target.name.name, &patch_params(), &patch)).await?;
        let note = format!("Updated {}, which restarts its pods: {}", pool.target, changes.join("; "));
        report::event(context, pool, Event::change("WorkloadConfigured", note));
        Ok(true)
    }

    fn statuses(&self, target: &Target, course: Course, access: Access) -> Vec<SettingStatus> {
        let status = |field: &Field| {
            let (state, detail) = match (&field.verdict, course) {
                (Verdict::Overridden(why) | Verdict::Indirect(why), _) => (SettingState::Differs, why.clone()),
                (Verdict::Unmet, Course::GiveUp) => return self.contested(field),
                (Verdict::Unmet, Course::Report) => {
                    (SettingState::Differs, format!("{}; set it in {target}", field.difference()))
                }
                (Verdict::Unmet, Course::Wait(reason)) => {
                    (SettingState::Differs, format!("{}; {reason}", field.difference()))
                }
                _ if field.name != GRACE_PERIOD => (SettingState::Injected, field.right_value().into()),
                _ => {
                    let state = if access == Access::Enforce { SettingState::Enforced } else { SettingState::Verified };
                    (state, format!("{} covers a job", field.right_value()))
                }
            };
            SettingStatus::new(&field.name, state, detail)
        };
        self.comparison.fields.iter().map(status).collect()
    }

    fn contested(&self, field: &Field) -> SettingStatus {
        // Nobody owns a field that was removed, so then it is whoever last wrote the template.
        let writer = other_manager(&self.metadata, &Self::path(&self.comparison.container, &field.name))
            .or_else(|| other_manager(&self.metadata, &POD_SPEC));
        let detail = format!(
            "{}, but {} keeps reverting it, so the operator has stopped; commit what `kubectl workerpool lint --patch` prints, or remove the field from that tool's manifest",
            field.difference(),
            writer.as_deref().unwrap_or("another tool")
        );
        SettingStatus::new(&field.name, SettingState::Contested, detail)
    }
}
