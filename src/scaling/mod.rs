//! The scaling policy: history in, a decision and its reason out. No clock, no I/O, no Kubernetes types.
//!
//! [`Scaler::step`] passes each reading through three stages: `flow` works out what waits, since when,
//! and how long a job takes; `demand` turns that into pods; `scaler` applies floors, holds and limits.

mod backlog;
mod demand;
mod flow;
mod hold;
mod human;
mod inputs;
mod job_time;
mod lanes;
mod lull;
mod outlook;
mod outputs;
pub mod queueing;
mod quiet_queues;
mod rate;
mod reason;
mod scaler;
mod supply;
#[cfg(test)]
mod tests;

pub use human::{HumanCount, HumanDuration};
pub use inputs::{Fleet, Lanes, MeasuredAge, Policy, Reading, Seconds, rise};
pub use outputs::{Age, Decision, Learned, Outlook, Pace};
pub use quiet_queues::QuietQueues;
pub use rate::Rate;
pub use reason::Reason;
pub use scaler::Scaler;
