//! Attaches to the kernel, feature by feature. A failure is only fatal for what every recording
//! needs, or for what the user asked for explicitly.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustix::event::{EventfdFlags, epoll, eventfd};

use super::counting::Counting;
use super::probing::Probing;
use super::{EventSource, EventSourceHandle, RECORDING_PROGRAMS, call_scan, sampling};
use crate::kernel::bpf::{self, Configuration, Programs};
use crate::kernel::features::{self, tried};
use crate::kernel::perf::{self, CpuEvents};
use crate::kernel::uprobes::Uprobes;
use crate::kernel::{Features, OptionalFeature, Probes, Refusal, Request, cpus, heap, privilege};
use crate::records::{Queue, class, synthetic_class};
use tracer_format::schema::{Classes, OptionalClass};

/// Unless a size is given, all CPUs' BPF rings together get about this many bytes, with each ring
/// within `DEFAULT_RING`.
const RINGS_BUDGET: u64 = 64 << 20;
const DEFAULT_RING: std::ops::RangeInclusive<u64> = 512 << 10..=4 << 20;
const MAX_RING: u64 = 1 << 30;

impl EventSource {
    pub fn open(request: &Request) -> Result<Self> {
        privilege::check_core()?;
        if perf::lacks_loss_counts() {
            return Err(Refusal::old_kernel(&"its perf events lack PERF_FORMAT_LOST").into());
        }
        heap::set_malloc_thresholds();
        Self::attach(request).map_err(Refusal::of_bpf)
    }

    fn attach(request: &Request) -> Result<Self> {
        let present = cpus::present()?;
        let online = cpus::online()?;
        let cpu_count = cpus::possible()?.into_iter().max().map_or(1, |last| last + 1);
        privilege::raise_file_limit(descriptors_needed(request, present.len()))?;
        let ring_size = ring_size(request.ring_size, present.len())?;
        let preload = bpf::BtfPreload::start();
        let configuration =
            Configuration::new(request, ring_size, &RECORDING_PROGRAMS.map(|(name, _)| name))?;
        let reads = configuration.settings.read_kernel != 0;
        let throttling = configuration.settings.throttling.style;
        let memory = configuration.settings.memory;
        let wait_stacks = configuration.settings.wait_stacks;
        let disks = super::disks::Disks::new(configuration.settings.disks);
        let socket_hooks = configuration.socket_hooks.clone();
        let socket_fields = configuration.socket_fields.clone();
        let counter_times = configuration.settings.counter_times != 0;
        let switch_rings = present.iter().max().map_or(1, |last| last + 1);
        let mut programs =
            Programs::new(configuration, preload, [cpu_count, switch_rings], request.debug)?;
        let switch_ring = |cpu| bpf::SwitchRing::new(cpu, programs.shared.clone(), ring_size);
        let switch_rings = (0..switch_rings).map(switch_ring).collect();
        let rings: Result<Vec<_>, _> =
            present.iter().map(|&cpu| bpf::Ring::new(cpu, ring_size)).collect();
        let rings = rings.context("cannot make the rings")?;
        programs.add_rings(&rings)?;
        let counting = Counting::new(request, counter_times, &mut programs, cpu_count)?;
        let open = |counting: &Counting| online.iter().try_for_each(|&cpu| counting.open(cpu));
        let counting = match counting.as_ref().map_or(Ok(()), open) {
            Err(_) if !request.enabled_classes.has(OptionalClass::Counters) => None,
            opened => opened.map(|()| counting)?,
        };

        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let samples_ring = perf::samples_ring(
            request.sampling.as_ref(),
            request.ring_size.map(|_| ring_size),
            present.len(),
        );
        let mappings_ring = perf::mappings_ring(ring_size);
        let has_groups = request.scope.grows_in.is_some() || !request.scope.cgroups.is_empty();
        let mut event_source = Self {
            handle: EventSourceHandle {
                shared: programs.shared.clone(),
                wake,
                meter: None,
                groups: Arc::default(),
                has_last_stacks: Arc::default(),
            },
            socket_fields,
            event_counters: bpf::EventCounters::of(&programs)?,
            event_misses: Default::default(),
            kernel_links: Default::default(),
            programs,
            rings,
            switch_rings,
            plan: perf::Plan { mappings: false, mappings_ring, samples: None, samples_ring },
            events: BTreeMap::new(),
            counting,
            probing: None,
            call_scan: None,
            uprobes: None,
            socket_hooks,
            socket_links: None,
            async_socket_links: Vec::new(),
            freezer: None,
            disks,
            last_stacks: None,
            stack_timeout: request.stack_timeout,
            retired: Vec::new(),
            hotplug_at: vec![0; cpu_count as usize],
            loss_reports: (0..cpu_count).map(Queue::of_cpu).collect(),
            synthetic: Queue::default(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            last_tick: 0,
            maintained_at: 0,
            active_at: 0,
            may_poll_slowly: !has_groups && !request.probes_calls(),
            misses: Default::default(),
            on: Classes::default(),
            attached: Classes::default(),
            throttling,
            memory,
            measured: 0,
            wait_stacks,
            sampling: request.sampling.clone().map(sampling::resolve),
            ring_size,
            features: Features::new(),
        };
        event_source.watch(&event_source.handle.wake)?;
        event_source.rings.iter().try_for_each(|ring| event_source.watch(ring))?;
        let locked =
            || "the kernel refuses bpf_probe_read_kernel, as it does under lockdown".into();
        event_source
            .features
            .insert(OptionalFeature::KernelReads, reads.then_some(()).ok_or_else(locked));
        event_source.features.insert(OptionalFeature::OtherProcesses, features::other_processes());

        if has_groups {
            event_source.programs.attach("cgroup_mkdir")?;
        }
        event_source.attach_classes(request, &online)?;
        event_source.programs.done_attaching();
        Ok(event_source)
    }

    fn prepare_uprobes(&mut self, probes: &Probes, all: bool, cpu: u32) -> Result<()> {
        self.adopt()?;
        let uprobes = Uprobes::new(probes, all, &mut self.programs, cpu)?;
        self.handle.meter = Some(uprobes.meter.clone());
        self.probing = Some(Probing::new(&uprobes, probes.max_rate));
        self.uprobes = Some(uprobes);
        Ok(())
    }

    fn attach_classes(&mut self, request: &Request, online: &[u32]) -> Result<()> {
        let begin = |event_source: &mut Self, class| -> Result<()> {
            let on = request.enabled_classes.has(class);
            if on {
                event_source.attach_class(class)?;
            }
            event_source.set(class, on);
            Ok(())
        };
        // The programs that are slowest to verify come first.
        let mut programs = vec!["sched_switch", "scan_tasks"];
        let lifecycle = RECORDING_PROGRAMS.iter().filter(|(_, it)| *it == class::LIFECYCLE);
        programs.extend(lifecycle.map(|(name, _)| *name));
        if request.enabled_classes.has(OptionalClass::Sched) {
            programs.extend(["sched_waking", "hrtimer_expire_entry", "hrtimer_expire_exit"]);
        }
        if request.enabled_classes.has(OptionalClass::WaitStacks) {
            programs.extend(["sched_exit_tp", "last_wait_stacks", "waker_stacks"]);
        }
        if request.enabled_classes.has(OptionalClass::Disk) {
            programs.extend(super::disks::PROGRAMS);
        }
        if request.probes_calls() {
            programs.push(call_scan::PROGRAM);
        }
        if request.enabled_classes.has(OptionalClass::Requests) {
            programs.extend(self.socket_hooks.tracepoints());
        }
        programs.extend(["mark_victim", "tcp_retransmit_skb"]);
        self.programs.load_ahead(&programs);
        begin(self, OptionalClass::Sched)?;
        if self.counting.is_some() {
            begin(self, OptionalClass::Counters)?;
        }
        self.features
            .insert(OptionalFeature::CpuHotplug, tried(&self.programs.attach("cpuhp_exit")));
        // `sched_switch` is attached even without the `sched` class, because only a thread's last
        // switch shows that it is gone. The program for new tasks is attached last, so that no task
        // is described whose end could be missed.
        for (name, class) in RECORDING_PROGRAMS.into_iter().rev() {
            if class != synthetic_class::WAKEUPS {
                self.programs.attach(name)?;
            }
        }
        // A tracepoint's programs run in the order in which they were attached, and a stack must
        // follow its switch.
        begin(self, OptionalClass::WaitStacks)?;
        // A recording goes on without this class, and its list of features says why.
        if begin(self, OptionalClass::Disk).is_err() {
            self.set(OptionalClass::Disk, false);
        }
        self.programs.load_iterator("scan_tasks")?;
        self.attach_events();
        self.attach_kernel_probes(&request.kernel_probes)?;
        let any_cpu = *online.first().context("no CPU is online")?;
        let allowed = tried(&perf::probes());
        if let Some(probes) = &request.probes {
            let allowed =
                allowed.clone().map_err(|cause| Refusal::missing(OptionalFeature::Probes, &cause));
            match allowed.and_then(|()| self.prepare_uprobes(probes, request.scope.all, any_cpu)) {
                Err(error) if !request.probes_calls() && !request.probes_runtimes() => {
                    log::debug!("no probes: {error:#}")
                }
                prepared => prepared?,
            }
        }
        if request.probes_calls() {
            let scan = self.programs.load_iterator(call_scan::PROGRAM);
            if scan.is_err() {
                self.features.insert(OptionalFeature::LastWaitStacks, tried(&scan));
            }
            self.call_scan = scan.is_ok().then(call_scan::CallScan::new);
        }
        if request.probes_calls() || self.kernel_links.is_wanted {
            begin(self, OptionalClass::Calls)?;
        }
        if request.probes_runtimes() {
            begin(self, OptionalClass::Async)?;
        }
        self.features.insert(OptionalFeature::Probes, allowed);
        let requests = begin(self, OptionalClass::Requests);
        if !request.is_trial {
            requests?;
        }
        self.programs.done_attaching();

        let mappings = tried(&CpuEvents::mappings(any_cpu, self.plan.mappings_ring));
        self.plan.mappings = mappings.is_ok();
        self.features.insert(OptionalFeature::Mappings, mappings);
        for &cpu in online {
            self.add_events(cpu, CpuEvents::open(&self.plan, cpu)?)?;
        }
        let sampled = begin(self, OptionalClass::Samples);
        if request.sampling.as_ref().is_some_and(|sampling| sampling.required) {
            sampled?;
        }

        Ok(())
    }
}

fn ring_size(asked: Option<u64>, cpus: usize) -> Result<u32> {
    let share = RINGS_BUDGET / cpus.next_power_of_two() as u64;
    let size = asked.unwrap_or(share.clamp(*DEFAULT_RING.start(), *DEFAULT_RING.end()));
    if size > MAX_RING {
        bail!("a ring can hold at most 1 GiB; lower --buffer-size");
    }
    Ok(size.max(rustix::param::page_size() as u64).next_power_of_two() as u32)
}

fn descriptors_needed(request: &Request, cpus: usize) -> u64 {
    // This covers the eBPF programs with their links and maps, the trace's files, and a few
    // binaries.
    const FIXED: usize = 224;
    let events = request.sampling.as_ref().map_or(0, |sampling| sampling.events.len());
    let probes = &request.kernel_probes;
    let in_kernel = probes.tracepoints.len() + 4 * probes.functions.len();
    (FIXED + in_kernel + cpus * (2 + 2 * events)) as u64
}
