//! Time, summed by task, stack and what the thread was doing. It takes memory for those alone.

mod activity;
mod stacks;
mod tally;
mod tree;
mod within;

use std::cmp::Ordering;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

pub use self::activity::{Activity, Reason};
use self::stacks::{Location, Stacks};
use self::within::{Within, only_cpu_time};
use super::Source;
use crate::Task;
use tracer_format::schema::{Class, Name, Nanos};
use tracer_format::text::Function;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Time {
    /// On a CPU, from samples
    #[default]
    Cpu,
    /// Off the CPU: blocked, queued or throttled
    Wait,
    /// Both
    Wall,
}

impl Time {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Wait, Self::Wall];

    /// Returns the class of events without which there is no such profile.
    pub fn class(self) -> Class {
        if self == Self::Cpu { Class::Samples } else { Class::Sched }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wait => "wait",
            Self::Wall => "wall",
        }
    }
}

#[derive(Default)]
pub struct ProfileQuery {
    pub time: Time,
    /// Which waiting counts. None means all.
    pub reasons: Vec<Reason>,
    pub within: Option<String>,
    pub exclude: Vec<String>,
}

pub struct Entry<'a> {
    pub task: &'a Task,
    /// Indexes into [`Profile::locations`], root first. Never empty.
    pub stack: Rc<[u32]>,
    pub activity: Activity,
    /// Samples, or waits.
    pub count: i64,
    pub dur: Nanos,
}

pub struct Profile<'a> {
    pub time: Time,
    pub locations: Vec<Location>,
    /// In the order of their [`Self::path`]s.
    pub entries: Vec<Entry<'a>>,
    /// The calls of `within` that are left out, since their length is not known.
    pub unusable_calls: u64,
    /// Those that are left out, since their threads may have worked for others meanwhile.
    pub shared_calls: u64,
    /// The time without a stack that is kept, though it may lie outside `within`.
    pub doubtful: Nanos,
    /// The time that `exclude` took away.
    pub excluded: Nanos,
}

/// What a box of a flame graph stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Container,
    Thread,
    User,
    Kernel,
    /// `[no stack]` and `[truncated]`.
    Missing,
    Blocked,
    Queued,
}

impl<'a> Profile<'a> {
    pub fn read(source: &Source<'a>, question: &ProfileQuery) -> Result<Self> {
        let tasks = source.selection.tasks.all();
        let within = Within::read(source, question)?;
        let sums = tally::tally(source, question, &within)?;
        let stacks = Stacks::read(source.selection, sums.keys().filter_map(|key| key.stack))?;
        let entries = sums.into_iter().filter(|(_, sum)| sum.dur > 0).map(|(key, sum)| Entry {
            task: &tasks[key.task],
            stack: stacks.get(key.stack),
            activity: key.activity,
            count: sum.count,
            dur: sum.dur,
        });
        let mut entries: Vec<_> = entries.collect();
        let mut profile = Self {
            time: question.time,
            locations: stacks.locations,
            entries: Vec::new(),
            unusable_calls: within.unusable_calls,
            shared_calls: within.shared_calls,
            doubtful: 0,
            excluded: 0,
        };

        if let Some(function) = &within.on_stack {
            let is_inside = profile.test(|name| function.matches(name));
            let inside = entries.iter().filter(|entry| is_inside(entry));
            let is_goroutine = profile.test(|name| &**name == "runtime.goexit");
            ensure!(
                question.time == Time::Cpu || !inside.clone().any(is_goroutine),
                only_cpu_time(question.within.as_deref().unwrap_or_default(), "goroutine")
            );
            let seen: FxHashSet<_> = inside.map(|entry| entry.task.thread_id).collect();
            let may_be =
                |entry: &Entry| entry.has_no_stack() && seen.contains(&entry.task.thread_id);
            entries.retain(|entry| is_inside(entry) || may_be(entry));
        }
        let globs: Vec<_> = question.exclude.iter().map(|glob| Function::new(glob)).collect();
        let is_excluded = profile.test(|name| globs.iter().any(|glob| glob.matches(name)));
        profile.excluded =
            total(entries.extract_if(.., |entry| is_excluded(entry)).map(|it| it.dur));
        if within.on_stack.is_some() {
            profile.doubtful =
                total(entries.iter().filter(|it| it.has_no_stack()).map(|it| it.dur));
        }
        entries.sort_by(|a, b| profile.compare(a, b).then(a.task.task_id.cmp(&b.task.task_id)));
        profile.entries = entries;
        Ok(profile)
    }

    pub fn dur(&self) -> Nanos {
        total(self.entries.iter().map(|entry| entry.dur))
    }

    /// From the root: the container, the thread's name, the stack, and for a wait what it was.
    pub fn path<'b>(&'b self, entry: &'b Entry) -> impl Iterator<Item = (&'b str, Kind)> {
        let container = entry.task.container_label().map(|it| (&**it, Kind::Container));
        let frames = entry.stack.iter().map(|&index| &self.locations[index as usize]);
        (container.into_iter().chain([(&*entry.task.comm, Kind::Thread)]))
            .chain(frames.map(|location| (&*location.function, location.kind)))
            .chain(entry.activity.frame())
    }

    pub fn compare(&self, a: &Entry, b: &Entry) -> Ordering {
        self.path(a).cmp(self.path(b))
    }

    /// Whether an entry's stack has a function that passes.
    fn test<F: Fn(&Name) -> bool>(&self, passes: F) -> impl Fn(&Entry) -> bool + use<F> {
        let passed: Vec<_> = self.locations.iter().map(|it| passes(&it.function)).collect();
        move |entry| entry.stack.iter().any(|&index| passed[index as usize])
    }
}

impl Entry<'_> {
    fn has_no_stack(&self) -> bool {
        *self.stack == [stacks::NO_STACK]
    }
}

fn total(durs: impl Iterator<Item = Nanos>) -> Nanos {
    durs.fold(0, Nanos::saturating_add)
}
