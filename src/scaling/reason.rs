//! Why the policy chose a number of pods, in a sentence that a person can check.

use std::fmt;

use super::{HumanCount, HumanDuration, Seconds};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reason {
    pub(super) cause: Cause,
    /// The pods that the cause asks for.
    pub(super) needed: u32,
    /// Jobs that one pod runs at once.
    pub(super) concurrency: u32,
    /// What made the answer differ from `needed`, and the answer.
    pub(super) limit: Option<(Limit, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Idle,
    Deadline { messages: u64, job_time: Seconds, within: Seconds, startup: Seconds, ready: u32, starting: u32 },
    Late { waiting: u64, waited: Seconds },
    Load { rate: f64, job_time: Seconds, share: f64 },
    CatchUp { rate: f64, job_time: Seconds, spare: f64 },
    Draining { waiting: u64 },
    Depth { messages: u64, per_pod: u32 },
    Running { jobs: u64 },
    KeepOne(&'static str),
    Lingering { idle_after: Seconds },
    Minimum,
    QueueNotSeen,
    Unreadable,
    Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    Ceiling,
    Terminating(u32),
    Lanes,
    Delay(Seconds),
    Restart(Seconds),
}

impl Reason {
    /// The reason in one CamelCase word, for conditions, events and metrics.
    pub fn kind(&self) -> &'static str {
        match (self.cause, self.limit.map(|(limit, _)| limit)) {
            (Cause::Unreadable, _) => "SourceUnreadable",
            (Cause::Fallback, _) => "Fallback",
            (_, Some(Limit::Ceiling)) => "AtCeiling",
            (_, Some(Limit::Terminating(_))) => "WaitingForRoom",
            (_, Some(Limit::Lanes)) => "FittedToLanes",
            (_, Some(Limit::Delay(_) | Limit::Restart(_))) => "ScaleDownDelayed",
            (Cause::Idle, _) => "Idle",
            (Cause::Deadline { .. }, _) => "Deadline",
            (Cause::Late { .. }, _) => "DeadlineMissed",
            (Cause::Load { .. }, _) => "SteadyLoad",
            (Cause::CatchUp { .. }, _) => "CatchingUp",
            (Cause::Draining { .. }, _) => "Draining",
            (Cause::Depth { .. }, _) => "QueueDepth",
            (Cause::Running { .. }, _) => "JobsRunning",
            (Cause::KeepOne(_), _) => "KeepingOne",
            (Cause::Lingering { .. }, _) => "RecentlyActive",
            (Cause::Minimum, _) => "MinReplicas",
            (Cause::QueueNotSeen, _) => "QueueNotSeen",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        let counts_slots = matches!(
            self.cause,
            Cause::Deadline { .. }
                | Cause::Late { .. }
                | Cause::Load { .. }
                | Cause::CatchUp { .. }
                | Cause::Running { .. }
        );
        if counts_slots && self.concurrency > 1 {
            write!(f, ", {} jobs a pod", self.concurrency)?;
        }
        let needed = HumanCount(self.needed.into());
        match self.cause {
            Cause::Unreadable | Cause::QueueNotSeen | Cause::Draining { .. } => write!(f, ": keeping {needed}")?,
            _ => write!(f, ": {needed} needed")?,
        }
        let Some((limit, pods)) = self.limit else {
            return Ok(());
        };
        let pods = HumanCount(pods.into());
        match limit {
            Limit::Ceiling => write!(f, ", capped at {pods}"),
            Limit::Terminating(going) => write!(f, ", room for {pods} while {going} terminate"),
            Limit::Lanes => write!(f, ", {pods} to suit the partitions or groups"),
            Limit::Delay(delay) => {
                write!(f, ", keeping {pods} until demand has been lower for {}", HumanDuration(delay))
            }
            Limit::Restart(delay) => {
                write!(f, ", keeping {pods} until the pool has been watched for {}", HumanDuration(delay))
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Idle => write!(f, "no messages"),
            Self::Deadline { messages, job_time, within, startup, ready, starting } => {
                write!(
                    f,
                    "{} waiting at {} each, due to start within {}, ",
                    HumanCount(messages),
                    HumanDuration(job_time),
                    HumanDuration(within)
                )?;
                if ready > 0 || starting > 0 {
                    write!(f, "{ready} ready and {starting} starting, ")?;
                }
                write!(f, "pods take {} to start", HumanDuration(startup))
            }
            Self::Late { waiting, waited } => write!(
                f,
                "{} waiting, the oldest for {}, which is past maxWait, so every job gets a worker",
                HumanCount(waiting),
                HumanDuration(waited)
            ),
            Self::Load { rate, job_time, share } => {
                let decimals = if rate < 1.0 { 3 } else { 1 };
                write!(f, "{rate:.decimals$} arriving a second at {} each", HumanDuration(job_time))?;
                if share < 1.0 { write!(f, ", holding {:.0}% of that", 100.0 * share) } else { Ok(()) }
            }
            Self::CatchUp { rate, job_time, spare } => {
                let load = Self::Load { rate, job_time, share: 1.0 };
                write!(f, "{load}, and {:.0}% more to work off the backlog", 100.0 * spare)
            }
            Self::Draining { waiting } => write!(f, "{} waiting, so the pods have work", HumanCount(waiting)),
            Self::Depth { messages, per_pod } => {
                write!(f, "{} waiting or in flight at {per_pod} a pod", HumanCount(messages))
            }
            Self::Running { jobs } => write!(f, "{} running", HumanCount(jobs)),
            Self::KeepOne(why) => f.write_str(why),
            Self::Lingering { idle_after } => {
                write!(f, "no messages, but not yet for {}", HumanDuration(idle_after))
            }
            Self::Minimum => write!(f, "minReplicas is above the demand"),
            Self::QueueNotSeen => write!(f, "a queue in spec.source has never been seen, so its name may be wrong"),
            Self::Unreadable => write!(f, "the source cannot be read"),
            Self::Fallback => write!(f, "the source cannot be read, so fallbackReplicas applies"),
        }
    }
}
