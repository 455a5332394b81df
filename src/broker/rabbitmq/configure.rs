//! Makes each queue's dead-letter queue and policy match the pool, then reads back what took effect.

use std::collections::HashSet;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::json;

use super::{
    assess::Findings,
    dead_letter_setup::{self, ReasonFilter},
    management::Management,
    policy::{self, Policy, Route},
    policy_match::PolicyMatcher,
    queue::{Activity, Queue},
    routes::Destination,
    subscribe,
};
use crate::{
    api::{Access, SettingState, SettingStatus},
    broker::{Attempts, ErrorKind, Report, Result, in_effect, mistakes, status_of},
    settings::{DeadLettering, Settings},
};

/// Policies whose last write got no answer. RabbitMQ may have stored one and not applied it to its queue.
pub type Unanswered = Mutex<HashSet<String>>;

/// What a reading needs to know of the last pass.
#[derive(Default)]
pub struct Topology {
    pub dead_letter_queues: Vec<String>,
    /// Older servers leave policies out of the counts while they have no statistics.
    pub has_expiring_queue: bool,
}

pub async fn run(
    api: &Management,
    queues: &[String],
    settings: &Settings,
    mut access: Access,
    unanswered: &Unanswered,
) -> Result<(Report, Topology)> {
    let mut report = Report::default();
    if let Some(message) = api.read_version().await?.explain_unsupported() {
        report.settings.push(status_of("server version".into(), Err(ErrorKind::BadReply.because(message)), access)?);
        access = Access::Verify;
    }
    let (matcher, topology) = (PolicyMatcher::read(api).await?, Topology::default());
    let mut pass = Pass { api, queues, settings, access, unanswered, matcher, report, topology };
    let mut attempts = Vec::new();
    for (index, name) in queues.iter().enumerate() {
        let subscription = settings.intake.subscribe.as_ref().filter(|_| index == 0);
        let setting = format!("subscription of {name}");
        if let Some(wish) = subscription.filter(|_| access == Access::Enforce)
            && api.queue(name).await?.is_none()
            && let Err(error) = subscribe::create_queue(api, name, wish, &mut pass.report).await
        {
            pass.report.settings.push(status_of(setting.clone(), Err(error), access)?);
        }
        // A missing queue is reported by the reading.
        let Some(queue) = pass.matcher.read_confirmed_queue(name).await? else { continue };
        attempts.push(pass.configure(queue).await?);
        // Last, so that no event arrives before its dead letter has somewhere to go.
        if let Some(wish) = subscription {
            let bound = subscribe::bind(api, name, wish, access, &mut pass.report).await;
            pass.report.settings.push(status_of(setting, bound, access)?);
        }
    }
    let Pass { mut report, mut topology, .. } = pass;
    topology.dead_letter_queues.sort();
    topology.dead_letter_queues.dedup();
    report.lasting.extend(topology.dead_letter_queues.iter().map(|name| format!("dead-letter queue {name}")));
    Ok((Report { attempts: Attempts::from_queues(&attempts), ..report }, topology))
}

struct Pass<'a> {
    api: &'a Management,
    queues: &'a [String],
    settings: &'a Settings,
    access: Access,
    unanswered: &'a Unanswered,
    matcher: PolicyMatcher<'a>,
    report: Report,
    topology: Topology,
}

impl Pass<'_> {
    fn refuse(&mut self, setting: &str, queue: &Queue, detail: String) {
        let name = format!("{setting} of {}", queue.name);
        self.report.settings.push(SettingStatus::new(name, SettingState::Refused, detail));
    }

    /// A refusal concerns one setting, and an outage the whole pass.
    fn record_refusal<T>(&mut self, setting: &str, queue: &Queue, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind != ErrorKind::Unreachable => {
                self.refuse(setting, queue, format!("{error}; or set manage.broker to Verify"));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    async fn configure(&mut self, mut queue: Queue) -> Result<Attempts> {
        if !queue.is_work_queue() {
            let detail = format!(
                "it is a {}, whose depth does not fall as it is read; use a quorum or classic queue",
                queue.kind
            );
            self.refuse("type", &queue, detail);
            return Ok(Attempts::default());
        }
        let mut activity = self.api.read_activity(&queue.name).await?;
        if self.settings.intake.max_backlog.is_some() && !queue.is_quorum() {
            activity.held = self.api.held(&queue.name).await?;
        }
        // Its consumers show the server's timeout only while the queue has none of its own.
        if queue.limit("consumer-timeout").is_some() {
            activity.consumer_details.iter_mut().for_each(|consumer| consumer.consumer_timeout = json!(null));
        }
        if self.access == Access::Enforce {
            queue = self.enforce(queue, &activity).await?;
        }
        self.assess(&queue, &activity).await
    }

    /// Returns the queue as it then is.
    async fn enforce(&mut self, mut queue: Queue, activity: &Activity) -> Result<Queue> {
        if !queue.is_policy_confirmed {
            let detail = "RabbitMQ does not show the policy that its list of policies predicts, so a write could hide keys of yours, and nothing is written; enable the management plugin's metrics collector, or set manage.broker to Verify";
            self.refuse("policy", &queue, detail.into());
            return Ok(queue);
        }
        // The dead-letter queue comes first: a dead letter with nowhere to go is dropped.
        let mut route = None;
        if let Some(wish) = &self.settings.dead_letter {
            let provided = self.provide_route(&queue, activity, wish).await;
            route = self.record_refusal("dead-letter queue", &queue, provided)?;
        }
        let route = route.unwrap_or(Destination::Nowhere.into());
        // A classic queue takes its overflow rule in one write, and its length limit in the next.
        for _ in 0..2 {
            let written = self.write_policy(&queue, policy::plan(&queue, activity, self.settings, route)).await;
            if self.record_refusal("policy", &queue, written)? != Some(true) {
                break;
            }
            // A late reading must not forget the operator policy that was confirmed a moment ago.
            queue = match self.matcher.read_queue(&queue.name).await? {
                Some(read) if read.is_policy_confirmed || read.version.shows_current_policy() => read,
                Some(read) => {
                    let definition = policy::find_own(&read).map(|policy| policy.definition.clone());
                    Queue { imposed: queue.imposed, ..read }.under(definition.unwrap_or_default())
                }
                None => break,
            };
        }
        Ok(queue)
    }

    /// Returns whether there was anything to write.
    async fn write_policy(&mut self, queue: &Queue, policy: Option<Policy>) -> Result<bool> {
        let is_due =
            |policy: &Policy| !queue.policies.contains(policy) || self.unanswered.lock().contains(&policy.name);
        let Some(policy) = policy.filter(is_due) else { return Ok(false) };
        self.unanswered.lock().insert(policy.name.clone());
        self.api.write(Method::PUT, "policies", &[&policy.name], &policy, "the policymaker tag").await?;
        self.unanswered.lock().remove(&policy.name);
        self.report.changes.push(format!("Set policy {} to {}", policy.name, json!(policy.definition)));
        self.matcher.record_write(policy);
        Ok(true)
    }

    /// Creates what the planned route lacks, and returns where dead letters would then go.
    async fn provide_route(&mut self, queue: &Queue, activity: &Activity, wish: &DeadLettering) -> Result<Route> {
        let settings = self.settings;
        let plan_source = |has_filter| {
            let planned =
                policy::plan(queue, activity, settings, Route { destination: Destination::Stored, has_filter });
            planned.map_or_else(|| queue.clone(), |policy| queue.under(policy.definition))
        };
        let (source, mut has_filter) = (plan_source(true), true);
        let is_own_route = policy::get_user_view(queue).dead_letter_target().is_none();
        let route = source.dead_letter_target().and_then(|target| Some((target.exchange, target.routing_key?)));
        // A route of the user's to a queue that does not exist may be how they discard messages.
        let can_create = |exchange: &str| is_own_route || (exchange.is_empty() && !source.discards());
        if let Some((exchange, name)) = route.filter(|(exchange, _)| can_create(exchange)) {
            if self.queues.contains(&name) && name == wish.queue_for(&source.name) {
                return Err(mistakes::own_queue_as_dead_letter_queue(&name));
            }
            let mut target = self.matcher.read_queue(&name).await?;
            if target.is_none() {
                dead_letter_setup::create_queue(self.api, &name, &source).await?;
                self.report.changes.push(format!("Created dead-letter queue {name}"));
                target = self.matcher.read_queue(&name).await?;
            }
            if let Some(target) = target.filter(|_| is_own_route) {
                self.protect_dead_letters(&target, &source).await?;
            }
            if let Some(filter) = ReasonFilter::from_exchange(&exchange, &name) {
                has_filter = self.provide_filter(filter, &name, &source).await?;
            }
        }
        let targets = self.matcher.read_dead_letter_targets(&plan_source(has_filter)).await?;
        Ok(Route { destination: Destination::from_targets(&targets), has_filter })
    }

    /// Returns whether it exists. A queue whose own settings discard messages gets no route without it.
    async fn provide_filter(&mut self, filter: ReasonFilter, dead_letter_queue: &str, source: &Queue) -> Result<bool> {
        match filter.create_exchanges(self.api, dead_letter_queue).await {
            Err(error) if error.kind == ErrorKind::AccessDenied && !source.discards() => {
                let detail = format!("a message whose own expiration passes becomes a dead letter, because {error}");
                let name = format!("expired messages of {}", source.name);
                self.report.settings.push(SettingStatus::new(name, SettingState::Unsupported, detail));
                Ok(false)
            }
            result => {
                let exchange = filter.get_exchange_name(dead_letter_queue);
                let change = format!("Bound dead-letter queue {dead_letter_queue} to exchange {exchange}");
                self.report.changes.extend(result?.then_some(change));
                Ok(true)
            }
        }
    }

    /// A policy that also matches the work queue was not written with dead letters in mind.
    async fn protect_dead_letters(&mut self, target: &Queue, source: &Queue) -> Result<()> {
        let is_catch_all = match policy::find_policy_of_dead_letters(target) {
            Some(policy) => self.matcher.matches(&policy.pattern, &source.name).await?,
            None => false,
        };
        self.write_policy(target, policy::plan_for_dead_letter_queue(target, is_catch_all)).await.map(drop)
    }

    async fn assess(&mut self, queue: &Queue, activity: &Activity) -> Result<Attempts> {
        let own_policy = queue.policy.as_ref().filter(|policy| **policy == policy::name_for(&queue.name));
        if let Some(own_policy) = own_policy.filter(|_| self.access == Access::Verify) {
            self.report.settings.extend(policy::hidden_edits(queue).map(|key| {
                let detail = format!("policy {own_policy} outranks yours, and hides your {key}; set manage.broker to Enforce and mode to Active, or see the docs on removing it");
                SettingStatus::new(format!("policy of {}", queue.name), SettingState::Differs, detail)
            }));
        }
        self.report.lasting.extend(own_policy.map(|policy| format!("policy {policy}")));
        let in_effect = in_effect(if own_policy.is_some() { self.access } else { Access::Verify });
        let findings = Findings { queue, activity, in_effect };
        self.report.settings.push(findings.consumer_timeout(self.settings));
        self.report.settings.extend(findings.prefetch(self.settings));
        self.report.settings.extend(findings.admission(&self.settings.intake, self.access));
        self.report.retention.note_queue(queue.message_ttl());
        self.topology.has_expiring_queue |= queue.limit("expires").is_some();

        let broker = queue.delivery_limit().map(|returns| u32::try_from(returns).unwrap_or(u32::MAX).saturating_add(1));
        let Some(wish) = &self.settings.dead_letter else { return Ok(Attempts { broker, worker: None }) };
        let targets = self.matcher.read_dead_letter_targets(queue).await?;
        let destination = Destination::from_targets(&targets);
        self.report
            .dead_letter
            .extend([findings.dead_letter_queue(wish, &targets), findings.delivery_limit(wish, destination)]);
        for target in targets.iter().filter(|_| destination != Destination::RetryQueue) {
            self.report.retention.note_dead_letter_queue(target.message_ttl());
            let protective_policy = target.policy.as_ref().filter(|name| policy::is_for_dead_letter_queue(name));
            self.report.lasting.extend(protective_policy.map(|policy| format!("policy {policy}")));
            self.topology.dead_letter_queues.push(target.name.clone());
        }
        if let Some(route) = queue.dead_letter_target().filter(|route| route.has_reason_filter()) {
            self.report.lasting.push(format!("exchange {} and its alternate exchange", route.exchange));
        }
        let worker = if queue.is_quorum() { wish.max_attempts.or(broker) } else { Some(wish.attempts()) };
        Ok(Attempts { broker, worker: worker.filter(|_| destination.takes_failures()) })
    }
}
