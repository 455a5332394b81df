//! When to try a failed job again, and when to give up on it.

use std::fmt;
use std::time::Duration;

use clap::Args;

pub enum Failure {
    Transient(String),
    /// Another attempt cannot help.
    Permanent(String),
}

impl Failure {
    pub fn of(error: anyhow::Error, is_permanent: bool) -> Self {
        let reason = format!("{error:#}");
        if is_permanent { Self::Permanent(reason) } else { Self::Transient(reason) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Transient(reason) | Self::Permanent(reason)) = self;
        f.write_str(reason)
    }
}

/// The default waits are short, because the broker's timeout allows only for those that the operator injects.
#[derive(Args)]
pub struct Retries {
    /// Attempts after which a message is a dead letter. Without it, only the broker ever gives up.
    #[arg(long, env = "WORKERPOOL_MAX_ATTEMPTS")]
    pub max_attempts: Option<u32>,
    /// The wait after the first failure. It doubles with each further one.
    #[arg(long, env = "WORKERPOOL_BACKOFF_INITIAL_SECONDS", default_value_t = 0.1)]
    backoff_initial_seconds: f64,
    #[arg(long, env = "WORKERPOOL_BACKOFF_MAX_SECONDS", default_value_t = 1.0)]
    backoff_max_seconds: f64,
    /// A message older than this is a dead letter at its next failure.
    #[arg(long, env = "WORKERPOOL_GIVE_UP_AFTER_SECONDS")]
    give_up_after_seconds: Option<f64>,
}

impl Retries {
    /// Whether to give up although attempts are left.
    pub fn is_hopeless(&self, failure: &Failure, age_seconds: f64) -> bool {
        let too_old = self.give_up_after_seconds.is_some_and(|limit| age_seconds > limit);
        // A limit is the sign that there is a dead-letter queue. Without one, the message would be lost.
        self.max_attempts.is_some() && (too_old || matches!(failure, Failure::Permanent(_)))
    }

    /// Between half of the full wait and all of it, so that jobs that failed together do not return together.
    pub fn wait_after(&self, attempt: u32) -> Duration {
        // A queue's own limit may allow more attempts than the timeouts were worked out for.
        let attempt = attempt.min(self.max_attempts.map_or(u32::MAX, |limit| limit.saturating_sub(1)));
        let full = self.backoff_initial_seconds * 2f64.powf(f64::from(attempt.clamp(1, 64) - 1));
        let jittered = full.min(self.backoff_max_seconds) * rand::random_range(0.5..=1.0);
        Duration::try_from_secs_f64(jittered).unwrap_or_default()
    }
}
