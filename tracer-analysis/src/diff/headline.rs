//! Finds what accounts for the change of the metric.

use super::row::{Both, Kind, Measure, RUNNING, Row, RowKey, Verdict};
use super::side::Side;
use tracer_format::schema::{Name, Nanos};

/// A part of the critical path is named if it has this share of the change.
const NOTABLE_SHARE: f64 = 0.2;

/// A row that leads the result, whether or not it changed.
pub struct Change {
    pub row: Row,
    pub cause: Option<Cause>,
}

pub enum Cause {
    /// This function changed most, by this much.
    Function(Name, Nanos),
    /// These parts of the critical path changed most. If the first is more running, `function` may
    /// say where.
    Path { parts: Vec<(PathPart, Nanos)>, function: Option<(Name, Nanos)> },
    /// The 99th percentile did not surely change, but this median rose.
    SlowerMedian(Box<Row>),
    /// The calls changed most in their time off the CPU.
    OffCpu,
}

#[derive(PartialEq)]
pub enum PathPart {
    /// The path ran, and the total CPU time changed with it.
    Running,
    /// The total CPU time did not change so, but the path's wait on futexes for running threads did.
    RunningBehindFutex,
    /// The path ran, and neither of those accounts for the change.
    RunningUnaccounted,
    /// Any other state, by the name of its row.
    Other(Name),
}

/// Returns the metric's row, followed by the wall time if that changed more than CPU time explains.
pub fn headline(rows: &[Row], metric: &Row, sides: Both<&Side>) -> Vec<Change> {
    let cause = match metric.key.measure {
        Measure::Wall => cause_of_wall(rows, metric, sides),
        Measure::Cpu => function_cause(rows, metric, 0),
        _ => cause_of_calls(rows, metric, sides),
    };
    let mut changes = vec![Change { row: metric.clone(), cause }];
    // Time that went to waiting is in no function, and would be missed.
    if let Some(wall) = RowKey::WALL.find(rows).filter(|wall| wall.has_changed())
        && metric.key.measure == Measure::Cpu
        && !accounts_for(metric.change(), wall.change())
    {
        changes.push(Change { row: wall.clone(), cause: cause_of_wall(rows, wall, sides) });
    }
    changes
}

fn accounts_for(part: Nanos, whole: Nanos) -> bool {
    part as f64 / whole as f64 >= 0.5
}

/// Returns the function that moved most in the same direction as `row`, if that accounts for
/// `change`. Any function accounts for a `change` of 0.
fn top_function(rows: &[Row], row: &Row, change: Nanos) -> Option<(Name, Nanos)> {
    let top = rows.iter().find(|other| {
        let agrees = !row.has_changed() || other.verdict == row.verdict;
        other.key.kind == Kind::Function && other.has_changed() && agrees
    });
    let top = top.filter(|top| change == 0 || accounts_for(top.change(), change))?;
    Some((top.key.name.clone()?, top.change()))
}

fn function_cause(rows: &[Row], row: &Row, change: Nanos) -> Option<Cause> {
    top_function(rows, row, change).map(|(name, change)| Cause::Function(name, change))
}

fn cause_of_wall(rows: &[Row], wall: &Row, sides: Both<&Side>) -> Option<Cause> {
    if !wall.has_changed() {
        return None;
    }
    let share = |row: &Row| row.change() as f64 / wall.change() as f64;
    let mut path = Vec::from_iter(rows.iter().filter(|row| row.key.kind == Kind::Path));
    path.sort_by(|a, b| share(b).total_cmp(&share(a)));
    let Some(first) = path.first() else { return function_cause(rows, wall, wall.change()) };
    let cpu = RowKey::CPU.find(rows).map_or(0, Row::change);
    let [before, after] = sides.map(|side| side.path.as_ref().map_or(0, |it| it.behind_futex));
    let part = |row: &Row| match row.key.name.as_deref().unwrap_or_default() {
        RUNNING if accounts_for(cpu, row.change()) => PathPart::Running,
        // The total work stayed the same, so the path must be waiting for more of it.
        RUNNING if accounts_for(after - before, row.change()) => PathPart::RunningBehindFutex,
        RUNNING => PathPart::RunningUnaccounted,
        other => PathPart::Other(other.into()),
    };
    let notable = 1 + path[1..].iter().take_while(|row| share(row) >= NOTABLE_SHARE).count();
    Some(Cause::Path {
        parts: path[..notable].iter().map(|row| (part(row), row.change())).collect(),
        function: top_function(rows, wall, first.change())
            .filter(|_| part(first) == PathPart::Running),
    })
}

fn cause_of_calls(rows: &[Row], row: &Row, sides: Both<&Side>) -> Option<Cause> {
    if !row.has_changed() {
        let median =
            row.median_in(rows).filter(|it| it.verdict == Verdict::More && it.before > 0)?;
        return Some(Cause::SlowerMedian(Box::new(median.clone())));
    }
    let name = row.key.name.as_ref()?;
    let [before, after] = sides.map(|side| side.timed(row.key.kind)?.functions.get(name));
    let before = before?;
    let after = after?;
    // The calls whose CPU time is known must stand for all. Go's have none, nor has one that hangs.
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
        _ if on >= off => function_cause(rows, row, 0),
        _ => Some(Cause::OffCpu),
    }
}
