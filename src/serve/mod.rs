//! `quadrat serve`.

use std::io::Write;

use futures::FutureExt;
use quadrat_engine::Result;
use quadrat_server::{Origin, Server, Site};
use tokio::signal::unix::{SignalKind, signal};

use crate::Exit;
use crate::sources::Sources;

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
    /// Let another web site use this server, or * for any site
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<Origin>,
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        let site = Site { catalog: self.sources.open().await?, allowed_origins: self.allow_origin };
        let server = Server::bind(&self.host, self.port).await?;
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let stop = async move {
            tokio::select! {
                _ = interrupt.recv() => Exit::Interrupted,
                _ = terminate.recv() => Exit::Done,
            }
        };
        // Nobody may be reading, which is no reason not to serve.
        let _ = writeln!(std::io::stdout(), "Serving http://{}", server.address());
        let stop = stop.shared();
        server.serve(site, stop.clone().map(drop)).await?;
        Ok(stop.await)
    }
}
