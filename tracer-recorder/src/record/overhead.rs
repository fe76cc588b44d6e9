//! Measures what a recording costs, class by class, and carries out what the governor decides.
//!
//! The eBPF programs time themselves. The CPU time of the recorder's threads is divided among the
//! classes by how many records each had.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tracer_format::schema::OptionalClass;

use super::commands::{ClassToggle, CommandSender, SessionCommand};
use super::governor::{Costs, Decision, Governor};
use super::notice::{Events, Notice};
use super::progress::Progress;
use super::session::Session;
use crate::kernel::{EventSourceHandle, HitTotals, clock, proc};
use crate::records::class;

pub const INTERVAL: Duration = Duration::from_millis(500);
/// The threads whose work is proportional to the rate of records.
const STEADY_THREADS: [&str; 3] = ["tracer-capture", "tracer-model", "tracer-stream"];
/// The other threads work in bursts, as for a new binary or a finished part. Their time is averaged
/// over this many seconds.
const SPREAD: f64 = 300.0;
/// The cost in the steady threads of one record of each class, and last of a fork, exec or exit,
/// relative to that of a switch.
const WEIGHTS: [f64; SHARES] = [1.0, 60.0, 60.0, 0.5, 3.0, 4.0, 3.0, 1.0, 20.0];
/// The cost has a share for each class, and a last one for the rest.
const SHARES: usize = OptionalClass::ALL.len() + 1;
/// The cost in the steady threads of one second with no records, in the same unit.
const IDLE_WEIGHT: f64 = 3000.0;

/// The classes that have probes.
const PROBED: [OptionalClass; 3] =
    [OptionalClass::Calls, OptionalClass::Requests, OptionalClass::Async];

/// The running totals at one moment. Times are in nanoseconds.
#[derive(Default)]
struct Reading {
    ts: u64,
    /// The time in the eBPF programs.
    in_kernel: [u64; SHARES],
    records: [u64; SHARES],
    /// How many hits of probes were entries, and how many hits there were in all, for each of
    /// [`PROBED`].
    hits: [(u64, u64); PROBED.len()],
    steady: u64,
    all_threads: u64,
}

/// The state that `tracer ctl` can read and change.
pub struct State {
    pub governor: Governor,
    pub share: f64,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Overhead {
    pub shared: Shared,
    event_source: EventSourceHandle,
    commands: CommandSender,
    progress: watch::Receiver<Progress>,
    events: Events,
    last: Reading,
    /// The averaged share of a CPU that the threads other than the steady ones use.
    bursts: f64,
}

impl Overhead {
    pub fn new(limit: f64, session: &Session, events: Events) -> Self {
        let mut this = Self {
            shared: Shared(Arc::new(Mutex::new(State {
                governor: Governor::new(limit),
                share: 0.0,
            }))),
            event_source: session.event_source.clone(),
            commands: session.commands.clone(),
            progress: session.progress.clone(),
            events,
            last: Reading::default(),
            bursts: 0.0,
        };
        this.last = this.read();
        this
    }

    fn read(&self) -> Reading {
        let progress = *self.progress.borrow();
        let spent = |class| self.event_source.spent(class);
        let meter = self.event_source.meter.as_ref();
        let totals = meter.map(|it| PROBED.map(|class| it.totals_of(class))).unwrap_or_default();
        let add =
            |sum: (u64, u64), it: HitTotals| (sum.0 + it.entries, sum.1 + it.inside + it.outside);
        let Progress {
            switches,
            samples,
            wait_stacks,
            counts,
            calls,
            marks,
            requests,
            async_runs,
            disk_io,
            changes,
            ..
        } = progress;
        Reading {
            ts: clock::now(),
            in_kernel: [
                spent(class::SCHED),
                0,
                spent(class::WAIT_STACKS),
                spent(class::COUNTERS),
                spent(class::CALLS),
                spent(class::REQUESTS),
                spent(class::ASYNC),
                spent(class::DISK),
                spent(class::LIFECYCLE),
            ],
            records: [
                switches,
                samples,
                wait_stacks,
                counts,
                calls + marks + progress.events,
                requests,
                async_runs,
                disk_io,
                changes,
            ],
            hits: totals.map(|totals| totals.into_iter().fold((0, 0), add)),
            steady: proc::cpu_of_own_threads(&STEADY_THREADS),
            all_threads: clock::process_cpu() as u64,
        }
    }

    /// Returns what each class has cost since the last call.
    fn costs(&mut self) -> Costs {
        let now = self.read();
        let before = std::mem::replace(&mut self.last, now);
        let now = &self.last;
        let growth = |now: u64, before: u64| now.saturating_sub(before) as f64;
        let nanos = growth(now.ts, before.ts).max(1.0);
        let steady = growth(now.steady, before.steady);
        let others = growth(now.all_threads, before.all_threads) - steady;
        self.bursts += (others / nanos - self.bursts) * (nanos / 1e9 / SPREAD).min(1.0);

        let mut work: [f64; SHARES] =
            std::array::from_fn(|at| WEIGHTS[at] * growth(now.records[at], before.records[at]));
        work[SHARES - 1] += IDLE_WEIGHT * nanos / 1e9;
        let mut spent: [f64; SHARES] =
            std::array::from_fn(|at| growth(now.in_kernel[at], before.in_kernel[at]));
        // Counters are read inside the eBPF program for switches, so their time is subtracted from
        // it.
        spent[0] = (spent[0] - spent[OptionalClass::Counters as usize]).max(0.0);
        for (class, (now, before)) in PROBED.into_iter().zip(now.hits.into_iter().zip(before.hits))
        {
            let (entries, hits) = (growth(now.0, before.0), growth(now.1, before.1));
            if hits > 0.0
                && let Some(trap) = self.event_source.meter.as_ref().and_then(|meter| meter.cost())
            {
                spent[class as usize] +=
                    entries * trap.entry + (hits - entries).max(0.0) * trap.exit;
            }
        }
        let all_work: f64 = work.iter().sum();
        let [classes @ .., rest]: [f64; SHARES] =
            std::array::from_fn(|at| (spent[at] + steady * work[at] / all_work) / nanos);
        Costs { classes, rest: rest + self.bursts.max(0.0) }
    }

    /// Measures one interval, and sends the command for whatever the governor decides.
    pub fn govern(&mut self) {
        let costs = self.costs();
        let classes = self.event_source.classes();
        let mut state = self.shared.lock();
        state.share = costs.total();
        let (class, on, notice) = match state.governor.decide(&costs, classes) {
            Some(Decision::Shed(class)) => (class, false, Notice::Shed(class, state.share)),
            Some(Decision::Restore(class)) => (class, true, Notice::Restored(class)),
            Some(Decision::GiveUp) => return self.events.tell(Notice::OverLimit(state.share)),
            None => return,
        };
        let events = self.events.clone();
        let done = Box::new(move |outcome: anyhow::Result<()>| match outcome {
            Ok(()) => events.tell(notice),
            Err(error) => events.tell(Notice::LeftOut(format!("cannot switch {class}: {error:#}"))),
        });
        self.commands.send(SessionCommand::Toggle(ClassToggle {
            class,
            on,
            for_overhead: true,
            done,
        }));
    }
}
