//! Samples, and the CPU time that each stands for.

use rustc_hash::FxHashMap;

use super::activity::Activity;
use super::{Model, Phase};
use crate::records::{self, SampledStack};
use crate::schema::{Name, Nanos, Sample};

#[derive(Clone)]
pub struct SampledEvent {
    pub name: Name,
    pub worth: Worth,
}

/// How an event's period turns into CPU time.
#[derive(Clone, Copy)]
pub enum Worth {
    None,
    Nanos,
    /// With a first guess at the cycles in a nanosecond. If they are counted in `all_modes`, two
    /// samples within one run show the real speed.
    Cycles {
        per_nano: f64,
        all_modes: bool,
    },
}

#[derive(Default)]
pub struct Sampler {
    /// By CPU: when its latest cycles sample was taken, and its speed.
    speeds: FxHashMap<u32, (Nanos, f64)>,
}

impl Model {
    pub(super) fn sample(&mut self, cpu: u32, sample: &records::Sample, stack: &[u8]) {
        // A thread has given up its id by its last moments.
        let key = self.registry.key_of_tid(sample.tid).or(self.cpus.get(cpu).holder);
        let thread = key.and_then(|key| self.registry.in_scope_mut(key));
        let Some(thread) = thread.filter(|_| self.phase == Phase::Recording) else { return };
        let (Some(task_id), Some(event)) =
            (thread.task, self.config.events.get(usize::from(sample.event)))
        else {
            return;
        };

        let cpu_dur = match event.worth {
            Worth::None => None,
            Worth::Nanos => Some(sample.period as Nanos),
            Worth::Cycles { per_nano, all_modes } => {
                let (previous, speed) = self.sampler.speeds.entry(cpu).or_insert((0, per_nano));
                let running = matches!(thread.activity, Activity::Running { .. });
                if all_modes && running && (thread.accounted_until..self.now).contains(previous) {
                    let measured = sample.period as f64 / (self.now - *previous) as f64;
                    // Smoothed, since the kernel changes the period in the middle of one.
                    *speed += (measured - *speed) / 8.0;
                }
                *previous = self.now;
                Some((sample.period as f64 / *speed) as Nanos)
            }
        };

        let (process, event) = (thread.process, event.name.clone());
        let stack_id = SampledStack::decode(sample, stack).and_then(|stack| match stack.chain {
            [] => self.stack(process, stack.kernel, stack.user),
            chain => self.stack_with_chain(process, stack.kernel, stack.user, chain),
        });
        self.rows.samples.push(Sample {
            ts: self.now,
            cpu: cpu as i32,
            task_id,
            event,
            period: sample.period as i64,
            cpu_dur,
            stack_id,
        });
    }
}
