//! Kills for lack of memory, and connections that waited for TCP's timer.

use anyhow::Result;

use super::Context;
use crate::explain::shortage;
use crate::units::{duration, quantity};
use tracer_analysis::explain::OomKill;
use tracer_analysis::report::{Finding, Timeouts, killed_programs, retransmit_timeouts};

pub fn kills(context: &Context) -> Result<Vec<Finding>> {
    let finding = |(OomKill { task, ts, fields, .. }, count): (OomKill, u64)| {
        let (who, how_often) = match count {
            1 => (task.label(), ",".into()),
            _ => (task.label_without_ids(), format!(" {count} times, first")),
        };
        let (when, why) = (context.when(ts), shortage(&fields));
        let text = format!("{who} was killed for lack of memory{how_often} {when}{why}.");
        let command = context.command("report", "--by event");
        Finding { kind: "oom_kill", text, command, dur: None }
    };
    Ok(killed_programs(context.selection)?.into_iter().map(finding).collect())
}

pub fn retransmits(context: &Context) -> Result<Vec<Finding>> {
    let finding = |Timeouts { task, remote, first, count, dur }: Timeouts| {
        let whose = task.map(|task| format!(" of {}", task.label_without_ids()));
        let text = format!(
            "TCP connections{} waited at least {} for {}, first with {remote}, {}.",
            whose.unwrap_or_default(),
            duration(dur),
            quantity(count, "retransmission timeout", "retransmission timeouts"),
            context.when(first)
        );
        let command = context.command("report", "--by event");
        Finding { kind: "tcp_retransmit", text, command, dur: Some(dur) }
    };
    let all = retransmit_timeouts(context.selection)?.into_iter();
    Ok(all.filter(|timeouts| timeouts.dur >= context.min_delay()).map(finding).collect())
}
