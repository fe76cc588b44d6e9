//! Rows for tests, with every column that a test does not care about filled in.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::schema::*;
use crate::store::{Cost, Description, Destination, Owner, Writer};

pub fn header(ts: Nanos) -> Trace {
    Trace {
        ts,
        recording_id: "r".into(),
        host: "host".into(),
        boot_id: None,
        kernel: "6.1".into(),
        arch: "x86_64".into(),
        cpus: 2,
        labels: Default::default(),
        tracer_version: "0".into(),
    }
}

pub fn me() -> Owner {
    Owner { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() }
}

/// Begins a trace at time 0.
pub fn writer(path: &Path, settings: Value) -> Writer {
    let destination = Destination::check(path, false, me()).unwrap();
    Writer::create(destination, header(0), Description { settings, ..Description::default() })
        .unwrap()
}

/// A complete trace, which is removed when dropped.
pub struct Stored(TempDir);

impl Stored {
    pub fn new(rows: Rows, end: Nanos, settings: Value) -> Self {
        let stored = Self(TempDir::new().unwrap());
        let mut writer = writer(&stored.path(), settings);
        writer.append(&rows).unwrap();
        writer.finish(end, &Cost::default()).unwrap();
        stored
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("t")
    }
}

/// The only task row of thread `tid`, whose ids are its tid and pid.
pub fn task(pid: i32, tid: i32, comm: &str) -> Task {
    Task {
        task_id: TaskId(tid.into()),
        thread_id: ThreadId(tid.into()),
        process_id: ProcessId(pid.into()),
        parent_process_id: None,
        since: 0,
        pid: Some(pid),
        tid: Some(tid),
        ns_pid: Some(pid),
        ns_tid: Some(tid),
        comm: comm.into(),
        exe: None,
        uid: None,
        kernel_thread: Some(false),
        cgroup: Some("/".into()),
        container_id: None,
        container: None,
        image: None,
        pod: None,
        namespace: None,
        command: None,
    }
}

/// The task in a container, whose cgroup is `/ID`. A pod is `NAMESPACE/NAME`.
pub fn contained(task: Task, id: &str, name: &str, pod: Option<&str>) -> Task {
    let (namespace, pod) = pod.and_then(|pod| pod.split_once('/')).unzip();
    Task {
        cgroup: Some(format!("/{id}").into()),
        container_id: Some(id.into()),
        container: Some(name.into()),
        pod: pod.map(Into::into),
        namespace: namespace.map(Into::into),
        ..task
    }
}

pub fn run(task: i64, cpu: i32, ts: Nanos, end: Nanos, end_state: State) -> Run {
    Run { ts, dur: end - ts, cpu, task_id: TaskId(task), end_state }
}

/// Blocked for `reason` and then queued for `runq`; with no reason, preempted.
pub fn wait(task: i64, ts: Nanos, end: Nanos, reason: Option<WaitReason>, runq: Nanos) -> Wait {
    Wait {
        ts,
        dur: end - ts,
        task_id: TaskId(task),
        state: if reason.is_some() { State::Sleeping } else { State::Preempted },
        reason,
        syscall: None,
        runq_dur: Some(runq),
        throttled_dur: None,
        cpu: Some(0),
        prev_task_id: None,
        waker_task_id: None,
        wake_source: None,
        stack_id: None,
        cut: false,
        prev_dur: None,
        migrations: None,
        first_cpu: None,
        migrated_ts: None,
        maybe_throttled: None,
        signaled: None,
    }
}

/// By a quota of half a CPU.
pub fn throttle(cgroup: &str, cpu: i32, ts: Nanos, dur: Nanos) -> Throttle {
    let (quota_dur, period_dur) = (Some(50_000_000), Some(100_000_000));
    Throttle { ts, dur, cpu, cgroup: Some(cgroup.into()), quota_dur, period_dur }
}

pub fn exit(task: i64, ts: Nanos) -> Exit {
    Exit {
        ts,
        task_id: TaskId(task),
        code: Some(0),
        signal: None,
        thread_cpu_dur: None,
        process_exit: true,
        process_cpu_dur: None,
        max_rss: None,
    }
}

pub fn gap(class: Class, ts: Nanos, end: Nanos, lost: Option<i64>) -> Gap {
    Gap { ts, dur: end - ts, cpu: Some(1), class, reason: GapReason::RingFull, lost }
}

/// It returned if it has a `dur`.
pub fn call(id: i64, task: i64, function: &str, ts: Nanos, dur: Option<Nanos>) -> Call {
    Call {
        call_id: CallId(id),
        ts,
        dur,
        task_id: TaskId(task),
        end_task_id: dur.map(|_| TaskId(task)),
        goroutine: None,
        function: function.into(),
        module: "/bin/app".into(),
        depth: Some(0),
        ended: if dur.is_some() { Ended::Return } else { Ended::Unwound },
        cpu_dur: dur,
        args: None,
        retval: None,
        own_thread: true,
        seen_dur: None,
    }
}

/// Stacks 1, 2 and so on, with their frames. Each is written leaf first, as in
/// `read in /lib/libc.so.6; ?; main`. A frame is in `/bin/app` by default, and `?` has no name.
pub fn stacks(stacks: impl IntoIterator<Item = impl AsRef<str>>) -> Rows {
    let mut rows = Rows::default();
    for (id, text) in (1..).zip(stacks) {
        let (mut functions, mut frame_ids) = (Vec::new(), Vec::new());
        for (depth, frame) in text.as_ref().split("; ").enumerate() {
            let (function, module) = frame.rsplit_once(" in ").unwrap_or((frame, "/bin/app"));
            let function = (function != "?").then(|| Name::from(function));
            let address = format!("{}+{depth:#x}", module.rsplit('/').next().unwrap());
            let frame_id = FrameId(rows.frames.len() as i64 + 1);
            functions.push(function.clone().unwrap_or(address.into()));
            frame_ids.push(frame_id);
            rows.frames.push(Frame {
                frame_id,
                function,
                module: Some(module.into()),
                build_id: None,
                file_offset: None,
                address: None,
                file: None,
                line: None,
                kind: if module == "[kernel]" { FrameKind::Kernel } else { FrameKind::User },
            });
        }
        rows.stacks.push(Stack { stack_id: StackId(id), functions, frame_ids, complete: true });
    }
    rows
}
