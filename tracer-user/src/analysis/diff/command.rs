//! The launched command, if the window holds all of its run.

use anyhow::Result;

use crate::analysis::Selection;
use crate::schema::{Exec, Exit, Nanos};

#[derive(Clone, Copy)]
pub struct CommandRun {
    /// From its exec to its exit.
    pub dur: Nanos,
    pub code: i32,
}

/// `None` also for one that a signal ended: its length is then not its own doing.
pub fn command_run(selection: &Selection) -> Result<Option<CommandRun>> {
    let Selection { trace, window, tasks, .. } = selection;
    let Some(program) = trace.manifest().settings["command"][0].as_str() else { return Ok(None) };
    let process = |task_id| anyhow::Ok(tasks.all()[tasks.position(task_id)?].process_id);
    let is_program = |path: &str| path.rsplit('/').next() == program.rsplit('/').next();
    let mut execs = trace.rows::<Exec>(None);
    let is_it = |exec: &Exec| exec.filename.as_deref().is_none_or(is_program);
    let Some(exec) = execs.find(|exec| exec.as_ref().map_or(true, is_it)).transpose()? else {
        return Ok(None);
    };
    let launched = process(exec.task_id)?;
    for exit in trace.rows::<Exit>(None) {
        let exit = exit?;
        if exit.process_exit && process(exit.task_id)? == launched {
            let whole = window.contains(exec.ts) && window.contains(exit.ts);
            let dur = exit.ts.saturating_sub(exec.ts).max(0);
            return Ok(exit.code.filter(|_| whole).map(|code| CommandRun { dur, code }));
        }
    }
    Ok(None)
}
