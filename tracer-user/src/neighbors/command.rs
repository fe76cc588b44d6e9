//! The flags of `tracer neighbors`, and its output in each format.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::tables;
use crate::rows::{self, RowsArgs};
use crate::select::{SelectArgs, why_empty};
use crate::table::{self, Format};
use crate::{output, warnings};
use tracer_analysis::Selection;
use tracer_analysis::neighbors::{self, ChargeRow, Question, Threshold, Unit};
use tracer_format::schema::Class;

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    /// Containers, and each process that is in none
    Container,
    /// Pods, and each container or process that is in none
    Pod,
    /// Cgroups, each apart from those below it
    Cgroup,
    /// Processes
    Process,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Resource {
    /// Who had the CPU while a thread was runnable
    Cpu,
    /// Whose requests a disk served while a thread waited for it
    Disk,
}

#[derive(clap::Args)]
pub struct Args {
    /// What was waited for
    #[arg(long, default_value = "cpu")]
    resource: Resource,

    /// What counts as one victim or culprit
    #[arg(long, value_name = "UNIT", default_value = "container")]
    by: By,

    #[command(flatten)]
    pub(super) select: SelectArgs,

    #[command(flatten)]
    rows: RowsArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.select.open()?;
    let mut losses = tracer_analysis::losses(&selection.trace, &selection.window)?;
    let classes = match args.resource {
        Resource::Cpu => neighbors::CLASSES,
        Resource::Disk => neighbors::DISK_CLASSES,
    };
    losses.retain(|loss| classes.contains(&loss.class));
    let notes = output::print(|out| write(args, &selection, out))?;
    notes.iter().flatten().for_each(|note| output::note(note));
    warnings::warn(&selection.trace, &losses);
    Ok(ExitCode::SUCCESS)
}

/// Prints the answer, and returns the notes for standard error.
pub(super) fn write(
    args: &Args,
    selection: &Selection,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let format = args.rows.format;
    let is_default_table = format == Format::Table && args.rows.limit().is_none();
    let question = Question {
        unit: match args.by {
            By::Container => Unit::Container,
            By::Pod => Unit::Pod,
            By::Cgroup => Unit::Cgroup,
            By::Process => Unit::Process,
        },
        threshold: if is_default_table { Threshold::TimeOrHandovers } else { Threshold::All },
        limit: args.rows.max_rows(),
        with_titles: true,
    };
    if args.resource == Resource::Disk {
        return super::disks::write(selection, question.unit, &args.rows, out);
    }
    let view = neighbors::view(selection, &question)?;
    let mut notes = Vec::new();
    if format == Format::Table {
        rows::print_table(&tables::victims(&view), out)?;
        if view.total_charges() > 0 {
            writeln!(out)?;
        }
        rows::print_table(&tables::charges(&view), out)?;
    } else {
        table::write_rows_like(&ChargeRow::default(), format, view.rows(), out)?;
        notes.extend(rows::omission_note(view.charges().len(), view.total_charges()));
    }
    if view.total_victims() == 0 {
        notes.push(why_empty(selection, Class::Sched));
    } else if view.total_charges() == 0 {
        notes.push("nothing waited for a CPU".into());
    }
    notes.extend(tables::caveats(&view, selection));
    Ok(notes)
}
