//! `tracer record`: turns the flags into options, runs the recording, and returns the command's
//! exit code.
//!
//! `flags`, `probe_flags` and `always_on` define and check the flags, and `messages` prints what
//! the recorder reports. The recording itself is all in `tracer-recorder`.

mod always_on;
mod flags;
mod messages;
mod probe_flags;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::Result;
pub use flags::{Args, DEFAULT_FREQUENCY};
pub use messages::{caveats, describe};

use super::debug;
use crate::output;
use tracer_recorder::record::{self, CommandEnd};

pub fn run(args: Args) -> Result<ExitCode> {
    let quiet = args.quiet;
    let options = args.into_options()?;
    if options.debug {
        debug::enable();
    }
    let mut terminal = messages::Terminal::new(&options, quiet);
    let outcome = record::run(&options, &mut terminal);
    terminal.clear_status();
    let outcome = outcome?;
    terminal.summary(&outcome);
    Ok(exit_code(&outcome.command))
}

pub fn exit_code(command: &CommandEnd) -> ExitCode {
    let status = match *command {
        CommandEnd::Irrelevant => 0,
        CommandEnd::Exited(status) => {
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
        }
        CommandEnd::Running { pid, after_signal } => {
            output::warn(&format!("the command (pid {pid}) ignored SIGTERM and is still running"));
            if after_signal { 128 + libc::SIGTERM } else { 0 }
        }
    };
    ExitCode::from(status as u8)
}
