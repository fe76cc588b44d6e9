//! Every table, with its class, its time rule and its columns. The store adds `trace_id` to each.
//!
//! The doc comments are also the reference page, `docs/trace-format.md`.

mod clip;
mod declare;
mod loss;

use std::collections::BTreeMap;

use self::declare::tables;
use super::keys::*;
use super::words::*;
use super::{AsyncId, Name, Nanos, Syscall};

tables! {
    /// The trace itself.
    traces: Trace, class(), time(dictionary) {
        /// When the trace begins.
        ts: Nanos = Rising,
        /// Shared by the traces of one run of the recorder.
        recording_id: Name,
        /// The host's name, also if the recorder ran [in a container](containers.md#running-the-recorder-in-a-container).
        host: Name,
        /// The kernel's boot id. Times compare only within one.
        boot_id: Option<Name>,
        /// The kernel release.
        kernel: Name,
        /// `x86_64` or `aarch64`.
        arch: Name,
        /// CPUs online at the start.
        cpus: i32,
        /// From `--label`.
        labels: BTreeMap<String, String>,
        /// The version that recorded it.
        tracer_version: Name,
    }

    /// A thread as it was named and placed; a new row follows each rename, exec or cgroup move.
    tasks: Task, class(Lifecycle), time(dictionary by clip::task) {
        /// This row.
        task_id: TaskId,
        /// The thread, for its whole life.
        thread_id: ThreadId,
        /// Its process, for its whole life.
        process_id: ProcessId,
        /// The parent process, if it is in the trace.
        parent_process_id: Option<ProcessId>,
        /// From when this row describes the thread.
        since: Nanos = Rising,
        /// The process id in the recorder's PID namespace. NULL for `[outside]`, and for `[unknown]`, a task that the kernel hid.
        pid: Option<i32>,
        /// The thread id in the recorder's PID namespace.
        tid: Option<i32>,
        /// The process id as the task sees it.
        ns_pid: Option<i32>,
        /// The thread id as the task sees it.
        ns_tid: Option<i32>,
        /// The thread's name.
        comm: Name,
        /// The path of its program.
        exe: Option<Name>,
        /// Its real user id. A change makes a new row at the thread's next switch.
        uid: Option<i64>,
        /// Whether it is a kernel thread.
        kernel_thread: Option<bool>,
        /// The path of its cgroup.
        cgroup: Option<Name>,
        /// Its container's id.
        container_id: Option<Name>,
        /// The container's name, else its short id.
        container: Option<Name>,
        /// The container's image.
        image: Option<Name>,
        /// The Kubernetes pod.
        pod: Option<Name>,
        /// The pod's namespace.
        namespace: Option<Name>,
        /// The start of the command line, [masked](privacy.md#masking), of a program that began before the recording followed it. NULL for one that is in `execs` or had set its title, and under `--argv none`.
        command: Option<Name>,
        /// The whole of a name that `comm` has cut, [masked](privacy.md#masking), if the thread's runtime gave it.
        thread_name: Option<Name>,
    }

    /// A stretch on a CPU. Idle time has none.
    runs: Run, class(Sched), time(stretch by clip::run), lost(loss::run) {
        /// When it began.
        ts: Nanos = Rising,
        /// How long it lasted.
        dur: Nanos,
        /// The CPU.
        cpu: i32,
        /// Who ran.
        task_id: TaskId,
        /// How it ended.
        end_state: State,
        /// The part of `dur` that [interrupts](memory.md#time-taken-from-a-run) took. NULL if not measured.
        irq_dur: Option<Nanos>,
        /// The part of `dur` that the hypervisor took. NULL if not measured.
        steal_dur: Option<Nanos>,
        /// The part of `dur` in which the thread reclaimed memory. NULL if not measured.
        reclaim_dur: Option<Nanos>,
        /// The cgroup whose memory limit made it reclaim.
        limit_cgroup: Option<Name>,
    }

    /// A stretch off the CPU: blocked first, then runnable for its last `runq_dur + throttled_dur`.
    waits: Wait, class(Sched), time(stretch by clip::wait), lost(loss::wait) {
        /// When it began.
        ts: Nanos = Rising,
        /// How long it lasted.
        dur: Nanos,
        /// Who waited.
        task_id: TaskId,
        /// The `end_state` before it, or `new`.
        state: State,
        /// Why it blocked. NULL if it did not.
        reason: Option<WaitReason>,
        /// The name of the system call that it blocked in.
        syscall: Option<Syscall>,
        /// Time runnable but waiting for a CPU. NULL if the wakeup was not seen.
        runq_dur: Option<Nanos>,
        /// Time held back by a CPU quota. Where NULL, that time is in `runq_dur`.
        throttled_dur: Option<Nanos>,
        /// Where it ran next.
        cpu: Option<i32>,
        /// Who had that CPU just before. NULL: idle.
        prev_task_id: Option<TaskId>,
        /// Who woke it, if `wake_source` is `task`.
        waker_task_id: Option<TaskId>,
        /// What woke it.
        wake_source: Option<WakeSource>,
        /// Where it waited.
        stack_id: Option<StackId>,
        /// Clipped by the trace's start or end, a gap, or a change of scope or classes; or the freezer ended it with no switch.
        cut: bool,
        /// If `prev_task_id` is outside the scope, for how long at least it had had the CPU.
        prev_dur: Option<Nanos>,
        /// How often it was moved to another CPU's queue while it was runnable.
        migrations: Option<i32>,
        /// In whose queue it began, if it was moved or did not get to run.
        first_cpu: Option<i32>,
        /// When it was last moved.
        migrated_ts: Option<Nanos>,
        /// Whether a quota may have held it at times that the trace does not show. `throttled_dur` is then NULL.
        maybe_throttled: Option<bool>,
        /// Whether it woke with a signal to handle. NULL if no wakeup was seen.
        signaled: Option<bool>,
        /// The [async task](async.md) that the thread carried, where that is known.
        async_id: Option<AsyncId>,
        /// What a long wait was for: a file's path, a socket's peer, or a lock's symbol or address.
        object: Option<Name>,
        /// The same for every wait on one lock or file, in any process.
        object_id: Option<i64>,
        /// Who still [held the lock](locks.md#holders) when a wait with no timeout was cut or interrupted. Otherwise the waker let go of it.
        holder_task_id: Option<TaskId>,
        /// Where its waker was when it woke it, for a long wait.
        waker_stack_id: Option<StackId>,
        /// A finer cause than `reason`.
        detail: Option<Name>,
        /// The cgroup whose memory limit caused it.
        limit_cgroup: Option<Name>,
    }

    /// A new thread or process.
    forks: Fork, class(Lifecycle), time(instant) {
        /// When.
        ts: Nanos = Rising,
        /// The creator.
        task_id: TaskId,
        /// The new thread.
        child_task_id: TaskId,
    }

    /// An exec.
    execs: Exec, class(Lifecycle), time(instant) {
        /// When.
        ts: Nanos = Rising,
        /// The task after the exec.
        task_id: TaskId,
        /// The path that was passed to `execve`.
        filename: Option<String>,
        /// The arguments, with `***` for [secrets](privacy.md#masking) unless `--argv full`. NULL under `--argv none`, or if they could not be read.
        argv: Option<Vec<String>>,
        /// Whether `argv` was cut short.
        truncated: bool,
    }

    /// A [title](containers.md#titles) that a process gave itself by rewriting its arguments.
    titles: Title, class(WaitStacks), time(stretch) {
        /// From when it is known to have held.
        ts: Nanos = Rising,
        /// For how long. 0 if it was only seen at about that time.
        dur: Nanos,
        /// A thread of the process.
        task_id: TaskId,
        /// Its first 255 bytes, [masked](privacy.md#masking) as arguments are. NULL in a redacted copy.
        title: Option<Name>,
    }

    /// A thread's exit.
    exits: Exit, class(Lifecycle), time(instant) {
        /// When.
        ts: Nanos = Rising,
        /// Who exited.
        task_id: TaskId,
        /// The exit code. NULL after a fatal signal.
        code: Option<i32>,
        /// The fatal signal.
        signal: Option<i32>,
        /// The thread's CPU time over its whole life.
        thread_cpu_dur: Option<Nanos>,
        /// True on a process's last thread, where `code` and `signal` are the process's.
        process_exit: bool,
        /// The process's CPU time over its whole life.
        process_cpu_dur: Option<Nanos>,
        /// The process's peak resident memory, in bytes.
        max_rss: Option<i64>,
    }

    /// A counter or clock sample.
    samples: Sample, class(Samples), time(instant) {
        /// When.
        ts: Nanos = Rising,
        /// The CPU.
        cpu: i32,
        /// Who was running.
        task_id: TaskId,
        /// The event, as perf spells it.
        event: Name,
        /// How many events the sample stands for.
        period: i64,
        /// The CPU time that a `cycles` or clock sample stands for.
        cpu_dur: Option<Nanos>,
        /// Where it was.
        stack_id: Option<StackId>,
        /// The [async task](async.md) that was running, where that is known.
        async_id: Option<AsyncId>,
    }

    /// A distinct stack.
    stacks: Stack, class(Samples, WaitStacks), time(dictionary) {
        /// This row.
        stack_id: StackId,
        /// Demangled names, leaf first. A frame with no name is `module+0xOFFSET`.
        functions: Vec<Name>,
        /// The frames, leaf first.
        frame_ids: Vec<FrameId>,
        /// Whether the unwind reached the outermost frame.
        complete: bool,
        /// Why the caller of the last frame is missing. NULL if the stack is complete.
        cut_reason: Option<CutReason>,
    }

    /// A distinct frame.
    frames: Frame, class(Mappings), time(dictionary) {
        /// This row.
        frame_id: FrameId,
        /// The demangled name.
        function: Option<Name>,
        /// The path of the binary, `[kernel]`, `[vdso]` or `[jit]`.
        module: Option<Name>,
        /// The binary's build id, in hexadecimal.
        build_id: Option<Name>,
        /// The offset in the binary.
        file_offset: Option<i64>,
        /// The address that the linker gave it, as `addr2line` takes it.
        address: Option<i64>,
        /// The source file: a runtime's own name for it, or else from `tracer symbolize`.
        file: Option<Name>,
        /// The source line, from the same place.
        line: Option<i32>,
        /// Where the code lives.
        kind: FrameKind,
        /// Why `function` is NULL.
        nameless_reason: Option<NamelessReason>,
    }

    /// An executable mapping.
    mappings: Mapping, class(Mappings), time(since) {
        /// When it was mapped or inherited, or first seen.
        ts: Nanos = Rising,
        /// Whose it is.
        process_id: ProcessId,
        /// Its first address.
        start: i64,
        /// Its length in bytes.
        size: i64,
        /// Where it begins in the file.
        file_offset: i64,
        /// The file, as the process sees it.
        path: Name,
        /// The file's build id, in hexadecimal.
        build_id: Option<Name>,
    }

    /// A probed call or span.
    calls: Call, class(Calls), time(whole by clip::call), lost(loss::call) {
        /// This row.
        call_id: CallId = Rising,
        /// When it was entered.
        ts: Nanos = Rising,
        /// How long it took. NULL unless it ended in `return` or `tail_call`.
        dur: Option<Nanos>,
        /// The thread at entry.
        task_id: TaskId,
        /// The thread at the end.
        end_task_id: Option<TaskId>,
        /// The goroutine, in Go.
        goroutine: Option<i64>,
        /// The function.
        function: Name,
        /// The path of its binary.
        module: Name,
        /// How many probed calls enclose it.
        depth: Option<i32>,
        /// How it ended.
        ended: Ended,
        /// Its time on a CPU, if it is known to have had its thread throughout.
        cpu_dur: Option<Nanos>,
        /// Its first integer arguments.
        args: Option<Vec<i64>>,
        /// The whole return register. For a 32-bit result use its low half; for none, ignore it.
        retval: Option<i64>,
        /// False if its thread may have done other work meanwhile: in Go, for a span with an id, and
        /// where stacks were seen to be switched.
        own_thread: bool,
        /// For a call with no `dur`, how long it was seen to be under way. It took at least that long.
        seen_dur: Option<Nanos>,
        /// The [strings](probes.md#strings) among its arguments, [masked](privacy.md#masking).
        text_args: Option<Vec<String>>,
        /// The [async task](async.md) that entered it, where that is known.
        async_id: Option<AsyncId>,
    }

    /// A counter, from one switch to the next.
    counters: Counter, class(Counters), time(whole by clip::counter) {
        /// When the stretch began.
        ts: Nanos = Rising,
        /// How long it lasted.
        dur: Nanos,
        /// The CPU.
        cpu: i32,
        /// Who ran.
        task_id: TaskId,
        /// The event.
        event: Name,
        /// The count, scaled for multiplexing. NULL if the counter never ran.
        value: Option<i64>,
        /// The share of the stretch for which the counter ran.
        running_ratio: Option<f64>,
    }

    /// A counter over one call.
    call_counters: CallCounter, class(Counters), time(whole), lost(loss::call_counter) {
        /// The call.
        call_id: CallId = Rising,
        /// The event.
        event: Name,
        /// The count.
        value: Option<i64>,
    }

    /// A [request](requests.md) and its answer, as one end of a socket saw them.
    requests: Request, class(Requests), time(whole by clip::request) {
        /// This row.
        request_id: RequestId = Rising,
        /// For a server, when its first byte arrived at the socket. For a client, its first write.
        ts: Nanos = Rising,
        /// Until the server wrote the answer's last byte, or the client read it. NULL unless `ended` is `response`.
        dur: Option<Nanos>,
        /// The thread that read its first byte, or for a client wrote it.
        task_id: TaskId,
        /// The thread that wrote the answer's last byte, or for a client read it, or that closed the socket.
        end_task_id: Option<TaskId>,
        /// Which end this is.
        side: Side,
        /// What was spoken.
        protocol: Protocol,
        /// The route, method, statement or command, [without its values](protocols.md#names). An alias in a redacted copy.
        name: Option<Name>,
        /// The protocol's status.
        status: Option<Name>,
        /// Whether the status is an error, or the request was `closed`. NULL if that is not known.
        failed: Option<bool>,
        /// This end's `ADDRESS:PORT`, or the path of a Unix socket.
        local: Option<Name>,
        /// The other end's.
        remote: Option<Name>,
        /// The bytes that this end received: a server's request, or a client's answer.
        bytes_in: i64,
        /// The bytes that it sent.
        bytes_out: i64,
        /// For a server, the time from `ts` until the program read it. Where NULL, `ts` is that read.
        queue_dur: Option<Nanos>,
        /// The other end's row. It can lie in another part.
        peer_request_id: Option<RequestId> = Rising,
        /// For a client, the server's request that it was made for, [where that is sure](requests.md#links). It can lie in another part.
        parent_request_id: Option<RequestId> = Rising,
        /// The trace id in its `traceparent` header, in hexadecimal.
        otel_trace_id: Option<String>,
        /// How it ended.
        ended: RequestEnded,
        /// For a request with no `dur`, how long it was seen to be under way. It took at least that long.
        seen_dur: Option<Nanos>,
        /// The time from `ts` until the answer's first byte was written, or for a client read.
        first_byte_dur: Option<Nanos>,
        /// Whether it asks to wait for news, as an event stream or `BLPOP` does, so that its length is no delay.
        open_ended: bool,
        /// The same for all requests of one socket.
        connection: i64,
        /// The [async task](requests.md#goroutines-and-tasks) that wrote it, or for a server read its name, where that is known.
        async_id: Option<AsyncId>,
        /// The async task that `end_task_id` carried then.
        end_async_id: Option<AsyncId>,
    }

    /// A stretch for which an [async task](async.md) had a thread, also while that thread was off the CPU.
    async_runs: AsyncRun, class(Async), time(stretch by clip::async_run) {
        /// When it began.
        ts: Nanos = Rising,
        /// How long it lasted.
        dur: Nanos,
        /// The task. The last eleven digits are its runtime's own number for it.
        async_id: AsyncId,
        /// What schedules it.
        runtime: AsyncRuntime,
        /// The thread that carried it.
        task_id: TaskId,
        /// The function with which the task began.
        name: Option<Name>,
        /// How the run ended.
        end_state: AsyncState,
    }

    /// A stretch for which an [async task](async.md) had no thread: parked first, then ready for its last `runq_dur`.
    async_waits: AsyncWait, class(Async), time(stretch by clip::async_wait) {
        /// When it began.
        ts: Nanos = Rising,
        /// How long it lasted.
        dur: Nanos,
        /// The task.
        async_id: AsyncId,
        /// What schedules it.
        runtime: AsyncRuntime,
        /// A thread of its process: the one that it left, if that is known.
        task_id: TaskId,
        /// The function with which the task began.
        name: Option<Name>,
        /// The `end_state` before it, or `new`.
        state: AsyncState,
        /// Why it parked. NULL if it did not, or if that is not known.
        reason: Option<ParkReason>,
        /// The runtime's own words for that.
        detail: Option<Name>,
        /// Time ready but waiting in its runtime's queue. NULL if it was not seen to become ready.
        runq_dur: Option<Nanos>,
        /// What made it ready.
        wake_source: Option<WakeSource>,
        /// The task that made it ready or created it, if `wake_source` is `task` and a task did.
        waker_async_id: Option<AsyncId>,
        /// The thread that did, if `wake_source` is `task`.
        waker_task_id: Option<TaskId>,
        /// Where it parked.
        stack_id: Option<StackId>,
        /// Clipped by the trace's start or end, a gap, or a change of scope or classes.
        cut: bool,
    }

    /// A quota throttle on one CPU.
    throttles: Throttle, class(Throttles), time(stretch) {
        /// When it began.
        ts: Nanos = Rising,
        /// How long it lasted.
        dur: Nanos,
        /// The CPU.
        cpu: i32,
        /// The group that holds the quota.
        cgroup: Option<Name>,
        /// The CPU time that the group may use in each period.
        quota_dur: Option<Nanos>,
        /// That period. The limit is `quota_dur / period_dur` CPUs.
        period_dur: Option<Nanos>,
    }

    /// A [request to a disk](disks.md) that completed.
    disk_io: DiskIo, class(Disk), time(whole by clip::disk_io) {
        /// When it entered the block layer, after any I/O limit had released it.
        ts: Nanos = Rising,
        /// Until it completed.
        dur: Nanos,
        /// The part of `dur` before the device got it. The rest is service time. NULL for a flush, or if that was not seen.
        queue_dur: Option<Nanos>,
        /// Who caused it. NULL if no task is known to have.
        task_id: Option<TaskId>,
        /// The cgroup that caused it. NULL if none is known to have, and for `[outside]`.
        cgroup: Option<Name>,
        /// The whole disk, as `/proc/diskstats` names it. For device-mapper it is the disk below.
        device: Name,
        /// What it asked for.
        op: DiskOp,
        /// Its size.
        bytes: i64,
        /// How it came about. NULL if its submission was not seen.
        origin: Option<DiskOrigin>,
        /// Whether an I/O limit, such as `io.max`, held it back before `ts`.
        throttled: bool,
        /// The cgroup that has that limit.
        limit_cgroup: Option<Name>,
        /// The bytes a second that the limit allows in this direction.
        limit_bps: Option<i64>,
        /// The requests a second that it allows.
        limit_iops: Option<i64>,
    }

    /// An [event in the kernel](events.md): a kill for lack of memory, a retransmit, or a tracepoint that was probed.
    events: Event, class(Events), time(instant), lost(loss::event) {
        /// When.
        ts: Nanos = Rising,
        /// The CPU.
        cpu: i32,
        /// The victim of a kill, the thread that waited on or opened the socket of a retransmit, or the thread that was running at a tracepoint. NULL if there is none.
        task_id: Option<TaskId>,
        /// `oom_kill`, `tcp_retransmit`, or a tracepoint's `GROUP:NAME`.
        name: Name,
        /// Its fields as a JSON object, with strings [masked](privacy.md#masking). NULL in a redacted copy.
        fields: Option<String>,
        /// Where a tracepoint fired, for as many as `--wait-stack-rate` allows.
        stack_id: Option<StackId>,
    }

    /// A user's note, a static probe's hit, or a change of settings.
    marks: Mark, class(Calls), time(instant), lost(loss::mark) {
        /// When.
        ts: Nanos = Rising,
        /// The thread that hit the probe.
        task_id: Option<TaskId>,
        /// The note, or the probe's name.
        text: Name,
        /// The probe's arguments.
        args: Option<Vec<i64>>,
        /// The [strings](probes.md#strings) among them, [masked](privacy.md#masking).
        text_args: Option<Vec<String>>,
    }

    /// A loss.
    gaps: Gap, class(all), time(stretch), lost(loss::gap) {
        /// When the first record was lost.
        ts: Nanos = Rising,
        /// Until the last one.
        dur: Nanos,
        /// The CPU. NULL for all.
        cpu: Option<i32>,
        /// What was lost.
        class: Class,
        /// Why.
        reason: GapReason,
        /// How many records; a call is one at entry and one at return. NULL where the kernel does not say.
        lost: Option<i64>,
    }

    /// A reading of the clocks, at least one a flush.
    clocks: Clock, class(), time(instant) {
        /// `CLOCK_MONOTONIC`.
        ts: Nanos = Rising,
        /// `CLOCK_REALTIME`: nanoseconds since 1970.
        realtime: Nanos = Rising,
        /// `CLOCK_BOOTTIME`.
        boottime: Nanos = Rising,
    }
}
