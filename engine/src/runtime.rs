//! The threads that a program gives the engine.

use std::num::NonZeroUsize;
use std::sync::Arc;

use quadrat_raster::cpu;
use quadrat_raster::crs::Crs;
use quadrat_raster::zone::Zone;

use crate::catalog::Environment;
use crate::{Error, Options, Query, Result, Zones};

/// Plans are trees that are walked by recursion, and 64 KiB of SQL can nest deeply. Only the pages of a stack that
/// are touched take memory.
const STACK_BYTES: usize = 256 << 20;
/// The stack of any other thread that may plan.
pub const WORKER_STACK_BYTES: usize = STACK_BYTES / 8;

/// Runs a program's main task, with `threads` workers (by default one for each core) and a thread for I/O.
///
/// # Errors
/// If threads cannot be started, or this was called before.
pub fn run<F: Future>(threads: Option<NonZeroUsize>, main: impl FnOnce() -> F) -> Result<F::Output> {
    let failed = |error: &dyn std::error::Error| Error::Other(format!("cannot start threads: {error}"));
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(threads.map_or(0, usize::from)).stack_size(WORKER_STACK_BYTES);
    pool.build_global().map_err(|error| failed(&error))?;
    warm_up();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cpu::threads().div_ceil(4))
        .thread_stack_size(WORKER_STACK_BYTES)
        .enable_all()
        .build()
        .map_err(|error| failed(&error))?;
    let output = stacker::grow(STACK_BYTES, || runtime.block_on(main()));
    // Reads that a finished query left in flight are not worth waiting for.
    runtime.shutdown_background();
    Ok(output)
}

/// Runs a query on a thread of its own, so that planning and DataFusion's operators have the main task's stack and
/// hold up no other request's I/O. Dropping the future drops `work` at its next await.
///
/// # Errors
/// If the thread cannot be started, or `work` panics.
pub async fn detach<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let (runtime, (mut sender, receiver)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
    let until_abandoned = async move {
        tokio::select! {
            output = work => drop(sender.send(output)),
            () = sender.closed() => {}
        }
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || runtime.block_on(until_abandoned));
    thread.map_err(|error| Error::Other(format!("cannot start a thread: {error}")))?;
    receiver.await.map_err(|_| Error::Other("Quadrat has a bug; its log says where".into()))
}

/// Plans a trivial query on an idle worker. A process spends most of its first plan on paging DataFusion's code in,
/// and this does that while the main task is still reading its inputs.
fn warm_up() {
    if cpu::threads() > 1 {
        rayon::spawn(|| {
            let catalog = Arc::new(Environment::default().into());
            let nowhere = Zones::one(Zone::Area(Vec::new()), Crs::Wgs84);
            let sql = "SELECT SUM(area__ha) FROM data GROUP BY latitude";
            drop(futures::executor::block_on(Query::plan(sql, &catalog, nowhere, Options::default())));
        });
    }
}
