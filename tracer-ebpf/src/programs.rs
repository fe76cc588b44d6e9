//! The entry points of the eBPF programs. Each unpacks its arguments and passes them on. A program
//! is named after its tracepoint unless its comment says otherwise, and the recorder refers to it
//! by that name.

use core::ffi::c_void;

use aya_ebpf::macros::{btf_tracepoint, fentry, fexit, kprobe, uprobe};
use aya_ebpf::programs::{
    BtfTracePointContext as Context, FEntryContext, FExitContext, ProbeContext, TracePointContext,
};
use tracer_common::probes::pairing;
use tracer_common::records;
use tracer_common::records::class::{ASYNC, CALLS, DISK, LIFECYCLE, REQUESTS, SCHED};

use crate::async_tasks::network;
use crate::calls::{alerts, in_kernel, remapping};
use crate::disks;
use crate::events::{oom, owners, retransmits, tracepoints};
use crate::kernel::{self, Arguments, Iteration, Overflow, Registers, SharedWord, Socket, setting};
use crate::self_timing::timed;
use crate::sockets::{self, Call, arrival, shutdown};
use crate::storage::Thread;
use crate::throttling::{quota_waits, timers};
use crate::{
    calls, cgroups, counters, lifecycle, queueing, ring, samples, switch, taken, task_scan,
    wait_stacks, wake, waker_stacks,
};

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[btf_tracepoint]
fn sched_switch(ctx: Context) -> i32 {
    let state = ctx.scalar(3) as u32;
    timed!(SCHED, {
        let preempted = ctx.scalar(0) as u8 != 0;
        switch::switched(preempted, ctx.task(1), ctx.task(2), state);
    });
    0
}

#[btf_tracepoint]
fn sched_exit_tp(ctx: Context) -> i32 {
    wait_stacks::resumed(kernel::context(&ctx));
    0
}

/// This kprobe replaces `sched_exit_tp` on kernels that lack that tracepoint.
#[kprobe]
fn finish_task_switch(ctx: ProbeContext) -> u32 {
    wait_stacks::resumed(kernel::context(&ctx));
    0
}

/// This program is attached to `sched_switch`, on kernels that refuse that kprobe too.
#[btf_tracepoint]
fn leaving_stacks(ctx: Context) -> i32 {
    wait_stacks::leaving(kernel::context(&ctx), ctx.task(1));
    0
}

#[btf_tracepoint]
fn sched_waking(ctx: Context) -> i32 {
    timed!(SCHED, wake::waking(ctx.task(0)));
    0
}

/// This program is attached to `sched_waking`, and runs after the one above.
#[btf_tracepoint]
fn waker_stacks(ctx: Context) -> i32 {
    waker_stacks::woke(kernel::context(&ctx), ctx.task(0));
    0
}

/// Forks are recorded here. Unlike `sched_process_fork`, this tracepoint also fires for `io_uring`
/// workers. Unlike `sched_wakeup_new`, it holds no run-queue lock, under which allocating task
/// storage can deadlock.
#[btf_tracepoint]
fn task_newtask(ctx: Context) -> i32 {
    timed!(LIFECYCLE, lifecycle::forked(ctx.task(0)));
    0
}

#[btf_tracepoint]
fn sched_process_exec(ctx: Context) -> i32 {
    timed!(LIFECYCLE, lifecycle::execed(ctx.task(0), ctx.object(2)));
    0
}

#[btf_tracepoint]
fn sched_process_exit(ctx: Context) -> i32 {
    timed!(LIFECYCLE, lifecycle::exiting(ctx.task(0)));
    0
}

#[btf_tracepoint]
fn task_rename(ctx: Context) -> i32 {
    lifecycle::renaming(ctx.task(0), ctx.scalar(1));
    0
}

#[btf_tracepoint]
fn cgroup_attach_task(ctx: Context) -> i32 {
    lifecycle::moved(ctx.object(0), ctx.task(2), ctx.scalar(3) as u8 != 0);
    0
}

#[btf_tracepoint]
fn cgroup_mkdir(ctx: Context) -> i32 {
    cgroups::created(ctx.object(0), ctx.scalar(1));
    0
}

#[btf_tracepoint]
fn block_bio_queue(ctx: Context) -> i32 {
    timed!(DISK, disks::submitted(kernel::Bio(ctx.object(0))));
    0
}

#[btf_tracepoint]
fn block_split(ctx: Context) -> i32 {
    disks::split(kernel::Bio(ctx.object(0)));
    0
}

#[btf_tracepoint]
fn block_rq_issue(ctx: Context) -> i32 {
    timed!(DISK, disks::issued(kernel::Request(ctx.object(0))));
    0
}

#[btf_tracepoint]
fn block_rq_complete(ctx: Context) -> i32 {
    timed!(DISK, disks::completed(kernel::Request(ctx.object(0)), ctx.scalar(2) as u32));
    0
}

#[btf_tracepoint]
fn writeback_dirty_folio(ctx: Context) -> i32 {
    timed!(DISK, disks::dirtied(ctx.object(1).address()));
    0
}

#[btf_tracepoint]
fn softirq_entry(ctx: Context) -> i32 {
    wake::softirq_begins(ctx.scalar(0) as u32);
    taken::softirq_begins(ctx.scalar(0) as u32);
    0
}

#[btf_tracepoint]
fn softirq_exit(_: Context) -> i32 {
    taken::softirq_ends();
    0
}

#[btf_tracepoint]
fn irq_handler_entry(_: Context) -> i32 {
    taken::handler_begins();
    0
}

#[btf_tracepoint]
fn irq_handler_exit(_: Context) -> i32 {
    taken::handler_ends();
    0
}

/// This program and the next three are attached to the tracepoints of their names, after `mm_vmscan_`.
#[btf_tracepoint]
fn direct_reclaim_begin(_: Context) -> i32 {
    crate::memory::reclaim_begins(kernel::LimitUse::HostReclaim);
    0
}

#[btf_tracepoint]
fn direct_reclaim_end(_: Context) -> i32 {
    crate::memory::reclaim_ends();
    0
}

#[btf_tracepoint]
fn memcg_reclaim_begin(_: Context) -> i32 {
    crate::memory::reclaim_begins(kernel::LimitUse::CgroupReclaim);
    0
}

#[btf_tracepoint]
fn memcg_reclaim_end(_: Context) -> i32 {
    crate::memory::reclaim_ends();
    0
}

#[btf_tracepoint]
fn balance_dirty_pages(ctx: Context) -> i32 {
    crate::memory::dirty_pages_balanced(kernel::context(&ctx));
    0
}

/// This program is attached to `block_bio_queue`.
#[btf_tracepoint]
fn page_reads(ctx: Context) -> i32 {
    crate::memory::reads::submitted(ctx.object(0));
    0
}

#[btf_tracepoint]
fn hrtimer_expire_entry(_: Context) -> i32 {
    wake::timer_begins();
    0
}

#[btf_tracepoint]
fn hrtimer_expire_exit(_: Context) -> i32 {
    wake::timer_ends();
    0
}

/// This program is attached to `hrtimer_expire_entry`.
#[btf_tracepoint]
fn quota_timer_begins(ctx: Context) -> i32 {
    timers::begins(ctx.object(0));
    0
}

/// This program is attached to `hrtimer_expire_exit`.
#[btf_tracepoint]
fn quota_timer_ends(_: Context) -> i32 {
    timers::ends();
    0
}

#[btf_tracepoint]
fn sched_migrate_task(ctx: Context) -> i32 {
    timed!(SCHED, queueing::migrating(ctx.task(0), ctx.scalar(1) as u32));
    0
}

/// No other tracepoint shows which CPU a new thread was given.
#[btf_tracepoint]
fn sched_wakeup_new(ctx: Context) -> i32 {
    let task = ctx.task(0);
    if let Some(thread) = Thread::of(task).filter(|thread| thread.in_scope.get()) {
        quota_waits::woken(task, thread, kernel::now());
    }
    0
}

#[btf_tracepoint]
fn netif_rx(ctx: Context) -> i32 {
    timed!(SCHED, wake::packet_queued(ctx.object(0)));
    0
}

#[btf_tracepoint]
fn netif_receive_skb(ctx: Context) -> i32 {
    timed!(SCHED, wake::packet_received(ctx.object(0)));
    0
}

/// A CPU that goes offline loses its perf events permanently, so the recorder must be notified.
#[btf_tracepoint]
fn cpuhp_exit(ctx: Context) -> i32 {
    // `cpuhp_invoke_callback` also runs on CPUs that stay online, when a driver adds a state.
    let stays = ctx.scalar(1) as u32 == setting!(cpu_online);
    if let (false, Some(cpu)) = (stays, kernel::cpu_state(ctx.scalar(0) as u32)) {
        cpu.hotplug_at.write(kernel::now());
        ring::wake_if_slow_polling(kernel::now());
    }
    0
}

#[btf_tracepoint]
fn sock_send_length(ctx: Context) -> i32 {
    let call = Call::<true> { result: ctx.scalar(1) as i32, flags: 0 };
    timed!(REQUESTS, sockets::moved(Socket(ctx.object(0)), call));
    0
}

#[btf_tracepoint]
fn sock_recv_length(ctx: Context) -> i32 {
    let call = Call::<false> { result: ctx.scalar(1) as i32, flags: ctx.scalar(2) as u32 };
    timed!(REQUESTS, sockets::moved(Socket(ctx.object(0)), call));
    0
}

#[btf_tracepoint]
fn sk_data_ready(ctx: Context) -> i32 {
    arrival::arrived(Socket(ctx.object(0)));
    0
}

#[btf_tracepoint]
fn inet_sock_set_state(ctx: Context) -> i32 {
    shutdown::state_changed(Socket(ctx.object(0)), ctx.scalar(1) as u32, ctx.scalar(2) as u32);
    0
}

#[btf_tracepoint]
fn tcp_destroy_sock(ctx: Context) -> i32 {
    shutdown::tcp_destroyed(Socket(ctx.object(0)));
    0
}

/// This program and those below are named after their kernel functions. No tracepoint shows the end
/// of a Unix socket.
#[fentry]
fn unix_release(ctx: FEntryContext) -> i32 {
    if let Some(socket) = Socket::of(kernel::context(&ctx).follow(0)) {
        shutdown::unix_released(socket);
    }
    0
}

/// This program replaces `sk_data_ready` on kernels that lack that tracepoint.
#[fentry]
fn sock_def_readable(ctx: FEntryContext) -> i32 {
    arrival::arrived(Socket(kernel::context(&ctx).follow(0)));
    0
}

/// Defines the programs that replace `sock_send_length` and `sock_recv_length` on those kernels, for
/// the classes `requests` and `async`. Each function takes a `struct socket` first, and a read takes
/// its flags last.
macro_rules! on_socket_call {
    ($($name:ident, $for_async:ident: $arguments:literal, $sent:literal;)*) => {$(
        on_socket_call!($name, REQUESTS, sockets::moved, $arguments, $sent);
        on_socket_call!($for_async, ASYNC, network::moved, $arguments, $sent);
    )*};
    ($name:ident, $class:ident, $moved:path, $arguments:literal, $sent:literal) => {
        #[fexit]
        fn $name(ctx: FExitContext) -> i32 {
            let ctx = kernel::context(&ctx);
            let flags = if $sent { 0 } else { ctx.get::<u64>(8 * ($arguments - 1)) as u32 };
            let call = Call::<$sent> { result: ctx.get::<u64>(8 * $arguments) as i32, flags };
            if let Some(socket) = Socket::of(ctx.follow(0)) {
                timed!($class, $moved(socket, call));
            }
            0
        }
    };
}
on_socket_call! {
    inet_sendmsg, async_inet_sendmsg: 3, true;
    inet6_sendmsg, async_inet6_sendmsg: 3, true;
    unix_stream_sendmsg, async_unix_stream_sendmsg: 3, true;
    inet_sendpage, async_inet_sendpage: 5, true;
    unix_stream_sendpage, async_unix_stream_sendpage: 5, true;
    inet_recvmsg, async_inet_recvmsg: 4, false;
    inet6_recvmsg, async_inet6_recvmsg: 4, false;
    unix_stream_recvmsg, async_unix_stream_recvmsg: 4, false;
}

/// This program and the next three serve the class `async`, at the places that follow `async_` in
/// their names.
#[btf_tracepoint]
fn async_sock_send_length(ctx: Context) -> i32 {
    let call = Call::<true> { result: ctx.scalar(1) as i32, flags: 0 };
    network::moved(Socket(ctx.object(0)), call);
    0
}

#[btf_tracepoint]
fn async_sock_recv_length(ctx: Context) -> i32 {
    let call = Call::<false> { result: ctx.scalar(1) as i32, flags: ctx.scalar(2) as u32 };
    timed!(ASYNC, network::moved(Socket(ctx.object(0)), call));
    0
}

#[btf_tracepoint]
fn async_sk_data_ready(ctx: Context) -> i32 {
    network::arrived(Socket(ctx.object(0)));
    0
}

#[fentry]
fn async_sock_def_readable(ctx: FEntryContext) -> i32 {
    network::arrived(Socket(kernel::context(&ctx).follow(0)));
    0
}

#[uprobe]
fn probe(ctx: ProbeContext) -> u32 {
    let registers = Registers::of(&ctx);
    let Some(cookie) = registers.cookie() else { return 0 };
    if cookie.pairing == pairing::OPENSSL {
        timed!(REQUESTS, crate::openssl::hit(registers, &{ cookie }));
    } else if cookie.pairing == pairing::ASYNC {
        if setting!(probes.async_files) != 0 {
            timed!(ASYNC, crate::async_tasks::hit(registers, &{ cookie }));
        }
    } else if setting!(probes.call_functions) != 0 {
        timed!(CALLS, calls::hit(registers, cookie));
    }
    0
}

/// This program and the next two are attached to the same tracepoints as the lifecycle programs,
/// and run after them.
#[btf_tracepoint]
fn alert_fork(ctx: Context) -> i32 {
    alerts::forked(ctx.task(0));
    0
}

#[btf_tracepoint]
fn alert_exec(ctx: Context) -> i32 {
    remapping::forget(ctx.task(0));
    alerts::execed(ctx.task(0));
    0
}

#[btf_tracepoint]
fn alert_move(ctx: Context) -> i32 {
    alerts::moved(ctx.task(2));
    0
}

#[btf_tracepoint]
fn signal_generate(ctx: Context) -> i32 {
    alerts::signalled(ctx.scalar(0) as u32);
    0
}

/// Defines an fentry program on the kernel function of each system call. That function's only
/// argument is the saved registers.
macro_rules! on_system_call {
    ($($name:ident: $number:ident),*) => {$(
        #[fentry]
        fn $name(ctx: FEntryContext) -> i32 {
            remapping::system_call(remapping::$number, kernel::context(&ctx).follow(0));
            0
        }
    )*};
}
on_system_call!(
    sys_mmap: MMAP,
    sys_mprotect: MPROTECT,
    sys_munmap: MUNMAP,
    sys_mremap: MREMAP,
    sys_pkey_mprotect: PKEY_MPROTECT
);

/// This program replaces the fentry programs on kernels that refuse them.
#[btf_tracepoint]
fn sys_enter(ctx: Context) -> i32 {
    remapping::system_call(ctx.scalar(1), ctx.object(0));
    0
}

/// This program is attached to `signal_generate`.
#[btf_tracepoint]
fn oom_signal(ctx: Context) -> i32 {
    oom::signalled(ctx.scalar(0) as u32, ctx.scalar(1), ctx.task(2));
    0
}

#[btf_tracepoint]
fn mark_victim(ctx: Context) -> i32 {
    let is_task = setting!(events.layout.victim_is_task) != 0;
    oom::marked(if is_task { ctx.task(0).global_tid() } else { ctx.scalar(0) as u32 });
    0
}

/// This program is attached to `inet_sock_set_state`.
#[btf_tracepoint]
fn claim_socket(ctx: Context) -> i32 {
    owners::state_changed(Socket(ctx.object(0)), ctx.scalar(1) as u32, ctx.scalar(2) as u32);
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
fn scan_sockets(ctx: *mut c_void) -> u32 {
    // SAFETY: the kernel calls such an iterator with a `bpf_iter__task_file`.
    if let Some((task, socket)) = unsafe { kernel::open_socket(ctx) } {
        owners::found(task, socket);
    }
    0
}

#[btf_tracepoint]
fn tcp_retransmit_skb(ctx: Context) -> i32 {
    if setting!(events.layout.retransmit_has_error) == 0 || ctx.scalar(2) as u32 == 0 {
        retransmits::retransmitted(Socket(ctx.object(0)));
    }
    0
}

/// This program is attached to each tracepoint that the user names. If it returned 0, the kernel
/// would withhold the event from every other user of perf. aya's macro always returns 0.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
fn any_tracepoint(ctx: *mut c_void) -> u32 {
    timed!(CALLS, tracepoints::hit(kernel::context(&TracePointContext::new(ctx))));
    1
}

/// This program and the next are attached to `sys_enter` and `sys_exit`.
#[btf_tracepoint]
fn syscall_enter(ctx: Context) -> i32 {
    timed!(CALLS, in_kernel::syscall_entered(ctx.object(0), ctx.scalar(1) as u32));
    0
}

#[btf_tracepoint]
fn syscall_exit(ctx: Context) -> i32 {
    timed!(CALLS, in_kernel::syscall_left(ctx.object(0), ctx.scalar(1)));
    0
}

/// If this iterator returns 1, the kernel discards the step's output and repeats the step.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn scan_syscalls(ctx: *mut c_void) -> u32 {
    // SAFETY: the kernel calls a task iterator with a `bpf_iter__task`.
    unsafe { Iteration::new(ctx) }.is_some_and(|step| !in_kernel::scan(step)).into()
}

/// This program and the next are loaded once for each kernel function that the user names.
#[fentry]
fn function_entry(ctx: FEntryContext) -> i32 {
    let function = kernel::Function(kernel::context(&ctx));
    timed!(CALLS, in_kernel::function_hit(function, records::Call::ENTRY));
    0
}

#[fexit]
fn function_exit(ctx: FExitContext) -> i32 {
    let function = kernel::Function(kernel::context(&ctx));
    timed!(CALLS, in_kernel::function_hit(function, records::Call::RETURN));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn list_members(ctx: *mut c_void) -> u32 {
    // SAFETY: the kernel calls a task iterator with a `bpf_iter__task`.
    if let Some(step) = unsafe { Iteration::new(ctx) } {
        alerts::list(step);
    }
    0
}

/// This program is attached to `sched_exit_tp`, whose argument says whether there was a switch.
#[btf_tracepoint]
fn resume_counters(ctx: Context) -> i32 {
    if ctx.scalar(0) as u8 != 0 {
        counters::resumed();
    }
    0
}

/// This program is not attached: the recorder runs it with `BPF_PROG_TEST_RUN`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn flush_counters(_: *mut c_void) -> u32 {
    counters::flush();
    0
}

/// This program filters the sampled perf events. The kernel writes a sample only if it returns 1.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn sample_filter(ctx: *mut c_void) -> u32 {
    // SAFETY: the kernel calls a perf event's program with a `bpf_perf_event_data`.
    samples::filter(unsafe { Overflow::new(ctx) }).into()
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn scan_tasks(ctx: *mut c_void) -> u32 {
    // SAFETY: the kernel calls a task iterator with a `bpf_iter__task`.
    if let Some(step) = unsafe { Iteration::new(ctx) } {
        task_scan::visit(step);
    }
    0
}

/// This iterator is sleepable, which reading another process's memory requires.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
fn last_wait_stacks(ctx: *mut c_void) -> u32 {
    // SAFETY: the kernel calls a task iterator with a `bpf_iter__task`.
    if let Some(step) = unsafe { Iteration::new(ctx) } {
        wait_stacks::still_waiting(step);
    }
    0
}

/// This iterator is sleepable too. If it returns 1, the kernel discards the step's output and
/// repeats the step.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
fn scan_calls(ctx: *mut c_void) -> u32 {
    // SAFETY: the kernel calls a task iterator with a `bpf_iter__task`.
    unsafe { Iteration::new(ctx) }.is_some_and(|step| !calls::scan::visit(step)).into()
}
