//! `quadrat completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;
use quadrat_engine::Result;

use crate::Exit;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  quadrat completions bash > ~/.local/share/bash-completion/completions/quadrat")]
pub struct Arguments {
    shell: Shell,
}

impl Arguments {
    pub fn run(self) -> Result<Exit> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Arguments::command(), "quadrat", &mut script);
        std::io::stdout().write_all(&script)?;
        Ok(Exit::Done)
    }
}
