//! The flags of `tracer report`, and its output in each format.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::{
    async_waits, binaries, calls, containers, counters, events, functions, html, locks, requests,
    summary, tree, usage, waits,
};
use crate::rows::{self, RowsArgs};
use crate::select::{SelectArgs, why_empty};
use crate::table::{self, Format, Table};
use crate::{output, warnings};
use tracer_analysis::report::{self, View};
use tracer_analysis::{Loss, Selection};
use tracer_format::schema::Class;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    /// Rate, errors and latency of each route, statement or command, in each service
    Request,
    /// The same for each service that calls another
    Caller,
    /// CPU, run-queue latency, throttling, top functions and counts of each container
    Container,
    /// The same for each pod
    Pod,
    /// CPU, run-queue and blocked time of each process
    Process,
    /// The same for each thread
    Thread,
    /// Who started whom, with command lines, lifetimes and exit status
    Tree,
    /// Self and total time of sampled functions
    Function,
    /// Counted events of each process, with instructions per cycle and miss rates
    Counter,
    /// Latency of probed functions, with histograms and the slowest calls
    Call,
    /// How often each static probe was hit
    Mark,
    /// Kills for lack of memory, retransmits and probed tracepoints, for each program
    Event,
    /// Time off the CPU, by why the thread left it
    Reason,
    /// Who waited, in which system call, and who woke them
    Wait,
    /// Bytes, requests and latency of each process on each disk
    Disk,
    /// The locks that delayed work, with who waited and where they were held
    Lock,
    /// The files for which threads waited, to read, write, sync or lock them
    File,
    /// Where goroutines and other async tasks parked, and how long they then queued
    Async,
    /// The share of stacks that are cut or nameless in each binary, and what would fix it
    Binary,
}

#[derive(clap::Args)]
pub struct Args {
    /// One view in full [default: a summary; in CSV, process]
    #[arg(long, value_name = "VIEW")]
    by: Option<By>,

    /// Write one self-contained web page instead, with flame graphs and charts
    #[arg(long, value_name = "FILE", conflicts_with_all = ["by", "format"])]
    html: Option<PathBuf>,

    #[command(flatten)]
    pub(super) select: SelectArgs,

    #[command(flatten)]
    rows: RowsArgs,
}

impl Args {
    /// Returns `None` for the summary. CSV holds a single table, so its default is a view.
    fn view(&self) -> Option<By> {
        self.by.or((self.rows.format == Format::Csv).then_some(By::Process))
    }

    pub(super) fn open(&self) -> Result<Selection> {
        let selection = self.select.open()?;
        Ok(if self.view().is_none() { selection.without_recorder() } else { selection })
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.open()?;
    let losses = tracer_analysis::losses(&selection.trace, &selection.window)?;
    if let Some(path) = &args.html {
        html::save(path, &selection, &losses, args.rows.limit())?;
    } else {
        let notes = output::print(|out| write(args, &selection, &losses, out))?;
        notes.iter().flatten().for_each(|note| output::note(note));
    }
    // The warnings come last, where a long table cannot scroll them off the screen.
    warnings::warn(&selection.trace, &losses);
    Ok(ExitCode::SUCCESS)
}

/// Prints the report, and returns the notes for standard error, which say why rows are missing.
pub(super) fn write(
    args: &Args,
    selection: &Selection,
    losses: &[Loss],
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let format = args.rows.format;
    let limit = args.rows.max_rows();
    let wall = selection.window.dur();
    let Some(by) = args.view() else {
        return Ok(Vec::from_iter(summary::write(
            selection,
            losses,
            format,
            args.rows.limit(),
            out,
        )?));
    };
    let mut printer = Printer { format, selection, out };
    let note = match by {
        By::Request => {
            let all = report::Requests::read(selection)?;
            let view = all.by_request(limit);
            let note =
                printer.print(&view, Class::Requests, "", |rows, ()| requests::table(rows))?;
            if format == Format::Table && view.total > 0 {
                let shown = Vec::from_iter(view.rows());
                requests::write_details(selection, &all, &shown, args.rows.limit(), printer.out)?;
            }
            note
        }
        By::Caller => {
            let all = report::Requests::read(selection)?;
            let view = all.by_caller(limit)?;
            printer.print(&view, Class::Requests, "", |rows, ()| requests::callers(rows))?
        }
        By::Container => {
            let view = report::by_container(selection, limit)?;
            let legend = counters::legend(&view.columns);
            let has_sched = view.blank.sched.is_some();
            printer.print(&view, Class::Sched, legend, |rows, counters| {
                containers::containers(rows, counters, has_sched.then_some(wall))
            })?
        }
        By::Pod => {
            let view = report::by_pod(selection, limit)?;
            let legend = counters::legend(&view.columns);
            let has_sched = view.blank.sched.is_some();
            printer.print(&view, Class::Sched, legend, |rows, counters| {
                containers::pods(rows, counters, has_sched.then_some(wall))
            })?
        }
        By::Process => {
            let view = report::by_process(selection, limit)?;
            printer.print(
                &view,
                Class::Sched,
                counters::legend(&view.columns),
                |rows, counters| usage::processes(rows, counters, wall),
            )?
        }
        By::Thread => {
            let view = report::by_thread(selection, limit)?;
            printer.print(
                &view,
                Class::Sched,
                counters::legend(&view.columns),
                |rows, counters| usage::threads(rows, counters, wall),
            )?
        }
        By::Counter => {
            let view = report::by_counter(selection, limit)?;
            let legend = counters::legend(&view.columns);
            printer.print(&view, Class::Counters, legend, counters::processes)?
        }
        By::Tree => {
            let view = report::by_tree(selection, limit)?;
            printer.print(&view, Class::Lifecycle, "", |rows, ()| tree::table(rows))?
        }
        By::Function => {
            let view = report::by_function(selection, limit)?;
            printer.print(&view, Class::Samples, "", functions::table)?
        }
        By::Binary => {
            let view = report::by_binary(selection, limit)?;
            let legend = binaries::legend(view.rows());
            printer.print(&view, Class::Samples, &legend, |rows, ()| binaries::table(rows))?
        }
        By::Call => {
            let view = report::by_call(selection, limit)?;
            let note = printer.print(&view, Class::Calls, "", |rows, columns| {
                calls::table(rows, columns, "FUNCTION")
            })?;
            if format == Format::Table {
                calls::write_details(&view, args.rows.limit(), printer.out)?;
            }
            let left_out = calls::left_out(selection, losses);
            // If `--min-duration` left calls out, that is the better explanation of an empty view.
            let note = note.filter(|_| view.total > 0 || left_out.is_none());
            return Ok(note.into_iter().chain(left_out).collect());
        }
        By::Mark => {
            let view = report::by_mark(selection, limit)?;
            let note = printer.print_rows(&view, |rows, ()| calls::marks(rows, "MARK"))?;
            let none = "there are no marks here; they come from --probe usdt:BINARY:PROVIDER:NAME";
            note.or((view.total == 0).then(|| none.into()))
        }
        By::Event => {
            let view = report::by_event(selection, limit)?;
            let note = printer.print_rows(&view, |rows, ()| events::table(rows, "EVENT"))?;
            note.or((view.total == 0).then(|| events::NONE.into()))
        }
        By::Reason => {
            let view = report::by_reason(selection, limit)?;
            printer.print(&view, Class::Sched, waits::LEGEND, |rows, ()| waits::reasons(rows))?
        }
        By::Disk => {
            let view = report::by_disk(selection, limit)?;
            let legend = super::disks::LEGEND;
            printer.print(&view, Class::Disk, legend, |rows, ()| super::disks::table(rows))?
        }
        By::Lock => {
            let view = report::by_lock(selection, limit)?;
            let note =
                printer.print(&view, Class::WaitStacks, "", |rows, ()| locks::locks(rows))?;
            if format == Format::Table && view.total > 0 {
                locks::write_details(&Vec::from_iter(view.rows()), printer.out)?;
                printer.out.write_all(locks::LEGEND.as_bytes())?;
            }
            let is_none = view.total == 0 && has_wait_stacks(selection);
            if is_none { Some(locks::NO_LOCKS.into()) } else { note }
        }
        By::File => {
            let view = report::by_file(selection, limit)?;
            let note = printer
                .print(&view, Class::WaitStacks, locks::LEGEND, |rows, ()| locks::files(rows))?;
            let is_none = view.total == 0 && has_wait_stacks(selection);
            if is_none { Some(locks::NO_FILES.into()) } else { note }
        }
        By::Async => {
            let view = report::by_async(selection, limit)?;
            printer.print(&view, Class::Async, async_waits::LEGEND, |rows, ()| {
                async_waits::table(rows)
            })?
        }
        By::Wait => {
            let view = report::by_wait(selection, limit)?;
            printer.print(&view, Class::Sched, waits::LEGEND, |rows, ()| waits::waits(rows))?
        }
    };
    Ok(Vec::from_iter(note))
}

fn has_wait_stacks(selection: &Selection) -> bool {
    !selection.lacks(Class::Sched) && !selection.lacks(Class::WaitStacks)
}

struct Printer<'a> {
    format: Format,
    selection: &'a Selection,
    out: &'a mut dyn Write,
}

impl Printer<'_> {
    /// Prints a view of records of `class`, with a legend below a text table. Returns a note if rows
    /// are left out or there are none.
    fn print<R: Serialize, C>(
        &mut self,
        view: &View<R, C>,
        class: Class,
        legend: &str,
        table: impl for<'r> FnOnce(&'r [R], &'r C) -> Table<'r>,
    ) -> Result<Option<String>> {
        let note = self.print_rows(view, table)?;
        if view.total == 0 {
            return Ok(Some(why_empty(self.selection, class)));
        }
        if self.format == Format::Table {
            self.out.write_all(legend.as_bytes())?;
        }
        Ok(note)
    }

    /// Returns a note on the rows left out, if the format has no place for it.
    fn print_rows<R: Serialize, C>(
        &mut self,
        view: &View<R, C>,
        table: impl for<'r> FnOnce(&'r [R], &'r C) -> Table<'r>,
    ) -> Result<Option<String>> {
        if self.format == Format::Table {
            let shown = Vec::from_iter(view.rows());
            rows::print_table(&table(&shown, &view.columns).out_of(view.total), self.out)?;
            return Ok(None);
        }
        table::write_rows_like(&view.blank, self.format, view.rows(), self.out)?;
        Ok(rows::omission_note(view.rows().len(), view.total))
    }
}
