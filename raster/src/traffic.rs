//! Running totals of what this process has read, for logs.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Reads asked of a store. Retries are not counted.
pub static REQUESTS: Counter = Counter(AtomicUsize::new(0));
/// Bytes received.
pub static BYTES: Counter = Counter(AtomicUsize::new(0));
/// Blocks decoded, or found to be constant.
pub static BLOCKS: Counter = Counter(AtomicUsize::new(0));

/// A total that only grows.
#[derive(Debug)]
pub struct Counter(AtomicUsize);

impl Counter {
    /// The total so far.
    pub fn total(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, count: usize) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }
}
