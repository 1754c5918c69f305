//! What the parts of a run share: its counts, its children, and whether it has stopped.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quadrat_engine::Error;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::sync::Notify;

use crate::reporter::{Reporter, Tally};
use crate::workload::OnError;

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
        let failed = lock(&self.steps).iter().map(|step| step.failed()).sum();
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
        let tally = Arc::new(Tally::new(label, on_error));
        lock(&self.steps).push(Arc::clone(&tally));
        Reporter { monitor: Arc::clone(self), tally }
    }

    /// Whether rows have failed in a step that does not expect them to.
    pub(crate) fn has_failures(&self) -> bool {
        lock(&self.steps).iter().any(|step| step.has_unexpected_failures())
    }

    /// The rows that were read, and a line for each step that has something to say.
    pub(crate) fn summary(&self) -> Vec<String> {
        let mut lines = vec![format!("{} read", counted(self.read.load(Relaxed), "row"))];
        lines.extend(lock(&self.steps).iter().filter_map(|step| step.summary()));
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
