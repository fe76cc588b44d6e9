//! What was unusual, in words: the story of the first stall and a list of the rest, or that there was none.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;

use super::Story;
use super::words::{on_clock, since, time_of_day, waiting, who};
use crate::analysis::explain::{Doing, Segment, Subject};
use crate::analysis::stalls::{Kind, MAX_OF_A_PROCESS, Resource, Stall, Stalls, stalls};
use crate::analysis::{Places, Primitive, Selection, Task, WallClock};
use crate::cli::output;
use crate::cli::table::{Cell, Table};
use crate::cli::units::{duration, quantity};
use crate::schema::{Call, Nanos, WaitReason};
use crate::text::inert;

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

    /// That of the first stall, if anything stands out.
    pub fn story(&self) -> Result<Option<Story<'a>>> {
        let (selection, Some(stall)) = (self.selection, self.first()) else { return Ok(None) };
        let Stall { subject, kind, .. } = stall;
        let mut story = Story::of_part(selection, subject, |segment| {
            is_part_of(kind, segment, &self.stalls.places)
        })?;
        story = match kind {
            // Whom each piece of work waited for is no cause of there being too many.
            Kind::Occupied { all: Some(_), .. } => story.summed_up(),
            _ => story.told(selection),
        };
        let (task, when) = (self.task(stall), since(selection, subject.time.start)?);
        let process =
            task.pid.filter(|&pid| Some(pid) != task.tid).map(|pid| format!(" of process {pid}"));
        let thread = story.subject(selection, subject) + &process.unwrap_or_default();
        let dur = match (stall.throughout, stall.unfinished) {
            (true, true) => format!("all {} of the trace", duration(subject.dur())),
            (_, true) => format!("at least {}{when}", duration(subject.dur())),
            _ => format!("{}{when}", duration(subject.dur())),
        };
        let mut first = match kind {
            Kind::Stopped => format!("{thread} was stopped or frozen for {dur}"),
            Kind::Call { usual } => {
                let usual = usual
                    .filter(|&it| it < subject.dur())
                    .map(|it| format!("; 9 in 10 take under {}", round(it)));
                story.opening(selection, subject)? + &usual.unwrap_or_default()
            }
            Kind::Wait { usual: Some(usual), .. } if subject.dur() > *usual => {
                format!(
                    "{thread} stalled for {dur}; 9 in 10 of its waits there take under {}",
                    round(*usual)
                )
            }
            Kind::Wait { .. } => format!("{thread} stalled for {dur}"),
            Kind::Busy { usual } => format!(
                "{thread} was busy without a break for {dur}; 9 times in 10 it is done within {}",
                round(*usual)
            ),
            Kind::Occupied { usual, all } => {
                let all = all.map(|workers| {
                    let all = match workers {
                        1 => "It is the only worker".into(),
                        _ => format!("Nor did any other of the {workers} workers"),
                    };
                    format!(". {all}, so any new work had to queue: there are too few for the load, or the work has become slower")
                });
                let (usual, all) = (round(*usual), all.unwrap_or_default());
                format!(
                    "{thread} did not get back to waiting for work for {dur}; 9 times in 10 it does within {usual}{all}"
                )
            }
            Kind::Shortage { resource, lost, stretch: whole @ stretch, threads } => {
                let (name, lost, stretch) = (who(task, false), duration(*lost), duration(*stretch));
                let own = duration(story.total);
                match threads {
                    1 if subject.dur() < *whole => format!(
                        "{thread} {}: it lost {lost} in {stretch}, and {own} in the {dur}",
                        lacked(*resource)
                    ),
                    1 => format!("{thread} {}: it lost {own} in {dur}", lacked(*resource)),
                    _ => format!(
                        "{name} {}: its {threads} threads lost {lost} in {stretch}. One, {thread}, lost {own} in {dur}",
                        lacked(*resource)
                    ),
                }
            }
        };
        let more =
            self.rows.first().filter(|_| !matches!(kind, Kind::Occupied { all: Some(_), .. }));
        if let Some(more @ 1..) = more.map(|row| row.threads - 1) {
            let at_least = if more + 1 >= MAX_OF_A_PROCESS { "at least " } else { "" };
            first += &format!(
                ". The same goes for {at_least}{} like it",
                quantity(more as u64, "other thread", "other threads")
            );
        }
        story.sentences.insert(0, first + ".");
        self.add_coincidence(&mut story);
        Ok(Some(story))
    }

    /// Where a path ends in a timeout or a hang, a stall elsewhere at that time is the next thing to look at.
    pub fn add_coincidence(&self, story: &mut Story) {
        let notable = || story.lines.iter().filter(|line| story.share(line.excess()) >= 5.0);
        let is_elsewhere = |stall: &&Stall| {
            let (time, own) = (&stall.subject.time, &story.time);
            let shared = time.end.min(own.end).saturating_sub(time.start.max(own.start));
            shared >= own.end.saturating_sub(own.start) / 2
                && notable().all(|line| line.task.thread_id != self.task(stall).thread_id)
        };
        // One that waits for an answer, or in the same place, is most likely another victim.
        let may_be_a_cause = |stall: &&Stall| match &stall.kind {
            Kind::Stopped => true,
            Kind::Wait { blocked, place, primitive, .. } => {
                (blocked.is_writing()
                    || blocked.is_for_a_file_lock()
                    || blocked.uninterruptible
                    || *primitive == Some(Primitive::Lock))
                    && notable().all(|line| line.place.as_ref().map(|it| &it.0) != place.as_ref())
            }
            _ => false,
        };
        let others = self.stalls.found.iter().filter(is_elsewhere).filter(may_be_a_cause);
        let other = others.min_by_key(|it| !matches!(it.kind, Kind::Stopped));
        if let Some(stall) = other.filter(|_| story.ends_without_an_answer()) {
            let (task, dur) = (self.task(stall), duration(stall.subject.dur()));
            story.sentences.push(format!(
                "At the same time, for {dur}, {} was {}.",
                who(task, true),
                what(stall)
            ));
        }
    }

    /// `shown` is what will be explained all the same.
    pub fn write_all_clear(&self, out: &mut dyn Write, shown: Option<&Subject>) -> Result<()> {
        let Stalls { threads, silent, pause, unseen, .. } = &self.stalls;
        let dur = duration(self.time.end.saturating_sub(self.time.start));
        let from = time_of_day(self.selection, self.time.start)?.map(|it| format!(" from {it}"));
        let (time, all) = (
            format!("the {dur}{}", from.unwrap_or_default()),
            quantity(*threads as u64, "thread", "threads"),
        );
        if *unseen >= self.time.end.saturating_sub(self.time.start) / 2 {
            let unseen = duration(*unseen);
            return Ok(writeln!(
                out,
                "The trace cannot tell what was unusual in {time}, as records are missing for {unseen} of it; `tracer report` says why."
            )?);
        }
        if silent == threads && *threads > 0 {
            let remedy = "`tracer report --by wait` shows where they wait";
            return Ok(writeln!(
                out,
                "The trace cannot tell idle from stuck: of {all}, none ran in {time}. {remedy}."
            )?);
        }
        let mut text = format!(
            "Nothing stands out in {time}: of {all}, none was stopped or starved of CPU, or waited far longer than it usually does.\n"
        );
        if let Some(pause) = pause {
            let (thread, dur) = (who(self.task(pause), true), duration(pause.subject.dur()));
            let middle = pause.subject.time.start.midpoint(pause.subject.time.end);
            let at = duration(middle.saturating_sub(self.selection.window.trace.start));
            let next = if shown.is_some() {
                "This is its path:".into()
            } else {
                format!("`--at {at}` shows its path.")
            };
            text += &format!(
                "{thread} was quiet for {dur}, which is long for it, but may only have had no work. {next}\n"
            );
        }
        let call = self.selection.rows::<Call>().next().transpose()?;
        const UNSEEN: &str = "What is always slow, was stuck before the trace, or waits inside a runtime such as Go's may not stand out";
        text += &match (shown, call) {
            (Some(_), _) if pause.is_some() => String::new(),
            (Some(Subject { call: Some(_), .. }), _) => "This was the longest call then:\n".into(),
            (Some(_), _) => "This thread waited longest for a CPU or a disk, or failing that ran longest; --tid chooses another:\n".into(),
            (None, Some(call)) => format!("{UNSEEN}: try `tracer explain --slowest '{}'`.", call.function),
            (None, None) => format!("{UNSEEN}: `tracer report` shows where the time goes, and `tracer record --probe` times a function."),
        };
        Ok(text.split('\n').try_for_each(|line| writeln!(out, "{}", inert(line)))?)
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
            .data("kind", move |row| Cell::text(kind(&stall(row).kind)))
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

/// A thread that is short of something idles in between, which would bury the cause.
fn is_part_of(kind: &Kind, segment: &Segment, places: &Places) -> bool {
    let Kind::Shortage { resource, .. } = kind else { return true };
    let own = match &segment.doing {
        Doing::Blocked(blocked, _) => Some(blocked),
        _ => None,
    };
    let reason = segment.via.first().map(|waiter| &waiter.blocked).or(own).map(|it| it.reason);
    match resource {
        Resource::Cpu => {
            reason.is_none() && matches!(segment.doing, Doing::Queued(_) | Doing::Throttled(_))
        }
        Resource::Memory => reason == Some(Some(WaitReason::PageFault)),
        Resource::Disk => reason == Some(Some(WaitReason::Disk)),
        Resource::Lock(place) => {
            let stack =
                segment.via.first().map_or(segment.stacks.first().map(|it| it.0), |it| it.stack);
            reason == Some(Some(WaitReason::Futex)) && places.of(stack) == *place
        }
    }
}

fn lacked(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpu => "was short of CPU",
        Resource::Memory => "kept waiting for pages",
        Resource::Disk => "kept waiting for a disk that was slower than usual",
        Resource::Lock(_) => "kept waiting for a lock",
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

fn kind(kind: &Kind) -> &'static str {
    match kind {
        Kind::Stopped => "stopped",
        Kind::Call { .. } => "call",
        Kind::Wait { .. } => "wait",
        Kind::Busy { .. } => "busy",
        Kind::Occupied { .. } => "occupied",
        Kind::Shortage { resource: Resource::Cpu, .. } => "cpu",
        Kind::Shortage { resource: Resource::Disk, .. } => "disk",
        Kind::Shortage { resource: Resource::Memory, .. } => "page_faults",
        Kind::Shortage { resource: Resource::Lock(_), .. } => "lock",
    }
}

/// A bound is a round number, and `2.00ms` would pass for a measurement.
fn round(bound: Nanos) -> String {
    duration(bound).replace(".00", "").replace(".0", "")
}
