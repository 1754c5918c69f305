//! What becomes of one step's rows, and what a failed one does to the run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use quadrat_engine::Error;

use crate::Monitor;
use crate::monitor::counted;
use crate::workload::OnError;

/// A step's later failures are only counted.
const FAILURES_IN_FULL: u64 = 20;

/// The counts of one step.
#[derive(Debug, Default)]
pub struct Tally {
    label: String,
    on_error: OnError,
    failed: AtomicU64,
    pub non_zero: AtomicU64,
    pub reused: AtomicU64,
}

impl Tally {
    pub fn new(label: &str, on_error: OnError) -> Self {
        Self { label: label.into(), on_error, ..Self::default() }
    }

    pub fn failed(&self) -> u64 {
        self.failed.load(Relaxed)
    }

    pub fn has_unexpected_failures(&self) -> bool {
        self.on_error != OnError::Skip && self.failed() > 0
    }

    /// A line for the end of the run, if there is anything to say.
    pub fn summary(&self) -> Option<String> {
        let counts = [
            (self.failed(), "row", "failed"),
            (self.non_zero.load(Relaxed), "command", "gave a non-zero exit code"),
            (self.reused.load(Relaxed), "result", "reused from an earlier run"),
        ];
        let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
        let said = counts.map(|(count, noun, fate)| format!("{} {fate}", counted(count, noun))).join(", ");
        (!said.is_empty()).then(|| format!("{}: {said}", self.label))
    }
}

/// A step's way to report on its rows.
#[derive(Clone, Debug)]
pub struct Reporter {
    pub monitor: Arc<Monitor>,
    pub tally: Arc<Tally>,
}

impl Reporter {
    pub fn label(&self) -> &str {
        &self.tally.label
    }

    /// Records that a row has failed, which under `on_error: abort` stops the run.
    pub fn fail(&self, id: Option<&str>, reason: &str) {
        // Stopping kills the running commands, and that is no failure of their rows.
        if self.monitor.is_stopped() {
            return;
        }
        let row = id.map_or("a row".into(), |id| format!("row id={}", id.escape_debug()));
        let message = format!("{}: {row} failed: {reason}", self.label());
        match (self.tally.failed.fetch_add(1, Relaxed), self.tally.on_error) {
            (_, OnError::Abort) => self.monitor.stop(Some(Error::Other(message))),
            (..FAILURES_IN_FULL, _) => tracing::warn!("{message}"),
            (FAILURES_IN_FULL, _) => tracing::warn!("{}: further failures are only counted", self.label()),
            _ => {}
        }
    }
}
