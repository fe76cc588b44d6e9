//! Measures what a uprobe hit costs on this machine, by probing two of the recorder's own
//! functions.

use std::arch::naked_asm;
use std::fs::File;

use anyhow::{Context, Result};
use procfs::process::Process;
use tracer_common::probes::{Cookie, pairing};

use super::links::Linker;
use crate::kernel::{ProbeSite, clock};

/// The cost of a hit in nanoseconds. The kernel emulates most first instructions of a function, but
/// on x86-64 it single-steps a return out of line, which takes a second trap.
#[derive(Clone, Copy, Debug)]
pub struct TrapCost {
    pub entry: f64,
    pub exit: f64,
}

#[unsafe(naked)]
extern "C" fn enters() {
    naked_asm!("nop", "ret")
}

#[unsafe(naked)]
extern "C" fn exits() {
    naked_asm!("ret")
}

/// Measures the cost. The hits are counted under the id `function`, and create no records.
pub(super) fn measure(linker: &Linker, function: u16) -> Result<TrapCost> {
    let maps = Process::myself()?.maps()?;
    let site = |code: extern "C" fn()| {
        let address = code as usize as u64;
        let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address));
        let map = map.context("the recorder's code is not mapped")?;
        let cookie = Cookie {
            function,
            arguments: 0,
            roles: 0,
            pairing: pairing::NONE,
            condition: Cookie::ALWAYS,
            uretprobe: 0,
        };
        anyhow::Ok(ProbeSite { offset: address - map.address.0 + map.offset, semaphore: 0, cookie })
    };
    let _links = linker.link(&File::open("/proc/self/exe")?, &[site(enters)?, site(exits)?])?;
    Ok(TrapCost { entry: time(enters), exit: time(exits) })
}

fn time(code: extern "C" fn()) -> f64 {
    const CALLS: u32 = 50;
    let mut rounds = [0; 5].map(|_| {
        let start = clock::thread_cpu();
        (0..CALLS).for_each(|_| std::hint::black_box(code)());
        clock::thread_cpu() - start
    });
    rounds.sort_unstable();
    rounds[rounds.len() / 2] as f64 / f64::from(CALLS)
}
