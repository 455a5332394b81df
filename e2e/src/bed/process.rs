//! Child processes: those that serve until they are dropped, and those that run to an end.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::wait::{DEFAULT_TIMEOUT, within};

/// A running program. Dropping it kills the program and its children.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, appending its output to `log`.
    pub fn spawn(command: &mut Command, log: impl Into<PathBuf>) -> Result<Self> {
        let log = log.into();
        let file = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        let child = command.spawn().with_context(|| format!("starting {:?}", command.as_std().get_program()))?;
        Ok(Self { child, log })
    }

    /// Waits until `check` passes. Fails with the end of the log, and at once if the program exits.
    pub async fn until_ready<T>(&mut self, what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        // Many servers may be starting at once.
        let problem = tokio::select! {
            ready = within(2 * DEFAULT_TIMEOUT, what, check) => match ready {
                Ok(value) => return Ok(value),
                Err(error) => format!("{error:#}"),
            },
            status = self.child.wait() => format!("waiting for {what}, but it ended with {}", status?),
        };
        bail!("{problem}\n{}", tail(&self.log, 20))
    }

    /// `None` once the program is known to have exited.
    pub fn id(&self) -> Option<Pid> {
        Some(Pid::from_raw(self.child.id()?.try_into().ok()?))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.id().context("the process has exited")?, signal)?)
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait().await?)
    }

    /// Sends SIGTERM, and SIGKILL once `grace` has passed.
    pub async fn stop(&mut self, grace: Duration) -> Result<ExitStatus> {
        if let Some(id) = self.id() {
            kill(id, Signal::SIGTERM)?;
        }
        if timeout(grace, self.child.wait()).await.is_err() {
            self.kill();
        }
        self.wait().await
    }

    fn kill(&self) {
        if let Some(id) = self.id() {
            // It fails only if they are all gone already.
            let _ = killpg(id, Signal::SIGKILL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs `command` to its end and returns what it printed. A failure carries its error output.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().to_owned();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("starting {program:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program:?} failed: {}", complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// The last `count` lines of a log, under its name.
pub fn tail(log: &Path, count: usize) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().collect();
    let last = &lines[lines.len().saturating_sub(count)..];
    format!("--- {}\n{}\n", log.display(), last.join("\n"))
}
