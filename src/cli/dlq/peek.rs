use std::fmt;

use anyhow::Result;
use clap::{Args, value_parser};
use comfy_table::{Table, presets};
use serde::Serialize;

use super::{Cluster, Output, Target, printable};
use crate::{api::Span, broker::DeadLetter};

#[derive(Args)]
pub struct Peek {
    /// The most messages to show of each dead-letter queue.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// How much of each body to show. Defaults to 80, and to 4096 in JSON.
    #[arg(long, value_name = "BYTES")]
    body_bytes: Option<usize>,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
pub struct Sample {
    queues: Vec<Queue>,
}

#[derive(Serialize)]
struct Queue {
    name: String,
    depth: u64,
    messages: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: Option<String>,
    age_seconds: Option<u64>,
    attempts: Option<u64>,
    reason: Option<String>,
    body: String,
    truncated: bool,
}

impl Row {
    fn new(DeadLetter { id, sent_at, attempts, reason, body }: DeadLetter, shown: usize) -> Self {
        Self {
            id,
            age_seconds: sent_at.and_then(|at| at.elapsed().ok()).map(|age| age.as_secs()),
            attempts,
            reason,
            body: String::from_utf8_lossy(&body[..body.len().min(shown)]).into(),
            truncated: body.len() > shown,
        }
    }

    fn cells(&self) -> [String; 5] {
        let cells = [
            self.id.clone(),
            self.age_seconds.map(|age| Span::from_secs(age).to_string()),
            self.attempts.map(|attempts| attempts.to_string()),
            self.reason.clone(),
            Some(format!("{}{}", self.body, if self.truncated { "…" } else { "" })),
        ];
        cells.map(|cell| printable(cell.as_deref().unwrap_or("-")))
    }
}

impl Peek {
    pub async fn run(self, cluster: &Cluster, output: Output) -> Result<Sample> {
        let shown = self.body_bytes.unwrap_or(if output == Output::Json { 4096 } else { 80 });
        let mut queues = Vec::new();
        for mut queue in self.target.open(cluster).await? {
            let depth = queue.depth().await?;
            // One byte more shows whether a body was cut.
            let letters = queue.peek(self.limit.into(), shown.saturating_add(1)).await?;
            let messages = letters.into_iter().map(|letter| Row::new(letter, shown)).collect();
            queues.push(Queue { name: queue.name().into(), depth, messages });
        }
        Ok(Sample { queues })
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Queue { name, depth, messages } in &self.queues {
            writeln!(f, "{}: {} of {depth} dead letters", printable(name), messages.len())?;
            if !messages.is_empty() {
                let mut table = Table::new();
                table.load_style(presets::NOTHING).set_header(["ID", "AGE", "ATTEMPTS", "REASON", "BODY"]);
                writeln!(f, "{}", table.add_rows(messages.iter().map(Row::cells)).trim_fmt())?;
            }
        }
        Ok(())
    }
}
