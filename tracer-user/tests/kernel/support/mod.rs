//! What the tests share: the harness that runs them, child processes, cgroups, and a reader of traces.
//!
//! A test starts workloads as a [`Process`], records them with a [`Recorder`], and reads the result as
//! a [`Trace`]. Nothing here uses tracer's own code, and everything here panics on failure.

mod conda;
mod environment;
mod group;
mod harness;
mod mount;
mod probes;
mod process;
pub mod procfs;
mod python;
mod quota;
mod recorder;
mod requests;
mod trace;

use std::time::{Duration, Instant};

pub use conda::conda;
pub use environment::{
    in_guest, is_full, need_full, need_guest, need_program, skip, tracer_path, workload,
};
pub use group::{Group, Version};
pub(crate) use harness::tests;
pub use harness::{Isolation, Test, main};
pub use mount::Mount;
#[allow(unused_imports, reason = "tests/docker does not use them all")]
pub use probes::{gaps_of, is_in_gap, keeps_to_scope};
pub use process::{Facts, Output, Process, run};
#[allow(unused_imports, reason = "tests/docker does not use it")]
pub use python::python;
pub use quota::Limited;
pub use recorder::{Recorder, confined, ctl, json, record, tracer};
#[allow(unused_imports, reason = "tests/docker does not use them all")]
pub use requests::{REQUESTS, free_port, read_message};
pub use rustix::process::Signal;
pub use trace::{Row, Trace, manifest, members, sum};

pub const MS: i64 = 1_000_000;
pub const NOBODY: u32 = 65534;

/// Only a hang takes this long. A guest that shares its CPU takes minutes to verify the eBPF programs.
fn timeout() -> Duration {
    Duration::from_secs(scaled(600, 1500) as u64)
}

/// Guests are emulated, and tens of times slower.
pub fn scaled(on_a_host: i64, in_a_guest: i64) -> i64 {
    if in_guest() { in_a_guest } else { on_a_host }
}

/// Returns how many rounds a test should make: more under `cargo xtask test --full`.
pub fn widened(usually: i64, in_full: i64) -> i64 {
    if is_full() { in_full } else { usually }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < timeout(), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(scaled(3, 30) as u64));
    }
}

/// `CLOCK_MONOTONIC`, as in traces.
pub fn now() -> i64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec * 1000 * MS + time.tv_nsec
}

/// Asserts that `found` is within `percent` of `expected`, give or take `slack`.
#[track_caller]
pub fn assert_near(what: &str, found: i64, expected: i64, percent: i64, slack: i64) {
    let allowed = expected * percent / 100 + slack;
    assert!((found - expected).abs() <= allowed, "{what}: {found}, not {expected} ± {allowed}");
}
