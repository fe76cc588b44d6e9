//! Makes the rows of `samples`, each with its stack and the CPU time that it stands for.
//!
//! `early` buffers the samples of threads that are not known yet, and `rate_limits` makes gaps of
//! the times when the kernel stops sampling. Unwinding is left to `stacks`.

mod early;
mod rate_limits;

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracer_format::schema::{Class, Gap, GapReason, Nanos, Sample};

use super::config::PeriodUnit;
use super::state::Activity;
use super::{Model, Phase};
use crate::records::{StackRecord, Stacks};

pub use early::EarlySamples;
pub use rate_limits::RateLimits;

#[derive(Default)]
pub struct Sampler {
    /// For each CPU, the time of its latest cycles sample and its speed in cycles a nanosecond.
    speeds: FxHashMap<u32, (Nanos, f64)>,
    /// The time of a clock's latest sample, by CPU and event.
    ticked_at: FxHashMap<(u32, u8), Nanos>,
}

impl Sampler {
    /// Stops expecting the next sample of a CPU, or of all CPUs, since a gap already covers the
    /// time until then.
    pub fn reset_expected_sample(&mut self, cpu: Option<u32>) {
        self.ticked_at.retain(|key, _| cpu.is_some_and(|cpu| key.0 != cpu));
    }
}

/// Returns the gap for samples that the kernel dropped between two samples of one run.
/// `bpf_overflow_handler` drops them uncounted while another eBPF program or a map operation is
/// under way on the CPU.
fn skipped(cpu: u32, between: Range<Nanos>, period: Nanos) -> Option<Gap> {
    let (ts, dur) = (between.start, between.end - between.start);
    let periods = (dur + period / 2).checked_div(period)?;
    // If a hypervisor took the CPU, nothing was dropped: the sample is late, by no whole number of
    // periods.
    let is_whole_periods = (dur - periods * period).abs() <= period / 50;
    let cpu = Some(cpu as i32);
    let class = Class::Samples;
    let reason = GapReason::KernelSkipped;
    (periods > 1 && is_whole_periods).then_some(Gap {
        ts,
        dur,
        cpu,
        class,
        reason,
        lost: Some(periods - 1),
    })
}

impl Model {
    pub(super) fn sample(&mut self, cpu: u32, ts: Nanos, sample: &StackRecord, stack: &[u8]) {
        if self.phase != Phase::Recording {
            return;
        }
        // An exiting thread gives up its tid before its last sample, so the CPU's current thread
        // stands in.
        let key = self.registry.key_of_tid(sample.tid).or(self.cpus.get(cpu).current);
        let thread = key.and_then(|key| self.registry.in_scope_mut(key));
        let Some(thread) = thread else {
            if sample.tid as i32 > 0 {
                self.early_samples.buffer(cpu, ts, sample, stack);
            }
            return;
        };
        let (Some(task_id), Some(event)) =
            (thread.task, self.config.events.get(usize::from(sample.event)))
        else {
            return;
        };

        let running = matches!(thread.activity, Activity::Running { .. });
        let is_in_this_run =
            |earlier: &Nanos| running && (thread.accounted_until..ts).contains(earlier);
        let cpu_dur = match event.period_unit {
            PeriodUnit::None => None,
            PeriodUnit::Nanos { all_modes } => {
                let previous = self.sampler.ticked_at.insert((cpu, sample.event), ts);
                let previous = previous.filter(|previous| all_modes && is_in_this_run(previous));
                if let Some(gap) =
                    previous.and_then(|it| skipped(cpu, it..ts, sample.period as Nanos))
                {
                    self.losses.add(gap, &mut self.rows);
                }
                Some(sample.period as Nanos)
            }
            PeriodUnit::Cycles { per_nano, all_modes } => {
                let (previous, speed) = self.sampler.speeds.entry(cpu).or_insert((0, per_nano));
                if all_modes && is_in_this_run(previous) {
                    let measured = sample.period as f64 / (ts - *previous) as f64;
                    // The speed is smoothed, since the kernel can change the period between two
                    // samples.
                    *speed += (measured - *speed) / 8.0;
                }
                *previous = ts;
                Some((sample.period as f64 / *speed) as Nanos)
            }
        };

        let process = thread.process;
        let event = event.name.clone();
        let key = thread.key;
        let stacks = Stacks::decode(sample, stack);
        if let Some(user) = &stacks.user {
            self.check_calls_in_sample(key, ts, user);
        }
        let stack_id = self.stack(process, stacks.kernel, stacks.user);
        let async_id = self.seen_task(process, sample.user.task).or(self.carried_at(key, ts));
        self.rows.samples.push(Sample {
            ts,
            cpu: cpu as i32,
            task_id,
            event,
            period: sample.period as i64,
            cpu_dur,
            stack_id,
            async_id,
        });
    }
}
