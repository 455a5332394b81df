//! Waiting for a state, and checking that a state lasts.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for a busy machine. It costs time only when a test fails.
pub const DEFAULT_TIMEOUT: Duration = seconds(120);
const RETRY: Duration = Duration::from_millis(250);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Repeats `check` until it passes, and reports its last complaint if it never does.
pub async fn wait_until<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let timeout = std::env::var("TESTBED_TIMEOUT_SECONDS").ok().and_then(|text| text.parse().ok());
    within(timeout.map_or(DEFAULT_TIMEOUT, seconds), what, check).await
}

/// Like [`wait_until`], with a limit of the caller's choice.
pub async fn within<T>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut complaint = anyhow!("no answer");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => complaint = error,
            Err(_) => break,
        }
        sleep(RETRY).await;
    }
    Err(complaint.context(format!("waited {limit:?} for {what}")))
}

/// Repeats `check` for `span`, and fails as soon as it does.
pub async fn assert_holds_for(span: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        let last = start.elapsed() >= span;
        check().await.with_context(|| format!("expected {what}, but after {:.1?}", start.elapsed()))?;
        if last {
            return Ok(());
        }
        sleep(RETRY).await;
    }
}

/// Returns what `read` gives, and fails if that changes within `span`.
pub async fn stays<T: PartialEq + Debug>(span: Duration, what: &str, read: impl AsyncFn() -> Result<T>) -> Result<T> {
    let first = read().await?;
    assert_holds_for(span, &format!("{what} to stay {first:?}"), async || {
        let now = read().await?;
        ensure!(now == first, "it is {now:?}");
        Ok(())
    })
    .await?;
    Ok(first)
}
