//! Creates or adopts the dead-letter topics, and says which settings only a worker can carry out.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;
use rdkafka::{
    admin::{NewPartitions, NewTopic, ResourceSpecifier, TopicReplication, TopicResult},
    error::{KafkaResult, RDKafkaErrorCode as Code},
};
use tokio::time::{Instant, sleep};

use super::{
    Kafka,
    cluster::{Cluster, admin_options},
    dead_letters::{self, Route},
    endpoint::{code_of, refusal},
    native,
    reader::Topic,
    version::MIN_VERSION,
};
use crate::{
    api::{Access, DEAD_LETTER_TOPIC_SETTING, EnvName, EnvNames, Framework, SettingState::*, SettingStatus, Span},
    broker::{Error, ErrorKind, Report, Result, status_of, support::CALL_DEADLINE},
    settings::{DEFAULT_POLL_INTERVAL, DEFAULT_RETENTION, DeadLettering, Settings},
};

/// Room for the headers that a worker adds to a record of the largest size.
const HEADER_ROOM: u64 = 64 << 10;

pub async fn run(kafka: &Kafka, settings: &Settings, access: Access) -> Result<Report> {
    let (cluster, mut topics) = (&*kafka.cluster, HashMap::new());
    let mut report = Report { settings: client_settings(settings, &kafka.env_names).into(), ..Report::default() };
    for name in &kafka.topics {
        // A topic that is missing or forbidden is reported by the reading.
        topics.extend(describe_topic(cluster, name).await?.map(|topic| (name, topic)));
    }
    // No setting depends on these configs, so a server that does not provide them fails none.
    let read_config = async |name: &&String| {
        (name.to_string(), cluster.settings_of(ResourceSpecifier::Topic(name)).await.unwrap_or_default())
    };
    let broker_id = topics.values().find_map(|topic| topic.broker);
    let (source_configs, _) = tokio::join!(
        join_all(topics.keys().map(read_config)),
        join_all(broker_id.map(|id| cluster.refresh_broker_config(id)))
    );
    for (_, config) in &source_configs {
        let millis = config.get("retention.ms").and_then(|millis| millis.parse().ok());
        report.retention.note_queue(millis.map(|millis| Span(Duration::from_millis(millis))));
    }
    let unsupported_version = cluster.get_version().filter(|version| *version < MIN_VERSION);
    if let Some(version) = unsupported_version {
        let error = ErrorKind::BadReply.because(format!(
            "inter.broker.protocol.version is {version}, so the operator writes nothing; upgrade Kafka to {MIN_VERSION} or later"
        ));
        report.settings.push(status_of("Kafka version".into(), Err(error), access)?);
    }
    let Some(wish) = &settings.dead_letter else { return Ok(report) };

    let access = if unsupported_version.is_some() { Access::Verify } else { access };
    report.lasting.extend(wish.lasting(&kafka.topics));
    let source_configs = source_configs.into_iter().collect();
    let mut pass = Pass { cluster, access, report, source_configs, existing_topic_count: 0 };
    let routes = dead_letters::routes(&kafka.topics, wish);
    for route in &routes {
        let name = &route.target;
        let sources: Vec<_> = route.sources.iter().filter_map(|name| topics.get(name)).collect();
        let setting_name = format!("{DEAD_LETTER_TOPIC_SETTING}{name}");
        let status = if sources.is_empty() {
            let detail = format!("it is checked once topic {} can be read", route.sources.join(" or "));
            SettingStatus::new(setting_name, Differs, detail)
        } else if kafka.topics.contains(name) {
            status_of(setting_name, Err(ErrorKind::InvalidSource.because(DeadLettering::refusal_of_own(name))), access)?
        } else {
            status_of(setting_name, pass.dead_letter_topic(route, &sources, wish).await, access)?
        };
        let is_checked = status.state != Differs;
        pass.report.dead_letter.push(status);
        if access == Access::Enforce
            && is_checked
            && let Err(error) = kafka.keep_redrive_offsets(name).await
        {
            let detail = format!("it will expire, and old dead letters will count again: {error}");
            pass.report.dead_letter.push(SettingStatus::new(format!("redrive progress of {name}"), Differs, detail));
        }
    }
    pass.report.dead_letter.push(routing(settings, &kafka.env_names, wish));
    // Workers read nothing from a missing topic, so it must not take the limit from the others.
    let route_count = routes.iter().filter(|route| route.sources.iter().any(|name| topics.contains_key(name))).count();
    let every_topic_exists = pass.existing_topic_count == route_count;
    pass.report.attempts.worker = every_topic_exists.then(|| wish.attempts());
    Ok(pass.report)
}

/// The outer error is the cluster's, and the inner one the topic's.
async fn describe_topic(cluster: &Cluster, name: &str) -> Result<Result<Topic>> {
    let name = name.to_owned();
    cluster.run(move |reader| reader.topic(&name)).await
}

/// Both belong to the client, and Kafka shows neither, so they are never more than injected.
fn client_settings(settings: &Settings, names: &EnvNames) -> [SettingStatus; 2] {
    let variable = |own: Option<&EnvName>, generic: &str| {
        own.map(|name| name.0.clone()).or((settings.framework == Some(Framework::Generic)).then(|| generic.into()))
    };
    let needed = settings.broker_timeout;
    let (state, detail) = match variable(names.poll_interval_millis.as_ref(), "WORKERPOOL_MAX_POLL_INTERVAL_MS") {
        Some(name) => (
            Injected,
            format!(
                "{name} covers the {needed} that a batch may take, if the worker passes it to max.poll.interval.ms"
            ),
        ),
        None if needed <= DEFAULT_POLL_INTERVAL => (
            Unsupported,
            format!(
                "only the worker can set max.poll.interval.ms; its default of {DEFAULT_POLL_INTERVAL} covers the {needed} that a batch may take"
            ),
        ),
        None => (
            Unsupported,
            format!(
                "a batch may take {needed}, but after {DEFAULT_POLL_INTERVAL} a worker is by default evicted and its jobs \
                 run twice; raise max.poll.interval.ms, or name its variable in worker.envNames.pollIntervalMillis"
            ),
        ),
    };
    let poll_interval = SettingStatus::new("poll interval", state, detail);

    let batch = settings.prefetch.div_ceil(settings.concurrency);
    let (state, detail) = match variable(
        names.prefetch_per_consumer.as_ref().or(names.prefetch.as_ref()),
        "WORKERPOOL_PREFETCH",
    ) {
        Some(name) => {
            (Injected, format!("{name} carries it; each consumer's max.poll.records must be {batch} at most"))
        }
        None => (
            Unsupported,
            format!(
                "only the worker can set max.poll.records (500 by default), and the timeouts assume {batch}; set it, or \
                 name its variable in worker.envNames.prefetchPerConsumer"
            ),
        ),
    };
    [poll_interval, SettingStatus::new("batch size", state, detail)]
}

fn routing(settings: &Settings, names: &EnvNames, wish: &DeadLettering) -> SettingStatus {
    let told = settings.framework.is_some() || names.max_attempts.is_some();
    let detail = format!(
        "Kafka counts no deliveries and moves no records, so routing is the worker's part: after {} attempts it must \
         copy a record to the dead-letter topic, and then commit",
        wish.attempts()
    );
    SettingStatus::new("dead-letter routing", if told { Injected } else { Unsupported }, detail)
}

struct Pass<'a> {
    cluster: &'a Cluster,
    access: Access,
    report: Report,
    /// By topic. Empty where DescribeConfigs failed.
    source_configs: HashMap<String, HashMap<String, String>>,
    existing_topic_count: usize,
}

impl Pass<'_> {
    async fn dead_letter_topic(&mut self, route: &Route, sources: &[&Topic], wish: &DeadLettering) -> Result<String> {
        let name = &route.target;
        // Frameworks send a dead letter to the partition with the same number.
        let partitions = sources.iter().map(|source| source.partitions.len()).max().unwrap_or(1);
        let actual_partitions = match describe_topic(self.cluster, name).await? {
            Err(error) if error.kind == ErrorKind::QueueNotFound => {
                let replicas = sources.iter().map(|source| source.replicas).max().unwrap_or(1);
                let retention = wish.retention.unwrap_or(DEFAULT_RETENTION);
                self.create(route, partitions, replicas, retention).await?;
                self.existing_topic_count += 1;
                self.report.retention.note_dead_letter_queue(Some(retention));
                return Ok(format!("dead letters are kept for {retention}"));
            }
            found => found?.partitions.len(),
        };
        self.existing_topic_count += 1;
        match (self.add_partitions(name, actual_partitions, partitions).await, self.retention(name, wish).await) {
            (Ok(()), retention) => retention,
            (Err(error), Ok(_)) => Err(error),
            (Err(first), Err(second)) => Err(first.kind.because(format!("{first}. Also, {second}"))),
        }
    }

    async fn add_partitions(&mut self, name: &str, actual_count: usize, desired_count: usize) -> Result<()> {
        if actual_count < desired_count {
            self.may_write(format!("it has fewer partitions than its source; give it {desired_count}"))?;
            let more = NewPartitions::new(name, desired_count);
            let added = self.cluster.admin.create_partitions([&more], &admin_options()).await;
            written(added, &format!("Alter topic {name}"))?;
            let change = format!("Raised the partitions of topic {name} from {actual_count} to {desired_count}");
            self.report.changes.push(change);
        }
        Ok(())
    }

    fn may_write(&self, fault: String) -> Result<()> {
        if self.access == Access::Enforce { Ok(()) } else { Err(ErrorKind::InvalidSource.because(fault)) }
    }

    async fn create(&mut self, route: &Route, partitions: usize, replicas: usize, retention: Span) -> Result<()> {
        let name = &route.target;
        self.may_write(format!("it does not exist; create it with {partitions} partitions"))?;
        let get_max_bytes = |source| self.source_configs.get(source)?.get("max.message.bytes")?.parse::<u32>().ok();
        let largest = route.sources.iter().filter_map(get_max_bytes).max();
        let largest = largest.map(|bytes| (u64::from(bytes) + HEADER_ROOM).min(i32::MAX as u64).to_string());
        let millis = retention.0.as_millis().to_string();
        let mut topic = NewTopic::new(name, partitions as i32, TopicReplication::Fixed(replicas as i32))
            .set("retention.ms", &millis)
            // The cluster's defaults might discard dead letters early.
            .set("retention.bytes", "-1")
            .set("cleanup.policy", "delete");
        if let Some(bytes) = &largest {
            topic = topic.set("max.message.bytes", bytes);
        }
        let created = self.cluster.admin.create_topics([&topic], &admin_options()).await;
        if written(created, &format!("Create topic {name}"))? {
            self.report.changes.push(format!("Created dead-letter topic {name} with {partitions} partitions"));
        }
        // The brokers hear of it a moment after the controller has answered.
        let deadline = Instant::now() + CALL_DEADLINE;
        while describe_topic(self.cluster, name).await?.is_err() && Instant::now() < deadline {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn retention(&mut self, name: &str, wish: &DeadLettering) -> Result<String> {
        let settings = match self.cluster.settings_of(ResourceSpecifier::Topic(name)).await {
            Err(error) if error.kind == ErrorKind::Unreachable && wish.retention.is_some() => return Err(error),
            settings => settings.unwrap_or_default(),
        };
        let Some(millis) = settings.get("retention.ms").and_then(|millis| millis.parse::<i64>().ok()) else {
            let cause = "its retention is unknown without the DescribeConfigs API and the ACL for it";
            return match wish.retention {
                None => Ok(format!("it exists; {cause}")),
                Some(desired) => Err(ErrorKind::AccessDenied.because(format!(
                    "{cause}, so deadLetter.retention {desired} is not written; add that ACL, or remove the field"
                ))),
            };
        };
        // A negative one has no end.
        let mut kept = u64::try_from(millis).ok().map(|millis| Span(Duration::from_millis(millis)));
        if let Some((found, wanted)) = kept.zip(wish.retention).filter(|(found, wanted)| found < wanted) {
            let (topic, millis) = (name.to_owned(), wanted.0.as_millis().to_string());
            self.may_write(format!("its retention is {found}, not {wanted}; set retention.ms to {millis}"))?;
            let set = self
                .cluster
                .run(move |reader| Ok(native::set_topic_config(reader.native(), &topic, "retention.ms", &millis)));
            set.await?.map_err(|code| refused(code, &format!("AlterConfigs of topic {name}")))?;
            self.report.changes.push(format!("Raised the retention of topic {name} from {found} to {wanted}"));
            kept = Some(wanted);
        }
        self.report.retention.note_dead_letter_queue(kept);
        let mut detail = format!("dead letters are kept for {}", kept.map_or("ever".into(), |kept| kept.to_string()));
        if settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
            detail += "; it is compacted, which discards all but the last dead letter of each key";
        }
        if settings.get("retention.bytes").is_some_and(|bytes| !bytes.starts_with('-')) {
            detail += "; its retention.bytes can discard them sooner";
        }
        Ok(detail)
    }
}

/// False if someone else was just ahead of us.
fn written(results: KafkaResult<Vec<TopicResult>>, action: &str) -> Result<bool> {
    match results
        .map_err(code_of)
        .and_then(|results| results.into_iter().try_for_each(|one| one.map(drop).map_err(|(_, code)| code)))
    {
        Ok(()) => Ok(true),
        Err(Code::TopicAlreadyExists) => Ok(false),
        Err(code) => Err(refused(code, action)),
    }
}

fn refused(code: Code, action: &str) -> Error {
    let error = refusal(code, action);
    if error.kind == ErrorKind::Unreachable {
        return error;
    }
    error.kind.because(format!("{error}; or set manage.broker to Verify"))
}
