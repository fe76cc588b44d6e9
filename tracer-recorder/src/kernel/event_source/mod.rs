//! Everything that is attached to the kernel for one recording, as a set of sources of records.

mod call_scan;
mod classes;
mod counting;
mod freezer;
mod groups;
mod hotplug;
mod probing;
mod sampling;
mod setup;
mod throttling;
mod wait_stacks;
mod waiting;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
pub use groups::{CgroupLog, CreatedCgroup, ScopeAddition};
use tracer_common::shared::task_scan;

use super::bpf::{self, Programs, Shared};
use super::features::Feature;
use super::perf::{self, CpuEvents};
use super::{Features, HitCounters, Sampling, Uprobes, clock};
use crate::records::{
    Boundary, Loss, Queue, RecordStream, Skipped, TaskScanEnd, Tick, class, kind, synthetic_class,
    synthetic_kind,
};
use tracer_format::schema::{Classes, OptionalClass};

/// The tracepoints whose programs make records, with the class that is missing if one is skipped.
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
    /// `None` without probes, or if the kernel refuses its program.
    call_scan: Option<call_scan::CallScan>,
    /// For the thread that is to keep the probes in place.
    pub uprobes: Option<Uprobes>,
    programs: Programs,
    rings: Vec<bpf::Ring>,
    switch_rings: Vec<bpf::SwitchRing>,
    plan: perf::Plan,
    events: BTreeMap<u32, CpuEvents>,
    counting: Option<counting::Counting>,
    /// Of CPUs that went offline, until they are drained.
    retired: Vec<CpuEvents>,
    /// By CPU number: the latest hotplug step that was dealt with.
    hotplug_at: Vec<u64>,
    /// By CPU number: reports on losses that are still going on.
    loss_reports: Vec<Queue>,
    own: Queue,
    epoll: OwnedFd,
    handle: EventSourceHandle,
    last_tick: u64,
    maintained_at: u64,
    stirred_at: u64,
    /// Not with probes or cgroups, which are checked at each look.
    may_doze: bool,
    /// By [`RECORDING_PROGRAMS`], and then tasks that could not be adopted.
    misses: [u64; RECORDING_PROGRAMS.len() + 1],
    on: Classes,
    /// The classes whose programs are attached, switched on or not.
    attached: Classes,
    /// What the programs were loaded with, for when their classes are first switched on.
    throttling: u32,
    wait_stacks: u32,
    freezer: Option<freezer::Freezer>,
    last_stacks: Option<wait_stacks::LastStacks>,
    stack_timeout: Option<Duration>,
    /// With whether there is a PMU, if that matters.
    sampling: Option<(Sampling, Option<Feature>)>,
    pub ring_size: u32,
    pub features: Features,
}

/// For other threads to look at a tap and to wake it.
#[derive(Clone)]
pub struct EventSourceHandle {
    shared: Arc<Shared>,
    wake: Arc<OwnedFd>,
    /// If anything is probed.
    pub meter: Option<Arc<HitCounters>>,
    groups: Arc<Mutex<groups::News>>,
    has_last_stacks: Arc<AtomicBool>,
}

impl EventSourceHandle {
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    /// Records that the programs have dropped.
    pub fn lost(&self) -> u64 {
        self.shared.lost()
    }

    /// The nanoseconds that metered programs have spent on a class of theirs.
    pub fn spent(&self, class: u8) -> u64 {
        self.shared.spent(class)
    }

    /// Those that are on.
    pub fn classes(&self) -> Classes {
        let off = self.shared.control().off.load(Relaxed);
        OptionalClass::ALL
            .into_iter()
            .filter(|&class| off >> crate::records::class_number(class) & 1 == 0)
            .collect()
    }

    pub fn has_stopped(&self) -> bool {
        self.shared.control().stopped.load(Relaxed) != 0
    }

    /// Whether the threads that were still waiting then have been looked at too.
    pub fn has_last_stacks(&self) -> bool {
        self.has_last_stacks.load(Relaxed)
    }

    /// Whether the recorder's child has had its last run, which ends after it can be waited for.
    pub fn command_is_gone(&self) -> bool {
        self.shared.control().command_gone.load(Relaxed) != 0
    }
}

impl EventSource {
    pub fn handle(&self) -> EventSourceHandle {
        self.handle.clone()
    }

    pub fn online_cpus(&self) -> usize {
        self.events.len()
    }

    /// Finds the tasks that exist, and which of them are followed.
    fn adopt(&mut self) -> Result<()> {
        // A walk can pass a child before it reaches the parent that brings it into the scope.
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
        self.programs.run_task_scan(task_scan::REPORT, Some(&mut self.own))?;
        // Once so that every running thread has a stretch, and again so that it begins in the trace.
        self.flush_counters()?;
        if let Some(probing) = &mut self.probing {
            probing.start();
        }
        self.last_tick = clock::now();
        self.flush_counters()?;
        self.own.push(&Boundary::new(synthetic_kind::START, self.last_tick));
        Ok(self.last_tick)
    }

    /// Of two records with one time, that of the earlier source comes first.
    pub fn streams(&mut self) -> Vec<&mut dyn RecordStream> {
        let events = self.events.values_mut().chain(&mut self.retired);
        let mut sources: Vec<&mut dyn RecordStream> = Vec::new();
        sources.extend(self.rings.iter_mut().map(|ring| ring as &mut dyn RecordStream));
        sources.extend(
            self.switch_rings.iter_mut().map(|switch_ring| switch_ring as &mut dyn RecordStream),
        );
        sources.extend(
            events.flat_map(|cpu| &mut cpu.rings).map(|ring| ring as &mut dyn RecordStream),
        );
        let reports = self.loss_reports.iter_mut().filter(|queue| !queue.is_empty());
        sources.extend(reports.chain([&mut self.own]).map(|queue| queue as &mut dyn RecordStream));
        sources
    }

    pub fn set_pool_full(&self, full: bool) {
        let flag = &self.handle.shared.control().pool_full;
        // Every program reads this cache line.
        if flag.load(Relaxed) != u64::from(full) {
            flag.store(full.into(), Relaxed);
        }
    }

    /// Does what the programs have asked for since the last time.
    pub fn maintain(&mut self) -> Result<()> {
        self.programs.forward_log();
        self.follow_hotplug()?;
        if let Some(probing) = &mut self.probing {
            probing.maintain(&mut self.own);
        }
        self.scan_calls_if_due();
        self.follow_groups(false)?;
        self.follow_freezer(false)?;
        let wanted = &self.handle.shared.control().task_scan_wanted;
        // One census at a time, so that they do not pile up while nothing is drained.
        if wanted.load(Relaxed) != 0 && self.own.is_empty() {
            wanted.store(0, Relaxed);
            self.scan_tasks()?;
        }
        Ok(())
    }

    fn scan_tasks(&mut self) -> Result<()> {
        let began = clock::now();
        self.programs.run_task_scan(task_scan::REPORT, Some(&mut self.own))?;
        self.own.push(&TaskScanEnd::new(began..clock::now()));
        Ok(())
    }

    /// Adds a record of this instant, with a `text` if it is a note, and returns its time.
    pub fn push_boundary(&mut self, kind: u8, text: &str) -> u64 {
        let now = clock::now();
        self.own.push_bytes(bytemuck::bytes_of(&Boundary::new(kind, now)), text.as_bytes());
        now
    }

    /// Ends a part or an incident now, and begins to find out what the waiting threads are at. There
    /// must be no tick or switch until [`Self::end_cut`] has succeeded.
    pub fn begin_cut(&mut self) -> Result<()> {
        self.tick(Tick::CUT)?;
        self.ask_for_last_wait_stacks(true)
    }

    /// Returns the time of the last record, unless it is too early and it is not to `wait`.
    pub fn end_cut(&mut self, wait: bool) -> Result<Option<u64>> {
        if !self.take_last_wait_stacks(wait) {
            return Ok(None);
        }
        self.scan_tasks()?;
        Ok(Some(self.push_boundary(synthetic_kind::CUT_END, "")))
    }

    /// Asks for every row up to now to be made, and returns that time.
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
        self.report_stacks_over_rate();
        self.report_open_losses();
        self.report_refused_groups();
        if let Some(probing) = &mut self.probing {
            probing.report(self.last_tick, &mut self.own);
        }
        let tick = Tick { purpose, ..clock::tick() };
        self.own.push(&tick);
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
        self.follow_groups(true)?;
        self.follow_freezer(true)?;
        if self.handle.shared.control().task_scan_wanted.load(Relaxed) != 0 {
            self.scan_tasks()?;
        }
        let rings = || self.events.values().flat_map(|cpu| &cpu.rings);
        rings().for_each(|ring| ring.set_enabled(false));
        self.flush_counters()?;
        for loss in rings().filter_map(|ring| ring.unreported_loss(clock::now())) {
            self.own.push(&loss);
        }
        // A switch between these two is in the trace's time and has no record.
        self.handle.shared.control().stopped.store(clock::now(), SeqCst);
        self.push_boundary(synthetic_kind::STOP, "");
        self.scan_tasks()?;
        self.ask_for_last_wait_stacks(false)?;
        self.take_last_wait_stacks(true);
        self.handle.has_last_stacks.store(true, Relaxed);
        self.tick(Tick::PUBLISH)
    }

    fn report_misses(&mut self) {
        let control = self.handle.shared.control();
        let programs = RECORDING_PROGRAMS.map(|(name, class)| (self.programs.misses(name), class));
        let unadopted = (Some(control.unadopted.load(Relaxed)), class::LIFECYCLE);
        for ((total, class), reported) in
            programs.into_iter().chain([unadopted]).zip(&mut self.misses)
        {
            let Some(total) = total.filter(|total| total > reported) else { continue };
            let (time, lost) = (self.last_tick..clock::now(), total - *reported);
            self.own.push(&Skipped::new(class, Skipped::BY_KERNEL, Skipped::ALL_CPUS, time, lost));
            *reported = total;
            control.task_scan_wanted.fetch_or((class == class::LIFECYCLE).into(), Relaxed);
        }
    }

    /// A loss is marked in its ring when it begins and when it ends, but the end may never come.
    fn report_open_losses(&mut self) {
        for (cpu, queue) in self.handle.shared.cpus().iter().zip(&mut self.loss_reports) {
            let open = (0..).zip(&cpu.losses).filter(|(_, losses)| losses.open.load(Relaxed) != 0);
            for (class, losses) in open {
                let (total, last) = (losses.total.load(Relaxed), losses.last.load(Relaxed));
                let (ts, phase) = (clock::now(), Loss::ONGOING);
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
