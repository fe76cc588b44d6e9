//! Simulates a runtime that keeps the truth, and compares the walk with the definition of the path.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::tests::segments;
use crate::script::{By, Readied, Script, go, quick_or_wide};
use crate::subject::Subject;
use tracer_format::schema::{AsyncState, Nanos, TaskId};

const END: Nanos = 300;
const THREADS: usize = 2;
const TASKS: usize = 6;

/// What a task does in one nanosecond.
#[derive(Clone, Copy, PartialEq)]
enum Truth {
    Running { thread: usize },
    InSyscall { thread: usize },
    Parked { waker: Option<usize> },
    Ready { thread: Option<usize> },
}

/// When a task was made ready, and by which task if not by a timer.
type Wakeup = (Nanos, Option<usize>);

struct Runtime {
    script: Script,
    /// By task: what it did in each nanosecond so far.
    truth: [Vec<Truth>; TASKS],
    /// By task: when its run or wait began, and the wakeup of that wait.
    open: [(Nanos, Option<Wakeup>); TASKS],
    /// By thread: its task, and until when that is in a system call.
    carried: [Option<(usize, Nanos)>; THREADS],
    queue: VecDeque<usize>,
}

fn id(task: usize) -> tracer_format::schema::AsyncId {
    go(1, task as u64 + 1)
}

impl Runtime {
    fn simulate(mut rolls: impl Iterator<Item = usize>) -> Self {
        let mut script = Script::new(&["app"; THREADS]);
        script.joins_process(1, 1..THREADS as i32 + 1);
        let (truth, carried, queue) = Default::default();
        let mut this = Self { script, truth, open: [(0, None); TASKS], carried, queue };
        let mut roll = |sides: usize| rolls.next().unwrap_or(1) % sides;
        for now in 0..END {
            if now > 0 && roll(5) == 0 {
                this.wake(roll(TASKS), now, None);
            }
            for thread in 0..THREADS {
                match (this.carried[thread].filter(|it| it.1 <= now), roll(12)) {
                    (Some((task, _)), 0..3) => this.wake(roll(TASKS), now, Some(task)),
                    (Some((task, _)), 3..5) => this.park(thread, task, now),
                    (Some((task, _)), 5) if now + 9 < END => {
                        let end = now + 1 + roll(8) as Nanos;
                        this.script.waits(thread as i64 + 1, now..end, "nanosleep", By::Timer);
                        this.carried[thread] = Some((task, end + 1));
                    }
                    _ => {}
                }
                if this.carried[thread].is_none() {
                    this.queue.pop_front().into_iter().for_each(|task| this.run(thread, task, now));
                }
            }
            (0..TASKS).for_each(|task| this.note(task, now));
        }
        for thread in 0..THREADS {
            this.carried[thread].into_iter().for_each(|(task, _)| this.park(thread, task, END));
        }
        this
    }

    fn note(&mut self, task: usize, now: Nanos) {
        let own =
            (0..THREADS).find_map(|it| Some((it, self.carried[it].filter(|it| it.0 == task)?.1)));
        self.truth[task].push(match own {
            Some((thread, until)) if now + 1 < until => Truth::InSyscall { thread },
            Some((thread, _)) => Truth::Running { thread },
            None if self.open[task].1.is_some() => Truth::Ready { thread: None },
            None => Truth::Parked { waker: None },
        });
    }

    fn wake(&mut self, task: usize, now: Nanos, waker: Option<usize>) {
        let has_thread = self.carried.iter().flatten().any(|it| it.0 == task);
        if let (since, woken @ None) = &mut self.open[task]
            && !has_thread
            && *since < now
        {
            *woken = Some((now, waker));
            self.truth[task][*since as usize..].fill(Truth::Parked { waker });
            self.queue.push_back(task);
        }
    }

    fn park(&mut self, thread: usize, task: usize, now: Nanos) {
        self.script.carries(thread as i64 + 1, id(task), self.open[task].0..now);
        (self.open[task], self.carried[thread]) = ((now, None), None);
    }

    fn run(&mut self, thread: usize, task: usize, now: Nanos) {
        let (since, Some((woke, waker))) = self.open[task] else { return };
        let by = waker.map_or(Readied::Timer, |waker| Readied::Task(id(waker)));
        let wait = self.script.parks(id(task), since..woke, "channel", by);
        // Every other wakeup names only the waker's thread.
        if let Some(waker) = waker.filter(|_| woke % 2 == 0)
            && let Truth::Running { thread } = self.truth[waker][woke as usize - 1]
        {
            (wait.waker_async_id, wait.waker_task_id) = (None, Some(TaskId(thread as i64 + 1)));
        }
        self.script.is_ready_until(now);
        self.truth[task][woke as usize..].fill(Truth::Ready { thread: Some(thread) });
        (self.open[task], self.carried[thread]) = ((now, None), Some((task, now + 1)));
    }

    /// Returns the path of a task in the nanosecond from `ts`, or `None` if it meets a wait that has no row,
    /// or a queue beside a free thread.
    fn path(&self, task: usize, ts: usize) -> Option<String> {
        let has_row = self.open[task].0 > ts as Nanos;
        let on = |thread| {
            let own = [Truth::Running { thread }, Truth::InSyscall { thread }];
            (0..TASKS).find(|&it| own.contains(&self.truth[it][ts]))
        };
        let rest = match self.truth[task].get(ts).filter(|_| has_row)? {
            Truth::Running { thread } => format!("running on {}", thread + 1),
            Truth::InSyscall { .. } => "sleep [timer]".into(),
            Truth::Parked { waker: None } => "channel [timer]".into(),
            Truth::Parked { waker: Some(waker) } => format!("channel > {}", self.path(*waker, ts)?),
            Truth::Ready { thread } => {
                // Go gives the turn of a thread in a system call to another.
                let is_running = |&it: &usize| matches!(self.truth[it][ts], Truth::Running { .. });
                let (own, other) = (on((*thread)?)?, on(1 - (*thread)?)?);
                let holder = [own, other].into_iter().find(is_running).unwrap_or(own);
                format!("runtime > {}", self.path(holder, ts)?)
            }
        };
        Some(format!("g{} {rest}", task + 1))
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(7), failure_persistence: None, max_shrink_iters: 0,
        ..Config::with_cases(quick_or_wide(48, 512))
    })]

    #[test]
    fn the_path_agrees_with_the_definition(
        rolls in prop::collection::vec(0..120usize, 2000),
        (start, dur) in (0..100i64, 50..150i64),
    ) {
        let runtime = Runtime::simulate(rolls.into_iter());
        let (_stored, selection) = runtime.script.open(END);
        let subject = Subject { async_id: Some(id(0)), ..Subject::of_task(0, start..start + dur) };
        let mut compared = 0;
        for (time, text) in segments(&selection, &subject) {
            for (ts, truth) in time.filter_map(|ts| Some((ts, runtime.path(0, ts as usize)?))) {
                prop_assert_eq!(&text, &truth, "at {}", ts);
                compared += 1;
            }
        }
        prop_assume!(compared > dur / 2);
    }

    #[test]
    fn even_nonsense_is_tiled(
        nonsense in prop::collection::vec((0..9u8, 1..=4u64, 1..=4u64, -5..60i64, -5..60i64, -5..20i64), 0..60),
    ) {
        let mut script = Script::new(&["a", "b", "c", "d"]);
        script.serves(1, "GET", 0..50).end_async_id = Some(go(1, 1));
        for (kind, task, other, ts, end, runq) in nonsense {
            let (own, thread) = (go(1, task), other as i64);
            let by = if runq % 3 == 0 { Readied::Thread(thread) } else { Readied::Task(go(1, other)) };
            match kind {
                0 => script.carries(thread, own, ts..end).end_state = AsyncState::Exited,
                1 => script.carries(thread, own, ts..end).end_state = AsyncState::Parked,
                2 => script.spawns(own, ts..end, by),
                3 => {
                    let wait = tracer_format::fixtures::wait(task as i64, ts, end, None, runq);
                    script.rows.waits.push(tracer_format::schema::Wait { waker_task_id: Some(TaskId(thread)), ..wait });
                }
                4 => script.asks(thread, "GET", ts..end, [1, 1]).end_async_id = Some(own),
                _ => {
                    let idle = "net: net/http.(*conn).serve";
                    let place = ["mutex: lock", "mutex", idle, "channel"][kind as usize - 5];
                    script.parks(own, ts..end, place, by).runq_dur = Some(runq);
                }
            }
        }
        let (_stored, selection) = script.open(END);
        let task = Subject { async_id: Some(go(1, 1)), ..Subject::of_task(0, 0..50) };
        let request = Subject::request(&selection, tracer_format::schema::RequestId(1)).unwrap();
        for subject in [task, request, Subject::of_task(1, 0..50)] {
            prop_assert!(!segments(&selection, &subject).is_empty());
        }
    }
}
