//! The `quadrat` command. Each subcommand has a file, and leaves the work to the libraries.

mod batch;
mod demo;
mod invoke;
mod layers;
mod progress;
mod query;
mod sources;

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use quadrat_engine::{Error, Result, runtime};
use tracing_subscriber::EnvFilter;

/// Decoding allocates a block at a time, and the system's allocator maps and faults each one afresh.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Counts what is inside any shape on Earth.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Worker threads [default: one for each core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
enum Command {
    Query(Box<query::Arguments>),
    Batch(Box<batch::Arguments>),
    Invoke(invoke::Arguments),
    Layers(layers::Arguments),
    Demo(demo::Arguments),
}

/// How the program ends.
#[derive(Clone, Copy)]
enum Exit {
    Done = 0,
    Broken = 1,
    Refused = 2,
    /// Some features failed, and the rest are written.
    Partial = 3,
    Interrupted = 130,
}

fn main() -> ExitCode {
    let Arguments { command, threads } = Arguments::parse();
    start_logging();
    let exit = runtime::run(threads, || command.run()).flatten().unwrap_or_else(|error| match error {
        // The reader has all that it wants.
        Error::Output(error) if error.kind() == ErrorKind::BrokenPipe => Exit::Done,
        error => {
            eprintln!("error: {error}");
            if matches!(error, Error::Request(_) | Error::Layer { .. }) { Exit::Refused } else { Exit::Broken }
        }
    });
    ExitCode::from(exit as u8)
}

impl Command {
    async fn run(self) -> Result<Exit> {
        match self {
            Self::Query(arguments) => arguments.run().await,
            Self::Batch(arguments) => arguments.run().await,
            Self::Invoke(arguments) => arguments.run().await,
            Self::Layers(arguments) => arguments.run().await,
            Self::Demo(arguments) => arguments.run(),
        }
    }
}

/// Names the features that failed, and says how the program ends.
fn report(failures: &[impl Display]) -> Result<Exit> {
    let mut stderr = std::io::BufWriter::new(std::io::stderr().lock());
    for failure in failures {
        writeln!(stderr, "failed: {failure}")?;
    }
    Ok(if failures.is_empty() { Exit::Done } else { Exit::Partial })
}

/// Makes Ctrl-C end the program at once, taking an unfinished file with it.
fn exit_on_interrupt(unfinished: Option<PathBuf>) {
    tokio::spawn(async {
        if tokio::signal::ctrl_c().await.is_ok() {
            let _ = unfinished.map(std::fs::remove_file);
            std::process::exit(Exit::Interrupted as i32);
        }
    });
}

/// Logs go to stderr: warnings on a terminal, and whatever `RUST_LOG` asks for anywhere.
fn start_logging() {
    let on_terminal = || std::io::stderr().is_terminal().then(|| EnvFilter::new("warn"));
    if let Some(filter) = EnvFilter::try_from_default_env().ok().or_else(on_terminal) {
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false).init();
    }
}
