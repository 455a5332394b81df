//! A reference worker: it follows the settings that the operator injects, acknowledges a message only after its
//! job is committed, and finishes its running jobs on SIGTERM.

pub mod broker;
pub mod consumer;
pub mod handler;
pub mod job;
pub mod metrics;
pub mod retry;
pub mod settings;
