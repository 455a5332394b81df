//! The body of a message.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const SCHEMA_VERSION: u32 = 1;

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
    /// All other fields: the entity's whole state.
    #[serde(flatten)]
    pub payload: Map<String, Value>,
}

impl Job {
    pub fn age_seconds(&self) -> f64 {
        (get_unix_seconds() - self.enqueued_at).max(0.0)
    }
}

pub fn get_unix_seconds() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
