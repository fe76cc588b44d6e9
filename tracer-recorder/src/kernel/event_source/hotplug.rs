//! Handles CPUs that go offline or come online while recording.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::EventSource;
use crate::kernel::perf::CpuEvents;
use crate::kernel::{bpf, clock, cpus};
use crate::records::{RecordStream, Skipped, class, synthetic_class};
use tracer_format::schema::OptionalClass;

impl EventSource {
    pub(super) fn follow_hotplug(&mut self) -> Result<()> {
        self.retired.retain(|cpu| !cpu.rings.iter().all(|ring| ring.is_empty()));
        let shared = self.handle.shared.clone();
        for (cpu, state) in shared.cpus().iter().enumerate() {
            // Relaxed is enough: the time only shows that something changed, and the CPU's state is
            // then read from sysfs.
            let at = state.hotplug_at.load(Relaxed);
            if self.hotplug_at[cpu] != at && self.reopen(cpu as u32, at)? {
                self.hotplug_at[cpu] = at;
            }
        }
        Ok(())
    }

    /// Closes a CPU's perf events, and opens them again if it is online. Returns false if this must
    /// be tried again later.
    fn reopen(&mut self, cpu: u32, since: u64) -> Result<bool> {
        if let Some(events) = self.events.remove(&cpu) {
            events.rings.iter().for_each(|ring| ring.set_enabled(false));
            self.retired.push(events);
        }
        self.counting.iter().try_for_each(|counting| counting.close(cpu))?;
        if !cpus::online()?.contains(&cpu) {
            self.synthetic.push(&Skipped::new(
                class::SCHED,
                Skipped::CPU_OFFLINE,
                cpu,
                since..clock::now(),
                0,
            ));
            return Ok(true);
        }
        if !self.rings.iter().any(|ring| ring.cpu() == cpu) {
            let ring = bpf::Ring::new(cpu, self.ring_size)?;
            self.watch(&ring)?;
            self.programs.add_rings(std::slice::from_ref(&ring))?;
            self.rings.push(ring);
        }
        // Opening fails for a moment while the CPU is going offline or coming online.
        let Ok(events) = CpuEvents::open(&self.plan, cpu) else { return Ok(false) };
        if self.counting.as_ref().is_some_and(|counting| counting.open(cpu).is_err()) {
            return Ok(false);
        }
        self.add_events(cpu, events)?;
        self.set_sampling(self.on.has(OptionalClass::Samples));
        let classes = [
            (synthetic_class::MAPPINGS, self.plan.mappings),
            (synthetic_class::SAMPLES, self.on.has(OptionalClass::Samples)),
            (class::COUNTERS, self.on.has(OptionalClass::Counters)),
        ];
        for (class, _) in classes.into_iter().filter(|(_, recorded)| *recorded) {
            self.synthetic.push(&Skipped::new(
                class,
                Skipped::BY_KERNEL,
                cpu,
                since..clock::now(),
                0,
            ));
        }
        Ok(true)
    }

    pub(super) fn add_events(&mut self, cpu: u32, events: CpuEvents) -> Result<()> {
        events.rings.iter().try_for_each(|ring| self.watch(ring))?;
        self.events.insert(cpu, events);
        Ok(())
    }
}
