//! Attaching to the kernel, feature by feature. Only the core is allowed to stop it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{EventfdFlags, epoll, eventfd};
use tracer_common::settings::wait_stacks;

use super::counting::Counting;
use super::probing::Probing;
use super::{Handle, RECORDING_PROGRAMS, Tap};
use crate::kernel::bpf::{self, Configuration, Programs};
use crate::kernel::features::{self, tried};
use crate::kernel::perf::{self, CpuEvents};
use crate::kernel::uprobes::Uprobes;
use crate::kernel::{Features, Need, Refusal, Request, Sampling, cpus, privilege};
use crate::records::{Queue, made_class};

/// Unless a size is given, all CPUs' rings together get about this, within the bounds below.
const RINGS_BUDGET: u64 = 64 << 20;
const DEFAULT_RING: std::ops::RangeInclusive<u64> = 512 << 10..=4 << 20;
const LARGEST_RING: u64 = 1 << 30;

impl Tap {
    pub fn open(request: &Request) -> Result<Self> {
        privilege::check_core()?;
        Self::attach(request).map_err(Refusal::of_bpf)
    }

    fn attach(request: &Request) -> Result<Self> {
        let (present, online) = (cpus::present()?, cpus::online()?);
        let cpu_count = cpus::possible()?.into_iter().max().map_or(1, |last| last + 1);
        privilege::raise_file_limit(descriptors_needed(request, present.len()))?;
        let ring_size = ring_size(request.ring_size, present.len())?;
        let configuration =
            Configuration::new(request, ring_size, &RECORDING_PROGRAMS.map(|(name, _)| name))?;
        let reads = configuration.settings.read_kernel != 0;
        let throttling = configuration.settings.throttling.style;
        let stacks = configuration.settings.wait_stacks;
        let counter_times = configuration.settings.counter_times != 0;
        let mut programs = Programs::new(configuration, cpu_count, request.debug)?;
        let rings: Result<Vec<_>, _> =
            present.iter().map(|&cpu| bpf::Ring::new(cpu, ring_size)).collect();
        let rings = rings.context("cannot make the rings")?;
        programs.add_rings(&rings)?;
        let counting = Counting::new(request, counter_times, &mut programs, cpu_count)?;
        if let Some(counting) = &counting {
            online.iter().try_for_each(|&cpu| counting.open(cpu))?;
        }

        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let samples_ring = perf::samples_ring(
            request.sampling.as_ref(),
            request.ring_size.map(|_| ring_size),
            present.len(),
        );
        let mut tap = Self {
            handle: Handle {
                shared: programs.shared.clone(),
                wake,
                meter: None,
                added: Arc::default(),
            },
            programs,
            rings,
            plan: perf::Plan { mappings: false, samples: None, samples_ring },
            events: BTreeMap::new(),
            counting,
            probing: None,
            retired: Vec::new(),
            hotplug_at: vec![0; cpu_count as usize],
            loss_reports: (0..cpu_count).map(Queue::of_cpu).collect(),
            own: Queue::default(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            last_tick: 0,
            maintained_at: 0,
            misses: Default::default(),
            ring_size,
            features: Features::new(),
        };
        tap.watch(&tap.handle.wake)?;
        tap.rings.iter().try_for_each(|ring| tap.watch(ring))?;
        let locked =
            || "the kernel refuses bpf_probe_read_kernel, as it does under lockdown".into();
        tap.features.insert(Need::KernelReads, reads.then_some(()).ok_or_else(locked));
        tap.features.insert(Need::OtherProcesses, features::other_processes());

        if request.sched {
            tap.attach_throttling(throttling);
        }
        if stacks != wait_stacks::NEVER {
            tap.attach_wait_stacks(stacks == wait_stacks::ON_RESUME);
        }
        if reads && (request.scope.grows_in.is_some() || !request.scope.cgroups.is_empty()) {
            tap.programs.attach("cgroup_mkdir")?;
        }
        tap.attach_programs(request.sched)?;
        let any_cpu = *online.first().context("no CPU is online")?;
        tap.plan_events(request.sampling.as_ref(), any_cpu)?;
        for cpu in online {
            tap.add_events(cpu, CpuEvents::open(&tap.plan, cpu)?)?;
        }
        let probes = tried(&perf::probes());
        if !request.probes.files.is_empty() {
            probes.clone().map_err(|cause| missing(Need::Probes, &cause))?;
            let uprobes = Uprobes::attach(&request.probes, &mut tap.programs, any_cpu)?;
            tap.handle.meter = Some(uprobes.meter.clone());
            tap.probing = Some(Probing::new(uprobes, request.probes.max_rate));
        }
        tap.features.insert(Need::Probes, probes);
        Ok(tap)
    }

    fn attach_programs(&mut self, sched: bool) -> Result<()> {
        let programs = &mut self.programs;
        if sched {
            let mut attach_all =
                |names: &[&str]| names.iter().try_for_each(|name| programs.attach(name));
            let labels =
                attach_all(&["hrtimer_expire_exit", "hrtimer_expire_entry", "softirq_entry"]);
            let sources = labels.and_then(|()| match programs.measure_hardirq_mask() {
                true => Ok(()),
                false => Err(anyhow!("the kernel's preempt count cannot be read")),
            });
            let senders = match &sources {
                Ok(()) => {
                    programs.attach("netif_receive_skb").and_then(|()| programs.attach("netif_rx"))
                }
                Err(_) => Err(anyhow!("wake sources are missing")),
            };
            self.features.insert(Need::WakeSources, tried(&sources));
            self.features.insert(Need::PacketSenders, tried(&senders));
        }
        self.features.insert(Need::CpuHotplug, tried(&programs.attach("cpuhp_exit")));
        // Even without the scheduler's class, only the last switch says that a thread is gone. New
        // tasks come last, so that none is described whose end could be missed.
        for (name, class) in RECORDING_PROGRAMS.into_iter().rev() {
            if sched || class != made_class::WAKEUPS {
                programs.attach(name)?;
            }
        }
        programs.load_census()
    }

    /// Finds out on one CPU what can be opened on all.
    fn plan_events(&mut self, sampling: Option<&Sampling>, cpu: u32) -> Result<()> {
        let mappings = tried(&CpuEvents::mappings(cpu));
        self.plan.mappings = mappings.is_ok();
        self.features.insert(Need::Mappings, mappings);
        let Some(mut sampling) = sampling.cloned() else { return Ok(()) };

        if sampling.events.iter().any(|event| event.needs_pmu()) {
            let pmu = tried(&perf::hardware_counters());
            if let Err(cause) = &pmu {
                for event in sampling.events.iter_mut().filter(|event| event.needs_pmu()) {
                    if !event.is_cycles() {
                        return Err(missing(
                            Need::HardwareCounters,
                            &format!("cannot sample {event}: {cause}"),
                        ));
                    }
                    *event = event.as_clock();
                }
            }
            self.features.insert(Need::HardwareCounters, pmu);
        }
        // An event that is sampled twice would count twice.
        let mut seen = Vec::new();
        sampling.events.retain(|event| {
            !seen.contains(event) && {
                seen.push(event.clone());
                true
            }
        });

        let filter = self.programs.sample_filter().and_then(|filter| {
            CpuEvents::samples(&sampling, &filter, cpu, self.plan.samples_ring).map(|_| filter)
        });
        self.features.insert(Need::Samples, tried(&filter));
        match filter {
            Ok(filter) => {
                self.features.insert(Need::KernelSymbols, features::kernel_symbols());
                self.plan.samples = Some((sampling, filter));
            }
            Err(error) if sampling.required => {
                let denied = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind)
                    == Some(std::io::ErrorKind::PermissionDenied);
                let cause = format!("{error:#}");
                return Err(if denied { missing(Need::Samples, &cause) } else { anyhow!(cause) });
            }
            Err(_) => {}
        }
        Ok(())
    }
}

fn missing(need: Need, cause: &str) -> anyhow::Error {
    Refusal { found: cause.into(), needed: need.gives().into(), remedy: need.remedy().into() }
        .into()
}

fn ring_size(asked: Option<u64>, cpus: usize) -> Result<u32> {
    let share = RINGS_BUDGET / cpus.next_power_of_two() as u64;
    let size = asked.unwrap_or(share.clamp(*DEFAULT_RING.start(), *DEFAULT_RING.end()));
    if size > LARGEST_RING {
        bail!("a ring can hold at most 1 GiB; lower --buffer-size");
    }
    Ok(size.max(rustix::param::page_size() as u64).next_power_of_two() as u32)
}

fn descriptors_needed(request: &Request, cpus: usize) -> u64 {
    // Programs, their links and maps; the trace's files; a few binaries.
    const FIXED: usize = 128;
    let events = request.sampling.as_ref().map_or(0, |sampling| sampling.events.len());
    let sites: usize = request.probes.files.iter().map(|file| 1 + file.sites.len()).sum();
    (FIXED + cpus * (2 + events) + sites) as u64
}
