//! Works out why a thread is off the CPU, from its state and the system call that it is in.

use std::sync::LazyLock;

#[cfg(target_arch = "aarch64")]
use syscalls::arm::Sysno as CompatSysno;
#[cfg(target_arch = "x86_64")]
use syscalls::x86::Sysno as CompatSysno;
use tracer_format::schema::{State, Syscall, WaitReason};

use crate::records::Status;

/// Why a thread is off the CPU. This covers preemption too.
#[derive(Clone, Copy)]
pub struct Blocked {
    pub state: State,
    pub reason: Option<WaitReason>,
    syscall: Option<&'static SyscallInfo>,
}

struct SyscallInfo {
    name: String,
    reason: WaitReason,
}

/// A bound on system call numbers, above the highest of any kernel.
const MAX_SYSCALLS: usize = 1024;

/// The system calls by number: first the native ones, then those of 32-bit programs.
static SYSCALLS: LazyLock<Vec<SyscallInfo>> = LazyLock::new(|| {
    let native = (0..MAX_SYSCALLS).map(|n| (n, syscalls::Sysno::new(n).map(|call| call.name())));
    let compat = (0..MAX_SYSCALLS).map(|n| (n, CompatSysno::new(n).map(|call| call.name())));
    let known = |(number, name): (usize, Option<&str>)| {
        let name = name.map_or_else(|| format!("syscall_{number}"), String::from);
        SyscallInfo { reason: reason_of(&name), name }
    };
    native.chain(compat).map(known).collect()
});

/// `restart_syscall`, by the kind of call that it resumes, from [`Status::RESTARTED_SLEEP`] on.
static RESTARTS: LazyLock<[SyscallInfo; 3]> = LazyLock::new(|| {
    let reasons = [WaitReason::Sleep, WaitReason::Poll, WaitReason::Futex];
    reasons.map(|reason| SyscallInfo { name: "restart_syscall".into(), reason })
});

fn reason_of(syscall: &str) -> WaitReason {
    match syscall.trim_end_matches("_time64") {
        "futex" | "futex_waitv" | "futex_wait" => WaitReason::Futex,
        "nanosleep" | "clock_nanosleep" | "pause" => WaitReason::Sleep,
        "poll" | "ppoll" | "select" | "_newselect" | "pselect6" | "epoll_wait" | "epoll_pwait"
        | "epoll_pwait2" | "io_uring_enter" => WaitReason::Poll,
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev" | "pwrite64"
        | "pwritev" | "pwritev2" | "recv" | "recvfrom" | "recvmsg" | "recvmmsg" | "send"
        | "sendto" | "sendmsg" | "sendmmsg" | "accept" | "accept4" | "connect" | "socketcall"
        | "splice" | "tee" | "vmsplice" | "sendfile" | "sendfile64" => WaitReason::Io,
        "fsync" | "fdatasync" | "sync" | "syncfs" | "sync_file_range" | "msync"
        | "io_getevents" | "io_pgetevents" => WaitReason::Disk,
        "flock" | "fcntl" | "fcntl64" => WaitReason::FileLock,
        "wait4" | "waitid" | "waitpid" | "vfork" | "clone" | "clone3" => WaitReason::Child,
        _ => WaitReason::Other,
    }
}

impl Blocked {
    pub const fn plain(state: State) -> Self {
        Self { state, reason: None, syscall: None }
    }

    #[inline]
    pub fn of(status: Status) -> Self {
        let has = |flag| status.flags & flag != 0;
        let stopped = |reason| Self { reason: Some(reason), ..Self::plain(State::Stopped) };
        let state = match status.state {
            Status::RUNNABLE => return Self::plain(State::Preempted),
            Status::DEAD => return Self::plain(State::Exited),
            Status::SLEEPING => State::Sleeping,
            Status::UNINTERRUPTIBLE => State::Uninterruptible,
            Status::STOPPED if has(Status::FROZEN) => return stopped(WaitReason::Frozen),
            Status::STOPPED => return stopped(WaitReason::Stopped),
            _ => return Self::plain(State::Unknown),
        };
        let table = if has(Status::COMPAT) { MAX_SYSCALLS } else { 0 };
        let syscall = match status.syscall.checked_sub(Status::RESTARTED_SLEEP) {
            Some(kind) => RESTARTS.get(usize::from(kind)),
            None => SYSCALLS[table..][..MAX_SYSCALLS].get(usize::from(status.syscall)),
        };
        let reason = match syscall.map(|known| known.reason) {
            _ if has(Status::IN_FAULT) => WaitReason::PageFault,
            // `io_uring` marks its waits for any kind of completion as waits for storage.
            Some(WaitReason::Poll) if state == State::Sleeping => WaitReason::Poll,
            _ if has(Status::IOWAIT) => WaitReason::Disk,
            Some(reason @ (WaitReason::Disk | WaitReason::Child)) => reason,
            Some(reason) if state == State::Sleeping => reason,
            // These calls wait interruptibly for their purpose, so an uninterruptible wait is for a
            // kernel lock.
            _ => WaitReason::Other,
        };
        Self { state, reason: Some(reason), syscall }
    }

    /// Returns whether the thread waits for any of many descriptors that it has registered.
    #[inline]
    pub fn is_in_event_loop(&self) -> bool {
        let is_registered = |name: &str| name.starts_with("epoll") || name.starts_with("io_uring");
        self.reason == Some(WaitReason::Poll)
            && self.syscall.is_some_and(|it| is_registered(&it.name))
    }

    pub fn is_frozen(&self) -> bool {
        self.reason == Some(WaitReason::Frozen)
    }

    #[inline]
    pub fn syscall(&self) -> Option<Syscall> {
        self.syscall.map(|known| Syscall::Borrowed(&known.name))
    }
}
