//! Finds the offsets of the kernel's fields that the eBPF programs read. Rust has no CO-RE, so the
//! programs get them as settings.

use anyhow::{Result, anyhow};
use tracer_common::alerts;
use tracer_common::settings::{ABSENT, Layout};

use super::btf::Types;

const X86: bool = cfg!(target_arch = "x86_64");

/// `paths` gives all the names of a field that differs between kernels or architectures, separated
/// by `|`.
fn bit_offset(types: &Types, paths: &str) -> Result<u32> {
    let found = paths.split('|').find_map(|path| types.bit_offset(path));
    found.ok_or_else(|| anyhow!("this kernel has no field {paths}"))
}

pub fn layout(types: &Types) -> Result<Layout> {
    let bits = |paths: &str| bit_offset(types, paths);
    let at = |paths: &str| bits(paths).map(|bits| bits / 8);
    let maybe = |paths: &str| at(paths).unwrap_or(ABSENT);
    // The eBPF programs distinguish the kinds of restarted call by fields that must have the same
    // offset.
    let restart = |fields: [&str; 3]| {
        let [first, rest @ ..] = fields.map(|it| maybe(&format!("task_struct.restart_block.{it}")));
        if rest == [first; 2] { first } else { ABSENT }
    };
    Ok(Layout {
        task_state: at("task_struct.__state")?,
        task_flags: at("task_struct.flags")?,
        task_on_cpu: at("task_struct.on_cpu")?,
        task_cpu: at("task_struct.thread_info.cpu")?,
        task_pid: at("task_struct.pid")?,
        task_tgid: at("task_struct.tgid")?,
        task_comm: at("task_struct.comm")?,
        task_start_time: at("task_struct.start_time")?,
        task_thread_pid: at("task_struct.thread_pid")?,
        task_group_leader: at("task_struct.group_leader")?,
        task_real_parent: at("task_struct.real_parent")?,
        task_real_cred: at("task_struct.real_cred")?,
        task_signal: at("task_struct.signal")?,
        task_pending_signals: at("task_struct.pending.signal")?,
        task_blocked_signals: at("task_struct.blocked")?,
        task_mm: at("task_struct.mm")?,
        task_cgroups: at("task_struct.cgroups")?,
        task_nvcsw: at("task_struct.nvcsw")?,
        task_nivcsw: at("task_struct.nivcsw")?,
        task_runtime: at("task_struct.se.sum_exec_runtime")?,
        task_runtime_at_pick: at("task_struct.se.prev_sum_exec_runtime")?,
        task_migrations: at("task_struct.se.nr_migrations")?,
        task_priority: at("task_struct.prio")?,
        task_ext_flags: maybe("task_struct.scx.flags"),
        task_group: maybe("task_struct.sched_task_group"),
        group_parent: maybe("task_group.parent"),
        group_quota: maybe("task_group.cfs_bandwidth.quota|task_group.scx.bw_quota_us"),
        restart_address: restart(["futex.uaddr", "poll.ufds", "nanosleep.clockid"]),
        restart_flags: restart(["futex.flags", "poll.has_timeout", "futex.flags"]),
        task_exit_state: at("task_struct.exit_state")?,
        task_exit_code: at("task_struct.exit_code")?,
        task_in_iowait_bit: bits("task_struct.in_iowait")?,
        task_in_execve_bit: bits("task_struct.in_execve")?,
        task_frozen_bit: bits("task_struct.frozen").unwrap_or(ABSENT),
        task_compat: at("task_struct.thread_info.status|task_struct.thread_info.flags")?,
        task_softirq_count: maybe("task_struct.softirq_disable_cnt"),
        task_preempt_count: if X86 { ABSENT } else { at("task_struct.thread_info.preempt.count")? },
        task_tls: maybe("task_struct.thread.fsbase|task_struct.thread.uw.tp_value"),
        task_signal_stack: at("task_struct.sas_ss_sp")?,
        task_signal_stack_size: at("task_struct.sas_ss_size")?,
        task_uprobes: maybe("task_struct.utask"),
        uprobes_active: maybe("uprobe_task.active_uprobe"),
        uprobes_address: maybe("uprobe_task.vaddr"),
        uprobes_copy: maybe("uprobe_task.xol_vaddr"),
        task_cfs_rq: maybe("task_struct.se.cfs_rq"),
        cfs_rq_rq: maybe("cfs_rq.rq"),
        rq_clock: at("rq.clock")?,
        task_last_arrival: maybe("task_struct.sched_info.last_arrival"),
        rq_to_preempt_count: rq_to_preempt_count(types).unwrap_or(ABSENT),
        regs_syscall: at("pt_regs.orig_ax|pt_regs.syscallno")?,
        cred_uid: at("cred.uid")?,
        pid_level: at("pid.level")?,
        pid_numbers: at("pid.numbers")?,
        pid_numbers_flexible: (types.array_len("pid.numbers") == Some(0)).into(),
        upid_size: types.size("upid").ok_or_else(|| anyhow!("this kernel has no struct upid"))?,
        upid_nr: at("upid.nr")?,
        upid_ns: at("upid.ns")?,
        pid_namespace_inum: at("pid_namespace.ns.inum")?,
        signal_pending: at("signal_struct.shared_pending.signal")?,
        signal_live: at("signal_struct.live")?,
        signal_threads: at("signal_struct.nr_threads")?,
        signal_flags: at("signal_struct.flags")?,
        signal_exit_code: at("signal_struct.group_exit_code")?,
        signal_runtime: at("signal_struct.sum_sched_runtime")?,
        signal_maxrss: at("signal_struct.maxrss")?,
        mm_arg_start: at("mm_struct.arg_start")?,
        mm_arg_end: at("mm_struct.arg_end")?,
        mm_start_stack: at("mm_struct.start_stack")?,
        binprm_exec: at("linux_binprm.exec")?,
        binprm_file: at("linux_binprm.file")?,
        file_inode: at("file.f_inode")?,
        inode_number: at("inode.i_ino")?,
        inode_generation: at("inode.i_generation")?,
        inode_size: at("inode.i_size")?,
        inode_changed: maybe("inode.i_ctime_nsec|inode.__i_ctime.tv_nsec|inode.i_ctime.tv_nsec"),
        css_set_default: at("css_set.dfl_cgrp")?,
        css_cgroup: at("cgroup_subsys_state.cgroup")?,
        cgroup_kn: at("cgroup.kn")?,
        cgroup_root: at("cgroup.root")?,
        cgroup_root_id: at("cgroup_root.hierarchy_id")?,
        kernfs_parent: at("kernfs_node.__parent|kernfs_node.parent")?,
        kernfs_name: at("kernfs_node.name")?,
        kernfs_id: at("kernfs_node.id")?,
        skb_dev: maybe("sk_buff.dev"),
        skb_iif: maybe("sk_buff.skb_iif"),
    })
}

pub fn alerts_layout(types: &Types) -> Result<alerts::Layout> {
    let at = |paths: &str| bit_offset(types, paths).map(|bits| bits / 8);
    let context = "task_struct.perf_event_ctxp";
    Ok(alerts::Layout {
        task_ptrace: at("task_struct.ptrace")?,
        task_perf_context: if types.array_len(context).is_some() { ABSENT } else { at(context)? },
        task_nsproxy: at("task_struct.nsproxy")?,
        task_fs: at("task_struct.fs")?,
        nsproxy_mounts: at("nsproxy.mnt_ns")?,
        mounts_inum: at("mnt_namespace.ns.inum")?,
        fs_root: at("fs_struct.root.dentry")?,
        dentry_inode: at("dentry.d_inode")?,
        inode_number: at("inode.i_ino")?,
        mm_flags: at("mm_struct.flags")?,
        mm_start_code: at("mm_struct.start_code")?,
        mm_end_code: at("mm_struct.end_code")?,
        vma_start: at("vm_area_struct.vm_start")?,
        vma_flags: at("vm_area_struct.vm_flags|vm_area_struct.flags")?,
        vma_page_offset: at("vm_area_struct.vm_pgoff")?,
        vma_file: at("vm_area_struct.vm_file")?,
        vma_private_pages: at("vm_area_struct.anon_vma")?,
    })
}

/// Returns the distance from a CPU's run queue to its preempt count, on x86-64. Both are per-CPU
/// variables.
fn rq_to_preempt_count(types: &Types) -> Option<u32> {
    // The run queue is reached through these fields, which only exist with group scheduling.
    types.offset("task_struct.se.cfs_rq").and(types.offset("cfs_rq.rq"))?;
    let count = types.per_cpu_offset("__preempt_count").or_else(|| {
        Some(types.per_cpu_offset("pcpu_hot")? + types.offset("pcpu_hot.preempt_count")?)
    })?;
    Some(count.wrapping_sub(types.per_cpu_offset("runqueues")?))
}

/// Returns the offset in `css_set` of the pointer that leads to a task's cgroup under a v1
/// controller.
pub fn controller_offset(types: &Types, controller: &str) -> Option<u32> {
    let name = if controller == "blkio" { "io" } else { controller };
    let index = types.enum_value("cgroup_subsys_id", &format!("{name}_cgrp_id"))?;
    Some(types.offset("css_set.subsys")? + index * 8)
}
