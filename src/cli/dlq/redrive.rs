use std::{fmt, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use futures::{Stream, StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep, sleep_until},
};

use super::{Cluster, Output, Target, printable};
use crate::{broker::DeadLetterQueue, cli::number_in};

/// The most messages that a kill can leave in both queues.
const BATCH: u64 = 500;
/// How long the batch in flight may take after an interrupt. It is within a pod's default grace period.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Redrive {
    /// The most messages to send back. Defaults to all that are there at the start.
    #[arg(long)]
    limit: Option<u64>,
    /// The most messages to send back each second, such as 100 or 0.5.
    #[arg(long, value_parser = |text: &str| number_in(text, 0.001..=1e9))]
    rate: Option<f64>,
    /// Say how many would be sent back, and touch none.
    #[arg(long)]
    dry_run: bool,
    #[arg(from_global)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    dry_run: bool,
    /// An error or a signal ended the run.
    stopped: bool,
    queues: Vec<Queue>,
}

#[derive(Serialize)]
struct Queue {
    name: String,
    /// At the start.
    depth: u64,
    planned: u64,
    redriven: u64,
}

impl Redrive {
    /// If it stops early, it prints the outcome so far itself, and returns the cause.
    pub async fn run(self, cluster: &Cluster) -> Result<Outcome> {
        let mut counted = Vec::new();
        for queue in self.target.open(cluster).await? {
            // Counted first, so that a message that fails again is not sent round and round.
            counted.push((queue.depth().await?, queue));
        }
        let mut interrupts = listen_for_interrupts()?;
        let (mut allowed, mut queues, mut result) = (self.limit.unwrap_or(u64::MAX), Vec::new(), Ok(()));
        for (depth, mut queue) in counted {
            let (planned, mut redriven) = (depth.min(allowed), 0);
            if let Some(warning) = queue.redrive_warning().filter(|_| planned > 0 && result.is_ok()) {
                eprintln!("warning: {}: {warning}", printable(queue.name()));
            }
            if !self.dry_run && result.is_ok() {
                result = send_back(&mut *queue, planned, self.rate, &mut redriven, &mut interrupts).await;
            }
            allowed -= if self.dry_run { planned } else { redriven };
            queues.push(Queue { name: queue.name().into(), depth, planned, redriven });
        }
        let outcome = Outcome { dry_run: self.dry_run, stopped: result.is_err(), queues };
        if outcome.stopped {
            // The cause matters more than a closed stdout.
            let _ = self.output.print(&outcome);
        }
        result.map(|()| outcome)
    }
}

/// An item for each SIGINT or SIGTERM, which then no longer ends the process.
fn listen_for_interrupts() -> Result<impl Stream<Item = ()> + Unpin> {
    let listen = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)));
    Ok(stream::select(listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?))
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Queue { name, depth, planned, redriven } in &self.queues {
            let (verb, count) = if self.dry_run { ("would send", planned) } else { ("sent", redriven) };
            writeln!(f, "{}: {verb} back {count} of {depth} dead letters", printable(name))?;
            if count < planned && !self.stopped {
                writeln!(
                    f,
                    "  The rest came from another queue, or another reader holds them. On SQS, a run that was"
                )?;
                writeln!(f, "  interrupted hides some for 30 s.")?;
            }
        }
        Ok(())
    }
}

/// Adds each confirmed batch to `sent`, which is therefore also valid after an error.
async fn send_back(
    queue: &mut dyn DeadLetterQueue,
    planned: u64,
    rate: Option<f64>,
    sent: &mut u64,
    interrupts: &mut (impl Stream<Item = ()> + Unpin),
) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")?;
    let progress = ProgressBar::new(planned).with_style(style).with_finish(ProgressFinish::AndClear);
    // A tenth of a second's worth at a time keeps the flow even.
    let batch = rate.map_or(BATCH, |rate| ((rate / 10.0) as u64).clamp(1, BATCH));
    let (mut next, mut is_interrupted) = (Instant::now(), false);
    while *sent < planned {
        if !is_interrupted {
            is_interrupted =
                tokio::select! { biased; Some(()) = interrupts.next() => true, () = sleep_until(next) => false };
        }
        if is_interrupted {
            bail!("interrupted after {sent} of {planned}; run the command again for the rest");
        }
        let abort = async {
            interrupts.next().await?;
            is_interrupted = true;
            progress.suspend(|| eprintln!("finishing the batch in flight; interrupt again to stop at once"));
            tokio::select! { Some(()) = interrupts.next() => {}, () = sleep(INTERRUPT_TIMEOUT) => {} }
            Some(anyhow!("interrupted before the batch in flight was confirmed"))
        };
        let started = Instant::now();
        let moved = tokio::select! {
            moved = queue.redrive(batch.min(planned - *sent) as usize) => moved.map_err(Into::into),
            Some(error) = abort => Err(error),
        };
        let moved = moved.with_context(|| format!("stopped after {sent} or more of {planned}, and lost none"))? as u64;
        if moved == 0 && !is_interrupted {
            break;
        }
        *sent = planned.min(*sent + moved);
        progress.inc(moved);
        next = started + rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(moved as f64 / rate));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;

    use super::*;
    use crate::broker::{self, DeadLetter};

    /// Each message fails again at once, so it never empties.
    struct Bottomless(Vec<usize>);

    #[async_trait]
    impl DeadLetterQueue for Bottomless {
        fn name(&self) -> &str {
            "bottomless"
        }
        async fn depth(&self) -> broker::Result<u64> {
            Ok(u64::MAX)
        }
        async fn peek(&mut self, _: usize, _: usize) -> broker::Result<Vec<DeadLetter>> {
            Ok(Vec::new())
        }
        async fn redrive(&mut self, limit: usize) -> broker::Result<usize> {
            self.0.push(limit);
            sleep(Duration::from_millis(20)).await;
            Ok(limit)
        }
    }

    #[tokio::test]
    async fn it_stops_at_the_depth_that_it_started_with() {
        let mut queue = Bottomless(Vec::new());
        let mut sent = 0;
        send_back(&mut queue, 1001, None, &mut sent, &mut stream::pending()).await.unwrap();
        assert_eq!(sent, 1001);
        assert_eq!(queue.0, [500, 500, 1]);
    }

    #[tokio::test]
    async fn an_interrupt_lets_the_batch_in_flight_finish() {
        let (mut queue, mut sent) = (Bottomless(Vec::new()), 0);
        let mut interrupts = stream::once(sleep(Duration::from_millis(50))).boxed();
        let error = send_back(&mut queue, u64::MAX, None, &mut sent, &mut interrupts).await.unwrap_err();
        assert_eq!(sent, BATCH * queue.0.len() as u64);
        assert!(error.to_string().starts_with(&format!("interrupted after {sent} of")), "{error}");
    }

    #[tokio::test]
    async fn a_rate_spreads_the_messages_out() {
        let (mut queue, start) = (Bottomless(Vec::new()), Instant::now());
        send_back(&mut queue, 25, Some(100.0), &mut 0, &mut stream::pending()).await.unwrap();
        assert_eq!(queue.0, [10, 10, 5]);
        assert!(start.elapsed() >= Duration::from_millis(200));
    }
}
