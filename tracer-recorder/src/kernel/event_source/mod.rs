//! Everything that is attached to the kernel for one recording, presented as a set of record
//! streams.
//!
//! The capture thread owns the [`EventSource`]. It opens it (`setup`), and then repeatedly waits
//! (`polling`), calls `maintain`, and drains the streams. Each child module adds the methods for
//! one concern. Their synthetic records, and the output of task scans, go into one more stream.
//! Other threads use an [`EventSourceHandle`].
//!
//! This module does not merge or interpret records, and does not decide when a recording ends.

mod call_scan;
mod cgroup_log;
mod cgroup_updates;
mod classes;
mod counting;
mod disks;
mod events;
mod freezer;
mod handle;
mod hotplug;
mod memory;
mod polling;
mod probing;
mod sampling;
mod scope;
mod setup;
mod sockets;
mod throttling;
mod wait_stacks;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use anyhow::Result;
pub use cgroup_log::{CgroupLog, CreatedCgroup};
pub use cgroup_updates::ScopeAddition;
pub use handle::EventSourceHandle;
use tracer_common::shared::task_scan;

use super::bpf::{self, Programs};
use super::features::Feature;
use super::perf::{self, CpuEvents};
use super::{Features, Sampling, Uprobes, clock};
use crate::records::{
    Boundary, Loss, Queue, RecordStream, Skipped, TaskScanEnd, Tick, class, kind, synthetic_class,
    synthetic_kind,
};
use tracer_format::schema::Classes;

/// The tracepoints whose programs write records, each with the class that has a gap if the kernel
/// skips that program.
const RECORDING_PROGRAMS: [(&str, u8); 7] = [
    ("task_newtask", class::LIFECYCLE),
    ("sched_process_exec", class::LIFECYCLE),
    ("sched_process_exit", class::LIFECYCLE),
    ("task_rename", class::LIFECYCLE),
    ("cgroup_attach_task", class::LIFECYCLE),
    ("sched_switch", class::SCHED),
    ("sched_waking", synthetic_class::WAKEUPS),
];

pub struct EventSource {
    probing: Option<probing::Probing>,
    /// This is `None` without probes, or if the kernel refuses the program that scans calls.
    call_scan: Option<call_scan::CallScan>,
    /// The thread that manages the probes takes this.
    pub uprobes: Option<Uprobes>,
    programs: Programs,
    rings: Vec<bpf::Ring>,
    switch_rings: Vec<bpf::SwitchRing>,
    plan: perf::Plan,
    events: BTreeMap<u32, CpuEvents>,
    counting: Option<counting::Counting>,
    /// The perf events of CPUs that went offline, which are kept until their rings are drained.
    retired: Vec<CpuEvents>,
    /// For each CPU, the time of the latest hotplug step that has been handled.
    hotplug_at: Vec<u64>,
    /// For each CPU, the reports on losses that are still going on.
    loss_reports: Vec<Queue>,
    /// The recorder's synthetic records, and the output of task iterators.
    synthetic: Queue,
    epoll: OwnedFd,
    handle: EventSourceHandle,
    last_tick: u64,
    maintained_at: u64,
    active_at: u64,
    /// This is false with probes or cgroups in the scope, because those must be checked at every
    /// poll.
    may_poll_slowly: bool,
    /// The misses reported so far for each of [`RECORDING_PROGRAMS`], and last the number of tasks
    /// that got no storage.
    misses: [u64; RECORDING_PROGRAMS.len() + 1],
    on: Classes,
    /// The classes whose eBPF programs are attached, whether they are enabled or not.
    attached: Classes,
    /// The settings that the eBPF programs were loaded with. They are needed when the classes are
    /// first enabled.
    throttling: u32,
    memory: tracer_common::memory::MemoryLayout,
    /// The kinds of taken time that are measured, as bits of [`tracer_common::taken::measured`].
    measured: u8,
    wait_stacks: u32,
    socket_hooks: bpf::SocketHooks,
    /// The programs for sockets are attached only while their class is enabled.
    socket_links: Option<bpf::SocketLinks>,
    async_socket_links: Vec<aya::programs::links::FdLink>,
    socket_fields: Feature,
    event_counters: bpf::EventCounters,
    /// The misses reported so far for each of the programs for events, and last for kernel functions.
    event_misses: [u64; events::PROGRAMS.len() + 1],
    pub kernel_links: bpf::KernelLinks,
    freezer: Option<freezer::Freezer>,
    disks: disks::Disks,
    last_stacks: Option<wait_stacks::LastStacks>,
    stack_timeout: Option<Duration>,
    /// The sampling settings, and the result of the check for a PMU. That is `None` if no event
    /// needs a PMU.
    sampling: Option<(Sampling, Option<Feature>)>,
    pub ring_size: u32,
    pub features: Features,
}

impl EventSource {
    pub fn handle(&self) -> EventSourceHandle {
        self.handle.clone()
    }

    pub fn runtime_map(&self) -> Result<bpf::RuntimeMap> {
        bpf::RuntimeMap::of(&self.programs)
    }

    pub fn online_cpus(&self) -> usize {
        self.events.len()
    }

    /// Gives every existing task its storage, and finds those that are in the scope by descent.
    fn adopt(&mut self) -> Result<()> {
        // A scan can pass a child before it reaches the parent that brings the child into the
        // scope, so it is repeated until it adds nothing. Relaxed is enough, because the scan sets
        // the flag on this very thread.
        loop {
            self.programs.run_task_scan(task_scan::ADOPT, None)?;
            if self.handle.shared.control().task_scan_followed.swap(0, Relaxed) == 0 {
                return Ok(());
            }
        }
    }

    /// Describes the tasks that exist, and returns the time at which the trace begins.
    pub fn start(&mut self) -> Result<u64> {
        self.adopt()?;
        self.programs.run_task_scan(task_scan::REPORT, Some(&mut self.synthetic))?;
        self.scan_sockets()?;
        // The counters are flushed twice: first so that every running thread has an open interval,
        // and again so that the interval begins inside the trace.
        self.flush_counters()?;
        if let Some(probing) = &mut self.probing {
            probing.start();
        }
        self.last_tick = clock::now();
        self.flush_counters()?;
        self.synthetic.push(&Boundary::new(synthetic_kind::START, self.last_tick));
        Ok(self.last_tick)
    }

    /// Returns all the streams. If two records have the same time, the one from the earlier stream
    /// comes first.
    pub fn streams(&mut self) -> Vec<&mut dyn RecordStream> {
        let events = self.events.values_mut().chain(&mut self.retired);
        let mut streams: Vec<&mut dyn RecordStream> = Vec::new();
        streams.extend(self.rings.iter_mut().map(|ring| ring as &mut dyn RecordStream));
        streams.extend(
            self.switch_rings.iter_mut().map(|switch_ring| switch_ring as &mut dyn RecordStream),
        );
        streams.extend(
            events.flat_map(|cpu| &mut cpu.rings).map(|ring| ring as &mut dyn RecordStream),
        );
        let reports = self.loss_reports.iter_mut().filter(|queue| !queue.is_empty());
        streams.extend(
            reports.chain([&mut self.synthetic]).map(|queue| queue as &mut dyn RecordStream),
        );
        streams
    }

    pub fn set_pool_full(&self, full: bool) {
        let flag = &self.handle.shared.control().pool_full;
        // The flag is only written if it changes, because every eBPF program reads this cache line.
        // Relaxed is enough, since the flag only chooses the reason that is given for a loss.
        if flag.load(Relaxed) != u64::from(full) {
            flag.store(full.into(), Relaxed);
        }
    }

    /// Handles everything that the eBPF programs and other threads have asked for since the last
    /// call.
    pub fn maintain(&mut self) -> Result<()> {
        self.programs.forward_log();
        self.follow_hotplug()?;
        if let Some(probing) = &mut self.probing {
            probing.maintain(&mut self.synthetic);
        }
        self.scan_calls_if_due();
        self.follow_cgroups(false)?;
        self.follow_freezer(false)?;
        // Relaxed is enough to poll the request, since one that is missed now is seen next time.
        if self.handle.shared.control().task_scan_wanted.load(Relaxed) != 0 {
            self.scan_tasks_unless_backlogged()?;
        }
        Ok(())
    }

    /// Runs the requested task scan, unless the previous one has not been drained yet. The request
    /// then stays set, so that scans do not pile up during a stall.
    fn scan_tasks_unless_backlogged(&mut self) -> Result<()> {
        if self.synthetic.is_empty() {
            // The swap keeps the scan's loads after the clearing of the request. So a request that
            // this clears was made before the scan began, and a later one stays set.
            self.handle.shared.control().task_scan_wanted.swap(0, SeqCst);
            self.scan_tasks()?;
        }
        Ok(())
    }

    fn scan_tasks(&mut self) -> Result<()> {
        let began = clock::now();
        self.programs.run_task_scan(task_scan::REPORT, Some(&mut self.synthetic))?;
        self.synthetic.push(&TaskScanEnd::new(began..clock::now()));
        Ok(())
    }

    /// Adds a [`Boundary`] record for this instant, with `text` if it is a note, and returns its
    /// time.
    pub fn push_boundary(&mut self, kind: u8, text: &str) -> u64 {
        let now = clock::now();
        self.synthetic.push_bytes(bytemuck::bytes_of(&Boundary::new(kind, now)), text.as_bytes());
        now
    }

    /// Ends a part or an incident now, and begins to collect the stacks of the waiting threads.
    /// Neither [`Self::tick`] nor [`Self::toggle_class`] may be called until [`Self::end_cut`] has
    /// returned a time.
    pub fn begin_cut(&mut self) -> Result<()> {
        self.tick(Tick::CUT)?;
        self.ask_for_last_wait_stacks(true)
    }

    /// Finishes a cut and returns the time of its last record. Returns `None` if the stacks have
    /// not arrived yet and `wait` is false.
    pub fn end_cut(&mut self, wait: bool) -> Result<Option<u64>> {
        if !self.take_last_wait_stacks(wait) {
            return Ok(None);
        }
        self.scan_tasks()?;
        Ok(Some(self.push_boundary(synthetic_kind::CUT_END, "")))
    }

    /// Asks the model to emit every row up to now, and returns that time.
    pub fn tick(&mut self, purpose: u8) -> Result<u64> {
        if purpose != Tick::HEARTBEAT {
            let has_stopped = self.handle.has_stopped();
            self.scan_calls(if has_stopped {
                call_scan::AT_END
            } else {
                call_scan::WHILE_RECORDING
            });
        }
        self.flush_counters()?;
        self.report_misses();
        self.report_socket_misses();
        self.report_disk_misses();
        self.report_missing_events();
        self.report_stacks_over_rate();
        self.report_open_losses();
        self.report_refused_cgroups();
        if let Some(probing) = &mut self.probing {
            probing.report(self.last_tick, &mut self.synthetic);
        }
        let tick = Tick { purpose, ..clock::tick() };
        self.synthetic.push(&tick);
        self.last_tick = tick.ts;
        Ok(tick.ts)
    }

    fn flush_counters(&self) -> Result<()> {
        let Some(counting) = &self.counting else { return Ok(()) };
        self.events.keys().try_for_each(|&cpu| counting.flush(cpu))
    }

    /// Ends the trace, and returns the time of the last record.
    pub fn stop(&mut self) -> Result<u64> {
        self.follow_hotplug()?;
        self.follow_cgroups(true)?;
        self.follow_freezer(true)?;
        if self.handle.shared.control().task_scan_wanted.load(Relaxed) != 0 {
            self.scan_tasks()?;
        }
        let rings = || self.events.values().flat_map(|cpu| &cpu.rings);
        rings().for_each(|ring| ring.set_enabled(false));
        self.flush_counters()?;
        for loss in rings().filter_map(|ring| ring.unreported_loss(clock::now())) {
            self.synthetic.push(&loss);
        }
        // A switch between this store and the STOP record is inside the trace but has no record.
        // The word publishes no other memory, and the scans below run on this thread, so they see
        // it. No ordering could stop a program that has already passed its test from writing one
        // more record.
        self.handle.shared.control().stopped.store(clock::now(), SeqCst);
        self.push_boundary(synthetic_kind::STOP, "");
        self.scan_tasks()?;
        self.ask_for_last_wait_stacks(false)?;
        self.take_last_wait_stacks(true);
        self.handle.has_last_stacks.store(true, Relaxed);
        self.tick(Tick::PUBLISH)
    }

    /// Reports the events for which the kernel skipped an eBPF program, and the tasks that got no
    /// storage. The counts only grow and publish nothing, so Relaxed is enough.
    fn report_misses(&mut self) {
        let control = self.handle.shared.control();
        let programs = RECORDING_PROGRAMS.map(|(name, class)| (self.programs.misses(name), class));
        let unadopted = (Some(control.unadopted.load(Relaxed)), class::LIFECYCLE);
        for ((total, class), reported) in
            programs.into_iter().chain([unadopted]).zip(&mut self.misses)
        {
            let Some(total) = total.filter(|total| total > reported) else { continue };
            let time = self.last_tick..clock::now();
            let lost = total - *reported;
            self.synthetic.push(&Skipped::new(
                class,
                Skipped::BY_KERNEL,
                Skipped::ALL_CPUS,
                time,
                lost,
            ));
            *reported = total;
            control.task_scan_wanted.fetch_or((class == class::LIFECYCLE).into(), Relaxed);
        }
    }

    /// Reports the losses that are still going on. A loss is marked in its ring when it begins and
    /// when it ends, but the end may never come.
    ///
    /// The three Relaxed loads are not a consistent snapshot on any architecture. That is safe,
    /// because the model only ever raises a loss's count and end, and the next report or the marker
    /// at the end has the newer values.
    fn report_open_losses(&mut self) {
        for (cpu, queue) in self.handle.shared.cpus().iter().zip(&mut self.loss_reports) {
            let open = (0..).zip(&cpu.losses).filter(|(_, losses)| losses.open.load(Relaxed) != 0);
            for (class, losses) in open {
                let total = losses.total.load(Relaxed);
                let last = losses.last.load(Relaxed);
                let ts = clock::now();
                let phase = Loss::ONGOING;
                queue.push(&Loss {
                    ts,
                    kind: kind::LOSS,
                    class,
                    phase,
                    pool_full: 0,
                    _pad: 0,
                    total,
                    last,
                });
            }
        }
    }
}
