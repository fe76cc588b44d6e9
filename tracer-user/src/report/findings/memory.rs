//! Time that was lost to memory, to interrupts and to the hypervisor.

use anyhow::Result;

use super::Context;
use crate::units::{duration, quantity};
use tracer_analysis::report::{Finding, MemoryDelay, TakenDelay, memory_delays, taken_delays};
use tracer_analysis::{MemoryLimit, Taker};
use tracer_format::schema::WaitReason;

pub fn find(context: &Context) -> Result<Vec<Finding>> {
    let reasons = [WaitReason::Memory, WaitReason::Writeback];
    let blocked =
        reasons.iter().filter_map(|it| context.summary.blocked_by_reason.get(it.as_str()));
    let reclaim = context.summary.trace.taken.reclaim_dur.unwrap_or(0);
    if blocked.fold(reclaim, |sum, dur| sum.saturating_add(*dur)) < context.min_delay() {
        return Ok(Vec::new());
    }
    let delays = memory_delays(context.selection)?;
    let notable = delays.iter().filter(|delay| delay.dur >= context.min_delay());
    Ok(notable.map(|delay| memory_finding(context, delay)).collect())
}

fn memory_finding(context: &Context, delay: &MemoryDelay) -> Finding {
    let MemoryDelay { limit, dur, parts, task, others } = delay;
    let mut who = task.label_without_ids();
    if *others > 0 {
        who += &format!(" and {}", quantity(*others as u64, "other", "others"));
    }
    let lost = duration(*dur);
    let (kind, text) = if parts.is_empty() {
        let why = "data was written faster than the disk took it";
        ("writeback", format!("{who} lost {lost} held back for dirty pages: {why}."))
    } else {
        let notable = parts.iter().filter(|(_, part)| *part >= dur / 20);
        let parts = notable.map(|(lack, part)| format!("{} {}", duration(*part), lack.label()));
        let (why, parts) = (MemoryLimit::phrase(limit.as_ref()), Vec::from_iter(parts).join(", "));
        ("memory", format!("{who} lost {lost} {why}: {parts}."))
    };
    let is_blocked = context.may_matter(&[WaitReason::Memory, WaitReason::Writeback]);
    let command = context.command("report", if is_blocked { "--by wait" } else { "--by process" });
    Finding { kind, text, command, dur: Some(*dur) }
}

pub fn find_taken_time(context: &Context) -> Result<Vec<Finding>> {
    let all = context.summary.trace.taken;
    if all.irq_dur.max(all.steal_dur) < Some(context.min_delay()) {
        return Ok(Vec::new());
    }
    let finding = |TakenDelay { taker, task, dur, cpu }: TakenDelay| Finding {
        kind: taker.as_str(),
        text: format!(
            "{} took {} ({:.0}%) of the time that {} had a CPU.",
            if taker == Taker::Interrupts { "Interrupts" } else { "The hypervisor" },
            duration(dur),
            100.0 * dur as f64 / cpu.max(1) as f64,
            task.label_without_ids()
        ),
        command: context.command("report", "--by thread"),
        dur: Some(dur),
    };
    let delays = taken_delays(context.selection)?.into_iter();
    Ok(delays.filter(|delay| delay.dur >= context.min_delay()).map(finding).collect())
}
