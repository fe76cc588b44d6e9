//! Finds a symbol that names each vtable's future, and leaves out the runtime's own workers.

use std::collections::{HashMap, HashSet};

use super::code::Code;
use super::vtables::Vtable;

/// A build that inlines nothing has fewer calls than this between a vtable and the future's code.
const MAX_CALLS: usize = 14;
/// Such a build goes through these on its way there.
const WRAPPERS: [&str; 9] = [
    "tokio::runtime::task::",
    "tokio::runtime::blocking::",
    "tokio::loom::",
    "core::mem::drop",
    "core::ops::function::",
    "core::panic::unwind_safe::",
    "std::panic::catch_unwind",
    "std::panicking::catch_unwind",
    "__rust_try",
];
/// These types hold a task's future.
const HOLDERS: [&str; 3] = ["task::core::Cell<", "task::core::CoreStage<", "task::core::Stage<"];
const WORKER: &str = "BlockingTask<tokio::runtime::scheduler::multi_thread::worker::";

pub(super) struct Task {
    pub vtable: Vtable,
    /// A function whose symbol names the future.
    pub entry: Option<u64>,
}

/// Each worker thread is itself a task of the blocking pool, whose one poll lasts for the thread's
/// life and runs the drivers. If those cannot be told from the others, the whole pool is left out.
pub(super) fn name(code: &Code, vtables: Vec<Vtable>) -> Vec<Task> {
    let destructors = Vec::from_iter(vtables.iter().map(|it| destructor(code, it)));
    // The compiler merges identical destructors under one name. Two futures then share one on the
    // same scheduler.
    let mut polls = HashMap::<_, HashSet<u64>>::new();
    for (vtable, destructor) in vtables.iter().zip(&destructors) {
        polls.entry((*destructor, vtable.schedule)).or_default().insert(vtable.poll);
    }
    let merged = polls.iter().filter(|(_, polls)| polls.len() > 1);
    let merged = HashSet::<Option<u64>>::from_iter(merged.map(|((destructor, _), _)| *destructor));

    let is_worker = |it: &Option<u64>| it.is_some_and(|it| code.name(it).contains(WORKER));
    let has_workers =
        code.image.is_stripped || code.has_any_in("tokio::runtime::scheduler::multi_thread");
    let knows_workers = !has_workers || destructors.iter().any(is_worker);
    let tasks = vtables.into_iter().zip(destructors);
    let tasks = tasks.filter(|(vtable, it)| !vtable.is_blocking || knows_workers && !is_worker(it));
    let task = |(vtable, destructor): (Vtable, Option<u64>)| {
        let entry = destructor.filter(|_| !merged.contains(&destructor));
        Task { vtable, entry: entry.or_else(|| body(code, &vtable)) }
    };
    tasks.map(task).collect()
}

/// Returns the destructor of the task's memory. Its symbol has the future's type, which the symbols
/// of generic functions lack in rustc's older mangling.
fn destructor(code: &Code, vtable: &Vtable) -> Option<u64> {
    let has_type = |function| {
        let name = code.name(function);
        name.starts_with("core::ptr::drop_in_place") && HOLDERS.iter().any(|it| name.contains(it))
    };
    let passes = |function| !has_type(function) && is_wrapper(&code.name(function));
    code.reach(vtable.dealloc, MAX_CALLS, passes).into_iter().find(|&it| has_type(it))
}

/// Returns the async body that a poll calls, if there is just one.
fn body(code: &Code, vtable: &Vtable) -> Option<u64> {
    let reached = code.reach(vtable.poll, MAX_CALLS, |it| is_wrapper(&code.name(it)));
    let mut bodies = reached.into_iter().filter(|&function| {
        let name = code.name(function);
        let is_library = |it: &&str| name.trim_start_matches('<').starts_with(it);
        name.ends_with('}') && !["tokio::", "core::", "std::", "alloc::"].iter().any(is_library)
    });
    bodies.next().filter(|_| bodies.next().is_none())
}

fn is_wrapper(name: &str) -> bool {
    WRAPPERS.iter().any(|wrapper| name.trim_start_matches('<').starts_with(wrapper))
}
