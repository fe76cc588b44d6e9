//! The output of `tracer neighbors --resource disk`.

use std::io::Write;

use anyhow::Result;

use super::tables::label;
use crate::rows::{self, RowsArgs};
use crate::select::why_empty;
use crate::table::{self, Cell, Format, Table};
use crate::{disks, titles, units};
use tracer_analysis::Selection;
use tracer_analysis::neighbors::{
    Cause, ChargeRow, DiskCharge, DiskCulprit, DiskNeighbors, DiskVictim, Unit, disk_neighbors,
};
use tracer_format::schema::{Class, DiskIo, Nanos};

/// Prints the answer, and returns the notes for standard error.
pub fn write(
    selection: &Selection,
    unit: Unit,
    args: &RowsArgs,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let found = disk_neighbors(selection, unit)?.with_titles(selection)?;
    let limit = args.max_rows().unwrap_or(usize::MAX);
    let shown = &found.charges[..found.charges.len().min(limit)];
    let mut notes = Vec::new();
    if args.format == Format::Table {
        rows::print_table(&victims(&found, limit), out)?;
        if !shown.is_empty() {
            writeln!(out)?;
        }
        rows::print_table(&charges(&found, shown), out)?;
    } else {
        let all = shown.iter().map(|charge| found.row(charge));
        table::write_rows_like(&ChargeRow::default(), args.format, all, out)?;
        notes.extend(rows::omission_note(shown.len(), found.charges.len()));
    }
    notes.extend(caveat(&found, selection));
    Ok(notes)
}

fn victims<'a>(found: &'a DiskNeighbors, limit: usize) -> Table<'a> {
    let lost_to = |cause| move |row: &DiskVictim| Cell::Dur(row.lost_to(cause));
    Table::of(&found.victims[..found.victims.len().min(limit)])
        .show("VICTIM", |row| Cell::Text(label(&row.group)))
        .show("WAITED", |row| Cell::Dur(row.waited))
        .show("NEIGHBORS", lost_to(Cause::Neighbor))
        .show("LIMIT", lost_to(Cause::Throttled))
        .sparse()
        .show("ITSELF", lost_to(Cause::Own))
        .show("UNKNOWN", lost_to(Cause::Unknown))
        .sparse()
        .show("SLOWED BY", |row| Cell::Text(verdict(found, row)))
        .done()
        .out_of(found.victims.len())
}

fn verdict(found: &DiskNeighbors, victim: &DiskVictim) -> String {
    let words = victim.main_causes().into_iter().filter_map(|cause| {
        let mut own = victim.charges.iter().map(|&at| &found.charges[at]);
        let worst = own.find(|charge| charge.cause() == cause)?;
        Some(match (&worst.culprit, cause) {
            (DiskCulprit::Limit(limit), _) => format!("its limit ({})", disks::limit(limit)),
            (DiskCulprit::Own, _) => "its own requests".into(),
            (_, Cause::Neighbor) if worst.dur > victim.lost_to(cause) / 2 => {
                format!("a neighbor ({})", culprit(found, worst))
            }
            (_, Cause::Neighbor) => "neighbors".into(),
            _ => culprit(found, worst),
        })
    });
    Vec::from_iter(words).join(" and ")
}

fn culprit(found: &DiskNeighbors, charge: &DiskCharge) -> String {
    match &charge.culprit {
        DiskCulprit::Neighbor(group) => label(group),
        DiskCulprit::Own => "itself".into(),
        _ => found.row(charge).culprit.into(),
    }
}

fn charges<'a>(found: &'a DiskNeighbors, shown: &'a [DiskCharge]) -> Table<'a> {
    Table::of(shown)
        .show("VICTIM", |charge| Cell::Text(label(&found.victims[charge.victim].group)))
        .show("WAITED FOR", |charge| Cell::Text(culprit(found, charge)))
        .show("TIME", |charge| Cell::Dur(charge.dur))
        .show("SHARE", |charge| Cell::Share(charge.dur, found.victims[charge.victim].waited))
        .show("DISK", |charge| charge.device.as_ref().map(Cell::text))
        .show("COMMAND", |charge| {
            let row = found.row(charge);
            titles::cell(row.culprit_title, row.culprit)
        })
        .sparse()
        .done()
        .out_of(found.charges.len())
}

/// Says why there are no rows, or why a notable part of the time is `[unknown]`.
fn caveat(found: &DiskNeighbors, selection: &Selection) -> Option<String> {
    if found.victims.is_empty() {
        let has_chosen = selection.tasks.all().iter().any(|task| task.chosen);
        return Some(match selection.rows::<DiskIo>().next() {
            None => why_empty(selection, Class::Disk),
            _ if selection.lacks(Class::Sched) || !has_chosen => why_empty(selection, Class::Sched),
            _ => "nothing waited for a disk".into(),
        });
    }
    let sum = |is_counted: fn(&&DiskCharge) -> bool| {
        found.charges.iter().filter(is_counted).map(|it| it.dur).fold(0, Nanos::saturating_add)
    };
    let unknown = sum(|charge| matches!(charge.culprit, DiskCulprit::Unknown));
    (unknown > sum(|_| true) / 10).then(|| {
        format!(
            "{} is [unknown]: no recorded request was under way, as on a network file system, or the \
             disk served requests whose cause is not known",
            units::duration(unknown)
        )
    })
}
