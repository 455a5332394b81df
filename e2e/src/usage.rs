//! What a program and its children take from the machine, as the kernel counts it.

use std::fs;
use std::iter::Sum;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::bed::Process;

/// The unit of times in /proc.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub rss_bytes: u64,
    /// The part of `rss_bytes` that no file backs. The kernel may drop the rest at any time.
    pub anonymous_bytes: u64,
    /// Since it started.
    pub cpu: Duration,
    pub sockets: usize,
}

impl Usage {
    /// Of the process group that `pid` leads.
    pub fn of(pid: u32) -> Result<Self> {
        let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let members: Vec<_> = ids.filter_map(|id| Self::of_member(id, pid)).collect();
        ensure!(!members.is_empty(), "process {pid} has ended");
        Ok(members.into_iter().sum())
    }

    pub fn of_all<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Result<Self> {
        let id = |process: &Process| process.id().context("the process has exited");
        processes.into_iter().map(|process| Self::of(id(process)?.as_raw().cast_unsigned())).sum()
    }

    pub fn mebibytes(&self) -> f64 {
        self.rss_bytes as f64 / f64::from(1 << 20)
    }

    fn of_member(id: u32, group: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // Numbered as in proc_pid_stat(5). The second field is a name, which may hold spaces.
        let field = |number: usize| stat.rsplit(") ").next()?.split(' ').nth(number - 3)?.parse::<u32>().ok();
        field(5).filter(|found| *found == group)?;
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let read_bytes = |key| Some(status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10);
        let files = fs::read_dir(format!("/proc/{id}/fd")).ok()?.filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        Some(Self {
            rss_bytes: read_bytes("VmRSS:")?,
            anonymous_bytes: read_bytes("RssAnon:")?,
            cpu: TICK * (field(14)? + field(15)?),
            sockets: files.filter(|target| target.to_string_lossy().starts_with("socket:")).count(),
        })
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            rss_bytes: sum.rss_bytes + one.rss_bytes,
            anonymous_bytes: sum.anonymous_bytes + one.anonymous_bytes,
            cpu: sum.cpu + one.cpu,
            sockets: sum.sockets + one.sockets,
        })
    }
}
