mod requests;

use clap::Parser;
use serde_json::{Value, json};

use super::*;
use tracer_format::fixtures::{Stored, call, contained, exit, gap, run, task, wait};
use tracer_format::schema::{
    Call, Ended, Exec, Frame, FrameId, FrameKind, Gap, GapReason, Nanos, Rows, Sample, Stack,
    StackId, State, TaskId, Wait, WaitReason, WakeSource,
};

const MS: Nanos = 1_000_000;

/// A command that is in `parse`, then in `render`, and then sleeps, for so many milliseconds each.
struct Recording {
    rows: Rows,
    end: Nanos,
    settings: Value,
}

fn recording([parse, render, sleeps]: [Nanos; 3], period: Nanos) -> Recording {
    let (cpu, end, task_id) = ((parse + render) * MS, (parse + render + sleeps) * MS, TaskId(1));
    let stack = |(id, leaf): (i64, &str)| Stack {
        stack_id: StackId(id),
        functions: vec![leaf.into(), "main".into()],
        frame_ids: Vec::new(),
        complete: true,
        cut_reason: None,
    };
    let sample = |ts| Sample {
        ts,
        cpu: 0,
        task_id,
        event: "cpu-clock".into(),
        period,
        cpu_dur: Some(period),
        stack_id: Some(StackId(1 + i64::from(ts >= parse * MS))),
        async_id: None,
    };
    let sleep = |n| {
        let [from, to] = [n, n + 1].map(|n| cpu + n * sleeps * MS / 10);
        wait(1, from, to, Some(WaitReason::Sleep), 0)
    };
    let filename = Some("/bin/app".into());
    let rows = Rows {
        tasks: vec![contained(task(1, 1, "app"), "aa11", "web", None)],
        runs: vec![run(1, 0, 0, cpu, State::Sleeping)],
        waits: (0..10).map(sleep).collect(),
        stacks: [(1, "parse"), (2, "render")].map(stack).into(),
        samples: (0..cpu).step_by(period as usize).map(sample).collect(),
        calls: (0..1000).map(|n| call(n, 1, "parse", n, Some(parse * MS / 1000 - n))).collect(),
        execs: vec![Exec { ts: 0, task_id, filename, argv: None, truncated: false }],
        exits: vec![exit(1, end)],
        ..Rows::default()
    };
    let settings = json!({
        "command_pid": 1,
        "classes": ["lifecycle", "sched", "samples", "calls"],
        "frequency": 1000 * MS / period,
    });
    Recording { rows, end, settings }
}

fn usual() -> Recording {
    recording([3000, 1000, 500], MS)
}

fn slower() -> Recording {
    recording([3600, 1000, 500], MS)
}

/// Makes a recording look as if it was made with `-d`.
fn without_command(mut recording: Recording) -> Recording {
    recording.settings["command_pid"] = Value::Null;
    recording
}

#[derive(Debug)]
struct Outcome {
    out: String,
    said: String,
    code: u8,
}

impl Outcome {
    /// Returns each row of the JSON output that is not noise.
    fn findings(&self) -> Vec<String> {
        let rows: Vec<Value> = serde_json::from_str(&self.out).unwrap();
        let words = |row: &Value| {
            let words = ["by", "name", "measure", "verdict", "doubt"].map(|key| row[key].as_str());
            Vec::from_iter(words.into_iter().flatten()).join(" ")
        };
        rows.iter().filter(|row| row["verdict"] != "noise").map(words).collect()
    }

    #[track_caller]
    fn is(self, code: u8, phrase: &str) -> Self {
        assert!(self.code == code && self.said.contains(phrase), "{self:#?}");
        self
    }
}

fn compared(before: Recording, after: Recording, flags: &str) -> Outcome {
    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        args: Args,
    }
    let stored = [before, after].map(|it| Stored::new(it.rows, it.end, it.settings));
    let paths = stored.each_ref().map(|it| it.path().to_str().unwrap().to_owned());
    let words = ["diff", &paths[0], &paths[1]].into_iter().chain(flags.split_whitespace());
    // A `~` stands for a space inside a word.
    let words = words.map(|word| {
        if paths.iter().any(|it| it == word) { word.into() } else { word.replace('~', " ") }
    });
    let (args, mut out) = (Cli::try_parse_from(words).unwrap().args, Vec::new());
    let mut said = Vec::new();
    let gate = compare(&args).and_then(|(selections, diff)| {
        let selections = selections.each_ref();
        said = write(&args, &diff, selections, &mut out)?;
        said.extend(caveats::caveats(&diff, selections));
        check(&args, &diff, selections)
    });
    let (code, last) = match gate {
        Ok(None) => (0, None),
        Ok(failure) => (EXIT_ABOVE, failure),
        Err(error) => (1, Some(format!("{error:#}"))),
    };
    said.extend(last);
    Outcome { out: String::from_utf8(out).unwrap(), said: said.join("\n"), code }
}

#[test]
fn a_slowdown_shows_in_absolute_time_and_leaves_other_functions_alone() {
    let outcome = compared(usual(), slower(), "--format json");
    let expected = [
        "total cpu more",
        "total wall more",
        "function parse self more",
        "function main total more",
        "container web cpu more",
        "call parse total more",
        "call parse p50 more",
        "call parse p99 more",
    ];
    assert_eq!((outcome.findings(), &*outcome.said), (expected.map(String::from).into(), ""));
    let text = compared(usual(), slower(), "").out;
    let line = "CPU time went from 4.00s to 4.60s (+15.0%): slower; parse changed most, by +600ms";
    assert!(text.contains(line), "{text}");
    assert!(compared(slower(), usual(), "--format json").findings()[0] == "total cpu less");
}

#[test]
fn longer_sleeps_change_the_wall_time_and_not_the_cpu_time() {
    let sleepy = || recording([3000, 1000, 1500], MS);
    let outcome = compared(usual(), sleepy(), "--format json --fail-above 5").is(0, "");
    assert_eq!(outcome.findings(), ["total wall more", "reason sleep blocked more"]);
    compared(usual(), sleepy(), "--metric wall --fail-above 5").is(3, "wall time rose by 22.2%");
    let outcome = compared(usual(), sleepy(), "--by path --format json");
    assert_eq!(outcome.findings(), ["path sleep wall more"]);
}

#[test]
fn the_headline_of_wall_time_names_what_the_path_waited_for_and_no_idle_thread() {
    type Change = fn(&mut Wait);
    let cases: [(Change, &str); 4] = [
        (|_| {}, "+2.00s sleeping\n"),
        (|wait| wait.runq_dur = Some(wait.dur), "+2.00s queueing for a CPU\n"),
        (|wait| wait.throttled_dur = Some(wait.dur), "+2.00s throttled by a CPU quota\n"),
        (|wait| wait.reason = Some(WaitReason::Disk), "+2.00s waiting on a disk\n"),
    ];
    for (change, words) in cases {
        for flags in ["--metric wall", ""] {
            let [before, after] = [[200, 0, 10], [400, 0, 2010]].map(|times| {
                let mut recording = recording(times, MS);
                let Recording { rows, end, .. } = &mut recording;
                rows.waits.iter_mut().for_each(change);
                rows.tasks.extend((2..10).map(|tid| task(1, tid, "idler")));
                rows.waits.extend((2..10).map(|tid| wait(tid, 0, *end, Some(WaitReason::Poll), 0)));
                recording
            });
            let text = compared(before, after, flags).out;
            assert!(text.contains(&format!("slower; on its critical path, {words}")), "{text}");
        }
    }
    let text = compared(usual(), slower(), "--metric wall").out;
    assert!(text.contains("path, +600ms running; parse changed most, by +600ms"), "{text}");
}

#[test]
fn work_that_moves_behind_a_lock_is_not_blamed_on_a_function() {
    // Two threads run for a second each: side by side, and then the first once the second lets it.
    let [before, after] = [0, 1000 * MS].map(|held| {
        let mut recording = recording([1000, 0, 0], MS);
        let Recording { rows, end, .. } = &mut recording;
        *end += held;
        rows.tasks.push(task(1, 2, "holder"));
        rows.runs =
            vec![run(2, 1, 0, 1000 * MS, State::Exited), run(1, 0, held, *end, State::Exited)];
        let (waker_task_id, wake_source) = (Some(TaskId(2)), Some(WakeSource::Task));
        let locked =
            Wait { waker_task_id, wake_source, ..wait(1, 0, held, Some(WaitReason::Futex), 0) };
        (rows.waits, rows.exits) =
            (Vec::from_iter((held > 0).then_some(locked)), vec![exit(1, *end)]);
        recording
    });
    let text = compared(before, after, "--metric wall").out;
    assert!(
        text.contains("path, +1.00s waiting on a lock or futex for threads that ran\n"),
        "{text}"
    );
}

#[test]
fn one_wait_that_dwarfs_all_before_it_is_not_noise() {
    let [before, after] = [1, 2000].map(|millis| {
        let mut recording = usual();
        recording.rows.tasks.push(task(1, 2, "locker"));
        recording.rows.waits.push(wait(2, 0, millis * MS, Some(WaitReason::Futex), 0));
        recording
    });
    let outcome = compared(before, after, "--by reason --format json");
    assert_eq!(outcome.findings(), ["reason futex blocked unknown too_few"]);
}

/// One call in fifty is slow, by a spread of amounts. Each kind is then made so many times as long.
fn serving(calls: i64, [usual_times, slow_times]: [Nanos; 2]) -> Recording {
    let dur = |n: i64| match n % 50 {
        0 => slow_times * (20 * MS + n * 100 * MS / calls),
        _ => usual_times * (2 * MS + n),
    };
    let mut recording = usual();
    let request = |n| Call { cpu_dur: Some(0), ..call(n, 1, "request", n, Some(dur(n))) };
    recording.rows.calls = (0..calls).map(request).collect();
    recording
}

#[test]
fn a_gate_on_the_tail_fails_when_it_should_and_says_when_it_cannot_tell() {
    let gate = "--metric p99:request --fail-above 15";
    for (calls, times, code, said, headline) in [
        (300, [5, 5], 3, "and its median by 400.0%", "unknown (too few); its median is slower"),
        (
            2000,
            [5, 5],
            3,
            "rose by 400.0%",
            "slower; on average, the calls changed most in their time off",
        ),
        (2000, [1, 3], 3, "rose by 200.0%", "slower"),
        (300, [1, 3], 1, "too few calls (300, then 300); it needs about 900", "unknown (too few)"),
        (300, [1, 1], 1, "it needs about 900", "unknown (too few)"),
        (2000, [1, 1], 0, "", "noise"),
    ] {
        let outcome = compared(serving(calls, [1, 1]), serving(calls, times), gate).is(code, said);
        assert!(outcome.out.contains(&format!("%): {headline}")), "{}", outcome.out);
    }
    let mut uncertain = serving(1000, [1, 1]);
    uncertain.rows.calls.iter_mut().step_by(50).for_each(|it| it.dur = it.dur.map(|it| it * 5 / 4));
    compared(serving(1000, [1, 1]), uncertain, gate).is(1, "too few calls (1,000, then 1,000)");
}

#[test]
fn two_runs_with_a_hundred_samples_each_are_noise() {
    let [before, after] = [[500, 500, 0], [610, 390, 0]].map(|times| recording(times, 10 * MS));
    let outcome = compared(before, after, "--by function --format json --noise 0");
    assert!(outcome.out.contains("\"before_count\": 50, \"after_count\": 61"), "{outcome:?}");
    assert_eq!(outcome.findings(), [""; 0]);
}

#[test]
fn too_few_samples_to_place_a_change_are_reported() {
    let [before, after] = [[300, 100, 0], [360, 100, 0]].map(|times| recording(times, 10 * MS));
    compared(before, after, "").is(0, "the likeliest is parse");
}

#[test]
fn the_gate_fails_only_above_both_its_limit_and_the_noise() {
    for (flags, code, phrase) in [
        ("--fail-above 14.9%", 3, "CPU time rose by 15.0%"),
        ("--fail-above 15", 0, ""),
        ("--fail-above 5 --noise 20", 1, "within the noise of ±800ms"),
        ("--fail-above 19 --metric p50:parse", 3, "p50 of parse rose by 20.0%"),
        ("--fail-above 19 --metric p99:parse", 3, "p99 of parse"),
        ("--fail-above 19 --metric p99:prase", 1, "the nearest is 'parse'"),
        ("--metric wall --to 1s", 1, "compare whole traces"),
        ("--fail-above 5 --comm ap", 1, "the nearest name is 'app'"),
        ("--fail-above 5 --from 1m", 1, "choose nothing"),
    ] {
        compared(usual(), slower(), flags).is(code, phrase);
    }
    compared(slower(), usual(), "--fail-above 0").is(0, "");
    compared(usual(), recording([3200, 1000, 500], MS), "--fail-above 2").is(3, "5.0%");
}

#[test]
fn a_longer_recording_is_not_a_slower_program() {
    let pair = || [usual(), recording([6000, 2000, 1000], MS)].map(without_command);
    let [short, long] = pair();
    let outcome = compared(short, long, "--by function --format json --fail-above 5");
    let outcome = outcome.is(1, "differ in length (4.50s, then 9.00s)");
    assert!(outcome.findings().iter().all(|row| row.ends_with("unknown length")), "{outcome:?}");
    let [short, long] = pair();
    compared(short, long, "--to 3s --fail-above 5").is(0, "");
}

#[test]
fn another_rate_or_other_classes_are_reported_and_make_no_change() {
    let coarse = recording([3000, 1000, 500], 10 * MS);
    let outcome = compared(usual(), coarse, "--format json").is(0, "-F (1000, then 100)");
    assert_eq!(outcome.findings(), [""; 0]);
    let mut bare = slower();
    bare.settings["classes"] = json!(["lifecycle", "samples"]);
    (bare.rows.runs, bare.rows.waits, bare.rows.calls) = Default::default();
    let outcome = compared(usual(), bare, "--format json --fail-above 10").is(3, "--classes");
    assert!(!outcome.out.contains("\"reason\"") && !outcome.out.contains("\"call\""));
}

#[test]
fn a_gap_that_could_explain_or_hide_a_change_makes_it_unknown() {
    let lossy = |mut recording: Recording, class, millis: Nanos| {
        recording.rows.gaps.push(gap(class, 0, millis * MS, Some(millis)));
        recording
    };
    let gate = "--format json --fail-above 5";
    compared(lossy(usual(), Class::Sched, 10), slower(), gate).is(3, "lost 10 sched records");
    compared(lossy(usual(), Class::Sched, 600), slower(), gate).is(1, "too much was lost");
    compared(usual(), lossy(usual(), Class::Sched, 600), gate).is(1, "too much was lost");
    let findings = compared(lossy(usual(), Class::Samples, 600), slower(), gate).findings();
    assert!(findings.contains(&"function parse self unknown gaps".into()), "{findings:?}");
    let findings = compared(usual(), lossy(slower(), Class::Calls, 20), gate).findings();
    for row in ["call parse p50 more", "call parse p99 unknown gaps"] {
        assert!(findings.contains(&row.into()), "{findings:?}");
    }
}

#[test]
fn frames_that_one_recording_could_not_name_or_reach_are_no_change() {
    let framed = |mut recording: Recording| {
        let frame = |(id, function): (i64, Option<&str>)| Frame {
            frame_id: FrameId(id),
            function: function.map(Into::into),
            module: Some("/bin/app".into()),
            build_id: None,
            file_offset: None,
            address: None,
            file: None,
            line: None,
            kind: FrameKind::User,
            nameless_reason: None,
        };
        let Rows { frames, stacks, .. } = &mut recording.rows;
        *frames = [(1, Some("parse")), (2, None)].map(frame).into();
        stacks[0].frame_ids = vec![FrameId(1)];
        let (functions, frame_ids) = (vec!["app+0x10".into()], vec![FrameId(2)]);
        stacks.push(Stack {
            stack_id: StackId(3),
            functions,
            frame_ids,
            complete: false,
            cut_reason: None,
        });
        recording
    };
    let mut late = framed(usual());
    late.rows.samples[..900].iter_mut().for_each(|sample| sample.stack_id = Some(StackId(3)));
    assert_eq!(
        compared(late, framed(usual()), "--format json").findings(),
        [
            "function [unnamed] in app self less",
            "function parse self unknown stacks",
            "function main total unknown stacks"
        ]
    );
}

#[test]
fn an_idle_thread_does_not_drown_the_waits_of_another() {
    let [before, after] = [500, 1500].map(|sleeps| {
        let mut recording = recording([3000, 1000, sleeps], MS);
        recording.rows.tasks.push(task(1, 2, "idler"));
        recording.rows.waits.push(wait(2, 0, 4000 * MS, Some(WaitReason::Sleep), 0));
        recording
    });
    let outcome = compared(before, after, "--by reason --format json");
    assert_eq!(outcome.findings(), ["reason sleep blocked more"]);
}

#[test]
fn calls_that_are_too_few_or_filtered_differently_pass_no_gate() {
    let gate = "--metric p50:parse --fail-above 50";
    let [before, after] = [usual(), slower()].map(|mut recording| {
        recording.rows.calls.truncate(3);
        recording
    });
    compared(before, after, gate).is(1, "too few calls");
    let mut filtered = usual();
    filtered.settings["min_duration"] = json!(1000);
    compared(usual(), filtered, gate).is(1, "--min-duration (none, then 1000)");
}

#[test]
fn calls_that_hang_or_were_left_out_and_a_crash_pass_no_gate() {
    let gate = "--metric p99:parse --fail-above 50";
    let with_open_call = |ts| {
        let mut recording = usual();
        recording.rows.calls.push(Call { ended: Ended::Cut, ..call(100, 1, "parse", ts, None) });
        recording
    };
    compared(usual(), with_open_call(MS), gate).is(1, "a call hangs");
    compared(usual(), with_open_call(MS), "--metric p50:parse --fail-above 50")
        .is(1, "a call hangs");
    compared(usual(), with_open_call(4499 * MS), gate).is(0, "");
    compared(with_open_call(MS), usual(), gate).is(0, "");
    let mut stuck = usual();
    let hung = |id| Call {
        ended: Ended::Cut,
        seen_dur: Some(3000 * MS),
        ..call(id, 1, "parse", MS, None)
    };
    stuck.rows.calls.splice(..20, (0..20).map(hung));
    let outcome = compared(usual(), stuck, gate).is(3, "p99 of parse rose");
    assert!(outcome.out.contains("to at least 3.00s"), "{}", outcome.out);
    let throwing = || {
        let mut recording = usual();
        recording.rows.calls.extend((1000..1005).map(|id| call(id, 1, "parse", MS, None)));
        recording
    };
    compared(usual(), throwing(), gate).is(1, "not seen to end");
    compared(throwing(), throwing(), gate).is(0, "");

    let [before, after] = [usual(), usual()].map(|mut recording| {
        let short = Gap { reason: GapReason::Filtered, ..gap(Class::Calls, 0, MS, Some(200)) };
        recording.rows.gaps.push(short);
        recording
    });
    compared(before, after, gate).is(1, "--min-duration");

    let mut crashed = recording([1500, 500, 250], MS);
    (crashed.rows.exits[0].code, crashed.rows.exits[0].signal) = (None, Some(11));
    compared(usual(), crashed, "--fail-above 5").is(1, "(exit code 0, then signal 11)");
    let mut failed = recording([1500, 500, 250], MS);
    failed.rows.exits[0].code = Some(2);
    compared(usual(), failed, "--fail-above 5")
        .is(1, "did not end alike (exit code 0, then exit code 2)");
    for flags in ["--fail-above 5", "--fail-above 5 --metric wall"] {
        let mut hung = recording([1500, 500, 9000], MS);
        hung.rows.exits.clear();
        compared(usual(), hung, flags).is(1, "did not end alike (exit code 0, then still running)");
    }
}

#[test]
fn absurd_numbers_and_hostile_names_do_no_harm() {
    for extreme in [Nanos::MAX, Nanos::MIN, -1] {
        let absurd = || {
            let mut recording = recording([30, 10, 10], MS);
            let Rows { runs, waits, samples, calls, stacks, gaps, .. } = &mut recording.rows;
            (runs[0].dur, waits[0].dur, waits[1].runq_dur) = (extreme, extreme, Some(extreme));
            samples[..2].iter_mut().for_each(|sample| sample.cpu_dur = Some(extreme));
            calls[..9].iter_mut().for_each(|call| call.dur = Some(extreme));
            stacks[0].functions[0] = "\x1b[2J".into();
            gaps.extend([Class::Samples, Class::Calls].map(|it| gap(it, 0, 1, Some(extreme))));
            recording
        };
        for outcome in [compared(usual(), absurd(), "-n 0"), compared(absurd(), usual(), "-n 0")] {
            assert!(outcome.out.contains("\\x1b[2J") && !outcome.out.contains('\x1b'));
        }
    }
}

#[test]
fn a_metric_and_a_percentage_are_checked() {
    assert_eq!(parse_metric("p99:a::b").unwrap().name.as_deref(), Some("a::b"));
    assert!(["", "p99", "p99:", "p90:f", "cpu:f"].iter().all(|text| parse_metric(text).is_err()));
    assert!(["", "-1", "nan", "inf", "5%%"].iter().all(|text| parse_percent(text).is_err()));
}
