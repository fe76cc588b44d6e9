//! The text that `explain` prints when nothing stands out.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;

use super::times::from;
use crate::units::{duration, quantity};
use tracer_analysis::Selection;
use tracer_analysis::explain::{AllClear, NextStep, Subject};
use tracer_format::schema::Nanos;
use tracer_format::text::escape_controls;

pub fn write(all_clear: &AllClear, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let range = |time: &Range<Nanos>| {
        let dur = duration(time.end.saturating_sub(time.start));
        from(selection, time.start).map(|from| format!("the {dur}{from}"))
    };
    let count = |threads: &usize| quantity(*threads as u64, "thread", "threads");
    let lines = match all_clear {
        AllClear::Gaps { time, gap_dur } => vec![format!(
            "The trace cannot tell what was unusual in {}, as records are missing for {} of it; `tracer report` says why.",
            range(time)?,
            duration(*gap_dur)
        )],
        AllClear::NoneRan { time, threads } => vec![format!(
            "The trace cannot tell idle from stuck: of {}, none ran in {}. `tracer report --by wait` shows where they wait.",
            count(threads),
            range(time)?
        )],
        AllClear::NoSlowRequest { time, requests, has_stalls, has_long_polls } => {
            let requests = quantity(*requests, "request", "requests");
            let (among, stalls) = match has_stalls {
                true => {
                    (" among the requests", " The threads that stalled meanwhile are listed last.")
                }
                false => ("", ""),
            };
            vec![
                format!(
                    "Nothing stands out{among} in {}: of {requests}, none was both slow and far slower than usual.{stalls}",
                    range(time)?
                ),
                match has_long_polls {
                    true => "Apart from what may be long polls, this was the slowest:".into(),
                    false => "This was the slowest:".into(),
                },
                String::new(),
            ]
        }
        AllClear::HangOrPoll { time } => vec![
            format!(
                "The trace cannot tell whether this request hangs or is a long poll: none of its name was answered, and no work was seen for it. No other stands out in {}.",
                range(time)?
            ),
            String::new(),
        ],
        AllClear::Nothing { time, threads, pause, next, has_tasks } => {
            let and_tasks = if *has_tasks { " and their async tasks" } else { "" };
            let mut lines = vec![format!(
                "Nothing stands out in {}: of {}{and_tasks}, none was stopped or starved of CPU, or waited far longer than it usually does.",
                range(time)?,
                count(threads)
            )];
            lines.extend(pause.as_ref().map(|pause| of_pause(selection, pause, next)));
            lines.extend(next_step(next, *has_tasks));
            lines
        }
    };
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?)
}

fn of_pause(selection: &Selection, pause: &Subject, next: &NextStep) -> String {
    let thread = selection.tasks.all()[pause.task].label();
    let dur = duration(pause.dur());
    let middle = pause.time.start.midpoint(pause.time.end);
    let at = duration(middle.saturating_sub(selection.window.trace.start));
    let next = match next {
        NextStep::ShowPause => "This is its path:".into(),
        _ => format!("`--at {at}` shows its path."),
    };
    format!(
        "{thread} was quiet for {dur}, which is long for it, but may only have had no work. {next}"
    )
}

/// A line that introduces a path is followed by an empty one.
fn next_step(next: &NextStep, has_tasks: bool) -> Vec<String> {
    let limits = match has_tasks {
        true => "What is always slow, or was stuck before the trace, may not stand out",
        false => {
            "What is always slow, was stuck before the trace, or waits inside Go or tokio and was recorded without --async may not stand out"
        }
    };
    match next {
        NextStep::ShowPause => vec![String::new()],
        NextStep::ShowLongestCall => vec!["This was the longest call then:".into(), String::new()],
        NextStep::ShowMostDelayedThread => vec![
            "This thread waited longest for a CPU or a disk, or failing that ran longest; --tid chooses another:".into(),
            String::new(),
        ],
        NextStep::TrySlowest(function) => vec![format!("{limits}: try `tracer explain --slowest '{function}'`.")],
        NextStep::TryReport => vec![format!(
            "{limits}: `tracer report` shows where the time goes, and `tracer record` times requests with --requests and a function with --probe."
        )],
    }
}
