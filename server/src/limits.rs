//! What one request may take, and how many run at once.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use quadrat_engine::runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::HttpError;

/// A reply is held until it is whole, so that a query that fails late has an error's status.
const MAX_REPLY_BYTES: usize = 256 << 20;

/// A browser asks for a few dozen tiles at once.
pub const MAX_WAITING_TILES: usize = 1024;

/// The limits of a query.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Rows in a result. More is an error, and never a cut.
    pub rows: usize,
    /// The time from a request to its reply.
    pub time: Duration,
    /// Memory for sorts, joins and groups.
    pub memory_bytes: usize,
    /// Queries that run at once on each route.
    pub queries: usize,
}

/// Lets some requests run and some wait, and turns the others away.
pub struct Gate {
    admitted: Semaphore,
    running: Arc<Semaphore>,
    time: Duration,
}

impl Gate {
    pub fn new(running: usize, waiting: usize, time: Duration) -> Self {
        Self { admitted: Semaphore::new(running + waiting), running: Arc::new(Semaphore::new(running)), time }
    }

    /// Runs `work` in its turn. It stops when its time is up, or its caller leaves.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T, HttpError>>) -> Result<T, HttpError> {
        self.in_turn(|turn| holding(turn, work)).await
    }

    /// The same on a thread of its own, for work that may compute for long between two awaits. The thread holds the
    /// turn, so that it is not given away before the work has really stopped.
    pub async fn run_detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, HttpError>> + Send + 'static,
    ) -> Result<T, HttpError> {
        self.in_turn(|turn| async { runtime::detach(holding(turn, work)).await? }).await
    }

    async fn in_turn<T, F: Future<Output = Result<T, HttpError>>>(
        &self,
        start: impl FnOnce(Turn) -> F,
    ) -> Result<T, HttpError> {
        let Ok(_place) = self.admitted.try_acquire() else {
            return Err(HttpError::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests are running; try again"));
        };
        let in_turn = async { start(Arc::clone(&self.running).acquire_owned().await.ok()).await };
        tokio::time::timeout(self.time, in_turn).await.unwrap_or_else(|_| {
            let message = format!("The request took over the limit of {} seconds", self.time.as_secs_f64());
            Err(HttpError::new(StatusCode::GATEWAY_TIMEOUT, message))
        })
    }
}

type Turn = Option<OwnedSemaphorePermit>;

async fn holding<T>(_turn: Turn, work: impl Future<Output = T>) -> T {
    work.await
}

/// The body of a reply. Writing past its limit fails with [`io::ErrorKind::FileTooLarge`].
#[derive(Default)]
pub struct ReplyBuffer(pub Vec<u8>);

impl Write for ReplyBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_REPLY_BYTES {
            let message = format!("it is over the limit of {} MiB", MAX_REPLY_BYTES >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
