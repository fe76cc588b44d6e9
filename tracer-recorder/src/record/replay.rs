//! Simulates a large host: generated records go through the real capture, merge, model and writer.
//! `cargo xtask bench large-host` runs this test with more records, and reads what it prints.

use bytemuck::{Zeroable, bytes_of, cast_slice};
use serde_json::json;

use super::outputs::{Output, RecordingTotals};
use super::pipeline::Pipeline;
use super::progress::Progress;
use crate::capture;
use crate::kernel::clock::{self, thread_cpu};
use crate::kernel::{heap, proc};
use crate::model::Config;
use crate::model::tests::script::{self, blocked_in, key};
use crate::records::*;
use tracer_format::excerpt::{Catalog, Cut};
use tracer_format::fixtures;
use tracer_format::schema::{Nanos, Rows};
use tracer_format::store::{Description, Destination, Trace, Writer};

const CPUS: usize = 192;
const THREADS: u32 = 4096;
const THREADS_A_PROCESS: u32 = 16;
/// The lowest key that a thread can have.
const FIRST: u32 = THREADS_A_PROCESS;
/// The mean time between switches on the whole host, in nanoseconds: 5 million switches a second.
const BETWEEN_SWITCHES: u64 = 200;
/// Samples and wait stacks come at their default rates on each CPU.
const BETWEEN_SAMPLES: u64 = 1_000_000_000 / 99;
const BETWEEN_WAIT_STACKS: u64 = 1_000_000_000 / 500;
const WAIT_THRESHOLD: u64 = 1_000_000;
const POLL: u64 = 50_000_000;
const FLUSH: u64 = 3_000_000_000;

const CODE: u64 = 0x40_0000;
const STACK: u64 = 0x7000_0000;
/// The number of distinct stacks. Each has 16 frames of 256 bytes.
const STACKS: u64 = 64;
const FRAME_WORDS: usize = 32;

struct Host {
    /// One queue for each CPU's ring, one for each CPU's samples, and one for synthetic records.
    queues: Vec<Queue>,
    now: u64,
    random: u64,
    running: Vec<u32>,
    /// The waiting threads, each with the time when it left its CPU.
    waiting: Vec<(u32, u64)>,
    /// For each CPU, when the next sample and the next wait stack are due.
    due: Vec<[u64; 2]>,
    stacks: Vec<Vec<u64>>,
}

impl Host {
    fn new() -> Self {
        let stack = |variant: u64| {
            let mut words = vec![0; 16 * FRAME_WORDS];
            for (depth, frame) in (1..16).zip(words.chunks_mut(FRAME_WORDS)) {
                let caller = CODE + 4096 * (depth * STACKS + variant % (STACKS >> (depth / 3)));
                frame[..2].copy_from_slice(&[STACK + depth * 8 * FRAME_WORDS as u64, caller]);
            }
            words
        };
        let mut host = Self {
            queues: (0..CPUS as u32).chain(0..=CPUS as u32).map(Queue::of_cpu).collect(),
            now: 1,
            random: 1,
            running: (FIRST..).take(CPUS).collect(),
            waiting: (FIRST..FIRST + THREADS).skip(CPUS).map(|thread| (thread, 1)).collect(),
            due: vec![[0; 2]; CPUS],
            stacks: (0..STACKS).map(stack).collect(),
        };
        for (index, thread) in (0..THREADS).zip(FIRST..) {
            let runs = index < CPUS as u32;
            let task = if runs { script::running(thread, index) } else { script::task(thread) };
            let pid = thread - thread % THREADS_A_PROCESS;
            host.own().push(&Task { ts: 1, ..script::thread_of(pid, task) });
            if pid == thread {
                let kind = synthetic_kind::MAPPED;
                let size = 1 << 24;
                let mapped = Mapped { ts: 1, kind, pid, start: CODE, size, ..Mapped::zeroed() };
                host.own().push_bytes(bytes_of(&mapped), b"/bin/work");
            }
        }
        host.own().push(&Boundary::new(synthetic_kind::START, 1));
        host
    }

    fn own(&mut self) -> &mut Queue {
        &mut self.queues[2 * CPUS]
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1);
        (((self.random >> 32) * limit as u64) >> 32) as usize
    }

    /// Generates a switch. Any thread can come next on any CPU, which is the worst case for every
    /// cache.
    fn switch(&mut self) {
        self.now += 1 + self.below(2 * BETWEEN_SWITCHES as usize) as u64;
        let (ts, [cpu, other], place) =
            (self.now, [(); 2].map(|()| self.below(CPUS)), self.below(self.waiting.len()));
        let prev = self.running[cpu];
        let (next, since) = std::mem::replace(&mut self.waiting[place], (prev, ts));
        let status = match self.below(4) {
            0 => Status::plain(Status::RUNNABLE),
            1 => blocked_in(Status::SLEEPING, syscalls::Sysno::epoll_pwait),
            _ => blocked_in(Status::SLEEPING, syscalls::Sysno::futex),
        };
        let wake = Wake::new(Wake::TASK, (ts - since).min(self.below(20_000) as u64));
        let waker = key(self.running[other]);
        self.queues[cpu].push(&Switch { ts, wake, waker, ..script::switch(prev, status, next) });
        self.running[cpu] = next;

        let registers = [CODE, STACK, 0];
        let variant = self.below(STACKS as usize);
        let (stack, [sample, wait_stack]) =
            (cast_slice::<_, u8>(&self.stacks[variant]), &mut self.due[cpu]);
        if ts - since >= WAIT_THRESHOLD && ts >= *wait_stack {
            let key = key(next);
            let head = StackRecord {
                ts,
                key,
                ..script::user_stack(kind::WAIT_STACK, registers, stack.len())
            };
            self.queues[cpu].push_bytes(bytes_of(&head), stack);
            *wait_stack = ts + BETWEEN_WAIT_STACKS;
        }
        if ts >= *sample {
            let head = script::user_stack(kind::SAMPLE, registers, stack.len());
            let head = StackRecord { ts, tid: next, period: 2 * BETWEEN_SAMPLES, ..head };
            self.queues[CPUS + cpu].push_bytes(bytes_of(&head), stack);
            *sample = ts + BETWEEN_SAMPLES;
        }
    }

    /// Returns the CPU time that draining took.
    fn run(mut self, switches: u64, mut pool: capture::BatchPool) -> Nanos {
        let mut left = switches;
        let mut draining = 0;
        while left > 0 {
            let began = self.now;
            while left > 0 && self.now < began + POLL {
                self.switch();
                left -= 1;
            }
            let now = self.now;
            if left == 0 {
                self.own().push(&Boundary::new(synthetic_kind::STOP, now));
            }
            if left == 0 || now / FLUSH > began / FLUSH {
                self.own().push(&Tick::new(now, 0, 0));
            }
            let before = thread_cpu();
            let mut sources =
                Vec::from_iter(self.queues.iter_mut().map(|it| it as &mut dyn RecordStream));
            assert!(pool.drain_all(&mut sources, now));
            draining += thread_cpu() - before;
        }
        draining
    }
}

impl Output for Writer {
    fn take(&mut self, rows: &Rows, _: Nanos, _: &Catalog) -> anyhow::Result<()> {
        self.append(rows)
    }

    fn flush(&mut self, until: Nanos, totals: &RecordingTotals) -> anyhow::Result<()> {
        Writer::flush(self, until, &totals.cost)
    }

    fn finish(&mut self, end: &Cut, _: &Catalog, totals: &RecordingTotals) -> anyhow::Result<()> {
        Writer::finish(self, end.ts, &totals.cost)
    }

    fn report(&mut self, progress: &mut Progress) {
        progress.bytes = self.bytes();
    }
}

#[test]
fn a_host_of_192_cpus_is_recorded_whole() {
    let asked = std::env::var("TRACER_REPLAY_SWITCHES").ok().map(|it| it.parse().unwrap());
    let switches = asked.unwrap_or(100_000);
    let dir = tempfile::tempdir().unwrap();
    asked.inspect(|_| heap::set_malloc_thresholds());
    let destination = Destination::check(dir.path(), false, fixtures::me()).unwrap();
    let header = tracer_format::schema::Trace { cpus: CPUS as i32, ..fixtures::header(1) };
    let writer = Writer::create(destination, header, Description::default()).unwrap();
    let config = Config { wait_threshold: WAIT_THRESHOLD as Nanos, ..script::config() };
    let outputs: Vec<Box<dyn Output>> = vec![Box::new(writer)];
    let mut pipeline = Pipeline::new(script::model(config), outputs, false, Box::new(|_| {}));

    let (pool, batches) = capture::pool(CPUS, Default::default());
    let began = clock::now();
    let cpu_before = clock::process_cpu();
    let own_before = thread_cpu();
    let host = std::thread::spawn(move || (Host::new().run(switches, pool), thread_cpu()));
    let end = pipeline.run(batches, &Default::default()).unwrap();
    pipeline.finish(end.unwrap()).unwrap();
    let ((capture, with_generator), model) = (host.join().unwrap(), thread_cpu() - own_before);
    let progress = pipeline.progress;
    let figures = json!({
        "records": progress.records,
        "wall": clock::now() - began,
        "generator": with_generator - capture,
        "capture": capture,
        "model": model,
        "encoders": clock::process_cpu() - cpu_before - with_generator - model,
        "max_rss": proc::peak_memory(),
        "bytes": progress.bytes,
    });
    println!("\n{figures}");

    assert_eq!((progress.switches, progress.gaps), (switches, 0));
    assert!(progress.samples >= CPUS as u64 && progress.wait_stacks >= CPUS as u64);
    let trace = Trace::open(Some(dir.path())).unwrap();
    let depth =
        |stack: anyhow::Result<tracer_format::schema::Stack>| stack.unwrap().functions.len();
    assert_eq!(trace.rows(None).map(depth).min(), Some(16));
    let runs = trace.rows::<tracer_format::schema::Run>(None).map(|run| run.unwrap().dur);
    assert_eq!(runs.sum::<Nanos>(), CPUS as Nanos * (end.unwrap() - 1), "no CPU was ever idle");
}
