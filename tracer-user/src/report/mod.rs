//! `tracer report`

mod calls;
mod containers;
mod counters;
mod html;
mod overview;
mod summary;
#[cfg(test)]
mod tests;
mod tree;
mod unusual;
mod views;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::containers::Containers;
use super::rows::RowsArgs;
use super::select::{SelectArgs, why_empty};
use super::table::{Format, Table};
use super::titles::Titles;
use super::{output, warnings};
use tracer_analysis::{Counted, Detail, Grouping, Loss, Selection, UnnamedFrames, UsageByTask};
use tracer_format::schema::Class;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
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
    /// Time off the CPU, by why the thread left it
    Reason,
    /// Who waited, in which system call, and who woke them
    Wait,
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
    select: SelectArgs,

    #[command(flatten)]
    rows: RowsArgs,
}

impl Args {
    fn open(&self) -> Result<Selection> {
        let mut selection = self.select.open()?;
        let is_summary = self.by.is_none() && self.rows.format != Format::Csv;
        if is_summary && selection.filter.is_empty() {
            selection.tasks.leave_out_recorder();
        }
        Ok(selection)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.open()?;
    let losses = tracer_analysis::losses(&selection.trace, &selection.window)?;
    if let Some(path) = &args.html {
        html::save(path, &selection, &losses, args.rows.limit())?;
    } else {
        let notes = output::print(|out| report(args, &selection, &losses, out))?;
        notes.iter().flatten().for_each(|note| output::note(note));
    }
    // Last, where a long table cannot scroll them away.
    warnings::warn(&selection.trace, &losses);
    Ok(ExitCode::SUCCESS)
}

/// Returns what is left to say on standard error: why rows are missing.
fn report(
    args: &Args,
    selection: &Selection,
    losses: &[Loss],
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let by = match (args.by, args.rows.format) {
        (Some(by), _) => by,
        (None, Format::Csv) => By::Process,
        (None, format) => {
            let note = summary::write(selection, losses, format, args.rows.limit(), out)?;
            return Ok(Vec::from_iter(note));
        }
    };
    let mut print = |table: Table, class, legend| print(args, selection, table, class, legend, out);
    let window = &selection.window;
    match by {
        By::Container | By::Pod => {
            let grouping = if by == By::Pod { Grouping::Pod } else { Grouping::Container };
            let (groups, counted) =
                (Containers::read(selection, grouping)?, Counted::read(selection)?);
            let counts = counters::ByLeader::new(&counted, grouping);
            let table = groups.add_functions(counts.add_to(groups.table(window)));
            print(table, Class::Sched, counts.legend())
        }
        By::Process | By::Thread => {
            let grouping = if by == By::Process { Grouping::Process } else { Grouping::Thread };
            let view = if by == By::Process { views::processes } else { views::threads };
            let rows = UsageByTask::read(selection)?.grouped(grouping);
            let counted = Counted::read(selection)?;
            let counts = counters::ByLeader::new(&counted, grouping);
            let titles = Titles::read(selection, rows.iter().map(|(group, _)| group.leader))?;
            let (table, keys) = (counts.add_to(view(&rows, window)), ["title", "title_kind"]);
            let table = titles.add_to(table, keys, |(group, _)| Some(group.leader));
            print(table.done(), Class::Sched, counts.legend())
        }
        By::Counter => {
            let counted = Counted::read(selection)?;
            let rows = counted.grouped(Grouping::Process);
            let legend = counters::legend(rows.iter().map(|(_, totals)| totals));
            print(counters::processes(&rows, &counted), Class::Counters, legend)
        }
        By::Tree => {
            print(tree::table(&tracer_analysis::tree(selection)?, window), Class::Lifecycle, "")
        }
        By::Function => {
            let rows = tracer_analysis::functions(selection, UnnamedFrames::ByAddress)?;
            print(
                views::functions(&rows).done().ranked(views::ranks_by_event(&rows)),
                Class::Samples,
                "",
            )
        }
        By::Call => {
            let mut rows = tracer_analysis::calls(selection)?;
            tracer_analysis::count_calls(selection, &mut rows)?;
            let table =
                calls::with_counters(calls::table(&rows, "FUNCTION", window), &rows, window);
            let mut notes = print(table, Class::Calls, "")?;
            if args.rows.format == Format::Table {
                calls::write_details(&rows, args.rows.limit(), window, out)?;
            }
            if let Some(left_out) = calls::left_out(selection, losses) {
                // That is then why there are no rows.
                notes.retain(|_| !rows.is_empty());
                notes.push(left_out);
            }
            Ok(notes)
        }
        By::Mark => {
            let rows = tracer_analysis::marks(selection)?;
            let cut = args.rows.print(views::marks(&rows, "MARK", window), out)?;
            let none = "there are no marks here; they come from --probe usdt:BINARY:PROVIDER:NAME";
            Ok(Vec::from_iter(cut.or(rows.is_empty().then(|| none.into()))))
        }
        By::Reason => {
            let groups = tracer_analysis::waits(selection, Grouping::Pool, Detail::Locks)?.groups;
            print(views::reasons(&tracer_analysis::by_reason(&groups)), Class::Sched, views::DELAY)
        }
        By::Wait => {
            let rows =
                tracer_analysis::waits(selection, Grouping::Pool, Detail::EveryPlace)?.groups;
            print(views::waits(&rows).done(), Class::Sched, views::DELAY)
        }
    }
}

fn print(
    args: &Args,
    selection: &Selection,
    table: Table,
    class: Class,
    legend: &str,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let empty = table.rows() == 0;
    let cut = args.rows.print(table, out)?;
    if empty {
        return Ok(vec![why_empty(selection, class)]);
    }
    if args.rows.format == Format::Table {
        out.write_all(legend.as_bytes())?;
    }
    Ok(Vec::from_iter(cut))
}
