//! What every broker needs: addresses, Secrets, TLS, HTTP, deadlines, and sharing between pools.

pub mod address;
mod batched;
mod budget;
pub mod http;
mod secrets;
mod shared;
mod tls;

use std::time::Duration;

pub use batched::Batched;
pub use budget::{Share, Turn, at_rate};
pub use secrets::Secrets;
pub use shared::{Reconnecting, Shared};
pub use tls::TlsMaterial;

use super::{ErrorKind, Result};

/// The deadline of one call to a broker.
pub const CALL_DEADLINE: Duration = Duration::from_secs(4);

pub async fn within<T>(deadline: Duration, server: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, call).await.unwrap_or_else(|_| {
        Err(ErrorKind::Unreachable.because(format!(
            "{server} did not answer within {} s; check the address, and that it is up",
            deadline.as_secs()
        )))
    })
}
