//! The virtual threads that rows name, against the ids that the program prints. Debian's JDK has none.

use std::collections::BTreeSet;

use crate::goroutine_ids::{number, numbers};
use crate::java::jdk::Jdk;
use crate::shapes::SOURCES;
use crate::support::*;
use crate::task_parents::{ask, percent_with_parents};

tests! {
    rows_know_their_virtual_thread_in_each_release,
    and_under_each_collector,
}

fn assert_ids(major: u32, options: &str) {
    eprintln!("JDK {major} {options}");
    let jdk = Jdk::from_conda(major);
    run(jdk.tool("javac").args(["-d", ".", &format!("{SOURCES}/services/Virtual.java")])).exited(0);
    let mut java = Process::spawn(jdk.java(options).arg("Virtual"));
    let port = java.facts()["port"];
    let flags = format!("-e cpu-clock -F 999 --buffer-size 64M {REQUESTS}");
    let mut recorder = Recorder::attach(&java, &flags);
    let shapes = ["fresh 200", "resumed 200", "platform 100", "pinned 0"];
    let [fresh, resumed, platform, pinned] = shapes.map(|shape| java.ask(shape));
    ask(port, "direct");
    recorder.catch_up();
    let trace = recorder.stop();

    let only = |number| BTreeSet::from([number]);
    for (table, facts, function) in [
        ("samples", &fresh, "Virtual.work"),
        ("samples", &resumed, "Virtual.work"),
        ("waits", &pinned, "java.lang.VirtualThread.parkOnCarrierThread"),
    ] {
        let id = Some(facts["id"]);
        let mut found = numbers(&trace, table, facts, function);
        // These collectors move a thread's object while it runs.
        if options.contains("ZGC") || options.contains("Shenandoah") {
            found.remove(&None);
        }
        // A recorder that is short of CPU can leave frames without names.
        assert!(found.is_subset(&only(id)), "{found:?}");
        assert!(trace.rows(table).iter().any(|row| number(row, "async_id") == id));
    }
    assert_eq!(numbers(&trace, "samples", &platform, "Virtual.work"), only(None));
    let idle = numbers(&trace, "waits", &resumed, "java.util.concurrent.ForkJoinPool.awaitWork");
    assert_eq!(idle, only(None));
    assert!(percent_with_parents(&trace, ["direct"])[0] >= 90);
    std::fs::remove_dir_all("trace").unwrap();
}

fn rows_know_their_virtual_thread_in_each_release() {
    (21..=25).for_each(|major| assert_ids(major, "-XX:+UseG1GC"));
}

fn and_under_each_collector() {
    assert_ids(21, "-XX:+UseZGC");
    for options in [
        "-XX:+UseZGC",
        "-XX:+UseShenandoahGC",
        "-XX:+UseSerialGC -XX:-UseCompressedOops",
        "-XX:+UseParallelGC -XX:+UseCompactObjectHeaders -XX:HeapBaseMinAddress=40g",
    ] {
        assert_ids(25, options);
    }
}
