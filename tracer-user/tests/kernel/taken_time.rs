//! The time that interrupts and the hypervisor take from runs. The oracle is `/proc/stat`.

use crate::support::*;

tests! {
    #[alone] a_flood_on_a_victims_cpu_is_interrupt_time,
    delivering_its_own_packets_is_a_threads_own_work,
}

fn during(trace: &Trace, process: &Process, facts: &Facts) -> Vec<Row> {
    let mut runs = trace.of("runs", process.pid());
    runs.retain(|run| run.end() > facts["from"] && run.int("ts") < facts["to"]);
    runs
}

fn a_flood_on_a_victims_cpu_is_interrupt_time() {
    let (mut victim, (mut flood, _)) = (Process::puppet(), Process::workload("flood", &[]));
    victim.ask("stay");
    let cpu = procfs::status(victim.pid(), "Cpus_allowed_list").remove(0);
    flood.ask(&format!("steer {cpu}"));
    let stolen = procfs::stolen();
    let recorder = Recorder::attach(&victim, "--classes sched");
    let calm = victim.ask("spin 200");
    victim.tell("spin 100000");
    let flooded = flood.ask(&format!("flood {}", widened(500, 3000)));
    let trace = recorder.stop();
    trace.assert_whole();
    if trace.rows("runs").iter().all(|run| run["irq_dur"].is_null()) {
        skip("this kernel serves interrupts in threads");
    }
    let runs = during(&trace, &victim, &calm);
    assert!(sum(&runs, "irq_dur") < sum(&runs, "dur") / 4, "{runs:?}");
    assert!(sum(&trace.rows("runs"), "steal_dur") <= procfs::stolen() - stolen + 20 * MS);

    // The kernel only samples its count at each tick, and counts what other tasks lose as well.
    let (runs, served) = (during(&trace, &victim, &flooded), flooded["result"] * MS);
    let (irq, ran) = (sum(&runs, "irq_dur"), sum(&runs, "dur"));
    let all = flooded["to"] - flooded["from"];
    println!("{irq} of {served} ns, in {ran} of {all}");
    assert_near("interrupt time", irq, served, 5, (all - ran).max(0) + widened(200, 400) * MS);
    assert!(irq > served / MS * (ran / MS) / (all / MS) * MS / 4, "{irq} of {served}");

    let window = trace.window(&flooded);
    let path = json(&format!("explain trace --tid {} {window}", victim.pid()));
    let segments = path["segments"].as_array().unwrap().iter();
    let interrupted = segments.filter(|it| it["reason"] == "irq" && it["culprit"] == "[interrupt]");
    let shown: i64 = interrupted.map(|it| it["dur"].as_i64().unwrap()).sum();
    // Up to a twentieth of each run is not shown apart, and the window cuts two of them.
    assert_near("the path", shown, irq, 5, ran / 20 + 20 * MS);
    let rows = json(&format!("report trace --by thread {window}"));
    assert_near("the report", rows[0]["irq_dur"].as_i64().unwrap(), irq, 5, 20 * MS);
}

fn delivering_its_own_packets_is_a_threads_own_work() {
    let (mut flood, _) = Process::workload("flood", &[]);
    let recorder = Recorder::attach(&flood, "--classes sched");
    flood.ask("flood 200");
    let runs = recorder.stop().of("runs", flood.pid());
    assert!(sum(&runs, "irq_dur") < sum(&runs, "dur") / 4, "{runs:?}");
}
