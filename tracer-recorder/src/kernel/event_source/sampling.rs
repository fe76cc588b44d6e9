//! Opens, enables and disables the sampled perf events.

use anyhow::{Context, Result, anyhow};

use super::EventSource;
use crate::kernel::features::{self, Feature, tried};
use crate::kernel::perf::{self, CpuEvents};
use crate::kernel::{OptionalFeature, Refusal, Sampling};

/// Returns what this machine really samples when it is asked for `sampling`. If any event needs a
/// PMU, it also returns whether there is one.
pub fn resolve(mut sampling: Sampling) -> (Sampling, Option<Feature>) {
    let needs_pmu = sampling.events.iter().any(|event| event.needs_pmu());
    let pmu = needs_pmu.then(|| tried(&perf::hardware_counters()));
    let mut events = Vec::new();
    for event in sampling.events {
        let falls_back = event.is_cycles() && matches!(pmu, Some(Err(_)));
        let event = if falls_back { event.as_clock() } else { event };
        // An event that is sampled twice would count twice.
        if !events.contains(&event) {
            events.push(event);
        }
    }
    sampling.events = events;
    (sampling, pmu)
}

impl EventSource {
    pub(super) fn attach_sampling(&mut self) -> Result<()> {
        let (sampling, pmu) = self.sampling.clone().context("nothing was chosen to be sampled")?;
        if let Some(Err(cause)) = &pmu
            && let Some(event) = sampling.events.iter().find(|event| event.needs_pmu())
        {
            let cause = format!("cannot sample {event}: {cause}");
            return Err(Refusal::missing(OptionalFeature::HardwareCounters, &cause));
        }
        self.features.extend(pmu.map(|pmu| (OptionalFeature::HardwareCounters, pmu)));

        let opened = self.programs.sample_filter().and_then(|filter| {
            let open = |&cpu| CpuEvents::samples(&sampling, &filter, cpu, self.plan.samples_ring);
            Ok((self.events.keys().map(open).collect::<Result<Vec<_>>>()?, filter))
        });
        self.features.insert(OptionalFeature::Samples, tried(&opened));
        let (rings, filter) = opened.map_err(|error| {
            let denied = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind)
                == Some(std::io::ErrorKind::PermissionDenied);
            let cause = format!("{error:#}");
            if denied { Refusal::missing(OptionalFeature::Samples, &cause) } else { anyhow!(cause) }
        })?;
        rings.iter().flatten().try_for_each(|ring| self.watch(ring))?;
        self.events.values_mut().zip(rings).for_each(|(events, ring)| events.rings.extend(ring));
        self.features.insert(OptionalFeature::KernelSymbols, features::kernel_symbols());
        self.plan.samples = Some((sampling, filter));
        Ok(())
    }

    pub(super) fn set_sampling(&self, on: bool) {
        let rings = self.events.values().flat_map(|cpu| &cpu.rings);
        rings.filter(|ring| ring.holds_samples()).for_each(|ring| ring.set_enabled(on));
    }

    /// Returns what is really sampled while that class is enabled.
    pub fn sampling(&self) -> Option<&Sampling> {
        self.sampling.as_ref().map(|(sampling, _)| sampling)
    }
}
