//! Finds the command that the recorder launched.

use anyhow::Result;

use super::input::Selection;
use tracer_format::schema::{Exec, Exit, Nanos};

/// The start and the end of the launched command. Each task is given by its position in `Tasks`.
pub struct Launched {
    pub exec: Nanos,
    pub task: usize,
    /// The command's last thread, and the exit of that thread.
    pub end: Option<(usize, Exit)>,
}

impl Launched {
    /// Returns `None` if the recorder launched no command, or the command was outside the scope.
    pub fn find(Selection { trace, tasks, .. }: &Selection) -> Result<Option<Self>> {
        let Some(pid) = trace.manifest().settings().command_pid else { return Ok(None) };
        for exec in trace.rows::<Exec>(None) {
            let Exec { ts, task_id, .. } = exec?;
            let task = tasks.position(task_id)?;
            if tasks.all()[task].pid.map(i64::from) != Some(pid) {
                continue;
            }
            for exit in trace.rows::<Exit>(None) {
                let exit = exit?;
                let last = tasks.position(exit.task_id)?;
                if exit.process_exit && tasks.all()[last].process_id == tasks.all()[task].process_id
                {
                    return Ok(Some(Self { exec: ts, task, end: Some((last, exit)) }));
                }
            }
            return Ok(Some(Self { exec: ts, task, end: None }));
        }
        Ok(None)
    }
}
