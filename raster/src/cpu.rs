//! The bridge from async code to the pool of workers, so that decoding never blocks I/O.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use futures::channel::oneshot;

/// Starts `work` on rayon's pool at once. Dropping the future cancels work that has not begun.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T> {
    let (sender, receiver) = oneshot::channel();
    rayon::spawn_fifo(move || {
        if !sender.is_canceled() {
            // The receiver may leave while the work runs, and then nobody wants the result.
            let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
        }
    });
    async {
        match receiver.await {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => resume_unwind(panic),
            Err(oneshot::Canceled) => unreachable!("the pool runs every job whose receiver is alive"),
        }
    }
}

/// The number of workers.
pub fn threads() -> usize {
    rayon::current_num_threads()
}
