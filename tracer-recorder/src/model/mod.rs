//! Turns the kernel's records, in order of time, into the rows of a trace.
//!
//! [`Model::feed`] passes each record to the module for its kind: `tasks`, `sched`, `samples`,
//! `calls`, `requests`, `async_tasks`, `events` or `counters`. These are `impl Model` blocks that update
//! `state` and append rows, which the caller takes with [`Model::rows`]. `stacks` unwinds for them,
//! and `losses` accounts for what is missing.
//!
//! The *scope* is the set of tasks being recorded. A *cut* is a moment at which a part or an
//! incident ends while the recording goes on; a row is *cut* if its real start or end was not seen.
//!
//! The model has no clock, does no I/O and knows nothing of eBPF or Parquet. Time arrives as
//! records, and other questions go to a [`Host`], so tests replay records without privilege.

mod async_tasks;
mod calls;
mod classes;
mod config;
mod counters;
mod disks;
mod events;
mod host;
mod kernel_code;
mod losses;
mod open_rows;
mod requests;
mod samples;
mod sched;
mod seen_tasks;
mod stacks;
mod state;
mod tasks;
#[cfg(test)]
pub mod tests;
mod wait_objects;

use tracer_format::schema::{Classes, Clock, Nanos, OptionalClass, Rows};
use tracer_format::text::from_bytes;

use crate::records::{self, Record, Tick};
use async_tasks::AsyncTasks;
use calls::Calls;
use classes::ClassStates;
use counters::CountedUntil;
use events::EventStacks;
use losses::Losses;
use requests::Requests;
use samples::{EarlySamples, RateLimits, Sampler};
use sched::Throttles;
use stacks::{PendingWaits, Stacks};
use state::{Cpus, Names, Registry};
use tasks::{FoundTitles, publish_mappings};
use wait_objects::WaitObjects;

pub use config::{Config, MAX_THREADS, PeriodUnit, Probed, ProbedFunction, SampledEvent};
pub use host::{Host, HostTimeout, Image};

/// What a record asks of the caller that stores the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publish {
    /// Every row that ends up to this time has been made, and is to be flushed.
    Until(Nanos),
    /// Every row that ends up to this time has been made, but no flush is needed yet.
    Heartbeat(Nanos),
    /// Every row that ends up to this time has been made. A part or an incident will end at this
    /// time, once [`Self::CutEnds`] follows.
    CutBegins(Nanos),
    /// The cut's task scan is over, so [`Model::open_rows`] knows what was open when the cut began.
    CutEnds,
    /// `tracer ctl snapshot` has asked for an incident that ends at this time.
    Snapshot(Nanos),
    /// The trace ends at the model's time. What is open is about to be cut.
    Stopping,
    /// The trace ends at this time, and there are no more rows.
    Finished(Nanos),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The trace has not begun, and records only set up the state that it begins in.
    Before,
    Recording,
    /// Time stands still while the records of the final task scan arrive.
    Stopped,
}

/// The state of one recording, from which each record makes rows.
pub struct Model {
    config: Config,
    host: Box<dyn Host + Send>,
    phase: Phase,
    /// A task scan is under way for a cut, or because `sched` is about to be disabled.
    cutting: bool,
    classes: ClassStates,
    start: Nanos,
    /// The model's time. It never goes back, even if a record arrives late.
    now: Nanos,
    registry: Registry,
    names: Names,
    cpus: Cpus,
    losses: Losses,
    sampler: Sampler,
    early_samples: EarlySamples,
    /// When the latest completed task scan began.
    task_scan_began: Nanos,
    counted_until: CountedUntil,
    rate_limits: RateLimits,
    throttles: Throttles,
    disks: disks::Disks,
    stacks: Stacks,
    calls: Calls,
    event_stacks: EventStacks,
    requests: Requests,
    async_tasks: AsyncTasks,
    pending_waits: PendingWaits,
    wait_objects: WaitObjects,
    found_titles: FoundTitles,
    rows: Rows,
}

impl Model {
    pub fn new(config: Config, host: Box<dyn Host + Send>) -> Self {
        Self {
            calls: Calls::new(&config),
            requests: Requests::after(config.last_id),
            async_tasks: AsyncTasks::after(config.last_id),
            classes: ClassStates::new(config.on),
            registry: Registry::after(config.last_id),
            cpus: Cpus::measuring(config.measured),
            config,
            host,
            phase: Phase::Before,
            cutting: false,
            start: 0,
            now: 0,
            names: Default::default(),
            losses: Default::default(),
            sampler: Default::default(),
            early_samples: Default::default(),
            task_scan_began: 0,
            counted_until: Default::default(),
            rate_limits: Default::default(),
            throttles: Default::default(),
            disks: Default::default(),
            stacks: Default::default(),
            event_stacks: Default::default(),
            pending_waits: Default::default(),
            wait_objects: Default::default(),
            found_titles: Default::default(),
            rows: Rows::default(),
        }
    }

    /// Returns the rows made so far, for the caller to take, or `None` until the trace begins.
    pub fn rows(&mut self) -> Option<&mut Rows> {
        (self.phase != Phase::Before).then_some(&mut self.rows)
    }

    /// Returns how many threads of the scope are alive.
    pub fn threads_in_scope(&self) -> usize {
        self.registry.in_scope
    }

    /// Returns the time that the model has reached.
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Returns the classes that have ever been enabled.
    pub fn classes(&self) -> Classes {
        self.classes.ever_on
    }

    /// Returns the highest id of any kind that has been used.
    pub fn last_id(&self) -> i64 {
        let rows =
            self.calls.last_id().max(self.requests.last_id()).max(self.async_tasks.last_id());
        self.registry.last_id().max(self.stacks.last_id()).max(rows)
    }

    /// Returns how many lost records the rows of `gaps` count.
    pub fn lost(&self) -> u64 {
        self.losses.counted
    }

    /// Handles one record. Returns what the caller is to do with the rows, if the record asks for
    /// anything.
    #[inline]
    pub fn feed(&mut self, cpu: u32, ts: u64, record: Record) -> Option<Publish> {
        if self.phase != Phase::Stopped {
            self.now = self.now.max(ts as Nanos);
        }
        match record {
            // These records were in flight when `sched` was disabled.
            Record::Switch(_)
            | Record::Resync(_)
            | Record::MissedSwitchIn(_)
            | Record::Frozen(_)
                if !self.classes.covers(OptionalClass::Sched, ts as Nanos) => {}
            Record::Switch(switch) => self.switch(cpu, switch),
            Record::Task(task, cgroup) => {
                self.wait_objects.forget_threads();
                self.describe(task, cgroup)
            }
            Record::Rename(rename) => self.rename(rename),
            Record::Exec(exec, filename, argv) => self.exec(exec, filename, argv),
            Record::Exit(exit) => self.exit(exit),
            Record::LastSwitch(last) => self.last_switch(last),
            Record::Call(call, readings, args, texts) => self.call(call, readings, args, texts),
            Record::Attached(attached, text) => self.calls.attached(attached, &from_bytes(text)),
            Record::Unprobed(unprobed) => self.unprobed(unprobed.pid),
            Record::Detached(detached) => self.detached(detached),
            Record::CallStack(record, bytes) => {
                self.call_stack(record, records::Stacks::decode(record, bytes).user)
            }
            Record::CallsLost(lost) => self.calls_lost(lost),
            Record::Transfer(transfer, bytes) => self.transfer(transfer, bytes),
            Record::SslCall(call, bytes) => self.ssl_call(call, bytes),
            Record::Shutdown(shutdown) => self.shutdown(shutdown),
            Record::SocketPath(record, path) => self.socket_path(record, path),
            Record::Async(event, frames) => self.async_event(event, frames),
            Record::AsyncFollowed(record, layout) => self.async_followed(record, layout),
            Record::AsyncStack(record, bytes) => {
                self.async_stack(record, records::Stacks::decode(record, bytes))
            }
            Record::AsyncArrival(arrival) => self.async_arrival(arrival),
            Record::Sample(sample, stack) => {
                self.refresh_kernel_names();
                self.sample(cpu, self.now, sample, stack)
            }
            Record::OomKill(kill, path) => self.oom_kill(cpu, kill, path),
            Record::Retransmit(retransmit) => self.retransmit(cpu, retransmit),
            Record::Tracepoint(hit, entry) => self.tracepoint(cpu, hit, entry),
            Record::EventStack(record, bytes) => {
                self.event_stack(cpu, record, records::Stacks::decode(record, bytes))
            }
            Record::KernelCode(code, name) => self.kernel_code(code, name),
            Record::Mapped(mapped, path) => self.mapped(mapped, path),
            Record::NewImage(image) => self.new_image(image),
            Record::Counts(counts, growth) => self.counts(cpu, counts, growth),
            Record::RateLimit(limit) => self.rate_limit(cpu, limit),
            Record::Throttled(throttled, path) => self.throttled(throttled, path),
            Record::ThrottledWait(wait, queues) => self.throttled_wait(wait, queues),
            Record::DiskRequest(request) => self.disk_request(request),
            Record::DiskCgroup(cgroup, path) => self.disks.name_cgroup(cgroup, path),
            Record::DiskLimit(limit) => self.disks.note_limit(limit),
            Record::Queued(queued) => self.queued(queued),
            Record::Frozen(frozen) => self.frozen(frozen),
            Record::Taken(taken) => self.taken(cpu, taken),
            Record::MemoryLimit(limit, path) => self.memory_limit(limit, path),
            Record::Loss(loss) => self.loss(cpu, loss),
            Record::Skipped(skipped) => self.skipped(skipped),
            Record::Resync(resync) => self.resync(resync),
            Record::TaskScanned(scanned) => self.task_scanned(scanned),
            Record::WaitStack(record, bytes) => {
                self.refresh_kernel_names();
                let stacks = records::Stacks::decode(record, bytes);
                self.title(cpu, record, stacks.title);
                self.wait_stack(cpu, record, stacks)
            }
            Record::WakerStack(record, bytes) => {
                self.refresh_kernel_names();
                self.waker_stack(cpu, record, records::Stacks::decode(record, bytes))
            }
            Record::MissedSwitchIn(late) => self.arrived(late.key, late.ts, &late.arrival),
            Record::TaskScanEnd(task_scan) => self.end_missing_threads(task_scan.began as Nanos),
            Record::ClassToggled(toggled) => self.class_toggled(toggled),
            Record::Note(text) => self.note(&from_bytes(text)),
            Record::WakeReader => {}
            Record::Release => self.release_files(),
            Record::Snapshot => return Some(Publish::Snapshot(self.now)),
            Record::CutEnd => {
                self.cutting = false;
                self.flush_runs();
                return Some(Publish::CutEnds);
            }
            Record::Start => self.begin(),
            Record::Stop => {
                self.phase = Phase::Stopped;
                return Some(Publish::Stopping);
            }
            Record::Tick(tick) => return Some(self.tick(tick)),
        }
        None
    }

    /// Begins the trace: forgets the rows so far, and describes the live threads again.
    fn begin(&mut self) {
        (self.phase, self.start) = (Phase::Recording, self.now);
        self.emit_pending_waits();
        self.rows = Rows::default();
        self.sampler = Default::default();
        self.stacks = Stacks::after(self.config.last_id);
        self.losses.begin(self.now);
        self.calls.begin(self.now);
        self.registry.republish(self.now, self.config.last_id, &mut self.rows);
        for process in self.registry.processes.values() {
            publish_mappings(process, self.now, &mut self.rows);
        }
        for thread in self.registry.threads.values_mut() {
            thread.clip(self.now);
        }
        self.publish_found_titles();
        self.keep_censuses();
    }

    /// Makes every row that is complete by now. The tick after the stop also ends all that is open.
    fn tick(&mut self, tick: &Tick) -> Publish {
        let &Tick { ts, realtime, boottime, .. } = tick;
        self.rows.clocks.push(Clock { ts: ts as Nanos, realtime, boottime });
        self.losses.flush(self.now, &mut self.rows);
        self.flush_rate_limits();
        self.flush_early_samples(tick.purpose == Tick::CUT);
        self.flush_throttles(self.phase == Phase::Stopped);
        self.emit_pending_waits();
        self.flush_exits();
        self.flush_calls();
        self.flush_requests();
        self.flush_disabled();
        self.keep_censuses();
        if self.phase == Phase::Stopped {
            self.end_requests();
            self.end_async_tasks();
            self.flush_async_tasks();
            for key in self.registry.keys_in_scope() {
                self.close(key, self.now);
            }
            return Publish::Finished(self.now);
        }
        self.name_containers();
        self.flush_runs();
        self.cutting = tick.purpose == Tick::CUT;
        if self.cutting {
            self.async_tasks.cut_begins(self.now);
        }
        match tick.purpose {
            Tick::HEARTBEAT => Publish::Heartbeat(self.now),
            Tick::CUT => Publish::CutBegins(self.now),
            _ => Publish::Until(self.now),
        }
    }

    /// Makes the rows of all runs up to now, and of the waits before them.
    fn flush_runs(&mut self) {
        self.emit_pending_waits();
        self.flush_async_tasks();
        for key in self.cpus.current_threads() {
            if let Some(thread) = self.registry.threads.get_mut(&key) {
                thread.split_run(self.now, &mut self.cpus, &mut self.rows);
            }
        }
    }

    /// Clamps a time from the kernel to the trace so far.
    fn past(&self, ts: u64) -> Nanos {
        (ts as Nanos).clamp(self.start, self.now)
    }
}
