//! The clients that all pools on one cluster and login share.
//!
//! librdkafka's calls block, and so does closing a client. Each cluster has a thread of its own for that,
//! so one that hangs takes nothing from the runtime's blocking pool or from another cluster.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use tokio::{sync::oneshot, time::Instant};

use super::{
    endpoint::{Endpoint, Trouble, code_of, refusal},
    reader::Reader,
    survey::{Standing, Subscription, Survey},
    version::Version,
};
use crate::broker::{
    ErrorKind, Result,
    support::{Batched, CALL_DEADLINE, at_rate},
};

const IDLE_CHECK_PERIOD: Duration = Duration::from_secs(60);
const ROUND_PERIOD: Duration = Duration::from_millis(500);
/// Each group takes a request of its own, so rounds are stretched to keep within this.
const REQUESTS_PER_SECOND: u32 = 500;
/// Where the login may not read `offsets.retention.minutes`. Kafka's default is 7 days; some hosts use 1.
const ASSUMED_OFFSET_RETENTION: Duration = Duration::from_secs(86_400);
const BROKER_CONFIG_INTERVAL: Duration = Duration::from_secs(600);

pub struct Cluster {
    pub endpoint: Endpoint,
    pub standings: Batched<Subscription, Result<Arc<Standing>>>,
    /// Declared before `thread`, which holds the other reference and so is the one to close it.
    pub admin: Arc<AdminClient<Trouble>>,
    thread: Thread,
    broker_config: Mutex<BrokerConfig>,
}

/// The last values that could be read.
#[derive(Default)]
struct BrokerConfig {
    offset_retention: Option<Duration>,
    version: Option<Version>,
    refresh_at: Option<Instant>,
}

type Job = Box<dyn FnOnce(&Reader, &mut Survey) + Send>;

#[derive(Clone)]
struct Thread(mpsc::Sender<Job>);

impl Thread {
    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Reader, &mut Survey) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        // If the thread has gone, the job is dropped, and `answer` fails.
        let _ = self.0.send(Box::new(|reader, survey| {
            if !sender.is_closed() {
                let _ = sender.send(job(reader, survey));
            }
        }));
        answer
            .await
            .map_err(|_| ErrorKind::Unreachable.because("the Kafka client has stopped; restart the operator"))?
    }
}

/// Runs jobs until the last pool has gone.
fn serve(jobs: &mpsc::Receiver<Job>, mut reader: Reader, connect: impl Fn(&Reader) -> Result<Reader>) {
    let mut survey = Survey::default();
    loop {
        match jobs.recv_timeout(IDLE_CHECK_PERIOD) {
            Ok(job) => job(&reader, &mut survey),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
        if reader.must_be_closed()
            && let Ok(fresh) = connect(&reader)
        {
            reader = fresh;
        }
    }
}

impl Cluster {
    pub fn start(endpoint: &Endpoint, group: &str) -> Result<Self> {
        let reader = Reader::new(endpoint, group, None)?;
        // Admin calls wait for the broker that the last metadata named as controller, even if it is gone.
        let admin = Arc::new(endpoint.client(&[("topic.metadata.refresh.interval.ms", "10000")])?);
        let (sender, jobs) = mpsc::channel::<Job>();
        let last_reference = Arc::clone(&admin);
        let (login, group) = (endpoint.clone(), group.to_owned());
        let serve = move || {
            serve(&jobs, reader, |predecessor| Reader::new(&login, &group, Some(predecessor)));
            drop(last_reference);
        };
        thread::Builder::new().name("kafka".into()).spawn(serve).map_err(|error| {
            ErrorKind::Unreachable.because(format!("cannot start a thread for the Kafka client: {error}"))
        })?;
        let thread = Thread(sender);
        let surveyor = thread.clone();
        let stretch = |groups| at_rate(REQUESTS_PER_SECOND)(groups).saturating_sub(ROUND_PERIOD);
        let standings = Batched::stretching(ROUND_PERIOD, stretch, move |subscriptions: Vec<Subscription>| {
            let surveyor = surveyor.clone();
            async move { surveyor.run(|reader, survey| survey.run(reader, subscriptions)).await }
        });
        Ok(Self { endpoint: endpoint.clone(), standings, admin, thread, broker_config: Mutex::default() })
    }

    /// Runs `job` between two rounds.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce(&Reader) -> Result<T> + Send + 'static) -> Result<T> {
        self.thread.run(|reader, _| job(reader)).await
    }

    /// Empty if the login may not DescribeConfigs: the rdkafka crate drops that error.
    pub async fn settings_of(&self, resource: ResourceSpecifier<'_>) -> Result<HashMap<String, String>> {
        let describe = async || {
            let described = self.admin.describe_configs([&resource], &admin_options()).await;
            described.map_err(|error| refusal(code_of(error), "DescribeConfigs"))
        };
        // Most callers continue without the result, so one timeout must not decide it.
        let described = match describe().await {
            Err(error) if error.kind == ErrorKind::Unreachable => describe().await?,
            described => described?,
        };
        let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// How long the offsets of a group without members are kept.
    pub fn offset_retention(&self) -> Duration {
        self.broker_config.lock().offset_retention.unwrap_or(ASSUMED_OFFSET_RETENTION)
    }

    /// `None` where the broker does not report it, which includes Kafka 4.
    pub fn get_version(&self) -> Option<Version> {
        self.broker_config.lock().version
    }

    /// A failure keeps the last values.
    pub async fn refresh_broker_config(&self, broker_id: i32) {
        if self.broker_config.lock().refresh_at > Some(Instant::now()) {
            return;
        }
        let settings = match self.settings_of(ResourceSpecifier::Broker(broker_id)).await {
            Err(error) if error.kind == ErrorKind::Unreachable => return,
            settings => settings.unwrap_or_default(),
        };
        let mut config = self.broker_config.lock();
        config.refresh_at = Some(Instant::now() + BROKER_CONFIG_INTERVAL);
        if let Some(minutes) = settings.get("offsets.retention.minutes").and_then(|minutes| minutes.parse().ok()) {
            config.offset_retention = Some(Duration::from_secs(60).saturating_mul(minutes));
        }
        if !settings.is_empty() {
            let protocol_version = settings.get("inter.broker.protocol.version");
            config.version = protocol_version.and_then(|value| Version::from_protocol_version(value));
        }
    }
}

pub fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(CALL_DEADLINE)).operation_timeout(Some(CALL_DEADLINE / 2))
}
