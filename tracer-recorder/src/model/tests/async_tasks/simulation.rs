//! A runtime on four threads, and rings that lose its events as the eBPF programs would. It keeps
//! the truth.

use std::collections::BTreeMap;

use tracer_common::async_tasks::end_of_marked_loss;
use tracer_format::schema::OptionalClass;

use super::*;
use crate::records::{Boundary, ClassToggled, Loss, Task, Tick, class, synthetic_kind};

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Spawn,
    /// An idle thread starts a ready task, and a busy one leaves its task with this event.
    Switch(u8),
    Wake {
        by_timer: bool,
    },
    /// The world stops, or starts again.
    Pause,
    /// The CPU's ring is full, or has room again.
    Pressure(bool),
    Toggle,
    Redescribe,
    Flush,
    Cut,
}

/// A run or a wait as it really was.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub from: u64,
    pub to: u64,
    /// The thread of a run.
    pub thread: Option<u32>,
    pub ready: Option<u64>,
    /// The thread that ended the wait, and the task that it carried.
    pub waker: Option<(u32, Option<u64>)>,
}

#[derive(Clone, Copy, Default)]
struct Ring {
    is_full: bool,
    is_losing: bool,
    total: u64,
    last: u64,
}

pub struct Runtime {
    pub script: Script,
    pub truth: BTreeMap<u64, Vec<Stretch>>,
    pub pauses: Vec<(u64, u64)>,
    pub lost: u64,
    now: u64,
    carried: [Option<u64>; CPUS as usize],
    rings: [Ring; CPUS as usize],
    is_off: bool,
}

/// The end of a stretch that is still open.
const OPEN: u64 = u64::MAX;

impl Runtime {
    pub fn new() -> Self {
        let script =
            Script::starting_with((0..CPUS).map(|cpu| thread_of(A, running(A + cpu, cpu))));
        let (truth, pauses, lost, carried, rings, is_off) = Default::default();
        Self { script, truth, pauses, lost, now: 200, carried, rings, is_off }
    }

    fn report(&mut self, cpu: u32, event: AsyncEvent) {
        let (now, ring) = (self.now, &mut self.rings[cpu as usize]);
        if self.is_off {
            return;
        }
        if ring.is_full {
            let is_marked = ring.is_losing && now < end_of_marked_loss(ring.last);
            (ring.is_losing, ring.total, ring.last) = (true, ring.total + 1, now);
            self.lost += 1;
            if !is_marked {
                self.mark(cpu, Loss::BEGINS);
            }
            return;
        }
        if std::mem::take(&mut ring.is_losing) {
            self.mark(cpu, Loss::ENDED);
        }
        send(&mut self.script, &[(now, A + cpu, event)]);
    }

    fn mark(&mut self, cpu: u32, phase: u8) {
        let Ring { total, last, .. } = self.rings[cpu as usize];
        let loss =
            Loss { kind: kind::LOSS, class: class::ASYNC, phase, total, last, ..Loss::zeroed() };
        self.script.at(self.now, cpu, loss);
    }

    /// Ends the task's stretch, and begins the next.
    fn begin(&mut self, task: u64, thread: Option<u32>, is_ready: bool) -> &mut Stretch {
        let (from, life) = (self.now, self.truth.entry(task).or_default());
        life.last_mut().into_iter().for_each(|last| last.to = from);
        life.push_mut(Stretch {
            from,
            to: OPEN,
            thread,
            ready: is_ready.then_some(from),
            waker: None,
        })
    }

    fn waiting(&self, is_ready: bool, pick: usize) -> Option<u64> {
        let fits =
            |it: &Stretch| it.to == OPEN && it.thread.is_none() && it.ready.is_some() == is_ready;
        let tasks = self.truth.iter().filter(|(_, life)| life.last().is_some_and(fits));
        let tasks = Vec::from_iter(tasks.map(|(&task, _)| task));
        tasks.get(pick % tasks.len().max(1)).copied()
    }

    pub fn step(&mut self, step: Step, cpu: u32, pick: usize, delay: u64) {
        self.now += delay;
        let (now, thread, carried) = (self.now, A + cpu, self.carried[cpu as usize]);
        let is_stopped = self.pauses.last().is_some_and(|pause| pause.1 == OPEN);
        match (step, carried) {
            (Step::Spawn, _) => {
                let task = self.truth.len() as u64 + 1;
                self.begin(task, None, true).waker = Some((thread, carried));
                self.report(cpu, event(SPAWN, task));
            }
            (Step::Switch(how), Some(task)) => {
                self.begin(task, None, how == YIELD).to = if how == EXIT { now } else { OPEN };
                self.carried[cpu as usize] = None;
                self.report(cpu, event(how, task));
            }
            (Step::Switch(_), None) => {
                let Some(task) = self.waiting(true, pick).filter(|_| !is_stopped) else { return };
                self.begin(task, Some(thread), false);
                self.carried[cpu as usize] = Some(task);
                self.report(cpu, event(START, task));
            }
            (Step::Wake { by_timer }, _) => {
                let Some(task) = self.waiting(false, pick) else { return };
                let wait = self.truth.get_mut(&task).and_then(|life| life.last_mut()).unwrap();
                (wait.ready, wait.waker) = (Some(now), (!by_timer).then_some((thread, carried)));
                let source = if by_timer { ready_source::TIMER } else { ready_source::CALLER };
                self.report(cpu, ready(task, source, 0));
            }
            (Step::Pause, _) if is_stopped => {
                self.pauses.last_mut().unwrap().1 = now;
                self.report(cpu, event(START_WORLD, 0));
            }
            (Step::Pause, _) => {
                self.pauses.push((now, OPEN));
                self.report(cpu, event(STOP_WORLD, 0));
            }
            (Step::Pressure(is_full), _) => self.rings[cpu as usize].is_full = is_full,
            (Step::Toggle, _) => {
                self.is_off ^= true;
                let phase = if self.is_off { ClassToggled::OFF } else { ClassToggled::ON };
                self.script.toggle_class(now, OptionalClass::Async, phase);
            }
            (Step::Redescribe, _) => {
                let task = Task { uid: pick as u32, ..thread_of(A, running(thread, cpu)) };
                self.script.at(now, cpu, task);
            }
            (Step::Flush, _) => self.tick(Tick::PUBLISH),
            (Step::Cut, _) => {
                self.tick(Tick::CUT);
                // Events go on while the cut is under way.
                self.step(Step::Switch(PARK), cpu, pick, 1);
                self.now += 1;
                self.script.at(self.now, CPUS, Boundary::new(synthetic_kind::CUT_END, 0));
            }
        }
    }

    fn tick(&mut self, purpose: u8) {
        for cpu in (0..CPUS).filter(|&cpu| self.rings[cpu as usize].is_losing).collect::<Vec<_>>() {
            self.mark(cpu, Loss::ONGOING);
        }
        self.now += 1;
        self.script.at(self.now, CPUS, Tick { purpose, ..Tick::new(0, 0, 0) });
    }

    /// Ends the trace, and returns when.
    pub fn finish(&mut self) -> u64 {
        self.now += 1;
        self.tick(Tick::PUBLISH);
        self.now += 1;
        self.script.stop(self.now);
        self.script.tick(self.now);
        self.now
    }
}
