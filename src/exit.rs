//! How the program ends.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use quadrat_engine::{Error, Result};

/// An exit status.
#[derive(Clone, Copy)]
pub enum Exit {
    Done = 0,
    Broken = 1,
    Refused = 2,
    /// Some features failed, and the rest are written.
    Partial = 3,
    Interrupted = 130,
}

impl Exit {
    /// Prints the error, if there is one.
    pub fn of(result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| match error {
            // The reader has all that it wants.
            Error::Output(error) if error.kind() == ErrorKind::BrokenPipe => Self::Done,
            error => {
                eprintln!("error: {error}");
                if matches!(error, Error::Request(_) | Error::Layer { .. }) { Self::Refused } else { Self::Broken }
            }
        })
    }

    /// Ends the process without running C's exit handlers. Workers may still be inside GDAL, as after a LIMIT, and
    /// its handlers would free what they are using.
    pub fn now(self) -> ! {
        // An interrupt must not wait for a reader that has stopped reading.
        if !matches!(self, Self::Interrupted) {
            let _ = std::io::stdout().flush();
        }
        signal_hook::low_level::exit(self as i32)
    }
}

/// Names the features that failed, and says how the program ends.
pub fn report(failures: &[impl Display]) -> Result<Exit> {
    let mut stderr = std::io::BufWriter::new(std::io::stderr().lock());
    for failure in failures {
        writeln!(stderr, "failed: {failure}")?;
    }
    Ok(if failures.is_empty() { Exit::Done } else { Exit::Partial })
}
