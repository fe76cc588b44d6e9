//! `tracer report`

mod counters;
mod overview;
mod summary;
#[cfg(test)]
mod tests;
mod tree;
mod views;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::select::{SelectArgs, why_empty};
use super::table::{Format, Table};
use super::{output, units, warnings};
use crate::analysis::{self, Counted, Grouping, Loss, Nameless, Selection, UsageByTask};
use crate::schema::Class;

const DEFAULT_ROWS: usize = 25;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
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
    /// Latency of probed functions
    Call,
    /// Time off the CPU, by why the thread left it
    Reason,
    /// Who waited, in which system call, and who woke them
    Wait,
}

#[derive(clap::Args)]
pub struct Args {
    /// One view in full [default: a summary]
    #[arg(long, value_name = "VIEW")]
    by: Option<By>,

    #[command(flatten)]
    select: SelectArgs,

    /// How to print. A summary has no CSV form, so there it means --by process
    #[arg(long, default_value = "table")]
    format: Format,

    /// Print this many rows, or all for 0 [default: 25 in a table, all in JSON and CSV]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
}

impl Args {
    fn limit(&self) -> Option<usize> {
        self.limit.map(|rows| if rows == 0 { usize::MAX } else { rows })
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let selection = args.select.open()?;
    let losses = analysis::losses(&selection.trace, &selection.window)?;
    let note = output::print(|out| report(args, &selection, &losses, out))?;
    note.flatten().iter().for_each(|note| output::note(note));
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
) -> Result<Option<String>> {
    let by = match (args.by, args.format) {
        (Some(by), _) => by,
        (None, Format::Csv) => By::Process,
        (None, format) => return summary::write(selection, losses, format, args.limit(), out),
    };
    let mut print = |table: Table, class, legend| print(args, selection, table, class, legend, out);
    let window = &selection.window;
    match by {
        By::Process | By::Thread => {
            let grouping = if by == By::Process { Grouping::Process } else { Grouping::Thread };
            let view = if by == By::Process { views::processes } else { views::threads };
            let rows = UsageByTask::read(selection)?.grouped(grouping);
            let counted = Counted::read(selection)?;
            let counts = counters::ByLeader::new(&counted, grouping);
            print(counts.add_to(view(&rows, window)), Class::Sched, counts.legend())
        }
        By::Counter => {
            let counted = Counted::read(selection)?;
            let rows = counted.grouped(Grouping::Process);
            let legend = counters::legend(rows.iter().map(|(_, totals)| totals));
            print(counters::processes(&rows, &counted), Class::Counters, legend)
        }
        By::Tree => print(tree::table(&analysis::tree(selection)?, window), Class::Lifecycle, ""),
        By::Function => {
            let rows = analysis::functions(selection, Nameless::ByAddress)?;
            print(
                views::functions(&rows).done().ranked(views::ranks_by_event(&rows)),
                Class::Samples,
                "",
            )
        }
        By::Call => print(views::calls(&analysis::calls(selection)?, "FUNCTION"), Class::Calls, ""),
        By::Reason => {
            let rows = analysis::by_reason(
                &analysis::waits(selection, Grouping::Pool, &analysis::Places::default())?.groups,
            );
            print(views::reasons(&rows), Class::Sched, views::DELAY)
        }
        By::Wait => {
            let rows = analysis::waits(
                selection,
                Grouping::Pool,
                &analysis::Places::read(&selection.trace)?,
            )?
            .groups;
            print(views::waits(&rows).done(), Class::Sched, views::DELAY)
        }
    }
}

fn print(
    args: &Args,
    selection: &Selection,
    mut table: Table,
    class: Class,
    legend: &str,
    out: &mut dyn Write,
) -> Result<Option<String>> {
    let default = if args.format == Format::Table { DEFAULT_ROWS } else { usize::MAX };
    table.limit(args.limit().unwrap_or(default));
    let (shown, rows) = (table.shown().count() as u64, table.rows() as u64);
    let mut cut = (shown < rows).then(|| {
        format!("{} of {} rows shown; -n 0 shows all", units::count(shown), units::count(rows))
    });
    match args.format {
        Format::Json => table.write_json(out).and_then(|()| writeln!(out))?,
        Format::Csv => table.write_csv(out)?,
        Format::Table if rows == 0 => {}
        Format::Table => {
            table.write_text(out, 0, output::terminal_width().unwrap_or(usize::MAX))?;
            if let Some(cut) = cut.take() {
                writeln!(out, "({cut})")?;
            }
            out.write_all(legend.as_bytes())?;
        }
    }
    Ok(if rows == 0 { Some(why_empty(selection, class)) } else { cut })
}
