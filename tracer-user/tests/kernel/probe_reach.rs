//! Which processes get breakpoints, and that none is harmed by one.

use std::fs;
use std::process::Command;

use crate::support::*;

tests! {
    only_the_scopes_processes_get_breakpoints,
    descendants_are_probed_from_their_first_call,
    a_process_has_probes_while_it_is_in_the_group,
    a_process_that_moves_its_code_lives,
    moved_code_is_a_gap,
    only_a_process_with_breakpoints_is_stopped_and_only_once,
    a_killed_recorder_leaves_no_trace_event,
}

fn probe(program: &str) -> String {
    format!("--probe {}:triple", workload(program))
}

fn only_the_scopes_processes_get_breakpoints() {
    let group = Group::describing();
    let (mut inside, mut earlier) = (group.puppet(), Process::puppet());
    let code = earlier.ask("checksum")["result"];
    for scope in [format!("-p {}", inside.pid()), format!("--cgroup {}", group.dir())] {
        let recorder = Recorder::start(&format!("{scope} {} --overwrite", probe("puppet")));
        let mut later = Process::puppet();
        assert_ne!(inside.ask("checksum")["result"], code);
        for outsider in [&mut earlier, &mut later] {
            outsider.ask("call 3");
            assert_eq!(outsider.ask("checksum")["result"] == code, keeps_to_scope());
        }
        if !keeps_to_scope() {
            wait_until("the warning", || recorder.stderr().contains("outside the scope"));
        }
        inside.ask("call 4");
        assert_eq!(recorder.stop().rows("calls").len(), 4);
        fs::remove_dir_all("trace").unwrap();
    }
    let mut recorder = Recorder::start(&format!("{} -- @puppet", probe("puppet")));
    recorder.facts();
    assert_ne!(recorder.ask("checksum")["result"], code);
    assert_eq!(Process::puppet().ask("checksum")["result"] == code, keeps_to_scope());
}

fn descendants_are_probed_from_their_first_call() {
    fs::write("twice.sh", format!("{0} 5; {0} 5", workload("family"))).unwrap();
    let line = format!("record -o trace {} -- sh twice.sh", probe("family"));
    let said = run(&mut tracer(&line)).exited(0).stdout;
    let made: i64 = said.lines().map(|line| Facts::parse(line)["calls"]).sum();
    let trace = Trace::complete("trace");
    assert!(made > 200 && trace.rows("calls").len() as i64 == made, "{said}");
    assert!(gaps_of(&trace, "not_probed").is_empty());
}

fn a_process_has_probes_while_it_is_in_the_group() {
    if !keeps_to_scope() {
        skip("this kernel cannot keep breakpoints to the scope");
    }
    let (group, elsewhere) = (Group::describing(), Group::describing());
    let (mut resident, mut visitor) = (group.puppet(), Process::puppet());
    let code = visitor.ask("checksum")["result"];
    let recorder = Recorder::start(&format!("--cgroup {} {}", group.dir(), probe("puppet")));
    group.take(&visitor);
    let early = visitor.ask("call 1");
    wait_until("it has breakpoints", || visitor.ask("checksum")["result"] != code);
    // Exits are placed before entries, so a breakpoint is not yet all of them.
    wait_until("it has them all", || {
        visitor.ask("checksum")["result"] == resident.ask("checksum")["result"]
    });
    let probed = visitor.ask("call 5");
    elsewhere.take(&visitor);
    wait_until("it has none", || visitor.ask("checksum")["result"] == code);
    resident.ask("call 3");
    let trace = recorder.stop();

    let calls = trace.of("calls", visitor.pid());
    assert_eq!(calls.iter().filter(|call| call.during(&probed)).count(), 5);
    assert_eq!(trace.of("calls", resident.pid()).len(), 3);
    let is_recorded = calls.iter().any(|call| call.during(&early));
    assert!(is_recorded || is_in_gap(&trace, "not_probed", early["from"]));
}

fn remapper(how: &str) -> Process {
    Process::workload("remap", &[how]).0
}

fn a_process_that_moves_its_code_lives() {
    for how in ["mremap", "mprotect", "rwx", "munmap"] {
        let mut recorder = Recorder::start(&format!("{} -- @remap {how}", probe("remap")));
        recorder.facts();
        assert_eq!(recorder.ask("call 2")["result"], 7, "{how}");
        assert_eq!(remapper(how).ask("call 2")["result"], 7, "{how}, outside the scope");
        recorder.close_input();
        recorder.finish().exited(0).says(&["runs a copy of the code"]);
        fs::remove_dir_all("trace").unwrap();
    }
}

fn moved_code_is_a_gap() {
    for (how, recorded) in [("later", 1), ("mremap", 0)] {
        let mut process = remapper(how);
        let recorder = Recorder::attach(&process, &probe("remap"));
        process.ask("call 1");
        process.ask("move");
        let missed = process.ask("call 2");
        assert_eq!(missed["result"], 7);
        let trace = recorder.stop();
        assert_eq!(trace.rows("calls").len(), recorded);
        assert!(is_in_gap(&trace, "not_probed", missed["from"]), "{how}");
        run(&mut tracer("report trace")).exited(0).says(&["a process had no probes"]);
        fs::remove_dir_all("trace").unwrap();
    }
}

fn only_a_process_with_breakpoints_is_stopped_and_only_once() {
    fs::copy(workload("remap"), "other").unwrap();
    let (mut probed, mut other) = (remapper("later"), Process::spawn(&mut Command::new("./other")));
    other.facts();
    let _recorder = Recorder::attach(&probed, &probe("remap"));
    other.ask("patch");
    for (process, stops) in [(&mut probed, 1), (&mut other, 0)] {
        process.ask("move");
        process.ask("protect 20");
        assert_eq!(process.ask("continued")["result"], stops);
    }
}

fn a_killed_recorder_leaves_no_trace_event() {
    if !keeps_to_scope() {
        skip("this kernel cannot keep breakpoints to the scope");
    }
    let (_tracefs, puppet) = (Mount::new("-t tracefs tracefs"), Process::puppet());
    let mut recorder = Recorder::attach(&puppet, &probe("puppet"));
    let defined = || fs::read_to_string("disk/uprobe_events").unwrap();
    let maps = run(Command::new("sh").args(["-c", "cat /proc/[0-9]*/cmdline"])).stdout;
    let group = maps.split('\0').skip_while(|word| *word != "tracer-cleaner").nth(1).unwrap();
    // A reading of the list can skip an event while other tests remove theirs.
    wait_until("its events are listed", || defined().contains(group));
    recorder.signal(Signal::KILL);
    recorder.finish();
    wait_until("its events are gone", || !defined().contains(group));
}
