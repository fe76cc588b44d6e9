//! Finds out which task or event woke a thread.
//!
//! In an interrupt, the current task is merely the one that was interrupted, and not the waker.
//! Only the preempt count shows reliably that an interrupt is being served, and the tracepoints at
//! its entry only show what it is for. Realtime kernels serve most interrupts in threads, whose
//! wakeups are attributed to the interrupt that they serve.

use tracer_common::records::{ThreadKey, Wake, class};
use tracer_common::shared::Interrupt;

use crate::kernel::{self, Object, Program, SharedWord, Task, field};
use crate::storage::Thread;
use crate::throttling::quota_waits;
use crate::{describe, freezer, out_of_scope, ring, taken, waker_stacks};

/// `SOFTIRQ_OFFSET`: this bit of the preempt count means that a softirq is being served, and not
/// merely disabled.
const SERVING_SOFTIRQ: u32 = 0x100;

/// Softirq vectors, from `include/linux/interrupt.h`.
pub mod vector {
    pub const TIMER: u32 = 1;
    pub const NET_TX: u32 = 2;
    pub const NET_RX: u32 = 3;
    pub const BLOCK: u32 = 4;
    pub const HRTIMER: u32 = 8;
}

/// The kind of code that is running when a wakeup happens.
#[derive(PartialEq)]
enum Context {
    Task,
    Softirq,
    Hardirq,
    /// A thread that polls a network device, in place of the softirq.
    Napi,
    /// A thread that handles a device's interrupts.
    IrqThread,
    Unknown,
}

#[inline(always)]
fn context(current: Task) -> Context {
    let hardirq = kernel::control().map_or(0, |control| control.hardirq_mask.read() as u32);
    match current.preempt_count() {
        Some(_) if hardirq == 0 => Context::Unknown,
        Some(count) if count & hardirq != 0 => Context::Hardirq,
        Some(count) if count & SERVING_SOFTIRQ != 0 => Context::Softirq,
        Some(_) if current.is_kernel_thread() => context_of_kernel_thread(current),
        Some(_) => Context::Task,
        None => Context::Unknown,
    }
}

/// Recognizes the kernel threads that serve interrupts. Only their names distinguish them:
/// `irq/N-DEVICE`, `irq_work/N`, `napi/DEVICE-N` and `backlog_napi/N`.
#[inline(always)]
fn context_of_kernel_thread(current: Task) -> Context {
    let is = |index, part: &[u8; 4]| {
        u32::from_ne_bytes(current.name_part(index)) == u32::from_ne_bytes(*part)
    };
    if is(0, b"irq/") || is(0, b"irq_") && is(1, b"work") {
        Context::IrqThread
    } else if is(0, b"napi") || is(0, b"back") && is(2, b"napi") {
        Context::Napi
    } else {
        Context::Task
    }
}

#[inline(always)]
fn interrupt() -> Option<&'static Interrupt> {
    kernel::cpu_state(kernel::this_cpu()).map(|cpu| &cpu.interrupt)
}

#[inline(always)]
fn sender(interrupt: &Interrupt) -> ThreadKey {
    ThreadKey(interrupt.sender.read() as u32)
}

#[inline(always)]
fn set_sender(interrupt: &Interrupt, key: ThreadKey) {
    interrupt.sender.write(key.0.into());
}

/// Stores the wakeup in the woken thread's storage. The record of its next switch carries it to the
/// recorder.
#[inline(always)]
pub fn waking(task: Task) {
    if out_of_scope::is_known(task) || !ring::wants(class::SCHED) {
        return;
    }
    let Some(thread) = Thread::of(task) else { return };
    thread.notice_move(task);
    if !thread.in_scope.get() {
        return;
    }
    describe::refresh(task, thread, false, Program::Waking);
    freezer::waking(task, thread);
    let Some(interrupt) = interrupt() else { return };

    let current = Task::current();
    let device = || if task.in_iowait() { Wake::DISK } else { Wake::INTERRUPT };
    let mut waker = ThreadKey::NONE;
    let mut packet = || {
        waker = sender(interrupt);
        if waker == ThreadKey::NONE { Wake::NET } else { Wake::TASK }
    };
    let context = context(current);
    let source = match context {
        Context::Hardirq | Context::Unknown if interrupt.hard_timer.read() != 0 => Wake::TIMER,
        Context::Hardirq | Context::IrqThread => device(),
        Context::Napi => packet(),
        Context::Softirq => match interrupt.softirq.read() as u32 {
            vector::TIMER | vector::HRTIMER => Wake::TIMER,
            vector::NET_RX | vector::NET_TX => packet(),
            vector::BLOCK => Wake::DISK,
            _ => device(),
        },
        Context::Task if current.is_idle() => device(),
        Context::Task if current.is_kernel_thread() && task.in_iowait() => Wake::DISK,
        Context::Task => {
            waker = describe::ensure_described(current, Program::Waking);
            Wake::TASK
        }
        Context::Unknown => Wake::UNKNOWN,
    };
    thread.woken_at.set(kernel::now());
    thread.waker.set(waker);
    thread.wake_source.set(if task.has_signal() { source | Wake::SIGNAL } else { source });
    if context == Context::Task && source == Wake::TASK {
        waker_stacks::waking(task, thread);
    }
    quota_waits::woken(task, thread, thread.woken_at.get());
}

/// Returns the local thread whose bytes are now being put into a socket, or none. A write to a Unix
/// socket delivers them itself. For any other, a task may only be working off a backlog.
#[inline(always)]
pub fn sender_of_bytes(is_unix: bool) -> ThreadKey {
    let current = Task::current();
    if is_unix {
        return describe::ensure_described(current, Program::Arrival);
    }
    let (true, Some(interrupt)) = (ring::wants(class::SCHED), interrupt()) else {
        return ThreadKey::NONE;
    };
    match context(current) {
        Context::Napi => sender(interrupt),
        Context::Softirq if interrupt.softirq.read() as u32 == vector::NET_RX => sender(interrupt),
        _ => ThreadKey::NONE,
    }
}

#[inline(always)]
pub fn softirq_begins(vector: u32) {
    if let Some(interrupt) = interrupt() {
        interrupt.softirq.write(vector.into());
        set_sender(interrupt, ThreadKey::NONE);
    }
}

#[inline(always)]
pub fn timer_begins() {
    let (Some(interrupt), Some(control)) = (interrupt(), kernel::control()) else { return };
    let current = Task::current();
    if control.hardirq_mask.read() == 0 {
        // The bits for hardware interrupts differ between kernels, so the recorder derives them
        // from the count in a real interrupt.
        if let Some(count) = current.preempt_count().filter(|count| count & SERVING_SOFTIRQ == 0) {
            control.count_in_timer.write(count.into());
        }
    }
    // Some timers run in a softirq, where a device can interrupt them.
    if context(current) != Context::Softirq {
        interrupt.hard_timer.write(1);
    }
}

#[inline(always)]
pub fn timer_ends() {
    if let Some(interrupt) = interrupt().filter(|interrupt| interrupt.hard_timer.read() != 0) {
        interrupt.hard_timer.write(0);
        taken::timer_ends();
    }
}

/// Remembers the sender of a local packet. Loopback and veth devices queue a packet here, and a
/// softirq delivers it later.
#[inline(always)]
pub fn packet_queued(packet: Object) {
    let (true, Some(interrupt)) = (ring::wants(class::SCHED), interrupt()) else { return };
    let current = Task::current();
    let sender = match context(current) {
        // A kernel thread only passes on what came from elsewhere.
        Context::Task if !current.is_kernel_thread() => {
            taken::own_packet_queued();
            describe::ensure_described(current, Program::Packet)
        }
        // The packet is being forwarded from one device to the next, or it answers the packet being
        // received.
        Context::Softirq | Context::Napi => sender(interrupt),
        _ => ThreadKey::NONE,
    };
    interrupt.scratch.write(packet.address());
    if let Some(slot) = kernel::packet_slot(interrupt.scratch.read()) {
        slot.address.set(packet.address());
        slot.device.set(field!(packet, skb_dev));
        slot.sender.set(sender);
    }
}

/// Looks up the local sender of a packet that is being received, so that any wakeup it causes names
/// that thread as the waker.
#[inline(always)]
pub fn packet_received(packet: Object) {
    let (true, Some(interrupt)) = (ring::wants(class::SCHED), interrupt()) else { return };
    let previous = interrupt.packet.read();
    interrupt.packet.write(packet.address());
    let address = interrupt.packet.read();
    let Some(slot) = kernel::packet_slot(address) else { return };
    // Comparing the device distinguishes a queued packet that was dropped from a later packet in
    // the same memory.
    let device: u64 = field!(packet, skb_dev);
    let arrived_before: u32 = field!(packet, skb_iif);
    if slot.address.get() == address && slot.device.get() == device {
        slot.address.set(0);
        set_sender(interrupt, slot.sender.get());
    } else if address != previous || arrived_before == 0 {
        // This is a new packet with no local sender. The sender is kept only if the same packet
        // comes again, as when a bridge passes it up.
        set_sender(interrupt, ThreadKey::NONE);
    }
}
