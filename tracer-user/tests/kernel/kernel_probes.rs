//! Probes in the kernel: tracepoints against perf's counts, and system calls and kernel functions
//! against what the workload did.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

tests! {
    tracepoints_have_the_running_kernels_fields_for_the_scope_alone,
    tracepoints_are_counted_as_perf_counts_them_at_the_same_time,
    tracepoints_that_do_not_fit_are_a_gap,
    system_calls_are_calls,
    short_system_calls_are_counted_and_one_that_hangs_is_kept,
    a_slow_system_call_fires_its_trigger,
    kernel_functions_are_calls_or_are_refused,
    a_misspelt_name_gets_suggestions,
}

const ENOENT: i64 = -2;

fn puppet() -> Process {
    Process::workload("in_kernel", &[]).0
}

fn named(rows: &[Row], column: &str, name: &str) -> Vec<Row> {
    rows.iter().filter(|row| row[column] == name).cloned().collect()
}

fn fields(event: &Row) -> Value {
    serde_json::from_str(event["fields"].as_str().unwrap()).unwrap()
}

fn await_syscall(puppet: &Process, number: libc::c_long) {
    wait_until("it is in the system call", || {
        let text = fs::read_to_string(format!("/proc/{}/syscall", puppet.pid())).unwrap();
        text.starts_with(&format!("{number} "))
    });
}

fn tracepoints_have_the_running_kernels_fields_for_the_scope_alone() {
    let (mut puppet, mut stranger) = (puppet(), puppet());
    let probes = "--probe tracepoint:signal:signal_d* --probe tracepoint:*:task_rename \
                  --probe tracepoint:sched:sched_process_exec --probe tracepoint:syscalls:sys_exit_chdir \
                  --probe tracepoint:timer:hrtimer_start";
    let recorder = Recorder::attach(&puppet, probes);
    stranger.ask("signal 7");
    for command in ["signal 5", "chdir 1", "exec", "sleep 1", "rename"] {
        puppet.ask(command);
    }
    ctl("disable calls");
    puppet.ask("signal 3");
    let trace = recorder.stop();

    let events = trace.rows("events");
    let mut signals = named(&events, "name", "signal:signal_deliver");
    signals.retain(|event| fields(event)["sig"] == libc::SIGUSR1);
    assert_eq!(signals.len(), 5, "{events:?}");
    assert_eq!(fields(&signals[0])["code"], libc::SI_TKILL);
    assert_eq!(trace.task(&signals[0], "task_id")["pid"], puppet.pid());
    let stack = &trace.stacks(&signals[..1])[0];
    assert!(["get_signal", "main"].iter().all(|it| stack.contains(&it.to_string())), "{stack:?}");
    let last = |name| fields(named(&events, "name", name).last().expect(name));
    assert_eq!(last("sched:sched_process_exec")["filename"], "/proc/self/exe");
    assert_eq!(last("syscalls:sys_exit_chdir")["ret"], ENOENT);
    assert_eq!(last("task:task_rename")["newcomm"], "token=***");
    let timer = last("timer:hrtimer_start");
    assert!(timer["function"].as_str().unwrap().starts_with("kernel-"), "{timer}");
    let gaps = named(&trace.rows("gaps"), "class", "events");
    assert!(gaps.iter().any(|gap| gap["reason"] == "disabled"), "{gaps:?}");

    let rows = json("report trace --by event");
    let row = rows.as_array().unwrap().iter().find(|it| it["name"] == "signal:signal_deliver");
    assert!(row.is_some_and(|row| row["events"] == 5), "{rows}");
    assert!(run(&mut tracer("report trace")).exited(0).stdout.contains("TRACEPOINTS"));
    run(&mut tracer("export trace --format chrome -o timeline.json")).exited(0);
    assert_eq!(fs::read_to_string("timeline.json").unwrap().matches("signal_deliver").count(), 5);
}

/// perf runs inside the recording, so this also shows that its events are not withheld from it.
fn tracepoints_are_counted_as_perf_counts_them_at_the_same_time() {
    need_program("perf");
    if !fs::exists("/sys/kernel/tracing/events").unwrap() {
        // The test has a mount namespace of its own.
        run(Command::new("mount").args(["-t", "tracefs", "none", "/sys/kernel/tracing"])).exited(0);
    }
    let names = ["signal:signal_deliver", "syscalls:sys_enter_chdir"];
    let probes = names.map(|name| format!("--probe tracepoint:{name}")).join(" ");
    let perf = format!("perf stat -x , -o counts -e {} @in_kernel", names.join(","));
    let mut recorder = Recorder::start(&format!("{probes} -- {perf}"));
    let pid = recorder.facts()["pid"];
    recorder.ask("signal 300");
    recorder.ask("chdir 500");
    recorder.close_input();
    let trace = recorder.ends();

    let (events, counts) = (trace.of("events", pid), fs::read_to_string("counts").unwrap());
    for (name, expected) in names.into_iter().zip([300, 500]) {
        let line = counts.lines().find(|line| line.contains(name)).unwrap();
        let counted: usize = line.split(',').next().unwrap().parse().unwrap();
        assert_eq!((named(&events, "name", name).len(), counted), (expected, expected), "{name}");
    }
}

fn tracepoints_that_do_not_fit_are_a_gap() {
    let mut puppet = puppet();
    let line = "--classes calls --buffer-size 64K --probe tracepoint:syscalls:sys_enter_chdir";
    let recorder = Recorder::attach(&puppet, line);
    recorder.freeze();
    puppet.ask("chdir 5000");
    recorder.signal(Signal::CONT);
    let trace = recorder.stop();
    let gaps = named(&trace.rows("gaps"), "class", "events");
    let lost = sum(&named(&gaps, "reason", "ring_full"), "lost");
    assert!(lost > 0);
    assert_eq!(trace.rows("events").len() as i64 + lost, 5000);
}

fn system_calls_are_calls() {
    let (mut puppet, mut stranger) = (puppet(), puppet());
    let probes = ["chdir", "nanosleep", "execve", "clone*", "rt_sigreturn"];
    let probes = probes.map(|name| format!("--probe syscall:{name}")).join(" ");
    let own = format!("--probe {}:signal_self", workload("in_kernel"));
    let recorder = Recorder::attach(&puppet, &format!("{probes} {own} --args str"));
    stranger.ask("chdir 2");
    for command in ["chdir 3", "untouched", "signal 2", "exec", "sleep 1"] {
        puppet.ask(command);
    }
    let slept = puppet.ask("sleep 100");
    let trace = recorder.stop();

    let all = trace.rows("calls");
    let calls = named(&all, "module", "[syscall]");
    assert_eq!(named(&all, "function", "signal_self").len(), 1);
    assert!(calls.iter().all(|call| call["ended"] == "return"), "{calls:?}");
    let of = |name| named(&calls, "function", name);
    let counts = ["chdir", "rt_sigreturn", "clone", "execve", "nanosleep"].map(|it| of(it).len());
    assert_eq!(counts, [4, 2, 1, 1, 2], "{calls:?}");
    assert!(of("chdir").iter().all(|call| call["retval"] == ENOENT));
    let path = |call: &Row| call["text_args"][0].clone();
    assert_eq!(path(&of("chdir")[0]), "/absent?password=***");
    assert_eq!(path(&of("chdir")[3]), "/absent/untouched");
    assert_eq!(path(&of("execve")[0]), "/proc/self/exe");

    let sleep = of("nanosleep").pop().unwrap();
    assert!(sleep.during(&slept) && sleep.end() <= slept["to"] && sleep.int("dur") >= 100 * MS);
    let cpu = sleep["cpu_dur"].as_i64();
    assert!(cpu.is_none_or(|cpu| cpu < sleep.int("dur") / 2), "{sleep:?}");
    let answer = run(&mut tracer("explain trace --slowest nanosleep")).exited(0).stdout;
    assert!(answer.starts_with("nanosleep took") && answer.contains("sleeping"), "{answer}");
}

fn short_system_calls_are_counted_and_one_that_hangs_is_kept() {
    let mut puppet = puppet();
    let line = "--probe syscall:chdir --probe syscall:nanosleep --min-duration 50ms --args 2 \
                --counters page-faults --flush-interval 100ms";
    let mut recorder = Recorder::attach(&puppet, line);
    puppet.ask("chdir 1000");
    puppet.ask("sleep 300");
    puppet.tell("sleep 1000000");
    await_syscall(&puppet, libc::SYS_nanosleep);
    let since = now();
    wait_until("the call is long", || now() - since > 60 * MS);
    recorder.catch_up();
    let trace = recorder.stop();

    let calls = trace.rows("calls");
    let short = sum(&gaps_of(&trace, "filtered"), "lost") / 2;
    assert_eq!(named(&calls, "function", "chdir").len() as i64 + short, 1000);
    let [slept, hung] = &named(&calls, "function", "nanosleep")[..] else { panic!("{calls:?}") };
    assert!(slept.int("dur") >= 300 * MS && slept["args"][1] == 0, "{slept:?}");
    assert!(hung["ended"] == "cut" && hung.int("seen_dur") >= 60 * MS, "{hung:?}");
    assert!(trace.rows("call_counters").iter().any(|it| it["call_id"] == slept["call_id"]));
}

fn a_slow_system_call_fires_its_trigger() {
    let mut puppet = puppet();
    let line = "--probe syscall:nano* --flight 1m --trigger call:nanosleep>50ms";
    let mut recorder = Recorder::attach(&puppet, line);
    ctl("disable calls");
    puppet.ask("sleep 60");
    ctl("enable calls");
    puppet.ask("sleep 60");
    puppet.close_input();
    recorder.finish().exited(0).says(&["fired: nanosleep took"]);
    assert_eq!(manifest("trace/incident-1")["incident"]["fired"], 1);
}

/// A host may refuse fentry programs, but a guest on x86-64 must not.
fn kernel_functions_are_calls_or_are_refused() {
    let mut puppet = puppet();
    let probes = "--probe kernel:hrtimer_nanosleep --probe kernel:user_path_at* --args 3";
    if !in_guest() || cfg!(target_arch = "aarch64") {
        let trial = run(&mut tracer(&format!("record -o trial {probes} -- true")));
        if trial.code != Some(0) {
            trial.says(&[
                "the kernel refused to probe hrtimer_nanosleep",
                "remedy: probe a tracepoint",
            ]);
            return assert!(!fs::exists("trial").unwrap());
        }
    }
    let recorder = Recorder::attach(&puppet, &format!("{probes} --probe syscall:nanosleep"));
    puppet.ask("chdir 3");
    let slept = puppet.ask("sleep 50");
    let calls = recorder.stop().rows("calls");

    let [inner] = &named(&calls, "function", "hrtimer_nanosleep")[..] else { panic!("{calls:?}") };
    assert_eq!(inner.outline(), "1 hrtimer_nanosleep return 0");
    assert!(inner["args"][0] == 50 * MS && inner.int("dur") >= 50 * MS && inner.during(&slept));
    let outer = &named(&calls, "function", "nanosleep")[0];
    assert!(outer.int("ts") <= inner.int("ts") && inner.end() <= outer.end());
    let lookups =
        calls.iter().filter(|it| it["function"].as_str().unwrap().starts_with("user_path"));
    assert_eq!(Vec::from_iter(lookups.map(|it| it.int("retval") as i32)), [ENOENT as i32; 3]);
}

fn a_misspelt_name_gets_suggestions() {
    for (probe, said) in [
        ("tracepoint:sched:sched_swich", "Nearest names: sched:sched_switch"),
        ("tracepoint:shed:sched_switch", "Nearest names: sched:sched_switch"),
        ("tracepoint:sched_switch", "expected tracepoint:GROUP:NAME"),
        ("tracepoint:*:*", "use a narrower glob"),
        ("syscall:fsinc", "Nearest names: fsync"),
        ("kernel:vfs_raed", "Nearest names: vfs_read"),
        ("kprobe:vfs_read", "write it as kernel:vfs_read"),
    ] {
        let output = run(&mut tracer(&format!("record -o trace --probe {probe} -- true")));
        assert_ne!(output.says(&[said]).code, Some(0));
    }
}
