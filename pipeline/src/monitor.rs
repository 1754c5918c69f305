//! What the parts of a run share: its counts, its children, and whether it has stopped.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quadrat_engine::Error;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::sync::Notify;

use crate::workload::OnError;

/// A step's later failures are only counted.
const FAILURES_IN_FULL: u64 = 20;

/// The state of a run, which any thread may read.
#[derive(Debug, Default)]
pub struct Monitor {
    pub(crate) read: AtomicU64,
    /// Features and lines that have no place.
    pub(crate) skipped: AtomicU64,
    pub(crate) done: AtomicU64,
    pub(crate) total: Mutex<Option<u64>>,
    steps: Mutex<Vec<Arc<Tally>>>,
    life: Mutex<Life>,
    stopping: Notify,
}

#[derive(Debug, Default)]
struct Life {
    is_stopped: bool,
    cause: Option<Error>,
    /// The process group of each command that is running.
    children: HashSet<Pid>,
}

/// How far a run is.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Rows of the domain that have been through the steps. A raster counts its pixels, with data or not.
    pub done: u64,
    /// As many as there will be, if that is known.
    pub total: Option<u64>,
    /// Rows that have failed.
    pub failed: u64,
}

/// What has become of the rows of one step.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    label: String,
    on_error: OnError,
    failed: AtomicU64,
    pub non_zero: AtomicU64,
    pub reused: AtomicU64,
}

/// A step's way to report on its rows.
#[derive(Clone, Debug)]
pub(crate) struct Reporter {
    pub monitor: Arc<Monitor>,
    pub tally: Arc<Tally>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Monitor {
    /// How far the run is.
    pub fn progress(&self) -> Progress {
        let failed = lock(&self.steps).iter().map(|step| step.failed.load(Relaxed)).sum();
        Progress { done: self.done.load(Relaxed), total: *lock(&self.total), failed }
    }

    /// Kills the running commands and ends the run, which then writes no sink.
    pub fn interrupt(&self) {
        self.stop(None);
    }

    /// The first cause counts.
    pub(crate) fn stop(&self, cause: Option<Error>) {
        let mut life = lock(&self.life);
        if !std::mem::replace(&mut life.is_stopped, true) {
            life.cause = cause;
        }
        life.children.drain().for_each(kill_group);
        self.stopping.notify_one();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        lock(&self.life).is_stopped
    }

    pub(crate) async fn stopped(&self) {
        while !self.is_stopped() {
            self.stopping.notified().await;
        }
    }

    /// Why the run stopped. An interrupt has no cause.
    pub(crate) fn take_cause(&self) -> Option<Error> {
        lock(&self.life).cause.take()
    }

    /// Starts a command in a process group of its own, unless the run has stopped.
    pub(crate) fn spawn(&self, command: &mut Command) -> Option<std::io::Result<(Child, Group<'_>)>> {
        let mut life = lock(&self.life);
        (!life.is_stopped).then(|| {
            let child = command.process_group(0).spawn()?;
            let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
            life.children.extend(leader);
            Ok((child, Group { monitor: self, leader }))
        })
    }

    pub(crate) fn reporter(self: &Arc<Self>, label: &str, on_error: OnError) -> Reporter {
        let tally = Arc::new(Tally { label: label.into(), on_error, ..Tally::default() });
        lock(&self.steps).push(Arc::clone(&tally));
        Reporter { monitor: Arc::clone(self), tally }
    }

    /// Whether rows have failed in a step that does not expect them to.
    pub(crate) fn has_failures(&self) -> bool {
        lock(&self.steps).iter().any(|step| step.on_error != OnError::Skip && step.failed.load(Relaxed) > 0)
    }

    /// The rows that were read, and a line for each step that has something to say.
    pub(crate) fn summary(&self) -> Vec<String> {
        let mut lines = vec![format!("{} read", counted(self.read.load(Relaxed), "row"))];
        for step in lock(&self.steps).iter() {
            let mut line = String::new();
            for (count, noun, fate) in [
                (&step.failed, "row", "failed"),
                (&step.non_zero, "command", "gave a non-zero exit code"),
                (&step.reused, "result", "reused from an earlier run"),
            ] {
                if let count @ 1.. = count.load(Relaxed) {
                    let _ = write!(line, "{} {} {fate}", if line.is_empty() { ':' } else { ',' }, counted(count, noun));
                }
            }
            lines.extend((!line.is_empty()).then(|| format!("{}{line}", step.label)));
        }
        lines
    }
}

/// A running command and its descendants.
pub(crate) struct Group<'a> {
    monitor: &'a Monitor,
    leader: Option<Pid>,
}

impl Group<'_> {
    pub fn kill(&self) {
        self.leader.into_iter().for_each(kill_group);
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        lock(&self.monitor.life).children.retain(|leader| Some(*leader) != self.leader);
    }
}

fn kill_group(leader: Pid) {
    // It may have just ended.
    let _ = kill_process_group(leader, Signal::KILL);
}

impl Reporter {
    pub fn label(&self) -> &str {
        &self.tally.label
    }

    /// Records that a row has failed. Returns whether the run goes on.
    pub fn fail(&self, id: Option<&str>, reason: &str) -> bool {
        if self.monitor.is_stopped() {
            return false;
        }
        let row = id.map_or("a row".into(), |id| format!("row id={}", id.escape_debug()));
        let message = format!("{}: {row} failed: {reason}", self.tally.label);
        match (self.tally.failed.fetch_add(1, Relaxed), self.tally.on_error) {
            (_, OnError::Abort) => self.monitor.stop(Some(Error::Other(message))),
            (..FAILURES_IN_FULL, _) => tracing::warn!("{message}"),
            (FAILURES_IN_FULL, _) => tracing::warn!("{}: further failures are only counted", self.tally.label),
            _ => {}
        }
        self.tally.on_error != OnError::Abort
    }
}
