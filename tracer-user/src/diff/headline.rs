//! The first sentences: what happened to the metric, and what accounts for that.

use super::Comparison;
use super::tables::{label, percent, signed, verdict};
use crate::units;
use tracer_analysis::diff::{self, Doubt, Kind, Measure, Row, Verdict};
use tracer_format::schema::Nanos;

/// A part of the critical path is named if it makes this much of the change.
const NOTABLE: f64 = 0.2;

pub fn headline(comparison: &Comparison) -> Vec<String> {
    let Comparison { rows, metric, .. } = comparison;
    let Some(row) = rows.iter().find(|row| row.subject == *metric) else {
        return vec![format!("{} cannot be compared", label(metric))];
    };
    let cause = match metric.measure {
        Measure::Wall => of_wall(comparison, row),
        Measure::Cpu => function(rows, row, 0),
        _ => of_calls(comparison, row),
    };
    let mut lines = vec![sentence(row, cause)];
    // Time that went to waiting is in no function, and would be missed.
    if let Some(wall) = total(rows, Measure::Wall).filter(|wall| wall.has_changed())
        && metric.measure == Measure::Cpu
        && !accounts_for(row.change(), wall.change())
    {
        lines.push(sentence(wall, of_wall(comparison, wall)));
    }
    lines
}

fn sentence(row: &Row, cause: Option<String>) -> String {
    let (from, to) = (units::duration(row.before), units::duration(row.after));
    let least = if row.bounds[1].is_infinite() && row.doubt == Doubt::Unfinished {
        "at least "
    } else {
        ""
    };
    let share = percent(row).map(|share| format!(" ({share})")).unwrap_or_default();
    let verdict = match row.verdict {
        Verdict::More => "slower".into(),
        Verdict::Less => "faster".into(),
        _ => verdict(row),
    };
    let cause = cause.map(|cause| format!("; {cause}")).unwrap_or_default();
    format!("{} went from {from} to {least}{to}{share}: {verdict}{cause}", label(&row.subject))
}

fn total(rows: &[Row], measure: Measure) -> Option<&Row> {
    rows.iter().find(|row| (row.subject.kind, row.subject.measure) == (Kind::Total, measure))
}

fn accounts_for(part: Nanos, whole: Nanos) -> bool {
    part as f64 / whole as f64 >= 0.5
}

/// The one that moved most the same way, if that is at least half of `change`.
fn function(rows: &[Row], row: &Row, change: Nanos) -> Option<String> {
    let mover = rows.iter().find(|other| {
        let agrees = !row.has_changed() || other.verdict == row.verdict;
        other.subject.kind == Kind::Function && other.has_changed() && agrees
    });
    let mover = mover.filter(|mover| change == 0 || accounts_for(mover.change(), change))?;
    Some(format!("{} changed most, by {}", mover.subject.name.as_ref()?, signed(mover.change())))
}

fn of_wall(Comparison { rows, inputs, .. }: &Comparison, wall: &Row) -> Option<String> {
    if !wall.has_changed() {
        return None;
    }
    let share = |row: &&Row| row.change() as f64 / wall.change() as f64;
    let mut parts = Vec::from_iter(rows.iter().filter(|row| row.subject.kind == Kind::Path));
    parts.sort_by(|a, b| share(b).total_cmp(&share(a)));
    let Some(first) = parts.first() else { return function(rows, wall, wall.change()) };
    let cpu = total(rows, Measure::Cpu).map_or(0, Row::change);
    let [before, after] =
        inputs.each_ref().map(|it| it.side.path.as_ref().map_or(0, |it| it.behind_futex));
    let words = |row: &Row| match row.subject.name.as_deref().unwrap_or_default() {
        diff::RUNNING if accounts_for(cpu, row.change()) => "running",
        // As much work was done, so the path must have more of it to wait for.
        diff::RUNNING if accounts_for(after - before, row.change()) => {
            "waiting on a lock or futex for threads that ran"
        }
        diff::RUNNING => "running, though CPU time in all did not change so",
        diff::RUNQ => "queueing for a CPU",
        diff::THROTTLED => "throttled by a CPU quota",
        diff::STOPPED => "stopped",
        diff::UNKNOWN => "time that the trace cannot explain",
        "sleep" => "sleeping",
        "futex" => "waiting on a lock or futex",
        "disk" => "waiting on a disk",
        "page_fault" => "waiting in page faults",
        "poll" | "io" => "waiting for input or a timeout",
        "child" => "waiting on a child",
        _ => "blocked in the kernel",
    };
    let notable = parts.iter().take_while(|row| std::ptr::eq(*row, first) || share(row) >= NOTABLE);
    let named =
        Vec::from_iter(notable.map(|row| format!("{} {}", signed(row.change()), words(row))));
    let mover = function(rows, wall, first.change()).filter(|_| words(first) == "running");
    let mover = mover.map(|mover| format!("; {mover}")).unwrap_or_default();
    Some(format!("on its critical path, {}{mover}", named.join(" and ")))
}

fn of_calls(Comparison { rows, inputs, .. }: &Comparison, row: &Row) -> Option<String> {
    if !row.has_changed() {
        let median = diff::median_of(rows, row).filter(|median| median.verdict == Verdict::More)?;
        return Some(format!("its median is slower, by {}", percent(median)?));
    }
    let name = row.subject.name.as_ref()?;
    let [before, after] = inputs.each_ref().map(|it| it.side.calls.as_ref()?.functions.get(name));
    let (before, after) = (before?, after?);
    // They must stand for the calls: Go's have no time on a CPU, nor has one that hangs.
    if [before, after].iter().any(|it| 10 * it.on_cpu.count < 9 * it.durations.count())
        || row.bounds[1].is_infinite()
    {
        return None;
    }
    let sign = row.change().signum() as f64;
    let on = sign * (after.on_cpu.mean() - before.on_cpu.mean());
    let off = sign * (after.off_cpu.mean() - before.off_cpu.mean());
    match on.max(off) {
        ..=0.0 => None,
        _ if on >= off => function(rows, row, 0),
        _ => Some("on average, the calls changed most in their time off the CPU".into()),
    }
}
