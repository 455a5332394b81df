//! `dlq peek` and `dlq redrive`: they talk to the pool's broker themselves, with the user's own rights.

mod dead_letter_topics;
mod detour;
mod peek;
mod redrive;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use self::{dead_letter_topics::resolve_spec, detour::Detour};
use super::{
    Output,
    cluster::{self, Cluster},
};
use crate::{
    api::{DeadLetter, Source},
    broker::{self, DeadLetterQueue, Secrets, Tenant},
    settings::DeadLettering,
};

#[derive(Subcommand)]
pub enum Command {
    /// Show dead letters, and leave them where they are.
    Peek(peek::Peek),
    /// Send dead letters back to the pool's own queue.
    Redrive(redrive::Redrive),
}

#[tokio::main]
pub async fn run(command: Command, cluster: &Cluster, output: Output) -> Result<ExitCode> {
    match command {
        Command::Peek(peek) => output.print(&peek.run(cluster, output).await.map_err(with_hint)?)?,
        Command::Redrive(redrive) => output.print(&redrive.run(cluster).await.map_err(with_hint)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Whose dead letters, and how to get at them.
#[derive(Args)]
struct Target {
    /// The WorkerPool.
    pool: String,
    /// The dead-letter queue to read. Defaults to those that the pool uses.
    #[arg(long, value_name = "QUEUE")]
    from: Option<String>,
    #[command(flatten)]
    detour: Detour,
}

impl Target {
    async fn open(&self, cluster: &Cluster) -> Result<Vec<Box<dyn DeadLetterQueue>>> {
        let client = cluster.client().await?;
        let mut spec = resolve_spec(&client, &cluster::pool(&client, &self.pool).await?).await;
        let secrets = Secrets::new(client.clone(), client.default_namespace());
        self.detour.apply(&mut spec.source, &secrets).await?;
        if let Source::Sqs(sqs) = &mut spec.source {
            // Without a Secret, the role trusts the operator and not this user.
            sqs.role_arn = sqs.role_arn.take().filter(|_| sqs.credentials_secret_ref.is_some());
        }
        // Dead letters outlast `enabled: false`.
        let name = self.from.clone().or(spec.dead_letter.name.clone());
        let wish = DeadLettering::of(&DeadLetter { enabled: None, name, ..spec.dead_letter.clone() });
        let broker = broker::open(&spec, Tenant { secrets: &secrets, may_use_identity: true }).await?;
        let queues = broker.dead_letter_queues(&wish.unwrap_or_default()).await?;
        ensure!(
            !queues.is_empty(),
            "found no dead-letter queue for {}; see its DeadLetterReady condition, or check --from",
            self.pool
        );
        Ok(queues)
    }
}

/// Adds the usual cure to an error in reaching the broker.
fn with_hint(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<broker::Error>() {
        Some(cause) if cause.kind == broker::ErrorKind::Unreachable => anyhow::anyhow!(
            "{error:#}\nFor a broker inside the cluster, run kubectl port-forward and pass --address; see --help."
        ),
        _ => error,
    }
}

/// Text from a message, with whatever could steer a terminal written as an escape.
pub(super) fn printable(text: &str) -> String {
    let escaped = |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        let shown = super::printable("{\"é\":\u{1b}[2J\r\n\u{9b}\u{202e}日本}");
        assert_eq!(shown, r#"{"é":\u{1b}[2J\r\n\u{9b}\u{202e}日本}"#);
    }
}
