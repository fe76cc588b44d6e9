//! Finds the settings of the eBPF programs for events and for calls in the kernel, and reads their
//! counts.

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use tracer_common::events::{EventCounts, EventLayout, EventSettings};
use tracer_common::settings::ABSENT;

use super::Programs;
use super::btf::Types;
use super::layout::controller_offset;
use crate::kernel::features::{Feature, tried};
use crate::kernel::mapping::Mapping;
use crate::kernel::{Request, clock};

/// The kernel's `PROC_PID_INIT_INO`: the inode of the PID namespace that has every task.
const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;

/// Also returns whether the kernel has the fields that retransmits need.
pub fn settings(request: &Request, types: &Types, pid_namespace: u32) -> (EventSettings, Feature) {
    let probes = &request.kernel_probes;
    let arguments = |tracepoint| types.tracepoint_arguments(tracepoint).unwrap_or(0);
    let mut layout = EventLayout {
        victim_is_task: (arguments("mark_victim") > 1).into(),
        retransmit_has_error: (arguments("tcp_retransmit_skb") > 2).into(),
        ..Zeroable::zeroed()
    };
    layout.css_set_memcg = add_memory_cgroups(types, &mut layout).unwrap_or(ABSENT);
    let sockets = tried(&add_sockets(types, &mut layout));
    let mut settings = EventSettings {
        min_duration: probes.min_duration.map_or(0, clock::nanos),
        whole_machine: (request.scope.all && pid_namespace == FIRST_PID_NAMESPACE).into(),
        has_calls: probes.has_calls().into(),
        arguments: probes.arguments(),
        syscalls: probes.syscall_table(),
        layout,
        ..Zeroable::zeroed()
    };
    settings.texts.iter_mut().zip(probes.args.texts(false)).for_each(|(to, text)| *to = text);
    (settings, sockets)
}

/// Returns the offset of the memory cgroup in `css_set`.
fn add_memory_cgroups(types: &Types, layout: &mut EventLayout) -> Option<u32> {
    let oom = types.enum_value("memcg_memory_event", "MEMCG_OOM")?;
    // The program takes a `cgroup_subsys_state` for the structure that begins with it.
    types.offset("mem_cgroup.css").filter(|&offset| offset == 0)?;
    layout.css_parent = types.offset("cgroup_subsys_state.parent")?;
    layout.memcg_memory = types.offset("mem_cgroup.memory")?;
    layout.memcg_with_swap = types.offset("mem_cgroup.memsw").unwrap_or(layout.memcg_memory);
    layout.memcg_ooms = types.offset("mem_cgroup.memory_events_local")? + 8 * oom;
    layout.counter_usage = types.offset("page_counter.usage")?;
    layout.counter_max = types.offset("page_counter.max")?;
    controller_offset(types, "memory")
}

fn add_sockets(types: &Types, layout: &mut EventLayout) -> Result<()> {
    let at = |path: &str| types.offset(path).with_context(|| format!("this kernel has no {path}"));
    layout.socket_net = at("sock.__sk_common.skc_net.net")?;
    layout.net_inum = at("net.ns.inum")?;
    layout.socket_congestion = at("inet_connection_sock.icsk_ca_state")?;
    layout.socket_in_flight = at("tcp_sock.packets_out")?;
    layout.socket_queue = at("sock.sk_wq")?;
    layout.queue_head = at("socket_wq.wait.head")?;
    layout.entry_link = at("wait_queue_entry.entry")?;
    layout.entry_private = at("wait_queue_entry.private")?;
    layout.poll_task = at("poll_wqueues.polling_task")?;
    layout.task_stack = at("task_struct.stack")?;
    Ok(())
}

/// Returns the names of the kernel's own functions. Those of modules are not among them.
pub fn kernel_functions() -> Result<Vec<String>> {
    Ok(Types::read()?.functions().collect())
}

pub struct EventCounters(Mapping);

impl EventCounters {
    pub fn of(programs: &Programs) -> Result<Self> {
        let len = programs.shared.cpus().len() * size_of::<EventCounts>();
        Ok(Self(Mapping::new(programs.map_fd("EVENT_COUNTS")?, 0, len, true)?))
    }

    pub fn cpus(&self) -> &[EventCounts] {
        // SAFETY: `EventCounts` is made of atomic words.
        unsafe { self.0.as_atomics() }
    }
}
