//! `tracer generate` writes manual pages and shell completions from the definitions of the flags.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(tracer generate completions bash)")]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a manual page for each command
    #[command(after_help = "Example:\n  tracer generate man ~/.local/share/man/man1")]
    Man {
        /// The directory, which is created if it is missing
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut command = Cli::command();
    match &args.what {
        What::Completions { shell } => {
            // `clap_complete` panics if it cannot write, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut command, "tracer", &mut script);
            output::print(|out| Ok(out.write_all(&script)?))?;
        }
        What::Man { directory } => std::fs::create_dir_all(directory)
            .and_then(|()| clap_mangen::generate_to(command, directory))
            .with_context(|| format!("cannot write the pages to {}", directory.display()))?,
    }
    Ok(ExitCode::SUCCESS)
}
