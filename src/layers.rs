//! `quadrat layers`.

use std::io::Write;

use quadrat_engine::catalog::Description;
use quadrat_engine::output::render_table;
use quadrat_engine::{Error, Result};

use crate::Exit;
use crate::sources::Sources;

/// List the layers that a query can name
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat layers --env demo/environment.json")]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        let row = |Description { name, values, grid, nodata, source }| {
            vec![name, values, grid, nodata.unwrap_or_default(), source]
        };
        let rows: Vec<_> = self.sources.open().await?.describe().into_iter().map(row).collect();
        if rows.is_empty() {
            return Err(Error::Request("There are no layers; give --env or --raster".into()));
        }
        writeln!(std::io::stdout(), "{}", render_table(&["layer", "values", "grid", "nodata", "source"], &rows)?)?;
        Ok(Exit::Done)
    }
}
