//! `quadrat schema`.

use std::io::Write;

use quadrat_engine::Result;
use quadrat_engine::catalog::Environment;

use crate::Exit;

/// Print a JSON Schema, with which an editor can check and complete a file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat schema workload > workload.schema.json")]
pub struct Arguments {
    /// The kind of file
    file: Kind,
}

#[derive(Clone, clap::ValueEnum)]
enum Kind {
    /// What `quadrat run` takes
    Workload,
    /// The list of layers that --env takes
    Environment,
}

impl Arguments {
    pub fn run(self) -> Result<Exit> {
        let schema = match self.file {
            Kind::Workload => quadrat_pipeline::schema(),
            Kind::Environment => Environment::schema(),
        };
        writeln!(std::io::stdout(), "{schema:#}")?;
        Ok(Exit::Done)
    }
}
