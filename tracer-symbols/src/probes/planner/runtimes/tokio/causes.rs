//! What it says about a wake that a function is on its stack.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    /// The function only passes a wake on.
    Passes,
    /// The scheduler wakes a task that has yielded, or has used up its budget.
    Deferred,
    Poller,
    Timer,
    /// Locks and bounded channels are both made of this, so its caller may say more.
    Semaphore,
    Lock,
    /// These two have the words for the wait's `detail`.
    Channel(&'static str),
    Other(&'static str),
}

pub(super) const CALL_ONCE: &str = "core::ops::function::FnOnce::call_once";

/// Each row has the start of a path within tokio, a text that the rest must have, and the cause. A
/// function into which both drivers can be inlined is not listed.
const PATHS: [(&str, &str, Cause); 20] = [
    ("runtime::io::scheduled_io::ScheduledIo::", "", Cause::Poller),
    ("runtime::io::driver::Driver::turn", "", Cause::Poller),
    ("runtime::time::", "::process", Cause::Timer),
    ("runtime::time::", "::reregister", Cause::Timer),
    ("runtime::scheduler::defer::Defer::wake", "", Cause::Deferred),
    ("runtime::defer::Defer::wake", "", Cause::Deferred),
    ("runtime::task::", "wake_join", Cause::Other("join")),
    ("runtime::task::harness::Harness::complete", "", Cause::Other("join")),
    ("runtime::task::raw::RawTask::schedule", "", Cause::Passes),
    ("sync::batch_semaphore::", "", Cause::Semaphore),
    ("sync::mutex::", "Guard", Cause::Lock),
    ("sync::rwlock::", "Guard", Cause::Lock),
    ("sync::semaphore::", "", Cause::Lock),
    ("sync::mpsc::", "", Cause::Channel("mpsc")),
    ("sync::task::atomic_waker::AtomicWaker::wake", "", Cause::Channel("mpsc")),
    ("sync::oneshot::", "", Cause::Channel("oneshot")),
    ("sync::broadcast::", "", Cause::Channel("broadcast")),
    ("sync::watch::", "", Cause::Channel("watch")),
    ("sync::notify::", "", Cause::Other("notify")),
    ("io::util::mem::", "", Cause::Channel("duplex")),
];

impl Cause {
    /// Returns what holds for a function under each of its paths.
    pub(super) fn of(paths: &[String]) -> Option<Self> {
        let agreed = |one, other| match (one, other) {
            _ if one == other => one,
            (Some(Self::Semaphore), _) | (_, Some(Self::Semaphore)) => Some(Self::Semaphore),
            _ => Some(Self::Passes),
        };
        paths.iter().map(|path| Self::of_path(path)).reduce(agreed)?
    }

    fn of_path(path: &str) -> Option<Self> {
        let in_tokio = path.strip_prefix("tokio::").unwrap_or_default();
        let listed = PATHS.iter().find(|(start, text, _)| {
            in_tokio.strip_prefix(start).is_some_and(|rest| rest.contains(text))
        });
        // Other crates put wakers of their own before a task's, as `FuturesUnordered` does.
        let passes = path.rsplit("::").next().is_some_and(|last| last.starts_with("wake"))
            || path == CALL_ONCE;
        listed.map(|&(_, _, cause)| cause).or(passes.then_some(Self::Passes))
    }
}
