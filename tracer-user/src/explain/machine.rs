//! A path as programs read it: every segment, as it is found.

use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{Findings, Story};
use crate::table::{Builder, Cell, Format, Stream, Table, json};
use tracer_analysis::explain::{
    self, CpuHolder, Line, Role, Segment, Subject, ThreadState, Unknown, Woken,
};
use tracer_analysis::{Selection, Task, WallClock};
use tracer_format::schema::{Name, Nanos, Stack, StackId};

type Stacks = FxHashMap<StackId, Vec<Name>>;

/// CSV has room for one table, which is the `contrast` if there is one.
pub fn write(
    selection: &Selection,
    subject: &Subject,
    contrast: Option<&Story>,
    findings: Option<&Findings>,
    format: Format,
    out: &mut dyn Write,
) -> Result<()> {
    if let Some(story) = contrast.filter(|_| format == Format::Csv) {
        return Ok(story.table(Some(0)).write_csv(out)?);
    }
    let stacks = selection
        .trace
        .rows::<Stack>(None)
        .map(|stack| stack.map(|it| (it.stack_id, it.functions)));
    let stacks = stacks.collect::<Result<Stacks>>()?;
    if format == Format::Json {
        let (task, call) = (&selection.tasks.all()[subject.task], subject.call.as_ref());
        let time = WallClock::read(&selection.trace)?.time(subject.time.start);
        let head = [
            ("time", json!(time.map(|time| time.to_string()))),
            ("ts", json!(subject.time.start)),
            ("dur", json!(subject.dur())),
            ("pid", json!(task.pid)),
            ("tid", json!(task.tid)),
            ("function", json!(call.map(|call| &*call.function))),
            ("call_id", json!(call.map(|call| call.call_id.0))),
            ("at_least", json!(subject.is_lower_bound())),
        ];
        let head = head.map(|(key, value)| format!("\"{key}\": {}, ", json(&value)));
        write!(out, "{{{}\"segments\": ", head.concat())?;
    }
    let mut stream = Stream::new(format);
    stream.write(&segments(&[], 0, &stacks), out)?;
    explain::explain(selection, std::slice::from_ref(subject), |segment| {
        Ok(stream
            .write(&segments(std::slice::from_ref(segment), subject.time.start, &stacks), out)?)
    })?;
    stream.finish(out)?;
    if let Some((story, [slow, typical])) = contrast.and_then(|story| Some((story, story.sides?))) {
        write!(out, ", \"slow_calls\": {slow}, \"typical_calls\": {typical}, \"vs_median\": ")?;
        story.table(Some(0)).write_json(out)?;
    }
    if format == Format::Json {
        if let Some(findings) = findings {
            write!(out, ", \"stalls\": ")?;
            findings.table(0, usize::MAX).write_json(out)?;
        }
        writeln!(out, "}}")?;
    }
    Ok(())
}

fn segments<'a>(rows: &'a [Segment], start: Nanos, stacks: &'a Stacks) -> Table<'a> {
    let culprit = |row: &'a Segment| culprit(&row.doing, row.task).and_then(Result::ok);
    let functions = |row: &Segment| {
        let stack = row.stacks.first().and_then(|(stack, _)| stacks.get(stack));
        Cell::List(stack.into_iter().flatten().map(|name| name.to_string()).collect())
    };
    let via = |row: &Segment| {
        let waiter = |waiter: &explain::Waiter| -> Value {
            let (task, reason) = (waiter.task, waiter.blocked.reason.map(|reason| reason.as_str()));
            json!({"pid": task.pid, "tid": task.tid, "comm": &*task.comm, "reason": reason, "unanswered": waiter.unanswered})
        };
        Cell::Array(row.via.iter().map(waiter).collect())
    };
    Table::of(rows)
        .data("start", move |row| Cell::Dur(row.time.start.saturating_sub(start)))
        .data("dur", |row| Cell::Dur(row.time.end.saturating_sub(row.time.start)))
        .data("pid", |row| row.task.pid.map(Cell::int))
        .data("tid", |row| row.task.tid.map(Cell::int))
        .data("comm", |row| Cell::text(&row.task.comm))
        .data("container", |row| row.task.container_label().map(Cell::text))
        .data("state", |row| Cell::text(state(&row.doing)))
        .data("reason", |row| reason(&row.doing).map(Cell::text))
        .data("culprit", |row| culprit_name(&row.doing, row.task))
        .data("functions", functions)
        .data("culprit_pid", move |row| culprit(row)?.pid.map(Cell::int))
        .data("culprit_tid", move |row| culprit(row)?.tid.map(Cell::int))
        .data("culprit_container", move |row| culprit(row)?.container_label().map(Cell::text))
        .data("quota", |row| match &row.doing {
            ThreadState::Throttled(quota) => quota.as_ref().map(|quota| Cell::text(&quota.cgroup)),
            _ => None,
        })
        .data("via", via)
        .done()
}

/// For the lines of a comparison.
pub fn line_columns<'a>(table: Builder<'a, Line<'a>>) -> Builder<'a, Line<'a>> {
    let doing = |line: &'a Line| match &line.role {
        Role::Waits(blocked) => ThreadState::Blocked(blocked.clone(), None),
        Role::Does(doing) => doing.clone(),
    };
    table
        .data("depth", |line| Cell::Count(line.depth as u64))
        .data("comm", |line| Cell::text(&line.task.comm))
        .data("container", |line| line.task.container_label().map(Cell::text))
        .data("state", move |line| Cell::text(state(&doing(line))))
        .data("reason", move |line| reason(&doing(line)).map(Cell::text))
        .data("culprit", move |line| culprit_name(&doing(line), line.task))
        .data("where", |line| line.place.as_ref().map(|(place, _)| Cell::text(place)))
}

fn state(doing: &ThreadState) -> &'static str {
    match doing {
        ThreadState::Running => "running",
        ThreadState::Queued(_) => "runq",
        ThreadState::Throttled(_) => "throttled",
        ThreadState::Blocked(..) => "blocked",
        ThreadState::Unknown(_) => "unknown",
    }
}

fn reason(doing: &ThreadState) -> Option<&'static str> {
    match doing {
        ThreadState::Blocked(blocked, _) => blocked.reason.map(|reason| reason.as_str()),
        ThreadState::Unknown(Unknown::Gap) => Some("gap"),
        ThreadState::Unknown(Unknown::Scope) => Some("out_of_scope"),
        ThreadState::Unknown(Unknown::NoThread) => Some("no_thread"),
        ThreadState::Running | ThreadState::Queued(_) | ThreadState::Throttled(_) => None,
    }
}

/// A task, or a word for what is none.
fn culprit<'a>(doing: &ThreadState<'a>, own: &'a Task) -> Option<Result<&'a Task, &'static str>> {
    Some(match *doing {
        ThreadState::Queued(CpuHolder::Task(task))
        | ThreadState::Blocked(_, Some(Woken::Task(task))) => Ok(task),
        ThreadState::Unknown(Unknown::Scope) => Ok(own),
        ThreadState::Queued(CpuHolder::Idle) => Err("idle"),
        ThreadState::Queued(CpuHolder::Unknown) => Err("unknown"),
        ThreadState::Throttled(_) => Err("throttled"),
        ThreadState::Blocked(_, Some(Woken::Source(source))) => Err(source.as_str()),
        ThreadState::Running
        | ThreadState::Blocked(_, None | Some(Woken::NotYet))
        | ThreadState::Unknown(_) => {
            return None;
        }
    })
}

fn culprit_name(doing: &ThreadState, own: &Task) -> Option<Cell> {
    let name =
        culprit(doing, own)?.map_or_else(|word| format!("[{word}]"), |task| task.comm.to_string());
    Some(Cell::Text(name))
}
