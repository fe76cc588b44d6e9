//! Describes which time a profile counts.

use serde::Serialize;

use super::activity::Activity;
use tracer_format::schema::{Class, ParkReason, State, WaitReason};

#[derive(Default)]
pub struct ProfileQuery {
    pub time: Time,
    /// Which parts of waits count. An empty list means all of them.
    pub reasons: Vec<Reason>,
    /// Only time inside the function or the requests with this name or glob counts.
    pub within: Option<String>,
    /// A stack is left out if one of its functions matches one of these globs.
    pub exclude: Vec<String>,
    /// Waits are those of threads, even where the trace has the async tasks that they carried.
    pub threads: bool,
    /// The time in which async tasks only waited for work counts too.
    pub idle: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Time {
    /// Time on a CPU, from samples.
    #[default]
    Cpu,
    /// Time off the CPU: blocked, queued or throttled.
    Wait,
    /// Time on and off the CPU together.
    Wall,
}

impl Time {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Wait, Self::Wall];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wait => "wait",
            Self::Wall => "wall",
        }
    }

    /// Returns the class of events without which there is no such profile.
    pub fn class(self) -> Class {
        if self == Self::Cpu { Class::Samples } else { Class::Sched }
    }
}

/// Selects some of the time that threads or async tasks spent off the CPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    /// The part of a wait in which the thread was blocked for this reason.
    Blocked(WaitReason),
    /// The part of a wait that was spent in a run queue.
    Runq,
    /// The part of a wait in which a CPU quota throttled the thread.
    Throttled,
    /// The part of an async task's wait in which it was parked for this reason. `sleep` and `other`
    /// are those of `Blocked`.
    Parked(ParkReason),
    /// The part of an async task's wait that was spent in its runtime's queue.
    RuntimeQueue,
    /// All of a wait that began with a preemption, or with a task's yield.
    Preempted,
    /// All of the wait before a new thread's or task's first run.
    New,
}

impl Reason {
    pub const ALL: [Self; 24] = [
        Self::Blocked(WaitReason::Futex),
        Self::Blocked(WaitReason::Sleep),
        Self::Blocked(WaitReason::Poll),
        Self::Blocked(WaitReason::Io),
        Self::Blocked(WaitReason::Disk),
        Self::Blocked(WaitReason::PageFault),
        Self::Blocked(WaitReason::Child),
        Self::Blocked(WaitReason::Frozen),
        Self::Blocked(WaitReason::Stopped),
        Self::Blocked(WaitReason::Memory),
        Self::Blocked(WaitReason::Writeback),
        Self::Blocked(WaitReason::FileLock),
        Self::Blocked(WaitReason::KernelLock),
        Self::Blocked(WaitReason::Other),
        Self::Runq,
        Self::Throttled,
        Self::Preempted,
        Self::New,
        Self::Parked(ParkReason::Mutex),
        Self::Parked(ParkReason::Channel),
        Self::Parked(ParkReason::Select),
        Self::Parked(ParkReason::Net),
        Self::Parked(ParkReason::Gc),
        Self::RuntimeQueue,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Blocked(reason) => reason.as_str(),
            Self::Parked(reason) => reason.as_str(),
            Self::RuntimeQueue => "runtime_queue",
            Self::Runq => "runq",
            Self::Throttled => "throttled",
            Self::Preempted => "preempted",
            Self::New => "new",
        }
    }

    /// Returns whether this reason selects the part `activity` of a wait that began in `state`.
    pub(super) fn selects(self, activity: Activity, state: State) -> bool {
        match self {
            Self::Blocked(_) | Self::Parked(_) => match activity {
                Activity::Blocked(Some(it)) | Activity::Unsplit(Some(it)) => {
                    it.as_str() == self.as_str()
                }
                Activity::Parked(Some(it)) | Activity::ParkedOrQueued(Some(it)) => {
                    it.as_str() == self.as_str()
                }
                _ => false,
            },
            Self::RuntimeQueue => activity == Activity::InRuntimeQueue,
            Self::Runq => activity == Activity::Queued,
            Self::Throttled => activity == Activity::Throttled,
            Self::Preempted => state == State::Preempted,
            Self::New => state == State::New,
        }
    }
}
