//! The signals that ask the program to stop, so that it can take its unfinished files and its commands with it.

use quadrat_engine::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

#[derive(Clone, Copy)]
pub enum Stop {
    /// Ctrl-C.
    Interrupt,
    /// SIGTERM, as from a scheduler or `timeout`.
    Terminate,
}

/// The first such signal that comes after this call.
pub fn listen() -> Result<impl Future<Output = Stop>> {
    let listen = |kind| signal(kind).map_err(|error| Error::Other(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Stop::Interrupt,
            _ = terminate.recv() => Stop::Terminate,
        }
    })
}

/// Calls `act` at the first such signal, on another thread than the main task's, which may be busy or blocked.
pub fn on_signal(act: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let stop = listen()?;
    Ok(tokio::spawn(async {
        stop.await;
        act();
    }))
}
