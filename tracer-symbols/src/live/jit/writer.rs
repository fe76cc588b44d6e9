//! Tells the processes that write perf maps apart, and finds those that a fork has its code from.

use procfs::process::{Process, Stat};

use crate::untrusted::Pid;

/// A process has code from at most this many generations before it.
pub(super) const MAX_ANCESTORS: usize = 4;
/// This many bytes of a function are compared between a process and its fork.
const MAX_COMPARED: u64 = 256;

/// A process that may write a perf map. It need not be in the scope, nor still be alive.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Writer {
    pub pid: Pid,
    /// When it began, in clock ticks since the boot.
    pub started: u64,
}

impl Writer {
    /// Returns the process, followed by the live ancestors that it descends from without an exec.
    pub(super) fn with_ancestors(pid: Pid) -> Vec<Self> {
        let stat = |pid: i32| Process::new(pid).and_then(|process| process.stat()).ok();
        // An exec chooses these anew. They are 0 or 1 if the process is gone or we may not see them.
        let image = |it: &Stat| (it.startstack, it.startcode, it.endcode);
        let parent = |child: &Stat| {
            stat(child.ppid).filter(|parent| child.startstack > 1 && image(parent) == image(child))
        };
        let line = std::iter::successors(pid.0.try_into().ok().and_then(stat), parent);
        let writers = line.map(|it| Self { pid: Pid(it.pid as u32), started: it.starttime });
        writers.take(1 + MAX_ANCESTORS).collect()
    }

    /// Returns whether `fork` is seen to have other code than this process at these addresses. Both
    /// go on generating code after the fork, and are likely to put it in the same place.
    pub(super) fn differs_from(self, fork: Pid, start: u64, end: u64) -> bool {
        let read = |pid: Pid| {
            let mut code = vec![0; MAX_COMPARED.min(end - start) as usize];
            pid.read_memory(start, &mut code).ok().map(|()| code)
        };
        read(self.pid).zip(read(fork)).is_some_and(|(ours, theirs)| ours != theirs)
    }
}
