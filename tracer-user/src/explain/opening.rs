//! The first sentence about a path, which says what is explained.

use anyhow::Result;

use super::times::from_with_offset;
use crate::units::{count, duration, quantity};
use tracer_analysis::Selection;
use tracer_analysis::explain::{CallGroup, PathSummary, PathTree, Subject, Topic, noun};
use tracer_analysis::stalls::{Kind, MAX_PER_PROCESS, Resource, Stall, TaskStall, TaskStallKind};
use tracer_format::schema::{Nanos, Request, RequestEnded, Side};

pub fn opening(
    selection: &Selection,
    PathSummary { topic, tree, .. }: &PathSummary,
) -> Result<String> {
    Ok(match topic {
        Topic::Subject { subject, median } => {
            let median = median.map(|(calls, median)| {
                format!("; the median of {} is {}", count(calls), duration(median))
            });
            format!("{}{}.", of_subject(selection, tree, subject)?, median.unwrap_or_default())
        }
        Topic::Contrast { name, has_other_names, calls, slow, typical } => {
            let all = match (tree.is_request, has_other_names) {
                (false, _) => format!("{} of {name}", quantity(*calls, "call", "calls")),
                (true, false) => {
                    format!("{} named {name}", quantity(*calls, "request", "requests"))
                }
                (true, true) => {
                    format!("{} such as {name}", quantity(*calls, "request", "requests"))
                }
            };
            let slowest = match slow.calls {
                1 => format!("the slowest took {}", mean(slow)),
                several => format!("{several} of the slowest took {} each", mean(slow)),
            };
            format!(
                "Of {all}, {slowest}, and {} {} each.",
                quantity(typical.calls as u64, "typical one", "typical ones"),
                mean(typical),
            )
        }
        Topic::Stall {
            stall: stall @ Stall { kind: Kind::Task(task), .. },
            similar_threads: others @ 1..,
        } => {
            let (noun, plural) = (noun(task.runtime), if *others == 1 { "" } else { "s" });
            let others = count(*others as u64);
            format!(
                "{}. The same goes for {others} other {noun}{plural} like it.",
                of_stall(selection, tree, stall)?
            )
        }
        Topic::Stall { stall, similar_threads: 0 } => of_stall(selection, tree, stall)? + ".",
        Topic::Stall { stall, similar_threads } => {
            let at_least = if similar_threads + 1 >= MAX_PER_PROCESS { "at least " } else { "" };
            let others = quantity(*similar_threads as u64, "other thread", "other threads");
            format!(
                "{}. The same goes for {at_least}{others} like it.",
                of_stall(selection, tree, stall)?
            )
        }
    })
}

fn mean(calls: &CallGroup) -> String {
    format!("{}{}", if calls.is_lower_bound { "at least " } else { "" }, duration(calls.mean))
}

/// Names the subject's thread or async task, with the title that its process gave itself.
fn thread(selection: &Selection, tree: &PathTree, subject: &Subject) -> String {
    let title = tree.title().map(|title| format!(" ({title})"));
    let task = subject.async_id.and_then(|id| tree.task_label(id));
    task.unwrap_or_else(|| selection.tasks.all()[subject.task].label()) + &title.unwrap_or_default()
}

fn of_subject(selection: &Selection, tree: &PathTree, subject: &Subject) -> Result<String> {
    let thread = thread(selection, tree, subject);
    let dur = duration(subject.dur());
    let when = from_with_offset(selection, subject.time.start)?;
    if let Some(request) = &subject.request {
        let task = request.async_id.and_then(|id| tree.task_label(id));
        let thread = task.unwrap_or_else(|| selection.tasks.all()[subject.task].label());
        return Ok(of_request(request, &dur, &format!("{thread}{when}")));
    }
    let Some(call) = &subject.call else { return Ok(format!("{thread}: {dur}{when}")) };
    let function = &call.function;
    let id = call.call_id.0;
    let (at_least, end) = match subject.is_lower_bound() {
        false => ("", ""),
        true if call.end_task_id.is_some() => ("at least ", ", whose beginning was not seen"),
        true => ("at least ", ", which was not seen to end"),
    };
    Ok(format!("{function} took {at_least}{dur} in {thread}{when}, as call {id}{end}"))
}

/// `place` has the thread and the time.
fn of_request(request: &Request, dur: &str, place: &str) -> String {
    let name = request.name.as_deref().unwrap_or("A request");
    let remote = request.remote.as_ref().filter(|_| request.side == Side::Client);
    let remote = remote.map(|remote| format!(" to {remote}")).unwrap_or_default();
    let at_least = if request.dur.is_none() { "at least " } else { "" };
    let end = match (request.ended, &request.status) {
        (RequestEnded::Response, Some(status)) if request.failed == Some(true) => {
            format!(", which failed with {status}")
        }
        (RequestEnded::Response, _) => String::new(),
        (RequestEnded::Closed, _) => ", which was closed before it was answered".into(),
        _ => ", which was not seen to end".into(),
    };
    format!(
        "{name}{remote} took {at_least}{dur} in {place}, as request {}{end}",
        request.request_id.0
    )
}

fn of_stall(selection: &Selection, tree: &PathTree, stall: &Stall) -> Result<String> {
    let subject = &stall.subject;
    let task = &selection.tasks.all()[stall.subject.task];
    let process = task
        .pid
        .filter(|&pid| Some(pid) != task.tid && subject.async_id.is_none())
        .map(|pid| format!(" of process {pid}"));
    let thread = thread(selection, tree, subject) + &process.unwrap_or_default();
    let when = from_with_offset(selection, subject.time.start)?;
    let dur = match (stall.throughout, stall.unfinished) {
        (true, true) => format!("all {} of the trace", duration(subject.dur())),
        (_, true) => format!("at least {}{when}", duration(subject.dur())),
        _ => format!("{}{when}", duration(subject.dur())),
    };
    Ok(match stall.kind {
        Kind::Task(ref task) => of_task_stall(task, &thread, &dur),
        Kind::Stopped => format!("{thread} was stopped or frozen for {dur}"),
        Kind::Call { usual } => {
            let usual = usual.map(|usual| format!("; 9 in 10 take under {}", bound(usual)));
            of_subject(selection, tree, subject)? + &usual.unwrap_or_default()
        }
        Kind::Request { median } => {
            let median =
                median.map(|median| format!("; half of the others take under {}", bound(median)));
            of_subject(selection, tree, subject)? + &median.unwrap_or_default()
        }
        Kind::Wait { usual: Some(usual), .. } => {
            let usual = bound(usual);
            format!("{thread} stalled for {dur}; 9 in 10 of its waits there take under {usual}")
        }
        Kind::Wait { usual: None, .. } => format!("{thread} stalled for {dur}"),
        Kind::Busy { usual } => format!(
            "{thread} was busy without a break for {dur}; 9 times in 10 it is done within {}",
            bound(usual)
        ),
        Kind::Occupied { usual, all } => {
            let usual = bound(usual);
            let all = all.map(too_few_workers).unwrap_or_default();
            format!(
                "{thread} did not get back to waiting for work for {dur}; 9 times in 10 it does within {usual}{all}"
            )
        }
        Kind::Pressure { resource, lost, interval_dur, threads } => {
            let lacked = lacked(resource);
            let own = duration(tree.total);
            let lost = format!("{} in {}", duration(lost), duration(interval_dur));
            match threads {
                1 if subject.dur() < interval_dur => {
                    format!("{thread} {lacked}: it lost {lost}, and {own} in the {dur}")
                }
                1 => format!("{thread} {lacked}: it lost {own} in {dur}"),
                _ => format!(
                    "{} {lacked}: its {threads} threads lost {lost}. One, {thread}, lost {own} in {dur}",
                    task.label_without_ids()
                ),
            }
        }
    })
}

fn of_task_stall(TaskStall { name, kind, .. }: &TaskStall, task: &str, dur: &str) -> String {
    let task = name.as_ref().map_or(task.into(), |name| format!("{task}, which began in {name},"));
    match *kind {
        TaskStallKind::Parked { usual: Some(usual), .. } => {
            format!("{task} stalled for {dur}; 9 in 10 such waits take under {}", bound(usual))
        }
        TaskStallKind::Parked { usual: None, .. } => format!("{task} stalled for {dur}"),
        TaskStallKind::Queued { .. } => format!("{task} was ready but got no thread for {dur}"),
        TaskStallKind::BlockedExecutor => {
            format!(
                "{task} blocked its executor's thread for {dur}, so no other task could run there"
            )
        }
        TaskStallKind::KeptThread { usual } => format!(
            "{task} stayed on its thread for {dur}; 9 times in 10 it parks or ends within {}",
            bound(usual)
        ),
    }
}

fn too_few_workers(workers: usize) -> String {
    let all = match workers {
        1 => "It is the only worker".into(),
        _ => format!("Nor did any other of the {workers} workers"),
    };
    format!(
        ". {all}, so any new work had to queue: there are too few for the load, or the work has become slower"
    )
}

fn lacked(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpu => "was short of CPU",
        Resource::Memory => "kept waiting for pages",
        Resource::Disk => "kept waiting for a disk that was slower than usual",
        Resource::Lock(_) => "kept waiting for a lock",
        Resource::Gil => "kept waiting for the GIL",
    }
}

/// Formats a histogram's bound. It is a round number, and `2.00ms` would pass for a measurement.
fn bound(bound: Nanos) -> String {
    duration(bound).replace(".00", "").replace(".0", "")
}
