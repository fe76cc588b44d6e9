//! The launched command: how it ended, and how long it took.

use std::fmt;

use anyhow::Result;

use crate::Launched;
use crate::Selection;
use tracer_format::schema::Nanos;

/// The run of a command that exited, in a window that holds all of it.
#[derive(Clone, Copy)]
pub struct CommandRun {
    /// The time from the command's exec to its exit.
    pub dur: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    /// The command outlived the recording.
    Unfinished,
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exit(code) => write!(out, "exit code {code}"),
            Self::Signal(signal) => write!(out, "signal {signal}"),
            Self::Unfinished => write!(out, "still running"),
        }
    }
}

/// Returns the command's run and its ending. There is no ending if there was no command, or if the
/// window stops short of both the command's end and the trace's.
pub fn ending(selection: &Selection) -> Result<(Option<CommandRun>, Option<Ending>)> {
    let window = &selection.window;
    let Some(Launched { exec, end, .. }) = Launched::find(selection)? else {
        return Ok((None, None));
    };
    let Some((_, exit)) = end else {
        return Ok((None, (window.end() >= window.trace.end).then_some(Ending::Unfinished)));
    };
    let [began, ended] = [exec, exit.ts].map(|ts| window.contains(ts));
    let dur = exit.ts.saturating_sub(exec).max(0);
    let run = (exit.code.is_some() && began && ended).then_some(CommandRun { dur });
    let ending = exit.code.map(Ending::Exit).or(exit.signal.map(Ending::Signal));
    Ok((run, if ended { ending } else { None }))
}
