//! The operator and then KEDA, each on a fresh site with one Redis list a pool.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use workerpool::simulate::KedaSettings;
use workerpool_e2e::Bed;
use workerpool_e2e::scenario::manifests::With;
use workerpool_e2e::servers::Redis;
use workerpool_e2e::wait::{seconds, wait_until};

use super::site::{CEILING, MESSAGES_PER_POD, Site, name_of};
use super::{FEW, MANY, Run, ours, run_header};
use crate::keda::{self, Keda};

/// A whole number of KEDA's polls, and of the operator's resyncs.
const WINDOW: Duration = seconds(90);
/// Polling each second costs KEDA so much that only this many objects are tuned.
const TUNED: usize = 24;

pub async fn measure(bed: &'static Bed, keda: Option<&Path>) -> Result<()> {
    println!("## Beside KEDA\n");
    run_header("Autoscaler and pools");
    for (pools, window) in [(FEW, WINDOW / 2), (MANY, WINDOW)] {
        let site = Site::<Redis>::prepare(bed, &format!("ours-{pools}"), pools).await?;
        ours(&site, window).await?.0.print(&format!("workerpool-operator, {pools}"));
        drop(site);
        if let Some(folder) = keda {
            let site = Site::prepare(bed, &format!("keda-{pools}"), pools).await?;
            theirs(site, folder, window).await?.print(&format!("KEDA, {pools}"));
        }
    }
    Ok(())
}

pub async fn ten_thousand(bed: &'static Bed) -> Result<()> {
    let site = Site::<Redis>::prepare(bed, "ten-thousand", 10 * MANY).await?;
    run_header("Autoscaler and pools");
    ours(&site, WINDOW).await?.0.print("workerpool-operator, 10000");
    Ok(())
}

/// Its footprint is taken with its defaults, and its reaction with its best tuning.
async fn theirs(mut site: Site<Redis>, folder: &Path, window: Duration) -> Result<Run> {
    let Keda { operator, adapter, hpa_controller } = Keda::start(&site.s.cluster, folder).await?;
    site.hpa_controller = Some(hpa_controller);
    let scaled_object = |index| {
        let list = json!({
            "address": site.source.address.to_string(),
            "password": site.source.password,
            "listName": name_of(index),
            "listLength": MESSAGES_PER_POD.to_string(),
        });
        let trigger = json!({"type": "redis", "metadata": list});
        keda::scaled_object(&name_of(index), trigger, CEILING as u32, KedaSettings::DEFAULT)
    };
    let all_ready = site.create_until_ready(scaled_object).await?;
    let footprint = site.steady_footprint(&[&operator, &adapter], window).await?;

    let tuned = site.sleepers(TUNED);
    for &index in &tuned {
        site.s
            .apply(&scaled_object(index).with_spec(json!({"pollingInterval": 1})).with_spec(keda::any_step()))
            .await?;
    }
    for &index in &tuned {
        wait_until("the HPA to be tuned", async || {
            let hpa = site.s.get(keda::HPA, &format!("keda-hpa-{}", name_of(index))).await?;
            anyhow::ensure!(hpa["spec"]["behavior"].is_object());
            Ok(())
        })
        .await?;
    }
    Ok(Run { all_ready, footprint, polls: None, reaction: site.react(&tuned).await? })
}
