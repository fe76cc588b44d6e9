//! The bare report: one screen with what a person wants first.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;

use super::overview::Overview;
use super::unusual::Unusual;
use super::{calls, counters, views};
use crate::select::why_empty;
use crate::table::{self, Cell, Format, Table};
use crate::{output, units};
use tracer_analysis::{
    self, Counted, Detail, FunctionCost, Group, Grouping, Loss, Selection, UnnamedFrames, Usage,
    WaitGroup, WallClock, Window,
};
use tracer_format::schema::{Class, Nanos, WaitReason};
use tracer_format::text::escape_controls;

const SCREEN_LINES: usize = 29;
const SCREEN_WIDTH: usize = 100;
/// The first column of every section is at least this wide, so that they line up.
const LEAD: usize = 34;
const SECTION_ROWS: usize = 8;
const MORE: &str = "More: tracer neighbors; tracer report --by container|process|thread|tree|function|call|wait|...";

const IDLE_ROWS: usize = 3;
/// Less of the window than one part in this many is not worth a row among the blocked.
const NEGLIGIBLE: Nanos = 1000;
const NEVER_NEGLIGIBLE: Nanos = 100_000_000;
/// The blocked come first if a row has one part in this many. Healthy programs wait for disks too.
const LEADING_SHARE: Nanos = 20;
const LEADING_SHARE_OF_DISK: Nanos = 2;
/// They also do after a single wait this long.
const LEADING_WAIT: Nanos = 500_000_000;

/// Each table, with its key in JSON.
pub type Sections<'a> = Vec<(&'static str, Table<'a>)>;

/// Returns why it is empty, if it is.
pub fn write(
    selection: &Selection,
    losses: &[Loss],
    format: Format,
    limit: Option<usize>,
    out: &mut dyn Write,
) -> Result<Option<String>> {
    gather(selection, losses, format != Format::Json, |overview, mut sections, unusual| {
        sections.iter_mut().for_each(|(_, table)| table.limit(limit.unwrap_or(usize::MAX)));
        let empty = sections.iter().all(|(_, table)| table.rows() == 0);
        if format == Format::Json {
            write!(out, "{{\"trace\": {}", table::json(&overview.json()))?;
            write!(
                out,
                ",\n\"headline\": {}",
                table::json(&unusual.as_ref().map(Unusual::headline).into())
            )?;
            for (key, table) in sections.into_iter().chain([("gaps", views::losses(losses))]) {
                write!(out, ",\n\"{key}\": ")?;
                table.write_json(out)?;
            }
            writeln!(out, "}}")?;
        } else if !empty || (selection.filter.is_empty() && selection.window.is_whole_trace()) {
            sections.retain(|(_, table)| table.rows() > 0);
            let mut head = overview.lines();
            if let Some(unusual) = unusual {
                let more = format!(
                    "`{}` shows the path, and what else stood out.",
                    unusual.command(selection)
                );
                head.extend([String::new(), format!("UNUSUAL: {}", unusual.headline()), more]);
            }
            write_screen(&head, sections, limit.is_none(), out)?;
        }
        Ok(empty.then(|| why_empty(selection, Class::Sched)))
    })
}

/// Reads the trace, and lends the result to `show`.
pub fn gather<T>(
    selection: &Selection,
    losses: &[Loss],
    for_people: bool,
    show: impl FnOnce(&Overview, Sections, Option<Unusual>) -> Result<T>,
) -> Result<T> {
    Unusual::during(selection, |unusual| {
        tables(selection, losses, for_people, |overview, sections| {
            show(overview, sections, unusual()?)
        })
    })
}

fn tables<T>(
    selection: &Selection,
    losses: &[Loss],
    for_people: bool,
    show: impl FnOnce(&Overview, Sections) -> Result<T>,
) -> Result<T> {
    let window = &selection.window;
    let waits = tracer_analysis::waits(selection, Grouping::Name, Detail::Locks)?;
    let mut users = waits.usage.grouped(Grouping::Command);
    let mut usage = Usage::default();
    let recorder = waits.usage.of_recorder().filter(|_| selection.filter.is_empty());
    let everyone = || users.iter().chain(&recorder);
    everyone().for_each(|(_, user)| usage.merge(user));
    let overview = Overview {
        selection,
        losses,
        time: WallClock::read(&selection.trace)?.time(window.start()),
        usage: (!selection.lacks(Class::Sched)).then_some(usage),
        recorder_cpu: recorder.as_ref().map(|(_, usage)| usage.cpu),
        processes: everyone().map(|(group, _)| group.processes).sum(),
        threads: everyone().map(|(group, _)| group.threads).sum(),
    };

    let mut queued = users.clone();
    queued.retain(|(_, usage)| usage.off_cpu.runnable() > 0);
    queued.sort_by_key(|(_, usage)| Reverse(usage.off_cpu.runnable()));
    users.retain(|(_, usage)| usage.cpu > 0);
    let mut blocked = waits.groups;
    blocked.retain(|group| group.totals.blocked() > 0);
    let min = (window.dur() / NEGLIGIBLE).clamp(1, NEVER_NEGLIGIBLE);
    blocked.sort_by_key(|group| group.totals.blocked_rank(min));
    let (held, others) =
        blocked.split_at(blocked.partition_point(|group| group.totals.blocked_delay() >= min));
    let mut functions = tracer_analysis::functions(selection, UnnamedFrames::ByModule)?;
    functions.retain(|row| row.own.samples > 0);
    let mut profiles = functions.chunk_by(|a, b| a.event == b.event);
    let several = profiles.clone().count() > 1;
    let counted = Counted::read(selection)?;
    let counts = counted.grouped(Grouping::Command);
    let (probed, marks) = (tracer_analysis::calls(selection)?, tracer_analysis::marks(selection)?);

    let mut sections = vec![
        ("cpu", cpu(&users, window)),
        ("runq", runq(&queued, window)),
        ("blocked", held_up(if for_people { held } else { &blocked })),
        ("counters", counters::commands(&counts, &counted, processes_label)),
        ("functions", hot_functions(profiles.next().unwrap_or_default(), several)),
    ];
    if for_people {
        sections.extend(profiles.map(|rows| ("functions", hot_functions(rows, several))));
    }
    sections.push((
        "calls",
        calls::with_unfinished(calls::table(&probed, "PROBED CALLS", window), window).done(),
    ));
    sections.push(("marks", views::marks(&marks, "MARKS", window)));
    if for_people {
        sections.push(("idle", other_waits(others)));
        if held.iter().any(|group| leads(group, window)) {
            sections[..3].rotate_right(1);
        }
    }
    show(&overview, sections)
}

fn leads(WaitGroup { totals, reason, .. }: &WaitGroup, window: &Window) -> bool {
    let is_disk = *reason == Some(WaitReason::Disk.as_str());
    let share = if is_disk { LEADING_SHARE_OF_DISK } else { LEADING_SHARE };
    totals.forced > window.dur() / share || totals.forced.min(totals.max) >= LEADING_WAIT
}

fn write_screen(
    head: &[String],
    mut tables: Sections,
    fit: bool,
    out: &mut dyn Write,
) -> Result<()> {
    if fit {
        // The idle make room, rather than leave every other table with a single row.
        let is_crowded = head.len() + 4 * tables.len() + 2 > SCREEN_LINES;
        if is_crowded && tables.iter().any(|(key, _)| *key == "blocked") {
            tables.retain(|(key, _)| *key != "idle");
        }
        // A section and the closing hint each take two lines besides their rows.
        let mut spare = SCREEN_LINES.saturating_sub(head.len() + 2 * (tables.len() + 1));
        for rows in 1..=SECTION_ROWS {
            for (key, table) in tables.iter_mut().filter(|(_, table)| table.rows() >= rows) {
                if (spare > 0 && (rows <= IDLE_ROWS || *key != "idle")) || rows == 1 {
                    table.limit(rows);
                    spare = spare.saturating_sub(1);
                }
            }
        }
    }
    head.iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
    let width = output::terminal_width().unwrap_or(SCREEN_WIDTH).min(SCREEN_WIDTH);
    for (_, table) in &mut tables {
        let (shown, rows) = (table.shown().count(), table.rows());
        if shown < rows {
            table.subtitle(&format!(" ({shown} of {})", units::count(rows as u64)));
        }
        writeln!(out)?;
        table.write_text(out, LEAD, width)?;
    }
    if !tables.is_empty() {
        writeln!(out, "\n{MORE}")?;
    }
    Ok(())
}

fn processes_label(group: &Group) -> Cell {
    let comm = &group.leader.comm;
    let label = match group.pid {
        Some(pid) => format!("{comm} {pid}"),
        None => format!("{comm} x{}", units::count(group.processes)),
    };
    views::placed(label, group)
}

fn cpu<'a>(rows: &'a [(Group<'a>, Usage)], window: &Window) -> Table<'a> {
    let wall = window.dur();
    (views::commands(rows, window)
        .hidden()
        .show("WHO USED THE CPU", |(group, _)| processes_label(group)))
    .show("CPU", |(_, usage)| Cell::Dur(usage.cpu))
    .show("CPU%", move |(_, usage)| Cell::Share(usage.cpu, wall))
    .show("THREADS", |(group, _)| Cell::Count(group.threads))
    .show("SWITCHES", |(_, usage)| Cell::Count(usage.switches))
    .done()
}

fn runq<'a>(rows: &'a [(Group<'a>, Usage)], window: &Window) -> Table<'a> {
    (views::commands(rows, window)
        .hidden()
        .show("WHO WAITED FOR A CPU", |(group, _)| processes_label(group)))
    .show("RUNQ", |(_, usage)| Cell::Dur(usage.off_cpu.runq))
    .show("THROTTLED", |(_, usage)| usage.off_cpu.throttled.map(Cell::Dur))
    .sparse()
    .show("LONGEST", |(_, usage)| Cell::Dur(usage.max_runq))
    .show("PREEMPTED", |(_, usage)| Cell::Count(usage.preemptions))
    .done()
}

fn held_up<'a>(rows: &'a [WaitGroup<'a>]) -> Table<'a> {
    let cause = |row: &WaitGroup| if row.on_lock { Cell::text("lock") } else { views::cause(row) };
    (views::waits(rows).hidden())
        .show("WHO WAS BLOCKED", |row| views::threads_label(&row.waiter))
        .show("TIME", |row| Cell::Dur(row.totals.blocked_delay()))
        .show("WAITS", |row| Cell::Count(row.totals.waits))
        .show("REASON", cause)
        .show("WHERE, OR WOKEN BY", |row| row.place.as_ref().map_or(views::waker(row), Cell::text))
        .done()
}

fn other_waits<'a>(rows: &'a [WaitGroup<'a>]) -> Table<'a> {
    Table::of(rows)
        .show("OTHER WAITS, MAYBE IDLE", |row| views::threads_label(&row.waiter))
        .show("TIME", |row| Cell::Dur(row.totals.blocked()))
        .show("WAITS", |row| Cell::Count(row.totals.waits))
        .show("REASON", views::cause)
        .show("WOKEN BY", views::waker)
        .done()
}

fn hot_functions(rows: &[FunctionCost], several_events: bool) -> Table<'_> {
    let title = match rows.first() {
        Some(row) if several_events || row.all.dur.is_none() => {
            format!("HOT FUNCTIONS, {}", escape_controls(&row.event))
        }
        _ => "HOT FUNCTIONS".into(),
    };
    (views::functions(rows).hidden().show(&title, |row| Cell::function(&row.function)))
        .show("SELF", |row| views::amount(row.own.dur, row.own.count))
        .show("SELF%", |row| Cell::Share(row.own.weight(), row.all.weight()))
        .show("SAMPLES", |row| Cell::Count(row.own.samples))
        .show("MODULE", |row| row.module.as_deref().map(views::file_name))
        .done()
}
