//! What the rest of a large cluster costs the operator.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use workerpool_e2e::Bed;
use workerpool_e2e::cluster::Variation;
use workerpool_e2e::scenario::manifests::{self, With};
use workerpool_e2e::servers::Redis;
use workerpool_e2e::usage::Usage;
use workerpool_e2e::wait::seconds;

use super::FEW;
use super::footprint::Footprint;
use super::site::Site;
use crate::comparison::header;

const STRANGERS: usize = 10_000;
const WINDOW: Duration = seconds(45);

/// The strangers share the pools' namespace, which is the worst case.
pub async fn measure(bed: &'static Bed) -> Result<()> {
    // Making the pods directly is several times quicker than through their Deployments.
    let controller_manager_flags = vec!["--controllers=-deployment-controller,-garbage-collector-controller".into()];
    let variation = Variation { controller_manager_flags, ..Variation::default() };
    let site = Site::<Redis>::prepare_on(bed, "neighbours", FEW, variation).await?;
    let operator = site.start_operator().await?;
    site.create_until_ready(|index| site.pool(index)).await?;
    println!("## Pods and Deployments of others\n");
    header(&[&["Cluster"], &Footprint::COLUMNS[..]].concat());
    println!("| {FEW} pools | {} |", site.steady_footprint(&[&operator.process], WINDOW).await?);

    let before = Usage::of_all([&operator.process])?;
    let strangers = (0..STRANGERS).flat_map(|number| {
        let name = format!("stranger-{number}");
        let deployment = manifests::sleepers(0).apart_as(&name).with_env("SETTING", "value");
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-5d8f7c9b6"), "uid": name, "controller": true});
        let metadata = json!({"name": format!("{name}-5d8f7c9b6-x7k2p"), "ownerReferences": [owner], "labels": {"pod-template-hash": "5d8f7c9b6"}});
        let pod = deployment["spec"]["template"].clone().with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        [deployment, pod]
    });
    site.create(strangers).await?;
    let watching = Usage::of_all([&operator.process])?.cpu - before.cpu;
    println!("| With {STRANGERS} of each | {} |", site.footprint(&[&operator.process], WINDOW).await?);
    operator.stop().await?;
    let operator = site.start_operator().await?;
    println!("| The same after a restart | {} |", site.steady_footprint(&[&operator.process], WINDOW).await?);
    println!("\nWatching them arrive took {watching:.1?} of CPU.");
    Ok(())
}
