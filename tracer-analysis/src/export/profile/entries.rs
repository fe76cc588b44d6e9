//! Builds a profile: one entry for each task, stack and activity that had any time.

use std::cmp::Ordering;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::activity::Activity;
use super::carried::AsyncTasks;
use super::kind::Kind;
use super::query::{ProfileQuery, Time};
use super::route::RouteCoverage;
use super::stacks::{self, Location, Stacks};
use super::sums::{self, total};
use super::within::{Within, only_cpu_time};
use crate::Task;
use crate::export::source::Source;
use tracer_format::schema::{Name, Nanos};
use tracer_format::text::Function;

const TOKIO_POLLS: &[&str] =
    &["tokio::runtime::task::raw::poll", "tokio::runtime::task::core::Core"];

pub struct Entry<'a> {
    /// The thread, or for async tasks the main thread of their process.
    pub task: &'a Task,
    /// The name of the async tasks, if the time is theirs.
    pub async_name: Option<Name>,
    /// The frames as indexes into [`Profile::locations`], root first. A thread has at least one. An
    /// async task has only those above the function that names it.
    pub stack: Rc<[u32]>,
    pub activity: Activity,
    /// The number of samples or waits.
    pub count: i64,
    pub dur: Nanos,
}

pub struct Profile<'a> {
    pub time: Time,
    pub locations: Vec<Location>,
    /// The entries are sorted by [`Self::path`].
    pub entries: Vec<Entry<'a>>,
    /// How many calls of the query's `within` are left out because their length is not known.
    pub calls_of_unknown_length: u64,
    /// How many are left out because their threads may have done other work during the call.
    pub calls_on_shared_threads: u64,
    /// This is set if the query's `within` names requests.
    pub route: Option<RouteCoverage>,
    /// The time that is kept although it has no stack, and so may lie outside the query's `within`.
    pub kept_without_stack: Nanos,
    /// The time that the query's `exclude` removed.
    pub excluded: Nanos,
    /// The time that is left out because async tasks only waited for work.
    pub idle: Nanos,
}

impl<'a> Profile<'a> {
    pub fn read(source: &Source<'a>, query: &ProfileQuery) -> Result<Self> {
        let tasks = source.selection.tasks.all();
        let by_task = query.time != Time::Cpu && !query.threads;
        let async_tasks = if by_task { AsyncTasks::read(source)? } else { None };
        let within = Within::read(source, query, async_tasks.as_ref())?;
        let (sums, idle) = sums::read(source, query, &within, async_tasks.as_ref())?;
        let names = async_tasks.map(|it| it.names.into_inner()).unwrap_or_default();
        let stacks = Stacks::read(source.selection, sums.keys().filter_map(|key| key.stack))?;
        let entries = sums.into_iter().filter(|(_, sum)| sum.dur > 0).map(|(key, sum)| Entry {
            task: &tasks[key.owner.task],
            async_name: key.owner.name.map(|index| names[index as usize].clone()),
            stack: stacks.get(key.stack),
            activity: key.activity,
            count: sum.count,
            dur: sum.dur,
        });
        let mut entries: Vec<_> = entries.collect();
        let mut profile = Self {
            time: query.time,
            locations: stacks.locations,
            entries: Vec::new(),
            calls_of_unknown_length: within.calls_of_unknown_length,
            calls_on_shared_threads: within.calls_on_shared_threads,
            route: within.route,
            kept_without_stack: 0,
            excluded: 0,
            idle,
        };

        if let Some(function) = &within.on_stack {
            let is_inside = profile.stack_filter(|name| function.matches(name));
            let inside = entries.iter().filter(|entry| is_inside(entry));
            let is_go = profile.stack_filter(|name| &**name == "runtime.goexit");
            let is_goroutine = |entry: &Entry| is_go(entry) && names.is_empty();
            ensure!(
                query.time == Time::Cpu || !inside.clone().any(is_goroutine),
                only_cpu_time(query.within.as_deref().unwrap_or_default(), "goroutine")
            );
            // Time without a stack is kept for those that were ever seen inside the function.
            let owner = |entry: &Entry| (entry.task.thread_id, entry.async_name.clone());
            let seen: FxHashSet<_> = inside.map(owner).collect();
            let may_be_inside =
                |entry: &Entry| entry.has_no_stack() && seen.contains(&owner(entry));
            entries.retain(|entry| is_inside(entry) || may_be_inside(entry));
        }
        let globs: Vec<_> = query.exclude.iter().map(|glob| Function::new(glob)).collect();
        let is_excluded = profile.stack_filter(|name| globs.iter().any(|glob| glob.matches(name)));
        profile.excluded =
            total(entries.extract_if(.., |entry| is_excluded(entry)).map(|it| it.dur));
        if within.on_stack.is_some() {
            profile.kept_without_stack =
                total(entries.iter().filter(|it| it.has_no_stack()).map(|it| it.dur));
        }
        entries.iter_mut().for_each(|entry| profile.trim(entry));
        entries.sort_by(|a, b| profile.compare(a, b).then(a.task.task_id.cmp(&b.task.task_id)));
        profile.entries = entries;
        Ok(profile)
    }

    pub fn dur(&self) -> Nanos {
        total(self.entries.iter().map(|entry| entry.dur))
    }

    /// Returns an entry's frames from the root: its container, its thread's name, any name of an
    /// async task, its stack, and for a wait its activity.
    pub fn path<'b>(&'b self, entry: &'b Entry) -> impl Iterator<Item = (&'b str, Kind)> {
        let container = entry.task.container_label().map(|it| (&**it, Kind::Container));
        let frames = entry.stack.iter().map(|&index| &self.locations[index as usize]);
        (container.into_iter().chain([(&*entry.task.comm, Kind::Thread)]))
            .chain(entry.async_name.as_deref().map(|name| (name, Kind::Task)))
            .chain(frames.map(|location| (&*location.function, location.kind)))
            .chain(entry.activity.frame())
    }

    pub fn compare(&self, a: &Entry, b: &Entry) -> Ordering {
        self.path(a).cmp(self.path(b))
    }

    /// Removes the frames by which a runtime enters a task, so that its runs and its waits line up.
    fn trim(&self, entry: &mut Entry) {
        let Some(name) = &entry.async_name else { return };
        let functions = || entry.stack.iter().map(|&it| &*self.locations[it as usize].function);
        let is_first = |function: &str| function.trim_end_matches("::{{closure}}") == &**name;
        // A worker of tokio is itself a task, so the innermost poll is the one.
        let polls = |function: &str| TOKIO_POLLS.iter().any(|it| function.starts_with(it));
        let first = functions().position(is_first).or_else(|| functions().rposition(polls));
        if let Some(first) = first {
            entry.stack = entry.stack[first + 1..].into();
        }
    }

    /// Returns a test of whether any function of an entry satisfies `passes`.
    fn stack_filter<F: Fn(&Name) -> bool>(&self, passes: F) -> impl Fn(&Entry) -> bool + use<F> {
        let passed: Vec<_> = self.locations.iter().map(|it| passes(&it.function)).collect();
        move |entry| {
            entry.stack.iter().any(|&index| passed[index as usize])
                || entry.async_name.as_ref().is_some_and(&passes)
        }
    }
}

impl Entry<'_> {
    fn has_no_stack(&self) -> bool {
        *self.stack == [stacks::NO_STACK]
    }
}
