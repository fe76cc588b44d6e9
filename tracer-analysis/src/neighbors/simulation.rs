//! A simulated scheduler that writes the rows of a trace tick by tick, and records who really kept
//! whom waiting.

use std::collections::BTreeMap;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use tracer_format::fixtures::{run, task, throttle, wait};
use tracer_format::schema::*;

pub const TICK: Nanos = 1_100_000;
const CPUS: usize = 3;
const BUSY_TICKS: Nanos = 150;
/// The only thread whose cgroup has a quota.
const THREAD_WITH_QUOTA: usize = 0;

/// Which threads may migrate while they are queued. Except with `Recorded`, a thread migrates at
/// most once in a wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moves {
    Nobody,
    /// Preempted threads may migrate. A thread also wakes on any CPU, whereas with `Nobody` and
    /// `Anybody` it wakes on its last.
    Preempted,
    Anybody,
    /// Any thread may migrate any number of times, from any first queue. The waits record the
    /// migrations, as a real recorder's do.
    Recorded,
}

#[derive(Clone, Copy, PartialEq)]
enum ThreadState {
    Sleeping,
    Queued(usize),
    Throttled(usize, Nanos),
    Running(usize),
}

struct Thread {
    state: ThreadState,
    since: Nanos,
    last_cpu: Option<usize>,
    preempted: bool,
    moved: bool,
    /// The time and the source CPU of each migration in the current wait.
    migrations: Vec<(Nanos, usize)>,
    /// The truth about the current wait.
    truth: Truth,
}

/// The time that one wait spent behind each thread, by the thread's name, or as `[throttled]`.
pub type Truth = BTreeMap<String, Nanos>;

#[derive(Default)]
pub struct World {
    pub rows: Rows,
    /// There is one truth for each of `rows.waits`.
    pub truths: Vec<Truth>,
    pub end: Nanos,
}

pub fn name(id: i64) -> String {
    format!("t{id}")
}

pub fn simulate(seed: u64, moves: Moves) -> World {
    simulate_many(seed, moves, 7)
}

pub fn simulate_many(seed: u64, moves: Moves, count: usize) -> World {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed.to_le_bytes(); 4].concat());
    let mut roll = move |sides: usize| rng.next_u32() as usize % sides;
    let id = |thread: usize| thread as i64 + 1;
    let mut world = World::default();
    let rows = &mut world.rows;
    rows.tasks.extend((0..count).map(|at| Task {
        cgroup: Some(if at == THREAD_WITH_QUOTA { "/quota/inner" } else { "/quota2" }.into()),
        ..task(id(at) as i32, id(at) as i32, &name(id(at)))
    }));
    rows.tasks.push(Task { kernel_thread: Some(true), ..task(9999, 9999, "kthreadd") });
    let asleep = |_| Thread {
        state: ThreadState::Sleeping,
        since: 0,
        last_cpu: None,
        preempted: false,
        moved: false,
        migrations: Vec::new(),
        truth: Truth::new(),
    };
    let mut threads = Vec::from_iter((0..count).map(asleep));
    let mut holders = [None::<usize>; CPUS];

    for now in (1..).map(|tick| tick * TICK) {
        let busy = now < BUSY_TICKS * TICK;
        for (at, thread) in threads.iter_mut().enumerate() {
            let state = thread.state;
            let may_move = (moves == Moves::Anybody && thread.last_cpu.is_some())
                || (moves == Moves::Preempted && thread.preempted);
            thread.state = match state {
                ThreadState::Sleeping if busy && roll(5) == 0 => {
                    let sticks =
                        thread.last_cpu.filter(|_| matches!(moves, Moves::Nobody | Moves::Anybody));
                    ThreadState::Queued(sticks.unwrap_or(roll(CPUS)))
                }
                ThreadState::Running(_) if roll(6) == 0 => ThreadState::Sleeping,
                ThreadState::Running(cpu) if roll(4) == 0 => ThreadState::Queued(cpu),
                ThreadState::Running(cpu) | ThreadState::Queued(cpu)
                    if at == THREAD_WITH_QUOTA && !thread.moved && roll(4) == 0 =>
                {
                    let dur = TICK * (1 + roll(5) as Nanos);
                    let cgroup = Some("/quota".into());
                    rows.throttles.push(Throttle { cgroup, ..throttle("", cpu as i32, now, dur) });
                    ThreadState::Throttled(cpu, now + dur)
                }
                ThreadState::Throttled(cpu, until) if until == now => ThreadState::Queued(cpu),
                ThreadState::Queued(cpu) if moves == Moves::Recorded && roll(6) == 0 => {
                    thread.migrations.push((now, cpu));
                    ThreadState::Queued((cpu + 1 + roll(CPUS - 1)) % CPUS)
                }
                ThreadState::Queued(_) if may_move && !thread.moved && roll(3) == 0 => {
                    thread.moved = true;
                    ThreadState::Queued(roll(CPUS))
                }
                _ => continue,
            };
            if let ThreadState::Running(cpu) = state {
                thread.preempted = thread.state != ThreadState::Sleeping;
                let end_state = if thread.preempted { State::Preempted } else { State::Sleeping };
                rows.runs.push(run(id(at), cpu as i32, thread.since, now, end_state));
                thread.since = now;
            }
        }
        for (cpu, holder) in holders.iter_mut().enumerate() {
            if holder.is_some_and(|at| threads[at].state == ThreadState::Running(cpu)) {
                continue;
            }
            let queue = Vec::from_iter(
                (0..count).filter(|&at| threads[at].state == ThreadState::Queued(cpu)),
            );
            let next = (!queue.is_empty()).then(|| queue[roll(queue.len())]);
            let prev = std::mem::replace(holder, next);
            let Some(at) = next else { continue };
            let thread = &mut threads[at];
            let truth = std::mem::take(&mut thread.truth);
            let throttled = truth.get("[throttled]").copied().unwrap_or(0);
            let reason = (!thread.preempted).then_some(WaitReason::Sleep);
            let migrations = std::mem::take(&mut thread.migrations);
            rows.waits.push(Wait {
                migrations: (moves == Moves::Recorded).then_some(migrations.len() as i32),
                first_cpu: migrations.first().map(|&(_, cpu)| cpu as i32),
                migrated_ts: migrations.last().map(|&(ts, _)| ts),
                throttled_dur: Some(throttled),
                cpu: Some(cpu as i32),
                prev_task_id: prev.map(|prev| TaskId(id(prev))),
                ..wait(id(at), thread.since, now, reason, truth.values().sum::<Nanos>() - throttled)
            });
            world.truths.push(truth);
            thread.last_cpu = Some(cpu);
            (thread.state, thread.since, thread.moved) = (ThreadState::Running(cpu), now, false);
        }
        for thread in &mut threads {
            let culprit = match thread.state {
                ThreadState::Queued(cpu) => name(id(holders[cpu].unwrap())),
                ThreadState::Throttled(..) => "[throttled]".into(),
                _ => continue,
            };
            *thread.truth.entry(culprit).or_default() += TICK;
        }
        if !busy && threads.iter().all(|thread| thread.state == ThreadState::Sleeping) {
            world.end = now;
            break;
        }
    }
    world
}

impl World {
    pub fn keep_waits(&mut self, keep: impl Fn(&Wait) -> bool) {
        let waits = std::mem::take(&mut self.rows.waits).into_iter();
        let all = waits.zip(std::mem::take(&mut self.truths));
        (self.rows.waits, self.truths) = all.filter(|(wait, _)| keep(wait)).unzip();
    }

    /// Returns the true charges, by victim and culprit.
    pub fn truth(&self) -> BTreeMap<(String, String), Nanos> {
        let mut sums = BTreeMap::new();
        for (wait, truth) in self.rows.waits.iter().zip(&self.truths) {
            for (culprit, dur) in truth {
                *sums.entry((name(wait.task_id.0), culprit.clone())).or_default() += dur;
            }
        }
        sums
    }
}
