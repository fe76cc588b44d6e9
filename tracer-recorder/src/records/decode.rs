//! Decodes the bytes of a record.

use bytemuck::Pod;
use tracer_common::async_tasks::{AsyncArrival, AsyncEvent, AsyncLayout};
use tracer_common::disks::{DiskCgroup, DiskLimit, DiskRequest};
use tracer_common::events::{OomKill, Retransmit, TracepointHit};
use tracer_common::memory::MemoryLimit;
use tracer_common::openssl::SslCall;
use tracer_common::records::*;
use tracer_common::sockets::{Shutdown, SocketPath, Transfer};
use tracer_common::stacks::StackRecord;
use tracer_common::taken::Taken;
use tracer_common::throttling::{Throttled, ThrottledWait};

use super::synthetic::*;

/// A decoded record. A variant holds the record's fixed part, and then any data that follows it.
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Switch(&'a Switch),
    /// The bytes are the names along the thread's cgroup path.
    Task(&'a Task, &'a [u8]),
    Rename(&'a Rename),
    /// The slices are the file name and the arguments.
    Exec(&'a Exec, &'a [u8], &'a [u8]),
    Exit(&'a Exit),
    LastSwitch(&'a LastSwitch),
    /// The slices are the counters' totals, the arguments, and the strings among them.
    Call(&'a Call, &'a [Reading], &'a [i64], &'a [u8]),
    /// The bytes are the function's name, a NUL and its module.
    Attached(&'a Attached, &'a [u8]),
    Detached(&'a Detached),
    Unprobed(&'a Unprobed),
    /// The slice is the growth of each counter.
    Counts(&'a Counts, &'a [Reading]),
    Loss(&'a Loss),
    Resync(&'a Resync),
    CallsLost(&'a CallsLost),
    TaskScanned(&'a TaskScanned),
    /// The bytes of these four are for [`super::Stacks::decode`].
    WaitStack(&'a StackRecord, &'a [u8]),
    WakerStack(&'a StackRecord, &'a [u8]),
    CallStack(&'a StackRecord, &'a [u8]),
    Sample(&'a StackRecord, &'a [u8]),
    MissedSwitchIn(&'a MissedSwitchIn),
    Queued(&'a Queued),
    Frozen(&'a Frozen),
    Taken(&'a Taken),
    /// The bytes are the names along the cgroup's path.
    MemoryLimit(&'a MemoryLimit, &'a [u8]),
    /// The bytes are the names along the throttled cgroup's path.
    Throttled(&'a Throttled, &'a [u8]),
    /// The slice has the addresses of the thread's `cfs_rq` and of its ancestors.
    ThrottledWait(&'a ThrottledWait, &'a [u64]),
    DiskRequest(&'a DiskRequest),
    /// The bytes are the names along the cgroup's path.
    DiskCgroup(&'a DiskCgroup, &'a [u8]),
    DiskLimit(&'a DiskLimit),
    /// The bytes are those that the call moved.
    Transfer(&'a Transfer, &'a [u8]),
    Shutdown(&'a Shutdown),
    /// The bytes are plaintext.
    SslCall(&'a SslCall, &'a [u8]),
    /// The bytes are the path.
    SocketPath(&'a SocketPath, &'a [u8]),
    /// The words are the return addresses of a goroutine that parks.
    Async(&'a AsyncEvent, &'a [u64]),
    AsyncFollowed(&'a AsyncFollowed, &'a AsyncLayout),
    /// The bytes are for [`super::Stacks::decode`].
    AsyncStack(&'a StackRecord, &'a [u8]),
    AsyncArrival(&'a AsyncArrival),
    /// The bytes are the names along the path of the cgroup that was at its limit.
    OomKill(&'a OomKill, &'a [u8]),
    Retransmit(&'a Retransmit),
    /// The bytes are the tracepoint's entry.
    Tracepoint(&'a TracepointHit, &'a [u8]),
    /// The bytes are for [`super::Stacks::decode`].
    EventStack(&'a StackRecord, &'a [u8]),
    /// The bytes are the mapped file's path.
    Mapped(&'a Mapped, &'a [u8]),
    /// The bytes are the code's name.
    KernelCode(&'a KernelCode, &'a [u8]),
    NewImage(&'a NewImage),
    Skipped(&'a Skipped),
    RateLimit(&'a RateLimit),
    ClassToggled(&'a ClassToggled),
    /// The bytes are the note's text.
    Note(&'a [u8]),
    WakeReader,
    /// The model should close the files that no process of the scope needs any more.
    Release,
    Snapshot,
    Start,
    Tick(&'a Tick),
    TaskScanEnd(&'a TaskScanEnd),
    CutEnd,
    Stop,
}

impl<'a> Record<'a> {
    /// Returns `None` if the record is malformed, which would be a bug in tracer.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        fn split<T: Pod>(bytes: &[u8]) -> Option<(&T, &[u8])> {
            let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
            Some((bytemuck::try_from_bytes(head).ok()?, rest))
        }
        fn slice<T: Pod>(bytes: &[u8]) -> Option<&[T]> {
            bytemuck::try_cast_slice(bytes).ok()
        }
        Some(match *bytes.get(8)? {
            kind::SWITCH => Self::Switch(split(bytes)?.0),
            kind::TASK => split(bytes).map(|(task, cgroup)| Self::Task(task, cgroup))?,
            kind::RENAME => Self::Rename(split(bytes)?.0),
            kind::EXEC => {
                let (exec, text) = split::<Exec>(bytes)?;
                let (filename, argv) = text.split_at_checked(exec.filename_len.into())?;
                Self::Exec(exec, filename, argv)
            }
            kind::EXIT => Self::Exit(split(bytes)?.0),
            kind::LAST_SWITCH => Self::LastSwitch(split(bytes)?.0),
            kind::CALL => {
                let (call, rest) = split::<Call>(bytes)?;
                let texts = rest.len().checked_sub(usize::from(call.text_words) * 8)?;
                let (rest, texts) = rest.split_at(texts);
                let readings = rest.len().checked_sub(usize::from(call.arguments) * 8)?;
                let (readings, arguments) = rest.split_at(readings);
                Self::Call(call, slice(readings)?, slice(arguments)?, texts)
            }
            synthetic_kind::ATTACHED => {
                split(bytes).map(|(head, text)| Self::Attached(head, text))?
            }
            synthetic_kind::UNPROBED => Self::Unprobed(split(bytes)?.0),
            synthetic_kind::DETACHED => Self::Detached(split(bytes)?.0),
            kind::COUNTS => {
                let (counts, growth) = split(bytes)?;
                Self::Counts(counts, slice(growth)?)
            }
            kind::LOSS => Self::Loss(split(bytes)?.0),
            kind::RESYNC => Self::Resync(split(bytes)?.0),
            kind::CALLS_LOST => Self::CallsLost(split(bytes)?.0),
            kind::TASK_SCANNED => Self::TaskScanned(split(bytes)?.0),
            kind::WAIT_STACK => split(bytes).map(|(head, stacks)| Self::WaitStack(head, stacks))?,
            kind::WAKER_STACK | kind::SAME_WAKER_STACK => {
                split(bytes).map(|(head, stacks)| Self::WakerStack(head, stacks))?
            }
            kind::CALL_STACK => split(bytes).map(|(head, stacks)| Self::CallStack(head, stacks))?,
            kind::SAMPLE => split(bytes).map(|(head, stacks)| Self::Sample(head, stacks))?,
            kind::WAKE_READER => Self::WakeReader,
            kind::MISSED_SWITCH_IN => Self::MissedSwitchIn(split(bytes)?.0),
            kind::QUEUED => Self::Queued(split(bytes)?.0),
            kind::FROZEN => Self::Frozen(split(bytes)?.0),
            kind::TAKEN => Self::Taken(split(bytes)?.0),
            kind::MEMORY_LIMIT => split(bytes).map(|(head, path)| Self::MemoryLimit(head, path))?,
            kind::THROTTLED => split(bytes).map(|(record, path)| Self::Throttled(record, path))?,
            kind::THROTTLED_WAIT => {
                let (held, queues) = split(bytes)?;
                Self::ThrottledWait(held, bytemuck::try_cast_slice(queues).ok()?)
            }
            kind::DISK_REQUEST => Self::DiskRequest(split(bytes)?.0),
            kind::DISK_CGROUP => split(bytes).map(|(head, path)| Self::DiskCgroup(head, path))?,
            kind::DISK_LIMIT => Self::DiskLimit(split(bytes)?.0),
            kind::TRANSFER => split(bytes).map(|(head, bytes)| Self::Transfer(head, bytes))?,
            kind::SSL_CALL => split(bytes).map(|(head, bytes)| Self::SslCall(head, bytes))?,
            kind::SHUTDOWN => Self::Shutdown(split(bytes)?.0),
            kind::SOCKET_PATH => split(bytes).map(|(head, path)| Self::SocketPath(head, path))?,
            kind::ASYNC => {
                let (event, frames) = split(bytes)?;
                Self::Async(event, slice(frames)?)
            }
            synthetic_kind::ASYNC_FOLLOWED => {
                let (record, layout) = split(bytes)?;
                Self::AsyncFollowed(record, split(layout)?.0)
            }
            kind::ASYNC_STACK => split(bytes).map(|(head, stack)| Self::AsyncStack(head, stack))?,
            kind::ASYNC_ARRIVAL => Self::AsyncArrival(split(bytes)?.0),
            kind::OOM_KILL => split(bytes).map(|(head, path)| Self::OomKill(head, path))?,
            kind::RETRANSMIT => Self::Retransmit(split(bytes)?.0),
            kind::TRACEPOINT => split(bytes).map(|(head, entry)| Self::Tracepoint(head, entry))?,
            kind::EVENT_STACK => split(bytes).map(|(head, stack)| Self::EventStack(head, stack))?,
            synthetic_kind::MAPPED => {
                split(bytes).map(|(mapped, path)| Self::Mapped(mapped, path))?
            }
            synthetic_kind::KERNEL_CODE => {
                split(bytes).map(|(code, name)| Self::KernelCode(code, name))?
            }
            synthetic_kind::NEW_IMAGE => Self::NewImage(split(bytes)?.0),
            synthetic_kind::SKIPPED => Self::Skipped(split(bytes)?.0),
            synthetic_kind::RATE_LIMIT => Self::RateLimit(split(bytes)?.0),
            synthetic_kind::CLASS_TOGGLED => Self::ClassToggled(split(bytes)?.0),
            synthetic_kind::NOTE => Self::Note(split::<Boundary>(bytes)?.1),
            synthetic_kind::SNAPSHOT => Self::Snapshot,
            synthetic_kind::RELEASE => Self::Release,
            synthetic_kind::CUT_END => Self::CutEnd,
            synthetic_kind::START => Self::Start,
            synthetic_kind::TICK => Self::Tick(split(bytes)?.0),
            synthetic_kind::TASK_SCAN_END => Self::TaskScanEnd(split(bytes)?.0),
            synthetic_kind::STOP => Self::Stop,
            _ => return None,
        })
    }
}
