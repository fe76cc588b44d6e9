//! `tracer ctl`.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::*;

tests! {
    flush_mark_status_and_stop,
    an_off_class_has_no_rows_and_a_gap,
    calls_that_are_off_leave_no_breakpoint,
    a_file_that_is_rewritten_while_calls_are_off_is_not_probed_again,
    a_class_that_was_left_out_can_be_switched_on,
    many_toggles_and_flushes_under_load_keep_the_invariants,
    only_the_owner_and_root_can_control,
    junk_and_silence_disturb_nothing,
}

const CLASSES: [&str; 5] = ["sched", "samples", "wait-stacks", "counters", "calls"];

fn with_every_class() -> String {
    format!("-e cpu-clock -F 499 --counters page-faults --probe {}:triple", workload("puppet"))
}

fn flush_mark_status_and_stop() {
    run(&mut tracer("ctl . status")).exited(1).says(&["no recorder"]);
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, "--flush-interval 1h");
    let child = puppet.ask("fork 1")["result"];
    let before = now();
    ctl("mark deploy --now");
    let after = now();
    ctl("flush");
    let live = Trace::open("trace");
    assert!(
        live.manifest["complete_until"].as_i64() >= Some(after)
            && live.of("exits", child).len() == 1
    );
    let [mark] = &live.rows("marks")[..] else { panic!() };
    assert!(
        mark["text"] == "deploy --now" && (before..after).contains(&mark.int("ts")),
        "{mark:?}"
    );

    let status = json("ctl trace status");
    assert!(status["pid"] == recorder.pid() && status["switches"].as_i64() > Some(0), "{status}");
    assert!(status["classes"]["sched"] == "on" && status["classes"]["calls"] == "off", "{status}");
    assert!(ctl("status").contains(&format!("pid {}", recorder.pid())));
    run(&mut tracer("ctl trace snapshot")).exited(1).says(&["--flight"]);
    run(&mut tracer("ctl trace enable calls")).exited(1).says(&["--probe"]);
    run(&mut tracer("ctl trace disable lifecycle")).exited(2).says(&["always on"]);

    ctl("stop");
    assert!(manifest("trace")["state"] == "complete" && !fs::exists("trace/.ctl").unwrap());
    recorder.finish().exited(0);
    run(&mut tracer("ctl trace flush")).exited(1).says(&["has ended"]);
}

fn work(puppet: &mut Process) -> (i64, i64) {
    let from = puppet.ask("spin 40")["from"];
    puppet.ask("call 10");
    puppet.ask("nap 2 20000");
    (from, puppet.ask("nap 1 1")["to"])
}

/// Returns which of [`CLASSES`] have rows that lie within that time.
fn recorded(trace: &Trace, (from, to): (i64, i64)) -> [bool; 5] {
    let has = |table, column| {
        let is_within = |row: &Row| row.int("ts") >= from && row.int("ts") <= to;
        trace.rows(table).iter().any(|row| is_within(row) && !row[column].is_null())
    };
    let stacks = trace
        .rows("waits")
        .iter()
        .any(|it| it.int("ts") >= from && it.end() <= to && !it["stack_id"].is_null());
    [
        has("runs", "dur"),
        has("samples", "period"),
        stacks,
        has("counters", "value"),
        has("calls", "dur"),
    ]
}

fn an_off_class_has_no_rows_and_a_gap() {
    let (mut puppet, mut spinner, sleeper) =
        (Process::puppet(), Process::puppet(), Process::puppet());
    let recorder = Recorder::attach(
        &puppet,
        &format!("-p {},{} {}", spinner.pid(), sleeper.pid(), with_every_class()),
    );
    spinner.tell("spin 1000000");
    let while_off = CLASSES.map(|class| {
        ctl(&format!("disable {class}"));
        let time = work(&mut puppet);
        ctl(&format!("enable {class}"));
        time
    });
    let afterwards = work(&mut puppet);
    let trace = recorder.stop();

    assert_eq!(recorded(&trace, afterwards), [true; 5]);
    let gaps =
        Vec::from_iter(trace.rows("gaps").into_iter().filter(|gap| gap["reason"] == "disabled"));
    for (class, (from, to)) in CLASSES.into_iter().zip(while_off) {
        let expected =
            CLASSES.map(|other| other != class && (class, other) != ("sched", "wait-stacks"));
        assert_eq!(recorded(&trace, (from, to)), expected, "{class}");
        let own = Vec::from_iter(gaps.iter().filter(|gap| gap["class"] == class));
        let (start, end) = (own[0].int("ts"), own[own.len() - 1].end());
        assert!(start < from && end > to && end - start == sum(own, "dur"), "{class}: {gaps:?}");
    }
    // Neither has had to switch for the recorder to find it again.
    let (off, end) = (while_off[0].1, trace.manifest["complete_until"].as_i64().unwrap());
    for pid in [spinner.pid(), sleeper.pid()] {
        let rows = [trace.of("runs", pid), trace.of("waits", pid)].concat();
        assert!(sum(rows.iter().filter(|row| row.int("ts") > off), "dur") >= end - while_off[1].0);
    }
    run(&mut tracer("report trace")).exited(0).says(&["sched was off for"]);
}

fn calls_that_are_off_leave_no_breakpoint() {
    let mut puppet = Process::puppet();
    let code = puppet.ask("checksum")["result"];
    let recorder = Recorder::attach(&puppet, &format!("--probe {}:triple", workload("puppet")));
    for _ in 0..3 {
        assert_ne!(puppet.ask("checksum")["result"], code);
        puppet.ask("call 10");
        ctl("disable calls");
        puppet.ask("call 1000");
        wait_until("the probes are gone", || puppet.ask("checksum")["result"] == code);
        ctl("enable calls");
    }
    let calls = recorder.stop().rows("calls");
    assert!(calls.len() == 30 && calls.iter().all(|call| call["ended"] == "return"), "{calls:?}");
}

fn a_file_that_is_rewritten_while_calls_are_off_is_not_probed_again() {
    fs::copy(workload("puppet"), "copy").unwrap();
    let mut puppet = Process::puppet();
    let line = format!("--probe ./copy:triple --probe {}:triple", workload("puppet"));
    let recorder = Recorder::attach(&puppet, &line);
    ctl("disable calls");
    fs::write("copy", "other code").unwrap();
    ctl("enable calls");
    puppet.ask("call 10");
    let trace = recorder.stop();
    assert!(trace.rows("gaps").iter().any(|gap| gap["reason"] == "file_changed"));
    assert_eq!(trace.rows("calls").len(), 10);
}

fn a_class_that_was_left_out_can_be_switched_on() {
    let mut puppet = Process::puppet();
    let recorder =
        Recorder::attach(&puppet, &format!("--classes lifecycle {}", with_every_class()));
    let before = work(&mut puppet);
    ctl("flush");
    assert_eq!(Trace::open("trace").rows("gaps"), []);
    CLASSES.iter().for_each(|class| drop(ctl(&format!("enable {class}"))));
    let after = work(&mut puppet);
    let trace = recorder.stop();
    assert_eq!([before, after].map(|time| recorded(&trace, time)), [[false; 5], [true; 5]]);
    assert_eq!(trace.manifest["settings"]["classes"].as_array().unwrap().len(), 6);
    let covers =
        |gap: &Row| gap["reason"] == "disabled" && gap.int("ts") < before.0 && gap.end() > before.1;
    let gaps = trace.rows("gaps");
    assert!(
        CLASSES.iter().all(|class| gaps.iter().any(|gap| gap["class"] == *class && covers(gap)))
    );
    assert!(
        trace
            .rows("waits")
            .iter()
            .any(|wait| wait["wake_source"] == "timer" && wait["throttled_dur"] == 0)
    );
}

fn many_toggles_and_flushes_under_load_keep_the_invariants() {
    let mut puppets = [0; 3].map(|_| Process::puppet());
    let pids = Vec::from_iter(puppets.iter().map(|puppet| puppet.pid().to_string())).join(",");
    let recorder = Recorder::start(&format!("-p {pids} {}", with_every_class()));
    let (mut on, mut seed, mut forks) = ([true; 5], 1u64, 0);
    for round in 0..scaled(widened(250, 1000), 30) {
        if round % 10 == 0 {
            let work =
                [&["pingpong 500"][..], &["fork 5", "call 100"], &["nap 50 1200", "spin 20"]];
            for (puppet, commands) in puppets.iter_mut().zip(work) {
                commands.iter().for_each(|command| puppet.tell(command));
            }
            forks += 5;
        }
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        // Half are of the class with the most to get wrong. Probes take long to remove.
        let class = [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 3, 4][(seed >> 60) as usize];
        on[class] ^= true;
        ctl(&format!("{} {}", if on[class] { "enable" } else { "disable" }, CLASSES[class]));
        let asked = now();
        ctl("flush");
        assert!(manifest("trace")["complete_until"].as_i64() >= Some(asked));
    }
    puppets.iter_mut().for_each(Process::close_input);
    let trace = recorder.ends();
    let exits = trace.rows("exits");
    assert_eq!(exits.iter().filter(|exit| exit["code"] == 7).count(), forks);

    let gaps = Vec::from_iter(trace.rows("gaps").into_iter().filter(|gap| gap["class"] == "sched"));
    let marks = trace.rows("marks");
    let off = Vec::from_iter(
        marks.iter().filter(|mark| mark["text"] == "ctl disabled sched").map(|mark| mark.int("ts")),
    );
    for row in [trace.rows("runs"), trace.rows("waits")].concat() {
        let next = off.get(off.partition_point(|&ts| ts <= row.int("ts")));
        assert!(next.is_none_or(|&ts| row.end() <= ts), "{row:?} lasts through {next:?}");
    }
    let unexplained = gaps.iter().filter(|gap| gap["reason"] != "disabled").count();
    assert!(unexplained <= off.len() / 20 + 1, "{unexplained} in {} toggles", off.len());
}

fn only_the_owner_and_root_can_control() {
    let puppet = Process::puppet();
    let mut command = tracer(&format!("record -o trace -p {}", puppet.pid()));
    let recorder = Recorder::spawn(command.env("SUDO_UID", "4242").env("SUDO_GID", "4242"));
    // This call makes the copy of tracer that any user can reach.
    confined("", "");
    let as_user = |uid: u32, line: &str| {
        let mut command = Command::new("./tracer");
        run(command.args(line.split(" ")).uid(uid).gid(uid))
    };
    as_user(NOBODY, "ctl trace stop").exited(1).says(&["owner and root"]);
    // Other users are refused even after the owner has shared the trace.
    for path in ["trace", "trace/.ctl"] {
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        as_user(NOBODY, "ctl trace stop").exited(1).says(&["owner and root"]);
        as_user(NOBODY, "ctl trace mark theirs").exited(1);
    }
    fs::set_permissions("trace/.ctl", Permissions::from_mode(0o600)).unwrap();
    as_user(4242, "ctl trace mark mine").exited(0);
    let marks = recorder.stop().rows("marks");
    assert!(marks.len() == 1 && marks[0]["text"] == "mine", "{marks:?}");
}

fn junk_and_silence_disturb_nothing() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "");
    let connect = || UnixStream::connect("trace/.ctl").unwrap();
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", recorder.pid())).unwrap().count();
    let before = descriptors();
    let silent = Vec::from_iter((0..300).map(|_| connect()));
    let junk: [&[u8]; 5] =
        [b"\n", b"\xff\0\x1b[2J\n", b"{\"enable\":\"everything\"}\n", b"\"sto", &[b'['; 1 << 20]];
    for bytes in junk {
        let (mut stream, mut answer) = (connect(), String::new());
        let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(std::net::Shutdown::Write));
        let _ = stream.read_to_string(&mut answer);
        assert!(answer.contains("refused"), "{answer}");
    }
    let child = puppet.ask("fork 1")["result"];
    ctl("flush");
    assert!(descriptors() < before + 50);
    let trace = recorder.stop();
    trace.assert_whole();
    assert!(trace.of("exits", child).len() == 1 && trace.rows("marks").is_empty());
    drop(silent);
}
