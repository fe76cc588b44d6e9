//! A small simulated kernel. It sends and drops records as the eBPF programs do, and keeps the
//! truth about what its threads did.

use std::collections::BTreeMap;

use bytemuck::{NoUninit, Zeroable};

use super::script::{self, CPUS, IDLE, Script, key};
use crate::records::*;
use tracer_format::schema::OptionalClass;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The CPU's thread blocks or is preempted, and the next runnable one, if any, takes over.
    Switch {
        blocks: bool,
    },
    Wake,
    Fork {
        thread: bool,
    },
    Rename,
    Exit,
    /// Some thread moves into the scope or out of it.
    Move,
    /// The CPU's ring has space (0), is too full for switches (1), or is too full for everything
    /// (2).
    Pressure(u8),
    Tick,
    /// A cut begins, or the cut that has begun ends with its task scan.
    Cut,
    /// `sched` is disabled, or enabled again.
    Toggle,
}

/// A run or a wait of a thread: its start, its end, and for a run its CPU.
pub type Interval = (u64, u64, Option<u32>);

#[derive(Default)]
struct Thread {
    process: u32,
    cpu: Option<u32>,
    blocked: bool,
    in_scope: bool,
    /// What `in_scope` becomes once the thread's description has been sent.
    inside: bool,
    known: bool,
    known_in_scope: bool,
    stale: bool,
    moves: u8,
    since: u64,
    woken: Option<(u64, u32)>,
    loss: Option<Resync>,
}

#[derive(Default, Clone, Copy)]
struct Cpu {
    current: u32,
    pressure: u8,
    /// For each class: the count of lost records, the time of the latest, and whether the loss is
    /// ongoing.
    losses: [(u64, u64, bool); 2],
}

pub struct Kernel {
    pub script: Script,
    pub truth: BTreeMap<u32, Vec<Interval>>,
    /// How many switches had a thread of the scope on either side, how many of those were recorded,
    /// and in how many of those such a thread left the CPU.
    pub switches: u64,
    pub recorded: u64,
    pub recorded_leaving: u64,
    threads: BTreeMap<u32, Thread>,
    cpus: [Cpu; CPUS as usize],
    now: u64,
    last_id: u32,
    cutting: bool,
    off: bool,
}

impl Kernel {
    pub fn new() -> Self {
        let thread = |id| Thread {
            process: id,
            in_scope: true,
            inside: true,
            known: true,
            known_in_scope: true,
            ..Thread::default()
        };
        Self {
            script: Script::starting_with((10..14).map(script::task)),
            truth: BTreeMap::new(),
            switches: 0,
            recorded: 0,
            recorded_leaving: 0,
            threads: (10..14).map(|id| (id, thread(id))).collect(),
            cpus: Default::default(),
            now: 100,
            last_id: 13,
            cutting: false,
            off: false,
        }
    }

    /// Takes one step. `pick` chooses among the threads that the step could apply to.
    pub fn step(&mut self, step: Step, cpu: u32, pick: usize, delay: u64) {
        self.now += delay;
        let current = self.cpus[cpu as usize].current;
        match step {
            Step::Switch { blocks } => {
                self.switch(cpu, if blocks { Status::SLEEPING } else { Status::RUNNABLE }, pick)
            }
            Step::Pressure(level) => self.cpus[cpu as usize].pressure = level,
            Step::Cut if self.cutting => self.end_cut(),
            Step::Tick | Step::Toggle if self.cutting => {}
            Step::Tick => self.tick(Tick::PUBLISH),
            Step::Cut => self.tick(Tick::CUT),
            Step::Toggle => self.toggle(),
            _ if current == IDLE => {}
            Step::Wake => {
                let Some(id) = self.pick(pick, |thread| thread.blocked) else { return };
                self.refresh(cpu, current, true);
                let thread = self.threads.get_mut(&id).unwrap();
                (thread.blocked, thread.woken) = (false, Some((self.now, current)));
            }
            Step::Fork { thread } => {
                self.last_id += 1;
                let creator = &self.threads[&current];
                let process = if thread { creator.process } else { self.last_id };
                let child = Thread {
                    process,
                    in_scope: creator.inside,
                    inside: creator.inside,
                    since: self.now,
                    ..Thread::default()
                };
                self.threads.insert(self.last_id, child);
                if self.threads[&current].inside {
                    self.refresh(cpu, current, true);
                    self.describe(cpu, self.last_id, Task::FORKED);
                }
            }
            Step::Rename if self.threads[&current].known => {
                let rename = Rename {
                    kind: kind::RENAME,
                    key: key(current),
                    comm: [pick as u8; 16],
                    ..Rename::zeroed()
                };
                self.send_or_lose(cpu, class::LIFECYCLE, rename);
            }
            Step::Rename => {}
            Step::Move => {
                let id = self.pick(pick, |_| true).unwrap();
                let thread = self.threads.get_mut(&id).unwrap();
                (thread.inside, thread.moves, thread.woken) =
                    (!thread.inside, thread.moves.wrapping_add(1), None);
                self.describe(cpu, id, Task::MOVED);
            }
            Step::Exit => {
                if self.threads[&current].in_scope {
                    self.send_or_lose(
                        cpu,
                        class::LIFECYCLE,
                        Exit { kind: kind::EXIT, key: key(current), ..Exit::zeroed() },
                    );
                }
                self.switch(cpu, Status::DEAD, pick);
                let lost_at =
                    self.threads.remove(&current).unwrap().loss.map_or(0, |loss| loss.lost_at);
                self.send(
                    cpu,
                    class::LIFECYCLE,
                    LastSwitch {
                        kind: kind::LAST_SWITCH,
                        key: key(current),
                        lost_at,
                        ..LastSwitch::zeroed()
                    },
                    &[],
                );
            }
        }
    }

    pub fn finish(&mut self) {
        self.now += 1;
        if self.cutting {
            self.end_cut();
        }
        self.script.stop(self.now);
        for (&id, thread) in &self.threads {
            self.truth.entry(id).or_default().push((thread.since, self.now, thread.cpu));
            let report = Resync {
                kind: kind::TASK_SCANNED,
                key: key(id),
                ..thread.loss.unwrap_or(Resync::zeroed())
            };
            self.script.at(
                self.now + 1,
                CPUS,
                TaskScanned { thread: report, ..TaskScanned::zeroed() },
            );
        }
        self.script.at(self.now + 2, CPUS, TaskScanEnd::new(self.now + 1..0));
        self.now += 3;
        self.tick(Tick::PUBLISH);
    }

    fn note_scanned_wait(&mut self) {
        for (&id, thread) in &self.threads {
            let mut seen = TaskScanned {
                thread: thread.loss.unwrap_or(Resync::zeroed()),
                ..TaskScanned::zeroed()
            };
            (seen.thread.kind, seen.thread.key) = (kind::TASK_SCANNED, key(id));
            if let Some((ts, waker)) = thread.woken {
                (seen.arrival.wake, seen.arrival.waker) =
                    (Wake::new(Wake::TASK, self.now - ts), key(waker));
            }
            self.script.at(self.now, CPUS, seen);
        }
    }

    fn end_cut(&mut self) {
        self.note_scanned_wait();
        self.script.at(self.now, CPUS, Boundary::new(synthetic_kind::CUT_END, 0));
        self.cutting = false;
    }

    fn toggle(&mut self) {
        self.off ^= true;
        if self.off {
            self.script.toggle_class(self.now, OptionalClass::Sched, ClassToggled::PAUSING);
            self.note_scanned_wait();
            return self.script.toggle_class(self.now, OptionalClass::Sched, ClassToggled::OFF);
        }
        self.script.toggle_class(self.now, OptionalClass::Sched, ClassToggled::RESUMING);
        self.now += 1;
        for id in Vec::from_iter(self.threads.keys().copied()) {
            let thread = self.threads.get_mut(&id).unwrap();
            (thread.loss, thread.woken) = (None, None);
            if thread.in_scope {
                self.describe(0, id, Task::DISCOVERED);
            }
        }
        self.script.toggle_class(self.now, OptionalClass::Sched, ClassToggled::ON);
    }

    fn tick(&mut self, purpose: u8) {
        self.cutting = purpose == Tick::CUT;
        for (cpu, class) in (0..CPUS).flat_map(|cpu| [(cpu, class::LIFECYCLE), (cpu, class::SCHED)])
        {
            if self.cpus[cpu as usize].losses[usize::from(class)].2 {
                self.mark(cpu, class, Loss::ONGOING);
            }
        }
        self.script.at(self.now, CPUS, Tick { purpose, ..Tick::new(0, 0, 0) });
    }

    fn pick(&self, pick: usize, fits: impl Fn(&Thread) -> bool) -> Option<u32> {
        let ids: Vec<_> =
            self.threads.iter().filter(|(_, thread)| fits(thread)).map(|(id, _)| *id).collect();
        ids.get(pick % ids.len().max(1)).copied()
    }

    fn switch(&mut self, cpu: u32, state: u8, pick: usize) {
        let prev = self.cpus[cpu as usize].current;
        let next =
            self.pick(pick, |thread| thread.cpu.is_none() && !thread.blocked).unwrap_or(IDLE);
        if next == IDLE && (prev == IDLE || state == Status::RUNNABLE) {
            return;
        }
        self.refresh(cpu, next, false);
        self.refresh(cpu, prev, self.threads.get(&next).is_some_and(|thread| thread.in_scope));
        let in_scope = |id: &u32| self.threads.get(id).is_some_and(|thread| thread.in_scope);
        let sides: Vec<_> =
            [prev, next].into_iter().filter(|id| in_scope(id) && !self.off).collect();

        let mut switch = script::switch(
            prev,
            Status::plain(state),
            if sides.contains(&next) { next } else { IDLE },
        );
        if let Some((ts, waker)) =
            self.threads.get_mut(&next).and_then(|thread| thread.woken.take())
        {
            (switch.wake, switch.waker) = (Wake::new(Wake::TASK, self.now - ts), key(waker));
        }
        let ready = sides.iter().fold(true, |ready, &id| self.resync(cpu, id) & ready);
        self.switches += u64::from(!sides.is_empty());
        if !sides.is_empty() && ready && self.send(cpu, class::SCHED, switch, &[]) {
            self.recorded += 1;
            self.recorded_leaving += u64::from(sides.contains(&prev));
        } else if !sides.is_empty() {
            self.lose(
                cpu,
                class::SCHED,
                sides.contains(&prev) && self.threads[&prev].loss.is_none(),
            );
            for id in sides {
                let first = Resync {
                    kind: kind::RESYNC,
                    key: key(id),
                    lost_at: self.now,
                    ..Resync::zeroed()
                };
                let loss = self.threads[&id].loss.unwrap_or(first);
                let status = Status::plain(if id == next { Status::RUNNING } else { state });
                self.threads.get_mut(&id).unwrap().loss =
                    Some(Resync { since: self.now, status, cpu, ..loss });
            }
        }

        self.cpus[cpu as usize].current = next;
        for (id, cpu) in [(prev, None), (next, Some(cpu))] {
            let Some(thread) = self.threads.get_mut(&id) else { continue };
            self.truth.entry(id).or_default().push((thread.since, self.now, thread.cpu));
            (thread.since, thread.cpu, thread.blocked) =
                (self.now, cpu, id == prev && state == Status::SLEEPING);
        }
    }

    fn resync(&mut self, cpu: u32, id: u32) -> bool {
        let Thread { known, loss, .. } = self.threads[&id];
        let ready = known && loss.is_none_or(|loss| self.send(cpu, class::SCHED, loss, &[]));
        self.threads.get_mut(&id).unwrap().loss.take_if(|_| ready);
        ready
    }

    fn refresh(&mut self, cpu: u32, id: u32, named: bool) {
        if self
            .threads
            .get(&id)
            .is_some_and(|t| if t.known { t.stale } else { named || t.in_scope })
        {
            self.describe(cpu, id, Task::DISCOVERED);
        }
    }

    fn describe(&mut self, cpu: u32, id: u32, cause: u8) {
        let thread = self.threads.get_mut(&id).unwrap();
        thread.in_scope = thread.inside;
        let state = if thread.blocked { Status::SLEEPING } else { Status::RUNNABLE };
        let task = Task {
            cause,
            flags: if thread.in_scope { Task::IN_SCOPE } else { 0 },
            creator: key(self.cpus[cpu as usize].current),
            status: Status::plain(if thread.cpu.is_some() { Status::RUNNING } else { state }),
            cpu: thread.cpu.unwrap_or(0),
            lost_at: thread.loss.map_or(0, |loss| loss.lost_at),
            ..script::thread_of(thread.process, script::task(id))
        };
        let (cgroup, known) = (format!("{}\0", thread.moves), thread.known);
        let sent = self.send(cpu, class::LIFECYCLE, task, cgroup.as_bytes());
        if !sent && cause != Task::DISCOVERED {
            self.lose(cpu, class::LIFECYCLE, false);
        }
        let thread = self.threads.get_mut(&id).unwrap();
        (thread.known, thread.stale) = (known || sent, !sent);
        if sent {
            thread.loss.take_if(|_| !(thread.in_scope && thread.known_in_scope));
            thread.known_in_scope = thread.in_scope;
        }
        thread.in_scope |= thread.known_in_scope;
    }

    fn send<T: NoUninit>(&mut self, cpu: u32, class: u8, record: T, tail: &[u8]) -> bool {
        let state = &mut self.cpus[cpu as usize];
        if state.pressure > u8::from(class == class::LIFECYCLE) {
            return false;
        }
        if std::mem::take(&mut state.losses[usize::from(class)].2) {
            self.mark(cpu, class, Loss::ENDED);
        }
        self.script.with_tail(self.now, cpu, record, tail);
        true
    }

    fn send_or_lose<T: NoUninit>(&mut self, cpu: u32, class: u8, record: T) {
        if !self.send(cpu, class, record, &[]) {
            self.lose(cpu, class, false);
        }
    }

    fn lose(&mut self, cpu: u32, class: u8, again: bool) {
        let losses = &mut self.cpus[cpu as usize].losses[usize::from(class)];
        let was_open = losses.2;
        *losses = (losses.0 + 1, self.now, true);
        if again || !was_open {
            self.mark(cpu, class, Loss::BEGINS);
        }
    }

    fn mark(&mut self, cpu: u32, class: u8, phase: u8) {
        let (total, last, _) = self.cpus[cpu as usize].losses[usize::from(class)];
        self.script.at(
            self.now,
            cpu,
            Loss { kind: kind::LOSS, class, phase, total, last, ..Loss::zeroed() },
        );
    }
}
