//! Reads all that is compared of one trace. What its recording left out is `None`.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::calls::Calls;
use super::command::{CommandRun, Ending, ending};
use super::path::PathTimes;
use super::row::{Kind, RUNQ, THROTTLED};
use super::statistics::RunningVariance;
use crate::{Grouping, Loss, Selection, UNNAMED, UnnamedFrames, add, functions, losses};
use crate::{OffCpu, UsageByTask};
use tracer_format::schema::{Class, Gap, GapReason, Name, Nanos, Sample, Stack, Wait};

#[derive(Default)]
pub struct Side {
    /// The length of the window.
    pub dur: Nanos,
    pub command: Option<CommandRun>,
    pub ending: Option<Ending>,
    /// Finding the path reads the trace again, so [`Side::read`] leaves this for its caller to fill
    /// in.
    pub path: Option<PathTimes>,
    pub schedule: Option<Schedule>,
    pub profile: Option<Profile>,
    pub calls: Option<Calls>,
    /// The names of these rows depend on both traces, so this too is left for the caller.
    pub requests: Option<Calls>,
    /// Whether requests were recorded, even if the other trace has none to compare them with.
    pub has_requests: bool,
    pub losses: Vec<Loss>,
}

#[derive(Default)]
pub struct Schedule {
    pub cpu: Nanos,
    /// The blocked time for each reason, and the time of [`RUNQ`] and [`THROTTLED`].
    pub reasons: BTreeMap<&'static str, WaitSum>,
    /// The key `None` is for the tasks that are in no container.
    pub containers: BTreeMap<Option<Name>, ContainerTimes>,
    /// The maximum CPU time that gaps can hide.
    pub hidden_cpu: f64,
    /// The maximum waiting time that gaps can hide.
    pub hidden_waits: f64,
}

#[derive(Clone, Copy, Default)]
pub struct ContainerTimes {
    pub cpu: Nanos,
    pub runq: WaitSum,
    pub throttled: WaitSum,
}

#[derive(Clone, Copy, Default)]
pub struct WaitSum {
    pub count: u64,
    pub sum: Nanos,
    /// The variance of the sum.
    pub variance: f64,
}

impl WaitSum {
    fn merge(&mut self, waits: &RunningVariance, reason: &str) {
        self.count += waits.count;
        add(&mut self.sum, waits.sum);
        // A program decides when it blocks, but not when it is kept from a CPU or a lock.
        self.variance += match reason {
            RUNQ | THROTTLED | "futex" => waits.variance_of_arrivals(),
            _ => waits.variance(),
        };
    }
}

/// The samples of one event that measures time.
#[derive(Default)]
pub struct Profile {
    pub event: Name,
    pub all: RunningVariance,
    pub functions: BTreeMap<Name, FunctionTimes>,
    /// The maximum time that gaps can hide.
    pub hidden: f64,
    /// The time of the samples whose stack lacks its outer frames, or is missing.
    pub incomplete: Nanos,
    /// For each named function, the name of the row of the unnamed frames in its binary.
    pub unnamed_rows: BTreeMap<Name, Name>,
}

#[derive(Clone, Copy, Default)]
pub struct FunctionTimes {
    pub own: Nanos,
    pub own_samples: u64,
    pub total: Nanos,
    pub total_samples: u64,
}

impl Side {
    pub fn read(selection: &Selection) -> Result<Self> {
        let losses = losses(&selection.trace, &selection.window)?;
        let has = |class| (!selection.lacks(class)).then_some(selection);
        let (command, ending) = ending(selection)?;
        Ok(Self {
            dur: selection.window.dur(),
            command,
            ending,
            path: None,
            schedule: has(Class::Sched).map(Schedule::read).transpose()?,
            profile: has(Class::Samples).map(Profile::read).transpose()?.flatten(),
            calls: has(Class::Calls).map(|it| Calls::read(it, &losses)).transpose()?,
            requests: None,
            has_requests: selection.trace.manifest().settings().records(Class::Requests)
                == Some(true),
            losses,
        })
    }

    /// Returns the requests for [`Kind::Request`], and otherwise the probed calls.
    pub fn timed(&self, kind: Kind) -> Option<&Calls> {
        if kind == Kind::Request { &self.requests } else { &self.calls }.as_ref()
    }

    pub fn timed_mut(&mut self, kind: Kind) -> Option<&mut Calls> {
        if kind == Kind::Request { &mut self.requests } else { &mut self.calls }.as_mut()
    }
}

impl Schedule {
    fn read(selection: &Selection) -> Result<Self> {
        let Selection { tasks, .. } = selection;
        let mut this = Self::default();
        let label = |position: usize| tasks.all()[position].container_label().cloned();
        for (group, usage) in UsageByTask::from_runs(selection)?.grouped(Grouping::Container) {
            add(&mut this.cpu, usage.cpu);
            this.containers.entry(label(group.position)).or_default().cpu = usage.cpu;
        }
        // Variances are kept by thread name. Otherwise the one long wait of an idle thread would
        // pass for variance in the waits of all others.
        let (names, mut kinds) =
            (tasks.leaders(Grouping::Name), BTreeMap::<_, RunningVariance>::new());
        for wait in selection.rows::<Wait>() {
            let wait = wait?;
            let Some(position) = tasks.chosen(wait.task_id)? else { continue };
            let OffCpu { blocked, runq, throttled, unknown } = selection.off_cpu(&wait, position);
            let reason = wait.reason.map_or("other", |reason| reason.as_str());
            let throttled = throttled.unwrap_or(0);
            let parts = [(reason, blocked + unknown), (RUNQ, runq), (THROTTLED, throttled)];
            for (reason, dur) in parts.into_iter().filter(|&(_, dur)| dur > 0) {
                kinds.entry((names[position], reason)).or_default().add(dur);
            }
        }
        for ((leader, reason), waits) in kinds {
            this.reasons.entry(reason).or_default().merge(&waits, reason);
            let container = this.containers.entry(label(leader)).or_default();
            match reason {
                RUNQ => container.runq.merge(&waits, reason),
                THROTTLED => container.throttled.merge(&waits, reason),
                _ => {}
            }
        }
        let threads = tasks.groups(Grouping::Thread).count() as f64;
        for gap in gaps(selection, Class::Sched).chain(gaps(selection, Class::Lifecycle)) {
            let (gap, dur) = gap?;
            this.hidden_cpu += dur * cpus(selection, &gap).min(threads);
            this.hidden_waits += dur * threads;
        }
        Ok(this)
    }
}

impl Profile {
    /// Returns `None` if only events that do not measure time were sampled.
    fn read(selection: &Selection) -> Result<Option<Self>> {
        let settings = selection.trace.manifest().settings();
        let rows = functions(selection, UnnamedFrames::ByModule)?;
        let mut this = Self::default();
        match rows.first() {
            Some(row) if row.all.dur.is_none() => return Ok(None),
            Some(row) => this.event = row.event.clone(),
            None => this.event = settings.events.first().map_or("", String::as_str).into(),
        }
        for row in rows.iter().filter(|row| row.event == this.event) {
            // Only unnamed frames are told apart by their file, since two builds of a program
            // seldom have the same path.
            let file = row.module.as_ref().and_then(|module| module.rsplit('/').next());
            let name = match file.map(|file| Name::from(format!("[unnamed] in {file}"))) {
                Some(unnamed) if &*row.function == UNNAMED => unnamed,
                unnamed => {
                    this.unnamed_rows.extend(unnamed.map(|it| (row.function.clone(), it)));
                    row.function.clone()
                }
            };
            let times = this.functions.entry(name).or_default();
            add(&mut times.own, row.own.weight().max(0));
            times.own_samples += row.own.samples;
            // A stack can hold both of two functions that share a name.
            times.total = times.total.saturating_add(row.total.weight()).min(row.all.weight());
            times.total_samples = row.all.samples.min(times.total_samples + row.total.samples);
        }
        let mut complete = FxHashSet::default();
        for stack in selection.trace.rows::<Stack>(None) {
            let stack = stack?;
            complete.extend(stack.complete.then_some(stack.stack_id));
        }
        for sample in selection.rows::<Sample>() {
            let sample = sample?;
            if sample.event == this.event
                && selection.window.contains(sample.ts)
                && selection.tasks.chosen(sample.task_id)?.is_some()
            {
                let dur = sample.cpu_dur.unwrap_or(0).max(0);
                this.all.add(dur);
                if !sample.stack_id.is_some_and(|id| complete.contains(&id)) {
                    add(&mut this.incomplete, dur);
                }
            }
        }
        for gap in gaps(selection, Class::Samples) {
            let (gap, dur) = gap?;
            let counted = gap.lost.zip(this.weight()).map(|(lost, each)| lost.max(0) as f64 * each);
            this.hidden += counted.unwrap_or(dur * cpus(selection, &gap));
        }
        Ok(Some(this))
    }

    /// Returns the time that a sample stands for. Where that varies, large samples count for more.
    pub fn weight(&self) -> Option<f64> {
        (self.all.sum > 0).then(|| self.all.variance_of_arrivals() / self.all.sum as f64)
    }
}

/// Returns the gaps of a class, each with its time in the window.
fn gaps(selection: &Selection, class: Class) -> impl Iterator<Item = Result<(Gap, f64)>> {
    let window = &selection.window;
    let inside = move |gap: Gap| {
        let end = gap.lasts_until();
        let dur = window.clip(gap.ts, end) as f64;
        (gap.class == class && gap.reason != GapReason::Filtered && window.overlaps(gap.ts, end))
            .then_some((gap, dur))
    };
    selection.rows::<Gap>().filter_map(move |gap| gap.map(inside).transpose())
}

fn cpus(selection: &Selection, gap: &Gap) -> f64 {
    if gap.cpu.is_some() { 1.0 } else { selection.trace.header().cpus.max(1).into() }
}
