//! The `quadrat` command. Each subcommand has a file, and leaves the work to the libraries.

mod batch;
mod completions;
mod demo;
mod index;
mod invoke;
mod layers;
mod progress;
mod query;
mod run;
mod schema;
mod serve;
mod sources;

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use quadrat_engine::{Error, Result, runtime};
use tracing_subscriber::EnvFilter;

/// Long lists make many small allocations that other threads free, which this handles faster than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Counts what is inside any shape on Earth.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Worker threads [default, or 0: one for each core]
    #[arg(short, long, global = true, value_name = "N")]
    threads: Option<usize>,
}

#[derive(Subcommand)]
enum Command {
    Query(Box<query::Arguments>),
    Batch(Box<batch::Arguments>),
    Invoke(invoke::Arguments),
    Layers(layers::Arguments),
    Run(run::Arguments),
    Schema(schema::Arguments),
    Serve(Box<serve::Arguments>),
    Index(index::Arguments),
    Demo(demo::Arguments),
    Completions(completions::Arguments),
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

impl Exit {
    /// Ends the process without running C's exit handlers. Workers may still be inside GDAL, as after a LIMIT, and
    /// its handlers would free what they are using.
    fn now(self) -> ! {
        // An interrupt must not wait for a reader that has stopped reading.
        if !matches!(self, Self::Interrupted) {
            let _ = std::io::stdout().flush();
        }
        signal_hook::low_level::exit(self as i32)
    }
}

fn main() {
    let Arguments { command, threads } = Arguments::try_parse().unwrap_or_else(|help_or_error| {
        let _ = help_or_error.print();
        if help_or_error.use_stderr() { Exit::Refused } else { Exit::Done }.now()
    });
    match &command {
        Command::Run(arguments) => arguments.start_logging(),
        _ => start_logging(),
    }
    let threads = threads.and_then(NonZeroUsize::new);
    let Err(error) = runtime::run(threads, async || -> Infallible { exit_of(command.run().await).now() });
    exit_of(Err(error)).now()
}

fn exit_of(result: Result<Exit>) -> Exit {
    result.unwrap_or_else(|error| match error {
        // The reader has all that it wants.
        Error::Output(error) if error.kind() == ErrorKind::BrokenPipe => Exit::Done,
        error => {
            eprintln!("error: {error}");
            if matches!(error, Error::Request(_) | Error::Layer { .. }) { Exit::Refused } else { Exit::Broken }
        }
    })
}

impl Command {
    async fn run(self) -> Result<Exit> {
        match self {
            Self::Query(arguments) => arguments.run().await,
            Self::Batch(arguments) => arguments.run().await,
            Self::Invoke(arguments) => arguments.run().await,
            Self::Layers(arguments) => arguments.run().await,
            Self::Run(arguments) => arguments.run().await,
            Self::Schema(arguments) => arguments.run(),
            Self::Serve(arguments) => arguments.run().await,
            Self::Index(arguments) => arguments.run().await,
            Self::Completions(arguments) => arguments.run(),
            Self::Demo(arguments) => arguments.run().await,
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
            Exit::Interrupted.now();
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
