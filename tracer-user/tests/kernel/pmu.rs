//! For the arm64 guest with a PMU, where each instruction is one cycle and one nanosecond.

use crate::samples::assert_spinning;
use crate::support::*;

tests!(cycles_and_instructions_are_sampled, cycles_are_the_default);

const PERIOD: i64 = 2_000_000;

fn spin(events: &str) -> (Trace, Vec<Row>, i64) {
    need_guest();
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
