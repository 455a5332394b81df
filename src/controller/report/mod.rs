//! What the operator tells the world: status, conditions, events, metrics and probes.

mod conditions;
mod events;
mod gist;
mod health;
mod metrics;
mod overload;
mod server;
mod status;
mod writer;

pub use events::{Event, event, farewell};
pub use health::{Health, Reads};
pub use overload::is_overloaded;
pub use server::serve;
pub use status::ready;
pub use writer::{write_invalid, write_status};
