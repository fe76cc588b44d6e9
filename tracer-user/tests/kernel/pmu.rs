//! For the arm64 guest with a PMU, where each instruction is one cycle and one nanosecond.

use crate::samples::assert_spinning;
use crate::support::*;

tests! {
    cycles_and_instructions_are_sampled,
    cycles_are_the_default,
    a_loop_of_known_length_is_counted,
    more_counters_than_slots_are_scaled,
}

const PERIOD: i64 = 2_000_000;

/// QEMU has one count of instructions for all CPUs, so a busy neighbor would be counted too.
fn on_one_cpu() {
    need_guest();
    let mut cpus = rustix::thread::CpuSet::new();
    cpus.set(1);
    rustix::thread::sched_setaffinity(None, &cpus).unwrap();
}

fn spin(events: &str) -> (Trace, Vec<Row>, i64) {
    on_one_cpu();
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, &format!("-c {PERIOD} {events}"));
    let spun = puppet.ask("spin 200");
    let trace = recorder.stop();
    assert!(trace.has_feature("hardware_counters"));
    let samples = trace.of("samples", puppet.pid());
    (trace, samples, spun["cpu"])
}

fn cycles_and_instructions_are_sampled() {
    let (trace, samples, cpu) = spin("-e cycles -e instructions");
    assert!(samples.iter().all(|sample| sample["period"] == PERIOD));
    assert_spinning(&trace, &samples);
    let of = |event: &'static str| samples.iter().filter(move |sample| sample["event"] == event);
    for event in ["cycles", "instructions"] {
        assert_near(event, sum(of(event), "period"), cpu, 15, 0);
    }
    assert!(of("instructions").all(|sample| sample["cpu_dur"].is_null()));
}

fn cycles_are_the_default() {
    let (_, samples, cpu) = spin("");
    assert!(samples.iter().all(|sample| sample["event"] == "cycles"));
    assert_near("sampled time", sum(&samples, "cpu_dur"), cpu, 15, 0);
}

fn a_loop_of_known_length_is_counted() {
    on_one_cpu();
    let events = ["instructions:u", "cycles:u", "r08:u", "cpu/inst_retired/u"];
    let options = format!("--classes sched,counters --counters {}", events.join(","));
    let trace = record(&format!("{options} --flush-interval 100ms -- @loop 100000000"));
    let rows = trace.rows("counters");
    for event in events {
        let counted = sum(rows.iter().filter(|row| row["event"] == event), "value");
        assert_near(event, counted, 200_000_000, 1, 0);
    }
    assert_near("instructions per 100 cycles", percent(&counted()["ipc"]), 100, 1, 0);
}

fn more_counters_than_slots_are_scaled() {
    on_one_cpu();
    let events: Vec<_> = (0..12).map(|n| format!("cpu/inst_retired,name=n{n}/u")).collect();
    let options = format!("--classes sched,counters --counters {}", events.join(","));
    let recorded = run(&mut tracer(&format!("record -o trace {options} -- @loop 200000000")));
    if recorded.stderr.contains("lacks bpf_perf_event_read_value") {
        recorded.exited(1).says(&["cannot count n", "no slot left"]);
        skip("this kernel cannot scale counters, and tracer said so");
    }
    recorded.exited(0);
    let process = counted();
    assert!(percent(&process["running_ratio"]) < 70, "{process}");
    for n in 0..12 {
        let total = process["counters"][format!("n{n}:u")].as_i64().unwrap();
        assert_near("instructions", total, 400_000_000, 5, 0);
    }
}

/// The first process of the report.
fn counted() -> serde_json::Value {
    let report = run(&mut tracer("report trace --by counter --format json")).exited(0);
    serde_json::from_str::<Vec<_>>(&report.stdout).unwrap().remove(0)
}

fn percent(ratio: &serde_json::Value) -> i64 {
    (ratio.as_f64().unwrap() * 100.0).round() as i64
}
