//! The launched command, if the window holds all of its run.

use anyhow::Result;

use crate::analysis::Selection;
use crate::analysis::command::Launched;
use crate::schema::Nanos;

#[derive(Clone, Copy)]
pub struct CommandRun {
    /// From its exec to its exit.
    pub dur: Nanos,
    pub code: i32,
}

/// Its run if it exited, or else the signal that ended it: its length is then not its own doing.
pub fn command_run(selection: &Selection) -> Result<(Option<CommandRun>, Option<i32>)> {
    let Some(Launched { exec, end: Some((_, exit)), .. }) = Launched::find(selection)? else {
        return Ok((None, None));
    };
    let [began, ended] = [exec, exit.ts].map(|ts| selection.window.contains(ts));
    let dur = exit.ts.saturating_sub(exec).max(0);
    let run = exit.code.filter(|_| began && ended).map(|code| CommandRun { dur, code });
    Ok((run, exit.signal.filter(|_| ended)))
}
