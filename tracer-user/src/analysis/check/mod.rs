//! Verifies that nothing is damaged or missing, and the invariants of the trace format:
//!
//! 1. A thread's runs and waits tile its recorded life.
//! 2. Runs on one CPU never overlap.
//! 3. Every id that a row uses exists in its table.
//!
//! A first pass over every table checks ids and single rows. A second follows the runs and waits
//! in time.

mod ids;
#[cfg(test)]
mod tests;
mod tiling;

use std::collections::BTreeMap;
use std::iter;

use anyhow::Result;

use self::ids::Ids;
use self::tiling::{Stretch, Tiling};
use super::order::sorted;
use crate::schema::{
    Call, CallCounter, Counter, Exec, Exit, Fork, Frame, Gap, GapReason, Mapping, Mark, Nanos, Run,
    Sample, Stack, Table, Task, Throttle, Title, Wait,
};
use crate::store::{Trace, TraceState};

/// How many violations of each rule are spelled out.
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Whole,
    ThreadsTile,
    CpusExclusive,
    IdsExist,
    Durations,
}

/// The violations of one rule.
#[derive(Debug, Default)]
pub struct Broken {
    pub count: u64,
    pub examples: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub runs: u64,
    pub waits: u64,
    pub broken: BTreeMap<Rule, Broken>,
}

impl Verdict {
    fn violate(&mut self, rule: Rule, describe: impl FnOnce() -> String) {
        let broken = self.broken.entry(rule).or_default();
        broken.count += 1;
        if broken.examples.len() < EXAMPLES {
            broken.examples.push(describe());
        }
    }

    fn duration(&mut self, table: &str, ts: Nanos, column: &str, dur: Option<Nanos>) {
        if let Some(dur) = dur.filter(|&dur| dur < 0 || ts.checked_add(dur).is_none()) {
            self.violate(Rule::Durations, || format!("{table}: {column} is {dur} at ts {ts}"));
        }
    }

    fn wait_durations(&mut self, wait: &Wait) {
        let Wait { ts, dur, runq_dur, throttled_dur, .. } = *wait;
        self.duration("waits", ts, "dur", Some(dur));
        self.duration("waits", ts, "runq_dur", runq_dur);
        self.duration("waits", ts, "throttled_dur", throttled_dur);
        let runnable = runq_dur.unwrap_or(0).saturating_add(throttled_dur.unwrap_or(0));
        if (0..runnable).contains(&dur) {
            self.violate(Rule::Durations, || {
                format!("waits: runq_dur + throttled_dur is {runnable} but dur is {dur} at ts {ts}")
            });
        }
    }
}

/// Tables that can be read more than once.
trait Source {
    fn read<T: Table + Clone + 'static>(&self) -> impl Iterator<Item = Result<T>>;

    fn each<T: Table + Clone + 'static>(&self, mut visit: impl FnMut(T)) -> Result<()> {
        self.read().try_for_each(|row| row.map(&mut visit))
    }
}

impl Source for Trace {
    fn read<T: Table + Clone + 'static>(&self) -> impl Iterator<Item = Result<T>> {
        self.rows(None)
    }
}

pub fn check(trace: &Trace) -> Result<Verdict> {
    let manifest = trace.manifest();
    let complete = manifest.state == TraceState::Complete;
    trace.verify()?;
    let mut verdict = verify(trace, if complete { Nanos::MAX } else { manifest.complete_until })?;
    // Each is named, since each is a file to fetch again.
    let examples = trace.damage();
    if examples.is_empty() {
        trace.each(|Gap { ts, class, reason, .. }| {
            if reason == GapReason::Damaged {
                verdict.violate(Rule::Whole, || {
                    format!(
                        "it was copied from a damaged trace, and lacks {} rows from ts {ts}",
                        class.as_str()
                    )
                });
            }
        })?;
    } else {
        verdict.broken.insert(Rule::Whole, Broken { count: examples.len() as u64, examples });
    }
    Ok(verdict)
}

/// The first violations in rows that were never stored. Unless they are `complete`, they are
/// taken to be whole up to their last clock reading.
#[cfg(test)]
pub fn check_rows(rows: &crate::schema::Rows, complete: bool) -> Vec<String> {
    let last_flush = rows.clocks.iter().map(|clock| clock.ts).max().unwrap_or(Nanos::MIN);
    let verdict = verify(rows, if complete { Nanos::MAX } else { last_flush }).unwrap();
    verdict.broken.into_values().flat_map(|broken| broken.examples).collect()
}

fn verify(source: &impl Source, complete_until: Nanos) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    let mut ids = Ids::default();
    let mut tiling = Tiling::new(complete_until);

    source.each(|run: Run| {
        ids.tasks.used("runs.task_id", Some(run.task_id.0));
        verdict.runs += 1;
        verdict.duration("runs", run.ts, "dur", Some(run.dur));
    })?;
    source.each(|wait: Wait| {
        ids.tasks.used("waits.task_id", Some(wait.task_id.0));
        ids.tasks.used("waits.prev_task_id", wait.prev_task_id.map(|id| id.0));
        ids.tasks.used("waits.waker_task_id", wait.waker_task_id.map(|id| id.0));
        ids.stacks.used("waits.stack_id", wait.stack_id.map(|id| id.0));
        verdict.waits += 1;
        verdict.wait_durations(&wait);
    })?;
    other_tables(source, &mut ids, &mut verdict)?;
    source.each(|gap: Gap| {
        verdict.duration("gaps", gap.ts, "dur", Some(gap.dur));
        tiling.add_gap(&gap);
    })?;
    source.each(|task: Task| {
        ids.tasks.define("tasks.task_id", task.task_id.0, &mut verdict);
        ids.processes.exists(task.process_id.0);
        ids.processes.used("tasks.parent_process_id", task.parent_process_id.map(|id| id.0));
        tiling.add_task(task);
    })?;
    ids.find_missing(&mut verdict);

    let mut runs = sorted(|| source.read::<Run>().map(|run| Ok(Stretch::from(&run?))))?;
    let mut waits = sorted(|| source.read::<Wait>().map(|wait| Ok(Stretch::from(&wait?))))?;
    let earliest = || {
        let wait = waits.peek()?;
        runs.next_if(|run| wait.is_none_or(|wait| *run <= wait))?
            .map_or_else(|| waits.next(), |run| Ok(Some(run)))
    };
    tiling.follow(iter::repeat_with(earliest).map_while(Result::transpose), &mut verdict)?;
    Ok(verdict)
}

fn other_tables(source: &impl Source, ids: &mut Ids, verdict: &mut Verdict) -> Result<()> {
    source.each(|fork: Fork| {
        ids.tasks.used("forks.task_id", Some(fork.task_id.0));
        ids.tasks.used("forks.child_task_id", Some(fork.child_task_id.0));
    })?;
    source.each(|exec: Exec| ids.tasks.used("execs.task_id", Some(exec.task_id.0)))?;
    source.each(|title: Title| {
        ids.tasks.used("titles.task_id", Some(title.task_id.0));
        verdict.duration("titles", title.ts, "dur", Some(title.dur));
    })?;
    source.each(|exit: Exit| {
        ids.tasks.used("exits.task_id", Some(exit.task_id.0));
        verdict.duration("exits", exit.ts, "thread_cpu_dur", exit.thread_cpu_dur);
        verdict.duration("exits", exit.ts, "process_cpu_dur", exit.process_cpu_dur);
    })?;
    source.each(|sample: Sample| {
        ids.tasks.used("samples.task_id", Some(sample.task_id.0));
        ids.stacks.used("samples.stack_id", sample.stack_id.map(|id| id.0));
        verdict.duration("samples", sample.ts, "cpu_dur", sample.cpu_dur);
    })?;
    source.each(|counter: Counter| {
        ids.tasks.used("counters.task_id", Some(counter.task_id.0));
        verdict.duration("counters", counter.ts, "dur", Some(counter.dur));
    })?;
    source.each(|row: Throttle| verdict.duration("throttles", row.ts, "dur", Some(row.dur)))?;
    source.each(|mark: Mark| ids.tasks.used("marks.task_id", mark.task_id.map(|id| id.0)))?;
    source
        .each(|row: Mapping| ids.processes.used("mappings.process_id", Some(row.process_id.0)))?;
    source.each(|row: CallCounter| ids.calls.used("call_counters.call_id", Some(row.call_id.0)))?;
    source.each(|call: Call| {
        ids.calls.define("calls.call_id", call.call_id.0, verdict);
        ids.tasks.used("calls.task_id", Some(call.task_id.0));
        ids.tasks.used("calls.end_task_id", call.end_task_id.map(|id| id.0));
        verdict.duration("calls", call.ts, "dur", call.dur);
        verdict.duration("calls", call.ts, "cpu_dur", call.cpu_dur);
        verdict.duration("calls", call.ts, "seen_dur", call.seen_dur);
    })?;
    source.each(|stack: Stack| {
        ids.stacks.define("stacks.stack_id", stack.stack_id.0, verdict);
        for frame in stack.frame_ids {
            ids.frames.used("stacks.frame_ids", Some(frame.0));
        }
    })?;
    source.each(|frame: Frame| ids.frames.define("frames.frame_id", frame.frame_id.0, verdict))
}
