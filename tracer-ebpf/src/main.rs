//! The eBPF programs: they decide scope, fill records and count what does not fit.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![allow(internal_features)]

mod calls;
mod counters;
mod describe;
mod freezer;
mod groups;
#[allow(unsafe_code)]
mod kernel;
mod lifecycle;
mod meter;
mod out_of_scope;
#[allow(unsafe_code)]
mod programs;
mod queueing;
mod ring;
mod switch;
mod switch_ring;
mod task_scan;
mod thread;
mod throttling;
mod wait_stacks;
mod wake;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
