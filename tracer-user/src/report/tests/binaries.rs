//! `--by binary`, and the summary's lines about cut and nameless stacks.

use serde_json::{Value, json};

use super::{pick, report_on};
use tracer_format::fixtures::{Stored, run, stacks, task, wait};
use tracer_format::schema::*;

/// Each stack, with its numbers of samples and of waits, and the reason why it is cut.
type Case = (&'static str, i64, i64, Option<CutReason>);

const MIXED: &[Case] = &[
    ("work; main; ? in /lib/libc.so.6", 50, 0, None),
    ("? in /lib/libz.so; ? in /lib/libz.so; main", 30, 0, None),
    ("crunch in /lib/libasm.so", 20, 0, Some(CutReason::NoUnwindTable)),
    ("schedule in [kernel]; ? in /lib/libc.so.6; main", 0, 40, None),
    ("schedule in [kernel]; crunch in /lib/libasm.so", 0, 10, Some(CutReason::NoUnwindTable)),
];

fn rows(cases: &[Case]) -> Rows {
    let mut rows = stacks(cases.iter().map(|case| case.0));
    for frame in &mut rows.frames {
        let is_library = frame.module.as_deref().is_some_and(|path| path.starts_with("/lib"));
        frame.build_id = is_library.then(|| "ab".into());
        frame.address = frame.module.as_deref().filter(|path| !path.starts_with("//")).map(|_| 1);
    }
    for (stack, &(_, samples, waits, cut_reason)) in rows.stacks.iter_mut().zip(cases) {
        (stack.complete, stack.cut_reason) = (cut_reason.is_none(), cut_reason);
        let stack_id = Some(stack.stack_id);
        for _ in 0..samples {
            let ts = rows.samples.len() as Nanos;
            let event = "cpu-clock".into();
            let task_id = TaskId(1);
            rows.samples.push(Sample {
                ts,
                cpu: 0,
                task_id,
                event,
                period: 1,
                cpu_dur: Some(1),
                stack_id,
                async_id: None,
            });
        }
        for _ in 0..waits {
            let ts = rows.waits.len() as Nanos;
            rows.waits.push(Wait { stack_id, ..wait(2, ts, ts + 1, Some(WaitReason::Sleep), 0) });
        }
    }
    let tasks = vec![task(1, 1, "busy"), task(2, 2, "sleepy")];
    Rows { tasks, runs: vec![run(1, 0, 0, 5000, State::Running)], ..rows }
}

fn printed(rows: Rows, flags: &str) -> String {
    report_on(&Stored::new(rows, 5000, json!({})).path(), flags).0
}

fn columns(rows: Rows, flags: &str, keys: &str) -> Value {
    let text = printed(rows, &format!("--by binary --format json {flags}"));
    pick(&serde_json::from_str(&text).unwrap(), keys)
}

#[test]
fn a_stack_counts_once_for_each_of_its_binaries_and_is_cut_in_the_last() {
    let keys = "module samples cut_samples nameless_samples waits cut_waits nameless_waits fix";
    assert_eq!(
        columns(rows(MIXED), "", keys),
        json!([
            ["/lib/libc.so.6", 50, 0, 50, 40, 0, 40, "debug_symbols"],
            ["/lib/libz.so", 30, 0, 30, 0, 0, 0, "debug_symbols"],
            ["/lib/libasm.so", 20, 20, 0, 10, 10, 0, "unwind_tables"],
            ["/bin/app", 80, 0, 0, 40, 0, 0, null],
            ["[kernel]", 0, 0, 0, 50, 0, 0, null],
        ])
    );
    assert_eq!(
        columns(rows(MIXED), "--comm sleepy -n 2", "module samples cut_share cut_reason"),
        json!([["/lib/libc.so.6", 0, 0.0, null], ["/lib/libasm.so", 0, 1.0, "no_unwind_table"]])
    );
    assert_eq!(printed(rows(MIXED), "--by binary --format csv").lines().count(), 6);
    let text = printed(rows(MIXED), "--by binary");
    assert!(text.contains("unwind tables   build it") && !text.contains("perf map"), "{text}");
}

#[test]
fn each_cause_has_its_own_fix_or_none() {
    for (stack, cut_reason, fix) in [
        ("?", None, json!("keep_symbols")),
        ("? in //anon", None, json!("perf_map")),
        ("? in //anon", Some(CutReason::Runtime), Value::Null),
        ("Builtins_JSEntry in /bin/node", Some(CutReason::NoUnwindTable), Value::Null),
        ("f in [jit]", Some(CutReason::Generated), json!("frame_pointers")),
        ("? in [kernel]", None, json!("kernel_symbols")),
        ("? in [kernel]; seccomp in [kernel]", None, Value::Null),
        ("? in [vdso]", None, Value::Null),
        ("? in /lib/libz.so", Some(CutReason::Unreadable), json!("file_timeout")),
        ("recurse", Some(CutReason::TooDeep), Value::Null),
    ] {
        let rows = rows(&[(stack, 1, 0, cut_reason)]);
        assert_eq!(columns(rows, "", "fix"), json!([[fix]]), "{stack}");
    }
}

#[test]
fn a_trace_from_before_the_reasons_still_has_its_shares() {
    let mut old = rows(&MIXED[2..3]);
    old.stacks[0].cut_reason = None;
    assert_eq!(columns(old, "", "cut_share cut_reason fix"), json!([[1.0, null, null]]));
}

#[test]
fn the_summary_names_a_binary_only_if_it_spoils_many_stacks() {
    let text = printed(rows(MIXED), "");
    let lines = Vec::from_iter(text.lines().rev().take(3));
    assert!(
        lines[1].starts_with("20% of samples lose their callers in libasm.so; build"),
        "{text}"
    );
    assert!(lines[2].starts_with("30% of samples are nameless in libz.so; install"), "{text}");
    assert!(lines[0].contains("--by binary") && text.lines().all(|line| line.len() <= 100));

    let rare = [("work; main", 2000, 0, None), (MIXED[2].0, 15, 0, MIXED[2].3), MIXED[3]];
    let few = [(MIXED[1].0, 9, 0, None)];
    for cases in [&rare[..], &few] {
        let summary: Value = serde_json::from_str(&printed(rows(cases), "--format json")).unwrap();
        assert_eq!(summary["stack_flaws"], json!([]));
    }
}
