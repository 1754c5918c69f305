//! `quadrat serve`.

mod points;

use std::io::Write;
use std::num::NonZeroU16;
use std::time::Duration;

use bytesize::ByteSize;
use futures::FutureExt;
use quadrat_engine::Result;
use quadrat_server::{Limits, Origin, Server, Site, Url};

use crate::Exit;
use crate::sources::Sources;
use crate::stop::{self, Stop};

/// Serve a map page, Raster SQL and map tiles over HTTP
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat serve --env demo/environment.json --points birds=demo/birds")]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// The port to listen on, or 0 for any free one
    #[arg(long, value_name = "P", default_value_t = 8080)]
    port: u16,
    /// The address to listen on. Whoever can reach it can read all that is served
    #[arg(long, value_name = "H", default_value = "127.0.0.1")]
    host: String,
    /// A MapLibre style to draw under the layers [default: country outlines]
    #[arg(long, value_name = "URL")]
    basemap: Option<Url>,
    /// Let another web site use this server, or * for any site
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<Origin>,
    #[command(flatten)]
    points: points::PointFlags,
    #[command(flatten)]
    limits: QueryLimits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits on /query and /sql")]
struct QueryLimits {
    /// Rows in a result
    #[arg(long, value_name = "N", default_value_t = 1 << 20)]
    max_rows: usize,
    /// Seconds for a request
    #[arg(long, value_name = "N", default_value = "30", value_parser = seconds)]
    max_seconds: Duration,
    /// Memory for a query's sorts, joins and groups
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    max_query_memory: ByteSize,
    /// Queries that run at once on each route
    #[arg(long, value_name = "N", default_value = "2")]
    max_queries: NonZeroU16,
}

impl From<QueryLimits> for Limits {
    fn from(flags: QueryLimits) -> Self {
        let (memory_bytes, queries) = (flags.max_query_memory.0 as usize, flags.max_queries.get().into());
        Self { rows: flags.max_rows, time: flags.max_seconds, memory_bytes, queries }
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.001 to 1000000")
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        // A client that comes while the points are loading waits, and is not refused.
        let server = Server::bind(&self.host, self.port).await?;
        let site = Site {
            catalog: self.sources.open().await?,
            points: self.points.open().await?,
            limits: self.limits.into(),
            basemap: self.basemap,
            allowed_origins: self.allow_origin,
        };
        let stop = stop::listen()?.shared();
        // Nobody may be reading, which is no reason not to serve.
        let _ = writeln!(std::io::stdout(), "Serving http://{}", server.address());
        server.serve(site, stop.clone().map(drop)).await?;
        Ok(match stop.await {
            Stop::Interrupt => Exit::Interrupted,
            Stop::Terminate => Exit::Done,
        })
    }
}
