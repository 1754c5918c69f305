//! Threads for DataFusion's plans, and for reads that block.
//!
//! A plan computes on the runtime that polls it. It gets one of its own, so that the network never waits for it.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use datafusion::common::runtime::SpawnedTask;
use quadrat_engine::runtime::WORKER_STACK_BYTES;
use quadrat_engine::{Error, Result};
use quadrat_raster::cpu;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinError;

/// A runtime that starts when it is first used.
pub type Pool = LazyLock<std::io::Result<Runtime>>;

pub static BUILDS: Pool = LazyLock::new(|| builder().build());

/// Its threads have a lower priority, so that no tile waits for a long query. Only Linux has one for each thread.
pub static QUERIES: Pool = LazyLock::new(|| {
    builder().on_thread_start(|| _ = cfg!(target_os = "linux").then(|| rustix::process::nice(10))).build()
});

fn builder() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(cpu::threads()).thread_stack_size(WORKER_STACK_BYTES).enable_all();
    builder
}

/// Runs a task that executes plans. Dropping the future stops it.
pub async fn spawn<T: Send + 'static>(
    pool: &Pool,
    task: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let runtime = pool.as_ref().map_err(|error| Error::Other(format!("cannot start threads: {error}")))?;
    let running = {
        let _inside = runtime.enter();
        SpawnedTask::spawn(task)
    };
    finished(running.await)
}

/// Starts work that waits for a disk or the network, on a thread of its own.
pub fn block<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> impl Future<Output = Result<T>> {
    let running = SpawnedTask::spawn_blocking(work);
    async { finished(running.await) }
}

fn finished<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    outcome.map_err(|error| {
        error.try_into_panic().map_or_else(|error| Error::Other(error.to_string()), |panic| resume_unwind(panic))
    })?
}
