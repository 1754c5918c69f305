//! `quadrat run`.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;

use quadrat_engine::Result;
use quadrat_pipeline::{Options, Outcome, Pipeline};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::progress::{self, AboveBar};
use crate::{Exit, stop};

/// Stream the points of a raster, vector file, table or grid through steps into sinks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat run study.yml --check\n  quadrat run study.yml --limit 10\n  \
    quadrat run study.yml --resume")]
pub struct Arguments {
    /// A workload, in YAML or JSON
    #[arg(value_name = "WORKLOAD", required_unless_present = "workload_file")]
    workload: Option<PathBuf>,
    /// The same as WORKLOAD
    #[arg(short, long, value_name = "FILE", conflicts_with = "workload")]
    workload_file: Option<PathBuf>,
    /// Check the workload and print each step's columns; run and write nothing
    #[arg(long)]
    check: bool,
    /// As --check, and print the commands and paths of the first 5 rows
    #[arg(long)]
    dry_run: bool,
    /// Take only the domain's first N rows, whatever its sample_size
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Reuse the results of the commands that earlier runs finished
    #[arg(long)]
    resume: bool,
    /// Log each command; repeat for more
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Show no warnings, progress or summary
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
}

impl Arguments {
    /// Unlike other subcommands, a run says what went wrong with its rows even where stderr is not a terminal.
    pub fn start_logging(&self) {
        let filter = match self.verbose {
            _ if self.quiet => EnvFilter::new("error"),
            0 => EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,quadrat=info")),
            1 => EnvFilter::new("warn,quadrat=debug"),
            _ => EnvFilter::new("info,quadrat=trace"),
        };
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| AboveBar).event_format(Plain).init();
    }

    pub async fn run(self) -> Result<Exit> {
        let show = |lines: &str| drop(AboveBar.write_all(lines.as_bytes()));
        let options = Options { limit: self.limit, resume: self.resume, dry_run: self.dry_run, show };
        let early_exit = stop::on_signal(|| Exit::Interrupted.now())?;
        let pipeline = Pipeline::compile(&self.workload.or(self.workload_file).unwrap_or_default(), options).await?;
        if self.check || self.dry_run {
            std::io::stdout().write_all(pipeline.description().as_bytes())?;
            if self.dry_run {
                pipeline.run().await?;
            }
            return Ok(Exit::Done);
        }
        let monitor = pipeline.monitor();
        stop::on_signal(move || monitor.interrupt())?;
        early_exit.abort();
        let following = (!self.quiet).then(|| progress::follow(pipeline.monitor()));
        let outcome = pipeline.run().await;
        drop(following);
        Ok(match outcome? {
            Outcome::Done => Exit::Done,
            Outcome::SomeRowsFailed => {
                tracing::error!("some rows failed; the sinks hold the rest, and --resume tries the failed ones again");
                Exit::Partial
            }
            Outcome::Interrupted => Exit::Interrupted,
        })
    }
}

/// Log lines as a compiler writes them, with no time or level before the ordinary ones.
struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Plain {
    fn format_event(&self, context: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        })?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
