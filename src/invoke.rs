//! `quadrat invoke`.

use std::io::{Read, Write};
use std::path::PathBuf;

use quadrat_engine::invoke::{Reply, Status, invoke};
use quadrat_engine::{Error, Result};

use crate::Exit;

/// Answer a Lambda event, and print the response
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat invoke event.json")]
pub struct Arguments {
    /// The event, or - for standard input
    #[arg(value_name = "EVENT.json")]
    event: PathBuf,
}

impl Arguments {
    pub async fn run(self) -> Result<Exit> {
        let Reply { status, document } = match self.read() {
            Ok(event) => invoke(&event).await,
            Err(error) => Error::Request(format!("{}: {error}", self.event.display())).into(),
        };
        writeln!(std::io::stdout(), "{document}")?;
        Ok(match status {
            Status::Success => Exit::Done,
            Status::Failed => Exit::Refused,
            Status::Error => Exit::Broken,
        })
    }

    fn read(&self) -> std::io::Result<Vec<u8>> {
        if self.event.as_os_str() != "-" {
            return std::fs::read(&self.event);
        }
        let mut event = Vec::new();
        std::io::stdin().read_to_end(&mut event).map(|_| event)
    }
}
