//! What the producer sends and what the worker reports.

pub use example_worker::job::{SCHEMA_VERSION, get_unix_seconds as now};
use serde::{Deserialize, Serialize};

/// The body of a message, as JSON: the example worker's job, with `seconds`, `poison` and `harm` as its payload.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// The same in every copy of this message, and in no other.
    pub id: String,
    pub schema_version: u32,
    /// What the job is about, such as an order.
    pub entity: String,
    /// It starts at 1, and rises with each change of the entity.
    pub entity_version: i64,
    /// When it was sent, in Unix seconds.
    pub enqueued_at: f64,
    pub trace_id: String,
    /// How long the work takes.
    pub seconds: f64,
    /// A poison job fails on every attempt.
    #[serde(default)]
    pub poison: bool,
    #[serde(default)]
    pub harm: Harm,
}

/// What a poison job does.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Harm {
    /// In a way that looks worth another attempt.
    #[default]
    Fails,
    FailsForGood,
    /// It ends the worker's process.
    Crashes,
}

impl Job {
    pub fn new(seconds: f64) -> Self {
        let id = format!("{:016x}", rand::random::<u64>());
        Self {
            entity: id.clone(),
            id,
            schema_version: SCHEMA_VERSION,
            entity_version: 1,
            trace_id: format!("{:032x}", rand::random::<u128>()),
            seconds,
            enqueued_at: now(),
            poison: false,
            harm: Harm::default(),
        }
    }

    pub fn poison() -> Self {
        Self { poison: true, ..Self::new(0.1) }
    }

    pub fn burst(count: usize, seconds: f64) -> Vec<Self> {
        (0..count).map(|_| Self::new(seconds)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Delivered,
    Started,
    Done,
    Failed,
}

/// One line of the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub step: Step,
    /// In Unix seconds.
    pub at: f64,
    pub pod: String,
    pub job: Job,
}
