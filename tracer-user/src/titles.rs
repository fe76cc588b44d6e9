//! The columns that say what a process is: its title, or else its command line.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::table::{Builder, Cell};
use tracer_analysis::{Selection, Task, Title};
use tracer_format::schema::ProcessId;

pub struct Titles(FxHashMap<ProcessId, Title>);

impl Titles {
    /// Of these tasks' processes, over the whole window.
    pub fn read<'a>(selection: &Selection, tasks: impl Iterator<Item = &'a Task>) -> Result<Self> {
        let time = selection.window.start()..selection.window.end();
        let processes = FxHashMap::from_iter(tasks.map(|task| (task.process_id, task)));
        let asked = Vec::from_iter(processes.into_values().map(|task| (task, time.clone())));
        let found = tracer_analysis::titles(selection, &asked)?.into_iter().zip(asked);
        Ok(Self(found.filter_map(|(title, (task, _))| Some((task.process_id, title?))).collect()))
    }

    /// People see it only where it says more than the task's name.
    pub fn add_to<'a, R>(
        &'a self,
        table: Builder<'a, R>,
        keys: [&'static str; 2],
        task: fn(&'a R) -> Option<&'a Task>,
    ) -> Builder<'a, R> {
        let title = move |row| self.0.get(&task(row)?.process_id);
        let kind = |title: &Title| match title {
            Title::Held(_) => "held",
            Title::AtTimes(_) => "at_times",
            Title::Elsewhen(_) => "at_another_time",
            Title::Command(_) => "command",
        };
        table
            .data(keys[0], move |row| Some(Cell::text(title(row)?.text())))
            .data(keys[1], move |row| Some(Cell::text(kind(title(row)?))))
            .show("COMMAND", move |row| {
                let (title, comm) = (title(row)?, &task(row)?.comm);
                let text = title.short_text();
                (text != **comm).then(|| match title.qualifier().trim_end() {
                    "" => Cell::Text(text),
                    words => Cell::Text(format!("({words}) {text}")),
                })
            })
            .sparse()
    }
}
