//! The operator with many pools: how fast it reacts, and what it costs. Pods stay Pending, so no time includes their start.

pub mod crowd;
mod footprint;
pub mod neighbours;
mod reaction;
pub mod side_by_side;
mod site;
pub mod sources;
mod tooling;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use workerpool_e2e::scenario::Operator;

use self::{footprint::Footprint, reaction::Reaction, site::Site, sources::Source};
use crate::comparison::header;

const FEW: usize = 48;
const MANY: usize = 1000;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(30);

/// The figures of one autoscaler on one site.
struct Run {
    all_ready: Duration,
    footprint: Footprint,
    /// Of all pools, each second.
    polls: Option<f64>,
    reaction: Reaction,
}

/// Starts the operator, gives it the site's pools, and measures it.
async fn ours<S: Source>(site: &Site<S>, window: Duration) -> Result<(Run, Operator)> {
    let operator = site.start_operator().await?;
    let all_ready = site.create_until_ready(|index| site.pool(index)).await?;
    let own = [&operator.process];
    let (footprint, polls) = scraped(&operator, site.steady_footprint(&own, window)).await?;
    let reaction = site.react(&site.sleepers(100)).await?;
    Ok((Run { all_ready, footprint, polls, reaction }, operator))
}

/// Reads the operator's metrics during `measurement`, as Prometheus would. Also returns its polls a second at the end.
async fn scraped<T>(operator: &Operator, measurement: impl Future<Output = Result<T>>) -> Result<(T, Option<f64>)> {
    let mut totals = Vec::new();
    let scrape = async {
        loop {
            let metrics = operator.get("/metrics").await?;
            let polls =
                metrics.lines().find_map(|line| line.strip_prefix("workerpool_source_read_duration_seconds_count "));
            totals.push((Instant::now(), polls.context("no count of polls")?.parse::<f64>()?));
            tokio::time::sleep(SCRAPE_INTERVAL).await;
        }
    };
    let outcome = tokio::select! { outcome = measurement => outcome, failure = scrape => failure }?;
    Ok((
        outcome,
        totals.last_chunk().map(|[(from, before), (to, after)]| (after - before) / (*to - *from).as_secs_f64()),
    ))
}

fn run_header(first: &str) {
    header(&[&[first, "All Ready, s"], &Reaction::COLUMNS[..], &Footprint::COLUMNS, &["Polls/s"]].concat());
}

impl Run {
    fn print(&self, name: &str) {
        let polls = self.polls.map(|polls| format!("{polls:.0}")).unwrap_or_default();
        println!("| {name} | {:.1} | {} | {} | {polls} |", self.all_ready.as_secs_f64(), self.reaction, self.footprint);
    }
}
