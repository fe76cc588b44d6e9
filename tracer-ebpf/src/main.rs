//! tracer's eBPF programs. They run in the kernel, decide which tasks are in the *scope* (the set
//! of tasks being recorded), write records about those tasks, and count the records that do not
//! fit.
//!
//! Each program has its entry point in `programs`, which passes the arguments to the module for
//! that kind of event, such as `switch`, `wake`, `lifecycle` or `calls`. Those modules keep their
//! state for each task in `storage`. They read the kernel through `kernel`, and send records to the
//! recorder through this CPU's `ring` or `switch_ring`. `tracer-common` defines the records.
//!
//! This crate knows nothing of files, tables or rows. Much of its shape is for the verifier: a
//! program has 512 bytes of stack for its deepest chain of calls, so every function says whether it
//! is inlined, and large values live in maps.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![allow(internal_features)]

mod async_tasks;
mod calls;
mod cgroups;
mod counters;
mod describe;
mod disks;
mod events;
mod freezer;
mod goroutines;
#[allow(unsafe_code)]
mod kernel;
mod lifecycle;
mod memory;
mod new_programs;
mod on_cpu;
mod openssl;
mod out_of_scope;
#[allow(unsafe_code)]
mod programs;
mod queueing;
mod ring;
mod runtimes;
mod samples;
mod self_timing;
mod sockets;
mod stacks;
mod storage;
mod switch;
mod switch_ring;
mod taken;
mod task_scan;
mod thread;
mod throttling;
mod wait_objects;
mod wait_stacks;
mod wake;
mod waker_stacks;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can reach this loop.
    loop {}
}
