//! Removes from a trace the data that identifies its owner, so that it can be shared. No time,
//! duration, count or id changes.
//!
//! The store passes each manifest and each batch of rows through a [`Redactor`] as it copies a
//! trace. `rules` gives every column and every string of the manifest an action, and `texts`
//! applies an action to a string. Anything that has no rule is removed, so a new column cannot
//! leak. This folder opens no files.

mod aliases;
mod kinds;
mod manifest;
mod modules;
mod rules;
#[cfg(test)]
mod tests;
mod texts;

use std::any::Any;
use std::collections::BTreeSet;

use anyhow::{Context, Result};

use self::aliases::Aliases;
pub use self::kinds::DataKind;
use self::modules::Modules;
use self::rules::{Action, Rule};
use crate::mask;
use crate::schema::{self, Cells, Cursor, Exec, Kind, Mark, Scalar, Shape, Table, Task, Title};
use crate::store::{Edit, random_id};

pub struct Redactor {
    keep: BTreeSet<DataKind>,
    aliases: Aliases,
    modules: Modules,
    /// The trigger rules that fired the incident that is being copied.
    triggers: Vec<String>,
}

impl Redactor {
    /// Creates a redactor that leaves the kinds in `keep` alone. Without a `key`, the aliases
    /// derive from the boot id, which no copy holds.
    pub fn new(header: &schema::Trace, keep: &[DataKind], key: Option<&str>) -> Result<Self> {
        // The id of a lost header is a fixed word, so it cannot serve as a secret key.
        let recording = Some(&*header.recording_id).filter(|&id| id != schema::Trace::UNKNOWN);
        let key = key.or(header.boot_id.as_deref()).or(recording);
        Ok(Self {
            keep: keep.iter().copied().collect(),
            aliases: Aliases::new(&key.map_or_else(random_id, |key| Ok(key.into()))?),
            modules: Modules::default(),
            triggers: Vec::new(),
        })
    }

    fn keeps(&self, data_kind: DataKind) -> bool {
        self.keep.contains(&data_kind)
    }

    fn action(&self, rule: Option<Rule>) -> Action {
        match rule {
            Some((Some(data_kind), _)) if self.keeps(data_kind) => Action::Keep,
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
                let new_indexes =
                    cells.texts().iter().map(|text| new.intern(&self.text(text, action)));
                let new_indexes = Vec::from_iter(new_indexes);
                new.numbers = cells.numbers.iter().map(|&old| new_indexes[old as usize]).collect();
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
            // Uid 0 identifies nobody, so it stays.
            Action::User if number == 0 => 0,
            Action::User => self.aliases.number("user", number, 100_000..1 << 31),
            // A goroutine whose id could not be read is identified by its address. Small numbers
            // are real ids, and stay.
            Action::Goroutine if number < 1 << 32 => number,
            Action::Goroutine => self.aliases.number("goroutine", number, 1 << 32..1 << 52),
            _ => 0,
        }
    }
}

/// Returns a column of NULLs if it is nullable, and otherwise of empty lists, empty strings or
/// zeros.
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
        // These edits need the whole row or a whole list, so a rule for one column cannot express
        // them.
        let any = &mut rows as &mut dyn Any;
        for mark in any.downcast_mut::<Vec<Mark>>().into_iter().flatten() {
            mark.text = self.mark(mark).into();
        }
        for exec in any.downcast_mut::<Vec<Exec>>().into_iter().flatten() {
            if let Some(argv) = exec.argv.as_mut()
                && self.keeps(DataKind::Argv)
            {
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
