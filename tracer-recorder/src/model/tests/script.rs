//! Writes records as the kernel layer would, and replays them through the capture and the merge.

use std::sync::Arc;

use bytemuck::{NoUninit, Zeroable, bytes_of};

use crate::capture::RecordBatch;
use crate::containers::Container;
use crate::model::{
    Config, Host, Image, Model, PeriodUnit, Probed, ProbedFunction, Publish, SampledEvent,
};
use crate::records::*;
use tracer_common::goroutines::GoLayout;
use tracer_format::schema::{self, Classes, Name, OptionalClass, Rows};
use tracer_symbols::untrusted::Pid;
use tracer_symbols::unwind::{Register, Rule};
use tracer_symbols::{
    Address, Census, Code, FileOffset, KernelFrame, ModuleId, ModuleInfo, ParkedGoroutine, Region,
    Target,
};

pub const CPUS: u32 = 4;
pub const IDLE: u32 = 0;

/// Thread `n` has the key and the tid `n`. Key 1 is reserved for tasks outside the namespace.
pub fn key(thread: u32) -> ThreadKey {
    ThreadKey(thread)
}

pub fn blocked_in(state: u8, syscall: syscalls::Sysno) -> Status {
    Status { state, flags: 0, syscall: syscall.id() as u16 }
}

/// Returns the description of a runnable thread of the scope, in a process of its own.
pub fn task(thread: u32) -> Task {
    let mut task = Task {
        kind: kind::TASK,
        flags: Task::IN_SCOPE,
        key: key(thread),
        process: ProcessKey(thread.into()),
        ids: Ids { pid: thread, tid: thread, ns_pid: thread, ns_tid: thread },
        status: Status::plain(Status::RUNNABLE),
        ..Task::zeroed()
    };
    task.comm[..4].copy_from_slice(b"work");
    task
}

pub fn running(thread: u32, cpu: u32) -> Task {
    Task { status: Status::plain(Status::RUNNING), cpu, ..task(thread) }
}

pub fn thread_of(process: u32, task: Task) -> Task {
    Task { process: ProcessKey(process.into()), ids: Ids { pid: process, ..task.ids }, ..task }
}

pub fn switch(prev: u32, status: Status, next: u32) -> Switch {
    let mut switch =
        Switch { kind: kind::SWITCH, prev: key(prev), next: key(next), ..Switch::zeroed() };
    switch.set_prev_status(status);
    switch
}

/// Returns the record of a user stack of `len` bytes, whose frame pointer is at its start.
pub fn user_stack(kind: u8, [ip, sp, lr]: [u64; 3], len: usize) -> StackRecord {
    let mut record = StackRecord { kind, stack_len: len as u32, ..StackRecord::zeroed() };
    record.user.ip = ip;
    for (Register(number), value) in [(Register::SP, sp), (Register::FP, sp), (Register::LR, lr)] {
        record.user.registers[usize::from(number)] = value;
    }
    record
}

pub struct Script {
    /// One queue for each CPU, then one for the recorder's synthetic records.
    queues: Vec<Queue>,
    pub max_threads: usize,
    pub throttling: bool,
    pub probed: Probed,
    latest: u64,
}

impl Script {
    /// Returns the script of a trace that starts at time 100 with these threads.
    pub fn starting_with(tasks: impl IntoIterator<Item = Task>) -> Self {
        let functions = ["outer", "inner"]
            .map(|name| ProbedFunction {
                name: name.into(),
                module: "/bin/work".into(),
                ..Default::default()
            })
            .into();
        let mut script = Self {
            queues: (0..=CPUS).map(Queue::of_cpu).collect(),
            max_threads: 1000,
            throttling: true,
            probed: Probed { functions, ..Probed::default() },
            latest: 0,
        };
        tasks.into_iter().for_each(|task| script.at(50, CPUS, task));
        script.at(100, CPUS, Boundary::new(synthetic_kind::START, 0));
        script
    }

    pub fn at<T: NoUninit>(&mut self, ts: u64, cpu: u32, record: T) {
        self.with_tail(ts, cpu, record, &[]);
    }

    pub fn with_tail<T: NoUninit>(&mut self, ts: u64, cpu: u32, record: T, tail: &[u8]) {
        let mut bytes = bytes_of(&record).to_vec();
        bytes[..8].copy_from_slice(&ts.to_ne_bytes());
        self.queues[cpu as usize].push_bytes(&bytes, tail);
        self.latest = self.latest.max(ts);
    }

    pub fn tick(&mut self, ts: u64) {
        self.at(ts, CPUS, Tick::new(0, 0, 0));
    }

    pub fn toggle_class(&mut self, ts: u64, class: OptionalClass, phase: u8) {
        let (kind, class) = (synthetic_kind::CLASS_TOGGLED, class as u8);
        self.at(
            ts,
            CPUS,
            ClassToggled { kind, class, phase, throttling: 1, ..ClassToggled::zeroed() },
        );
    }

    pub fn stop(&mut self, ts: u64) {
        self.at(ts, CPUS, Boundary::new(synthetic_kind::STOP, 0));
    }

    pub fn end(mut self, ts: u64) -> Rows {
        self.stop(ts);
        self.tick(ts);
        self.replay(4096, |_| {})
    }

    /// Calls `flushed` with the rows so far at each tick.
    pub fn replay(self, batch_size: usize, mut flushed: impl FnMut(&Rows)) -> Rows {
        self.drive(batch_size, |model, publish| {
            if publish.is_some_and(|it| it != Publish::Stopping) {
                flushed(model.rows().unwrap())
            }
        })
    }

    /// Calls `fed` after each record.
    pub fn drive(
        mut self,
        batch_size: usize,
        mut fed: impl FnMut(&mut Model, Option<Publish>),
    ) -> Rows {
        let Self { throttling, max_threads, probed, .. } = self;
        let mut model = model(Config { throttling, max_threads, probed, ..config() });
        let (mut batch, mut watermark) = (RecordBatch::with_capacity(batch_size), 0);
        while self.queues.iter().any(|queue| !queue.is_empty()) {
            let mut sources: Vec<_> =
                self.queues.iter_mut().map(|queue| queue as &mut dyn RecordStream).collect();
            batch.clear();
            watermark = batch.fill(&mut sources, watermark..self.latest);
            for (cpu, ts, bytes) in batch.records() {
                let publish = model.feed(cpu, ts, Record::decode(bytes).unwrap());
                fed(&mut model, publish);
            }
        }
        std::mem::take(model.rows().unwrap())
    }
}

pub fn config() -> Config {
    Config {
        all: false,
        on: Classes::ALL,
        last_id: 0,
        throttling: true,
        sees_unix_closes: true,
        measured: measured::IRQ | measured::RECLAIM,
        argv: tracer_format::mask::Argv::Masked,
        wait_threshold: 50,
        page_size: 4096,
        max_threads: crate::model::MAX_THREADS,
        counters: vec!["cycles".into(), "instructions".into()],
        events: vec![SampledEvent {
            name: "cycles".into(),
            period_unit: PeriodUnit::Cycles { per_nano: 2.0, all_modes: true },
        }],
        probed: Probed::default(),
    }
}

pub fn model(config: Config) -> Model {
    Model::new(config, Box::new(Paths(Default::default())))
}

/// A host with no processes, on which each page of a file is a function named after file and page.
struct Paths(indexmap::IndexSet<Name>);

impl Host for Paths {
    fn image(&mut self, _: Pid, _: u64) -> Result<Option<Image>, crate::model::HostTimeout> {
        Ok(None)
    }

    fn arguments(&mut self, _: Pid, _: u64) -> Option<Vec<u8>> {
        None
    }

    fn cgroup(&mut self, _: u32) -> Option<Name> {
        None
    }

    /// Each cgroup below `/containers` is a container, whose id is the cgroup's name.
    fn container(&mut self, cgroup: &Name, _: Pid) -> Option<Arc<Container>> {
        let id = cgroup.strip_prefix("/containers/")?.into();
        Some(Arc::new(Container { id, ..Container::default() }))
    }

    fn open(&mut self, _: Pid, region: &Region, _: schema::Nanos) -> (ModuleId, ModuleInfo) {
        let path: Name = region.path.to_str().unwrap().into();
        let (module, _) = self.0.insert_full(path.clone());
        (ModuleId(module as u64), ModuleInfo { path, build_id: None })
    }

    fn code(&mut self, module: ModuleId, offset: FileOffset, _: bool) -> Option<Code> {
        let function = format!("{}#{}", self.0[module.0 as usize], offset.0 / 4096);
        let rule = Rule::FramePointer { likely: true };
        Some(Code { function: Some(function.into()), address: None, rule, is_in_runtime: false })
    }

    fn go_census(&mut self, target: Target, _: &GoLayout) -> Option<Census> {
        let reason = tracer_common::async_tasks::park_reason::CHANNEL;
        let parked = |id| ParkedGoroutine { id, entry: 0, reason, detail: 0, frames: None };
        Some(Census {
            parked: (1..=4).map(parked).collect(),
            ended_at: target.ts + 100,
            is_whole: true,
        })
    }

    fn is_return_address(&mut self, _: ModuleId, _: FileOffset) -> Option<bool> {
        Some(true)
    }

    fn follow_jit(&mut self, _: schema::ProcessId, _: Pid) {}

    fn jit_function(&mut self, _: schema::ProcessId, _: Address, _: schema::Nanos) -> Option<Name> {
        None
    }

    fn kernel_function(&mut self, _: Address) -> Option<KernelFrame> {
        None
    }
}

pub fn task_row(rows: &Rows, id: schema::TaskId) -> &schema::Task {
    rows.tasks.iter().find(|task| task.task_id == id).unwrap()
}

/// Returns a thread's runs and waits in order, as in `100-200 run preempted` and `200-300 wait
/// sleeping cut`.
pub fn timeline(rows: &Rows, thread: u32) -> Vec<String> {
    let own = |id| task_row(rows, id).tid == Some(thread as i32);
    let runs = rows.runs.iter().filter(|run| own(run.task_id));
    let runs = runs.map(|run| (run.ts, run.dur, format!("run {}", run.end_state.as_str())));
    let waits = rows.waits.iter().filter(|wait| own(wait.task_id)).map(|wait| {
        (
            wait.ts,
            wait.dur,
            format!("wait {}{}", wait.state.as_str(), if wait.cut { " cut" } else { "" }),
        )
    });
    let mut all: Vec<_> = runs.chain(waits).collect();
    all.sort();
    all.into_iter().map(|(ts, dur, what)| format!("{ts}-{} {what}", ts + dur)).collect()
}
