//! The text tables of locks and of files.

use std::io::Write;

use anyhow::Result;

use super::labels;
use crate::rows;
use crate::table::{Cell, Table};
use tracer_analysis::locks::LockKind;
use tracer_analysis::report::{FileRow, GroupName, LockRow};
use tracer_format::schema::{Name, Nanos};
use tracer_format::text::escape_controls;

pub const LEGEND: &str = "
DELAY sums the waits that were long enough for a stack; `record --wait-threshold` sets that.
";
pub const NO_LOCKS: &str = "no thread waited long for a lock; a wait for work is not one, and `record --wait-threshold` shows shorter waits";
pub const NO_FILES: &str =
    "no thread waited long for a file; `record --wait-threshold` shows shorter waits";

/// The waiters and the holders are listed for this many locks.
const DETAILED: usize = 3;

/// A lock without a name goes by the place where it is taken.
pub fn name(row: &LockRow) -> String {
    let place = row.waiters.first().and_then(|it| it.place.as_deref());
    row.object.as_deref().or(place).unwrap_or("[unknown]").into()
}

pub fn locks(rows: &[LockRow]) -> Table<'_> {
    let kind = |row: &LockRow| match row.kind {
        LockKind::Lock | LockKind::Gil => "lock",
        LockKind::FileLock => "file",
        LockKind::KernelLock => "kernel",
        LockKind::Async => "async",
    };
    Table::of(rows)
        .show("LOCK", |row| Cell::Text(name(row)))
        .show("KIND", move |row| Cell::text(kind(row)))
        .show("WAITERS", |row| labels::threads(&row.who))
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("DELAY", |row| Cell::Dur(row.delay_dur))
        .show("LONGEST", |row| Cell::Dur(row.max_dur))
        .show("MOSTLY HELD IN", |row| row.holders.first()?.place.as_ref().map(Cell::text))
        .done()
}

pub fn write_details(locks: &[LockRow], out: &mut dyn Write) -> Result<()> {
    type Line<'a> = (&'a str, &'a GroupName, Nanos, Option<&'a Name>, Option<&'a Name>);
    for lock in locks.iter().take(DETAILED) {
        let holders = lock.holders.iter().map(|it| {
            let released_in = it.released_in.as_ref().filter(|_| it.released_in != it.place);
            ("held by", &it.who, it.delay_dur, it.place.as_ref(), released_in)
        });
        let waiters = lock
            .waiters
            .iter()
            .map(|it| ("awaited by", &it.who, it.delay_dur, it.place.as_ref(), None));
        let lines = Vec::<Line>::from_iter(holders.chain(waiters));
        let table = Table::of(&lines)
            .show("WAS", |line| Cell::text(line.0))
            .show("THREADS", |line| labels::threads(line.1))
            .show("DELAY", |line| Cell::Dur(line.2))
            .show("WHERE", |line| line.3.map(Cell::text))
            .show("RELEASED IN", |line| line.4.map(Cell::text))
            .sparse();
        writeln!(out, "\n{}:", escape_controls(&name(lock)))?;
        rows::print_table(&table.done(), out)?;
    }
    Ok(())
}

pub fn files(rows: &[FileRow]) -> Table<'_> {
    let part = |dur: Nanos| (dur > 0).then_some(Cell::Dur(dur));
    Table::of(rows)
        .show("FILE", |row| Cell::text(&row.object))
        .show("WAITS", |row| Cell::Count(row.waits))
        .show("DELAY", |row| Cell::Dur(row.delay_dur))
        .show("READ", move |row| part(row.read_dur))
        .sparse()
        .show("WRITE", move |row| part(row.write_dur))
        .sparse()
        .show("SYNC", move |row| part(row.sync_dur))
        .sparse()
        .show("FAULT", move |row| part(row.fault_dur))
        .sparse()
        .show("LOCK", move |row| part(row.lock_dur))
        .sparse()
        .show("LONGEST", |row| Cell::Dur(row.max_dur))
        .show("MOSTLY BY", |row| labels::threads(&row.who))
        .show("WHERE", |row| row.place.as_ref().map(Cell::text))
        .done()
}
