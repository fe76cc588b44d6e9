//! Attaches the eBPF programs for the events that every recording has, and reports what the programs
//! for events and for calls in the kernel have left out.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};
use tracer_common::events::EventCounts;

use super::EventSource;
use crate::kernel::bpf::{KernelLinks, SocketHooks};
use crate::kernel::features::tried;
use crate::kernel::{KernelProbes, OptionalFeature, Refusal, clock};
use crate::records::{Skipped, class};

const SCAN_SOCKETS: &str = "scan_sockets";
/// The programs that write records, each with the class that has a gap if the kernel skips it.
pub(super) const PROGRAMS: [(&str, u8); 5] = [
    ("mark_victim", class::EVENTS),
    ("tcp_retransmit_skb", class::EVENTS),
    ("any_tracepoint", class::EVENTS),
    ("syscall_enter", class::CALLS),
    ("syscall_exit", class::CALLS),
];

impl EventSource {
    /// A recording can do without either kind of event, so a refusal is only noted.
    pub(super) fn attach_events(&mut self) {
        let programs = &mut self.programs;
        let kills = programs.attach("mark_victim");
        let kills = kills.and_then(|()| programs.attach_to("oom_signal", "signal_generate"));
        self.features.insert(OptionalFeature::OomKills, tried(&kills));
        let retransmits = self.attach_retransmits();
        self.features.insert(OptionalFeature::Retransmits, tried(&retransmits));
    }

    fn attach_retransmits(&mut self) -> Result<()> {
        if let (SocketHooks::Missing(cause), _) | (_, Err(cause)) =
            (&self.socket_hooks, &self.socket_fields)
        {
            return Err(anyhow!("{cause}"));
        }
        self.programs.load_iterator_of(SCAN_SOCKETS, "task_file")?;
        self.programs.attach_to("claim_socket", "inet_sock_set_state")?;
        self.programs.attach("tcp_retransmit_skb")
    }

    pub(super) fn attach_kernel_probes(&mut self, probes: &KernelProbes) -> Result<()> {
        if let Some(Err(cause)) = self.features.get(&OptionalFeature::KernelReads)
            && !probes.tracepoints.is_empty()
        {
            return Err(Refusal::missing(OptionalFeature::KernelReads, cause));
        }
        self.kernel_links = KernelLinks::new(probes, &mut self.programs)?;
        Ok(())
    }

    /// Marks the sockets that the scope has open already. A task scan must have decided the scope.
    pub(super) fn scan_sockets(&mut self) -> Result<()> {
        if self.features.get(&OptionalFeature::Retransmits) == Some(&Ok(())) {
            self.programs.start_iterator(SCAN_SOCKETS)?.read(u64::MAX)?;
        }
        Ok(())
    }

    pub(super) fn report_missing_events(&mut self) {
        let time = self.last_tick..clock::now();
        let mut report = |class, why, cpu, lost| {
            if lost > 0 {
                self.synthetic.push(&Skipped::new(class, why, cpu, time.clone(), lost));
            }
        };
        // Both the increment and this swap are atomic, so no count is lost. Nothing else depends on
        // one, so Relaxed is enough.
        let take = |count: &AtomicU64| count.swap(0, Relaxed);
        for (cpu, counts) in (0..).zip(self.event_counters.cpus()) {
            let EventCounts { over_rate, skipped_events, skipped_calls, filtered_calls, .. } =
                counts;
            report(class::EVENTS, Skipped::OVER_RATE, cpu, take(over_rate));
            report(class::EVENTS, Skipped::BY_KERNEL, cpu, take(skipped_events));
            report(class::CALLS, Skipped::BY_KERNEL, cpu, take(skipped_calls));
            // A call is two records.
            report(class::CALLS, Skipped::FILTERED, cpu, 2 * take(filtered_calls));
        }
        let named = PROGRAMS.map(|(name, class)| (self.programs.misses(name).unwrap_or(0), class));
        let all = named.into_iter().chain([(self.kernel_links.function_misses(), class::CALLS)]);
        for ((total, class), reported) in all.zip(&mut self.event_misses) {
            let lost = total.saturating_sub(std::mem::replace(reported, total));
            report(class, Skipped::BY_KERNEL, Skipped::ALL_CPUS, lost);
        }
    }
}
