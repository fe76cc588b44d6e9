//! What was unusual, as a list.

mod all_clear;
mod first;

use std::io::Write;
use std::ops::Range;

use anyhow::Result;

use super::words::{on_clock, waiting, who};
use crate::output;
use crate::table::{Cell, Table};
use crate::units::duration;
use tracer_analysis::stalls::{Kind, Resource, Stall, Stalls, stalls};
use tracer_analysis::{Selection, Task, WallClock};
use tracer_format::schema::Nanos;

const DEFAULT_OTHERS: usize = 5;

/// Threads of one name that stalled in one way at one time, or those of a stopped process.
struct Row {
    /// Of the longest.
    index: usize,
    threads: usize,
    what: String,
    time_of_day: Option<String>,
}

pub struct Findings<'a> {
    selection: &'a Selection,
    pub time: Range<Nanos>,
    stalls: Stalls,
    rows: Vec<Row>,
}

impl<'a> Findings<'a> {
    pub fn of(selection: &'a Selection, time: Range<Nanos>) -> Result<Self> {
        let stalls = stalls(selection, time.clone())?;
        let mut this = Self { selection, time, stalls, rows: Vec::new() };
        let (mut rows, clock) = (Vec::<Row>::new(), WallClock::read(&selection.trace)?);
        for (index, stall) in this.stalls.found.iter().enumerate() {
            let (what, name) = (what(stall), who(this.task(stall), false));
            let is_alike = |row: &&mut Row| {
                let other = &this.stalls.found[row.index];
                let is_one_stop = matches!(stall.kind, Kind::Stopped)
                    && this.task(other).process_id == this.task(stall).process_id;
                row.what == what
                    && other.overlaps(stall)
                    && (is_one_stop || who(this.task(other), false) == name)
            };
            match rows.iter_mut().find(is_alike) {
                Some(row) => row.threads += 1,
                None => rows.push(Row {
                    index,
                    threads: 1,
                    what,
                    time_of_day: on_clock(&clock, stall.subject.time.start),
                }),
            }
        }
        this.rows = rows;
        Ok(this)
    }

    pub fn first(&self) -> Option<&Stall> {
        self.stalls.found.first()
    }

    pub fn pause(&self) -> Option<&Stall> {
        self.stalls.pause.as_ref()
    }

    fn task(&self, stall: &Stall) -> &'a Task {
        &self.selection.tasks.all()[stall.subject.task]
    }

    /// From that row on.
    pub fn table(&self, from: usize, limit: usize) -> Table<'_> {
        let stall = |row: &Row| &self.stalls.found[row.index];
        let task = move |row: &Row| self.task(stall(row));
        let mut table = Table::of(self.rows.get(from..).unwrap_or_default())
            .show("OTHER STALLS", |row| row.time_of_day.as_ref().map(Cell::text))
            .data("ts", move |row| Cell::Int(stall(row).subject.time.start))
            .data("dur", move |row| Cell::Dur(stall(row).subject.dur()))
            .show("FOR", move |row| {
                let at_least = if stall(row).unfinished { "≥" } else { "" };
                Cell::Figure(format!("{at_least}{}", duration(stall(row).subject.dur())))
            })
            .show("THREAD", move |row| match row.threads {
                1 => Cell::Text(who(task(row), true)),
                threads => Cell::Text(format!("{} and {} more", who(task(row), true), threads - 1)),
            })
            .data("pid", move |row| task(row).pid.map(Cell::int))
            .data("tid", move |row| task(row).tid.map(Cell::int))
            .data("comm", move |row| Cell::text(&task(row).comm))
            .data("container", move |row| task(row).container_label().map(Cell::text))
            .data("threads", |row| Cell::Count(row.threads as u64))
            .data("kind", move |row| Cell::text(stall(row).kind.as_str()))
            .data("unfinished", move |row| Cell::Bool(stall(row).unfinished))
            .both("what", "WAS", |row| Cell::text(&row.what))
            .done();
        table.limit(limit);
        table
    }

    pub fn write_others(&self, out: &mut dyn Write, limit: Option<usize>) -> Result<()> {
        let table =
            self.table(1, limit.map_or(DEFAULT_OTHERS, |n| if n == 0 { usize::MAX } else { n }));
        if table.rows() > 0 {
            writeln!(out)?;
            table.write_text(out, 0, output::terminal_width().unwrap_or(usize::MAX))?;
        }
        match table.rows() - table.shown().count() {
            0 => Ok(()),
            more => Ok(writeln!(out, "({more} more; -n 0 shows all, and --at explains one)")?),
        }
    }
}

fn what(stall: &Stall) -> String {
    match &stall.kind {
        Kind::Stopped => "stopped or frozen".into(),
        Kind::Call { .. } => {
            format!(
                "in a call of {}",
                stall.subject.call.as_ref().map_or("", |call| &call.function)
            )
        }
        Kind::Wait { blocked, place: Some(place), primitive, .. } => {
            format!("{}, in {place}", waiting(blocked, *primitive))
        }
        Kind::Wait { blocked, .. } => waiting(blocked, None),
        Kind::Busy { .. } => "busy without a break".into(),
        Kind::Occupied { .. } => "never free for new work".into(),
        Kind::Shortage { resource: Resource::Cpu, .. } => "short of CPU".into(),
        Kind::Shortage { resource: Resource::Disk, .. } => "often waiting for a slow disk".into(),
        Kind::Shortage { resource: Resource::Memory, .. } => "often waiting for pages".into(),
        Kind::Shortage { resource: Resource::Lock(_), .. } => "often waiting for a lock".into(),
    }
}
