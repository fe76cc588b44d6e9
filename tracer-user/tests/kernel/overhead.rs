//! `--max-overhead`.

use crate::support::*;

tests! {
    #[alone] the_most_expensive_class_is_shed_and_restored,
    #[alone] time_in_the_kernel_counts,
}

pub fn state(class: &str) -> serde_json::Value {
    json("ctl trace status")["classes"][class].clone()
}

/// Checks that the class was the first to go, and that a gap covers the time until it came back.
pub fn assert_shed(trace: &Trace, class: &str) {
    let marks = trace.rows("marks");
    let when =
        |verb| marks.iter().find(|mark| mark["text"] == format!("--max-overhead {verb} {class}"));
    let (Some(off), Some(on)) = (when("disabled"), when("enabled")) else { panic!("{marks:?}") };
    assert_eq!(&marks[0], off);
    let gaps = trace
        .rows("gaps")
        .into_iter()
        .filter(|gap| gap["class"] == class && gap["reason"] == "disabled");
    assert!(sum(&Vec::from_iter(gaps), "dur") >= on.int("ts") - off.int("ts"));
}

fn the_most_expensive_class_is_shed_and_restored() {
    let (mut puppet, mut load) = (Process::puppet(), Process::puppet());
    let limit = scaled(10, 30);
    let recorder = Recorder::attach(&puppet, &format!("-p {} --max-overhead {limit}%", load.pid()));
    load.ask("stay");
    load.tell("pingpong 1000000000");
    wait_until("sched is shed", || state("sched") == "shed");
    drop(load);
    wait_until("sched is restored", || state("sched") == "on");
    let nap = puppet.ask("nap 1 5000");
    assert!(recorder.stderr().contains("switched off sched"), "{}", recorder.stderr());
    let trace = recorder.stop();
    assert_shed(&trace, "sched");
    assert!(trace.of("waits", puppet.pid()).iter().any(|wait| wait.during(&nap)));
}

/// Calls that are too short to be kept cost the recorder's own threads nothing.
fn time_in_the_kernel_counts() {
    let (puppet, mut load) = (Process::puppet(), Process::puppet());
    let probe = format!("--probe {}:triple --min-duration 1h", workload("puppet"));
    let recorder = Recorder::attach(
        &puppet,
        &format!("-p {} {probe} --classes calls --max-overhead 30", load.pid()),
    );
    load.tell("call 1000000000000");
    wait_until("calls are shed", || state("calls") == "shed");
    drop(load);
    wait_until("calls are restored", || state("calls") == "on");
    assert_shed(&recorder.stop(), "calls");
}
