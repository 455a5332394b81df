//! What the operator holds, sampled all through the run.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use workerpool_e2e::usage::Usage;
use workerpool_e2e::wait::seconds;

use super::Soak;
use crate::comparison::header;

const FIGURES: [&str; 5] = ["Anonymous memory (MiB)", "Connections", "Tasks", "Metric series", "Pools"];
const SAMPLE_EVERY: Duration = seconds(5);
const TOLERANCE: f64 = 0.1;

/// When each sample was taken, and its [`FIGURES`].
pub struct Levels(Vec<(Duration, [f64; FIGURES.len()])>);

/// Before the two moments that are compared, no broker or control plane fault strikes: an outage takes connections and
/// series away, and could hide a leak. Traffic goes on, and pools still come and go.
pub fn lulls(soak: &Soak) -> [Range<Duration>; 2] {
    [soak.length / 3, soak.length].map(|end| end - (soak.length / 6).min(seconds(150))..end)
}

pub async fn record(soak: &Soak) -> Result<Levels> {
    let id = soak.operator.process.id().context("the operator has ended")?.as_raw().cast_unsigned();
    let mut samples = Vec::new();
    while !soak.is_over() {
        let usage = Usage::of(id)?;
        let metrics = soak.operator.get("/metrics").await?;
        soak.check_for_passwords("the metrics", &metrics);
        let series = || metrics.lines().filter(|line| !line.starts_with('#'));
        let tasks = series().find_map(|line| line.strip_prefix("workerpool_tasks ")).context("no workerpool_tasks")?;
        let pools = series().filter(|line| line.starts_with("workerpool_active{")).count();
        let mebibytes = usage.anonymous_bytes as f64 / f64::from(1 << 20);
        let figures = [mebibytes, usage.sockets as f64, tasks.parse()?, series().count() as f64, pools as f64];
        if samples.len().is_multiple_of(6) {
            let (proxied, cpu) = (soak.tenants.iter().map(|tenant| tenant.proxy.open_connections()), usage.cpu);
            let proxied: usize = proxied.sum();
            soak.tally.log(&format!("{FIGURES:?}: {figures:.1?}; {proxied} to tenants' brokers; {cpu:.0?} of CPU"));
        }
        samples.push((soak.start.elapsed(), figures));
        soak.rest(SAMPLE_EVERY).await;
    }
    Ok(Levels(samples))
}

impl Levels {
    /// Returns whether every figure ended near its earlier level. Memory may also end below it.
    pub fn report(&self, soak: &Soak) -> Result<bool> {
        let [early, late] = lulls(soak);
        let minute = |lull: &Range<Duration>| format!("Minute {:.0}", lull.end.as_secs_f64() / 60.0);
        header(&["Figure", &minute(&early), &minute(&late), "Change", "Peak"]);
        let mut is_level = true;
        for (figure, name) in FIGURES.iter().enumerate() {
            let (before, after) = (self.median(figure, &early)?, self.median(figure, &late)?);
            let peak = self.0.iter().map(|(_, figures)| figures[figure]).fold(0.0, f64::max);
            let (change, digits) = (after / before - 1.0, usize::from(figure == 0));
            println!("| {name} | {before:.digits$} | {after:.digits$} | {:+.1}% | {peak:.digits$} |", change * 100.0);
            is_level &= if figure == 0 { change } else { change.abs() } <= TOLERANCE;
        }
        println!();
        Ok(is_level)
    }

    /// Of a lull's last third. The connections that a burst of calls to the API server opened idle for 90 s.
    fn median(&self, figure: usize, lull: &Range<Duration>) -> Result<f64> {
        let window = lull.end - (lull.end - lull.start) / 3..lull.end;
        let samples = self.0.iter().filter(|(at, _)| window.contains(at));
        let mut values: Vec<f64> = samples.map(|(_, figures)| figures[figure]).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().context("the operator gave no sample in time")
    }
}
