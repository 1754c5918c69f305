//! What one request may take, and how many run at once.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use quadrat_engine::runtime;
use tokio::sync::Semaphore;

use crate::error::HttpError;

/// A reply is held until it is whole, so that a query that fails late has an error's status.
const MAX_REPLY_BYTES: usize = 256 << 20;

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

    /// Runs `work` in its turn and on its own thread. It stops when its time is up, or its caller leaves.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, HttpError>> + Send + 'static,
    ) -> Result<T, HttpError> {
        let Ok(_place) = self.admitted.try_acquire() else {
            return Err(HttpError::new(StatusCode::TOO_MANY_REQUESTS, "Too many queries are running; try again"));
        };
        let in_turn = async {
            // The thread holds the turn, so that it is not given away before the work has really stopped.
            let turn = Arc::clone(&self.running).acquire_owned().await;
            runtime::detach(async move { (work.await, turn).0 }).await?
        };
        tokio::time::timeout(self.time, in_turn).await.unwrap_or_else(|_| {
            let message = format!("The request took over the limit of {} seconds", self.time.as_secs_f64());
            Err(HttpError::new(StatusCode::GATEWAY_TIMEOUT, message))
        })
    }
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
