//! Records in, rows out. No clock and no I/O, so tests replay records without privilege.

mod activity;
mod calls;
mod counters;
mod execs;
mod exits;
mod frames;
mod host;
mod images;
mod losses;
mod placement;
mod reason;
mod recovery;
mod registry;
mod sample_rate;
mod samples;
mod space;
mod stacks;
mod switches;
#[cfg(test)]
mod tests;
mod throttles;
mod wait_stacks;

pub use calls::Probed;
pub use host::{Host, Image, Slow};
pub use samples::{SampledEvent, Worth};

use crate::records::{Record, Tick};
use crate::schema::{Clock, Name, Nanos, Rows};

/// Past this many threads alive at once, new ones are left out, as a `rate_limited` gap.
pub const MAX_THREADS: usize = 1 << 20;

#[derive(Clone)]
pub struct Config {
    /// Every task of the recorder's PID namespace is in scope.
    pub all: bool,
    pub sched: bool,
    /// The kernel shows what CPU quotas do.
    pub throttling: bool,
    pub argv: bool,
    /// How long a wait has to be for a stack, if waits get any.
    pub wait_threshold: Option<Nanos>,
    pub page_size: u64,
    pub max_threads: usize,
    /// By their index in sample records.
    pub events: Vec<SampledEvent>,
    /// The counted events, in the order of their readings.
    pub counters: Vec<Name>,
    pub probed: Probed,
}

/// What a record asks of whoever stores the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publish {
    /// Every row that ends up to this time has been made.
    Until(Nanos),
    /// The trace ends at this time, and there are no more rows.
    Finished(Nanos),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Records only tell what state the trace begins in.
    Before,
    Recording,
    /// Time stands still while the last census comes in.
    Stopped,
}

pub struct Model {
    config: Config,
    host: Box<dyn Host + Send>,
    phase: Phase,
    start: Nanos,
    /// Never goes back, whatever the records say.
    now: Nanos,
    registry: registry::Registry,
    cpus: activity::Cpus,
    losses: losses::Losses,
    sampler: samples::Sampler,
    counted_until: counters::CountedUntil,
    rate_limits: sample_rate::RateLimits,
    throttles: throttles::Throttles,
    stacks: stacks::Stacks,
    calls: calls::Calls,
    held_waits: wait_stacks::HeldWaits,
    rows: Rows,
}

impl Model {
    pub fn new(config: Config, host: Box<dyn Host + Send>) -> Self {
        Self {
            calls: calls::Calls::new(&config),
            config,
            host,
            phase: Phase::Before,
            start: 0,
            now: 0,
            registry: Default::default(),
            cpus: Default::default(),
            losses: Default::default(),
            sampler: Default::default(),
            counted_until: Default::default(),
            rate_limits: Default::default(),
            throttles: Default::default(),
            stacks: Default::default(),
            held_waits: Default::default(),
            rows: Rows::default(),
        }
    }

    /// The rows made so far, for the caller to take. `None` until the trace begins.
    pub fn rows(&mut self) -> Option<&mut Rows> {
        (self.phase != Phase::Before).then_some(&mut self.rows)
    }

    /// How many threads of the scope are alive.
    pub fn threads_in_scope(&self) -> usize {
        self.registry.in_scope
    }

    /// How many records the `gaps` rows count.
    pub fn lost(&self) -> u64 {
        self.losses.counted
    }

    #[inline]
    pub fn feed(&mut self, cpu: u32, ts: u64, record: Record) -> Option<Publish> {
        if self.phase != Phase::Stopped {
            self.now = self.now.max(ts as Nanos);
        }
        match record {
            Record::Switch(switch) => self.switch(cpu, switch),
            Record::Task(task, cgroup) => self.describe(task, cgroup),
            Record::Rename(rename) => self.rename(rename),
            Record::Exec(exec, filename, argv) => self.exec(exec, filename, argv),
            Record::Exit(exit) => self.exit(exit),
            Record::Gone(gone) => self.gone(gone),
            Record::Call(call, readings, args) => self.call(call, readings, args),
            Record::Detached(detached) => self.detached(detached),
            Record::CallsLost(lost) => self.calls_lost(lost),
            Record::Sample(sample, stack) => self.sample(cpu, sample, stack),
            Record::Mapped(mapped, path) => self.mapped(mapped, path),
            Record::NewImage(image) => self.new_image(image),
            Record::Counts(counts, growth) => self.counts(cpu, counts, growth),
            Record::RateLimit(limit) => self.rate_limit(cpu, limit),
            Record::Throttled(throttled, path) => self.throttled(throttled, path),
            Record::Held(held, queues) => self.held(held, queues),
            Record::Loss(loss) => self.loss(cpu, loss),
            Record::Skipped(skipped) => self.skipped(skipped),
            Record::Resync(resync) => self.resync(resync),
            Record::Seen(seen) => self.seen(seen),
            Record::WaitStack(stack, kernel, user) => self.wait_stack(cpu, stack, kernel, user),
            Record::Arrived(late) => self.arrived(late.key, late.ts, &late.arrival),
            Record::CensusEnd(census) => self.sweep(census.began as Nanos),
            Record::Start => self.begin(),
            Record::Stop => self.phase = Phase::Stopped,
            Record::Tick(tick) => return Some(self.tick(tick)),
        }
        None
    }

    /// Makes the rows from here on a trace of their own, which refers to no earlier row.
    fn begin(&mut self) {
        (self.phase, self.start) = (Phase::Recording, self.now);
        self.release_waits();
        self.rows = Rows::default();
        self.sampler = Default::default();
        self.stacks = Default::default();
        self.losses.begin(self.now);
        self.calls.begin(self.now);
        self.registry.republish(self.now, &mut self.rows);
        for process in self.registry.processes.values() {
            images::publish(process, self.now, &mut self.rows);
        }
        for thread in self.registry.threads.values_mut() {
            thread.clip(self.now);
        }
    }

    fn tick(&mut self, tick: &Tick) -> Publish {
        let &Tick { ts, realtime, boottime, .. } = tick;
        self.rows.clocks.push(Clock { ts: ts as Nanos, realtime, boottime });
        self.losses.flush(self.now, &mut self.rows);
        self.flush_rate_limits();
        self.flush_throttles(self.phase == Phase::Stopped);
        self.release_waits();
        self.flush_exits();
        self.flush_calls();
        if self.phase == Phase::Stopped {
            for key in self.registry.keys_in_scope() {
                self.close(key, self.now);
            }
            return Publish::Finished(self.now);
        }
        self.name_containers();
        for key in self.cpus.holders() {
            if let Some(thread) = self.registry.threads.get_mut(&key) {
                thread.split_run(self.now, &mut self.cpus, &mut self.rows);
            }
        }
        Publish::Until(self.now)
    }

    /// A time from the kernel, kept within the trace so far.
    fn past(&self, ts: u64) -> Nanos {
        (ts as Nanos).clamp(self.start, self.now)
    }
}
