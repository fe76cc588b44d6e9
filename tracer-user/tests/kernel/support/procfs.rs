//! The kernel's own accounts.

use std::fs;

use super::{MS, wait_until};

pub fn pids() -> Vec<i64> {
    let entries = fs::read_dir("/proc").unwrap();
    entries.filter_map(|entry| entry.unwrap().file_name().to_str()?.parse().ok()).collect()
}

/// The CPU time of this process, and of the descendants that have been waited for.
pub fn own_cpu_time() -> i64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4);
    ticks.map(|word| word.parse::<i64>().unwrap()).sum::<i64>() * 10 * MS
}

pub fn tids(pid: i64) -> Vec<i64> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
}

/// The words of one line of `/proc/TID/status`.
pub fn status(tid: i64, field: &str) -> Vec<String> {
    let text = fs::read(format!("/proc/{tid}/status")).unwrap();
    let text = String::from_utf8_lossy(&text);
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.unwrap().split_whitespace().map(String::from).collect()
}

pub fn number(tid: i64, field: &str) -> i64 {
    status(tid, field)[0].parse().unwrap()
}

pub fn switches(tid: i64) -> i64 {
    number(tid, "voluntary_ctxt_switches") + number(tid, "nonvoluntary_ctxt_switches")
}

/// Time on a CPU, time waiting for one, and the number of runs.
pub fn schedstat(tid: i64) -> [i64; 3] {
    let text = fs::read_to_string(format!("/proc/{tid}/schedstat")).unwrap();
    let numbers: Vec<_> = text.split_whitespace().map(|word| word.parse().unwrap()).collect();
    numbers.try_into().unwrap()
}

/// Time that interrupts and the hypervisor have taken from all CPUs. It is inside runs, but the
/// kernel may leave it out of a thread's CPU time (`update_rq_clock_task`).
pub fn stolen() -> i64 {
    let text = fs::read_to_string("/proc/stat").unwrap();
    let ticks = text.split_whitespace().skip(6).take(3).map(|word| word.parse::<i64>().unwrap());
    ticks.sum::<i64>() * 10 * MS
}

/// Waits until each thread is in that state and has left its CPU.
pub fn wait_for_state(pid: i64, state: &str) {
    // The state is set before the thread leaves; this file says "running" until it has.
    let left =
        |tid| fs::read(format!("/proc/{tid}/syscall")).is_ok_and(|text| text != b"running\n");
    wait_until(&format!("process {pid} is in state {state}"), || {
        tids(pid).into_iter().all(|tid| status(tid, "State")[0] == state && left(tid))
    });
}

pub fn wait_asleep(pid: i64) {
    wait_for_state(pid, "S");
}

pub fn online_cpus() -> usize {
    let text = fs::read_to_string("/proc/stat").unwrap();
    text.lines().skip(1).filter(|line| line.starts_with("cpu")).count()
}
