//! All that is compared of one trace. What its recording left out is `None`.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::command::{CommandRun, command_run};
use super::statistics::Scatter;
use crate::analysis::distribution::{Distribution, Distributions};
use crate::analysis::usage::{OffCpu, UsageByTask};
use crate::analysis::{
    Grouping, Loss, Nameless, Selection, UNNAMED, add, calls, functions, losses,
};
use crate::schema::{Call, Class, Ended, Gap, GapReason, Name, Nanos, Sample, Stack, Wait};

#[derive(Default)]
pub struct Side {
    /// The window's.
    pub dur: Nanos,
    pub command: Option<CommandRun>,
    /// The signal that ended the launched command.
    pub killed: Option<i32>,
    pub schedule: Option<Schedule>,
    pub profile: Option<Profile>,
    pub calls: Option<Calls>,
    pub losses: Vec<Loss>,
}

#[derive(Default)]
pub struct Schedule {
    pub cpu: Nanos,
    /// Blocked time by its reason, and [`RUNQ`] and [`THROTTLED`].
    pub reasons: BTreeMap<&'static str, Waited>,
    /// `None` is for the tasks that are in none.
    pub containers: BTreeMap<Option<Name>, ContainerTimes>,
    /// The most CPU time and the most waiting time that gaps can hide.
    pub hidden_cpu: f64,
    pub hidden_waits: f64,
}

#[derive(Clone, Copy, Default)]
pub struct ContainerTimes {
    pub cpu: Nanos,
    pub runq: Waited,
    pub throttled: Waited,
}

#[derive(Clone, Copy, Default)]
pub struct Waited {
    pub count: u64,
    pub sum: Nanos,
    /// Of the sum.
    pub variance: f64,
}

impl Waited {
    fn merge(&mut self, waits: &Scatter, reason: &str) {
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
    pub all: Scatter,
    pub functions: BTreeMap<Name, FunctionTimes>,
    /// The most time that gaps can hide.
    pub hidden: f64,
    /// The time of the samples whose stack lacks its outer frames, or is missing.
    pub incomplete: Nanos,
    /// For each named function, the row of the nameless frames in its binary.
    pub nameless_rows: BTreeMap<Name, Name>,
}

#[derive(Clone, Copy, Default)]
pub struct FunctionTimes {
    pub own: Nanos,
    pub own_samples: u64,
    pub total: Nanos,
    pub total_samples: u64,
}

#[derive(Default)]
pub struct Calls {
    pub functions: BTreeMap<Name, CallTimes>,
    /// How many records were lost, of any function. Infinite if that is unknown.
    pub lost: f64,
    /// How many `--min-duration` left out, of any function.
    pub short: u64,
    /// The recorder's `--min-duration`.
    pub min_duration: Option<Nanos>,
    /// What the recorder was told to probe, without the binaries, which may differ.
    pub probes: Vec<String>,
}

#[derive(Default)]
pub struct CallTimes {
    /// With recursion counted once.
    pub total: Nanos,
    pub scatter: Scatter,
    pub durations: Distribution,
    /// For each call that was not seen to end, the time from its entry to the end of the trace.
    pub unfinished: Vec<Nanos>,
    /// How many an exception or an exit passed through.
    pub unwound: u64,
}

pub const RUNQ: &str = "runq";
pub const THROTTLED: &str = "throttled";

impl Side {
    pub fn read(selection: &Selection) -> Result<Self> {
        let losses = losses(&selection.trace, &selection.window)?;
        let has = |class| (!selection.lacks(class)).then_some(selection);
        let (command, killed) = command_run(selection)?;
        Ok(Self {
            dur: selection.window.dur(),
            command,
            killed,
            schedule: has(Class::Sched).map(Schedule::read).transpose()?,
            profile: has(Class::Samples).map(Profile::read).transpose()?.flatten(),
            calls: has(Class::Calls).map(|it| Calls::read(it, &losses)).transpose()?,
            losses,
        })
    }
}

impl Schedule {
    fn read(selection: &Selection) -> Result<Self> {
        let Selection { window, tasks, .. } = selection;
        let mut this = Self::default();
        let label = |position: usize| tasks.all()[position].container_label().cloned();
        for (group, usage) in UsageByTask::from_runs(selection)?.grouped(Grouping::Container) {
            add(&mut this.cpu, usage.cpu);
            this.containers.entry(label(group.position)).or_default().cpu = usage.cpu;
        }
        // By the thread's name, or an idle thread's one long wait would pass for scatter in all others'.
        let (names, mut kinds) = (tasks.leaders(Grouping::Name), BTreeMap::<_, Scatter>::new());
        for wait in selection.rows::<Wait>() {
            let wait = wait?;
            let Some(position) = tasks.chosen(wait.task_id)? else { continue };
            let OffCpu { blocked, runq, throttled, unknown } = OffCpu::of(&wait, window);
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
    /// `None` if only events that do not measure time were sampled.
    fn read(selection: &Selection) -> Result<Option<Self>> {
        let settings = &selection.trace.manifest().settings;
        let rows = functions(selection, Nameless::ByModule)?;
        let mut this = Self::default();
        match rows.first() {
            Some(row) if row.all.dur.is_none() => return Ok(None),
            Some(row) => this.event = row.event.clone(),
            None => this.event = settings["events"][0].as_str().unwrap_or_default().into(),
        }
        for row in rows.iter().filter(|row| row.event == this.event) {
            // Not by module otherwise: two builds of a program seldom have one path.
            let file = row.module.as_ref().and_then(|module| module.rsplit('/').next());
            let name = match file.map(|file| Name::from(format!("[unnamed] in {file}"))) {
                Some(nameless) if &*row.function == UNNAMED => nameless,
                nameless => {
                    this.nameless_rows.extend(nameless.map(|it| (row.function.clone(), it)));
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

    /// The time that a sample stands for. Where that varies, large samples count for more.
    pub fn weight(&self) -> Option<f64> {
        (self.all.sum > 0).then(|| self.all.variance_of_arrivals() / self.all.sum as f64)
    }
}

impl Calls {
    fn read(selection: &Selection, losses: &[Loss]) -> Result<Self> {
        let Selection { window, tasks, trace, .. } = selection;
        let mut this = Self { min_duration: selection.min_duration(), ..Self::default() };
        for row in calls(selection)? {
            let total = row.outermost().unwrap_or(0);
            add(&mut this.functions.entry(row.function).or_default().total, total);
        }
        let mut durations = Distributions::new();
        for call in selection.rows::<Call>() {
            let call = call?;
            if let Some(dur) = call.dur.map(|dur| dur.max(0))
                && window.overlaps(call.ts, call.ts.saturating_add(dur))
                && tasks.chosen(call.task_id)?.is_some()
            {
                this.functions.entry(call.function.clone()).or_default().scatter.add(dur);
                durations.add(call.function, dur);
            } else if call.dur.is_none()
                && window.contains(call.ts)
                && call.ts > window.trace.start
                && tasks.chosen(call.task_id)?.is_some()
            {
                let age = window.trace.end.saturating_sub(call.ts);
                let times = this.functions.entry(call.function).or_default();
                match call.ended {
                    Ended::Unwound => times.unwound += 1,
                    _ => times.unfinished.push(age),
                }
            }
        }
        for (function, durations) in durations.into_each() {
            this.functions.entry(function).or_default().durations = durations;
        }
        for loss in losses.iter().filter(|it| it.class == Class::Calls && !it.was_asked_for()) {
            let counted = loss.uncounted_gaps == 0 && loss.reason != GapReason::RateLimited;
            this.lost += loss.lost.filter(|_| counted).map_or(f64::INFINITY, |lost| lost as f64);
        }
        this.short = losses.iter().filter_map(Loss::short_calls).fold(0, u64::saturating_add);
        let settings = &trace.manifest().settings;
        let lists = ["probes", "spans"].into_iter().filter_map(|key| settings[key].as_array());
        let specs = lists.flatten().filter_map(|spec| spec.as_str());
        let targets = specs.filter_map(|spec| spec.trim_start_matches("usdt:").split_once(':'));
        this.probes = targets.map(|(_, target)| target.to_owned()).collect();
        this.probes.sort();
        Ok(this)
    }
}

/// Each with its time in the window.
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
