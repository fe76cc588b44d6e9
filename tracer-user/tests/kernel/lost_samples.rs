//! Samples recorded plus samples lost are those that the scope produced.

use crate::support::*;

tests! {
    #[alone] a_brief_command_at_the_highest_rate_loses_no_more_than_it_can_produce,
    samples_recorded_plus_lost_equal_page_faults,
    #[alone] samples_that_the_kernel_drops_for_ebpf_are_a_gap,
    #[alone] ten_thousand_threads_cost_no_mappings,
}

fn gaps(trace: &Trace, class: &str) -> Vec<Row> {
    trace.rows("gaps").into_iter().filter(|gap| gap["class"] == class).collect()
}

fn a_brief_command_at_the_highest_rate_loses_no_more_than_it_can_produce() {
    if in_guest() {
        skip("an emulated CPU does nothing else at this rate");
    }
    let trace = record("-e cpu-clock -F max -- sleep 0.3");
    let (samples, runs) = (trace.rows("samples"), trace.rows("runs"));
    // The kernel runs no clock faster than this, whatever period it reports.
    let max = sum(&runs, "dur") / 10_000 + runs.len() as i64;
    let lost = sum(&gaps(&trace, "samples"), "lost");
    assert!(samples.len() as i64 + lost <= max, "{} + {lost} of {max}", samples.len());
}

/// One loss has a record after it, and the other lasts until the end.
fn samples_recorded_plus_lost_equal_page_faults() {
    let (mut puppet, mut outsider) = (Process::puppet(), Process::puppet());
    puppet.ask("touch 1");
    let faults = |pid| {
        procfs::wait_asleep(pid);
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.split(' ').nth(9).unwrap().parse::<i64>().unwrap()
    };
    let mut recorder = Recorder::attach(&puppet, "-c 1 -e minor-faults --flush-interval 100ms");
    let before = faults(puppet.pid());
    for _ in 0..2 {
        recorder.freeze();
        puppet.ask("touch 4");
        outsider.ask("touch 4");
        recorder.signal(Signal::CONT);
        recorder.catch_up();
    }
    let produced = faults(puppet.pid()) - before;
    let trace = recorder.stop();
    let (recorded, lost) =
        (trace.rows("samples").len() as i64, sum(&gaps(&trace, "samples"), "lost"));
    assert!(lost > 0 && recorded + lost == produced, "{recorded} + {lost} of {produced}");
}

fn samples_that_the_kernel_drops_for_ebpf_are_a_gap() {
    if in_guest() {
        skip("an emulated clock keeps no rhythm");
    }
    let mut tenant = Process::workload("tenant", &[]).0;
    // At this priority the workload has runs of many periods even on a busy machine.
    let pid = rustix::process::Pid::from_raw(tenant.pid() as i32);
    rustix::process::setpriority_process(pid, -20).unwrap();
    let recorder = Recorder::attach(&tenant, "-e cpu-clock -F 999 --buffer-size 64M");
    tenant.ask("read-a-map 400");
    let trace = recorder.stop();
    let (samples, runs, gaps) =
        (trace.rows("samples"), trace.rows("runs"), gaps(&trace, "samples"));
    let max = sum(&runs, "dur") / MS + runs.len() as i64;
    let lost = sum(gaps.iter().filter(|gap| gap["reason"] == "kernel_skipped"), "lost");
    assert!(lost > 0 && samples.len() as i64 + lost <= max, "{} + {lost} of {max}", samples.len());
}

/// They are outside the scope, yet the kernel reports each fork and exit among the mappings.
fn ten_thousand_threads_cost_no_mappings() {
    if in_guest() {
        skip("they take minutes under emulation");
    }
    let (puppet, mut outsider) = (Process::puppet(), Process::workload("tenant", &[]).0);
    let recorder = Recorder::attach(&puppet, "");
    recorder.freeze();
    outsider.ask("threads 10000");
    recorder.signal(Signal::CONT);
    assert_eq!(gaps(&recorder.stop(), "mappings"), []);
}
