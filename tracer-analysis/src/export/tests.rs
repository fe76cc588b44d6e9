//! These tests export a small trace whose every profile can be worked out by hand. The tests in
//! `tracer-user/tests/kernel/exports.rs` check that other tools can read the exports.

use anyhow::Result;
use serde_json::{Value, json};

use super::*;
use crate::{Filter, Moment, Selection, Window};
use tracer_format::fixtures::{Stored, call, contained, gap, run, task, wait};
use tracer_format::schema::WaitReason::{Futex, Poll};
use tracer_format::schema::*;

fn stack(id: i64, root_first: &[&str]) -> Stack {
    let functions = root_first.iter().rev().map(|&name| name.into()).collect();
    Stack {
        stack_id: StackId(id),
        functions,
        frame_ids: Vec::new(),
        complete: true,
        cut_reason: None,
    }
}

fn sample(ts: Nanos, event: &str, stack: i64) -> Sample {
    let (task_id, stack_id) = (TaskId(1), Some(StackId(stack)));
    Sample {
        ts,
        cpu: 0,
        task_id,
        event: event.into(),
        period: 1,
        cpu_dur: Some(100),
        stack_id,
        async_id: None,
    }
}

/// Task 1, `app`, is in a call of `serve` from 100 to 800. Task 2, `idle`, runs in a container,
/// wakes `app`, and is never sampled.
fn rows() -> Rows {
    Rows {
        tasks: vec![task(1, 1, "app"), contained(task(2, 2, "idle"), "abc", "db", None)],
        runs: vec![
            run(1, 0, 0, 150, State::Running),
            run(1, 0, 150, 200, State::Sleeping),
            run(1, 0, 500, 600, State::Preempted),
            run(2, 1, 400, 470, State::Sleeping),
            run(1, 0, 900, 1000, State::Running),
        ],
        waits: vec![
            Wait {
                stack_id: Some(StackId(3)),
                waker_task_id: Some(TaskId(2)),
                ..wait(1, 200, 500, Some(Futex), 50)
            },
            Wait { throttled_dur: Some(240), ..wait(1, 600, 900, None, 60) },
            Wait { runq_dur: None, ..wait(2, 0, 400, Some(Poll), 0) },
            Wait { cpu: None, ..wait(2, 470, 1000, Some(Poll), 0) },
        ],
        samples: vec![
            sample(50, "cycles", 1),
            sample(120, "cycles", 2),
            sample(550, "cycles", 2),
            sample(560, "cpu-clock", 2),
        ],
        stacks: vec![
            stack(1, &["main"]),
            stack(2, &["main", "serve", "ns::parse(int)"]),
            stack(3, &["main", "serve", "lock"]),
        ],
        calls: vec![call(1, 1, "serve", 100, Some(700)), call(2, 1, "serve", 950, None)],
        gaps: vec![gap(Class::Wakeups, 10, 20, Some(1))],
        ..Rows::default()
    }
}

fn exported(
    rows: Rows,
    from: Nanos,
    write: impl Fn(&Source, &mut Vec<u8>) -> Result<()>,
) -> Result<String> {
    let stored = Stored::new(rows, 1000, json!({}));
    let trace = tracer_format::store::Trace::open(Some(&stored.path()))?;
    let window = Window::new(&trace, Some(Moment::AfterStart(from)), None)?.unwrap();
    let (selection, mut out) = (Selection::new(trace, window, Filter::default())?, Vec::new());
    write(&Source { selection: &selection, progress: &|_, _| {} }, &mut out)?;
    Ok(String::from_utf8_lossy(&out).into())
}

fn lines(rows: Rows, from: Nanos, query: ProfileQuery) -> Vec<String> {
    let text = exported(rows, from, |source, out| folded(&Profile::read(source, &query)?, out));
    text.unwrap().lines().map(Into::into).collect()
}

fn of(time: Time) -> ProfileQuery {
    ProfileQuery { time, ..ProfileQuery::default() }
}

fn within(function: &str) -> ProfileQuery {
    ProfileQuery { within: Some(function.into()), ..of(Time::Wait) }
}

#[test]
fn cpu_time_is_counted_once_though_two_events_measure_it() {
    let expected = ["app;main 100", "app;main;serve;ns::parse(int) 200"];
    assert_eq!(lines(rows(), 0, of(Time::Cpu)), expected);
}

#[test]
fn waiting_without_a_stack_is_kept_and_split_by_what_it_was() {
    assert_eq!(
        lines(rows(), 0, of(Time::Wait)),
        [
            "app;[no stack];[runq] 60",
            "app;[no stack];[throttled] 240",
            "app;main;serve;lock;[futex] 250",
            "app;main;serve;lock;[runq] 50",
            "db;idle;[no stack];[poll or runq] 400",
            "db;idle;[no stack];[poll] 530",
        ]
    );
}

#[test]
fn wall_time_adds_up_to_each_threads_lifetime_in_any_window() {
    for from in (0..1000).step_by(111) {
        let lines = lines(rows(), from, of(Time::Wall));
        for thread in ["app;", "db;idle;"] {
            let own = lines.iter().filter(|line| line.starts_with(thread));
            let durs = own.map(|line| line.rsplit_once(' ').unwrap().1.parse::<Nanos>().unwrap());
            assert_eq!(durs.sum::<Nanos>(), 1000 - from, "{lines:?}");
        }
    }
}

#[test]
fn reasons_and_exclusions_narrow_a_profile() {
    let reasons = vec![Reason::Blocked(Futex), Reason::Throttled];
    assert_eq!(
        lines(rows(), 0, ProfileQuery { reasons, ..of(Time::Wait) }),
        ["app;[no stack];[throttled] 240", "app;main;serve;lock;[futex] 250"]
    );
    for glob in ["*pars*", "ns::parse"] {
        let query = ProfileQuery { exclude: vec![glob.into()], ..of(Time::Cpu) };
        assert_eq!(lines(rows(), 0, query), ["app;main 100"]);
    }
}

#[test]
fn within_follows_calls_even_without_an_end_or_else_stacks() {
    let stacks = ["app;main;serve;lock;[futex] 250", "app;main;serve;lock;[runq] 50"];
    let with = |runq, throttled| {
        let rest = [("runq", runq), ("throttled", throttled)];
        let rest = rest.map(|(what, dur)| format!("app;[no stack];[{what}] {dur}"));
        [rest, stacks.map(String::from)].concat()
    };
    assert_eq!(lines(rows(), 0, within("serve")), with(40, 160));
    assert_eq!(lines(rows(), 0, within("lock")), with(60, 240));
    assert!(lines(rows(), 0, within("absent")).is_empty());
    let mut stuck = rows();
    stuck.calls[0] = Call {
        dur: None,
        seen_dur: stuck.calls[0].dur,
        end_task_id: None,
        ..stuck.calls[0].clone()
    };
    assert_eq!(lines(stuck, 0, within("serve")), with(40, 160));
}

#[test]
fn within_refuses_the_waits_of_a_call_that_shares_its_thread() {
    let shared = |name, goroutine| {
        let call = Call { goroutine, own_thread: false, ..call(1, 2, name, 0, Some(1000)) };
        Rows { calls: vec![call], ..rows() }
    };
    let refusal = |rows, query| {
        let read = exported(rows, 0, |source, _| Profile::read(source, &query).map(drop));
        read.unwrap_err().to_string()
    };
    let on_cpu = |name| ProfileQuery { time: Time::Cpu, ..within(name) };
    for (goroutine, said) in [(Some(7), "in a goroutine"), (None, "in a coroutine")] {
        assert!(refusal(shared("serve", goroutine), within("serve")).contains(said));
        let cpu = lines(shared("serve", goroutine), 0, on_cpu("serve"));
        assert_eq!(cpu, ["app;main;serve;ns::parse(int) 200"]);
    }
    assert!(refusal(shared("app:request", None), on_cpu("request")).contains("span with an id"));
    let mut unprobed = Rows { calls: Vec::new(), ..rows() };
    unprobed
        .stacks
        .iter_mut()
        .for_each(|it| *it.functions.last_mut().unwrap() = "runtime.goexit".into());
    assert!(refusal(unprobed, within("serve")).contains("in a goroutine"));
}

#[test]
fn hostile_names_stay_text_in_folded_stacks_and_svg() {
    let hostile = || {
        let mut rows = rows();
        rows.tasks[0].comm = "# a;b\n\x1b".into();
        rows.stacks[0] = stack(1, &["</text><script>x&\u{ffff}", "worker 7"]);
        rows
    };
    assert_eq!(
        lines(hostile(), 0, of(Time::Cpu))[0],
        r"\x23 a\x3bb\n\x1b;</text><script>x&\u{ffff};worker\x207 100"
    );
    let svg = exported(hostile(), 0, |source, out| {
        flamegraph(&Profile::read(source, &of(Time::Cpu))?, "<b>", &["<i>".into()], out)
    });
    let svg = svg.unwrap();
    assert!(svg.contains("&lt;script&gt;x&amp;") && svg.contains("all (300 ns"));
    assert!(!["<script>x", "<b>", "<i>", "\x1b", "\u{ffff}"].iter().any(|it| svg.contains(it)));
}

#[test]
fn a_box_too_narrow_to_draw_is_left_to_its_parent() {
    let boxes = exported(rows(), 0, |source, out| {
        for node in Profile::read(source, &of(Time::Wait))?.tree(3) {
            out.extend(
                format!("{} {} {}+{};", node.depth, node.name, node.start, node.dur).bytes(),
            );
        }
        Ok(())
    });
    let expected =
        "0 app 0+600;0 db 600+930;1 idle 600+930;2 [no stack] 600+930;3 [poll] 1000+530;";
    assert_eq!(boxes.unwrap(), expected);
}

fn chrome_events(rows: Rows, from: Nanos) -> Vec<Value> {
    let text = exported(rows, from, |source, out| chrome(source, out).map(drop)).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["traceEvents"].as_array().unwrap().clone()
}

#[test]
fn a_threads_slices_cover_the_window_and_its_calls_are_on_another_track() {
    let events = chrome_events(rows(), 100);
    let mut own: Vec<_> = events.iter().filter(|it| it["tid"] == 1 && it["ph"] == "X").collect();
    own.retain(|event| event["name"] != "woken");
    own.sort_by_key(|event| (event["ts"].as_f64().unwrap() * 1000.0) as i64);
    assert_eq!(
        Value::from_iter(own.iter().map(|it| json!([it["name"], it["ts"], it["dur"]]))),
        json!([
            ["running", 0.1, 0.1],
            ["futex", 0.2, 0.25],
            ["runnable", 0.45, 0.05],
            ["running", 0.5, 0.1],
            ["throttled and runnable", 0.6, 0.3],
            ["running", 0.9, 0.1],
        ])
    );
    assert!(events.iter().any(|it| it["name"] == "serve (unwound)" && it["ph"] == "i"));
}

#[test]
fn a_pid_that_is_used_again_is_another_process() {
    let mut rows = rows();
    (rows.tasks[1].pid, rows.tasks[1].tid) = (Some(1), Some(1));
    let events = chrome_events(rows, 0);
    let named = |name| events.iter().find(|it| it["args"]["name"] == name).unwrap()["pid"].clone();
    assert_eq!([named("app"), named("idle in db")], [1, 10_000_001]);
}

#[test]
fn runs_that_overlap_are_an_error_and_extreme_numbers_no_panic() {
    let mut damaged = rows();
    damaged.runs[3].cpu = 0;
    damaged.runs[3].dur = 200;
    let error = exported(damaged, 0, |source, out| perfetto(source, out).map(drop)).unwrap_err();
    assert!(error.to_string().contains("overlap on CPU 0"));

    for (ts, dur) in [(Nanos::MIN, Nanos::MAX), (1, Nanos::MAX), (Nanos::MAX, 1), (5, Nanos::MIN)] {
        let mut rows = rows();
        (rows.runs[3].ts, rows.runs[3].dur, rows.calls[0].dur) = (ts, dur, Some(dur));
        rows.waits.iter_mut().for_each(|it| (it.ts, it.dur, it.runq_dur) = (ts, dur, Some(dur)));
        rows.samples.iter_mut().for_each(|it| it.cpu_dur = Some(dur));
        let all = exported(rows, 0, |source, out| {
            chrome(source, out).and(perfetto(source, out))?;
            let profile = Profile::read(source, &of(Time::Wall))?;
            pprof(source.selection, &profile, &[], out).and(flamegraph(&profile, "", &[], out))
        });
        assert!(all.unwrap().contains("</svg>"));
    }
}
