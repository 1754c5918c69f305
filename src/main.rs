//! The `quadrat` command. Each subcommand has a file, and leaves the work to the libraries.

mod aws_profile;
mod batch;
mod completions;
mod demo;
mod exit;
mod index;
mod invoke;
#[cfg(target_os = "linux")]
mod large_pages;
mod layers;
#[cfg(lazy_gdal)]
mod lazy_gdal;
mod progress;
mod query;
mod run;
mod schema;
mod serve;
mod sources;
mod stop;

use std::convert::Infallible;
use std::io::IsTerminal;
use std::num::NonZeroUsize;

use clap::{Parser, Subcommand};
use quadrat_engine::{Result, runtime};
use tracing_subscriber::EnvFilter;

use self::exit::Exit;

/// It beats the system's on many small allocations that other threads free, and takes its memory in large pages.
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

fn main() {
    #[cfg(target_os = "linux")]
    large_pages::advise();
    let Arguments { command, threads } = Arguments::try_parse().unwrap_or_else(|help_or_error| {
        let _ = help_or_error.print();
        if help_or_error.use_stderr() { Exit::Refused } else { Exit::Done }.now()
    });
    match &command {
        Command::Run(arguments) => arguments.start_logging(),
        _ => start_logging(),
    }
    quadrat_raster::store::customise_s3(aws_profile::fill_in);
    let threads = threads.and_then(NonZeroUsize::new);
    let Err(error) = runtime::run(threads, async || -> Infallible { Exit::of(command.run().await).now() });
    Exit::of(Err(error)).now()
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

/// Logs go to stderr: warnings on a terminal, and whatever `RUST_LOG` asks for anywhere.
fn start_logging() {
    let on_terminal = || std::io::stderr().is_terminal().then(|| EnvFilter::new("warn"));
    if let Some(filter) = EnvFilter::try_from_default_env().ok().or_else(on_terminal) {
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false).init();
    }
}
