//! Hosts that allow less: what `record` and `doctor` say and do there.

use std::fs;

use rustix::fs::StatVfsMountFlags;
use serde_json::Value;

use crate::refusals::refused;
use crate::support::*;

tests! {
    no_privilege,
    no_btf,
    an_old_kernel,
    a_low_file_limit,
    no_file_limit_fails_obscurely,
    two_capabilities_are_enough,
    the_capabilities_can_be_the_files,
    doctor_lists_what_the_manifest_does,
    doctor_lists_the_runtimes_that_are_running,
}

fn cannot_record(how: &str, phrases: &[&str]) {
    refused(&mut confined(how, "record -o trace"), phrases);
    let mut doctor = run(&mut confined(how, "doctor")).exited(1);
    doctor.stderr += &doctor.stdout;
    doctor.says(phrases);
}

fn no_privilege() {
    cannot_record("nobody", &["CAP_BPF", "CAP_PERFMON", "sudo"]);
}

fn no_btf() {
    cannot_record("no-btf", &["/sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF"]);
}

/// A kernel that is too old shows as types missing from its BTF.
fn an_old_kernel() {
    let mut btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let name = b"\0btf_trace_sched_switch\0";
    let at = btf.windows(name.len()).position(|bytes| bytes == name).unwrap();
    btf[at + 1] = b'x';
    fs::write("btf", btf).unwrap();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    cannot_record("btf=btf", &[release.trim(), "6.1", "upgrade"]);
}

fn a_low_file_limit() {
    refused(&mut confined("files=16", "record -o trace"), &["16", "ulimit -n"]);
}

fn no_file_limit_fails_obscurely() {
    for limit in (8..320).step_by(scaled(12, 60) as usize) {
        let output = run(&mut confined(&format!("files={limit}"), "record -o trace -- true"));
        if output.code == Some(0) {
            let trace = Trace::complete("trace");
            assert!(trace.has_feature("samples") && trace.rows("exits").len() == 1);
            return;
        }
        output.exited(1).says(&["ulimit -n"]);
        assert!(!fs::exists("trace").unwrap(), "with {limit} files");
    }
}

fn two_capabilities_are_enough() {
    let mut recorder =
        Recorder::spawn(&mut confined("capabilities", "record -o trace -- ./puppet"));
    let pid = recorder.facts()["pid"];
    recorder.ask("spin 200");
    let child = recorder.ask("fork 1")["result"];
    recorder.close_input();
    let trace = recorder.ends();
    trace.assert_whole();
    assert_eq!(trace.traced_pids(), [pid, child].into());
    assert_eq!(trace.of("execs", pid)[0]["argv"][0], "./puppet");
    // Debian's kernels keep perf events to CAP_SYS_ADMIN; the manifest must tell the truth.
    assert_eq!(trace.has_feature("samples"), !trace.rows("samples").is_empty());
    run(&mut confined("capabilities", "doctor")).exited(0);
}

/// The test sets the capabilities as `setcap` does, which also closes much of `/proc/self`.
fn the_capabilities_can_be_the_files() {
    const EFFECTIVE_V2: u32 = 0x0200_0001;
    let perfmon_and_bpf = 1 << (38 - 32) | 1 << (39 - 32);
    let attribute = [EFFECTIVE_V2, 0, 0, perfmon_and_bpf, 0].map(u32::to_le_bytes).concat();
    fs::copy(tracer_path(), "tracer").unwrap();
    let flags = rustix::fs::XattrFlags::empty();
    let ignored = rustix::fs::statvfs(".").unwrap().f_flag.contains(StatVfsMountFlags::NOSUID);
    if ignored || rustix::fs::setxattr("tracer", "security.capability", &attribute, flags).is_err()
    {
        skip("this file system has no file capabilities");
    }
    run(&mut confined("nobody", "record -o trace -- true")).exited(0);
    assert_eq!(Trace::complete("trace").rows("exits").len(), 1);
}

fn doctor_lists_the_runtimes_that_are_running() {
    ["python3", "node"].into_iter().for_each(need_program);
    let python = ("/usr/bin/python3", "-c", "print('ready=1', flush=True); input()");
    let node = ("node", "-e", "console.log('ready=1'); process.stdin.resume()");
    let _running = [python, python, node].map(|(program, flag, script)| {
        let mut process = Process::spawn(std::process::Command::new(program).args([flag, script]));
        process.facts();
        process
    });
    let text = run(&mut tracer("doctor")).exited(0).stdout;
    let lines = Vec::from_iter(text.lines().filter(|line| line.starts_with("ok      runtime")));
    assert_eq!(lines.len(), 2, "{text}");
    assert!(
        lines[0].contains("CPython 3.") && lines[0].contains("2 processes of /usr/bin/python3"),
        "{text}"
    );
    assert!(lines[1].contains("1 process of"), "{text}");
    eprintln!("{text}");
}

fn doctor_lists_what_the_manifest_does() {
    let trace = record("-- true");
    for name in ["wake_sources", "kernel_reads", "samples", "kernel_symbols"] {
        assert!(trace.has_feature(name), "{}", trace.manifest["features"][name]);
    }
    let text = run(&mut tracer("doctor")).exited(0).stdout;
    let json = run(&mut tracer("doctor --format json")).exited(0).stdout;
    let json = serde_json::from_str::<Value>(&json).unwrap().to_string();
    for name in trace.manifest["features"].as_object().unwrap().keys() {
        assert!(text.contains(name) && json.contains(name), "no {name} in {text} or {json}");
    }
}
