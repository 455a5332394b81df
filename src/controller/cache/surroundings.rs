//! A workload and everything that refers to it, and how that looks to one pool.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::jiff::Timestamp;

use super::{objects::Workload, pod::PodState};
use crate::{
    api::Mode,
    capacity::{Census, Rollout},
    controller::kubernetes::hash,
    scaling::{Fleet, Seconds},
};

#[derive(Default)]
pub struct Surroundings {
    pub workload: Option<Workload>,
    /// Boxed, since a tree takes room for eleven entries even if it has one.
    pub pods: BTreeMap<Box<str>, Box<PodState>>,
    /// By name, each with the words that describe it.
    pub autoscalers: BTreeMap<String, String>,
    pub pools: BTreeMap<String, Claim>,
    pub startups: Vec<Seconds>,
    /// A revision, and the name of its ReplicaSet.
    pub new_replica_set: Option<(String, String)>,
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub created: Timestamp,
    pub mode: Mode,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// `None` if the workload does not exist.
    pub fleet: Option<Fleet>,
    pub census: Census,
    /// How many pods do not get to work, and why one of them does not.
    pub stuck_pods: Option<(u32, &'static str)>,
    /// Changes when the pod template does, or the workload is made anew.
    pub template: u64,
    pub is_ahead_of_its_controller: bool,
    pub marked: bool,
    pub held_by: Option<String>,
    /// In a rollout one of these two is set.
    pub new_replica_set: Option<String>,
    pub unidentified_revision: Option<String>,
    /// Its old pods are of more than one template, as when a rollout begins before the last has ended.
    pub has_several_old_sets: bool,
    /// A rollout is free to go on, and has not made one pod.
    pub is_at_a_standstill: bool,
    pub autoscaler: Option<String>,
    /// Of two pools on one workload, the older one scales it.
    pub older_pool: Option<String>,
    pub newer_pool: Option<String>,
}

pub struct PodBrief {
    pub name: String,
    pub ip: Option<IpAddr>,
    pub marked_busy: Option<bool>,
}

impl Surroundings {
    pub fn view(&self, pool: &str) -> View {
        let rank = self.pools.get(pool).map(|claim| (claim.created, pool));
        let rivals = || {
            self.pools
                .iter()
                .filter(|(_, claim)| claim.mode != Mode::Observe)
                .map(|(name, claim)| (claim.created, name.as_str()))
        };
        let workload = self.workload.as_ref();
        // A rollout that its user has paused makes no new pods.
        let revision = workload
            .filter(|workload| !workload.paused || workload.held_by.is_some())
            .and_then(|workload| workload.rolling_to.as_ref());
        let new_replica_set =
            self.new_replica_set.as_ref().filter(|(known, _)| Some(known) == revision).map(|(_, name)| name);
        let census = self.census(new_replica_set);
        let fleet = Fleet {
            replicas: census.replicas,
            ready: census.ready.min(census.replicas),
            terminating: census.terminating + census.surplus(),
        };
        let mut troubles = self.staying().filter_map(PodState::trouble);
        let has_several_old_sets = new_replica_set.map(hash).is_some_and(|new| {
            let mut old_sets = self.staying().map(|pod| pod.replica_set).filter(|set| *set != new);
            old_sets.next().is_some_and(|first| old_sets.any(|set| set != first))
        });
        View {
            fleet: workload.map(|_| fleet),
            census,
            stuck_pods: troubles.next().map(|first| (count(troubles) + 1, first)),
            template: workload.map_or(0, |workload| workload.template),
            is_ahead_of_its_controller: workload.is_some_and(|workload| workload.is_ahead),
            marked: workload.is_some_and(|workload| workload.mark.is_some()),
            held_by: workload.and_then(|workload| workload.held_by.clone()),
            new_replica_set: new_replica_set.cloned(),
            unidentified_revision: revision.filter(|_| new_replica_set.is_none()).cloned(),
            has_several_old_sets,
            is_at_a_standstill: revision.is_some()
                && workload.is_some_and(|workload| !(workload.has_new_pods || workload.paused || workload.is_ahead)),
            autoscaler: self.autoscalers.values().next().cloned(),
            older_pool: rivals().filter(|rival| Some(*rival) < rank).min().map(|(_, name)| name.into()),
            newer_pool: rivals().find(|rival| Some(*rival) > rank).map(|(_, name)| name.into()),
        }
    }

    pub fn ready_pods(&self) -> Vec<PodBrief> {
        let ready = self.pods.iter().filter(|(_, pod)| pod.is_staying() && pod.ready);
        ready.map(|(name, pod)| PodBrief { name: name.to_string(), ip: pod.ip, marked_busy: pod.marked_busy }).collect()
    }

    fn staying(&self) -> impl Iterator<Item = &PodState> {
        self.pods.values().map(Box::as_ref).filter(|pod| pod.is_staying())
    }

    fn census(&self, new_replica_set: Option<&String>) -> Census {
        let workload = self.workload.as_ref();
        Census {
            replicas: workload.map_or(0, |workload| workload.replicas),
            staying: count(self.staying()),
            ready: count(self.staying().filter(|pod| pod.ready)),
            terminating: count(self.pods.values().filter(|pod| pod.is_finishing())),
            withdrawn: count(self.pods.values().filter(|pod| pod.is_finishing() && !pod.was_ready)),
            rollout: new_replica_set.map(hash).map(|new| Rollout {
                old: count(self.staying().filter(|pod| pod.replica_set != new)),
                new_ready: count(self.staying().filter(|pod| pod.replica_set == new && pod.ready)),
                held: workload.is_some_and(|workload| workload.paused),
                may_hold: true,
            }),
        }
    }
}

fn count(items: impl Iterator) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
