//! Takes out of a trace what says whose it is. No time, duration, count or id changes.
//!
//! A column or a string of the manifest that has no rule is removed, so a new one cannot leak.

mod aliases;
mod manifest;
mod rules;
#[cfg(test)]
mod tests;
mod texts;

use std::any::Any;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde::Serialize;

use self::aliases::Aliases;
use self::rules::{Action, Rule};
use self::texts::Modules;
use crate::mask;
use crate::schema::{self, Cells, Cursor, Exec, Kind, Mark, Scalar, Shape, Table, Task, Title};
use crate::store::{Edit, random_id};

/// What a copy lacks unless it is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DataKind {
    /// Programs' arguments, with their secrets masked
    #[value(alias = "arguments", alias = "args")]
    Argv,
    /// The paths of programs, libraries and sources
    #[value(alias = "path")]
    Paths,
    /// Addresses and offsets of code, and network addresses in threads' names
    #[value(alias = "address")]
    Addresses,
    /// The arguments and return values of what was probed
    Values,
    /// The host's name
    #[value(alias = "host")]
    Hosts,
    /// User ids
    #[value(alias = "user")]
    Users,
    /// Containers' names, ids and images
    #[value(alias = "container")]
    Containers,
    /// Pods and their namespaces
    #[value(alias = "pod")]
    Pods,
    /// Cgroups' paths, which hold the ids of users, containers and pods
    #[value(alias = "cgroup")]
    Cgroups,
    /// What --label gave
    #[value(alias = "label")]
    Labels,
    /// What `tracer ctl mark` gave
    #[value(alias = "mark")]
    Marks,
}

pub struct Redactor {
    keep: BTreeSet<DataKind>,
    aliases: Aliases,
    modules: Modules,
    /// The rules that fired the incident that is being copied.
    triggers: Vec<String>,
}

impl Redactor {
    /// Without a `key`, the aliases derive from the boot's id, which no copy holds.
    pub fn new(header: &schema::Trace, keep: &[DataKind], key: Option<&str>) -> Result<Self> {
        // A header that was lost has nothing secret.
        let recording = Some(&*header.recording_id).filter(|&id| id != schema::Trace::UNKNOWN);
        let key = key.or(header.boot_id.as_deref()).or(recording);
        Ok(Self {
            keep: keep.iter().copied().collect(),
            aliases: Aliases::new(&key.map_or_else(random_id, |key| Ok(key.into()))?),
            modules: Modules::default(),
            triggers: Vec::new(),
        })
    }

    fn keeps(&self, private: DataKind) -> bool {
        self.keep.contains(&private)
    }

    fn action(&self, rule: Option<Rule>) -> Action {
        match rule {
            Some((Some(private), _)) if self.keeps(private) => Action::Keep,
            Some((_, action)) => action,
            None => Action::Remove,
        }
    }

    fn column(&mut self, mut cells: Cells, kind: Kind, action: Action) -> Cells {
        match (action, kind.scalar) {
            (Action::Keep, _) => cells,
            (Action::Remove, _) => emptied(cells, kind),
            (_, Scalar::Text) => {
                let mut new = Cells::default();
                let places = cells.texts().iter().map(|text| new.intern(&self.text(text, action)));
                let places = Vec::from_iter(places);
                new.numbers = cells.numbers.iter().map(|&old| places[old as usize]).collect();
                (new.present, new.lengths) = (cells.present, cells.lengths);
                new
            }
            _ => {
                cells.numbers.iter_mut().for_each(|it| *it = self.number(*it, action));
                cells
            }
        }
    }

    fn number(&self, number: i64, action: Action) -> i64 {
        match action {
            // Root is no one in particular.
            Action::User if number == 0 => 0,
            Action::User => self.aliases.number("user", number, 100_000..1 << 31),
            // A goroutine whose id could not be read goes by its address.
            Action::Goroutine if number < 1 << 32 => number,
            Action::Goroutine => self.aliases.number("goroutine", number, 1 << 32..1 << 52),
            _ => 0,
        }
    }
}

/// NULL where that is allowed, and else an empty list, an empty string or zero.
fn emptied(old: Cells, kind: Kind) -> Cells {
    let mut cells = Cells::default();
    if kind.nullable {
        cells.present = vec![false; old.present.len()];
    } else if kind.shape == Shape::One {
        let nothing = if matches!(kind.scalar, Scalar::Text) { cells.intern("") } else { 0 };
        cells.numbers = vec![nothing; old.numbers.len()];
    } else {
        cells.lengths = vec![0; old.lengths.len()];
    }
    cells
}

impl Edit for Redactor {
    fn manifest(&mut self, manifest: &mut serde_json::Value) {
        self.edit_manifest(manifest);
    }

    fn rows<T: Table>(&mut self, mut rows: Vec<T>) -> Result<Vec<T>> {
        // No rule for a column can do this to the whole of it.
        let any = &mut rows as &mut dyn Any;
        for mark in any.downcast_mut::<Vec<Mark>>().into_iter().flatten() {
            mark.text = self.mark(mark).into();
        }
        for exec in any.downcast_mut::<Vec<Exec>>().into_iter().flatten() {
            if let Some(argv) = exec.argv.as_mut().filter(|_| self.keeps(DataKind::Argv)) {
                mask::arguments(argv, exec.truncated);
            }
        }
        for task in any.downcast_mut::<Vec<Task>>().into_iter().flatten() {
            task.command = task.command.take().and_then(|line| self.command_line(&line));
        }
        for row in any.downcast_mut::<Vec<Title>>().into_iter().flatten() {
            row.title = row.title.take().and_then(|line| self.command_line(&line));
        }

        let columns = T::INFO.columns;
        let actions = columns.iter().map(|column| self.action(rules::of_column(T::INFO, column)));
        let actions = Vec::from_iter(actions);
        if actions.iter().all(|&action| action == Action::Keep) {
            return Ok(rows);
        }
        let mut cells = Vec::from_iter(columns.iter().map(|_| Cells::default()));
        T::split(&rows, &mut cells);
        let mut cursors = Vec::from_iter(columns.iter().map(|_| Cursor::default()));
        for (index, cells) in cells.into_iter().enumerate() {
            *cursors[index].refill() = self.column(cells, columns[index].kind, actions[index]);
        }
        let rows = rows.iter().map(|_| T::join(&mut cursors)).collect::<Option<_>>();
        rows.with_context(|| format!("cannot redact {}; this is a bug", T::INFO.name))
    }
}
