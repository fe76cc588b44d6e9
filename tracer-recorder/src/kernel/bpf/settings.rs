//! Turns a request into the settings that the eBPF programs are loaded with.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use tracer_common::probes::ProbeSettings;
use tracer_common::settings::{ABSENT, MAX_HIERARCHIES, Settings, wait_stacks};

use super::btf::{self, Types};
use super::layout::{alerts_layout, controller_offset, layout};
use super::scope::InitialRoots;
use super::{SocketHooks, SwitchRing, events, memory, sockets, throttling, wait_objects};
use crate::kernel::cgroups::{self, Hierarchy};
use crate::kernel::features::Feature;
use crate::kernel::{Probes, Refusal, Request, clock, confining_uid};

pub struct Configuration {
    pub settings: Settings,
    pub roots: InitialRoots,
    pub argument_rows: u32,
    pub sites: u32,
    pub socket_hooks: SocketHooks,
    /// Whether the kernel has the fields that retransmits need.
    pub socket_fields: Feature,
    pub has_tracepoints: bool,
}

impl Configuration {
    /// Refuses a kernel that lacks one of the `needed` tracepoints, or a field or helper that the
    /// programs rely on.
    pub fn new(request: &Request, ring_size: u32, needed: &[&str]) -> Result<Self> {
        let types = Types::read().map_err(|error| Refusal::no_btf(btf::PATH, &error))?;
        let layout = layout(&types).map_err(|error| Refusal::old_kernel(&error))?;
        if let Some(name) = needed.iter().find(|name| types.tracepoint_arguments(name).is_none()) {
            return Err(Refusal::old_kernel(&format_args!("it lacks the tracepoint {name}")).into());
        }
        if types.tracepoint_arguments("sched_switch").is_none_or(|count| count < 4) {
            return Err(Refusal::old_kernel(&"its tracepoint sched_switch lacks prev_state").into());
        }
        // This is the newest helper that every recording needs.
        if !supported(BpfHelper::BPF_FUNC_loop)? {
            return Err(Refusal::old_kernel(&"it lacks the BPF helper bpf_loop").into());
        }

        let mut hierarchies = Vec::new();
        let mut index_of = |hierarchy: &Hierarchy| {
            let offset = match hierarchy {
                Hierarchy::Unified => layout.css_set_default,
                Hierarchy::Controller(name) => controller_offset(&types, name)
                    .with_context(|| format!("this kernel has no cgroup controller {name}"))?,
            };
            if !hierarchies.contains(&offset) {
                hierarchies.push(offset);
            }
            anyhow::Ok(hierarchies.iter().take_while(|known| **known != offset).count())
        };
        let scope = &request.scope;
        let pids = scope.pids.clone();
        let cgroups = scope.cgroups.clone();
        let mut roots = InitialRoots { pids, cgroups, hierarchies: Vec::new() };
        for hierarchy in scope.grows_in.iter().chain(scope.cgroups.iter().map(|it| &it.hierarchy)) {
            if index_of(hierarchy)? == roots.hierarchies.len() {
                roots.hierarchies.push(hierarchy.clone());
            }
        }
        let scope_hierarchies = roots.hierarchies.len();
        if scope_hierarchies > MAX_HIERARCHIES {
            bail!("the groups are in more than {MAX_HIERARCHIES} cgroup hierarchies; name fewer");
        }
        for hierarchy in cgroups::describing_hierarchies() {
            index_of(&hierarchy)?;
        }

        let namespace = std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self")?;
        let read_kernel = supported(BpfHelper::BPF_FUNC_probe_read_kernel)?;
        let wait = request.wait_stacks;
        let (sockets, socket_hooks) = sockets::find(&types);
        let (events, socket_fields) = events::settings(request, &types, namespace.ino() as u32);
        let mut probes = probe_settings(request.probes.as_ref(), &types)?;
        probes.texts = probes.texts.max(request.kernel_probes.args.texts(false).count() as u32);
        let settings = Settings {
            probes,
            events,
            wait_threshold: wait.map_or(0, |wait| clock::nanos(wait.threshold)),
            wait_stack_interval: wait.map_or(0, |wait| 1_000_000_000 / wait.per_second.max(1)),
            wait_stacks: match (wait, types.tracepoint_arguments("sched_exit_tp")) {
                (None, _) => wait_stacks::NEVER,
                (_, Some(_)) => wait_stacks::ON_RESUME,
                (_, None) => wait_stacks::ON_RESUME_IF_ALLOWED,
            },
            pid_namespace: namespace.ino() as u32,
            recorder_pid: std::process::id(),
            command_pid: request.command_pid.unwrap_or(0),
            all: scope.all.into(),
            follow_command: scope.command.into(),
            metered: request.metered.into(),
            argv: request.argv.into(),
            counters: request.counters.len() as u32,
            counter_times: (request.counters.is_empty()
                || supported(BpfHelper::BPF_FUNC_perf_event_read_value)?)
            .into(),
            ring_size,
            switch_slots: SwitchRing::slots(ring_size),
            cpu_online: types.enum_value("cpuhp_state", "CPUHP_ONLINE").unwrap_or(ABSENT),
            read_kernel: read_kernel.into(),
            hierarchies: std::array::from_fn(|i| hierarchies.get(i).copied().unwrap_or(ABSENT)),
            scope_hierarchies: scope_hierarchies as u32,
            disks: super::disks::layout(&types, read_kernel),
            throttling: throttling::settings(&types, read_kernel),
            memory: memory::layout(&types),
            sockets,
            objects: wait_objects::layout(&types, read_kernel),
            layout,
        };
        let Probes { argument_rows, sites, .. } = request.probes.unwrap_or_default();
        let has_tracepoints = !request.kernel_probes.tracepoints.is_empty();
        Ok(Self {
            settings,
            roots,
            argument_rows,
            sites,
            socket_fields,
            has_tracepoints,
            socket_hooks,
        })
    }
}

fn probe_settings(probes: Option<&Probes>, types: &Types) -> Result<ProbeSettings> {
    /// The maximum number of `Hits` counters, of 40 bytes each.
    const MAX_HIT_COUNTERS: u32 = 1 << 14;
    let Some(probes) = probes else { return Ok(ProbeSettings::default()) };
    // One extra function id is used for measuring what a hit costs.
    let functions = probes.functions + probes.openssl_files + probes.async_files + 1;
    Ok(ProbeSettings {
        min_duration: probes.min_duration.map_or(0, clock::nanos),
        functions,
        call_functions: probes.functions,
        shards: 1 << (MAX_HIT_COUNTERS / functions).clamp(1, 256).ilog2(),
        max_arguments: probes.arguments,
        texts: probes.texts,
        async_files: probes.async_files,
        automatic: probes.has_automatic().into(),
        page_shift: rustix::param::page_size().ilog2(),
        repairs_uid: confining_uid().unwrap_or(ABSENT),
        layout: alerts_layout(types).map_err(|error| Refusal::old_kernel(&error))?,
    })
}

fn supported(helper: BpfHelper) -> Result<bool> {
    is_helper_supported(ProgramType::RawTracePoint, helper)
        .map_err(|error| Refusal::of_bpf(error.into()))
}
